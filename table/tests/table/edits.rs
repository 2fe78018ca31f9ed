//! Derived and amended columns: what the log allows, and what readers then see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use futures::stream;
use headrace_settings::Span;
use headrace_table::*;
use object_store::memory::InMemory;

use crate::fixture::{Fixture, erasure, impatient, numbers_in, schema, stored};

/// The numbers' table, with a section for each `(name, definition)` that gives `NAME.n`.
fn with_sections(sections: &[(&str, &str)]) -> Schema {
    let section = |&(name, definition): &(&str, &str)| {
        let column = (format!("{name}.n"), "int64".parse().unwrap());
        Section::new(name, definition, vec!["n".into()], [column])
    };
    Schema {
        derived: sections.iter().map(section).collect(),
        ..schema(&[("n", "int64")])
    }
}

async fn derived_table(commits: usize) -> Fixture {
    let fixture = Fixture::simulated().await;
    fixture.count_on(commits).await;
    let wanted = with_sections(&[("a", "first")]);
    fixture.table.change_schema(&wanted).await.unwrap();
    fixture
}

/// Fills `file` with each row's position times `factor`, as computed at `revision`.
async fn fill_file(
    fixture: &Fixture,
    name: &str,
    file: TableFile,
    factor: i64,
    revision: u64,
) -> Result<()> {
    let section = fixture.table.schema().section(name).unwrap().clone();
    let values = |block: &Block| {
        let numbers = block.positions().map(|at| at.0 as i64 * factor);
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
        Ok(vec![(section.columns[0].id, numbers)])
    };
    let values = stream::iter(Vec::from_iter(file.blocks.iter().map(values)));
    let edit = Edit::Fill {
        sections: vec![section.id],
        revision,
        sources: BTreeMap::new(),
    };
    (fixture.table.edit_file(&fixture.keys, file, edit, values)).await
}

/// Fills up to `files` more files.
async fn fill(fixture: &Fixture, name: &str, factor: i64, files: usize) {
    let table = &fixture.table;
    for _ in 0..files {
        let next = table.filled_to(table.schema().section(name).unwrap().id);
        if let Some(file) = table.file_from(next.unwrap()).await.unwrap() {
            let revision = table.head().revision;
            fill_file(fixture, name, file, factor, revision)
                .await
                .unwrap();
        }
    }
}

async fn column(fixture: &Fixture, name: &str) -> Result<Vec<i64>> {
    let batches = fixture.read(&fixture.table.schema(), &[name]).await?;
    Ok(Vec::from_iter(
        batches.iter().flat_map(|batch| numbers_in(batch.column(0))),
    ))
}

async fn amend(fixture: &Fixture, name: &str, values: ArrayRef, claim: u64) -> Result<()> {
    let id = fixture.table.schema().column_id(name).unwrap();
    let edit = Edit::Amend {
        columns: vec![id],
        rows: values.len() as u64,
        claim: ([7; 32].into(), claim..claim + 1),
    };
    let (file, values) = (
        fixture.files().await.remove(0),
        stream::iter([Ok(vec![(id, values)])]),
    );
    (fixture.table.edit_file(&fixture.keys, file, edit, values)).await
}

#[tokio::test(start_paused = true)]
async fn a_derived_column_is_an_error_until_it_is_filled_and_a_first_fill_disturbs_no_one() {
    let fixture = derived_table(3).await;
    fill(&fixture, "a", 10, 2).await;
    let unfilled = column(&fixture, "a.n").await.unwrap_err();
    assert!(
        matches!(unfilled, TableError::Underived { .. }),
        "{unfilled}"
    );
    assert_eq!(fixture.table.first_underived_block(), Some(BlockId(2)));

    fill(&fixture, "a", 10, 1).await;
    let expected = Vec::from_iter((0..9).map(|n| n * 10));
    assert_eq!(column(&fixture, "a.n").await.unwrap(), expected);
    assert_eq!(fixture.numbers().await.unwrap(), Vec::from_iter(0..9));
    assert_eq!(fixture.table.head().revision, 0);
    assert_eq!(
        fixture.reopen().await.unwrap().first_underived_block(),
        None
    );
    assert_eq!(fixture.problems().await, [""; 0]);

    let block = fixture.files().await.remove(0).blocks.remove(0);
    let derived = fixture.table.schema().column_id("a.n").unwrap();
    let size_for = |column| block.clone().as_read_by(&[column]).decoded_bytes;
    assert_eq!(size_for(derived), size_for(ColumnId(1)) + 3 * 8);
}

#[tokio::test(start_paused = true)]
async fn a_fill_is_refused_out_of_turn_twice_or_across_an_erasure() {
    let fixture = derived_table(3).await;
    let files = fixture.files().await;
    let is_refused = |outcome| matches!(outcome, Err(TableError::Conflict(_)));
    assert!(is_refused(
        fill_file(&fixture, "a", files[1].clone(), 1, 0).await
    ));
    fill(&fixture, "a", 1, 1).await;
    assert!(is_refused(
        fill_file(&fixture, "a", files[0].clone(), 2, 0).await
    ));

    let erasure = erasure(&fixture.table, |n| n == 1);
    erasure.run(&fixture.table, &fixture.keys).await.unwrap();
    assert!(is_refused(
        fill_file(&fixture, "a", files[1].clone(), 1, 0).await
    ));
    fill(&fixture, "a", 1, 2).await;
    assert_eq!(
        column(&fixture, "a.n").await.unwrap(),
        [0, 2, 3, 4, 5, 6, 7, 8]
    );
}

#[tokio::test(start_paused = true)]
async fn a_definition_changes_only_by_a_rebuild_which_revises_its_own_columns() {
    let fixture = derived_table(2).await;
    let table = &fixture.table;
    fill(&fixture, "a", 1, 2).await;
    let (before, id) = (table.head(), table.schema().column_id("a.n").unwrap());
    let changed = with_sections(&[("a", "second")]);
    let refusal = table.change_schema(&changed).await.unwrap_err().to_string();
    assert!(refusal.contains("derive --rebuild a"), "{refusal}");

    let rebuilt = ["a".to_owned()];
    table
        .change_schema_rebuilding(&changed, &rebuilt)
        .await
        .unwrap();
    assert_eq!(table.schema().column(id).unwrap().generation, Some(1));
    fixture.count_on(1).await;
    fill(&fixture, "a", -1, 3).await;
    assert_eq!(
        column(&fixture, "a.n").await.unwrap(),
        Vec::from_iter((0..9).map(|n| -n))
    );

    let revised = table.blocks_revised_since(&before).await.unwrap();
    let revisions = |column| Vec::from_iter(revised.iter().map(|b| b.revision_for(&[column])));
    assert_eq!(
        (revisions(id), revisions(ColumnId(1))),
        (vec![2, 3], vec![0, 0])
    );
    assert_eq!(
        [id, ColumnId(1)].map(|column| table.revision_for([column])),
        [3, 0]
    );
    assert_eq!(table.last_edit(), 0, "other sections' fills may go on");
}

#[tokio::test(start_paused = true)]
async fn files_are_merged_on_each_side_of_a_fill_and_across_it_once_it_has_passed() {
    let fixture = derived_table(6).await;
    fill(&fixture, "a", 1, 3).await;
    fixture.tidy(&impatient()).await;
    assert_eq!(fixture.files().await.len(), 2);
    fill(&fixture, "a", 1, 1).await;
    fixture.tidy(&impatient()).await;
    assert_eq!(fixture.files().await.len(), 1);
    assert_eq!(
        column(&fixture, "a.n").await.unwrap(),
        Vec::from_iter(0..18)
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_expires_while_a_row_is_not_derived() {
    let fixture = derived_table(3).await;
    let config = UpkeepConfig {
        retain_age: Some(Span(Duration::from_secs(60))),
        ..impatient()
    };
    fill(&fixture, "a", 1, 3).await;
    tokio::time::sleep(Duration::from_secs(120)).await;
    fixture.count_on(1).await;
    let pass = fixture.tidy(&config).await;
    assert_eq!(pass.rows_expired, 0);
    assert!(pass.held_by.unwrap().holder.contains("`a`"));
    fill(&fixture, "a", 1, 1).await;
    assert_eq!(fixture.tidy(&config).await.rows_expired, 9);
}

#[tokio::test(start_paused = true)]
async fn an_erasure_drops_removed_sections_from_every_file() {
    let fixture = derived_table(2).await;
    let table = &fixture.table;
    fill(&fixture, "a", 1, 2).await;
    table.change_schema(&with_sections(&[])).await.unwrap();
    let erased = erasure(table, |n| n == 0).run(table, &fixture.keys).await;
    assert_eq!(erased.unwrap(), (1, 1));
    for file in fixture.files().await {
        assert_eq!(table.columns_in(&file).unwrap().columns.len(), 1);
    }
}

#[tokio::test]
async fn an_amendment_adds_and_widens_columns_and_moves_the_time_range() {
    let mut config = TableConfig::new("clicks");
    config.event_time = Some("ts".into());
    let first = schema(&[("n", "int32"), ("ts", "timestamp"), ("tag", "string")]);
    let fixture = Fixture::configured(config, first.clone()).await;
    let times = |times: [i64; 2]| -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from(times.to_vec()).with_timezone("UTC"))
    };
    let numbers = Arc::new(Int32Array::from(vec![1, 2]));
    let tags = Arc::new(StringArray::from(vec!["old", "old"]));
    let rows = stored(&first, vec![numbers, times([5, 6]), tags]);
    fixture.append(&first, vec![rows]).await;
    let table = &fixture.table;
    let wide = [("n", "int64"), ("ts", "timestamp"), ("tag", "string")];
    table.change_schema(&schema(&wide[..2])).await.unwrap();
    table.change_schema(&schema(&wide)).await.unwrap();

    let large = Arc::new(Int64Array::from(vec![1, 1 << 40]));
    amend(&fixture, "n", large, 0).await.unwrap();
    amend(&fixture, "ts", times([9, -3]), 1).await.unwrap();
    let entries = Arc::new(StringArray::from(vec!["unused", "new", "new"]));
    let tags = DictionaryArray::new(Int32Array::from(vec![2, 1]), entries);
    amend(&fixture, "tag", Arc::new(tags), 2).await.unwrap();
    let repeated = amend(&fixture, "ts", times([0, 0]), 1).await;
    assert!(matches!(repeated, Err(TableError::Conflict(_))));

    assert_eq!(column(&fixture, "n").await.unwrap(), [1, 1 << 40]);
    let block = &fixture.files().await[0].blocks[0];
    assert_eq!(block.event_times, Some((Timestamp(-3), Timestamp(9))));
    for (schema, expected) in [(&*table.schema(), "new"), (&first, "old")] {
        let rows = fixture.read(schema, &["tag"]).await.unwrap();
        let entries = rows[0].column(0).as_dictionary::<Int32Type>().values();
        assert_eq!(
            entries.as_string::<i32>(),
            &StringArray::from(vec![expected])
        );
    }
    assert_eq!(fixture.problems().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_table_keeps_format_1_until_it_has_a_section() {
    let fixture = Fixture::simulated_as(Format::FIRST, Arc::new(InMemory::new())).await;
    let newest = async || {
        let path = format!("log/{:020}.json", fixture.table.head().commit.0);
        fixture.bytes_of(&path).await
    };
    fixture.count_on(2).await;
    fixture.tidy(&impatient()).await;
    assert!(newest().await.starts_with(br#"{"format":1,"#));
    let wanted = with_sections(&[("a", "first")]);
    fixture.table.change_schema(&wanted).await.unwrap();
    assert!(newest().await.starts_with(br#"{"format":2,"#));
    assert_eq!(fixture.table.format(), Format::EDITS);
}
