"""Open, take, scan and first search on an S3 server with 20 ms added to each request, beside Lance.

Usage: python benches/s3.py [ROWS or an Arrow file like scenes.py's]   (500,000 rows by default)

The server is SeaweedFS if `weed` is on the PATH, else moto. It and the proxy share this machine's cores.
Every run starts with empty caches, and the median of the runs is shown.
"""

import functools
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lance
import numpy as np
from scenes import RECALL, batches, lance_settings, milliseconds, queries_near, recall_of

import pilum

sys.path.append(str(Path(__file__).parents[1] / "python" / "tests" / "remote"))
import s3_server
from s3_proxy import Proxy, delayed, round_trips

RUNS, DELAY = 5, 0.020
OURS, THEIRS = (f"s3://{s3_server.BUCKET}/{name}" for name in ("pilum", "lance"))
SCALARS = ["id", "device", "time", "vehicle", "lat", "lon", "uri"]
Job = Callable[[Any], object]


def open_ours(options: dict[str, str]) -> pilum.Table:
    return pilum.open(OURS, storage_options=options, context=pilum.Context())


def open_theirs(options: dict[str, str]) -> lance.LanceDataset:
    return lance.dataset(THEIRS, storage_options=options | {"allow_http": "true"})


def search_theirs(dataset: lance.LanceDataset, query: np.ndarray, setting: dict) -> Any:
    return dataset.to_table(
        ["id", "uri", "_distance"], nearest={"column": "vector", "q": query, "k": 10} | setting
    )


def cost(proxy: Proxy, prepare: Callable[[], Any], job: Job) -> tuple[float, int, int]:
    """Milliseconds, round trips in sequence and requests of `job`, on what `prepare` gives."""
    runs = []
    for _ in range(RUNS):
        prepared = prepare()
        with proxy.applying(delayed(DELAY)) as log:
            runs.append((milliseconds(functools.partial(job, prepared)), round_trips(log), len(log)))
    return sorted(runs)[RUNS // 2]


def scan(table: pilum.Table | lance.LanceDataset) -> object:
    return table.to_arrow() if isinstance(table, pilum.Table) else table.to_table()


def compare(source: str, server: s3_server.Server, proxy: Proxy) -> None:
    table = pilum.write(batches(source), OURS, storage_options=server.options)
    table.create_index("vector", "ivf_pq")
    dataset = lance.write_dataset(
        batches(source), THEIRS, storage_options=server.options | {"allow_http": "true"}
    )
    dataset.create_index("vector", "IVF_PQ", num_partitions=math.isqrt(len(table)) // 2, num_sub_vectors=32)
    rows = np.random.default_rng(0).choice(len(table), 200, replace=False).tolist()
    queries = queries_near(table.take(rows[:20], "vector"))
    truth = [table.search("vector", query, recall=1, columns="id") for query in queries]
    reached = recall_of((table.search("vector", query, columns="id") for query in queries), truth)
    settings = lance_settings(
        lambda setting: recall_of((search_theirs(dataset, query, setting) for query in queries), truth)
    )
    print(f"{len(table):,} rows; pilum's recall is {reached:.3f}; Lance reaches {RECALL} with {settings}")

    def report(case: str, ours: Job, *theirs: Job, first: Job = id) -> None:
        def opened(open: Callable[[dict[str, str]], Any]) -> Any:
            first(handle := open(proxy.options))
            return handle

        costs = [
            cost(proxy, lambda: opened(open_ours), ours),
            min(cost(proxy, lambda: opened(open_theirs), job) for job in theirs),
        ]
        cells = (f"{ms:6.0f} ms {trips:3} trips {requests:4} requests" for ms, trips, requests in costs)
        print(
            "{:<24} pilum {} | Lance {} | {:.2f}x".format(case, *cells, costs[1][0] / costs[0][0]), flush=True
        )

    def take(rows: list[int]) -> Job:
        return lambda table: table.take(rows, [*SCALARS, "vector"])

    report("open", lambda _: open_ours(proxy.options), lambda _: open_theirs(proxy.options))
    report("first take of 1 row", take(rows[:1]), take(rows[:1]))
    report("next take of 1 row", take(rows[1:2]), take(rows[1:2]), first=take(rows[:1]))
    report("next take of 100 rows", take(rows[100:]), take(rows[100:]), first=take(rows[:1]))
    report("scan without vectors", lambda t: t.to_arrow(SCALARS), lambda t: t.to_table(SCALARS))
    report("scan of all columns", scan, scan)
    report("second scan", scan, scan, first=scan)
    report(
        "first search",
        lambda table: table.search("vector", queries[0], columns=["id", "uri"]),
        *(functools.partial(search_theirs, query=queries[0], setting=setting) for setting in settings),
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        s3_server.running(folder) as server,
        Proxy(server.port) as proxy,
    ):
        compare(sys.argv[1] if sys.argv[1:] else "500000", server, proxy)
