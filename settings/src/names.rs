//! Column names, where a key takes one or several.

use serde::{Deserialize, Deserializer};

/// Reads `"a"` or `["a", "b"]`, for `#[serde(deserialize_with)]`.
pub fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a column name, or a list of column names")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(input)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}
