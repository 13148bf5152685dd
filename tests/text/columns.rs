//! Searches of several columns, with weights.

use arrow_array::RecordBatch;
use pilum::{FullText, IndexOptions, Table, TextMode, col};

use crate::common::{batch, ints, table_of};
use crate::naive::{Naive, assert_top, split};
use crate::{MODES, Prose, hits, strings};

pub fn articles<S: AsRef<str>>(titles: &[S], bodies: &[S]) -> RecordBatch {
    batch([("id", ints(0..bodies.len() as i64)), ("title", strings(titles)), ("body", strings(bodies))])
}

/// The two columns' segments end at different rows.
pub fn uneven_indexes() -> [(&'static str, IndexOptions); 2] {
    [("title", 700), ("body", 450)]
        .map(|(column, rows)| (column, IndexOptions::from(FullText::new()).segment_rows(rows)))
}

fn index_unevenly(table: &mut Table) {
    uneven_indexes().into_iter().for_each(|(column, options)| table.create_index(column, options).unwrap());
}

#[test]
fn scores_are_the_weighted_sum_over_the_columns() {
    let mut prose = Prose::new(11);
    let (titles, bodies) = (prose.bodies(2000, 7), prose.bodies(2000, 40));
    let mut table = table_of(&articles(&titles, &bodies));
    index_unevenly(&mut table);
    table.delete(col("id").between(600, 799)).unwrap();
    let mut one_index = table.clone();
    one_index.drop_index("title", None).unwrap();
    let [title, body] = [&titles, &bodies].map(|texts| {
        let mut naive = Naive::of(texts);
        naive.0.retain(|id, _| !(600..800).contains(id));
        naive
    });
    for query in (0..16).map(|turn| prose.query([&titles, &bodies][turn % 2])).chain(["w2 w1".into()]) {
        for mode in MODES {
            let each = if mode == TextMode::All { TextMode::Any } else { mode };
            let mut scores = body.scores(&query, each);
            title
                .scores(&query, each)
                .into_iter()
                .for_each(|(id, score)| *scores.entry(id).or_default() += 2.5 * score);
            let holds_all = |id: &i64| {
                split(&query).iter().all(|word| title.0[id].contains(word) || body.0[id].contains(word))
            };
            scores.retain(|id, _| mode != TextMode::All || holds_all(id));
            let search = |table: &Table| {
                table.search_text("title", &query).weight(2.5).also_in("body", 1.0).mode(mode)
            };
            let case = format!("{mode} of {query:?}");
            assert_top(&hits(search(&table).k(300)), &scores, 300, &case);
            assert_top(&hits(search(&table)), &scores, 10, &case);
            assert_eq!(hits(search(&one_index)), hits(search(&table)), "{case}");
            scores.retain(|&id, _| id < 30);
            assert_top(&hits(search(&table).filter(col("id").lt(30))), &scores, 10, &case);
        }
    }
}

#[test]
fn identical_columns_give_each_row_once() {
    let texts = ["red fox", "red", "fox red"];
    let table = table_of(&articles(&texts, &texts));
    for mode in MODES {
        let search = table.search_text("body", "red fox").mode(mode);
        assert_eq!(hits(search.clone().also_in("title", 1.0)), hits(search.weight(2.0)), "{mode}");
    }
}

#[test]
fn each_column_reads_the_query_by_its_own_settings() {
    let mut table = table_of(&articles(&["Running", "The fox", "Runs"], &["a fox", "it runs", "a hen"]));
    table.create_index("body", FullText::new().stem(pilum::Language::English).stop_words(["the"])).unwrap();
    let ids = |words| {
        let found = hits(table.search_text("title", words).also_in("body", 1.0).mode(TextMode::All));
        found.iter().map(|hit| hit.0).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(ids("the running fox"), [0, 1].into());
    assert_eq!(ids("the"), [1].into());
}
