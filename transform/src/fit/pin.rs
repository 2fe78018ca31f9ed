//! Writes the `[artifact]` section into a job's text, and leaves the rest as the user wrote it.

use std::ops::Range;

use toml_edit::{Document, Item};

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
        let added = format!("\n{section}").replace('\n', line_end);
        let pinned = without_artifact(text).map(|rest| [rest.trim_end(), &added].concat());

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

/// The text without the lines of the key `artifact`, however it is spelt. Comments on lines of their
/// own stay. Printing the parsed document again would regroup dotted keys and change line ends.
fn without_artifact(text: &str) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let mut spans = Vec::new();
    if let Some(artifact) = document.get("artifact") {
        collect_spans(artifact, &mut spans);
    }
    spans.sort_by_key(|span| span.start);
    let line_end = |at: usize| text[at..].find('\n').map_or(text.len(), |n| at + n + 1);
    let (mut kept, mut from) = (String::new(), 0);
    for span in spans {
        let line_start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        // Blank lines go with the line below them.
        let before = text.get(from..line_start)?.trim_end();
        if !before.is_empty() {
            kept += &text[from..line_end(from + before.len())];
        }
        from = line_end(span.end);
    }
    Some(kept + &text[from..])
}

/// Where the headers and values of `item` are in the text.
fn collect_spans(item: &Item, spans: &mut Vec<Range<usize>>) {
    let Some(table) = item.as_table() else {
        return spans.extend(item.span());
    };
    if !table.is_implicit() && !table.is_dotted() {
        spans.extend(table.span().map(|header| header.start..header.start));
    }
    (table.iter()).for_each(|(_, item)| collect_spans(item, spans));
}
