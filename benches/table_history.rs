//! What a commit and an open cost as a table's history grows to 100,000 versions.
//!
//! `cargo bench --bench table_history [VERSIONS]`. Commits are synced, to the system's temporary folder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader};
use pilum::{Result, Table};

const SAMPLES: u32 = 500;

fn one_row(key: u64) -> impl RecordBatchReader {
    let keys: ArrayRef = Arc::new(Int64Array::from(vec![key as i64]));
    let batch = RecordBatch::try_from_iter([("key", keys)]).expect("one column makes a batch");
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|_| began.elapsed())
}

fn main() -> Result<()> {
    let most = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100_000);
    let folder = tempfile::tempdir()?;
    let mut tables = Vec::new();
    for versions in [1000, most] {
        let mut table = Table::create(folder.path().join(tables.len().to_string()), one_row(0))?;
        while table.version() < versions {
            table.append(one_row(table.version()))?;
        }
        tables.push((versions, table, Duration::ZERO, Duration::ZERO));
    }
    // The two take turns, so that the disk's moods affect both alike.
    for _ in 0..SAMPLES {
        for (_, table, commits, opens) in &mut tables {
            *commits += timed(|| table.append(one_row(table.version())))?;
            *opens += timed(|| Table::open(table.location()))?;
        }
    }
    println!("{:>9} {:>12} {:>12}", "versions", "mean commit", "mean open");
    for (versions, _, commits, opens) in tables {
        println!("{versions:>9} {:>12.1?} {:>12.1?}", commits / SAMPLES, opens / SAMPLES);
    }
    Ok(())
}
