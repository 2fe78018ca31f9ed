//! Which rows a job keeps, and in what order.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Float32Array, Int64Array, RecordBatch};
use headrace_transform::{Batch, RowCounts, order_key};
use proptest::prelude::*;

use crate::reference::h;
use crate::table;

const ROWS: i64 = 20_000;

/// Every tenth row is a click, every hundredth has no label, and there are 500 users.
fn clicks() -> RecordBatch {
    let click = (0..ROWS).map(|i| (i % 100 != 99).then_some(f32::from(i % 10 == 0)));
    let user = (0..ROWS).map(|i| (i % 1000 != 0).then_some(i % 500));
    table::with_positions(
        vec![
            ("click", Arc::new(Float32Array::from_iter(click))),
            ("user", Arc::new(Int64Array::from_iter(user))),
        ],
        0,
    )
}

fn run(job: &str) -> (Batch, RowCounts) {
    let block = clicks();
    let plan = table::plan(job, &block.schema());
    (
        table::run(&plan, &block),
        plan.select(&block).unwrap().counts(),
    )
}

fn draw(id: i64, seed: u64, kind: u64) -> f64 {
    (h(id as u64, h(seed, kind)) >> 11) as f64 / (1u64 << 53) as f64
}

proptest! {
    #![proptest_config(table::seeded(12))]

    #[test]
    fn blocks_selected_together_are_as_if_each_were_selected_alone(block_rows in prop::collection::vec(0..300usize, 1..40), is_shuffled: bool) {
        let shuffle = if is_shuffled { "shuffle_seed = 5" } else { "" };
        let rows = clicks().slice(3, block_rows.iter().sum());
        let plan = table::plan(&format!(r#"
            {shuffle}
            filter = "_position % 7 != 0"
            sample = {{ rate = 0.9, seed = 1 }}
            downsample = {{ rate = 0.5, seed = 2 }}
            labels = [{{ columns = ["click"] }}]
        "#), &rows.schema());

        let (mut positions, mut blocks, mut first) = (Vec::new(), Vec::new(), 0);
        for &count in &block_rows {
            let alone = plan.select(&rows.slice(first, count)).unwrap();
            positions.extend_from_slice(alone.positions());
            blocks.push((alone.len(), alone.counts()));
            first += count;
        }
        let together = plan.select_blocks(&rows, &block_rows).unwrap();
        prop_assert_eq!(together.positions(), positions);
        prop_assert_eq!(together.blocks(), blocks);
        prop_assert!(plan.select_blocks(&rows, &[first + 1]).is_err());
    }

    #[test]
    fn row_rules_match_their_reference(rate in 0.01..1.0, negative_rate in 0.01..1.0, holdout in 0.01..1.0, seed in 0..i64::MAX as u64, is_holdout: bool) {
        let part = if is_holdout { "holdout" } else { "train" };
        let (batch, counts) = run(&format!(r#"
            filter = "_position % 7 != 0"
            shuffle_seed = {seed}
            sample = {{ rate = {rate}, seed = {seed} }}
            downsample = {{ rate = {negative_rate}, seed = {seed} }}
            split = {{ key = "user", holdout = {holdout}, part = "{part}", seed = {seed} }}
            labels = [{{ columns = ["click"] }}]
        "#));

        let (mut kept, mut left_out) = (Vec::new(), RowCounts::default());
        for i in 0..ROWS {
            let is_held_out = i % 1000 != 0 && draw(i % 500, seed, 3) < holdout;
            match i {
                _ if i % 7 == 0 => left_out.filtered += 1,
                _ if is_held_out != is_holdout || draw(i, seed, 1) >= rate => left_out.sampled_out += 1,
                _ if i % 100 == 99 => left_out.unlabelled += 1,
                _ if i % 10 == 0 => kept.push((i, (1.0 / rate) as f32)),
                _ if draw(i, seed, 2) < negative_rate => kept.push((i, (1.0 / (rate * negative_rate)) as f32)),
                _ => left_out.sampled_out += 1,
            }
        }
        kept.sort_by_key(|&(position, _)| h(position as u64, seed));
        prop_assert!(batch.positions.is_sorted_by_key(|&position| order_key(Some(seed), position as u64)));
        prop_assert_eq!(Vec::from_iter(batch.positions.into_iter().zip(batch.sample_weights.unwrap())), kept);
        prop_assert_eq!(counts, left_out);
    }
}

#[test]
fn sample_weights_restore_the_click_rate() {
    let (batch, _) = run(r#"
        sample = { rate = 0.5 }
        downsample = { label = "click", rate = 0.2 }
        labels = [{ columns = ["click"] }]
    "#);
    let weights = batch.sample_weights.unwrap();
    let total: f32 = weights.iter().sum();
    let clicks: f32 = weights
        .iter()
        .zip(&batch.labels)
        .map(|(weight, label)| weight * label)
        .sum();
    assert!((total / 19_800.0 - 1.0).abs() < 0.06, "{total}");
    assert!((clicks / total - 0.101).abs() < 0.01, "{}", clicks / total);
}

#[test]
fn a_split_keeps_each_user_on_one_side() {
    let part = |part: &str| {
        let (batch, _) = run(&format!(
            "split = {{ key = 'user', holdout = 0.2, part = '{part}' }}\nsparse = [{{ columns = ['user'] }}]"
        ));
        (batch.rows, BTreeSet::from_iter(table::ids(&batch)))
    };
    let ((train_rows, train), (holdout_rows, holdout)) = (part("train"), part("holdout"));
    assert_eq!(train_rows + holdout_rows, ROWS as usize);
    assert!(train.is_disjoint(&holdout));
    assert!((70..130).contains(&holdout.len()), "{}", holdout.len());
}

#[test]
fn a_row_is_kept_if_any_label_is_present() {
    let (batch, counts) = run("labels = [{ columns = ['click', 'user'] }]");
    assert_eq!((batch.rows, counts), (ROWS as usize, RowCounts::default()));
    assert_eq!(batch.label_mask[..2], [true, false]);
    assert_eq!(batch.label_mask[198..200], [false, true]);
    assert!(batch.labels[198].is_nan());
    assert_eq!(batch.sample_weights, None);
}
