//! Hashes a row's key columns with a secret, so that the state's keys reveal no values.

use std::hash::{Hash, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use headrace_table::{ColumnType, ValueType};
use zeroize::Zeroizing;

use super::cells::{Cells, type_of};
use super::error::{EngineError, Result};
use super::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub [u8; 16]);

impl KeyHash {
    /// Its first bits, which sort as it does.
    #[inline]
    pub(super) fn prefix(self) -> u32 {
        (u128::from_be_bytes(self.0) >> 96) as u32
    }
}

impl Hash for KeyHash {
    /// Its bits are already random, so half of them will do.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64((u128::from_le_bytes(self.0) >> 64) as u64);
    }
}

/// Equal values get equal hashes whatever their width, and whether or not their array is a
/// dictionary. So do 0 and -0, and all NaNs.
pub struct KeyHasher(Zeroizing<[u8; 32]>);

impl KeyHasher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(blake3::derive_key("headrace derive state: keys", key).into())
    }

    /// Each row's hash, or `None` if any part of its key is null.
    pub fn hash(&self, columns: &[ArrayRef]) -> Result<Vec<Option<KeyHash>>> {
        let rows = columns.first().map_or(0, |first| first.len());
        if columns.is_empty() || columns.iter().any(|column| column.len() != rows) {
            let reason = "a key needs one or more columns, all of one length";
            return Err(EngineError::Invalid(reason.into()));
        }
        if let [column] = columns
            && let Some(dictionary) = column.as_any_dictionary_opt()
            && (1..rows).contains(&dictionary.values().len())
        {
            let entries = self.hash(std::slice::from_ref(dictionary.values()))?;
            let keys = dictionary.normalized_keys().into_iter().enumerate();
            let hashes = keys.map(|(row, key)| entries[key].filter(|_| column.is_valid(row)));
            return Ok(hashes.collect());
        }
        let parts: Vec<_> = columns.iter().map(Part::of).collect::<Result<_>>()?;
        let (mut text, mut last_text, mut last_hash) = (Vec::new(), Vec::new(), None);
        let hashes = (0..rows).map(|row| {
            text.clear();
            (parts.iter()).try_for_each(|part| part.write(row, &mut text))?;
            // The rows of one request often share a key.
            if text != last_text {
                let hash = blake3::keyed_hash(&self.0, &text);
                last_hash = hash.as_bytes().first_chunk().copied().map(KeyHash);
                std::mem::swap(&mut text, &mut last_text);
            }
            last_hash
        });
        Ok(hashes.collect())
    }
}

/// One column of a key.
struct Part {
    ty: ValueType,
    cells: Cells,
}

impl Part {
    fn of(column: &ArrayRef) -> Result<Self> {
        let ty = match type_of(column.data_type()) {
            Some(ColumnType::Single(ValueType::Float32)) => ValueType::Float64,
            Some(ColumnType::Single(ty)) => ty,
            _ => {
                let held = column.data_type();
                return Err(EngineError::Invalid(format!(
                    "a column of {held} cannot be part of a key"
                )));
            }
        };
        let cells = Cells::of(column, ColumnType::Single(ty))?;
        Ok(Self { ty, cells })
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) -> Option<()> {
        if self.cells.is_null(row) {
            return None;
        }
        let word = self.cells.words[row];
        let (kind, word) = match self.ty {
            ValueType::String => {
                out.push(b's');
                varint::push_bytes(out, self.cells.bytes(row));
                return Some(());
            }
            ValueType::Int32 | ValueType::Int64 if (word as i64) < 0 => (b'-', word),
            ValueType::Int32 | ValueType::Int64 | ValueType::UInt64 => (b'+', word),
            ValueType::Float32 | ValueType::Float64 => match f64::from_bits(word) {
                value if value.is_nan() => (b'n', 0),
                // Adding zero makes -0 into 0.
                value => (b'f', (value + 0.0).to_bits()),
            },
            ValueType::Bool => (b'b', word),
            ValueType::Timestamp => (b't', word),
        };
        out.push(kind);
        out.extend_from_slice(&word.to_le_bytes());
        Some(())
    }
}
