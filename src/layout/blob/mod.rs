//! The blob layout: values of any size lie outside the pages, in sealed pieces, and the column holds
//! pointers to them. A field opts in through its metadata.

mod pointer;
mod read;
mod write;

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

pub(crate) use self::pointer::{Pointer, is_pointers, pointer_array, pointer_field, pointers};
pub use self::read::BlobReader;
pub(crate) use self::read::read_blobs;
pub(crate) use self::write::{stream_column, write_blob, write_blob_from, write_values};
use crate::base::{ColumnPath, Error, FileId, Result};

/// A binary column whose field has this metadata key, with the value `"true"`, is stored as blobs.
pub const BLOB_KEY: &str = "pilum:blob";

/// The bytes of a value that share a checksum, and so the least that a ranged read fetches.
const PIECE: u64 = 64 << 10;

fn is_marked(field: &Field) -> bool {
    field.metadata().get(BLOB_KEY).is_some_and(|value| value == "true")
}

fn is_binary(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

pub(crate) fn is_blob(field: &Field) -> bool {
    is_binary(field) && is_marked(field)
}

/// Refuses a column that asks to be stored as blobs and cannot be.
pub(crate) fn check_marking(field: &Field) -> Result<()> {
    if is_marked(field) && !is_binary(field) {
        let name = field.name();
        let found = field.data_type();
        return Err(Error::invalid(format!("column {name:?} is {found}; only binary columns can be blobs")));
    }
    Ok(())
}

/// `field` as a blob column.
pub(crate) fn marked(field: &Field) -> Result<Field> {
    let mut field = field.clone();
    field.metadata_mut().insert(BLOB_KEY.to_owned(), "true".to_owned());
    check_marking(&field).map(|()| field)
}

/// The place of the blob column `name`.
pub(crate) fn blob_column(schema: &Schema, name: &str) -> Result<usize> {
    let column = ColumnPath::from(name).resolve(schema)?.column;
    match is_blob(schema.field(column)) {
        true => Ok(column),
        false => Err(Error::invalid(format!("column {name:?} is not stored as blobs"))),
    }
}

/// The error for a pointer into a file that its fragment does not name.
pub(crate) fn unlisted(file: FileId) -> Error {
    Error::corrupt(format!("a blob lies in the file {file}, which its fragment does not list"))
}

/// `schema` as pages store it, with pointers in place of blobs.
pub(crate) fn stored_schema(schema: &SchemaRef) -> SchemaRef {
    if !schema.fields().iter().any(|field| is_blob(field)) {
        return schema.clone();
    }
    let stored = |field: &FieldRef| if is_blob(field) { pointer_field(field) } else { field.clone() };
    Arc::new(Schema::new(schema.fields().iter().map(stored).collect::<Vec<_>>()))
}
