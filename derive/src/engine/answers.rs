//! Gathers the values that a rule gives, a row at a time.
//!
//! A key's rows are answered one after another, and each usually gets nearly the same entries as
//! the one before. Only the new entries are then gathered, and the two rows' picks overlap.

use arrow_array::ArrayRef;

use super::column::{Column, Pick};
use super::entry::{Place, Run};
use super::error::{EngineError, Result};
use super::node::Shape;
use super::rule::{Kind, Rule};
use super::summary::Summary;
use super::tree::Tree;

/// Room for more values than this for each row is made only as they come.
const MOST_RESERVED_PER_ROW: usize = 16;

pub(super) struct Answers<'a> {
    rule: &'a Rule,
    shape: &'a Shape,
    rows: usize,
    columns: Vec<Column>,
    /// How many values each column has gathered.
    gathered: usize,
    /// The positions of the entries that were gathered last, and that the next row may share.
    recent: Vec<u64>,
    picks: Vec<Pick>,
    scratch: Summary,
}

impl<'a> Answers<'a> {
    pub fn new(rule: &'a Rule, shape: &'a Shape, rows: usize) -> Result<Self> {
        let items = match rule.kind {
            Kind::History { last, .. } => rows * last.min(MOST_RESERVED_PER_ROW),
            Kind::Window { .. } | Kind::Lookup { .. } => rows,
        };
        let types = rule.output_types()?.into_iter();
        Ok(Self {
            rule,
            shape,
            columns: types.map(|ty| Column::new(ty, items)).collect(),
            gathered: 0,
            recent: Vec::new(),
            picks: Vec::with_capacity(rows),
            rows,
            scratch: Summary::empty(&shape.aggregators),
        })
    }

    /// Answers the next row. It has no tree if its key or its time is null.
    #[inline]
    pub fn push(&mut self, tree: Option<&mut Tree>, time: i64) -> Result<()> {
        let (rule, seen) = (self.rule, tree.zip(self.rule.times_seen(time)));
        let pick = match (&rule.kind, seen) {
            (&Kind::History { last, .. }, Some((tree, times))) => {
                tree.newest(times, last, |runs| self.history(runs))?
            }
            (Kind::History { .. }, None) => 0..0,
            (Kind::Lookup { .. }, Some((tree, times))) => {
                tree.newest(times, 1, |runs| self.lookup(runs.first().copied()))?
            }
            (Kind::Lookup { .. }, None) => self.lookup(None),
            (Kind::Window { .. }, seen) => {
                self.scratch.clear();
                let summary = match seen {
                    Some((tree, times)) => tree.window(times, &mut self.scratch)?,
                    None => &self.scratch,
                };
                summary.give(&self.shape.aggregators, &mut self.columns);
                self.gathered += 1;
                self.gathered - 1..self.gathered
            }
        };
        self.picks.push(pick);
        self.check(self.columns.iter().map(Column::bytes).sum())
    }

    #[inline]
    fn history(&mut self, runs: &[Run]) -> Pick {
        let Some(first) = runs.first().map(|run| Place::of(run.words).position) else {
            return 0..0;
        };
        let stale = self.recent.iter().position(|&recent| recent == first);
        self.recent.drain(..stale.unwrap_or(self.recent.len()));
        let mut recent = self.recent.iter();
        let is_same = |(entry, &recent)| Place::of(entry).position == recent;
        if !(runs.iter()).all(|run| run.entries().zip(&mut recent).all(is_same)) {
            self.recent.clear();
        }

        let (start, mut count) = (self.gathered - self.recent.len(), 0);
        for run in runs {
            count += run.rows();
            let new = run.newest(count.saturating_sub(self.recent.len()));
            if !new.words.is_empty() {
                for (column, &slot) in self.columns.iter_mut().zip(&self.shape.layout.slots) {
                    column.extend(new, slot);
                }
                (self.recent).extend(new.entries().map(|entry| Place::of(entry).position));
            }
        }
        self.gathered = start + self.recent.len();
        start..start + count
    }

    #[inline]
    fn lookup(&mut self, found: Option<Run>) -> Pick {
        let position = found.map(|run| Place::of(run.words).position);
        if self.gathered == 0 || self.recent.first() != position.as_ref() {
            for (column, &slot) in self.columns.iter_mut().zip(&self.shape.layout.slots) {
                column.copy(found, slot);
            }
            self.gathered += 1;
            self.recent.clear();
            self.recent.extend(position);
        }
        self.gathered - 1..self.gathered
    }

    #[inline]
    fn check(&self, bytes: usize) -> Result<()> {
        let (rows, limit) = (self.rows, self.shape.limits.output_bytes);
        match bytes > limit {
            true => Err(EngineError::TooLarge { rows, limit }),
            false => Ok(()),
        }
    }

    /// `rows` says which row of the arrays each answer is for.
    pub fn finish(self, rows: &[usize]) -> Result<Vec<ArrayRef>> {
        self.check(
            (self
                .columns
                .iter()
                .map(|column| column.plain_bytes(&self.picks)))
            .sum(),
        )?;
        let mut picks = vec![0..0; rows.len()];
        for (&row, pick) in rows.iter().zip(self.picks) {
            picks[row] = pick;
        }
        let arrays = (self.columns.into_iter()).map(|column| column.finish(&picks));
        (arrays.collect::<Result<_, _>>()).map_err(|error| {
            EngineError::Invalid(format!("cannot build a derived column: {error}"))
        })
    }
}
