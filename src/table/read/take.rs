//! Random access: rows by position or by id, in any order.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::outputs::{OutputColumn, Outputs, Selection, bind_outputs};
use super::stream::BatchStream;
use crate::base::{Control, Error, Result, flattened};
use crate::file::Rows;
use crate::layout::nesting::combine::{self, in_parts};
use crate::runtime::costs;
use crate::table::Table;
use crate::table::version::{Projection, Reach, Snapshot, one_batch};

const MOST_BATCH_ROWS: usize = 64 << 10;

/// A read of chosen rows. Made by [`Table::take`], [`Table::take_ids`] and
/// [`FileReader::take`](crate::FileReader::take).
#[derive(Debug, Clone)]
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
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let rows = table.take(&[17, 3, 17]).columns(["id"]).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn take(&self, positions: &[u64]) -> Take {
        Take::of(self.snapshot_for_noted_read().clone(), positions, self.control().clone())
    }

    /// Reads the rows with these ids, which come from the `_rowid` column, in that order.
    pub fn take_ids(&self, ids: &[u64]) -> Take {
        Take { by_id: true, ..self.take(ids) }
    }
}

impl Take {
    pub(super) fn of(snapshot: Arc<Snapshot>, positions: &[u64], control: Control) -> Self {
        Self { snapshot, rows: positions.to_vec(), by_id: false, columns: Selection::All, control }
    }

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
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) for a position past the end,
    /// [`NotFound`](crate::Error::NotFound) for an id that no row has, and [`Corrupt`](crate::Error::Corrupt) if
    /// the bytes of a row are damaged.
    pub fn run(&self) -> Result<RecordBatch> {
        let outputs = self.outputs()?;
        let projection = &outputs.projection;
        outputs.finish(projection.concat(gather_rows(
            &self.snapshot,
            projection,
            &self.places()?,
            &self.control,
        )?)?)
    }

    /// The rows as any number of batches. Saves [`run`](Self::run) a copy, and is not bound by what one
    /// Arrow array can hold.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        let outputs = self.outputs()?;
        outputs.finish_all(gather_rows(&self.snapshot, &outputs.projection, &self.places()?, &self.control)?)
    }

    fn outputs(&self) -> Result<Outputs> {
        bind_outputs(&self.snapshot, &self.columns)
    }

    fn places(&self) -> Result<Places> {
        // That a row is missing is an answer too.
        self.snapshot.note_read(self, Reach::AllRows, |take, snapshot, control| {
            Ok(one_batch(Self { snapshot, control, ..take }.run()?))
        });
        if self.by_id {
            return places_of_ids(&self.snapshot, &self.rows, &self.control);
        }
        let fragments = &self.snapshot.fragments;
        let touched = self.rows.iter().filter_map(|&position| Some(fragments.at_position(position)?.0));
        load_row_maps(&self.snapshot, touched, &self.control)?;
        let place = |&position| {
            let (at, within) = fragments.at_position(position).ok_or_else(|| {
                let rows = fragments.live_rows();
                Error::invalid(format!("position {position} is out of range: there are {rows} rows"))
            })?;
            Ok((at, fragments[at].row_map(&self.control)?.offset_at_position(within)))
        };
        self.rows.iter().map(place).collect()
    }
}

/// For each row, its fragment and its offset there.
type Places = (Vec<usize>, Vec<u64>);

/// The live rows with these ids, in that order.
pub(crate) fn take_by_ids(
    snapshot: &Snapshot,
    projection: &Projection,
    ids: &[u64],
    control: &Control,
) -> Result<RecordBatch> {
    projection.concat(take_id_batches(snapshot, projection, ids, control)?)
}

/// Like [`take_ids`](Self::take_ids), without joining the batches. None is empty.
pub(crate) fn take_id_batches(
    snapshot: &Snapshot,
    projection: &Projection,
    ids: &[u64],
    control: &Control,
) -> Result<Vec<RecordBatch>> {
    gather_rows(snapshot, projection, &places_of_ids(snapshot, ids, control)?, control)
}

/// The same as a stream, which reads a bounded number of bytes at a time.
pub(super) fn stream_ids(
    snapshot: &Arc<Snapshot>,
    projection: Arc<Projection>,
    ids: Vec<u64>,
    control: &Control,
) -> BatchStream {
    let row_bytes = snapshot.fragments.iter().map(|fragment| fragment.bytes() / fragment.rows().max(1)).max();
    let rows = (snapshot.store.context().memory() / 32 / row_bytes.unwrap_or(0).max(1) as usize)
        .clamp(1, MOST_BATCH_ROWS);
    let snapshot = snapshot.clone();
    let control = control.clone();
    Box::new((0..ids.len()).step_by(rows).flat_map(move |start| {
        flattened(take_id_batches(&snapshot, &projection, &ids[start..ids.len().min(start + rows)], &control))
    }))
}

/// On a remote store, loads the deletions of these fragments side by side, rather than as they are met.
fn load_row_maps(
    snapshot: &Snapshot,
    fragments: impl Iterator<Item = usize>,
    control: &Control,
) -> Result<()> {
    if snapshot.store.is_remote() {
        let distinct: BTreeSet<usize> = fragments.collect();
        snapshot.store.context().map(distinct, |at| snapshot.fragments[at].row_map(control).map(drop))?;
    }
    Ok(())
}

fn places_of_ids(snapshot: &Snapshot, ids: &[u64], control: &Control) -> Result<Places> {
    load_row_maps(
        snapshot,
        ids.iter().flat_map(|&id| snapshot.fragments.overlapping(id..id.saturating_add(1))),
        control,
    )?;
    let missing = |id| Error::not_found(format!("version {} has no row with id {id}", snapshot.version));
    ids.iter().map(|&id| snapshot.fragments.find(id, control)?.ok_or_else(|| missing(id))).collect()
}

fn gather_rows(
    snapshot: &Snapshot,
    projection: &Projection,
    (fragments, offsets): &Places,
    control: &Control,
) -> Result<Vec<RecordBatch>> {
    let Some(&first) = fragments.first() else { return Ok(Vec::new()) };
    let read = |rows| {
        control.check()?;
        in_parts(rows, &|part| {
            read_places(snapshot, projection, &fragments[part.clone()], &offsets[part], control)
        })
    };
    let _timer = control.phase("take");
    let context = snapshot.store.context();
    let rows = offsets.len();
    let stored_bytes = snapshot.fragments[first].bytes() / snapshot.fragments[first].rows().max(1);
    let nanos = projection.schema().fields().len() as u64 * costs::TAKEN_VALUE
        + (stored_bytes as f64 * costs::TAKEN_BYTE) as u64;
    // A remote store is quickest when all of a file's reads go out together.
    let parts =
        if snapshot.store.is_remote() { 1 } else { nanos.saturating_mul(rows as u64) / costs::PARALLEL_TAKE };
    // Rows may differ widely in size, so a long take has parts to spare for the threads that finish early.
    let parts_per_thread = (parts as usize / 16 / context.threads()).clamp(1, 4);
    let parts = (parts as usize).clamp(1, context.threads() * parts_per_thread);
    let part_rows = rows.div_ceil(parts).min(MOST_BATCH_ROWS);
    if part_rows == rows {
        return read(0..rows);
    }
    let parts = (0..rows).step_by(part_rows).map(|start| start..rows.min(start + part_rows));
    Ok(context.map(parts, read)?.concat())
}

fn read_places(
    snapshot: &Snapshot,
    projection: &Projection,
    fragments: &[usize],
    offsets: &[u64],
    control: &Control,
) -> Result<RecordBatch> {
    let read = |fragment: usize, offsets: &[u64]| {
        projection.read(&snapshot.fragments[fragment], Rows::At(offsets), control)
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
    let batches = if snapshot.store.is_remote() {
        snapshot.store.context().map(&groups, read_group)?
    } else {
        groups.iter().map(read_group).collect::<Result<_>>()?
    };
    if fragments.is_sorted() || projection.schema().fields().is_empty() {
        return projection.concat(batches);
    }
    combine::interleave(&batches.iter().collect::<Vec<_>>(), &picks)
}
