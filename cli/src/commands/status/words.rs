//! Figures and names as people read them. The status page uses the same words.

use headrace_master::{BacklogUnit, Bottleneck, Stage};
use indicatif::HumanCount;

/// Text from users, with the characters that would command a terminal or reorder a line spelled out.
pub fn visible(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        let steers_layout = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if character.is_control() || steers_layout {
            shown.extend(character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn duration(seconds: f64) -> String {
    let larger_units = [(86_400.0, "d"), (3_600.0, "h"), (60.0, "min")];
    let fitting = larger_units.iter().find(|(size, _)| seconds >= 2.0 * size);
    let (size, unit) = fitting.unwrap_or(&(1.0, "s"));
    let amount = seconds.max(0.0) / size;
    let scale = match amount {
        ..1.0 => 100.0,
        ..10.0 => 10.0,
        _ => 1.0,
    };
    format!("{} {unit}", (amount * scale).round() / scale)
}

pub fn counted(count: u64, plural: &str) -> String {
    match count {
        1 => format!("1 {}", plural.trim_end_matches('s')),
        _ => format!("{} {plural}", HumanCount(count)),
    }
}

pub fn backlog(count: u64, unit: BacklogUnit) -> String {
    match unit {
        BacklogUnit::Rows => counted(count, "rows"),
        BacklogUnit::Splits => counted(count, "splits"),
    }
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        ..10.0 => ((per_second * 10.0).round() / 10.0).to_string(),
        _ => HumanCount(per_second.round() as u64).to_string(),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn place(stage: Stage) -> &'static str {
    match stage {
        Stage::Spool => "in the spool",
        Stage::Kafka => "in Kafka",
        Stage::Join => "in the join",
        Stage::Table => "at the table",
        Stage::Workers => "at the workers",
        Stage::Trainer => "at the trainer",
    }
}

pub fn bottleneck(cause: Bottleneck) -> &'static str {
    match cause {
        Bottleneck::NoNewData => "no new data",
        Bottleneck::Storage => "storage",
        Bottleneck::WorkerCpu => "worker CPU",
        Bottleneck::Network => "network",
        Bottleneck::Trainer => "the trainer",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_command_a_terminal() {
        let name = "a\x1b[2J\u{9b}\r\n\u{202e}é 表";
        assert_eq!(visible(name), r"a\u{1b}[2J\u{9b}\u{d}\u{a}\u{202e}é 表");
    }

    #[test]
    fn durations_keep_two_figures_in_the_unit_that_suits() {
        let seconds = [-1.0, 0.254, 5.0, 7.26, 119.0, 150.0, 7_200.0, 864_000.0];
        let written = [
            "0 s", "0.25 s", "5 s", "7.3 s", "119 s", "2.5 min", "2 h", "10 d",
        ];
        assert_eq!(seconds.map(duration), written);
    }
}
