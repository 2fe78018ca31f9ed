//! A window's aggregates of some rows, in a form that merges exactly and in any order.

use headrace_formats::ExactSum;
use headrace_table::ValueType;

use super::column::Column;
use super::entry::{Layout, Run, Slot};
use super::limits::allocated;
use super::rule::{Aggregate, Kind, Rule};
use super::varint::{self, Reader};

const SIGN: u64 = 1 << 63;

/// An aggregate, with where its column lies and of what type it is.
#[derive(Clone, Copy)]
pub(super) struct Aggregator {
    aggregate: Aggregate,
    /// `None` for `count(*)`.
    slot: Option<Slot>,
    ty: ValueType,
}

impl Aggregator {
    /// Empty unless the rule is a window.
    pub fn all_of(rule: &Rule, layout: &Layout) -> Vec<Self> {
        let Kind::Window { aggregates, .. } = &rule.kind else {
            return Vec::new();
        };
        let bind = |&aggregate: &Aggregate| Self {
            aggregate,
            slot: aggregate.column().map(|column| layout.slots[column]),
            ty: (aggregate.column()).map_or(ValueType::Int64, |at| rule.values[at].value_type()),
        };
        aggregates.iter().map(bind).collect()
    }

    #[inline]
    fn is_max(self) -> bool {
        matches!(self.aggregate, Aggregate::Max(_))
    }

    #[inline]
    fn float(self, word: u64) -> f64 {
        match self.ty {
            ValueType::Float32 => f32::from_bits(word as u32).into(),
            _ => f64::from_bits(word),
        }
    }

    /// A number that is least for the value that `min` or `max` wants.
    #[inline]
    fn rank(self, word: u64) -> u64 {
        let rising = match self.ty {
            ValueType::Bool | ValueType::UInt64 => word,
            ValueType::Float32 | ValueType::Float64 => match float_bits(self.float(word)) {
                bits if bits & SIGN == 0 => bits | SIGN,
                bits => !bits,
            },
            _ => word ^ SIGN,
        };
        if self.is_max() { !rising } else { rising }
    }

    fn word_of(self, rank: u64) -> u64 {
        let rising = if self.is_max() { !rank } else { rank };
        let bits = match rising & SIGN {
            0 => !rising,
            _ => rising ^ SIGN,
        };
        match self.ty {
            ValueType::Bool | ValueType::UInt64 => rising,
            ValueType::Float64 => bits,
            ValueType::Float32 => match f64::from_bits(bits) {
                value if value.is_nan() => 0x7fc0_0000,
                value => (value as f32).to_bits().into(),
            },
            _ => rising ^ SIGN,
        }
    }

    /// Puts `string` in `best` if it is the first, or a better one.
    fn offer(self, best: &mut Vec<u8>, string: &[u8], is_first: bool) {
        if is_first || (string != &best[..] && (string > &best[..]) == self.is_max()) {
            string.clone_into(best);
        }
    }
}

/// Processors disagree on a NaN's bits, so all become one.
#[inline]
fn float_bits(value: f64) -> u64 {
    match value.is_nan() {
        true => 0x7ff8 << 48,
        false => value.to_bits(),
    }
}

struct Partial {
    /// How many values were not null.
    count: u64,
    held: Held,
}

enum Held {
    CountOnly,
    /// No table has enough rows to overflow it.
    Whole(i128),
    Float(Box<ExactSum>),
    Rank(u64),
    String(Vec<u8>),
}

/// One partial result for each aggregator.
pub(super) struct Summary(Box<[Partial]>);

impl Summary {
    pub fn empty(aggregators: &[Aggregator]) -> Self {
        let held = |each: &Aggregator| match (each.aggregate, each.ty) {
            (Aggregate::CountRows | Aggregate::Count(_), _) => Held::CountOnly,
            (Aggregate::Min(_) | Aggregate::Max(_), ValueType::String) => Held::String(Vec::new()),
            (Aggregate::Min(_) | Aggregate::Max(_), _) => Held::Rank(u64::MAX),
            (_, ValueType::Float32 | ValueType::Float64) => Held::Float(Box::default()),
            _ => Held::Whole(0),
        };
        let partials = aggregators.iter().map(held);
        Self(partials.map(|held| Partial { count: 0, held }).collect())
    }

    #[inline]
    pub fn clear(&mut self) {
        for partial in &mut self.0 {
            partial.count = 0;
            match &mut partial.held {
                Held::CountOnly => {}
                Held::Whole(sum) => *sum = 0,
                Held::Float(sum) => sum.clear(),
                Held::Rank(least) => *least = u64::MAX,
                Held::String(best) => best.clear(),
            }
        }
    }

    pub fn add(&mut self, aggregators: &[Aggregator], run: Run) {
        for (Partial { count, held }, &each) in self.0.iter_mut().zip(aggregators) {
            let Some(slot) = each.slot else {
                *count += run.rows() as u64;
                continue;
            };
            let (had_none, mut added) = (*count == 0, 0);
            let present = run.entries().filter(|entry| !slot.is_null(entry));
            let present = present.inspect(|_| added += 1);
            let word = |entry: &[u64]| entry[slot.word];
            match held {
                Held::CountOnly => present.for_each(drop),
                Held::Whole(sum) if each.ty == ValueType::UInt64 => {
                    *sum += present.map(word).map(i128::from).sum::<i128>();
                }
                Held::Whole(sum) => {
                    let values = present.map(|entry| i128::from(word(entry) as i64));
                    *sum += values.sum::<i128>();
                }
                Held::Float(sum) => present.for_each(|entry| sum.add(each.float(word(entry)), 1)),
                Held::Rank(least) => {
                    *least = (present.map(|entry| each.rank(word(entry)))).fold(*least, u64::min);
                }
                Held::String(best) => {
                    for (at, entry) in present.enumerate() {
                        each.offer(best, run.bytes(word(entry)), had_none && at == 0);
                    }
                }
            }
            *count += added;
        }
    }

    #[inline]
    pub fn merge(&mut self, aggregators: &[Aggregator], other: &Self) {
        for ((ours, theirs), each) in self.0.iter_mut().zip(&other.0).zip(aggregators) {
            match (&mut ours.held, &theirs.held) {
                (Held::Whole(sum), Held::Whole(more)) => *sum += more,
                (Held::Float(sum), Held::Float(more)) => sum.merge(more),
                (Held::Rank(least), Held::Rank(rank)) => *least = (*least).min(*rank),
                (Held::String(best), Held::String(string)) if theirs.count > 0 => {
                    each.offer(best, string, ours.count == 0);
                }
                _ => {}
            }
            ours.count += theirs.count;
        }
    }

    /// Appends each aggregate's result to its column.
    pub fn give(&self, aggregators: &[Aggregator], columns: &mut [Column]) {
        for ((partial, each), column) in self.0.iter().zip(aggregators).zip(columns) {
            let (count, is_sum) = (partial.count, matches!(each.aggregate, Aggregate::Sum(_)));
            let mean = |sum: f64| Some(float_bits(sum / count as f64));
            match &partial.held {
                Held::CountOnly => column.push(Some(count)),
                Held::Whole(sum) if is_sum => {
                    column.push(i64::try_from(*sum).ok().map(|sum| sum as u64));
                }
                Held::Float(sum) if is_sum => column.push(Some(float_bits(sum.rounded()))),
                _ if count == 0 => column.push(None),
                Held::Whole(sum) => column.push(mean(*sum as f64)),
                Held::Float(sum) => column.push(mean(sum.rounded())),
                Held::Rank(least) => column.push(Some(each.word_of(*least))),
                Held::String(best) => column.push_string(best),
            }
        }
    }

    /// Reads each part, so that it is in the processor's cache. The result means nothing.
    #[inline]
    pub fn touch(&self) -> u64 {
        self.0.iter().fold(0, |all, partial| all ^ partial.count)
    }

    pub fn heap_bytes(&self) -> usize {
        let held = self.0.iter().map(|partial| match &partial.held {
            Held::Float(sum) => allocated(size_of::<ExactSum>()) + allocated(sum.heap_bytes()),
            Held::String(best) => allocated(best.capacity()),
            _ => 0,
        });
        allocated(size_of_val(&*self.0)) + held.sum::<usize>()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for partial in &self.0 {
            varint::push(out, partial.count);
            match &partial.held {
                Held::CountOnly => {}
                Held::Whole(sum) => {
                    varint::push_change(out, 0, (sum >> 64) as u64);
                    varint::push_change(out, 0, *sum as u64);
                }
                Held::Float(sum) => sum.write(out),
                Held::Rank(least) => varint::push_change(out, SIGN, *least),
                Held::String(best) => varint::push_bytes(out, best),
            }
        }
    }

    pub fn read(aggregators: &[Aggregator], reader: &mut Reader) -> Option<Self> {
        let mut summary = Self::empty(aggregators);
        for partial in &mut summary.0 {
            partial.count = reader.number()?;
            match &mut partial.held {
                Held::CountOnly => {}
                Held::Whole(sum) => {
                    let high = i128::from(reader.change(0)? as i64);
                    *sum = high << 64 | i128::from(reader.change(0)?);
                }
                Held::Float(sum) => **sum = ExactSum::read(&mut reader.0)?,
                Held::Rank(least) => *least = reader.change(SIGN)?,
                Held::String(best) => *best = reader.bytes()?.to_vec(),
            }
        }
        Some(summary)
    }
}
