//! A branch's view of its table's storage: versions of its own, and the files that all branches share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::{Entry, FILES_DIR, ReadFile, Storage, WriteFile};
use crate::base::{FileId, Result};

/// Holds the list of branches, and a folder for each.
pub(crate) const BRANCHES_DIR: &str = "branches";

/// What a table knows of one of its branches. The main one has none of this, and its id is 0.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct BranchLabel {
    /// Random, so a branch that was dropped and made again is told from the first. Paths hold it, and never the name.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    /// The name of the branch that it was made from.
    #[prost(string, tag = "3")]
    pub parent: String,
    /// The parent's version, which is also its own first.
    #[prost(uint64, tag = "4")]
    pub first_version: u64,
}

impl BranchLabel {
    pub fn new_id() -> Result<u64> {
        Ok(FileId::random()?.low().max(1))
    }

    /// The id of the branch whose folder in [`BRANCHES_DIR`] has this name.
    pub fn id_in(name: &str) -> Option<u64> {
        u64::from_str_radix(name, 16).ok().filter(|&id| folder_name(id) == name)
    }

    /// Enough to reach the folder of a branch that is no longer listed.
    pub fn nameless(id: u64) -> Self {
        Self { id, ..Self::default() }
    }
}

fn folder_name(id: u64) -> String {
    format!("{id:016x}")
}

#[derive(Debug)]
pub(super) struct BranchFolder {
    pub label: BranchLabel,
    pub table: Arc<dyn Storage>,
    dir: String,
    local: Option<PathBuf>,
}

impl BranchFolder {
    pub fn new(table: Arc<dyn Storage>, label: BranchLabel) -> Self {
        let dir = format!("{BRANCHES_DIR}/{}", folder_name(label.id));
        Self { local: table.local_folder().map(|root| root.join(&dir)), label, table, dir }
    }

    /// Where `path` is within the table's folder.
    pub fn place(&self, path: &str) -> String {
        match path.split('/').next() {
            Some(FILES_DIR) => path.into(),
            Some("") => self.dir.clone(),
            _ => format!("{}/{path}", self.dir),
        }
    }
}

impl Storage for BranchFolder {
    fn location(&self) -> String {
        self.table.location()
    }

    fn is_remote(&self) -> bool {
        self.table.is_remote()
    }

    fn local_folder(&self) -> Option<&Path> {
        self.local.as_deref()
    }

    fn open(&self, path: &str, len: Option<u64>) -> Result<Box<dyn ReadFile>> {
        self.table.open(&self.place(path), len)
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.table.read(&self.place(path))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        self.table.exists(&self.place(path))
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.table.create(&self.place(path))
    }

    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.table.create_again(&self.place(path))
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.table.put_if_absent(&self.place(path), bytes)
    }

    fn put_if_absent_after(&self, path: &str, bytes: &[u8], before: &dyn Fn() -> Result<()>) -> Result<()> {
        self.table.put_if_absent_after(&self.place(path), bytes, before)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.table.replace(&self.place(path), bytes)
    }

    fn sync_dir(&self, dir: &str) -> Result<()> {
        self.table.sync_dir(&self.place(dir))
    }

    fn list(&self, dir: &str, limit: usize) -> Result<Vec<Entry>> {
        self.table.list(&self.place(dir), limit)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.table.delete(&self.place(path))
    }

    fn batch_size(&self) -> usize {
        self.table.batch_size()
    }

    fn delete_batch(&self, paths: &[String]) -> Result<()> {
        self.table.delete_batch(&paths.iter().map(|path| self.place(path)).collect::<Vec<_>>())
    }

    fn retains_deleted(&self, path: &str) -> Result<bool> {
        self.table.retains_deleted(&self.place(path))
    }
}
