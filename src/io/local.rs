//! Storage in a local folder: names, durable writes and atomic publishing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::local_read::LocalFile;
use super::{Entry, ReadFile, Storage, WriteFile};
use crate::base::{Error, FileId, Result};

/// A folder on a local or network file system.
#[derive(Debug, Clone)]
pub struct LocalStorage {
    root: PathBuf,
}

/// Runs a file operation, naming `path` in its error.
pub(super) fn at<T>(path: &Path, operation: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    operation(path).map_err(|error| Error::from(error).at(path.display()))
}

impl LocalStorage {
    /// The folder at `root`, which need not exist yet. A later change of the working folder does not move it.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(root).map_err(|error| Error::invalid(format!("bad path: {error}")))?;
        Ok(Self { root })
    }

    /// Writes and syncs a temporary file beside `path`, then lets `publish` give it its name.
    fn put(
        &self,
        path: &str,
        bytes: &[u8],
        publish: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let id = FileId::random()?;
        at(&self.root.join(path), |path| {
            let temporary = path.with_file_name(format!("{id}.tmp"));
            let mut file = create_new(&temporary)?;
            let published =
                file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| publish(&temporary, path));
            // Gone already after a rename; one that stays is harmless, and a table's cleanup gets it.
            let _ = fs::remove_file(&temporary);
            published.and_then(|()| sync_parent(path))
        })
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Runs `make`, which creates `path`, after durably creating any folders that it lacks.
fn with_parents<T>(path: &Path, make: &dyn Fn() -> io::Result<T>) -> io::Result<T> {
    match (make(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            with_parents(parent, &|| ignoring(ErrorKind::AlreadyExists, fs::create_dir(parent)))?;
            sync_parent(parent)?;
            make()
        }
        (made, _) => made,
    }
}

fn create_new(path: &Path) -> io::Result<File> {
    with_parents(path, &|| File::create_new(path))
}

fn ignoring<T: Default>(kind: ErrorKind, result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == kind { Ok(T::default()) } else { Err(error) })
}

impl Storage for LocalStorage {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn open(&self, path: &str, _: Option<u64>) -> Result<Box<dyn ReadFile>> {
        Ok(Box::new(at(&self.root.join(path), LocalFile::open)?))
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        at(&self.root.join(path), |path| fs::read(path).map(Bytes::from))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        at(&self.root.join(path), |path| ignoring(ErrorKind::NotADirectory, fs::exists(path)))
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        let path = self.root.join(path);
        Ok(Box::new(LocalWriter { file: at(&path, create_new)?, path, written: 0, flushing: 0 }))
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        // Unlike a rename, a link refuses to replace, on network file systems too.
        self.put(path, bytes, |temporary, path| fs::hard_link(temporary, path))
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.put(path, bytes, |temporary, path| fs::rename(temporary, path))
    }

    fn sync_dir(&self, dir: &str) -> Result<()> {
        at(&self.root.join(dir), |dir| {
            ignoring(ErrorKind::NotFound, File::open(dir).and_then(|dir| dir.sync_all()))
        })
    }

    fn list(&self, dir: &str, limit: usize) -> Result<Vec<Entry>> {
        at(&self.root.join(dir), |dir| {
            let mut found = entries(dir)?;
            found.sort_by_cached_key(fs::DirEntry::file_name);
            let described =
                found.iter().filter_map(|entry| ignoring(ErrorKind::NotFound, describe(entry)).transpose());
            described.take(limit).collect()
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        at(&self.root.join(path), |path| ignoring(ErrorKind::NotFound, fs::remove_file(path)))
    }

    fn folders(&self) -> Result<Vec<String>> {
        let folders = at(&self.root, entries)?.into_iter().filter(|entry| entry.path().is_dir());
        Ok(folders.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    /// It is renamed first, so that it vanishes at once even if the deleting is cut short.
    fn delete_folder(&self, name: &str) -> Result<()> {
        let hidden = self.root.join(format!(".{}.deleted", FileId::random()?));
        at(&self.root.join(name), |path| {
            fs::rename(path, &hidden)?;
            sync_parent(path)?;
            fs::remove_dir_all(&hidden)
        })
    }
}

fn entries(dir: &Path) -> io::Result<Vec<fs::DirEntry>> {
    ignoring(ErrorKind::NotFound, fs::read_dir(dir).and_then(Iterator::collect))
}

fn describe(entry: &fs::DirEntry) -> io::Result<Option<Entry>> {
    let metadata = entry.metadata()?;
    let (len, modified) = (metadata.len(), metadata.modified()?);
    let name = entry.file_name().into_string().ok().filter(|_| !metadata.is_dir());
    Ok(name.map(|name| Entry { name, len, modified }))
}

struct LocalWriter {
    file: File,
    path: PathBuf,
    written: u64,
    /// How much of the file the disk has been asked to write.
    flushing: u64,
}

impl LocalWriter {
    /// Lets the disk work while the rest is encoded, so that the final sync has little left to do.
    fn start_flushing(&mut self) {
        const STEP: u64 = 2 << 20;
        let end = self.written / STEP * STEP;
        #[cfg(target_os = "linux")]
        if end > self.flushing {
            use std::os::fd::AsRawFd;
            let (start, len) = (self.flushing as _, (end - self.flushing) as _);
            // SAFETY: the call takes an open descriptor and no memory. The final sync reports any failure.
            unsafe { libc::sync_file_range(self.file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
        }
        self.flushing = end;
    }
}

impl WriteFile for LocalWriter {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        at(&self.path, |_| self.file.write_all(bytes))?;
        self.written += bytes.len() as u64;
        self.start_flushing();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        at(&self.path, |_| self.file.sync_all())
    }
}
