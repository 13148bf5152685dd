//! A table's immutable files, addressed by id.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::branch_folder::{BranchFolder, BranchLabel};
use super::unsynced::Unsynced;
use super::{BlockFile, BlockWriter, FileKind, FileRef, MemoryStorage, Storage};
use crate::base::{Control, Error, FileId, Reason, Result, locked};
use crate::runtime::Context;

/// The one folder of immutable files, so that one sync covers all that a commit adds.
pub(crate) const FILES_DIR: &str = "files";
/// The name of the branch that every table has.
pub(crate) const MAIN_BRANCH: &str = "main";

/// A table's storage and the resources for working on it.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    storage: Arc<dyn Storage>,
    context: Context,
    is_remote: bool,
    /// Unless it is the main branch's store. It is then also the `storage`.
    branch: Option<Arc<BranchFolder>>,
    /// In a commit: the files created so far, which it deletes unless they are published.
    created: Option<Arc<Mutex<HashMap<FileId, FileKind>>>>,
    /// In a commit: those of them that [`sync_files`](Self::sync_files) has yet to make durable.
    unsynced: Option<Arc<Unsynced>>,
    /// In a repair: files that were put right in memory, under their paths, and are read from there.
    mended: Option<MemoryStorage>,
    /// Tells whether a missing file has expired or was lost, which takes knowing the versions.
    pub explain_missing: Option<fn(&Store, &FileRef, Error) -> Error>,
}

fn file_name(id: FileId, kind: FileKind) -> String {
    format!("{id}.{}", kind.extension())
}

fn file_path(id: FileId, kind: FileKind) -> String {
    format!("{FILES_DIR}/{}", file_name(id, kind))
}

impl FileRef {
    /// Its name within [`FILES_DIR`].
    pub fn name(&self) -> String {
        file_name(self.id(), self.kind())
    }

    pub fn path(&self) -> String {
        file_path(self.id(), self.kind())
    }
}

impl Store {
    pub fn new(storage: Arc<dyn Storage>, context: Context) -> Self {
        Self {
            context: context.for_storage(storage.is_remote()),
            is_remote: storage.is_remote(),
            storage,
            branch: None,
            created: None,
            unsynced: None,
            mended: None,
            explain_missing: None,
        }
    }

    /// For a file that stands alone: it holds no other, and plans reads as suits that one.
    pub fn for_lone_file(file: &BlockFile) -> Self {
        let empty = Self::new(Arc::new(MemoryStorage::default()), file.context().clone());
        Self { context: file.context().clone(), is_remote: file.is_remote(), ..empty }
    }

    /// The store of another branch of the same table; with `None`, of the main one.
    pub fn on_branch(&self, label: Option<&BranchLabel>) -> Self {
        let table = self.table_storage().clone();
        let branch = label.map(|label| Arc::new(BranchFolder::new(table.clone(), label.clone())));
        let storage = branch.clone().map_or(table, |branch| branch);
        Self { storage, branch, created: None, unsynced: None, mended: None, ..self.clone() }
    }

    pub fn branch(&self) -> Option<&BranchLabel> {
        self.branch.as_ref().map(|branch| &branch.label)
    }

    pub fn branch_id(&self) -> u64 {
        self.branch().map_or(0, |label| label.id)
    }

    pub fn branch_name(&self) -> &str {
        self.branch().map_or(MAIN_BRANCH, |label| &label.name)
    }

    /// The whole table's folder, whichever branch this is.
    pub fn table_storage(&self) -> &Arc<dyn Storage> {
        self.branch.as_ref().map_or(&self.storage, |branch| &branch.table)
    }

    /// A file's full name, for messages.
    pub fn describe(&self, path: &str) -> String {
        match &self.branch {
            Some(branch) => branch.table.describe(&branch.place(path)),
            None => self.storage.describe(path),
        }
    }

    /// Whether each request is a round trip.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Whether both have one storage and one set of resources.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage) && self.context.is_same(&other.context)
    }

    /// Starts a file under a new id.
    pub fn create(&self, kind: FileKind) -> Result<BlockWriter> {
        let id = FileId::random()?;
        self.note_created(id, kind);
        let mut writer = BlockWriter::create(self.storage.clone(), file_path(id, kind), id, kind)?;
        writer.unsynced.clone_from(&self.unsynced);
        Ok(writer)
    }

    /// The same store, with the files of `mended` in the place of its own.
    pub fn mended_by(&self, mended: &MemoryStorage) -> Self {
        Self { mended: Some(mended.clone()), ..self.clone() }
    }

    /// The same store, for a caller that deals with missing files itself.
    pub fn unexplained(&self) -> Self {
        Self { explain_missing: None, ..self.clone() }
    }

    /// Where to read the file at `path` from.
    pub fn holder_of(&self, path: &str) -> &dyn Storage {
        match &self.mended {
            Some(mended) if mended.exists(path).unwrap_or(false) => mended,
            _ => &*self.storage,
        }
    }

    /// Copies and checks a file of another store, under the same id, unless an earlier attempt has left it whole.
    /// The copy is never deleted again, as another attempt may have come to rely on it.
    pub fn copy_from(&self, other: &Self, file: &FileRef, control: &Control) -> Result<()> {
        if self.storage.exists(&file.path())? && self.verify(file, control).is_ok() {
            return Ok(());
        }
        let source = other.open(file)?;
        let mut copy = self.storage.create_again(&file.path())?;
        source.stream(control, |bytes| copy.write(bytes))?;
        copy.finish()
    }

    /// The same store, noting each file that it and its clones create.
    pub fn recording(&self) -> Self {
        Self { created: Some(Arc::default()), unsynced: Some(Arc::default()), ..self.clone() }
    }

    /// The same store, for a job on a thread of its own.
    pub fn aside(&self) -> Self {
        Self { context: self.context.aside(), ..self.recording() }
    }

    /// Moves the notes of `other`, whose files are durable, to this store.
    pub fn adopt_created(&self, other: &Self) {
        let theirs = other.created.as_deref().map(|created| std::mem::take(&mut *locked(created)));
        theirs.into_iter().flatten().for_each(|(id, kind)| self.note_created(id, kind));
    }

    fn note_created(&self, id: FileId, kind: FileKind) {
        if let Some(created) = &self.created {
            locked(created).insert(id, kind);
        }
    }

    /// The paths of the noted files that have not been kept.
    pub fn created(&self) -> Vec<String> {
        let paths = |created: &Mutex<HashMap<_, _>>| {
            locked(created).iter().map(|(&id, &kind)| file_path(id, kind)).collect()
        };
        self.created.as_deref().map(paths).unwrap_or_default()
    }

    /// [`created`](Self::created), for a caller that deletes them.
    pub fn abandon_created(&self) -> Vec<String> {
        self.unsynced.iter().for_each(|unsynced| unsynced.abandon());
        self.created()
    }

    /// Strikes `files` from the notes.
    pub fn keep_created<'a>(&self, files: impl Iterator<Item = &'a FileRef>) {
        if let Some(mut created) = self.created.as_deref().map(locked) {
            files.for_each(|file| _ = created.remove(&file.id()));
        }
    }

    pub fn keep_all_created(&self) {
        self.created.iter().for_each(|created| locked(created).clear());
    }

    pub fn open(&self, file: &FileRef) -> Result<BlockFile> {
        let path = file.path();
        BlockFile::open(self.holder_of(&path), &path, Some(file), &self.context).map_err(|error| {
            match (&error, self.explain_missing) {
                (Error::NotFound(_), Some(explain)) => {
                    explain(self, file, error.because(Reason::MissingFile))
                }
                _ => error,
            }
        })
    }

    /// The id of a file in [`FILES_DIR`], if it is named as pilum names them.
    pub fn id_in_name(name: &str) -> Option<(FileId, FileKind)> {
        let (digits, extension) = name.split_once('.')?;
        Some((FileId::parse(digits)?, FileKind::ALL.into_iter().find(|kind| kind.extension() == extension)?))
    }

    /// Makes all finished files durable, and their names.
    pub fn sync_files(&self) -> Result<()> {
        self.unsynced.as_deref().map_or(Ok(()), Unsynced::sync)?;
        self.storage.sync_dir(FILES_DIR)
    }

    /// Checks that the file is there, and every byte of it.
    pub fn verify(&self, file: &FileRef, control: &Control) -> Result<()> {
        self.open(file)?.verify(control)
    }
}
