//! The table through its public interface.

mod commits;
mod damage;
mod edits;
mod erasure;
mod faults;
mod faulty_store;
mod fixture;
mod keys;
mod merging;
mod random_rows;
mod retention;
mod round_trip;
mod schema_changes;
mod spans;
mod sweep;
mod trimming;
mod upgrade;
mod upkeep_simulation;
mod verify;
