//! What the write path's stages say of themselves, for the master to read.
//!
//! Each ingest node, compactor, deriver and follower of a lake writes a small report beside the log
//! each second. It holds counts, times and public ids, so it needs no keys. A node names the claims
//! that its events will make, and the table shows which are still to come. So the age of those
//! events is known whatever has died since.
//!
//! A [`Demand`] goes the other way, from a master to the compactors.

mod demand;
mod departure;
mod deriver;
mod join_progress;
mod lake;
mod report;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;
mod waiting;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::demand::DEMANDS;
pub use self::demand::Demand;
pub use self::departure::Departure;
pub use self::deriver::DeriverReport;
pub use self::join_progress::{JoinProgress, join_source};
pub use self::lake::{LakeReport, StuckFile};
pub use self::report::{
    CompactorReport, IngestReport, JoinReport, KeyUse, LabelReport, PartitionReport, RejectReason,
    Report, Role, TopicProgress,
};
pub use self::summary::{Label, Labels, Process, Stage, StageSummary, WritePath};
pub use self::timeline::{Stretch, Timeline};
pub use crate::fault::Fault;
use crate::{Result, Table, TableError, Timestamp};

pub const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A process that has not reported for this long is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(4);

const FORMAT: u32 = 1;
const FOLDER: &str = "stages";
/// The source whose note gives the time up to which missing rows have been written off.
pub const GAPS_SOURCE: &str = "gaps";

/// Every process's latest report. It goes on judging them against the table as that moves, so
/// keep it when a later read fails: the reports then grow old and the lag rises.
#[derive(Clone, Debug)]
pub struct Stages {
    table: Table,
    nodes: Vec<Report<IngestReport>>,
    compactors: Vec<Report<CompactorReport>>,
    derivers: Vec<Report<DeriverReport>>,
    lakes: Vec<Report<LakeReport>>,
    departure: Option<Departure>,
}

/// A role's part of a [`Report`].
pub trait Details: Serialize + DeserializeOwned {
    const ROLE: Role;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    report: T,
}

impl Stages {
    /// With no reports, as for a table that only imports feed.
    pub fn none(table: &Table) -> Self {
        Self {
            table: table.clone(),
            nodes: Vec::new(),
            compactors: Vec::new(),
            derivers: Vec::new(),
            lakes: Vec::new(),
            departure: None,
        }
    }

    /// Reads the reports, then refreshes the table.
    pub async fn read(table: &Table) -> Result<Self> {
        let paths = table.list_side(FOLDER).await?;
        let nodes = read_all(table, &paths).await?;
        let compactors = read_all(table, &paths).await?;
        let derivers = read_all(table, &paths).await?;
        let lakes = read_all(table, &paths).await?;
        let departure = Departure::read(table, &paths).await?;
        table.refresh().await?;
        Ok(Self {
            table: table.clone(),
            nodes,
            compactors,
            derivers,
            lakes,
            departure,
        })
    }

    /// Writes off a process that will not be back, and says whether it had a report. One that is
    /// still running reports again.
    pub async fn forget(table: &Table, id: &str) -> Result<bool> {
        let roles = [Role::Ingest, Role::Compactor, Role::Deriver, Role::Lake];
        let named = roles.map(|role| path(role, id));
        let mut paths = table.list_side(FOLDER).await?;
        // A note that cannot be read must not keep a report from being removed.
        let departure = Departure::read(table, &paths).await.ok().flatten();
        let has_departed = departure.is_some_and(|departure| departure.id == id);
        let nodes = path(Role::Ingest, "");
        let is_only_node = (paths.iter().filter(|path| path.starts_with(&nodes))).eq([&named[0]]);
        paths.retain(|path| {
            named.contains(path) || (path == departure::PATH && (has_departed || is_only_node))
        });
        for path in &paths {
            table.delete_side(path).await?;
        }
        Ok(!paths.is_empty())
    }

    /// Deletes the reports that no longer say anything.
    pub async fn tidy(&self, now: Timestamp) -> Result<()> {
        for node in self.nodes.iter().filter(|node| self.is_done(node)) {
            node.withdraw(&self.table).await?;
        }
        for compactor in &self.compactors {
            if self.is_replaced(compactor, now) {
                compactor.withdraw(&self.table).await?;
            }
        }
        Ok(())
    }
}

impl<D: Details> Report<D> {
    /// The latest report of every process in this role.
    pub async fn list(table: &Table) -> Result<Vec<Self>> {
        read_all(table, &table.list_side(FOLDER).await?).await
    }

    pub async fn publish(&self, table: &Table) -> Result<()> {
        store(table, &path(D::ROLE, &self.id), self).await
    }

    pub async fn load(table: &Table, id: &str) -> Result<Option<Self>> {
        load(table, &path(D::ROLE, id)).await
    }

    pub async fn withdraw(&self, table: &Table) -> Result<()> {
        table.delete_side(&path(D::ROLE, &self.id)).await
    }
}

fn path(role: Role, id: &str) -> String {
    format!("{FOLDER}/{}/{id}", role.name())
}

async fn read_all<D: Details>(table: &Table, paths: &[String]) -> Result<Vec<Report<D>>> {
    let folder = path(D::ROLE, "");
    let paths = paths.iter().filter(|path| path.starts_with(&folder));
    let reads = Vec::from_iter(paths.map(|path| load::<Report<D>>(table, path)));
    let reports = futures::future::try_join_all(reads).await?;
    Ok(reports.into_iter().flatten().collect())
}

async fn store(table: &Table, path: &str, report: &impl Serialize) -> Result<()> {
    let stored = Versioned {
        format: FORMAT,
        report,
    };
    let json = serde_json::to_vec(&stored).expect("a report is plain data");
    table.put_side(path, json.into()).await
}

async fn load<T: DeserializeOwned>(table: &Table, path: &str) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Unread {}
    let Some(bytes) = table.get_side(path).await? else {
        return Ok(None);
    };
    let place = || table.env().locate(&format!("side/{path}"));
    let damaged = |error| TableError::damaged(place(), format!("{error}; delete this report"));
    let outline: Versioned<Unread> = serde_json::from_slice(&bytes).map_err(damaged)?;
    TableError::check_format(place(), outline.format, FORMAT)?;
    serde_json::from_slice(&bytes).map_err(damaged)
}

/// Rows accepted by this time that never arrive are not waited for.
pub fn written_off(table: &Table) -> Option<Timestamp> {
    table.sources().remove(GAPS_SOURCE)?.note?.parse().ok()
}
