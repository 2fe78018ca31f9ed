//! Makes the notes that tell later what an artifact was fitted on.

use arrow_schema::{Field, Schema};
use headrace_formats::ColumnType;

use super::artifact::{Notes, VocabularyNote};
use super::request::FitRequest;
use crate::Plan;
use crate::types::Type;

impl Notes {
    pub fn of(plan: &Plan, schema: &Schema, requests: &[FitRequest]) -> Self {
        let mut steps = plan
            .output_steps()
            .split_off(plan.layout().label_names.len());
        steps.extend(requests.iter().flat_map(|request| &request.steps));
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
        }
    }

    pub fn schema(&self) -> Schema {
        let field = |(name, ty): &(String, ColumnType)| Field::new(name, ty.to_arrow(), true);
        Schema::new(self.columns.iter().map(field).collect::<Vec<_>>())
    }
}

pub(super) fn column_type(ty: Type) -> ColumnType {
    (ty.to_string().parse()).expect("a type is written as a config writes it")
}
