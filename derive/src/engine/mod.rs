//! Computes histories, windows and lookups from rows that are given in order of position.
