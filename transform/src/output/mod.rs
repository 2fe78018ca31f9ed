//! What a plan produces: a block's [`Tensors`], their wire format, and a trainer's [`Batch`].

mod batch;
pub(crate) mod dense;
mod layout;
mod picked;
mod sparse;
mod tensors;
mod wire;

pub use batch::{Batch, Ids};
pub use layout::{Layout, SparseFeature};
pub(crate) use picked::PickedRows;
pub(crate) use sparse::SparseColumn;
pub use tensors::Tensors;
pub use wire::WIRE_ALIGNMENT;
