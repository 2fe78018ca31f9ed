//! Lists the whole store, so that an object which no check knows is reported and not passed over.

use std::collections::BTreeSet;

use crate::log::{CHECKPOINTS, FLOOR, LOG};
use crate::names::{DATA, INDEX, begun_at};
use crate::{CommitNumber, Environment, Result, TableError};

const NUMBERED: [&str; 3] = [LOG, FLOOR, CHECKPOINTS];
const SIDE: &str = "side";
/// Objects that are written only to see what the store does.
const PROBES: [&str; 3] = ["exclusive-write-probe", "side/clock", "side/stages/probe"];

/// Every side object and every stray. The log's own check reaches all other objects that are in
/// use; the rest of those wait to be committed or deleted.
pub(super) async fn beside_the_log(env: &Environment) -> Result<BTreeSet<String>> {
    let top = env.store.list_with_delimiter(None).await;
    let top = top.map_err(|cause| TableError::Store {
        action: "list",
        path: env.locate(""),
        cause: Box::new(cause),
    })?;
    let mut paths = BTreeSet::from_iter(top.objects.into_iter().map(|o| o.location.into()));
    for folder in top.common_prefixes.into_iter().map(String::from) {
        if NUMBERED.contains(&&*folder) || [DATA, INDEX, SIDE].contains(&&*folder) {
            let listed = env.list(&folder).await?.into_iter();
            paths.extend(listed.filter(|path| !is_the_logs(&folder, path)));
        } else {
            // Others' folders, such as lost+found, may be huge or unreadable.
            paths.insert(format!("{folder}/"));
        }
    }
    paths.retain(|path: &String| !PROBES.contains(&path.as_str()));
    Ok(paths)
}

fn is_the_logs(folder: &str, path: &str) -> bool {
    if !NUMBERED.contains(&folder) {
        return folder != SIDE && begun_at(path).is_some();
    }
    let name = path.rsplit('/').next().unwrap_or_default();
    let number = name.strip_suffix(".json").and_then(|n| n.parse().ok());
    number.is_some_and(|number| CommitNumber(number).path_in(folder) == path)
}
