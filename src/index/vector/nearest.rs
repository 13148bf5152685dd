//! Keeps the rows nearest to each of some queries, by their true distances.

use std::cmp::Ordering;

use arrow_array::Array;

use super::{Metric, Vectors};
use crate::base::Result;
use crate::index::hits::{Best, Scored};
use crate::kernel::vector::panels::PanelLine;
use crate::kernel::vector::{distance, least};
use crate::kernel::vectorized;

/// From this many queries, one matrix product rules out most pairs faster than measuring each.
const SCREENED_QUERIES: usize = 8;
/// The queries, and the rows, in one matrix product.
const TILE: usize = 256;

/// A row and its exact score.
#[derive(Clone, Copy)]
pub(crate) struct Neighbor {
    pub id: u64,
    pub score: f64,
}

impl Neighbor {
    /// The share of the `truth`, nearest first, that has been `found`. A row that ties with its last counts.
    pub fn recall(found: &[Self], truth: &[Self]) -> f32 {
        let Some(last) = truth.last() else { return 1.0 };
        found.iter().filter(|row| row.score <= last.score).count() as f32 / truth.len() as f32
    }
}

impl Scored for Neighbor {
    #[inline]
    fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    fn compare_scores(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score)
    }
}

/// A vector's share of a lower bound on its scores, which allows for rounding:
/// `a.offset + b.offset - (dot(a, b) + a.slack * b.slack) * a.factor * b.factor`.
#[derive(Clone, Copy)]
pub(super) struct Screen {
    offset: f32,
    slack: f32,
    factor: f32,
}

impl Screen {
    #[inline]
    pub fn of(metric: Metric, vector: &[f32]) -> Self {
        let square = distance::square(vector);
        let error = (vector.len() + 16) as f32 * f32::EPSILON;
        let (offset, slack, factor) = match metric {
            _ if !distance::is_safe_square(square) => (f32::NEG_INFINITY, 0.0, 0.0),
            Metric::L2 | Metric::Hamming => (square * (1.0 - error), 0.0, std::f32::consts::SQRT_2),
            Metric::Cosine => (0.5 - error, 0.0, square.sqrt().recip()),
            Metric::Dot => (0.0, (2.0 * error * square).sqrt(), 1.0),
        };
        Self { offset, slack, factor }
    }

    /// The lower bound on the score of its vector with the `other`'s, given their dot `product`.
    #[inline(always)]
    fn bound_with(self, other: Self, product: f32) -> f32 {
        let product = (product + self.slack * other.slack) * self.factor * other.factor;
        (self.offset + other.offset - product).max(f32::MIN)
    }

    /// Turns the dot `products` of its vector with some `rows` into lower bounds on their scores.
    #[inline(always)]
    fn bound(self, rows: &Screens, products: &mut [f32]) {
        let rows = rows.offsets.iter().zip(&rows.slacks).zip(&rows.factors);
        for (bound, ((&offset, &slack), &factor)) in products.iter_mut().zip(rows) {
            *bound = self.bound_with(Self { offset, slack, factor }, *bound);
        }
    }
}

/// The [`Screen`] of each vector of one panel, by field.
#[derive(Default)]
pub(super) struct ScreenLine {
    offsets: PanelLine,
    slacks: PanelLine,
    factors: PanelLine,
}

impl ScreenLine {
    pub fn of(metric: Metric, vectors: &[f32], dimension: usize) -> Self {
        let mut line = Self::default();
        for (lane, vector) in vectors.chunks_exact(dimension).enumerate() {
            let Screen { offset, slack, factor } = Screen::of(metric, vector);
            (line.offsets[lane], line.slacks[lane], line.factors[lane]) = (offset, slack, factor);
        }
        line
    }

    /// Turns the dot `products` of its vectors with the `other`'s into lower bounds, and lowers `least` to them.
    #[inline(always)]
    pub fn bound(&self, other: Screen, products: &mut PanelLine, least: &mut PanelLine) {
        let mut bounds = *products;
        let mut lowered = *least;
        for lane in 0..bounds.len() {
            let own =
                Screen { offset: self.offsets[lane], slack: self.slacks[lane], factor: self.factors[lane] };
            bounds[lane] = own.bound_with(other, bounds[lane]);
            lowered[lane] = if bounds[lane] < lowered[lane] { bounds[lane] } else { lowered[lane] };
        }
        (*products, *least) = (bounds, lowered);
    }
}

/// The [`Screen`] of each of some rows, by field.
struct Screens {
    offsets: Vec<f32>,
    slacks: Vec<f32>,
    factors: Vec<f32>,
}

impl Screens {
    fn of(metric: Metric, rows: &[f32], dimension: usize) -> Self {
        let terms = rows.chunks_exact(dimension).map(|row| Screen::of(metric, row));
        let (offsets, slacks, factors) = terms.map(|row| (row.offset, row.slack, row.factor)).collect();
        Self { offsets, slacks, factors }
    }
}

/// The best rows so far for one query.
#[derive(Clone)]
pub(crate) struct Nearest {
    k: usize,
    /// No farther row can be among them.
    pub(super) bound: f64,
    hits: Vec<Neighbor>,
}

impl Nearest {
    pub fn new(k: usize, greatest_score: f64) -> Self {
        Self { k, bound: greatest_score.min(f64::MAX), hits: Vec::new() }
    }

    /// Considers rows whose distances are known.
    pub fn extend(&mut self, hits: impl IntoIterator<Item = Neighbor>) {
        for hit in hits {
            if (f64::MIN..=self.bound).contains(&hit.score) {
                self.hits.push(hit);
                if self.hits.len() / 2 >= self.k.max(16) {
                    self.tighten();
                }
            }
        }
    }

    /// Considers the rows that `other` has kept.
    pub fn absorb(&mut self, other: Self) {
        self.extend(other.hits);
    }

    /// Whether it has k rows as near as any can be, which those from `id` on could only tie with, and lose to.
    fn is_settled(&mut self, metric: Metric, id: u64) -> bool {
        self.bound <= metric.least_score() && {
            let k = self.k;
            let (hits, _) = self.tighten();
            hits.len() == k && hits.iter().all(|hit| hit.id < id && hit.score == metric.least_score())
        }
    }

    /// Considers the vectors `rows`, whose ids are `ids`.
    fn measure(&mut self, metric: Metric, query: &[f32], ids: &[u64], rows: &[f32]) {
        let mut distances = [0.0; 64];
        for (ids, rows) in ids.chunks(distances.len()).zip(rows.chunks(distances.len() * query.len())) {
            metric.scores(query, rows, &mut distances);
            self.extend(ids.iter().zip(distances).map(|(&id, score)| Neighbor { id, score }));
        }
    }

    /// Drops all but the best k. Returns them, in no order, and the distance that another must beat.
    pub fn tighten(&mut self) -> (&[Neighbor], f64) {
        Best::Lowest.select(&mut self.hits, self.k);
        if let Some(worst) = self.hits.last().filter(|_| self.hits.len() == self.k) {
            self.bound = worst.score;
        }
        (&self.hits, self.bound)
    }

    /// The best k, nearest first.
    pub fn finish(self) -> Vec<Neighbor> {
        Best::Lowest.top(self.hits, self.k)
    }
}

/// [`Nearest`] for each of a matrix of queries, which share one pass over the rows.
#[derive(Clone)]
pub(crate) struct NearestEach<'a> {
    metric: Metric,
    dimension: usize,
    queries: &'a [f32],
    /// For the Hamming distance, the queries' bits in bytes.
    packed: Vec<u8>,
    /// Empty where there are too few queries to screen.
    screen_terms: Vec<Screen>,
    pub each: Vec<Nearest>,
}

impl<'a> NearestEach<'a> {
    pub fn new(metric: Metric, queries: &'a [f32], dimension: usize, start: &Nearest) -> Self {
        let each = vec![start.clone(); queries.len() / dimension];
        let screened = queries.chunks_exact(dimension).filter(|_| each.len() >= SCREENED_QUERIES);
        let screen_terms = screened.map(|query| Screen::of(metric, query)).collect();
        let bytes = queries.as_chunks::<8>().0.iter().filter(|_| metric == Metric::Hamming);
        let packed = bytes.map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | bit as u8)).collect();
        Self { metric, dimension, queries, packed, screen_terms, each }
    }

    /// Considers the rows of `array`, whose ids are `ids`.
    pub fn measure_array(&mut self, ids: &[u64], array: &dyn Array) -> Result<()> {
        if self.metric != Metric::Hamming {
            let vectors = Vectors::read(array, self.dimension, self.metric)?;
            self.measure(&vectors.ids(ids), &vectors.values);
            return Ok(());
        }
        let vectors = Vectors::read_packed(array, self.dimension)?;
        let ids = vectors.ids(ids);
        let len = self.dimension / 8;
        let mut distances = vec![0.0; ids.len().min(4 * TILE)];
        let mut near = Vec::new();
        for (ids, rows) in ids.chunks(4 * TILE).zip(vectors.values.chunks(4 * TILE * len)) {
            let distances = &mut distances[..ids.len()];
            for (nearest, query) in self.each.iter_mut().zip(self.packed.chunks_exact(len)) {
                distance::hamming(query, rows, distances);
                least::within(distances, nearest.bound.min(f32::MAX.into()) as f32, &mut near);
                let rows = near.drain(..).map(|row| row as usize);
                nearest.extend(rows.map(|row| Neighbor { id: ids[row], score: distances[row].into() }));
            }
        }
        Ok(())
    }

    /// Considers the vectors `rows`, whose ids are `ids`.
    pub fn measure(&mut self, ids: &[u64], rows: &[f32]) {
        if self.screen_terms.is_empty() {
            for (nearest, query) in self.each.iter_mut().zip(self.queries.chunks_exact(self.dimension)) {
                nearest.measure(self.metric, query, ids, rows);
            }
            return;
        }
        let mut products = vec![0.0; self.each.len().min(TILE) * ids.len().min(TILE)];
        for (ids, rows) in ids.chunks(TILE).zip(rows.chunks(TILE * self.dimension)) {
            self.screen(ids, rows, &mut products);
        }
    }

    fn screen(&mut self, ids: &[u64], rows: &[f32], products: &mut [f32]) {
        let metric = self.metric;
        let dimension = self.dimension;
        let screens = Screens::of(metric, rows, dimension);
        let first_id = ids.iter().copied().min().unwrap_or_default();
        let mut near = Vec::new();
        let tiles = self.queries.chunks(TILE * dimension).zip(self.screen_terms.chunks(TILE));
        for ((queries, terms), each) in tiles.zip(self.each.chunks_mut(TILE)) {
            let products = &mut products[..each.len() * ids.len()];
            distance::products(queries, rows, dimension, products);
            let queries =
                queries.chunks_exact(dimension).zip(terms).zip(products.chunks_exact_mut(ids.len()));
            for (((query, screen), bounds), nearest) in queries.zip(each) {
                // Every copy of the query would pass the screen.
                if nearest.is_settled(metric, first_id) {
                    continue;
                }
                vectorized(
                    #[inline(always)]
                    || screen.bound(&screens, bounds),
                );
                least::within(bounds, (nearest.bound as f32).next_up(), &mut near);
                for row in near.drain(..).map(|row| row as usize) {
                    let score = metric.score(query, &rows[row * dimension..][..dimension]);
                    nearest.extend([Neighbor { id: ids[row], score }]);
                }
            }
        }
    }
}
