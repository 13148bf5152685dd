//! Blob columns in a table.

use arrow_schema::{DataType, Field};

use crate::base::{Error, Result};

const BLOB_KEY: &str = "pilum:blob";

pub(super) fn is_blob(field: &Field) -> bool {
    field.metadata().get(BLOB_KEY).is_some_and(|value| value == "true")
}

/// `field` as a blob column.
pub(super) fn marked(field: &Field) -> Result<Field> {
    if !matches!(field.data_type(), DataType::Binary | DataType::LargeBinary | DataType::BinaryView) {
        let (name, found) = (field.name(), field.data_type());
        return Err(Error::invalid(format!("column {name:?} is {found}; only binary columns can be blobs")));
    }
    let mut field = field.clone();
    field.metadata_mut().insert(BLOB_KEY.to_owned(), "true".to_owned());
    Ok(field)
}
