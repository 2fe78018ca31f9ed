//! `LIKE` patterns, matched without recursion in time bounded by pattern length × text length.

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    parts: Vec<PatternPart>,
    ignores_case: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PatternPart {
    Byte(u8),
    AnyCharacter,
    AnyRun,
}

pub(super) fn starts_character(utf8: u8) -> bool {
    utf8 & 0xC0 != 0x80
}

/// One character for one, so that `_` still counts characters.
pub(super) fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

impl Pattern {
    pub fn new(pattern: &str, escape: Option<char>, ignores_case: bool) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let literal = match character {
                _ if Some(character) == escape => characters
                    .next()
                    .ok_or("the pattern ends with its escape character; double it or remove it")?,
                '%' | '_' => {
                    parts.push(if character == '%' {
                        PatternPart::AnyRun
                    } else {
                        PatternPart::AnyCharacter
                    });
                    continue;
                }
                _ => character,
            };
            let literal = if ignores_case {
                lower(literal)
            } else {
                literal
            };
            parts.extend(
                literal
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .map(PatternPart::Byte),
            );
        }
        Ok(Self {
            parts,
            ignores_case,
        })
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        if self.ignores_case {
            let lowered: String = String::from_utf8_lossy(text).chars().map(lower).collect();
            return self.matches_exactly(lowered.as_bytes());
        }
        self.matches_exactly(text)
    }

    /// On a mismatch, only the latest `%` need take one more character.
    fn matches_exactly(&self, text: &[u8]) -> bool {
        let after = |at: usize| {
            (at + 1..text.len())
                .find(|&i| starts_character(text[i]))
                .unwrap_or(text.len())
        };
        let (mut part, mut at, mut retry) = (0, 0, None);
        while at < text.len() {
            (part, at) = match (self.parts.get(part), retry) {
                (Some(PatternPart::AnyRun), _) => {
                    retry = Some((part + 1, at));
                    (part + 1, at)
                }
                (Some(PatternPart::AnyCharacter), _) => (part + 1, after(at)),
                (Some(&PatternPart::Byte(byte)), _) if byte == text[at] => (part + 1, at + 1),
                (_, Some((resume, from))) => *retry.insert((resume, after(from))),
                (_, None) => return false,
            };
        }
        self.parts[part..]
            .iter()
            .all(|&part| part == PatternPart::AnyRun)
    }
}
