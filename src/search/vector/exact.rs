//! Exact search: measures every eligible row, for all queries in one pass. Multivectors go a query at a time.

use std::ops::Range;
use std::sync::Mutex;

use arrow_array::Array;

use super::column::VectorVisitor;
use super::plan::VectorPlan;
use crate::base::{Result, locked};
use crate::bitset::RowSet;
use crate::index::vector::{Nearest, NearestEach, NearestMultivectors};
use crate::runtime::costs;
use crate::table::Fragment;

enum VectorPiece<'a> {
    Offsets(&'a Fragment, Range<u64>),
    Ids(Vec<u64>),
}

impl VectorPlan<'_> {
    /// The nearest to each of `queries` among the live rows with ids in `ranges`.
    pub fn exact_in(&self, ranges: &[Range<u64>], queries: &[f32]) -> Result<Vec<Nearest>> {
        let fragments = &self.snapshot().fragments;
        let step = self.column.piece_rows();
        let mut stretches = Vec::new();
        for ids in ranges {
            for fragment in &fragments[fragments.overlapping(ids.clone())] {
                stretches.push((&**fragment, fragment.row_map(self.control())?.offsets_within(ids.clone())));
            }
        }
        let rows = stretches.iter().map(|(_, offsets)| offsets.end - offsets.start).sum();
        let pieces = stretches.into_iter().flat_map(|(fragment, offsets)| {
            let starts = offsets.clone().step_by(step);
            starts
                .map(move |start| VectorPiece::Offsets(fragment, start..offsets.end.min(start + step as u64)))
        });
        self.exact(pieces, rows, queries, &self.no_hits())
    }

    /// The nearest to each of `queries` among `rows`.
    pub fn exact_among(&self, rows: &RowSet, queries: &[f32]) -> Result<Vec<Nearest>> {
        self.exact_from(&self.no_hits(), rows, queries)
    }

    /// The same, for as many rows, and within such a bound, as the empty `start` has.
    pub fn exact_from(&self, start: &Nearest, rows: &RowSet, queries: &[f32]) -> Result<Vec<Nearest>> {
        let mut ids = rows.iter();
        let step = self.column.piece_rows();
        let pieces = std::iter::repeat_with(|| ids.by_ref().take(step).collect::<Vec<_>>());
        self.exact(pieces.take_while(|ids| !ids.is_empty()).map(VectorPiece::Ids), rows.len(), queries, start)
    }

    /// About how long the exact search of `rows` takes on one thread. Rows in long runs are quicker to read
    /// than scattered ones.
    pub fn exact_nanos(&self, rows: u64, is_scattered: bool, queries: usize) -> f32 {
        let dimension = self.column.row_floats;
        let mut reading =
            if is_scattered { self.column.nanos_per_row() } else { costs::streamed_vector(dimension) };
        if self.snapshot().store.is_remote() {
            reading += (dimension * size_of::<f32>()) as f32 * costs::REMOTE_BYTE as f32;
        }
        rows as f32 * (reading + queries as f32 * costs::measured_vector(dimension))
    }

    fn exact<'p>(
        &self,
        pieces: impl Iterator<Item = VectorPiece<'p>> + Send,
        rows: u64,
        queries: &[f32],
        start: &Nearest,
    ) -> Result<Vec<Nearest>> {
        let context = self.snapshot().store.context();
        let dimension = self.search.queries.dimension();
        let count = queries.len() / dimension;
        let is_multi = self.search.queries.is_multi();
        if rows == 0 {
            return Ok(vec![start.clone(); if is_multi { 1 } else { count }]);
        }
        let _timer = self.control().phase("exact search");
        let pieces = Mutex::new(pieces);
        let next_piece = || locked(&pieces).next();
        let read = |mut measure: &mut dyn VectorVisitor| {
            std::iter::from_fn(next_piece).try_for_each(|piece| match piece {
                VectorPiece::Offsets(fragment, offsets) => {
                    self.column.read_range(fragment, offsets, &mut measure)
                }
                VectorPiece::Ids(ids) => self.column.read_ids(&ids, &mut measure),
            })
        };
        let work = |_| {
            if is_multi {
                let mut found = NearestMultivectors::new(self.metric, queries, dimension, start.clone());
                read(&mut |ids: &[u64], array: &dyn Array| found.measure_array(ids, array))?;
                return Ok(vec![found.nearest]);
            }
            let mut nearest = NearestEach::new(self.metric, queries, dimension, start);
            read(&mut |ids: &[u64], array: &dyn Array| nearest.measure_array(ids, array))?;
            Ok(nearest.each)
        };
        let workers = ((self.exact_nanos(rows, true, count) / costs::PARALLEL_SEARCH) as usize)
            .clamp(1, context.threads());
        let merge = |mut all: Vec<Nearest>, more: Vec<Nearest>| {
            all.iter_mut().zip(more).for_each(|(all, more)| all.absorb(more));
            all
        };
        Ok(context.map(0..workers, work)?.into_iter().reduce(merge).unwrap_or_default())
    }
}
