//! Builds a new spool from every entry that can still be read in a damaged one's files.
//!
//! The new spool has the old one's id, and its entries keep their bytes, so those that Kafka or the
//! table has already are repeats. The old files are kept in a subfolder, since the spool's own
//! folder may be a mount point. That subfolder's name says how far the work has come: a salvage
//! that is killed goes on when it is run again, and no node starts until it has finished.

mod losses;
mod rebuild;
mod search;

use std::path::{Path, PathBuf};
use std::{fs, io};

use headrace_table::{Keys, Table, Timestamp};

use self::search::Piece;
use super::errors::accepted;
use super::folder::{self, LOCK, Lock, MOVING, READING, is_salvage_unfinished, unavailable};
use super::inspection::has_spool;
use crate::blocking::blocking;
use crate::entry::lane_key;
use crate::error::{PipelineError, Result};

pub(crate) struct Salvage<'a> {
    pub folder: &'a Path,
    pub table: &'a Table,
    pub keys: &'a Keys,
    pub memory: usize,
    /// Whether the spool goes to Kafka.
    pub relays: bool,
}

impl Salvage<'_> {
    /// Returns the lines of a report.
    pub async fn run(&self) -> Result<Vec<String>> {
        let folder = self.folder;
        let failed = |error| unavailable(folder, "salvage", error);
        if !has_spool(folder) {
            return Err(PipelineError::Invalid(format!(
                "there is no spool in {}; give its folder with --spool",
                folder.display()
            )));
        }
        let lock = Lock::take(folder)?;
        // Another table's spool, or a newer version's, is refused before anything is moved.
        if !is_salvage_unfinished(folder) {
            blocking(|| self.read_state(folder))?;
        }
        self.table.refresh().await?;
        let old = set_aside(folder).map_err(failed)?;
        let mut remains = blocking(|| self.search(&old))?;
        let unknown_runs = self.consult_report(&mut remains).await?;

        let claimed = |run, shard, kind| self.table.claimed(lane_key(self.keys, run, shard, kind));
        let losses = remains.census.losses(&self.bounds(&remains), claimed);
        let mut lost = Vec::from_iter(losses.stretches.iter().map(|l| l.describe(!self.relays)));
        lost.extend(self.lost_before_gap(&remains));
        if !remains.knows_end {
            lost.push(format!(
                "lost any further requests{}: nothing is left that tells whether there were some",
                accepted(remains.census.latest(), None::<&str>)
            ));
        }
        let kept = remains.pieces.len();
        let stand_in = |(shard, stamp)| Piece {
            shard,
            stamp,
            place: None,
        };
        (remains.pieces).extend(losses.stand_ins.into_iter().map(stand_in));
        let _open = blocking(|| self.rebuild(&mut remains, lock))?;
        if let Some((report, lines)) = unknown_runs {
            report.publish(self.table).await?;
            lost.extend(lines);
        }

        let evidence = folder.join(format!("damaged-{}", Timestamp::now().0));
        (fs::rename(old, &evidence).and_then(|()| folder::sync(folder))).map_err(failed)?;
        Ok(report(kept, lost, &evidence))
    }
}

/// Leaves the old files in the subfolder that it returns, and none beside it.
fn set_aside(spool: &Path) -> io::Result<PathBuf> {
    let (moving, reading) = (spool.join(MOVING), spool.join(READING));
    let mut files = folder::files(spool)?;
    files.retain(|(path, _)| !path.ends_with(LOCK));
    if reading.exists() {
        files
            .iter()
            .try_for_each(|(path, _)| fs::remove_file(path))?;
    } else {
        folder::create(&moving)?;
        for (path, _) in files {
            fs::rename(&path, moving.join(path.file_name().unwrap_or_default()))?;
        }
        folder::sync(&moving)?;
        folder::sync(spool)?;
        fs::rename(moving, &reading)?;
    }
    folder::sync(spool)?;
    Ok(reading)
}

fn report(kept: usize, lost: Vec<String>, evidence: &Path) -> Vec<String> {
    let advice = match lost.is_empty() {
        true => "nothing was lost",
        false => {
            "producers can send those again under the same sequences: within dedupe_window, \
             requests that were kept are dropped as repeats"
        }
    };
    let mut lines = vec![format!("kept {kept} entries that the table lacks")];
    lines.extend(lost);
    lines.push(advice.into());
    lines.push(format!(
        "the old files are in {}, where erasure does not reach: delete it when you are done with it",
        evidence.display()
    ));
    lines
}
