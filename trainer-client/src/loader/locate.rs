//! Asks the master which block a stretch begins in.

use headrace_master::Edge;
use headrace_proto::v1::locate_request::Target;
use headrace_proto::v1::{LocateReply, LocateRequest};

use super::LoaderError;
use super::connection::Connection;
use super::error::LoaderErrorCause;
use super::stretch::Stretch;

pub async fn locate(connection: &Connection, target: Target) -> Result<LocateReply, LoaderError> {
    let target = Some(target);
    connection
        .ask_master(|mut master| async move { master.locate(LocateRequest { target }).await })
        .await
}

pub async fn locate_start(
    connection: &Connection,
    stretch: &Stretch,
) -> Result<LocateReply, LoaderError> {
    let target = match stretch.from() {
        Edge::At(position) => Target::Position(position.0),
        Edge::After(last) => Target::Position(stretch.needed_after(last).0),
        Edge::Since(time) => Target::Time(time.0),
    };
    match (locate(connection, target).await, stretch.from()) {
        (Ok(first), Edge::After(last)) if !first.exists && first.first_position <= last.0 => {
            let rows = first.first_position;
            Err(LoaderErrorCause::CursorPastTheEnd { last, rows }.into())
        }
        (Err(LoaderError::Expired(cause)), Edge::After(last)) => {
            Err(LoaderErrorCause::CursorExpired { last, cause }.into())
        }
        (outcome, _) => outcome,
    }
}
