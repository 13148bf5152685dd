//! Hashes and multivectors, held against the plainest method.

use arrow_array::{FixedSizeBinaryArray, ListArray};
use arrow_buffer::OffsetBuffer;
use pilum::{Queries, col};

use crate::common::run_rounds;
use crate::*;

/// `distances` has each row's true one. Rows that tie with the true last count as found.
fn share_found(table: &Table, search: Search, distances: &[f64]) -> f32 {
    let search = search.filter(col("id").ge(100)).columns(["id"]);
    let mut sorted = distances[100..].to_vec();
    sorted.sort_by(f64::total_cmp);
    let exact = search.clone().recall(1.0);
    let by_tasks = run_rounds(table, exact.tasks().unwrap(), |outputs| exact.merge(outputs));
    assert_eq!(by_tasks, exact.run().unwrap());
    let is_same = |found: f32, wanted: f64| (f64::from(found) - wanted).abs() <= 1e-4 * (1.0 + wanted.abs());
    assert!(hits_of(&by_tasks).iter().zip(&sorted).all(|(hit, &wanted)| is_same(hit.1, wanted)));
    let found = hits(search);
    assert_eq!(found.len(), 10);
    assert!(found.iter().all(|&(id, distance)| id >= 100 && is_same(distance, distances[id as usize])));
    found.iter().filter(|hit| distances[hit.0 as usize] <= sorted[9]).count() as f32 / 10.0
}

#[test]
fn hashes_are_ranked_by_the_bits_that_differ() {
    let signs =
        |vector: &Vector| vector.iter().fold(0_u64, |bits, &value| bits << 1 | u64::from(value > 0.0));
    let hashes: Vec<_> = Embedder::new(1, 64).vectors(8020).iter().map(signs).collect();
    let (queries, hashes) = hashes.split_at(20);
    let column = FixedSizeBinaryArray::try_from_iter(hashes.iter().map(|hash| hash.to_le_bytes())).unwrap();
    let mut table = table_of(&rows(0, Arc::new(column)));
    table.create_index("vector", IvfPq::new(Metric::Hamming)).unwrap();
    let share = |query: &u64| {
        let distances: Vec<_> = hashes.iter().map(|hash| f64::from((hash ^ query).count_ones())).collect();
        share_found(&table, table.search("vector", Queries::bytes(&query.to_le_bytes())), &distances)
    };
    assert_recall(queries.iter().map(share).sum::<f32>() / 20.0, 0.95, "hashes");
}

#[test]
fn multivectors_are_ranked_by_late_interaction() {
    let mut embedder = Embedder::new(2, 12);
    let passages: Vec<_> = (0..2000).map(|row| embedder.vectors(1 + row % 11)).collect();
    let vectors = column_of(&passages.concat());
    let item = Arc::new(Field::new_list_field(vectors.data_type().clone(), true));
    let column =
        ListArray::new(item, OffsetBuffer::from_lengths(passages.iter().map(Vec::len)), vectors, None);
    let mut table = table_of(&rows(0, Arc::new(column)));
    for metric in METRICS {
        table.create_index("vector", IvfPq::new(metric)).unwrap();
        let share = |length| {
            let query = embedder.vectors(length);
            let least = |row: &[Vector], vector: &Vector| {
                row.iter().map(|own| distance(metric, vector, own)).fold(f64::MAX, f64::min)
            };
            let distances: Vec<f64> =
                passages.iter().map(|row| query.iter().map(|vector| least(row, vector)).sum()).collect();
            share_found(&table, table.search("vector", Queries::matrix(query.concat(), 12)), &distances)
        };
        // Lengths on both sides of those that fill a processor's registers.
        let shares = [1, 2, 3, 5, 8, 15, 16, 17, 33, 70].map(share);
        assert_recall(shares.iter().sum::<f32>() / 10.0, 0.95, metric);
    }
}
