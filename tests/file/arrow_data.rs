//! Shapes of Arrow data that columnar formats are known to get wrong.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, Int8Array, Int16Array, Int32Array, ListArray,
    RecordBatch, RecordBatchIterator, RunArray, StringArray, StructArray, UnionArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};
use pilum::{Context, Error, FileReader, Table, col};

use crate::common::{batch, ints, ints_of, stream, table_of};
use crate::generate::Generator;
use crate::model::rows_of;
use crate::round_trip::{assert_round_trip, assert_rows, batches_of, file_of, open};

fn round_trip(batches: &[RecordBatch]) -> FileReader {
    assert_round_trip(batches, &Context::default(), &mut Generator::new(1, &[]))
}

fn structs<const N: usize>(columns: [(&str, ArrayRef); N], validity: Option<NullBuffer>) -> ArrayRef {
    let (fields, columns, _) = StructArray::from(batch(columns)).into_parts();
    Arc::new(StructArray::new(fields, columns, validity))
}

/// Lists of these lengths, or null, whose items `items` makes given their number.
fn lists(lengths: impl Iterator<Item = Option<usize>> + Clone, items: impl Fn(i64) -> ArrayRef) -> ArrayRef {
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths.clone().map(Option::unwrap_or_default));
    let items = items(offsets.last().into());
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Arc::new(ListArray::new(field, offsets, items, Some(lengths.map(|len| len.is_some()).collect())))
}

fn words(words: impl IntoIterator<Item: AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(words))
}

#[test]
fn a_null_struct_a_null_field_and_a_zero_stay_distinct() {
    let x: ArrayRef = Arc::new(Int32Array::from(vec![Some(9), None, Some(0)]));
    let validity = Some(NullBuffer::from(vec![false, true, true]));
    let reader =
        round_trip(&[batch([("s", structs([("y", ints(1..4)), ("x", x.clone())], validity.clone()))])]);
    let only_x = rows_of(&[batch([("s", structs([("x", x)], validity))])]);
    assert!(only_x[0] != only_x[1] && only_x[1] != only_x[2]);
    assert_rows(&batches_of(reader.scan().columns([["s", "x"]])).unwrap(), &only_x, "scan");
    assert_rows(&[reader.take(&[0, 1, 2]).columns([["s", "x"]]).run().unwrap()], &only_x, "take");
}

#[test]
fn long_runs_of_empty_or_null_lists_keep_every_row() {
    for filler in [Some(0), None] {
        let (short, run) = ((0..40_000).map(|row| Some(1 + row % 3)), repeat_n(filler, 70_000));
        let run_last = lists(short.clone().chain(run.clone()), |count| ints(0..count));
        let run_first = lists(run.chain(short), |count| ints(0..count));
        let data = batch([("last", run_last), ("first", run_first)]);
        let all: Vec<_> = (0..110_000).collect();
        assert_eq!(round_trip(std::slice::from_ref(&data)).take(&all).run().unwrap(), data);
    }
}

#[test]
fn a_constant_field_beside_a_varying_one_keeps_the_lengths_of_their_lists() {
    let lengths = (0..3000).map(|row| Some(row % 4)).chain(repeat_n(Some(0), 5000));
    let pairs =
        |count| structs([("seven", ints(repeat_n(7, count as usize))), ("varies", ints(0..count))], None);
    let validity = (0..8000).map(|row| row % 11 != 0).collect();
    round_trip(&[batch([("outer", structs([("pairs", lists(lengths, pairs))], Some(validity)))])]);
}

#[test]
fn exactly_the_rows_of_a_slice_come_back() {
    let rows = || (0..1200_usize).map(|row| (row % 7 != 2).then_some(row));
    let flags: ArrayRef = Arc::new(rows().map(|row| row.map(|row| row % 3 == 0)).collect::<BooleanArray>());
    let text: StringArray = rows().map(|row| row.map(|row| format!("{row:x}").repeat(row % 200))).collect();
    let lists = lists(rows().map(|row| row.map(|row| row % 50)), |count| ints(0..count));
    let pairs = structs(
        [("flag", flags.clone()), ("list", lists.clone())],
        Some((0..1200).map(|row| row % 5 > 0).collect()),
    );
    let slice =
        batch([("flag", flags), ("text", Arc::new(text)), ("list", lists), ("pair", pairs)]).slice(3, 1000);
    let small_pages = Context::builder().memory(1 << 20).build().unwrap();
    let reader = assert_round_trip(&[slice], &small_pages, &mut Generator::new(2, &[]));
    assert!(reader.describe().unwrap()[1].pages.len() > 1, "the writer should have split the slice");
}

#[test]
#[cfg_attr(debug_assertions, ignore = "moves 3 GB several times")]
fn three_thousand_strings_of_a_mebibyte_are_scanned_updated_and_compacted() {
    let text = |id: i64| format!("{id:08}").repeat(1 << 17);
    let rows = |ids: std::ops::Range<i64>| {
        batch([("id", ints(ids.clone())), ("tag", ints(ids.clone())), ("text", words(ids.map(text)))])
    };
    let folder = tempfile::tempdir().unwrap();
    let mut table = Table::create(folder.path(), stream(&rows(0..0))).unwrap();
    for first in (0..3000).step_by(300) {
        let batches = (first..first + 300).step_by(10).map(|id| Ok(rows(id..id + 10)));
        table.append(RecordBatchIterator::new(batches, table.schema().clone())).unwrap();
    }
    assert_eq!(table.update().set("tag", -1).filter(col("id").lt(2500)).run().unwrap(), 2500);
    table.compact().unwrap();
    let mut seen = Vec::new();
    for found in table.scan().run().unwrap() {
        let found = found.unwrap();
        for (row, (id, tag)) in ints_of(&found, "id").into_iter().zip(ints_of(&found, "tag")).enumerate() {
            assert!(found["text"].as_string::<i32>().value(row) == text(id), "row {id}");
            assert_eq!(tag, if id < 2500 { -1 } else { id });
            seen.push(id);
        }
    }
    assert_eq!(seen, (2500..3000).chain(0..2500).collect::<Vec<_>>());
}

#[test]
fn a_budget_smaller_than_a_page_still_finishes_a_scan_from_the_middle() {
    let mut random = fastrand::Rng::with_seed(3);
    let wide = words((0..200).map(|_| (0..60_000).map(|_| random.alphanumeric()).collect::<String>()));
    let data = batch([("narrow", ints(0..200)), ("wide", wide)]);
    let file = file_of(std::slice::from_ref(&data), &Context::default()).unwrap();
    let reader = open(&file, &Context::builder().memory(1 << 20).build().unwrap()).unwrap();
    assert!(reader.describe().unwrap()[1].pages[0].bytes > 2 << 20);
    assert_rows(&batches_of(reader.scan().offset(77)).unwrap(), &rows_of(&[data.slice(77, 123)]), "scan");
}

fn coded(keys: Int8Array, values: ArrayRef) -> RecordBatch {
    batch([("coded", Arc::new(DictionaryArray::new(keys, values)))])
}

#[test]
fn stray_keys_under_nulls_and_changing_dictionaries_keep_their_values() {
    let stray = Int8Array::new(vec![1, 99, 0, -4].into(), Some(vec![true, false, true, false].into()));
    let other = coded(vec![2, 0, 2].into(), words(["x", "a", "y"]));
    round_trip(&[coded(stray, words(["a", "b"])), other, coded(Int8Array::new_null(3), words([""; 0]))]);
}

#[test]
fn rows_that_overflow_their_keys_or_run_ends_come_in_more_batches() {
    let hundred =
        |first: usize| coded((0..100).collect(), words((first..first + 100).map(|n| n.to_string())));
    let one_run = |value| {
        let runs = RunArray::<Int16Type>::try_new(&Int16Array::from(vec![30_000]), &ints([value])).unwrap();
        batch([("runs", Arc::new(runs))])
    };
    for batches in [[0, 100, 200].map(hundred), [1, 2, 3].map(one_run)] {
        let context = Context::default();
        let (reader, rows) =
            (open(&file_of(&batches, &context).unwrap(), &context).unwrap(), rows_of(&batches));
        assert_rows(&batches_of(reader.scan()).unwrap(), &rows, "scan");
        let all: Vec<_> = (0..rows.len() as u64).collect();
        let refusal = reader.take(&all).run().unwrap_err();
        assert!(matches!(&refusal, Error::InvalidInput(why) if why.contains("fewer rows")), "{refusal}");

        let mut table = table_of(&batches[0]);
        batches[1..].iter().for_each(|batch| _ = table.append(stream(batch)).unwrap());
        table.compact().unwrap();
        assert_rows(&table.scan().batches().unwrap(), &rows, "table scan");
        assert_rows(&table.take(&all).batches().unwrap(), &rows, "table take");
    }
}

#[test]
fn an_ordered_dictionary_keeps_all_its_values_in_order() {
    let sizes = |keys: Vec<i8>, values: &[&str]| {
        let column = coded(keys.into(), words(values));
        let field = Arc::new(column.schema().field(0).clone().with_dict_is_ordered(true));
        let inside = StructArray::new([field.clone()].into(), column.columns().to_vec(), None);
        let fields = vec![field, Arc::new(Field::new("inside", inside.data_type().clone(), true))];
        RecordBatch::try_new(Schema::new(fields).into(), vec![column["coded"].clone(), Arc::new(inside)])
            .unwrap()
    };
    let batches =
        [sizes(vec![1, 1], &["small", "large", "unused"]), sizes(vec![1, 0], &["small", "medium", "large"])];
    let assert_order = |found: RecordBatch| {
        assert_eq!(found.schema().field(0).dict_is_ordered(), Some(true));
        for column in [&found["coded"], found["inside"].as_struct().column(0)] {
            let values = column.as_dictionary::<Int8Type>().values();
            assert_eq!(values, &words(["small", "medium", "large", "unused"]));
        }
    };
    assert_order(round_trip(&batches).take(&[0]).run().unwrap());

    let mut table = table_of(&batches[0]);
    table.append(stream(&batches[1])).unwrap();
    assert_order(table.scan().to_batch().unwrap());
    assert_order(table.take(&[3, 0]).run().unwrap());
    table.compact().unwrap();
    assert_order(table.take(&[2]).run().unwrap());
    assert_rows(&table.scan().batches().unwrap(), &rows_of(&batches), "compacted");
}

#[test]
fn a_union_that_is_not_nullable_may_have_null_members() {
    let members = [(3, Arc::new(Field::new("number", DataType::Int32, true)))].into_iter().collect();
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None]));
    let union: ArrayRef =
        Arc::new(UnionArray::try_new(members, vec![3, 3].into(), None, vec![numbers]).unwrap());
    let data = [RecordBatch::try_from_iter_with_nullable([("union", union, false)]).unwrap()];
    round_trip(&data);
    assert_rows(&table_of(&data[0]).scan().batches().unwrap(), &rows_of(&data), "table");
}
