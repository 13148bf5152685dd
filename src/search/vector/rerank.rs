//! Measures the rows that an index names, from the table.

use arrow_array::Array;

use super::plan::VectorPlan;
use crate::base::Result;
use crate::index::ivf_pq::StoredVectors;
use crate::index::vector::{Neighbor, Vectors};
use crate::runtime::costs;

/// The rows that a remote store fetches side by side.
const ROWS_PER_ROUND_TRIP: usize = 64;

impl StoredVectors for VectorPlan<'_> {
    fn measure(&self, wanted: &[(u64, usize)], queries: &[&[f32]]) -> Result<Vec<(usize, Neighbor)>> {
        let snapshot = self.snapshot();
        let step = self.column.piece_rows();
        let is_remote = snapshot.store.is_remote();
        let is_short = self.search.queries.len() > 1
            || wanted.len() as f32 * self.nanos_per_row() < costs::PARALLEL_SEARCH;
        let measure = |piece| self.measure_piece(piece, queries);
        if is_short && !is_remote && wanted.len() <= step {
            return measure(wanted);
        }
        let measured: Vec<_> = if is_short && !is_remote {
            wanted.chunks(step).map(measure).collect::<Result<_>>()?
        } else {
            // Each remote file is a round trip, so they are read side by side.
            let fragment_of = |id: u64| snapshot.fragments.overlapping(id..id.saturating_add(1)).start;
            let runs = wanted.chunk_by(|a, b| !is_remote || fragment_of(a.0) == fragment_of(b.0));
            snapshot.store.context().map(runs.flat_map(|run| run.chunks(step)), measure)?
        };
        Ok(measured.concat())
    }

    fn nanos_per_row(&self) -> f32 {
        self.column.nanos_per_row()
    }

    fn rows_per_read(&self) -> usize {
        match self.snapshot().store.is_remote() {
            true => ROWS_PER_ROUND_TRIP,
            false => (costs::READ_START / self.nanos_per_row()) as usize,
        }
    }
}

impl VectorPlan<'_> {
    fn measure_piece(&self, wanted: &[(u64, usize)], queries: &[&[f32]]) -> Result<Vec<(usize, Neighbor)>> {
        let ids: Vec<_> = wanted.iter().map(|&(id, _)| id).collect();
        let mut wanted = wanted.iter();
        let mut measured = Vec::with_capacity(ids.len());
        self.column.read_ids(&ids, &mut |ids: &[u64], array: &dyn Array| {
            let dimension = self.search.queries.dimension();
            let vectors = Vectors::read(array, dimension, self.metric)?;
            for (&id, vector) in vectors.ids(ids).iter().zip(vectors.values.chunks_exact(dimension)) {
                // Rows without a vector are passed over.
                if let Some(&(_, query)) = wanted.find(|wanted| wanted.0 == id) {
                    measured.push((query, Neighbor { id, score: self.metric.score(queries[query], vector) }));
                }
            }
            Ok(())
        })?;
        Ok(measured)
    }
}
