//! A columnar file format and versioned table library, on Arrow, for data that is scanned,
//! sampled row by row, and searched.
//!
//! Start with [`Table`]: it is created from any Arrow stream, and its methods return builders for scans,
//! takes, searches and changes. [`col`] builds filters and expressions. [`FileWriter`] and [`FileReader`] use the format
//! with no table around it. Every call blocks, and runs on the threads of a [`Context`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
//! use pilum::{Table, col};
//!
//! # let folder = tempfile::tempdir()?;
//! let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
//! let rows = RecordBatch::try_from_iter([("id", ids)])?;
//! let mut table = Table::create(folder.path(), RecordBatchIterator::new([Ok(rows.clone())], rows.schema()))?;
//! table.delete(col("id").lt(100))?;
//! assert_eq!(table.take(&[0]).run()?, rows.slice(100, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod base;
mod kernel;
mod io;
mod filter;
mod encoding;
mod layout;
mod file;
mod index;
mod table;
mod search;
mod catalog;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "capi")]
pub mod capi;

pub use base::{CancelToken, ColumnPath, Control, Counter, Detail, Error, Profile, Progress, Result};
pub use catalog::{Catalog, TableNames, TablePlace};
pub use file::{
    COMPRESSION_KEY, ColumnDescription, FileBatches, FileReader, FileScan, FileTake, FileWriter,
    PageDescription,
};
pub use filter::{Access, Case, Comparison, Expr, Filter, Literal, call, col, lambda, lit, when};
pub use index::Index;
pub use index::full_text::{FullText, Language, TextMode};
pub use index::ivf_pq::{IvfPq, Quantizer, TrainedIvfPq};
pub use index::vector::Metric;
pub use io::{
    CacheStats, Context, ContextBuilder, Entry, LocalStorage, MemoryStorage, ReadFile, ReadRequest, Storage,
    StorageOptions, WriteFile, storage_at,
};
pub use kernel::simd_level;
pub use layout::blob::{BLOB_KEY, BlobReader};
pub use layout::nesting::MAX_TYPE_DEPTH;
pub use search::{HybridSearch, MeasureRecall, Merged, Queries, Search, SearchTask, TaskOutput, TextSearch};
pub use table::{
    Batches, BuiltSegment, Changes, Cleaned, Compacted, Get, IndexBuild, IndexInfo, IndexOptions, IndexTask,
    Indexed, Location, NewColumns, OutputColumn, Repair, Repaired, Scan, ScanTask, SortKey, StagedColumns,
    StagedRows, StoredPages, Table, TableOptions, Take, Transaction, Update, Upsert, Upserted, Value,
    Verified, VersionInfo, VersionRef, WhenMatched, WhenNotMatched, WriteMode, convert_array, convert_batch,
    convert_batch_at,
};

/// Runs the Rust samples of the manual as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/blobs.md")]
    mod blobs {}
    #[doc = include_str!("../docs/expressions.md")]
    mod expressions {}
    #[doc = include_str!("../docs/files.md")]
    mod files {}
    #[doc = include_str!("../docs/filters.md")]
    mod filters {}
    #[doc = include_str!("../docs/tables.md")]
    mod tables {}
    #[doc = include_str!("../docs/text-search.md")]
    mod text_search {}
    #[doc = include_str!("../docs/vector-search.md")]
    mod vector_search {}
}
