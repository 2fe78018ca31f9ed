//! What one outcome column adds up to over a window that slides. Pure.
//!
//! Values enter and leave in order of accept time, and all those of one time leave together. The
//! result is what [`Value::combine`] gives when it is applied to the window's values in order.

use std::collections::VecDeque;

use headrace_table::Timestamp;

use super::float_sum::FloatSum;
use crate::Combine;
use crate::value::Value;

pub(super) enum Summary {
    /// No value has entered.
    Empty,
    First(Timestamp, Value),
    /// The first value has left. The next is found by reading the window from its start.
    FirstLeft,
    Max(Max),
    IntegerSum {
        sum: i128,
        count: u64,
    },
    FloatSum(FloatSum),
}

impl Summary {
    /// `max_bytes` limits what a maximum or a float sum keeps.
    pub fn add(&mut self, rule: Combine, time: Timestamp, value: Value, max_bytes: usize) {
        match (&mut *self, value) {
            (_, Value::Null) => {}
            (Self::Empty, value) => {
                *self = match (rule, &value) {
                    (Combine::First, _) => Self::FirstLeft,
                    (Combine::Max, _) => Self::Max(Max::default()),
                    (Combine::Sum, Value::Float(_)) => Self::FloatSum(FloatSum::default()),
                    (Combine::Sum, _) => Self::IntegerSum { sum: 0, count: 0 },
                };
                self.add(rule, time, value, max_bytes);
            }
            (Self::FirstLeft, value) => *self = Self::First(time, value),
            (Self::Max(max), value) => max.add(time, value, max_bytes),
            (Self::FloatSum(sum), Value::Float(value)) => sum.add(time, value, max_bytes),
            (Self::IntegerSum { sum, count }, Value::Integer(value)) => {
                (*sum, *count) = (*sum + value, *count + 1);
            }
            _ => {}
        }
    }

    pub fn remove(&mut self, time: Timestamp, value: &Value) {
        match (&mut *self, value) {
            (Self::First(first, _), _) if *first <= time => *self = Self::FirstLeft,
            (Self::Max(max), _) => max.remove(time),
            (Self::FloatSum(sum), Value::Float(value)) => sum.remove(time, *value),
            (Self::IntegerSum { sum, count }, Value::Integer(value)) => {
                (*sum, *count) = (*sum - value, *count - 1);
            }
            _ => {}
        }
    }

    /// Whether it has lost track, so that the whole window must be read again.
    pub fn is_spent(&self) -> bool {
        match self {
            Self::Max(max) => max.has_dropped && max.candidates.is_empty(),
            Self::FloatSum(sum) => sum.is_spent(),
            _ => false,
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Empty | Self::FirstLeft | Self::IntegerSum { count: 0, .. } => Value::Null,
            Self::First(_, value) => value.clone(),
            Self::Max(max) => (max.candidates.front()).map_or(Value::Null, |(_, v)| v.clone()),
            Self::IntegerSum { sum, .. } => Value::Integer(*sum),
            Self::FloatSum(sum) => sum.sum().map_or(Value::Null, Value::Float),
        }
    }

    pub fn bytes(&self) -> usize {
        let heap = match self {
            Self::First(_, value) => value.heap_bytes(),
            Self::Max(max) => max.candidates.capacity() * CANDIDATE_BYTES + max.value_bytes,
            Self::FloatSum(sum) => sum.heap_bytes(),
            _ => 0,
        };
        size_of::<Self>() + heap
    }
}

const CANDIDATE_BYTES: usize = size_of::<(Timestamp, Value)>();

#[derive(Default)]
pub(super) struct Max {
    /// The values that no later one exceeds, oldest and so largest first. Each is the maximum once
    /// those ahead of it have left. They are few, unless the values keep falling.
    candidates: VecDeque<(Timestamp, Value)>,
    value_bytes: usize,
    /// There was no room for some after the last.
    has_dropped: bool,
}

impl Max {
    fn add(&mut self, time: Timestamp, value: Value, max_bytes: usize) {
        while let Some((_, last)) = self.candidates.pop_back_if(|(_, last)| value.exceeds(last)) {
            self.value_bytes -= last.heap_bytes();
            // It exceeds the dropped ones too, since they were no larger than `last`.
            self.has_dropped = false;
        }
        let is_full = self.candidates.len() * CANDIDATE_BYTES + self.value_bytes > max_bytes;
        match self.candidates.back_mut() {
            _ if self.has_dropped => {}
            Some((last_time, _)) if *last_time == time => {}
            Some((last_time, last)) if value.is_identical(last) => *last_time = time,
            Some(_) if is_full => self.has_dropped = true,
            _ => {
                self.value_bytes += value.heap_bytes();
                self.candidates.push_back((time, value));
            }
        }
    }

    fn remove(&mut self, time: Timestamp) {
        if let Some((_, first)) = self.candidates.pop_front_if(|(first, _)| *first <= time) {
            self.value_bytes -= first.heap_bytes();
        }
    }
}
