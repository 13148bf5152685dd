//! Random access: rows by position or by id, in any order.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::{BatchStream, OutputColumn, Outputs, Projection, Selection};
use crate::base::{Control, Error, Result, flattened};
use crate::file::Rows;
use crate::layout::nesting::combine::{self, in_parts};
use crate::table::{Reach, Snapshot, Table, one_batch};

/// Below about this much work, waking another thread costs more than it saves.
const PARALLEL_NANOS: u64 = 60_000;
const NANOS_PER_VALUE: u64 = 40;
const STORED_BYTES_PER_NANO: u64 = 2;
const MOST_BATCH_ROWS: usize = 64 << 10;

/// A read of chosen rows. Made by [`Table::take`] and [`Table::take_ids`].
#[derive(Clone)]
#[must_use = "nothing is read until it is run"]
pub struct Take {
    snapshot: Arc<Snapshot>,
    rows: Vec<u64>,
    by_id: bool,
    columns: Selection,
    control: Control,
}

impl Table {
    /// Reads the rows at `positions`, in that order; repeats are allowed.
    /// A position counts live rows in scan order, from 0.
    pub fn take(&self, positions: &[u64]) -> Take {
        let (snapshot, control) = (self.snapshot_for_noted_read().clone(), self.control().clone());
        Take { snapshot, rows: positions.to_vec(), by_id: false, columns: Selection::All, control }
    }

    /// Reads the rows with these ids, which come from the `_rowid` column, in that order.
    pub fn take_ids(&self, ids: &[u64]) -> Take {
        Take { by_id: true, ..self.take(ids) }
    }
}

impl Take {
    /// The columns to return, stored or computed. The default is all stored ones; `"_rowid"` can be selected.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<OutputColumn>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Cancels or profiles the read through `control`.
    pub fn control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    /// The columns of the result.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.outputs()?.schema().clone())
    }

    /// The rows as one batch.
    pub fn run(&self) -> Result<RecordBatch> {
        let outputs = self.outputs()?;
        let projection = &outputs.projection;
        outputs.finish(projection.concat(self.snapshot.gather(
            projection,
            &self.places()?,
            &self.control,
        )?)?)
    }

    /// The rows as any number of batches. Saves [`run`](Self::run) a copy, and is not bound by what one
    /// Arrow array can hold.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        let outputs = self.outputs()?;
        outputs.finish_all(self.snapshot.gather(&outputs.projection, &self.places()?, &self.control)?)
    }

    fn outputs(&self) -> Result<Outputs> {
        self.snapshot.outputs(&self.columns)
    }

    fn places(&self) -> Result<Places> {
        // That a row is missing is an answer too.
        self.snapshot.note_read(self, Reach::AllRows, |take, snapshot, control| {
            Ok(one_batch(Self { snapshot, control, ..take }.run()?))
        });
        if self.by_id {
            return self.snapshot.places_of_ids(&self.rows, &self.control);
        }
        let fragments = &self.snapshot.fragments;
        let touched = self.rows.iter().filter_map(|&position| Some(fragments.at_position(position)?.0));
        self.snapshot.load_row_maps(touched, &self.control)?;
        let place = |&position| {
            let (at, within) = fragments.at_position(position).ok_or_else(|| {
                let rows = fragments.live_rows();
                Error::invalid(format!("position {position} is out of range: the table has {rows} rows"))
            })?;
            Ok((at, fragments[at].row_map(&self.control)?.offset_at_position(within)))
        };
        self.rows.iter().map(place).collect()
    }
}

/// For each row, its fragment and its offset there.
type Places = (Vec<usize>, Vec<u64>);

impl Snapshot {
    /// The live rows with these ids, in that order.
    pub(crate) fn take_ids(
        &self,
        projection: &Projection,
        ids: &[u64],
        control: &Control,
    ) -> Result<RecordBatch> {
        projection.concat(self.take_id_batches(projection, ids, control)?)
    }

    /// Like [`take_ids`](Self::take_ids), without joining the batches. None is empty.
    pub(crate) fn take_id_batches(
        &self,
        projection: &Projection,
        ids: &[u64],
        control: &Control,
    ) -> Result<Vec<RecordBatch>> {
        self.gather(projection, &self.places_of_ids(ids, control)?, control)
    }

    /// The same as a stream, which reads a bounded number of bytes at a time.
    pub(super) fn stream_ids(
        self: &Arc<Self>,
        projection: Arc<Projection>,
        ids: Vec<u64>,
        control: &Control,
    ) -> BatchStream {
        let row_bytes = self.fragments.iter().map(|fragment| fragment.bytes() / fragment.rows().max(1)).max();
        let rows = (self.store.context().memory() / 32 / row_bytes.unwrap_or(0).max(1) as usize)
            .clamp(1, MOST_BATCH_ROWS);
        let (snapshot, control) = (self.clone(), control.clone());
        Box::new((0..ids.len()).step_by(rows).flat_map(move |start| {
            flattened(snapshot.take_id_batches(
                &projection,
                &ids[start..ids.len().min(start + rows)],
                &control,
            ))
        }))
    }

    /// On a remote store, loads the deletions of these fragments side by side, rather than as they are met.
    fn load_row_maps(&self, fragments: impl Iterator<Item = usize>, control: &Control) -> Result<()> {
        if self.store.storage().is_remote() {
            let distinct: BTreeSet<usize> = fragments.collect();
            self.store.context().map(distinct, |at| self.fragments[at].row_map(control).map(drop))?;
        }
        Ok(())
    }

    fn places_of_ids(&self, ids: &[u64], control: &Control) -> Result<Places> {
        self.load_row_maps(
            ids.iter().flat_map(|&id| self.fragments.overlapping(id..id.saturating_add(1))),
            control,
        )?;
        let missing = |id| Error::not_found(format!("version {} has no row with id {id}", self.version));
        ids.iter().map(|&id| self.fragments.find(id, control)?.ok_or_else(|| missing(id))).collect()
    }

    fn gather(
        &self,
        projection: &Projection,
        (fragments, offsets): &Places,
        control: &Control,
    ) -> Result<Vec<RecordBatch>> {
        let Some(&first) = fragments.first() else { return Ok(Vec::new()) };
        let read = |rows| {
            control.check()?;
            in_parts(rows, &|part| {
                self.read_places(projection, &fragments[part.clone()], &offsets[part], control)
            })
        };
        let _timer = control.phase("take");
        let (context, rows) = (self.store.context(), offsets.len());
        let stored_bytes = self.fragments[first].bytes() / self.fragments[first].rows().max(1);
        let nanos = projection.schema().fields().len() as u64 * NANOS_PER_VALUE
            + stored_bytes / STORED_BYTES_PER_NANO;
        // A remote store is quickest when all of a file's reads go out together.
        let parts = if self.store.storage().is_remote() {
            1
        } else {
            nanos.saturating_mul(rows as u64) / PARALLEL_NANOS
        };
        let part_rows = rows.div_ceil((parts as usize).clamp(1, context.threads())).min(MOST_BATCH_ROWS);
        if part_rows == rows {
            return read(0..rows);
        }
        let parts = (0..rows).step_by(part_rows).map(|start| start..rows.min(start + part_rows));
        Ok(context.map(parts, read)?.concat())
    }

    fn read_places(
        &self,
        projection: &Projection,
        fragments: &[usize],
        offsets: &[u64],
        control: &Control,
    ) -> Result<RecordBatch> {
        let read = |fragment: usize, offsets: &[u64]| {
            projection.read(&self.fragments[fragment], Rows::At(offsets), control)
        };
        if fragments.iter().all(|&fragment| fragment == fragments[0]) {
            return read(fragments[0], offsets);
        }
        let mut groups: Vec<(usize, Vec<u64>)> = Vec::new();
        let mut group_of = foldhash::HashMap::default();
        let join_group = |(&fragment, &offset): (&usize, &u64)| {
            let group = *group_of.entry(fragment).or_insert_with(|| {
                groups.push((fragment, Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push(offset);
            (group, groups[group].1.len() - 1)
        };
        let picks: Vec<_> = fragments.iter().zip(offsets).map(join_group).collect();
        let read_group = |(fragment, offsets): &(usize, Vec<u64>)| read(*fragment, offsets);
        let batches = if self.store.storage().is_remote() {
            self.store.context().map(&groups, read_group)?
        } else {
            groups.iter().map(read_group).collect::<Result<_>>()?
        };
        if fragments.is_sorted() || projection.schema().fields().is_empty() {
            return projection.concat(batches);
        }
        combine::interleave(&batches.iter().collect::<Vec<_>>(), &picks)
    }
}
