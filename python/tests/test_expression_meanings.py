"""Expressions at the edges: beside Lance, with floats, categories and zones, and when they are refused."""

import contextlib
import itertools
import json
import pickle
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import pilum
from pilum import col, lit, sql, when


@pytest.fixture
def write(tmp_path):
    names = itertools.count()
    return lambda rows, **options: pilum.write(rows, tmp_path / str(next(names)), **options)


def values(table, expression):
    expression = sql(expression) if isinstance(expression, str) else expression
    return table.to_arrow({"value": expression})["value"].to_pylist()


def refused(message):
    return pytest.raises(pilum.InvalidInput, match=message)


LANCE = """
    regexp_match(s, 'A');regexp_match(s, '(A)(x)?(b)');regexp_match(s, 'a', 'i') IS NOT NULL
    regexp_like(s, 'a', 'i');s ~* 'a';s !~* 'a';nvl(i, 1);signum(f);char_length(s);character_length(s)
    octet_length(s);btrim(s, 'A');instr(s, 'b');make_array(i, 1);array_length(l);cardinality(l)
    cardinality(ll);array_element(l, -1);array_slice(l, 2, 9);array_append(l, 1);array_has(l, 7)
    array_contains(l, 1);array_position(l, 1);array_has_any(l, [1]);array_has_all(l, [1]);array_min(l)
    array_max(l);array_to_string(l, '-');empty(l);array_empty(l);flatten(ll);get_field(m, 'a')
    to_timestamp_seconds(i);to_timestamp_millis(i);to_timestamp_micros(i);to_timestamp_nanos(i)
    from_unixtime(i);to_unixtime(ts);to_char(ts, '%Y %f %.3f %x');json_extract(j, '$.a')
    json_get_string(j, 'a');json_get_int(j, 'n');json_get_float(j, 'n');json_get_bool(j, 'n')
    json_get_bool(j, 'a');json_exists(j, '$.a');json_array_contains(j, '$.t', 1)
"""


def test_the_names_of_lance_mean_what_they_do_there(write, tmp_path):
    lance = pytest.importorskip("lance")
    rows = {
        "s": ["Ab,c", "", "é1", None],
        "i": [1_700_000_000, -3, 0, None],
        "f": [2.5, -0.5, 0.0, None],
        "l": [[3, None, 1], [], [1, 1], None],
        "ll": [[[1], [2, 3, 4]], [], [[None]], None],
        "ts": [datetime(2024, 3, 10, 1, 2, 3, 956789), datetime(1969, 12, 31, 1, 2, 3, 500), None, None],
        "m": [{"a": 1}] * 4,
        "j": pa.array(['{"a":"x","n":2,"t":[1]}', '{"n":0,"a":"Yes"}', "[1]", None], pa.json_()),
    }
    theirs, ours = lance.write_dataset(pa.table(rows), tmp_path / "lance"), write(rows)
    for text in LANCE.strip().replace("\n", ";").split(";"):
        assert values(ours, text) == theirs.to_table(columns={"value": text})[0].to_pylist(), text
    assert ours.count("ts > to_timestamp_millis('2024-03-10T02:00:00+01:00')") == 1
    with refused(r"not \$1 as in Lance"):
        ours.update({"s": sql("regexp_replace(s, '(A)', '$1!')")})
    assert values(ours, r"regexp_replace(s, '(A)', '\$1$\1')")[0] == "$1$Ab,c"
    assert ours.delete("regexp_match(s, 'A') IS NOT NULL") == 1


def test_a_float_beside_a_value_is_its_shortest_digits(write):
    table = write(
        {
            "p": pa.array([Decimal("12345678901234567.89"), Decimal("1.15"), None], pa.decimal128(20, 2)),
            "i": [2**53 + 1, 3, None],
            "g": pa.array([0.1, 0.7, None], pa.float32()),
            "f": [1.0, 3.0, None],
        }
    )
    for name in "pigf":
        value = col(name)
        for built, text in [
            (value.coalesce(0.0), "coalesce(#, 0.0)"),
            ((value * 1.1).round(2), "round(# * 1.1, 2)"),
            (0.2 + value == 1.35, "0.2 + # = 1.35"),
            (value.coalesce(0.0) == 0.1, "coalesce(#, 0.0) = 0.1"),
            (value.greatest(1e-5), "greatest(#, 0.00001)"),
            (when(value > 0, value).otherwise(0.5), "CASE WHEN # > 0 THEN # ELSE 0.5 END"),
        ]:
            assert values(table, built) == values(table, text.replace("#", name)), (name, text)
    assert values(table, (col("p") * 1.1).round(2))[1] == Decimal("1.27")
    for factor in [0.1 + 0.2, 1 / 3, 123456.78901234567, 1e-300, 1e300]:
        assert values(table, col("f") * factor)[:2] == [factor, 3 * factor]
    for stays_float in [when(col("i") > 3, 0.1).otherwise(0.5), sql("i * 5e-1"), col("i") * 1e300]:
        assert isinstance(values(table, stays_float)[0], float)

    table.create_index(col("p") * 1.1, "btree")
    assert "btree index" in table.explain(filter="p * 1.1 = 1.265")
    table.update({"p": col("p").coalesce(0.0), "i": col("i").coalesce(0.0), "f": col("i") * 0.1})
    assert values(table, "p")[::2] == [Decimal("12345678901234567.89"), 0]
    assert values(table, "i") == [2**53 + 1, 3, 0]
    assert values(table, "f")[1] == 0.3
    table.update({"g": col("i") * 0.1})
    assert values(table, "g")[1] == pytest.approx(0.3)

    lists = write({"l": [[2**53 + 1]], "v": pa.array([[0.0]], pa.list_(pa.float32(), 1))})
    assert values(lists, col("l").list_concat([0.5])) == [[2**53 + 1, 0.5]]
    lists.update({"v": col("l").list_transform(lambda item: item * 0.1)})
    assert values(lists, "v[1]") == [pytest.approx(2**53 / 10)]


def test_ordered_categories_keep_their_order(write):
    def risks(*names):
        return pd.Categorical(names, ["low", "med", "high"], ordered=True)

    rows = {"r": risks("low", "high", "med", None), "q": risks("med", "med", None, "high"), "s": list("abcd")}
    table = write(pd.DataFrame(rows))
    for text, expected in [
        ("greatest(r, 'med')", ["med", "high", "med", "med"]),
        ("least(r, q, NULL)", ["low", "med", "med", "high"]),
        ("greatest(nullif(r, 'low'), least(q, 'med'))", ["med", "high", "med", "med"]),
        ("coalesce(r, 'low') > 'low'", [False, True, True, False]),
        ("ifnull(r, 'low') >= q", [False, True, None, False]),
        ("CASE WHEN s = 'a' THEN 'high' ELSE r END BETWEEN 'med' AND 'high'", [True, True, True, None]),
        ("coalesce(r, 'none') = 'none'", [False, False, False, True]),
        ("coalesce(r::VARCHAR, 'none') > 'low'", [False, False, True, True]),
    ]:
        assert values(table, text) == expected, text
        if isinstance(expected[0], bool):
            assert table.count(text) == expected.count(True)
            assert table.count(f"NOT ({text})") == expected.count(False)
    key = sql("coalesce(r, 'low')")
    table.create_index(key, "btree")
    assert table.count(key > "low") == 2
    for limit in [None, 4]:
        assert table.to_arrow(order_by=key, limit=limit)["s"].to_pylist() == list("adcb")
    for text in ["greatest(r, 'none')", "least(r, s)", "coalesce(r, 'none') < 'med'", "coalesce(r, q) < s"]:
        with refused("no place among the ordered categories"):
            values(table, text)
    table.sort((key, "descending"))
    assert values(table, "s") == list("bcad")
    table.update({"r": sql("greatest(r, 'med')")})
    assert values(table, "r") == ["high", "med", "med", "med"]


def test_an_instant_keeps_its_zone_or_takes_the_one_that_is_named(write):
    instants = [datetime(2024, 1, 1, 8, tzinfo=UTC), datetime(2100, 7, 1, 4, 30, tzinfo=UTC)]
    table = write({"z": pa.array(instants, pa.timestamp("us", "America/New_York"))})
    assert values(table, "hour(z)") == [3, 0]
    for zone, hours in [("UTC", [8, 4]), ("Asia/Tokyo", [17, 13]), ("-02:00", [6, 2])]:
        cast = col("z").cast(pa.timestamp("ms", zone))
        assert table.to_arrow({"z": cast}).schema.types == [pa.timestamp("ms", zone)]
        assert values(table, cast) == values(table, eval(repr(cast))) == instants
        assert values(table, cast.hour()) == values(table, f"hour(z AT TIME ZONE '{zone}')") == hours
    for text, count in [
        ("z = strptime('2024-01-01 10:00 +0200', '%Y-%m-%d %H:%M %z')", 1),
        ("z = '2100-07-01 00:30:00'", 1),
        ("z::TIMESTAMP AT TIME ZONE 'America/New_York' = z", 2),
        ("z::VARCHAR::TIMESTAMPTZ = z", 2),
        ("z < current_timestamp AND date(z) < current_date", 1),
    ]:
        assert table.count(text) == count, text
    for text, message in [
        ("z::TIMESTAMP::TIMESTAMPTZ", "AT TIME ZONE"),
        ("(z::DATE + 1)::TIMESTAMPTZ", "AT TIME ZONE"),
        ("timezone('Mars/Olympus', z)", "unknown time zone"),
        ("strptime('2024 EST', '%Y %Z')", "use %z"),
    ]:
        with refused(message):
            values(table, text)

    # The hour that the clock skips moves on with it, so a later time can be an earlier instant.
    local = write({"t": [datetime(2024, 3, 10, *clock) for clock in [(1, 59), (2, 30), (3, 0), (3, 45)]]})
    later = "t AT TIME ZONE 'America/New_York' > '2024-03-10 07:15:00Z'"
    assert values(local, later) == [False, True, False, True]
    assert local.to_arrow({"m": sql("minute(t)")}, later)["m"].to_pylist() == [30, 45]


def test_a_time_is_valid_or_refused(write):
    table = write({"s": ["1230", "24:00:01", "12:30"], "i": [90_000_000_000, -1, 0], "l": [[-1]] * 3})
    assert values(table, "TRY_CAST(s AS TIME)") == [None, None, time(12, 30)]
    for text in ["s::TIME", "i::TIME", "l::TIME[]", "[s]::TIME[]"]:
        with refused("cast"):
            table.add_columns({"t": sql(text)})


@pytest.mark.parametrize("seconds", [8_210_266_876_799, -8_334_601_228_800, 2**63 - 1])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_a_timestamp_at_the_end_of_the_calendar_is_an_error(write, seconds, zone):
    table = write({"z": pa.array([seconds], pa.timestamp("s", zone))})
    table.add_columns({"l": sql("[z]")})
    for attempt in [
        lambda: values(table, "epoch_ns(z)"),
        lambda: values(table, "l::TIMESTAMP(9)[]"),
        lambda: values(table, "l::VARCHAR"),
        lambda: table.cast_column("z", pa.timestamp("ns", zone)),
        lambda: table.cast_column("l", pa.list_(pa.timestamp("ns", zone))),
    ]:
        with refused(None):
            attempt()
    # These have a result in a zone whose clock stays on the calendar.
    with contextlib.suppress(pilum.InvalidInput):
        values(table, "array_to_string(l)")
    for kind in [pa.date32(), pa.time32("s"), pa.timestamp("s"), pa.string()]:
        with contextlib.suppress(pilum.InvalidInput):
            table.cast_column("z", kind)


def test_a_text_constant_is_never_cut(write):
    table = write({"t": pa.array([None], pa.timestamp("s")), "d": pa.array([None], pa.date32())})
    for name, text in [("t", "10:00:00.9"), ("t", "10:00:00+02:00"), ("d", "10:00:00")]:
        with refused("would change|cannot compare"):
            table.update({name: col(name).coalesce(f"2021-01-01 {text}")})
    table.update({name: col(name).coalesce("2021-01-01") for name in "td"})
    assert table.to_arrow().to_pylist() == [{"t": datetime(2021, 1, 1), "d": date(2021, 1, 1)}]


def test_a_null_struct_stays_null_until_it_gains_a_value(write):
    rows = [{"a": 1, "at": {"x": 1}}, {"a": None, "at": None}, None]
    for changes, expected in [
        ({"m.a": col("m", "a") + 1}, [{"a": 2, "at": {"x": 1}}, *rows[1:]]),
        ({"m.at.x": None}, [{"a": 1, "at": {"x": None}}, *rows[1:]]),
        ({"m.a": 5, "m.at.x": None}, [{"a": 5, "at": at} for at in [{"x": None}, None, None]]),
        ({"m.at.x": 7, "m.a": None}, [{"a": None, "at": {"x": 7}}] * 3),
        ({"m": {"at": {"x": col("id")}}}, [{"a": a, "at": {"x": x}} for x, a in enumerate([1, None, None])]),
    ]:
        table = write({"id": range(3), "m": rows})
        table.update(changes)
        assert values(table, "m") == expected, changes
    table = write({"m": [{"a": 1}, None]})
    table.update({"m.a": col("m", "a") + 1})
    assert values(table, "m") == [{"a": 2}, None]


def test_a_join_refuses_row_ids_that_are_gone(write):
    for change in [
        lambda table: table.sort(("k", "descending")),
        lambda table: table.update({"k": 9}, "k = 1"),
        lambda table: table.delete("k = 1"),
    ]:
        table = write({"k": [1, 2]})
        rows = table.to_arrow({"_rowid": col("_rowid"), "c": col("k")})
        change(table)
        with refused("of the 2 row ids name no row"):
            table.add_columns(rows, on="_rowid")


def test_an_index_on_a_subscript_follows_its_field(write):
    table = write({"m": [{"a": row, "b": {"c": row}} for row in range(2000)]})
    table.create_index(sql("m['a'] % 999"), "btree")
    table.create_index(col("m")["b"]["c"], "btree")
    table.rename_column("m.a", "q")
    table.rename_column("m.b", "r")
    for text, count in [("m['q'] % 999 = 5", 2), ("m.q % 999 = 5", 2), ("m.r.c = 5", 1), ("m['r'].c = 5", 1)]:
        assert "btree index" in table.explain(filter=text), text
        assert table.count(text) == count
    table.drop_index(sql("m['r']['c']"))
    assert len(table.indexes()) == 1


def test_a_row_that_an_index_cannot_cover_is_stored_and_scanned(write):
    table = write({"x": [1], "y": [1]})
    table.create_index(sql("x // y"), "btree")
    table.append({"x": [1], "y": [0]})
    assert table.upkeep_failure is None
    with refused("division by zero"):
        table.optimize()
    table.append({"x": [1] * 300_000, "y": [1] * 300_000})
    table.append({"x": [2], "y": [1]})
    assert "division by zero" in table.upkeep_failure
    assert table.count("x // y = 1 AND y != 0") == 300_001
    table.delete("y = 0")
    table.optimize()
    assert table.indexes()[0].unindexed_rows == 0


@pytest.fixture
def small(write):
    rows = {
        "id": [1, 2],
        "n": [300, 2],
        "l": [[1], []],
        "m": [{"a": 1}] * 2,
        "ts": [datetime(1970, 1, 1), None],
    }
    return write({**rows, "j": pa.array(['{"a": 1}', "[5]"], pa.json_())})


def test_the_builder_takes_what_its_text_does(small):
    for built, expected in [
        (when(col("id") > 1, 1), [None, 1]),
        (when(col("id") > 5, 1).when(col("id") > 1, 2) + 1, [None, 3]),
        (col("id").isin([col("n"), 3]), [False, True]),
        ((col("id") > 1).cast("int"), [0, 1]),
        ((col("ts") > "1960-01-01").is_null(), [False, True]),
        (col("l")[1], [1, None]),
        (col("j")[lit(0)], [None, "5"]),
        (col("n").try_cast("int8"), [None, 2]),
        (col("l").cast(pa.list_(pa.float32())), [[1.0], []]),
        (lit(None), [None, None]),
    ]:
        assert values(small, built) == values(small, pickle.loads(pickle.dumps(built))) == expected, built
    for columns, order in [
        (["id"], ("id", "desc")),
        (["id"], [("id", "DESC")]),
        ({"id": col("id"), "z": -col("id")}, "z"),
    ]:
        assert small.to_arrow(columns, order_by=order)["id"].to_pylist() == [2, 1]
    with pytest.raises(TypeError, match="not iterable"):
        iter(col("l"))
    with pytest.raises(AttributeError, match="did you mean lower"):
        col("id").lowr()


def test_a_refusal_says_what_to_write(small):
    for attempt, message in [
        (lambda: small.to_arrow(dict.fromkeys(["id"])), "list the names to read"),
        (lambda: small.count(col("ts") == None), "is_null"),  # noqa: E711
        (lambda: col("l")[0], "count from 1"),
        (lambda: col("l")[1:], "array_slice"),
        (lambda: small.to_arrow(["id * 2"]), r"sql\(\)"),
        (lambda: small.cast_column(col("m", "a"), pa.int8()), "add_columns"),
        (lambda: small.count("ts < now() - INTERVAL 7 DAY"), r"now\(\)::TIMESTAMP"),
        (lambda: small.count("j.a = 1"), "j->>'a'"),
        (lambda: small.count("(id, n) IN ((1, 2, 3))"), "expected 2 values, found 3"),
        (lambda: values(small, "l::VARCHAR"), "array_to_string"),
        (lambda: values(small, r"regexp_replace('abc', 'a', '\2')"), "no such group"),
        (lambda: values(small, "time_bucket(INTERVAL 0 DAY, ts)"), "above 0"),
    ]:
        with refused(message):
            attempt()
    assert small.count("ts < now()::TIMESTAMP - INTERVAL 7 DAY") == 1
    small.add_columns({col("m", "a"): col("m", "a").cast(pa.int8())}, replace=True)
    assert small.schema.field("m").type == pa.struct({"a": pa.int8()})


def test_a_tuple_is_one_key_only_among_several(write):
    rows = {"a": [1, 1], "desc": [2, 1]}
    with refused("a is a unique key"):
        write(rows, unique=("a", "desc"))
    table = write(rows, unique=[("a", "desc")])
    assert table.get([(1, 2), (2, 2)])["a"].to_pylist() == [1, None]
    assert table.to_arrow(order_by=("a", "desc"))["desc"].to_pylist() == [1, 2]


def test_rows_that_are_ruled_out_unparsed_are_those_that_would_fail(write):
    words = ["cart", "scart", "c%t", "c_t", "é", "7", "null", "", "back\\slash"] + [
        f"w{n}" for n in range(60)
    ]
    chosen = [None if row % 13 == 0 else words[row * 7 % len(words)] for row in range(9000)]

    def document(row, word):
        text = json.dumps({"cart": row, "k": 7 if word == "7" else word, "n": row})
        return text.replace('"cart"', '"other"').replace('"k": "other"', '"k": "\\u0063art"')

    rows = {
        "url": [word and f"{row}/{word}/end" for row, word in enumerate(chosen)],
        "doc": pa.array([document(row, word) for row, word in enumerate(chosen)], pa.json_()),
    }
    table = write(rows)
    for listed in [["cart"], ["c%t"], ["é", "7"], ["null"], ["back\\slash", "c_t"], ["absent"]]:
        expected = sum(word in listed for word in chosen)
        for part in [col("url").split_part("/", 2), sql("doc->>'k'")]:
            assert table.count(part.isin(listed)) == expected, (part, listed)
