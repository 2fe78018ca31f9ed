//! Strings. Places and lengths count characters, from 1.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::{Call, Function, index_of, slice_of};
use crate::sql::kernel::{Computed, Row};
use crate::sql::like::lower;
use crate::sql::types::SqlType::{Bool, Int32, Int64, List, Text};
use crate::sql::typing::Built;
use crate::sql::vector::{Value, check_text_size};
use crate::types::Kind;

pub(super) const FUNCTIONS: &[Function] = &[
    ("lower lcase", |call| {
        map(call, |text| text.chars().map(lower).collect())
    }),
    ("upper ucase", |call| {
        map(call, |text| text.chars().map(upper).collect())
    }),
    ("reverse", |call| {
        map(call, |text| text.graphemes(true).rev().collect())
    }),
    ("nfc_normalize", |call| {
        map(call, |text| text.nfc().collect())
    }),
    ("strip_accents", |call| {
        map(call, |text| {
            text.nfd()
                .filter(|&c| !is_combining_mark(c))
                .nfc()
                .collect()
        })
    }),
    ("trim", |call| trim(call, true, true)),
    ("ltrim", |call| trim(call, true, false)),
    ("rtrim", |call| trim(call, false, true)),
    ("lpad", |call| pad(call, true)),
    ("rpad", |call| pad(call, false)),
    ("substring substr", |call| {
        call.taking(2, &[Text, Int64, Int64])?
            .giving(Text, substring)
    }),
    ("left", |call| {
        call.taking(2, &[Text, Int64])?.giving(Text, |row| {
            let count = row.exact(1);
            Ok(characters(row.text(0), |len| {
                slice_of(len, 1, count - i128::from(count < 0))
            }))
        })
    }),
    ("right", |call| {
        call.taking(2, &[Text, Int64])?.giving(Text, |row| {
            Ok(characters(row.text(0), |len| match row.exact(1) {
                0 => 0..0,
                count => slice_of(len, i128::from(count < 0) - count, -1),
            }))
        })
    }),
    ("starts_with prefix", |call| {
        test(call, |text, part| text.starts_with(part))
    }),
    ("ends_with suffix", |call| {
        test(call, |text, part| text.ends_with(part))
    }),
    ("strpos instr", |call| {
        call.taking(2, &[Text, Text])?.giving(Int64, |row| {
            let (text, found) = (row.text(0), row.text(0).find(row.text(1)));
            Ok(found.map_or(0, |at| text[..at].chars().count() + 1).into())
        })
    }),
    ("strlen", |call| {
        call.taking(1, &[Text])?
            .giving(Int64, |row| Ok(row.text(0).len().into()))
    }),
    ("ascii", |call| {
        call.taking(1, &[Text])?.giving(Int32, |row| {
            Ok(row
                .text(0)
                .chars()
                .next()
                .map_or(0, |first| first as usize)
                .into())
        })
    }),
    ("chr", |call| {
        call.taking(1, &[Int64])?.giving(Text, |row| {
            let code = u32::try_from(row.exact(0)).ok();
            Ok(code.and_then(char::from_u32).map(String::from).into())
        })
    }),
    ("replace", |call| {
        call.taking(3, &[Text; 3])?.giving(Text, replace)
    }),
    ("translate", |call| {
        call.taking(3, &[Text; 3])?.giving(Text, translate)
    }),
    ("repeat", |call| {
        call.taking(2, &[Text, Int64])?.giving(Text, |row| {
            let times = row.exact(1).max(0) as usize;
            check_text_size(row.text(0).len().saturating_mul(times))?;
            Ok(row.text(0).repeat(times).into())
        })
    }),
    ("concat_ws", |call| {
        (call.counted(2, usize::MAX)?.cast_to_texts()?).giving_with_nulls(Text, |row| {
            match row.is_null(0) {
                true => Ok(Value::Null),
                false => join((1..row.count()).map(|i| row.value(i)), row.text(0)),
            }
        })
    }),
    ("string_split str_split split string_to_array", |call| {
        call.taking(2, &[Text, Text])?
            .giving_with_nulls(List(Kind::Text), |row| {
                Ok(match (row.is_null(0), row.is_null(1)) {
                    (true, _) => Value::Null,
                    (_, true) => Value::List(vec![row.value(0)]),
                    _ => split(row.text(0), row.text(1)).into_iter().collect(),
                })
            })
    }),
    ("split_part", |call| {
        call.taking(3, &[Text, Text, Int64])?.giving(Text, |row| {
            let parts = split(row.text(0), row.text(1));
            Ok(index_of(parts.len(), row.exact(2))
                .map_or("", |index| parts[index])
                .into())
        })
    }),
];

impl Call<'_> {
    fn cast_to_texts(self) -> Result<Self, String> {
        self.casting(|_, argument| argument.cast_as_asked(Text))
    }
}

pub(super) fn concat(call: Call, skips_nulls: bool) -> Built {
    fn all(row: Row<'_>) -> Computed<'_> {
        join((0..row.count()).map(|argument| row.value(argument)), "")
    }
    match skips_nulls {
        true => call.cast_to_texts()?.giving_with_nulls(Text, all),
        false => call.cast_to_texts()?.giving(Text, all),
    }
}

pub(super) fn contains(call: Call) -> Built {
    test(call, |text, part| text.contains(part))
}

pub(super) fn character(call: Call) -> Built {
    call.taking(2, &[Text, Int64])?.giving(Text, |row| {
        Ok(characters(row.text(0), |len| {
            slice_of(len, row.exact(1), row.exact(1))
        }))
    })
}

pub(super) fn slice(call: Call) -> Built {
    call.taking(3, &[Text, Int64, Int64])?.giving(Text, |row| {
        Ok(characters(row.text(0), |len| {
            slice_of(len, row.exact(1), row.exact(2))
        }))
    })
}

/// Leaves out the nulls.
pub(super) fn join<'a>(parts: impl Iterator<Item = Value<'a>>, separator: &str) -> Computed<'a> {
    let (mut joined, mut before) = (String::new(), "");
    for part in parts {
        if let Value::Text(part) = part {
            joined.extend([std::mem::replace(&mut before, separator), &part]);
            check_text_size(joined.len())?;
        }
    }
    Ok(joined.into())
}

fn map(call: Call, change: fn(&str) -> String) -> Built {
    call.taking(1, &[Text])?
        .giving(Text, move |row| Ok(change(row.text(0)).into()))
}

fn test(call: Call, holds: fn(&str, &str) -> bool) -> Built {
    (call.taking(2, &[Text, Text])?)
        .giving(Bool, move |row| Ok(holds(row.text(0), row.text(1)).into()))
}

/// One character for one, as in DuckDB: `ß` does not become `SS`.
fn upper(character: char) -> char {
    let mut capitals = character.to_uppercase();
    match (capitals.next(), capitals.next()) {
        (Some(capital), None) => capital,
        _ if character == 'ß' => 'ẞ',
        _ => character,
    }
}

/// Those that `choose` picks, given how many there are.
fn characters(text: &str, choose: impl Fn(usize) -> Range<usize>) -> Value<'_> {
    if text.is_ascii() {
        return text[choose(text.len())].into();
    }
    let Range { start, end } = choose(text.chars().count());
    let offset = |place| {
        text.char_indices()
            .nth(place)
            .map_or(text.len(), |(at, _)| at)
    };
    text[offset(start)..offset(end)].into()
}

/// A negative length takes the characters before the place.
fn substring(row: Row<'_>) -> Computed<'_> {
    Ok(characters(row.text(0), |len| {
        let (len, place) = (len as i128, row.exact(1));
        let start = if place < 0 { len + place } else { place - 1 };
        let end = if row.count() == 3 {
            start + row.exact(2)
        } else {
            len.max(start)
        };
        start.min(end).clamp(0, len) as usize..start.max(end).clamp(0, len) as usize
    }))
}

fn trim(call: Call, at_start: bool, at_end: bool) -> Built {
    call.taking(1, &[Text, Text])?.giving(Text, move |row| {
        let unwanted = (row.count() == 2).then(|| row.text(1));
        let is_unwanted = |c: char| match unwanted {
            Some(unwanted) => unwanted.contains(c),
            // Spaces of any width, but no tabs or ends of lines.
            None => c.is_whitespace() && !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}'),
        };
        let text = row.text(0);
        let text = if at_start {
            text.trim_start_matches(is_unwanted)
        } else {
            text
        };
        Ok(if at_end {
            text.trim_end_matches(is_unwanted)
        } else {
            text
        }
        .into())
    })
}

fn pad(call: Call, at_start: bool) -> Built {
    call.taking(3, &[Text, Int64, Text])?
        .giving(Text, move |row| {
            let (text, width, filler) = (row.text(0), row.exact(1).max(0) as usize, row.text(2));
            check_text_size(width)?;
            let padding = filler
                .chars()
                .cycle()
                .take(width.saturating_sub(text.chars().count()));
            Ok(match text.chars().count() {
                len if len >= width => characters(text, |_| 0..width),
                _ if filler.is_empty() => Value::Null,
                _ if at_start => String::from_iter(padding.chain(text.chars())).into(),
                _ => String::from_iter(text.chars().chain(padding)).into(),
            })
        })
}

fn replace(row: Row<'_>) -> Computed<'_> {
    match row.text(1) {
        "" => Ok(row.value(0)),
        old => join(row.text(0).split(old).map(Value::from), row.text(2)),
    }
}

fn translate(row: Row<'_>) -> Computed<'_> {
    let (old, new) = (row.text(1), row.text(2));
    let translate = |c| match old.chars().position(|old| old == c) {
        Some(place) => new.chars().nth(place),
        None => Some(c),
    };
    Ok(String::from_iter(row.text(0).chars().filter_map(translate)).into())
}

fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    match separator {
        "" => text.split_inclusive(|_| true).collect(),
        _ => text.split(separator).collect(),
    }
}
