"""What DataFusion's provider does beyond giving the right rows: statistics, dynamic filters and inserts."""

import gc

import datafusion
import numpy as np
import pyarrow as pa
import pytest

import pilum
from optional_builds import need_datafusion

ROWS = 1_000_000


@pytest.fixture(autouse=True)
def _built():
    need_datafusion()


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    ids = np.arange(ROWS)
    key = ids * 7919 % ROWS
    rows = {"id": ids, "key": key, "narrow": key.astype(np.int32), "name": pa.array(key).cast(pa.string())}
    return pilum.write(rows, tmp_path_factory.mktemp("events") / "t")


def session_on(table, **settings):
    config = datafusion.SessionConfig(
        {f"datafusion.optimizer.{name}": value for name, value in settings.items()}
    )
    session = datafusion.SessionContext(config.with_target_partitions(2))
    session.register_table("t", pilum.datafusion.scan(table))
    return session


def profiled(table, sql, keys=None, **settings):
    with table.profile() as profile:
        session = session_on(table, **settings)
        if keys is not None:
            session.from_pydict({"k": keys}, "keys")
        rows = [tuple(row.values()) for row in session.sql(sql).to_pylist()]
    return rows, profile.counts.get("rows_read", 0)


def test_counts_and_extremes_read_no_rows(events):
    assert profiled(events, "select count(*), min(key), max(narrow) from t") == ([(ROWS, 0, ROWS - 1)], 0)


def test_extremes_are_right_after_a_delete(write):
    table = write({"id": np.arange(10_000)})
    table.delete("id = 0 or id = 9999")
    assert profiled(table, "select count(*), count(id), min(id), max(id) from t")[0] == [
        (9998, 9998, 1, 9998)
    ]


@pytest.mark.parametrize("column", ["key", "narrow", "name"])
@pytest.mark.parametrize("threshold", ["0", "1000000"], ids=["partitioned", "collected"])
def test_a_join_of_100_keys_reads_only_their_rows(events, column, threshold):
    numbers = list(range(0, 997_300, 9973))
    keys = [str(number) for number in numbers] if column == "name" else numbers
    sql = f"select count(id), sum(key) from t join keys on {column} = k where id % 1000000 >= 0"
    settings = dict.fromkeys(
        ["hash_join_single_partition_threshold", "hash_join_single_partition_threshold_rows"], threshold
    )
    # DataFusion weighs a list by its buffers, which for repartitioned text are far larger than the keys.
    settings["hash_join_inlist_pushdown_max_size"] = str(1 << 30)
    assert profiled(events, sql, keys, **settings) == ([(100, sum(numbers))], 100)


def test_a_key_that_is_spelled_as_sql_stays_text(write):
    names = ["name@0", "a IS NULL", "x) OR (y", "name@0 >= b", "other"]
    rows, _ = profiled(
        write({"name": names * 200}), "select count(*) from t join keys on name = k", names[:4]
    )
    assert rows == [(800,)]


@pytest.mark.parametrize("join", ["left", "right", "full", "left anti", "right anti", "left semi"])
def test_a_join_keeps_the_rows_that_have_no_match(events, join):
    counts = {
        "left": ROWS,
        "right": 3,
        "full": ROWS + 2,
        "left anti": ROWS - 1,
        "right anti": 2,
        "left semi": 1,
    }
    rows, _ = profiled(events, f"select count(*) from t {join} join keys on key = k", [5, -1, None])
    assert rows == [(counts[join],)]


def test_a_top_k_starts_at_the_promising_end(events):
    rows, read = profiled(events, "select id, name from t order by id desc limit 1")
    assert rows == [(ROWS - 1, str((ROWS - 1) * 7919 % ROWS))]
    assert read < ROWS / 2


def test_a_limit_in_order_sees_the_rows_that_a_join_would_drop(events):
    session = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1))
    session.register_table("t", pilum.datafusion.scan(events, row_id=True))
    session.from_pydict({"k": [2, 500]}, "keys")
    first = "select id from t where id % 2 = 0 order by _rowid limit 10"
    assert session.sql(f"select id from keys join ({first}) on id = k").to_pydict() == {"id": [2]}


def test_functions_of_the_session_filter_a_table(table):
    session = session_on(table)
    session.register_udf(datafusion.udf(lambda ids: ids, [pa.int64()], pa.int64(), "immutable", "same"))
    for condition in (
        "same(id) = 7",
        "abs(id - 7) < 1",
        "cardinality(list_filter([id], lambda x: x = 7)) = 1",
    ):
        session.sql("set datafusion.sql_parser.dialect = 'duckdb'")
        assert session.sql(f"select id from t where {condition}").to_pydict() == {"id": [7]}


def test_a_table_serves_catalogs_and_outlives_its_session(table):
    provider = pilum.datafusion.scan(table)
    frame = datafusion.SessionContext().read_table(provider)
    gc.collect()
    assert frame.filter(datafusion.col("id") < 3).count() == 3
    session = datafusion.SessionContext()
    session.catalog().schema().register_table("t", provider)
    assert session.sql("select count(*) n from t where id < 3").to_pydict() == {"n": [3]}


def test_an_insert_is_one_commit_of_every_partition(events, write):
    table = write(events.to_arrow(limit=1), unique="id")
    session = session_on(table)
    session.register_table("events", pilum.datafusion.scan(events))
    assert session.sql("insert into t select * from events where id > 0").to_pydict() == {"count": [ROWS - 1]}
    assert session.sql("select count(distinct name) n from t").to_pydict() == {"n": [ROWS]}
    with pytest.raises(Exception, match="unique key"):
        session.sql("insert into t values (5, 1, 1, 'twin')").collect()
    session.sql("insert overwrite t values (5, 1, 1, 'only')").collect()
    latest = pilum.open(table.path)
    assert (latest.schema, latest.to_arrow()["name"].to_pylist()) == (table.schema, ["only"])
    assert len(pilum.open(table.path, version=table.version + 1)) == ROWS


def test_another_major_version_is_refused(table, monkeypatch):
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(pilum.Unsupported, match="needs DataFusion 55"):
        pilum.datafusion.scan(table)


@pytest.mark.parametrize(
    "sql",
    [
        "select a, rank() over (partition by b order by a desc) from m order by a",
        "select unnest([a, a + 1]) u from m union all select 1 order by u limit 3",
        "select b, count(distinct a) from m group by rollup (b) order by b, 2",
        "select * from m x full join m y on x.a < y.a order by 1, 2, 3",
        "select * from m where a > (select avg(a) from m) order by struct(b, a) limit 1",
        "select * from generate_series(1, 3) order by random() < 2, 1 limit 2",
    ],
)
def test_the_rule_leaves_a_sessions_other_queries_alone(table, sql):
    session = datafusion.SessionContext()
    session.from_pydict({"a": [1, 2, 3], "b": ["x", "y", "x"]}, "m")
    want = session.sql(sql).collect()
    session.register_table("t", pilum.datafusion.scan(table))
    assert pa.Table.from_batches(session.sql(sql).collect()) == pa.Table.from_batches(want)
