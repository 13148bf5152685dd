"""Times each operation of the Python package on plain and awkward tables, beside Lance where it has one.

Usage: python benches/operations.py [--scale FACTOR ...] [SHAPE ...]

Each shape has a usual number of rows, which the factors multiply. Rows come from a fresh seed on every run.
"""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import pilum

rng = np.random.default_rng()
Job = Callable[[], object]


def lists(values: pa.Array, count: int) -> pa.Array:
    """`values` cut at random into `count` lists."""
    cuts = np.sort(rng.integers(0, len(values) + 1, count - 1))
    return pa.ListArray.from_arrays(np.concatenate([[0], cuts, [len(values)]]).astype(np.int32), values)


def words(count: int) -> pa.Array:
    vocabulary = pa.array([np.base_repr(number * 7919 + 5000, 36).lower() for number in range(30_000)])
    return vocabulary.take(rng.zipf(1.2, count) % len(vocabulary))


def embeddings(rows: int, dimensions: int) -> pa.Array:
    """Points that vary along a few directions, as real embeddings do."""
    points = rng.standard_normal((rows, 24), np.float32) @ rng.standard_normal((24, dimensions), np.float32)
    points += 0.3 * rng.standard_normal(points.shape, np.float32)
    return pa.FixedSizeListArray.from_arrays(points.ravel(), dimensions)


def plain(rows: int) -> dict[str, Any]:
    return {
        "time": pa.array(1_700_000_000_000 + rng.integers(0, 5000, rows).cumsum(), pa.timestamp("ms")),
        "price": rng.lognormal(3, 1, rows).round(2),
        "noise": rng.standard_normal(rows),
        "city": pa.array(["Oslo", "Lima", "Pune", "Kobe", "Graz"]).take(rng.integers(0, 5, rows)),
        "labels": lists(words(rows * 2), rows),
        "text": pc.binary_join(lists(words(rows * 12), rows), " "),
    }


def nested(rows: int) -> dict[str, Any]:
    values = pa.array(rng.integers(0, 1000, rows * 4))
    for _ in range(8):
        values = lists(pa.StructArray.from_arrays([values, words(len(values))], ["inner", "word"]), rows)
    return {"tree": values}


def sparse(rows: int) -> dict[str, Any]:
    numbers = {f"n{n}": pa.array(rng.random(rows), mask=rng.random(rows) < 0.99) for n in range(16)}
    return numbers | {"note": pc.if_else(rng.random(rows) < 0.99, None, words(rows))}


class Shape(NamedTuple):
    rows: int
    columns: Callable[[int], dict[str, Any]]
    appends: int = 1
    half_deleted: bool = False


SHAPES = {
    "tiny": Shape(1000, plain),
    "plain": Shape(1_000_000, plain),
    "wide": Shape(2000, lambda rows: {f"c{n}": rng.integers(0, n + 2, rows) for n in range(5000)}),
    "images": Shape(200, lambda rows: {"image": [rng.bytes(1 << 20) for _ in range(rows)]}),
    "nested": Shape(100_000, nested),
    "sparse": Shape(1_000_000, sparse),
    "embeddings": Shape(30_000, lambda rows: {"vector": embeddings(rows, 1536)}),
    "half-deleted": Shape(1_000_000, plain, half_deleted=True),
    "fragments": Shape(100_000, plain, appends=1000),
}


def anonymous_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def measure(job: Job, repeats: bool) -> tuple[float, float]:
    """Milliseconds, and the most memory that a first run adds."""
    base = peak = anonymous_megabytes()
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, anonymous_megabytes())

    def once() -> float:
        start = time.perf_counter()
        job()
        return (time.perf_counter() - start) * 1e3

    (watcher := threading.Thread(target=watch)).start()
    first = once()
    done.set()
    watcher.join()
    runs = [once() for _ in range(int(np.clip(100 / first, 1, 25)))] if repeats else [first]
    return statistics.median(runs), peak - base


def while_writing(read: Job, write: Job) -> None:
    """16 threads each read 20 times, and one writes 5 times."""
    jobs = [lambda: [read() for _ in range(20)]] * 16 + [lambda: [write() for _ in range(5)]]
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def operations(shape: Shape, rows: int, folder: Path) -> Iterator[tuple[str, bool, Job, Job | None]]:
    """Each operation in turn: its name, whether it can be repeated, and the calls on pilum and on Lance."""
    data = pa.table({"key": rng.permutation(rows), **shape.columns(rows)})
    our_path, their_path = folder / "pilum", folder / "lance"
    first, *rest = pa.table(data).to_batches(-(-rows // shape.appends))
    yield "write", False, lambda: pilum.write(first, our_path), lambda: lance.write_dataset(first, their_path)
    ours, theirs = pilum.open(our_path), lance.dataset(their_path)
    if rest:
        yield "appends", False, lambda: [*map(ours.append, rest)], lambda: [*map(theirs.insert, rest)]
    if shape.half_deleted:
        half = f"key >= {rows // 2}"
        yield "delete half", False, lambda: ours.delete(half), lambda: theirs.delete(half)

    def some(count: int) -> np.ndarray:
        return rng.integers(0, len(ours), min(count, max(1, rows // 10)))

    narrow, one, few = f"key < {rows // 100}", "key = 7", data.slice(0, min(100, rows // 10))
    yield "open", True, lambda: pilum.open(our_path), lambda: lance.dataset(their_path)
    yield "scan", True, ours.to_arrow, theirs.to_table
    yield "scan one column", True, lambda: ours.to_arrow(["key"]), lambda: theirs.to_table(["key"])
    window = {"limit": 10, "offset": rows // 4}
    yield "limit and offset", True, lambda: ours.to_arrow(**window), lambda: theirs.to_table(**window)
    yield "filter 1%", True, lambda: ours.to_arrow(filter=narrow), lambda: theirs.to_table(filter=narrow)
    yield "count 1%", True, lambda: ours.count(narrow), lambda: theirs.count_rows(narrow)
    yield "take 1", True, lambda: ours.take(some(1)), lambda: theirs.take(some(1))
    yield "take many", True, lambda: ours.take(some(1000)), lambda: theirs.take(some(1000))
    yield (
        "btree",
        False,
        lambda: ours.create_index("key", "btree"),
        lambda: theirs.create_scalar_index("key", "BTREE"),
    )
    yield "row by key", True, lambda: ours.get([7]), lambda: theirs.to_table(filter=one)
    if "text" in data.column_names:
        yield from text_operations(ours, theirs, " ".join(words(3).to_pylist()))
    if "vector" in data.column_names:
        yield from vector_operations(ours, theirs, data["vector"][0].values.to_numpy() + 0.1)

    def merge() -> object:
        return theirs.merge_insert("key").when_matched_update_all().when_not_matched_insert_all().execute(few)

    def doubled(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"double": pc.multiply(batch["key"], 2)})

    yield "upsert", False, lambda: ours.upsert(few, on="key"), merge
    yield "update", False, lambda: ours.update({"key": -1}, one), lambda: theirs.update({"key": "-1"}, one)
    yield "delete 1%", False, lambda: ours.delete(narrow), lambda: theirs.delete(narrow)
    yield "append", False, lambda: ours.append(few), lambda: theirs.insert(few)
    our_reader, their_reader = pilum.open(our_path), lance.dataset(their_path)
    yield (
        "16 readers, 1 writer",
        False,
        lambda: while_writing(lambda: our_reader.take(some(1) // 2), lambda: ours.append(few)),
        lambda: while_writing(lambda: their_reader.take(some(1) // 2), lambda: theirs.insert(few)),
    )
    yield (
        "add column",
        False,
        lambda: ours.add_columns(doubled, ["key"]),
        lambda: theirs.add_columns(doubled, ["key"]),
    )
    cast, rename = {"path": "double", "data_type": pa.int32()}, {"path": "double", "name": "twice"}
    yield (
        "cast column",
        False,
        lambda: ours.cast_column("double", pa.int32()),
        lambda: theirs.alter_columns(cast),
    )
    yield (
        "rename column",
        False,
        lambda: ours.rename_column("double", "twice"),
        lambda: theirs.alter_columns(rename),
    )
    yield "drop column", False, lambda: ours.drop_columns("twice"), lambda: theirs.drop_columns(["twice"])
    yield "versions", True, ours.versions, theirs.versions
    yield "changes", True, lambda: ours.changes(1).added.to_arrow(["key"]), None
    yield (
        "optimize",
        False,
        ours.optimize,
        lambda: (theirs.optimize.compact_files(), theirs.optimize.optimize_indices()),
    )
    yield "sort", False, lambda: ours.sort("key"), None
    yield "verify", False, ours.verify, None
    yield "copy", False, lambda: ours.copy_to(folder / "copy"), None
    yield "restore", False, lambda: ours.restore(1), lambda: theirs.checkout_version(1).restore()
    now = timedelta(0)
    yield (
        "cleanup",
        False,
        lambda: ours.cleanup(now),
        lambda: lance.dataset(their_path).cleanup_old_versions(now),
    )


def text_operations(ours: pilum.Table, theirs: Any, query: str) -> Iterator[tuple[str, bool, Job, Job]]:
    unstemmed = {"with_position": True, "stem": False, "remove_stop_words": False}
    for column, kind, their_kind, settings in [
        ("city", "bitmap", "BITMAP", {}),
        ("labels", "label_list", "LABEL_LIST", {}),
        ("text", "full_text", "INVERTED", unstemmed),
    ]:
        yield (
            kind,
            False,
            lambda column=column, kind=kind: ours.create_index(column, kind),
            lambda column=column, kind=their_kind, settings=settings: theirs.create_scalar_index(
                column, kind, **settings
            ),
        )
    city = "city = 'Oslo'"
    yield "count by bitmap", True, lambda: ours.count(city), lambda: theirs.count_rows(city)
    yield (
        "search text",
        True,
        lambda: ours.search_text("text", query),
        lambda: theirs.to_table(full_text_query=query, limit=10),
    )


def vector_operations(
    ours: pilum.Table, theirs: Any, query: np.ndarray
) -> Iterator[tuple[str, bool, Job, Job]]:
    nearest = {"column": "vector", "q": query, "k": 10}
    yield "exact search", True, lambda: ours.search("vector", query), lambda: theirs.to_table(nearest=nearest)
    yield (
        "ivf_pq",
        False,
        lambda: ours.create_index("vector", "ivf_pq"),
        lambda: theirs.create_index("vector", "IVF_RQ"),
    )
    yield (
        "search",
        True,
        lambda: ours.search("vector", query),
        lambda: theirs.to_table(nearest=nearest | {"refine_factor": 2}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--scale", type=float, action="append", help="1 and 10 by default")
    parser.add_argument("--alone", action="store_true", help="after the writes, leave Lance out")
    arguments = parser.parse_args()
    ratios = []
    for name in arguments.shapes:
        for rows in (int(SHAPES[name].rows * scale) for scale in arguments.scale or (1, 10)):
            with tempfile.TemporaryDirectory() as folder:
                for operation, repeats, our_job, their_job in operations(SHAPES[name], rows, Path(folder)):
                    case = f"{name} {rows:,}: {operation}"
                    ours, our_memory = measure(our_job, repeats)
                    line = f"{case:<48} pilum {ours:9.3f} ms {our_memory:5.0f} MB"
                    if their_job and (operation == "write" or not arguments.alone):
                        theirs, their_memory = measure(their_job, repeats)
                        ratios.append((theirs / ours, case))
                        line += f"   lance {theirs:9.3f} ms {their_memory:5.0f} MB   {theirs / ours:7.2f}x"
                    print(line, flush=True)
    print(
        "\nSlowest beside Lance:",
        *(f"{ratio:7.2f}x  {case}" for ratio, case in sorted(ratios)[:10]),
        sep="\n",
    )


if __name__ == "__main__":
    main()
