//! What ranks are told of finished splits, in the compact form of `Bulletin` in `master.proto`.
//!
//! A bulletin is encoded once and sent to every rank of a run. It holds only what a rank needs to
//! cut steps and to name a span to a worker: about 15 bytes a block, and nothing about files.

use bytes::Bytes;
use headrace_proto::v1::{Bulletin, PlanReply, PlanRequest, RowCounts, SpanName};
use headrace_table::wire::WireError;
use headrace_table::{Block, BlockId, Position, Timestamp};
use prost::Message;

const NO_EVENT_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BlockNotice {
    pub id: BlockId,
    pub first: Position,
    /// How many positions it spans, erased ones included.
    pub rows: u32,
    pub commit_time: Timestamp,
    /// The earliest, as is `event_time`.
    pub accept_time: Timestamp,
    pub event_time: Option<Timestamp>,
    pub counts: RowCounts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SplitNotice<'a> {
    /// Consecutive, and never empty.
    pub blocks: &'a [BlockNotice],
    pub revision: u64,
    /// A bulletin rounds it up to whole KiB.
    pub decoded_bytes: u64,
    /// Its place in the [`Roster`].
    pub worker: u32,
}

impl BlockNotice {
    /// With no counts yet.
    pub fn of(block: &Block) -> Self {
        Self {
            id: block.id,
            first: block.first,
            rows: block.rows,
            commit_time: block.commit_time,
            accept_time: block.accept_times.0,
            event_time: block.event_times.map(|(earliest, _)| earliest),
            counts: RowCounts::default(),
        }
    }

    /// The position after the block's last row.
    pub fn end(&self) -> Position {
        Position(self.first.0.saturating_add(self.rows.into()))
    }

    /// The rows that are in none of the counts, or None if those add up to too many.
    pub fn erased(&self) -> Option<u64> {
        let counts = self.counts;
        let counts = [
            counts.kept,
            counts.filtered,
            counts.unlabelled,
            counts.sampled_out,
        ];
        (counts.into_iter()).try_fold(u64::from(self.rows), u64::checked_sub)
    }
}

impl SplitNotice<'_> {
    pub fn name(&self) -> SpanName {
        SpanName {
            first_block: self.blocks[0].id.0,
            blocks: self.blocks.len() as u32,
            revision: self.revision,
        }
    }
}

/// Encodes consecutive splits.
pub fn write(splits: &[SplitNotice]) -> Bytes {
    let blocks = || splits.iter().flat_map(|split| split.blocks);
    let of_splits = |value: fn(&SplitNotice) -> u64| {
        differences(splits.iter().map(|split| value(split).cast_signed()))
    };
    let of_blocks = |value: fn(&BlockNotice) -> i64| differences(blocks().map(value));
    let first = blocks().next().copied().unwrap_or_default();
    let bulletin = Bulletin {
        first_block: first.id.0,
        first_position: first.first.0,
        blocks: of_splits(|split| split.blocks.len() as u64),
        revisions: of_splits(|split| split.revision),
        kibibytes: of_splits(|split| split.decoded_bytes.div_ceil(1024)),
        workers: of_splits(|split| split.worker.into()),
        rows: of_blocks(|block| block.rows.into()),
        kept: of_blocks(|block| block.counts.kept.cast_signed()),
        filtered: of_blocks(|block| block.counts.filtered.cast_signed()),
        unlabelled: of_blocks(|block| block.counts.unlabelled.cast_signed()),
        sampled_out: of_blocks(|block| block.counts.sampled_out.cast_signed()),
        commit_times: of_blocks(|block| block.commit_time.0),
        accept_times: of_blocks(|block| block.accept_time.0),
        event_times: of_blocks(|block| block.event_time.map_or(NO_EVENT_TIME, |time| time.0)),
    };
    bulletin.encode_to_vec().into()
}

fn differences(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut last = 0;
    let differences = values.map(|value| value.wrapping_sub(std::mem::replace(&mut last, value)));
    let differences: Vec<_> = differences.collect();
    match differences.iter().all(|&difference| difference == 0) {
        true => Vec::new(),
        false => differences,
    }
}

/// Turns a column's differences back into its `len` values.
fn restore(column: &mut Vec<i64>, len: usize) -> Option<()> {
    if column.is_empty() {
        column.resize(len, 0);
        return Some(());
    }
    let mut sum = 0i64;
    for value in column.iter_mut() {
        sum = sum.wrapping_add(*value);
        *value = sum;
    }
    (column.len() == len).then_some(())
}

/// A bulletin, decoded and checked.
pub struct Notices {
    /// With values in place of differences.
    columns: Bulletin,
    blocks: Vec<BlockNotice>,
}

impl Notices {
    /// Reads a bulletin that must begin at block `from`.
    pub fn read(encoded: &[u8], from: BlockId) -> Result<Self, WireError> {
        let bulletin = Bulletin::decode(encoded).ok();
        let bulletin = bulletin.filter(|bulletin| bulletin.first_block == from.0);
        (bulletin.and_then(Self::of)).ok_or(WireError::Field { field: "bulletins" })
    }

    fn of(mut all: Bulletin) -> Option<Self> {
        let (split_count, block_count) = (all.blocks.len(), all.rows.len());
        let of_splits = [
            &mut all.blocks,
            &mut all.revisions,
            &mut all.kibibytes,
            &mut all.workers,
        ];
        (of_splits.into_iter()).try_for_each(|column| restore(column, split_count))?;
        let of_blocks = [
            &mut all.rows,
            &mut all.kept,
            &mut all.filtered,
            &mut all.unlabelled,
            &mut all.sampled_out,
            &mut all.commit_times,
            &mut all.accept_times,
            &mut all.event_times,
        ];
        (of_blocks.into_iter()).try_for_each(|column| restore(column, block_count))?;
        let unclaimed = (all.blocks.iter()).try_fold(block_count, |left, &blocks| {
            left.checked_sub(usize::try_from(blocks).ok().filter(|&blocks| blocks > 0)?)
        })?;
        all.first_block.checked_add(block_count as u64)?;

        let (mut blocks, mut position) = (Vec::with_capacity(block_count), all.first_position);
        for index in 0..block_count {
            let event_time = Some(all.event_times[index]).filter(|&time| time != NO_EVENT_TIME);
            let block = BlockNotice {
                id: BlockId(all.first_block + index as u64),
                first: Position(position),
                rows: all.rows[index].try_into().ok()?,
                commit_time: Timestamp(all.commit_times[index]),
                accept_time: Timestamp(all.accept_times[index]),
                event_time: event_time.map(Timestamp),
                counts: RowCounts {
                    kept: all.kept[index].cast_unsigned(),
                    filtered: all.filtered[index].cast_unsigned(),
                    unlabelled: all.unlabelled[index].cast_unsigned(),
                    sampled_out: all.sampled_out[index].cast_unsigned(),
                },
            };
            block.erased()?;
            position = position.checked_add(block.rows.into())?;
            blocks.push(block);
        }
        (unclaimed == 0).then_some(Self {
            columns: all,
            blocks,
        })
    }

    pub fn blocks(&self) -> &[BlockNotice] {
        &self.blocks
    }

    pub fn splits(&self) -> impl Iterator<Item = SplitNotice<'_>> {
        let (all, mut rest) = (&self.columns, &self.blocks[..]);
        (0..all.blocks.len()).map(move |index| {
            let blocks;
            (blocks, rest) = rest.split_at(all.blocks[index] as usize);
            SplitNotice {
                blocks,
                revision: all.revisions[index].cast_unsigned(),
                decoded_bytes: all.kibibytes[index].cast_unsigned().saturating_mul(1024),
                worker: all.workers[index].try_into().unwrap_or(u32::MAX),
            }
        })
    }
}

/// Workers' addresses by number. The master has one, which only grows, and each reader a copy.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// Tells it from that of another master, or from one that grew too long. A new copy has 0.
    pub(crate) id: u64,
    pub(crate) addresses: Vec<String>,
}

impl Roster {
    pub fn address(&self, worker: u32) -> Result<&str, WireError> {
        let address = self.addresses.get(worker as usize);
        Ok(address.ok_or(WireError::Field { field: "workers" })?)
    }

    /// Adds an address, and returns its number.
    pub(crate) fn enrol(&mut self, address: &str) -> u32 {
        if self.addresses.is_empty() {
            self.id = uuid::Uuid::new_v4().as_u64_pair().0;
        }
        self.addresses.push(address.to_owned());
        self.addresses.len() as u32 - 1
    }

    /// Says in `request` how much this copy has.
    pub fn declare(&self, request: &mut PlanRequest) {
        (request.roster, request.roster_length) = (self.id, self.addresses.len() as u32);
    }

    /// Puts into `reply` what the reader's copy lacks.
    pub(crate) fn complete(&self, request: &PlanRequest, reply: &mut PlanReply) {
        let known = match request.roster == self.id {
            true => request.roster_length as usize,
            false => 0,
        };
        reply.roster = self.id;
        reply.roster_additions = self.addresses.get(known..).unwrap_or_default().to_vec();
    }

    /// Takes what `reply` adds to this copy.
    pub fn update(&mut self, reply: &mut PlanReply) {
        if std::mem::replace(&mut self.id, reply.roster) != reply.roster {
            self.addresses.clear();
        }
        self.addresses.append(&mut reply.roster_additions);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const FIRST: BlockId = BlockId(7);

    /// Commits of about 200 rows, half a second apart.
    fn blocks(count: u64, random: &mut StdRng) -> Vec<BlockNotice> {
        let mut first = Position(1 << 40);
        let block = |index: u64| {
            let time = 1_800_000_000_000_000 + index as i64 * 500_000;
            let mut about = |time: i64| Timestamp(time - random.random_range(0..100_000));
            let (commit_time, accept_time, event_time) = (about(time), about(time), about(time));
            let block = BlockNotice {
                id: BlockId(FIRST.0 + index),
                first,
                rows: random.random_range(190..210),
                commit_time,
                accept_time,
                event_time: (index != 3).then_some(event_time),
                counts: RowCounts {
                    kept: random.random_range(0..150),
                    filtered: random.random_range(0..20),
                    unlabelled: 0,
                    sampled_out: random.random_range(0..20),
                },
            };
            first = block.end();
            block
        };
        (0..count).map(block).collect()
    }

    fn splits(blocks: &[BlockNotice]) -> Vec<SplitNotice<'_>> {
        let split = |(blocks, index): (_, u32)| SplitNotice {
            blocks,
            revision: u64::from(index % 2 * 9),
            decoded_bytes: u64::from(100 - index) << 10,
            worker: 1000 - index,
        };
        blocks.chunks(300).zip(0..).map(split).collect()
    }

    #[test]
    fn a_bulletin_carries_every_field_in_few_bytes() {
        let blocks = blocks(901, &mut StdRng::seed_from_u64(1));
        let encoded = write(&splits(&blocks));
        let read = Notices::read(&encoded, FIRST).unwrap();
        assert_eq!(Vec::from_iter(read.splits()), splits(&blocks));
        assert!(encoded.len() < 15 * blocks.len(), "{}", encoded.len());
    }

    #[test]
    fn a_bulletin_that_cannot_be_right_is_refused() {
        let encoded = write(&splits(&blocks(400, &mut StdRng::seed_from_u64(1))));
        assert!(Notices::read(&encoded, BlockId(8)).is_err());
        assert!(Notices::read(&encoded[..encoded.len() - 1], FIRST).is_err());
        let spoilers: [fn(&mut Bulletin); 7] = [
            |all| all.blocks[1] += 1,
            |all| all.blocks[1] -= 1,
            |all| all.blocks = vec![400, -400],
            |all| all.kept[399] += 300,
            |all| all.rows[399] = -1000,
            |all| all.commit_times.truncate(399),
            |all| all.first_position = u64::MAX - 1000,
        ];
        for spoil in spoilers {
            let mut bulletin = Bulletin::decode(&*encoded).unwrap();
            spoil(&mut bulletin);
            assert!(Notices::read(&bulletin.encode_to_vec(), FIRST).is_err());
        }
    }

    #[test]
    fn a_copy_of_the_roster_is_sent_only_what_it_lacks() {
        let mut copy = Roster::default();
        for (id, addresses, sent) in [
            (1, &["a", "b"][..], 2),
            (1, &["a", "b", "c"], 1),
            (1, &["a", "b", "c"], 0),
            (2, &["c"], 1),
        ] {
            let addresses = Vec::from_iter(addresses.iter().map(ToString::to_string));
            let (mut request, mut reply) = Default::default();
            copy.declare(&mut request);
            let roster = Roster { id, addresses };
            roster.complete(&request, &mut reply);
            assert_eq!(reply.roster_additions.len(), sent);
            copy.update(&mut reply);
            assert_eq!(copy.addresses, roster.addresses);
        }
        assert!(copy.address(1).is_err());
    }
}
