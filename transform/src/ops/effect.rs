//! What a kernel does, in terms that a GPU can follow to the same bits.

use std::sync::Arc;

use foldhash::HashMap;

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// On each value, in turn.
    Values(Vec<Instruction>),
    /// Keeps the first so many items of each list or, below 0, the last.
    Keep(i64),
    Cross,
}

/// `device/program.rs` defines each.
#[derive(Clone, Debug)]
pub(crate) enum Instruction {
    FillId(i64),
    FillFloat(f64),
    SignedToFloat,
    UnsignedToFloat,
    ClampSigned(i64, i64),
    ClampUnsigned(u64, u64),
    ClampFloat(f64, f64),
    Log1p,
    Log(f64),
    Odds,
    Power(f64),
    Normalize(f64, f64),
    Bucketize(Arc<[f64]>),
    Mix(u64),
    ModuloSigned(u64),
    ModuloUnsigned(u64),
    LookUp {
        known: Arc<HashMap<i64, i64>>,
        /// Unknown ids are hashed into this many buckets. With none, they get the default.
        buckets: u64,
        default: i64,
    },
}

impl Effect {
    pub fn of(instructions: impl Into<Vec<Instruction>>) -> Self {
        Self::Values(instructions.into())
    }
}
