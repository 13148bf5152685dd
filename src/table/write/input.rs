//! The forms in which a write takes its rows.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, Schema, SchemaRef};

/// Rows for a write: a [`RecordBatch`], a `Vec` or slice of them, or any [`RecordBatchReader`].
///
/// `Form` only keeps those apart, and is always inferred.
pub trait IntoBatches<Form> {
    /// The stream that it becomes.
    type Reader: RecordBatchReader;

    /// The rows as a stream. An empty list has no schema of its own, and takes `otherwise`.
    fn into_reader(self, otherwise: Option<&SchemaRef>) -> Self::Reader;
}

type BatchList = RecordBatchIterator<Vec<Result<RecordBatch, ArrowError>>>;

impl<R: RecordBatchReader> IntoBatches<()> for R {
    type Reader = Self;

    fn into_reader(self, _: Option<&SchemaRef>) -> Self {
        self
    }
}

impl IntoBatches<RecordBatch> for Vec<RecordBatch> {
    type Reader = BatchList;

    fn into_reader(self, otherwise: Option<&SchemaRef>) -> BatchList {
        let schema = self.first().map(RecordBatch::schema_ref).or(otherwise).cloned();
        RecordBatchIterator::new(
            self.into_iter().map(Ok).collect::<Vec<_>>(),
            schema.unwrap_or_else(|| Arc::new(Schema::empty())),
        )
    }
}

macro_rules! as_list {
    ($($form:ty => $list:expr),*) => {$(
        impl IntoBatches<RecordBatch> for $form {
            type Reader = BatchList;

            fn into_reader(self, otherwise: Option<&SchemaRef>) -> BatchList {
                let list: fn(Self) -> Vec<RecordBatch> = $list;
                list(self).into_reader(otherwise)
            }
        }
    )*};
}

as_list! {
    RecordBatch => |batch| vec![batch],
    &RecordBatch => |batch| vec![batch.clone()],
    &[RecordBatch] => <[_]>::to_vec,
    &Vec<RecordBatch> => Vec::clone
}
