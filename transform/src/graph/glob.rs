//! Column patterns: `*` for any run of characters, `?` for one, and `[a-f0]` or `[!0-9]` for one of a set.

use arrow_schema::Schema;

use crate::error::unknown_name;

/// The column that every row has, from its commit on.
pub(crate) const POSITION: &str = "_position";
const SYSTEM_COLUMNS: [&str; 3] = [POSITION, "_accept_time", "_producer"];

/// The names that `patterns` stand for, each once. A column's name or one of `features` stands for
/// itself; any other pattern stands for the user columns that it matches, in table order.
pub(crate) fn expand(
    patterns: &[String],
    schema: &Schema,
    features: &[&str],
) -> Result<Vec<String>, String> {
    let columns = || schema.fields().iter().map(|field| field.name().as_str());
    let mut names: Vec<&str> = Vec::new();
    for pattern in patterns {
        if columns().any(|name| name == pattern) || features.contains(&pattern.as_str()) {
            names.push(pattern);
            continue;
        }
        let (before, characters) = (names.len(), pattern.chars().collect::<Vec<_>>());
        names.extend(
            columns().filter(|name| !SYSTEM_COLUMNS.contains(name) && matches(&characters, name)),
        );
        if names.len() == before {
            let known: Vec<&str> = columns().chain(features.iter().copied()).collect();
            let problem = unknown_name("column", pattern, &known);
            return Err(match pattern.contains(['*', '?', '[']) {
                true => problem.replacen("is named", "matches", 1),
                false => problem,
            });
        }
    }
    let mut seen = foldhash::HashSet::default();
    Ok(names
        .into_iter()
        .filter(|name| seen.insert(*name))
        .map(str::to_owned)
        .collect())
}

/// On a mismatch, only the latest `*` need take one more character.
fn matches(pattern: &[char], name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    let (mut part, mut at, mut retry) = (0, 0, None);
    while at < name.len() {
        if pattern.get(part) == Some(&'*') {
            part += 1;
            retry = Some((part, at));
        } else if let Some(length) = match_one(&pattern[part..], name[at]) {
            (part, at) = (part + length, at + 1);
        } else if let Some((resume, from)) = retry {
            (part, at) = *retry.insert((resume, from + 1));
        } else {
            return false;
        }
    }
    pattern[part..].iter().all(|&character| character == '*')
}

/// The length of the pattern's first element, if that matches `character`.
fn match_one(pattern: &[char], character: char) -> Option<usize> {
    let first = *pattern.first()?;
    let close = (first == '[')
        .then(|| pattern.iter().position(|&c| c == ']'))
        .flatten();
    let Some(close) = close else {
        return (first == '?' || first == character).then_some(1);
    };
    let negated = pattern[1..close].strip_prefix(&['!']);
    let (mut set, mut found) = (negated.unwrap_or(&pattern[1..close]), false);
    loop {
        let (low, high);
        (low, high, set) = match set {
            [low, '-', high, rest @ ..] => (*low, *high, rest),
            [only, rest @ ..] => (*only, *only, rest),
            [] => return (found != negated.is_some()).then_some(close + 1),
        };
        found |= (low..=high).contains(&character);
    }
}
