//! One session from start to end: it opens the state, runs the parts side by side, and saves it.

use std::sync::Arc;
use std::time::Duration;

use headrace_table::BlockId;
use headrace_table::stages::{DeriverReport, Report};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::{DeriveError, Result};
use super::folder::StateFolder;
use super::followed::Followed;
use super::keeper::{Keeper, Revisions};
use super::lanes::Lanes;
use super::outage::Outage;
use super::reporter::Reporter;
use super::session::{Session, Shared};

/// A store that hangs must not keep a role from stopping.
pub(super) const PATIENCE_AT_THE_END: Duration = Duration::from_secs(3);

/// Runs until `stop`, until the blocks before `target` are filled, or until no section is left. A
/// state that is lost, or has no more use, is deleted.
pub(super) async fn run_session(
    shared: &Arc<Shared>,
    target: Option<BlockId>,
    stop: &CancellationToken,
    outage: &mut Outage,
) -> Result<()> {
    let claim = StateFolder::claim(&shared.table, &shared.keys, &shared.options);
    let Some(folder) = stop.run_until_cancelled(claim).await.transpose()? else {
        return Ok(());
    };
    let mut outcome = run_in(shared, &folder, target, stop, outage).await;
    if outcome.is_err() && folder.is_deleted() {
        outcome = Err(DeriveError::StateGone("its folder was deleted"));
    }
    if outcome.as_ref().is_err_and(DeriveError::loses_state) || !shared.has_sections() {
        folder.discard(&shared.table).await?;
    }
    outcome
}

async fn run_in(
    shared: &Arc<Shared>,
    folder: &StateFolder,
    target: Option<BlockId>,
    stop: &CancellationToken,
    outage: &mut Outage,
) -> Result<()> {
    let table = &shared.table;
    let session = &Session {
        shared: shared.clone(),
        state: folder.open(shared.options.state_memory()).await?,
        own: Followed::new(table.clone(), shared.keys.clone(), None),
        target,
        has_leftovers: (!folder.is_new).into(),
        halt: CancellationToken::new(),
    };
    let earlier = Report::<DeriverReport>::load(table, &folder.id).await;
    let earlier = earlier.ok().flatten().unwrap_or_default().details;
    let (confirm, confirmed) = watch::channel(Revisions {
        own: earlier.revision,
        sources: earlier.source_revisions,
    });
    let mut reporter = Reporter::new(session, folder, confirmed);
    // An erasure that does not find this report has committed before the log is read.
    reporter.report(false).await?;
    outage.end(table).await?;
    session.own.catch_up().await?;
    let _watch = AbortOnDropHandle::new(tokio::spawn(session.own.clone().watch()));

    let (mut lanes, mut keeper) = (Lanes::new(session), Keeper::new(session, confirm));
    let (done, is_gone) = (CancellationToken::new(), CancellationToken::new());
    let working = async {
        let outcome = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            () = is_gone.cancelled() => Ok(()),
            failure = keeper.run() => failure,
            outcome = lanes.run() => outcome,
        };
        _ = timeout(PATIENCE_AT_THE_END, lanes.halt()).await;
        let is_lost = outcome.as_ref().is_err_and(DeriveError::closes_state);
        let saved = match is_lost || is_gone.is_cancelled() {
            true => Ok(()),
            false => keeper.finish().await,
        };
        done.cancel();
        outcome.and(saved)
    };
    let reporting = async {
        let too_late = async {
            done.cancelled().await;
            tokio::time::sleep(PATIENCE_AT_THE_END).await;
        };
        let outcome = tokio::select! {
            biased;
            outcome = reporter.run(&done) => outcome,
            () = too_late => Ok(()),
        };
        is_gone.cancel();
        outcome
    };
    let (worked, reported) = tokio::join!(working, reporting);
    let outcome = reported.and(worked);
    // Nothing is answered after the report says that this deriver has left.
    shared.roster.clear();
    if outcome.is_ok() || target.is_some() {
        _ = timeout(PATIENCE_AT_THE_END, reporter.report(true)).await;
    }
    outcome
}
