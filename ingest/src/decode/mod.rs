//! Untrusted bytes in, rows of the table's schema out.
