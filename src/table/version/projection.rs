//! Which columns a read returns, and reading them from one fragment.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, new_null_array};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::categories::{Restorer, TableCategories};
use super::fragment::Fragment;
use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Control, Counter, Error, FieldId, ROW_ID, Result};
use crate::file::{ColumnChoice, ColumnFile, ColumnRequest, Rows, ValueForm};
use crate::filter::descend;
use crate::layout::nesting::combine;

/// Output columns, bound to one schema.
pub(crate) struct Projection {
    schema: SchemaRef,
    /// The stored columns, in output order.
    stored: Vec<(FieldId, ColumnRequest)>,
    /// The stored columns that have categories, by their places in `stored`.
    restorers: Arc<Vec<(usize, Restorer)>>,
    /// Where the row ids go among the outputs.
    row_id_at: Option<usize>,
}

/// A projection that this thread made, and what from.
struct Remembered {
    schema: SchemaRef,
    field_ids: Vec<FieldId>,
    categories: TableCategories,
    columns: Option<Vec<ColumnPath>>,
    projection: Arc<Projection>,
}

thread_local! {
    /// Binding the columns takes longer than taking one row, and callers repeat themselves.
    static RECENT: RefCell<Vec<Remembered>> = const { RefCell::new(Vec::new()) };
}
const MOST_REMEMBERED: usize = 8;

/// Binds `columns`, or all of them. Paths into one struct make one output, a struct of just those fields.
pub(crate) fn project(snapshot: &Snapshot, columns: Option<&[ColumnPath]>) -> Result<Arc<Projection>> {
    RECENT.with_borrow_mut(|recent| {
        let same = |known: &&Remembered| {
            Arc::ptr_eq(&known.schema, &snapshot.schema)
                && known.columns.as_deref() == columns
                && known.field_ids == snapshot.field_ids
                && known.categories.is(&snapshot.categories)
        };
        if let Some(known) = recent.iter().find(same) {
            return Ok(known.projection.clone());
        }
        let projection = Arc::new(Projection::new(snapshot, columns)?);
        let schema = snapshot.schema.clone();
        let field_ids = snapshot.field_ids.clone();
        let columns = columns.map(Vec::from);
        recent.truncate(MOST_REMEMBERED - 1);
        let categories = snapshot.categories.clone();
        recent
            .insert(0, Remembered { schema, field_ids, categories, columns, projection: projection.clone() });
        Ok(projection)
    })
}

impl Projection {
    fn new(snapshot: &Snapshot, columns: Option<&[ColumnPath]>) -> Result<Self> {
        let mut selection = ColumnChoice::default();
        let mut row_id_at = None;
        for path in columns.into_iter().flatten() {
            if path.is_row_id(&snapshot.schema) {
                row_id_at.get_or_insert(selection.len());
            } else {
                selection.include(&snapshot.schema, path)?;
            }
        }
        let requests = match columns {
            Some(_) => selection.requests(&snapshot.schema)?,
            None => ColumnRequest::all(&snapshot.schema),
        };
        let mut restorers = Vec::new();
        for (at, request) in requests.iter().enumerate() {
            restorers
                .extend(snapshot.restorer(request.column, request.field())?.map(|restorer| (at, restorer)));
        }
        let restorers = Arc::new(restorers);
        let stored: Vec<_> =
            requests.into_iter().map(|request| (snapshot.field_ids[request.column], request)).collect();
        if columns.is_none() {
            return Ok(Self { schema: snapshot.schema.clone(), stored, restorers, row_id_at });
        }
        let mut fields: Vec<FieldRef> = stored.iter().map(|(_, request)| request.field().clone()).collect();
        if let Some(at) = row_id_at {
            fields.insert(at, Arc::new(Field::new(ROW_ID, DataType::UInt64, false)));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, snapshot.schema.metadata().clone()));
        Ok(Self { schema, stored, restorers, row_id_at })
    }

    /// The same columns, with those that `forms` names in their forms.
    pub(crate) fn in_forms(&self, forms: &[(String, ValueForm)]) -> Result<Self> {
        let mut stored = self.stored.clone();
        let mut fields = self.schema.fields().to_vec();
        for (name, form) in forms {
            let Some(at) = self.stored.iter().position(|(_, request)| request.field().name() == name) else {
                return Err(Error::invalid(format!("the scan returns no stored column {name:?}")));
            };
            let request = &self.stored[at].1;
            if !form.suits(request.field()) {
                return Err(Error::invalid(format!(
                    "column {name:?} is {}, which cannot be read as {form:?}",
                    request.field().data_type()
                )));
            }
            stored[at].1 = request.in_form(*form);
            fields[at + usize::from(self.row_id_at.is_some_and(|id| id <= at))] =
                stored[at].1.field().clone();
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, self.schema.metadata().clone()));
        Ok(Self { schema, stored, restorers: self.restorers.clone(), row_id_at: self.row_id_at })
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn stored_columns(&self) -> usize {
        self.stored.len()
    }

    /// The requests for one of a fragment's files, and which of the stored outputs each is.
    fn requests(&self, fragment: &Fragment, file: usize) -> (Vec<ColumnRequest>, Vec<usize>) {
        let held = self.stored.iter().enumerate().filter_map(|(output, (field, request))| {
            Some((request.at(fragment.column_in(file, *field)?), output))
        });
        let mut both = (Vec::with_capacity(self.stored.len()), Vec::with_capacity(self.stored.len()));
        both.extend(held);
        both
    }

    /// The file and the request for its first stored column. `None` if the fragment does not store that.
    pub(crate) fn source<'a>(
        &self,
        fragment: &'a Fragment,
    ) -> Result<Option<(&'a ColumnFile, ColumnRequest)>> {
        let Some((field, request)) = self.stored.first() else { return Ok(None) };
        Ok(fragment.column(*field)?.map(|(reader, column)| (reader, request.at(column))))
    }

    /// Whether [`source`](Self::source) may hold that column under another type, and so cannot test it.
    pub(crate) fn is_retyped(&self, fragment: &Fragment) -> bool {
        self.stored.first().is_some_and(|(field, _)| fragment.is_retyped(*field))
    }

    /// Reads the rows at some offsets of `fragment`, whether they are alive or not.
    pub(crate) fn read(&self, fragment: &Fragment, rows: Rows<'_>, control: &Control) -> Result<RecordBatch> {
        control.count(Counter::RowsRead, rows.len() as u64);
        self.decode(fragment, rows, control)
    }

    /// [`read`](Self::read) for a filter's own use, which a profile does not count as output.
    pub(crate) fn decode(
        &self,
        fragment: &Fragment,
        rows: Rows<'_>,
        control: &Control,
    ) -> Result<RecordBatch> {
        let len = rows.len();
        let mut arrays: Vec<Option<ArrayRef>> = vec![None; self.stored.len()];
        let wanted = (0..fragment.files().len()).map(|file| (file, self.requests(fragment, file)));
        let wanted = wanted.filter(|(_, (requests, _))| !requests.is_empty());
        let read = |(file, (requests, outputs)): (usize, (Vec<ColumnRequest>, Vec<usize>))| {
            Ok(outputs.into_iter().zip(fragment.read(file, &requests, rows.clone(), control)?))
        };
        let mut place = |(output, array): (usize, ArrayRef)| arrays[output] = Some(array);
        if fragment.files().len() > 1 && fragment.store().is_remote() {
            fragment.store().context().map(wanted, read)?.into_iter().flatten().for_each(place);
        } else {
            for file in wanted {
                read(file)?.for_each(&mut place);
            }
        }
        let or_nulls = |(array, (_, request)): (Option<ArrayRef>, &(FieldId, ColumnRequest))| {
            array.unwrap_or_else(|| new_null_array(request.field().data_type(), len))
        };
        let mut arrays: Vec<_> = arrays.into_iter().zip(&self.stored).map(or_nulls).collect();
        for (at, restorer) in self.restorers.iter() {
            arrays[*at] = restorer.restore(arrays[*at].clone())?;
        }
        if let Some(at) = self.row_id_at {
            let row_map = fragment.row_map(control)?;
            let ids = match rows {
                Rows::Range(offsets) => row_map.ids_at(offsets),
                Rows::At(offsets) => row_map.ids_of(offsets),
            };
            arrays.insert(at, Arc::new(UInt64Array::from(ids)));
        }
        self.batch(arrays, len)
    }

    /// Joins batches of this projection into one.
    pub(crate) fn concat(&self, mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
        match batches.len() {
            0 if !self.restorers.is_empty() => {
                let mut arrays = combine::concat(&self.schema, &[])?.columns().to_vec();
                for (stored, restorer) in self.restorers.iter() {
                    let at = stored + usize::from(self.row_id_at.is_some_and(|id| id <= *stored));
                    arrays[at] = restorer.restore(arrays[at].clone())?;
                }
                self.batch(arrays, 0)
            }
            1 => Ok(batches.remove(0)),
            _ => combine::concat(&self.schema, &batches),
        }
    }

    fn batch(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    /// About how much memory the rows at `offsets` take once read.
    pub(crate) fn decoded_bytes(
        &self,
        fragment: &Fragment,
        offsets: Range<u64>,
        control: &Control,
    ) -> Result<u64> {
        let in_file = |file| match self.requests(fragment, file).0 {
            requests if requests.is_empty() => Ok(0),
            requests => fragment.reader(file)?.decoded_bytes(
                &fragment.as_stored(file, &requests)?,
                offsets.clone(),
                control,
            ),
        };
        (0..fragment.files().len()).try_fold(0_u64, |sum, file| Ok(sum.saturating_add(in_file(file)?)))
    }
}

/// The values below `depth` structs of one field each.
pub(crate) fn innermost(column: &ArrayRef, depth: usize) -> Result<ArrayRef> {
    descend(column, std::iter::repeat_n(0, depth))
}
