//! Writes files for rows and columns. Nothing here changes a version.

mod blob_writer;
mod column_writer;
mod data_writer;
mod fragment_writer;
mod input;
mod intake;

pub(crate) use self::blob_writer::{BlobSources, BlobWriter};
pub(crate) use self::column_writer::ColumnWriter;
pub(crate) use self::fragment_writer::{FRAGMENT_BYTES, FragmentWriter};
pub use self::input::IntoBatches;
pub(crate) use self::intake::{Intake, conform};
