//! Writes and scans one file far larger than the memory budget, and streams a 3 GiB blob in and out.
//! Reports the most memory held, mapped pages aside. Needs Linux.
//!
//! `cargo bench --bench large_file [-- GIGABYTES]`; the default is 20.

mod common;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use pilum::{BLOB_KEY, Context, FileReader, FileWriter};

const BATCH_ROWS: usize = 20_000;
const BLOB_BYTES: u64 = 3 << 30;

fn held_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// Runs `job`, which returns the bytes that it moved, and checks its memory against the budget.
fn measure(name: &str, job: impl FnOnce() -> u64) {
    let done = Arc::new(AtomicBool::new(false));
    let watcher = std::thread::spawn({
        let done = done.clone();
        let look = |_| {
            std::thread::sleep(Duration::from_millis(2));
            held_bytes()
        };
        move || (0..).take_while(|_| !done.load(Ordering::Relaxed)).map(look).max().unwrap_or(0)
    });
    let start = Instant::now();
    let (gigabytes, seconds) = (job() as f64 / 1e9, start.elapsed().as_secs_f64());
    done.store(true, Ordering::Relaxed);
    let peak = watcher.join().unwrap();
    println!("{name}: {gigabytes:.1} GB in {seconds:.1} s, at most {} MiB held", peak >> 20);
    assert!(peak <= Context::default().memory() as u64, "over the budget");
}

fn sample() -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(1);
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..BATCH_ROWS as i64));
    let uris = (0..BATCH_ROWS).map(|row| format!("s3://fleet/{:08x}/{row}.mp4", random.u32(..)));
    let uris = Arc::new(StringArray::from_iter_values(uris));
    let (vectors, images) =
        (common::vectors(&mut random, BATCH_ROWS, 128), common::images(&mut random, BATCH_ROWS, 500));
    RecordBatch::try_from_iter([("id", ids), ("uri", uris), ("vector", vectors), ("image", images)]).unwrap()
}

fn main() {
    let gigabytes: u64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(20);
    let (folder, sample) = (common::folder(), sample());
    let path = folder.path().join("rows.pilum");
    measure("write", || {
        let mut writer = FileWriter::create(&path, sample.schema()).unwrap();
        while writer.bytes_written() < gigabytes * 1_000_000_000 {
            // A copy, so that the batches that the writer holds count against it.
            let halves = [sample.slice(0, BATCH_ROWS / 2), sample.slice(BATCH_ROWS / 2, BATCH_ROWS / 2)];
            writer.write(&arrow_select::concat::concat_batches(&sample.schema(), &halves).unwrap()).unwrap();
        }
        writer.finish().unwrap();
        path.metadata().unwrap().len()
    });
    common::evict(&path);
    measure("cold scan", || {
        let reader = FileReader::open(&path).unwrap();
        let rows: usize = reader.scan().run().unwrap().map(|batch| batch.unwrap().num_rows()).sum();
        assert_eq!(rows as u64, reader.rows());
        reader.size()
    });
    std::fs::remove_file(&path).unwrap();

    measure("blob write", || {
        let blob = Field::new("blob", DataType::Binary, false).with_metadata([(BLOB_KEY, "true")]);
        let schema = Schema::new(vec![sample.schema().field(0).clone(), blob]);
        let mut writer = FileWriter::create(&path, schema.into()).unwrap();
        let source = std::io::repeat(7).take(BLOB_BYTES);
        writer.write_blobs(&sample.project(&[0]).unwrap().slice(0, 1), "blob", [Some(source)]).unwrap();
        writer.finish().unwrap();
        BLOB_BYTES
    });
    common::evict(&path);
    measure("cold blob read", || {
        let mut blob = FileReader::open(&path).unwrap().open_blob("blob", 0).unwrap().unwrap();
        std::io::copy(&mut blob, &mut std::io::sink()).unwrap()
    });
}
