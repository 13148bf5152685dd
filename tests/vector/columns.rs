//! Every way of storing vectors is searched alike.

use arrow_array::{ListArray, StructArray};
use arrow_buffer::NullBuffer;
use arrow_cast::cast;
use arrow_schema::DataType;
use pilum::{NewColumns, Queries};

use crate::common::stream;
use crate::*;

/// Whole numbers from 0 to 100, which every element type holds exactly.
fn small_integers(seed: u64, dimension: usize, count: usize) -> Vec<Vector> {
    let mut vectors = Embedder::new(seed, dimension).vectors(count);
    vectors.iter_mut().flatten().for_each(|value| *value = (*value * 4.0 + 50.0).round().clamp(0.0, 100.0));
    vectors
}

#[test]
fn exact_search_matches_the_plainest_method_at_any_dimension() {
    for dimension in [1, 2, 15, 16, 33, 100] {
        let mut embedder = Embedder::new(dimension as u64, dimension);
        let (vectors, queries) = (embedder.vectors(700), embedder.vectors(9));
        let table = table_of(&rows(0, column_of(&vectors)));
        for metric in METRICS {
            let mut singly = Vec::new();
            for query in &queries {
                let found = hits(table.search("vector", query).metric(metric).k(25));
                let wanted = naive(metric, &vectors, query, 25, |_| true);
                assert_eq!(found.len(), 25);
                for (&(id, found), wanted) in found.iter().zip(wanted) {
                    for wanted in [id, wanted].map(|id| distance(metric, query, &vectors[id as usize])) {
                        assert!(
                            (f64::from(found) - wanted).abs() < 1e-5 * (1.0 + wanted.abs()),
                            "{metric}, {dimension}"
                        );
                    }
                }
                singly.extend(found);
            }
            let together = table.search("vector", Queries::matrix(queries.concat(), dimension));
            assert_eq!(hits(together.metric(metric).k(25)), singly, "{metric}, {dimension}");
        }
    }
}

#[test]
fn every_element_type_and_kind_of_list_gives_the_same_rows() {
    let vectors = small_integers(1, 12, 1200);
    let item = |element| Arc::new(Field::new_list_field(element, true));
    let types = [
        DataType::FixedSizeList(item(DataType::Float16), 12),
        DataType::FixedSizeList(item(DataType::Float64), 12),
        DataType::FixedSizeList(item(DataType::Int8), 12),
        DataType::FixedSizeList(item(DataType::UInt8), 12),
        DataType::List(item(DataType::Float64)),
        DataType::List(item(DataType::Int64)),
        DataType::LargeList(item(DataType::Float32)),
        DataType::ListView(item(DataType::Float32)),
        DataType::LargeListView(item(DataType::UInt8)),
    ];
    for (data_type, metric) in types.iter().zip(METRICS.into_iter().cycle()) {
        let wanted = indexed(&vectors, IvfPq::new(metric));
        let mut table = table_of(&rows(0, cast(&column_of(&vectors), data_type).unwrap()));
        table.create_index("vector", IvfPq::new(metric)).unwrap();
        for (query, recall) in vectors[..6].iter().zip([0.9, 1.0].into_iter().cycle()) {
            let search = |table: &Table| hits(table.search("vector", query).recall(recall));
            assert_eq!(search(&table), search(&wanted), "{data_type}");
        }
    }
}

#[test]
fn lists_may_be_null_or_empty_but_not_of_another_length() {
    let vectors = small_integers(2, 6, 2400);
    let lists = |vectors: &[Vector]| {
        let list = |(id, vector): (usize, &Vector)| {
            (id % 4 != 1)
                .then(|| vector.iter().filter(|_| id % 4 != 2).copied().map(Some).collect::<Vec<_>>())
        };
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(vectors.iter().enumerate().map(list)))
    };
    let mut table = table_of(&rows(0, lists(&vectors)));
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    let found = ids(table.search("vector", &vectors[0]).k(2400).probes(1));
    assert_eq!(found, naive(Metric::L2, &vectors, &vectors[0], 2400, |id| matches!(id % 4, 0 | 3)));
    let error = table.search("vector", [1.0]).run().unwrap_err().to_string();
    assert!(error.contains("the query has 1 values, but vectors in vector have 6"), "{error}");

    table.append(stream(&rows(2400, lists(&[vec![1.0; 5]])))).unwrap();
    let error = table.search("vector", &vectors[0]).run().unwrap_err().to_string();
    assert!(error.contains("has 5 values, but 6 were expected"), "{error}");
}

#[test]
fn a_field_of_a_struct_is_searched_where_the_struct_is_not_null() {
    let vectors = small_integers(3, 6, 2400);
    let column = column_of(&vectors);
    let fields = vec![Field::new("vector", column.data_type().clone(), true)];
    let valid = NullBuffer::from_iter((0..2400).map(|id| id % 3 > 0));
    let scenes = Arc::new(StructArray::new(fields.into(), vec![column], Some(valid)));
    let mut table = table_of(&batch([("id", ints(0..2400)), ("scene", scenes)]));
    table.create_index(["scene", "vector"], IvfPq::new(Metric::L2)).unwrap();
    let wanted = naive(Metric::L2, &vectors, &vectors[0], 2400, |id| id % 3 > 0);
    let search = table.search(["scene", "vector"], &vectors[0]).k(2400);
    assert_eq!(ids(search.clone().probes(1)), wanted);
    assert_eq!(ids(search.recall(1.0)), wanted);
}

#[test]
fn a_column_without_vectors_has_no_neighbours() {
    let mut table = table_of(&batch([("id", ints(0..2000))]));
    let field = Field::new("vector", column_of(&[vec![0.0; 2]]).data_type().clone(), true);
    table.add_columns(NewColumns::nulls(vec![field])).unwrap();
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    assert_eq!(ids(table.search("vector", [1.0, 2.0])), [0_i64; 0]);
}

#[test]
fn the_widest_vectors_are_searched() {
    let vectors: Vec<_> = (0..3).map(|id| vec![id as f32; 1 << 16]).collect();
    let table = table_of(&rows(0, column_of(&vectors)));
    assert_eq!(hits(table.search("vector", &vectors[2])), [(2, 0.0), (1, 65_536.0), (0, 262_144.0)]);
}
