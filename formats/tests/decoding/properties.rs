//! Seeded properties: what independent writers write is read back, and no input causes a panic.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, TimestampMicrosecondType};
use headrace_formats::{self as formats, Options, TextReader};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::arrow::{MIXED, mixed, stream};
use crate::{read_in_batches, schema};

const EVERY_TYPE: &str =
    "a:int32 b:string c:list<float32> d:timestamp e:bool f.g:list<string> f.h:uint64";

fn awkward_text() -> impl Strategy<Value = String> {
    prop_oneof![
        any::<String>(),
        "[a ,;|\t\r\n\"'\\\\\u{e9}\u{1f600}\u{0}]{0,80}"
    ]
}

/// Pieces of every syntax, which reach further into the parsers than random bytes do.
fn token_soup() -> impl Strategy<Value = Vec<u8>> {
    let tokens = "{ } [ ] : , , \" \" \\ \\u00e9 \\ud83d \n \n \r \t | ; ' \"a\": \"c\": \"d\": \"f\": \"g\": \
                  a b c d 1 0 12 2024 - + . / e T Z 99999999999999999999 null NaN true Jan PM \u{e9} \u{feff}";
    let tokens: Vec<_> = tokens
        .split(' ')
        .chain([" "])
        .map(str::as_bytes)
        .chain([&b"\xff"[..]])
        .collect();
    vec(select(tokens), 0..60).prop_map(|tokens| tokens.concat())
}

fn json_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<f64>().prop_map(Value::from),
        awkward_text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((awkward_text(), inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 500,
        ..ProptestConfig::default()
    })]

    #[test]
    fn json_reads_back_what_serde_wrote(
        rows in vec((option::of(any::<i64>()), option::of(awkward_text()), any::<f64>(), json_value()), 1..8),
        pretty: bool,
    ) {
        let objects: Vec<_> = rows.iter().map(|(i, s, f, other)| json!({"other": other, "i": i, "s": s, "f": f})).collect();
        let text = match pretty {
            true => serde_json::to_string_pretty(&objects).unwrap(),
            false => objects.iter().map(|object| format!("{object}\n")).collect(),
        };
        let batch = formats::json(text.as_bytes(), &schema("i:int64 s:string f:float64"), &Options::default())?.batch;
        prop_assert!(batch["i"].as_primitive::<Int64Type>().iter().eq(rows.iter().map(|row| row.0)));
        prop_assert!(batch["s"].as_string::<i32>().iter().eq(rows.iter().map(|row| row.1.as_deref())));
        prop_assert!(batch["f"].as_primitive::<Float64Type>().iter().eq(rows.iter().map(|row| Some(row.2))));
    }

    #[test]
    fn delimited_text_reads_back_what_was_quoted(
        rows in vec((option::of(awkward_text()), any::<i64>()), 1..8),
        delimiter in select(vec![",", "\t", ";", "|", "::"]),
        line_end in select(vec!["\n", "\r\n", "\r"]),
    ) {
        // With these two delimiters, such a cell may be taken for rows between stray quotes.
        let is_doubtful = |text: &String| text.contains(delimiter) && text.contains(['\n', '\r']);
        let rows: Vec<_> = rows.into_iter().map(|(text, id)| {
            (text.filter(|text| !(matches!(delimiter, "\t" | "::") && is_doubtful(text))), id)
        }).collect();
        let cell = |text: &String| match text.is_empty() || text.contains(['"', '\n', '\r', ',', '\t', ';', '|', ':']) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.clone(),
        };
        let lines = rows.iter().map(|(text, id)| format!("{id}{delimiter}{}{line_end}", text.as_ref().map(cell).unwrap_or_default()));
        let text = format!("id{delimiter}text{line_end}{}", lines.collect::<String>());
        let mut reader = TextReader::new(text.as_bytes(), &schema("text:string id:int64"), &Options::default())?;
        let batch = reader.next_batch(100, 1 << 20)?.unwrap().batch;
        prop_assert!(batch["text"].as_string::<i32>().iter().eq(rows.iter().map(|row| row.0.as_deref())));
        prop_assert!(batch["id"].as_primitive::<Int64Type>().iter().eq(rows.iter().map(|row| Some(row.1))));
    }

    /// Quotes keep a line off the fast path, so this compares that path with the general one.
    #[test]
    fn plain_lines_are_read_as_quoted_ones_are(
        rows in vec(["-?[0-9]{1,9}|-?[0-9]{0,2}|[-0-9:/ .]{0,3}", "-?[0-9]{0,20}", "[a-z\u{e9}]{1,40}", "[0-9.]{0,3}"], 1..40),
    ) {
        let read = |quote: &str| {
            let lines = rows.iter().map(|[a, b, c, d]| format!("{a}\t{b}\t{quote}{c}{quote}\t{d}\t\n"));
            let text = format!("a\tb\tc\td\te\n{}", lines.collect::<String>());
            let mut outcome = crate::read(text, "a:int32 b:int64 c:string d:float32 f:bool");
            outcome.rejected.iter_mut().for_each(|row| row.raw.clear());
            outcome
        };
        prop_assert_eq!(read(""), read("\""));
    }

    #[test]
    fn an_integer_is_kept_exactly_when_it_fits(value: i128, shift in 55..127u32, suffix in "(\\.0{1,30})?") {
        let value = value >> shift;
        let row = format!("{{\"i\":{value}{suffix}}}");
        let batch = formats::json(row.as_bytes(), &schema("i:int64"), &Options::default())?.batch;
        prop_assert_eq!(batch["i"].as_primitive::<Int64Type>().values().first().copied(), i64::try_from(value).ok());
    }

    #[test]
    fn every_spelling_of_a_time_gives_its_instant(seconds in 200_000_000..4_000_000_000i64, quarters in -48..56i32) {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::Offset::from_seconds(900 * quarters).unwrap());
        let time = jiff::Timestamp::from_second(seconds).unwrap().to_zoned_datetime(zone);
        let formats = ["%FT%T%:z", "%a, %-d %b %Y %T %z", "%d.%m.%Y %T %z", "%B %-d, %Y %-I:%M:%S %p %:z", "%s", "%s000", "%s000000"];
        let rows = formats.map(|format| format!("{{\"t\":\"{}\"}}\n", time.strftime(format))).concat();
        let batch = formats::json(rows.as_bytes(), &schema("t:timestamp"), &Options::default())?.batch;
        prop_assert_eq!(batch["t"].as_primitive::<TimestampMicrosecondType>().values(), &[seconds * 1_000_000; 7]);
    }

    #[test]
    fn any_text_is_read_the_same_in_batches_of_any_size(
        head in select(vec!["", "a,b,c,d\n", "d\tc\n", "{\"a\":1}\n{", "[{"]),
        soup in token_soup(),
    ) {
        let text = [head.as_bytes(), &soup].concat();
        let read = |rows| read_in_batches(&text, EVERY_TYPE, &Options::default(), rows).map_err(|error| error.to_string());
        let whole = read(1000);
        prop_assert_eq!(&read(1), &whole);
        if let Ok(outcome) = whole {
            prop_assert_eq!(outcome.numbers.len(), outcome.rows.len());
            prop_assert!(outcome.rejected.iter().all(|row| !outcome.numbers.contains(&row.row)));
        }
    }

    #[test]
    fn any_value_is_kept_or_rejected(soup in token_soup(), column in select(vec!["a", "c", "d", "e", "f.g", "f.h"])) {
        let row = json!({ column: String::from_utf8_lossy(&soup[..soup.len().min(24)]) }).to_string();
        let decoded = formats::json(row.as_bytes(), &schema(EVERY_TYPE), &Options::default())?;
        prop_assert_eq!(decoded.batch.num_rows() + decoded.rejected.len(), 1);
    }

    #[test]
    fn a_damaged_arrow_stream_is_refused_or_valid(damage in vec((any::<Index>(), any::<u8>()), 1..4)) {
        let mut bytes = stream(&[mixed()]).to_vec();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(decoded) = formats::arrow_ipc(bytes.into(), &schema(MIXED)) {
            prop_assert_eq!(decoded.batch.schema(), schema(MIXED));
            prop_assert!(decoded.batch.columns().iter().all(|array| array.to_data().validate_full().is_ok()));
        }
    }
}
