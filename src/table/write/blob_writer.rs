//! Writes the blobs of one column, and notes which files its pointers lead into.
//!
//! A blob column's bytes lie in blob files, which each column file lists, and the column files hold pointers.
//! Whatever copies rows copies only the pointers, so a blob file outlives the fragment that wrote it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};

use super::fragment_writer::FRAGMENT_BYTES;
use crate::base::{Control, FileId, Result};
use crate::io::{BlockFile, BlockWriter, FileKind, Store};
use crate::layout::blob::{
    BlobReader, Pointer, is_pointers, pointer_array, pointers, unlisted, write_blob, write_blob_from,
    write_values,
};
use crate::table::version::{BlobUse, Fragment};

/// The blob files that copied pointers may lead into.
#[derive(Default)]
pub(crate) struct BlobSources {
    files: HashMap<FileId, BlobUse>,
    /// Those whose values are to be copied out, so that the files can go.
    emptied: HashSet<FileId>,
}

impl BlobSources {
    pub fn of(fragments: &[Arc<Fragment>]) -> Self {
        Self::of_uses(fragments.iter().flat_map(|fragment| fragment.blob_uses()))
    }

    pub(crate) fn of_uses<'a>(uses: impl IntoIterator<Item = &'a BlobUse>) -> Self {
        Self {
            files: uses.into_iter().map(|used| (used.file.id(), used.clone())).collect(),
            ..Self::default()
        }
    }

    /// Has the values of `wasteful` files copied, and those of files too small to be worth keeping apart.
    pub fn emptying(mut self, wasteful: &HashSet<FileId>) -> Self {
        const SMALL_FILE: u64 = 1 << 20;
        let emptied = self.files.iter().filter(|(id, used)| used.total < SMALL_FILE || wasteful.contains(id));
        self.emptied = emptied.map(|(id, _)| *id).collect();
        self
    }

    fn get(&self, id: FileId) -> Result<&BlobUse> {
        self.files.get(&id).ok_or_else(|| unlisted(id))
    }
}

/// Each column has blob files of its own, so that dropping it frees whole files.
pub(crate) struct BlobWriter {
    store: Store,
    control: Control,
    sources: Arc<BlobSources>,
    /// The file being written, and the bytes of its values.
    open: Option<(BlockWriter, u64)>,
    /// The file that values were last copied out of.
    emptying: Option<Arc<BlockFile>>,
    uses: BTreeMap<FileId, BlobUse>,
}

impl BlobWriter {
    pub fn new(store: &Store, sources: Arc<BlobSources>, control: &Control) -> Self {
        let store = store.clone();
        let control = control.clone();
        Self { store, control, sources, open: None, emptying: None, uses: BTreeMap::new() }
    }

    /// Takes values, or pointers into the sources, and returns the pointers to store.
    pub fn write(&mut self, array: &dyn Array) -> Result<ArrayRef> {
        if !is_pointers(array) {
            return write_values(array, |value| self.append(|file| write_blob(file, value)));
        }
        let copies = pointers(array).map(|pointer| pointer.map(|pointer| self.copy(pointer)).transpose());
        Ok(pointer_array(&copies.collect::<Result<Vec<_>>>()?))
    }

    pub(crate) fn stream(&mut self, source: &mut dyn Read) -> Result<Pointer> {
        let control = self.control.clone();
        self.append(|file| write_blob_from(file, source, &control))
    }

    fn copy(&mut self, pointer: Pointer) -> Result<Pointer> {
        if pointer.len == 0 {
            return Ok(pointer);
        }
        let source = self.sources.get(pointer.file)?;
        if !self.sources.emptied.contains(&pointer.file) {
            let used = self.uses.entry(pointer.file).or_insert(BlobUse { bytes: 0, ..*source });
            used.bytes = used.bytes.saturating_add(pointer.len);
            return Ok(pointer);
        }
        let file = match self.emptying.take().filter(|file| file.id() == pointer.file) {
            Some(file) => file,
            None => Arc::new(self.store.open(&source.file)?),
        };
        self.emptying = Some(file.clone());
        self.stream(&mut BlobReader::new(pointer, |_| Ok(file), &self.control)?)
    }

    fn append(&mut self, write: impl FnOnce(&mut BlockWriter) -> Result<Pointer>) -> Result<Pointer> {
        self.control.check()?;
        if self.open.as_ref().is_some_and(|(file, _)| file.offset() >= FRAGMENT_BYTES) {
            self.end_file()?;
        }
        let (file, bytes) = match &mut self.open {
            Some(open) => open,
            none => none.insert((self.store.create(FileKind::Blob)?, 0)),
        };
        write(file).inspect(|pointer| *bytes += pointer.len)
    }

    /// A file of nothing but empty values is dropped, which deletes it.
    fn end_file(&mut self) -> Result<()> {
        if let Some((file, bytes @ 1..)) = self.open.take() {
            self.uses.insert(file.id(), BlobUse { file: file.finish(&[])?, bytes, total: bytes });
        }
        Ok(())
    }

    /// The files that its pointers lead into.
    pub fn finish(mut self) -> Result<Vec<BlobUse>> {
        self.end_file()?;
        Ok(self.uses.into_values().collect())
    }
}
