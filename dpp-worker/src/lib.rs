//! Turns blocks of the table into tensors.
