//! Warns of a `start` or `end` that was plainly meant as an event time.

use headrace_proto::v1::locate_request::Target;
use headrace_transform::{Bound, Job};

use super::connection::Connection;
use super::locate::locate;
use super::{LoaderError, Notice};

pub async fn warn_of_event_times(connection: &Connection, job: &Job) -> Result<(), LoaderError> {
    for bound in [job.start, job.end] {
        let Some(Bound::Time(time)) = bound else {
            continue;
        };
        let column = match locate(connection, Target::Time(time)).await {
            Err(LoaderError::Expired(_)) => continue,
            found => found?.event_time_column,
        };
        if !column.is_empty() {
            let warning = Bound::event_time_warning(job.start, job.end, &column);
            (connection.waits.notify)(Notice::Data(format!("{}: {warning}", job.origin())));
            break;
        }
    }
    Ok(())
}
