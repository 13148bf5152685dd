//! Storage in a local folder: names, durable writes and atomic publishing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;

use super::file_system::{afresh, is_on_local_disk};
use super::local_read::LocalFile;
use super::publish::name_if_free;
use super::{Entry, FILES_DIR, ReadFile, Storage, WriteFile, temporary_name};
use crate::base::{Error, FileId, Result};
use crate::runtime::HUGE_PAGE;

/// A folder on a local or network file system.
#[derive(Debug, Clone)]
pub struct LocalStorage {
    root: PathBuf,
    /// Whether its file system has been seen to do what a commit needs.
    can_commit: Arc<AtomicBool>,
}

/// Runs a file operation, naming `path` in its error.
pub(super) fn at<T>(path: &Path, operation: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    operation(path).map_err(|error| Error::from(error).at_path(path.display()))
}

impl LocalStorage {
    /// The folder at `root`, which need not exist yet. A later change of the working folder does not move it.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(root).map_err(|error| Error::invalid(format!("bad path: {error}")))?;
        Ok(Self { root, can_commit: Arc::default() })
    }

    /// A new file in the top folder, so that the folder of its `target` changes only when that appears.
    fn temporary(&self, target: &Path) -> Result<(File, Temporary)> {
        let path = self.root.join(temporary_name()?);
        Ok((at(target, |_| create_new(&path))?, Temporary(path)))
    }

    /// Writes and syncs a temporary file, then lets `publish` give it the name `path`.
    fn put(
        &self,
        path: &str,
        bytes: &[u8],
        before: &dyn Fn() -> Result<()>,
        publish: fn(&Path, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let target = self.root.join(path);
        let (mut file, temporary) = self.temporary(&target)?;
        at(&target, |_| file.write_all(bytes))?;
        start_flushing(&file, 0..bytes.len() as u64);
        before()?;
        at(&target, |target| {
            file.sync_all()?;
            with_parents(target, &|| publish(&temporary.0, target))?;
            drop(temporary);
            sync_parent(target)
        })
    }

    /// Refuses a file system that could not commit `file`, before any of that is written.
    fn check_commits(&self, file: &File) -> Result<()> {
        if !self.can_commit.load(Ordering::Relaxed) && !is_on_local_disk(file) {
            let (_, first) = self.temporary(&self.root)?;
            let second = Temporary(self.root.join(temporary_name()?));
            at(&self.root, |_| name_if_free(&first.0, &second.0))?;
        }
        self.can_commit.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Runs an operation on a file that another machine may just have made.
    fn find<T>(&self, path: &str, operation: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
        at(&self.root.join(path), |path| afresh(path, operation))
    }
}

struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        // Gone already after a rename; one that stays is harmless, and a table's cleanup gets it.
        let _ = fs::remove_file(&self.0);
    }
}

/// Has the disk start writing `bytes` of `file`. A later sync waits for it, and reports any failure.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn start_flushing(file: &File, bytes: Range<u64>) {
    #[cfg(target_os = "linux")]
    if !bytes.is_empty() {
        use std::os::fd::AsRawFd;
        let start = bytes.start as _;
        let len = (bytes.end - bytes.start) as _;
        // SAFETY: the call takes an open descriptor and no memory.
        unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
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

    fn local_folder(&self) -> Option<&Path> {
        Some(&self.root)
    }

    fn open(&self, path: &str, _: Option<u64>) -> Result<Box<dyn ReadFile>> {
        Ok(Box::new(self.find(path, LocalFile::open)?))
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.find(path, |path| fs::read(path).map(Bytes::from))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        at(&self.root.join(path), |path| {
            let found = afresh(path, |path| fs::metadata(path)).map(|_| true);
            ignoring(ErrorKind::NotFound, ignoring(ErrorKind::NotADirectory, found))
        })
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        let is_of_table = path.split('/').next() == Some(FILES_DIR);
        let path = self.root.join(path);
        let file = at(&path, create_new)?;
        if is_of_table {
            self.check_commits(&file).inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        Ok(Box::new(LocalWriter { file, path, temporary: None, written: 0, flushing: 0 }))
    }

    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        let path = self.root.join(path);
        let (file, temporary) = self.temporary(&path)?;
        Ok(Box::new(LocalWriter { file, path, temporary: Some(temporary), written: 0, flushing: 0 }))
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.put_if_absent_after(path, bytes, &|| Ok(()))
    }

    fn put_if_absent_after(&self, path: &str, bytes: &[u8], before: &dyn Fn() -> Result<()>) -> Result<()> {
        self.put(path, bytes, before, name_if_free)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.put(path, bytes, &|| Ok(()), |temporary, path| fs::rename(temporary, path))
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
    match afresh(dir, |dir| fs::read_dir(dir)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        opened => opened?.collect(),
    }
}

fn describe(entry: &fs::DirEntry) -> io::Result<Option<Entry>> {
    let metadata = entry.metadata().or_else(|_| afresh(&entry.path(), |path| fs::symlink_metadata(path)))?;
    let len = metadata.len();
    let modified = metadata.modified()?;
    let name = entry.file_name().into_string().ok().filter(|_| !metadata.is_dir());
    Ok(name.map(|name| Entry { name, len, modified }))
}

struct LocalWriter {
    file: File,
    path: PathBuf,
    /// Where the file is until it is finished, if not at `path`.
    temporary: Option<Temporary>,
    written: u64,
    /// How much of the file the disk has been asked to write.
    flushing: u64,
}

impl WriteFile for LocalWriter {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        at(&self.path, |_| self.file.write_all(bytes))?;
        self.written += bytes.len() as u64;
        // The disk works while the rest is encoded, so that the final sync has little left to do.
        let end = self.written - self.written % HUGE_PAGE as u64;
        start_flushing(&self.file, std::mem::replace(&mut self.flushing, end)..end);
        Ok(())
    }

    fn start_sync(&mut self) -> bool {
        start_flushing(&self.file, self.flushing..self.written);
        // A network file system reports a full disk only at the sync, which the file's own writer must see.
        self.temporary.is_none() && is_on_local_disk(&self.file)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        at(&self.path, |path| {
            self.file.sync_all()?;
            match &self.temporary {
                Some(Temporary(temporary)) => with_parents(path, &|| fs::rename(temporary, path)),
                None => Ok(()),
            }
        })
    }
}
