//! Checks on options and input types that several operators make, each with its remedy.

use crate::types::{Kind, Shape, Type};

/// The longest list that a table holds, and so the most that a size need be.
const MAX_ITEMS: usize = 65_536;

pub(super) fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(problem.to_owned())
    }
}

pub(super) fn require_size(key: &str, value: usize, least: usize) -> Result<(), String> {
    let problem = format!("`{key}` is {value}; use {least} to {MAX_ITEMS}");
    require((least..=MAX_ITEMS).contains(&value), &problem)
}

pub(super) fn require_numbers(given: Type) -> Result<(), String> {
    let remedy = "remove it, or make ids first, as with `hash`";
    require_type(given.kind != Kind::Text, "numbers", given, remedy)
}

pub(super) fn require_ids(given: Type) -> Result<(), String> {
    let remedy = "make ids first with `bucketize`";
    require_type(!given.kind.is_float(), "integers or strings", given, remedy)
}

pub(super) fn require_integers(given: Type) -> Result<(), String> {
    require_ids(given).and(require_numbers(given))
}

pub(super) fn require_lists(given: Type) -> Result<(), String> {
    require_type(given.shape != Shape::Single, "lists", given, "remove it")
}

pub(super) fn require_times(given: Type) -> Result<(), String> {
    require_type(
        given.kind == Kind::Time,
        "timestamps",
        given,
        "name a timestamp column",
    )
}

pub(super) fn require_unweighted(given: Type) -> Result<(), String> {
    require(
        !given.is_weighted,
        "this would lose the ids' weights; move `weights` after it",
    )
}

fn require_type(holds: bool, takes: &str, given: Type, remedy: &str) -> Result<(), String> {
    require(holds, &format!("this takes {takes}, not {given}; {remedy}"))
}
