//! Lets each row through once, and notices entries that never came.

use std::ops::Range;

use headrace_table::{ClaimKey, Keys, RangeSet, Table, Timestamp};

use super::dedupe::{Dedupe, drops_repeats};
use crate::arrival::{Arrival, Claim, Sequence};
use crate::entry::{Body, Header, Identity, Rows, Stamp, lane_key};
use crate::error::{Gap, PipelineError, Result};
use crate::metrics::CompactorMetrics;

pub(super) struct Screen<'a> {
    pub keys: &'a Keys,
    pub metrics: &'a CompactorMetrics,
    pub dedupe: Dedupe<Table>,
    /// An operator has written off whatever is missing from before this time.
    pub gap_accepted: Option<Timestamp>,
}

impl Screen<'_> {
    pub fn is_repeat(&self, header: &Header) -> bool {
        let lane = self.lane_key(&header.stamp, header.shard);
        drops_repeats() && self.dedupe.has_seen(lane, header.stamp.number)
    }

    /// Takes an authentic entry that is not itself a repeat. Its request still may be.
    ///
    /// A repeated request is let through only if `displace` takes back the copy that came first.
    pub fn entry(
        &mut self,
        header: &Header,
        body: Body,
        displace: impl FnOnce(Sequence) -> Result<bool>,
    ) -> Result<Arrival> {
        self.check_nothing_missed(header)?;
        let stamp = header.stamp;
        let mut arrival = Arrival {
            time: stamp.time,
            kind: stamp.kind,
            run: Some(stamp.run),
            rows: None,
            claims: Vec::new(),
        };
        let lane = self.lane_key(&header.stamp, header.shard);
        self.claim(
            &mut arrival,
            lane,
            Some(stamp.number..stamp.number + 1),
            true,
        );
        let Some(packed) = body.rows else {
            return Ok(arrival);
        };
        match body.identity {
            None => arrival.rows = Some(packed.unpack()?),
            Some(Identity::Sequence(sequence)) => {
                let (kind, producer) = (packed.kind().name(), &packed.producer);
                let name = format!("{kind}/{}/{producer}", header.shard);
                let key = self.keys.keyed_hash("producer", name.as_bytes()).into();
                let new = self.claim(&mut arrival, key, Some(sequence..sequence + 1), false);
                (self.metrics.faults.repeats).count(key, sequence, &packed, new.is_empty());
                if new.is_empty() {
                    self.metrics.repeated_rows.inc_by(packed.count);
                    let sequence = Sequence {
                        producer: key,
                        number: sequence,
                    };
                    if !displace(sequence)? {
                        return Ok(arrival);
                    }
                    arrival.claims.push(Claim::of_sequence(sequence));
                }
                arrival.rows = Some(packed.unpack()?);
            }
            Some(Identity::File(file)) => {
                let key = <[u8; 32]>::try_from(file.claim_key.as_slice())
                    .map_err(|_| PipelineError::Damaged("an entry names no file".into()))?;
                let new = self.claim(&mut arrival, key.into(), file.ranges(), true);
                arrival.rows = Some(self.keep(packed.unpack()?, file.ranges().flatten(), &new)?);
            }
        }
        arrival.rows.take_if(|rows| rows.len() == 0);
        Ok(arrival)
    }

    /// Adds to `arrival` a claim for those of `numbers` that are new, and returns them.
    pub fn claim(
        &mut self,
        arrival: &mut Arrival,
        key: ClaimKey,
        numbers: impl IntoIterator<Item = Range<u64>>,
        permanent: bool,
    ) -> RangeSet {
        let numbers = Vec::from_iter(numbers);
        let new = self.dedupe.admit(key, numbers.iter().cloned());
        if !new.is_empty() {
            arrival.claims.push(Claim {
                key,
                numbers: new.clone(),
                permanent,
            });
        }
        match drops_repeats() {
            true => new,
            false => numbers.into_iter().collect(),
        }
    }

    /// The rows whose `numbers` are `new`.
    pub fn keep(
        &self,
        rows: Rows,
        numbers: impl Iterator<Item = u64>,
        new: &RangeSet,
    ) -> Result<Rows> {
        let kept = (0..).zip(numbers).filter(|&(_, n)| new.contains(n));
        let kept: Vec<u32> = kept.map(|(index, _)| index).collect();
        let repeats = rows.len() - kept.len();
        self.metrics.repeated_rows.inc_by(repeats as u64);
        match repeats {
            0 => Ok(rows),
            _ => rows.take(kept),
        }
    }

    /// Offsets cannot show a topic that was recreated and has grown past them. This can.
    fn check_nothing_missed(&self, header: &Header) -> Result<()> {
        let Some(previous) = header.previous else {
            return Ok(());
        };
        let lane = self.lane_key(&previous, header.shard);
        if self.dedupe.has_seen(lane, previous.number) || Some(previous.time) <= self.gap_accepted {
            return Ok(());
        }
        let (spool, accepted) = (header.spool.0, previous.time);
        Err(Gap::EntryMissing { spool, accepted }.into())
    }

    fn lane_key(&self, stamp: &Stamp, shard: u16) -> ClaimKey {
        lane_key(self.keys, stamp.run, shard, stamp.kind)
    }
}
