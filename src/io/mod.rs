//! Storage, the checksummed envelope of every file, the read scheduler, and the threads, cache and
//! buffers that tables share.
#![allow(unsafe_code)]

mod block_file;
mod block_writer;
mod bookmark;
mod cache;
mod context;
mod disk_cache;
mod envelope;
mod fetched;
mod file_system;
mod hot_copy;
mod limits;
mod local;
mod local_read;
mod location;
mod map;
mod memory;
mod mend;
mod ordered;
mod output;
mod pages;
mod passed;
mod per_process;
mod read_ahead;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(feature = "s3")]
mod s3;
mod scheduler;
#[cfg(any(feature = "s3", feature = "rest"))]
mod secrets;
mod source;
mod storage;
mod store;
mod unsynced;

pub(crate) use block_file::BlockFile;
pub(crate) use block_writer::BlockWriter;
pub(crate) use bookmark::{BOOKMARK, Bookmark, Hold, Mark};
pub use cache::CacheStats;
pub use context::{Context, ContextBuilder};
pub(crate) use envelope::{
    Block, CHECKSUM_LEN, FileKind, FileRef, checksum, mend_footer, seal, starts_as_ours, unseal,
};
pub(crate) use fetched::Fetched;
pub use local::LocalStorage;
pub use location::{StorageOptions, storage_at};
pub use memory::MemoryStorage;
pub(crate) use mend::mend_one_bit;
pub(crate) use ordered::Ordered;
pub(crate) use output::Output;
pub(crate) use passed::REMEMBERED_UNIT;
pub(crate) use per_process::PerProcess;
#[cfg(feature = "s3")]
pub(crate) use s3::accepts_from_server;
#[cfg(any(feature = "s3", feature = "rest"))]
pub(crate) use secrets::Secrets;
pub use storage::{Entry, ReadFile, ReadRequest, Storage, WriteFile};
pub(crate) use storage::{is_temporary, temporary_name};
pub(crate) use store::{FILES_DIR, Store};

/// The size of a huge page on x86-64, and on Arm with small pages of 4 KiB.
const HUGE_PAGE: usize = 2 << 20;

/// What to do about a damaged file.
pub(crate) const REMEDY: &str = "restore the file from a backup, or `repair` its table";
