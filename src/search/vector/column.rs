//! Reads a table's stored vectors, in pieces that stay in the processor's cache.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::Array;

use super::Queries;
use crate::base::{ColumnPath, Control, Counter, Error, Result};
use crate::file::Rows;
use crate::index::vector::Metric;
use crate::runtime::costs;
use crate::table::{Fragment, Projection, Snapshot, innermost, project};

/// The vectors in one piece. A remote store is quickest with few, large batches.
const LOCAL_PIECE_BYTES: usize = 256 << 10;
const REMOTE_PIECE_BYTES: usize = 8 << 20;

/// Takes some row ids and their values.
pub(super) trait VectorVisitor: FnMut(&[u64], &dyn Array) -> Result<()> {}
impl<F: FnMut(&[u64], &dyn Array) -> Result<()>> VectorVisitor for F {}

pub(super) struct VectorColumn<'a> {
    snapshot: &'a Snapshot,
    path: &'a ColumnPath,
    projection: Arc<Projection>,
    /// About how many floats take the room of one row's value.
    pub row_floats: usize,
    control: &'a Control,
}

impl<'a> VectorColumn<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        path: &'a ColumnPath,
        queries: &Queries,
        metric: Metric,
        control: &'a Control,
    ) -> Result<Self> {
        let projection = project(snapshot, Some(std::slice::from_ref(path)))?;
        let mut row_floats = queries.dimension().div_ceil(if metric == Metric::Hamming { 32 } else { 1 });
        if queries.is_multi()
            && let Some(largest) = snapshot.fragments.iter().max_by_key(|fragment| fragment.rows())
        {
            let bytes = projection.decoded_bytes(largest, 0..largest.rows(), control)?;
            row_floats = row_floats.max((bytes / largest.rows().max(1)) as usize / size_of::<f32>());
        }
        Ok(Self { snapshot, path, projection, row_floats, control })
    }

    /// How many rows to read at a time.
    pub fn piece_rows(&self) -> usize {
        let bytes = if self.snapshot.store.is_remote() { REMOTE_PIECE_BYTES } else { LOCAL_PIECE_BYTES };
        (bytes / size_of::<f32>() / self.row_floats).clamp(4, 1 << 14)
    }

    /// About how long reading and measuring one chosen row takes.
    pub fn nanos_per_row(&self) -> f32 {
        costs::chosen_vector(self.row_floats)
    }

    /// Reads the live rows at `offsets` of `fragment`.
    pub fn read_range(
        &self,
        fragment: &Fragment,
        offsets: Range<u64>,
        visit: &mut impl VectorVisitor,
    ) -> Result<()> {
        let rows = fragment.row_map(self.control)?;
        if rows.live_count(offsets.clone()) == offsets.end - offsets.start {
            return self.read(fragment, Rows::Range(offsets.clone()), &rows.ids_at(offsets), visit);
        }
        let live = rows.live_offsets(offsets);
        self.read(fragment, Rows::At(&live), &rows.ids_of(&live), visit)
    }

    /// Reads live rows by id. Each run of ids in one fragment is one read.
    pub fn read_ids(&self, mut ids: &[u64], visit: &mut impl VectorVisitor) -> Result<()> {
        let fragments = &self.snapshot.fragments;
        let missing =
            |id| Error::corrupt(format!("an index names row {id}, which is not in the table; rebuild it"));
        let mut offsets = Vec::with_capacity(ids.len());
        while let Some(&first) = ids.first() {
            let fragment = &fragments[fragments.find(first, self.control)?.ok_or_else(|| missing(first))?.0];
            let rows = fragment.row_map(self.control)?;
            let span = fragment.span();
            offsets.clear();
            for &id in ids.iter().take_while(|id| span.contains(id)) {
                offsets.push(rows.offset_of(id).ok_or_else(|| missing(id))?);
            }
            let (run, rest) = ids.split_at(offsets.len());
            self.read(fragment, Rows::At(&offsets), run, visit)?;
            ids = rest;
        }
        Ok(())
    }

    fn read(
        &self,
        fragment: &Fragment,
        rows: Rows,
        ids: &[u64],
        visit: &mut impl VectorVisitor,
    ) -> Result<()> {
        self.control.check()?;
        self.control.count(Counter::Reranked, ids.len() as u64);
        let batch = self.projection.read(fragment, rows, self.control)?;
        let array = innermost(batch.column(0), self.path.names().len() - 1)?;
        visit(ids, &array).map_err(|error| error.at(self.path))
    }
}
