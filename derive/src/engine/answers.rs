//! Gathers the values that a rule gives, a row at a time.

use arrow_array::ArrayRef;

use super::column::Column;
use super::error::{EngineError, Result};
use super::node::Shape;
use super::rule::{Kind, Rule};
use super::summary::Summary;
use super::tree::Tree;

/// Room for more items than this is made only as they come, since most lists may be short.
const MOST_RESERVED_ITEMS: usize = 4 << 20;

pub(super) struct Answers<'a> {
    rule: &'a Rule,
    shape: &'a Shape,
    rows: usize,
    columns: Vec<Column>,
    scratch: Summary,
}

impl<'a> Answers<'a> {
    pub fn new(rule: &'a Rule, shape: &'a Shape, rows: usize) -> Result<Self> {
        let items = match rule.kind {
            Kind::History { last, .. } => (rows * last).min(MOST_RESERVED_ITEMS),
            Kind::Window { .. } | Kind::Lookup { .. } => rows,
        };
        let types = rule.output_types()?.into_iter();
        Ok(Self {
            rule,
            shape,
            rows,
            columns: types.map(|ty| Column::new(ty, items)).collect(),
            scratch: Summary::empty(&shape.aggregators),
        })
    }

    /// Answers the next row. It has no tree if its key or its time is null.
    #[inline]
    pub fn push(&mut self, tree: Option<&mut Tree>, time: i64) -> Result<()> {
        let seen = tree.zip(self.rule.times_seen(time));
        let (columns, slots) = (&mut self.columns, &self.shape.layout.slots);
        match self.rule.kind {
            Kind::History { last, .. } => {
                if let Some((tree, times)) = seen {
                    tree.newest(times, last, |run| {
                        for (column, &slot) in columns.iter_mut().zip(slots) {
                            column.extend(run, slot);
                        }
                    })?;
                }
                columns.iter_mut().for_each(|column| column.end_list(true));
            }
            Kind::Window { .. } => {
                self.scratch.clear();
                let summary = match seen {
                    Some((tree, times)) => tree.window(times, &mut self.scratch)?,
                    None => &self.scratch,
                };
                summary.give(&self.shape.aggregators, columns);
            }
            Kind::Lookup { .. } => {
                let mut is_found = false;
                if let Some((tree, times)) = seen {
                    tree.newest(times, 1, |run| {
                        is_found = true;
                        for (column, &slot) in columns.iter_mut().zip(slots) {
                            column.copy(Some(run), slot);
                        }
                    })?;
                }
                if !is_found {
                    for (column, &slot) in columns.iter_mut().zip(slots) {
                        column.copy(None, slot);
                    }
                }
            }
        }
        let (rows, limit) = (self.rows, self.shape.limits.output_bytes);
        match columns.iter().map(Column::plain_bytes).sum::<usize>() > limit {
            true => Err(EngineError::TooLarge { rows, limit }),
            false => Ok(()),
        }
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let arrays = self.columns.into_iter().map(Column::finish);
        (arrays.collect::<Result<_, _>>()).map_err(|error| {
            EngineError::Invalid(format!("cannot build a derived column: {error}"))
        })
    }
}
