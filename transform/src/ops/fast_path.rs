//! What a built-in operator implements to work on a [`Series`], with no copy to or from Arrow.
//!
//! A row's result depends on that row alone: never on its neighbours, on how the block was encoded,
//! or on the CPU. What lies under a null is arbitrary, so no kernel may fail on any value.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::effect::Effect;
use crate::series::{Series, Values};
use crate::types::Type;

/// The version that every built-in operator starts at. Digests leave it out.
pub(super) const FIRST_VERSION: &str = "1";

/// Implemented by a struct of the operator's options, as a job writes them.
///
/// The struct's JSON form goes into the feature digests that cursors keep. A new field must therefore
/// be null when unset, and no field may be renamed or moved.
pub(crate) trait FastPath: Send + Sync {
    /// Checks the types of the inputs, and works out the kernel and the type of its result.
    fn bind(&self, input: Type, operands: &[Type]) -> Result<Binding, String>;

    /// Checks what can be checked without a table.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// The other features that the operator reads. Their field must be named `with` or `from`.
    fn operands(&self) -> &[String] {
        &[]
    }

    /// The options for `columns[index]` alone, if a group's columns can each have their own.
    fn for_column(&self, _columns: &[String], _index: usize) -> Result<Option<Self>, String>
    where
        Self: Sized,
    {
        Ok(None)
    }

    fn version(&self) -> &'static str {
        FIRST_VERSION
    }
}

/// An operator that has accepted the types of its inputs.
pub(crate) struct Binding {
    /// `None` if the operator has yet to be fitted. A vocabulary's bucket count is then unknown too.
    pub kernel: Option<Kernel>,
    pub output: Type,
}

impl Binding {
    pub fn unfitted(output: Type) -> Self {
        Self {
            kernel: None,
            output,
        }
    }
}

/// `RefUnwindSafe`, so that callers can use a `Plan` or a `Transform` under `catch_unwind`.
type KernelFn = dyn Fn(Series, Vec<Series>, &BooleanBuffer) -> Result<Series, String>
    + Send
    + Sync
    + RefUnwindSafe;

/// The code that a step runs on each block.
#[derive(Clone)]
pub(crate) struct Kernel {
    run: Arc<KernelFn>,
    effect: Option<Effect>,
}

impl Kernel {
    /// `run` gets what [`Self::run`] does.
    pub fn new(
        run: impl Fn(Series, Vec<Series>, &BooleanBuffer) -> Result<Series, String>
        + Send
        + Sync
        + RefUnwindSafe
        + 'static,
    ) -> Self {
        Self {
            run: Arc::new(run),
            effect: None,
        }
    }

    /// A kernel that has no operands and cannot fail.
    pub fn on_series(
        map: impl Fn(Series) -> Series + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self::new(move |input, _, _| Ok(map(input)))
    }

    /// A kernel that keeps rows, items and nulls. It sees each value of a dictionary once.
    pub fn on_values(
        map: impl Fn(Values) -> Values + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self::on_series(move |input| input.map_values(&map))
    }

    /// Lets a GPU compute it instead. `effect` must give the same bits.
    pub fn with_effect(mut self, effect: Effect) -> Self {
        self.effect = Some(effect);
        self
    }

    pub fn effect(&self) -> Option<&Effect> {
        self.effect.as_ref()
    }

    pub fn giving(self, output: Type) -> Binding {
        Binding {
            kernel: Some(self),
            output,
        }
    }

    /// Rows that are not among `matters` may be given any result, and must not cause an error.
    pub fn run(
        &self,
        input: Series,
        operands: Vec<Series>,
        matters: &BooleanBuffer,
    ) -> Result<Series, String> {
        (self.run)(input, operands, matters)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Kernel")
    }
}
