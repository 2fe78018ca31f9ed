//! Figures and names as people read them. The status page uses the same words.

pub use headrace_master::words::{batch_wait, counted, duration, percent};
use headrace_master::{BacklogUnit, Bottleneck};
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

pub fn bottleneck(cause: Bottleneck) -> &'static str {
    match cause {
        Bottleneck::NoNewData => "no new data",
        Bottleneck::Storage => "storage",
        Bottleneck::WorkerCpu => "worker CPU",
        Bottleneck::Network => "network",
        Bottleneck::Trainer => "the trainer",
        Bottleneck::Derive => "the deriver",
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
}
