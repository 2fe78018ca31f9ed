//! A row's join key, as a keyed hash that shows nothing of the value, and the shard that it picks.

use std::num::NonZero;

use arrow_array::ArrayRef;
use headrace_table::Keys;

use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JoinKey(pub [u8; 16]);

impl JoinKey {
    /// `None` for a row with a null in its key, which as in SQL matches nothing.
    pub fn of_rows(keys: &Keys, columns: &[ArrayRef]) -> Vec<Option<Self>> {
        let secret = keys.keyed_hash("join key", &[]);
        let mut bytes = Vec::new();
        let key = |row| {
            bytes.clear();
            for column in columns {
                match Value::at(column, row) {
                    Value::Null => return None,
                    value => value.write(&mut bytes),
                }
            }
            let hash = blake3::keyed_hash(&secret, &bytes);
            hash.as_bytes().first_chunk().copied().map(Self)
        };
        let rows = columns.first().map_or(0, |column| column.len());
        (0..rows).map(key).collect()
    }

    pub fn shard(self, shards: NonZero<u8>) -> usize {
        (u128::from_be_bytes(self.0) % u128::from(shards.get())) as usize
    }
}
