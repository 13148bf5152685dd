//! A scan's rows in order: an external merge sort within the memory budget, which spills to the temporary folder.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema, SchemaRef};

use super::ordering::{Keyed, RankedRow, RowOrder, RunMerge, place_of};
use super::outputs::{Outputs, Selection};
use super::scan::Scan;
use super::stream::{BatchStream, stream_rows};
use super::take::take_by_ids;
use crate::base::{ColumnPath, Control, ROW_ID, Result, flattened};
use crate::convert::batch_of;
use crate::filter::Filter;
use crate::layout::nesting::batches::{batch_bytes, slices};
use crate::layout::nesting::combine::{self, in_parts};
use crate::runtime::Context;
use crate::table::select::plan_filter;
use crate::table::version::project;

const MOST_BATCH_ROWS: usize = 64 << 10;
/// The most runs that are merged at once. They share an eighth of the budget.
const MOST_RUNS: usize = 64;
const LEAST_BATCH_BYTES: usize = 64 << 10;

type SortedRun = StreamReader<BufReader<File>>;

/// Sorts batches whose last columns are the keys.
#[derive(Clone)]
struct RowSorter {
    order: Arc<RowOrder>,
    context: Context,
    control: Control,
}

impl Scan {
    /// The rows that pass `filter`, in `order`, under the projection of `outputs`.
    pub(super) fn sorted(
        &self,
        outputs: &Outputs,
        filter: Option<&Filter>,
        order: RowOrder,
    ) -> Result<BatchStream> {
        let Self { snapshot, control, .. } = self;
        let mut paths: Vec<ColumnPath> = match (&self.columns, outputs.reads()) {
            (_, Some(reads)) => reads.to_vec(),
            (Selection::Stored(paths), _) => paths.clone(),
            _ => snapshot.schema.fields().iter().map(|field| field.name().into()).collect(),
        };
        paths.push(ROW_ID.into());
        let wanted = outputs.projection.schema().clone();
        let projection = project(snapshot, Some(&paths))?;
        let id_at = projection.schema().index_of(ROW_ID)?;
        let inputs = order.inputs();
        let is_read = |input: &ColumnPath| paths.iter().any(|path| input.names().starts_with(path.names()));
        let key_columns =
            (!inputs.iter().all(is_read)).then(|| project(snapshot, Some(&inputs))).transpose()?;
        let plan =
            filter.map(|filter| plan_filter(snapshot, filter, self.ids.clone(), control)).transpose()?;
        let batches = stream_rows(snapshot, projection, self.ids.clone(), plan, control);

        let sorter = RowSorter {
            order: Arc::new(order),
            context: snapshot.store.context().clone(),
            control: control.clone(),
        };
        let keyed = {
            let snapshot = snapshot.clone();
            let sorter = sorter.clone();
            let columns = wanted.fields().len();
            move |batch: Result<RecordBatch>| {
                let batch = batch?;
                let ids = batch.column(id_at).as_primitive::<UInt64Type>().values();
                let keys = match &key_columns {
                    Some(inputs) => {
                        sorter.order.values(&take_by_ids(&snapshot, inputs, ids, &sorter.control)?)?
                    }
                    None => sorter.order.values(&batch)?,
                };
                with_keys(&batch.project(&Vec::from_iter(0..columns))?, &keys)
            }
        };
        let weight = |batch: &Result<RecordBatch>| batch.as_ref().map_or(0, batch_bytes);
        let keyed = sorter.context.ordered(batches, weight, keyed);
        // Put off until the first batch is asked for, as the work of any other scan is.
        let sorted = std::iter::once_with(move || sorter.sort(keyed)).flat_map(|sorted| match sorted {
            Ok(batches) => batches,
            Err(error) => Box::new(std::iter::once(Err(error))),
        });
        Ok(Box::new(sorted.map(move |batch| without_keys(&batch?, &wanted))))
    }
}

/// `batch` followed by `keys`.
pub(super) fn with_keys(batch: &RecordBatch, keys: &[ArrayRef]) -> Result<Keyed> {
    let key_fields = keys.iter().map(|key| Arc::new(Field::new("key", key.data_type().clone(), true)));
    let schema =
        Schema::new(batch.schema_ref().fields().iter().cloned().chain(key_fields).collect::<Vec<_>>());
    Keyed::new(batch_of(&Arc::new(schema), [batch.columns(), keys].concat(), batch.num_rows())?, keys)
}

fn without_keys(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    batch_of(schema, batch.columns()[..schema.fields().len()].to_vec(), batch.num_rows())
}

impl RowSorter {
    fn batch_bytes(&self) -> usize {
        (self.context.memory() / 8 / MOST_RUNS).max(LEAST_BATCH_BYTES)
    }

    fn sort(self, keyed: impl Iterator<Item = Result<Keyed>>) -> Result<BatchStream> {
        let fan_in = (self.context.memory() / 8 / self.batch_bytes()).clamp(4, MOST_RUNS);
        let mut runs: Vec<(usize, SortedRun)> = Vec::new();
        let mut held = Vec::new();
        let mut bytes = 0;
        for next in keyed {
            if bytes > self.context.memory() / 5 {
                runs.push((0, self.spill(self.in_memory(std::mem::take(&mut held)))?));
                bytes = 0;
            }
            // Runs that have been merged as often are merged again once there are enough.
            while let Some(first) =
                runs.len().checked_sub(fan_in).filter(|&first| runs[first].0 == runs[runs.len() - 1].0)
            {
                let level = runs[first].0 + 1;
                let merged = self.clone().merge(runs.drain(first..).map(|(_, run)| run).collect())?;
                runs.push((level, self.spill(merged)?));
            }
            let next = next?;
            bytes += batch_bytes(&next.batch) + next.batch.num_rows() * size_of::<RankedRow>();
            held.push(next);
        }
        if runs.is_empty() {
            return Ok(self.in_memory(held));
        }
        runs.push((0, self.spill(self.in_memory(held))?));
        self.merge(runs.into_iter().map(|(_, run)| run).collect())
    }

    fn in_memory(&self, held: Vec<Keyed>) -> BatchStream {
        let rows = {
            let _timer = self.control.phase("sort");
            self.order.sort(&held, usize::MAX, &self.context)
        };
        let bytes: usize = held.iter().map(|keyed| batch_bytes(&keyed.batch)).sum();
        let batch_rows = (self.batch_bytes() / (bytes / rows.len().max(1)).max(1)).clamp(1, MOST_BATCH_ROWS);
        let starts = (0..rows.len()).step_by(batch_rows);
        let control = self.control.clone();
        let weight = self.batch_bytes();
        let batches = self.context.ordered(
            starts,
            move |_| weight,
            move |start| {
                control.check()?;
                gather(
                    &held,
                    &rows[start..rows.len().min(start + batch_rows)].iter().map(place_of).collect::<Vec<_>>(),
                )
            },
        );
        Box::new(batches.flat_map(flattened))
    }

    /// Writes `batches`, of which there is one at least, to a temporary file.
    fn spill(&self, batches: BatchStream) -> Result<SortedRun> {
        let _timer = self.control.phase("spill");
        let file = self.context.spill_file()?;
        let mut writer = None;
        for batch in batches {
            let batch = batch?;
            let writer = match &mut writer {
                Some(writer) => writer,
                None => writer
                    .insert(StreamWriter::try_new(BufWriter::new(file.try_clone()?), batch.schema_ref())?),
            };
            for rows in slices(batch.num_rows(), batch_bytes(&batch), 2 * self.batch_bytes()) {
                writer.write(&batch.slice(rows.start, rows.len()))?;
            }
        }
        if let Some(writer) = writer {
            writer.into_inner()?.flush()?;
        }
        (&file).rewind()?;
        Ok(StreamReader::try_new_buffered(file, None)?)
    }

    fn merge(self, mut runs: Vec<SortedRun>) -> Result<BatchStream> {
        let keys = self.order.programs.len();
        let read = move |run: &mut SortedRun| {
            let batch = run.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(run.schema()));
            Keyed::new(batch.clone(), &batch.columns()[batch.num_columns() - keys..])
        };
        let mut merge = RunMerge::new(&self.order, runs.iter_mut().map(read).collect::<Result<_>>()?);
        let batches = std::iter::from_fn(move || {
            let (picks, spent) = merge.next(&self.order)?;
            let mut step = || {
                self.control.check()?;
                let batches = gather(&merge.heads, &picks)?;
                merge.refill(&self.order, spent, read(&mut runs[spent])?);
                Ok(batches)
            };
            Some(step())
        });
        Ok(Box::new(batches.flat_map(flattened)))
    }
}

fn gather(sources: &[Keyed], picks: &[(usize, usize)]) -> Result<Vec<RecordBatch>> {
    let batches: Vec<_> = sources.iter().map(|keyed| &keyed.batch).collect();
    in_parts(0..picks.len(), &|part| combine::interleave(&batches, &picks[part]))
}
