//! A columnar file format and versioned table library, on Arrow, for data that is scanned,
//! sampled row by row, and searched.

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

pub use base::{CancelToken, ColumnPath, Control, Counter, Error, Profile, Progress, Result};
pub use catalog::{Catalog, TableNames, TablePlace};
pub use file::{
    COMPRESSION_KEY, ColumnDescription, FileBatches, FileReader, FileScan, FileTake, FileWriter, PageDescription,
};
pub use filter::{Access, Col, Comparison, Filter, Literal, Operand, col};
pub use index::Index;
pub use index::full_text::{FullText, Language, TextMode};
pub use index::ivf_pq::{IvfPq, Metric};
pub use io::{
    CacheStats, Context, ContextBuilder, Entry, LocalStorage, MemoryStorage, ReadFile, ReadRequest, Storage,
    StorageOptions, WriteFile, storage_at,
};
pub use kernel::simd_level;
pub use layout::blob::{BLOB_KEY, BlobReader};
pub use search::{HybridSearch, Merged, Queries, Search, SearchTask, TaskOutput, TextSearch};
pub use table::{
    Batches, BuiltSegment, Changes, Cleaned, Compacted, Get, IndexBuild, IndexInfo, IndexOptions, IndexTask, Location,
    NewColumns, Scan, ScanTask, SortKey, StagedColumns, StagedRows, StoredPages, Table, TableOptions, Take, Transaction, Update,
    Upsert, Upserted, Value, Verified, VersionInfo, VersionRef, WhenMatched, WriteMode, convert_batch,
};
