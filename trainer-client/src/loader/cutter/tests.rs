use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn shape(rank: usize, world_size: usize, batch_size: usize) -> Shape {
    Shape {
        rank,
        world_size,
        batch_size,
        max_wait: None,
        idle_after: None,
        began: Timestamp(0),
    }
}

fn drain(cutter: &mut Cutter<usize>) -> Vec<Cut<usize>> {
    std::iter::from_fn(|| cutter.next_cut()).collect()
}

/// Each step's row count on this rank, or None for an idle cut.
fn sizes(cutter: &mut Cutter<usize>) -> Vec<Option<usize>> {
    let size = |cut| match cut {
        Cut::Step { pieces, .. } => Some(
            pieces
                .iter()
                .map(|(_, rows): &(usize, Range<usize>)| rows.len())
                .sum(),
        ),
        Cut::Idle => None,
    };
    drain(cutter).into_iter().map(size).collect()
}

#[test]
fn max_wait_shortens_only_steps_committed_after_the_run_began() {
    let max_wait = Some(Duration::from_micros(10));
    let mut cutter = Cutter::new(Shape {
        max_wait,
        began: Timestamp(1000),
        ..shape(0, 1, 4)
    });
    for (block, time) in [100, 200, 300, 400, 500].into_iter().enumerate() {
        cutter.push(block, 0..1, Timestamp(time));
    }
    assert_eq!(sizes(&mut cutter), [Some(4)]);
    cutter.advance(Timestamp(1000));
    assert_eq!(sizes(&mut cutter), [Some(1)]);
    cutter.push(5, 0..1, Timestamp(2000));
    cutter.push(6, 0..1, Timestamp(2010));
    assert_eq!(sizes(&mut cutter), []);
    cutter.push(7, 0..1, Timestamp(2011));
    assert_eq!(sizes(&mut cutter), [Some(2)]);
}

#[test]
fn a_late_step_takes_just_enough_for_every_rank() {
    let max_wait = Some(Duration::from_micros(10));
    let mut cutter = Cutter::new(Shape {
        max_wait,
        ..shape(2, 3, 4)
    });
    cutter.push(0, 0..1, Timestamp(100));
    cutter.advance(Timestamp(500));
    assert_eq!(sizes(&mut cutter), []);
    cutter.push(1, 0..5, Timestamp(600));
    assert_eq!(sizes(&mut cutter), [Some(1)]);
    cutter.finish();
    assert_eq!(sizes(&mut cutter), [Some(1)], "the other three rows");
}

#[test]
fn idle_cuts_come_at_doubling_intervals_and_start_over_after_a_step() {
    let idle_after = Some(Duration::from_micros(10));
    let mut cutter = Cutter::new(Shape {
        idle_after,
        ..shape(0, 1, 1)
    });
    cutter.advance(Timestamp(69));
    assert_eq!(sizes(&mut cutter), [None, None]);
    cutter.push(0, 0..1, Timestamp(71));
    cutter.advance(Timestamp(81));
    assert_eq!(sizes(&mut cutter), [None, Some(1), None]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Ranks hear of heartbeats, and ask for cuts, at different moments.
    #[test]
    fn ranks_agree_on_every_step_and_share_out_every_row_once(
        blocks in prop::collection::vec((0..12usize, 0..40i64, any::<[(u8, bool); 4]>()), 0..30),
        world_size in 1..=4usize,
        batch_size in 1..6usize,
        max_wait in prop::option::of(0..50u64),
        idle_after in prop::option::of(1..50u64),
        began in 0..300i64,
    ) {
        let cuts_of = |rank: usize| {
            let mut cutter = Cutter::new(Shape {
                max_wait: max_wait.map(Duration::from_micros),
                idle_after: idle_after.map(Duration::from_micros),
                began: Timestamp(began),
                ..shape(rank, world_size, batch_size)
            });
            let (mut cuts, mut time) = (Vec::new(), 0);
            for (block, &(rows, gap, timing)) in blocks.iter().enumerate() {
                let (heartbeat, asks) = timing[rank];
                if gap > 0 {
                    cutter.advance(Timestamp(time + i64::from(heartbeat) % gap));
                }
                if asks {
                    cuts.extend(drain(&mut cutter));
                }
                time += gap;
                cutter.push(block, 0..rows, Timestamp(time));
            }
            cutter.finish();
            cuts.extend(drain(&mut cutter));
            assert!(cutter.rows_left_over() < world_size);
            cuts
        };
        let ranks: Vec<_> = (0..world_size).map(cuts_of).collect();
        prop_assert!(ranks.iter().all(|cuts| cuts.len() == ranks[0].len()));

        let mut read = Vec::new();
        for index in 0..ranks[0].len() {
            let (mut sizes, mut ends) = (Vec::new(), Vec::new());
            for cuts in &ranks {
                if let Cut::Step { pieces, last } = &cuts[index] {
                    let before = read.len();
                    read.extend(pieces.iter().flat_map(|(block, rows)| rows.clone().map(|row| (*block, row))));
                    sizes.push(read.len() - before);
                    ends.push(*last);
                }
            }
            if let (Some(&most), Some(&fewest)) = (sizes.iter().max(), sizes.iter().min()) {
                prop_assert_eq!(sizes.len(), world_size);
                prop_assert!(fewest >= 1 && most <= batch_size && most - fewest <= 1);
                prop_assert!(ends.iter().all(|end| Some(end) == read.last()));
            }
        }
        let all = blocks.iter().enumerate().flat_map(|(block, &(rows, ..))| (0..rows).map(move |row| (block, row)));
        let all: Vec<_> = all.collect();
        prop_assert!(all.starts_with(&read) && all.len() - read.len() < world_size);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// A merge may come between two ranks' plans, so that each sees other spans.
    #[test]
    fn steps_do_not_depend_on_how_blocks_are_grouped_into_spans(
        blocks in prop::collection::vec((0..12usize, 0..40i64, prop::bool::weighted(0.2)), 0..30),
        (rank, world_size) in (1..=4usize).prop_flat_map(|size| (0..size, Just(size))),
        batch_size in 1..20usize,
        max_wait in prop::option::of(0..50u64),
        idle_after in prop::option::of(1..50u64),
        began in 0..300i64,
    ) {
        // A span stands here for the number of its first row in the whole stream.
        let cuts_of = |is_merged: bool| {
            let mut cutter = Cutter::new(Shape {
                max_wait: max_wait.map(Duration::from_micros),
                idle_after: idle_after.map(Duration::from_micros),
                began: Timestamp(began),
                ..shape(rank, world_size, batch_size)
            });
            let (mut span, mut next, mut time) = (0, 0, 0);
            for &(rows, gap, begins_span) in &blocks {
                if begins_span || !is_merged {
                    span = next;
                }
                time += gap;
                cutter.push(span, next - span..next - span + rows, Timestamp(time));
                next += rows;
            }
            cutter.finish();
            let in_stream = |cut| match cut {
                Cut::Step { pieces, last: (span, row) } => {
                    assert!(pieces.is_sorted_by(|a: &(usize, Range<usize>), b| a.0 < b.0), "one piece a span");
                    let rows = pieces.into_iter().flat_map(|(span, rows)| span + rows.start..span + rows.end);
                    Some((Vec::from_iter(rows), span + row))
                }
                Cut::Idle => None,
            };
            Vec::from_iter(drain(&mut cutter).into_iter().map(in_stream))
        };
        prop_assert_eq!(cuts_of(true), cuts_of(false));
    }
}
