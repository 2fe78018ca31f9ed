//! What one value means in a column of each type.

use headrace_formats::{self as formats, Options};

use crate::{Outcome, assert_says, schema};

/// `text` as a JSON string in a column of type `ty`: its value, or why it was rejected.
fn value_with(text: &str, ty: &str, options: &Options) -> Result<String, String> {
    let row = serde_json::json!({ "v": text }).to_string();
    let mut outcome =
        Outcome::of(formats::json(row.as_bytes(), &schema(&format!("v:{ty}")), options).unwrap());
    outcome
        .rows
        .pop()
        .ok_or_else(|| outcome.rejected.remove(0).reason)
}

#[track_caller]
fn check(ty: &str, options: &Options, good: &[(&str, &str)], bad: &[(&str, &str)]) {
    for &(text, expected) in good {
        assert_eq!(
            value_with(text, ty, options).as_deref(),
            Ok(expected),
            "{text:?} as {ty}"
        );
    }
    for &(text, reason) in bad {
        assert_says(&value_with(text, ty, options).expect_err(text), reason);
    }
}

#[test]
fn integers_are_exact_or_rejected() {
    let none = &Options::default();
    let good = [
        ("260.0", "260"),
        (" +7\u{a0}", "7"),
        ("\u{2212}7", "-7"),
        ("2.6e2", "260"),
        ("1,234,567", "1234567"),
        ("9007199254740993.0", "9007199254740993"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("NA", "-"),
        ("nan", "-"),
        ("\\N", "-"),
        ("", "-"),
    ];
    let bad = [
        ("2.5", "not a whole number"),
        ("9223372036854775808", "uint64 or string"),
        ("1.23457E+18", "lost its last digits"),
        ("1e400", "out of range"),
        ("1,234", "--decimal-mark"),
        ("1 2", "not a number"),
        ("(7)", "not a number"),
        ("0x10", "not a number"),
        ("-", "not a number"),
    ];
    check("int64", none, &good, &bad);
    check(
        "int32",
        none,
        &[("-2147483648", "-2147483648")],
        &[("2147483648", "out of range for int32")],
    );
    let largest = "18446744073709551615";
    check(
        "uint64",
        none,
        &[(largest, largest)],
        &[
            ("-1", "out of range"),
            ("18446744073709551616", "out of range"),
        ],
    );
}

#[test]
fn floats_follow_the_decimal_mark() {
    let good = [
        ("1.234", "1.234"),
        ("12,5", "12.5"),
        ("1.234,5", "1234.5"),
        ("1,234.5", "1234.5"),
        ("NaN", "NaN"),
        ("-inf", "-inf"),
        ("NULL", "-"),
    ];
    check(
        "float64",
        &Options::default(),
        &good,
        &[
            ("1,234", "--decimal-mark"),
            ("1e999", "out of range"),
            ("1,23,4", "not a number"),
            ("5 kg", "not a number"),
        ],
    );
    check(
        "float32",
        &Options::default(),
        &[("0.1", "0.1")],
        &[("1e39", "out of range for float32")],
    );
    let comma = Options {
        decimal_mark: "comma".parse().ok(),
        ..Options::default()
    };
    check(
        "float64",
        &comma,
        &[
            ("1,234", "1.234"),
            ("1.234", "1234.0"),
            ("1\u{a0}234,5", "1234.5"),
            ("1,5e3", "1500.0"),
        ],
        &[("1.5", "--decimal-mark")],
    );
}

#[test]
fn strings_are_never_altered() {
    let ids = [
        "623049e6",
        "03280284",
        "NA",
        "null",
        " padded ",
        "1.0",
        "",
        "caf\u{e9}\n\"\\\u{1f600}",
    ];
    check("string", &Options::default(), &ids.map(|id| (id, id)), &[]);
}

#[test]
fn bools_take_the_usual_words() {
    check(
        "bool",
        &Options::default(),
        &[
            ("TRUE", "true"),
            ("0", "false"),
            ("yes", "true"),
            ("NA", "-"),
        ],
        &[("2", "not a bool")],
    );
}

#[test]
fn times_take_the_usual_spellings() {
    let noon = [
        "2024-01-31T12:00:00Z",
        "2024-01-31 12:00:00",
        "2024-01-31T17:30:00+05:30",
        "2024-01-31T13:00:00+0100",
        "2024-01-31 12:00:00 UTC",
        "2024-01-31 07:00:00 -0500 EST",
        "2024/01/31 12:00",
        "31.01.2024 12:00",
        "31/01/2024 12:00:00",
        "1/31/2024 12:00 PM",
        "January 31, 2024 12:00",
        "Wed, 31 Jan 2024 12:00:00 GMT",
        "31/Jan/2024:05:00:00 -0700",
        "202401311200",
        "20240131120000",
        "1706702400",
        "1706702400000",
        "1706702400000000",
        "1706702400000000000",
    ];
    let others = [
        ("2024-01-31", "2024-01-31T00:00:00"),
        ("20240131", "2024-01-31T00:00:00"),
        ("01.02.2024", "2024-02-01T00:00:00"),
        ("1706702400.000001", "2024-01-31T12:00:00.000001"),
        ("1969-12-31T23:59:59.9999999Z", "1969-12-31T23:59:59.999999"),
        ("-1", "1969-12-31T23:59:59"),
    ];
    let bad = [
        ("01/02/2024", "--time-format"),
        ("31/01/24", "--time-format"),
        ("2024-02-30", "not a time"),
        ("2024-01-31 12:00 CST", "not a time"),
        ("1e30", "not a time"),
    ];
    check(
        "timestamp",
        &Options::default(),
        &noon.map(|text| (text, "2024-01-31T12:00:00")),
        &bad,
    );
    check("timestamp", &Options::default(), &others, &[]);
}

#[test]
fn a_time_format_settles_the_reading() {
    let with = |format: &str| Options {
        time_format: format.parse().ok(),
        ..Options::default()
    };
    let good = [
        ("01/02/2024", "2024-02-01T00:00:00"),
        ("2024-03-04", "2024-03-04T00:00:00"),
    ];
    check(
        "timestamp",
        &with("%d/%m/%Y"),
        &good,
        &[("12/25/2024", "does not match --time-format")],
    );
    check(
        "timestamp",
        &with("%y%m%d%H"),
        &[("14102100", "2014-10-21T00:00:00")],
        &[("14132100", "does not match")],
    );
    check(
        "timestamp",
        &with("unix_ms"),
        &[("1500", "1970-01-01T00:00:01.500")],
        &[],
    );
    check(
        "timestamp",
        &with("spreadsheet"),
        &[("45322.333333333", "2024-01-31T08:00:00")],
        &[],
    );
}

#[test]
fn lists_fit_in_a_cell() {
    let none = &Options::default();
    let numbers = [
        "1|2|3",
        "1,2,3",
        "1 2  3",
        "1;2;3",
        "[1, 2, 3]",
        "[1 2 3]",
        "{1,2,3}",
    ];
    check(
        "list<int64>",
        none,
        &numbers.map(|text| (text, "[1, 2, 3]")),
        &[("1|x", "not a number"), ("[[1]]", "not a list")],
    );
    check(
        "list<int64>",
        none,
        &[
            ("[]", "[]"),
            ("NA", "-"),
            ("[1, null]", "[1, -]"),
            ("7", "[7]"),
        ],
        &[],
    );
    let strings = [
        ("a b|007", "[a b, 007]"),
        (r#"["a|b", "\u00e9"]"#, "[a|b, \u{e9}]"),
        (r"['it\'s', None]", "[it's, -]"),
        ("[new]|[sale]", "[[new], [sale]]"),
    ];
    check("list<string>", none, &strings, &[("[\"a]", "not a list")]);
    let caret = Options {
        list_separator: Some("^^".into()),
        ..Options::default()
    };
    check("list<string>", &caret, &[("a|b^^c", "[a|b, c]")], &[]);
}
