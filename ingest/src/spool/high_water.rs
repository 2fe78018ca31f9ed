//! The high-water mark: how far the spool has acknowledged, kept in a file outside RocksDB.
//!
//! RocksDB cannot tell a log that was cut or deleted from one that was never written. The mark is
//! overwritten after the log's sync and before the answer, so it is never ahead of an intact log,
//! and is exact whenever only the process has died. It is synced only now and then, since a sync
//! for each answer would halve the rate. After a power cut it may lag, which is no false alarm.
//!
//! The file has two lines, each behind its checksum. The first fits one disk sector, so no power
//! cut tears it. The second, a copy of the [`State`], only helps to say what was lost.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{self, HIGH_WATER};
use super::state::State;
use crate::entry::SpoolId;
use crate::error::{PipelineError, Result};

const FORMAT: u8 = 1;
const CHECKSUM_DIGITS: usize = 16;

#[derive(Serialize, Deserialize)]
struct Summary {
    format: u8,
    spool: SpoolId,
    next: u64,
}

pub(super) struct HighWater {
    pub spool: SpoolId,
    /// Every offset below this was synced.
    pub next: u64,
    pub state: Option<State>,
}

pub(super) enum Reading {
    Missing,
    Garbled,
    Found(Box<HighWater>),
}

impl HighWater {
    pub fn of(state: &State) -> Self {
        Self {
            spool: state.stamper.spool,
            next: state.next,
            state: Some(state.clone()),
        }
    }

    pub fn read(spool: &Path) -> Result<Reading> {
        let text = match fs::read(spool.join(HIGH_WATER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Reading::Missing),
            read => read.map_err(|error| folder::unavailable(spool, "read", error))?,
        };
        let mut lines = text.split(|&byte| byte == b'\n');
        let summary: Option<Summary> = lines.next().and_then(decode);
        let state: Option<State> = lines.next().and_then(decode);
        let found = match (summary, state) {
            (Some(summary), state) => {
                PipelineError::check_format("the spool's high-water mark", summary.format, FORMAT)?;
                Self {
                    spool: summary.spool,
                    next: summary.next,
                    state,
                }
            }
            (None, Some(state)) => Self::of(&state),
            (None, None) => return Ok(Reading::Garbled),
        };
        Ok(Reading::Found(Box::new(found)))
    }
}

impl Reading {
    pub fn found(self) -> Option<HighWater> {
        match self {
            Self::Found(mark) => Some(*mark),
            Self::Missing | Self::Garbled => None,
        }
    }
}

pub(super) struct HighWaterFile(File);

impl HighWaterFile {
    /// Sets the mark to `state`, durably. A file that exists is overwritten, which needs no room.
    pub fn open(spool: &Path, state: &State) -> io::Result<Self> {
        let (path, draft) = (
            spool.join(HIGH_WATER),
            spool.join(format!("{HIGH_WATER}.new")),
        );
        let is_new = !path.try_exists()?;
        let file = Self(match is_new {
            true => File::create(&draft)?,
            false => File::options().write(true).open(&path)?,
        });
        file.write(state, &encode_state(state))?;
        file.sync()?;
        if is_new {
            fs::rename(draft, path)?;
        }
        folder::sync(spool)?;
        Ok(file)
    }

    /// `json` is from [`encode_state`].
    pub fn write(&self, state: &State, json: &[u8]) -> io::Result<()> {
        let summary = Summary {
            format: FORMAT,
            spool: state.stamper.spool,
            next: state.next,
        };
        let summary = serde_json::to_vec(&summary)?;
        self.0
            .write_all_at(&[line(&summary), line(json)].concat(), 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

pub(super) fn encode_state(state: &State) -> Vec<u8> {
    serde_json::to_vec(state).expect("the state is plain data")
}

fn line(json: &[u8]) -> Vec<u8> {
    let checksum = blake3::hash(json).to_hex();
    [&checksum.as_bytes()[..CHECKSUM_DIGITS], b" ", json, b"\n"].concat()
}

fn decode<T: DeserializeOwned>(stored: &[u8]) -> Option<T> {
    let json = stored.get(CHECKSUM_DIGITS + 1..)?;
    let is_intact = line(json).starts_with(stored);
    is_intact.then(|| serde_json::from_slice(json).ok())?
}
