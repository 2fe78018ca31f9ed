//! The bytes of a hand-over, which the kernels in `headrace/_device/` read.
//!
//! A *hand-over* is one buffer with all that a device needs to make a few consecutive steps, but for
//! the loader's [program](crate::device::program). A *part* is what it holds of one span. A *tile* is
//! up to [`TILE_ROWS`] consecutive rows of one step, all from one part. The host has counted every
//! tile's ids, so each pair of a tile and a feature can be computed alone, in one launch.
//!
//! Tables are rows of little-endian `i64`, in the order of the fields below. A field named `*_at` is
//! a byte offset in the buffer, and a multiple of 16. One named `*_bit` is the same in
//! bits: number `i` of width `w` is the `w` bits from `*_bit + i * w`, least significant first.
//! An absent array is at -1. The buffer ends in at least 16 spare bytes.
//!
//! Row `r` of a tile gets a feature's values like this:
//!
//! ```text
//! for each input:
//!     row   = tile.part_row + r
//!     row   = rows[row]               if the input is not `arranged`, and the tile has `rows`
//!     row   = lists[row]              if it has `lists`
//!     items = start..end, by its shape; then only those that `keep` says
//!     for each item:
//!         entry = keys[item]          if it has `keys`, and else the item itself
//!         x     = values[entry], through the input's instructions
//! x = mix(second, first)              folded over the inputs' items, the last varying fastest
//! only those of the results that the feature's `keep` says, through the feature's instructions
//! ```
//!
//! A single value that is null has no item. It goes through the instructions as a null, and `fills`
//! says that one of them gives it a value, so that the row has one item after all. A cross with a
//! null is null. A null is 0 in a dense feature, and no id in a sparse one. Lists have no null items.
//! No length depends on a value.
//!
//! The host has checked every size and every index. A kernel must still bound each index by the
//! count beside its array, and each store by its tile's ids.

/// Changes whenever a kernel would have to.
pub(super) const FORMAT: i64 = 1;
pub(super) const TILE_ROWS: usize = 1024;
pub(super) const ABSENT: i64 = -1;

/// Defines a table's row, and lists its fields by name so that tests can compare them with the kernels'.
macro_rules! records {
    ($($(#[$about:meta])* $record:ident { $($(#[$doc:meta])* $field:ident,)+ })+) => {
        $(
            $(#[$about])*
            #[derive(Clone, Copy, Default)]
            pub(super) struct $record {
                $($(#[$doc])* pub $field: i64,)+
            }

            impl $record {
                pub fn table(rows: &[Self]) -> Vec<i64> {
                    rows.iter().flat_map(|row| [$(row.$field),+]).collect()
                }
            }
        )+

        /// The name of each kind of row, and of its fields.
        pub const RECORDS: &[(&str, &[&str])] =
            &[$((stringify!($record), &[$(stringify!($field)),+])),+];
    };
}

records! {
    /// At the start of the buffer.
    Header {
        format,
        bytes,
        steps,
        tiles,
        parts,
        /// Of each part: labels, dense features, sample weights if any, and then sparse features.
        features,
        /// L, D and F of a batch.
        labels,
        dense_columns,
        sparse_features,
        /// The bytes of an id in a batch: 4 or 8.
        id_bytes,
        /// Whether batches have `weights`, and `sample_weights`.
        is_weighted,
        is_sampled,
        /// Of all steps together.
        rows,
        ids,
        /// `Step[steps]`
        steps_at,
        /// `i64[steps][F]`: each step's ids for each key.
        key_ids_at,
        /// `Tile[tiles]`
        tiles_at,
        /// `i32[tiles][F][2]`: where the tile's ids start in its step's `values`, and how many they are.
        tile_ids_at,
        /// `Feature[parts][features]`
        features_at,
        /// `Input[inputs]`
        inputs_at,
        inputs,
    }

    Step {
        rows,
        ids,
        /// The rows and the ids of the steps before it.
        first_row,
        first_id,
        first_tile,
        tiles,
        /// The shared lists are finished, as `SharedLists` has them: ids, `i32`, `f32` and `i64`.
        shared_groups,
        shared_ids,
        shared_values_at,
        shared_lengths_at,
        shared_weights_at,
        shared_inverse_at,
    }

    Tile {
        step,
        part,
        rows,
        /// Its first row, among the step's and among the part's.
        step_row,
        part_row,
        /// The part's rows in stream order, as numbers of stored rows. This drops and shuffles them.
        rows_bit,
        /// 16 or 32.
        rows_width,
    }

    Feature {
        /// A [`Target`].
        target,
        /// Its first column in `labels` or `dense`, or its place among the F.
        column,
        /// The columns that it fills, an item each. Only a feature from the CPU has more than 1.
        width,
        first_input,
        /// More than one are crossed. At most 4.
        inputs,
        /// Above 0, only the first so many items are kept; below 0, the last.
        keep,
        fills,
        /// The word of the program at which its instructions start, and their number.
        first_instruction,
        instructions,
        /// What is rounded to `f32`, once: 0 for a signed integer, 1 for an unsigned one, 2 for a float.
        result,
    }

    Input {
        /// 1 if the CPU computed it, and so has it in stream order already.
        arranged,
        /// How many rows it has.
        rows,
        /// Each row's list, where rows have lists in common.
        lists_bit,
        lists_width,
        /// A [`ShapeCode`], and how many rows or lists it describes.
        shape,
        shape_rows,
        length,
        /// `u64[]`, a bit for each row.
        flags_at,
        /// `u32[]`, one for each 64 rows.
        bases_at,
        /// `shape_rows + 1` numbers of 16 or 32 bits.
        offsets_bit,
        offsets_width,
        items,
        keys_bit,
        /// From 0, where every key is 0, to 32.
        keys_width,
        /// A [`ValueCode`], and how many values there are.
        kind,
        entries,
        values_bit,
        /// The bits of each value: up to 32, or 64. For `Digits` and `Text`, its characters.
        values_width,
        base,
        /// `u32[entries + 1]`: where each text starts, in bytes from `values_bit / 8`.
        text_offsets_at,
        text_bytes,
        /// The 16 characters that digits stand for, as two little-endian words.
        alphabet_low,
        alphabet_high,
        /// `f32[items]`. Without it, each id's weight is 1.
        weights_at,
        /// As in a `Feature`.
        keep,
        fills,
        first_instruction,
        instructions,
    }
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// A NaN is stored as `0x7fc00000`, and is false in `label_mask`.
    Label = 0,
    /// A result that is NaN or infinite as an `f32` is stored as 0.
    Dense = 1,
    SampleWeight = 2,
    Sparse = 3,
}

pub(super) enum ShapeCode {
    /// Each row has `length` items.
    Even = 0,
    /// A row whose flag is set has `length` items, and any other none. They start at `length` times
    /// the flags before it: `bases[row / 64]`, plus those below it in its word.
    Flagged = 1,
    /// A row's items start at `bases[row / 64] + offsets[row]`, and end where the next row's start.
    Jagged = 2,
}

/// How a value becomes the 64 bits of the register.
pub(super) enum ValueCode {
    /// `base` plus the unsigned number, wrapping.
    Bits = 0,
    /// With its sign extended.
    Int32 = 1,
    /// Widened to `f64`.
    Float32 = 2,
    Float64 = 3,
    /// XXH3 of its bytes. Without `text_offsets_at`, each has `values_width` of them.
    Text = 4,
    /// XXH3 of `values_width` characters, a multiple of 8 up to 64. Each is four bits that stand for
    /// one of the alphabet, and a byte has the earlier of its two in its high half.
    Digits = 5,
}
