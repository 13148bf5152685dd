//! Lays the rows of a leaf out in pages. `spec/file.md` has their bytes.
//!
//! Every layout stores [`unit`]s: runs of whole rows, each under its own checksum. They differ in
//! how many rows a unit has and in how a reader finds it.

pub(crate) mod blob;
mod full_zip;
pub(crate) mod leaf_sink;
mod mini_block;
pub(crate) mod nesting;
pub(crate) mod page;
pub(crate) mod page_writer;
pub(crate) mod sifting;
mod sparse;
pub(crate) mod unit;
pub(crate) mod visit;
pub(crate) mod weight;
pub(crate) mod zone;
