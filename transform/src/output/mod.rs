//! What a plan produces: a block's [`Tensors`], their wire format, and a trainer's [`Batch`].

mod batch;
mod column;
pub(crate) mod dense;
mod finished;
mod layout;
mod lengths;
mod packed;
mod picked;
mod shared;
mod sparse;
mod tensors;
mod unfinished;
mod wire;

pub use batch::Batch;
pub(crate) use column::Column;
pub(crate) use finished::packed_numbers;
pub(crate) use layout::left_in;
pub use layout::{Layout, SparseFeature};
pub use packed::{PackedArray, Packing};
pub(crate) use picked::PickedRows;
pub use shared::SharedLists;
pub(crate) use shared::SharedRows;
pub use sparse::Ids;
pub(crate) use sparse::SparseColumn;
pub use tensors::Tensors;
pub(crate) use unfinished::{ChosenRows, Unfinished};
pub use wire::WIRE_ALIGNMENT;
