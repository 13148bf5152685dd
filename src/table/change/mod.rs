//! The changes that users make to rows and columns. Each is a step for [`Table::commit`](super::Table).

mod add_columns;
mod alter;
mod append;
mod assignments;
mod condition;
mod fields;
mod input;
mod matches;
mod notes;
mod pieces;
mod sort;
mod staged;
mod update;
mod upsert;
mod value;

pub use add_columns::NewColumns;
pub(super) use append::NewTable;
pub use append::WriteMode;
pub(super) use pieces::JOBS_DIR;
pub use staged::{StagedColumns, StagedRows};
pub use update::Update;
pub use upsert::{Upsert, Upserted, WhenMatched, WhenNotMatched};
pub use value::Value;
