//! The shape of results, plans, and what is refused.

use arrow_array::types::UInt32Type;
use pilum::{CancelToken, Error, Queries, col};

use crate::*;

fn line() -> Table {
    let vectors: Vec<_> = (0..2000).map(|id| vec![id as f32, 1.0]).collect();
    indexed(&vectors, IvfPq::new(Metric::L2))
}

fn names(found: &RecordBatch) -> Vec<String> {
    found.schema().fields().iter().map(|field| field.name().clone()).collect()
}

#[test]
fn results_have_the_chosen_columns_then_the_added_ones() {
    let table = line();
    let search = table.search("vector", [7.25, 1.0]).k(3);
    assert_eq!(hits(search.clone()), [(7, 0.0625), (8, 0.5625), (6, 1.5625)]);
    assert_eq!(names(&search.clone().run().unwrap()), ["id", "vector", "_distance"]);
    assert_eq!(names(&search.clone().columns(["_rowid"]).run().unwrap()), ["_rowid", "_distance"]);
    assert_eq!(search.clone().columns([""; 0]).run().unwrap().num_rows(), 3);
    assert_eq!(hits(search.k(0)), []);

    let matrix = |values: Vec<f32>| {
        table.search("vector", Queries::matrix(values, 2)).k(2).columns(["id"]).run().unwrap()
    };
    let found = matrix(vec![1999.0, 1.0, 0.0, 1.0]);
    assert_eq!(ints_of(&found, "id"), [1999, 1998, 0, 1]);
    assert_eq!(found["_query"].as_primitive::<UInt32Type>().values(), &[0, 0, 1, 1]);
    assert_eq!(matrix(Vec::new()), found.slice(0, 0));
}

#[test]
fn a_postfilter_applies_after_the_top_k() {
    let search = line().search("vector", [0.0, 1.0]).k(4).filter(col("id").ge(2));
    assert_eq!(ids(search.clone()), [2, 3, 4, 5]);
    assert_eq!(ids(search.prefilter(false)), [2, 3]);
}

#[test]
fn the_plan_says_when_and_why_a_search_is_exact() {
    let search = line().search("vector", [1.0, 1.0]);
    let plain = table_of(&rows(0, column_of(&[vec![1.0, 1.0]]))).search("vector", [1.0, 1.0]);
    for (search, wanted, is_exact) in [
        (search.clone(), "ivf_pq: 2000 rows in 1 segments", false),
        (search.clone().filter(col("id").gt(5)), "else a masked scan", false),
        (search.clone().filter(col("id").lt(5)), "exact search if under", true),
        (search.clone().metric(Metric::Dot), "exact: 2000 rows, as the index is for another metric", true),
        (search.clone().recall(1.0), "the recall is 1", true),
        (search.k(2000), "the index would be slower", true),
        (plain, "the column has no vector index", true),
    ] {
        let (plan, profile) = (search.explain().unwrap(), profile_of(search));
        assert!(plan.contains(wanted), "{plan}");
        assert_eq!(profile.count(Counter::Partitions) == 0, is_exact, "{profile}");
    }
}

#[test]
fn bad_searches_are_refused_with_the_cause() {
    let table = line();
    let good = table.search("vector", [1.0, 1.0]);
    for (search, cause) in [
        (table.search("vectr", [1.0, 1.0]), "did you mean \"vector\""),
        (table.search("id", [1.0]), "vectors are lists of"),
        (table.search("vector", [1.0, 2.0, 3.0]), "the query has 3 values, but vectors in vector have 2"),
        (table.search("vector", Vec::new()), "the query has 0 values"),
        (table.search("vector", [1.0, f32::NAN]), "the query holds NaN"),
        (table.search("vector", Queries::matrix([1.0, 1.0, f32::INFINITY, 1.0], 2)), "query 1 holds"),
        (table.search("vector", Queries::matrix([1.0, 1.0, 1.0], 2)), "do not divide"),
        (table.search("vector", [0.0, 0.0]).metric(Metric::Cosine), "all zeros"),
        (good.clone().recall(0.0), "recall must be"),
        (good.clone().recall(95.0), "recall must be"),
        (good.clone().recall(f32::NAN), "recall must be"),
        (good.clone().max_distance(f32::NAN), "max_distance"),
        (good.clone().probes(0), "at least 1"),
        (good.clone().columns(["nothing"]), "unknown column"),
        (good.clone().filter(col("nothing").eq(1)), "unknown column"),
        (good.filter(col("nothing").eq(1)).prefilter(false), "unknown column"),
    ] {
        for error in [search.explain().unwrap_err(), search.tasks().unwrap_err(), search.run().unwrap_err()] {
            assert!(
                matches!(error, Error::InvalidInput(_)) && error.to_string().contains(cause),
                "{cause}: {error}"
            );
        }
    }
}

#[test]
fn bad_indexes_are_refused() {
    let (mut table, good) = (line(), IvfPq::new(Metric::L2));
    for (column, options, cause) in [
        ("id", good.clone(), "vectors are lists of"),
        ("vector", good.clone().bits(3), "bits must be"),
        ("vector", good.clone().partitions(0), "partitions must be"),
    ] {
        assert!(table.create_index(column, options).unwrap_err().to_string().contains(cause));
    }
    let mut wide = table_of(&rows(0, column_of(&[vec![0.0; (1 << 16) + 1]])));
    assert!(wide.create_index("vector", good).unwrap_err().to_string().contains("from 1 to 65536"));
}

#[test]
fn a_cancelled_search_ends() {
    let token = CancelToken::new();
    token.cancel();
    let search = line().search("vector", [1.0, 1.0]).control(Control::new().cancel_token(token));
    for search in [search.clone().recall(1.0), search] {
        assert!(matches!(search.run(), Err(Error::Cancelled)));
    }
}
