"""Filters and updates by expression beside Lance, and the top 100 rows beside DuckDB on Parquet.

Usage: python benches/expressions.py LINEITEM LOGS [WORD]

LINEITEM is TPC-H's table, and LOGS has `time`, `url` and a JSON `payload`, both as Arrow IPC files. With
WORD, only the cases whose names have it are run. Files are warm, and every answer is checked.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import lance
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import pilum
from pilum import sql

RUNS = 5
FILTERS = {
    "arithmetic, decimals": ("lineitem", "l_extendedprice * (1 - l_discount) > 90000"),
    "arithmetic, integers": ("lineitem", "l_partkey * l_linenumber + l_suppkey > 1300000"),
    "arithmetic, one column": ("lineitem", "l_quantity * 2 + 1 > 99"),
    "string, few values": ("lineitem", "lower(l_shipmode) = 'air'"),
    "string, upper": ("lineitem", "upper(l_comment) LIKE '%FURIOUSLY BOLD%'"),
    "string, length": ("lineitem", "length(l_comment) > 42"),
    "string, split_part": ("logs", "split_part(url, '/', 4) = 'short'"),
    "string, regular expression": ("logs", "regexp_like(url, 'user=[0-9]*77$')"),
    "JSON, integer": ("logs", "json_get_int(json_get(payload, 'user'), 'id') = 77"),
    "JSON, string": ("logs", "json_get_string(json_get(payload, 'user'), 'plan') = 'pro'"),
    "JSON, last key": ("logs", "json_get_string(payload, 'query') = 'short'"),
    "JSON, most rows": ("logs", "json_get_string(payload, 'query') > 'c'"),
}
UPDATES = {
    "update, 2% of lineitem": ("lineitem", "l_linenumber", "l_linenumber + 1", "l_quantity = 50"),
    "update, 14% of lineitem": ("lineitem", "l_comment", "upper(l_comment)", "l_shipmode = 'AIR'"),
    "update, all of logs": ("logs", "url", "upper(url)", "status > 0"),
}
TOPS = {
    "top 100, by price": ("lineitem", "l_extendedprice", "l_orderkey, l_linenumber"),
    "top 100, by date": ("lineitem", "l_shipdate", "l_orderkey, l_linenumber"),
    "top 100, by time": ("logs", "time", "request"),
    "top 100, by URL": ("logs", "url", "request"),
}


def compare(
    case: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object], runs: int = RUNS
) -> None:
    if WORD not in case:
        return
    assert ours() == theirs(), case
    times: tuple[list[float], list[float]] = [], []
    for _ in range(runs):
        for samples, run in zip(times, (ours, theirs), strict=True):
            start = time.perf_counter()
            run()
            samples.append((time.perf_counter() - start) * 1e3)
    own, other = map(statistics.median, times)
    print(f"{case:<28} pilum {own:9.3f} ms  {peer} {other:9.3f} ms  {other / own:6.2f}x", flush=True)


def compare_filter(case: str, ours: pilum.Table, theirs: lance.LanceDataset, text: str) -> None:
    compare(case, "Lance", lambda: ours.count(text), lambda: theirs.count_rows(text))


def compare_update(
    case: str, ours: pilum.Table, theirs: lance.LanceDataset, name: str, value: str, where: str
) -> None:
    """Each update starts from the first version; restoring that is timed too, and writes no rows."""

    def own() -> int:
        ours.restore(1)
        return ours.update({name: sql(value)}, where)

    def other() -> int:
        first = theirs.checkout_version(1)
        first.restore()
        return int(first.update({name: value}, where)["num_rows_updated"])

    compare(case, "Lance", own, other, runs=3)


def compare_top(case: str, ours: pilum.Table, parquet: Path, key: str, ties: str) -> None:
    query = f"FROM '{parquet}' ORDER BY {key} DESC, {ties} LIMIT 100"
    order = [(key, "descending"), *ties.split(", ")]
    compare(
        case,
        "DuckDB",
        lambda: ours.to_arrow(order_by=order, limit=100)[order[1]].to_pylist(),
        lambda: duckdb.sql(query).to_arrow_table()[order[1]].to_pylist(),
    )


def compare_indexed(logs: pilum.Table) -> None:
    path = "json_get_int(payload, 'user', 'id')"
    logs.add_columns({"user": sql(path)})
    logs.create_index("user", "btree")
    logs.create_index(sql(path), "btree")

    def compare_test(name: str, test: str) -> None:
        def read(subject: str) -> pa.Table:
            return logs.to_arrow(["time"], f"{subject} {test}")

        compare(f"indexed JSON, {name}", "column", lambda: read(path), lambda: read("user"), runs=501)

    compare_test("one key", "= 7777")
    compare_test("range", "BETWEEN 1000 AND 1200")


def main(folder: Path, files: dict[str, str]) -> None:
    ours, theirs = {}, {}
    for name, file in files.items():
        rows = pa.ipc.open_file(file).read_all()
        pq.write_table(rows, folder / f"{name}.parquet", compression="zstd")
        if name == "logs":
            payload = pc.cast(rows["payload"], pa.json_())
            rows = rows.set_column(rows.schema.get_field_index("payload"), "payload", payload)
        ours[name] = pilum.write(rows, folder / name)
        theirs[name] = lance.write_dataset(rows, folder / f"{name}.lance")
    for case, (name, text) in FILTERS.items():
        compare_filter(case, ours[name], theirs[name], text)
    for case, (name, key, ties) in TOPS.items():
        compare_top(case, ours[name], folder / f"{name}.parquet", key, ties)
    compare_indexed(ours["logs"])
    for case, (name, *change) in UPDATES.items():
        compare_update(case, ours[name], theirs[name], *change)


if __name__ == "__main__":
    WORD = sys.argv[3] if len(sys.argv) > 3 else ""
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), {"lineitem": sys.argv[1], "logs": sys.argv[2]})
