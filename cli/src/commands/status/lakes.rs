//! The followed lakes, as lines of text.

use headrace_master::{NodeState, Status};

use super::layout::{alarming, columns, presence};
use super::words::{counted, duration, visible};

pub fn lakes(status: &Status) -> Vec<String> {
    let rows = status.lakes.iter().map(|lake| {
        let state = match lake.state {
            _ if lake.failed => alarming("STOPPED on an error"),
            NodeState::Up if lake.stuck_files > 0 => {
                alarming(&format!("{} STUCK", counted(lake.stuck_files, "files")))
            }
            state => presence(state, status.time - lake.last_seen),
        };
        let (waiting, lag) = (counted(lake.waiting_files, "files"), lake.lag_seconds);
        let (location, id) = (visible(&lake.location), visible(&lake.id));
        [location, id, waiting, duration(lag), state]
    });
    let stuck = status.lakes.iter().flat_map(|lake| &lake.stuck);
    let stuck = stuck.map(|file| [visible(&file.path), visible(&file.reason)]);
    [
        columns(["LAKE", "ID", "TO LOAD", "LAG", "STATE"], rows),
        columns(["STUCK FILE", ""], stuck),
    ]
    .concat()
}
