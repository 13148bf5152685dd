//! Projection, ranges, lazy metadata and the errors of reading.

use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{DataType, Field};
use pilum::{ColumnPath, Context, Control, Counter, Error, FileReader, MemoryStorage, Profile, Storage};

use crate::{NAME, collect, file_of, noise, one_column, prose, random, vectors, write_with};

fn numbers(rows: i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row * row % 1009)))
}

#[test]
fn one_column_of_ten_thousand_is_read_without_the_others_metadata() {
    let batch =
        RecordBatch::try_from_iter((0..10_000).map(|column| (format!("c{column}"), numbers(20)))).unwrap();
    let file = file_of(&batch);
    let profile = Profile::new();
    let taken = file.take(&[7]).columns(["c6543"]).control(Control::new().profile(&profile)).run().unwrap();
    assert_eq!(taken, batch.project(&[6543]).unwrap().slice(7, 1));
    // One for the column's metadata and one for its chunk.
    assert_eq!(profile.count(Counter::Reads), 2);
    assert!(profile.count(Counter::Bytes) < 200);
}

#[test]
fn fields_of_a_struct_are_read_without_their_siblings() {
    let mut random = random();
    let photos: ArrayRef =
        Arc::new(BinaryArray::from_iter_values((0..100).map(|_| noise(&mut random, 1000))));
    let car =
        |children: Vec<(&str, ArrayRef)>| Arc::new(StructArray::try_from(children).unwrap()) as ArrayRef;
    let whole = car(vec![("speed", numbers(100)), ("photo", photos), ("gear", numbers(100))]);
    let file = file_of(&RecordBatch::try_from_iter([("id", numbers(100)), ("car", whole)]).unwrap());

    let profile = Profile::new();
    let paths: [ColumnPath; 3] = [["car", "gear"].into(), "id".into(), ["car", "speed"].into()];
    let read = collect(file.scan().columns(paths).control(Control::new().profile(&profile)));
    let part = car(vec![("gear", numbers(100)), ("speed", numbers(100))]);
    assert_eq!(read, RecordBatch::try_from_iter([("car", part), ("id", numbers(100))]).unwrap());
    assert!(profile.count(Counter::Bytes) < 1000);
}

#[test]
fn offsets_and_limits_stop_at_the_end_of_the_file() {
    let batch = one_column(numbers(100));
    let file = file_of(&batch);
    assert_eq!(collect(file.scan().offset(90).limit(u64::MAX)), batch.slice(90, 10));
    assert_eq!(collect(file.scan().offset(u64::MAX)).num_rows(), 0);
    assert_eq!(collect(file.scan().limit(0)).num_rows(), 0);
    assert_eq!(collect(file.scan().columns([""; 0])).num_rows(), 100);
    assert_eq!(file.take(&[]).run().unwrap(), batch.slice(0, 0));
    assert_eq!(collect(file_of(&batch.slice(0, 0)).scan()), batch.slice(0, 0));
}

#[test]
fn wrong_calls_name_their_cause() {
    let file = file_of(&one_column(numbers(100)));
    let why = |error| if let Error::InvalidInput(why) = error { why } else { panic!("{error:?}") };
    assert!(why(file.take(&[3, 100]).run().unwrap_err()).contains("position 100 is out of range"));
    assert!(
        why(file.take(&[100]).columns([""; 0]).run().unwrap_err()).contains("position 100 is out of range")
    );
    assert!(why(file.take(&[3]).columns(["y"]).run().unwrap_err()).contains("unknown column"));
    assert!(why(file.scan().batch_size(0).run().err().unwrap()).contains("batch size"));
}

#[test]
fn a_budget_smaller_than_a_page_still_scans_wide_and_narrow_columns() {
    let mut random = random();
    let wide: ArrayRef =
        Arc::new(BinaryArray::from_iter_values((0..60).map(|_| noise(&mut random, 200_000))));
    let batch = RecordBatch::try_from_iter([("narrow", numbers(60)), ("wide", wide)]).unwrap();
    let storage = write_with(&batch, 60, &Context::default());
    let file =
        FileReader::open_in(&*storage, NAME, &Context::builder().memory(1 << 20).build().unwrap()).unwrap();
    assert!(collect(file.scan().offset(31)) == batch.slice(31, 29));
    assert!(file.scan().run().unwrap().all(|batch| batch.unwrap().num_rows() == 1));
}

#[test]
fn a_damaged_vector_is_reported_however_its_neighbours_were_read_before() {
    let mut random = random();
    let batch = one_column(Arc::new(vectors((0..2000 * 128).map(|_| random.u8(..).into()), 128, None)));
    let mut bytes = write_with(&batch, 2000, &Context::default()).read(NAME).unwrap().to_vec();
    // The magic, then rows of 128 bytes and a checksum.
    bytes[8 + 803 * 132 + 5] ^= 1;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(NAME), bytes).unwrap();
    let file = FileReader::open(folder.path().join(NAME)).unwrap();
    for rows in [0..803, 804..2000, 800..803, 800..801] {
        let rows = Vec::from_iter(rows);
        assert_eq!(file.take(&rows).run().unwrap(), batch.slice(rows[0] as usize, rows.len()));
    }
    for rows in [800..808, 803..804, 0..2000] {
        assert!(matches!(file.take(&Vec::from_iter(rows)).run(), Err(Error::Corrupt(_))));
    }
}

#[test]
fn every_flipped_byte_is_reported_with_the_files_name_or_does_no_harm() {
    let mut random = random();
    let text: ArrayRef = Arc::new(StringArray::from_iter_values((0..40).map(|_| prose(&mut random, 20))));
    let item = Arc::new(Field::new_list_field(DataType::Int64, true));
    let pairs: ArrayRef = Arc::new(FixedSizeListArray::new(item, 2, numbers(80), None));
    let batch = RecordBatch::try_from_iter([("text", text), ("pairs", pairs)]).unwrap();
    let good = write_with(&batch, 40, &Context::default()).read(NAME).unwrap();
    let context = Context::builder().cache(0).build().unwrap();
    for at in 0..good.len() {
        let (storage, mut bytes) = (MemoryStorage::new(), good.to_vec());
        bytes[at] ^= 1 << (at % 8);
        storage.replace(NAME, &bytes).unwrap();
        let read = |file: FileReader| {
            assert!(file.verify().is_err(), "byte {at}");
            file.take(&Vec::from_iter(0..40)).run()
        };
        match FileReader::open_in(&storage, NAME, &context).and_then(read) {
            Ok(read) => assert_eq!(read, batch),
            Err(error) => assert!(matches!(&error, Error::Corrupt(why) if why.contains(NAME)), "{error:?}"),
        }
    }
}
