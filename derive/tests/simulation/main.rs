//! Two derivers, writers, upkeepers, an eraser, an amender and a user who adds and rebuilds sections
//! share two tables on faulty stores. They are paused and killed at random, and states are lost.
//!
//! The stores keep a copy of themselves at every commit. Afterwards, `audit` goes through the copies
//! and compares each fill with a plain model of the table as it then stood.
//!
//! `make simulate` runs more seeds, or replays one.

mod audit;
#[path = "../../../table/tests/table/faulty_store.rs"]
mod faulty_store;
mod model;
mod site;
mod snapshot;
mod world;

use std::collections::BTreeSet;

use crate::world::World;

/// Returns what happened at least once.
async fn simulate(seed: u64) -> BTreeSet<&'static str> {
    let world = World::new(seed).await;
    world.run_with_faults().await;
    world.settle().await;
    audit::audit(&world).await
}

/// The seeds that `HEADRACE_SEEDS=FROM..TO` asks for.
fn chosen_seeds() -> Option<std::ops::Range<u64>> {
    let range = std::env::var("HEADRACE_SEEDS").ok()?;
    let (from, to) = range.split_once("..").expect("HEADRACE_SEEDS is FROM..TO");
    Some(from.parse().unwrap()..to.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn every_fill_holds_what_its_rows_could_see() {
    let mut seen = BTreeSet::new();
    for seed in chosen_seeds().unwrap_or(4..8) {
        // First, so that even a run that hangs can be replayed.
        println!("seed {seed}");
        seen.extend(Box::pin(simulate(seed)).await);
    }
    if chosen_seeds().is_none() {
        let all = [
            "amendment",
            "erasure",
            "erasure in the source",
            "expiry",
            "fill",
            "merge",
            "rebuild",
            "repair",
        ];
        assert_eq!(seen, all.into());
    }
}
