//! Makes an [`Operator`] of a built-in operator's options, so that each is written only once.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;

use crate::ops::fast_path::{FastPath, Kernel};
use crate::ops::operator::{HasFastPath, Operator, OperatorError};
use crate::series::Series;
use crate::types::Type;

pub(crate) struct BuiltIn {
    name: &'static str,
    options: Arc<dyn FastPath>,
}

impl BuiltIn {
    pub fn new(name: &'static str, options: Arc<dyn FastPath>) -> Self {
        Self { name, options }
    }

    fn bind(&self, inputs: &[DataType]) -> Result<(Kernel, Type), String> {
        let (name, wanted) = (self.name, 1 + self.options.operands().len());
        if inputs.len() != wanted {
            return Err(format!(
                "`{name}` takes {wanted} inputs, not {}",
                inputs.len()
            ));
        }
        let of = |input| Type::of(input).ok_or_else(|| format!("no table holds {input}; cast it"));
        let types = inputs.iter().map(of).collect::<Result<Vec<_>, _>>()?;
        let binding = self.options.bind(types[0], &types[1..])?;
        match binding.kernel {
            None => Err(format!("`{name}` must be fitted, so only a job can run it")),
            Some(_) if binding.output.is_weighted => {
                Err("an Arrow array cannot hold ids with weights".into())
            }
            Some(kernel) => Ok((kernel, binding.output)),
        }
    }
}

impl Operator for BuiltIn {
    fn name(&self) -> &str {
        self.name
    }

    fn version(&self) -> &str {
        self.options.version()
    }

    fn returns(&self, inputs: &[DataType]) -> Result<DataType, OperatorError> {
        Ok(self.bind(inputs)?.1.to_arrow())
    }

    fn apply(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, OperatorError> {
        let types: Vec<_> = inputs
            .iter()
            .map(|input| input.data_type().clone())
            .collect();
        let (kernel, output) = self.bind(&types)?;
        let rows = inputs[0].len();
        if inputs.iter().any(|input| input.len() != rows) {
            return Err(format!("the inputs of `{}` differ in length", self.name).into());
        }
        let mut series: Vec<_> = inputs.iter().cloned().map(Series::from_arrow).collect();
        let result = kernel.run(series.remove(0), series, &BooleanBuffer::new_set(rows))?;
        Ok(result.into_arrow(output)?)
    }

    fn fast_path(&self) -> Option<HasFastPath<'_>> {
        Some(HasFastPath(&*self.options))
    }
}
