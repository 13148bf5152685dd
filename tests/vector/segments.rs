//! Building, extending, merging and retraining an index.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use pilum::{CancelToken, Context, Error, IndexOptions, Queries, col};

use crate::common::stream;
use crate::*;

fn on_disk(folder: &Path, vectors: &[Vector]) -> Table {
    let mut table = Table::create(folder, stream(&rows(0, column_of(vectors)))).unwrap();
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    table
}

/// The models that the latest version uses.
fn models(table: &mut Table, folder: &Path) -> BTreeSet<std::path::PathBuf> {
    table.cleanup(Duration::ZERO).unwrap();
    let paths = std::fs::read_dir(folder.join("files")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "model")).collect()
}

#[test]
fn optimize_keeps_the_model_unless_the_rows_have_grown_or_drifted() {
    let mut embedder = Embedder::new(1, 16);
    let (first, queries) = (embedder.vectors(4000), embedder.vectors(100));
    let cases = [
        ("alike", embedder.vectors(2000), false),
        ("grown", embedder.vectors(10_000), true),
        ("drifted", Embedder::new(2, 16).vectors(2000), true),
    ];
    for (name, more, retrains) in cases {
        let folder = tempfile::tempdir().unwrap();
        let mut table = on_disk(folder.path(), &first);
        let before = models(&mut table, folder.path());
        table.append(stream(&rows(4000, column_of(&more)))).unwrap();
        table.optimize().unwrap();
        assert_eq!(models(&mut table, folder.path()) != before, retrains, "{name}");
        let table = Table::open(folder.path()).unwrap();
        assert_eq!(table.indexes().unwrap()[0].unindexed_rows, 0);
        assert_recall(recall_of(&queries, |query| table.search("vector", query)), 0.95, name);
    }
}

#[test]
fn optimize_reads_only_the_new_rows_and_keeps_every_live_one() {
    let mut vectors = Embedder::new(7, 16).vectors(5250);
    // By the dot product, rows this long are in no list.
    [3, 8, 5200].into_iter().for_each(|id| vectors[id].iter_mut().for_each(|value| *value *= 30.0));
    for (metric, memory) in METRICS.into_iter().zip([1 << 30, 100_000, 1 << 30]) {
        let (folder, context) =
            (tempfile::tempdir().unwrap(), Context::builder().memory(memory).build().unwrap());
        let mut table = Table::create(folder.path(), stream(&rows(0, column_of(&vectors[..5000])))).unwrap();
        table.create_index("vector", IvfPq::new(metric)).unwrap();
        table.delete(col("id").lt(5) | col("id").between(2000, 2999)).unwrap();
        table.append(stream(&rows(5000, column_of(&vectors[5000..])))).unwrap();

        let profile = Profile::new();
        let table = Table::at(folder.path()).context(context).open().unwrap();
        let mut table = table.with_control(Control::new().profile(&profile));
        table.optimize_indexes().unwrap();
        assert_eq!(profile.count(Counter::RowsRead), 250, "{metric}");
        let index = table.indexes().unwrap().remove(0);
        assert_eq!((index.segments, index.unindexed_rows), (1, 0));
        let all = table.search("vector", &vectors[0]).k(6000);
        assert_eq!(hits(all.clone().probes(1)), hits(all.recall(1.0)), "{metric}");
        assert_recall(recall_of(&vectors[4900..5100], |query| table.search("vector", query)), 0.95, metric);
    }
}

#[test]
fn a_segment_without_a_vector_is_merged_like_any_other() {
    let vectors = Embedder::new(8, 8).vectors(17_000);
    let mut table = indexed(&vectors, IvfPq::new(Metric::L2));
    table.append(stream(&rows(17_000, column_of(&vec![vec![f32::NAN; 8]; 8200])))).unwrap();
    table.append(stream(&rows(25_200, column_of(&[vec![99.0; 8]])))).unwrap();
    assert_eq!(table.indexes().unwrap()[0].segments, 2);
    table.optimize().unwrap();
    assert_eq!(table.indexes().unwrap()[0].segments, 1);
    assert_eq!(ids(table.search("vector", vec![99.0; 8]).k(1).probes(3)), [25_200]);
}

#[test]
fn an_index_made_on_a_few_rows_is_trained_once_there_are_enough() {
    let vectors = Embedder::new(3, 8).vectors(3000);
    let mut table = table_of(&rows(0, column_of(&vectors[..5])));
    table.create_index("vector", IvfPq::new(Metric::Dot)).unwrap();
    assert_eq!(
        ids(table.search("vector", &vectors[0])),
        naive(Metric::Dot, &vectors[..5], &vectors[0], 10, |_| true)
    );
    table.append(stream(&rows(5, column_of(&vectors[5..])))).unwrap();
    table.optimize().unwrap();
    assert_recall(recall_of(&vectors[..100], |query| table.search("vector", query)), 0.95, "trained late");
}

#[test]
fn many_segments_give_what_one_does() {
    let vectors = Embedder::new(4, 16).vectors(6000);
    let whole = indexed(&vectors, IvfPq::new(Metric::L2));
    let mut parts = whole.clone();
    parts.create_index("vector", IndexOptions::from(IvfPq::new(Metric::L2)).segment_rows(1000)).unwrap();
    assert_eq!(parts.indexes().unwrap()[0].segments, 6);
    let search =
        |table: &Table| hits(table.search("vector", Queries::matrix(vectors[..4].concat(), 16)).probes(5));
    assert_eq!(search(&parts), search(&whole));
}

#[test]
fn a_build_that_spills_gives_a_whole_index() {
    let folder = tempfile::tempdir().unwrap();
    let vectors = Embedder::new(5, 8).vectors(30_000);
    let context = Context::builder().memory(200_000).cache(1).build().unwrap();
    let mut table =
        Table::at(folder.path()).context(context).write(stream(&rows(0, column_of(&vectors)))).unwrap();
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    let all = table.search("vector", &vectors[0]).k(30_000);
    assert_eq!(hits(all.clone().probes(1)), hits(all.recall(1.0)));
    assert_recall(recall_of(&vectors[..200], |query| table.search("vector", query)), 0.95, "spilled");
}

#[test]
fn a_build_reports_its_stages_and_can_be_cancelled_in_each() {
    let table = table_of(&rows(0, column_of(&Embedder::new(6, 8).vectors(2000))));
    for stage in ["training", "calibrating", "encoding", "writing"] {
        let (token, seen) = (CancelToken::new(), Arc::new(Mutex::new(Vec::new())));
        let notes = seen.clone();
        let control = Control::new().cancel_token(token.clone()).on_progress(move |progress| {
            notes.lock().unwrap().push(progress.stage);
            if progress.stage == stage {
                token.cancel();
            }
        });
        let mut table = table.clone().with_control(control);
        assert!(
            matches!(table.create_index("vector", IvfPq::new(Metric::L2)), Err(Error::Cancelled)),
            "{stage}"
        );
        assert!(seen.lock().unwrap().contains(&stage));
        table.refresh().unwrap();
        assert_eq!(table.version(), 1);
    }
}
