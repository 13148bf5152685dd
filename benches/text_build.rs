//! How the time to build a full-text index, and to search it, grows from a corpus to ten times its size.
//!
//! `cargo bench --bench text_build [FILE]`. The corpus is the paragraphs of a text file, or made-up
//! prose. Each further copy respells its long words, so that the vocabulary grows as real ones do.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray};
use arrow_schema::ArrowError;
use pilum::{Context, FullText, Table, TextMode};

const QUERIES: usize = 200;

fn made_up_prose() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut paragraph = || {
        let words = (0..random.usize(4..44)).map(|_| {
            let rank = 300_000_f64.powf(random.f64()) as u64;
            let mut letters = fastrand::Rng::with_seed(rank);
            (0..2 + rank.ilog(4)).map(|_| letters.lowercase()).collect::<String>()
        });
        words.collect::<Vec<_>>().join(" ")
    };
    (0..250_000).map(|_| paragraph()).collect()
}

fn copy_of(paragraphs: &[String], copy: usize) -> Result<RecordBatch, ArrowError> {
    let respell =
        |word: &str| if copy > 0 && word.len() > 9 { format!("{copy}{word}") } else { word.to_owned() };
    let bodies = paragraphs.iter().map(|body| body.split(' ').map(respell).collect::<Vec<_>>().join(" "));
    RecordBatch::try_from_iter([("body", Arc::new(StringArray::from_iter_values(bodies)) as ArrayRef)])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paragraphs = match std::env::args().skip(1).find(|argument| !argument.starts_with('-')) {
        Some(path) => std::fs::read_to_string(path)?.split("\n\n").map(String::from).collect(),
        None => made_up_prose(),
    };
    let some = paragraphs.iter().step_by(paragraphs.len().div_ceil(QUERIES));
    let queries: Vec<_> =
        some.map(|body| body.split_whitespace().skip(1).take(3).collect::<Vec<_>>().join(" ")).collect();
    let schema = copy_of(&[], 0)?.schema();

    println!("copies  budget MB  build ms  ms a copy  index MB  any µs  all µs  phrase µs");
    for (copies, budget) in [(1, 1024), (3, 1024), (10, 1024), (10, 128)] {
        let folder = tempfile::tempdir()?;
        let batches =
            RecordBatchIterator::new((0..copies).map(|copy| copy_of(&paragraphs, copy)), schema.clone());
        let context = Context::builder().memory(budget << 20).build()?;
        let mut table = Table::at(folder.path()).context(context).write(batches)?;
        let began = Instant::now();
        table.create_index("body", FullText::new())?;
        let (build, size) = (began.elapsed().as_secs_f64() * 1e3, table.indexes()?[0].bytes as f64 / 1e6);
        print!("{copies:>6} {budget:>10} {build:>9.0} {:>10.0} {size:>9.1}", build / copies as f64);
        for mode in [TextMode::Any, TextMode::All, TextMode::Phrase] {
            let mut best = f64::INFINITY;
            for _ in 0..5 {
                let began = Instant::now();
                for words in &queries {
                    table.search_text("body", words).mode(mode).columns(["_rowid"]).run()?;
                }
                best = best.min(began.elapsed().as_secs_f64() * 1e6 / queries.len() as f64);
            }
            print!(" {best:>7.0}");
        }
        println!();
    }
    Ok(())
}
