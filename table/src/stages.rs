//! What the write path's stages say of themselves, for the master to read.
