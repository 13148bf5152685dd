//! The main job end to end: write a table, take rows, build a vector index, and search it.
//!
//! `cargo run --release --example quickstart [FILE.arrow]`
//!
//! The Arrow IPC file needs a column of `f32` vectors. Without one, driving scenes are generated.

use std::collections::HashSet;
use std::error::Error;
use std::fs::File;
use std::io::{BufReader, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, UInt64Type};
use arrow_array::{
    ArrayRef, FixedSizeListArray, Float32Array, Int32Array, RecordBatch, RecordBatchIterator,
    RecordBatchReader, StringArray,
};
use arrow_schema::{DataType, Field, FieldRef};
use pilum::{Control, IvfPq, Metric, Progress, Table};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const K: usize = 10;
const RECALL: f32 = 0.95;
const QUERIES: usize = 200;

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let data: Box<dyn RecordBatchReader> = match std::env::args().nth(1) {
        Some(path) => {
            let file = File::open(&path).map_err(|error| format!("{path}: {error}"))?;
            Box::new(arrow_ipc::reader::FileReader::try_new(BufReader::new(file), None)?)
        }
        None => {
            let scenes = scenes(200_000, 128)?;
            Box::new(RecordBatchIterator::new([Ok(scenes.clone())], scenes.schema()))
        }
    };
    let is_vector = |field: &&FieldRef| matches!(field.data_type(), DataType::FixedSizeList(item, _) if item.data_type() == &DataType::Float32);
    let column =
        data.schema().fields().iter().find(is_vector).ok_or("no column holds f32 vectors")?.name().clone();

    println!("pilum on {}", pilum::simd_level());
    let folder = tempfile::tempdir()?;
    let table = timed("write", 1, || Table::create(folder.path().join("table"), data))?;
    println!("  {} rows of {} columns", table.len(), table.schema().fields().len());
    if table.is_empty() {
        return Err("the file has no rows".into());
    }

    timed("scan", 1, || table.scan().run()?.try_for_each(|batch| batch.map(drop).map_err(Into::into)))?;
    let mut random = fastrand::Rng::with_seed(1);
    let positions: Vec<u64> = (0..QUERIES).map(|_| random.u64(..table.len())).collect();
    let rows = timed(&format!("take {QUERIES} rows"), 1, || table.take(&positions).run())?;

    let mut table = table.with_control(Control::new().on_progress(show_progress));
    timed("build the index", 1, || table.create_index(&column, IvfPq::new(Metric::L2)))?;

    // Halfway between two stored vectors, so that no query is in the table.
    let vectors: Vec<_> = rows[column.as_str()].as_fixed_size_list().iter().flatten().collect();
    let values = |vector: &ArrayRef| vector.as_primitive::<Float32Type>().values().clone();
    let between = |pair: &[ArrayRef]| {
        values(&pair[0]).iter().zip(&values(&pair[1])).map(|(a, b)| a.midpoint(*b)).collect()
    };
    let queries: Vec<Vec<f32>> = vectors.windows(2).map(between).collect();
    let search = |recall| {
        let nearest = |query: &Vec<f32>| {
            let hits = table.search(&column, query).k(K).recall(recall).columns(["_rowid"]).run()?;
            Ok(hits["_rowid"].as_primitive::<UInt64Type>().values().iter().copied().collect())
        };
        queries.iter().map(nearest).collect::<pilum::Result<Vec<HashSet<u64>>>>()
    };
    let found = timed(&format!("top {K}, a query"), queries.len(), || search(RECALL))?;
    let truth = timed(&format!("exact top {K}, a query"), queries.len(), || search(1.0))?;
    let hits: usize = found.iter().zip(&truth).map(|(found, truth)| found.intersection(truth).count()).sum();
    let recall = hits as f64 / truth.iter().map(HashSet::len).sum::<usize>() as f64;
    println!("recall {recall:.3} against exact search; asked for {RECALL}");
    Ok(())
}

/// Runs `work`, and prints its time divided by `times`.
fn timed<T>(label: &str, times: usize, work: impl FnOnce() -> pilum::Result<T>) -> pilum::Result<T> {
    let start = Instant::now();
    let result = work()?;
    let time = start.elapsed() / times.max(1) as u32;
    overwrite_line("");
    println!("{label:<24} {time:>10.2?}");
    Ok(result)
}

fn show_progress(Progress { stage, done, total }: Progress) {
    overwrite_line(&format!("  {stage} {}%", 100 * done / total.max(1)));
}

fn overwrite_line(text: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}

/// Scenes whose embeddings vary along a few directions, as real ones do.
fn scenes(rows: usize, dimensions: usize) -> Result<RecordBatch> {
    const DIRECTIONS: usize = 16;
    let mut random = fastrand::Rng::with_seed(0);
    let mut signed = move || random.f32() - 0.5;
    let directions: Vec<f32> = (0..DIRECTIONS * dimensions).map(|_| signed()).collect();
    let mut values: Vec<f32> = (0..rows * dimensions).map(|_| 0.05 * signed()).collect();
    for vector in values.chunks_mut(dimensions) {
        for direction in directions.chunks(dimensions) {
            let weight = signed();
            vector.iter_mut().zip(direction).for_each(|(value, step)| *value += weight * step);
        }
    }
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    let embeddings =
        FixedSizeListArray::try_new(item, dimensions as i32, Arc::new(Float32Array::from(values)), None)?;
    let vehicles = (0..rows).map(|row| ["sedan", "suv", "truck", "bus", "van"][row % 5]);
    let uris = (0..rows).map(|row| format!("s3://fleet/clips/{row}.mp4"));
    Ok(RecordBatch::try_from_iter([
        (
            "device",
            Arc::new(Int32Array::from_iter_values((0..rows as i32).map(|row| row % 1000))) as ArrayRef,
        ),
        ("vehicle", Arc::new(StringArray::from_iter_values(vehicles))),
        ("uri", Arc::new(StringArray::from_iter_values(uris))),
        ("embedding", Arc::new(embeddings)),
    ])?)
}
