//! Expands a job's groups into one definition for each feature.

use std::rc::Rc;

use arrow_schema::Schema;

use super::glob;
use crate::job::{Group, Section};
use crate::{Job, JobError};

/// In a group's `name`, stands for each column's name.
const PLACEHOLDER: &str = "{}";

#[derive(Clone)]
pub(super) struct Definition<'a> {
    pub section: Section,
    /// The group's key in the job, such as `dense[0]`.
    pub key: String,
    pub group: &'a Group,
    pub name: String,
    /// All the group's inputs, of which this feature's is at `index`. Empty for an `expr`.
    pub columns: Rc<[String]>,
    pub index: usize,
}

/// Groups of a section for which `is_optional` holds are left out if their columns are unknown.
pub(super) fn expand<'a>(
    job: &'a Job,
    schema: &Schema,
    is_optional: impl Fn(Section) -> bool,
) -> Result<Vec<Definition<'a>>, JobError> {
    // A pattern may name a feature that a later group makes from a pattern, so go round until no
    // more groups can be expanded.
    let groups: Vec<_> = job.groups().collect();
    let mut expanded: Vec<Result<Vec<Definition>, JobError>> = Vec::new();
    let mut names: Vec<String> = (groups.iter())
        .filter_map(|(_, _, group)| {
            group
                .name
                .clone()
                .filter(|name| !name.contains(PLACEHOLDER))
        })
        .collect();
    loop {
        let known: Vec<&str> = names.iter().map(String::as_str).collect();
        let done_before = expanded.iter().flatten().count();
        expanded = (groups.iter())
            .map(|(section, key, group)| expand_group(job, schema, &known, *section, key, group))
            .collect();
        let done = expanded.iter().flatten().count();
        if done == groups.len() || done == done_before {
            break;
        }
        let named = expanded
            .iter()
            .flatten()
            .flatten()
            .filter(|d| d.group.name.is_some());
        names.extend(named.map(|definition| definition.name.clone()));
        names.sort_unstable();
        names.dedup();
    }
    let mut definitions = Vec::new();
    for (result, (section, ..)) in expanded.into_iter().zip(&groups) {
        if result.is_ok() || !is_optional(*section) {
            definitions.extend(result?);
        }
    }
    check_names(job, schema, &definitions)?;
    Ok(definitions)
}

fn expand_group<'a>(
    job: &Job,
    schema: &Schema,
    features: &[&str],
    section: Section,
    key: &str,
    group: &'a Group,
) -> Result<Vec<Definition<'a>>, JobError> {
    let columns: Rc<[String]> = glob::expand(&group.columns.0, schema, features)
        .map_err(|problem| job.error(format!("{key}.columns"), problem))?
        .into();
    let template = group.name.as_deref().unwrap_or(PLACEHOLDER);
    if columns.len() > 1 && !template.contains(PLACEHOLDER) {
        let problem = format!(
            "{} columns cannot share one name; write \"{{}}_{template}\" to name each after its column, \
             or name one column and combine it with others through an operator's `with`",
            columns.len()
        );
        return Err(job.error(format!("{key}.name"), problem));
    }
    let define = |index: usize| Definition {
        section,
        key: key.to_owned(),
        group,
        name: template.replace(
            PLACEHOLDER,
            columns.get(index).map_or(PLACEHOLDER, String::as_str),
        ),
        columns: columns.clone(),
        index,
    };
    Ok((0..columns.len().max(1)).map(define).collect())
}

fn check_names(job: &Job, schema: &Schema, definitions: &[Definition]) -> Result<(), JobError> {
    let mut seen = foldhash::HashMap::default();
    for Definition {
        section, key, name, ..
    } in definitions
    {
        if let Some(first) = seen.insert((section, name), key) {
            let problem = format!(
                "`{name}` is in {first} already; remove one, or give one group a `name` such as \"{{}}_2\""
            );
            return Err(job.error(key, problem));
        }
        if *section == Section::Features && schema.column_with_name(name).is_some() {
            let problem = format!(
                "the table has a column named `{name}`, which would hide this feature; rename the feature"
            );
            return Err(job.error(format!("{key}.name"), problem));
        }
    }
    Ok(())
}
