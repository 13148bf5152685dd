"""Runs writers, readers, searches and upkeep on one table, upsets them at random, and checks a model.

Usage: python benches/soak.py [SECONDS]

Each writer owns some keys, and its n-th change follows from n alone. A counter row changes in the same
transaction, so any version says exactly which rows it must hold.

On a second table, threads append while half of its images are relabelled in place.

Meanwhile processes are killed, interrupted and paused, readers fork, an identical backup is copied over
files that are open, the bookmark is spoiled, and a user's files appear in the folder.
"""

import contextlib
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import pilum

WRITERS, KEYS, DIMENSIONS = 2, 5000, 16
MEMORY_CAP = 2 << 30
COUNTER = KEYS
THREADS, IMAGES = 4, 600


def change(writer: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys that a step upserts, and those that it then deletes."""
    rng = np.random.default_rng([writer, step])
    return rng.choice(KEYS, rng.integers(1, 300), replace=False), rng.choice(KEYS, rng.integers(0, 60))


def rows(writer: int, keys: np.ndarray, step: int) -> pa.Table:
    angles = np.outer(keys + step, np.arange(1, DIMENSIONS + 1)).ravel()
    return pa.table(
        {
            "key": keys * WRITERS + writer,
            "step": np.full(len(keys), step),
            "note": [f"step{step} key{key}" for key in keys],
            "vector": pa.FixedSizeListArray.from_arrays(np.sin(angles).astype(np.float32), DIMENSIONS),
        }
    )


def step_of(table: pilum.Table, writer: int) -> int:
    return int(table.get([COUNTER * WRITERS + writer], columns=["step"])["step"][0].as_py())


class Model:
    """For each writer and key, the step that last wrote it, or -1."""

    def __init__(self) -> None:
        self.steps, self.reached = np.full((KEYS + 1, WRITERS), -1), [0] * WRITERS
        self.steps[COUNTER] = 0

    def check(self, table: pilum.Table) -> None:
        for writer in range(WRITERS):
            for step in range(self.reached[writer] + 1, step_of(table, writer) + 1):
                upserted, deleted = change(writer, step)
                self.steps[[*upserted, COUNTER], writer], self.reached[writer] = step, step
                self.steps[deleted, writer] = -1
        found, expected = table.to_arrow().sort_by("key"), self.steps.ravel()
        assert np.array_equal(found["key"], np.flatnonzero(expected >= 0)), f"keys of version {table.version}"
        assert np.array_equal(found["step"], expected[expected >= 0]), f"values of version {table.version}"
        [row] = found.take([random.randrange(len(found))]).to_pylist()
        assert table.count(pilum.col("step") == row["step"]) == (expected == row["step"]).sum()
        assert row["key"] in table.search_text("note", row["note"], mode="phrase")["key"].to_pylist()
        assert table.search("vector", row["vector"], k=1, recall=1)["_distance"][0].as_py() == 0
        assert len(table.search("vector", row["vector"])) == min(10, len(found))


def write(path: str, acknowledged: Any, writer: int) -> None:
    table = pilum.open(path)
    is_in_call = False

    def interrupt(*_: Any) -> None:
        if is_in_call:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    while True:
        # No other writer touches this one's keys, so reading its counter must never conflict.
        with contextlib.suppress(KeyboardInterrupt, pilum.Corrupt):
            try:
                is_in_call = True
                with table.transaction() as changing:
                    step = step_of(changing, writer) + 1
                    assert step > acknowledged[writer], "an acknowledged commit is lost"
                    upserted, deleted = change(writer, step)
                    changing.upsert(rows(writer, np.append(upserted, COUNTER), step))
                    changing.delete(pilum.col("key").isin(deleted * WRITERS + writer))
                acknowledged[writer] = step
            finally:
                is_in_call = False


def read(path: str, checks: Any) -> None:
    table, model = pilum.open(path), Model()
    while True:
        # A file that is being copied over may be reported, but never misread.
        with contextlib.suppress(pilum.Corrupt):
            table.refresh()
            model.check(table)
            checks.value += 1
        if random.random() < 0.05:
            child = multiprocessing.get_context("fork").Process(target=check_once, args=(model, table))
            child.start()
            child.join()
            assert child.exitcode == 0, "a forked reader failed"


def check_once(model: Model, table: pilum.Table) -> None:
    with contextlib.suppress(pilum.Corrupt):
        model.check(table)


def tidy(path: str) -> None:
    table = pilum.open(path)
    jobs = [
        table.optimize,
        table.verify,
        lambda: table.compact(purge=True),
        lambda: table.cleanup(timedelta(seconds=20)),
    ]
    while True:
        with contextlib.suppress(pilum.Corrupt):
            table.refresh()
            random.choice(jobs)()
        time.sleep(random.random())


def images() -> list[bytes]:
    return [random.Random(number).randbytes(8192) for number in range(IMAGES)]


def ingest(path: str, appended: Any) -> None:
    table, originals = pilum.open(path), images()

    def numbers(thread: int) -> list[int]:
        return list(table.to_arrow(columns=["number"], filter=f"thread = {thread}")["number"].to_pylist())

    def append(thread: int) -> None:
        found = numbers(thread)
        assert found == list(range(len(found))), "an append is doubled or out of order"
        assert len(found) >= appended[thread], "an acknowledged append is lost"
        for number in range(len(found), len(found) + 20):
            table.append({"thread": [thread], "number": [number]})
            appended[thread] = number + 1

    with ThreadPoolExecutor(THREADS) as pool:
        while True:
            appends = pool.map(append, range(THREADS))
            table.update({"label": pilum.col("label") + 1}, "thread IS NULL AND number % 2 = 0")
            list(appends)
            found = table.to_arrow(filter="thread IS NULL", order_by="number")
            assert found["label"].to_pylist() == [found["label"][0].as_py(), 0] * (IMAGES // 2)
            assert found["image"].to_pylist() == originals
            table.cleanup(timedelta(seconds=20))
            time.sleep(0.2)


def meddle(folder: Path, theirs: list[Path]) -> None:
    theirs.append(folder / "files" / f"{random.getrandbits(128):032x}.{random.choice(['jpg', 'index'])}")
    theirs[-1].write_text("a user's own file")
    os.utime(theirs[-1], (0, 0))
    (folder / ".pilum-newest").write_bytes(random.randbytes(random.randrange(100)))
    for name in random.choices(list(folder.glob("files/*.pilum")), k=10):
        # As `cp` does it, but not to a file that is unfinished or has just gone.
        with contextlib.suppress(FileNotFoundError), name.open("r+b", 0) as file:
            if (backup := file.read()).endswith(b"PILUM\r\n") and len(backup) > 8:
                file.truncate(0)
                time.sleep(0.01)
                os.pwrite(file.fileno(), backup, 0)


def capped(faults: Any, job: Callable[..., None], *arguments: Any) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    multiprocessing.current_process().daemon = False
    try:
        job(*arguments)
    finally:
        # No job ends by itself, and a kill might come before the exit code does.
        faults.value += 1


def main(seconds: float) -> None:
    spawn = multiprocessing.get_context("spawn")
    acknowledged, checks = spawn.Array("q", WRITERS, lock=False), spawn.Value("q", 0, lock=False)
    faults = spawn.Value("q", 0, lock=False)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "table")
        table = pilum.write(
            pa.concat_tables(rows(n, np.array([COUNTER]), 0) for n in range(WRITERS)), path, unique="key"
        )
        for column, kind in [("step", "btree"), ("note", "full_text"), ("vector", "ivf_pq")]:
            table.create_index(column, kind)
        album = {
            "thread": pa.nulls(IMAGES, pa.int64()),
            "number": np.arange(IMAGES),
            "label": np.zeros(IMAGES, int),
            "image": images(),
        }
        pilum.write(album, os.path.join(folder, "album"))
        roles = [
            *((write, path, acknowledged, n) for n in range(WRITERS)),
            (read, path, checks),
            (tidy, path),
            (ingest, os.path.join(folder, "album"), spawn.Array("q", THREADS, lock=False)),
        ]

        def start(role: tuple[Any, ...]) -> Any:
            (process := spawn.Process(target=capped, args=(faults, *role), daemon=True)).start()
            return process

        def stop(process: Any) -> None:
            process.kill()
            process.join()
            assert not faults.value, "a process has failed"
            assert process.exitcode == -9, f"a process ended by itself, with code {process.exitcode}"

        # Inherited, so that a writer that is still starting is not ended by it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        processes, kills, deadline = [start(role) for role in roles], 0, time.monotonic() + seconds
        theirs: list[Path] = []
        while time.monotonic() < deadline:
            time.sleep(random.uniform(0, 3))
            os.kill(processes[random.randrange(WRITERS)].pid, signal.SIGINT)
            os.kill((paused := random.choice(processes)).pid, signal.SIGSTOP)
            time.sleep(random.uniform(0, 1))
            os.kill(paused.pid, signal.SIGCONT)
            meddle(Path(path), theirs)
            victim, kills = random.randrange(len(roles)), kills + 1
            stop(processes[victim])
            processes[victim] = start(roles[victim])
        for process in processes:
            stop(process)
        table.refresh()
        Model().check(table)
        table.verify(history=True)
        assert all(name.exists() for name in theirs), "a user's file was deleted"
        assert all(step_of(table, writer) >= acknowledged[writer] for writer in range(WRITERS))
        print(
            f"{table.version:,} versions, {checks.value:,} checks against the model, {kills} kills: no fault"
        )


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1200)
