"""Plain and awkward tables for the benchmarks. Rows come from a fresh seed on every run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

rng = np.random.default_rng()
VOCABULARY = pa.array([np.base_repr(number * 7919 + 5000, 36).lower() for number in range(30_000)])


def lists(values: pa.Array, count: int) -> pa.Array:
    """`values` cut at random into `count` lists."""
    cuts = np.sort(rng.integers(0, len(values) + 1, count - 1))
    return pa.ListArray.from_arrays(np.concatenate([[0], cuts, [len(values)]]).astype(np.int32), values)


def words(count: int) -> pa.Array:
    return VOCABULARY.take(rng.zipf(1.2, count) % len(VOCABULARY))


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
    """A kind of table, and its usual number of rows."""

    rows: int
    columns: Callable[[int], dict[str, Any]]
    appends: int = 1
    half_deleted: bool = False

    def made(self, rows: int) -> pa.Table:
        """Its columns, after a `key` that numbers the rows in a random order."""
        return pa.table({"key": rng.permutation(rows), **self.columns(rows)})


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
