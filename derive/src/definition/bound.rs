//! A stored section, bound to one version of its table's schema and ready to compute.

use std::sync::Arc;

use headrace_table::{
    ColumnId, ColumnType, Keys, Result, Schema, Section, SectionId, Table, TableError, TableId,
};

use super::filter::{self, Filter};
use super::inputs::{Inputs, lacking};
use super::invalid;
use super::stored::{Definition, Kind};
use crate::engine::Rule;

#[derive(Clone, Debug)]
pub struct Bound {
    pub section: Section,
    pub definition: Definition,
    pub rule: Rule,
    /// What it reads of this table. A lookup reads only keys and times here.
    pub own: Inputs,
}

impl Bound {
    /// `section` must be one of `schema`'s.
    pub async fn load(
        table: &Table,
        keys: &Keys,
        schema: &Arc<Schema>,
        section: &Section,
    ) -> Result<Self> {
        let definition = Definition::of(section)?;
        let mut filter = None;
        if let Some(name) = &definition.filter {
            let text = filter::load(table, keys, name).await?;
            filter = Some(Filter::bind(&text, schema).map_err(TableError::Invalid)?);
        }
        let (values, types) = if definition.source_table().is_some() {
            let types = section.columns.iter().map(|column| column.ty);
            (Vec::new(), types.collect())
        } else {
            let names = definition.value_names();
            let types =
                (names.iter()).map(|name| type_of(schema, name).ok_or_else(|| lacking(name)));
            let types = types.collect::<Result<_>>()?;
            (names, types)
        };
        Ok(Self {
            own: Inputs::new(table, schema.clone(), &definition.by, &values, filter)?,
            rule: definition.rule(types),
            section: section.clone(),
            definition,
        })
    }

    pub fn output_ids(&self) -> Vec<ColumnId> {
        self.section.column_ids().collect()
    }

    /// The table that a lookup reads.
    pub fn source_table(&self) -> Option<TableId> {
        self.definition.source_table()
    }

    /// The other sections whose columns it reads.
    pub fn needs(&self) -> Vec<SectionId> {
        let reads = |other: &&Section| {
            other
                .column_ids()
                .any(|id| self.own.columns().contains(&id))
        };
        let sections = self.own.schema().derived.iter();
        sections.filter(reads).map(|other| other.id).collect()
    }

    /// What a lookup reads of `source`, or why that no longer fits the definition.
    pub fn source_inputs(&self, source: &Table) -> Result<Inputs> {
        let Kind::Lookup {
            table,
            on,
            columns,
            column_ids,
            ..
        } = &self.definition.kind
        else {
            return invalid(format!("`{}` is not a lookup", self.section.name));
        };
        let (name, schema) = (source.name(), source.schema());
        if source.id() != *table {
            return invalid(format!(
                "the table `{name}` is not the one that the lookup was made from, which had the id \
                 {table}"
            ));
        }
        let mut pinned = on.iter().chain(columns).zip(column_ids);
        if let Some((column, _)) = pinned.find(|&(it, &id)| schema.column_id(it) != Some(id)) {
            return invalid(format!("the table `{name}` has retired `{column}`"));
        }
        let mut typed = columns.iter().zip(&self.rule.values);
        if let Some((column, _)) = typed.find(|&(it, &ty)| type_of(&schema, it) != Some(ty)) {
            return invalid(format!("the table `{name}` has widened `{column}`"));
        }
        Inputs::new(source, schema, on, &self.definition.value_names(), None)
    }
}

pub(super) fn type_of(schema: &Schema, name: &str) -> Option<ColumnType> {
    Some(schema.column(schema.column_id(name)?)?.ty)
}
