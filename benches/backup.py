"""What a first backup copies, and a second one after a small append. Run: python benches/backup.py [ROWS]"""

import sys
import tempfile
import time

import numpy as np

import pilum


def rows(start: int, count: int) -> dict[str, np.ndarray]:
    return {"id": np.arange(start, start + count), "score": np.random.default_rng(start).random(count)}


def timed_backup(name: str, table: pilum.Table, path: str) -> int:
    began = time.perf_counter()
    copied = table.backup(path).bytes
    print(f"{name}: {copied:,} bytes in {time.perf_counter() - began:.3f} s")
    return copied


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        table = pilum.write(rows(0, count), f"{folder}/table")
        first = timed_backup("first", table, f"{folder}/backup")
        table.append(rows(count, 1000))
        second = timed_backup("after 1,000 more rows", table, f"{folder}/backup")
        print(f"the second copied {second / first:.3%} of the table")


if __name__ == "__main__":
    main()
