//! How files store their columns: encodings, layouts, read counts, limits and golden files.

#[path = "../common/mod.rs"]
mod common;

mod encodings;
mod golden;
mod golden_table;
mod layouts;
mod reading;
mod samples;
mod selecting;
mod writing;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use fastrand::Rng;
use pilum::{Context, FileReader, FileWriter, MemoryStorage, Scan};

const NAME: &str = "test.pilum";

fn random() -> Rng {
    Rng::with_seed(7)
}

fn one_column(array: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("x", array, true)]).unwrap()
}

/// Writes `batch` to memory in slices of `step` rows.
fn write_with(batch: &RecordBatch, step: usize, context: &Context) -> Arc<MemoryStorage> {
    let storage = Arc::new(MemoryStorage::new());
    let mut writer = FileWriter::create_in(storage.clone(), NAME, batch.schema(), context).unwrap();
    for start in (0..batch.num_rows()).step_by(step) {
        writer.write(&batch.slice(start, step.min(batch.num_rows() - start))).unwrap();
    }
    writer.finish().unwrap();
    storage
}

fn file_of(batch: &RecordBatch) -> FileReader {
    let context = Context::default();
    FileReader::open_in(&*write_with(batch, usize::MAX, &context), NAME, &context).unwrap()
}

fn collect(scan: Scan) -> RecordBatch {
    let batches = scan.run().unwrap();
    let schema = arrow_array::RecordBatchReader::schema(&batches);
    concat_batches(&schema, &batches.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

/// Checks a scan, some ranges, and sparse, dense and shuffled takes.
fn assert_holds(file: &FileReader, batch: &RecordBatch) {
    let (mut random, rows) = (random(), batch.num_rows());
    assert!(collect(file.scan()) == *batch, "the scan differs");
    for _ in 0..4 {
        let offset = random.usize(..rows);
        let len = random.usize(..=(rows - offset).min(3000));
        let scan = file.scan().offset(offset as u64).limit(len as u64).batch_size(701);
        assert!(collect(scan) == batch.slice(offset, len), "{len} rows from {offset} differ");
    }
    let rows = rows as u64;
    let scattered: Vec<_> = (0..200).map(|_| random.u64(..rows)).chain([0, rows - 1, rows - 1]).collect();
    let mut ascending = scattered.clone();
    ascending.sort_unstable();
    let dense: Vec<_> = (rows / 2..rows).take(3000).filter(|_| random.bool()).collect();
    let mut shuffled: Vec<_> = (0..rows.min(300)).collect();
    random.shuffle(&mut shuffled);
    for positions in [scattered, ascending, dense, shuffled] {
        let expected = take_record_batch(batch, &UInt64Array::from(positions.clone())).unwrap();
        assert!(file.take(&positions).run().unwrap() == expected, "the take of {positions:?} differs");
    }
}

/// Round-trips one column, and returns its first page's layout and encoding and the bits for each row.
fn stored(array: impl arrow_array::Array + 'static) -> (&'static str, &'static str, f64) {
    let batch = one_column(Arc::new(array));
    let file = file_of(&batch);
    assert_holds(&file, &batch);
    let column = file.describe().unwrap().remove(0);
    (
        column.pages[0].layout.name(),
        column.pages[0].encoding.name(),
        column.bytes as f64 * 8.0 / batch.num_rows() as f64,
    )
}

/// Sentences over a small vocabulary, of about `len` bytes.
fn prose(random: &mut Rng, len: usize) -> String {
    const WORDS: [&str; 12] =
        ["the", "sedan", "turned", "left", "slowly", "near", "a", "cyclist", "in", "heavy", "rain", "café"];
    let mut text = String::new();
    while text.len() < len {
        text += WORDS[random.usize(..WORDS.len())];
        text.push(' ');
    }
    text
}

fn noise(random: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

fn vectors(
    values: impl Iterator<Item = f32>,
    size: i32,
    valid: Option<Vec<bool>>,
) -> arrow_array::FixedSizeListArray {
    let item = Arc::new(arrow_schema::Field::new_list_field(arrow_schema::DataType::Float32, true));
    let values = Arc::new(arrow_array::Float32Array::from_iter_values(values));
    arrow_array::FixedSizeListArray::new(item, size, values, valid.map(Into::into))
}
