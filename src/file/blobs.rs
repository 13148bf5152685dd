//! Follows the pointers of blob columns: into the file itself if it stands alone, or into a table's blob files.

use std::sync::Arc;

use arrow_array::ArrayRef;
use once_cell::race::OnceBox;

use super::{ColumnFile, ColumnRequest, Rows};
use crate::base::{Control, FileId, Result};
use crate::io::{BlockFile, FileRef, Store};
use crate::layout::blob::{BlobReader, pointers, read_blobs, unlisted};

/// The files that a table's file points into, each opened on first use.
#[derive(Default)]
pub(super) struct BlobFiles {
    store: Option<Store>,
    /// By ascending id.
    files: Vec<(FileRef, OnceBox<Arc<BlockFile>>)>,
}

impl BlobFiles {
    pub fn new(store: &Store, files: impl Iterator<Item = FileRef>) -> Self {
        Self { store: Some(store.clone()), files: files.map(|file| (file, OnceBox::new())).collect() }
    }

    fn get<'a>(&'a self, id: FileId, own: &'a Arc<BlockFile>) -> Result<&'a Arc<BlockFile>> {
        let Some(store) = &self.store else { return Ok(own) };
        let at = self.files.binary_search_by_key(&id, |(file, _)| file.id()).map_err(|_| unlisted(id))?;
        let (file, opened) = &self.files[at];
        opened.get_or_try_init(|| Ok(Box::new(Arc::new(store.open(file)?))))
    }
}

impl ColumnFile {
    pub(crate) fn blob_at(
        &self,
        request: &ColumnRequest,
        row: u64,
        control: &Control,
    ) -> Result<Option<BlobReader>> {
        let pointer = pointers(&self.pointers(request, Rows::At(&[row]), control)?).next().flatten();
        pointer.map(|pointer| BlobReader::new(pointer, |id| self.blob_file(id).cloned(), control)).transpose()
    }

    /// Replaces the pointers among the `arrays` of `requests` by their values.
    pub(super) fn follow_pointers(
        &self,
        requests: &[ColumnRequest],
        arrays: &mut [ArrayRef],
        control: &Control,
    ) -> Result<()> {
        for (request, array) in requests.iter().zip(arrays).filter(|(request, _)| request.is_blob()) {
            let open = |id| self.blob_file(id).map(Arc::as_ref);
            *array = read_blobs(request.field(), array, &open, self.file().context(), control)?;
        }
        Ok(())
    }

    /// The bytes of the values of a blob column.
    pub(crate) fn blob_bytes(&self, request: &ColumnRequest, rows: Rows, control: &Control) -> Result<u64> {
        let stored = self.pointers(request, rows, control)?;
        Ok(pointers(&stored).flatten().map(|pointer| pointer.len).fold(0, u64::saturating_add))
    }

    fn pointers(&self, request: &ColumnRequest, rows: Rows, control: &Control) -> Result<ArrayRef> {
        let stored = ColumnRequest::new(request.column, request.stored_field());
        Ok(self.read(&[stored], rows, control)?.remove(0))
    }

    fn blob_file(&self, id: FileId) -> Result<&Arc<BlockFile>> {
        let (own, listed) = self.files();
        listed.get(id, own)
    }
}
