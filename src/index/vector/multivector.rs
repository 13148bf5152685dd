//! Rows that hold a list of vectors, scored by late interaction: the sum, over the query's vectors, of the least
//! distance to one of the row's (Khattab and Zaharia, "ColBERT", SIGIR 2020).

use std::ops::Range;

use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_schema::DataType;

use super::nearest::{Screen, Screens};
use super::vectors::{is_binary, lists};
use super::{Metric, Nearest, Neighbor, Vectors};
use crate::base::{Error, Extension, Result};
use crate::filter::list_item;
use crate::index::{Column, ColumnBatches};
use crate::kernel::vector::distance;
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
    screens: Vec<Screen>,
    products: Vec<f32>,
    pub nearest: Nearest,
}

impl<'a> NearestMultivectors<'a> {
    pub fn new(metric: Metric, query: &'a [f32], dimension: usize, nearest: Nearest) -> Self {
        let screens = query.chunks_exact(dimension).map(|vector| Screen::of(metric, vector)).collect();
        Self { metric, dimension, query, screens, products: Vec::new(), nearest }
    }

    /// Considers the rows of `array`, whose ids are `ids`. One matrix product bounds all their distances from below,
    /// and only the pairs that may be the nearest are measured.
    pub fn measure_array(&mut self, ids: &[u64], array: &dyn Array) -> Result<()> {
        let Self { metric, dimension, query, .. } = *self;
        let (owners, items) = flatten(array, ids)?;
        let vectors = Vectors::read(&items, dimension, metric)?;
        let owners = vectors.ids(&owners);
        if owners.is_empty() {
            return Ok(());
        }
        let bounds = &mut self.products;
        bounds.resize(self.screens.len() * owners.len(), 0.0);
        distance::products(query, &vectors.values, dimension, bounds);
        let rows = Screens::of(metric, &vectors.values, dimension);
        vectorized(
            #[inline(always)]
            || {
                self.screens
                    .iter()
                    .zip(bounds.chunks_exact_mut(owners.len()))
                    .for_each(|(screen, bounds)| screen.bound(&rows, bounds))
            },
        );
        // A score is its distance less one offset, and each of the query's vectors has its own.
        let offsets = metric.offset() * (self.screens.len() - 1) as f64;
        let mut end = 0;
        for own in owners.chunk_by(|a, b| a == b) {
            let first = end;
            end += own.len();
            let each = || bounds.chunks_exact(owners.len()).map(|bounds| &bounds[first..end]);
            let least = |bounds: &[f32]| bounds.iter().fold(f32::INFINITY, |a, &b| if b < a { b } else { a });
            if each().map(|bounds| f64::from(least(bounds))).sum::<f64>() + offsets > self.nearest.bound {
                continue;
            }
            let nearest = |(vector, bounds): (&[f32], &[f32])| {
                let score = |at: usize| {
                    metric.score(vector, &vectors.values[(first + at) * dimension..][..dimension])
                };
                let lowest = least(bounds);
                let likeliest = bounds.iter().position(|&bound| bound == lowest).unwrap_or(0);
                let mut best = f64::INFINITY;
                for at in std::iter::once(likeliest).chain((0..bounds.len()).filter(|&at| at != likeliest)) {
                    if f64::from(bounds[at]) < best {
                        best = Some(score(at))
                            .filter(|score| score.is_finite())
                            .map_or(best, |score| score.min(best));
                    }
                }
                best
            };
            let score = query.chunks_exact(dimension).zip(each()).map(nearest).sum::<f64>() + offsets;
            self.nearest.extend([Neighbor { id: own[0], score }]);
        }
        Ok(())
    }
}
