//! A search that is run as tasks gives what it gives in one piece.

use pilum::{Control, Error, Table, col};

use crate::columns::{articles, uneven_indexes};
use crate::common::{run_round, run_rounds, stream};
use crate::{MODES, Prose, indexing_before, table_within};

/// Several segments in each column, deleted rows, and more unindexed ones than one task takes.
fn uneven_table() -> Table {
    let mut prose = Prose::new(21);
    let all = articles(&prose.bodies(3500, 6), &prose.bodies(3500, 25));
    let mut table = table_within(50_000, &all.slice(0, 2000));
    indexing_before(&mut table, &uneven_indexes(), |table| {
        table.delete(col("id").between(400, 499)).unwrap();
        table.append(stream(&all.slice(2000, 1500))).unwrap();
    });
    table
}

#[test]
fn tasks_give_the_same_rows() {
    let table = uneven_table();
    for (words, mode) in ["w1 w2", "w40 w1", ""].into_iter().flat_map(|words| MODES.map(|mode| (words, mode)))
    {
        let one = table.search_text("body", words).mode(mode).k(20);
        let filtered = one.clone().filter(col("id").gt(1500));
        for search in [one.clone().also_in("title", 3.0), filtered.clone().prefilter(false), filtered, one] {
            let tasks = search.tasks().unwrap();
            assert_eq!(tasks.len(), 7);
            assert_eq!(run_rounds(&table, tasks, |outputs| search.merge(outputs)), search.run().unwrap());
        }
    }
}

#[test]
fn a_missing_output_or_another_version_is_refused() {
    let mut table = uneven_table();
    let search = table.search_text("body", "w1");
    let tasks = search.tasks().unwrap();
    assert!(matches!(search.merge(&run_round(&table, &tasks[1..])), Err(Error::InvalidInput(_))));
    table.delete(col("id").eq(0)).unwrap();
    assert!(matches!(tasks[0].run(&table, &Control::new()), Err(Error::InvalidInput(_))));
}
