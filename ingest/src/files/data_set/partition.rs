//! Hive's `key=value` folders, and the columns that they stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::{take::take, zip::zip};
use percent_encoding::percent_decode_str;

use crate::decode::{Conformer, DecodeError, Decoded, Layout, MAX_DECODED_BYTES, Meter, Options};

/// What Hive, Spark and pyarrow write for a null.
const NULL_MARKER: &str = "__HIVE_DEFAULT_PARTITION__";

/// The values that all rows of a part share, by name, outermost first. `None` is null.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partition(pub Vec<(String, Option<String>)>);

impl Partition {
    /// Reads the `key=value` names among `folders`. Of two with one key, the inner one counts.
    pub(in crate::files) fn of<'a>(folders: impl IntoIterator<Item = &'a str>) -> Self {
        let mut values: Vec<(String, Option<String>)> = Vec::new();
        for (key, value) in folders.into_iter().filter_map(key_and_value) {
            let key = unescape(key);
            values.retain(|(outer, _)| *outer != key);
            let is_null = matches!(value, NULL_MARKER | "");
            values.push((key, (!is_null).then(|| unescape(value))));
        }
        Self(values)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same however the folders are nested or escaped. Files' ids are made from it, so it must
    /// never change.
    pub(in crate::files) fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key("headrace partition");
        let sorted = BTreeMap::from_iter(self.0.iter().map(|(key, value)| (key, value)));
        for text in sorted
            .iter()
            .flat_map(|(&key, value)| [Some(key), value.as_ref()])
        {
            hasher.update(
                &text
                    .map_or(u64::MAX, |text| text.len() as u64)
                    .to_le_bytes(),
            );
            hasher.update(text.map_or(&[], |text| text.as_bytes()));
        }
        hasher.finalize().into()
    }
}

pub(super) fn key_and_value(folder: &str) -> Option<(&str, &str)> {
    folder.split_once('=').filter(|(key, _)| !key.is_empty())
}

/// A name that was never escaped may hold `%` and two digits by chance. It then stays as it is,
/// unless the result is text too.
fn unescape(text: &str) -> String {
    let unescaped = percent_decode_str(text).decode_utf8();
    unescaped.map_or_else(|_| text.into(), Into::into)
}

/// A partition's values, converted to a table's types.
pub(in crate::files) struct PartitionColumns {
    /// A column of the table, and its value as an array of one row.
    known: Vec<(usize, ArrayRef)>,
    /// The keys that match no column.
    unknown: Vec<String>,
}

impl PartitionColumns {
    pub fn new(
        partition: &Partition,
        schema: &SchemaRef,
        options: &Options,
    ) -> Result<Self, DecodeError> {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for (key, value) in &partition.0 {
            // The flags describe the files' cells, and a folder's name may be written otherwise.
            let converted = convert(key, value.as_deref(), schema, options)
                .or_else(|_| convert(key, value.as_deref(), schema, &Options::default()))?;
            match converted {
                Some(column) => known.push(column),
                None => unknown.push(key.clone()),
            }
        }
        Ok(Self { known, unknown })
    }

    pub fn gives(&self, column: usize) -> bool {
        self.known.iter().any(|&(known, _)| known == column)
    }

    /// Puts the values in every row that has none of its own.
    pub fn fill(&self, decoded: &mut Decoded) -> Result<(), DecodeError> {
        let rows = decoded.batch.num_rows();
        for key in self.unknown.iter().filter(|_| rows > 0) {
            decoded.unknown_fields.insert(key.clone(), rows as u64);
        }
        if self.known.is_empty() {
            return Ok(());
        }
        let mut columns = decoded.batch.columns().to_vec();
        for (column, value) in &self.known {
            columns[*column] = or_value(&columns[*column], value).map_err(invalid)?;
        }
        decoded.batch = RecordBatch::try_new(decoded.batch.schema(), columns).map_err(invalid)?;
        Ok(())
    }
}

fn or_value(own: &ArrayRef, value: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(has_own) = own.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(own.clone());
    };
    let repeated = take(value, &UInt32Array::from_value(0, own.len()), None)?;
    match has_own.null_count() == own.len() {
        true => Ok(repeated),
        false => zip(&has_own.inner().clone().into(), own, &repeated),
    }
}

/// The column that `key` names, and `value` in its type, by the rules for any other text.
fn convert(
    key: &str,
    value: Option<&str>,
    schema: &SchemaRef,
    options: &Options,
) -> Result<Option<(usize, ArrayRef)>, DecodeError> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![value]));
    let input = RecordBatch::try_from_iter([(key, text)]).map_err(invalid)?;
    // Text fits a column of any type, so this fails only if the table has no such column.
    let Ok(conformer) = Conformer::new(input.schema_ref().fields(), schema, options) else {
        return Ok(None);
    };
    let Some(column) = conformer.header().into_iter().find_map(|(_, at)| at) else {
        return Ok(None);
    };
    let row = conformer.conform(&input, &mut Meter::new(MAX_DECODED_BYTES, &mut |_| true))?;
    let row = conformer.complete(vec![row], Layout::Plain)?;
    match row.rejected.first() {
        None => Ok(Some((column, row.batch.column(column).clone()))),
        Some(misfit) => Err(DecodeError::Column {
            column: key.into(),
            reason: format!("its partition's value does not fit: {}", misfit.reason),
        }),
    }
}

fn invalid(error: ArrowError) -> DecodeError {
    DecodeError::Malformed(format!("cannot add its partition's columns: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(path: &str) -> Partition {
        Partition::of(path.split('/'))
    }

    #[test]
    fn escapes_and_the_null_marker_are_undone() {
        let path = "a%3Db=x%2Fy%3A z+1/batch/=q/n=__HIVE_DEFAULT_PARTITION__/p=100%/e=a=b/l=%E9";
        let expected = [
            ("a=b", Some("x/y: z+1")),
            ("n", None),
            ("p", Some("100%")),
            ("e", Some("a=b")),
            ("l", Some("%E9")),
        ];
        let expected = expected.map(|(key, value)| (key.into(), value.map(String::from)));
        assert_eq!(partition(path).0, expected);
    }

    #[test]
    fn a_digest_depends_on_the_values_alone() {
        let digest = |path| partition(path).digest();
        assert_eq!(digest("a=1/b=x%20y"), digest("b=x y/run/a=1"));
        assert_ne!(digest("a=1/b=2"), digest("a=2/b=1"));
        assert_ne!(digest("a=bc"), digest("ab=c"));
    }
}
