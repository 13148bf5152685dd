//! The vector index.

mod options;

use arrow_schema::DataType;

pub use self::options::{IvfPq, Metric};
use super::Column;
use crate::base::{Control, Result};
use crate::io::{FileRef, Store};

/// Refuses types other than lists of floats or bytes.
pub(crate) fn check_type(_data_type: &DataType) -> Result<()> {
    todo!()
}

/// Writes a model trained on a sample of `column`. `None` if it has too few vectors to be worth indexing.
pub(crate) fn train(
    _options: &IvfPq,
    _column: &dyn Column,
    _store: &Store,
    _control: &Control,
) -> Result<Option<FileRef>> {
    todo!()
}

/// Writes a segment over every row of `column`.
pub(crate) fn build(
    _model: &FileRef,
    _column: &dyn Column,
    _store: &Store,
    _control: &Control,
) -> Result<FileRef> {
    todo!()
}

/// Whether the rows in `segments`, all built with `model`, have outgrown it or drifted from what it was
/// trained on. Reads only footers.
pub(crate) fn needs_retraining(_model: &FileRef, _segments: &[&FileRef], _store: &Store) -> Result<bool> {
    todo!()
}
