//! All that some locations hold at present, for a caller that reads them once.

use std::path::PathBuf;

use super::data_set::{DataSet, passed_over_note};
use super::{FileError, Source, delta};

impl Source {
    /// As [`expand`](Self::expand), and for `s3://` too. Also returns what the user should know,
    /// such as the files that were passed over.
    pub async fn list(locations: &[PathBuf]) -> Result<(Vec<Self>, Vec<String>), FileError> {
        let (mut sources, mut notes) = (Vec::new(), Vec::new());
        for location in locations {
            match Self::stream(location) {
                Some(stream) => sources.push(stream),
                None => sources.extend(parts(&DataSet::open(location).await?, &mut notes).await?),
            }
        }
        Ok((sources, notes))
    }
}

async fn parts(set: &DataSet, notes: &mut Vec<String>) -> Result<Vec<Source>, FileError> {
    if let Some(parts) = delta::snapshot_parts(set).await? {
        return Ok(parts);
    }
    delta::refuse_part_of_table(set).await?;
    let listing = set.list().await?;
    delta::refuse_tables_within(set, &listing)?;
    notes.extend(passed_over_note(&listing.passed_over).map(|note| format!("{set}: {note}")));
    Source::listed(set, &listing)
}
