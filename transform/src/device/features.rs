//! Finds the features that a device can compute, and states each in its terms.

use crate::graph::glob::POSITION;
use crate::graph::{Action, Feature, Step};
use crate::ops::{Effect, Instruction};
use crate::plan::Plan;
use crate::types::{Kind, Shape, Type};

/// The kernels unroll a cross.
const MOST_INPUTS: usize = 4;
const MOST_INSTRUCTIONS: usize = 64;

/// How a job's work is divided between the host and a device.
#[derive(Clone, Debug)]
pub struct DevicePlan {
    /// For each dense feature and then each unshared sparse one. `None`: the CPU computes it.
    pub(super) features: Vec<Option<DeviceFeature>>,
    /// The columns that those read.
    pub(super) columns: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct DeviceFeature {
    pub name: String,
    pub formula: Formula,
}

/// One input, or the cross of several, and what is then done to that.
#[derive(Clone, Debug)]
pub(super) struct Formula {
    pub inputs: Vec<Input>,
    /// Empty if there is one input.
    pub chain: Chain,
}

#[derive(Clone, Debug)]
pub(super) struct Input {
    /// A place in [`DevicePlan::columns`].
    pub column: usize,
    pub ty: Type,
    pub chain: Chain,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Chain {
    pub instructions: Vec<Instruction>,
    /// As in [`Effect::Keep`], with 0 for all.
    pub keep: i64,
    /// Whether it gives a value to each single value that is null.
    pub fills: bool,
    /// What it leaves.
    pub register: Register,
    /// Where a [`Program`](super::Program) has the instructions.
    pub first_word: usize,
}

/// How the 64 bits of a value are read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Register {
    #[default]
    Signed = 0,
    Unsigned = 1,
    Float = 2,
}

impl DevicePlan {
    /// A fitted `plan` must have its artifact, or the CPU keeps the features that need it.
    pub fn new(plan: &Plan) -> Self {
        let (mut formulas, mut columns) = (Vec::new(), Vec::new());
        for step in &plan.graph.steps {
            formulas.push(formula_of(step, &formulas, &mut columns));
        }
        let on_device = |feature: &Feature| {
            Some(DeviceFeature {
                name: feature.name.clone(),
                formula: formulas[feature.step].clone()?,
            })
        };
        // Shared features stay on the CPU, since the sizes of a batch's groups depend on their ids.
        let features = plan.dense.iter().chain(plan.unshared()).map(on_device);
        Self {
            features: features.collect(),
            columns,
        }
    }

    /// The names of the features that the device computes.
    pub fn on_device(&self) -> impl Iterator<Item = &str> {
        self.features.iter().flatten().map(|feature| &*feature.name)
    }
}

/// `earlier` has the formulas of the steps before this one.
fn formula_of(
    step: &Step,
    earlier: &[Option<Formula>],
    columns: &mut Vec<String>,
) -> Option<Formula> {
    let effect = match &step.action {
        Action::Read(name) if name != POSITION => {
            columns.push(name.clone());
            return Some(Formula::reading(columns.len() - 1, step.ty));
        }
        Action::Apply { kernel, .. } => kernel.effect()?,
        _ => return None,
    };
    let mut formula = earlier[step.inputs[0]].clone()?;
    let is_single = step.ty.shape == Shape::Single;
    match effect {
        Effect::Values(instructions) => {
            for instruction in instructions {
                formula.last_chain().push(instruction, is_single);
            }
        }
        Effect::Keep(_) if is_single => {}
        Effect::Keep(items) => match &mut formula.last_chain().keep {
            keep @ 0 => *keep = *items,
            _ => return None,
        },
        Effect::Cross if formula.chain.is_empty() => {
            for &operand in &step.inputs[1..] {
                let [input] = &earlier[operand].as_ref()?.inputs[..] else {
                    return None;
                };
                formula.inputs.push(input.clone());
            }
        }
        Effect::Cross => return None,
    }
    let is_short = formula.last_chain().instructions.len() <= MOST_INSTRUCTIONS;
    (is_short && formula.inputs.len() <= MOST_INPUTS).then_some(formula)
}

impl Formula {
    fn reading(column: usize, ty: Type) -> Self {
        let chain = Chain {
            register: Register::of(ty.kind),
            ..Chain::default()
        };
        Self {
            inputs: vec![Input { column, ty, chain }],
            chain: Chain::default(),
        }
    }

    fn last_chain(&mut self) -> &mut Chain {
        match &mut self.inputs[..] {
            [only] => &mut only.chain,
            _ => &mut self.chain,
        }
    }

    pub fn result(&self) -> Register {
        match &self.inputs[..] {
            [only] => only.chain.register,
            _ => self.chain.register,
        }
    }
}

impl Chain {
    fn is_empty(&self) -> bool {
        self.instructions.is_empty() && self.keep == 0
    }

    fn push(&mut self, instruction: &Instruction, is_single: bool) {
        use Instruction::*;
        let (takes_floats, gives) = match instruction {
            FillId(_) | ClampUnsigned(..) => (false, self.register),
            ClampSigned(..) | Mix(_) | ModuloSigned(_) | ModuloUnsigned(_) | LookUp { .. } => {
                (false, Register::Signed)
            }
            SignedToFloat | UnsignedToFloat => (false, Register::Float),
            FillFloat(_) | ClampFloat(..) | Log1p | Log(_) | Odds | Power(_) | Normalize(..) => {
                (true, Register::Float)
            }
            Bucketize(_) => (true, Register::Signed),
        };
        match self.register {
            Register::Signed if takes_floats => self.instructions.push(SignedToFloat),
            Register::Unsigned if takes_floats => self.instructions.push(UnsignedToFloat),
            _ => {}
        }
        self.instructions.push(instruction.clone());
        self.fills |= is_single && matches!(instruction, FillId(_) | FillFloat(_));
        self.register = gives;
    }
}

impl Register {
    /// A string is held as its id.
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Float32 | Kind::Float64 => Self::Float,
            Kind::UInt64 => Self::Unsigned,
            _ => Self::Signed,
        }
    }
}
