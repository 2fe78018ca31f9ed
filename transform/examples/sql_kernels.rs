//! Our SQL evaluator against the same filters written by hand with Arrow's compute kernels.
//!
//! `sql_kernels` prints one line of JSON for each filter. Both sides go from one full block, encoded
//! as the table's reader gives it, to the positions of the rows that pass, and must agree on them.
//! A ratio above 1 means that ours is that many times as fast.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_arith::boolean::{and_kleene, is_not_null, or_kleene};
use arrow_arith::numeric::{add, div, mul, rem};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float32Array, Float64Array, Int32Array, Int64Array,
    RecordBatch, StringArray,
};
use arrow_cast::cast;
use arrow_ord::cmp::{eq, gt, gt_eq, lt, neq};
use arrow_schema::{ArrowError, DataType};
use arrow_select::filter::filter;
use arrow_select::take::take;
use arrow_select::zip::zip;
use headrace_transform::{Job, Plan};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The allocator that the binary and the Python package use.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: u64 = 65_536;
const ROUNDS: usize = 200;
const COUNTRIES: [&str; 8] = ["us", "in", "br", "de", "fr", "jp", "gb", "mx"];

type Kernels = fn(&RecordBatch) -> Result<BooleanArray, ArrowError>;

const FILTERS: [(&str, Kernels); 6] = [
    ("views >= 3", |rows| {
        gt_eq(&rows["views"], &Int32Array::new_scalar(3))
    }),
    ("views IS NOT NULL AND price > 10 AND price < 500", |rows| {
        let above = gt(&rows["price"], &Float32Array::new_scalar(10.0))?;
        let below = lt(&rows["price"], &Float32Array::new_scalar(500.0))?;
        and_kleene(&and_kleene(&is_not_null(&rows["views"])?, &above)?, &below)
    }),
    ("country IN ('de', 'fr', 'gb')", |rows| {
        // On the dictionary's entries, which is the quickest way with these kernels.
        let countries = rows["country"].as_dictionary::<Int32Type>();
        let is = |country| eq(countries.values(), &StringArray::new_scalar(country));
        let wanted = or_kleene(&or_kleene(&is("de")?, &is("fr")?)?, &is("gb")?)?;
        Ok(take(&wanted, countries.keys(), None)?.as_boolean().clone())
    }),
    ("user_id % 10 != 0", |rows| {
        neq(
            &rem(&rows["user_id"], &Int64Array::new_scalar(10))?,
            &Int64Array::new_scalar(0),
        )
    }),
    ("clicks / (views + 1) > 0.25", |rows| {
        let views = cast(
            &add(&rows["views"], &Int32Array::new_scalar(1))?,
            &DataType::Float64,
        )?;
        let rate = div(&cast(&rows["clicks"], &DataType::Float64)?, &views)?;
        gt(&rate, &Float64Array::new_scalar(0.25))
    }),
    (
        "CASE WHEN clicks > 3 THEN views * 2 ELSE views END > 20",
        |rows| {
            let is_clicked = gt(&rows["clicks"], &Int32Array::new_scalar(3))?;
            let doubled = mul(&rows["views"], &Int32Array::new_scalar(2))?;
            gt(
                &zip(&is_clicked, &doubled, &rows["views"])?,
                &Int32Array::new_scalar(20),
            )
        },
    ),
];

/// Skewed numbers with some nulls, as in click logs.
fn block() -> Result<RecordBatch, ArrowError> {
    let draws = |column| (0..ROWS).map(move |row| xxh3_64_with_seed(&row.to_le_bytes(), column));
    let skewed = |draw: u64, limit: f64| limit.powf(draw as f64 / u64::MAX as f64);
    let counts = |column, limit| {
        let count = |draw: u64| (!draw.is_multiple_of(10)).then(|| skewed(draw, limit) as i32 - 1);
        Int32Array::from_iter(draws(column).map(count))
    };
    let prices = draws(3).map(|draw| skewed(draw, 1e3) as f32);
    let users = draws(4).map(|draw| (draw >> 20) as i64);
    let countries = draws(5).map(|draw| COUNTRIES[skewed(draw, 8.9) as usize - 1]);
    let columns: [(&str, ArrayRef); 6] = [
        ("views", Arc::new(counts(1, 1e3))),
        ("clicks", Arc::new(counts(2, 20.0))),
        ("price", Arc::new(Float32Array::from_iter_values(prices))),
        ("user_id", Arc::new(Int64Array::from_iter_values(users))),
        (
            "country",
            Arc::new(DictionaryArray::<Int32Type>::from_iter(countries)),
        ),
        (
            "_position",
            Arc::new(Int64Array::from_iter_values(0..ROWS as i64)),
        ),
    ];
    RecordBatch::try_from_iter(columns)
}

fn main() -> Result<(), Box<dyn Error>> {
    let block = block()?;
    for (sql, kernels) in FILTERS {
        let job = Job::from_json(&json!({"filter": sql}).to_string(), "job")?;
        let plan = Plan::bind(&job, &block.schema())?;
        // Taking turns, and keeping the best, evens out what else the machine is doing.
        let (mut ours, mut arrow) = (Duration::MAX, Duration::MAX);
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let selection = plan.select(black_box(&block))?;
            ours = ours.min(began.elapsed());

            let began = Instant::now();
            let passed = filter(&block["_position"], &kernels(black_box(&block))?)?;
            arrow = arrow.min(began.elapsed());
            if selection.positions() != &passed.as_primitive::<Int64Type>().values()[..] {
                return Err(format!("the two disagree on `{sql}`").into());
            }
        }
        let report = json!({
            "filter": sql,
            "ours_us": ours.as_micros(),
            "arrow_us": arrow.as_micros(),
            "ratio": arrow.div_duration_f64(ours),
        });
        println!("{report}");
    }
    Ok(())
}
