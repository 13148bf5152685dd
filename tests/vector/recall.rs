//! The recall that is asked for is reached, and without searching everything.

use pilum::{Quantizer, Queries, col};

use crate::*;

#[test]
fn every_metric_reaches_every_target_for_any_k() {
    let mut embedder = Embedder::new(1, 24);
    let (vectors, queries) = (embedder.vectors(20_000), embedder.vectors(400));
    for metric in METRICS {
        let table = indexed(&vectors, IvfPq::new(metric));
        for (k, target, count) in
            [(1, 0.95, 400), (10, 0.8, 200), (10, 0.95, 200), (10, 0.99, 100), (300, 0.95, 30)]
        {
            let found =
                recall_of(&queries[..count], |query| table.search("vector", query).k(k).recall(target));
            assert_recall(found, target, (metric, k));
        }
        let profile = Profile::new();
        for query in &queries {
            table.search("vector", query).control(Control::new().profile(&profile)).run().unwrap();
        }
        assert!(profile.count(Counter::Candidates) < 400 * 20_000 / 5, "{metric}: {profile}");
        assert!(profile.count(Counter::Reranked) < 400 * 60, "{metric}: {profile}");
    }
}

#[test]
fn filters_deletions_and_strange_queries_keep_the_target() {
    let mut embedder = Embedder::new(2, 24);
    let mut vectors = embedder.vectors(30_000);
    // Ranges of ids are then regions of the space.
    vectors.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let dice = ints((0..30_000).map(|_| embedder.rng.i64(0..100)));
    let mut table =
        table_of(&batch([("id", ints(0..30_000)), ("dice", dice), ("vector", column_of(&vectors))]));
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    let mut queries = embedder.vectors(300);
    queries.retain(|query| query[0] < vectors[15_000][0]);
    for filter in [col("dice").lt(90), col("dice").lt(20), col("dice").lt(4), col("id").ge(24_000)] {
        assert_recall(
            recall_of(&queries, |query| table.search("vector", query).filter(&filter)),
            0.95,
            &filter,
        );
    }
    for scale in [0.1, 1.0, 4.0, 100.0] {
        let strange: Vec<Vector> =
            (0..150).map(|_| embedder.noise(24).iter().map(|value| value * scale).collect()).collect();
        assert_recall(recall_of(&strange, |query| table.search("vector", query)), 0.95, scale);
    }
    for filter in [col("dice").lt(50), col("id").lt(20_000)] {
        table.delete(&filter).unwrap();
        assert_recall(recall_of(&queries, |query| table.search("vector", query)), 0.95, ("deleted", &filter));
    }
}

#[test]
fn averages_of_many_rows_keep_the_target() {
    // Such queries nearly coincide, so it takes many tables to give a mean.
    const TABLES: u64 = 10;
    let recall_in = |seed| {
        let mut embedder = Embedder::new(seed, 8);
        let vectors: Vec<_> = (0..15_000).map(|_| embedder.noise(8)).collect();
        let average =
            |rows: &[Vector]| (0..8).map(|at| rows.iter().map(|row| row[at]).sum::<f32>() / 100.0).collect();
        let (table, queries) =
            (indexed(&vectors, IvfPq::new(Metric::L2)), vectors.chunks(100).take(30).map(average));
        recall_of(&queries.collect::<Vec<Vector>>(), |query| table.search("vector", query))
    };
    assert_recall((0..TABLES).map(recall_in).sum::<f32>() / TABLES as f32, 0.95, "averages");
}

#[test]
fn a_batch_finds_what_its_queries_find_alone() {
    let mut embedder = Embedder::new(6, 24);
    let (mut table, queries) =
        (indexed(&embedder.vectors(60_000), IvfPq::new(Metric::L2)), embedder.vectors(70));
    table.delete(col("id").is_in((0..60_000).step_by(5))).unwrap();
    let search = |queries: Queries| table.search("vector", queries).probes(12);
    let alone = queries.iter().flat_map(|query| hits(search(query.into())));
    assert_eq!(hits(search(Queries::matrix(queries.concat(), 24))), alone.collect::<Vec<_>>());
}

#[test]
fn deleting_the_rows_around_each_query_leaves_the_next_to_be_found() {
    let mut embedder = Embedder::new(8, 24);
    let (mut table, queries) =
        (indexed(&embedder.vectors(30_000), IvfPq::new(Metric::L2)), embedder.vectors(20));
    let nearest = queries.iter().flat_map(|query| ids(table.search("vector", query).k(250).recall(1.0)));
    table.delete(col("id").is_in(nearest.collect::<Vec<_>>())).unwrap();
    // With every partition scanned, only ruling rows out too soon can lose one.
    assert_recall(
        recall_of(&queries, |query| table.search("vector", query).probes(1000)),
        0.99,
        "all partitions",
    );
    assert!(queries.iter().all(|query| ids(table.search("vector", query).probes(1)).len() == 10));
}

#[test]
fn every_kind_and_size_of_code_keeps_the_target() {
    let mut embedder = Embedder::new(3, 250);
    let (vectors, queries) = (embedder.vectors(3000), embedder.vectors(60));
    for quantizer in [Quantizer::RaBitQ, Quantizer::Pq] {
        let mut larger = u64::MAX;
        for bits in [4.0, 2.0, 1.0, 0.5, 0.125] {
            let table = indexed(&vectors, IvfPq::new(Metric::Cosine).quantizer(quantizer).bits(bits));
            let info = table.indexes().unwrap().remove(0);
            assert_eq!(
                info.trained.map(|trained| (trained.quantizer, trained.bits)),
                Some((quantizer, bits))
            );
            assert!(info.bytes < std::mem::replace(&mut larger, info.bytes));
            // Naming probes rules out a fall back to exact search.
            let found = recall_of(&queries, |query| table.search("vector", query).probes(1000));
            assert_recall(found, 0.99, (quantizer, bits));
        }
    }
}

#[test]
fn awkward_data_keeps_the_target() {
    type Change = fn(usize, f32) -> f32;
    let changes: [(&str, Change); 6] = [
        ("tiny", |_, value| value * 1e-12),
        ("huge", |_, value| value * 1e12),
        ("far from zero", |_, value| value + 1e4),
        ("tight clusters", |id, value| value + (id % 7) as f32 * 1e4),
        ("wild rows", |id, value| if id % 500 == 499 { value * 1e15 } else { value }),
        ("varied lengths", |id, value| value * (1 + id % 13) as f32),
    ];
    for (name, change) in changes {
        let mut vectors = Embedder::new(4, 12).vectors(4150);
        for (id, vector) in vectors.iter_mut().enumerate() {
            vector.iter_mut().for_each(|value| *value = change(id, *value));
        }
        let (queries, vectors) = vectors.split_at(150);
        for metric in [Metric::L2, Metric::Dot] {
            let table = indexed(vectors, IvfPq::new(metric));
            assert_recall(recall_of(queries, |query| table.search("vector", query)), 0.95, (name, metric));
        }
    }
}

#[test]
fn equal_rows_are_all_as_near() {
    let vectors: Vec<_> = (0..3000).map(|id| vec![1.0, 2.0, (id / 2000) as f32]).collect();
    let table = indexed(&vectors, IvfPq::new(Metric::L2));
    let found = hits(table.search("vector", [1.0, 2.0, 1.0]).k(1010).probes(1));
    let distances: Vec<_> = found.iter().map(|hit| hit.1).collect();
    assert_eq!(distances, [vec![0.0; 1000], vec![1.0; 10]].concat());
}

#[test]
fn a_greatest_distance_ends_the_search_whatever_k_is() {
    let mut embedder = Embedder::new(5, 16);
    let (vectors, queries) = (embedder.vectors(20_000), embedder.vectors(40));
    let table = indexed(&vectors, IvfPq::new(Metric::L2));
    let radius = |query: &Vector| hits(table.search("vector", query).k(50).recall(1.0))[49].1;
    let search = |query: &Vector| table.search("vector", query).k(usize::MAX).max_distance(radius(query));
    let mut found = 0;
    for query in &queries {
        let (exact, near) = (hits(search(query).recall(1.0)), hits(search(query)));
        assert!(exact.len() == 50 && near.iter().all(|hit| exact.contains(hit)));
        found += near.len();
    }
    assert_recall(found as f32 / 40.0 / 50.0, 0.95, "within a radius");
    let none = search(&queries[0]).max_distance(-1.0);
    assert!((1..10_000).contains(&profile_of(none.clone()).count(Counter::Candidates)));
    assert_eq!(hits(none), []);
}

#[test]
fn a_batch_that_the_index_cannot_speed_up_turns_to_one_exact_pass() {
    let mut embedder = Embedder::new(7, 64);
    let vectors: Vec<_> = (0..20_000).map(|_| embedder.noise(64)).collect();
    let table = indexed(&vectors, IvfPq::new(Metric::L2));
    let search = table.search("vector", Queries::matrix(embedder.noise(100 * 64), 64));
    let profile = profile_of(search.clone());
    assert!(profile.count(Counter::Candidates) < 5 * 20_000, "{profile}");
    assert!((20_000..21_000).contains(&profile.count(Counter::Reranked)), "{profile}");
    assert_eq!(hits(search.clone()), hits(search.recall(1.0)));
}
