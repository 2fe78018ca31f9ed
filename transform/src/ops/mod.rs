//! Feature operators.
//!
//! The graph knows every operator as an [`Operator`]: a name, a version, and a function from Arrow
//! arrays to an Arrow array. Binding one to the types of its inputs gives a [`Kernel`], which is what
//! runs on each block.
//!
//! | Operator | A job finds it in | Its kernel |
//! |---|---|---|
//! | Built in | the list in `op` | is its own fast path, which works on dictionaries and in place |
//! | A program's own | the `registry` | is `plain`, which converts to and from Arrow and checks the result |
//!
//! To add a built-in operator, write a struct of its options in `built_in/`, implement
//! [`FastPath`](fast_path::FastPath) for it, and add a line to the list in `op`.

mod bind;
pub(crate) mod built_in;
mod effect;
mod fast_path;
pub(crate) mod hash;
pub(crate) mod math;
mod op;
mod operator;
mod plain;
mod registry;
mod signature;

pub(crate) use bind::bind;
pub(crate) use effect::{Effect, Instruction};
pub(crate) use fast_path::Kernel;
pub(crate) use op::Op;
pub use op::built_in_operator;
pub use operator::{Operator, OperatorError};
pub use registry::{register_operator, registered_operators, replace_operator};
pub(crate) use signature::Signature;
