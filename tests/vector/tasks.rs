//! Searches and builds that are cut into tasks.

use pilum::{BuiltSegment, Error, IndexOptions, IndexTask, Queries, col};

use crate::common::{run_round, run_rounds, stream};
use crate::*;

/// Three segments that were built apart, some deleted rows, and some that are not indexed.
fn uneven_table(vectors: &[Vector], metric: Metric) -> Table {
    let mut table = table_of(&rows(0, column_of(&vectors[..9000])));
    let build =
        table.plan_index("vector", IndexOptions::from(IvfPq::new(metric)).segment_rows(3000)).unwrap();
    let run = |task: &IndexTask| {
        let built = IndexTask::from_bytes(&task.to_bytes()).unwrap().run(&table).unwrap();
        BuiltSegment::from_bytes(&built.to_bytes()).unwrap()
    };
    let segments: Vec<_> = build.tasks().iter().map(run).collect();
    table.commit_index(&build, &segments).unwrap();
    table.append(stream(&rows(9000, column_of(&vectors[9000..])))).unwrap();
    table.delete(col("id").between(100, 999)).unwrap();
    table
}

fn as_tasks(table: &Table, search: &Search) -> RecordBatch {
    run_rounds(table, search.tasks().unwrap(), |outputs| search.merge(outputs))
}

#[test]
fn tasks_reach_the_recall_with_true_distances() {
    let mut embedder = Embedder::new(1, 16);
    let (vectors, queries) = (embedder.vectors(9500), embedder.vectors(60));
    for metric in METRICS {
        let table = uneven_table(&vectors, metric);
        for (query, filter) in queries.chunks(3).zip([true.into(), col("id").gt(2000)].iter().cycle()) {
            let search = table
                .search("vector", Queries::matrix(query.concat(), 16))
                .k(40)
                .filter(filter)
                .columns(["id"]);
            assert_eq!(search.tasks().unwrap().len(), 4);
            let exact = search.clone().recall(1.0);
            assert_eq!(as_tasks(&table, &exact), exact.clone().run().unwrap());
            let (found, wanted) = (hits_of(&as_tasks(&table, &search.recall(0.99))), hits(exact));
            assert_eq!(found.len(), 120);
            assert!(found.iter().filter(|hit| wanted.contains(hit)).count() >= 114, "{metric}");
        }
    }
}

#[test]
fn only_the_merged_candidates_are_reranked() {
    let vectors = Embedder::new(2, 16).vectors(9001);
    let table = uneven_table(&vectors, Metric::L2);
    let (search, profile) = (table.search("vector", &vectors[0]).k(100), Profile::new());
    let control = Control::new().profile(&profile);
    let run = |tasks: Vec<pilum::SearchTask>| {
        tasks.iter().map(|task| task.run(&table, &control).unwrap()).collect::<Vec<_>>()
    };
    let estimates = run(search.tasks().unwrap());
    assert_eq!(profile.count(Counter::Reranked), 1, "the one row that is not indexed");
    let pilum::Merged::Tasks(second) = search.merge(&estimates).unwrap() else {
        panic!("there is a second round")
    };
    run(second);
    assert!((100..200).contains(&profile.count(Counter::Reranked)), "{profile}");
}

#[test]
fn an_empty_table_still_has_a_result() {
    let table = table_of(&rows(0, column_of(&[vec![1.0]])).slice(0, 0));
    let search = table.search("vector", [1.0]);
    assert_eq!(as_tasks(&table, &search), search.run().unwrap());
}

#[test]
fn outputs_that_are_not_one_whole_round_are_refused() {
    let vectors = Embedder::new(3, 8).vectors(9001);
    let mut table = uneven_table(&vectors, Metric::L2);
    let search = table.search("vector", &vectors[0]);
    let tasks = search.tasks().unwrap();
    let outputs = run_round(&table, &tasks);
    let pair = table.search("vector", Queries::matrix(vectors[..2].concat(), 8));
    for error in [search.merge(&[]), search.merge(&outputs[1..]), pair.merge(&outputs)] {
        assert!(matches!(error, Err(Error::InvalidInput(_))));
    }
    table.delete(col("id").eq(0)).unwrap();
    assert!(tasks[0].run(&table, &Control::new()).unwrap_err().to_string().contains("version"));
}
