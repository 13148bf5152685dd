//! Opens a file, and loads each column's metadata when it is first read.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use once_cell::race::OnceBox;

use super::blobs::BlobFiles;
use super::decode_schema;
use super::footer::{Footer, StoredMetadata};
use super::metadata::{LeafMetadata, read_column};
use super::plan::{ReadPlan, Rows, share};
use super::projection::ColumnRequest;
use crate::base::{Control, Error, Result};
use crate::encoding::cursor::malformed;
use crate::io::{BlockFile, FileKind, FileRef, Storage, Store};
use crate::layout::nesting::{ValueType, restore_categories};
use crate::runtime::Context;

/// An open file of columns, alone or of a table. Cheap to clone.
#[derive(Clone)]
pub(crate) struct ColumnFile(Arc<OpenFile>);

struct OpenFile {
    file: Arc<BlockFile>,
    blob_files: BlobFiles,
    footer: Footer,
    columns: Box<[OnceBox<Vec<LeafMetadata>>]>,
    /// A table knows its types, so this is read only for a file that stands alone, or has older ones.
    schema: OnceBox<SchemaRef>,
}

impl ColumnFile {
    /// Opens a file that stands alone.
    pub fn open(storage: &dyn Storage, name: &str, context: &Context) -> Result<Self> {
        Self::new(BlockFile::open(storage, name, None, context)?, BlobFiles::default())
    }

    /// The schema that it was written with.
    pub fn schema(&self) -> Result<&SchemaRef> {
        let OpenFile { file, footer, schema, .. } = &*self.0;
        let load = || match decode_schema(&file.block(footer.schema, &Control::default())?)? {
            schema if schema.fields().len() == footer.columns() => Ok(Box::new(schema)),
            _ => Err(malformed("schema: it does not name the file's columns")),
        };
        schema.get_or_try_init(load).map_err(|error| self.located(error))
    }

    /// The request for all of a column, in the type that it was written with.
    pub(crate) fn stored_column(&self, column: usize) -> Result<ColumnRequest> {
        let missing = || self.located(Error::corrupt(format!("it has no column number {column}")));
        Ok(ColumnRequest::new(column, self.schema()?.fields().get(column).ok_or_else(missing)?))
    }

    /// Opens a table's file, whose schema the table knows.
    /// `blobs` are the files that its blob columns point into, by ascending id.
    pub(crate) fn in_store(
        store: &Store,
        file: &FileRef,
        blobs: impl Iterator<Item = FileRef>,
    ) -> Result<Self> {
        Self::new(store.open(file)?, BlobFiles::new(store, blobs))
    }

    fn new(file: BlockFile, blob_files: BlobFiles) -> Result<Self> {
        if file.kind() != FileKind::Data {
            let found = file.kind().extension();
            return Err(Error::invalid(format!("this is a table's {found} file, not a file of rows"))
                .at_path(file.name()));
        }
        let footer = Footer::read(file.footer()).map_err(|error| error.at_path(file.name()))?;
        let columns = (0..footer.columns()).map(|_| OnceBox::new()).collect();
        Ok(ColumnFile(Arc::new(OpenFile {
            file: Arc::new(file),
            blob_files,
            footer,
            columns,
            schema: OnceBox::new(),
        })))
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.0.footer.rows
    }

    pub(crate) fn file(&self) -> &BlockFile {
        &self.0.file
    }

    pub(super) fn files(&self) -> (&Arc<BlockFile>, &BlobFiles) {
        (&self.0.file, &self.0.blob_files)
    }

    #[cold]
    pub(super) fn located(&self, error: Error) -> Error {
        error.at_path(self.file().name())
    }

    /// An array for each request, on the caller's thread. Once the metadata is loaded, the data
    /// takes one fetch, after another for any repetition indexes.
    pub(crate) fn read(
        &self,
        requests: &[ColumnRequest],
        rows: Rows,
        control: &Control,
    ) -> Result<Vec<ArrayRef>> {
        let read = ReadPlan::new(self, requests, rows, control).and_then(|plan| plan.read(requests, control));
        let mut arrays = read.map_err(|error| self.located(error))?;
        self.follow_pointers(requests, &mut arrays, control)?;
        for (request, array) in
            requests.iter().zip(&mut arrays).filter(|(request, _)| request.has_categories())
        {
            self.load_columns([request.column].into_iter(), control)?;
            let known =
                request.leaves().iter().map(|(leaf, _)| Ok(&self.leaf(request.column, *leaf)?.categories));
            let restored =
                restore_categories(request.field(), array.clone(), &known.collect::<Result<Vec<_>>>()?);
            *array = restored.map_err(|error| self.located(error))?;
        }
        Ok(arrays)
    }

    /// About the memory that `rows` take once decoded: exact for whole pages, and for a part of a
    /// page, its share. A page of several rows decodes to 8 MiB at most.
    pub(crate) fn decoded_bytes(
        &self,
        requests: &[ColumnRequest],
        rows: Range<u64>,
        control: &Control,
    ) -> Result<u64> {
        self.load_columns(requests.iter().map(|request| request.column), control)?;
        let rows = Rows::Range(rows.start..rows.end.min(self.rows()));
        let mut bytes = 0u64;
        for request in requests {
            if request.is_blob() {
                bytes = bytes.saturating_add(self.blob_bytes(request, rows.clone(), control)?);
            }
            for (number, leaf_type) in request.leaves() {
                let leaf = self.leaf(request.column, *number)?;
                let offset = if leaf_type.wide { 8 } else { 4 };
                let slot = match leaf_type.values {
                    ValueType::Null | ValueType::Bits => 1,
                    ValueType::Fixed { width, .. } => width,
                    ValueType::Bytes { .. } => offset,
                };
                for (page, _, rows) in rows.by_page(leaf) {
                    let part = share(&leaf.pages[page].info, rows.len());
                    let layers = part.rows * offset * (leaf_type.layers.len() - 1).min(1);
                    bytes = bytes.saturating_add((layers + part.slots * slot + part.bytes) as u64);
                }
            }
        }
        Ok(bytes)
    }

    /// About the bytes that a column takes in the file.
    pub(crate) fn stored_bytes(&self, request: &ColumnRequest, control: &Control) -> Result<u64> {
        self.load_columns([request.column].into_iter(), control)?;
        request.leaves().iter().try_fold(0, |sum, (number, _)| {
            let pages = self.leaf(request.column, *number)?.pages.iter();
            Ok(pages.map(|page| page.info.len).fold(sum, u64::saturating_add))
        })
    }

    /// Loads the metadata of all columns, which the first read of each would.
    pub(crate) fn load_metadata(&self, control: &Control) -> Result<()> {
        self.load_columns(0..self.0.columns.len(), control)
    }

    /// Loads the metadata of those `columns` that lack it, in one fetch.
    #[inline]
    pub(super) fn load_columns(&self, columns: impl Iterator<Item = usize>, control: &Control) -> Result<()> {
        let is_missing = |column: &usize| self.0.columns.get(*column).and_then(OnceBox::get).is_none();
        let missing: Vec<_> = columns.filter(is_missing).collect();
        if missing.is_empty() {
            Ok(())
        } else {
            self.load(&missing, control)
                .and_then(|()| self.read_headers_ahead(&missing, control))
                .map_err(|error| self.located(error))
        }
    }

    fn load(&self, missing: &[usize], control: &Control) -> Result<()> {
        let OpenFile { file, footer, columns, .. } = &*self.0;
        let keep = |column: usize, bytes| {
            columns[column]
                .get_or_try_init(|| read_column(&bytes, footer.rows, file.size()).map(Box::new))
                .map(drop)
        };
        let mut apart = Vec::new();
        let mut blocks = Vec::new();
        for &column in missing {
            if column >= columns.len() {
                return Err(Error::corrupt(format!("it has no column number {column}")));
            }
            match footer.column(column)? {
                StoredMetadata::Inline(bytes) => keep(column, bytes)?,
                StoredMetadata::At(block) => {
                    apart.push(column);
                    blocks.push(block);
                }
            }
        }
        if blocks.is_empty() {
            return Ok(());
        }
        // A copy, since a slice would keep all that the fetch merged in memory.
        let copies = file.blocks(&blocks, control)?.into_iter().map(|bytes| bytes.to_vec().into());
        apart.into_iter().zip(copies).try_for_each(|(column, bytes)| keep(column, bytes))
    }

    /// On a remote store, a later read of any page of these columns then needs no round trip for its header.
    fn read_headers_ahead(&self, columns: &[usize], control: &Control) -> Result<()> {
        let leaves = columns.iter().filter_map(|&column| self.0.columns[column].get()).flatten();
        let blocks = leaves.flat_map(LeafMetadata::blocks_apart);
        self.file().read_ahead(blocks.map(|block| block.sealed_range()), control)
    }

    /// A leaf of a column that has been loaded.
    #[inline]
    pub(super) fn leaf(&self, column: usize, number: usize) -> Result<&LeafMetadata> {
        let leaf = self.0.columns[column].get().and_then(|leaves| leaves.get(number));
        leaf.ok_or_else(|| self.located(malformed("column: it has fewer leaves than its type")))
    }
}
