//! What a plan produces: a block's [`Tensors`], their wire format, and a trainer's [`Batch`].

mod batch;
mod dense;
mod layout;
mod sparse;
mod tensors;
mod wire;

pub use batch::{Batch, Ids};
pub(crate) use dense::{DenseColumn, interleave};
pub use layout::{Layout, SparseFeature};
pub(crate) use sparse::SparseColumn;
pub use tensors::Tensors;
