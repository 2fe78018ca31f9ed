//! Figures and names as people read them. The status page uses the same words.

use crate::PipelineStage;

pub fn duration(seconds: f64) -> String {
    let (amount, unit) = in_unit(seconds);
    let scale = match amount {
        ..1.0 => 100.0,
        ..10.0 => 10.0,
        _ => 1.0,
    };
    format!("{} {unit}", (amount * scale).round() / scale)
}

/// In whole units, for a headline that should not change at every glance.
pub(crate) fn rough_duration(seconds: f64) -> String {
    match in_unit(seconds) {
        (amount @ 1.0.., unit) => format!("{} {unit}", amount.floor()),
        _ => duration(seconds),
    }
}

fn in_unit(seconds: f64) -> (f64, &'static str) {
    let larger_units = [(86_400.0, "d"), (3_600.0, "h"), (60.0, "min")];
    let fitting = larger_units.iter().find(|(size, _)| seconds >= 2.0 * size);
    let (size, unit) = fitting.unwrap_or(&(1.0, "s"));
    (seconds.max(0.0) / size, unit)
}

pub fn counted(count: u64, plural: &str) -> String {
    if count == 1 {
        return format!("1 {}", plural.trim_end_matches('s'));
    }
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {plural}")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Such as "a, b and c", or "a, b, c and 4 more".
pub(crate) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    match Vec::from_iter(names).as_slice() {
        [] => String::new(),
        [only] => (*only).to_owned(),
        [first @ .., last] if first.len() <= 3 => format!("{} and {last}", first.join(", ")),
        all => format!("{} and {} more", all[..3].join(", "), all.len() - 3),
    }
}

/// Such as "15 rows have waited 3 min for a full batch".
pub fn batch_wait(rows: u64, seconds: f64) -> String {
    let have = if rows == 1 { "has" } else { "have" };
    let (rows, time) = (counted(rows, "rows"), rough_duration(seconds));
    format!("{rows} {have} waited {time} for a full batch")
}

pub(crate) fn place(stage: PipelineStage) -> &'static str {
    match stage {
        PipelineStage::Spool => "in the spool",
        PipelineStage::Kafka => "in Kafka",
        PipelineStage::Join => "in the join",
        PipelineStage::Table => "at the table",
        PipelineStage::Derive => "at the deriver",
        PipelineStage::Workers => "at the workers",
        PipelineStage::Trainer => "at the trainer",
        PipelineStage::Model => "at the server",
    }
}

/// A flag and a user's text, safe to paste into a shell. It holds no backtick, since those mark the
/// commands in a remedy.
pub fn flag(name: &str, value: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let quoted = match !value.is_empty() && value.chars().all(is_plain) {
        true => value.to_owned(),
        false => format!("'{}'", value.replace('\'', r"'\''")).replace('`', r"'$'\x60''"),
    };
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("{name}{separator}{quoted}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_two_figures_in_the_unit_that_suits() {
        let seconds = [-1.0, 0.254, 5.0, 7.26, 119.0, 150.0, 7_200.0, 864_000.0];
        let written = [
            "0 s", "0.25 s", "5 s", "7.3 s", "119 s", "2.5 min", "2 h", "10 d",
        ];
        assert_eq!(seconds.map(duration), written);
        assert_eq!([0.25, 280.0].map(rough_duration), ["0.25 s", "4 min"]);
    }

    #[test]
    fn counts_are_grouped_in_thousands() {
        let written = [1, 999, 1_000, 12_345_678].map(|count| counted(count, "rows"));
        assert_eq!(
            written,
            ["1 row", "999 rows", "1,000 rows", "12,345,678 rows"]
        );
    }

    #[test]
    fn a_name_stays_one_word_in_a_shell() {
        for name in ["ctr", "a b", "it's", "`id`", "$(id);\"", "é\\"] {
            let words = flag("--job", name);
            assert!(!words.contains('`'));
            let mut shell = std::process::Command::new("bash");
            let printed = shell.args(["-c", &format!("printf '<%s>' {words}")]);
            let printed = String::from_utf8(printed.output().unwrap().stdout).unwrap();
            assert_eq!(printed, format!("<--job><{name}>"));
        }
        assert_eq!(flag("--job", "-x"), "--job=-x");
    }
}
