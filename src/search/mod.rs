//! Searches of a table: their plans and tasks, merging what those find, and fetching the rows.

mod hits;
mod request;
mod task;
mod vector;

pub use task::{Merged, SearchTask, TaskOutput};
pub use vector::{Queries, Search};
