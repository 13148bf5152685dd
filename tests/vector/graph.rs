//! A graph beside the partitions keeps the recall, and gives way to them where it does not suit.

use pilum::{Context, Error, col};

use crate::*;

const ROWS: usize = 10_000;

fn with_graph(metric: Metric) -> IvfPq {
    IvfPq::new(metric).graph(true)
}

/// The recall of `search`, by distance, and the share of the `queries` that the graph served alone.
fn outcome(queries: &[Vector], search: impl Fn(&Vector) -> Search) -> (f32, f32) {
    let (mut recall, mut served) = (0.0, 0.0);
    for query in queries {
        let profile = Profile::new();
        let found = hits(search(query).control(Control::new().profile(&profile)));
        let wanted = hits(search(query).recall(1.0));
        assert_eq!(found.len(), wanted.len());
        let last = wanted[wanted.len() - 1].1;
        recall += found.iter().filter(|hit| hit.1 <= last).count() as f32 / wanted.len() as f32;
        served += f32::from(profile.count(Counter::Nodes) > 0 && profile.count(Counter::Partitions) == 0);
    }
    (recall / queries.len() as f32, served / queries.len() as f32)
}

#[test]
fn a_graph_reaches_each_target_for_every_metric() {
    let mut embedder = Embedder::new(1, 72);
    let (vectors, queries) = (embedder.vectors(ROWS), embedder.vectors(150));
    for metric in METRICS {
        let table = indexed(&vectors, with_graph(metric));
        for (k, target, count) in [(1, 0.95, 150), (10, 0.95, 100), (10, 0.99, 60), (30, 0.9, 30)] {
            let (recall, served) =
                outcome(&queries[..count], |query| table.search("vector", query).k(k).recall(target));
            assert_recall(recall, target, (metric, k));
            assert!(served > 0.9 || (k, target) != (10, 0.95), "{metric}: the graph served {served}");
        }
        let search = table.search("vector", &queries[0]);
        assert!(search.explain().unwrap().contains("graph: in 1 segments"));
        assert_eq!(profile_of(search.k(100)).count(Counter::Nodes), 0);
    }
}

#[test]
fn filters_copies_appends_and_deletes_keep_the_target() {
    let mut embedder = Embedder::new(2, 24);
    let mut vectors = embedder.vectors(ROWS);
    // Ranges of ids are then regions of the space.
    vectors.sort_by(|a, b| a[0].total_cmp(&b[0]));
    for row in (0..ROWS).step_by(200) {
        let copy = vectors[row].clone();
        vectors[row..row + 40].fill(copy);
    }
    let mut table = indexed(&vectors, with_graph(Metric::L2));
    let queries = embedder.vectors(100);
    let check = |table: &Table, case: &str| {
        let (recall, served) = outcome(&queries, |query| table.search("vector", query));
        assert_recall(recall, 0.95, case);
        assert!(served > 0.5, "{case}: the graph served {served}");
    };
    check(&table, "fresh");
    for filter in [col("id").ge(1_000), col("id").ge(5_000), col("id").lt(3_000)] {
        let (recall, _) = outcome(&queries, |query| table.search("vector", query).filter(&filter));
        assert_recall(recall, 0.95, &filter);
    }
    table.delete(col("id").is_in((0..ROWS as i64).step_by(7))).unwrap();
    check(&table, "deleted");
    table.append(rows(ROWS, column_of(&queries))).unwrap();
    assert_eq!(ids(table.search("vector", &queries[5]).k(1)), [ROWS as i64 + 5]);
    table.optimize_indexes().unwrap();
    check(&table, "merged");
}

#[test]
fn a_graph_is_the_same_in_any_budget_and_a_flipped_bit_is_an_error() {
    let mut embedder = Embedder::new(3, 40);
    let (vectors, queries) = (embedder.vectors(ROWS), embedder.vectors(20));
    let folder = tempfile::tempdir().unwrap();
    let mut table = Table::at(folder.path()).write(rows(0, column_of(&vectors))).unwrap();
    let mut answers = Vec::new();
    for memory in [1 << 30, 4 << 20] {
        let build = table.plan_index("vector", with_graph(Metric::L2)).unwrap();
        let context = Context::builder().memory(memory).build().unwrap();
        let worker = Table::at(folder.path()).context(context).open().unwrap();
        let segments: Vec<_> = build.tasks().iter().map(|task| task.run(&worker).unwrap()).collect();
        table.commit_index(&build, &segments).unwrap();
        // Enough rounds for the codes to move to a copy in memory.
        for _ in 0..5 {
            answers.push(Vec::from_iter(queries.iter().map(|query| hits(table.search("vector", query)))));
        }
    }
    assert!(profile_of(table.search("vector", &queries[0])).count(Counter::Nodes) > 0);
    assert!(answers.iter().all(|answer| *answer == answers[0]));

    for entry in std::fs::read_dir(folder.path().join("files")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "index") {
            let mut bytes = std::fs::read(&path).unwrap();
            let end = bytes.len() - 4096;
            bytes[end / 2..end].iter_mut().step_by(256).for_each(|byte| *byte ^= 1);
            std::fs::write(&path, bytes).unwrap();
        }
    }
    let table = Table::at(folder.path()).context(Context::builder().build().unwrap()).open().unwrap();
    let outcomes: Vec<_> =
        queries.iter().map(|query| table.search("vector", query).columns(["id"]).run()).collect();
    assert!(outcomes.iter().any(Result::is_err));
    for (outcome, wanted) in outcomes.into_iter().zip(&answers[0]) {
        match outcome {
            Ok(found) => assert_eq!(&hits_of(&found), wanted),
            Err(error) => assert!(matches!(error, Error::Corrupt(_)), "{error}"),
        }
    }
}
