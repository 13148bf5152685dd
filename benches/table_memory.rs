//! Peak heap memory of table changes on data larger than the memory budget. Linux only.
//!
//! `cargo bench --bench table_memory [CASE...]`, with the cases `compact`, `strings`, `upsert` and `sort`.
//! Each measurement runs in a process of its own. Mapped files are not counted.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow_array::{
    ArrayRef, BinaryArray, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader, StringArray,
};
use pilum::{Index, Result, Table, col};

const MIB: usize = 1 << 20;

/// The rows with the keys `0..rows`, in batches.
fn generated(rows: i64, batch_rows: i64, values: fn(&[i64]) -> ArrayRef) -> impl RecordBatchReader {
    let batch = move |start: i64| {
        let keys: Vec<_> = (start..rows.min(start + batch_rows)).collect();
        RecordBatch::try_from_iter([("value", values(&keys)), ("key", Arc::new(Int64Array::from(keys)) as _)])
    };
    let schema = batch(rows).expect("the columns are equally long").schema();
    RecordBatchIterator::new((0..rows).step_by(batch_rows as usize).map(batch), schema)
}

fn noise(keys: &[i64]) -> ArrayRef {
    let value = |_| {
        let mut bytes = vec![0; MIB];
        fastrand::fill(&mut bytes);
        bytes
    };
    Arc::new(BinaryArray::from_iter_values(keys.iter().map(value)))
}

fn long_strings(keys: &[i64]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(keys.iter().map(|key| format!("{key:08}").repeat(MIB / 8))))
}

fn numbers(keys: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(keys.iter().map(|_| fastrand::i64(..))))
}

fn anonymous_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
    kib.unwrap_or(0) / 1024
}

/// Runs `step` on the table at `path` in a fresh process, which prints its time and peak memory.
fn measure(label: &str, step: &str, path: &Path) -> Result<()> {
    let status = Command::new(std::env::current_exe()?).args(["--step", step, label]).arg(path).status()?;
    assert!(status.success(), "{label} failed");
    Ok(())
}

fn run_step(step: &str, label: &str, path: &str) -> Result<()> {
    let (mut table, done, began) = (Table::open(path)?, AtomicBool::new(false), Instant::now());
    let mut work = || match step {
        "compact" => table.compact().map(|compacted| compacted.rows_rewritten),
        "scan" => table.scan().run()?.map(|batch| Ok(batch?.num_rows() as u64)).sum(),
        "update" => table.update().set("key", -1).filter(col("key").ge(100)).run(),
        "upsert" => table.upsert(generated(500, 500, numbers), ["key"]).run().map(|counts| counts.updated),
        _ => table.sort(["value"]).map(|()| table.len()),
    };
    std::thread::scope(|scope| {
        let peak = scope.spawn(|| {
            let mut peak = 0;
            while !done.load(Ordering::Relaxed) {
                peak = anonymous_mib().max(peak);
                std::thread::sleep(Duration::from_millis(1));
            }
            peak.max(anonymous_mib())
        });
        let (rows, time) = (work(), began.elapsed());
        done.store(true, Ordering::Relaxed);
        let peak = peak.join().expect("sampling cannot panic");
        println!("{label:<52} {:>9} rows {time:>9.1?} {peak:>5} MiB", rows?);
        Ok(())
    })
}

fn run_case(case: &str, path: &Path) -> Result<()> {
    match case {
        "compact" => {
            let mut table = Table::create(path, generated(100, 10, noise))?;
            (1..40).try_for_each(|_| table.append(generated(100, 10, noise)).map(drop))?;
            measure("compact 4,000 rows of 1 MiB in 40 fragments", "compact", path)?;
            table.append(generated(10, 10, noise))?;
            measure("append 10 rows, and compact again", "compact", path)
        }
        "strings" => {
            let mut table = Table::create(path, generated(0, 1, long_strings))?;
            table.append(generated(3000, 10, long_strings))?;
            for step in ["scan", "update", "compact"] {
                measure(&format!("{step} 3,000 strings of 1 MiB"), step, path)?;
            }
            Ok(())
        }
        "upsert" => [100_000, 10_000_000].into_iter().try_for_each(|rows| {
            let path = &path.join(rows.to_string());
            let mut table = Table::create(path, generated(rows, 1 << 16, numbers))?;
            measure(&format!("upsert 500 rows into {rows}"), "upsert", path)?;
            table.create_index("key", Index::BTree)?;
            measure(&format!("upsert 500 rows into {rows}, with a BTree"), "upsert", path)
        }),
        _ => {
            Table::create(path, generated(60_000_000, 1 << 16, numbers))?;
            measure("sort 60 million rows of 16 bytes", "sort", path)
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [flag, step, label, path] = &arguments[..]
        && flag == "--step"
    {
        return run_step(step, label, path);
    }
    let chosen = |case: &&str| arguments.is_empty() || arguments.iter().any(|argument| argument == case);
    let mut cases = ["compact", "strings", "upsert", "sort"].into_iter().filter(chosen);
    cases.try_for_each(|case| run_case(case, tempfile::tempdir()?.path()))
}
