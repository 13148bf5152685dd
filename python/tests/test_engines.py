"""Each query gives the same rows from a table as the same engine does from Arrow in memory."""

import datetime as dt
import decimal
import math
import operator

import datafusion
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import pilum
from optional_builds import need_datafusion

ROWS = 600
NOON = dt.datetime(2024, 5, 1, 12)
FLOATS = [-math.inf, -1.5, -0.0, 0.0, 0.1, 2.0, math.inf, math.nan, -math.nan]
TEXTS = ["", "a", "ab", "B", "it's", "é", "a text that is longer than a view"]
DAYS = [dt.date(1960, 1, 1), NOON.date(), dt.date(2030, 1, 1)]
TIMES = [NOON + dt.timedelta(seconds=seconds) for seconds in (-1, 0, 1)]
VALUES = {
    "small": ([-128, 0, 2, 3, 127], pa.int8()),
    "big": ([0, 2, 2**53 + 1, 2**64 - 1], pa.uint64()),
    "single": (FLOATS, pa.float32()),
    "f": (FLOATS, pa.float64()),
    "g": (FLOATS, pa.float64()),
    "price": ([decimal.Decimal(text) for text in ("-1.50", "0.05", "0.07", "2.00")], pa.decimal128(15, 2)),
    "text": (TEXTS, pa.string()),
    "viewed": (TEXTS, pa.string_view()),
    "kind": (TEXTS, pa.dictionary(pa.int32(), pa.string())),
    "flag": ([True, False], pa.bool_()),
    "day": (DAYS, pa.date32()),
    "seconds": (TIMES, pa.timestamp("s")),
    "nanos": (
        [int(NOON.replace(tzinfo=dt.UTC).timestamp()) * 10**9 + n for n in (-1, 0, 1, 1000)],
        pa.timestamp("ns"),
    ),
    "zoned": (TIMES, pa.timestamp("us", "Asia/Tokyo")),
    "place": ([{"x": 1}, {"x": 2}, {"x": None}], pa.struct({"x": pa.int32()})),
}


@pytest.fixture(scope="module")
def memory():
    rng = np.random.default_rng(3)
    columns = {
        name: pa.array([[*values, None][at] for at in rng.integers(0, len(values) + 1, ROWS)], kind)
        for name, (values, kind) in VALUES.items()
    }
    # DataFusion reads a field without looking at its struct, so the field must be null too.
    place = columns["place"]
    columns["place"] = pa.StructArray.from_arrays(place.flatten(), ["x"], mask=place.is_null())
    return pa.table({"id": np.arange(ROWS), **columns})


@pytest.fixture(scope="module")
def stored(memory, tmp_path_factory):
    """Half of the rows are indexed."""
    table = pilum.write(memory.slice(0, ROWS // 2), tmp_path_factory.mktemp("engines") / "t")
    for name in ("small", "f", "text"):
        table.create_index(name, "btree")
    table.append(memory.slice(ROWS // 2))
    return table


def duckdb_on(**tables):
    connection = duckdb.connect()
    for name, table in tables.items():
        connection.register(name, pilum.duckdb.scan(table) if isinstance(table, pilum.Table) else table)
    return lambda sql: connection.sql(sql).fetchall()


def extension_on(**tables):
    connection = pilum.duckdb.connect()
    for name, table in tables.items():
        if isinstance(table, pilum.Table):
            connection.sql(
                f"create view {name} as from pilum_scan('{table.path}', version := {table.version})"
            )
        else:
            connection.register(name, table)
    return lambda sql: connection.sql(sql).fetchall()


def datafusion_on(**tables):
    need_datafusion()
    session = datafusion.SessionContext()
    pilum.datafusion.register_functions(session)
    for name, table in tables.items():
        if isinstance(table, pilum.Table):
            session.register_table(name, pilum.datafusion.scan(table))
        else:
            session.from_arrow(table, name)
    return lambda sql: [tuple(row.values()) for row in session.sql(sql).to_pylist()]


SQL_ENGINES = pytest.mark.parametrize("engine", [duckdb_on, extension_on, datafusion_on])
SEARCHING_ENGINES = pytest.mark.parametrize("engine", [extension_on, datafusion_on])
SQL_FLOATS = ["0", "-0.0::double", "0.1", "0.1::float", "2", "'NaN'::double", "'inf'::double"]
SQL_TEXTS = ["''", "'a'", "'it''s'", "'é'"]
SQL_TIMES = ["timestamp '2024-05-01 12:00:00'", "timestamp '2024-05-01 12:00:00.5'", "date '2024-05-01'"]
SQL_CONSTANTS = {
    "small": ["2", "2.5", "-128", "1000", "null"],
    "big": ["2", "9007199254740992", "18446744073709551615"],
    "single": SQL_FLOATS,
    "f": [*SQL_FLOATS, "g"],
    "price": ["0.05", "0.06", "2", "0.055"],
    "text": [*SQL_TEXTS, "viewed"],
    "viewed": SQL_TEXTS,
    "kind": SQL_TEXTS,
    "flag": ["true"],
    "day": ["date '2024-05-01'", "date '1960-01-01'"],
    "seconds": SQL_TIMES,
    "nanos": SQL_TIMES,
    "zoned": ["timestamptz '2024-05-01 21:00:00+09:00'"],
    "place['x']": ["1"],
}
SQL_MIXTURES = [
    "flag",
    "small in (0, 2, 3, 5, 7)",
    "small in (0, 2, 3, 5, null)",
    "f in (0, 2, 3, 5, 7)",
    "single in (0.1::float, 2::float, 3::float, 5::float)",
    "text in ('a', 'é', 'x', 'y', 'z')",
    "kind in ('a', 'é', 'x', 'y', 'z')",
    "viewed in ('a', 'é', 'x', 'y', 'z') or f > g",
    "f between 0 and 2",
    "small > 0 and (f < 1 or text = 'a')",
    "small > 0 or text like 'a%'",
    "small + 0.5 > 2 and price <= 0.07",
    "kind = 'a' and f > 0",
    "place is null or (small = 2) is null",
    "small in (null, 2)",
    "small not between 0 and 2",
    "small > 0 and small < 3",
    "id < small or day is not null and flag is true",
    "text like '_' or text like '%''%'",
    r"text like 'a\%' or text like '\a'",
    "viewed not like 'a%' and kind like '%b'",
    "starts_with(text, 'a') or ends_with(viewed, 'w') or contains(kind, '''')",
    "cast(small as bigint) > 2 or try_cast(big as int) is null",
    "text ilike 'b'",
    "small = (select max(small) from t) or f > (select 1.0)",
    " or ".join(f"id = {id} and small > 0" for id in range(0, 400, 2)),
]


def assert_same_sql(engine, stored, memory, conditions):
    ours, theirs = engine(t=stored), engine(t=memory)
    for condition in conditions:
        for sql in (f"select id from t where {condition}", f"select id from t where not ({condition})"):
            assert sorted(ours(sql)) == sorted(theirs(sql)), sql


@SQL_ENGINES
@pytest.mark.parametrize("column", SQL_CONSTANTS)
def test_sql_comparisons(engine, stored, memory, column):
    signs = ("=", "<", "<=")
    conditions = [f"{column} {sign} {constant}" for constant in SQL_CONSTANTS[column] for sign in signs]
    assert_same_sql(engine, stored, memory, [*conditions, f"{column} is null"])


@SQL_ENGINES
def test_sql_mixtures(engine, stored, memory):
    assert_same_sql(engine, stored, memory, SQL_MIXTURES)


@SQL_ENGINES
@pytest.mark.parametrize(
    "sql",
    [
        "select count(*) from t",
        "select count(*) from t where small = 2",
        "select count(*) from t where f > 0",
        "select * from t where f > 0 order by id limit 5 offset 2",
        "select text, id, text as again from t where small = 2 order by id",
        "select a.id, b.id from t a join t b on a.small = b.id where b.id < 3 and a.flag order by 1, 2",
        "select kind, sum(price) from t where day < date '2025-01-01' group by kind order by kind",
        "select min(small), max(big), min(f), max(single), max(price), count(text), min(flag) from t",
        "select id from t order by f desc, id limit 7",
        "select id from t order by small nulls first, text desc, id limit 70",
        "select id from t a where exists (select 1 from t b where b.id = a.small and b.flag) order by id",
        "select id from t where id not in (select small from t where small > 0) order by id limit 9",
        "select count(*) from t a left join t b on a.id = b.small and b.flag where a.id < 5",
        "select count(*) from t where small in (0, 2, 3, 4, 5, 6, 8) and flag"
        " union all select count(*) from t where small in (0, 2, 3, 4, 5, 6, 8) and not flag order by 1",
        "with c as (select * from t where id < 300)"
        " select count(*) from c a join c b on a.id = b.id + 1 where a.flag and b.small = 2",
        "select id from (select id, count(*) over (partition by small) n from t where flag) where n > 40"
        " order by id",
        "with recursive r as (select 0::bigint as n union all"
        " select id + 1 from r join t on n = id where n < 5) select n from r order by n",
    ],
)
def test_sql_statements(engine, stored, memory, sql):
    assert repr(engine(t=stored)(sql)) == repr(engine(t=memory)(sql))


def polars_conditions():
    c = pl.col
    constants = {
        "small": [2, 2.5, 1000],
        "big": [2, 2**53, 2**64 - 1, float(2**53)],
        "single": FLOATS,
        "f": [*FLOATS, 2, c("g")],
        "price": [decimal.Decimal("0.05"), decimal.Decimal("0.055"), 2, 0.07, 0.05],
        "text": TEXTS,
        "viewed": ["a"],
        "kind": ["a", "absent"],
        "flag": [True],
        "day": DAYS,
        "seconds": [NOON, NOON + dt.timedelta(microseconds=500)],
        "nanos": [NOON],
        "zoned": [pl.lit(NOON.replace(tzinfo=dt.UTC)).dt.convert_time_zone("Asia/Tokyo")],
    }
    for name, values in constants.items():
        yield c(name).is_null()
        yield from (
            test(c(name), value) for value in values for test in (operator.eq, operator.lt, operator.le)
        )
    for closed in ("both", "left", "right", "none"):
        yield c("small").is_between(0, 3, closed)
        yield c("price").is_between(0.05, 0.07, closed)
        yield c("price").is_between(decimal.Decimal("0.05"), decimal.Decimal("0.07"), closed)
    for members in ([], [None], [2, None], [0, 2]):
        for nulls_equal in (False, True):
            yield c("small").is_in(pl.Series(members, dtype=pl.Int8).implode(), nulls_equal=nulls_equal)
    yield from (c("f").is_in([0.0, math.nan]), c("text").is_in(["a", "é"]), c("kind").is_in(["a", "é"]))
    yield from (
        c("flag"),
        c("f").is_nan(),
        c("small").eq_missing(2),
        c("small").ne_missing(2),
        pl.lit(2) < c("small"),
    )
    yield from (
        c("place").struct.field("x") == 1,
        c("place").struct.field("x").is_null(),
        c("place").is_null(),
    )
    yield from (c("text").str.starts_with("a"), c("small") > c("small").mean(), c("small").cast(pl.Boolean))
    yield from (
        (c("small") > 0) | c("f").is_nan(),
        (c("small") > 0) & c("f").is_nan(),
        c("flag") ^ (c("f") > 0),
    )
    yield (c("small") & 1) == 1
    yield from (
        c("text").str.ends_with("b"),
        c("text").str.contains("'", literal=True),
        c("text").str.contains("a."),
    )


def test_polars_filters(stored, memory):
    ours, theirs = pilum.polars.scan(stored), pl.DataFrame(memory).lazy()
    for condition in polars_conditions():
        for test in (condition, ~condition):
            got, want = (frame.filter(test).select("id").collect() for frame in (ours, theirs))
            assert got.equals(want), str(test)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "query",
    [
        lambda t: t,
        lambda t: t.select(pl.len()),
        lambda t: t.select("text", "id"),
        lambda t: t.head(50).filter(pl.col("small") == 2),
        lambda t: t.filter(pl.col("small") == 2).head(5),
        lambda t: t.filter(pl.col("id") < 0),
        lambda t: t.slice(590, 20),
        lambda t: t.tail(3),
        lambda t: t.slice(-605, 9),
        lambda t: t.slice(700, 9),
        lambda t: t.tail(50).filter(pl.col("small") == 2).select(pl.len()),
        lambda t: t.sort("small", "id", descending=True).head(4),
        lambda t: t.filter(pl.col("flag")).top_k(3, by="id").sort("id"),
        lambda t: t.with_row_index().filter(pl.col("small") == 2).select("index"),
        lambda t: t.join(t.filter(pl.col("id") < 3), on="text").select("id", "id_right").sort(pl.all()),
    ],
)
def test_polars_queries(stored, memory, query, engine):
    got, want = (
        query(frame).collect(engine=engine)
        for frame in (pilum.polars.scan(stored), pl.DataFrame(memory).lazy())
    )
    assert got.schema == want.schema
    assert got.equals(want)


def test_polars_orders_an_enum_by_its_categories(write):
    frame = pl.DataFrame(
        {"level": pl.Series(["high", "low", "middle"], dtype=pl.Enum(["low", "middle", "high"]))}
    )
    condition = pl.col("level") > "low"
    assert pilum.polars.scan(write(frame)).filter(condition).collect().equals(frame.filter(condition))


def polars_on(t):
    context = pl.SQLContext(t=pilum.polars.scan(t))
    return lambda sql: context.execute(sql).collect().rows()


@pytest.mark.parametrize("engine", [duckdb_on, datafusion_on, polars_on])
def test_columns_and_filters_reach_the_scan(engine, table, scenes):
    table.create_index("id", "btree")
    with table.profile() as profile:
        found = engine(t=table)("select note from t where id >= 10 and id < 13")
    assert found == [(note,) for note in scenes["note"][10:13].to_pylist()]
    assert profile.counts["rows_read"] == 3
    assert "note" in profile.plan
    assert "embedding" not in profile.plan


def test_a_polars_float_narrows_a_scan_of_decimals(stored):
    with stored.profile() as profile:
        found = pilum.polars.scan(stored).filter(pl.col("price").is_between(0.05, 0.07)).collect()
    assert 0 < len(found) == profile.counts["rows_read"] < ROWS


@pytest.mark.parametrize("engine", [duckdb_on, datafusion_on, polars_on])
def test_a_limit_ends_the_scan_early(engine, write):
    table = write({"id": np.arange(20_000_000, dtype=np.int32)}, context=pilum.Context(threads=2))
    with table.profile() as profile:
        assert len(engine(t=table)("select id from t limit 3")) == 3
    assert 0 < profile.counts["rows_read"] < len(table) / 2


@pytest.mark.parametrize("engine", [duckdb_on, extension_on, datafusion_on, polars_on])
def test_an_engine_keeps_to_the_version_that_it_was_given(engine, table):
    query = engine(t=table)
    table.delete("id >= 10")
    assert query("select count(*) from t") == [(3000,)]
    assert engine(t=table)("select count(*) from t") == [(10,)]


def test_duckdb_finds_a_python_variable(table):
    scanned = pilum.duckdb.scan(table.path)  # noqa: F841
    assert duckdb.sql("select max(id) from scanned where id < 9").fetchall() == [(8,)]
    assert duckdb.sql('select max(id) from "table" where id < 9').fetchall() == [(8,)]


@SEARCHING_ENGINES
def test_one_statement_filters_searches_joins_groups_and_sorts(engine, write, table, scenes):
    owners = write({"device": np.arange(1000), "owner": [f"team {device % 7}" for device in range(1000)]})
    query = [0.25] * 16
    table.create_index("embedding", "ivf_pq")
    hits = table.search("embedding", query, k=200, recall=1, filter="vehicle = 'van'")
    version = table.version
    table.delete("id >= 0")
    report = """select owner, count(*), min(_distance) from {} h join {} o on h.device = o.device
                where h.id >= 100 and _distance > 0.1 group by owner order by 2 desc, 1"""
    searched = f"vector_search('{table.path}', 'embedding', {query}, 200, 'vehicle = ''van''', {version}, 1)"
    got = engine()(report.format(searched, f"pilum_scan('{owners.path}')"))
    assert got == engine(hits=hits, owners=owners.to_arrow())(report.format("hits", "owners"))
    assert sum(row[1] for row in got) == len(hits.filter(pc.field("id") >= 100))


@SEARCHING_ENGINES
def test_sql_searches_have_pages_groups_and_text_queries(engine, table):
    want = table.search_text(
        "note", pilum.text.prefix("brid"), k=2, offset=1, group_by="vehicle", group_size=3
    )
    settings = "2, null, null, 'query', 1, 'vehicle', 3"
    call = f"full_text_search('{table.path}', 'note', 'prefix(''brid'')', {settings})"
    assert engine()(f"select id from {call}") == [(id,) for id in want["id"].to_pylist()]
    assert len(want) == 6


@SEARCHING_ENGINES
def test_text_is_searched_from_sql_at_a_tag(engine, table):
    want = table.search_text("note", "rain fog", k=7, mode="phrase")
    table.tag("before")
    table.delete("id >= 0")
    sql = engine()
    call = f"full_text_search('{table.path}', 'note', 'rain fog', 7, null, 'before', 'phrase')"
    assert sql(f"select * from {call}") == engine(want=want)("select * from want")
    assert sql(f"select count(*) from {call} where _score > 0") == [(7,)]
    assert sql(f"select * from full_text_search('{table.path}', 'note', 'rain')") == []
    with pytest.raises(Exception, match=r"full_text_search\(path, \W?column\W?, words"):
        sql(f"select * from full_text_search('{table.path}')")


@SEARCHING_ENGINES
def test_sql_reads_a_branch_and_row_ids(engine, table):
    table.branch("trial").delete("id < 2998")
    rows = engine()(f"select _rowid, id from pilum_scan('{table.path}', null, 'trial', true)")
    assert rows == [(2998, 2998), (2999, 2999)]


@SEARCHING_ENGINES
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("pilum_scan('{}/absent')", "no table"),
        ("pilum_scan('{}', -1)", "version must be a version number"),
        ("vector_search('{}', 'embedding', 'text')", "vector must be a list of numbers"),
        ("vector_search('{}', 'embedding', [1, 2])", "16"),
        ("full_text_search('{}', 'note', null)", "words is missing"),
        ("full_text_search('{}', 'note', 'rain', -1)", "k must be a whole number"),
        ("full_text_search('{}', 'note', 'rain', 1, 'absent = 1')", "absent"),
    ],
)
def test_a_wrong_call_names_its_cause(engine, table, call, cause):
    sql = engine()
    with pytest.raises(Exception, match=cause):
        sql(f"select * from {call.format(table.path)}")


def test_polars_counts_without_reading_and_tells_versions_apart(table):
    with table.profile() as profile:
        before = pilum.polars.scan(table)
        assert before.select(pl.len()).collect().item() == 3000
        assert before.tail(2).collect()["id"].to_list() == [2998, 2999]
    assert profile.counts["rows_read"] == 2
    table.delete("id >= 10")
    assert len(pl.concat([before, pilum.polars.scan(table)]).collect()) == 3010
