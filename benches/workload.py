"""The operations that operations.py times, in order. operations.rs has their Rust forms, by name."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from shapes import Shape, rng

import pilum

Job = Callable[[], object]


class Operation(NamedTuple):
    name: str
    python: Job
    lance: Job | None = None
    command: Sequence[str] = ()
    repeats: bool = False
    # The command has no such operation, so its table is then copied from Python's.
    shapes_the_table: bool = False


def read(name: str, python: Job, lance: Job | None = None, *command: str) -> Operation:
    return Operation(name, python, lance, on_table(command), repeats=True)


def change(name: str, python: Job, lance: Job | None = None, *command: str) -> Operation:
    return Operation(name, python, lance, on_table(command))


def on_table(command: Sequence[str]) -> list[str]:
    return [command[0], "command", *command[1:]] if command else []


def operations(
    shape: Shape, batches: list[pa.RecordBatch], folder: Path, with_lance: bool
) -> Iterator[Operation]:
    """Each must be run before the next is asked for."""
    data, our_path, their_path = pa.Table.from_batches(batches), folder / "python", folder / "lance"
    first, rest = (pa.Table.from_batches(batches[:1]), batches[1:]) if shape.appends > 1 else (data, [])
    yield Operation(
        "write",
        lambda: pilum.write(first, our_path),
        lambda: lance.write_dataset(first, their_path),
        ["import", "rows.arrow", "command"],
    )
    ours = pilum.open(our_path)
    theirs = lance.dataset(their_path) if with_lance else None
    if rest:
        jobs = lambda: [*map(ours.append, rest)], lambda: [*map(theirs.insert, rest)]
        yield Operation("appends", *jobs, shapes_the_table=True)
    if shape.half_deleted:
        half = f"key >= {len(data) // 2}"
        jobs = lambda: ours.delete(half), lambda: theirs.delete(half)
        yield Operation("delete half", *jobs, shapes_the_table=True)
    yield read("open", lambda: pilum.open(our_path), lambda: lance.dataset(their_path), "info")
    yield from reads(ours, theirs, len(data))
    if "text" in data.column_names:
        yield from text_searches(ours, theirs, max(data["text"][:9].to_pylist(), key=len))
    if "vector" in data.column_names:
        yield from vector_searches(ours, theirs, data["vector"][0].values.to_numpy() + 0.1)
    yield from row_changes(ours, theirs, data)
    yield from column_changes(ours, theirs)
    yield from upkeep(ours, theirs, folder)


def reads(ours: pilum.Table, theirs: Any, rows: int) -> Iterator[Operation]:
    def some(count: int) -> np.ndarray:
        return rng.integers(0, len(ours), min(count, rows // 10))

    def take(count: int) -> tuple[Any, ...]:
        listed = ",".join(map(str, some(count)))
        return lambda: ours.take(some(count)), lambda: theirs.take(some(count)), "take", listed

    narrow, window = f"key < {rows // 100}", {"limit": 10, "offset": rows // 4}
    export = "export", "out.arrow", "--force"
    yield read("scan", ours.to_arrow, lambda: theirs.to_table(), *export)
    key = ["key"]
    yield read("scan one column", lambda: ours.to_arrow(key), lambda: theirs.to_table(key), *export, "-ckey")
    yield read("limit and offset", lambda: ours.to_arrow(**window), lambda: theirs.to_table(**window), "head")
    filtered = lambda: ours.to_arrow(filter=narrow), lambda: theirs.to_table(filter=narrow)
    yield read("filter 1%", *filtered, *export, "--filter", narrow)
    yield read("count 1%", lambda: ours.count(narrow), lambda: theirs.count_rows(narrow))
    yield read("take 1", *take(1))
    yield read("take many", *take(1000))
    yield index(ours, theirs, "key", "btree", "BTREE")
    yield read(
        "row by key", lambda: ours.get([7]), lambda: theirs.to_table(filter="key = 7"), "head", "-fkey=7"
    )


def index(
    ours: pilum.Table, theirs: Any, column: str, kind: Any, their_kind: str, **settings: Any
) -> Operation:
    def in_lance() -> object:
        create = theirs.create_index if kind == "ivf_pq" else theirs.create_scalar_index
        return create(column, their_kind, **settings)

    return change(kind, lambda: ours.create_index(column, kind), in_lance, "index", column, kind)


def text_searches(ours: pilum.Table, theirs: Any, text: str) -> Iterator[Operation]:
    yield index(ours, theirs, "city", "bitmap", "BITMAP")
    yield index(ours, theirs, "labels", "label_list", "LABEL_LIST")
    unstemmed = {"with_position": True, "stem": False, "remove_stop_words": False}
    yield index(ours, theirs, "text", "full_text", "INVERTED", **unstemmed)
    city, words = "city = 'Oslo'", " ".join(text.split()[:3])
    yield read("count by bitmap", lambda: ours.count(city), lambda: theirs.count_rows(city))
    jobs = lambda: ours.search_text("text", words), lambda: theirs.to_table(full_text_query=words, limit=10)
    yield read("search text", *jobs, "search", "text", "--text", words)


def vector_searches(ours: pilum.Table, theirs: Any, query: np.ndarray) -> Iterator[Operation]:
    def search(name: str, **settings: int) -> Operation:
        nearest = {"column": "vector", "q": query, "k": 10} | settings
        jobs = lambda: ours.search("vector", query), lambda: theirs.to_table(nearest=nearest)
        return read(name, *jobs, "search", "vector", "--vector", json.dumps(query.tolist()))

    yield search("exact search")
    yield index(ours, theirs, "vector", "ivf_pq", "IVF_RQ")
    yield search("search", refine_factor=2)


def while_writing(read: Callable[[], pa.Table], write: Job) -> None:
    """16 threads each read 20 times, and one writes 5 times."""
    jobs = [lambda: [len(read()) for _ in range(20)]] * 16 + [lambda: [write() for _ in range(5)]]
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def row_changes(ours: pilum.Table, theirs: Any, data: pa.Table) -> Iterator[Operation]:
    def merge() -> object:
        return theirs.merge_insert("key").when_matched_update_all().when_not_matched_insert_all().execute(few)

    def take_one(table: Any) -> Job:
        return lambda: table.take(rng.integers(0, len(data) // 4, 1))

    narrow, one, few = f"key < {len(data) // 100}", "key = 7", data.slice(0, min(100, len(data) // 10))
    yield change("upsert", lambda: ours.upsert(few, on="key"), merge)
    yield change("update", lambda: ours.update({"key": -1}, one), lambda: theirs.update({"key": "-1"}, one))
    yield change("delete 1%", lambda: ours.delete(narrow), lambda: theirs.delete(narrow))
    yield change("append", lambda: ours.append(few), lambda: theirs.insert(few))
    our_reader, their_reader = pilum.open(ours.path), theirs and lance.dataset(theirs.uri)
    yield change(
        "16 readers, 1 writer",
        lambda: while_writing(take_one(our_reader), lambda: ours.append(few)),
        lambda: while_writing(take_one(their_reader), lambda: theirs.insert(few)),
    )


def column_changes(ours: pilum.Table, theirs: Any) -> Iterator[Operation]:
    def doubled(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"double": pc.multiply(batch["key"], 2)})

    def altered(**how: object) -> Job:
        return lambda: theirs.alter_columns({"path": "double", **how})

    key = ["key"]
    yield change(
        "add column", lambda: ours.add_columns(doubled, key), lambda: theirs.add_columns(doubled, key)
    )
    yield change("cast column", lambda: ours.cast_column("double", pa.int32()), altered(data_type=pa.int32()))
    yield change("rename column", lambda: ours.rename_column("double", "twice"), altered(name="twice"))
    yield change("drop column", lambda: ours.drop_columns("twice"), lambda: theirs.drop_columns(["twice"]))


def upkeep(ours: pilum.Table, theirs: Any, folder: Path) -> Iterator[Operation]:
    def optimize() -> object:
        return theirs.optimize.compact_files(), theirs.optimize.optimize_indices()

    def cleanup() -> object:
        return lance.dataset(theirs.uri).cleanup_old_versions(
            timedelta(0), error_if_tagged_old_versions=False
        )

    yield read("versions", ours.versions, lambda: theirs.versions(), "versions")
    yield change("tag", lambda: ours.tag("start", 1), lambda: theirs.tags.create("start", 1), "tag", "start")
    yield read("checkout", lambda: ours.checkout("start"), lambda: theirs.checkout_version("start"))
    yield read("changes", lambda: ours.changes(1).added.to_arrow(["key"]))
    yield change("optimize", ours.optimize, optimize, "optimize")
    yield change("verify", ours.verify, None, "verify")
    yield change("copy", lambda: ours.copy_to(folder / "python-copy"))
    # Old files have reached the disk, and cost more to free than those that Lance has only just written.
    os.sync()
    yield change("cleanup", lambda: ours.cleanup(timedelta(0)), cleanup, "cleanup", "--older-than=0s")
    yield change("sort", lambda: ours.sort("key"))
    yield change(
        "restore", lambda: ours.restore(1), lambda: theirs.checkout_version(1).restore(), "restore", "1"
    )
