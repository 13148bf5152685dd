"""Times `pilum.write` from each form in which Python programs hold their data.

Usage: python benches/inputs.py [PART OF A CASE'S NAME]...

Each figure is the least processor time of seven writes, so it leaves out the wait for the disk.
"""

import datetime
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import pilum

ROWS = 200_000
rng = np.random.default_rng(0)


def names(distinct: int = ROWS) -> list[str]:
    return [f"user {number}" for number in rng.permutation(ROWS) % distinct]


CASES: dict[str, Callable[[], Any]] = {
    "rows": lambda: [{"id": at, "name": name, "score": at / 7} for at, name in enumerate(names())],
    "lists of integers": lambda: {"id": rng.permutation(ROWS).tolist()},
    "lists of floats": lambda: {"score": rng.random(ROWS).tolist()},
    "lists of strings": lambda: {"name": names()},
    "lists of datetimes": lambda: {"at": [datetime.datetime.fromtimestamp(at) for at in range(ROWS)]},
    "lists of dicts": lambda: {"box": [{"x": at, "y": at / 2} for at in range(ROWS)]},
    "NumPy numbers": lambda: {"id": np.arange(ROWS), "score": rng.random(ROWS)},
    "NumPy numbers, 100 columns": lambda: {f"c{at}": rng.random(100) for at in range(100)},
    "NumPy matrix": lambda: {"id": np.arange(ROWS // 10), "v": rng.random((ROWS // 10, 128), "f4")},
    "NumPy strings": lambda: {"name": np.array(names())},
    "NumPy bytes": lambda: {"name": np.array(names(), "S")},
    "vector cells": lambda: {"v": list(rng.random((ROWS // 10, 128), "f4"))},
    "short vector cells": lambda: {"v": list(rng.random((ROWS, 8), "f4"))},
    "pandas numbers": lambda: pd.DataFrame({"id": np.arange(ROWS), "score": rng.random(ROWS)}),
    "pandas strings": lambda: pd.DataFrame({"name": names()}),
    "pandas object strings": lambda: pd.DataFrame({"name": names()}, dtype=object),
    "pandas, 100 categories": lambda: pd.DataFrame({"name": pd.Categorical(names(100))}),
    "pandas, 180,000 categories": lambda: pd.DataFrame({"name": pd.Categorical(names(180_000))}),
}


def milliseconds(data: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        pilum.write(data, f"{folder}/table")
        return (time.process_time() - start) * 1e3


if __name__ == "__main__":
    for case, make in CASES.items():
        if any(part in case for part in sys.argv[1:] or [""]):
            data = make()
            print(f"{case:28} {min(milliseconds(data) for _ in range(7)):7.2f} ms", flush=True)
