//! Lays the rows of a leaf out in pages. `spec/file.md` has their bytes.
//!
//! Every layout stores [`unit`]s: runs of whole rows, each under its own checksum. They differ in
//! how many rows a unit has and in how a reader finds it.
//!
//! The mini-block and full-zip layouts follow Pace et al., "Lance: Efficient Random Access in Columnar Storage
//! through Adaptive Structural Encodings", arXiv 2504.15247.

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
use crate::base::named;

/// How the rows of a page are arranged. `spec/layouts.md` has the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PageLayout {
    /// Large values in files of their own. Only [`Table::describe`](crate::Table::describe) shows them.
    Blob,
    /// One row for all.
    Constant,
    /// Each row by itself, for large ones.
    FullZip,
    /// Chunks of about 1 KiB, for small rows.
    MiniBlock,
    /// Only the rows that are not null, in one of the other layouts.
    Sparse,
}

named!(PageLayout as "layout" {
    Blob = "blob", Constant = "constant", FullZip = "full-zip", MiniBlock = "mini-block", Sparse = "sparse",
});
