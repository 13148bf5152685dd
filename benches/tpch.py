"""TPC-H Q1 and Q6 through DuckDB and Polars, on pilum, Lance and Parquet.

Usage: python benches/tpch.py [SCALE]   (1 by default: 6M rows)

Each engine reads Lance and Parquet by its own usual route. Files are warm, and every answer is checked
against Parquet's.
"""

import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import lance
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import pilum

RUNS = 5
SQL = {
    "Q1": """
        SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        FROM lineitem WHERE l_shipdate <= DATE '1998-09-02' GROUP BY ALL ORDER BY ALL""",
    "Q6": """
        SELECT sum(l_extendedprice * l_discount) FROM lineitem
        WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
            AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
}


def polars_q1(lineitem: pl.LazyFrame) -> pl.LazyFrame:
    discounted = pl.col("l_extendedprice") * (1 - pl.col("l_discount"))
    return (
        lineitem.filter(pl.col("l_shipdate") <= date(1998, 9, 2))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            pl.sum("l_quantity", "l_extendedprice"),
            discounted.sum().alias("discounted"),
            (discounted * (1 + pl.col("l_tax"))).sum().alias("charged"),
            pl.mean("l_quantity", "l_extendedprice", "l_discount").round(4).name.prefix("mean_"),
            pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def polars_q6(lineitem: pl.LazyFrame) -> pl.LazyFrame:
    return lineitem.filter(
        pl.col("l_shipdate").is_between(date(1994, 1, 1), date(1995, 1, 1), "left"),
        pl.col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
        pl.col("l_quantity") < 24,
    ).select((pl.col("l_extendedprice") * pl.col("l_discount")).sum())


def generate(folder: Path, scale: str) -> None:
    tool = Path(sys.executable).parent / "tpchgen-cli"
    subprocess.run([tool, "parquet", "-s", scale, "-T", "lineitem", "-o", folder], check=True)
    rows = pq.read_table(folder / "lineitem.parquet")
    # DuckDB pushes no filter into a pyarrow dataset, such as Lance's, that has string views.
    rows = rows.cast(
        pa.schema(f.with_type(pa.string()) if f.type == pa.string_view() else f for f in rows.schema)
    )
    pilum.write(rows, folder / "pilum")
    lance.write_dataset(rows, folder / "lance")


def in_duckdb(connection: duckdb.DuckDBPyConnection, lineitem: object, sql: str) -> list[tuple[object, ...]]:
    connection.register("lineitem", lineitem)
    return connection.sql(sql).fetchall()


def in_polars(
    lineitem: pl.LazyFrame, query: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> list[tuple[object, ...]]:
    return query(lineitem).collect().rows()


def compare(case: str, runs: dict[str, Callable[[], object]]) -> None:
    answers = {name: run() for name, run in runs.items()}
    assert all(answer == answers["parquet"] for answer in answers.values()), answers
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(RUNS):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - start) * 1e3)
    ms = {name: statistics.median(samples) for name, samples in times.items()}
    cells = "  ".join(f"{name} {cost:7.1f} ms" for name, cost in ms.items())
    print(f"{case:<10} {cells}  {ms['lance'] / ms['pilum']:.2f}x Lance", flush=True)


def main(folder: Path) -> None:
    ours, theirs, parquet = folder / "pilum", folder / "lance", str(folder / "lineitem.parquet")
    connection = pilum.duckdb.connect()
    sources = {
        "pilum": connection.table_function("pilum_scan", [str(ours)]),
        "lance": lance.dataset(theirs),
        "parquet": connection.read_parquet(parquet),
    }
    for name, sql in SQL.items():
        compare(
            f"DuckDB {name}",
            {key: functools.partial(in_duckdb, connection, source, sql) for key, source in sources.items()},
        )
    frames = {
        "pilum": pilum.polars.scan(ours),
        "lance": pl.scan_lance(str(theirs)),
        "parquet": pl.scan_parquet(parquet),
    }
    for name, query in {"Q1": polars_q1, "Q6": polars_q6}.items():
        compare(
            f"Polars {name}",
            {key: functools.partial(in_polars, frame, query) for key, frame in frames.items()},
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        generate(Path(temporary), sys.argv[1] if len(sys.argv) > 1 else "1")
        main(Path(temporary))
