//! The one door to bytes at rest. Tests wrap it to count reads, fail calls and cut the power.

use std::fmt::Debug;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;

use crate::base::{Error, FileId, Result};

/// A folder of files. Paths are relative to it and use `/`; folders are made as needed.
///
/// A missing file is [`Error::NotFound`]. Errors name their file.
pub trait Storage: Debug + Send + Sync + 'static {
    /// The folder's path or URL, without credentials.
    fn location(&self) -> String;

    /// Whether a request takes milliseconds, so that fewer and larger ones are better.
    fn is_remote(&self) -> bool {
        false
    }

    /// Where it is on this machine's file system, if it is there. A table then keeps a bookmark in it, which
    /// spares listing its versions.
    fn local_folder(&self) -> Option<&Path> {
        None
    }

    /// Opens a file for ranged reads. A known `len` spares a remote store one request.
    fn open(&self, path: &str, len: Option<u64>) -> Result<Box<dyn ReadFile>>;

    /// Reads a whole, small file.
    fn read(&self, path: &str) -> Result<Bytes>;

    /// Whether the file exists.
    fn exists(&self, path: &str) -> Result<bool>;

    /// Starts a new file. Its name survives a power cut only after [`sync_dir`](Self::sync_dir).
    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>>;

    /// [`create`](Self::create) for a file that may exist, and that others may be writing with the same bytes.
    /// It should take the name only once it is finished.
    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.delete(path)?;
        self.create(path)
    }

    /// Publishes a whole file, atomically and durably, or fails with
    /// [`Error::AlreadyExists`]. After any other error it may exist.
    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()>;

    /// [`put_if_absent`](Self::put_if_absent), if `before` succeeds first. A disk may write the bytes meanwhile.
    fn put_if_absent_after(&self, path: &str, bytes: &[u8], before: &dyn Fn() -> Result<()>) -> Result<()> {
        before()?;
        self.put_if_absent(path, bytes)
    }

    /// Replaces or creates a whole file, atomically and durably.
    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()>;

    /// Makes the creations and deletions in a folder durable.
    fn sync_dir(&self, dir: &str) -> Result<()>;

    /// The first `limit` files directly in a folder, by ascending name. A missing folder is empty.
    fn list(&self, dir: &str, limit: usize) -> Result<Vec<Entry>>;

    /// Deletes a file. A missing one is no error.
    fn delete(&self, path: &str) -> Result<()>;

    /// How many files one request can delete.
    fn batch_size(&self) -> usize {
        1
    }

    /// Deletes up to [`batch_size`](Self::batch_size) files, in any order. After an error, any of them may be left.
    fn delete_batch(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| self.delete(path))
    }

    /// Whether deleting this file would leave its bytes readable, as a bucket with versioning does.
    fn retains_deleted(&self, _path: &str) -> Result<bool> {
        Ok(false)
    }

    /// The names of the folders directly in this one. Only catalogs need it.
    fn folders(&self) -> Result<Vec<String>> {
        Err(Error::unsupported("this storage cannot list folders").at_path(self.location()))
    }

    /// Deletes one of the [`folders`](Self::folders) and all in it. Only catalogs need it.
    fn delete_folder(&self, _name: &str) -> Result<()> {
        Err(Error::unsupported("this storage cannot delete folders").at_path(self.location()))
    }
}

impl dyn Storage {
    /// A file's full name, for messages.
    pub(crate) fn describe(&self, path: &str) -> String {
        format!("{}/{path}", self.location().trim_end_matches('/'))
    }
}

/// A new name for a file that is of no use once its writer has ended.
pub(crate) fn temporary_name() -> Result<String> {
    Ok(format!(".pilum-{}.tmp", FileId::random()?))
}

pub(crate) fn is_temporary(name: &str) -> bool {
    name.strip_prefix(".pilum-").and_then(|rest| FileId::parse(rest.strip_suffix(".tmp")?)).is_some()
}

/// A file in a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its name within the folder.
    pub name: String,
    /// Its size in bytes.
    pub len: u64,
    /// When it was last written.
    pub modified: SystemTime,
}

/// One read: fill `buffer` from `offset` on.
#[derive(Debug)]
pub struct ReadRequest<'a> {
    /// Where in the file to start.
    pub offset: u64,
    /// Where the bytes go.
    pub buffer: &'a mut [u8],
}

impl ReadRequest<'_> {
    /// The bytes of the file that it asks for.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.buffer.len() as u64
    }
}

/// An open, immutable file.
pub trait ReadFile: Send + Sync {
    /// Its size in bytes.
    fn size(&self) -> u64;

    /// The whole file, aligned to 16 bytes, if it is held in memory that nothing can change.
    fn contents(&self) -> Option<&Bytes> {
        None
    }

    /// The whole file, if these ranges are best copied straight from memory. Each copy is checked.
    /// `in_bulk` says that most of the file is about to be read.
    fn mapped(&self, _ranges: &[Range<u64>], _in_bulk: bool) -> Option<&Bytes> {
        None
    }

    /// Fills every request, as one batch. The earliest requests are the most urgent.
    fn read(&self, requests: &mut [ReadRequest<'_>]) -> Result<()>;
}

/// A file being written from start to end.
pub trait WriteFile: Send {
    /// Appends bytes.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Starts making the bytes durable. Returns whether they can be read already, so that
    /// [`finish`](Self::finish) may be put off until several files can share one wait for the disk.
    fn start_sync(&mut self) -> bool {
        false
    }

    /// Ends the file and makes its contents durable.
    fn finish(self: Box<Self>) -> Result<()>;
}
