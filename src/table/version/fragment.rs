//! A fragment: an ascending set of row ids, the files that hold their columns, and which are deleted.
//!
//! Whatever is read lazily sits behind an `Arc`, so the versions that one handle passes through share it.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray};
use arrow_schema::{DataType, Field, Schema};
use once_cell::race::OnceBox;
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::deletions::Deletions;
use super::row_map::RowMap;
use crate::base::{Control, Error, FieldId, Result};
use crate::bitset::Subset;
use crate::convert::{Leeway, convert_column};
use crate::file::{ColumnFile, ColumnRequest, Rows};
use crate::io::{FileRef, Store};
use crate::table::manifest::Attachment;

/// The most rows in one fragment, which bounds the memory that its row sets can take.
pub(crate) const MAX_ROWS: u32 = 1 << 26;

/// A file that holds some columns for every row of a fragment.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct DataFile {
    #[prost(message, required, tag = "1")]
    pub(crate) file: FileRef,
    /// The field id of each of the file's columns. They ascend, but for those that an update has renewed.
    #[prost(uint32, repeated, tag = "2")]
    pub(crate) fields: Vec<u32>,
    /// The blob files that its values point into, by ascending id.
    #[prost(message, repeated, tag = "3")]
    pub(crate) blobs: Vec<BlobUse>,
    /// The numbers of the columns whose type in the file may be less full than the table's.
    #[prost(uint32, repeated, tag = "4")]
    pub(crate) retyped: Vec<u32>,
}

/// A blob file, and how many of its bytes one data file points to.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct BlobUse {
    #[prost(message, required, tag = "1")]
    pub(crate) file: FileRef,
    #[prost(uint64, tag = "2")]
    pub(crate) bytes: u64,
    /// The bytes of all the values in the file.
    #[prost(uint64, tag = "3")]
    pub(crate) total: u64,
}

/// What a manifest says of a fragment, apart from its deletions.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FragmentRecord {
    #[prost(uint64, tag = "1")]
    pub(crate) first_id: u64,
    /// The ids lie in `first_id..first_id + span`.
    #[prost(uint64, tag = "2")]
    pub(crate) span: u64,
    /// In a table, this and the span are below 2^32.
    #[prost(uint64, tag = "3")]
    pub(crate) rows: u64,
    /// Each id less `first_id`. Absent when the ids fill the span.
    #[prost(message, optional, tag = "4")]
    pub(crate) ids: Option<Attachment>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) files: Vec<DataFile>,
}

impl FragmentRecord {
    /// Describes rows whose ids, less `first_id`, are `ids`.
    pub(crate) fn new(
        store: &Store,
        first_id: u64,
        ids: RoaringBitmap,
        files: Vec<DataFile>,
    ) -> Result<Self> {
        let span = ids.max().map_or(0, |last| u64::from(last) + 1);
        let rows = ids.len();
        let ids = (span != rows).then(|| Attachment::write_bitmap(store, ids)).transpose()?;
        Ok(Self { first_id, span, rows, ids, files })
    }

    /// Fails unless a writer could have made this record.
    pub(crate) fn check(&self) -> Result<()> {
        let rows_fit = (1..=self.span.min(MAX_ROWS.into())).contains(&self.rows)
            && self.span <= u32::MAX.into()
            && self.first_id < 1 << 62;
        let ids_known = self.ids.is_some() || self.rows == self.span;
        let fields_differ = self.files.iter().all(|file| are_distinct(&file.fields));
        match rows_fit && ids_known && fields_differ {
            true => Ok(()),
            false => Err(Error::corrupt(format!("the fragment at row id {} is impossible", self.first_id))),
        }
    }
}

pub(super) fn are_distinct(ids: &[u32]) -> bool {
    ids.is_sorted_by(|a, b| a < b) || ids.iter().collect::<foldhash::HashSet<_>>().len() == ids.len()
}

/// The part of a fragment that deleting rows leaves alone.
pub(crate) struct StoredRows {
    pub(crate) record: FragmentRecord,
    store: Store,
    ids: OnceBox<Subset>,
    /// One for each of `record.files`.
    readers: Vec<OnceBox<ColumnFile>>,
    /// Whether the field ids of every file ascend.
    do_fields_ascend: bool,
}

/// A run of a table's rows. The id spans of one version's fragments never overlap.
pub(crate) struct Fragment {
    pub(crate) stored: Arc<StoredRows>,
    pub(crate) deletions: Deletions,
    live: OnceBox<Subset>,
    live_key: OnceBox<u64>,
}

impl Fragment {
    pub(crate) fn new(store: &Store, record: FragmentRecord) -> Arc<Self> {
        let readers = record.files.iter().map(|_| OnceBox::new()).collect();
        let do_fields_ascend = record.files.iter().all(|file| file.fields.is_sorted());
        let stored = Arc::new(StoredRows {
            record,
            store: store.clone(),
            ids: OnceBox::new(),
            readers,
            do_fields_ascend,
        });
        Arc::new(Self {
            stored,
            deletions: Deletions::default(),
            live: OnceBox::new(),
            live_key: OnceBox::new(),
        })
    }

    /// All the rows of a file that stands alone, which has `schema`.
    pub(crate) fn of_file(store: &Store, file: &ColumnFile, schema: &Schema) -> Arc<Self> {
        let data = DataFile {
            file: FileRef { len: file.file().size(), ..FileRef::default() },
            fields: (0..schema.fields().len() as u32).collect(),
            ..DataFile::default()
        };
        let rows = file.rows();
        let fragment =
            Self::new(store, FragmentRecord { first_id: 0, span: rows, rows, ids: None, files: vec![data] });
        fragment.stored.readers[0].get_or_init(|| Box::new(file.clone()));
        fragment
    }

    /// The range that holds all its row ids.
    pub(crate) fn span(&self) -> Range<u64> {
        let record = self.record();
        record.first_id..record.first_id + record.span
    }

    /// How many rows its files hold, deleted ones included.
    pub(crate) fn rows(&self) -> u64 {
        self.record().rows
    }

    /// How many of its rows are not deleted.
    pub(crate) fn live_rows(&self) -> u64 {
        self.rows() - self.deletions.count()
    }

    /// Its column files.
    pub(crate) fn files(&self) -> &[DataFile] {
        &self.record().files
    }

    /// The place in [`Self::files`] of the file that holds `field`, and the field's column number there.
    pub(crate) fn locate(&self, field: FieldId) -> Option<(usize, usize)> {
        (0..self.files().len()).find_map(|file| Some((file, self.column_in(file, field)?)))
    }

    /// The column number of `field` in one of its files.
    pub(crate) fn column_in(&self, file: usize, field: FieldId) -> Option<usize> {
        let fields = &self.files()[file].fields;
        match fields.binary_search(&field.0) {
            Err(_) if !self.stored.do_fields_ascend => fields.iter().position(|&id| id == field.0),
            found => found.ok(),
        }
    }

    /// The reader of `self.files()[file]`, opened on first use.
    pub(crate) fn reader(&self, file: usize) -> Result<&ColumnFile> {
        self.stored.readers[file].get_or_try_init(|| {
            let DataFile { file, blobs, .. } = &self.files()[file];
            let reader = ColumnFile::in_store(&self.stored.store, file, blobs.iter().map(|used| used.file))?;
            if reader.rows() != self.rows() {
                let found = reader.rows();
                let wanted = self.rows();
                return Err(Error::corrupt(format!("it has {found} rows, not {wanted}")).at_path(file.path()));
            }
            Ok(Box::new(reader))
        })
    }

    pub(crate) fn blob_uses(&self) -> impl Iterator<Item = &BlobUse> {
        self.files().iter().flat_map(|file| &file.blobs)
    }

    /// The reader and column number that hold `field`. `None` means that every value is null.
    pub(crate) fn column(&self, field: FieldId) -> Result<Option<(&ColumnFile, usize)>> {
        self.locate(field).map(|(file, column)| Ok((self.reader(file)?, column))).transpose()
    }

    /// Its ids and deletions, which are read on first use.
    pub(crate) fn row_map(&self, control: &Control) -> Result<RowMap<'_>> {
        let record = self.record();
        let ids = self.stored.ids.get_or_try_init(|| {
            Ok::<_, Error>(Box::new(match &record.ids {
                Some(ids) => Subset::new(&ids.read_bitmap(
                    &self.stored.store,
                    record.rows as u32,
                    record.span as u32,
                    control,
                )?),
                None => Subset::All(record.rows),
            }))
        })?;
        let live = self.live.get_or_try_init(|| {
            Ok::<_, Error>(Box::new(match self.deletions.count() {
                0 => Subset::All(record.rows),
                _ => Subset::all_but(record.rows as u32, &self.deleted_from(0, control)?),
            }))
        })?;
        Ok(RowMap { first_id: record.first_id, ids, live })
    }

    pub(crate) fn store(&self) -> &Store {
        &self.stored.store
    }

    pub(crate) fn record(&self) -> &FragmentRecord {
        &self.stored.record
    }

    fn deleted_from(&self, layer: usize, control: &Control) -> Result<RoaringBitmap> {
        self.deletions.read(layer, self.rows(), &self.stored.store, control)
    }

    /// The offsets of the rows that are deleted here and not in `twin`, which has the same stored rows.
    pub(super) fn deleted_beyond(&self, twin: &Self, control: &Control) -> Result<RoaringBitmap> {
        let shared = self.deletions.shared_layers(&twin.deletions);
        Ok(self.deleted_from(shared, control)? - twin.deleted_from(shared, control)?)
    }

    /// A hash that changes whenever its live ids do, and reads nothing.
    pub(super) fn live_key(&self) -> u64 {
        *self.live_key.get_or_init(|| {
            let ids = self.record().ids.as_ref().map(Message::encode_to_vec);
            let deleted: Vec<_> = self.deletions.layers().iter().map(Message::encode_to_vec).collect();
            Box::new(foldhash::quality::FixedState::default().hash_one((self.span(), ids, deleted)))
        })
    }

    /// The same stored rows, with other deletions.
    pub(crate) fn with_deletions(&self, deletions: Deletions) -> Arc<Self> {
        Arc::new(Self {
            stored: self.stored.clone(),
            deletions,
            live: OnceBox::new(),
            live_key: OnceBox::new(),
        })
    }

    /// The same fragment, to be read from `store`.
    pub(crate) fn in_store(&self, store: &Store) -> Arc<Self> {
        Self::new(store, self.record().clone()).with_deletions(self.deletions.clone())
    }

    fn with_record(&self, record: FragmentRecord) -> Arc<Self> {
        Self::new(&self.stored.store, record).with_deletions(self.deletions.clone())
    }

    /// The same stored rows, after deleting some live ones, though not all, at `offsets`.
    pub(crate) fn deleting(
        &self,
        store: &Store,
        offsets: &RoaringBitmap,
        control: &Control,
    ) -> Result<Arc<Self>> {
        let fragment = self.with_deletions(self.deletions.adding(offsets, self.rows(), store, control)?);
        if let Some(live) = self.live.get().and_then(|live| live.without(offsets)) {
            fragment.live.get_or_init(|| Box::new(live));
        }
        Ok(fragment)
    }

    /// A view for reading, never for a manifest, in which only the rows at `offsets` are alive.
    pub(crate) fn only(&self, offsets: &RoaringBitmap) -> Arc<Self> {
        let view = self.with_deletions(Deletions::counted((self.rows() - offsets.len()) as u32));
        view.live.get_or_init(|| Box::new(Subset::new(offsets)));
        view
    }

    /// The same rows, with other column files.
    pub(crate) fn with_files(&self, files: Vec<DataFile>) -> Arc<Self> {
        self.with_record(FragmentRecord { files, ..self.record().clone() })
    }

    /// The same files, with ids that start at `first_id`.
    pub(crate) fn moved_to(&self, first_id: u64) -> Arc<Self> {
        self.with_record(FragmentRecord { first_id, ..self.record().clone() })
    }

    /// The ids of its live rows.
    pub(crate) fn live_ids(&self, control: &Control) -> Result<RoaringTreemap> {
        let mut ids = RoaringTreemap::new();
        self.row_map(control)?.for_each_live_run(0..self.rows(), |run| _ = ids.insert_range(run));
        Ok(ids)
    }

    /// The bytes in its column files.
    pub(crate) fn bytes(&self) -> u64 {
        self.files().iter().fold(0, |sum, file| sum.saturating_add(file.file.len))
    }

    /// About how many of those its live rows take.
    pub(crate) fn live_bytes(&self) -> u64 {
        (u128::from(self.bytes()) * u128::from(self.live_rows()) / u128::from(self.rows())) as u64
    }

    /// Every file that it needs.
    pub(crate) fn file_refs(&self) -> impl Iterator<Item = &FileRef> {
        let ids = self.record().ids.iter().filter_map(|ids| ids.file.as_ref());
        let data =
            self.files().iter().flat_map(|data| data.blobs.iter().map(|blob| &blob.file).chain([&data.file]));
        data.chain(ids).chain(self.deletions.files())
    }

    /// The same rows, with a note that the file of the column `id` has a type of its own for it.
    pub(crate) fn retyped(self: &Arc<Self>, id: FieldId) -> Arc<Self> {
        let Some((file, column)) = self.locate(id).filter(|_| !self.is_retyped(id)) else {
            return self.clone();
        };
        let mut files = self.files().to_vec();
        files[file].retyped.push(column as u32);
        self.with_files(files)
    }

    /// Whether its file may hold the column `id` under another type than the table's.
    pub(crate) fn is_retyped(&self, id: FieldId) -> bool {
        self.locate(id).is_some_and(|(file, column)| self.files()[file].retyped.contains(&(column as u32)))
    }

    /// `requests` for one of its files, with the whole stored column in place of each that is retyped.
    pub(crate) fn as_stored(&self, file: usize, requests: &[ColumnRequest]) -> Result<Vec<ColumnRequest>> {
        let stored = |request: &ColumnRequest| {
            if self.files()[file].retyped.contains(&(request.column as u32)) {
                self.reader(file)?.stored_column(request.column)
            } else {
                Ok(request.clone())
            }
        };
        requests.iter().map(stored).collect()
    }

    /// An array for each of `requests` from one of its files, in the type that is asked for.
    pub(crate) fn read(
        &self,
        file: usize,
        requests: &[ColumnRequest],
        rows: Rows,
        control: &Control,
    ) -> Result<Vec<ArrayRef>> {
        let reader = self.reader(file)?;
        let retyped = &self.files()[file].retyped;
        if retyped.is_empty() {
            return reader.read(requests, rows, control);
        }
        let stored = self.as_stored(file, requests)?;
        let mut arrays = reader.read(&stored, rows, control)?;
        for ((array, stored), request) in arrays.iter_mut().zip(&stored).zip(requests) {
            if retyped.contains(&(request.column as u32)) {
                let wanted = request.field();
                let kept = only_fields_of(array, wanted.data_type())?;
                let given = Field::clone(stored.field()).with_data_type(kept.data_type().clone());
                let damaged = |error| Error::corrupt(error).at(reader.file().name());
                *array = convert_column(&kept, &given, wanted, Leeway::Exact).map_err(damaged)?;
            }
        }
        Ok(arrays)
    }
}

/// `array` without the struct fields that a read of `wanted` leaves out.
fn only_fields_of(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let (Some(rows), DataType::Struct(wanted)) = (array.as_struct_opt(), wanted) else {
        return Ok(array.clone());
    };
    let mut fields = Vec::new();
    let mut children = Vec::new();
    for (field, child) in rows.fields().iter().zip(rows.columns()) {
        if let Some((_, wanted)) = wanted.find(field.name()) {
            let child = only_fields_of(child, wanted.data_type())?;
            fields.push(Field::clone(field).with_data_type(child.data_type().clone()));
            children.push(child);
        }
    }
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.into(),
        children,
        rows.nulls().cloned(),
        rows.len(),
    )?))
}
