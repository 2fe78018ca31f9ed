//! How other tools spell lists, maps, headers, nulls and ids, and which text is no table at all.

use headrace_formats::{Escape, FileFormat, ReadOptions, TextReader};

use crate::{Outcome, assert_says, read, schema};

fn read_as(text: &str, spec: &str, set: impl FnOnce(&mut ReadOptions)) -> (Outcome, String) {
    let (mut options, mut outcome) = (ReadOptions::default(), Outcome::default());
    set(&mut options);
    let mut reader = TextReader::for_file(text.as_bytes(), &schema(spec), &options).unwrap();
    while let Some(decoded) = reader.next_batch(100, 1 << 20).unwrap() {
        outcome.add(decoded);
    }
    (outcome, reader.notes().join("\n"))
}

/// What `text` becomes in a column of type `ty`, or why it is rejected.
fn cell(text: &str, ty: &str) -> String {
    let row = serde_json::json!({ "v": text }).to_string();
    let mut outcome = read(row, &format!("v:{ty}"));
    (outcome.rows.pop()).unwrap_or_else(|| outcome.rejected.remove(0).reason)
}

#[test]
fn lists_are_read_as_python_numpy_hive_scala_and_r_print_them() {
    let pairs = [
        "[ 98 117]",
        "[98\n 117]",
        "(98, 117)",
        "{98, 117}",
        "98\u{2}117",
        "array([ 98, 117], dtype=int32)",
        "tensor([98, 117])",
        "[np.int64(98), np.int64(117)]",
        "(np.str_('98'), np.str_('117'))",
        "['98' '117']",
        "[u'98', b'117']",
        "WrappedArray(98, 117)",
        "c(\"98\", \"117\")",
    ];
    for text in pairs {
        assert_eq!(cell(text, "list<int64>"), "[98, 117]", "{text:?}");
        assert_eq!(cell(text, "list<string>"), "[98, 117]", "{text:?}");
    }
    let strings = [
        ("('a',)", "[a]"),
        ("()", "[]"),
        ("[None 'a, b' <NA>]", "[-, a, b, -]"),
        ("('a')|('b', 'c')", "[('a'), ('b', 'c')]"),
        ("set()", "[]"),
        ("['a, b' 'c' None]", "[a, b, c, -]"),
        ("[None, u'a', nan]", "[-, a, -]"),
        (r"['\xe9\U0001f600']", "[\u{e9}\u{1f600}]"),
    ];
    for (text, items) in strings {
        assert_eq!(cell(text, "list<string>"), items, "{text:?}");
    }
    for words in [
        "(no genres listed)",
        "(1995)",
        "(\"live\")",
        "c(a)",
        "f(1, 2)",
    ] {
        assert_eq!(cell(words, "list<string>"), format!("[{words}]"));
    }
    assert_eq!(cell("[New York]", "list<string>"), "[New York]");
    assert_eq!(
        cell("[rock, b'day, ...]", "list<string>"),
        "[rock, b'day, ...]"
    );
    for junk in [
        "{'a': 1}",
        "{'a': 1, 'b': 2}",
        "['Weird Al' Yankovic, Queen]",
    ] {
        assert_says(&cell(junk, "list<string>"), "not a list");
    }
    for ty in ["list<int64>", "list<string>"] {
        assert_says(&cell("[1 2 ... 8 9]", ty), "has lost the items");
    }
}

#[test]
fn text_that_shows_lost_digits_is_no_integer() {
    let lost = [
        "9007199254740992.0",
        "1.2345678901234568E16",
        "1.234567890123456768e+18",
        "1.23457E+11",
        "1.2345679e+08",
    ];
    for text in lost {
        assert_says(&cell(text, "int64"), "lost its last digits");
    }
    let exact = [
        ("1e+05", "100000"),
        ("1.23457E11", "123457000000"),
        ("1.234567890000000000e+08", "123456789"),
        ("9007199254740992.000", "9007199254740992"),
    ];
    for (text, value) in exact {
        assert_eq!(cell(text, "int64"), value);
    }
    assert_eq!(cell("20240131.0", "timestamp"), "2024-01-31T00:00:00");
}

#[test]
fn float_ids_lose_only_their_point() {
    let text = "id,other\n123.0,1.0\n1.2345678E7,\n007.0,\n1.5,\n623049e6,\n1.23457E+18,\n";
    let (outcome, _) = read_as(text, "id:string other:string", |options| {
        options.float_ids = vec!["id".into()];
    });
    assert_eq!(outcome.rejected_lines(), [7]);
    let kept = [
        "123 | 1.0",
        "12345678 | -",
        "007.0 | -",
        "1.5 | -",
        "623049e6 | -",
    ];
    assert_eq!(outcome.rows, kept);
    let (outcome, _) = read_as("ids\n[123. 456.]\n", "ids:list<string>", |options| {
        options.float_ids = vec!["ids".into()];
    });
    assert_eq!(outcome.clean(), ["[123, 456]"]);
}

#[test]
fn a_header_may_give_types() {
    let text = "user_id:token\tgenres:token_seq\tRating (float)\n196\tWar Sci-Fi\t3\n";
    let outcome = read(text, "rating:float32 user_id:string genres:list<string>");
    assert_eq!(outcome.clean(), ["3.0 | 196 | [War, Sci-Fi]"]);
    let barred = read("n,g:token_seq\n1,Sci Fi|War\n", "n:int32 g:list<string>");
    assert_eq!(barred.clean(), ["1 | [Sci Fi, War]"]);
}

const TITLES: &str = "n:int32 title:string";

#[test]
fn sparks_escapes_are_taken_only_where_they_change_no_row_that_loads_without() {
    let sure = "n,title\n1,\"a \\\"b\\\", c\\\\\"\n2,C:\\new\n3,\"\\\"\"\n";
    assert_eq!(
        read(sure, TITLES).clean(),
        ["1 | a \"b\", c\\", "2 | C:\\new", "3 | \""]
    );
    let headless = "1,\"12\\\" pan\"\n";
    assert_eq!(read(headless, TITLES).clean(), ["1 | 12\" pan"]);

    let paths = "n,title\n1,\"C:\\dir\\\"\n2,\"\\\\host, \"\"x\"\"\"\n";
    let (outcome, notes) = read_as(paths, TITLES, |_| {});
    assert_eq!(outcome.clean(), ["1 | C:\\dir\\", "2 | \\\\host, \"x\""]);
    assert_eq!(notes, "");

    let either = "n,title\n1,\"12\\\" pan\"\n2,\"a\\\\b\"\n";
    let (outcome, notes) = read_as(either, TITLES, |_| {});
    assert_eq!(outcome.rows, ["2 | a\\\\b"]);
    assert_says(&outcome.rejected[0].reason, "--escape spark");
    assert_says(&notes, "--escape spark");
    let (outcome, _) = read_as(either, TITLES, |it| it.escape = Some(Escape::Spark));
    assert_eq!(outcome.clean(), ["1 | 12\" pan", "2 | a\\b"]);
}

#[test]
fn a_row_keeps_its_number_whether_or_not_escapes_are_read() {
    let text = "n,title\n1,\"12\\\" pan\nwith lid\"\n2,pot\n";
    let numbers = |escape| {
        read_as(text, TITLES, |it| it.escape = Some(escape))
            .0
            .numbers
    };
    assert_eq!(numbers(Escape::None), [3]);
    assert_eq!(numbers(Escape::Spark), [1, 3]);
}

#[test]
fn hives_escapes_tell_null_from_its_text() {
    let text = "1\ta\\tb\\\nc\n2\t\\\\N\n\\N\t\\N\n4\t\n5\t\"q\"\n";
    let (outcome, _) = read_as(text, TITLES, |it| it.escape = Some(Escape::Hive));
    assert_eq!(
        outcome.clean(),
        ["1 | a\tb\nc", "2 | \\N", "- | -", "4 | ", "5 | \"q\""]
    );
    let (outcome, _) = read_as("1\u{1}\\N\n", TITLES, |it| it.null = Some(String::new()));
    assert_eq!(outcome.clean(), ["1 | \\N"]);
}

#[test]
fn a_json_object_is_a_map_unless_it_is_one_entry() {
    let spec = "m.key:list<string> m.value.n:list<int32> m.a.b.n:int32";
    let text = r#"{"m": {"value": {"n": 1}, "a.b": {"n": 2}, "\u00e9": null}}
                  {"m": {"key": "k", "value": {"n": 3}}}
                  {"m": [[7, {"n": 4}]]}
                  {"m": {"x": {"n": "many"}}}
                  {"m": {"x": {"n": 5}}"#;
    let outcome = read(text, spec);
    assert_eq!(outcome.rejected_lines(), [4, 5]);
    let rows = [
        "[value, a.b, \u{e9}] | [1, 2, -] | 2",
        "[k] | [3] | -",
        "[7] | [4] | -",
    ];
    assert_eq!(outcome.rows, rows);
}

#[test]
fn tables_that_resemble_other_formats_are_still_text() {
    let tables: [&[u8]; 18] = [
        b"",
        b"1 16:9\n2 4:3\n",
        b"<b>Report</b>\nn,id\n1,2\n",
        b"1 12:30\n2 13:45\n",
        b"1\t3:0.5 7:1\n0\t2:1\n",
        b"1|a b\n2|c d\n",
        b"1 | New York | 12:30\n",
        b"1 2 3\n4 5 6\n",
        b"<date>,<user>\n1,2\n",
        b"BM,MZ\n1,2\n",
        b"ORC,PARE\n1,2\n",
        b"PAR1,PAR2\n1,2\n",
        b"n,id\n1,a\0b\n",
        b"n,id\n1,2\n\0\0\0\0\0\0\0\0",
        b"1\x072\x073\x074\n5\x076\x077\x078\n",
        b"n,city\n1,K\xf6ln\n",
        b"n\0,\0i\0\n\0",
        b"\xfe\xff\0n\0,\0i\0\n",
    ];
    for table in tables {
        let format = FileFormat::of(table).map_err(|refusal| refusal.to_string());
        assert_eq!(format, Ok(FileFormat::Text), "{}", table.escape_ascii());
    }
}

#[test]
fn what_is_no_table_is_named_and_only_some_of_it_is_a_side_file() {
    let others: [(&[u8], _, _); 11] = [
        (b"2 qid:1 1:0.5 # doc\n0 qid:1 2:1\n", "LIBSVM", false),
        (b"1\t1:0.5\t7:1\n0\t2:1\n", "LIBSVM", false),
        (b"1 0:7:1 1:9:1\n", "LIBSVM", false),
        (b"1 | price:.23 sqft:.25\n", "Vowpal", false),
        (b"{'user': 1}\n", "Python", false),
        (b"<table>\n<tr><td>1</td></tr>\n", "HTML", false),
        (b"\x82\xa2id\x01\xa1n\x02", "MessagePack", false),
        (
            b"\x08\x01\x10\x07\x18\x05\x08\x02\x10\x07",
            "binary data",
            false,
        ),
        (b"<!DOCTYPE html>\n<p>", "HTML", true),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "image", true),
        (b"crc\0\0\0\x02\0", "checksum", true),
    ];
    for (head, name, is_side_file) in others {
        let refusal = FileFormat::of(head).expect_err(name);
        assert_says(&refusal.to_string(), name);
        assert_eq!(
            refusal.to_string().contains("holds no rows"),
            is_side_file,
            "{name}"
        );
    }
}
