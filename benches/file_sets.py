"""Writes five tables of kinds that the encodings were not tuned on, as Arrow IPC files.

Usage: python benches/file_sets.py FOLDER
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from shapes import lists, rng, words


def padded(rows: int = 150_000, width: int = 128) -> pa.Table:
    """Short sentences as token ids, padded to one length, as a classifier's training set holds them."""
    lengths = rng.lognormal(3.3, 0.5, (rows, 1)).astype(int).clip(4, width)
    mask = np.arange(width) < lengths
    ids = rng.permutation(30_000)[rng.zipf(1.15, mask.shape) % 30_000] + 1000
    offsets = np.arange(0, mask.size + 1, width, np.int32)
    return pa.table(
        {
            "input_ids": pa.ListArray.from_arrays(offsets, np.where(mask, ids, 0).astype(np.int32).ravel()),
            "attention_mask": pa.ListArray.from_arrays(offsets, mask.astype(np.int8).ravel()),
            "label": rng.integers(0, 3, rows),
        }
    )


def listing() -> pa.Table:
    """The files of this Python, in order, each with a digest of its path."""
    roots = {Path(sys.prefix), Path(sys.base_prefix)}
    files = sorted(file for root in roots for file in root.rglob("*") if file.is_file())
    return pa.table(
        {
            "path": [str(file) for file in files],
            "digest": [hashlib.sha256(bytes(file)).hexdigest() for file in files],
            "size": [file.stat().st_size for file in files],
        }
    )


def chats(rows: int = 40_000) -> pa.Table:
    """Conversations as JSON, each after one of a few long prompts."""
    prompts = pc.binary_join(lists(words(1000), 12), " ").to_pylist()
    turns = iter(pc.binary_join(lists(words(rows * 240), rows * 6), " ").to_pylist())
    said = [("system", None), *[("user", turns), ("assistant", turns)] * 3]

    def chat(prompt: str) -> str:
        return json.dumps([{"role": role, "content": next(of) if of else prompt} for role, of in said])

    return pa.table({"id": np.arange(rows), "chat": [chat(prompts[at]) for at in rng.integers(0, 12, rows)]})


def sketches(rows: int = 40_000, side: int = 28) -> pa.Table:
    """Small grey images that are mostly black, as their raw pixels."""
    centres = rng.uniform(6, side - 6, (2, rows, 4, 1)).astype(np.float32)
    down, across = np.exp(-((np.arange(side, dtype=np.float32) - centres) ** 2) / 5)
    pixels = (np.einsum("rbi,rbj->rij", down, across) * 600 - 40).clip(0, 255).astype(np.uint8)
    return pa.table({"image": [image.tobytes() for image in pixels], "label": rng.integers(0, 10, rows)})


def trades(rows: int = 2_000_000) -> pa.Table:
    """A day of a stock exchange: a few symbols and round lots make up most of it."""
    symbol = rng.zipf(1.4, rows) % 500
    price = rng.lognormal(4, 1, 500)[symbol] * (1 + rng.normal(0, 1e-5, rows).cumsum())
    return pa.table(
        {
            "time": pa.array(
                rng.exponential(1e7, rows).cumsum().astype(int) + 17 * 10**17, pa.timestamp("ns")
            ),
            "symbol": words(500).take(symbol),
            "price": price.round(2),
            "size": (rng.zipf(1.8, rows).clip(1, 1000) * rng.choice([1, 100], rows)).astype(np.int32),
            "is_buy": rng.random(rows) < 0.5,
        }
    )


if __name__ == "__main__":
    for make in (padded, listing, chats, sketches, trades):
        table = make()
        with pa.ipc.new_file(Path(sys.argv[1]) / f"{make.__name__}.arrow", table.schema) as file:
            file.write_table(table)
