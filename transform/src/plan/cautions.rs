//! What a valid job may do that its author did not mean. None of it changes a value.

use foldhash::HashMap;

use super::definition::Plan;
use crate::graph::{Action, Feature, Step};
use crate::ops::Op;
use crate::types::Kind;

/// How a sparse feature turns raw ids into rows of its embedding table.
struct Route<'a> {
    feature: &'a Feature,
    /// Where the raw ids come from.
    source: &'a Step,
    /// The operators that give an id for an id, from last to first.
    mappings: Vec<&'a Op>,
}

impl Route<'_> {
    fn is_text(&self) -> bool {
        self.source.ty.kind == Kind::Text
    }

    /// The keys of `map_id` are written as text, and match an integer and its digits alike.
    fn is_written_out(&self) -> bool {
        matches!(self.mappings.last(), Some(Op::MapId(_)))
    }

    /// Whether the ids are a column's or an expression's, and not made up by an operator.
    fn has_raw_ids(&self) -> bool {
        matches!(self.source.action, Action::Read(_) | Action::Evaluate(_))
    }

    fn mapping(&self) -> Vec<String> {
        self.mappings.iter().map(|op| op.canonical()).collect()
    }
}

impl Plan {
    /// A warning for each embedding table that is looked up with both integers and strings.
    pub fn warnings(&self) -> Vec<String> {
        let clashes = self.clashes(|first, other| {
            first.is_text() != other.is_text() && !first.is_written_out() && !other.is_written_out()
        });
        let warn = |(table, [first, other]): (&str, [Route; 2])| {
            format!(
                "{}: `{}` is {} and `{}` is {}, so 123 and \"123\" get different rows of the table \
                 `{table}` that they share; give both columns one type, or each its own `table`",
                other.feature.key,
                first.feature.name,
                first.source.ty,
                other.feature.name,
                other.source.ty
            )
        };
        clashes.into_iter().map(warn).collect()
    }

    /// Points to what may well be meant, and is worth a look before the first run.
    pub fn advice(&self) -> Vec<String> {
        let clashes = self.clashes(|first, other| {
            !(first.is_written_out() || other.is_written_out())
                && first.mapping() != other.mapping()
        });
        let tables = clashes.into_iter().map(|(table, [first, other])| {
            format!(
                "{}: `{}` and `{}` share the table `{table}` but have other operators or salts, so \
                 one id gets a different row in each; if they hold the same ids, map them alike",
                other.feature.key, first.feature.name, other.feature.name
            )
        });
        let steps = [self.selecting_steps(), self.output_steps()].concat();
        let borders = (self.graph.needed(&steps)).filter_map(|step| self.misplaced_border(step));
        tables.chain(borders).collect()
    }

    /// The string columns whose values become sparse ids as they are.
    pub fn string_id_columns(&self) -> Vec<&str> {
        let routes = self.sparse.iter().map(|feature| self.route(feature));
        let columns =
            routes
                .filter(Route::is_text)
                .filter_map(|route| match &route.source.action {
                    Action::Read(column) => Some(column.as_str()),
                    _ => None,
                });
        let mut columns = Vec::from_iter(columns);
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// For each shared table, its first feature and the first that `differs` from it.
    fn clashes(&self, differs: impl Fn(&Route, &Route) -> bool) -> Vec<(&str, [Route<'_>; 2])> {
        let mut firsts: HashMap<&str, Option<Route>> = HashMap::default();
        let mut clashes = Vec::new();
        for feature in &self.sparse {
            let table = feature.table.as_deref().unwrap_or(&feature.name);
            let route = self.route(feature);
            if !route.has_raw_ids() {
                continue;
            }
            match firsts.get_mut(table) {
                Some(first) => {
                    let first = first.take_if(|first| differs(first, &route));
                    clashes.extend(first.map(|first| (table, [first, route])));
                }
                None => drop(firsts.insert(table, Some(route))),
            }
        }
        clashes
    }

    fn route<'a>(&'a self, feature: &'a Feature) -> Route<'a> {
        let (mut source, mut mappings) = (&self.graph.steps[feature.step], Vec::new());
        while let Action::Apply { op, .. } | Action::AwaitFit { op, .. } = &source.action {
            match op {
                Op::Hash(_) | Op::Modulo(_) | Op::MapId(_) | Op::Vocabulary(_) => mappings.push(op),
                Op::First(_)
                | Op::Last(_)
                | Op::Intersect(_)
                | Op::Weights(_)
                | Op::FillNull(_)
                | Op::Clamp(_) => {}
                _ => break,
            }
            source = &self.graph.steps[source.inputs[0]];
        }
        Route {
            feature,
            source,
            mappings,
        }
    }

    fn misplaced_border(&self, step: &Step) -> Option<String> {
        let Action::Apply {
            op: Op::Bucketize(options),
            ..
        } = &step.action
        else {
            return None;
        };
        let is_narrow = self.graph.stored_kind(step.inputs[0]) == Kind::Float32;
        let border = options.misplaced_border().filter(|_| is_narrow)?;
        Some(format!(
            "{}: the column is float32 and is compared as float64, so its {border} is not on the \
             border {border}, and gets another id than `torch.bucketize` gives; add \
             precision = \"column\", or precision = \"float64\" to keep these ids",
            step.key
        ))
    }
}
