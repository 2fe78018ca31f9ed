//! Scenes that are played out step by step in the simulated world, with no random faults.

use std::future::pending;

use super::*;
use crate::entry::Kind;
use crate::service::Numbering;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl World {
    async fn without_faults(join: Option<JoinConfig>, format: Format) -> Self {
        let mut world = Self::new(0, join, format).await;
        world.dice.stop_faults();
        world.topic.latency = Duration::ZERO;
        join_all(world.nodes.iter().map(Node::begin_run)).await;
        world
    }

    /// Plays `scene` beside a compactor that starts afresh, and stops that with no last commit.
    async fn beside_a_compactor<T>(&self, may_hurry: bool, scene: impl Future<Output = T>) -> T {
        let (_assigner, shares) = watch::channel(Share::All);
        let mut compactor = self.compactor(self.table.clone(), shares);
        compactor.budget = Budget::new(Budget::SMALLEST);
        compactor.demand.take_if(|_| !may_hurry);
        let never = CancellationToken::new();
        tokio::select! {
            biased;
            ended = compactor.run(&never) => panic!("the compactor ended: {ended:?}"),
            outcome = scene => outcome,
        }
    }

    /// Plays `scene` while node 0 relays, and node 1 does so from `stall` on.
    async fn with_relays<T>(&self, stall: Duration, scene: impl Future<Output = T>) -> T {
        let stalled = async {
            sleep(stall).await;
            self.nodes[1].relay(&self.topic).await;
        };
        let upstream = async {
            tokio::join!(biased; self.nodes[0].relay(&self.topic), stalled, self.send_watermarks());
            pending().await
        };
        tokio::select! { biased; outcome = scene => outcome, never = upstream => never }
    }
}

/// Node 1 accepts a request and stalls. Long after the window, the producer sends it to node 0.
async fn fail_over(kind: Kind, restart_after: u64) -> Vec<(i64, Option<i64>)> {
    let folder = scratch_folder();
    let world = World::without_faults(Some(click_join(&folder)), Format::LATEST).await;
    let script = Script::new(&world);
    let sending = async {
        let other = match kind {
            Kind::Events => Kind::Outcomes,
            Kind::Outcomes => Kind::Events,
        };
        script.send(0, other, 0..6, Numbering::None);
        script.send(1, kind, 0..6, Numbering::Sequence(7));
        sleep(ms(2_500)).await;
        script.send(0, kind, 0..6, Numbering::Sequence(7));
    };
    let compacting = async {
        for lifetime in [restart_after, 8_000] {
            world.beside_a_compactor(false, sleep(ms(lifetime))).await;
        }
    };
    let scene = async { tokio::join!(biased; sending, compacting) };
    world.with_relays(ms(3_000), scene).await;
    assert_eq!(world.metrics.conflicts.get(), 0);
    world.read_table().await
}

#[tokio::test(start_paused = true)]
async fn of_a_request_that_two_nodes_accepted_the_earlier_copy_is_joined() {
    let each_clicked_once = Vec::from_iter((0..6).map(|id| (id, Some(1))));
    for kind in [Kind::Outcomes, Kind::Events] {
        // With one copy read, with both held, with the earlier one committed, and at the end.
        for restart_after in [2_800, 3_100, 3_450, 9_000] {
            let rows = fail_over(kind, restart_after).await;
            assert_eq!(rows, each_clicked_once, "{kind:?}, {restart_after}");
        }
    }
}

/// The commits in the last of `seconds` of a steady stream.
async fn commits_a_second(world: &World, seconds: u64, is_job_waiting: bool) -> u64 {
    let (script, mut before) = (Script::new(world), 0);
    for _ in 0..seconds {
        before = world.table.head().next_block.0;
        if is_job_waiting {
            world.ask_for_commits().await;
        }
        for _ in 0..50 {
            script.send(0, Kind::Events, 0..1, Numbering::None);
            sleep(ms(20)).await;
        }
    }
    world.table.head().next_block.0 - before
}

#[tokio::test(start_paused = true)]
async fn commits_come_sooner_while_a_job_waits_unless_the_interval_is_given() {
    for (may_hurry, expected) in [(true, [5, 20, 5]), (false, [5, 5, 5])] {
        let world = World::without_faults(None, Format::LATEST).await;
        let scene = async {
            [
                commits_a_second(&world, 2, false).await,
                commits_a_second(&world, 3, true).await,
                commits_a_second(&world, 8, false).await,
            ]
        };
        let scene = world.beside_a_compactor(may_hurry, scene);
        assert_eq!(world.with_relays(Duration::ZERO, scene).await, expected);
        let notes = world.table.list_side("stages").await.unwrap();
        assert_eq!(notes.is_empty(), may_hurry, "a lapsed note is deleted");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_whose_merges_do_not_join_blocks_keeps_the_usual_pace() {
    let world = World::without_faults(None, Format::FIRST).await;
    let scene = world.beside_a_compactor(true, commits_a_second(&world, 4, true));
    assert_eq!(world.with_relays(Duration::ZERO, scene).await, 5);
}
