//! One section of the config on its way to a [`Section`]: first what it says by itself, and then,
//! once the columns that it reads are known, its types.

use std::collections::HashSet;
use std::time::Duration;

use headrace_settings::{Span, closest};
use headrace_table::{Column, ColumnType, Keys, Schema, Section, Table, ValueType};

use super::aggregate::WindowValue;
use super::config::{HistoryConfig, LookupConfig, WindowConfig};
use super::filter::{self, Filter};
use super::stored::{Definition, Kind};

const HOPS_BY_DEFAULT: u64 = 12;
const MAX_KEY_COLUMNS: usize = 16;
const MAX_SECTION_COLUMNS: usize = 1024;

/// Says what is wrong, without naming the section.
type Checked<T> = Result<T, String>;

pub(super) struct Draft {
    pub name: String,
    pub definition: Definition,
    pub filter: Option<String>,
    /// A lookup's columns in its source: those of the key, if the source could be opened, and
    /// those that it copies.
    source_columns: (Vec<Column>, Vec<ColumnType>),
}

impl Draft {
    pub fn history(config: &HistoryConfig) -> Checked<Self> {
        let within_micros = config.within.map(|within| micros(within.0));
        if within_micros == Some(0) {
            return Err("`within` of zero would leave every list empty; leave it out".into());
        }
        let kind = Kind::History {
            columns: config.columns.clone(),
            last: config.last,
            within_micros,
        };
        let draft = Self::new(&config.name, config.by.clone(), kind)?;
        Ok(draft.seeing(config.filter.as_deref(), config.delay))
    }

    pub fn window(config: &WindowConfig) -> Checked<Self> {
        let values = config.values.iter();
        let values = values.map(|(name, text)| WindowValue::parse(name, text));
        let over_micros = micros(config.over.0);
        let usual_hop = (over_micros / HOPS_BY_DEFAULT).max(1);
        let kind = Kind::Window {
            over_micros,
            hop_micros: config.hop.map_or(usual_hop, |hop| micros(hop.0)),
            values: values.collect::<Checked<_>>()?,
        };
        let draft = Self::new(&config.name, config.by.clone(), kind)?;
        Ok(draft.seeing(config.filter.as_deref(), config.delay))
    }

    pub fn lookup(config: &LookupConfig, source: &Table) -> Checked<Self> {
        let schema = source.schema();
        let find = |key: &str, name: &String| -> Checked<Column> {
            let table = source.name();
            let column = find_column(&schema, key, name, &format!("the table `{table}`"))?;
            match schema.section_of(column.id) {
                None => Ok(column.clone()),
                Some(_) => Err(format!(
                    "`{key}` names `{name}`, which the table `{table}` derives; a lookup reads only \
                     the columns that producers send"
                )),
            }
        };
        let (by, on) = key_pairs(config);
        let keys = on.iter().map(|name| find("on", name));
        let keys = keys.collect::<Checked<Vec<_>>>()?;
        let copied = config.columns.iter().map(|name| find("columns", name));
        let copied = copied.collect::<Checked<Vec<_>>>()?;
        let kind = Kind::Lookup {
            table: source.id(),
            on,
            columns: config.columns.clone(),
            column_ids: keys.iter().chain(&copied).map(|it| it.id).collect(),
            by_time: source.event_time_column().is_some(),
        };
        Ok(Self {
            source_columns: (keys, copied.iter().map(|column| column.ty).collect()),
            ..Self::new(&config.name, by, kind)?
        })
    }

    /// The lookup as the table has it, if `config` still asks for that. It needs no source.
    pub fn unchanged_lookup(config: &LookupConfig, stored: &Section) -> Option<Self> {
        let definition = Definition::of(stored).ok()?;
        let Kind::Lookup { on, columns, .. } = &definition.kind else {
            return None;
        };
        let is_same = (definition.by.clone(), on.clone()) == key_pairs(config);
        (is_same && *columns == config.columns).then(|| Self {
            name: config.name.clone(),
            definition,
            filter: None,
            source_columns: (Vec::new(), stored.columns.iter().map(|it| it.ty).collect()),
        })
    }

    fn new(name: &str, by: Vec<String>, kind: Kind) -> Checked<Self> {
        let (key, given) = match kind {
            Kind::History { .. } => ("by", "columns"),
            Kind::Window { .. } => ("by", "values"),
            Kind::Lookup { .. } => ("on", "columns"),
        };
        let definition = Definition::new(by, kind);
        let by = Vec::from_iter(definition.by.iter().map(String::as_str));
        check_list(key, &by, MAX_KEY_COLUMNS)?;
        check_list(given, &definition.own_names(), MAX_SECTION_COLUMNS)?;
        Ok(Self {
            name: name.to_owned(),
            definition,
            filter: None,
            source_columns: Default::default(),
        })
    }

    fn seeing(mut self, filter: Option<&str>, delay: Option<Span>) -> Self {
        self.filter = filter.map(|text| text.trim().to_owned());
        self.definition.delay_is_default = delay.is_none();
        self.definition.delay_micros = delay.map_or(0, |delay| micros(delay.0));
        self
    }

    /// Settles what the config leaves open. `stored` is the table's section of this name.
    pub fn settle(&mut self, keys: &Keys, default_delay: Duration, stored: Option<Definition>) {
        let definition = &mut self.definition;
        definition.filter = (self.filter.as_ref()).map(|text| filter::name_of(keys, text));
        let stored = stored.filter(|stored| stored.source_table().is_none());
        if definition.source_table().is_none() && definition.delay_is_default {
            let kept = stored.as_ref().filter(|stored| stored.delay_is_default);
            definition.delay_micros = kept.map_or(micros(default_delay), |it| it.delay_micros);
        }
        if let Some(stored) = stored.filter(|stored| stored.means_the_same_as(definition)) {
            *definition = stored;
        }
    }

    pub fn column_names(&self) -> impl Iterator<Item = String> {
        let names = self.definition.own_names().into_iter();
        names.map(|name| format!("{}.{name}", self.name))
    }

    /// Whether it seems to read this table's column of that name. For a `where` this is a guess,
    /// which serves only to explain why sections cannot be bound.
    pub fn mentions(&self, column: &str) -> bool {
        self.definition.by.iter().any(|name| name == column)
            || self.own_values().contains(&column)
            || (self.filter.as_ref()).is_some_and(|text| text.contains(column))
    }

    /// `schema` has the sections that are bound so far, and `time` names the rows' time.
    pub fn bind(&self, schema: &Schema, time: &str) -> Checked<Section> {
        let is_lookup = self.definition.source_table().is_some();
        let find = |key: &str, name: &str| find_column(schema, key, name, "the table");
        let (source_keys, copied) = &self.source_columns;
        for (at, name) in self.definition.by.iter().enumerate() {
            let column = find(if is_lookup { "on" } else { "by" }, name)?;
            check_key(schema, column, source_keys.get(at))?;
        }
        let mut types = copied.clone();
        for name in self.own_values() {
            let is_window = matches!(self.definition.kind, Kind::Window { .. });
            let column = find(if is_window { "values" } else { "columns" }, name)?;
            if !is_window && column.ty.is_list() {
                return Err(format!(
                    "`columns` names `{name}`, which is {}, and a column cannot be a list of lists",
                    column.ty
                ));
            }
            types.push(column.ty);
        }
        if let Kind::Window { values, .. } = &self.definition.kind {
            for value in values {
                let ty = value.aggregate(&self.own_values()).output_type(&types);
                ty.map_err(|error| format!("`{}` under `values`: {error}", value.name))?;
            }
        }
        let outputs = self.definition.rule(types).output_types();
        let outputs = outputs.map_err(|error| error.to_string())?;

        let filter = self.filter.as_ref().map(|text| Filter::bind(text, schema));
        let filter = filter.transpose()?;
        let filtered = filter.iter().flat_map(Filter::columns);
        let mut reads = Vec::from_iter(self.definition.by.iter().chain(filtered).cloned());
        reads.extend(
            self.own_values()
                .into_iter()
                .chain([time])
                .map(String::from),
        );
        reads.sort_unstable();
        reads.dedup();
        let (definition, columns) = (self.definition.to_text(), self.column_names().zip(outputs));
        Ok(Section::new(&self.name, definition, reads, columns))
    }

    fn own_values(&self) -> Vec<&str> {
        match self.definition.source_table() {
            Some(_) => Vec::new(),
            None => self.definition.value_names(),
        }
    }
}

/// This table's key columns and the source's, in an order that does not depend on the config's.
fn key_pairs(config: &LookupConfig) -> (Vec<String>, Vec<String>) {
    let mut pairs = config.on.clone();
    pairs.sort_keys();
    pairs.into_iter().unzip()
}

/// A span is at most 100 years.
fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

fn check_list(key: &str, names: &[&str], most: usize) -> Checked<()> {
    let mut seen = HashSet::new();
    if !(1..=most).contains(&names.len()) {
        let count = names.len();
        Err(format!("`{key}` has {count} entries; give 1 to {most}"))
    } else if let Some(name) = names.iter().find(|&&name| !seen.insert(name)) {
        Err(format!("`{key}` names `{name}` twice; remove one"))
    } else if names.contains(&"") {
        Err(format!("`{key}` has an empty name"))
    } else {
        Ok(())
    }
}

fn find_column<'a>(schema: &'a Schema, key: &str, name: &str, table: &str) -> Checked<&'a Column> {
    let column = schema.column_id(name).and_then(|id| schema.column(id));
    column.ok_or_else(|| {
        let known = schema.readable_columns().map(|column| &*column.name);
        let remedy = match closest(name, known) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "name one that it has".into(),
        };
        format!("`{key}` names `{name}`, and {table} has no such column; {remedy}")
    })
}

/// `theirs` is the source's column that a lookup matches it with.
fn check_key(schema: &Schema, ours: &Column, theirs: Option<&Column>) -> Checked<()> {
    let Column { name, ty, .. } = ours;
    if !schema.readable_columns().any(|column| column.id == ours.id) {
        return Err(format!(
            "`{name}` cannot be a key, since a row has none until it is sent, and so could not be \
             served"
        ));
    }
    if ty.is_list() || matches!(ty.value_type(), ValueType::Float32 | ValueType::Float64) {
        return Err(format!(
            "the key `{name}` is {ty}; choose integers, strings, bools or timestamps"
        ));
    }
    match theirs {
        Some(Column {
            name: other_name,
            ty: other,
            ..
        }) if ty != other && !ty.widens_to(*other) && !other.widens_to(*ty) => Err(format!(
            "the key has two types: `{name}` is {ty}, and the other table's `{other_name}` is \
             {other}; give both the same"
        )),
        _ => Ok(()),
    }
}
