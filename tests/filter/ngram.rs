//! The n-gram index names a superset of the rows, which are tested again.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use fastrand::Rng;
use pilum::{Access, Control, Counter, Filter, Index, Profile, Table, col, lit};

use crate::common::{batch, ints, ints_of, table_of};

/// Few letters, so that most rows with a pattern's grams do not match it. `İ` and `K` fold to fewer bytes.
const LETTERS: [&str; 9] = ["a", "b", "A", "k", "\u{212A}", "é", "É", "İ", "i"];

fn text(random: &mut Rng, most: usize) -> String {
    (0..random.usize(..=most)).map(|_| LETTERS[random.usize(..LETTERS.len())]).collect()
}

fn texts(random: &mut Rng, rows: usize) -> ArrayRef {
    Arc::new(StringArray::from_iter((0..rows).map(|row| (row % 11 != 0).then(|| text(random, 24)))))
}

fn ids(table: &Table, filter: Filter) -> Vec<i64> {
    ints_of(&table.scan().columns(["id"]).filter(filter).to_batch().unwrap(), "id")
}

#[test]
fn patterns_find_the_same_rows_by_index_and_by_scan() {
    let random = &mut Rng::with_seed(3);
    let mut table = table_of(&batch([("id", ints(0..6000)), ("text", texts(random, 6000))]));
    table.create_index("text", Index::Ngram).unwrap();
    table.append(batch([("id", ints(6000..6500)), ("text", texts(random, 500))])).unwrap();
    table.delete((col("id") % 5).eq(0)).unwrap();
    let mut found = 0;
    for round in 0..300 {
        let wildcard = ["%", "_", ""][round % 3];
        let pattern = format!("%{}{wildcard}{}%", text(random, 4), text(random, 3));
        let like = if round % 2 == 0 { col("text").like(&pattern) } else { col("text").ilike(&pattern) };
        for filter in [like.clone(), !like.clone(), like.clone() | col("id").lt(9), like & col("id").gt(5000)]
        {
            let expected = ids(&table, filter.clone().using(Access::Scan));
            assert_eq!(ids(&table, filter.clone().using(Access::Index)), expected, "{filter}");
            found += expected.len();
        }
    }
    assert!(found > 10_000);
}

fn regular_expression(random: &mut Rng, depth: usize) -> String {
    let part = |random: &mut Rng| match random.usize(..if depth == 0 { 4 } else { 8 }) {
        0..3 => text(random, 5),
        3 => ["[aA]", "[ab]", ".", "[éÉ]", "[kK]", "b?", "i*", "(?i)"][random.usize(..8)].to_owned(),
        4 => format!("({}|{})", regular_expression(random, depth - 1), regular_expression(random, depth - 1)),
        _ => format!("({}){}", regular_expression(random, depth - 1), ["?", "*", "+", ""][random.usize(..4)]),
    };
    (0..random.usize(1..=2)).map(|_| part(random)).collect()
}

#[test]
fn regular_expressions_find_the_same_rows_with_the_index() {
    let random = &mut Rng::with_seed(4);
    let rows = batch([("id", ints(0..3000)), ("text", texts(random, 3000))]);
    let plain = table_of(&rows);
    let mut indexed = table_of(&rows);
    indexed.create_index("text", Index::Ngram).unwrap();
    let mut served = 0;
    for round in 0..300 {
        let pattern = regular_expression(random, 2);
        let function = if round % 5 == 0 { "regexp_full_match" } else { "regexp_like" };
        let matches: Filter =
            col("text").call(function, [lit(pattern), lit(["", "i", "l"][round % 3])]).into();
        let plan = indexed.scan().filter(matches.clone().using(Access::Index)).explain().unwrap();
        served += usize::from(plan.contains("ngram index"));
        for filter in [matches.clone(), !matches] {
            assert_eq!(
                ids(&indexed, filter.clone().using(Access::Index)),
                ids(&plain, filter.clone()),
                "{filter}"
            );
        }
    }
    assert!(served > 100, "{served}");
}

#[test]
fn only_the_rows_with_a_rare_substring_are_tested() {
    let lines =
        (0..50_000).map(|id| format!("GET /scenes/{id} {}", if id == 777 { "timeout" } else { "ok" }));
    let mut table = table_of(&batch([("line", Arc::new(StringArray::from_iter_values(lines)) as _)]));
    table.create_index("line", Index::Ngram).unwrap();
    let profile = Profile::default();
    let scan = table.scan().filter(col("line").ilike("%TimeOut%"));
    assert!(scan.explain().unwrap().contains("ngram index"));
    assert_eq!(scan.control(Control::default().profile(&profile)).count().unwrap(), 1);
    assert_eq!(profile.count(Counter::RowsFiltered), 1);
}

#[test]
fn texts_that_hold_every_trigram_of_a_pattern_are_ruled_out() {
    let text = |id| if id == 7 { "timeout".to_owned() } else { format!("tim ime meo eou out {id}") };
    let mut table =
        table_of(&batch([("text", Arc::new(StringArray::from_iter_values((0..5000).map(text))) as _)]));
    table.create_index("text", Index::Ngram).unwrap();
    let count = |pattern| {
        let profile = Profile::default();
        let scan = table.scan().filter(col("text").like(pattern).using(Access::Index));
        (
            scan.control(Control::default().profile(&profile)).count().unwrap(),
            profile.count(Counter::RowsFiltered),
        )
    };
    assert_eq!(count("%timeout%"), (1, 1));
    // Three bytes are found at the very end too.
    assert_eq!(count("%999%"), (5, 5));
}

#[test]
fn only_text_can_have_the_index() {
    let error = table_of(&batch([("id", ints(0..3))])).create_index("id", Index::Ngram).unwrap_err();
    assert!(error.to_string().contains("needs text"), "{error}");
}
