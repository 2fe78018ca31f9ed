//! JSON Lines and arrays, in requests and in files.

use headrace_formats::{self as formats, Options};

use crate::{Outcome, assert_says, read, schema};

fn post(body: impl AsRef<[u8]>, spec: &str) -> Outcome {
    Outcome::of(formats::json(body.as_ref(), &schema(spec), &Options::default()).unwrap())
}

#[test]
fn every_framing_gives_the_same_rows() {
    let forms = [
        "{\"a\":1}\n{\"a\":2}",
        "\u{feff}{\"a\": 1}\r\n\r\n  {\"A\" : 2,}\r\n",
        "// exported\n```json\n{\"a\":1},\n{\"a\":2}\n```\n",
        "[{\"a\":1},{\"a\":2}]",
        "[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": 2\n  }\n]\n",
        "{\n  \"a\": 1\n}\n{\n  \"a\": 2\n}\n",
        "{\"a\":1}{\"a\":2}",
    ];
    for form in forms {
        assert_eq!(post(form, "a:int32").clean(), ["1", "2"], "{form:?}");
        assert_eq!(read(form, "a:int32").clean(), ["1", "2"], "{form:?}");
    }
}

#[test]
fn a_bad_line_costs_one_row_even_the_first() {
    for bad in [
        "{\"a\":",
        "{\"a\":1",
        "[1,2]",
        "oops",
        "{\"a\":01}",
        "{\"a\":\"\\ud800\"}",
        "{\"a\":1,\"A\":2}",
        "{\"b\":1}",
        "{\"a\":[1]}",
    ] {
        let body = format!("{bad}\n{{\"a\":2}}\n{bad}\n{{\"a\":4}}\n");
        for outcome in [post(&body, "a:int32"), read(&body, "a:int32")] {
            assert_eq!(outcome.rejected_lines(), [1, 3], "{bad}");
            assert_eq!(
                (outcome.rows, outcome.numbers),
                (vec!["2".into(), "4".into()], vec![1, 3])
            );
        }
    }
}

#[test]
fn an_arrays_bad_rows_are_reported_by_place() {
    let outcome = post(r#"[{"a":1},7,{"a":"x"},{"a":4}]"#, "a:int32");
    assert_eq!(
        (outcome.rejected_lines(), outcome.rows),
        (vec![2, 3], vec!["1".into(), "4".into()])
    );
    let cut_short = formats::json(br#"[{"a":1},{"a""#, &schema("a:int32"), &Options::default());
    assert_says(&cut_short.unwrap_err().to_string(), "never closed");
}

#[test]
fn a_request_is_utf8() {
    assert_says(
        &post(b"{\"a\":\"\xe9\"}", "a:string").rejected[0].reason,
        "not valid UTF-8",
    );
}

#[test]
fn numbers_keep_every_digit() {
    let row = r#"{"id": 18446744073709551615, "text": 1.10, "long": 123456789012345678901234567890, "n": 260.0}"#;
    let rows = post(row, "id:uint64 text:string long:string n:int32").clean();
    assert_eq!(
        rows,
        ["18446744073709551615 | 1.10 | 123456789012345678901234567890 | 260"]
    );
}

#[test]
fn pythons_nan_is_null_except_in_a_float() {
    let row = r#"{"f": NaN, "g": -Infinity, "i": NaN, "s": NaN, "l": NaN, "b": true}"#;
    let rows = post(
        row,
        "f:float32 g:float64 i:int32 s:string l:list<int32> b:int32",
    )
    .clean();
    assert_eq!(rows, ["NaN | -inf | - | - | - | 1"]);
}

#[test]
fn nested_fields_go_by_dotted_name_and_lists_of_objects_stay_aligned() {
    let body = r#"{"user": {"id": 1, "age": 30}, "events": [{"aid": 5, "type": "click"}, {"type": "cart"}, null]}
        {"user.id": 2, "events": []}
        {"user": null, "events": null}
        {"events": [{"aid": 6}, {"aid": "x"}]}
        {"events": [{"aid": 7}]}"#;
    let outcome = post(
        body,
        "user.id:int64 events.aid:list<int64> events.type:list<string>",
    );
    assert_eq!(
        outcome.rows,
        [
            "1 | [5, -, -] | [click, cart, -]",
            "2 | [] | []",
            "- | - | -",
            "- | [7] | [-]"
        ]
    );
    assert_eq!(outcome.rejected[0].column.as_deref(), Some("events.aid"));
    assert_eq!(outcome.unknown, ["user.age"]);
}
