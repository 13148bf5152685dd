//! The full-text index: which rows hold each word, how often and where, for ranking by BM25.

mod options;

use arrow_schema::DataType;

pub use self::options::{FullText, Language, TextMode};
use super::Column;
use crate::base::{Control, Result};
use crate::io::{FileRef, Store};

/// Refuses types other than strings and lists of strings.
pub(crate) fn check_type(_data_type: &DataType) -> Result<()> {
    todo!()
}

/// Writes a segment over every row of `column`.
pub(crate) fn build(
    _options: &FullText,
    _column: &dyn Column,
    _store: &Store,
    _control: &Control,
) -> Result<FileRef> {
    todo!()
}
