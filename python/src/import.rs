//! Arrow data from Python, through the Arrow C data interface, with no copy.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader, make_array};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use pilum::MAX_TYPE_DEPTH;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator, PyList};

use crate::arguments::argument;
use crate::error::{OrRaise, Raised, expected, invalid};

fn schema_in<'a>(capsule: &'a Bound<'_, PyCapsule>) -> PyResult<&'a FFI_ArrowSchema> {
    let pointer = capsule.pointer_checked(Some(c"arrow_schema"))?;
    // SAFETY: by the Arrow PyCapsule interface, a capsule of that name owns an `ArrowSchema`.
    let schema = unsafe { pointer.cast().as_ref() };
    check_depth(schema).map(|()| schema)
}

/// Arrow imports a type by recursion, which one far past pilum's limit would take off the end of the stack.
fn check_depth(schema: &FFI_ArrowSchema) -> PyResult<()> {
    let mut level = vec![schema];
    for _ in 0..4 * MAX_TYPE_DEPTH {
        level = level.into_iter().flat_map(|parent| parent.children().chain(parent.dictionary())).collect();
        if level.is_empty() {
            return Ok(());
        }
    }
    Err(invalid(format!("a column's type is nested more than {MAX_TYPE_DEPTH} deep")))
}

/// The schema of anything with `__arrow_c_schema__`.
pub(crate) fn schema(exporter: &Bound<'_, PyAny>) -> PyResult<SchemaRef> {
    let capsule = exporter.call_method0(intern!(exporter.py(), "__arrow_c_schema__"))?.cast_into()?;
    Schema::try_from(schema_in(&capsule)?).map(Arc::new).or_raise()
}

/// Whether a field of `exporter`'s schema, at any depth, has metadata, as every extension type does.
#[pyfunction]
pub(crate) fn has_marked_field(exporter: &Bound<'_, PyAny>) -> PyResult<bool> {
    fn is_marked(field: &FFI_ArrowSchema) -> bool {
        !field.metadata().is_ok_and(|metadata| metadata.is_empty())
            || field.children().chain(field.dictionary()).any(is_marked)
    }
    let capsule = exporter.call_method0(intern!(exporter.py(), "__arrow_c_schema__"))?.cast_into()?;
    Ok(schema_in(&capsule)?.children().any(is_marked))
}

/// The field of anything with `__arrow_c_schema__`.
pub(crate) fn field(exporter: &Bound<'_, PyAny>) -> PyResult<Field> {
    let capsule = exporter.call_method0(intern!(exporter.py(), "__arrow_c_schema__"))?.cast_into()?;
    Field::try_from(schema_in(&capsule)?).or_raise()
}

/// The array of anything with `__arrow_c_array__`.
pub(crate) fn array(exporter: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    typed_array(exporter).map(|(_, array)| array)
}

/// [`array`], with the field that says whether it is ordered or of an extension type.
pub(crate) fn typed_array(exporter: &Bound<'_, PyAny>) -> PyResult<(Field, ArrayRef)> {
    let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) =
        exporter.call_method0(intern!(exporter.py(), "__arrow_c_array__"))?.extract()?;
    let field = Field::try_from(schema_in(&schema)?).or_raise()?.with_nullable(true);
    let pointer = array.pointer_checked(Some(c"arrow_array"))?;
    // SAFETY: by the Arrow PyCapsule interface, this capsule owns an `ArrowArray` that the schema beside it
    // describes. `from_raw` leaves a released one behind.
    let data = unsafe {
        from_ffi_and_data_type(FFI_ArrowArray::from_raw(pointer.cast().as_ptr()), field.data_type().clone())
    };
    Ok((field, data.map(make_array).or_raise()?))
}

/// A `pyarrow.RecordBatch`.
pub(crate) fn batch(exporter: &Bound<'_, PyAny>) -> PyResult<RecordBatch> {
    let (field, array) = typed_array(exporter)?;
    let rows = array.as_struct_opt().ok_or_else(|| expected("a record batch", exporter))?;
    let schema = Arc::new(Schema::new_with_metadata(rows.fields().clone(), field.metadata().clone()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema, rows.columns().to_vec(), &options).map_err(invalid)
}

/// The rows of a `Stream` from `pilum._data`: a schema, and a list or an iterator of batches.
///
/// Each batch keeps its own types, which the library converts.
pub(crate) struct Stream {
    schema: SchemaRef,
    ready: std::vec::IntoIter<RecordBatch>,
    rest: Option<Py<PyIterator>>,
    pub raised: Raised,
}

impl Stream {
    /// Gives the rows to `consumer`. If the iterator raises, that is what the caller gets.
    pub fn feed<T>(self, py: Python<'_>, consumer: impl FnOnce(Self) -> PyResult<T>) -> PyResult<T> {
        self.raised.clone().restore(py, consumer(self))
    }
}

impl FromPyObject<'_, '_> for Stream {
    type Error = PyErr;

    fn extract(stream: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (exporter, batches): (Bound<PyAny>, Bound<PyAny>) = stream.extract()?;
        let schema = schema(&exporter)?;
        // A list is taken now, so that the write never waits for the GIL.
        let (ready, rest) = match batches.cast::<PyList>() {
            Ok(list) => (list.iter().map(|item| batch(&item)).collect::<PyResult<_>>()?, None),
            Err(_) => (Vec::new(), Some(batches.try_iter()?.unbind())),
        };
        Ok(Self { schema, ready: ready.into_iter(), rest, raised: Raised::default() })
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(rest) = &self.rest else { return self.ready.next().map(Ok) };
        let next = |py: Python<'_>| rest.bind(py).clone().next().map(|item| batch(&item?)).transpose();
        self.raised.catch(next).map_err(ArrowError::from).transpose()
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// An array as an argument.
pub(crate) struct Values(pub ArrayRef);

argument!(Values, |value| array(&value).map(Self));

/// An array of one row as an argument.
pub(crate) struct Cell(pub pilum::Value);

argument!(Cell, |value| typed_array(&value).map(|typed| Self(typed.into())));
