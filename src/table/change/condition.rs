//! The condition under which an upsert updates a row, on the input's row `source` and the table's row `target`.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::{Field, Schema};

use super::chunks::in_bounded_chunks;
use super::input::Input;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::{Filter, Program, Scope, when};
use crate::table::draft::Draft;
use crate::table::read::reread_ids;

pub(super) struct UpdateCondition(pub Filter);

impl UpdateCondition {
    /// Those of `pairs`, each an input row's number and a row's id, for which it is true.
    pub fn passing(&self, draft: &Draft, input: &Input, pairs: &[(u64, u64)]) -> Result<Vec<(u64, u64)>> {
        let is_qualified =
            |path: &ColumnPath| matches!(path.names(), [side, _, ..] if side == "source" || side == "target");
        if let Some(bare) = self.0.columns().into_iter().find(|path| !is_qualified(path)) {
            return Err(Error::invalid(format!(
                "an upsert's condition must say source.{bare} or target.{bare}"
            )));
        }
        let column = |path: &ColumnPath| ColumnPath::from(path.names()[1..].to_vec());
        let side = |name, schema: &Schema| Field::new_struct(name, schema.fields().clone(), false);
        let sides = Schema::new(vec![side("source", &input.schema), side("target", &draft.schema)]);
        let scope = Scope { categories: &|path| draft.categories_at(&column(path)), ..Scope::of(&sides) };
        let program = Program::new(&when(&self.0, true).otherwise(false), scope)?;
        let reads: Vec<_> =
            program.inputs().iter().filter(|path| path.names()[0] == "target").map(column).collect();

        let gather = |pairs: &[(u64, u64)], control: &Control| {
            let (rows, ids): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let source: ArrayRef = Arc::new(StructArray::from(input.take(&rows, control)?));
            let target: ArrayRef = Arc::new(StructArray::from(reread_ids(draft, &reads, &ids, control)?));
            Ok(RecordBatch::try_from_iter([("source", source), ("target", target)])?)
        };
        let mut unanswered = pairs.iter();
        let mut passing = Vec::new();
        for sides in in_bounded_chunks(pairs, draft, gather) {
            let answers = program.evaluate(&sides?)?;
            let answers = answers.as_boolean().values().iter().zip(unanswered.by_ref().take(answers.len()));
            passing.extend(answers.filter(|(passes, _)| *passes).map(|(_, pair)| pair));
        }
        Ok(passing)
    }
}
