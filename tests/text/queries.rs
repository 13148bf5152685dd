//! Queries as values: in searches, as filters and as highlights.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use pilum::{Error, FullText, IndexOptions, Table, TextMode, TextQuery, col};

use crate::common::{ints_of, run_rounds, stream, table_of};
use crate::{Prose, hits, indexed, indexing_before, rows, strings};

type Meaning = fn(&[&str]) -> bool;

/// Whether one letter at most was added, dropped or changed, or two were swapped.
fn is_near(a: &str, b: &str) -> bool {
    let shared = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let (a, b) = (&a.as_bytes()[shared..], &b.as_bytes()[shared..]);
    let is_swap = matches!((a, b), ([w, x, a @ ..], [y, z, b @ ..]) if (w, x, a) == (z, y, b));
    is_swap || a.get(1..) == b.get(1..) || a.get(1..) == Some(b) || Some(a) == b.get(1..)
}

fn cases() -> [(TextQuery, Meaning); 5] {
    [
        (TextQuery::prefix("w12"), |row| row.iter().any(|word| word.starts_with("w12"))),
        (TextQuery::fuzzy("w123", 1), |row| row.iter().any(|word| is_near(word, "w123"))),
        (TextQuery::phrase("w2 w3", 1), |row| {
            (0..row.len()).any(|at| row[at] == "w2" && row[at + 1..].iter().take(2).any(|&word| word == "w3"))
        }),
        (TextQuery::from("w5 w6") & !TextQuery::from("w1"), |row| {
            (row.contains(&"w5") || row.contains(&"w6")) && !row.contains(&"w1")
        }),
        (TextQuery::words("w2 w7", TextMode::All) | TextQuery::prefix("w99").boost(3.0), |row| {
            row.contains(&"w2") && row.contains(&"w7") || row.iter().any(|word| word.starts_with("w99"))
        }),
    ]
}

#[test]
fn a_query_means_the_same_in_searches_filters_and_tasks_however_much_is_indexed() {
    let bodies = Prose::new(41).bodies(3000, 20);
    let all = rows(0, strings(&bodies));
    let mut plain = table_of(&all);
    let mut table = table_of(&all.slice(0, 2500));
    let options = IndexOptions::from(FullText::new()).segment_rows(1000);
    indexing_before(&mut table, &[("body", options)], |table| {
        table.append(stream(&all.slice(2500, 500))).unwrap();
        for table in [table, &mut plain] {
            table.delete(col("id").between(900, 1099)).unwrap();
        }
    });
    let count = |table: &Table, filter| table.scan().filter(filter).count().unwrap() as usize;
    for (query, means) in cases() {
        let live = (0..900).chain(1100..3000);
        let wanted: Vec<i64> =
            live.filter(|&id| means(&Vec::from_iter(bodies[id as usize].split_whitespace()))).collect();
        assert!(wanted.len() > 20, "{query}");
        let ranked = hits(table.search_text("body", &query).k(3000));
        assert_eq!(ranked, hits(plain.search_text("body", &query).k(3000)), "{query}");
        let mut found: Vec<_> = ranked.iter().map(|hit| hit.0).collect();
        let top = table.search_text("body", &query).highlight(true);
        assert_eq!(ints_of(&top.run().unwrap(), "id"), found[..10], "{query}");
        assert_eq!(
            run_rounds(&table, top.tasks().unwrap(), |outputs| top.merge(outputs)),
            top.run().unwrap()
        );
        found.sort_unstable();
        assert_eq!(found, wanted, "{query}");
        for table in [&table, &plain] {
            assert_eq!(count(table, col("body").matches(query.clone())), wanted.len(), "{query}");
            assert_eq!(count(table, col("body").matches(!query.clone())), 2800 - wanted.len(), "{query}");
        }
    }
}

#[test]
fn highlights_are_the_characters_of_the_words_that_score() {
    let table = table_of(&rows(0, strings(&["Süße foxes were running by a hen"])));
    let table = indexed(table, FullText::new().stem(pilum::Language::English));
    let query = (TextQuery::from("fox") | TextQuery::prefix("run")) & !TextQuery::phrase("hen by", 0);
    let found = table.search_text("body", query).highlight(true).run().unwrap();
    let spans = found["_matches"].as_list::<i32>().value(0);
    let of = |end: &str| {
        let ends = arrow_cast::cast(&spans.as_struct()[end], &arrow_schema::DataType::Int64).unwrap();
        ends.as_primitive::<Int64Type>().values().to_vec()
    };
    assert_eq!((of("start"), of("end")), (vec![5, 16], vec![10, 23]));
}

#[test]
fn a_search_with_nothing_to_rank_by_or_a_bad_setting_is_refused() {
    let table = table_of(&rows(0, strings(&["fox"])));
    let fox = || TextQuery::from("fox");
    for query in [!fox(), fox() | !fox(), TextQuery::fuzzy("fox", 3), fox().boost(0.0)] {
        assert!(matches!(table.search_text("body", &query).run(), Err(Error::InvalidInput(_))), "{query}");
    }
}
