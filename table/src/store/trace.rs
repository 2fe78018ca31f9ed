//! Records each storage operation of this process as a line of JSON, after a line with the format.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Result, TableError, Timestamp};

pub(crate) const FORMAT: u32 = 1;

static TRACE: OnceLock<Trace> = OnceLock::new();

tokio::task_local! {
    static UNTRACED: ();
}

struct Trace {
    began: Instant,
    /// `None` once a write has failed.
    file: Mutex<Option<File>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub io_trace: u32,
    #[serde(default)]
    pub began: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Op {
    /// Part of a data file.
    Read,
    /// A whole object.
    Get,
    Head,
    Put,
    Create,
    Delete,
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Ok,
    Absent,
    Failed,
    /// The caller stopped waiting.
    Abandoned,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TracedOperation {
    pub op: Op,
    pub path: String,
    pub offset: u64,
    pub bytes: u64,
    /// Those of `bytes` that were read only because they lie between wanted ones.
    pub over_read: u64,
    /// Since the trace began.
    pub start_us: u64,
    pub duration_us: u64,
    pub outcome: Outcome,
}

/// From now on, records every storage operation of this process in `path`. An earlier trace
/// there is replaced, but no other file.
pub fn trace_to(path: &Path) -> Result<()> {
    if holds_something_else(path) {
        return Err(TableError::Invalid(format!(
            "{} is not an I/O trace, and would be overwritten; choose another file",
            path.display()
        )));
    }
    let header = Header {
        io_trace: FORMAT,
        began: Timestamp::now().to_string(),
    };
    let file = File::create(path).and_then(|mut file| {
        file.write_all(&line_of(&header))?;
        Ok(file)
    });
    let file = file.map_err(|error| {
        TableError::Invalid(format!(
            "cannot write the I/O trace {}: {error}; choose another file",
            path.display()
        ))
    })?;
    let trace = Trace {
        began: Instant::now(),
        file: Mutex::new(Some(file)),
    };
    (TRACE.set(trace))
        .map_err(|_| TableError::Invalid("this process is writing an I/O trace already".into()))
}

/// Runs `work` with its operations left out of the trace, where they would be taken for a job's.
pub async fn untraced<T>(work: impl Future<Output = T>) -> T {
    UNTRACED.scope((), work).await
}

fn holds_something_else(path: &Path) -> bool {
    const START: &[u8; 11] = br#"{"io_trace""#;
    let has_content = std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0);
    let mut start = [0; START.len()];
    let mut read = || File::open(path)?.read_exact(&mut start);
    has_content && (read().is_err() || start != *START)
}

pub(crate) fn is_on() -> bool {
    TRACE.get().is_some()
}

/// An operation under way, which is recorded when it is dropped. With no trace it does nothing.
pub(crate) struct Traced(Option<TracedOperation>);

impl Traced {
    pub fn begin(op: Op, path: &str) -> Self {
        let trace = TRACE.get().filter(|_| UNTRACED.try_with(|()| ()).is_err());
        Self(trace.map(|trace| TracedOperation {
            op,
            path: path.to_owned(),
            offset: 0,
            bytes: 0,
            over_read: 0,
            start_us: trace.micros(),
            duration_us: 0,
            outcome: Outcome::Abandoned,
        }))
    }

    pub fn at(mut self, offset: u64, over_read: u64) -> Self {
        if let Some(record) = &mut self.0 {
            (record.offset, record.over_read) = (offset, over_read);
        }
        self
    }

    /// Runs the operation. `moved` says how many bytes it moved, if it succeeds.
    pub async fn run<T>(
        mut self,
        operation: impl Future<Output = object_store::Result<T>>,
        moved: impl FnOnce(&T) -> usize,
    ) -> object_store::Result<T> {
        let result = operation.await;
        if let Some(record) = &mut self.0 {
            (record.outcome, record.bytes) = match &result {
                Ok(value) => (Outcome::Ok, moved(value) as u64),
                Err(object_store::Error::NotFound { .. }) => (Outcome::Absent, 0),
                Err(_) => (Outcome::Failed, 0),
            };
        }
        result
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        let (Some(trace), Some(record)) = (TRACE.get(), &mut self.0) else {
            return;
        };
        record.duration_us = trace.micros() - record.start_us;
        record.over_read = record.over_read.min(record.bytes);
        let line = line_of(record);
        // Unbuffered, so that the trace of a killed process is whole.
        let mut file = trace.file.lock();
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(&line)) {
            tracing::warn!(%error, "the I/O trace ends here, because it cannot be written");
            *file = None;
        }
    }
}

impl Trace {
    fn micros(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}

fn line_of(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("numbers and strings are valid JSON");
    line.push(b'\n');
    line
}
