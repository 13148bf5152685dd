//! One column of a version, as indexes and searches see it.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::Projection;
use crate::base::{ColumnPath, Control, ROW_ID, Result};
use crate::index::{Column, ColumnBatches};
use crate::table::Snapshot;

struct TableColumn {
    snapshot: Arc<Snapshot>,
    /// The values, then the row ids.
    projection: Arc<Projection>,
    /// How many structs lie above the values.
    depth: usize,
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
        let found = path.resolve(&self.schema)?;
        Ok(TableColumn {
            snapshot: self.clone(),
            projection: self.project(Some(&[path.clone(), ROW_ID.into()]))?,
            depth: found.children.len(),
            data_type: found.field.data_type().clone(),
            rows: self.fragments.count(ids.clone(), control)?,
            ids,
            control: control.clone(),
        })
    }
}

/// The values reached through the struct fields at `children`, null where any of those structs is.
pub(in crate::table) fn descend(
    column: &ArrayRef,
    children: impl IntoIterator<Item = usize>,
) -> Result<ArrayRef> {
    children.into_iter().try_fold(column.clone(), |parent, child| {
        let child = parent.as_struct().column(child);
        Ok(match parent.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                arrow_select::nullif::nullif(child, &arrow_array::BooleanArray::new(!nulls.inner(), None))?
            }
            None => child.clone(),
        })
    })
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
        let depth = self.depth;
        Box::new(self.snapshot.stream(self.projection.clone(), ids, None, &self.control).map(move |batch| {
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
        innermost(self.snapshot.take_ids(&self.projection, ids, &self.control)?.column(0), self.depth)
    }
}
