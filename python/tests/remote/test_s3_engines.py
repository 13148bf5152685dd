"""The native engines read, search and write tables on S3."""

import datafusion
import numpy as np

import pilum
from optional_builds import need_datafusion

ROWS = 700_000
REPORT = "select count(*) n, sum(id) total from pilum_scan('{}') where kind = 1"


def written(url):
    return pilum.write({"id": np.arange(ROWS), "kind": np.arange(ROWS) % 7}, url)


def test_duckdb(url):
    written(url)
    connection = pilum.duckdb.connect()
    connection.sql(f"copy (select 8 id, 1 kind) to '{url}' (format pilum, mode 'append')")
    assert connection.sql(REPORT.format(url)).fetchall() == [(ROWS // 7 + 1, sum(range(1, ROWS, 7)) + 8)]


def test_datafusion(url):
    need_datafusion()
    session = datafusion.SessionContext()
    pilum.datafusion.register_functions(session)
    session.register_table("t", pilum.datafusion.scan(written(url)))
    session.sql("insert into t values (8, 1)").collect()
    want = {"n": ROWS // 7 + 1, "total": sum(range(1, ROWS, 7)) + 8}
    assert session.sql(REPORT.format(url)).to_pylist() == [want]
    assert session.sql("select id from t order by id desc limit 1").to_pylist() == [{"id": ROWS - 1}]
