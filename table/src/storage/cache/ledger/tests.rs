use super::*;
use crate::storage::cache::pack::PAGE;

/// A cache of blocks that take one page each.
struct Bench {
    ledger: Ledger,
    now: Instant,
    packs_made: u64,
}

impl Bench {
    fn new(admission: Admission, blocks: u64) -> Self {
        Self {
            ledger: Ledger::new(admission, blocks * PAGE),
            now: Instant::now(),
            packs_made: 0,
        }
    }

    /// `reader` reads a block that the `later` readers, each that far behind, want too. True on a hit.
    fn read(&mut self, reader: u64, block: u64, later: &[(u64, u64)]) -> bool {
        let piece = Piece {
            start: 0,
            len: 100,
            column: ColumnId(0),
        };
        let later = later.iter().map(|&(reader, blocks_behind)| LaterRead {
            reader: ReaderId(reader),
            blocks_behind,
            columns: vec![piece.column],
        });
        let demand = Demand {
            readers: vec![ReaderId(reader)],
            later: later.collect(),
        };
        let hit = !self
            .ledger
            .packs_with(BlockId(block), "f", &[piece])
            .is_empty();
        self.offer(block, "f", vec![piece], &demand);
        hit
    }

    fn offer(&mut self, block: u64, file: &str, pieces: Vec<Piece>, demand: &Demand) -> Vec<Pack> {
        let new_id = || {
            self.packs_made += 1;
            PackId(self.packs_made)
        };
        let pack = |pieces| Pack::fill(pieces, 1000, new_id);
        let admitted = self
            .ledger
            .offer((BlockId(block), file), pieces, demand, self.now, pack);
        let held = self.ledger.held.iter().map(|(_, held)| held.packs.len());
        assert_eq!(
            held.sum::<usize>() + self.ledger.dropped.len(),
            self.packs_made as usize
        );
        assert!(self.ledger.bytes() <= self.ledger.capacity);
        admitted
    }

    fn held(&self) -> Vec<u64> {
        self.ledger.blocks().iter().map(|(id, _)| id.0).collect()
    }
}

/// Hits when jobs that start at `starts` each read 1,000 blocks, with room for 200.
fn hits(admission: Admission, starts: [u64; 6]) -> usize {
    let mut bench = Bench::new(admission, 200);
    let mut hits = 0;
    for time in 0..starts[5] + 1000 {
        let running = (0..)
            .zip(starts)
            .filter(|&(_, start)| (start..start + 1000).contains(&time));
        let running: Vec<_> = running.map(|(job, start)| (job, time - start)).collect();
        for &(job, block) in &running {
            let behind = running.iter().filter(|&&(_, at)| at < block);
            let later: Vec<_> = behind.map(|&(other, at)| (other, block - at)).collect();
            hits += usize::from(bench.read(job, block, &later));
        }
    }
    hits
}

#[test]
fn staggered_jobs_hit_far_more_than_under_lru() {
    for starts in [[0, 100, 200, 300, 400, 500], [0, 40, 250, 330, 600, 720]] {
        let (planned, lru) = (
            hits(Admission::Planned, starts),
            hits(Admission::All, starts),
        );
        assert!(
            lru > 0 && 2 * planned > 3 * lru,
            "{starts:?}: {planned} against {lru}"
        );
    }
}

#[test]
fn a_block_is_kept_only_while_someone_has_still_to_read_it() {
    let mut bench = Bench::new(Admission::Planned, 4);
    bench.read(1, 5, &[]);
    bench.read(1, 6, &[(2, 6), (3, 9)]);
    assert_eq!(bench.held(), [6]);
    assert!(bench.read(2, 6, &[(3, 3)]));
    assert!(bench.read(3, 6, &[]));
    assert_eq!(bench.ledger.bytes(), 0);
}

#[test]
fn a_block_gives_way_only_to_one_that_is_wanted_sooner() {
    let mut bench = Bench::new(Admission::Planned, 2);
    for block in 100..110 {
        bench.read(1, block, &[(2, block - 50)]);
    }
    assert_eq!(bench.held(), [100, 101]);
    bench.read(3, 500, &[(4, 3)]);
    assert_eq!(bench.held(), [100, 500]);
}

#[test]
fn blocks_kept_for_a_reader_that_has_gone_or_passed_give_way() {
    let mut bench = Bench::new(Admission::Planned, 2);
    bench.read(1, 10, &[(2, 1)]);
    bench.read(1, 11, &[(3, 1)]);
    bench.read(2, 11 + OVERTAKING_BLOCKS, &[]);
    bench.read(4, 900, &[(5, 800)]);
    bench.read(4, 901, &[(5, 801)]);
    assert_eq!(bench.held(), [11, 900]);
    bench.now += 2 * READER_TIMEOUT;
    bench.read(4, 902, &[(5, 802)]);
    assert_eq!(bench.held(), [900, 902]);
}

#[test]
fn only_shared_columns_are_kept_and_only_from_the_current_file() {
    let mut bench = Bench::new(Admission::Planned, 4);
    let pieces: Vec<_> = (0..3)
        .map(|n| Piece {
            start: u64::from(n) * 10,
            len: 10,
            column: ColumnId(n),
        })
        .collect();
    let later = LaterRead {
        reader: ReaderId(2),
        blocks_behind: 5,
        columns: vec![ColumnId(1)],
    };
    let demand = Demand {
        readers: Vec::new(),
        later: vec![later],
    };
    assert_eq!(
        *bench.offer(7, "old", pieces.clone(), &demand)[0].pieces,
        [pieces[1]]
    );
    assert!(bench.offer(7, "old", pieces.clone(), &demand).is_empty());
    assert!(
        bench
            .ledger
            .packs_with(BlockId(7), "new", &pieces)
            .is_empty()
    );
    assert_eq!(bench.offer(7, "new", pieces, &demand).len(), 1);
    assert_eq!(bench.ledger.blocks(), [(BlockId(7), "new".into())]);
}
