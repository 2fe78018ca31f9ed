//! Changes the values of rows that are already in the table.
