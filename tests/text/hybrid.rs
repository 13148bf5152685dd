//! Vector and text rankings, fused by reciprocal rank.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::FixedSizeListArray;
use arrow_array::types::Float32Type;
use pilum::{Error, FullText, HybridSearch, Queries, Table, TextMode, col};

use crate::common::run_rounds;
use crate::common::{batch, ints, ints_of, table_of};
use crate::naive::assert_top;
use crate::{Prose, floats_of, indexed, scored, strings};

/// Row `i` is at `(i, 0)`.
fn points<S: AsRef<str>>(bodies: &[S]) -> Table {
    let places = (0..bodies.len()).map(|row| Some([Some(row as f32), Some(0.0)]));
    let places = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(places, 2));
    let rows = batch([("id", ints(0..bodies.len() as i64)), ("body", strings(bodies)), ("place", places)]);
    indexed(table_of(&rows), FullText::new())
}

fn near_origin(table: &Table, words: &str) -> HybridSearch {
    table.search_hybrid(table.search("place", vec![0.0, 0.0]), table.search_text("body", words))
}

#[test]
fn a_row_that_does_well_in_both_wins_and_has_both_scores() {
    let table = points(&["hen", "a fox ran", "cow", "fox"]);
    let found = near_origin(&table, "fox").k(3).candidates(3).columns(["id"]).run().unwrap();
    let reciprocal = |rank: f64| 1.0 / (60.0 + rank);
    assert_eq!(
        scored(&found),
        [(1, (2.0 * reciprocal(2.0)) as f32), (0, reciprocal(1.0) as f32), (3, reciprocal(1.0) as f32)]
    );
    assert_eq!(floats_of(&found, "_distance"), [Some(1.0), Some(0.0), None]);
    let by_text = floats_of(&table.search_text("body", "fox").run().unwrap(), "_score");
    assert_eq!(floats_of(&found, "_text_score"), [by_text[1], None, by_text[0]]);
}

#[test]
fn weights_and_filters_apply_to_both_rankings() {
    let table = points(&Prose::new(31).bodies(600, 20));
    let (vector, text) =
        (table.search("place", vec![300.2, 0.0]), table.search_text("body", "w1 w4").mode(TextMode::All));
    let filter = col("id").gt(280);
    for (by_vector, by_text) in [(1.0, 1.0), (0.3, 2.0), (1.0, 0.0)] {
        let rankings = [
            (by_vector, vector.clone().filter(&filter).k(50).run().unwrap()),
            (by_text, text.clone().filter(&filter).k(50).run().unwrap()),
        ];
        let mut scores = BTreeMap::new();
        for (weight, ranking) in rankings {
            for (rank, id) in (1..).zip(ints_of(&ranking, "id")) {
                *scores.entry(id).or_default() += f64::from(weight) / f64::from(60 + rank);
            }
        }
        let search =
            table.search_hybrid(vector.clone(), text.clone()).weights(by_vector, by_text).filter(&filter);
        let found = search.clone().run().unwrap();
        assert_top(&scored(&found), &scores, 10, &format!("weights {by_vector} and {by_text}"));
        assert_eq!(run_rounds(&table, search.tasks().unwrap(), |outputs| search.merge(outputs)), found);
    }
}

#[test]
fn filters_combine_and_can_apply_afterwards() {
    let table = points(&["fox"; 6]);
    let ids = |search: HybridSearch| ints_of(&search.run().unwrap(), "id");
    assert_eq!(ids(near_origin(&table, "fox").k(3).filter(col("id").gt(1))), [2, 3, 4]);
    assert_eq!(ids(near_origin(&table, "fox").k(3).filter(col("id").gt(1)).prefilter(false)), [2]);
    let only_last = table.search_text("body", "fox").filter(col("id").is_in([0, 5]));
    let search = table.search_hybrid(table.search("place", vec![0.0, 0.0]), only_last);
    assert_eq!(ids(search.k(3).filter(col("id").gt(1))), [5, 2, 3]);
}

#[test]
fn without_words_it_is_the_vector_ranking() {
    let table = points(&["hen", "fox", "cow"]);
    assert_eq!(ints_of(&near_origin(&table, "").run().unwrap(), "id"), [0, 1, 2]);
    let plan = near_origin(&table, "fox").explain().unwrap();
    assert!(["reciprocal rank", "place", "BM25"].iter().all(|word| plan.contains(word)), "{plan}");
}

#[test]
fn bad_weights_and_several_queries_are_refused() {
    let table = points(&["fox"]);
    let two_queries = table.search("place", Queries::matrix(vec![0.0; 4], 2));
    let searches = [(0.0, 0.0), (-1.0, 1.0), (1.0, f32::NAN)]
        .map(|(vector, text)| near_origin(&table, "fox").weights(vector, text));
    for search in
        searches.into_iter().chain([table.search_hybrid(two_queries, table.search_text("body", "fox"))])
    {
        assert!(matches!(search.run(), Err(Error::InvalidInput(_))));
    }
}
