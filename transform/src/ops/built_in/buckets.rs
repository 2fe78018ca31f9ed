//! `hash` and `modulo`: ids brought down to a number of buckets.

use serde::{Deserialize, Serialize};

use super::checks::{require, require_ids, require_integers};
use crate::literal::{Buckets, Salt};
use crate::ops::effect::{Effect, Instruction};
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::ops::hash::{hash, modulo};
use crate::types::{Kind, Type};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hash {
    buckets: Buckets,
    #[serde(default)]
    salt: Salt,
}

impl FastPath for Hash {
    fn check(&self) -> Result<(), String> {
        check_counts(&self.buckets)
    }

    fn for_column(&self, columns: &[String], index: usize) -> Result<Option<Self>, String> {
        let buckets = Buckets::All(self.buckets.of(columns, index)?);
        Ok(Some(Self { buckets, ..*self }))
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_ids(input)?;
        let (buckets, salt) = (self.buckets.counts()[0], self.salt.0);
        let effect = Effect::of([Instruction::Mix(salt), Instruction::ModuloSigned(buckets)]);
        Ok(Kernel::on_values(move |values| hash(values, buckets, salt))
            .with_effect(effect)
            .giving(input.ids(Some(buckets))))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Modulo {
    buckets: Buckets,
}

impl FastPath for Modulo {
    fn check(&self) -> Result<(), String> {
        check_counts(&self.buckets)
    }

    fn for_column(&self, columns: &[String], index: usize) -> Result<Option<Self>, String> {
        let buckets = Buckets::All(self.buckets.of(columns, index)?);
        Ok(Some(Self { buckets }))
    }

    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_integers(input)?;
        let buckets = self.buckets.counts()[0];
        let instruction = match input.kind {
            Kind::UInt64 => Instruction::ModuloUnsigned(buckets),
            _ => Instruction::ModuloSigned(buckets),
        };
        Ok(Kernel::on_values(move |values| modulo(&values, buckets))
            .with_effect(Effect::of([instruction]))
            .giving(input.ids(Some(buckets))))
    }
}

fn check_counts(buckets: &Buckets) -> Result<(), String> {
    let valid = |count: &u64| (1..=i64::MAX as u64).contains(count);
    require(
        buckets.counts().iter().all(valid),
        "`buckets` must be from 1 to 2^63 - 1",
    )
}
