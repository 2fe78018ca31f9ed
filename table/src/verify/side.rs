//! Checks side objects: this crate's own, and others' by a function from the crate that writes them.

use super::Verification;
use crate::key_retirement::SEALED_SIDE;
use crate::log::record;
use crate::stages::{
    CompactorReport, DEMANDS, Demand, Departure, DeriverReport, Details, IngestReport, LakeReport,
    Report,
};
use crate::upkeep::{ColumnsRead, HOLDS, READS};
use crate::{Keys, Result, Table, reject_counts};

impl Verification {
    /// Takes the object at `place`, or those under it, out of the unchecked. A name that no side
    /// object can have stays there.
    fn take(&mut self, place: &str) -> Vec<String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
        let is_there = |path: &String| {
            let rest = path.strip_prefix(place);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && path.bytes().all(is_plain)
        };
        let taken = Vec::from_iter(self.unchecked.extract_if(.., is_there));
        self.side_objects += taken.len() as u64;
        taken
    }
}

impl Table {
    /// Continues a [`verify`](Self::verify) with the side object at `place`, or all under that
    /// folder. `check` is given each one's path and bytes, and says what is wrong with it.
    pub async fn verify_side(
        &self,
        report: &mut Verification,
        place: &str,
        check: impl Fn(&str, &[u8]) -> Result<(), String>,
    ) -> Result<()> {
        let env = self.env();
        for path in report.take(&format!("side/{place}")) {
            if let Some(bytes) = env.get(&path).await? {
                let checked = check(&path["side/".len()..], &bytes);
                report.note(checked.map_err(|reason| env.damaged(&path, reason)))?;
            }
        }
        Ok(())
    }

    pub(super) async fn verify_own_side(
        &self,
        keys: Option<&Keys>,
        report: &mut Verification,
    ) -> Result<()> {
        for path in report.take(HOLDS) {
            report.note(self.read_hold(&path).await)?;
        }
        for path in report.take(READS) {
            report.note(record::read::<ColumnsRead>(self.env(), &path).await)?;
        }
        self.verify_reports::<IngestReport>(report).await?;
        self.verify_reports::<CompactorReport>(report).await?;
        self.verify_reports::<DeriverReport>(report).await?;
        self.verify_reports::<LakeReport>(report).await?;
        if !report.take("side/stages/last-departure").is_empty() {
            report.note(Departure::check(self).await)?;
        }
        for path in report.take(&format!("side/{DEMANDS}")) {
            report.note(Demand::check(self, &path["side/".len()..]).await)?;
        }
        (self.verify_side(report, "reject-counts", reject_counts::check)).await?;
        (self.verify_side(report, "retired-keys", check_retirement)).await?;
        for (folder, purpose) in SEALED_SIDE {
            match keys {
                Some(keys) => self.verify_sealed(report, folder, purpose, keys).await?,
                None => self.verify_side(report, folder, check_envelope).await?,
            }
        }
        Ok(())
    }

    async fn verify_reports<D: Details>(&self, report: &mut Verification) -> Result<()> {
        let folder = format!("side/stages/{}", D::ROLE.name());
        for path in report.take(&folder) {
            let id = path.get(folder.len() + 1..).unwrap_or_default();
            let found = report.note(Report::<D>::load(self, id).await)?.flatten();
            if found.is_some_and(|found| found.id != id) {
                (report.problems).push(self.env().damaged(&path, "it is another process's report"));
            }
        }
        Ok(())
    }

    async fn verify_sealed(
        &self,
        report: &mut Verification,
        folder: &str,
        purpose: &str,
        keys: &Keys,
    ) -> Result<()> {
        for path in report.take(&format!("side/{folder}")) {
            if let Some(sealed) = self.env().get(&path).await? {
                let opened = keys.open(purpose, &path.as_bytes()["side/".len()..], &sealed);
                report.note(opened.map_err(|error| self.blame(&path, error)))?;
            }
        }
        Ok(())
    }
}

fn check_envelope(_path: &str, sealed: &[u8]) -> Result<(), String> {
    let key = Keys::sealed_by(sealed).map(drop);
    key.ok_or_else(|| "it is cut short, or not sealed in a known format".into())
}

/// Only its name is ever read.
fn check_retirement(_path: &str, bytes: &[u8]) -> Result<(), String> {
    let json: serde_json::Value = serde_json::from_slice(bytes).map_err(|e| e.to_string())?;
    let format = json["format"].as_u64().map(drop);
    format.ok_or_else(|| "it has no format number".into())
}
