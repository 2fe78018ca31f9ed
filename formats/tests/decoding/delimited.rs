//! CSV and its relatives, as programs, spreadsheets and editors save them.

use headrace_formats::{Options, TextReader};

use crate::{assert_says, read, read_with, refusal, schema};

const TABLE: &str = "user_id:string price:float64 count:int64";
const PLAIN: &str = "user_id,price,count\n007,1.5,2\ncaf\u{e9},,3\n";
const ROWS: [&str; 2] = ["007 | 1.5 | 2", "caf\u{e9} | - | 3"];

#[test]
fn every_ordinary_form_gives_the_same_rows() {
    let headless = PLAIN.split_once('\n').unwrap().1;
    let mut forms = vec![
        PLAIN.trim_end().to_owned(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', "\n\n  \n"),
        PLAIN.replace('\n', ",\n"),
        PLAIN.replace("user_id,price", "User ID ,PRICE"),
        PLAIN.replace(',', ";").replace('.', ","),
        format!("\u{feff}{PLAIN}"),
        format!("```csv\n{PLAIN}```\n"),
        format!("Sales, by user\nExported:,2024-01-31\n\n{PLAIN},,\n"),
        format!("sep=;\n{}", PLAIN.replace(',', ";")),
        PLAIN.replace("caf", "user_id,price,count\ncaf"),
        "count,price,user_id\n2,1.5,007\n3,NA,caf\u{e9}\n".into(),
        "\"user_id\",\"price\",\"count\"\n\"007\",\"1.5\",\"2\"\n\"caf\u{e9}\",\"\",\"3\"\n".into(),
    ];
    for delimiter in [
        ",", "\t", ";", "|", "::", "||", " | ", "~|~", ", ", "\u{1}", " ",
    ] {
        forms.extend([PLAIN, headless].map(|text| text.replace(',', delimiter)));
    }
    for form in forms {
        let outcome = read_with(&form, TABLE, &Options::default());
        let outcome = outcome.unwrap_or_else(|error| panic!("{form:?}: {error}"));
        assert_eq!(
            (outcome.rows, outcome.rejected),
            (ROWS.map(String::from).into(), vec![]),
            "{form:?}"
        );
    }
}

#[test]
fn encodings_are_detected_or_asked_for() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2], text: &str| -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    };
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(read(utf16(to_bytes, PLAIN), TABLE).clean(), ROWS);
        assert_eq!(
            read(utf16(to_bytes, &format!("\u{feff}{PLAIN}")), TABLE).clean(),
            ROWS
        );
    }
    assert_eq!(
        read(PLAIN.chars().map(|c| c as u8).collect::<Vec<_>>(), TABLE).clean(),
        ROWS
    );

    let cyrillic = b"name\n\xcc\xee\xf1\xea\xe2\xe0\n";
    assert_says(&refusal(cyrillic, "name:string"), "--encoding");
    let options = Options {
        encoding: Some("windows-1251".into()),
        ..Options::default()
    };
    assert_eq!(
        read_with(cyrillic, "name:string", &options)
            .unwrap()
            .clean(),
        ["Москва"]
    );

    let damaged = read([PLAIN.as_bytes(), b"x\xff,1,1\n"].concat(), TABLE);
    assert_eq!(
        (damaged.rejected_lines(), damaged.rows),
        (vec![4], ROWS.map(String::from).into())
    );
}

#[test]
fn latin1_is_recognised_however_late_it_shows() {
    let filler = format!("{}\n", "x".repeat(1000)).repeat(4000);
    let rows = read(
        [b"name\n", filler.as_bytes(), b"caf\xe9\n"].concat(),
        "name:string",
    )
    .clean();
    assert_eq!((rows.len(), rows[4000].as_str()), (4001, "caf\u{e9}"));
}

#[test]
fn the_encoding_does_not_depend_on_where_a_refill_ends() {
    const REFILL_BYTES: usize = 3 << 20;
    for bytes_before_the_end in 0..=4 {
        let mut ascii = format!("name\n{}", format!("{}\n", "x".repeat(1000)).repeat(4000));
        ascii.truncate(REFILL_BYTES - bytes_before_the_end - "\ncaf".len());
        let file = |rest: &[u8]| [ascii.as_bytes(), b"\ncaf", rest].concat();
        let last_two = |rows: Vec<String>| rows[rows.len() - 2..].join(" ");

        let latin1 = read(file(b"\xe9\nZo\xeb\n"), "name:string");
        assert_eq!(last_two(latin1.clean()), "café Zoë");
        let utf8 = read(file("é\nZoë\n".as_bytes()), "name:string");
        assert_eq!(last_two(utf8.clean()), "café Zoë");

        let damaged = [b"\xc3\n", "café\nZoë\n".as_bytes()].concat();
        let damaged = read(file(&damaged), "name:string");
        assert_eq!(damaged.rejected.len(), 1);
        assert_eq!(last_two(damaged.rows), "café Zoë");

        let cyrillic = file(b"\xe2\n\xcc\xee\xf1\xea\xe2\xe0\n");
        assert_says(&refusal(cyrillic, "name:string"), "--encoding");
    }
}

#[test]
fn latin1_with_signs_and_no_accents_is_recognised() {
    let prices = [&b"price\n"[..], &b"\xa35\n".repeat(500)].concat();
    assert_eq!(read(prices, "price:string").clean(), ["£5"; 500]);
}

#[test]
fn a_bad_row_is_reported_by_line_and_column_and_costs_no_other() {
    let text =
        "user_id,price,count\n\"two\nlines\",1,1\na,cheap,2\nb,1\n\"open,1,4\nc,1,5,6\nd,1,7\n";
    let outcome = read(text, TABLE);
    assert_eq!(outcome.rows, ["two\nlines | 1.0 | 1", "d | 1.0 | 7"]);
    assert_eq!(
        (outcome.rejected_lines(), &outcome.numbers),
        (vec![4, 5, 6, 7], &vec![1, 6])
    );
    assert_eq!(outcome.rejected[0].column.as_deref(), Some("price"));
    assert_eq!(outcome.rejected[0].raw, b"a,cheap,2");
    for (row, reason) in outcome.rejected.iter().zip([
        "\"cheap\" is not a number",
        "2 cells, not 3",
        "not closed",
        "4 cells",
    ]) {
        assert_says(&row.reason, reason);
    }
}

#[test]
fn quotes_tell_an_empty_string_from_null() {
    let rows = read(
        "a,b\n\"\",1\n,2\n\"say \"\"hi\"\", ok\",3\n",
        "a:string b:int32",
    )
    .clean();
    assert_eq!(rows, [" | 1", "- | 2", "say \"hi\", ok | 3"]);
}

#[test]
fn stray_quotes_in_tab_separated_text_are_data() {
    let rows = read(
        "1\t\"Weird Al\" Yankovic\n2\t12\" single\n3\t\"open\n",
        "n:int32 title:string",
    )
    .clean();
    assert_eq!(
        rows,
        ["1 | \"Weird Al\" Yankovic", "2 | 12\" single", "3 | \"open"]
    );
}

#[test]
fn two_stray_quotes_do_not_swallow_the_rows_between_them() {
    let table = "id:string title:string n:int32";
    let rows = read("a\t\"Heroes\t1\nb\tfoo\t2\nc\t12\"\t3\n", table).clean();
    assert_eq!(rows, ["a | \"Heroes | 1", "b | foo | 2", "c | 12\" | 3"]);
    let rows = read("id\ttitle\tn\na\t\"two\nlines\"\t1\n", table).clean();
    assert_eq!(rows, ["a | two\nlines | 1"]);
}

#[test]
fn doubtful_readings_are_noted() {
    let notes = |text: &str, spec| {
        let reader = TextReader::new(text.as_bytes(), &schema(spec), &Options::default());
        reader.unwrap().notes().concat()
    };
    assert_says(
        &notes("user,item\nann,x\n", "a:string b:string"),
        "read as a row",
    );
    assert_says(
        &notes("t\n202401\n", "t:timestamp"),
        "Unix time before 1980",
    );
    assert_eq!(notes("t\n1706702400\n", "t:timestamp"), "");
}

#[test]
fn a_value_that_is_a_columns_name_does_not_make_a_header() {
    let rows = read(
        "u1,view,0\nu2,click,1\n",
        "user:string kind:string click:int32",
    )
    .clean();
    assert_eq!(rows, ["u1 | view | 0", "u2 | click | 1"]);
    assert_eq!(
        read("u2,click,1\n", "user:string kind:string click:int32").clean(),
        ["u2 | click | 1"]
    );
}

#[test]
fn unknown_columns_are_named_and_missing_ones_are_null() {
    let outcome = read(",count,colour\n0,1,red\n", TABLE);
    assert_eq!(outcome.unknown, ["colour", "column_1"]);
    assert_eq!(outcome.clean(), ["- | - | 1"]);
}

#[test]
fn a_layout_that_cannot_be_told_names_the_flag() {
    assert_says(&refusal("who,cost,amount\na,1,2\n", TABLE), "--columns");
    assert_says(&refusal("a,1\nb,2\n", TABLE), "--columns");
    assert_says(
        &refusal("count,Count,COUNT,count\n1,2,3,4\n", TABLE),
        "two columns",
    );

    let named = Options {
        columns: Some(vec!["count".into(), "user_id".into()]),
        ..Options::default()
    };
    for text in ["1,a\n", "amount,who\n1,a\n", "user_id,count\na,1\n"] {
        assert_eq!(
            read_with(text, TABLE, &named).unwrap().clean(),
            ["a | - | 1"]
        );
    }
}

#[test]
fn other_rows_settle_what_one_value_cannot() {
    let day = |text| read(text, "day:timestamp n:float64");
    assert_eq!(
        day("day;n\n01/02/2024;1.234\n25/02/2024;0,5\n").clean()[0],
        "2024-02-01T00:00:00 | 1234.0"
    );
    assert_eq!(
        day("day;n\n01/02/2024;1.234\n02/25/2024;0.5\n").clean()[0],
        "2024-01-02T00:00:00 | 1.234"
    );
    assert_says(
        &day("day;n\n01/02/2024;1\n").rejected[0].reason,
        "--time-format",
    );
    assert_says(
        &day("day;n\n2024-01-02;1.234\n").rejected[0].reason,
        "--decimal-mark",
    );
    assert_says(
        &refusal("day\n45322\n45323\n", "day:timestamp"),
        "--time-format spreadsheet",
    );
}

#[test]
fn files_with_no_rows_have_none() {
    for text in ["", "\n\n", "user_id,price,count\n"] {
        assert_eq!(read(text, TABLE).clean(), [""; 0]);
    }
}
