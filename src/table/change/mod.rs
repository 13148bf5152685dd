//! The changes that users make to rows and columns. Each is a step for [`Table::commit`](super::Table).

mod add_columns;
mod alter;
mod append;
mod append_blobs;
mod assignments;
mod chunks;
mod condition;
mod fields;
mod in_place;
mod input;
mod matches;
mod notes;
mod pieces;
mod shared_append;
mod sort;
mod staged;
mod update;
mod upsert;
mod value;

pub use self::add_columns::NewColumns;
pub(crate) use self::append::NewTable;
pub use self::append::WriteMode;
pub(crate) use self::chunks::in_bounded_chunks;
pub(crate) use self::notes::{COLUMN_NOTES, follow_column};
pub use self::staged::{StagedColumns, StagedRows};
pub use self::update::Update;
pub use self::upsert::{Upsert, Upserted, WhenMatched, WhenNotMatched};
pub use self::value::Value;
