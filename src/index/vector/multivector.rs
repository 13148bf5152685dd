//! Rows that hold a list of vectors, scored by late interaction: the sum, over the query's vectors, of the least
//! distance to one of the row's (Khattab and Zaharia, "ColBERT", SIGIR 2020).

use std::ops::Range;

use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_schema::DataType;

use super::nearest::{Screen, ScreenLine};
use super::vectors::{is_binary, lists};
use super::{Metric, Nearest, Neighbor, Vectors};
use crate::base::{Error, Extension, Result};
use crate::filter::list_item;
use crate::index::{Column, ColumnBatches};
use crate::kernel::vector::LANES;
use crate::kernel::vector::panels::{PanelLine, Panels};
use crate::kernel::vectorized;

/// The type of the vectors in each row, if a column of `data_type` holds lists of them.
pub(crate) fn vector_type(data_type: &DataType) -> Option<&DataType> {
    let item =
        list_item(data_type).filter(|item| Extension::of(item) != Some(Extension::BFloat16))?.data_type();
    (list_item(item).is_some() || is_binary(item)).then_some(item)
}

/// The vectors of all rows of `array`, and beside each the one of `ids` that is its row's.
pub(crate) fn flatten(array: &dyn Array, ids: &[u64]) -> Result<(Vec<u64>, ArrayRef)> {
    let (items, range_of) = lists(array);
    let mut owners = Vec::with_capacity(items.len());
    let mut places = Vec::with_capacity(items.len());
    for (row, &id) in ids.iter().enumerate().filter(|&(row, _)| array.is_valid(row)) {
        places.extend(range_of(row).map(|place| place as u64));
        owners.resize(places.len(), id);
    }
    if places.is_sorted_by(|a, b| a + 1 == *b) {
        return Ok((owners, items.slice(places.first().map_or(0, |&first| first as usize), places.len())));
    }
    Ok((owners, arrow_select::take::take(items, &UInt64Array::from(places), None)?))
}

/// A column of multivectors as an index sees it: each vector is a row, under the id of its own.
pub(crate) struct Flattened<'a> {
    column: &'a dyn Column,
    data_type: &'a DataType,
    vectors_per_row: f64,
}

impl<'a> Flattened<'a> {
    /// `None` if the column has one vector in each row.
    pub fn of(column: &'a dyn Column) -> Result<Option<Self>> {
        const SAMPLED_ROWS: usize = 64;
        let Some(data_type) = vector_type(column.data_type()) else { return Ok(None) };
        let mut flattened = Self { column, data_type, vectors_per_row: 1.0 };
        let vectors = flattened.sample(SAMPLED_ROWS)?.len().max(1);
        flattened.vectors_per_row = vectors as f64 / column.rows().clamp(1, SAMPLED_ROWS as u64) as f64;
        Ok(Some(flattened))
    }
}

impl Column for Flattened<'_> {
    fn data_type(&self) -> &DataType {
        self.data_type
    }

    fn ids(&self) -> Range<u64> {
        self.column.ids()
    }

    /// An estimate.
    fn rows(&self) -> u64 {
        (self.column.rows() as f64 * self.vectors_per_row) as u64
    }

    fn scan_ids(&self, ids: Range<u64>) -> ColumnBatches {
        Box::new(self.column.scan_ids(ids).map(|batch| {
            let (ids, array) = batch?;
            flatten(&array, &ids).map(|(owners, vectors)| (owners.into(), vectors))
        }))
    }

    fn sample(&self, count: usize) -> Result<ArrayRef> {
        let rows = self.column.sample((count as f64 / self.vectors_per_row).ceil() as usize)?;
        Ok(flatten(&rows, &vec![0; rows.len()])?.1)
    }

    fn has(&self, id: u64) -> Result<bool> {
        self.column.has(id)
    }

    fn take(&self, _: &[u64]) -> Result<ArrayRef> {
        Err(Error::unsupported("the vectors of a multivector have no ids of their own"))
    }
}

/// The best rows so far for one query of several vectors.
pub(crate) struct NearestMultivectors<'a> {
    metric: Metric,
    dimension: usize,
    query: &'a [f32],
    panels: Panels,
    /// Those of each panel's vectors.
    screens: Vec<ScreenLine>,
    /// For each vector of the row in hand, a line for each panel: lower bounds on their scores.
    bounds: Vec<PanelLine>,
    /// The least of those, over the row.
    least: Vec<PanelLine>,
    pub nearest: Nearest,
}

impl<'a> NearestMultivectors<'a> {
    pub fn new(metric: Metric, query: &'a [f32], dimension: usize, nearest: Nearest) -> Self {
        let screens =
            query.chunks(LANES * dimension).map(|panel| ScreenLine::of(metric, panel, dimension)).collect();
        let panels = Panels::new(query, dimension);
        let least = vec![[0.0; LANES]; panels.count()];
        Self { metric, dimension, query, panels, screens, bounds: Vec::new(), least, nearest }
    }

    /// Considers the rows of `array`, whose ids are `ids`. Dot products bound all their distances from below,
    /// and only the pairs that may be the nearest are measured.
    pub fn measure_array(&mut self, ids: &[u64], array: &dyn Array) -> Result<()> {
        let (owners, items) = flatten(array, ids)?;
        let vectors = Vectors::read(&items, self.dimension, self.metric)?;
        let count = self.query.len() / self.dimension;
        // A score is its distance less one offset, and each of the query's vectors has its own.
        let offsets = self.metric.offset() * (count - 1) as f64;
        let mut rest = &vectors.values[..];
        for own in vectors.ids(&owners).chunk_by(|a, b| a == b) {
            let row;
            (row, rest) = rest.split_at(own.len() * self.dimension);
            self.bound(row);
            let least = self.least.as_flattened()[..count].iter().map(|&least| f64::from(least));
            if least.sum::<f64>() + offsets <= self.nearest.bound {
                let score = (0..count).map(|number| self.least_score(number, row)).sum::<f64>() + offsets;
                self.nearest.extend([Neighbor { id: own[0], score }]);
            }
        }
        Ok(())
    }

    /// Sets the bounds for the vectors of `row`, and the least of them.
    fn bound(&mut self, row: &[f32]) {
        let Self { metric, dimension, panels, screens, bounds, least, .. } = self;
        bounds.resize(row.len() / *dimension * panels.count(), [0.0; LANES]);
        panels.products(row, bounds);
        least.fill([f32::INFINITY; LANES]);
        vectorized(
            #[inline(always)]
            || {
                for (vector, bounds) in row.chunks_exact(*dimension).zip(bounds.chunks_exact_mut(least.len()))
                {
                    let screen = Screen::of(*metric, vector);
                    for ((bounds, least), others) in bounds.iter_mut().zip(&mut *least).zip(&*screens) {
                        others.bound(screen, bounds, least);
                    }
                }
            },
        );
    }

    /// The score of the query's vector of this `number` with the nearest in `row`, which has been bounded.
    fn least_score(&self, number: usize, row: &[f32]) -> f64 {
        let Self { metric, dimension, .. } = *self;
        let vector = &self.query[number * dimension..][..dimension];
        let bounds = || self.bounds.as_flattened()[number..].iter().step_by(LANES * self.least.len());
        let lowest = self.least.as_flattened()[number];
        let likeliest = bounds().position(|&bound| bound == lowest).unwrap_or(0);
        let score = |at: usize| {
            let score = metric.score(vector, &row[at * dimension..][..dimension]);
            if score.is_finite() { score } else { f64::INFINITY }
        };
        let mut best = score(likeliest);
        for (at, &bound) in bounds().enumerate() {
            if f64::from(bound) < best && at != likeliest {
                best = best.min(score(at));
            }
        }
        best
    }
}
