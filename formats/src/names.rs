//! Matches the names in an input to the table's columns. The closest spelling wins.

use arrow_schema::Schema;
use foldhash::HashMap;

use crate::DecodeError;

/// Ways to spell a name, from the strictest to the loosest.
const SPELLINGS: [fn(&str) -> String; 3] = [str::to_owned, without_case, letters_and_digits];

/// The types that a header may give after a name: RecBole's, then those of SQL and Neo4j.
const HEADER_TYPES: [&str; 20] = [
    "token",
    "token_seq",
    "float",
    "float_seq",
    "int",
    "integer",
    "int32",
    "int64",
    "long",
    "bigint",
    "double",
    "float32",
    "float64",
    "str",
    "string",
    "bool",
    "boolean",
    "date",
    "datetime",
    "timestamp",
];

/// The name and the type in a header cell such as `user_id:token` or `price (float)`.
pub(super) fn typed_name(header: &str) -> Option<(&str, &str)> {
    let header = header.trim();
    let (name, ty) = match header.strip_suffix(')') {
        Some(rest) => rest.rsplit_once('(')?,
        None => header.rsplit_once(':')?,
    };
    let (name, ty) = (name.trim_end_matches([':', ' ']), ty.trim());
    let known = HEADER_TYPES
        .iter()
        .find(|known| ty.eq_ignore_ascii_case(known))?;
    (!name.is_empty()).then_some((name, known))
}

fn without_case(name: &str) -> String {
    name.trim().to_lowercase()
}

/// "User ID", "userId" and "user_id" are one name.
fn letters_and_digits(name: &str) -> String {
    without_case(name)
        .chars()
        .filter(|c| c.is_alphanumeric())
        .collect()
}

pub(super) struct Names {
    /// For each spelling, the column that it names, or `None` if several columns share it.
    columns: [HashMap<String, Option<usize>>; 3],
    count: usize,
}

impl Names {
    pub(super) fn of(schema: &Schema) -> Self {
        Self::new(&Vec::from_iter(
            schema.fields().iter().map(|field| field.name()),
        ))
    }

    pub(super) fn new(names: &[impl AsRef<str>]) -> Self {
        let columns = SPELLINGS.map(|spell| {
            let mut columns = HashMap::default();
            for (index, name) in names.iter().enumerate() {
                columns
                    .entry(spell(name.as_ref()))
                    .and_modify(|column| *column = None)
                    .or_insert(Some(index));
            }
            columns.remove("");
            columns
        });
        Self {
            columns,
            count: names.len(),
        }
    }

    fn find_as(&self, spelling: usize, name: &str) -> Option<usize> {
        match spelling {
            0 => *self.columns[0].get(name)?,
            1 | 2 => *self.columns[spelling].get(&SPELLINGS[spelling](name))?,
            // A table may have a column named `user_id:token`, so the type is dropped last of all.
            _ => self.find_as(spelling - SPELLINGS.len(), typed_name(name)?.0),
        }
    }

    /// The column with this name in any letter case. JSON uses this and not the loosest match: its
    /// names arrive one at a time, so `userId` could take the column before `user_id` is seen.
    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.find_as(0, name).or_else(|| self.find_as(1, name))
    }

    pub(super) fn find_loosely(&self, name: &str) -> Option<usize> {
        (0..2 * SPELLINGS.len()).find_map(|spelling| self.find_as(spelling, name))
    }

    /// The column for each of `names`. No column is given out twice.
    pub(super) fn assign(
        &self,
        names: &[impl AsRef<str>],
    ) -> Result<Vec<Option<usize>>, DecodeError> {
        let mut assigned = vec![None; names.len()];
        let mut taken_as = vec![None; self.count];
        for spelling in 0..2 * SPELLINGS.len() {
            for (name, assigned) in names.iter().zip(&mut assigned) {
                let found = assigned
                    .is_none()
                    .then(|| self.find_as(spelling, name.as_ref()));
                let Some(column) = found.flatten() else {
                    continue;
                };
                match taken_as[column] {
                    None => (taken_as[column], *assigned) = (Some(spelling), Some(column)),
                    Some(closer) if closer < spelling => {}
                    Some(_) => {
                        return Err(DecodeError::Column {
                            column: name.as_ref().into(),
                            reason: "the input has two columns of this name; rename one".into(),
                        });
                    }
                }
            }
        }
        Ok(assigned)
    }
}
