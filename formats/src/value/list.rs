//! Splits a list written in one cell: `a|b`, JSON's `["a", "b"]`, Python's `['a', 'b']`,
//! NumPy's `[1 2]` or PostgreSQL's `{a,b}`.

use super::escapes::unescape;
use super::{Cell, Misfit, trim};

/// Hands each item of `text` to `take`. With `of_strings`, items between separators stay as written.
pub(crate) fn split(
    text: &[u8],
    separator: Option<&str>,
    of_strings: bool,
    mut take: impl FnMut(Cell) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    let trimmed = trim(text);
    if let Some(inside) = inside_brackets(trimmed, separator.unwrap_or("|")) {
        return split_bracketed(inside.trim(), of_strings, take);
    }
    let text = if of_strings {
        std::str::from_utf8(text).map_err(|_| Misfit::NotText)?
    } else {
        trimmed
    };
    if text.is_empty() {
        return Ok(());
    }
    let separator = separator.unwrap_or_else(|| {
        // Numbers hold none of these, so whichever is there must be the separator.
        let shown = ["|", ";", ",", " "]
            .into_iter()
            .find(|candidate| text.contains(candidate));
        shown.filter(|_| !of_strings).unwrap_or("|")
    });
    text.split(separator)
        .filter(|item| separator != " " || !item.is_empty())
        .try_for_each(|item| take(Cell::Text(item.as_bytes())))
}

pub(crate) fn inside_brackets<'a>(text: &'a str, separator: &str) -> Option<&'a str> {
    let between = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    // `[new]|[sale]` is two items.
    let is_one = |inside: &&str| {
        inside.starts_with(['"', '\'']) || !inside.contains(&format!("]{separator}"))
    };
    between('[', ']')
        .filter(is_one)
        .or_else(|| between('{', '}'))
}

fn split_bracketed(
    mut rest: &str,
    of_strings: bool,
    mut take: impl FnMut(Cell) -> Result<(), Misfit>,
) -> Result<(), Misfit> {
    let by_spaces = !rest.contains(',') && (!of_strings || rest.starts_with('\''));
    let ends_item = |c: char| c == ',' || (by_spaces && c.is_whitespace());
    let mut unescaped = Vec::new();
    while let Some(&first) = rest.as_bytes().first() {
        let length = if first == b'"' || first == b'\'' {
            let close = closing_quote(rest.as_bytes(), first).ok_or(Misfit::NotAList)?;
            let inside = rest[1..close].replace("\\'", "'");
            let inside = if first == b'"' {
                &rest[1..close]
            } else {
                &inside
            };
            unescape(inside.as_bytes(), &mut unescaped).map_err(|_| Misfit::NotAList)?;
            take(Cell::Text(&unescaped))?;
            close + 1
        } else if first == b'[' || first == b'{' {
            return Err(Misfit::NotAList);
        } else {
            let length = rest.find(ends_item).unwrap_or(rest.len());
            let item = rest[..length].trim_end();
            let is_null = matches!(item, "null" | "NULL" | "None");
            take(if is_null {
                Cell::Null
            } else {
                Cell::Text(item.as_bytes())
            })?;
            length
        };
        rest = rest[length..].trim_start();
        match rest.strip_prefix(',') {
            Some(after) => rest = after.trim_start(),
            None if by_spaces || rest.is_empty() => {}
            None => return Err(Misfit::NotAList),
        }
    }
    Ok(())
}

fn closing_quote(text: &[u8], quote: u8) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != quote {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at)
}
