//! Rankings match BM25's definition, whatever the index covers and whatever has been deleted.

use std::sync::Arc;

use arrow_array::StringArray;
use pilum::{Control, Counter, FullText, IndexOptions, Profile, Table, TextMode, col};

use crate::common::{stream, table_of};
use crate::naive::{Naive, assert_top};
use crate::{MODES, Prose, hits, indexed, rows, strings, table_within};

#[track_caller]
fn assert_ranks_as(table: &Table, naive: &Naive, queries: &[String], stage: &str) {
    for (query, mode) in queries.iter().flat_map(|query| MODES.map(|mode| (query, mode))) {
        let scores = naive.scores(query, mode);
        for k in [1, 10, 500] {
            let found = hits(table.search_text("body", query).mode(mode).k(k));
            assert_top(&found, &scores, k, &format!("{stage}: top {k} for {mode} of {query:?}"));
        }
    }
}

/// Takes a table through appends, deletes, updates of the index and compaction.
fn assert_ranks_through_changes(bodies: &[String], queries: &[String]) {
    let (half, most) = (bodies.len() / 2, bodies.len() * 3 / 4);
    let mut table = table_of(&rows(0, strings(&bodies[..half])));
    let mut naive = Naive::of(&bodies[..half]);
    assert_ranks_as(&table, &naive, queries, "no index");
    table.create_index("body", FullText::new()).unwrap();
    assert_ranks_as(&table, &naive, queries, "indexed");
    table.append(stream(&rows(half as i64, strings(&bodies[half..most])))).unwrap();
    naive.add(half as i64, &bodies[half..most]);
    assert_ranks_as(&table, &naive, queries, "appended");
    for (step, stage) in [(41, "a few deleted"), (3, "many deleted")] {
        table.delete(col("id").is_in((0..most as i64).step_by(step))).unwrap();
        naive.0.retain(|id, _| id % step as i64 != 0);
        assert_ranks_as(&table, &naive, queries, stage);
    }
    let deleted_at = table.version();
    table.compact().unwrap();
    assert!(table.version() > deleted_at);
    assert_ranks_as(&table, &naive, queries, "compacted");
    table.purge().unwrap();
    assert_ranks_as(&table, &naive, queries, "purged");
    table.append(stream(&rows(most as i64, strings(&bodies[most..])))).unwrap();
    naive.add(most as i64, &bodies[most..]);
    table.optimize().unwrap();
    assert_eq!(table.indexes().unwrap()[0].unindexed_rows, 0);
    assert_ranks_as(&table, &naive, queries, "optimized");
}

#[test]
fn made_up_prose_ranks_as_naive_bm25_through_changes() {
    let mut prose = Prose::new(1);
    let bodies = prose.bodies(3000, 60);
    let queries: Vec<_> =
        (0..10).map(|_| prose.query(&bodies)).chain(["w1 w2 w1".into(), "w2 absent".into()]).collect();
    assert_ranks_through_changes(&bodies, &queries);
}

#[test]
fn real_prose_ranks_as_naive_bm25_through_changes() {
    let lines: Vec<_> = include_str!("../../LICENSE").lines().map(String::from).collect();
    let mut prose = Prose::new(2);
    let queries: Vec<_> = (0..30).map(|_| prose.query(&lines)).collect();
    assert_ranks_through_changes(&lines, &queries);
}

#[test]
fn scores_are_identical_whatever_the_index_covers() {
    let mut prose = Prose::new(3);
    let bodies =
        [prose.bodies(900, 8), prose.bodies(100, 700), prose.bodies(900, 8), prose.bodies(100, 700)].concat();
    let all = rows(0, strings(&bodies));
    let whole = indexed(table_of(&all), FullText::new());
    let mut half = table_of(&all.slice(0, 1000));
    crate::indexing_before(&mut half, &[("body", FullText::new().into())], |half| {
        half.append(stream(&all.slice(1000, 1000))).unwrap();
    });
    assert_eq!(half.indexes().unwrap()[0].unindexed_rows, 1000);
    let mut segmented = table_of(&all);
    segmented.create_index("body", IndexOptions::from(FullText::new()).segment_rows(300)).unwrap();
    let others = [
        ("half", half),
        ("segments", segmented),
        ("no index", table_of(&all)),
        ("no index, little memory", table_within(10_000, &all)),
        ("parts", indexed(table_within(10_000, &all), FullText::new())),
        ("no positions", indexed(table_of(&all), FullText::new().positions(false))),
    ];
    for (query, mode) in
        (0..8).map(|_| prose.query(&bodies)).flat_map(|query| MODES.map(|mode| (query.clone(), mode)))
    {
        let top = |table: &Table| hits(table.search_text("body", &query).mode(mode).k(25));
        for (name, table) in &others {
            assert_eq!(top(table), top(&whole), "{name}: {mode} of {query:?}");
        }
    }
}

#[test]
fn more_rows_than_sixteen_bits_can_number_rank_correctly_and_mostly_go_unscored() {
    let bodies = Prose::new(4).bodies(140_000, 7);
    let table = indexed(table_of(&rows(0, strings(&bodies))), FullText::new());
    let queries = ["w1 w2 w3", "w30 w1", "w45 w60", "w2900 w1"].map(String::from);
    assert_ranks_as(&table, &Naive::of(&bodies), &queries, "large");

    let profile = Profile::new();
    hits(table.search_text("body", "w1 w2 w3").control(Control::new().profile(&profile)));
    assert!((10..14_000).contains(&profile.count(Counter::Candidates)), "{profile}");
}

#[test]
fn frequencies_past_a_byte_are_exact() {
    let mut bodies = Prose::new(5).bodies(2000, 5);
    for (row, count) in [254, 255, 256, 300, 70_000, 1].into_iter().enumerate() {
        bodies[row * 7] = "w1 rare ".repeat(count) + "end";
        bodies[row * 7 + 1] = "rare ".repeat(count) + "w1 end";
    }
    let table = indexed(table_of(&rows(0, strings(&bodies))), FullText::new());
    let queries = ["rare", "w1 rare", "rare end", "rare w1 end", "rare rare"].map(String::from);
    assert_ranks_as(&table, &Naive::of(&bodies), &queries, "frequent");
}

#[test]
fn long_queries_rank_correctly() {
    let mut prose = Prose::new(6);
    let bodies = prose.bodies(1500, 120);
    let mut table = indexed(table_of(&rows(0, strings(&bodies))), FullText::new());
    table.delete(col("id").lt(100)).unwrap();
    let mut naive = Naive::of(&bodies);
    naive.0.retain(|&id, _| id >= 100);
    let longest = bodies[100..].iter().max_by_key(|body| body.len()).unwrap();
    assert_ranks_as(
        &table,
        &naive,
        &[prose.words(12), prose.words(30), prose.words(200), longest.clone()],
        "long",
    );
}

#[test]
fn filters_choose_rows_and_leave_scores_alone() {
    let mut prose = Prose::new(7);
    let bodies = prose.bodies(4000, 30);
    let mut table = indexed(table_of(&rows(0, strings(&bodies[..3500]))), FullText::new());
    table.append(stream(&rows(3500, strings(&bodies[3500..])))).unwrap();
    table.delete(col("id").between(10, 19)).unwrap();
    let mut naive = Naive::of(&bodies);
    naive.0.retain(|id, _| !(10..=19).contains(id));
    for (query, mode) in
        ["w1 w2", "w9 w1", "w3"].into_iter().flat_map(|query| MODES.map(|mode| (query, mode)))
    {
        let search = table.search_text("body", query).mode(mode);
        for passing in [0..=0, 5..=40, 1000..=3700, 9000..=9001] {
            let filtered = search.clone().filter(col("id").between(*passing.start(), *passing.end()));
            let mut scores = naive.scores(query, mode);
            scores.retain(|id, _| passing.contains(id));
            assert_top(&hits(filtered.clone()), &scores, 10, &format!("{mode} of {query:?} in {passing:?}"));
            let mut after = hits(search.clone());
            after.retain(|(id, _)| passing.contains(id));
            assert_eq!(hits(filtered.prefilter(false)), after);
        }
    }
}

#[test]
fn null_rows_do_not_count_and_empty_ones_do() {
    let bodies = [Some("red fox"), None, Some(""), Some("red red hen runs"), None, Some("...")];
    let plain = table_of(&rows(0, Arc::new(StringArray::from(bodies.to_vec()))));
    let mut naive = Naive::of(&bodies.map(|body| body.unwrap_or("").to_owned()));
    naive.0.retain(|&id, _| bodies[id as usize].is_some());
    assert_ranks_as(&plain, &naive, &["red fox".into()], "no index");
    let mut table = indexed(plain, FullText::new());
    assert_ranks_as(&table, &naive, &["red fox".into()], "indexed");
    table.delete(col("id").between(1, 2)).unwrap();
    naive.0.remove(&2);
    assert_ranks_as(&table, &naive, &["red fox".into()], "deleted");
}

#[test]
fn each_version_has_its_own_counts() {
    let bodies = Prose::new(8).bodies(2000, 20);
    let mut table = indexed(table_of(&rows(0, strings(&bodies))), FullText::new());
    let (intact, queries) = (table.version(), ["w1 w5".to_owned()]);
    // The same number of rows goes each time, so only which ones tells the versions apart.
    for gone in [0..=499, 500..=999] {
        table.restore(intact).unwrap();
        table.delete(col("id").between(*gone.start(), *gone.end())).unwrap();
        let mut naive = Naive::of(&bodies);
        naive.0.retain(|id, _| !gone.contains(id));
        assert_ranks_as(&table, &naive, &queries, "after deleting");
        assert_ranks_as(&table.checkout(intact).unwrap(), &Naive::of(&bodies), &queries, "before");
    }
}

#[test]
fn ties_go_to_the_earlier_row() {
    let table = indexed(table_of(&rows(0, strings(&["same words"; 3000]))), FullText::new());
    for mode in [TextMode::Any, TextMode::Phrase] {
        let ids: Vec<_> =
            hits(table.search_text("body", "same words").mode(mode).k(4)).iter().map(|hit| hit.0).collect();
        assert_eq!(ids, [0, 1, 2, 3]);
    }
}
