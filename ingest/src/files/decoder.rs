//! Reads a file a parcel at a time, and sorts its rows: new, already there, or rejected.

use std::collections::BTreeMap;

use super::FileError;
use super::batch::Numbered;
use super::data_set::Trace;
use super::identity::Identity;
use super::part_reader::PartReader;
use crate::decode::{Decoded, Rejected};

/// What reading a parcel found, besides its good rows.
#[derive(Default)]
pub(super) struct Findings {
    pub already_there: u64,
    /// Those of each batch.
    pub rejected: Vec<Vec<Rejected>>,
    pub unknown_fields: BTreeMap<String, u64>,
    pub share_read: f64,
    pub notes: Vec<String>,
    /// As it will be once the parcel is delivered.
    pub trace: Trace,
}

pub(super) struct Decoder {
    pub reader: PartReader,
    pub identity: Identity,
    pub batches_at_once: usize,
    pub rejects_left: u64,
    /// Whether the file's writer may be within a record of several lines.
    pub may_go_on: bool,
    /// The number after that of the last good row.
    pub good_until: u64,
    /// Set once there is no more to read.
    pub end: Option<Result<(), FileError>>,
}

impl Decoder {
    pub fn next_parcel(&mut self) -> (Vec<Numbered>, Findings) {
        let (mut rows, mut findings) = (Vec::new(), Findings::default());
        while rows.len() < self.batches_at_once && self.end.is_none() {
            match self.reader.next_batch() {
                Ok(Some(decoded)) => rows.push(self.sort(decoded, &mut findings)),
                outcome => {
                    let is_cut = self.may_go_on && self.put_back_last_rejects(&mut findings);
                    self.end = Some(match outcome {
                        Ok(_) if is_cut => Err(FileError::Unfinished),
                        outcome => outcome.map(drop).map_err(Into::into),
                    });
                }
            }
        }
        findings.share_read = self.reader.file.share_read();
        findings.notes = [self.reader.notes(), self.identity.notes.clone()].concat();
        findings.trace = self.identity.trace.clone();
        (rows, findings)
    }

    /// Bad rows at the very end may be the first lines of a good one, so they are left for a later
    /// load. Returns whether there were any.
    fn put_back_last_rejects(&mut self, findings: &mut Findings) -> bool {
        let (good_until, batches) = (self.good_until, findings.rejected.iter_mut());
        let last = batches.flat_map(|rows| rows.extract_if(.., move |it| it.row >= good_until));
        let first = last.map(|rejected| rejected.row).min();
        self.identity.trace.next_row = first.unwrap_or(self.identity.trace.next_row);
        first.is_some()
    }

    /// Returns the good rows that the table lacks, and adds the rest to `findings`.
    fn sort(&mut self, decoded: Decoded, findings: &mut Findings) -> Numbered {
        let Decoded {
            batch,
            numbers,
            mut rejected,
            unknown_fields,
        } = decoded;
        let seen = (batch.num_rows() + rejected.len()) as u64;
        self.good_until = numbers.last().map_or(self.good_until, |last| last.end);
        let Identity { trace, arrived, .. } = &mut self.identity;
        let ends = [
            numbers.last().map(|it| it.end),
            rejected.last().map(|it| it.row + 1),
        ];
        trace.next_row = ends.into_iter().flatten().fold(trace.next_row, u64::max);
        let good = Numbered { batch, numbers }.without(arrived);
        rejected.retain(|row| !arrived.contains(row.row));
        findings.already_there += seen - good.len() - rejected.len() as u64;
        for (name, count) in unknown_fields {
            *findings.unknown_fields.entry(name).or_default() += count;
        }
        match self.rejects_left.checked_sub(rejected.len() as u64) {
            Some(left) => self.rejects_left = left,
            None => self.end = Some(Ok(())),
        }
        findings.rejected.push(rejected);
        good
    }
}
