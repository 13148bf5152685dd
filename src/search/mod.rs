//! Searches of a table: their plans and tasks, merging what those find, and fetching the rows.

mod hybrid;
mod paging;
mod ranking;
mod request;
mod runner;
mod task;
mod text;
mod vector;
mod warm;

use crate::index::hits;
pub use hybrid::HybridSearch;
pub use ranking::Ranking;
pub use task::{Merged, SearchTask, TaskOutput};
pub use text::TextSearch;
pub use vector::{MeasureRecall, Queries, Search};
