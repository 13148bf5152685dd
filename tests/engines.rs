//! What query engines build on: parts, forms, statistics, and the async interface.

mod common;

use std::sync::Arc;

use common::{batch, ints, ints_of, table_of};
use pilum::arrow_array::cast::AsArray;
use pilum::arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Int8Array, RecordBatch,
    StringArray, UInt64Array,
};
use pilum::arrow_schema::{DataType, Field};
use pilum::{
    Control, Counter, Error, Index, Literal, NewColumns, Profile, ScanParts, SortKey, Table, ValueForm, col,
};

const ROWS: i64 = 200_000;
const MODES: [&str; 4] = ["air", "", "a mode that is longer than a view", "é"];

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    let modes: StringArray =
        ids.clone().map(|id| (id % 7 != 0).then(|| MODES[(id * id % 11 % 4) as usize])).collect();
    let notes: StringArray =
        ids.clone().map(|id| (id % 5 != 0).then(|| format!("note {}", id * 7919))).collect();
    let bytes = BinaryArray::from(modes.clone());
    batch([
        ("id", ints(ids)),
        ("mode", Arc::new(modes)),
        ("note", Arc::new(notes)),
        ("bytes", Arc::new(bytes)),
    ])
}

/// Fragments of several sizes, with some rows deleted.
fn worn_table() -> Table {
    let mut table = table_of(&rows(0..ROWS));
    table.append(rows(ROWS..ROWS + 9)).unwrap();
    table.delete(col("id").between(70_000, 70_500) | col("id").eq(ROWS + 1)).unwrap();
    table
}

fn ids_in(parts: &ScanParts, numbers: impl IntoIterator<Item = usize>) -> Vec<i64> {
    numbers
        .into_iter()
        .flat_map(|part| parts.read(part))
        .flat_map(|batch| ints_of(&batch.unwrap(), "id"))
        .collect()
}

#[test]
fn parts_in_order_are_the_scan() {
    let mut table = worn_table();
    table.create_index("id", Index::BTree).unwrap();
    let scans = [
        table.scan(),
        table.scan().offset(65_000).limit(6_000),
        table.scan().limit(0),
        table.scan().filter(col("mode").eq("air")),
        table.scan().filter(col("id").is_in([3, 70_001, 150_000, ROWS + 2])),
        table.scan().filter(false),
        table.scan().columns([(col("id") * 2).alias("id")]),
    ];
    for scan in scans {
        let parts = scan.parts().unwrap();
        assert_eq!(ids_in(&parts, 0..parts.len()), ints_of(&scan.to_batch().unwrap(), "id"), "{scan:?}");
    }
    assert!(table.scan().parts().unwrap().len() > 3);
    assert_eq!(table.scan().filter(col("id").eq(5)).parts().unwrap().len(), 1);
    for refused in
        [table.scan().order_by(["id"]), table.scan().filter(true).limit(1), table.scan().batch_size(5)]
    {
        assert!(matches!(refused.parts(), Err(Error::InvalidInput(_))));
    }
}

#[test]
fn a_hint_drops_only_rows_that_fail_it_and_never_undoes_the_filter() {
    let table = worn_table();
    let profile = Profile::new();
    let mut parts = table.scan().control(Control::new().profile(&profile)).parts().unwrap();
    let untouched = parts.clone();
    parts.tighten(col("id").is_in([5, 70_001, 190_000])).unwrap();
    assert_eq!(ids_in(&parts, 0..parts.len()), [5, 190_000]);
    assert_eq!(profile.count(Counter::RowsRead), 2);
    assert_eq!(ids_in(&untouched, 0..parts.len()).len() as u64, table.len());

    parts.tighten(col("mode").is_not_null()).unwrap();
    let loose = ids_in(&parts, 0..parts.len());
    let passing = ints_of(&table.scan().filter(col("mode").is_not_null()).to_batch().unwrap(), "id");
    assert!(passing.iter().all(|id| loose.binary_search(id).is_ok()) && !loose.contains(&70_001));

    let mut parts = table.scan().filter(col("id").ge(4)).parts().unwrap();
    parts.tighten(col("id").ne(9)).unwrap();
    assert_eq!(ids_in(&parts, [0])[..6], [4, 5, 6, 7, 8, 10]);
    assert!(matches!(parts.tighten(col("absent").eq(1)), Err(Error::InvalidInput(_))));
}

#[test]
fn the_most_promising_part_holds_the_first_row_of_an_order() {
    let parts = worn_table().scan().parts().unwrap();
    for key in ["id", "_rowid"] {
        let mut numbers = parts.promising_first(&SortKey::descending(key)).unwrap();
        assert_eq!(ids_in(&parts, [numbers[0]]).last(), Some(&(ROWS + 8)));
        numbers.reverse();
        assert_eq!(numbers, parts.promising_first(&key.into()).unwrap());
    }
}

fn joined_as(batches: &[RecordBatch], column: &str, data_type: &DataType) -> ArrayRef {
    let plain: Vec<_> =
        batches.iter().map(|batch| arrow_cast::cast(&batch[column], data_type).unwrap()).collect();
    plain.iter().for_each(|array| array.to_data().validate_full().unwrap());
    arrow_select::concat::concat(&plain.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

#[test]
fn every_form_has_the_stored_values() {
    let mut table = worn_table();
    table.create_index("id", Index::BTree).unwrap();
    table.cast_column("note", DataType::LargeUtf8).unwrap();
    table.add_columns(NewColumns::nulls(vec![Field::new("added", DataType::Utf8, true)])).unwrap();
    let scans = [
        table.scan(),
        table.scan().filter((col("id") % 3).eq(0)),
        table.scan().filter(col("id").is_in([1, 7, ROWS + 2])),
        table.scan().sample(50, 1),
        table.scan().columns(["_rowid", "mode", "note", "bytes", "added"]).batch_size(70_001),
    ];
    for (scan, form) in
        scans.iter().flat_map(|scan| [(scan, ValueForm::Views), (scan, ValueForm::Dictionary)])
    {
        let plain = scan.to_batch().unwrap();
        let names = ["mode", "note", "bytes", "added"];
        let batches =
            names.iter().fold(scan.clone(), |scan, name| scan.read_as(*name, form)).batches().unwrap();
        for name in names {
            let stored = plain[name].data_type();
            assert_eq!(batches[0][name].data_type(), &form.data_type(stored));
            batches.iter().for_each(|batch| batch[name].to_data().validate_full().unwrap());
            assert_eq!(&joined_as(&batches, name, stored), &plain[name], "{name} as {form:?}");
        }
    }
}

#[test]
fn a_stored_dictionary_is_not_expanded() {
    let table = table_of(&rows(0..ROWS));
    let first = |form| table.scan().read_as("mode", form).batches().unwrap()[0]["mode"].clone();
    assert!(first(ValueForm::Dictionary).as_any_dictionary().values().len() <= 2 * MODES.len());
    let views = first(ValueForm::Views);
    assert!(views.as_string_view().data_buffers().iter().map(|buffer| buffer.len()).sum::<usize>() < 200);
    for refused in [
        table.scan().read_as("id", ValueForm::Views),
        table.scan().columns(["id"]).read_as("mode", ValueForm::Views),
        table.scan().order_by(["id"]).read_as("mode", ValueForm::Views),
    ] {
        assert!(matches!(refused.run(), Err(Error::InvalidInput(_))));
    }
}

#[test]
fn short_decimals_are_read_in_half_the_bytes_however_they_are_stored() {
    let mut random = fastrand::Rng::with_seed(1);
    let rare = [-(10_i128.pow(17)) + 1, 7, 10_i128.pow(17) + 3];
    let kinds: [&mut dyn FnMut(usize) -> i128; 2] =
        [&mut |_| random.i128(-900..900), &mut |row| rare[row * row % 7 % 3]];
    for value in kinds {
        let prices =
            arrow_array::Decimal128Array::from_iter((0..5000).map(|row| (row % 9 > 0).then(|| value(row))));
        let prices: ArrayRef = Arc::new(prices.with_precision_and_scale(18, 2).unwrap());
        let rows = RecordBatch::try_from_iter([("price", prices.clone())]).unwrap();
        let table = Table::create(Arc::new(pilum::MemoryStorage::new()), rows).unwrap();
        let narrow = table.scan().read_as("price", ValueForm::Decimal64).to_batch().unwrap();
        assert_eq!(narrow.column(0), &arrow_cast::cast(&prices, &DataType::Decimal64(18, 2)).unwrap());
        assert!(table.scan().read_as("price", ValueForm::Views).run().is_err());
    }
}

/// The nulls, the minimum and the maximum, and whether those two are exact.
fn summary(table: &Table, column: &str) -> (Option<u64>, Vec<Literal>, bool) {
    let known = table.statistics(column).unwrap();
    let bounds = known.min.iter().chain(&known.max).flat_map(|bound| Literal::from_array(bound).unwrap());
    (known.nulls, bounds.collect(), known.is_exact)
}

#[test]
fn statistics_are_exact_until_a_delete_may_have_changed_them() {
    let mut table = table_of(&rows(0..ROWS));
    table.append(rows(-3..0)).unwrap();
    assert_eq!(summary(&table, "id"), (Some(0), vec![(-3).into(), (ROWS - 1).into()], true));
    assert_eq!(summary(&table, "mode"), (table.count(col("mode").is_null()).ok(), vec![], false));
    table.delete(col("id").eq(70_000)).unwrap();
    assert_eq!(summary(&table, "id"), (Some(0), vec![(-3).into(), (ROWS - 1).into()], true));
    assert_eq!(summary(&table, "mode").0, None);
    table.delete(col("id").eq(ROWS - 1)).unwrap();
    assert_eq!(summary(&table, "id"), (Some(0), vec![(-3).into(), (ROWS - 1).into()], false));
    assert!(matches!(table.statistics("absent"), Err(Error::InvalidInput(_))));
}

#[test]
fn statistics_keep_each_types_values() {
    let price =
        Decimal128Array::from(vec![-150, 7, 10_i128.pow(30)]).with_precision_and_scale(38, 2).unwrap();
    let floats = |values: [f32; 3]| Arc::new(Float32Array::from(values.to_vec())) as ArrayRef;
    let rows = batch([
        ("small", Arc::new(Int8Array::from(vec![Some(-128), None, Some(3)]))),
        ("big", Arc::new(UInt64Array::from(vec![1, 2, u64::MAX]))),
        ("flag", Arc::new(BooleanArray::from(vec![false, true, true]))),
        ("price", Arc::new(price)),
        ("single", floats([-0.1, 0.0, f32::INFINITY])),
        ("zero", floats([-0.0, 1.0, 2.0])),
        ("nan", floats([1.0, f32::NAN, 2.0])),
    ]);
    let table = table_of(&rows);
    for name in ["small", "big", "flag", "price", "single"] {
        let known = table.statistics(name).unwrap();
        assert!(known.is_exact && known.nulls == Some(rows[name].null_count() as u64), "{name}");
        assert_eq!([known.min, known.max], [0, 2].map(|row| Some(rows[name].slice(row, 1))), "{name}");
    }
    assert!(!summary(&table, "zero").2);
    assert_eq!(summary(&table, "nan"), (Some(0), vec![], false));
}

#[cfg(feature = "async")]
mod asynchronous {
    use futures::executor::block_on;
    use futures::{FutureExt, StreamExt, TryStreamExt, stream};

    use super::*;

    #[test]
    fn futures_and_streams_give_what_the_blocking_calls_do() {
        let folder = tempfile::tempdir().unwrap();
        let batches = |first| {
            stream::iter([rows(first..first + 10), rows(first + 10..first + 30_000)].map(Ok::<_, Error>))
        };
        let schema = rows(0..0).schema();
        let work = async {
            let mut table = Table::at(folder.path()).write_stream(schema.clone(), batches(0)).await?;
            table.append_stream(schema.clone(), batches(30_000)).await?;
            table.unblock(|table| table.delete(col("id").lt(5))).await?;
            assert_eq!((table.len(), table.version()), (59_995, Table::at(folder.path()).await?.version()));
            assert_eq!(table.take(&[0, 9]).await?, table.take(&[0, 9]).run()?);
            assert_eq!(table.search_text("mode", "air").await?, table.search_text("mode", "air").run()?);
            let scan = table.unblock(|table| Ok(table.scan().filter(col("mode").eq("air")))).await?;
            assert_eq!(scan.stream().await?.try_collect::<Vec<_>>().await?, scan.batches()?);
            assert!(matches!(table.scan().columns(["absent"]).stream().await, Err(Error::InvalidInput(_))));
            table.overwrite_stream(schema.clone(), batches(7)).await?;
            assert_eq!(ints_of(&table.scan().limit(1).await?, "id"), [7]);
            Ok::<_, Error>(())
        };
        fn on_any_thread<F: Future + Send>(future: F) -> F {
            future
        }
        block_on(on_any_thread(work)).unwrap();
    }

    #[test]
    fn a_stream_that_fails_or_is_dropped_adds_nothing() {
        let mut table = table_of(&rows(0..3));
        let failing = stream::iter([Ok(rows(3..9)), Err(Error::Io("the feed broke".into()))]);
        let error = block_on(table.append_stream(rows(0..0).schema(), failing)).unwrap_err();
        assert!(error.to_string().contains("the feed broke"), "{error}");

        let (ended, has_ended) = std::sync::mpsc::channel::<()>();
        // The write holds the control, and so the sender, until it is over.
        let mut watched =
            table.clone().with_control(Control::new().on_commit(move |_| ended.send(()).unwrap()));
        {
            let endless = stream::iter([Ok::<_, Error>(rows(3..9))]).chain(stream::pending());
            assert!(watched.append_stream(rows(0..0).schema(), endless).now_or_never().is_none());
        }
        drop(watched);
        assert!(has_ended.recv().is_err());
        table.refresh().unwrap();
        assert_eq!((table.len(), table.version()), (3, 1));
    }
}
