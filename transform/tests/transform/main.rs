//! The crate's behaviour, through its public interface.

mod compact;
mod device;
mod errors;
mod fitting;
mod operators;
mod own_operators;
mod reference;
mod rows;
mod serving;
mod shared;
mod sql;
mod stability;
mod table;
mod wire;
