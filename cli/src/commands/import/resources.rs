//! What an import takes from the config and from Headrace's other parts.

use std::sync::Arc;

use headrace_derive::erasure::Eraser;
use headrace_ingest::files::{Erase, FileError, Resources};

use crate::commands::erase::what_is_left;
use crate::config::Config;

pub fn of(config: &Config) -> Resources {
    let path = config.path.clone();
    let erase: Erase = Arc::new(move |table, keys, erasure| {
        let (eraser, path) = (Eraser::of(table, keys, erasure), path.clone());
        Box::pin(async move {
            let erased = eraser.run(Some(&path)).await?;
            match &what_is_left(&erased)[..] {
                [] => Ok(erased.rows),
                causes => Err(FileError::Input(format!(
                    "an erasure for --erase-by is not complete.\n{}",
                    causes.join("\n")
                ))),
            }
        })
    });
    let memory = config.ingest.memory.0 as usize;
    Resources { memory, erase }
}
