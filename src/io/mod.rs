//! Storage, the checksummed envelope of every file, and the read scheduler.
#![allow(unsafe_code)]

mod block_file;
mod block_writer;
mod bookmark;
mod branch_folder;
#[cfg(feature = "cloud")]
mod cloud;
mod credentials;
mod envelope;
mod fetched;
mod file_system;
mod hot_copy;
mod local;
mod local_read;
mod location;
mod map;
mod memory;
mod mend;
mod pages;
mod passed;
mod publish;
mod read_ahead;
#[cfg(target_os = "linux")]
mod ring;
mod scheduler;
#[cfg(any(feature = "cloud", feature = "rest"))]
mod secrets;
mod source;
mod storage;
mod store;
mod unsynced;

pub(crate) use block_file::BlockFile;
pub(crate) use block_writer::BlockWriter;
pub(crate) use bookmark::{BOOKMARK, Bookmark, Hold, Mark};
pub(crate) use branch_folder::{BRANCHES_DIR, BranchLabel};
#[cfg(feature = "cloud")]
pub(crate) use cloud::accepted_from_server;
pub use credentials::Credentials;
pub(crate) use credentials::EXPIRES_AT;
pub(crate) use envelope::{Block, FileKind, FileRef, mend_footer, starts_as_ours};
pub(crate) use fetched::Fetched;
pub use local::LocalStorage;
pub(crate) use location::storage_with;
pub use location::{StorageOptions, storage_at};
pub use memory::MemoryStorage;
pub(crate) use mend::mend_one_bit;
pub(crate) use passed::REMEMBERED_UNIT;
#[cfg(any(feature = "cloud", feature = "rest"))]
pub(crate) use secrets::Secrets;
pub use storage::{Entry, ReadFile, ReadRequest, Storage, WriteFile};
pub(crate) use storage::{is_temporary, temporary_name};
pub(crate) use store::{FILES_DIR, MAIN_BRANCH, Store};

/// What to do about a damaged file.
pub(crate) const REMEDY: &str = "restore the file from a backup, or `repair` its table";
