//! Judges each commit by the table before and after it.

use std::collections::{BTreeMap, BTreeSet};

use headrace_table::Reason;

use crate::model::{Event, Row, TOTALS, expected};
use crate::snapshot::{Snapshot, snapshots};
use crate::world::{Erased, ROWS, World};

/// Returns what happened at least once.
pub async fn audit(world: &World) -> BTreeSet<&'static str> {
    let (events, users) = (
        snapshots(&world.events).await,
        snapshots(&world.users).await,
    );
    let ledger = world.ledger.borrow();
    let kinds = (events.iter().zip(&events[1..])).map(|(before, after)| kind_of(before, after));
    let kinds = Vec::from_iter(kinds);
    // The test shows this if it fails.
    let story = Vec::from_iter(kinds.iter().map(|kind| kind.unwrap_or("-")));
    println!("commits from 1 on: {}", story.join(" "));
    let mut seen = BTreeSet::from_iter(kinds.into_iter().flatten());
    for (before, after) in events.iter().zip(&events[1..]) {
        check_commit(before, after, &users, &ledger.doomed);
    }
    for erased in &ledger.erased {
        for snapshot in &events[erased.by_commit.0 as usize..] {
            check_gone(erased, snapshot);
        }
    }
    if users.iter().any(|it| reason(it) == Some(Reason::Erase)) {
        seen.insert("erasure in the source");
    }

    let last = events.last().unwrap();
    assert_eq!(last.commit.head().next_position.0, ROWS);
    // Only then must the stored values be what a computation from the last rows gives.
    let is_only_erased = !seen.contains("amendment") && !seen.contains("expiry");
    for row in &last.rows {
        let mut event = Event::new(world.events.seed, row.event.n);
        (ledger.amendments.iter()).for_each(|amendment| amendment.apply_to(&mut event));
        assert_eq!(row.event, event);
        assert_eq!(row.derived.len(), 7, "{row:?} is not filled");
        for (column, value) in &row.derived {
            if is_only_erased && column != "about.n" && !TOTALS.contains(&column.as_str()) {
                let expected = expected(column, &row.event, &last.rows, &[]);
                assert_eq!(*value, expected, "at the end, {column} of {row:?}");
            }
        }
    }
    seen
}

fn reason(snapshot: &Snapshot) -> Option<Reason> {
    snapshot.commit.rewrite.as_ref().map(|it| it.reason)
}

fn kind_of(before: &Snapshot, after: &Snapshot) -> Option<&'static str> {
    let was_filled = before.rows.iter().any(|row| !row.derived.is_empty());
    match reason(after) {
        Some(Reason::Fill) => Some("fill"),
        Some(Reason::Merge) => Some("merge"),
        Some(Reason::Erase) => Some("erasure"),
        Some(Reason::Repair) => Some("repair"),
        Some(Reason::Amend) => Some("amendment"),
        _ if after.commit.expiry.is_some() => Some("expiry"),
        _ => (was_filled && after.commit.schema.is_some()).then_some("rebuild"),
    }
}

fn check_commit(before: &Snapshot, after: &Snapshot, users: &[Snapshot], doomed: &BTreeSet<i64>) {
    let (commit, reason) = (&after.commit, reason(after));
    let at = format!("commit {} ({reason:?})", commit.number);
    // Readers and derivers tell by the revision that something has changed.
    let revises = matches!(reason, Some(Reason::Erase | Reason::Amend | Reason::Repair));
    let least = before.commit.head().revision + u64::from(revises);
    assert!(commit.head().revision >= least, "{at} has an old revision");
    let rows = BTreeMap::from_iter(after.rows.iter().map(|row| (row.event.n, row)));
    for old in &before.rows {
        let n = old.event.n;
        if commit.expiry.is_some() && commit.schema_version > 1 {
            assert_eq!(old.derived.len(), 7, "{at} expires what {old:?} needs");
        }
        let Some(new) = rows.get(&n) else {
            let is_erased = reason == Some(Reason::Erase) && doomed.contains(&n);
            let has_expired = (n as u64) < commit.head().oldest_position.0;
            assert!(is_erased || has_expired, "{at} loses {old:?}");
            continue;
        };
        let is_amended = reason == Some(Reason::Amend);
        assert!(is_amended || old.event == new.event, "{at} changes {old:?}");
        for (column, value) in &old.derived {
            let may_change = match new.derived.get(column) {
                None => commit.schema.is_some(),
                Some(_) => reason == Some(Reason::Repair) && !TOTALS.contains(&column.as_str()),
            };
            let stays = new.derived.get(column) == Some(value);
            assert!(
                stays || may_change,
                "{at} changes {column} of {old:?} to {new:?}"
            );
        }
        let is_new = |column: &&String| !old.derived.contains_key(*column);
        for column in new.derived.keys().filter(is_new) {
            let sources = commit.rewrite.as_ref().map(|rewrite| &rewrite.sources);
            let source = sources.and_then(|sources| sources.get("about"));
            let source: &[Row] = source.map_or(&[], |number| &users[number.0 as usize].rows);
            let expected = expected(column, &new.event, &after.rows, source);
            assert_eq!(new.derived[column], expected, "{at}, {column} of {new:?}");
        }
    }
}

fn check_gone(erased: &Erased, snapshot: &Snapshot) {
    let holders = match erased.is_in_source {
        true => ["about.n", "recent.about.n"],
        false => ["recent.n", "lately.newest"],
    };
    for row in &snapshot.rows {
        let held = holders.iter().filter_map(|name| row.derived.get(*name));
        let own = (!erased.is_in_source).then_some(&row.event.n);
        let mut numbers = held.flatten().flatten().chain(own);
        assert!(
            !numbers.any(|n| erased.rows.contains(n)),
            "after {erased:?}, commit {} has {row:?}",
            snapshot.commit.number
        );
    }
}
