//! Converts a batch, column by column, to exactly the table's schema.
//!
//! A column that already has the right type is passed on without a copy. A type that no column can
//! hold refuses the whole batch by the column's name; a value that does not fit rejects its row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{ArrowError, DataType, Fields, Schema, SchemaRef};
use arrow_select::filter::{filter, filter_record_batch};

use super::cells::row_as_json;
use super::convert::{convert, overlong_lists, unreadable};
use super::extract::{Extractor, WantedKeys};
use super::flatten::{Leaf, item_type};
use super::size::{Cost, conversion_cost, measuring_bytes, row_sizes};
use super::sources::match_columns;
use crate::column::Column;
use crate::error::{Malformed, TooLarge};
use crate::fault::{Cause, Fault};
use crate::limits::MAX_REQUEST_REJECTS;
use crate::value::{Misfit, Spelling};
use crate::{
    DecodeError, Decoded, Layout, MAX_DECODED_BYTES, MAX_ROW_BYTES, Meter, Options, ReadOptions,
    Rejected, push_number, sparse_batch,
};

/// Even an empty array takes about this much memory.
pub(super) const ARRAY_BYTES: usize = 256;

/// Matches `batch`'s columns to `schema` by name and converts them. Missing columns become null.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<Decoded, DecodeError> {
    let conformer = Conformer::new(batch.schema_ref().fields(), schema, &Options::default())?;
    let part = conformer.conform(batch, &mut Meter::new(MAX_DECODED_BYTES, &mut |_| true))?;
    conformer.complete(vec![part], Layout::Plain)
}

/// Converts batches that share one input schema. Names and types are matched once, when it is made.
pub struct Conformer {
    schema: SchemaRef,
    /// Where each of the table's columns comes from.
    sources: Vec<Option<Leaf>>,
    /// The columns whose sources can hold a value, and their schema.
    filled: Vec<usize>,
    filled_schema: SchemaRef,
    wanted_keys: WantedKeys,
    unknown: Vec<String>,
    spelling: Spelling,
}

/// A batch's columns, in the table's order, with what they would take once decoded.
struct Measured {
    inputs: Vec<Option<ArrayRef>>,
    column_sizes: Vec<usize>,
    row_sizes: Vec<usize>,
}

/// The first fault of each bad row.
type Faults = BTreeMap<usize, Fault>;

impl Conformer {
    pub fn new(input: &Fields, schema: &SchemaRef, options: &Options) -> Result<Self, DecodeError> {
        Self::for_file(input, schema, &options.into())
    }

    pub fn for_file(
        input: &Fields,
        schema: &SchemaRef,
        options: &ReadOptions,
    ) -> Result<Self, DecodeError> {
        let (sources, unknown) = match_columns(input, schema)?;
        let spelling = Spelling::default().given(options);
        let has_values = |leaf: &Leaf| leaf.data_type != DataType::Null;
        let filled = (0..sources.len()).filter(|&at| sources[at].as_ref().is_some_and(has_values));
        let filled = Vec::from_iter(filled);
        let fields = filled.iter().map(|&at| Arc::clone(&schema.fields()[at]));
        Ok(Self {
            schema: schema.clone(),
            filled_schema: Arc::new(Schema::new(Vec::from_iter(fields))),
            filled,
            wanted_keys: WantedKeys::of(sources.iter().flatten()),
            sources,
            unknown,
            spelling,
        })
    }

    /// The input's top-level columns that hold any of the table's, ascending.
    pub fn roots(&self) -> Vec<usize> {
        let mut roots: Vec<_> = self
            .sources
            .iter()
            .flatten()
            .map(|leaf| leaf.root)
            .collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// Expects batches that hold only the [`roots`](Self::roots) from now on.
    pub fn project(&mut self) {
        let roots = self.roots();
        for leaf in self.sources.iter_mut().flatten() {
            leaf.root = roots.partition_point(|&root| root < leaf.root);
        }
    }

    /// The names of the input's columns, each with the table's column that it goes to.
    pub fn header(&self) -> Vec<(String, Option<usize>)> {
        let sources = self.sources.iter().enumerate();
        let known = sources.filter_map(|(at, leaf)| Some((leaf.as_ref()?.name.clone(), Some(at))));
        let unknown = self.unknown.iter().map(|name| (name.clone(), None));
        known.chain(unknown).collect()
    }

    /// The columns whose source has values, or a list's items, of this type.
    pub fn columns_from(&self, value_type: &DataType) -> Vec<usize> {
        let has_it =
            |leaf: &Leaf| item_type(&leaf.data_type).unwrap_or(&leaf.data_type) == value_type;
        let columns = 0..self.sources.len();
        columns
            .filter(|&at| self.sources[at].as_ref().is_some_and(has_it))
            .collect()
    }

    /// Whether any list is cut out of a string.
    pub fn splits_lists(&self) -> bool {
        let is_list = |data_type: &DataType| item_type(data_type).is_some();
        let mut columns = self
            .filled
            .iter()
            .map(|&at| (&self.sources[at], self.schema.field(at)));
        columns.any(|(leaf, field)| {
            is_list(field.data_type())
                && leaf.as_ref().is_some_and(|leaf| !is_list(&leaf.data_type))
        })
    }

    pub fn absent_columns(&self) -> Vec<usize> {
        (0..self.sources.len())
            .filter(|&column| self.sources[column].is_none())
            .collect()
    }

    /// Converts the columns that the input has, asking `meter` before it takes memory. The others
    /// are left for [`complete`](Self::complete).
    pub fn conform(&self, batch: &RecordBatch, meter: &mut Meter) -> Result<Decoded, DecodeError> {
        let (rows, measured) = (batch.num_rows(), self.measure(batch, meter)?);
        let mut faults = self.oversized_rows(&measured)?;
        let fits = |&row: &usize| measured.row_sizes[row] <= MAX_ROW_BYTES;
        let places = (!faults.is_empty()).then(|| Vec::from_iter((0..rows).filter(fits)));
        let place = |index: usize| places.as_ref().map_or(index, |places| places[index]);
        let count = places.as_ref().map_or(rows, Vec::len);

        let mut columns = Vec::new();
        for (column, input, cost) in self.to_convert(&measured, !faults.is_empty(), meter)? {
            let field = self.schema.field(column);
            let kind = Column::new(field)?.type_name();
            let misfit = |index: usize, misfit: Misfit, value: &str| {
                blame(&mut faults, place(index), || Fault {
                    column: Some(column),
                    cause: Cause::Misfit {
                        misfit,
                        value: value.into(),
                        column_type: kind.clone(),
                    },
                });
            };
            meter.borrow(cost.scratch)?;
            let output = convert(&input, field, &self.spelling, misfit)?;
            meter.hold(cost.overrun(&output))?;
            columns.push(output);
        }
        let is_good = (0..count).map(|index| !faults.contains_key(&place(index)));
        let is_good = BooleanArray::from(Vec::from_iter(is_good));
        let mut numbers = Vec::new();
        for index in is_good.values().set_indices() {
            push_number(&mut numbers, place(index) as u64);
        }
        let all = sparse_batch(&self.filled_schema, columns, count).map_err(invalid)?;
        let unknown = self.unknown.iter().filter(|_| rows > 0);
        Ok(Decoded {
            rejected: self.all_rejected(&measured, faults, meter)?,
            batch: filter_record_batch(&all, &is_good).map_err(invalid)?,
            numbers,
            unknown_fields: unknown.map(|name| (name.clone(), rows as u64)).collect(),
        })
    }

    /// Puts results of [`conform`](Self::conform) together, with nulls for the other columns.
    pub fn complete(&self, parts: Vec<Decoded>, layout: Layout) -> Result<Decoded, DecodeError> {
        let mut all = Decoded::concat(&self.filled_schema, parts).map_err(invalid)?;
        let rows = all.batch.num_rows();
        let columns = self.schema.fields().iter().enumerate();
        let columns = columns.map(|(column, field)| match self.filled.binary_search(&column) {
            Ok(at) => Arc::clone(all.batch.column(at)),
            Err(_) => layout.nulls(field.data_type(), rows),
        });
        all.batch = sparse_batch(&self.schema, columns.collect(), rows).map_err(invalid)?;
        Ok(all)
    }

    fn measure(&self, batch: &RecordBatch, meter: &mut Meter) -> Result<Measured, DecodeError> {
        let rows = batch.num_rows();
        meter.count_input(rows.saturating_mul(4 * self.sources.len().max(4)))?;
        let roots = self.sources.iter().flatten();
        let scratch = roots.map(|leaf| measuring_bytes(batch.column(leaf.root)));
        meter.borrow(rows * size_of::<usize>() + scratch.max().unwrap_or(0))?;

        let (mut inputs, mut column_sizes, mut sizes) = (Vec::new(), Vec::new(), vec![0; rows]);
        let mut extractor = Extractor::new(batch, &self.wanted_keys);
        for (source, field) in self.sources.iter().zip(self.schema.fields()) {
            let input = (source.as_ref()).map(|leaf| extractor.extract(leaf));
            let input = (input.transpose()).map_err(|error| unreadable(field, &error))?;
            let size = (input.as_ref()).map_or(Some(0), |input| row_sizes(input, &mut sizes));
            column_sizes.push(size.ok_or(TooLarge::OnceDecoded)?);
            inputs.push(input);
        }
        // Oversized rows are rejected without being converted, so they do not count against the
        // limit.
        let oversized: usize = sizes.iter().filter(|&&size| size > MAX_ROW_BYTES).sum();
        meter.count_input(column_sizes.iter().sum::<usize>() - oversized)?;
        Ok(Measured {
            inputs,
            column_sizes,
            row_sizes: sizes,
        })
    }

    fn oversized_rows(&self, measured: &Measured) -> Result<Faults, DecodeError> {
        let mut faults = Faults::new();
        let is_oversized = |&row: &usize| measured.row_sizes[row] > MAX_ROW_BYTES;
        let mut rows = (0..measured.row_sizes.len())
            .filter(is_oversized)
            .peekable();
        if rows.peek().is_none() {
            return Ok(faults);
        }
        for (column, input) in measured.inputs.iter().enumerate() {
            let kind = Column::new(self.schema.field(column))?.type_name();
            for row in input.iter().flat_map(overlong_lists).filter(is_oversized) {
                blame(&mut faults, row, || Fault {
                    column: Some(column),
                    cause: Cause::Misfit {
                        misfit: Misfit::TooManyItems,
                        value: String::new(),
                        column_type: kind.clone(),
                    },
                });
            }
        }
        rows.for_each(|row| blame(&mut faults, row, || *Fault::of_row(Cause::TooLong)));
        Ok(faults)
    }

    /// Each filled column's input, less any oversized rows, once there is room for the results.
    fn to_convert(
        &self,
        measured: &Measured,
        has_oversized_rows: bool,
        meter: &mut Meter,
    ) -> Result<Vec<(usize, ArrayRef, Cost)>, DecodeError> {
        let fit = measured.row_sizes.iter().map(|&size| size <= MAX_ROW_BYTES);
        let fit = has_oversized_rows.then(|| BooleanArray::from(Vec::from_iter(fit)));
        let (mut inputs, mut held) = (Vec::new(), 0);
        for &column in &self.filled {
            let mut input = (measured.inputs[column].clone()).expect("it has a source");
            let mut size = measured.column_sizes[column];
            if let Some(fit) = &fit {
                input = filter(&input, fit).map_err(invalid)?;
                size = row_sizes(&input, &mut vec![0; input.len()]).unwrap_or(size);
            }
            let cost = conversion_cost(&input, size, self.schema.field(column).data_type());
            held += cost.held + ARRAY_BYTES;
            inputs.push((column, input, cost));
        }
        meter.hold(held)?;
        Ok(inputs)
    }

    fn all_rejected(
        &self,
        measured: &Measured,
        faults: Faults,
        meter: &mut Meter,
    ) -> Result<Vec<Rejected>, DecodeError> {
        let (is_too_many, mut all) = (faults.len() > MAX_REQUEST_REJECTS, Vec::new());
        for (row, fault) in faults {
            let rejected = self.rejected(&measured.inputs, row, fault, measured.row_sizes[row]);
            if is_too_many {
                return Err(Malformed::TooManyRejects { first: rejected }.into());
            }
            meter.count_input(rejected.raw.len())?;
            meter.hold(rejected.bytes())?;
            all.push(rejected);
        }
        Ok(all)
    }

    fn rejected(
        &self,
        inputs: &[Option<ArrayRef>],
        row: usize,
        fault: Fault,
        size: usize,
    ) -> Rejected {
        let named = self.schema.fields().iter().zip(inputs);
        let named = named.filter_map(|(field, input)| Some((field.as_ref(), input.as_ref()?)));
        Rejected {
            row: row as u64,
            line: row as u64 + 1,
            column: fault
                .column
                .map(|column| self.schema.field(column).name().clone()),
            reason: fault.cause.to_string(),
            raw: if size > MAX_ROW_BYTES {
                Vec::new()
            } else {
                row_as_json(named, row)
            },
        }
    }
}

fn invalid(error: ArrowError) -> DecodeError {
    Malformed::ArrowData(error).into()
}

/// Notes a row's fault, unless it has one or there are too many already.
fn blame(faults: &mut Faults, row: usize, fault: impl FnOnce() -> Fault) {
    if faults.len() <= MAX_REQUEST_REJECTS {
        faults.entry(row).or_insert_with(fault);
    }
}
