//! A columnar file format and versioned table library, on Arrow, for data that is scanned,
//! sampled row by row, and searched.
//!
//! Start with [`Table`]: it is created from Arrow batches, and its methods return builders for scans,
//! takes, searches and changes. [`col`] builds filters and expressions. [`FileWriter`] and [`FileReader`] use the format
//! with no table around it. Every call blocks, and runs on the threads of a [`Context`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use pilum::arrow_array::{ArrayRef, Int64Array, RecordBatch};
//! use pilum::{Table, col};
//!
//! # let folder = tempfile::tempdir()?;
//! let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
//! let rows = RecordBatch::try_from_iter([("id", ids)])?;
//! let mut table = Table::create(folder.path(), &rows)?;
//! table.delete(col("id").lt(100))?;
//! assert_eq!(table.take(&[0]).run()?, rows.slice(100, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Conventions
//!
//! - A builder does nothing until `run`. That of a read borrows it, so it can run again; that of a change consumes it.
//! - `batch_size` is always a number of rows, at least 1, and no batch has more.
//! - Writes take [`IntoBatches`]: a batch, a list of them, or a stream.
//! - The crates whose types appear here are re-exported, as [`arrow_array`] is, so their versions always match.
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `sql` | filters and expressions as text |
//! | `s3` | tables on S3 and compatible stores |
//! | `gcs` | tables on Google Cloud Storage |
//! | `azure` | tables on Azure Blob Storage |
//! | `rest` | the client of a REST catalog |
//! | `async` | futures and streams over the same builders, for any runtime |
//! | `cli` | the `pilum` command |
//! | `capi` | the C interface |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod base;
mod kernel;
mod runtime;
mod bitset;
mod io;
mod filter;
mod encoding;
mod layout;
mod file;
mod index;
mod convert;
mod table;
mod search;
mod catalog;
#[cfg(feature = "async")]
mod asynchronous;
#[cfg(feature = "cli")]
pub mod cli;
// Its exports would make the unit tests compile the whole library again.
#[cfg(all(feature = "capi", not(test)))]
pub mod capi;

pub use {arrow_array, arrow_buffer, arrow_schema, bytes, chrono};

#[cfg(feature = "async")]
pub use asynchronous::{ScanStream, Unblocked};
pub use base::{
    CancelToken, ColumnPath, Control, Counter, Detail, Error, Profile, Progress, Result, show_value,
};
pub use catalog::{Catalog, TableNames, TablePlace};
pub use convert::{convert_array, convert_batch, convert_batch_at};
pub use encoding::compression::Compression;
pub use file::{COMPRESSION_KEY, ColumnDescription, FileWriter, PageDescription, PageEncoding, ValueForm};
pub use filter::{
    Access, Case, Comparison, Expr, Filter, Literal, TextMode, TextQuery, call, col, lambda, lit, when,
};
pub use index::Index;
pub use index::full_text::{FullText, Language, Token, Tokenizer};
pub use index::ivf_pq::{IvfPq, Quantizer, TrainedIvfPq};
pub use index::vector::Metric;
pub use io::{
    Credentials, Entry, LocalStorage, MemoryStorage, ReadFile, ReadRequest, Storage, StorageOptions,
    WriteFile, storage_at,
};
pub use kernel::simd_level;
pub use layout::PageLayout;
pub use layout::blob::{BLOB_KEY, BlobReader};
pub use layout::nesting::MAX_TYPE_DEPTH;
pub use runtime::{CacheStats, Context, ContextBuilder};
pub use search::{
    HybridSearch, MeasureRecall, Merged, Queries, Ranking, Search, SearchTask, TaskOutput, TextSearch,
};
pub use table::{
    BackedUp, Batches, BranchInfo, BuiltSegment, Changes, Cleaned, ColumnStatistics, Compacted, FileReader,
    Get, IndexBuild, IndexInfo, IndexOptions, IndexTask, Indexed, IntoBatches, Location, Merge, MergeReport,
    MergeSide, NewColumns, OutputColumn, PairedChanges, Repair, Repaired, Scan, ScanParts, ScanTask, SortKey,
    StagedColumns, StagedRows, StoredPages, Table, TableOptions, Take, Transaction, Update, Upsert, Upserted,
    Value, Verified, VersionInfo, VersionRef, WhenMatched, WhenNotMatched, WriteMode,
};

// Handles and reads may be shared between threads, and what is under way may move to another.
const _: () = {
    const fn shared<T: Send + Sync>() {}
    const fn moved<T: Send>() {}
    shared::<(Table, Catalog, Context, Control, FileReader, TableOptions, Transaction, Error, Expr, Filter)>(
    );
    shared::<(Scan, Take, Get, Search, TextSearch, HybridSearch, ScanTask, SearchTask, IndexTask, StagedRows)>(
    );
    moved::<(Batches, BlobReader, FileWriter, NewColumns)>();
};

/// Runs the Rust samples of the manual as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/blobs.md")]
    mod blobs {}
    #[cfg(feature = "async")]
    #[doc = include_str!("../docs/engines.md")]
    mod engines {}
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
