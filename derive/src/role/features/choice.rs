//! Which sections answer a question, and whether they may.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headrace_settings::closest;
use headrace_table::{Column, Schema, Section, SectionId};

use super::question::Refusal;
use crate::role::roster::{Entry, Readiness, Standing};
use crate::role::session::Shared;

pub(super) struct Choice {
    pub schema: Arc<Schema>,
    /// Each after those that give its keys, and with its standing from before it is asked.
    pub sections: Vec<(Arc<Entry>, Standing)>,
    /// Those that the answer has.
    pub columns: Vec<Column>,
    pub left_out: Vec<String>,
}

impl Choice {
    /// With no `wanted` columns, a section that is being backfilled is left out. Adding one then
    /// disturbs no caller.
    pub fn new(shared: &Shared, wanted: &[String]) -> Result<Self, Refusal> {
        let schema = shared.table.schema();
        if schema.derived.is_empty() {
            return Err(Refusal::Mismatch(format!(
                "the table `{}` has no derived columns; add a section under [derive] in its \
                 config, and run `headrace schema --apply`",
                shared.table.name()
            )));
        }
        let needed = needed_sections(shared, &schema, wanted)?;
        let (mut sections, mut absent) = (Vec::new(), BTreeMap::new());
        let is_needed = |section: &&Section| wanted.is_empty() || needed.contains(&section.id);
        for section in schema.derived.iter().filter(is_needed) {
            let givers = key_sections(shared, &schema, section);
            let lacks_key = givers.iter().find_map(|id| absent.get(id));
            let why_absent = match lacks_key {
                Some((_, cause)) => Some(String::clone(cause)),
                None => why_absent(shared, section),
            };
            match why_absent {
                Some(cause) if !wanted.is_empty() => return Err(Refusal::Unavailable(cause)),
                Some(cause) => _ = absent.insert(section.id, (section.name.clone(), cause)),
                None => sections.push(able_to_answer(shared, section)?),
            }
        }
        if let Some((_, cause)) = absent.values().next().filter(|_| sections.is_empty()) {
            return Err(Refusal::Unavailable(cause.clone()));
        }
        let columns = sections
            .iter()
            .flat_map(|(entry, _)| &entry.bound.section.columns);
        let columns = columns.filter(|column| wanted.is_empty() || wanted.contains(&column.name));
        Ok(Self {
            columns: columns.cloned().collect(),
            left_out: absent.into_values().map(|(name, _)| name).collect(),
            sections,
            schema,
        })
    }

    /// Call it after the indexes were asked: the process may have been frozen since the choice.
    pub fn check_leases(&self, shared: &Shared) -> Result<(), Refusal> {
        (self.sections.iter())
            .try_for_each(|(entry, standing)| check_lease(shared, entry, standing))
    }
}

/// The sections of the `wanted` columns, and those that give their keys.
fn needed_sections(
    shared: &Shared,
    schema: &Schema,
    wanted: &[String],
) -> Result<BTreeSet<SectionId>, Refusal> {
    let derived = || schema.derived.iter().flat_map(|section| &section.columns);
    let mut needed = BTreeSet::new();
    for name in BTreeSet::from_iter(wanted) {
        let Some(section) = schema.column_id(name).and_then(|id| schema.section_of(id)) else {
            let name = &name[..name.floor_char_boundary(200)];
            let near = closest(name, derived().map(|column| &*column.name));
            let hint = near.map(|near| format!("; did you mean `{near}`?"));
            let hint = hint.unwrap_or_default();
            return Err(Refusal::Mismatch(format!(
                "the table derives no column `{name}`{hint}"
            )));
        };
        needed.insert(section.id);
    }
    for section in schema.derived.iter().rev() {
        if needed.contains(&section.id) {
            needed.extend(key_sections(shared, schema, section));
        }
    }
    Ok(needed)
}

/// An answer needs no other inputs: the values of earlier rows are in the index.
fn key_sections(shared: &Shared, schema: &Schema, section: &Section) -> Vec<SectionId> {
    let entry = shared.roster.entry(section.id);
    let keys = entry.iter().flat_map(|entry| entry.bound.own.key_names());
    let sections = keys.filter_map(|name| schema.section_of(schema.column_id(name)?));
    sections.map(|section| section.id).collect()
}

fn why_absent(shared: &Shared, section: &Section) -> Option<String> {
    let (name, only) = (&section.name, &shared.options.only);
    if !only.is_empty() && !only.contains(name) {
        return Some(format!(
            "this deriver does not fill `{name}`; ask one that does"
        ));
    }
    let is_backfilling = match shared.roster.entry(section.id) {
        Some(entry) => entry.standing.lock().readiness == Readiness::Backfilling,
        None => shared.table.filled_to(section.id) < Some(section.first_new_block),
    };
    is_backfilling.then(|| {
        let fault = shared.roster.fault(name).map(|fault| fault.message);
        fault.unwrap_or_else(|| format!("`{name}` is still being backfilled; ask again later"))
    })
}

fn able_to_answer(shared: &Shared, section: &Section) -> Result<(Arc<Entry>, Standing), Refusal> {
    let loading = || {
        let cause = format!(
            "the state of `{}` is still loading; ask again shortly",
            section.name
        );
        unavailable(shared, &section.name, cause)
    };
    let entry = shared.roster.entry(section.id).ok_or_else(loading)?;
    let standing = entry.standing.lock().clone();
    if standing.readiness != Readiness::Ready {
        return Err(loading());
    }
    check_lease(shared, &entry, &standing)?;
    Ok((entry, standing))
}

fn check_lease(shared: &Shared, entry: &Entry, standing: &Standing) -> Result<(), Refusal> {
    let name = entry.name();
    let cause = match &standing.feed {
        Some(feed) if feed.vouches_for(standing.revision) => return Ok(()),
        Some(feed) if feed.is_answering() => {
            format!("`{name}` is following an erasure or an amendment; ask again shortly")
        }
        _ => format!(
            "the table that `{name}` reads cannot be reached, and may have had rows erased; ask \
             again shortly"
        ),
    };
    Err(unavailable(shared, name, cause))
}

/// A fault says more than its effect.
fn unavailable(shared: &Shared, section: &str, effect: String) -> Refusal {
    let fault = shared.roster.fault(section);
    Refusal::Unavailable(fault.map_or(effect, |fault| fault.message))
}
