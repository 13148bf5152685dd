//! Times counts by index, by scan and as planned, from 0.001% to 90% of the rows and for long IN lists.
//! The plan that is chosen should never take more than 1.5 times as long as the other.
//!
//! `cargo bench --bench plan_choice -- [rows]`

use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use pilum::{Access, Filter, Index, Literal, Result, Table, col};

const SHARES: [f64; 8] = [0.00001, 0.0001, 0.001, 0.01, 0.1, 0.3, 0.5, 0.9];
const LIST_LENGTHS: [usize; 3] = [100, 10_000, 100_000];
const GOAL: f64 = 1.5;

/// A column, and the value that it has for each number below the row count. Values rise with the numbers.
struct Column {
    name: &'static str,
    index: Index,
    is_sorted: bool,
    values: fn(&[i64]) -> ArrayRef,
}

fn columns() -> [Column; 6] {
    fn integers(numbers: &[i64], step: i64) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(numbers.iter().map(|number| number / step)))
    }
    fn words(numbers: &[i64], step: i64) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(
            numbers.iter().map(|number| format!("clip/{:09}", number / step)),
        ))
    }
    let floats = |numbers: &[i64]| {
        Arc::new(Float64Array::from_iter_values(numbers.iter().map(|&n| n as f64 / 1e4))) as _
    };
    let column = |name, index, is_sorted, values| Column { name, index, is_sorted, values };
    [
        column("key", Index::BTree, false, |numbers| integers(numbers, 1)),
        column("sorted", Index::BTree, true, |numbers| integers(numbers, 1)),
        column("narrow", Index::BTree, false, |numbers| integers(numbers, 10_000)),
        column("float", Index::BTree, false, floats),
        column("text", Index::BTree, false, |numbers| words(numbers, 1)),
        column("category", Index::Bitmap, false, |numbers| words(numbers, 100_000)),
    ]
}

/// The least time that a count takes, in milliseconds.
fn time(table: &Table, filter: &Filter) -> Result<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed().as_millis() < 30 {
        let start = Instant::now();
        table.count(filter)?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(times.into_iter().fold(f64::INFINITY, f64::min))
}

/// Prints one line, and returns the chosen plan's time over the quicker one's.
fn compare(table: &Table, case: &str, filter: Filter) -> Result<f64> {
    let [by_index, by_scan] = [Access::Index, Access::Scan].map(|access| filter.clone().using(access));
    assert_eq!(table.count(&by_index)?, table.count(&by_scan)?);
    let (index, scan, planned) = (time(table, &by_index)?, time(table, &by_scan)?, time(table, &filter)?);
    let uses_index = table.scan().filter(filter).explain()?.contains(" index: ");
    let (choice, ratio) = if uses_index { ("index", index / scan) } else { ("scan", scan / index) };
    println!("{case:<24} {index:>9.3} {scan:>9.3} {planned:>9.3}  {choice:<6} {:.2}", ratio.max(1.0));
    Ok(ratio)
}

fn main() -> Result<()> {
    let rows: i64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(5_000_000);
    let (ascending, mut worst) = (Vec::from_iter(0..rows), 1f64);
    let mut shuffled = ascending.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    println!("{:<24} {:>9} {:>9} {:>9}  {:<6} loss", "case (ms)", "index", "scan", "planned", "choice");
    for Column { name, index, is_sorted, values } in columns() {
        let batch =
            RecordBatch::try_from_iter([(name, values(if is_sorted { &ascending } else { &shuffled }))])?;
        let folder = tempfile::tempdir()?;
        let mut table =
            Table::create(folder.path(), RecordBatchIterator::new([Ok(batch.clone())], batch.schema()))?;
        let start = Instant::now();
        table.create_index(name, index.clone())?;
        println!("{name}: {index} built in {:.0?}", start.elapsed());
        for share in SHARES {
            let first = rows / 23;
            let bounds = Literal::from_array(&values(&[first, first + (share * rows as f64) as i64]))?;
            let filter = col(name).between(bounds[0].clone(), bounds[1].clone());
            worst = worst.max(compare(&table, &format!("{name} {}%", share * 100.0), filter)?);
        }
        for length in LIST_LENGTHS {
            let list = Literal::from_array(&values(&shuffled[..length.min(shuffled.len())]))?;
            worst = worst.max(compare(&table, &format!("{name} IN {length}"), col(name).is_in(list))?);
        }
    }
    println!("worst loss {worst:.2} (goal {GOAL})");
    Ok(())
}
