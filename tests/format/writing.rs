//! Streaming, the memory budget, sizes and the errors of writing.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use pilum::{Context, Control, Error, FileReader, FileWriter, MemoryStorage, Profile};

use crate::{NAME, assert_holds, collect, file_of, noise, one_column, prose, random, vectors, write_with};

fn small_budget() -> Context {
    Context::builder().memory(1 << 20).build().unwrap()
}

#[test]
fn columns_are_cut_into_pages_independently_whatever_the_batches() {
    const ROWS: usize = 12_000;
    let mut random = random();
    let flags: BooleanArray = (0..ROWS).map(|row| (row % 11 > 0).then(|| random.bool())).collect();
    let texts: StringArray = (0..ROWS).map(|row| (row % 13 > 0).then(|| prose(&mut random, 40))).collect();
    let lists =
        (0..ROWS).map(|row| (row % 17 > 0).then(|| vec![(row % 3 > 0).then_some(row as i32); row % 4]));
    let batch = RecordBatch::try_from_iter([
        ("flag", Arc::new(flags) as ArrayRef),
        ("text", Arc::new(texts)),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("vector", Arc::new(vectors((0..ROWS * 32).map(|_| random.f32()), 32, None))),
    ])
    .unwrap();
    for step in [7, 1001, ROWS] {
        let file =
            FileReader::open_in(&*write_with(&batch, step, &small_budget()), NAME, &small_budget()).unwrap();
        assert_holds(&file, &batch);
        let pages: Vec<_> = file.describe().unwrap().iter().map(|column| column.pages.len()).collect();
        assert!(1 < pages[0] && pages[0] < pages[1] && pages[1] < pages[3], "{pages:?}");
    }
}

#[test]
fn pages_that_are_written_as_they_finish_keep_their_order() {
    let mut random = random();
    let rows = (0..300).map(|_| noise(&mut random, 100_000));
    let batch = one_column(Arc::new(BinaryArray::from_iter_values(rows)));
    let context = Context::builder().memory(16 << 20).threads(4).build().unwrap();
    let file = FileReader::open_in(&*write_with(&batch, 300, &context), NAME, &context).unwrap();
    assert!(file.describe().unwrap()[0].pages.len() > 50);
    assert!(collect(file.scan()) == batch);
}

#[test]
fn a_narrow_column_does_not_keep_old_batches_alive() {
    let mut random = random();
    let mut batch = || {
        let wide = Arc::new(BinaryArray::from_iter_values([noise(&mut random, 100_000), vec![]]));
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef),
            ("wide", wide),
        ])
        .unwrap()
    };
    let first = batch();
    let holders = || first.column(0).to_data().buffers()[0].strong_count();
    let alone = holders();
    let mut writer =
        FileWriter::create_in(Arc::new(MemoryStorage::new()), NAME, first.schema(), &small_budget()).unwrap();
    writer.write(&first).unwrap();
    assert!(holders() > alone);
    (0..10).for_each(|_| writer.write(&batch()).unwrap());
    assert_eq!(holders(), alone);
    assert!(writer.bytes_written() > 800_000);
}

#[test]
fn a_small_batch_that_stands_for_a_huge_one_is_written_in_parts() {
    let photo = Arc::new(BinaryArray::from_iter_values([noise(&mut random(), 3000)]));
    let batch = one_column(Arc::new(DictionaryArray::new(Int8Array::from(vec![0; 2000]), photo)));
    let profile = Profile::new();
    let storage = Arc::new(MemoryStorage::new());
    let writer = FileWriter::create_in(storage, NAME, batch.schema(), &small_budget()).unwrap();
    // Cancelled once a page is encoded, it shows how many rows had been written out by then.
    let control = Control::new().profile(&profile).cancel_when(move || !profile.phases().is_empty());
    let mut writer = writer.control(control);
    assert!(matches!(writer.write(&batch), Err(Error::Cancelled)));
    assert!(writer.rows() * 3000 < 1 << 20, "{} rows", writer.rows());
    assert!(matches!(writer.finish(), Err(Error::Cancelled)));
}

#[test]
fn a_symbol_table_is_replaced_when_the_text_changes() {
    let mut random = random();
    let mut line =
        |row| if row < 20_000 { prose(&mut random, 50) } else { prose(&mut random, 50).to_uppercase() };
    let texts = StringArray::from_iter_values((0..40_000).map(&mut line));
    let plain = texts.value_data().len() as u64;
    let batch = one_column(Arc::new(texts));
    let context = Context::builder().memory(16 << 20).build().unwrap();
    let file = FileReader::open_in(&*write_with(&batch, 5000, &context), NAME, &context).unwrap();
    assert_holds(&file, &batch);
    assert!(file.size() < plain / 2, "{} of {plain}", file.size());
}

#[test]
fn a_tiny_file_is_small() {
    let column =
        |column| (format!("c{column}"), Arc::new(Int64Array::from_iter_values(column..column + 10)) as _);
    let file = file_of(&RecordBatch::try_from_iter((0..19).map(column)).unwrap());
    assert!(file.size() < 2200, "{}", file.size());
}

#[test]
fn a_file_appears_only_when_finished_and_is_never_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new").join(NAME);
    let batch = one_column(Arc::new(Int64Array::from(vec![1, 2, 3])));
    let create = || FileWriter::create(&path, batch.schema());
    create().unwrap().write(&batch).unwrap();
    assert!(matches!(FileReader::open(&path), Err(Error::NotFound(_))));

    let mut writer = create().unwrap();
    let wrong = writer.write(&one_column(Arc::new(Int32Array::from(vec![1])))).unwrap_err();
    assert!(matches!(wrong, Error::InvalidInput(why) if why.contains("Int32") && why.contains("Int64")));
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    assert!(matches!(create(), Err(Error::AlreadyExists(_))));
    assert_holds(&FileReader::open(&path).unwrap(), &batch);
}
