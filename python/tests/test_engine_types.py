"""For every type of column, a query of a table gives what the same engine does on the rows in memory."""

import random

import datafusion
import duckdb
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import pilum
from generated_values import NESTINGS, TYPES, generate
from optional_builds import need_datafusion

SIGNS = ("=", "!=", "<", ">=")
KINDS = pytest.mark.parametrize("kind", TYPES, ids=str)


def rows_of(kind):
    """Each value a few times, so that some pages have a dictionary, flat and nested, and nulls."""
    values = generate(kind, random.Random(1))
    if pa.types.is_run_end_encoded(kind):
        column = pa.concat_arrays([values] * 3)
    else:
        column = pa.concat_arrays([values, pa.nulls(1, kind), values, values])
    nested = {name: NESTINGS[name](column) for name in ("struct", "list")}
    return pa.table({"id": range(len(column)), "x": column, "y": column, **nested})


def outcome(ask, sql):
    """The rows in a form in which NaN equals itself, or None if the engine refuses."""
    try:
        return ask(sql)
    except Exception as error:
        assert "panic" not in str(error), sql
        return None


def assert_agree(ours, theirs, statements):
    answered = 0
    for sql in statements:
        if (want := outcome(theirs, sql)) is not None:
            assert ours(sql) == want, sql
            answered += 1
    assert answered


def statements(constants):
    conditions = [
        "x is null",
        "x = y",
        "x < y",
        '"struct" is null',
        "list is not null",
        """"struct"['x'] is null""",
    ]
    for constant in constants:
        conditions += [f"x {sign} {constant}" for sign in SIGNS]
        conditions += [f""""struct"['x'] <= {constant}""", f"x in ({constant}, null)"]
    conditions.append(f"x in ({', '.join(constants * 4)})")
    for condition in conditions:
        yield f"select id from t where {condition} order by id"
        yield f"select id from t where not ({condition}) order by id"
    yield "select count(*), count(x) from t"
    yield "select id from t where x = (select min(x) from t) or x = (select max(x) from t) order by id"
    yield "select id from t order by x desc, id limit 4"
    yield "select a.id, b.id from t a join (select * from t where id < 3) b on a.x = b.x order by 1, 2"


@KINDS
def test_datafusion(kind, write):
    need_datafusion()
    table = write(rows_of(kind))
    memory = table.to_arrow()
    ours, theirs = datafusion.SessionContext(), datafusion.SessionContext()
    ours.register_table("t", pilum.datafusion.scan(table))
    theirs.from_arrow(memory, "t")
    values = memory["x"].combine_chunks()
    places = sorted({0, 1, len(values) // 6, len(values) // 3 - 2, len(values) // 3 - 1})
    constants = {f"c{at}": values[at] for at in places}

    def asker(session):
        def ask(sql):
            used = {name: value for name, value in constants.items() if f"${name}" in sql}
            return session.sql(sql, param_values=used).to_pydict()

        return ask

    assert_agree(asker(ours), asker(theirs), statements([f"${name}" for name in constants]))
    read = pa.Table.from_batches(ours.sql("select * from t").collect())
    assert str(read["x"].cast(kind).combine_chunks()) == str(values)
    assert str(read["list"].combine_chunks()) == str(memory["list"].combine_chunks())


@KINDS
def test_duckdb(kind, write):
    table = write(rows_of(kind))
    memory = table.to_arrow(["id", "x", "y", "struct", "list"])
    ours, theirs = pilum.duckdb.connect(), duckdb.connect()
    ours.sql(f"create view t as from pilum_scan('{table.path}')")
    if pa.types.is_decimal256(kind):
        assert ours.sql("select count(id) from t").fetchall() == [(len(memory),)]
        with pytest.raises(duckdb.Error, match='cannot read column "x"'):
            ours.sql("select x from t").fetchall()
        return
    if pa.types.is_float16(kind):
        singles = [
            pa.int64(),
            pa.float32(),
            pa.float32(),
            pa.struct({"x": pa.float32()}),
            pa.list_(pa.float32()),
        ]
        memory = memory.cast(pa.schema(zip(memory.column_names, singles, strict=True)))
    theirs.register("memory", memory)
    # In a table of its own, DuckDB tests every condition itself.
    theirs.sql("create table t as from memory")
    spelled = theirs.sql(
        "select distinct x::varchar, typeof(x) from t where x is not null order by 1"
    ).fetchall()
    chosen = [(text, name) for text, name in spelled if "\0" not in text][:: max(len(spelled) // 5, 1)]
    constants = [f"{duckdb.ConstantExpression(text)}::{name}" for text, name in chosen]
    ours, theirs = (lambda sql, c=connection: c.sql(sql).fetchall() for connection in (ours, theirs))
    assert_agree(ours, theirs, statements(constants))
    everything = "select columns(*)::varchar, typeof(x) from t"
    assert ours(everything) == theirs(everything)


@KINDS
def test_polars(kind, write):
    table = write(rows_of(kind))
    if pa.types.is_interval(kind):
        with pytest.raises(pilum.Unsupported, match="Polars has no type"):
            pilum.polars.scan(table)
        return
    if pa.types.is_decimal256(kind):
        table.delete("x not between -1000000 and 1000000")
    frame, want = pilum.polars.scan(table), table.to_polars()
    assert_frame_equal(frame.collect(), want)
    for condition in (pl.col("x").is_null(), pl.col("struct").struct.field("x").is_not_null()):
        assert_frame_equal(frame.filter(condition).collect(), want.filter(condition))
