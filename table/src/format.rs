//! The table's format: which stored forms its writers may use.
//!
//! A table keeps its format until it is [upgraded](crate::Table::upgrade), so that programs which
//! know no later one can go on using it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(u32);

impl Format {
    pub const FIRST: Self = Self(1);
    /// Adds derived and amended columns. Only the records that need it have it.
    pub const EDITS: Self = Self(2);
    /// A row group may span many blocks. Every record of the log and every new data file has it.
    pub const SPANNING: Self = Self(3);
    /// That of new tables.
    pub const LATEST: Self = Self::SPANNING;

    pub const fn number(self) -> u32 {
        self.0
    }

    /// Why and how to upgrade a table of this format, unless it is the latest.
    pub fn advice(self) -> Option<String> {
        let latest = Self::LATEST;
        (self < latest).then(|| {
            format!(
                "This table has format {self}. Format {latest} makes small commits cheaper to store \
                 and to read. Once every process that opens the table has this version of Headrace, \
                 run `headrace upkeep --upgrade`."
            )
        })
    }

    pub(crate) fn is_first(&self) -> bool {
        *self == Self::FIRST
    }

    /// The format of one record in a table of this format.
    pub(crate) fn of_record(self, has_edits: bool) -> Self {
        self.max(if has_edits { Self::EDITS } else { Self::FIRST })
    }
}

impl Default for Format {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
