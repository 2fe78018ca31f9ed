//! The rows, the sections, and their values by the manual's definitions.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const SECOND: i64 = 1_000_000;

/// `recent` reads the lookup, and `lately` only producers' columns. Derivers treat the two apart.
pub const SECTIONS: &str = r#"
    [[lookup]]
    name = "about"
    table = "users.toml"
    on = { user = "user" }
    columns = ["n"]

    [[history]]
    name = "recent"
    by = "user"
    columns = ["n", "mark", "about.n"]
    where = "mark % 4 <> 1"
    last = 3
    delay = "1s"

    [[window]]
    name = "lately"
    by = "user"
    over = "24s"
    hop = "4s"
    values = { rows = "count(*)", marks = "sum(mark)", newest = "max(n)" }
"#;
/// An erasure leaves these as they are.
pub const TOTALS: [&str; 2] = ["lately.rows", "lately.marks"];

/// A list, or one value as a list of one.
pub type Value = Vec<Option<i64>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its position.
    pub n: i64,
    pub ts: Option<i64>,
    pub user: Option<i64>,
    pub mark: i64,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub event: Event,
    /// The columns that are filled.
    pub derived: BTreeMap<String, Value>,
}

impl Event {
    /// As first written. Pairs share a time, some are late, and one user has half of them.
    pub fn new(seed: u64, n: i64) -> Self {
        let dice = xxh3_64_with_seed(&n.to_le_bytes(), seed).to_le_bytes();
        let [lateness, user, mark, nulls, ..] = dice.map(i64::from);
        let lateness = if lateness % 5 == 0 { lateness % 23 } else { 0 };
        Self {
            n,
            ts: (nulls % 20 != 0).then_some((1000 + n / 2 - lateness) * SECOND),
            user: (nulls % 20 != 1).then_some((user % 6 - 2).max(0)),
            mark,
        }
    }
}

/// What `column` must hold in `event`'s row, if `rows` and `source` are the two tables.
pub fn expected(column: &str, event: &Event, rows: &[Row], source: &[Row]) -> Value {
    let (section, name) = column.split_once('.').unwrap();
    let key_and_time = event.user.zip(event.ts);
    let visible = |delay: i64| {
        let mut seen = Vec::from_iter(rows.iter().filter(|row| {
            let both = key_and_time.zip(row.event.user.zip(row.event.ts));
            row.event.n < event.n && both.is_some_and(|(r, s)| s.0 == r.0 && s.1 < r.1 - delay)
        }));
        seen.sort_by_key(|row| (row.event.ts, row.event.n));
        seen
    };
    match section {
        "about" => {
            let has_key = |row: &&Row| key_and_time.is_some() && row.event.user == event.user;
            vec![source.iter().rfind(has_key).map(|row| row.event.n)]
        }
        "recent" => {
            let mut seen = visible(SECOND);
            seen.retain(|row| row.event.mark % 4 != 1);
            let last = seen[seen.len().saturating_sub(3)..].iter();
            Vec::from_iter(last.map(|row| match name {
                "n" => Some(row.event.n),
                "mark" => Some(row.event.mark),
                _ => row.derived[name][0],
            }))
        }
        _ => {
            let start = event
                .ts
                .map(|ts| (ts - 24 * SECOND) / (4 * SECOND) * (4 * SECOND));
            let seen = visible(0).into_iter().map(|row| &row.event);
            let seen = seen.filter(|seen| seen.ts >= start);
            vec![match name {
                "rows" => Some(seen.count() as i64),
                "marks" => Some(seen.map(|seen| seen.mark).sum()),
                _ => seen.map(|seen| seen.n).max(),
            }]
        }
    }
}
