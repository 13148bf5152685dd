"""Filter text selects the rows that DuckDB's WHERE clause does, with and without indexes."""

import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import pilum

ROWS = 5000
WORDS = ["", "a", "ab", "abc", "Ab", "a%", "a_c", "a\\b", "it's", "é", "Éa", "z", "-- x"]
FLOATS = [-0.0, 0.0, 0.1, 2.5, -3.0, 1e30, float("inf"), float("-inf"), float("nan")]
START = datetime(1969, 12, 31, 22)


def quoted(text):
    return "'" + str(text).replace("'", "''") + "'"


def number(rng):
    return rng.choice([str(rng.randint(-9, 9)), f"{rng.randint(-900, 900) / 100}", f"{rng.randint(-9, 9)}e0"])


def moment(rng):
    return START + timedelta(minutes=30 * rng.randint(0, 8))


def day(rng):
    return date(1969, 12, 28) + timedelta(days=rng.randint(0, 8))


def float_literal(rng):
    return rng.choice([number(rng), "0.1", "-0.0", "'nan'::DOUBLE", "'-inf'::DOUBLE"])


# For each column: its type, a maker of values, and a maker of literals.
COLUMNS = {
    "small": (pa.int8(), lambda rng: rng.randint(-9, 9), number),
    "big": (
        pa.uint64(),
        lambda rng: 2**64 - rng.randint(1, 9),
        lambda rng: str(2**64 - rng.randint(-1, 9)),
    ),
    "price": (pa.decimal128(9, 2), lambda rng: Decimal(rng.randint(-900, 900)) / 100, number),
    "ratio": (pa.float64(), lambda rng: rng.choice(FLOATS), float_literal),
    "single": (pa.float32(), lambda rng: rng.choice(FLOATS), float_literal),
    "flag": (pa.bool_(), lambda rng: rng.random() < 0.3, lambda rng: rng.choice(["TRUE", "false"])),
    "unit name": (pa.string(), lambda rng: rng.choice(WORDS), lambda rng: quoted(rng.choice(WORDS))),
    "day": (pa.date32(), day, lambda rng: rng.choice([f"DATE '{day(rng)}'", f"TIMESTAMP '{moment(rng)}'"])),
    "seen": (pa.timestamp("ms"), moment, lambda rng: f"TIMESTAMP '{moment(rng)}{rng.choice(['', '.0005'])}'"),
    "sent": (
        pa.timestamp("us", "UTC"),
        lambda rng: moment(rng).replace(tzinfo=UTC),
        lambda rng: f"TIMESTAMPTZ '{moment(rng)}+01:00'",
    ),
    "clock": (
        pa.time64("us"),
        lambda rng: time(rng.randint(0, 9)),
        lambda rng: f"TIME '0{rng.randint(0, 9)}:00:00'",
    ),
}


def labels(rng):
    return [rng.choice([*WORDS[:5], None]) for _ in range(rng.randint(0, 3))]


def make_rows(rng):
    def column(make, kind):
        return pa.array([make(rng) if rng.random() > 0.1 else None for _ in range(ROWS)], kind)

    columns = {name: column(make, kind) for name, (kind, make, _) in COLUMNS.items()}
    car = column(lambda rng: {"speed": rng.choice([1, 2, None])}, pa.struct({"speed": pa.int32()}))
    return pa.table(
        {"id": range(ROWS), "car": car, "labels": column(labels, pa.list_(pa.string())), **columns}
    )


def term(rng):
    name, (_, _, literal) = rng.choice(list(COLUMNS.items()))
    name, negation = f'"{name}"', rng.choice(["", "NOT "])
    comparison = rng.choice(["=", "==", "!=", "<>", "<", "<=", ">", ">="])
    pattern = quoted("".join(rng.choices(["a", "b", "é", "%", "_", "\\"], k=rng.randint(0, 3))))
    function = rng.choice(["starts_with", "ends_with", "contains"])
    wanted = ", ".join(map(quoted, rng.sample(WORDS[:6], rng.randint(1, 2))))
    # DuckDB gives all of a list one type, so each list repeats one form of literal.
    listed = [literal(rng), *rng.choices(["NULL"], k=rng.random() < 0.2)]
    return rng.choice(
        [
            f"{name} {comparison} {literal(rng)}",
            f"{literal(rng)} {comparison} {name}",
            f"{name} {negation}IN ({', '.join(listed)})",
            f"{name} IS {negation}NULL",
            f"{name} IS {negation}DISTINCT FROM {literal(rng)}",
            f"small {negation}BETWEEN {number(rng)} AND {number(rng)}",
            f"small {negation}IN ({', '.join(number(rng) for _ in range(20))})",
            f"{rng.choice(['small', 'car.speed'])} {comparison} {rng.choice(['price', 'ratio', 'big'])}",
            f"day {comparison} seen",
            rng.choice(
                ["flag", f"flag IS {negation}TRUE", f"car.speed IS {negation}NULL", "car IS NULL", "1 = 1"]
            ),
            f'"unit name" {negation}{rng.choice(["LIKE", "ILIKE"])} {pattern}',
            f"\"unit name\" LIKE 'a!{rng.choice('%_')}%' ESCAPE '!'",
            f'{function}("unit name", {quoted(rng.choice(WORDS))})',
            f"{rng.choice(['list_has_any', 'list_has_all'])}(labels, [{wanted}])",
        ]
    )


def condition(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return term(rng)
    left, right = condition(rng, depth - 1), condition(rng, depth - 1)
    return rng.choice(["{} AND {}", "{} OR {}", "NOT ({} and {})", "NOT {} AND ({})"]).format(left, right)


@pytest.mark.parametrize("kind", [None, "btree", "bitmap"])
def test_random_filters_select_what_duckdb_does(tmp_path, kind):
    rng = random.Random(str(kind))
    rows = make_rows(rng)
    table = pilum.write(rows, tmp_path / "table")
    if kind:
        for name in COLUMNS:
            table.create_index(name, kind)
        table.create_index("labels", "label_list")
    oracle = duckdb.connect()
    # A copy, so that DuckDB evaluates each filter itself instead of handing it to Arrow.
    oracle.from_arrow(rows).create("copied")
    for _ in range(400):
        text = condition(rng, 2)
        expected = oracle.execute(f"SELECT id FROM copied WHERE {text} ORDER BY id").fetchall()
        assert table.to_arrow(["id"], text)["id"].to_pylist() == [row for (row,) in expected], text
