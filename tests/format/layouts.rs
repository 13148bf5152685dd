//! Each page gets the layout that suits its rows, and a value takes the reads that its layout promises.

use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use pilum::{Control, Counter, Profile};

use crate::{assert_holds, file_of, noise, one_column, prose, random, stored, vectors};

/// Checks the layout, and the reads for one row once the column's metadata is loaded.
#[track_caller]
fn assert_layout(array: impl Array + 'static, layout: &str, row: u64, reads: u64) {
    let batch = one_column(Arc::new(array));
    let file = file_of(&batch);
    assert_holds(&file, &batch);
    let pages = file.describe().unwrap().remove(0).pages;
    assert!(pages.iter().all(|page| page.layout == layout), "{pages:?}");
    let profile = Profile::new();
    file.take(&[row]).control(Control::new().profile(&profile)).run().unwrap();
    assert_eq!(profile.count(Counter::Reads), reads);
}

fn lists_of(values: impl Array + 'static, lengths: impl IntoIterator<Item = usize>) -> ListArray {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    ListArray::new(item, OffsetBuffer::from_lengths(lengths), Arc::new(values), None)
}

#[test]
fn small_values_take_one_read_however_deeply_nested() {
    let mut random = random();
    assert_layout(Int64Array::from_iter_values((0..9000).map(|_| random.i64(0..999))), "mini-block", 5000, 1);
    let words: StringArray = (0..18_000).map(|item| (item % 7 > 0).then(|| prose(&mut random, 12))).collect();
    let nested = lists_of(lists_of(words, (0..9000).map(|list| list % 5)), (0..6000).map(|list| list % 4));
    assert_layout(nested, "mini-block", 4003, 1);
}

#[test]
fn vectors_take_one_read_and_are_packed_where_they_can_be() {
    let mut random = random();
    let bits = |random: &mut fastrand::Rng| f32::from_bits(random.u32(..));
    assert_layout(vectors((0..500 * 96).map(|_| bits(&mut random)), 96, None), "full-zip", 321, 1);
    let mut descriptor = |item| f32::from(random.u16(..if item % 9 == 0 { 512 } else { 64 }));
    assert_layout(vectors((0..500 * 131).map(&mut descriptor), 131, None), "full-zip", 321, 1);
    let (_, encoding, bits) = stored(vectors((0..500 * 128).map(descriptor), 128, None));
    assert!(encoding == "alp" && bits < 128.0 * 7.7, "{encoding} at {bits} bits");
    let mut of_few = |item| f32::from(if item % 9 == 0 { random.u8(..) } else { random.u8(..64) });
    assert_layout(vectors((0..500 * 131).map(&mut of_few), 131, None), "mini-block", 321, 1);
    let (_, encoding, bits) = stored(vectors((0..500 * 128).map(of_few), 128, None));
    assert!(encoding == "ranks" && bits < 128.0 * 7.0, "{encoding} at {bits} bits");
    let embedding = |_| (random.f64() - random.f64()) as f32;
    let (layout, encoding, _) = stored(vectors((0..50 * 3000).map(embedding), 3000, None));
    assert_eq!((layout, encoding), ("full-zip", "float-bits"));
}

#[test]
fn large_values_of_any_length_take_two_reads() {
    let mut random = random();
    let images: BinaryArray =
        (0..200).map(|row| (row % 9 > 0).then(|| noise(&mut random, row * 20))).collect();
    assert_layout(images, "full-zip", 128, 2);
    let samples = Int32Array::from_iter_values((0..65 * 64 * 30).map(|_| random.i32(0..9999)));
    assert_layout(lists_of(samples, (0..65).map(|row| row * 60)), "full-zip", 64, 2);
}

#[test]
fn constant_pages_take_no_read() {
    assert_layout(Int64Array::from(vec![7; 5000]), "constant", 4999, 0);
    assert_layout(StringArray::from(vec!["sedan"; 5000]), "constant", 4999, 0);
    assert_layout(StringArray::new_null(5000), "constant", 4999, 0);
    assert_layout(NullArray::new(5000), "constant", 4999, 0);
    assert_layout(Float64Array::from(vec![f64::NAN; 3]), "constant", 2, 0);
    assert_layout(vectors([0.5; 128 * 99].into_iter(), 128, None), "constant", 98, 0);
    assert_layout(lists_of(Int64Array::from(vec![7; 9000]), [3; 3000]), "constant", 2999, 0);
    assert_layout(ListArray::from_iter_primitive::<Int64Type, [_; 0], _>(vec![None; 3000]), "constant", 5, 0);
}

#[test]
fn millions_of_rows_that_hold_nothing_share_a_page() {
    let item = Arc::new(Field::new_list_field(arrow_schema::DataType::Null, true));
    let empty =
        FixedSizeListArray::try_new_with_length(item, 0, Arc::new(NullArray::new(0)), None, 3_000_000);
    let batch = one_column(Arc::new(empty.unwrap()));
    assert_eq!(file_of(&batch).take(&[2_999_999]).run().unwrap(), batch.slice(0, 1));
}

#[test]
fn sparse_pages_store_and_read_only_the_rows_that_are_not_null() {
    let mut random = random();
    let is_set = |row: &usize| row % 500 < 3;
    let numbers: Int64Array = (0..50_000).map(|row| is_set(&row).then(|| random.i64(..))).collect();
    assert!(stored(numbers.clone()).2 < 0.7);
    assert_layout(numbers.clone(), "sparse", 1001, 1);
    assert_layout(numbers, "sparse", 1003, 0);
    let notes: StringArray = (0..50_000).map(|row| is_set(&row).then(|| prose(&mut random, 30))).collect();
    assert_layout(notes, "sparse", 49_502, 1);
    let lists = (0..50_000).map(|row| is_set(&row).then(|| vec![Some(row as i32); row % 3]));
    assert_layout(ListArray::from_iter_primitive::<Int32Type, _, _>(lists), "sparse", 2, 1);
    let valid = (0..300).map(|row| row % 3 > 0).collect();
    assert_layout(vectors((0..300 * 64).map(|_| random.f32()), 64, Some(valid)), "sparse", 200, 1);
}

#[test]
fn one_huge_row_does_not_swell_the_reads_of_its_neighbours() {
    let mut random = random();
    let rows = (0..20_000).map(|row| noise(&mut random, if row == 700 { 300_000 } else { 4 }));
    let batch = one_column(Arc::new(BinaryArray::from_iter_values(rows)));
    let file = file_of(&batch);
    assert_holds(&file, &batch);
    for row in [699, 701] {
        let profile = Profile::new();
        file.take(&[row]).control(Control::new().profile(&profile)).run().unwrap();
        assert!(profile.count(Counter::Bytes) < 32 << 10);
    }
}

#[test]
fn a_row_larger_than_a_page_gets_its_own() {
    let rows = [vec![1; 10], vec![0; 9 << 20], vec![2; 10]];
    let lists = lists_of(NullArray::new(3_000_002), [1, 3_000_000, 1]);
    for array in [Arc::new(BinaryArray::from_iter_values(rows)) as ArrayRef, Arc::new(lists)] {
        let batch = one_column(array);
        let file = file_of(&batch);
        assert_eq!(file.describe().unwrap()[0].pages.len(), 3);
        assert!(file.take(&[0, 1, 2]).run().unwrap() == batch);
    }
}
