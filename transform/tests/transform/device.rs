//! Hand-overs, read by a plain reader that panics on any index outside its array. The kernels
//! themselves are tested in Python.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, types::Int64Type};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use headrace_table::packed::{CellKind, Cells, PackedColumn, Shape, Values};
use headrace_transform::{
    Batch, DevicePlan, HANDOVER_RECORDS, Handover, Piece, Plan, Program, Tensors, TransformError,
};
use proptest::prelude::*;

use crate::{reference, table};

type Record = HashMap<&'static str, i64>;

const SPARSE: &str = r#"sparse = [
    { columns = ["id", "list", "common"] },
    { name = "filled", columns = ["id"], ops = [{ op = "fill_null", value = 9 }] },
    { name = "recent", columns = ["list"], ops = [{ op = "last", n = 2 }] },
    { name = "pairs", columns = ["list"], ops = [{ op = "cross", with = ["id", "common"] }, { op = "first", n = 3 }] },
    { name = "on_cpu", columns = ["list"], ops = [{ op = "enumerate" }] },
]"#;

/// A span's columns, decoded and packed.
struct Span {
    block: RecordBatch,
    packed: HashMap<&'static str, PackedColumn>,
}

fn span(rows: usize) -> Span {
    let cells = |numbers: Vec<u16>| Cells::of_array(numbers.into());
    let values = |base, numbers| Values::Cells(CellKind::Above(base), cells(numbers));
    let draw = |row: usize, below: u64| (reference::h(row as u64, below) % below) as u16;
    let lists = |items: &dyn Fn(usize) -> Vec<u16>| -> ArrayRef {
        let list = |row| Some(items(row).into_iter().map(|item| Some(i64::from(item))));
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
            (0..rows).map(list),
        ))
    };

    let keys = Vec::from_iter((0..rows).map(|row| (draw(row, 5) > 0).then(|| draw(row, 50))));
    let flags = BooleanBuffer::from_iter(keys.iter().map(Option::is_some));
    let id = PackedColumn::new(
        None,
        Shape::Flagged { flags, length: 1 },
        Some(cells(keys.iter().flatten().copied().collect())),
        values(-7, (0..50).map(|entry| 3 * entry).collect()),
    );
    let ids = Int64Array::from_iter(keys.iter().map(|key| Some(3 * i64::from((*key)?) - 7)));

    let own = |row: usize| Vec::from_iter(row as u16..row as u16 + draw(row, 4));
    let offsets = OffsetBuffer::from_lengths((0..rows).map(|row| own(row).len()));
    let items = values(0, (0..rows).flat_map(own).collect());
    let list = PackedColumn::new(None, Shape::Jagged(offsets), None, items);

    let common = PackedColumn::new(
        Some(cells((0..rows).map(|row| draw(row, 6)).collect())),
        Shape::Even { rows: 6, length: 2 },
        None,
        values(0, (0..12).collect()),
    );
    let columns = vec![
        ("id", Arc::new(ids) as ArrayRef),
        ("list", lists(&own)),
        (
            "common",
            lists(&|row| vec![2 * draw(row, 6), 2 * draw(row, 6) + 1]),
        ),
    ];
    let packed = [("id", id), ("list", list), ("common", common)];
    Span {
        block: table::with_positions(columns, 0),
        packed: packed.map(|(name, column)| (name, column.unwrap())).into(),
    }
}

/// A job, and its tensors for a span on either path.
struct Case {
    plan: Plan,
    device: DevicePlan,
    program: Program,
    finished: Tensors,
    unfinished: Tensors,
}

impl Case {
    fn new(rows: usize, choice: &str) -> Self {
        let Span { block, packed } = span(rows);
        let plan = table::plan(&format!("{choice}\n{SPARSE}"), &block.schema());
        let mut program = Program::default();
        let device = program.add(&plan);
        let unfinished = device.apply_with::<TransformError>(
            &plan,
            &plan.select(&block).unwrap(),
            |name| Ok(packed.get(name).cloned()),
            |name| Ok(block[name].clone()),
        );
        Self {
            finished: table::tensors(&plan, &block),
            unfinished: unfinished.unwrap(),
            plan,
            device,
            program,
        }
    }

    /// Each of `steps` is some rows of `tensors`.
    fn hand_over(
        &self,
        tensors: &Tensors,
        steps: &[Range<usize>],
    ) -> Result<Reader, TransformError> {
        let step = |rows: &Range<usize>| {
            let (plan, rows) = (&self.device, rows.clone());
            vec![Piece {
                tensors,
                plan,
                rows,
            }]
        };
        let steps = Vec::from_iter(steps.iter().map(step));
        let (handover, _) = Handover::assemble(self.plan.layout(), &steps)?;
        let mut bytes = vec![0xff; handover.bytes()];
        handover.write(&mut bytes);
        let program = self.program.words().to_vec();
        Ok(Reader { bytes, program })
    }

    fn sent(&self, message: Vec<u8>) -> Result<Tensors, TransformError> {
        Tensors::decode(self.plan.layout(), message.into())
    }
}

struct Reader {
    bytes: Vec<u8>,
    program: Vec<i64>,
}

impl Reader {
    fn number(&self, bit: i64, width: i64, index: i64) -> i64 {
        let at = |at: i64| i64::from(self.bytes[at as usize / 8] >> (at % 8) & 1);
        let bits = bit + index * width..bit + (index + 1) * width;
        bits.rev().fold(0, |all, bit| all << 1 | at(bit))
    }

    fn record(&self, name: &str, at: i64, index: i64) -> Record {
        let (_, fields) = HANDOVER_RECORDS
            .iter()
            .find(|(own, _)| *own == name)
            .unwrap();
        let words = self.bytes[at as usize..].as_chunks().0;
        let words = words[index as usize * fields.len()..].iter();
        (fields
            .iter()
            .copied()
            .zip(words.map(|word| i64::from_le_bytes(*word))))
        .collect()
    }

    /// `at`, through the array of that name if the record has one.
    fn through(&self, record: &Record, name: &str, at: i64) -> i64 {
        match record[&*format!("{name}_bit")] {
            -1 => at,
            bit => self.number(bit, record[&*format!("{name}_width")], at),
        }
    }

    fn items(&self, input: &Record, row: i64) -> Range<i64> {
        assert!(row < input["rows"]);
        let (row, length) = (self.through(input, "lists", row), input["length"]);
        assert!(row < input["shape_rows"]);
        let base = |row: i64| self.number(8 * input["bases_at"], 32, row / 64);
        match input["shape"] {
            0 => row * length..(row + 1) * length,
            1 => {
                let word = self.number(8 * input["flags_at"], 64, row / 64) as u64;
                let before = base(row) + i64::from((word & !(u64::MAX << (row % 64))).count_ones());
                before * length..(before + (word >> (row % 64) & 1) as i64) * length
            }
            _ => {
                let start = |row| base(row) + self.through(input, "offsets", row);
                start(row)..start(row + 1)
            }
        }
    }

    fn ids(&self, tile: &Record, input: &Record, row: i64) -> Vec<i64> {
        let row = match input["arranged"] {
            0 => self.through(tile, "rows", tile["part_row"] + row),
            _ => tile["part_row"] + row,
        };
        let id = |item: i64| {
            assert!(item < input["items"]);
            let entry = self.through(input, "keys", item);
            assert!(entry < input["entries"]);
            input["base"].wrapping_add(self.through(input, "values", entry))
        };
        self.finish(input, self.items(input, row).map(id).collect())
    }

    /// The job's only instruction is Fill.
    fn finish(&self, chain: &Record, mut ids: Vec<i64>) -> Vec<i64> {
        match chain["keep"] {
            0 => {}
            first @ 1.. => ids.truncate(first as usize),
            last => _ = ids.drain(..ids.len().saturating_sub(-last as usize)),
        }
        if chain["fills"] == 1 && ids.is_empty() {
            ids.push(self.program[chain["first_instruction"] as usize + 1]);
        }
        ids
    }

    /// A step's `values` and `lengths`. Each tile must have as many ids as the host counted.
    fn step(&self, number: i64) -> (Vec<i64>, Vec<i32>) {
        let header = self.record("Header", 0, 0);
        let step = self.record("Step", header["steps_at"], number);
        let (keys, mut values, mut lengths) = (header["features"], Vec::new(), Vec::new());
        let tiles = step["first_tile"]..step["first_tile"] + step["tiles"];
        for (key, number) in (0..keys).flat_map(|key| tiles.clone().map(move |tile| (key, tile))) {
            let tile = self.record("Tile", header["tiles_at"], number);
            let feature = self.record("Feature", header["features_at"], tile["part"] * keys + key);
            let input = |at| self.record("Input", header["inputs_at"], feature["first_input"] + at);
            let (inputs, start) = (
                Vec::from_iter((0..feature["inputs"]).map(input)),
                values.len(),
            );
            for row in 0..tile["rows"] {
                let each = inputs.iter().map(|input| self.ids(&tile, input, row));
                let ids = self.finish(&feature, each.reduce(cross).unwrap());
                lengths.push(ids.len() as i32);
                values.extend(ids);
            }
            let counted = |at| {
                self.number(
                    8 * header["tile_ids_at"],
                    32,
                    2 * (number * keys + key) + at,
                )
            };
            assert_eq!(
                [start, values.len() - start],
                [0, 1].map(|at| counted(at) as usize)
            );
        }
        assert_eq!(values.len() as i64, step["ids"]);
        (values, lengths)
    }
}

fn cross(firsts: Vec<i64>, seconds: Vec<i64>) -> Vec<i64> {
    let pairs = firsts
        .iter()
        .flat_map(|a| seconds.iter().map(move |b| (a, b)));
    (pairs.map(|(&a, &b)| reference::h(b as u64, a as u64) as i64)).collect()
}

const CHOICES: [&str; 5] = [
    "",
    "filter = 'id IS NULL OR id > 10'",
    "filter = 'id < 20'",
    "shuffle_seed = 1",
    "shuffle_seed = 2\nfilter = 'id < 20'",
];

proptest! {
    #![proptest_config(table::seeded(30))]

    #[test]
    fn each_ranks_steps_have_the_ids_of_its_batches(
        rows in 50..1500usize,
        choice in prop::sample::select(&CHOICES[..]),
        (ranks, batch_size, skipped) in (1..5usize, 30..1400usize, 0..3usize),
    ) {
        let case = Case::new(rows, choice);
        let kept = case.finished.len();
        let starts = (skipped..kept).step_by(ranks * batch_size);
        let steps = Vec::from_iter(starts.map(|start| start..kept.min(start + batch_size)));
        let sent = case.sent(case.unfinished.encode(&steps).concat()).unwrap();
        let received = Vec::from_iter((0..steps.len()).map(|n| n * batch_size..n * batch_size + steps[n].len()));
        // An older worker sends finished tensors.
        for (tensors, own) in [(&case.unfinished, &steps), (&sent, &received), (&case.finished, &steps)] {
            let reader = case.hand_over(tensors, own).unwrap();
            for (number, rows) in steps.iter().enumerate() {
                let batch = Batch::assemble(case.plan.layout(), &[(&case.finished, rows.clone())]).unwrap();
                prop_assert_eq!(reader.step(number as i64), (table::ids(&batch), batch.lengths));
            }
        }
    }
}

#[test]
fn the_device_takes_the_features_whose_operators_it_has() {
    let device = Case::new(10, "").device;
    let names = ["id", "list", "common", "filled", "recent", "pairs"];
    assert_eq!(Vec::from_iter(device.on_device()), names);
}

#[test]
fn unfinished_tensors_make_no_batch_on_the_cpu() {
    let case = Case::new(10, "");
    assert!(Batch::assemble(case.plan.layout(), &[(&case.unfinished, 0..10)]).is_err());
}

#[test]
fn a_damaged_message_is_refused_or_gives_a_hand_over_that_is_read_in_bounds() {
    let (mut refused, mut read) = (0, 0);
    for choice in [CHOICES[1], CHOICES[3]] {
        let case = Case::new(12, choice);
        let all = 0..case.unfinished.len();
        let message = case.unfinished.encode(&[all]).concat();
        for (at, bit) in (0..message.len()).flat_map(|at| [(at, 0), (at, at % 7 + 1)]) {
            // Most of a small message is padding.
            if message[at.saturating_sub(8)..=at]
                .iter()
                .all(|&byte| byte == 0)
            {
                continue;
            }
            let mut changed = message.clone();
            changed[at] ^= 1 << bit;
            let all = |tensors: Tensors| {
                let rows = 0..tensors.len();
                case.hand_over(&tensors, &[rows])
            };
            match case.sent(changed).and_then(all) {
                Ok(reader) => read += usize::from(!reader.step(0).1.is_empty()),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 200 && read > 200, "{refused}, {read}");
}
