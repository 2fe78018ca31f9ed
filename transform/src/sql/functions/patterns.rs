//! Regular expressions in RE2's syntax, as DuckDB has them. No pattern takes exponential time.

use regex::{Captures, Regex, RegexBuilder};

use super::{Call, Function};
use crate::sql::types::SqlType::{Bool, Int64, List, Text};
use crate::sql::typing::Built;
use crate::sql::vector::{Value, check_text_size};
use crate::types::Kind;

pub(super) const FUNCTIONS: &[Function] = &[
    ("regexp_matches", |call| test(call, false)),
    ("regexp_full_match", |call| test(call, true)),
    ("regexp_extract", extract),
    ("regexp_extract_all", extract_all),
    ("regexp_replace", replace),
    (
        "regexp_split_to_array string_split_regex str_split_regex",
        split,
    ),
];

struct Pattern {
    regex: Regex,
    replaces_all: bool,
}

impl Call<'_> {
    /// Compiles the second argument, with the options in argument `options_at`.
    fn pattern(&self, options_at: usize, is_whole: bool) -> Result<Pattern, String> {
        let written = self.quoted(1, "its pattern")?;
        let options = match self.arguments.len() > options_at {
            true => self.quoted(options_at, "its options")?,
            false => String::new(),
        };
        let may_be_global = self.name == "regexp_replace";
        let is_known = |option| "cilmnps".contains(option) || (option == 'g' && may_be_global);
        if let Some(unknown) = options.chars().find(|&option| !is_known(option)) {
            return Err(format!("`{}` has no option '{unknown}'", self.name));
        }
        let last_of = |letters: &str| options.chars().rfind(|&option| letters.contains(option));
        let compile = |pattern: &str| {
            let built = RegexBuilder::new(pattern)
                .case_insensitive(last_of("ci") == Some('i'))
                .dot_matches_new_line(last_of("mnps") == Some('s'))
                .build();
            built.map_err(|error| {
                let error = error.to_string();
                let cause = error
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ");
                format!("'{written}' is not a valid pattern: {cause}")
            })
        };
        let pattern = match options.contains('l') {
            true => regex::escape(&written),
            false => from_re2(&written),
        };
        // Compiled alone first, so that a stray `)` cannot pair with the group put round it.
        let mut regex = compile(&pattern)?;
        if is_whole {
            regex = compile(&format!(r"\A(?:{pattern})\z"))?;
        }
        let replaces_all = options.contains('g');
        Ok(Pattern {
            regex,
            replaces_all,
        })
    }

    fn group(&self, regex: &Regex) -> Result<usize, String> {
        if self.arguments.len() < 3 {
            return Ok(0);
        }
        let group = usize::try_from(self.whole_number(2, "its group")?).unwrap_or(usize::MAX);
        check_group(group, regex).map(|()| group)
    }
}

fn check_group(group: usize, regex: &Regex) -> Result<(), String> {
    match regex.captures_len() {
        count if group < count => Ok(()),
        count => Err(format!(
            "the pattern has no such group, only 0 to {}; put parentheses round the part that you want",
            count - 1
        )),
    }
}

/// In RE2, `\d`, `\s`, `\w` and `\b` know only ASCII, and classes neither nest nor intersect.
fn from_re2(pattern: &str) -> String {
    let (mut out, mut rest, mut is_in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' if is_in_class && rest.starts_with("[:") => {
                rest.find(":]").map_or(1, |end| end + 2)
            }
            // A `]` that comes first in a class is a member of it.
            '[' if !is_in_class => (["[^]", "[]", "["].iter())
                .find(|opening| rest.starts_with(**opening))
                .map_or(1, |opening| opening.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        out.push_str(match token {
            r"\d" => "[0-9]",
            r"\D" => "[^0-9]",
            r"\s" => r"[\t\n\f\r ]",
            r"\S" => r"[^\t\n\f\r ]",
            r"\w" => "[0-9A-Za-z_]",
            r"\W" => "[^0-9A-Za-z_]",
            r"\b" => r"(?-u:\b)",
            r"\B" => r"(?-u:\B)",
            r"\<" => "<",
            r"\>" => ">",
            "[" if is_in_class => r"\[",
            "-" if out.ends_with('-') => r"\-",
            "&" => r"\&",
            "~" => r"\~",
            other => other,
        });
        is_in_class = first != ']' && (is_in_class || first == '[');
    }
    out
}

fn test(call: Call, is_whole: bool) -> Built {
    let call = call.taking(2, &[Text; 3])?;
    let regex = call.pattern(2, is_whole)?.regex;
    call.keeping(0)
        .giving(Bool, move |row| Ok(regex.is_match(row.text(0)).into()))
}

fn extract(call: Call) -> Built {
    let call = call.taking(2, &[Text, Text, Int64, Text])?;
    let regex = call.pattern(3, false)?.regex;
    let group = call.group(&regex)?;
    call.keeping(0).giving(Text, move |row| {
        let found = match group {
            0 => regex.find(row.text(0)),
            _ => regex
                .captures(row.text(0))
                .and_then(|groups| groups.get(group)),
        };
        Ok(found.map_or("", |found| found.as_str()).into())
    })
}

fn extract_all(call: Call) -> Built {
    let call = call.taking(2, &[Text, Text, Int64, Text])?;
    let regex = call.pattern(3, false)?.regex;
    let group = call.group(&regex)?;
    call.keeping(0).giving(List(Kind::Text), move |row| {
        // Unlike `captures_iter`, DuckDB counts an empty match straight after another match.
        let (text, mut from, mut found) = (row.text(0), 0, Vec::new());
        while let Some(groups) = regex.captures_at(text, from) {
            found.push(groups.get(group).map(|part| part.as_str()).into());
            from = match groups.get_match() {
                whole if !whole.is_empty() => whole.end(),
                whole if whole.end() == text.len() => break,
                whole => text.ceil_char_boundary(whole.end() + 1),
            };
        }
        Ok(Value::List(found))
    })
}

fn replace(call: Call) -> Built {
    let call = call.taking(3, &[Text; 4])?;
    let Pattern {
        regex,
        replaces_all,
    } = call.pattern(3, false)?;
    let template = template(&call.quoted(2, "its replacement")?, &regex)?;
    call.keeping(0).giving(Text, move |row| {
        let (mut added, mut fits) = (0, Ok(()));
        let expand = |groups: &Captures| {
            let mut replacement = String::new();
            if fits.is_ok() {
                groups.expand(&template, &mut replacement);
                added += replacement.len();
                fits = check_text_size(added);
            }
            replacement
        };
        let replaced = regex.replacen(row.text(0), usize::from(!replaces_all), expand);
        fits.map(|()| Value::Text(replaced))
    })
}

/// RE2 writes a group as `\1`, and the `regex` crate as `${1}`.
fn template(replacement: &str, regex: &Regex) -> Result<String, String> {
    let (mut template, mut characters) = (String::new(), replacement.chars());
    while let Some(character) = characters.next() {
        match (
            character,
            (character == '\\').then(|| characters.next()).flatten(),
        ) {
            ('$', _) => template.push_str("$$"),
            (_, Some(digit @ '0'..='9')) => {
                check_group(digit as usize - '0' as usize, regex)?;
                template.extend(['$', '{', digit, '}']);
            }
            ('\\', after) if after != Some('\\') => {
                return Err(r"in a replacement, write a group as \1 and a backslash as \\".into());
            }
            _ => template.push(character),
        }
    }
    Ok(template)
}

fn split(call: Call) -> Built {
    let call = call.taking(2, &[Text; 3])?;
    let regex = call.pattern(2, false)?.regex;
    call.keeping(0).giving(List(Kind::Text), move |row| {
        let (text, mut from, mut parts) = (row.text(0), 0, Vec::new());
        while let Some(found) = regex.find_at(text, from).filter(|_| from < text.len()) {
            // An empty match where a part starts splits off one character.
            let (end, next) = match text.ceil_char_boundary(from + 1) {
                _ if found.end() > from => (found.start(), found.end()),
                one if one == text.len() => break,
                one => (one, one),
            };
            parts.push(&text[from..end]);
            from = next;
        }
        Ok(parts.into_iter().chain([&text[from..]]).collect())
    })
}
