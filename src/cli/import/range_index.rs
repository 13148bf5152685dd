//! pandas saves an index of evenly spaced integers, such as ids, as a note in the metadata. This makes it a column.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use serde_json::{Value, json};

use crate::cli::error::Result;

const PANDAS_KEY: &str = "pandas";

pub(super) struct RangeIndex {
    field: FieldRef,
    start: i64,
    step: i64,
    pub len: u64,
    /// pandas's metadata, with the column as its index.
    metadata: String,
}

impl RangeIndex {
    /// `None` also for plain row numbers, which have no name and go up by one.
    pub fn of(schema: &Schema) -> Option<Self> {
        let mut metadata: Value = serde_json::from_str(schema.metadata().get(PANDAS_KEY)?).ok()?;
        let [range] = &metadata.get("index_columns")?.as_array()?[..] else { return None };
        let start = range.get("start")?.as_i64()?;
        let stop = range.get("stop")?.as_i64()?;
        let step = range.get("step")?.as_i64().filter(|&step| step != 0)?;
        let name = range.get("name")?.clone();
        if name.is_null() && step == 1 && start != 0 && stop > start {
            tracing::warn!(
                "pandas's index from {start} has no name, so it is taken for row numbers and not stored: \
                 keep it by saving the frame after rename_axis(name)"
            );
        }
        if (name.is_null() && step == 1) || (stop != start && (stop < start) != (step < 0)) {
            return None;
        }
        let is_free = |name: &&str| schema.column_with_name(name).is_none();
        let column = name.as_str().filter(is_free).or(Some("__index_level_0__").filter(is_free))?;
        let entry = json!({ "name": name, "field_name": column, "pandas_type": "int64", "numpy_type": "int64", "metadata": null });
        metadata.get_mut("columns")?.as_array_mut()?.push(entry);
        metadata["index_columns"] = json!([column]);
        Some(Self {
            field: Arc::new(Field::new(column, DataType::Int64, true)),
            start,
            step,
            len: stop.abs_diff(start).div_ceil(step.unsigned_abs()),
            metadata: metadata.to_string(),
        })
    }

    pub fn extend(&self, schema: &Schema) -> Schema {
        let fields: Vec<_> = schema.fields().iter().chain([&self.field]).cloned().collect();
        let mut metadata = schema.metadata().clone();
        metadata.insert(PANDAS_KEY, self.metadata.clone());
        Schema::new_with_metadata(fields, metadata)
    }

    /// `batch`, which starts at `first_row` of its file, with the index.
    pub fn add(&self, batch: RecordBatch, first_row: i64) -> Result<RecordBatch> {
        let (schema, mut columns, rows) = batch.into_parts();
        let value = |row: i64| self.start.wrapping_add(row.wrapping_mul(self.step));
        columns.push(Arc::new(Int64Array::from_iter_values((first_row..first_row + rows as i64).map(value))));
        Ok(RecordBatch::try_new(Arc::new(self.extend(&schema)), columns)?)
    }
}
