//! Matches the names in an input to the table's columns. The closest spelling wins.

use arrow_schema::Schema;
use foldhash::HashMap;

use crate::DecodeError;

/// Ways to spell a name, from the strictest to the loosest.
const SPELLINGS: [fn(&str) -> String; 3] = [str::to_owned, without_case, letters_and_digits];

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
        let columns = SPELLINGS.map(|spell| {
            let mut columns = HashMap::default();
            for (index, field) in schema.fields().iter().enumerate() {
                columns
                    .entry(spell(field.name()))
                    .and_modify(|column| *column = None)
                    .or_insert(Some(index));
            }
            columns.remove("");
            columns
        });
        Self {
            columns,
            count: schema.fields().len(),
        }
    }

    fn find_as(&self, spelling: usize, name: &str) -> Option<usize> {
        *self.columns[spelling].get(&SPELLINGS[spelling](name))?
    }

    /// The column with this name in any letter case. JSON uses this and not the loosest match: its
    /// names arrive one at a time, so `userId` could take the column before `user_id` is seen.
    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.find_as(0, name).or_else(|| self.find_as(1, name))
    }

    pub(super) fn find_loosely(&self, name: &str) -> Option<usize> {
        self.find(name).or_else(|| self.find_as(2, name))
    }

    /// The column for each of `names`. No column is given out twice.
    pub(super) fn assign(
        &self,
        names: &[impl AsRef<str>],
    ) -> Result<Vec<Option<usize>>, DecodeError> {
        let mut assigned = vec![None; names.len()];
        let mut taken_as = vec![None; self.count];
        for spelling in 0..SPELLINGS.len() {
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
