//! One file: its writer, its reader and its metadata. `spec/file.md` has the bytes.

mod blobs;
mod columns_writer;
mod describe;
mod footer;
mod form;
mod leaf_buffer;
mod metadata;
mod pages;
mod plan;
mod projection;
mod reader;
mod schema;
mod sift;
mod writer;
mod zones;

use std::path::Path;
use std::sync::Arc;

pub use describe::{ColumnDescription, PageDescription, PageEncoding};
pub use form::ValueForm;
pub(crate) use plan::Rows;
pub(crate) use projection::{ColumnChoice, ColumnRequest};
pub(crate) use reader::ColumnFile;
pub(crate) use schema::{decode_schema, encode_schema};
pub(crate) use sift::Survey;
pub use writer::{COMPRESSION_KEY, FileWriter};

use crate::base::{Error, Result};
use crate::io::{Storage, StorageOptions, storage_at};

/// The folder that a path or URL lies in, and its name there.
pub(crate) fn locate(path: &Path) -> Result<(Arc<dyn Storage>, &str)> {
    let name = path.file_name().and_then(|name| name.to_str());
    let name =
        name.ok_or_else(|| Error::invalid("a file's path must end in a UTF-8 name").at_path(path.display()))?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok((storage_at(folder, &StorageOptions::default())?, name))
}
