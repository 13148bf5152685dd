//! Writes batches to a file, and checks that they come back. The fuzz targets use it too.

use std::sync::Arc;

use arrow_array::RecordBatch;
use pilum::{Context, FileReader, FileWriter, MemoryStorage, Result, Scan, Storage};

use super::generate::Generator;
use super::model::{Value, rows_of};

pub const NAME: &str = "rows.pilum";

/// The bytes of a file of `batches`, of which there must be one at least.
pub fn file_of(batches: &[RecordBatch], context: &Context) -> Result<Vec<u8>> {
    let storage = Arc::new(MemoryStorage::new());
    let mut writer = FileWriter::create_in(storage.clone(), NAME, batches[0].schema(), context)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    Ok(storage.read(NAME)?.into())
}

pub fn open(file: &[u8], context: &Context) -> Result<FileReader> {
    let storage = MemoryStorage::new();
    storage.put_if_absent(NAME, file)?;
    FileReader::open_in(&storage, NAME, context)
}

pub fn batches_of(scan: Scan) -> Result<Vec<RecordBatch>> {
    scan.run()?.map(|batch| Ok(batch?)).collect()
}

/// Fails unless `found` is valid Arrow and holds the rows `wanted`.
#[track_caller]
pub fn assert_rows(found: &[RecordBatch], wanted: &[Value], how: &str) {
    found.iter().flat_map(RecordBatch::columns).for_each(|column| column.to_data().validate_full().unwrap());
    let found = rows_of(found);
    assert_eq!(found.len(), wanted.len(), "{how}");
    for (row, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert_eq!(found, wanted, "{how}, row {row}");
    }
}

/// Checks the schema, a scan, a partial scan, and takes of one row, a few and many.
pub fn assert_round_trip(
    batches: &[RecordBatch],
    context: &Context,
    generator: &mut Generator,
) -> FileReader {
    let reader = open(&file_of(batches, context).unwrap(), context).unwrap();
    assert_eq!(reader.schema(), batches[0].schema());
    let rows = rows_of(batches);
    assert_rows(&batches_of(reader.scan()).unwrap(), &rows, "scan");
    if let [a, b] = generator.positions(2, rows.len())[..] {
        let (start, end) = (a.min(b), a.max(b));
        let part = reader.scan().offset(start).limit(end - start).batch_size(rows.len() / 7 + 1);
        assert_rows(&batches_of(part).unwrap(), &rows[start as usize..end as usize], "partial scan");
    }
    for count in [1, 7, 300] {
        let mut positions = generator.positions(count, rows.len());
        if generator.choose(2) == 0 {
            positions.sort_unstable();
        }
        let wanted: Vec<_> = positions.iter().map(|&row| rows[row as usize].clone()).collect();
        assert_rows(&[reader.take(&positions).run().unwrap()], &wanted, "take");
    }
    reader
}

/// One to three batches of a generated schema.
pub fn generated_batches(generator: &mut Generator, sizes: &[usize]) -> Vec<RecordBatch> {
    let schema = generator.schema();
    let batch = |generator: &mut Generator| {
        let rows = generator.pick(sizes);
        generator.batch(&schema, rows)
    };
    (0..=generator.choose(3)).map(|_| batch(generator)).collect()
}
