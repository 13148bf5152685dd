//! Rewrites the rows in the order of some columns: an external merge sort within the memory budget.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, Schema};

use super::chunks::in_bounded_chunks;
use super::input::{Input, InputWriter};
use crate::base::{Control, Error, ROW_ID, Result};
use crate::filter::Scope;
use crate::layout::blob::stored_schema;
use crate::layout::nesting::batches::batch_bytes;
use crate::layout::nesting::combine;
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::read::{Keyed, RankedRow, RowOrder, RunMerge, SortKey, at_most, place_of, reread};
use crate::table::version::{Columns, Fragment};
use crate::table::write::{BlobSources, FragmentWriter};

impl Table {
    /// Rewrites the rows in order, under new ids, so that filters on the first keys skip more.
    ///
    /// Equal rows keep their order. Rows that other writers add meanwhile come after the sorted ones.
    /// The indexes are rebuilt, in this version or in a second one.
    pub fn sort(&mut self, by: impl IntoIterator<Item = impl Into<SortKey>>) -> Result<()> {
        let by: Vec<SortKey> = by.into_iter().map(Into::into).collect();
        if by.is_empty() {
            return Err(Error::invalid("name at least one column to sort by"));
        }
        let mut done: Option<Sorted> = None;
        let emptied_indexes = self.commit("sort", |_| {
            Ok(move |draft: &mut Draft| {
                draft.store_categories()?;
                let sorted = match done.take() {
                    Some(sorted)
                        if sorted.end_id <= draft.settled_ids && draft.holds_blobs_of(&sorted.fragments) =>
                    {
                        sorted
                    }
                    _ => Sorted::new(draft, &by)?,
                };
                done.insert(sorted).apply(draft)?;
                Ok(!draft.indexes.is_empty())
            })
        })?;
        self.reindex_if(emptied_indexes);
        Ok(())
    }
}

/// A sorted copy of the rows that had ids below `end_id`.
struct Sorted {
    end_id: u64,
    fragments: Vec<Arc<Fragment>>,
    /// The old id of each row, to carry over the deletions of other writers.
    old_ids: Input,
}

impl Sorted {
    fn new(draft: &Draft, by: &[SortKey]) -> Result<Self> {
        let columns = Columns::all(draft);
        let control = &draft.control;
        let stored = stored_schema(&columns.schema);
        let categories = &|path: &_| draft.categories_at(path);
        let by = &RowOrder::new(by, Scope { categories, ..Scope::of(&stored) })?;
        let id_field = Arc::new(Field::new(ROW_ID, DataType::UInt64, false));
        let fields: Vec<_> = stored.fields().iter().chain([&id_field]).cloned().collect();
        let with_ids = Arc::new(Schema::new(fields));
        let id_only = Arc::new(Schema::new([id_field]));

        let mut writer = FragmentWriter::new(&draft.store, &columns, control)
            .copying_blobs(BlobSources::of(&draft.fragments));
        let mut old_ids = InputWriter::new(draft, id_only);
        let mut emit = |mut batch: RecordBatch| {
            old_ids.write(batch.project(&[columns.ids.len()])?)?;
            batch.remove_column(columns.ids.len());
            control.progress("writing sorted rows", writer.rows(), draft.fragments.live_rows());
            writer.write(&batch)
        };

        let mut runs = Vec::new();
        let mut held = Vec::new();
        let mut bytes = 0;
        let spill = |held: Vec<Keyed>| {
            let mut run = InputWriter::on_disk(draft, with_ids.clone());
            emit_sorted(draft, &held, by, |batch| run.write(batch))?;
            run.finish()
        };
        for read in reread(&draft.with_blob_pointers(), &columns.paths(), 0..draft.next_row_id, control)? {
            if bytes > draft.store.context().memory() / 5 {
                runs.push(spill(std::mem::take(&mut held))?);
                bytes = 0;
            }
            let (batch, ids) = read?;
            let arrays = batch.columns().iter().cloned().chain([Arc::new(UInt64Array::new(ids, None)) as _]);
            let batch = RecordBatch::try_new(with_ids.clone(), arrays.collect())?;
            bytes += batch_bytes(&batch) + batch.num_rows() * size_of::<RankedRow>();
            held.push(keyed(batch, by)?);
        }
        if runs.is_empty() {
            emit_sorted(draft, &held, by, &mut emit)?;
        } else {
            runs.push(spill(held)?);
            merge(draft, &runs, by, &mut emit)?;
        }
        Ok(Self { end_id: draft.next_row_id, fragments: writer.finish()?, old_ids: old_ids.finish()? })
    }

    fn apply(&self, draft: &mut Draft) -> Result<()> {
        let old = Arc::clone(draft);
        let control = draft.control.clone();
        let columns = Columns::all(draft);
        let mut newer = FragmentWriter::new(&draft.store, &columns, &control)
            .copying_blobs(BlobSources::of(&old.fragments));
        for read in
            reread(&old.with_blob_pointers(), &columns.paths(), self.end_id..old.next_row_id, &control)?
        {
            newer.write(&read?.0)?;
        }
        draft.splice(0..old.fragments.len(), []);
        draft.moves_rows = true;
        draft.edit().indexes.iter_mut().for_each(|entry| entry.segments.clear());
        let mut new_ids = draft.append_unchecked(&self.fragments);
        draft.append_unchecked(&newer.finish()?);

        if old.fragments.count(0..self.end_id, &control)? < self.old_ids.rows() {
            let mut deleted = roaring::RoaringTreemap::new();
            for batch in self.old_ids.batches(&[0], &control)? {
                for (&old_id, new_id) in
                    batch?.column(0).as_primitive::<UInt64Type>().values().iter().zip(&mut new_ids)
                {
                    deleted.extend(old.fragments.find(old_id, &control)?.is_none().then_some(new_id));
                }
            }
            draft.delete(deleted)?;
        }
        Ok(())
    }
}

fn keyed(batch: RecordBatch, by: &RowOrder) -> Result<Keyed> {
    let values = by.values(&batch)?;
    Keyed::new(batch, &values)
}

fn emit_sorted(
    draft: &Draft,
    held: &[Keyed],
    by: &RowOrder,
    emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    emit_picks(draft, held, &by.sort(held, usize::MAX, draft.store.context()), place_of, emit)
}

fn emit_picks<T>(
    draft: &Draft,
    sources: &[Keyed],
    rows: &[T],
    pick: impl Fn(&T) -> (usize, usize),
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let batches: Vec<_> = sources.iter().map(|keyed| &keyed.batch).collect();
    // No row is picked twice, so a chunk takes no more than the sources do.
    let gather = |rows: &[T], _: &Control| {
        let picks: Vec<_> = rows.iter().map(&pick).collect();
        combine::interleave(&batches, &picks)
    };
    in_bounded_chunks(rows, draft, gather).try_for_each(|batch| emit(batch?))
}

/// Merges sorted runs, none of them empty. Of equal rows, that of the earlier run comes first.
fn merge(
    draft: &Draft,
    runs: &[Input],
    by: &RowOrder,
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let share = draft.store.context().memory() / 8 / runs.len();
    let mut unread: Vec<_> = runs.iter().map(|run| 0..run.rows()).collect();
    let mut read_more = |run: usize| {
        let rows: Vec<_> = unread[run].clone().take(runs[run].rows_in(share)).collect();
        let (len, batch) = at_most(rows.len(), 2 * share, &draft.control, |len, control| {
            runs[run].take(&rows[..len], control)
        })?;
        unread[run].start += len as u64;
        keyed(batch, by)
    };
    let mut merge = RunMerge::new(by, (0..runs.len()).map(&mut read_more).collect::<Result<_>>()?);
    while let Some((picks, spent)) = merge.next(by) {
        emit_picks(draft, &merge.heads, &picks, |&pick| pick, &mut emit)?;
        merge.refill(by, spent, read_more(spent)?);
    }
    Ok(())
}
