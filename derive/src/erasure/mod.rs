//! Erases rows, and then their values from the derived columns that hold them.
//!
//! Before a file loses rows, each leaves a *ghost*: its position, its time, and keyed hashes of its
//! key and values (`witness`). Ghosts are stored sealed (`ghosts`), so the next erasure finishes
//! one that was killed, although its filter then matches nothing. A *repair* takes one section,
//! finds the stored values that hold a ghost (`suspects`), computes those again from the rows that
//! are left (`replay`, `copies`), and writes them (`repair`). Any other value stays, even where
//! retention or an amendment would now give another.
//!
//! A repaired value leaves ghosts in turn, for the sections that read it, so sections are repaired
//! in the schema's order. Ghosts are deleted only after the repair that they call for.

mod amended;
mod cleanup;
mod copies;
mod entries;
mod eraser;
mod expired;
mod fingerprint;
mod ghosts;
mod repair;
mod replay;
mod selection;
mod suspects;
mod witness;

pub use cleanup::{Erased, OpenTable, Repaired, Unreached};
pub use eraser::Eraser;
