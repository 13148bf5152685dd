//! Vector search, through the public API.

#[path = "../common/mod.rs"]
mod common;

mod awkward;
mod cases;
mod columns;
mod damage;
mod graph;
mod inputs;
mod kinds;
mod measure;
mod recall;
mod segments;
mod tasks;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::Field;
use pilum::{Control, Counter, IvfPq, Metric, Profile, Search, Table};

use crate::common::{batch, ints, ints_of, table_of};

const METRICS: [Metric; 3] = [Metric::L2, Metric::Cosine, Metric::Dot];

type Vector = Vec<f32>;

/// Makes vectors like embeddings: overlapping clusters in a few dimensions, spread over many.
struct Embedder {
    rng: fastrand::Rng,
    centres: Vec<Vector>,
    axes: Vec<Vector>,
}

impl Embedder {
    const LATENT: usize = 10;

    fn new(seed: u64, dimension: usize) -> Self {
        let mut new = Self { rng: fastrand::Rng::with_seed(seed), centres: Vec::new(), axes: Vec::new() };
        new.centres = (0..20).map(|_| new.noise(Self::LATENT)).collect();
        new.axes = (0..dimension).map(|_| new.noise(Self::LATENT)).collect();
        new
    }

    /// About standard normal values.
    fn noise(&mut self, len: usize) -> Vector {
        (0..len).map(|_| (0..3).map(|_| self.rng.f32() * 2.0 - 1.0).sum()).collect()
    }

    fn vectors(&mut self, count: usize) -> Vec<Vector> {
        let vector = |_| {
            let (noise, centre) = (self.noise(Self::LATENT), &self.centres[self.rng.usize(..20)]);
            let along = |axis: &Vector| (0..Self::LATENT).map(|at| axis[at] * (centre[at] + noise[at])).sum();
            self.axes.iter().map(along).collect()
        };
        (0..count).map(vector).collect()
    }
}

fn fixed_lists(values: ArrayRef, dimension: usize) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Arc::new(FixedSizeListArray::new(item, dimension as i32, values, None))
}

fn column_of(vectors: &[Vector]) -> ArrayRef {
    fixed_lists(Arc::new(Float32Array::from(vectors.concat())), vectors[0].len())
}

/// Rows with an `id`, counting from `first`, and a `vector`.
fn rows(first: usize, vectors: ArrayRef) -> RecordBatch {
    batch([("id", ints((first..first + vectors.len()).map(|id| id as i64))), ("vector", vectors)])
}

fn indexed(vectors: &[Vector], options: IvfPq) -> Table {
    let mut table = table_of(&rows(0, column_of(vectors)));
    table.create_index("vector", options).unwrap();
    assert_eq!(table.indexes().unwrap()[0].unindexed_rows, 0);
    table
}

fn distance(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let (mut dot, mut a_square, mut b_square, mut apart) = (0.0, 0.0, 0.0, 0.0);
    for at in 0..a.len() {
        let (a, b) = (f64::from(a[at]), f64::from(b[at]));
        (dot, a_square, b_square, apart) =
            (dot + a * b, a_square + a * a, b_square + b * b, apart + (a - b) * (a - b));
    }
    match metric {
        Metric::L2 => apart,
        Metric::Cosine => 1.0 - dot / (a_square * b_square).sqrt(),
        Metric::Dot => 1.0 - dot,
        other => unreachable!("no test uses {other}"),
    }
}

/// The ids of the `k` nearest of the `vectors` that pass, by the plainest method.
fn naive(
    metric: Metric,
    vectors: &[Vector],
    query: &[f32],
    k: usize,
    passes: impl Fn(usize) -> bool,
) -> Vec<i64> {
    let passing = (0..vectors.len()).filter(|&id| passes(id));
    let mut all: Vec<_> = passing.map(|id| (distance(metric, query, &vectors[id]), id as i64)).collect();
    all.retain(|(distance, _)| distance.is_finite());
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all.into_iter().take(k).map(|(_, id)| id).collect()
}

/// Each row's `id` and `_distance`.
fn hits_of(found: &RecordBatch) -> Vec<(i64, f32)> {
    let distances = found["_distance"].as_primitive::<Float32Type>().values().iter().copied();
    ints_of(found, "id").into_iter().zip(distances).collect()
}

fn hits(search: Search) -> Vec<(i64, f32)> {
    hits_of(&search.columns(["id"]).run().unwrap())
}

fn ids(search: Search) -> Vec<i64> {
    hits(search).into_iter().map(|(id, _)| id).collect()
}

fn profile_of(search: Search) -> Profile {
    let profile = Profile::new();
    search.control(Control::new().profile(&profile)).run().unwrap();
    profile
}

/// The mean share of each query's exact result that `search` finds. Fails unless it uses the index.
fn recall_of(queries: &[Vector], search: impl Fn(&Vector) -> Search) -> f32 {
    assert!(profile_of(search(&queries[0])).count(Counter::Partitions) > 0, "the index was not used");
    let share = |query| {
        let (found, wanted) = (ids(search(query)), ids(search(query).recall(1.0)));
        assert_eq!(found.len(), wanted.len());
        let wanted: std::collections::HashSet<_> = wanted.into_iter().collect();
        found.iter().filter(|id| wanted.contains(id)).count() as f32 / found.len() as f32
    };
    queries.iter().map(share).sum::<f32>() / queries.len() as f32
}

#[track_caller]
fn assert_recall(found: f32, target: f32, case: impl std::fmt::Debug) {
    assert!(found >= target - 0.01, "{case:?}: asked for a recall of {target}, got {found}");
}
