"""What the DuckDB extension does beyond giving the right rows: loading, order, push-down and COPY."""

import json
import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import pilum

ROWS = 500_000


@pytest.fixture
def connection():
    return pilum.duckdb.connect(config={"threads": 4})


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    ids = np.arange(ROWS)
    rows = {
        "id": ids,
        "sparse": pa.array(ids, mask=ids % 3 == 0),
        "price": pa.array(ids - 7, mask=ids % 5 == 0).cast(pa.decimal128(21, 2)).cast(pa.decimal128(12, 2)),
        "few": pa.array(
            np.array(["air", "", "longer than twelve bytes"])[ids * ids % 7 % 3], mask=ids % 11 == 0
        ),
        "many": pa.array(ids * 7919 % 3000, mask=ids % 13 == 0).cast(pa.string()),
        "all": pa.array(ids * 7919, mask=ids % 17 == 0).cast(pa.string()),
    }
    table = pilum.write(rows, tmp_path_factory.mktemp("events") / "t")
    table.delete("id % 100000 = 5")
    return table


def test_a_parallel_scan_keeps_the_tables_order(connection, events):
    for condition in ("id >= 0", "few = 'air'", "id % 9 = 0", "many = '7'"):
        rows = connection.execute(f"from pilum_scan(?) where {condition}", [events.path]).to_arrow_table()
        assert rows.equals(events.to_arrow(filter=condition)), condition


def test_a_filter_reaches_the_scan(connection, events):
    sql = f"select * from pilum_scan('{events.path}') where id between 10 and 20 and few like 'a%'"
    plan = json.loads(connection.sql(f"explain (analyze, format json) {sql}").fetchall()[0][1])

    def scans(node):
        children = [child for key in ("operator", "children") for child in node.get(key, [])]
        return [scan for child in children for scan in scans(child)] if children else [node]

    assert [scan["intermediate_rows"] for scan in scans(plan)] == [
        events.count("id between 10 and 20 and few = 'air'")
    ]


def test_arguments_may_be_named(connection, table):
    query = [0.5] * 16
    want = table.search("embedding", query, k=3, metric="cosine", filter="id < 99", offset=1)
    named = """metric := 'cosine', k := 3, filter := 'id < 99', "offset" := 1"""
    call = f"vector_search($path, 'embedding', $query, {named})"
    got = connection.execute(f"select id from {call}", {"path": table.path, "query": query}).fetchall()
    assert got == [(id,) for id in want["id"].to_pylist()]


def test_names_that_differ_only_in_case_are_numbered(connection, write):
    table = write({"a": [1, 2], "A": [3, 4], "__pilum_row": [5, 6]})
    rows = connection.sql(f"from pilum_scan('{table.path}') where A_1 = 4")
    assert (rows.columns, rows.fetchall()) == (["a", "A_1", "__pilum_row_1"], [(2, 4, 6)])


def test_each_statement_sees_the_latest_table_at_a_path(connection, table):
    connection.sql(f"create view t as from pilum_scan('{table.path}')")
    count = "select count(*) from t"
    assert connection.sql(count).fetchall() == [(3000,)]
    rows = table.to_arrow(limit=5)
    shutil.rmtree(table.path)
    again = pilum.write(rows, table.path)
    assert connection.sql(count).fetchall() == [(5,)]
    again.delete("id = 0")
    assert connection.sql(count).fetchall() == [(4,)]


def test_copy_makes_one_commit_in_the_querys_order(connection, events, tmp_path):
    copy = f"copy (from pilum_scan('{events.path}') {{}}) to '{tmp_path}/copy' (format pilum{{}})"
    assert connection.execute(copy.format("", "")).fetchall() == [(len(events),)]
    assert pilum.open(tmp_path / "copy").to_arrow().equals(events.to_arrow())
    with pytest.raises(duckdb.Error, match="a table is there already"):
        connection.execute(copy.format("", ""))
    with pytest.raises(duckdb.Error, match="late"):
        connection.execute(copy.format("where id < 499990 or error('late')", ", mode 'append'"))
    with pytest.raises(duckdb.Error, match="takes MODE and BRANCH"):
        connection.execute(copy.format("", ", compression 'zstd'"))
    connection.execute(copy.format("order by id desc", ", mode 'append'"))
    copied = pilum.open(tmp_path / "copy")
    assert copied.version == 2
    assert copied.to_arrow(offset=len(events)).equals(events.to_arrow(order_by=[("id", "descending")]))
    connection.execute(copy.format("where false", ", mode 'overwrite'"))
    assert len(pilum.open(tmp_path / "copy")) == 0


def test_a_database_that_may_not_reach_files_reaches_no_table(connection, table, tmp_path):
    connection.sql("set enable_external_access = false")
    for sql in (
        f"from pilum_scan('{table.path}')",
        f"from full_text_search('file://{table.path}', 'note', 'rain')",
        f"copy (select 1) to '{tmp_path}/new' (format pilum)",
    ):
        with pytest.raises(duckdb.Error, match=r"disabled|enable_external_access"):
            connection.sql(sql)
    assert not pilum.exists(tmp_path / "new")


def test_a_database_file_can_be_connected_to_twice(table, tmp_path):
    first, second = (pilum.duckdb.connect(tmp_path / "db.duckdb") for _ in range(2))
    first.sql(f"create view t as from pilum_scan('{table.path}')")
    assert second.sql("select count(*) from t").fetchall() == [(3000,)]


def test_the_file_loads_in_its_own_version_and_no_other(build, table, tmp_path):
    library = next(path for path in build.glob("libpilum_duckdb.*") if path.suffix in (".so", ".dylib"))
    footer = subprocess.run([build / "pilum-duckdb-footer"], capture_output=True, check=True).stdout

    def loaded(folder, footer):
        (tmp_path / folder).mkdir()
        (path := tmp_path / folder / "pilum.duckdb_extension").write_bytes(library.read_bytes() + footer)
        connection = duckdb.connect(config={"allow_unsigned_extensions": True})
        connection.load_extension(str(path))
        return connection

    assert loaded("same", footer).sql(f"select max(id) from pilum_scan('{table.path}')").fetchall() == [
        (2999,)
    ]
    with pytest.raises(duckdb.Error, match="built specifically for DuckDB version"):
        loaded("other", footer.replace(duckdb.__version__.encode(), b"9.9.9"))


def test_connect_refuses_another_version(monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "2.0.0")
    pilum.duckdb._extension.cache_clear()
    with pytest.raises(pilum.Unsupported, match="built for DuckDB"):
        pilum.duckdb.connect()


def test_scan_works_without_duckdbs_private_module(table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "pilum._duckdb_source", raising=False)
        patch.setitem(sys.modules, "duckdb._sources", None)
        source = pilum.duckdb.scan(table)
    connection = duckdb.connect()
    connection.register("t", source)
    assert connection.sql("select count(*) from t a join t b using (id) where a.id < 9").fetchall() == [(9,)]
