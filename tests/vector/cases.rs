//! Faults that users of similar systems have run into.

use std::collections::HashSet;

use arrow_array::types::Float32Type;
use pilum::{Index, col};

use crate::common::stream;
use crate::*;

#[test]
fn a_filter_that_leaves_a_few_far_rows_finds_them_all() {
    let mut vectors = Embedder::new(1, 16).vectors(20_000);
    let query = vectors[100].clone();
    vectors[..30].iter_mut().flatten().for_each(|value| *value += 200.0);
    let table = indexed(&vectors, IvfPq::new(Metric::L2));
    let search = table.search("vector", &query).filter(col("id").lt(30));
    // Naming probes forces the masked scan.
    for search in [search.clone().probes(1), search] {
        let ten = ids(search.clone());
        assert!(ten.len() == 10 && ten.iter().all(|&id| id < 30));
        assert_eq!(ids(search.k(50)), naive(Metric::L2, &vectors, &query, 50, |id| id < 30));
    }
}

#[test]
fn a_k_far_above_a_partitions_size_returns_k_real_rows() {
    let vectors = Embedder::new(2, 16).vectors(2000);
    let table = indexed(&vectors, IvfPq::new(Metric::L2).partitions(100));
    let search = table.search("vector", &vectors[0]).k(500);
    for search in [search.clone().probes(1), search] {
        let found = hits(search);
        assert_eq!(found.iter().map(|hit| hit.0).collect::<HashSet<_>>().len(), 500);
        for (id, found) in found {
            let wanted = distance(Metric::L2, &vectors[0], &vectors[id as usize]);
            assert!((f64::from(found) - wanted).abs() <= 1e-5 * wanted);
        }
    }
    assert_eq!(ids(table.search("vector", &vectors[0]).k(usize::MAX).probes(1)).len(), 2000);
}

#[test]
fn a_right_angle_has_cosine_distance_one_with_or_without_an_index() {
    let mut vectors = Embedder::new(3, 8).vectors(2000);
    vectors.iter_mut().for_each(|vector| vector[0] = -1.0 - vector[0].abs());
    vectors[7][0] = 0.0;
    let query = [3.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let plain = table_of(&rows(0, column_of(&vectors)));
    assert_eq!(hits(plain.search("vector", query).metric(Metric::Cosine).k(1)), [(7, 1.0)]);
    let table = indexed(&vectors, IvfPq::new(Metric::Cosine));
    assert_eq!(hits(table.search("vector", query).k(1).probes(1000)), [(7, 1.0)]);
}

#[test]
fn indexed_and_newer_rows_rank_on_one_scale() {
    let vectors = Embedder::new(4, 24).vectors(2000);
    for metric in METRICS {
        let mut table = indexed(&vectors, IvfPq::new(metric));
        let before = hits(table.search("vector", &vectors[5]).probes(1000));
        let copies: Vec<_> = before.iter().map(|&(id, _)| vectors[id as usize].clone()).collect();
        table.append(stream(&rows(2000, column_of(&copies)))).unwrap();
        assert_eq!(table.indexes().unwrap()[0].unindexed_rows, 10);
        let pairs =
            (2000..).zip(before).flat_map(|(copy, (id, distance))| [(id, distance), (copy, distance)]);
        assert_eq!(
            hits(table.search("vector", &vectors[5]).probes(1000).k(20)),
            pairs.collect::<Vec<_>>(),
            "{metric}"
        );
    }
}

#[test]
fn null_nan_and_zero_vectors_spoil_nothing_and_are_never_returned() {
    let mut embedder = Embedder::new(5, 16);
    let stored = embedder.vectors(3000).into_iter().enumerate().map(|(id, vector)| {
        let mut vector: Vec<_> = vector.into_iter().map(Some).collect();
        match id % 15 {
            0 => return None,
            1 => vector[3] = Some(f32::NAN),
            2 => vector.fill(Some(0.0)),
            3 => vector[0] = Some(f32::INFINITY),
            4 => vector[15] = None,
            _ => {}
        }
        Some(vector)
    });
    let column = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(stored, 16);
    let mut table = table_of(&rows(0, Arc::new(column)));
    table.create_index("vector", IvfPq::new(Metric::Cosine)).unwrap();
    let queries = embedder.vectors(100);
    assert_recall(recall_of(&queries, |query| table.search("vector", query)), 0.95, "good rows");
    let all = table.search("vector", &queries[0]).k(3000);
    for search in [all.clone().probes(1), all.clone().recall(1.0)] {
        let found = hits(search);
        assert_eq!(found.len(), 2000);
        assert!(found.iter().all(|&(id, distance)| id % 15 > 4 && distance.is_finite()));
    }
    assert_eq!(ids(all.metric(Metric::L2)).len(), 2200, "zero vectors have an L2 distance");
}

#[test]
fn a_moved_vector_is_found_once_at_its_new_place() {
    let vectors = Embedder::new(6, 16).vectors(3000);
    let mut table = indexed(&vectors, IvfPq::new(Metric::L2));
    let moved: Vector = vectors[42].iter().map(|value| value + 500.0).collect();
    table
        .update()
        .set("vector", column_of(std::slice::from_ref(&moved)))
        .filter(col("id").eq(42))
        .run()
        .unwrap();
    for _ in 0..2 {
        assert!(!ids(table.search("vector", &vectors[42]).k(100)).contains(&42));
        let found = hits(table.search("vector", &moved).k(3000).probes(1));
        assert_eq!((found[0], found.len()), ((42, 0.0), 3000));
        assert_eq!(found.iter().filter(|hit| hit.0 == 42).count(), 1);
        table.optimize().unwrap();
    }
}

#[test]
fn a_wide_filter_costs_a_small_multiple_of_no_filter() {
    let mut embedder = Embedder::new(7, 8);
    let vectors = embedder.vectors(100_000);
    let shares = (0..100_000).map(|_| embedder.rng.i64(0..1000));
    let mut table = table_of(&batch([("share", ints(shares)), ("vector", column_of(&vectors))]));
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    table.create_index("share", Index::BTree).unwrap();
    let search = table.search("vector", &vectors[0]);
    let (plain, filtered) = (profile_of(search.clone()), profile_of(search.filter(col("share").lt(200))));
    for counter in [Counter::Candidates, Counter::Reranked] {
        assert!(filtered.count(counter) < 5 * plain.count(counter), "{plain}\n{filtered}");
    }
}
