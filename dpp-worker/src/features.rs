//! What the data that jobs read looks like: each column's nulls and list lengths, and labels' sums.
//!
//! Arrow already knows a column's counts, and a job looks its counters up once, so a column costs
//! three additions a block.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ListArray};
use headrace_table::packed::Census;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

const MOST_FEATURES: usize = 1024;
const MOST_LABELS: usize = 64;
const LONGEST_NAME: usize = 256;
/// Stands for every name beyond the limits.
const OTHER: &str = "_other";

type Named<M> = Family<[(&'static str, String); 1], M>;
type Sum = Counter<f64, AtomicU64>;

#[derive(Default)]
pub(crate) struct FeatureMetrics {
    features: Names,
    rows: Named<Counter>,
    nulls: Named<Counter>,
    items: Named<Counter>,
    labels: Names,
    label_rows: Named<Counter>,
    label_sums: Named<Sum>,
}

#[derive(Default)]
struct Names(Mutex<HashSet<String>>);

pub(crate) struct ColumnCounters {
    rows: Counter,
    nulls: Counter,
    /// Only for a list.
    items: Option<Counter>,
}

pub(crate) struct LabelCounters {
    rows: Counter,
    sum: Sum,
}

impl FeatureMetrics {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, family) in [
            (
                "headrace_feature_rows",
                "Rows of a column decoded, before filters",
                &self.rows,
            ),
            (
                "headrace_feature_nulls",
                "Those of the rows that were null",
                &self.nulls,
            ),
            (
                "headrace_feature_list_items",
                "Items in the rows of a list column",
                &self.items,
            ),
            (
                "headrace_label_rows",
                "Rows kept by jobs that had the label",
                &self.label_rows,
            ),
        ] {
            registry.register(name, help, family.clone());
        }
        registry.register(
            "headrace_label_sum",
            "The sum of the label over those rows, leaving out negative and infinite values",
            self.label_sums.clone(),
        );
    }

    pub fn column(&self, name: &str, is_list: bool) -> ColumnCounters {
        let key = [("feature", self.features.admit(name, MOST_FEATURES))];
        ColumnCounters {
            rows: self.rows.get_or_create(&key).clone(),
            nulls: self.nulls.get_or_create(&key).clone(),
            items: is_list.then(|| self.items.get_or_create(&key).clone()),
        }
    }

    pub fn label(&self, name: &str) -> LabelCounters {
        let key = [("label", self.labels.admit(name, MOST_LABELS))];
        LabelCounters {
            rows: self.label_rows.get_or_create(&key).clone(),
            sum: self.label_sums.get_or_create(&key).clone(),
        }
    }
}

impl Names {
    fn admit(&self, name: &str, most: usize) -> String {
        let mut names = self.0.lock();
        if names.len() < most && name.len() <= LONGEST_NAME {
            names.insert(name.to_owned());
        }
        names.get(name).map_or(OTHER, String::as_str).to_owned()
    }
}

impl ColumnCounters {
    pub fn count(&self, column: &dyn Array) {
        self.rows.inc_by(column.len() as u64);
        let repeated = column.as_dictionary_opt::<Int32Type>();
        if let Some((keys, lists)) =
            repeated.and_then(|d| Some((d.keys(), d.values().as_list_opt()?)))
        {
            return self.count_repeated(keys.values(), lists);
        }
        self.nulls.inc_by(column.null_count() as u64);
        if let (Some(items), Some(lists)) = (&self.items, column.as_list_opt::<i32>()) {
            let offsets = lists.value_offsets();
            items.inc_by((offsets[lists.len()] - offsets[0]) as u64);
        }
    }

    pub fn add(&self, census: Census) {
        self.rows.inc_by(census.rows as u64);
        self.nulls.inc_by(census.nulls as u64);
        if let Some(items) = &self.items {
            items.inc_by(census.items as u64);
        }
    }

    /// Each of `keys` is a row's place among the distinct `lists`.
    fn count_repeated(&self, keys: &[i32], lists: &ListArray) {
        let (mut nulls, mut items) = (0, 0);
        for run in keys.chunk_by(|a, b| a == b) {
            let (list, rows) = (run[0] as usize, run.len() as u64);
            nulls += rows * u64::from(lists.is_null(list));
            items += rows * lists.value_length(list) as u64;
        }
        self.nulls.inc_by(nulls);
        if let Some(counter) = &self.items {
            counter.inc_by(items);
        }
    }
}

impl LabelCounters {
    /// A missing label is NaN.
    pub fn count(&self, labels: &[f32]) {
        // Separate sums, because one would forbid the compiler to vectorise.
        const LANES: usize = 16;
        let (mut sums, mut present) = ([0f32; LANES], [0u32; LANES]);
        let mut add = |values: &[f32]| {
            for ((sum, present), &value) in sums.iter_mut().zip(&mut present).zip(values) {
                *sum += if (0.0..1e30).contains(&value) {
                    value
                } else {
                    0.0
                };
                *present += u32::from(!value.is_nan());
            }
        };
        let (whole, rest) = labels.as_chunks::<LANES>();
        whole.iter().for_each(|values| add(values));
        add(rest);
        self.rows.inc_by(present.into_iter().map(u64::from).sum());
        self.sum.inc_by(sums.into_iter().map(f64::from).sum());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::DictionaryArray;
    use arrow_array::types::Int64Type;

    use super::*;

    fn scrape(metrics: &FeatureMetrics) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        metrics.register(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text
    }

    #[test]
    fn names_stay_text_and_their_number_is_bounded() {
        let metrics = FeatureMetrics::default();
        let lists = [Some(vec![Some(1), Some(2), None]), None, Some(vec![])];
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        metrics.column("a\"} 1\nb", true).count(&lists);
        for number in 0..MOST_FEATURES + 4 {
            metrics.column(&number.to_string(), false).count(&lists);
        }
        let text = scrape(&metrics);
        assert!(text.contains(r#"list_items_total{feature="a\"} 1\nb"} 3"#));
        assert!(text.contains(r#"nulls_total{feature="_other"} 5"#));
        assert_eq!(
            text.matches("feature_rows_total{").count(),
            MOST_FEATURES + 1
        );
    }

    #[test]
    fn a_repeated_list_counts_for_each_of_its_rows() {
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1); 3]), None]);
        let rows = DictionaryArray::<Int32Type>::new(vec![0, 0, 1, 1, 0].into(), Arc::new(lists));
        let counters = FeatureMetrics::default().column("history", true);
        counters.count(&rows);
        assert_eq!((counters.rows.get(), counters.nulls.get()), (5, 2));
        assert_eq!(counters.items.unwrap().get(), 9);
    }

    #[test]
    fn a_labels_sum_only_rises() {
        let metrics = FeatureMetrics::default();
        let mut labels = vec![0.5; 40];
        labels.extend([f32::NAN, -3.0, f32::INFINITY]);
        let counters = metrics.label("click");
        counters.count(&labels);
        assert_eq!((counters.rows.get(), counters.sum.get()), (42, 20.0));
    }
}
