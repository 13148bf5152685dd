//! A table's immutable files, addressed by id.

use std::sync::Arc;

use super::{BlockFile, BlockWriter, Context, FileKind, FileRef, Storage};
use crate::base::{Control, FileId, Result};

/// The one folder of immutable files, so that one sync covers all that a commit adds.
pub(crate) const FILES_DIR: &str = "files";

/// A table's storage and the resources for working on it.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    storage: Arc<dyn Storage>,
    context: Context,
}

fn file_name(id: FileId, kind: FileKind) -> String {
    format!("{id}.{}", kind.extension())
}

impl FileRef {
    /// Its name within [`FILES_DIR`].
    pub fn name(&self) -> String {
        file_name(self.id(), self.kind())
    }

    pub fn path(&self) -> String {
        format!("{FILES_DIR}/{}", self.name())
    }
}

impl Store {
    pub fn new(storage: Arc<dyn Storage>, context: Context) -> Self {
        Self { storage, context }
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Starts a file under a new id.
    pub fn create(&self, kind: FileKind) -> Result<BlockWriter> {
        let id = FileId::random()?;
        BlockWriter::create(self.storage.clone(), format!("{FILES_DIR}/{}", file_name(id, kind)), id, kind)
    }

    pub fn open(&self, file: &FileRef) -> Result<BlockFile> {
        BlockFile::open(&*self.storage, &file.path(), Some(file), &self.context)
    }

    /// Makes the names of all finished files durable.
    pub fn sync_files(&self) -> Result<()> {
        self.storage.sync_dir(FILES_DIR)
    }

    pub fn delete(&self, file: &FileRef) -> Result<()> {
        self.storage.delete(&file.path())
    }

    /// Checks that the file is there, and every byte of it.
    pub fn verify(&self, file: &FileRef, control: &Control) -> Result<()> {
        self.open(file)?.verify(control)
    }
}
