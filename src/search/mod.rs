//! Searches of a table: their plans and tasks, merging what those find, and fetching the rows.

mod hybrid;
mod request;
mod task;
mod text;
mod vector;

pub use hybrid::HybridSearch;
use crate::index::hits;
pub use task::{Merged, SearchTask, TaskOutput};
pub use text::TextSearch;
pub use vector::{Queries, Search};
