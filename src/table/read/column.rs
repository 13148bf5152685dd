//! One column of a version, as indexes and searches see it.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::Projection;
use crate::base::{ColumnPath, Control, ROW_ID, Result, flattened};
use crate::filter::{Expr, Program, descend};
use crate::index::{Column, ColumnBatches};
use crate::layout::nesting::combine::in_parts;
use crate::table::Snapshot;
use crate::table::writer::batch_bytes;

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

impl Snapshot {
    /// The live rows of the column at `path` whose ids lie in `ids`.
    pub(crate) fn column(
        self: &Arc<Self>,
        path: &ColumnPath,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<impl Column + use<>> {
        self.stored_column(path, ids, control)
    }

    /// The same for a column or an expression.
    pub(crate) fn values(
        self: &Arc<Self>,
        subject: &Expr,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<impl Column + use<>> {
        if let Some(path) = subject.as_column() {
            return self.stored_column(path, ids, control);
        }
        let program = self.program(subject)?;
        Ok(TableColumn {
            snapshot: self.clone(),
            projection: self.project(Some(&[program.inputs(), &[ROW_ID.into()]].concat()))?,
            depth: 0,
            data_type: program.data_type().clone(),
            program: Some(Arc::new(program)),
            rows: self.fragments.count(ids.clone(), control)?,
            ids,
            control: control.clone(),
        })
    }

    fn stored_column(
        self: &Arc<Self>,
        path: &ColumnPath,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<TableColumn> {
        let found = path.resolve(&self.schema)?;
        Ok(TableColumn {
            snapshot: self.clone(),
            projection: self.project(Some(&[path.clone(), ROW_ID.into()]))?,
            depth: found.children.len(),
            program: None,
            data_type: found.field.data_type().clone(),
            rows: self.fragments.count(ids.clone(), control)?,
            ids,
            control: control.clone(),
        })
    }
}

/// The values below `depth` structs of one field each.
pub(crate) fn innermost(column: &ArrayRef, depth: usize) -> Result<ArrayRef> {
    descend(column, std::iter::repeat_n(0, depth))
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
        let mut batches = self.snapshot.stream(self.projection.clone(), ids, None, &self.control);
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
        let batch = self.snapshot.take_ids(&self.projection, ids, &self.control)?;
        self.program
            .as_ref()
            .map_or_else(|| innermost(batch.column(0), self.depth), |program| program.evaluate(&batch))
    }
}
