//! Filters and scalar indexes: the same rows on every path.

mod cases;
#[path = "../common/mod.rs"]
mod common;
mod errors;
mod expressions;
mod indexes;
mod keys;
mod model;
mod ngram;
mod paths;
mod random;
#[cfg(feature = "sql")]
mod text;
