"""Times bulk upserts and a BTree's build beside Lance, and appends from many threads beside those from one.

Usage: python benches/writes.py [upserts] [btree] [threads]

Lance does not sync its commits, and pilum does. Each figure is the median of three runs on fresh tables.
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
from scenes import milliseconds

import pilum

ROWS, UPSERTED, SORTED_KEYS = 2_000_000, 500_000, 6_000_000
THREADS, APPENDS = 16, 3200
KEYS = {"integer": ["id"], "string": ["name"], "two-column": ["tenant", "item"]}
rng = np.random.default_rng(0)


def rows(ids: np.ndarray) -> pa.Table:
    scrambled = pa.array(ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return pa.table(
        {
            "id": ids,
            "name": scrambled.cast(pa.string()),
            "tenant": ids % 1000,
            "item": ids // 1000,
            "score": rng.random(len(ids)),
        }
    )


def median(run: Callable[[Path], float]) -> float:
    runs = []
    for _ in range(3):
        folder = Path(tempfile.mkdtemp())
        try:
            runs.append(run(folder / "table"))
        finally:
            shutil.rmtree(folder)
    return statistics.median(runs)


def report(case: str, ours: Callable[[Path], float], theirs: Callable[[Path], float]) -> None:
    our_ms, their_ms = median(ours), median(theirs)
    print(
        f"{case:<36} pilum {our_ms:6.0f} ms   Lance {their_ms:6.0f} ms   {their_ms / our_ms:.1f}x", flush=True
    )


def upserts() -> None:
    """Half of the upserted keys are in the table."""
    ids = rng.permutation(ROWS + UPSERTED // 2)
    old, new = rows(ids[:ROWS]), rows(rng.permutation(ids[-UPSERTED:]))

    def ours(key: list[str], is_indexed: bool, path: Path) -> float:
        table = pilum.write(old, path, unique=[tuple(key)] if is_indexed and key[1:] else key[:is_indexed])
        took = milliseconds(lambda: table.upsert(new, on=key))
        assert len(table) == len(ids)
        return took

    def theirs(key: list[str], is_indexed: bool, path: Path) -> float:
        table = lance.write_dataset(old, path)
        for column in key if is_indexed else ():
            table.create_scalar_index(column, "BTREE")
        merge = table.merge_insert(key).when_matched_update_all().when_not_matched_insert_all()
        took = milliseconds(lambda: merge.execute(new))
        assert lance.dataset(path).count_rows() == len(ids)
        return took

    for name, key in KEYS.items():
        for is_indexed in (False, True):
            case = f"upsert, {name} key, {'indexed' if is_indexed else 'no index'}"
            report(case, partial(ours, key, is_indexed), partial(theirs, key, is_indexed))


def btree() -> None:
    keys = pa.table({"key": rng.permutation(SORTED_KEYS)})
    report(
        f"BTree of {SORTED_KEYS:,} keys",
        lambda path: milliseconds(partial(pilum.write(keys, path).create_index, "key", "btree")),
        lambda path: milliseconds(
            partial(lance.write_dataset(keys, path).create_scalar_index, "key", "BTREE")
        ),
    )


def threads() -> None:
    few = rows(np.arange(10))

    def rate(count: int, path: Path) -> float:
        table = pilum.write(few, path)
        with ThreadPoolExecutor(count) as pool:
            start = time.perf_counter()
            added = sum(
                pool.map(lambda _: sum(table.append(few) for _ in range(APPENDS // count)), range(count))
            )
            took = time.perf_counter() - start
        assert len(pilum.open(path)) == added + len(few) == (APPENDS + 1) * len(few)
        return APPENDS / took

    one, many = median(partial(rate, 1)), median(partial(rate, THREADS))
    print(f"10-row appends a second: 1 thread {one:.0f}, {THREADS} threads {many:.0f}   {many / one:.1f}x")


if __name__ == "__main__":
    parts = {"upserts": upserts, "btree": btree, "threads": threads}
    for part in sys.argv[1:] or parts:
        parts[part]()
