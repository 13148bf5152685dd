//! Storage, the checksummed envelope of every file, the read scheduler, and the threads, cache and
//! buffers that tables share.
#![allow(unsafe_code)]

mod block_file;
mod block_writer;
mod cache;
mod context;
mod disk_cache;
mod envelope;
mod local;
mod local_read;
mod location;
mod memory;
mod ordered;
mod output;
mod pages;
mod per_process;
mod read_ahead;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(feature = "s3")]
mod s3;
mod scheduler;
#[cfg(any(feature = "s3", feature = "rest"))]
mod secrets;
mod storage;
mod store;

pub(crate) use block_file::{BlockFile, Fetched, REMEMBERED_UNIT};
pub(crate) use block_writer::BlockWriter;
pub use cache::CacheStats;
pub use context::{Context, ContextBuilder};
pub(crate) use envelope::{Block, CHECKSUM_LEN, FileKind, FileRef, checksum, seal, unseal};
pub use local::LocalStorage;
pub use location::{StorageOptions, storage_at};
pub use memory::MemoryStorage;
pub(crate) use ordered::Ordered;
pub(crate) use output::Output;
pub(crate) use per_process::PerProcess;
#[cfg(feature = "s3")]
pub(crate) use s3::accepts_from_server;
#[cfg(any(feature = "s3", feature = "rest"))]
pub(crate) use secrets::Secrets;
pub use storage::{Entry, ReadFile, ReadRequest, Storage, WriteFile};
pub(crate) use store::{FILES_DIR, Store};

/// The size of a huge page on x86-64, and on Arm with small pages of 4 KiB.
const HUGE_PAGE: usize = 2 << 20;
