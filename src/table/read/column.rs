//! One column of a version, as indexes and searches see it.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::stream::stream_rows;
use super::take::take_by_ids;
use crate::base::{ColumnPath, Control, ROW_ID, Result, flattened};
use crate::filter::{Expr, Program};
use crate::index::{Column, ColumnBatches};
use crate::layout::nesting::batches::batch_bytes;
use crate::layout::nesting::combine::in_parts;
use crate::table::version::{Projection, Snapshot, innermost, project};

struct TableColumn {
    snapshot: Arc<Snapshot>,
    /// The values, then the row ids.
    projection: Arc<Projection>,
    /// How many structs lie above the values.
    depth: usize,
    /// What makes the values of the projection's columns, if they are computed.
    program: Option<Arc<Program>>,
    data_type: DataType,
    ids: Range<u64>,
    rows: u64,
    control: Control,
}

/// The live rows of the column at `path` whose ids lie in `ids`.
pub(crate) fn table_column(
    snapshot: &Arc<Snapshot>,
    path: &ColumnPath,
    ids: Range<u64>,
    control: &Control,
) -> Result<impl Column + use<>> {
    stored_column(snapshot, path, ids, control)
}

/// The same for a column or an expression.
pub(crate) fn table_values(
    snapshot: &Arc<Snapshot>,
    subject: &Expr,
    ids: Range<u64>,
    control: &Control,
) -> Result<impl Column + use<>> {
    if let Some(path) = subject.as_column() {
        return stored_column(snapshot, path, ids, control);
    }
    let program = snapshot.program(subject)?;
    Ok(TableColumn {
        snapshot: snapshot.clone(),
        projection: project(snapshot, Some(&[program.inputs(), &[ROW_ID.into()]].concat()))?,
        depth: 0,
        data_type: program.data_type().clone(),
        program: Some(Arc::new(program)),
        rows: snapshot.fragments.count(ids.clone(), control)?,
        ids,
        control: control.clone(),
    })
}

fn stored_column(
    snapshot: &Arc<Snapshot>,
    path: &ColumnPath,
    ids: Range<u64>,
    control: &Control,
) -> Result<TableColumn> {
    let found = path.resolve(&snapshot.schema)?;
    Ok(TableColumn {
        snapshot: snapshot.clone(),
        projection: project(snapshot, Some(&[path.clone(), ROW_ID.into()]))?,
        depth: found.children.len(),
        program: None,
        data_type: found.field.data_type().clone(),
        rows: snapshot.fragments.count(ids.clone(), control)?,
        ids,
        control: control.clone(),
    })
}

impl Column for TableColumn {
    fn data_type(&self) -> &DataType {
        &self.data_type
    }

    fn ids(&self) -> Range<u64> {
        self.ids.clone()
    }

    fn rows(&self) -> u64 {
        self.rows
    }

    fn scan_ids(&self, ids: Range<u64>) -> ColumnBatches {
        let mut batches = stream_rows(&self.snapshot, self.projection.clone(), ids, None, &self.control);
        if let Some(program) = self.program.clone() {
            let weight = |batch: &Result<RecordBatch>| batch.as_ref().map_or(0, batch_bytes);
            let computed = self.snapshot.store.context().ordered(batches, weight, move |batch| {
                let batch = batch?;
                in_parts(0..batch.num_rows(), &|rows| {
                    let part = batch.slice(rows.start, rows.len());
                    let ids = part.column(part.num_columns() - 1).clone();
                    Ok(RecordBatch::try_from_iter([("value", program.evaluate(&part)?), (ROW_ID, ids)])?)
                })
            });
            batches = Box::new(computed.flat_map(flattened));
        }
        let depth = self.depth;
        Box::new(batches.map(move |batch| {
            let batch = batch?;
            Ok((
                batch.column(1).as_primitive::<UInt64Type>().values().clone(),
                innermost(batch.column(0), depth)?,
            ))
        }))
    }

    fn sample(&self, count: usize) -> Result<ArrayRef> {
        let first = self.snapshot.fragments.count(0..self.ids.start, &self.control)?;
        let count = self.rows.min(count as u64);
        let mut random = fastrand::Rng::with_seed(self.rows);
        // One row from each of `count` equal stretches: distinct, and spread over sorted data too.
        let bound =
            |stretch: u64| first + (u128::from(stretch) * u128::from(self.rows) / u128::from(count)) as u64;
        let ids = (0..count).map(|stretch| {
            self.snapshot.id_at(random.u64(bound(stretch)..bound(stretch + 1)), &self.control)
        });
        self.take(&ids.collect::<Result<Vec<_>>>()?)
    }

    fn has(&self, id: u64) -> Result<bool> {
        Ok(self.snapshot.fragments.find(id, &self.control)?.is_some())
    }

    fn take(&self, ids: &[u64]) -> Result<ArrayRef> {
        let batch = take_by_ids(&self.snapshot, &self.projection, ids, &self.control)?;
        self.program
            .as_ref()
            .map_or_else(|| innermost(batch.column(0), self.depth), |program| program.evaluate(&batch))
    }
}
