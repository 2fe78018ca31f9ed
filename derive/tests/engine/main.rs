//! The engine alone, with no table.

mod cases;
mod durability;
mod fixtures;
mod properties;
mod reference;
