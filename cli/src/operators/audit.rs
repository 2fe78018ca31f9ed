//! Catches an operator that gives two answers for one input, by asking it again in other ways.
//!
//! Workers cut rows into blocks as they please, and repeat and share their results. Such an operator
//! would make a job's values depend on that, and differ between training and serving.

use anyhow::{Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_cast::display::array_value_to_string;
use arrow_select::take::{take, take_arrays};

/// How many rows are each tried alone, as a server would give them.
const ROWS_ALONE: usize = 8;
const CHARACTERS_SHOWN: usize = 80;

const UNREPEATABLE: &str = "when it was called again. It must not read a clock, draw random \
                            numbers or remember earlier calls";
const READS_NEIGHBOURS: &str = "among other rows. A row's result must depend on that row alone, \
                                and not on a mean, rank, count or order of the array. If only the \
                                last digits differ, the cause is a matrix product, whose rounding \
                                depends on the number of rows: multiply and sum row by row";
const TIED_TO_PROCESS: &str = "in another process. It must not use Python's hash(), a set's \
                               order, a random seed or what it remembers of earlier calls";

type Apply<'a> = &'a dyn Fn(&[ArrayRef]) -> Result<ArrayRef>;

/// Gives what `operator` does, if it stands by that. `elsewhere` runs it in another process.
pub fn apply(inputs: &[ArrayRef], operator: Apply, elsewhere: Apply) -> Result<ArrayRef> {
    let answers = operator(inputs)?;
    let trial = |operator: Apply, rows: Vec<u32>, fault: &str| -> Result<()> {
        let rows = UInt32Array::from(rows);
        let inputs = take_arrays(inputs, &rows, None)?;
        let (first, second) = (take(&answers, &rows, None)?, operator(&inputs)?);
        let Some(row) = first_difference(&first, &second) else {
            return Ok(());
        };
        let given = Vec::from_iter(inputs.iter().map(|input| shown(input, row)));
        bail!(
            "it gives two answers for one input: for ({}) it gave {}, and then {} {fault}",
            given.join(", "),
            shown(&first, row),
            shown(&second, row)
        )
    };
    let count = answers.len() as u32;
    let all = || 0..count;
    trial(operator, all().collect(), UNREPEATABLE)?;
    trial(operator, all().rev().collect(), READS_NEIGHBOURS)?;
    let half = 0..count.div_ceil(2);
    trial(
        operator,
        half.clone().chain(half).collect(),
        READS_NEIGHBOURS,
    )?;
    for row in all()
        .rev()
        .step_by(answers.len().div_ceil(ROWS_ALONE).max(1))
    {
        trial(operator, vec![row], READS_NEIGHBOURS)?;
    }
    // Backwards, so that ids handed out in order of first sight come out differently.
    trial(elsewhere, all().rev().collect(), TIED_TO_PROCESS)?;
    Ok(answers)
}

/// Floats are compared by their bits, so NaN equals NaN.
fn first_difference(first: &ArrayRef, second: &ArrayRef) -> Option<usize> {
    if first == second {
        return None;
    }
    (0..first.len()).find(|&row| *first.slice(row, 1) != *second.slice(row, 1))
}

fn shown(array: &ArrayRef, row: usize) -> String {
    if array.is_null(row) {
        return "null".into();
    }
    // Arrow formats a time in a named zone only with a zone database.
    let text = match array.as_binary_opt::<i32>() {
        Some(strings) => String::from_utf8_lossy(strings.value(row)).into_owned(),
        None => array_value_to_string(array, row).unwrap_or_else(|_| "a timestamp".into()),
    };
    let mut shown = String::from_iter(text.escape_debug().take(CHARACTERS_SHOWN));
    shown.extend((text.escape_debug().nth(CHARACTERS_SHOWN)).map(|_| '…'));
    shown
}
