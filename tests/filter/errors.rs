//! Filters that are wrong are refused with their cause.

use std::sync::Arc;

use arrow_array::{StringArray, TimestampSecondArray};
use pilum::{Error, Filter, Index, Literal, Table, col};

use crate::common::{batch, ints, table_of};

fn table() -> Table {
    let (names, times) = (StringArray::from(vec!["a"]), TimestampSecondArray::from(vec![0]));
    table_of(&batch([("device", ints([1])), ("name", Arc::new(names)), ("time", Arc::new(times))]))
}

#[track_caller]
pub fn assert_refused<T>(outcome: pilum::Result<T>, cause: &str) {
    match outcome.map(drop) {
        Err(Error::InvalidInput(message)) => assert!(message.contains(cause), "{message:?} lacks {cause:?}"),
        other => panic!("expected a refusal with {cause:?}, got {other:?}"),
    }
}

#[test]
fn wrong_names_and_types_are_named() {
    let table = table();
    for (filter, cause) in [
        (col("devcie").eq(1), r#"did you mean "device""#),
        (col("device").eq("1"), "column device: cannot compare numbers with '1'"),
        (col("name").is_in([1]), "cannot compare text with 1"),
        (col("name").lt(col("time")), "of column time"),
        (col("time").gt("yesterday"), "not a date or timestamp"),
        (col("time").gt(Literal::Instant(0)), "without a zone"),
        (col("device").like("1%"), "LIKE needs text"),
        (col("name").like("a\\"), "ends with an escape"),
        (col("name").has_any(["a"]), "list"),
        // A part that cannot change the answer is still checked.
        (Filter::from(false) & col("missing").is_null(), "unknown column"),
    ] {
        assert_refused(table.count(filter), cause);
    }
}

#[test]
fn an_index_is_refused_on_a_type_that_it_cannot_hold() {
    assert_refused(table().create_index("name", Index::LabelList), "list");
}

#[test]
fn long_chains_are_flat_and_deep_nests_are_refused() {
    let chain = (0..100_000).fold(Filter::from(false), |chain, value| chain | col("device").eq(value));
    assert_eq!(table().count(chain).unwrap(), 1);

    let nest = |depth| {
        let deeper = |nest, level| {
            if level % 2 == 0 { nest | col("name").eq("b") } else { nest & col("name").eq("a") }
        };
        (1..depth).fold(col("device").eq(1), deeper)
    };
    assert_eq!(table().count(nest(256)).unwrap(), 1);
    assert_refused(table().count(nest(257)), "more than 256 deep");
    assert_refused(
        table().count(Filter::from_bytes(&nest(200_000).to_bytes()).unwrap()),
        "more than 256 deep",
    );
}

#[test]
fn an_expression_at_the_greatest_depth_fits_the_stack() {
    let nest = |depth| {
        let deeper = |nest: pilum::Expr, level| match level % 3 {
            0 => nest * col("device"),
            1 => pilum::when(true, nest).otherwise(0),
            _ => nest.call("abs", []),
        };
        (1..depth).fold(col("device"), deeper).eq(1)
    };
    assert_eq!(table().count(nest(255)).unwrap(), 1);
    assert_refused(table().count(nest(257)), "more than 256 deep");
}

#[test]
fn damaged_bytes_never_panic() {
    let filter = (col("device") * 2).is_in([1.5, 2.0])
        | !col("name").like("a_%") & col("time").gt(Literal::Timestamp(5));
    let (bytes, table, mut random) = (filter.to_bytes(), table(), fastrand::Rng::with_seed(3));
    assert_refused(Filter::from_bytes(&bytes[..bytes.len() - 1]), "not a serialised filter");
    for _ in 0..2000 {
        let mut damaged = bytes.clone();
        damaged[random.usize(..bytes.len())] = random.u8(..);
        let outcome = Filter::from_bytes(&damaged).and_then(|filter| table.count(filter));
        assert!(matches!(outcome, Ok(0 | 1) | Err(Error::InvalidInput(_))), "{outcome:?}");
    }
}
