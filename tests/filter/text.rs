//! Filters written as text.

use arrow_buffer::i256;
use pilum::{Filter, Literal, col};

use crate::errors::assert_refused;

#[test]
fn text_means_what_the_builder_does() {
    let (a, b) = (col("a"), col("b"));
    for (text, filter) in [
        ("a = 1 or b <> 2 AND NOT a >= -3", a.eq(1) | b.ne(2) & !a.ge(-3)),
        ("(a == 1 OR (b) < (2)) AND 5 > a", (a.eq(1) | b.lt(2)) & a.lt(5)),
        ("a NOT BETWEEN 1 AND b AND b", !a.between(1, col("b")) & b.eq(true)),
        ("a NOT IN (1, NULL) AND b IS NOT NULL", !a.is_in([Some(1), None]) & b.is_not_null()),
        (r"a LIKE 'x\%' OR a ILIKE 'x!%_' ESCAPE '!'", a.like(r"x\\%") | a.ilike(r"x\%_")),
        (r#""unit ""price""" = 'it''s' AND `a.b`.c = X'00ff'"#, {
            col(r#"unit "price""#).eq("it's") & col(["a.b", "c"]).eq(vec![0, 255])
        }),
        (
            "user = 1 AND interval = date AND time > 2",
            col("user").eq(1) & col("interval").eq(col("date")) & col("time").gt(2),
        ),
        ("list_has_any(a, ['x']) AND has_all(b, (1, 2))", a.has_any(["x"]) & b.has_all([1, 2])),
        ("1 = 1 AND a < timestamp(3) '1970-01-01 00:00:01'", a.lt(Literal::Timestamp(1_000_000_000))),
        (
            "a IN (DATE '1970-01-03', '1970-01-03'::date, CAST('1970-01-03' AS DATE))",
            a.is_in(vec![Literal::Date(2); 3]),
        ),
        ("a + b * 2 > -a % 3", (&a + &b * 2).gt(-a.clone() % 3)),
        ("case = end + 1", col("case").eq(col("end") + 1)),
        ("a > INTERVAL 2 SECONDS", a.gt(Literal::Duration(2_000_000_000))),
    ] {
        assert_eq!(Filter::parse(text).unwrap(), filter, "{text}");
    }
}

#[test]
fn a_displayed_filter_parses_back() {
    let literals = [
        Literal::Null,
        false.into(),
        i128::MIN.into(),
        0.1.into(),
        f64::NEG_INFINITY.into(),
        Literal::Decimal { digits: i256::from_i128(-7), scale: 3 },
        Literal::Decimal { digits: i256::from_i128(7), scale: -3 },
        r"' OR 1 = 1 -- \".into(),
        vec![0, 39].into(),
        Literal::Date(-1),
        Literal::Time(1),
        Literal::Timestamp(-1),
        Literal::Instant(1_500_000_000),
        Literal::Duration(-1_500_000_001),
    ];
    let odd = col(["not", "a \"b\"", "1"]);
    let filter =
        odd.is_in(literals) | !(odd.like(r"\%%") & odd.has_all([1]) & odd.starts_with("é") & odd.is_null());
    assert_eq!(Filter::parse(&filter.to_string()).unwrap(), filter);
}

#[test]
fn bad_syntax_is_refused_with_its_position() {
    for (text, cause) in [
        ("", "expected a value, found the end at Line: 1, Column: 1"),
        ("a = 1 AND", "found the end at Line: 1, Column: 10"),
        ("a = 1\nb = 2", "expected AND, OR or the end, found b at Line: 2, Column: 1"),
        ("(a = 1", "expected AND, OR or )"),
        ("a + = 2", "found = at Line: 1, Column: 5"),
        ("CASE WHEN a THEN 1", "expected END, found the end"),
        ("CAST(a AS INTGER) = 1", "unknown type intger at Line: 1, Column: 11"),
        ("a = 'open", "Line: 1, Column: 5"),
        ("lowre(a) = 'x'", "did you mean lower? at Line: 1, Column: 1"),
        ("a = DATE '2024-02-30'", "not a date"),
        ("a = 1; DROP TABLE t", "found ;"),
    ] {
        assert_refused(Filter::parse(text), cause);
    }
}

#[test]
fn huge_texts_neither_overflow_nor_stall() {
    let chain = Filter::any((0..50_000).map(|value| col("a").eq(value)));
    assert_eq!(Filter::parse(&chain.to_string()).unwrap(), chain);
    let padded = format!("{}a = 1{}", "(".repeat(50_000), ")".repeat(50_000));
    assert_eq!(Filter::parse(&padded).unwrap(), col("a").eq(1));
    let nested = format!("{}a = 1{}", "a = 1 AND (a = 2 OR (".repeat(20_000), "))".repeat(20_000));
    assert_refused(Filter::parse(&nested), "more than 256 deep");
    for opening in ["abs(", "[", "CASE WHEN ", "- ", "a IN (", "a + ("] {
        let closed = format!("{}a{}", opening.repeat(20_000), ")".repeat(20_000));
        assert_refused(Filter::parse(&closed), "more than 256 deep");
    }
}
