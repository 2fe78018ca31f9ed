//! Samples delimited text, and takes up the types that its header may give.

use foldhash::HashMap;

use super::evidence::Evidence;
use super::form::Reading;
use super::hints::Hint;
use super::sample::Sample;
use crate::DecodeError;
use crate::delimited::Unlabelled;
use crate::names::typed_name;
use crate::types::ValueType;
use crate::value::Cell;
use crate::window::Window;

impl Sample {
    pub(super) fn see_delimited(
        &mut self,
        mut window: Window,
        part: &str,
        bytes: usize,
    ) -> Result<(), DecodeError> {
        let table = Unlabelled::open(&mut window, &self.options)?;
        if table.width == 0 {
            return Ok(());
        }
        let (places, mut are_strings) = (self.header(&table)?, Vec::new());
        for &place in &places {
            let evidence = &self.columns[place].evidence;
            are_strings.push(evidence.declared() == Some(ValueType::String));
        }
        let mut reading = Reading::new(&self.options, &table.delimiter, "line", part);
        let mut read = 0;
        while read < bytes {
            reading.number = window.line();
            let record = table.next_record(&mut window, |at, text| {
                // Concatenating files leaves their headers among the rows, and `import` skips those.
                let name = table.names.as_ref().map(|names| names[at].as_str());
                if name == Some(text.trim_start_matches('\u{feff}').trim()) {
                    return;
                }
                self.rows += u64::from(at == 0);
                let evidence = &mut self.columns[places[at]].evidence;
                evidence.see(Cell::Text(text.as_bytes()), are_strings[at], &reading);
            })?;
            let Some(length) = record else { break };
            read += length;
        }
        self.last_header = places;
        Ok(())
    }

    /// The place of each cell's column. A part with no header follows the header before it.
    fn header(&mut self, table: &Unlabelled) -> Result<Vec<usize>, DecodeError> {
        let known = self.names();
        // A first row of words passes for a header, but names no column that the last part had.
        let is_known = |name: &String| known.find_loosely(name).is_some();
        let has_header = table.names.iter().flatten().any(is_known);
        if !has_header && self.last_header.len() == table.width {
            return Ok(self.last_header.clone());
        }
        let Some(written) = &table.names else {
            self.names_made_up = true;
            let names = Vec::from_iter((1..=table.width).map(|n| format!("column_{n}")));
            return self.places_of(&Vec::from_iter(names.iter().map(String::as_str)));
        };
        let (names, types): (Vec<_>, Vec<_>) = without_types(written).into_iter().unzip();
        let places = self.places_of(&names)?;
        for (&place, (name, ty)) in places.iter().zip(names.into_iter().zip(types)) {
            declare(&mut self.columns[place].evidence, name, ty);
        }
        // The unnamed first column that pandas and R write.
        if written[0] == "column_1" && written.get(1).is_some_and(|name| name != "column_2") {
            self.columns[places[0]].evidence.hint = Some(Hint::RowNumber);
        }
        Ok(places)
    }
}

/// Each name and its type. A name keeps its type if only that tells it from another.
fn without_types(written: &[String]) -> Vec<(&str, Option<&str>)> {
    let split = |name| typed_name(name).map_or((name, None), |(bare, ty)| (bare, Some(ty)));
    let split = Vec::from_iter(written.iter().map(|name| split(name.as_str())));
    let mut counts = HashMap::<&str, usize>::default();
    for (bare, _) in &split {
        *counts.entry(bare).or_default() += 1;
    }
    let pairs = written.iter().zip(&split);
    let names = pairs.map(|(full, &(bare, ty))| match counts[bare] {
        1 => (bare, ty),
        _ => (full.as_str(), ty),
    });
    names.collect()
}

fn declare(evidence: &mut Evidence, name: &str, written: Option<&str>) {
    let Some(written) = written else {
        return evidence.declare(None);
    };
    let named = Hint::of(name);
    let (ty, hint) = match written.trim_end_matches("_seq") {
        "token" | "str" | "string" if named == Hint::Label => (None, named),
        "token" | "str" | "string" => (Some(ValueType::String), Hint::Id),
        // RecBole has no other type for labels and times, and calls an id a token.
        "float" if named == Hint::Label || named.is_time() => (Some(ValueType::Float64), named),
        "float" if named != Hint::Id => (Some(ValueType::Float64), Hint::Measure),
        "float" | "double" | "float32" | "float64" => (Some(ValueType::Float64), named),
        "date" | "datetime" | "timestamp" => (None, Hint::Date),
        _ => (None, named),
    };
    evidence.declare(ty);
    evidence.hint = Some(hint);
    evidence.is_list |= written.ends_with("_seq");
    evidence.header_type = Some(written.into());
}
