//! Seeded runs of every call in random order, against the reference. A failure names its seed.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow_array::ArrayRef;
use headrace_derive::engine::{Aggregate, Index, Kind, Limits, Rule, State};
use headrace_table::{BlockId, ColumnType, RangeSet, ValueType};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::fixtures::KEY;
use crate::reference::Events;

const SEEDS: u64 = 12;
const STEPS: usize = 50;
const BLOCK_ROWS: usize = 40;
const BLOCKS: usize = 16;

/// What the index should hold.
#[derive(Clone, Default)]
struct Model {
    /// Each block's tag and events.
    blocks: BTreeMap<u64, (u64, Vec<usize>)>,
    next_block: u64,
    note: Vec<u8>,
}

impl Model {
    fn events(&self) -> Vec<usize> {
        (self.blocks.values().flat_map(|(_, events)| events.clone())).collect()
    }

    fn add(&mut self, block: u64, tag: u64, events: Vec<usize>) {
        self.blocks.insert(block, (tag, events));
        self.next_block = self.next_block.max(block + 1);
    }
}

struct Run {
    seed: u64,
    random: StdRng,
    rule: Rule,
    events: Events,
    model: Model,
}

impl Run {
    /// Either version of most of the block's rows.
    fn events_of(&mut self, block: u64) -> Vec<usize> {
        let positions = block as usize * BLOCK_ROWS..(block as usize + 1) * BLOCK_ROWS;
        let versions = positions.filter_map(|position| match self.random.random_range(0..10) {
            0 => None,
            1 | 2 => Some(position + self.events.positions),
            _ => Some(position),
        });
        versions.collect()
    }

    fn compare(&self, given: Vec<ArrayRef>, seen: &[Vec<usize>]) {
        let (expected, seed) = (self.events.expected(&self.rule, seen), self.seed);
        let types = self.rule.output_types().unwrap();
        assert_eq!((given.len(), types.len()), (expected.len(), expected.len()));
        for (at, (mut given, ty)) in given.into_iter().zip(types).enumerate() {
            if ty.value_type() == ValueType::String {
                given = arrow_cast::cast(&given, &ty.to_arrow()).unwrap();
            }
            assert_eq!(
                *given.data_type(),
                ty.to_arrow(),
                "seed {seed}, column {at}"
            );
            assert_eq!(&given, &expected[at], "seed {seed}, column {at}");
        }
    }

    fn advance(&mut self, index: &Index, tag: u64) {
        let block = self.model.next_block;
        let events = self.events_of(block);
        let rows = self.events.rows(&mut self.random, &events);
        if let Kind::Lookup { .. } = self.rule.kind {
            index.absorb(BlockId(block), tag, &rows).unwrap();
        } else {
            let (mut earlier, mut seen) = (self.model.events(), Vec::new());
            for &event in &events {
                seen.push(self.events.seen(&self.rule, &earlier, event));
                earlier.push(event);
            }
            self.compare(index.advance(BlockId(block), tag, &rows).unwrap(), &seen);
        }
        self.model.add(block, tag, events);
    }

    fn change(&mut self, index: &Index) {
        let (tag, next) = (self.random.random(), self.model.next_block);
        let block = self.random.random_range(0..=next.min(BLOCKS as u64 - 1));
        match self.random.random_range(0..20) {
            0..10 if next < BLOCKS as u64 => self.advance(index, tag),
            0..13 => {
                let events = self.events_of(block);
                let rows = self.events.rows(&mut self.random, &events);
                index.absorb(BlockId(block), tag, &rows).unwrap();
                self.model.add(block, tag, events);
            }
            13 | 14 => {
                index.retract(BlockId(block)).unwrap();
                self.model.blocks.remove(&block);
            }
            15 | 16 => {
                let first = block * BLOCK_ROWS as u64 + self.random.random_range(0..30);
                let (positions, count) = (RangeSet::from(first..first + 20), self.events.positions);
                index.retract_rows(BlockId(block), tag, &positions).unwrap();
                if let Some(held) = self.model.blocks.get_mut(&block) {
                    held.0 = tag;
                    (held.1).retain(|event| !positions.contains((event % count) as u64));
                }
            }
            17 => {
                index.retract_from(BlockId(block)).unwrap();
                self.model.blocks.retain(|&held, _| held < block);
                self.model.next_block = block;
            }
            18 => {
                index.retract_before(BlockId(block)).unwrap();
                self.model.blocks.retain(|&held, _| held >= block);
            }
            _ => {
                self.model.note = tag.to_le_bytes().into();
                index.set_note(self.model.note.clone());
            }
        }
    }

    fn check(&mut self, index: &Index) {
        let (held, model, seed) = (self.model.events(), &self.model, self.seed);
        let tags = model.blocks.iter().map(|(&id, held)| (BlockId(id), held.0));
        let all = BlockId(0)..BlockId(u64::MAX);
        assert_eq!(
            index.tags(all).unwrap(),
            Vec::from_iter(tags),
            "seed {seed}"
        );
        assert_eq!(index.next_block(), BlockId(model.next_block), "seed {seed}");
        assert_eq!(index.note(), model.note, "seed {seed}");
        let visible = held
            .iter()
            .filter(|&&event| self.events.is_visible_to_any(event));
        assert_eq!(index.rows(), visible.count() as u64, "seed {seed}");

        let asked = (0..12).map(|_| self.random.random_range(0..2 * self.events.positions));
        let asked: Vec<_> = asked.collect();
        let seen = (asked.iter()).map(|&event| self.events.seen(&self.rule, &held, event));
        let seen: Vec<_> = seen.collect();
        let given = index.ask(&self.events.rows(&mut self.random, &asked));
        self.compare(given.unwrap(), &seen);
    }

    /// Each opening has other limits, so values cannot depend on them.
    fn open(&mut self, folder: &std::path::Path) -> (State, Index) {
        let limits = Limits {
            cache_bytes: *[0, 20_000, 1 << 22].choose(&mut self.random).unwrap(),
            leaf_rows: *[1, 3, 8, 64].choose(&mut self.random).unwrap(),
            leaf_heap_bytes: *[50, 5000].choose(&mut self.random).unwrap(),
            fanout: self.random.random_range(3..8),
            ..Limits::within(0)
        };
        let state = State::open_with(folder, &KEY, limits).unwrap();
        let index = state.index(1, &self.rule).unwrap();
        (state, index)
    }
}

fn agrees(lists: bool, kind: impl Fn(&mut StdRng, &[ColumnType]) -> Kind) {
    let mut values = ValueType::ALL.map(ColumnType::Single).to_vec();
    if lists {
        values.extend([ValueType::Int32, ValueType::String].map(ColumnType::List));
    }
    for seed in 0..SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let mut run = Run {
            seed,
            rule: Rule {
                kind: kind(&mut random, &values),
                delay: Duration::from_micros(*[0, 0, 1, 9].choose(&mut random).unwrap()),
                values: values.clone(),
            },
            events: Events::random(&mut random, BLOCKS * BLOCK_ROWS, &values),
            model: Model::default(),
            random,
        };
        let (folder, mut saved) = (tempfile::tempdir().unwrap(), Model::default());
        let (mut state, mut index) = run.open(folder.path());
        for _ in 0..STEPS {
            run.change(&index);
            let fate = run.random.random_range(0..30);
            if fate < 3 {
                let save = if fate == 0 {
                    State::scrub
                } else {
                    State::checkpoint
                };
                save(&state).unwrap();
                saved = run.model.clone();
            }
            if fate == 2 || fate == 3 {
                drop((state, index));
                (state, index) = run.open(folder.path());
                run.model = saved.clone();
            }
            run.check(&index);
        }
    }
}

fn span(random: &mut StdRng) -> Duration {
    Duration::from_micros(*[1, 7, 30, 100].choose(random).unwrap())
}

#[test]
fn histories_agree_with_the_reference() {
    agrees(false, |random, _| Kind::History {
        last: *[1, 3, 20].choose(random).unwrap(),
        within: random.random_bool(0.5).then(|| span(random)),
    });
}

#[test]
fn windows_agree_with_the_reference() {
    agrees(true, |random, values| {
        use Aggregate::{Avg, Count, CountRows, Max, Min, Sum};
        let all = (0..values.len()).flat_map(|at| [Count(at), Sum(at), Avg(at), Min(at), Max(at)]);
        let allowed = all.filter(|each| each.output_type(values).is_ok());
        let mut aggregates: Vec<_> = allowed.filter(|_| random.random_bool(0.5)).collect();
        aggregates.push(CountRows);
        Kind::Window {
            over: span(random),
            hop: span(random),
            aggregates,
        }
    });
}

#[test]
fn lookups_agree_with_the_reference() {
    agrees(true, |random, _| Kind::Lookup {
        by_time: random.random_bool(0.7),
    });
}
