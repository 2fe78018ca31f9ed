//! Writes the `[artifact]` section into a job's text, and leaves the rest as the user wrote it.

use toml_edit::{DocumentMut, Item, Key};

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
        let pinned = without_artifact(text).map(|rest| format!("{}\n{section}", rest.trim_end()));
        // toml_edit writes bare line feeds.
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let pinned = pinned.map(|pinned| pinned.replace("\r\n", "\n").replace('\n', line_end));

        // This replaces the user's file, so check that nothing else in the job has changed.
        let is_same = |pinned: &String| {
            Job::from_toml(pinned, origin).is_ok_and(|read| read.to_json() == job.to_json())
        };
        pinned.filter(is_same).ok_or_else(|| {
            job.error(
                "artifact",
                format!("this could not be rewritten; replace it with:\n{section}"),
            )
        })
    }
}

/// The text without the key `artifact`, however it is spelt. The comments above its lines go to the
/// end, where the new section will follow them.
fn without_artifact(text: &str) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let mut comments = String::new();
    if let Some((key, item)) = document.remove_entry("artifact") {
        collect_comments(&key, &item, &mut comments);
    }
    Some(format!("{document}{comments}"))
}

fn collect_comments(key: &Key, item: &Item, comments: &mut String) {
    let table = item.as_table();
    let above = table.map_or(key.leaf_decor(), |table| table.decor());
    let above = above.prefix().and_then(|text| text.as_str());
    if let Some(above) = above.filter(|above| above.contains('#')) {
        comments.extend([above.trim_end(), "\n"]);
    }
    let Some(table) = table else { return };
    for (key, item) in table
        .iter()
        .filter_map(|(name, _)| table.get_key_value(name))
    {
        collect_comments(key, item, comments);
    }
}
