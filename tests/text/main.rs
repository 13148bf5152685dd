//! Full-text and hybrid search, through the public API.

#[path = "../common/mod.rs"]
mod common;

mod columns;
mod damage;
mod hybrid;
mod inputs;
mod naive;
mod pages;
mod queries;
mod ranking;
mod tasks;
mod words;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use pilum::{Context, FullText, IndexOptions, MemoryStorage, Storage, Table, TextMode, TextSearch};

use crate::common::{batch, ints, ints_of, stream};

const MODES: [TextMode; 3] = [TextMode::Any, TextMode::All, TextMode::Phrase];

fn strings<S: AsRef<str>>(values: &[S]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// Rows with an `id`, counting from `first`, and a `body`.
fn rows(first: i64, bodies: ArrayRef) -> RecordBatch {
    batch([("id", ints(first..first + bodies.len() as i64)), ("body", bodies)])
}

/// A table in memory whose operations have this budget.
fn table_within(memory: usize, rows: &RecordBatch) -> Table {
    let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
    let context = Context::builder().memory(memory).threads(3).build().unwrap();
    Table::at(storage).context(context).write(stream(rows)).unwrap()
}

fn indexed(mut table: Table, settings: FullText) -> Table {
    table.create_index("body", settings).unwrap();
    table
}

/// Makes `change`, and only then commits indexes that were planned before it, so that they lack its rows.
fn indexing_before(table: &mut Table, indexes: &[(&str, IndexOptions)], change: impl FnOnce(&mut Table)) {
    let build = |(column, options): &(&str, IndexOptions)| {
        let build = table.plan_index(*column, options.clone()).unwrap();
        let segments = Vec::from_iter(build.tasks().iter().map(|task| task.run(table).unwrap()));
        (build, segments)
    };
    let built = Vec::from_iter(indexes.iter().map(build));
    change(table);
    built.iter().for_each(|(build, segments)| table.commit_index(build, segments).unwrap());
}

fn floats_of(found: &RecordBatch, column: &str) -> Vec<Option<f32>> {
    found[column].as_primitive::<Float32Type>().iter().collect()
}

/// Each row's `id` and `_score`.
fn scored(found: &RecordBatch) -> Vec<(i64, f32)> {
    ints_of(found, "id").into_iter().zip(floats_of(found, "_score").into_iter().map(Option::unwrap)).collect()
}

fn hits(search: TextSearch) -> Vec<(i64, f32)> {
    scored(&search.columns(["id"]).run().unwrap())
}

/// The ids of all matching rows, ascending.
fn matching(table: &Table, words: &str, mode: TextMode) -> Vec<i64> {
    let mut ids: Vec<_> =
        hits(table.search_text("body", words).mode(mode).k(usize::MAX)).iter().map(|hit| hit.0).collect();
    ids.sort_unstable();
    ids
}

/// Made-up prose: a few words are very common, most are rare, and lengths vary widely.
struct Prose(fastrand::Rng);

impl Prose {
    fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    fn words(&mut self, count: usize) -> String {
        let words: Vec<_> =
            (0..count).map(|_| format!("w{}", 3000_f64.powf(self.0.f64().powf(1.3)) as u32)).collect();
        words.join(" ")
    }

    /// Rows of up to `longest` words.
    fn bodies(&mut self, count: usize, longest: usize) -> Vec<String> {
        let mut body = || {
            let length = (longest as f64 + 1.0).powf(self.0.f64().sqrt()) as usize - 1;
            self.words(length)
        };
        (0..count).map(|_| body()).collect()
    }

    /// One to four consecutive words of one of `bodies`.
    fn query(&mut self, bodies: &[String]) -> String {
        let words: Vec<_> = bodies[self.0.usize(..bodies.len())].split_whitespace().collect();
        let start = self.0.usize(..words.len().max(1));
        words.into_iter().skip(start).take(self.0.usize(1..=4)).collect::<Vec<_>>().join(" ")
    }
}
