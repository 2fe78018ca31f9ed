//! Splits a list written in one cell: `a|b`, Hive's items between Ctrl-Bs, JSON's `["a", "b"]`,
//! PostgreSQL's `{a,b}`, or what Python, NumPy, Scala or R prints for one.

use super::escapes::unescape_python;
use super::number::Exact;
use super::{Cell, Misfit, trim};

const HIVE_SEPARATOR: &str = "\u{2}";

/// Hands each item of `text` to `take`. With `of_strings`, items between separators stay as written.
pub(crate) fn split(
    text: &[u8],
    separator: Option<&str>,
    of_strings: bool,
    mut take: impl FnMut(Cell) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    let trimmed = trim(text);
    if let Some(inside) = inside_brackets(trimmed, separator.unwrap_or("|")) {
        return split_bracketed(inside.trim(), separator, of_strings, take);
    }
    let text = if of_strings {
        std::str::from_utf8(text).map_err(|_| Misfit::NotText)?
    } else {
        trimmed
    };
    if text.is_empty() {
        return Ok(());
    }
    let separator = match separator {
        _ if text.contains(HIVE_SEPARATOR) => HIVE_SEPARATOR,
        Some(separator) => separator,
        None if of_strings => "|",
        // Numbers hold none of these, so whichever is there must be the separator.
        None => (["|", ";", ",", " "].into_iter())
            .find(|candidate| text.contains(candidate))
            .unwrap_or("|"),
    };
    text.split(separator)
        .filter(|item| separator != " " || !item.is_empty())
        .try_for_each(|item| take(Cell::Text(item.as_bytes())))
}

/// Whether `text` has a notation that only a list has, as opposed to a separator such as `|`.
pub(crate) fn is_written_as_list(text: &str) -> bool {
    text.contains(HIVE_SEPARATOR) || inside_brackets(text.trim(), "|").is_some()
}

/// The items of a list that has brackets of some kind around it.
pub(crate) fn inside_brackets<'a>(text: &'a str, separator: &str) -> Option<&'a str> {
    let between = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    // `[new]|[sale]` is two items.
    let is_one = |inside: &&str| is_quoted(inside) || !inside.contains(&format!("]{separator}"));
    match text.as_bytes().last()? {
        b']' => between('[', ']').filter(is_one),
        b'}' => between('{', '}'),
        b')' if !text.contains(&format!("){separator}(")) => inside_call(&text[..text.len() - 1]),
        _ => None,
    }
}

/// `text` is a tuple, or a call such as `array([1, 2], dtype=int32)`, less its last bracket.
fn inside_call(text: &str) -> Option<&str> {
    let (name, inside) = text.split_once('(')?;
    // `(no genres listed)` and `(1995)` are words in brackets.
    let has_literals = || {
        let mut items = inside.split(',').map(str::trim);
        let is_literal = |item| matches!(item, "" | "None") || is_number(item);
        inside.is_empty()
            || (is_quoted(inside) && inside.trim_end_matches([',', ' ']).len() > 1)
            || inside.starts_with("np.")
            || (inside.contains(',') && items.all(is_literal))
    };
    match name {
        "array" | "np.array" | "tensor" => Some(inside.strip_prefix('[')?.rsplit_once(']')?.0),
        "WrappedArray" | "ArraySeq" | "ArrayBuffer" => Some(inside),
        "set" => inside.is_empty().then_some(inside),
        "c" => (has_literals() || is_number(inside)).then_some(inside),
        // One quoted item needs its comma to be a tuple, and so does an aside such as `("live")`.
        "" => (has_literals() && (inside.is_empty() || inside.contains(','))).then_some(inside),
        _ => None,
    }
}

fn split_bracketed(
    mut rest: &str,
    separator: Option<&str>,
    of_strings: bool,
    mut take: impl FnMut(Cell) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    let has_quotes = of_strings && rest.contains(['\'', '"']);
    let by_spaces = match rest.contains(',') {
        // NumPy puts only spaces between strings, and those may hold commas.
        true => has_quotes && has_spaces_between_strings(rest),
        false if !of_strings || is_quoted(rest) => true,
        false => separator == Some(" ") || is_numpy_row(rest),
    };
    let ends_item = |c: char| c == ',' || (by_spaces && c.is_whitespace());
    let mut words = rest.split([',', ' ', '\n']);
    let is_python =
        (words.find(|word| !matches!(*word, "" | "nan" | "None" | "<NA>"))).is_some_and(is_quoted);
    let mut unescaped = Vec::new();
    while !rest.is_empty() {
        let call = numpy_scalar(rest);
        rest = call.unwrap_or(rest);
        if is_quoted(rest) && (is_python || !rest.starts_with(['u', 'b'])) {
            let (inside, after) = quoted(rest).ok_or(Misfit::NotAList)?;
            // It is a dict.
            if after.starts_with(':') {
                return Err(Misfit::NotAList);
            }
            // In bytes, `\xc3` is part of a character and not the character of that number.
            if rest.starts_with('b') && inside.contains("\\x") {
                return Err(Misfit::NotText);
            }
            unescape_python(inside.as_bytes(), &mut unescaped).map_err(|_| Misfit::NotAList)?;
            take(Cell::Text(&unescaped))?;
            rest = after;
        } else if rest.starts_with(['[', '{']) || rest.starts_with("array(") {
            return Err(Misfit::NotAList);
        } else {
            let end = rest.find(|c| ends_item(c) || (call.is_some() && c == ')'));
            let (item, after) = rest.split_at(end.unwrap_or(rest.len()));
            take(match item.trim_end() {
                "null" | "NULL" | "None" => Cell::Null,
                "nan" | "<NA>" if of_strings && is_python => Cell::Null,
                "..." if is_python || by_spaces || !of_strings => return Err(Misfit::Abridged),
                item => Cell::Text(item.as_bytes()),
            })?;
            rest = after;
        }
        if call.is_some() {
            rest = rest.strip_prefix(')').ok_or(Misfit::NotAList)?;
        }
        rest = rest.trim_start();
        match rest.strip_prefix(',') {
            Some(after) => rest = after.trim_start(),
            None if by_spaces || rest.is_empty() => {}
            None => return Err(Misfit::NotAList),
        }
    }
    Ok(())
}

fn is_number(text: &str) -> bool {
    Exact::parse(text).is_ok()
}

/// `[ 98 117]` and `[None 'a']` have several items, whereas `[New York]` has one.
fn is_numpy_row(inside: &str) -> bool {
    let is_bare_value = |word: &&str| {
        is_number(word) || matches!(*word, "..." | "nan" | "None" | "<NA>" | "True" | "False")
    };
    let mut words = inside.split_whitespace().skip_while(is_bare_value);
    words.next().is_none_or(is_quoted)
}

/// Whether it is all strings and nulls, with spaces and no commas between them.
fn has_spaces_between_strings(mut rest: &str) -> bool {
    while !rest.is_empty() {
        let mut bare = ["None", "nan", "<NA>", "..."].into_iter();
        let after = quoted(rest).map(|(_, after)| after);
        match after.or_else(|| bare.find_map(|word| rest.strip_prefix(word))) {
            Some(after) if after.is_empty() || after.starts_with(char::is_whitespace) => {
                rest = after.trim_start();
            }
            _ => return false,
        }
    }
    true
}

/// What follows `np.int64(`, which NumPy 2 prints for each of its values in a Python list.
fn numpy_scalar(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("np.")?;
    (rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_')).strip_prefix('(')
}

/// Python marks some strings with `u` or `b`.
fn is_quoted(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'"' | b'\'', ..] | [b'u' | b'b', b'\'', ..]
    )
}

/// The inside of the string that `text` starts with, and what follows it.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = Some(text).filter(|text| is_quoted(text))?;
    let text = text.strip_prefix(['u', 'b']).unwrap_or(text);
    let (bytes, mut at) = (text.as_bytes(), 1);
    while *bytes.get(at)? != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some((&text[1..at], &text[at + 1..]))
}
