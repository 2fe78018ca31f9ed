//! Saves each unfinished job beside the log, so that one whose trainer has gone outlives the master.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headrace_table::{Table, TableError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use crate::JobState;
use crate::freshness::SavedJob;
use crate::service::Shared;

const FOLDER: &str = "watched-jobs";
const FORMAT: u32 = 1;
/// A job that has only moved on is saved this often.
const INTERVAL: Duration = Duration::from_secs(5);

/// The outcome of asking the monitor to stop showing a job, a node or a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Done,
    Unknown,
    StillRunning,
}

#[derive(Default)]
pub struct Register {
    restored: OnceCell<()>,
    /// What the store holds, by name, and since when.
    saved: Mutex<BTreeMap<String, (SavedJob, Instant)>>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Register {
    /// Brings back the saved jobs, unless that has been done.
    pub async fn restore(&self, master: &Shared) -> Result<(), TableError> {
        let restored = self.restored.get_or_try_init(|| self.load(master));
        restored.await.copied()
    }

    async fn load(&self, master: &Shared) -> Result<(), TableError> {
        let table = &master.table;
        let paths = table.list_side(FOLDER).await?;
        let reads = Vec::from_iter(paths.iter().map(|path| read(table, path)));
        let jobs = futures::future::try_join_all(reads).await?;
        let mut saved = self.saved.lock().await;
        for job in jobs.into_iter().flatten() {
            master.jobs.lock().restore(&job, table.now());
            saved.insert(job.name.clone(), (job, Instant::now()));
        }
        Ok(())
    }

    /// With `is_last`, even the smallest change is saved.
    pub async fn save(&self, master: &Shared, is_last: bool) -> Result<(), TableError> {
        self.restore(master).await?;
        let (table, mut saved) = (&master.table, self.saved.lock().await);
        let current: BTreeMap<_, _> = (master.jobs.lock().by_name.iter())
            .filter_map(|(name, job)| Some((name.clone(), job.saved(name, table.now())?)))
            .collect();
        let mut over: Vec<_> = saved.keys().cloned().collect();
        over.retain(|name| !current.contains_key(name));
        for name in over {
            table.delete_side(&path_of(&name)).await?;
            saved.remove(&name);
        }
        for (name, job) in current {
            let is_due = |(old, at): &(SavedJob, Instant)| {
                let standing =
                    |job: &SavedJob| (job.sla, job.max_idle, job.has_caught_up, job.is_running);
                standing(old) != standing(&job)
                    || (old.slowest != job.slowest && (is_last || at.elapsed() >= INTERVAL))
            };
            if saved.get(&name).is_none_or(is_due) {
                table.put_side(&path_of(&name), encode(&job)).await?;
                saved.insert(name, (job, Instant::now()));
            }
        }
        Ok(())
    }

    pub async fn remove(&self, master: &Shared, name: &str) -> Result<Removal, TableError> {
        self.restore(master).await?;
        let (table, mut saved) = (&master.table, self.saved.lock().await);
        let state = (master.jobs.lock().by_name.get(name)).map(|job| job.state(table.now()));
        match state {
            None => return Ok(Removal::Unknown),
            Some(JobState::Running) => return Ok(Removal::StillRunning),
            Some(JobState::Gone | JobState::Finished) => {}
        }
        table.delete_side(&path_of(name)).await?;
        saved.remove(name);
        master.jobs.lock().by_name.remove(name);
        Ok(Removal::Done)
    }
}

/// One that cannot be understood is only logged: it must not hide the others.
async fn read(table: &Table, path: &str) -> Result<Option<SavedJob>, TableError> {
    let Some(json) = table.get_side(path).await? else {
        return Ok(None);
    };
    let logged = |problem: &String| tracing::error!("a job is not shown: side/{path} {problem}");
    Ok(parse(&json).inspect_err(logged).ok())
}

pub fn check_saved_job(path: &str, json: &[u8]) -> Result<(), String> {
    let job: SavedJob = parse(json).map_err(|problem| format!("it {problem}"))?;
    match path_of(&job.name) == path {
        true => Ok(()),
        false => Err("it is another job's".into()),
    }
}

pub(super) fn encode(content: &impl Serialize) -> Bytes {
    let format = FORMAT;
    let json = serde_json::to_vec(&Versioned { format, content });
    json.expect("what is saved is plain data").into()
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Outline {}
    match serde_json::from_slice::<Versioned<Outline>>(json) {
        Ok(Versioned { format, .. }) if format > FORMAT => Err(format!(
            "has format {format}, but this Headrace reads up to {FORMAT}; upgrade it"
        )),
        _ => serde_json::from_slice(json).map_err(|error| format!("is damaged: {error}")),
    }
}

/// Names are hashed, so that any text is a safe path.
fn path_of(name: &str) -> String {
    format!("{FOLDER}/{}.json", blake3::hash(name.as_bytes()))
}
