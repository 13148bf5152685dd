//! Filters whose answers are easy to get wrong.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::*;
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::{DataType, Field, TimeUnit};
use chrono::{DateTime, NaiveDate, TimeDelta};
use pilum::{Access, Comparison, Filter, Index, Literal, col};

use crate::common::{batch, ints, table_of};
use crate::paths::{Paths, numbered, rows_of};

#[test]
fn a_null_passes_neither_a_comparison_nor_its_negation() {
    let (paths, x) = (Paths::of(Int32Array::from(vec![Some(3), Some(8), None])), col("x"));
    paths.check(!x.eq(3), [1]);
    paths.check(x.ne(3), [1]);
    paths.check(x.eq(3) | x.ne(3), [0, 1]);
    paths.check(x.eq(Literal::Null) | !x.eq(Literal::Null), []);
    paths.check(x.is_null() | x.gt(5), [1, 2]);
    for (name, mut table) in paths.tables {
        assert_eq!(table.delete((!x.eq(3)).using(Access::Index)).unwrap(), 1, "{name}");
        assert_eq!(rows_of(&table, &true.into()), [0, 2], "{name}");
    }
}

#[test]
fn a_null_in_a_list_makes_absence_unknown() {
    let (paths, x) = (Paths::of(Int32Array::from(vec![Some(3), Some(8), None])), col("x"));
    paths.check(x.is_in([Some(3), None]), [0]);
    paths.check(!x.is_in([Some(3), None]), []);
    paths.check(!x.is_in([3]), [1]);
}

#[test]
fn both_zeros_are_equal_and_keep_their_signs() {
    let (paths, x) = (Paths::of(Float64Array::from(vec![-0.0, 0.0, 1.0])), col("x"));
    paths.check(x.eq(0), [0, 1]);
    paths.check(x.is_in([-0.0]), [0, 1]);
    paths.check(x.lt(0), []);
    for (_, table) in &paths.tables {
        let zeros = table.scan().filter(x.eq(0)).to_batch().unwrap();
        let zeros: &Float64Array = zeros["x"].as_any().downcast_ref().unwrap();
        assert_eq!([zeros.value(0), zeros.value(1)].map(f64::is_sign_negative), [true, false]);
    }
}

#[test]
fn nan_is_one_value_above_all_others() {
    let (paths, x) = (Paths::of(Float32Array::from(vec![f32::NAN, 4.0, 4.0])), col("x"));
    paths.check(x.eq(4), [1, 2]);
    paths.check(x.ne(4), [0]);
    let paths = Paths::of(Float64Array::from(vec![-f64::NAN, f64::INFINITY, f64::NAN, 1.0]));
    paths.check(x.eq(f64::NAN), [0, 2]);
    paths.check(x.gt(f64::INFINITY), [0, 2]);
    paths.check(x.lt(f64::NAN), [1, 3]);
}

#[test]
fn every_pair_of_comparisons_joins_in_either_order() {
    let values = [2, 4, 6, 8];
    let (paths, x) = (Paths::of(Int64Array::from(values.to_vec())), col("x"));
    let comparisons = [
        (Comparison::Eq, i64::eq as fn(&i64, &i64) -> bool),
        (Comparison::Ne, i64::ne),
        (Comparison::Lt, i64::lt),
        (Comparison::Le, i64::le),
        (Comparison::Gt, i64::gt),
        (Comparison::Ge, i64::ge),
    ];
    let terms =
        || comparisons.iter().flat_map(|&(comparison, holds)| [4, 6].map(|bound| (comparison, holds, bound)));
    for (a, b) in terms().flat_map(|a| terms().map(move |b| (a, b))) {
        let outcomes = |row: &i64| [a.1(&values[*row as usize], &a.2), b.1(&values[*row as usize], &b.2)];
        let (first, second) = (x.compare(a.0, a.2), x.compare(b.0, b.2));
        paths.check(first.clone() & second.clone(), (0..4).filter(|row| outcomes(row) == [true; 2]));
        paths.check(first | second, (0..4).filter(|row| outcomes(row) != [false; 2]));
    }
}

fn timestamps(seconds: impl IntoIterator<Item = i64>, unit: TimeUnit, zone: Option<&str>) -> ArrayRef {
    let ticks = ints(seconds.into_iter().map(|second| second * 1000i64.pow(unit as u32)));
    let data = ticks.to_data().into_builder().data_type(DataType::Timestamp(unit, zone.map(Into::into)));
    make_array(data.build().unwrap())
}

#[test]
fn timestamps_compare_across_units() {
    let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    for stored in units {
        let (paths, x) = (Paths::of(timestamps((0..10).map(|hour| hour * 3600), stored, None)), col("x"));
        let in_each_unit =
            units.map(|unit| Literal::from_array(&timestamps([4 * 3600], unit, None)).unwrap().remove(0));
        for four in in_each_unit.into_iter().chain(["1970-01-01 04:00:00".into()]) {
            paths.check(x.gt(four.clone()), 5..10);
            paths.check(x.lt(four.clone()), 0..4);
            paths.check(x.eq(four), [4]);
        }
        let just_after = Literal::Timestamp(4 * 3600 * 1_000_000_000 + 1);
        paths.check(x.ge(just_after.clone()), 5..10);
        paths.check(x.eq(just_after), []);
    }
}

#[test]
fn zoned_timestamps_compare_as_instants_also_before_1970() {
    let (paths, x) =
        (Paths::of(timestamps([-7200, -3600, 0, 3600], TimeUnit::Second, Some("+02:00"))), col("x"));
    paths.check(x.eq(DateTime::from_timestamp(-3600, 0).unwrap()), [1]);
    paths.check(x.lt(DateTime::from_timestamp(-3600, 0).unwrap() - TimeDelta::milliseconds(1)), [0]);
    paths.check(x.ge("1969-12-31T19:00:00-05:00"), [2, 3]);
    // A time without a zone is read on the column's clock, never the process's.
    paths.check(x.eq(NaiveDate::from_ymd_opt(1970, 1, 1).unwrap()), [0]);
}

#[test]
fn labels_ignore_null_items_and_null_lists() {
    let mut lists = ListBuilder::new(StringBuilder::new());
    let (a, b) = (Some("a"), Some("b"));
    lists.extend([
        Some(vec![a, None]),
        Some(vec![a]),
        Some(vec![b, None]),
        Some(vec![b]),
        None,
        Some(vec![]),
    ]);
    lists.append_value([b, a, a]);
    let (paths, x) = (Paths::of(lists.finish()), col("x"));
    paths.check(x.has_any(["a"]), [0, 1, 6]);
    paths.check(!x.has_any(["a"]), [2, 3, 5]);
    paths.check(x.has_all([a, b, None]), [6]);
    paths.check(!x.has_all([a, b]), [0, 1, 2, 3, 5]);
    paths.check(x.has_all([""; 0]), [0, 1, 2, 3, 5, 6]);
    paths.check(x.is_null(), [4]);
}

#[test]
fn an_index_stays_right_through_update_refresh_and_compaction() {
    for index in [Index::BTree, Index::Bitmap] {
        let mut table = table_of(&numbered(Arc::new(StringArray::from(vec!["red"; 60]))));
        table.create_index("x", index).unwrap();
        let counts = |table: &pilum::Table| {
            ["red", "blue"].map(|colour| table.count(col("x").eq(colour).using(Access::Index)).unwrap())
        };
        table.update().set("x", "blue").filter(col("row").lt(20)).run().unwrap();
        assert_eq!(counts(&table), [40, 20]);
        table.optimize().unwrap();
        assert_eq!(counts(&table), [40, 20]);
        table.purge().unwrap();
        assert_eq!(counts(&table), [40, 20]);
    }
}

#[test]
fn numbers_are_placed_without_rounding() {
    let x = col("x");
    let paths = Paths::of(Int8Array::from(vec![-128, -3, 2, 3, 127]));
    paths.check(x.lt(2.5), 0..3);
    paths.check(x.ge(-2.5), 2..5);
    paths.check(x.eq(2.5) | x.gt(1000) | x.le(-1e300) | x.eq(258), []);
    paths.check(x.lt(f64::NAN) & x.gt(f64::NEG_INFINITY), 0..5);

    let paths = Paths::of(UInt64Array::from(vec![0, 1 << 63, (1 << 63) + 1, u64::MAX]));
    paths.check(x.eq(2f64.powi(63)), [1]);
    paths.check(x.ge(u64::MAX) | x.le(-1), [3]);
    // A long list goes through a table that is indexed by a key's low 64 bits.
    paths.check(x.is_in((-41..40).step_by(2)), []);
    paths.check(x.is_in((0..40).step_by(2).map(|step| (1i128 << 64) + step)), []);

    let paths = Paths::of(Float64Array::from(vec![2f64.powi(53), 0.1]));
    paths.check(x.lt((1i64 << 53) + 1), [0, 1]);
    paths.check(x.eq(Literal::parse_number("0.1").unwrap()), [1]);

    let cents =
        [6, 7, 8].map(i256::from_i128).into_iter().chain([i256::from_i128(i128::MAX) * i256::from_i128(100)]);
    let paths = Paths::of(Decimal256Array::from_iter_values(cents).with_precision_and_scale(76, 2).unwrap());
    paths.check(x.lt(0.07), [0]);
    paths.check(x.le(Literal::parse_number("0.0701").unwrap()), [0, 1]);
    paths.check(x.eq(i128::MAX), [3]);
}

#[test]
fn patterns_count_characters_and_literals_stay_data() {
    let words = ["", "a", "ab", "a%b", "aéb", "Äb", "b'; --", "a\\b", "abab"];
    let (paths, x) = (Paths::of(StringArray::from(words.to_vec())), col("x"));
    paths.check(x.like("a_b"), [3, 4, 7]);
    paths.check(x.like(r"a\%b"), [3]);
    paths.check(x.like("%ab"), [2, 8]);
    paths.check(x.like("ab%ab"), [8]);
    paths.check(!x.like("a%"), [0, 5, 6]);
    paths.check(x.like("%_é_%"), [4]);
    paths.check(x.ilike("äB"), [5]);
    paths.check(x.contains("%") | x.contains("\\"), [3, 7]);
    paths.check(x.eq("b'; --"), [6]);
    paths.check(x.starts_with(""), 0..9);
    let paths = Paths::of(BinaryArray::from(vec![&b"\xfe\xff"[..], b"\xff", b"\xff\xff\x01"]));
    paths.check(x.starts_with(&b"\xff"[..]), [1, 2]);
}

#[test]
fn a_field_of_a_null_struct_is_null() {
    let inner = Field::new("b", DataType::Int64, false);
    let nulls = NullBuffer::from(vec![true, false, true, false]);
    let a = StructArray::new(vec![inner].into(), vec![ints([1, 1, 2, 0])], Some(nulls));
    let rows = batch([("row", ints(0..4)), ("a", Arc::new(a)), ("a.b", ints([9, 9, 1, 1]))]);
    let paths = Paths::indexed_on(&rows, ["a", "b"]);
    paths.check(col(["a", "b"]).le(1), [0]);
    paths.check(col(["a", "b"]).is_null(), [1, 3]);
    paths.check(col("a").is_not_null(), [0, 2]);
    paths.check(col("a.b").eq(1), [2, 3]);
    paths.check(col("a.b").gt(col(["a", "b"])), [0]);
}

#[test]
fn row_ids_and_columns_added_later_can_be_filtered() {
    let mut table = table_of(&numbered(ints([5, 6, 7])));
    table.add_columns(pilum::NewColumns::nulls(vec![Field::new("y", DataType::Utf8, true)])).unwrap();
    assert_eq!(rows_of(&table, &col("_rowid").is_in([0, 2, 99])), [0, 2]);
    assert_eq!(rows_of(&table, &col("y").is_null()), [0, 1, 2]);
    assert!(rows_of(&table, &Filter::any([col("y").eq("a"), col("y").ne("a")])).is_empty());
}
