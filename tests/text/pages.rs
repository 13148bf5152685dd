//! Pages and groups, of each kind of search.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::types::Float32Type;
use arrow_array::{FixedSizeListArray, RecordBatch};
use pilum::{FullText, IvfPq, Metric, Table, col};

use crate::common::{batch, ints, ints_of, run_rounds, table_of};
use crate::{Prose, indexed, strings};

const ROWS: i64 = 6000;
const QUERY: [f32; 8] = [0.5; 8];

/// One `doc` has half the rows.
fn chunks() -> Table {
    let mut rng = fastrand::Rng::with_seed(51);
    let docs = ints((0..ROWS).map(|_| rng.i64(-500..500).max(0)));
    let vectors = (0..ROWS).map(|_| Some(QUERY.map(|_| Some(rng.f32()))));
    let vectors = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 8));
    let bodies = strings(&Prose::new(52).bodies(ROWS as usize, 12));
    let rows = batch([("id", ints(0..ROWS)), ("doc", docs), ("vector", vectors), ("body", bodies)]);
    let mut table = indexed(table_of(&rows), FullText::new());
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    table.delete(col("id").between(100, 299)).unwrap();
    table
}

#[test]
fn pages_hold_each_row_once_though_every_search_misses_some() {
    let table = chunks();
    let vector = table.search("vector", QUERY).recall(0.5).probes(2);
    let text = table.search_text("body", "w3 w9");
    let hybrid = table.search_hybrid(vector.clone(), text.clone());
    let all_pages = |page: &dyn Fn(usize) -> RecordBatch| {
        let pages = (0..).step_by(400).map(|offset| ints_of(&page(offset), "id"));
        pages.take_while(|page| !page.is_empty()).flatten().collect::<Vec<_>>()
    };
    let by_text = all_pages(&|offset| text.clone().k(400).offset(offset).run().unwrap());
    assert_eq!(by_text, ints_of(&text.clone().k(usize::MAX).run().unwrap(), "id"));
    for mut found in [
        all_pages(&|offset| vector.clone().k(400).offset(offset).run().unwrap()),
        all_pages(&|offset| hybrid.clone().k(400).offset(offset).run().unwrap()),
    ] {
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter((0..100).chain(300..ROWS)));
    }
}

#[test]
fn a_hybrid_search_with_fixed_candidates_may_change_its_page_size() {
    let table = chunks();
    let search = table.search_hybrid(table.search("vector", QUERY), table.search_text("body", "w3 w9"));
    let mut seen = HashSet::new();
    for k in [10, 60, 3, 45, 60, 60, 17] {
        let page = search.clone().candidates(60).k(k).offset(seen.len()).run().unwrap();
        assert_eq!(ints_of(&page, "id").into_iter().filter(|&id| seen.insert(id)).count(), k);
    }
}

/// The first `size` rows of each `doc` in `ranking`.
fn best_groups(ranking: &RecordBatch, size: usize) -> Vec<Vec<i64>> {
    let mut groups = Vec::<(i64, Vec<i64>)>::new();
    for (id, doc) in ints_of(ranking, "id").into_iter().zip(ints_of(ranking, "doc")) {
        match groups.iter_mut().find(|group| group.0 == doc) {
            Some((_, ids)) => ids.extend((ids.len() < size).then_some(id)),
            None => groups.push((doc, vec![id])),
        }
    }
    groups.into_iter().map(|group| group.1).collect()
}

#[test]
fn groups_are_those_of_the_whole_ranking_here_and_as_tasks() {
    let table = chunks();
    macro_rules! check {
        ($search:expr) => {
            let wanted = best_groups(&$search.k(usize::MAX).run().unwrap(), 3);
            for offset in [0, 40] {
                let search = $search.k(5).offset(offset).group_by("doc", 3);
                let found = search.run().unwrap();
                assert_eq!(ints_of(&found, "id"), wanted[offset..offset + 5].concat());
                assert_eq!(
                    run_rounds(&table, search.tasks().unwrap(), |outputs| search.merge(outputs)),
                    found
                );
            }
        };
    }
    check!(table.search("vector", QUERY).recall(1.0));
    check!(table.search_text("body", "w3 w9"));
}
