"""Threads, forks, pickles, Ctrl-C, and work shared between processes."""

import functools
import multiprocessing
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import pilum


def run_python(source, *arguments, **options):
    return subprocess.run([sys.executable, "-c", source, *arguments], timeout=120, check=True, **options)


def test_importing_pilum_imports_no_other_library():
    run_python("import sys, pilum; assert not {'numpy', 'pyarrow', 'tqdm'} & set(sys.modules)")


def test_a_pickle_keeps_its_version_path_and_context(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pilum.write(scenes, "relative", context=pilum.Context(threads=1, memory=1 << 26))
    pickled = pickle.dumps(table)
    table.delete("id > 0")
    monkeypatch.chdir("/")
    again = pickle.loads(pickled)
    assert (again.version, again.to_arrow()) == (1, scenes)
    context = pickle.loads(pickle.dumps(pilum.Context(threads=1, memory=1 << 26)))
    assert (context.threads, context.memory) == (1, 1 << 26)
    with table.transaction() as tx, pytest.raises(pilum.InvalidInput, match="transaction"):
        pickle.dumps(tx)


def test_errors_pickle():
    assert isinstance(pickle.loads(pickle.dumps(pilum.Conflict("again"))), pilum.Conflict)


def test_forks_read_search_and_write_through_an_inherited_handle(table, scenes):
    table.create_index("embedding", "ivf_pq")
    table.create_index("note", "full_text")
    rows = np.random.default_rng(0).integers(0, len(scenes), 5000)
    queries = np.random.default_rng(0).random((40, 16), np.float32)

    def read():
        return [
            table.take(rows),
            table.to_arrow(),
            table.search("embedding", queries),
            table.search_text("note", "fog"),
        ]

    def work():
        assert read() == want
        table.append(scenes.slice(0, 1))

    def keep_reading():
        while not done.is_set():
            read()

    want, done = read(), threading.Event()
    # The forks then land at any point of a read.
    reader = threading.Thread(target=keep_reading)
    reader.start()
    workers = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for _ in range(4)]
    for worker in workers:
        worker.start()
    done.set()
    reader.join()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert read() == want
    assert len(pilum.open(table.path)) == len(scenes) + 4


def test_threads_share_a_handle(write):
    table = write({"id": [-1]})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: table.append({"id": [number]}), range(40)))
    assert sorted(table.to_arrow()["id"].to_pylist()) == list(range(-1, 40))


LONG_CALL = """
import os, signal, sys, threading, time
import numpy as np, pilum
table = pilum.write({"v": np.random.default_rng(0).random((1_000_000, 16), np.float32)}, sys.argv[1])
queries = np.ones((20_000, 16), np.float32)

def interrupt():
    # This thread runs only if the search has let go of the GIL.
    while not profile.counts["reranked"]:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

try:
    with table.profile() as profile:
        threading.Thread(target=interrupt).start()
        table.search("v", queries, k=1, columns=[])
except KeyboardInterrupt:
    assert profile.counts["reranked"] < len(table)
    assert len(table.search("v", queries[0], k=3)) == 3
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        print("stopped")
"""


def test_ctrl_c_stops_a_search_and_leaves_the_table_and_the_handler_as_they_were(tmp_path):
    restore = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    assert (
        run_python(LONG_CALL, tmp_path / "t", stdout=subprocess.PIPE, preexec_fn=restore).stdout
        == b"stopped\n"
    )


def test_a_handler_of_the_program_s_own_lets_a_write_finish(write):
    def batches():
        yield {"id": 0}
        yield pa.table({"id": [1]})
        signal.raise_signal(signal.SIGINT)
        yield pa.table({"id": [2]})

    heard = []
    previous = signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    try:
        assert len(write(batches())) == 3
    finally:
        signal.signal(signal.SIGINT, previous)
    assert heard == [True]


SLOW_WRITE = """
import sys, time
import pyarrow as pa, pilum
pilum.write((time.sleep(0.1) or pa.table({"id": [number]}) for number in range(20)), sys.argv[1])
"""


def test_long_work_shows_a_bar_on_a_terminal_alone(tmp_path):
    assert run_python(SLOW_WRITE, tmp_path / "piped", stderr=subprocess.PIPE).stderr == b""
    screen, terminal = pty.openpty()
    run_python(
        "import termios; termios.tcsetwinsize(2, (24, 80))" + SLOW_WRITE, tmp_path / "seen", stderr=terminal
    )
    os.write(terminal, b"end")
    assert b"it/s" in os.read(screen, 1 << 16)


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_scan_tasks_add_up_to_the_scan(table, pool):
    arguments = (["id", "note"], "device < 400")
    want, tasks = table.to_arrow(*arguments), pilum.distributed.scan_tasks(table, *arguments, most_rows=700)
    table.delete("id < 2000")
    assert len(tasks) >= 5
    assert pa.concat_tables(pool.map(pilum.distributed.ScanTask.to_arrow, tasks)) == want
    assert pa.concat_tables(task.scan().read_all() for task in tasks) == want


def test_indexes_are_built_and_searched_in_other_processes(table, pool):
    pilum.distributed.create_index(pool.map, table, "embedding", "ivf_pq", segment_rows=1000)
    pilum.distributed.create_index(pool.map, table, "note", "full_text", segment_rows=1000)
    assert [(index.segments, index.unindexed_rows) for index in table.indexes()] == [(3, 0), (3, 0)]
    vector, text = ("embedding", [0.5] * 16), ("note", "rain tunnel")
    for verb, arguments in [("search", vector), ("search_text", text), ("search_hybrid", (vector, text))]:
        options = {"k": 20, "filter": "device < 400"} | ({} if verb == "search_text" else {"recall": 1})
        shared = pilum.distributed.search(pool.map, table, verb, *arguments, **options)
        assert shared == getattr(table, verb)(*arguments, **options)


def numbers_from(start):
    return {"id": np.arange(start, start + 1000)}


def doubled(batch):
    return {"twice": pc.multiply(batch["id"], 2)}


def test_rows_and_columns_are_written_in_other_processes(tmp_path, pool):
    table = pilum.distributed.write(pool.map, numbers_from, [0, 1000, 2000], tmp_path / "t")
    pilum.distributed.add_columns(pool.map, table, doubled, reads="id")
    assert table.version == 2
    assert table.to_arrow() == pa.table({"id": np.arange(3000), "twice": np.arange(3000) * 2})
