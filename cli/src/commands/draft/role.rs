//! What the drafted job does with each column.

use std::fmt;

use headrace_formats::{DraftedColumn, Meaning};

/// Well within a job's limits, which are 4,096 for one feature and 16,384 in all.
const MOST_VECTOR_ITEMS: usize = 4_096;

/// In the order of the job's groups.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Label,
    Measure,
    Count,
    Vector(usize),
    Id,
    IdList,
    EventTime,
    Passthrough,
}

pub fn assign(columns: &[DraftedColumn]) -> Vec<Role> {
    let mut room = MOST_VECTOR_ITEMS;
    let roles = columns.iter().map(|column| match column.meaning {
        Meaning::Label => Role::Label,
        Meaning::Measure => Role::Measure,
        Meaning::Count => Role::Count,
        Meaning::Vector(length) if length <= room => {
            room -= length;
            Role::Vector(length)
        }
        Meaning::Id if column.ty.is_list() => Role::IdList,
        Meaning::Id => Role::Id,
        _ => Role::Passthrough,
    });
    let mut roles = Vec::from_iter(roles);
    let times = (0..columns.len()).filter(|&at| columns[at].meaning == Meaning::Time);
    if let Some(time) = times.min_by_key(|&at| remoteness(&columns[at])) {
        roles[time] = Role::EventTime;
    }
    roles
}

/// The less it is, the likelier a time column is to say when the row's event happened.
fn remoteness(column: &DraftedColumn) -> u8 {
    const OF_USERS_AND_ITEMS: [&str; 9] = [
        "birth", "dob", "signup", "sign_up", "regist", "join", "release", "publish", "expir",
    ];
    let name = column.name.to_lowercase();
    match name.as_str() {
        _ if OF_USERS_AND_ITEMS.iter().any(|part| name.contains(part)) => 4,
        _ if column.is_partition || name.contains("partition") => 3,
        "ts" | "time" | "timestamp" | "datetime" => 0,
        _ if name.contains("time") && name.contains("event") => 0,
        "date" | "day" | "dt" | "ds" => 2,
        _ => 1,
    }
}

impl Role {
    /// The job's section and its `ops`, unless the column is passed through.
    pub fn group(self) -> Option<(&'static str, String)> {
        const HASH: &str = r#"{ op = "hash", buckets = 100003 }"#;
        Some(match self {
            Self::Label => ("labels", String::new()),
            Self::Measure => ("dense", String::new()),
            Self::Count => (
                "dense",
                r#"{ op = "clamp", min = 0 }, { op = "log1p" }"#.into(),
            ),
            Self::Vector(n) => ("dense", format!(r#"{{ op = "fixed_length", n = {n} }}"#)),
            Self::Id => ("sparse", HASH.into()),
            Self::IdList => ("sparse", format!(r#"{{ op = "first", n = 50 }}, {HASH}"#)),
            Self::EventTime | Self::Passthrough => return None,
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Label => "label",
            Self::Measure | Self::Vector(_) => "dense",
            Self::Count => "dense, log1p",
            Self::Id => "sparse, hashed",
            Self::IdList => "sparse, first 50 hashed",
            Self::EventTime => "event time",
            Self::Passthrough => "passthrough",
        })
    }
}
