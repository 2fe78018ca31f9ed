//! Recognises text that is neither delimited nor JSON, though its lines would pass for rows.

use super::Foreign::{self, Data, SideFile};

/// `text` is the start of a file, or with `is_whole` all of it.
pub(super) fn foreign(text: &str, is_whole: bool) -> Option<Foreign> {
    let text = text.trim_start();
    // The last line may be cut anywhere, so it counts only up to its last whole word.
    let whole = match text.rfind('\n').or_else(|| text.rfind(' ')) {
        Some(end) if !is_whole => &text[..end],
        _ => text,
    };
    let lines = whole.split(['\n', '\r']).map(str::trim);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    let starts = |opening: &str| starts_in_any_case(text, opening);
    let has_line = |opening: &str| lines.iter().any(|line| starts_in_any_case(line, opening));
    let first = lines.first().copied().unwrap_or_default();
    Some(if starts("<!doctype html") || starts("<html") {
        SideFile("an HTML page")
    } else if starts("#!/") {
        SideFile("a script")
    } else if starts("<?xml")
        || (is_markup(first, text) && lines.get(1).is_none_or(|line| line.contains('<')))
    {
        Data("XML or HTML; convert it to CSV or JSON Lines")
    } else if starts("version https://git-lfs") {
        Data("a Git LFS pointer; fetch the file itself with `git lfs pull`")
    } else if starts("%%MatrixMarket") {
        Data("a Matrix Market file; remove the lines above its entries, and pass --columns")
    } else if (starts("%") || starts("@")) && has_line("@relation") {
        Data("ARFF; convert it to CSV")
    } else if is_sql(text) {
        Data("an SQL dump; load it into a database, and export a table as CSV")
    } else if starts("%YAML") || (first == "---" && has_line("- ")) {
        Data("YAML; convert it to JSON Lines")
    } else if ["{'", "[{'", "{u'"].into_iter().any(starts)
        && first.contains("':")
        && !first.contains('\t')
    {
        Data("Python's text for dicts, which is not JSON; write each row with json.dumps")
    } else if is_libsvm(&lines) {
        Data("LIBSVM; convert it to Parquet or JSON Lines, with lists of ids and of weights")
    } else if !lines.is_empty() && lines.iter().all(|line| is_vowpal_wabbit(line)) {
        Data("Vowpal Wabbit's format; convert it to Parquet or JSON Lines")
    } else {
        return None;
    })
}

fn starts_in_any_case(text: &str, opening: &str) -> bool {
    (text.get(..opening.len())).is_some_and(|start| start.eq_ignore_ascii_case(opening))
}

/// A header may name its columns `<date>,<user>`, but it closes no tag.
fn is_markup(first_line: &str, text: &str) -> bool {
    let opens_tag = (first_line.strip_prefix('<'))
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_alphabetic() || c == '!'));
    opens_tag && first_line.ends_with('>') && (text.contains("</") || text.contains("/>"))
}

fn is_sql(text: &str) -> bool {
    const OPENINGS: [&str; 7] = [
        "-- MySQL dump",
        "-- MariaDB dump",
        "--\n-- PostgreSQL database dump",
        "PRAGMA foreign_keys",
        "BEGIN TRANSACTION;",
        "CREATE TABLE ",
        "INSERT INTO ",
    ];
    OPENINGS.iter().any(|opening| text.starts_with(opening))
}

fn is_number(word: &str) -> bool {
    word.parse::<f64>().is_ok()
}

/// `12:30` has the form of a feature and its value, too.
fn is_clock_time(word: &str) -> bool {
    let is_two_digits = |part: &str| part.len() == 2 && part.parse::<u8>().is_ok_and(|n| n < 60);
    (word.split_once(':')).is_some_and(|(hour, rest)| {
        let whole_seconds = rest.split('.').next().unwrap_or(rest);
        hour.len() <= 2 && whole_seconds.split(':').all(is_two_digits)
    })
}

/// Labels, then `index:value`, as in `1 qid:4 3:0.5`. LIBFFM's `field:index:value` counts too.
fn is_libsvm(lines: &[&str]) -> bool {
    let is_pair = |word: &str| {
        let mut parts = word.split(':');
        let index = parts.next().unwrap_or_default();
        word.contains(':')
            && (index == "qid" || index.parse::<u64>().is_ok())
            && parts.all(is_number)
    };
    let (mut with_pairs, mut only_times) = (0, true);
    for line in lines {
        let before_comment = line.split('#').next().unwrap_or(line);
        let words = Vec::from_iter(before_comment.split_whitespace());
        let labels = words
            .iter()
            .take_while(|word| word.split(',').all(is_number));
        let pairs = &words[labels.count()..];
        if pairs.len() == words.len() || !pairs.iter().all(|word| is_pair(word)) {
            return false;
        }
        with_pairs += usize::from(!pairs.is_empty());
        // So has a lone ratio, such as `16:9`.
        let is_ratio =
            |word: &str| pairs.len() == 1 && !word.contains('.') && !word.ends_with(":1");
        only_times &= pairs
            .iter()
            .all(|word| is_clock_time(word) || is_ratio(word));
    }
    // With as many tabs in every line, it is a table that has such pairs in a column.
    let tabs = |line: &&str| line.matches('\t').count();
    let is_table = lines
        .iter()
        .all(|line| tabs(line) == tabs(&lines[0]).max(1));
    2 * with_pairs >= lines.len() && !only_times && !is_table
}

/// A label, then namespaces of features, as in `1 |user age:25 |item id_7` or `1 | price:0.2 new`.
fn is_vowpal_wabbit(line: &str) -> bool {
    let Some((label, features)) = line.split_once('|') else {
        return false;
    };
    let mut label_words = label.split_whitespace();
    let is_label = (label_words.next())
        .is_none_or(|word| word == "shared" || word.split([':', ',']).all(is_number));
    let first_group = features.split('|').next().unwrap_or(features);
    let words = Vec::from_iter(first_group.split_whitespace());
    let is_weighted = |word: &&str| {
        !is_clock_time(word)
            && word
                .split_once(':')
                .is_some_and(|(_, value)| is_number(value))
    };
    let is_named = !features.starts_with(' ') && words.len() > 1;
    // A table has its bars either with no spaces or with one on each side.
    let is_set_apart = label.ends_with(' ') || label_words.next().is_some();
    is_label
        && !line.contains('\t')
        && ((is_named && is_set_apart) || (label.ends_with(' ') && words.iter().any(is_weighted)))
}
