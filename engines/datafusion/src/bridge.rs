//! Moves schemas and arrays between pilum's release of Arrow and DataFusion's, through the C data interface.
//! No values are copied.

#![allow(unsafe_code)]

macro_rules! bridge {
    ($name:ident, $from:ident, $to:ident) => {
        pub(crate) mod $name {
            use std::mem::transmute;

            use datafusion_common::{DataFusionError, Result};

            use super::{$from as from, $to as to};

            fn failed(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
                DataFusionError::External(Box::new(error))
            }

            pub fn schema(schema: &from::Schema) -> Result<to::Schema> {
                let exported = from::FFI_ArrowSchema::try_from(schema).map_err(failed)?;
                // SAFETY: both are the C data interface's `ArrowSchema`, which carries its own destructor.
                let exported = unsafe { transmute::<from::FFI_ArrowSchema, to::FFI_ArrowSchema>(exported) };
                to::Schema::try_from(&exported).map_err(failed)
            }

            pub fn array(array: &dyn from::Array) -> Result<to::ArrayRef> {
                let (values, kind) = from::to_ffi(&array.to_data()).map_err(failed)?;
                // SAFETY: the structs have the C data interface's layout, and were just made from a valid array.
                let data = unsafe {
                    let kind = transmute::<from::FFI_ArrowSchema, to::FFI_ArrowSchema>(kind);
                    to::from_ffi(transmute::<from::FFI_ArrowArray, to::FFI_ArrowArray>(values), &kind)
                };
                data.map(to::make_array).map_err(failed)
            }

            /// `schema` must have the batch's types.
            pub fn batch(batch: &from::RecordBatch, schema: &to::SchemaRef) -> Result<to::RecordBatch> {
                let columns = batch.columns().iter().map(|column| array(column)).collect::<Result<_>>()?;
                let rows = to::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                to::RecordBatch::try_new_with_options(schema.clone(), columns, &rows).map_err(failed)
            }
        }
    };
}

mod ours {
    pub use pilum::arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
    pub use pilum::arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
    pub use pilum::arrow_schema::{Schema, SchemaRef};
}

mod theirs {
    pub use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
    pub use arrow::datatypes::{Schema, SchemaRef};
    pub use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
}

bridge!(export, ours, theirs);
bridge!(import, theirs, ours);
