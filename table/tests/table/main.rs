//! The table through its public interface.

mod commits;
mod damage;
mod faults;
mod fixture;
mod keys;
mod random_rows;
mod round_trip;
mod schema_changes;
mod sweep;
