//! What pilum's adapters to SQL engines share, so that `pilum_scan`, `vector_search` and `full_text_search` mean
//! the same in each. An adapter turns its engine's values into [`Argument`]s, calls a [`Function`], and reads the
//! [`Relation`] that comes back.

mod argument;
mod function;
mod relation;
mod tables;

pub use argument::Argument;
pub use function::Function;
pub use relation::{HitParts, Parts, ROW_ID, Relation};
pub use tables::Tables;
