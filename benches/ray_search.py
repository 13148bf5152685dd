"""Top-20,000 search at 95% recall under six filters, on Ray actors, beside pylance on the same actors.

Usage: python benches/ray_search.py [ROWS or an Arrow file like scenes.py's] [--actors N] [--alone]

Lance has a dataset for each actor, with an index on every filtered column, and its quickest setting that
reaches the recall. As with pilum, the driver merges the actors' hits and fetches only the top k.
The script moves itself into a network namespace that has only loopback.
"""

import argparse
import functools
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scenes import batches, lance_settings, milliseconds, queries_near, recall_of

import pilum

sys.path.append(str(Path(__file__).parents[1] / "python" / "tests" / "remote"))
import ray_cluster

K, QUERIES, RUNS, COLUMNS = 20_000, 3, 3, ["id", "uri"]
FILTERS = {
    "device": "device < 400",
    "time": "`time` >= timestamp '2024-01-01 00:00:00' AND `time` < timestamp '2024-05-01 00:00:00'",
    "vehicle": "vehicle = 'sedan'",
    "geo": "lat >= 32.0 AND lat < 37.0 AND lon >= 111.0 AND lon < 116.0",
}
CASES = {"no filter": None, **FILTERS, "four filters": " AND ".join(FILTERS.values())}
INDEXES = {"device": "btree", "time": "btree", "vehicle": "bitmap", "lat": "btree", "lon": "btree"}
Search = Callable[[np.ndarray], pa.Table]


def build_ours(source: str, folder: Path, actors: int) -> pilum.Table:
    def timed(step: str, job: Callable[[], object]) -> None:
        print(f"{step}: {milliseconds(job) / 1e3:.1f} s", flush=True)

    timed("making and writing the rows", lambda: pilum.write(batches(source), folder))
    table = pilum.open(folder)
    index = functools.partial(pilum.ray.create_index, table, segment_rows=math.ceil(len(table) / actors))
    timed("vector index", lambda: index("vector", "ivf_pq"))
    timed("scalar indexes", lambda: [index(column, kind) for column, kind in INDEXES.items()])
    stored = sum(file.stat().st_size for file in folder.rglob("*.pilum"))
    sizes = {"rows": stored} | {index.column: index.bytes for index in table.indexes()}
    print("bytes a row:", ", ".join(f"{name} {size / len(table):.1f}" for name, size in sizes.items()))
    return table


def build_theirs(source: str, folder: Path, start: int, stop: int) -> lance.LanceDataset:
    shard = lance.write_dataset(batches(source, start, stop), folder)
    shard.create_index("vector", "IVF_PQ", num_partitions=math.isqrt(stop - start) // 3, num_sub_vectors=32)
    for column, kind in INDEXES.items():
        shard.create_scalar_index(column, kind.upper())
    return shard


def search_shard(actor: Any, path: str, filter: str | None, nearest: dict) -> pa.Table:
    if not hasattr(actor, "shard"):
        actor.shard = lance.dataset(path)
    return actor.shard.to_table(
        ["_distance"], filter=filter, prefilter=True, nearest=nearest, with_row_id=True
    )


def in_lance(actors: list, shards: list[lance.LanceDataset], filter: str | None, setting: dict) -> Search:
    import ray

    def search(query: np.ndarray) -> pa.Table:
        nearest = {"column": "vector", "q": query, "k": K} | setting
        calls = zip(actors, shards, strict=True)
        found = ray.get(
            [actor.__ray_call__.remote(search_shard, s.uri, filter, nearest) for actor, s in calls]
        )
        distances = np.concatenate([hits["_distance"] for hits in found])
        last = min(K, len(distances)) - 1
        bound = np.partition(distances, last)[last]
        kept = [hits.filter(pc.less_equal(hits["_distance"], bound)) for hits in found]
        rows = [
            shard._take_rows(hits["_rowid"].to_pylist(), COLUMNS).append_column(
                "_distance", hits["_distance"]
            )
            for shard, hits in zip(shards, kept, strict=True)
            if len(hits)
        ]
        return pa.concat_tables(rows).sort_by("_distance")

    return search


def compare(source: str, folder: Path, actors: int, is_alone: bool) -> None:
    table = build_ours(source, folder / "pilum", actors)
    cuts = [len(table) * part // actors for part in range(actors + 1)]
    parts = range(0 if is_alone else actors)
    shards = [build_theirs(source, folder / f"lance-{part}", *cuts[part : part + 2]) for part in parts]
    queries = queries_near(table.take(np.random.default_rng(0).integers(0, len(table), QUERIES), "vector"))
    searcher = pilum.ray.Searcher(table, actors)

    def cost(search: Search) -> float:
        search(queries[0])
        runs = [milliseconds(lambda: [*map(search, queries)]) for _ in range(RUNS)]
        return statistics.median(runs) / len(queries)

    def report(case: str, filter: str | None) -> None:
        here, ours = (
            functools.partial(handle.search, "vector", k=K, filter=filter, columns=COLUMNS)
            for handle in (table, searcher)
        )
        truth = [here(query, recall=1) for query in queries]
        reached, our_cost = recall_of(map(ours, queries), truth), cost(ours)
        line = f"{case:<13} pilum {our_cost:6.1f} ms at recall {reached:.3f} ({cost(here):5.1f} without Ray)"
        if shards:
            theirs = functools.partial(in_lance, searcher.actors, shards, filter)
            settings = lance_settings(lambda setting: recall_of(map(theirs(setting), queries), truth))
            their_cost = min(cost(theirs(setting)) for setting in settings)
            line += f" | Lance {their_cost:6.1f} ms | {their_cost / our_cost:.1f}x"
        print(line, flush=True)

    for case, filter in CASES.items():
        report(case, filter)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="?", default="1000000")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--alone", action="store_true", help="leave Lance out")
    arguments = parser.parse_args()
    if not ray_cluster.is_isolated():
        os.execvp("unshare", ray_cluster.isolated(sys.executable, *sys.argv))
    with tempfile.TemporaryDirectory() as folder, ray_cluster.running(cpus=os.cpu_count()):
        compare(arguments.source, Path(folder), arguments.actors, arguments.alone)
