//! Python values as Arrow arrays.
//!
//! Each value gets the type that holds it exactly. Bringing that to a column's type is the library's job, so
//! the one rule for values holds here too. pyarrow's own conversion cuts values to fit the first one's type.

mod builder;
mod merge;
mod objects;
mod padded;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;

use self::builder::{Builder, Rules};
use self::objects::Objects;
pub(crate) use self::padded::build_unpadded;
use crate::error::{OrRaise, invalid};
use crate::{export, import};

/// An array, and what its type alone cannot say.
type Typed = (Field, ArrayRef);

/// A `pyarrow.RecordBatch` with `values` as its one column. `like` is the column that they are for.
///
/// An error names the row, counted from `first_row` if that is given. Without `gaps`, all the dicts at one
/// place need the same keys.
#[pyfunction]
pub(crate) fn build_column<'py>(
    values: Objects<'py>,
    subject: &str,
    like: Option<&Bound<'py, PyAny>>,
    first_row: Option<u64>,
    gaps: bool,
    nan_is_null: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let py = values.py();
    let like = like.map(import::field).transpose()?;
    let attempt = |rows| build(&values, rows, like.as_ref(), Rules { gaps, nan_is_null });
    let (field, array) = attempt(0..values.len()).map_err(|mut error| {
        let Some(first_row) = first_row.filter(|_| is_refusal(py, &error)) else {
            return within(py, error, subject);
        };
        // The shortest run of values that is refused ends with the one to blame.
        let mut accepted = 0;
        let mut refused = values.len();
        while refused - accepted > 1 && is_refusal(py, &error) {
            let middle = accepted.midpoint(refused);
            match attempt(0..middle) {
                Ok(_) => accepted = middle,
                Err(earlier) => (refused, error) = (middle, earlier),
            }
        }
        let row = first_row + accepted as u64;
        // If that is accepted alone, the shortest such run starts with the value that it does not go with.
        let mut clashing = 0;
        let mut fitting = accepted;
        if accepted == 0 || attempt(accepted..refused).is_err() {
            return within(py, error, format_args!("{subject}, row {row}"));
        }
        while fitting - clashing > 1 {
            let middle = clashing.midpoint(fitting);
            match attempt(middle..refused) {
                Ok(_) => fitting = middle,
                Err(nearer) => (clashing, error) = (middle, nearer),
            }
        }
        within(py, error, format_args!("{subject}, row {row}: beside row {}", first_row + clashing as u64))
    })?;
    to_batch(py, Schema::new(vec![field]), vec![array], values.len())
}

/// A `pyarrow.RecordBatch` of `rows`, which are mappings. `like` is the schema that they are for.
#[pyfunction]
pub(crate) fn build_rows<'py>(
    rows: Objects<'py>,
    like: Option<&Bound<'py, PyAny>>,
    gaps: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let like = like.map(import::schema).transpose()?;
    let like = like.map(|schema| bare(DataType::Struct(schema.fields.clone())));
    let (_, array) = build(&rows, 0..rows.len(), like.as_ref(), Rules { gaps, nan_is_null: false })?;
    let columns = array.as_struct_opt().filter(|rows| arrow_array::Array::null_count(rows) == 0);
    let (fields, columns, _) =
        columns.ok_or_else(|| invalid("each row must be a dict"))?.clone().into_parts();
    to_batch(rows.py(), Schema::new(fields), columns, rows.len())
}

fn build(values: &Objects<'_>, rows: Range<usize>, like: Option<&Field>, rules: Rules) -> PyResult<Typed> {
    let mut builder = Builder::new(like, rules, 0)?;
    builder.fill(values, rows.clone())?;
    builder.finish(values.py(), rows.len())
}

fn to_batch(
    py: Python<'_>,
    schema: Schema,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> PyResult<Bound<'_, PyAny>> {
    let schema = Arc::new(schema);
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options).or_raise()?;
    export::batch(&export::new_schema(py, &schema)?, batch)
}

fn bare(data_type: DataType) -> Field {
    Field::new_list_field(data_type, true)
}

fn is_refusal(py: Python<'_>, error: &PyErr) -> bool {
    error.is_instance_of::<PyException>(py) && !error.is_instance_of::<PyMemoryError>(py)
}

/// Says where a value was refused.
fn within(py: Python<'_>, error: PyErr, place: impl std::fmt::Display) -> PyErr {
    if is_refusal(py, &error) { invalid(format_args!("{place}: {}", error.value(py))) } else { error }
}
