//! Reads a file as a part of its data set: with its partition's columns, without its deleted rows,
//! and by the header before it if it has none.

use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;

use super::Source;
use super::batch::BatchSize;
use super::content::Content;
use super::data_set::{Header, Part, PartitionColumns};
use super::reader::FileReader;
use crate::decode::{DecodeError, Decoded, ReadOptions, absent_note, push_number};

pub(super) struct PartReader {
    pub file: FileReader,
    /// The header by which it is read: its own, or the one before it.
    pub header: Option<Arc<Header>>,
    follows_header: bool,
    partition: PartitionColumns,
    source: Source,
    schema: SchemaRef,
}

impl PartReader {
    /// Blocks.
    pub fn open(
        source: &Source,
        content: &Content,
        header_before: Option<Arc<Header>>,
        schema: &SchemaRef,
        options: &ReadOptions,
        size: BatchSize,
    ) -> Result<Self, DecodeError> {
        let partition = PartitionColumns::new(source.partition(), schema, options)?;
        let open = |options: &ReadOptions| FileReader::new(content.clone(), schema, options, size);
        let by_place = |names: Vec<String>| {
            let mut options = options.clone();
            options.basic.columns = Some(names);
            let file = open(&options).ok()?;
            (!file.text()?.has_header()).then_some(file)
        };

        let mut file = open(options);
        let mut header = file.as_ref().ok().and_then(own_header);
        let is_named = |file: &FileReader| header.is_some() || delimiter(file).is_none();
        let mut follows_header = false;
        if options.columns.is_none() && !file.as_ref().is_ok_and(is_named) {
            let following = header_before.and_then(|before| {
                let file = by_place(before.names.clone())?;
                (delimiter(&file)? == before.delimiter).then_some((file, before))
            });
            if let Some((following, before)) = following {
                (file, header, follows_header) = (Ok(following), Some(before), true);
            } else if file.is_err() && !source.partition().is_empty() {
                // Hive's text files have no header, and no cells for the partition's columns.
                let fields = schema.fields().iter().enumerate();
                let in_file = fields.filter(|&(column, _)| !partition.gives(column));
                let names = in_file.map(|(_, field)| field.name().clone()).collect();
                file = by_place(names).map_or(file, Ok);
            }
        }
        Ok(Self {
            file: file?,
            header,
            follows_header,
            partition,
            source: source.clone(),
            schema: schema.clone(),
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        let Some(mut decoded) = self.file.next_batch()? else {
            return Ok(None);
        };
        if let Some(part) = (self.source.part()).filter(|part| !part.deleted_rows.is_empty()) {
            drop_deleted_rows(&mut decoded, part);
        }
        self.partition.fill(&mut decoded)?;
        Ok(Some(decoded))
    }

    /// What was assumed about the file.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.file.notes();
        if let Some(header) = self.file.header() {
            let mut is_absent = vec![true; self.schema.fields().len()];
            for column in header.into_iter().filter_map(|(_, column)| column) {
                is_absent[column] = false;
            }
            let mut absent = Vec::from_iter((0..is_absent.len()).filter(|&at| is_absent[at]));
            let of_file = absent_note(&absent, &self.schema);
            if let Some(at) = notes.iter().position(|it| Some(it) == of_file.as_ref()) {
                absent.retain(|&column| !self.partition.gives(column));
                notes.splice(at..=at, absent_note(&absent, &self.schema));
            }
        }
        if self.follows_header {
            notes.push(
                "it has no header, so it was read by the header of the file before it".into(),
            );
        }
        notes
    }
}

fn drop_deleted_rows(decoded: &mut Decoded, part: &Part) {
    let deleted = &part.deleted_rows;
    let gaps_before = |number| part.id.map_or(0, |_| deleted.rank(number));
    let (mut numbers, mut is_kept) = (Vec::new(), Vec::new());
    for range in &decoded.numbers {
        let mut gaps = gaps_before(range.start);
        for number in range.clone() {
            let is_deleted = deleted.contains(number);
            if !is_deleted {
                push_number(&mut numbers, number - gaps);
            }
            gaps += u64::from(is_deleted && number > range.start && part.id.is_some());
            is_kept.push(!is_deleted);
        }
    }
    let kept = filter_record_batch(&decoded.batch, &BooleanArray::from(is_kept));
    (decoded.batch, decoded.numbers) = (kept.expect("every row has one number"), numbers);
    decoded.rejected.retain(|row| !deleted.contains(row.row));
    for rejected in &mut decoded.rejected {
        rejected.row -= gaps_before(rejected.row);
    }
}

fn delimiter(file: &FileReader) -> Option<&str> {
    file.text()?.delimiter()
}

fn own_header(file: &FileReader) -> Option<Arc<Header>> {
    let text = file.text().filter(|text| text.has_header())?;
    Some(Arc::new(Header {
        delimiter: text.delimiter()?.into(),
        names: text.header()?.into_iter().map(|(name, _)| name).collect(),
    }))
}
