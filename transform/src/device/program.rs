//! The instructions that a device runs on each value.
//!
//! A program is an array of `i64` that a loader copies to the device once. An instruction is
//! [`WORDS`] of them: its code, and the operands a, b, c and d. Floats are given by their bits. It
//! changes one register `x` of 64 bits, and a null stays null unless it says otherwise.
//!
//! | Code | Name | `x` becomes |
//! |--:|---|---|
//! | 1 | Fill | a, and no longer null, if it is null |
//! | 2, 3 | SignedToFloat, UnsignedToFloat | The nearest `f64` |
//! | 4, 5 | ClampSigned, ClampUnsigned | `min(max(x, a), b)` |
//! | 6 | ClampFloat | `math::clamp(x, a, b)`, in which NaN stays |
//! | 7 | Log1p | `math::ln_1p(x)` |
//! | 8 | Log | `math::ln(x + a)` |
//! | 9 | Odds | `x / (1 - x)`. `logit` is ClampFloat, Odds, and Log with an a of 0 |
//! | 10 | Power | `math::exp_m1(a * x) / a`. `box_cox` is Log, and Power unless its lambda is 0 |
//! | 11 | Normalize | `(x - a) / b` |
//! | 12 | Bucketize | How many of the b ascending floats from word a are below it. It is never NaN |
//! | 13 | Mix | `mix(x, a)`. `hash` is Mix and ModuloSigned |
//! | 14, 15 | ModuloSigned, ModuloUnsigned | Its remainder by a, never negative. b is `u64::MAX / a` |
//! | 16 | LookUp | From word a are b ascending signed keys, and then their b values. If `x` is no key: with c above 0, `mix(x, 0)` modulo c as above, and else d |

use std::sync::Arc;

use foldhash::HashMap;

use super::features::{Chain, DevicePlan};
use crate::ops::Instruction;
use crate::plan::Plan;

const WORDS: usize = 5;

/// The instructions of all the jobs that a loader reads.
#[derive(Debug)]
pub struct Program {
    words: Vec<i64>,
}

/// Where each vocabulary is, by its address. Features that share one share its words.
type Vocabularies = HashMap<usize, i64>;

impl Default for Program {
    /// It has one word, since a kernel cannot be given an empty array.
    fn default() -> Self {
        Self { words: vec![0] }
    }
}

impl Program {
    pub fn words(&self) -> &[i64] {
        &self.words
    }

    /// Adds a job. The hand-overs of the plan that it gives refer to this program.
    pub fn add(&mut self, plan: &Plan) -> DevicePlan {
        let (mut plan, mut vocabularies) = (DevicePlan::new(plan), Vocabularies::default());
        for feature in plan.features.iter_mut().flatten() {
            let formula = &mut feature.formula;
            let chains = formula.inputs.iter_mut().map(|input| &mut input.chain);
            for chain in chains.chain([&mut formula.chain]) {
                self.add_chain(chain, &mut vocabularies);
            }
        }
        plan
    }

    fn add_chain(&mut self, chain: &mut Chain, vocabularies: &mut Vocabularies) {
        let encode = |instruction| self.encode(instruction, vocabularies);
        let encoded = Vec::from_iter(chain.instructions.iter().map(encode));
        chain.first_word = self.words.len();
        self.words.extend(encoded.as_flattened());
    }

    /// Adds the constants that it refers to.
    fn encode(&mut self, instruction: &Instruction, tables: &mut Vocabularies) -> [i64; WORDS] {
        let bits = |float: &f64| float.to_bits().cast_signed();
        let modulus = |code, by: u64| [code, by.cast_signed(), (u64::MAX / by).cast_signed(), 0, 0];
        let end = self.words.len() as i64;
        match instruction {
            Instruction::FillId(id) => [1, *id, 0, 0, 0],
            Instruction::FillFloat(value) => [1, bits(value), 0, 0, 0],
            Instruction::SignedToFloat => [2, 0, 0, 0, 0],
            Instruction::UnsignedToFloat => [3, 0, 0, 0, 0],
            Instruction::ClampSigned(min, max) => [4, *min, *max, 0, 0],
            Instruction::ClampUnsigned(min, max) => [5, min.cast_signed(), max.cast_signed(), 0, 0],
            Instruction::ClampFloat(min, max) => [6, bits(min), bits(max), 0, 0],
            Instruction::Log1p => [7, 0, 0, 0, 0],
            Instruction::Log(offset) => [8, bits(offset), 0, 0, 0],
            Instruction::Odds => [9, 0, 0, 0, 0],
            Instruction::Power(lambda) => [10, bits(lambda), 0, 0, 0],
            Instruction::Normalize(mean, std) => [11, bits(mean), bits(std), 0, 0],
            Instruction::Bucketize(thresholds) => {
                self.words.extend(thresholds.iter().map(bits));
                [12, end, thresholds.len() as i64, 0, 0]
            }
            Instruction::Mix(salt) => [13, salt.cast_signed(), 0, 0, 0],
            Instruction::ModuloSigned(buckets) => modulus(14, *buckets),
            Instruction::ModuloUnsigned(buckets) => modulus(15, *buckets),
            Instruction::LookUp {
                known,
                buckets,
                default,
            } => {
                let at = tables.entry(Arc::as_ptr(known).addr()).or_insert_with(|| {
                    let mut entries = Vec::from_iter(known.iter().map(|(&id, &to)| (id, to)));
                    entries.sort_unstable();
                    self.words.extend(entries.iter().map(|(id, _)| id));
                    self.words.extend(entries.iter().map(|(_, to)| to));
                    end
                });
                [16, *at, known.len() as i64, buckets.cast_signed(), *default]
            }
        }
    }
}
