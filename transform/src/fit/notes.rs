//! Makes the notes that tell later what an artifact was fitted on.

use arrow_schema::{Field, FieldRef, Schema};
use headrace_formats::ColumnType;
use headrace_table::Column;

use super::artifact::{Notes, VocabularyNote};
use super::request::FitRequest;
use crate::Plan;
use crate::types::Type;

impl Notes {
    pub fn of(plan: &Plan, schema: &Schema, requests: &[FitRequest]) -> Self {
        let mut steps = plan
            .output_steps()
            .split_off(plan.layout().label_names.len());
        let fitted = Vec::from_iter(requests.iter().flat_map(|request| request.steps.clone()));
        let generations = plan.graph.columns(&fitted).into_iter().filter_map(|name| {
            let generation = generation(schema.field_with_name(&name).ok()?)?.clone();
            Some((name, generation))
        });
        steps.extend(&fitted);
        let read: foldhash::HashSet<_> = plan.graph.columns(&steps).into_iter().collect();
        let columns = (schema.fields().iter())
            .filter(|field| read.contains(field.name()))
            .filter_map(|field| {
                let ty = column_type(Type::of(field.data_type())?);
                Some((field.name().clone(), ty))
            });
        let vocabularies = requests.iter().filter_map(|request| {
            let note = VocabularyNote {
                key: hex::encode(request.key(&plan.graph)),
                oov_buckets: request.oov_buckets(),
            };
            Some((request.vocabulary.clone()?, note))
        });
        Self {
            columns: columns.collect(),
            vocabularies: vocabularies.collect(),
            generations: generations.collect(),
        }
    }

    /// `schema`, in which the fields that `is_wanted` picks have the generations that were fitted on.
    pub fn stamp(&self, schema: &Schema, is_wanted: impl Fn(&Field) -> bool) -> Schema {
        let stamp = |field: &FieldRef| {
            let mut field = Field::clone(field);
            if let Some(fitted) = self.generations.get(field.name())
                && is_wanted(&field)
            {
                (field.metadata_mut()).insert(Column::GENERATION_KEY.to_owned(), fitted.clone());
            }
            field
        };
        Schema::new(schema.fields().iter().map(stamp).collect::<Vec<_>>())
    }

    pub fn schema(&self) -> Schema {
        let field = |(name, ty): &(String, ColumnType)| Field::new(name, ty.to_arrow(), true);
        Schema::new(self.columns.iter().map(field).collect::<Vec<_>>())
    }
}

/// How often a derived column has been rebuilt. Other columns have none.
pub(crate) fn generation(field: &Field) -> Option<&String> {
    field.metadata().get(Column::GENERATION_KEY)
}

pub(super) fn column_type(ty: Type) -> ColumnType {
    (ty.to_string().parse()).expect("a type is written as a config writes it")
}
