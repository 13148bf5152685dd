//! The recall holds on data that is hard for a partitioned index. `benches/awkward_recall.py` has larger forms.

use pilum::{Queries, col};

use crate::common::stream;
use crate::*;

const ROWS: usize = 20_000;
const QUERIES: usize = 120;

/// Seeded shapes of data.
struct Shapes(fastrand::Rng);

impl Shapes {
    fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// By the Box-Muller transform.
    fn normal(&mut self) -> f32 {
        (-2.0 * (1.0 - self.0.f32()).ln()).sqrt() * (std::f32::consts::TAU * self.0.f32()).cos()
    }

    fn each(&mut self, count: usize, dimension: usize, value: impl Fn(&mut Self) -> f32) -> Vec<Vector> {
        (0..count).map(|_| (0..dimension).map(|_| value(self)).collect()).collect()
    }

    fn normals(&mut self, count: usize, dimension: usize) -> Vec<Vector> {
        self.each(count, dimension, Self::normal)
    }

    /// Rows about `centres`, with the `spread` of each centre's number.
    fn about(&mut self, centres: &[Vector], count: usize, spread: impl Fn(usize) -> f32) -> Vec<Vector> {
        let row = |_| {
            let number = self.0.usize(..centres.len());
            centres[number].iter().map(|value| value + spread(number) * self.normal()).collect()
        };
        (0..count).map(row).collect()
    }

    fn clusters(&mut self, count: usize, dimension: usize, clusters: usize, spread: f32) -> Vec<Vector> {
        let centres = self.normals(clusters, dimension);
        self.about(&centres, count, |_| spread)
    }
}

/// Changes each value, given its row's number.
fn changed(mut vectors: Vec<Vector>, change: impl Fn(usize, f32) -> f32) -> Vec<Vector> {
    for (row, vector) in vectors.iter_mut().enumerate() {
        vector.iter_mut().for_each(|value| *value = change(row, *value));
    }
    vectors
}

fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum::<f32>().sqrt()
}

struct Case {
    metric: Metric,
    vectors: Vec<Vector>,
    queries: Vec<Vector>,
    passes: Option<Vec<bool>>,
    /// The rows that the index is built on. The rest are appended.
    indexed: usize,
    goals: Vec<(usize, f32)>,
}

impl Case {
    fn new(metric: Metric, vectors: Vec<Vector>, queries: Vec<Vector>) -> Self {
        let goals = vec![(1, 0.95), (10, 0.95), (200, 0.99)];
        Self { metric, indexed: vectors.len(), vectors, queries, passes: None, goals }
    }

    /// The last rows are the queries.
    fn split(metric: Metric, mut vectors: Vec<Vector>) -> Self {
        let queries = vectors.split_off(vectors.len() - QUERIES);
        Self::new(metric, vectors, queries)
    }

    fn passing(self, passes: impl Fn(usize, &[f32]) -> bool) -> Self {
        let passes = self.vectors.iter().enumerate().map(|(row, vector)| passes(row, vector)).collect();
        Self { passes: Some(passes), ..self }
    }

    fn and(mut self, k: usize, target: f32) -> Self {
        self.goals.push((k, target));
        self
    }

    fn table(&self) -> Table {
        let passes = |row: usize| self.passes.as_ref().is_none_or(|passes| passes[row]).into();
        let all = batch([
            ("passes", ints((0..self.vectors.len()).map(passes))),
            ("vector", column_of(&self.vectors)),
        ]);
        let mut table = table_of(&all.slice(0, self.indexed));
        table.create_index("vector", IvfPq::new(self.metric)).unwrap();
        for start in (self.indexed..all.num_rows()).step_by(9000) {
            table.append(stream(&all.slice(start, 9000.min(all.num_rows() - start)))).unwrap();
        }
        table
    }

    /// Checks each goal. Returns the share of the eligible rows that a search for the top 10 reads.
    #[track_caller]
    fn check(&self) -> f32 {
        let table = self.table();
        let dimension = self.queries[0].len();
        let eligible = table.count(col("passes").eq(1)).unwrap() as f32;
        let mut read = f32::NAN;
        for &(k, target) in &self.goals {
            let queries = &self.queries[..self.queries.len().min(3 + 4000 / k)];
            let profile = Profile::new();
            let mut measure = (table.measure_recall("vector").k(k).recall(target))
                .queries(Queries::matrix(queries.concat(), dimension))
                .control(Control::new().profile(&profile));
            if self.passes.is_some() {
                measure = measure.filter(col("passes").eq(1));
            }
            assert_recall(measure.run().unwrap() as f32, target, k);
            if (k, target) == (10, 0.95) {
                // The truth takes one pass.
                read = (profile.count(Counter::Reranked) as f32 / eligible - 1.0) / queries.len() as f32;
            }
        }
        read
    }

    /// Also checks that the index does the work, and not a fall back to exact search.
    #[track_caller]
    fn check_indexed(&self) {
        let read = self.check();
        assert!(read < 0.3, "a search read {read} of the rows");
    }
}

#[test]
fn map_points_are_found_by_their_own_vectors() {
    let mut shapes = Shapes::new(1);
    let cities = changed(shapes.normals(10, 2), |_, value| 50.0 * value);
    let points = shapes.about(&cities, 2 * ROWS, |_| 0.1);
    let own = points[..QUERIES].to_vec();
    Case::new(Metric::L2, points, own).and(10, 0.8).and(1, 0.999).and(20_000, 0.95).check_indexed();
}

#[test]
fn tight_clusters() {
    let read = Case::split(Metric::L2, Shapes::new(2).clusters(ROWS, 8, 10, 0.003)).check();
    assert!(read < 0.05, "the codes do not tell a cluster's rows apart: a search read {read} of all");
}

#[test]
fn clusters_of_very_different_widths() {
    let mut shapes = Shapes::new(3);
    let centres = shapes.normals(12, 16);
    Case::split(Metric::L2, shapes.about(&centres, ROWS, |number| 0.4f32.powi(number as i32)))
        .check_indexed();
}

#[test]
fn a_feature_in_far_larger_units() {
    let mut vectors = Shapes::new(4).normals(ROWS, 20);
    vectors.iter_mut().enumerate().for_each(|(row, vector)| vector[0] = (row % 10) as f32 * 1e5);
    Case::split(Metric::L2, vectors).check_indexed();
}

#[test]
fn heavy_tails() {
    let vectors = Shapes::new(5).each(ROWS, 12, |shapes| shapes.normal() / shapes.normal());
    Case::split(Metric::L2, vectors.clone()).and(10, 0.8).and(10, 0.999).check_indexed();
    Case::split(Metric::Dot, vectors).check();
}

#[test]
fn strays_between_clusters() {
    let mut shapes = Shapes::new(6);
    let vectors = [shapes.clusters(ROWS, 10, 20, 0.05), shapes.normals(ROWS / 100 + QUERIES, 10)].concat();
    Case::split(Metric::L2, vectors).and(10, 0.8).and(10, 0.999).check();
}

#[test]
fn queries_in_the_hollow_of_a_sphere() {
    let mut shapes = Shapes::new(7);
    let vectors = shapes.normals(ROWS, 24);
    let factors: Vec<_> =
        vectors.iter().map(|vector| (1.0 - 0.02 * shapes.0.f32()) / length(vector)).collect();
    let queries = changed(shapes.normals(QUERIES, 24), |_, value| 0.02 * value);
    Case::new(Metric::L2, changed(vectors, |row, value| value * factors[row]), queries).check();
}

#[test]
fn bundles_of_nearly_parallel_vectors() {
    let vectors = Embedder::new(8, 48).vectors(ROWS);
    let vectors = changed(vectors, |row, value| value + if row % 2 == 0 { 600.0 } else { -600.0 });
    Case::split(Metric::Cosine, vectors).check_indexed();
}

#[test]
fn a_few_of_3072_dimensions_hold_most_of_the_length() {
    let mut vectors = Embedder::new(9, 3072).vectors(1500);
    vectors.iter_mut().enumerate().for_each(|(row, vector)| vector[row % 3] += 2000.0);
    Case { goals: vec![(10, 0.95)], ..Case::split(Metric::Cosine, vectors) }.check();
}

#[test]
fn dot_products_over_two_populations() {
    let mut shapes = Shapes::new(10);
    let far = changed(shapes.clusters(ROWS, 32, 50, 0.5), |_, value| value + 30.0);
    Case::split(Metric::Dot, [shapes.clusters(ROWS / 10, 32, 10, 0.5), far].concat()).check_indexed();
}

#[test]
fn dot_products_with_skewed_lengths() {
    let mut shapes = Shapes::new(11);
    let vectors =
        changed(shapes.normals(ROWS, 32), |row, value| (value + 1.0) * (row as f32 + 1.0).powf(-0.8));
    let case = Case::new(Metric::Dot, vectors, shapes.normals(QUERIES, 32));
    case.check_indexed();
    case.passing(|row, _| row > ROWS / 10).check();
}

#[test]
fn dot_products_that_the_shortest_rows_win() {
    let mut shapes = Shapes::new(12);
    let lengths = shapes.normals(1, 2 * ROWS).concat();
    let vectors = shapes.each(2 * ROWS, 16, |shapes| shapes.0.f32());
    let queries = shapes.each(QUERIES, 16, |shapes| -shapes.0.f32());
    let case = Case::new(Metric::Dot, changed(vectors, |row, value| value * lengths[row].exp()), queries);
    case.and(10, 0.999).and(20_000, 0.99).check_indexed();
}

#[test]
fn dot_products_with_one_rare_word() {
    // There is one query for each, and it takes this many to measure a recall of the top 1.
    const WORDS: usize = 256;
    let mut shapes = Shapes::new(13);
    let mut vectors = vec![vec![0.0; WORDS]; ROWS / 2];
    for (word, weight) in vectors.iter_mut().flat_map(|vector| vector.iter_mut().enumerate()) {
        if shapes.0.usize(..word + 2) == 0 {
            *weight = shapes.0.f32();
        }
    }
    let queries = (0..WORDS).map(|word| (0..WORDS).map(|at| f32::from(at == word)).collect()).collect();
    Case::new(Metric::Dot, vectors, queries).check();
}

#[test]
fn dot_products_among_the_short_rows_of_two_scales() {
    let vectors = Embedder::new(14, 24).vectors(2 * ROWS);
    let vectors = changed(vectors, |row, value| if row % 2 == 0 { value } else { 1000.0 * value });
    Case::split(Metric::Dot, vectors).passing(|row, _| row % 2 == 0).check();
}

#[test]
fn tiny_dot_products_rank_though_their_distances_all_round_to_one() {
    let vectors = changed(Embedder::new(15, 16).vectors(ROWS), |_, value| 1e-6 * value);
    let table = indexed(&vectors, IvfPq::new(Metric::Dot));
    for query in &vectors[..10] {
        let mut order: Vec<_> = (0..ROWS as i64).collect();
        let dot = |id: i64| std::iter::zip(query, &vectors[id as usize]).map(|(a, b)| a * b).sum::<f32>();
        order.sort_by(|&a, &b| dot(b).total_cmp(&dot(a)));
        let exact = hits(table.search("vector", query).recall(1.0));
        assert_eq!(exact, Vec::from_iter(order[..10].iter().map(|&id| (id, 1.0))));
    }
    Case::split(Metric::Dot, vectors).check_indexed();
}

#[test]
fn a_filter_that_keeps_a_few_topics() {
    let mut shapes = Shapes::new(16);
    let topics = shapes.normals(20, 32);
    let vectors = shapes.about(&topics, 2 * ROWS, |_| 0.6);
    let is_kept = |vector: &[f32]| naive(Metric::Cosine, &topics, vector, 1, |_| true)[0] < 5;
    Case::split(Metric::Cosine, vectors).passing(|_, vector| is_kept(vector)).check();
}

#[test]
fn a_filter_that_keeps_the_outskirts() {
    let vectors = Embedder::new(17, 24).vectors(2 * ROWS);
    let mut lengths: Vec<_> = vectors.iter().map(|vector| length(vector)).collect();
    lengths.sort_by(f32::total_cmp);
    Case::split(Metric::L2, vectors).passing(|_, vector| length(vector) > lengths[ROWS * 3 / 2]).check();
}

#[test]
fn near_duplicates_and_heaps_of_copies() {
    let mut embedder = Embedder::new(18, 24);
    let originals = embedder.vectors(100);
    let near = Shapes::new(18).about(&originals, ROWS, |_| 0.1);
    Case::new(Metric::Cosine, near, embedder.vectors(QUERIES)).check_indexed();

    let mut vectors = embedder.vectors(ROWS);
    vectors.iter_mut().step_by(3).for_each(|vector| vector.clone_from(&originals[0]));
    Case::split(Metric::L2, vectors).check();
}

#[test]
fn later_rows_that_have_drifted_need_no_upkeep() {
    type Drift = fn(usize, f32) -> f32;
    let drifts: [(Metric, Drift); 3] = [
        (Metric::L2, |_, value| value + 10.0),
        (Metric::Dot, |_, value| value * 1.5),
        (Metric::L2, |_, value| value * 0.05),
    ];
    for (metric, drift) in drifts {
        let first = Embedder::new(19, 24).vectors(5000);
        let later = changed(Embedder::new(20, 24).vectors(27_000 + QUERIES), drift);
        Case { indexed: 5000, ..Case::split(metric, [first, later].concat()) }.check_indexed();
    }
}

#[test]
fn later_rows_that_have_no_clusters() {
    let mut shapes = Shapes::new(21);
    let vectors = [shapes.clusters(ROWS, 16, 50, 0.12), shapes.normals(9000 + QUERIES, 16)].concat();
    Case { indexed: ROWS, ..Case::split(Metric::Cosine, vectors) }.check();
}

#[test]
fn later_rows_that_shrink_step_by_step() {
    let parts = (0..8).map(|part| {
        changed(Embedder::new(30 + part, 32).vectors(2900), |_, value| value * 0.6f32.powi(part as i32))
    });
    let mut vectors = parts.collect::<Vec<_>>().concat();
    let queries = (0..QUERIES).rev().map(|query| vectors.remove(query * 190)).collect();
    Case { indexed: 5000, ..Case::new(Metric::L2, vectors, queries) }.check_indexed();
}

#[test]
fn a_small_new_topic_among_later_rows() {
    let mut vectors = Embedder::new(22, 32).vectors(ROWS + 9000);
    let mut topic = Embedder::new(23, 32);
    vectors[ROWS..].iter_mut().step_by(25).for_each(|vector| *vector = topic.vectors(1).concat());
    Case { indexed: ROWS, ..Case::new(Metric::Cosine, vectors, topic.vectors(QUERIES)) }.check();
}
