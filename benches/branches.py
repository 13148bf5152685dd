"""What branching and merging cost in a small table and a large one. Run: python benches/branches.py [ROWS]"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pilum

CHANGED = 1000
ROUNDS = 15


def rows(ids: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    return {"id": ids, "score": np.random.default_rng(seed).random(len(ids))}


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def measure(folder: Path, call: Callable[..., object], *arguments: str) -> tuple[float, int]:
    """The milliseconds that a call takes, and the bytes that it adds."""
    before, began = size(folder), time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - began) * 1000, size(folder) - before


def one_round(folder: Path, count: int, number: int) -> dict[str, tuple[float, int]]:
    """Changes a new branch twice, and merges each change into a main branch that has moved on."""
    costs = {"branch": measure(folder, pilum.open(folder).branch, "trial")}
    changes = {
        "merge 1,000 appended": np.arange(CHANGED) + count + number * CHANGED,
        "merge 1,000 updated": np.random.default_rng(number).choice(count, CHANGED, replace=False),
    }
    for step, (name, ids) in enumerate(changes.items()):
        pilum.open(folder, branch="trial").upsert(rows(ids, number + 1))
        pilum.open(folder).append(rows(np.array([-1 - 2 * number - step]), 0))
        costs[name] = measure(folder, pilum.open(folder).merge, "trial")
    pilum.open(folder).drop_branch("trial")
    return costs


def main() -> None:
    counts = [CHANGED, int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000]
    with tempfile.TemporaryDirectory() as parent:
        folders = [Path(parent, str(count)) for count in counts]
        for folder, count in zip(folders, counts, strict=True):
            pilum.write(rows(np.arange(count), 0), folder, unique="id")
        # In turn, so that a slow spell of the disk strikes both.
        rounds = [
            [one_round(*table, number) for table in zip(folders, counts, strict=True)]
            for number in range(ROUNDS)
        ]
    for name in rounds[0][0]:
        for at, count in enumerate(counts):
            times, sizes = zip(*(costs[at][name] for costs in rounds), strict=True)
            millis, added = statistics.median(times), statistics.median(sizes)
            print(f"{name}, {count:,} rows: {millis:.2f} ms, {added:,} bytes")


if __name__ == "__main__":
    main()
