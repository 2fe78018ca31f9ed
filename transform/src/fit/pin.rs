//! Writes the `[artifact]` section into a job's text, and leaves the rest as the user wrote it.

use super::Artifact;
use crate::job::PinnedArtifact;
use crate::{Job, JobError};

impl Artifact {
    /// The job's TOML with this artifact pinned at its end, in place of any other.
    pub fn pin(&self, text: &str, origin: &str) -> Result<String, JobError> {
        let mut job = Job::from_toml(text, origin)?;
        job.artifact = Some(PinnedArtifact {
            hash: self.hash.clone(),
            sizes: self.sizes.clone(),
        });

        let mut section = format!("\n[artifact]\nhash = \"{}\"\n", self.hash);
        if !self.sizes.is_empty() {
            section += "\n[artifact.sizes]\n";
            section += &toml::to_string(&self.sizes).expect("sizes are a table of integers");
        }
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let pinned = [
            without_artifact(text).trim_end(),
            line_end,
            &section.replace('\n', line_end),
        ]
        .concat();

        // Going by lines can misread unusual TOML, so check that nothing else has changed.
        match Job::from_toml(&pinned, origin) {
            Ok(read) if read.to_json() == job.to_json() => Ok(pinned),
            _ => Err(job.error(
                "artifact",
                format!("this could not be rewritten; replace it with:\n{section}"),
            )),
        }
    }
}

fn without_artifact(text: &str) -> String {
    let is_artifact =
        |key: &str| key.trim_start().split([' ', '.', ']', '=']).next() == Some("artifact");
    let mut is_inside = false;
    let is_kept = |line: &&str| {
        let line = line.trim();
        if let Some(header) = line.strip_prefix('[') {
            is_inside = is_artifact(header);
        }
        line.starts_with('#') || !(is_inside || (is_artifact(line) && line.contains("hash")))
    };
    text.split_inclusive('\n').filter(is_kept).collect()
}
