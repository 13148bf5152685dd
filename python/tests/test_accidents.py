"""Accidents: signals, exits, forks, wrong clocks, limits and odd file systems."""

import contextlib
import logging
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import pilum

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def run(source, *arguments, **options):
    """Runs a program that has `table` open at its first argument, and returns what it prints."""
    start = "import os, signal, sys, threading, time, numpy as np, pyarrow as pa, pilum\n"
    program = f"{start}table = pilum.open(sys.argv[1])\n{textwrap.dedent(source)}"
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


@contextlib.contextmanager
def mounted(folder, *command):
    folder.mkdir()
    if not shutil.which(command[0]) or subprocess.run([*command, folder], capture_output=True).returncode:
        pytest.skip(f"{command[0]} cannot mount here")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_ctrl_c_at_any_moment_changes_nothing_or_names_the_version(write):
    table = write({"id": np.arange(3000)})
    table.create_index("id", "btree")
    source = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    outcomes = set()
    def add_one_after(upset):
        table.add_columns(lambda rows: upset() or {"id": rows["id"].to_numpy() + 1}, replace=True)
    for moment in ["during", "after"] * 3:
        before = table.version
        if moment == "during":
            upset = lambda: signal.raise_signal(signal.SIGINT)
        else:
            # A lost race is logged, and the log is handed over between the commit and the return.
            rival = pilum.open(table.path)
            before += 1
            first = iter([lambda: rival.set_metadata({"round": str(before)})])
            upset = lambda: next(first, int)()
        try:
            add_one_after(upset)
        except KeyboardInterrupt as error:
            named = getattr(error, "committed_version", None)
            assert pilum.open(table.path).version == table.version == (named or before)
            assert named is None or f"version {named}" in str(error)
            outcomes.add((moment, named is not None))
    print(sorted(outcomes), table.take([0])["id"][0], table.indexes()[0].unindexed_rows)
    """
    interrupt_on_log = """
    import logging
    logging.getLogger("pilum").setLevel(logging.DEBUG)
    logging.getLogger("pilum").addFilter(lambda _: signal.raise_signal(signal.SIGINT))
    """
    assert run(interrupt_on_log + source, table.path) == "[('after', True), ('during', False)] 3 0"


def test_no_interrupt_hides_a_commit(write):
    source = """
    def interrupt(*_):
        raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, interrupt)
    row, known = pa.table({"id": [1]}), 1
    began = time.monotonic()
    known += table.append(row)
    longest = 2 * min(0.02, time.monotonic() - began)
    for delay in np.random.default_rng(0).uniform(1e-5, longest, 200):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            table.append(row)
            known += 1
            time.sleep(1)
        except KeyboardInterrupt as error:
            known += hasattr(error, "committed_version")
    print(known - len(pilum.open(table.path)))
    """
    assert run(source, write({"id": [0]}).path) == "0"


@pytest.mark.parametrize(
    "work",
    [
        "table.append(time.sleep(0.001) or pa.table({'id': [1]}) for _ in iter(int, 1))",
        "table.add_columns(lambda rows: time.sleep(0.001) or {'more': rows['id']}, batch_size=1)",
        "[table.take([0]).num_rows for _ in iter(int, 1)]",
    ],
)
def test_a_program_exits_cleanly_while_a_daemon_thread_is_in_a_call(write, work):
    table = write({"id": np.arange(100_000)})
    source = f"""
    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)
    table.append({{"id": [1]}})
    table.take([0])
    held_up = Slow()
    for _ in range(3):
        threading.Thread(target=lambda: {work}, daemon=True).start()
    time.sleep(0.3)
    """
    run(source, table.path)


def test_a_forked_child_gets_an_error_from_its_parents_scan_and_transaction(write):
    table = write({"id": np.arange(2_000_000)})
    source = """
    scan = table.scan()
    rows = len(scan.read_next_batch())
    with table.transaction() as tx:
        tx.append({"id": [-1]})
        if not (child := os.fork()):
            signal.alarm(30)
            for call in [scan.read_all, lambda: tx.delete("id < 0")]:
                try:
                    call()
                except pilum.InvalidInput as error:
                    print("fork" in str(error), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    print(rows + len(scan.read_all()), table.count("id < 0"))
    """
    assert run(source, table.path).split() == ["True", "True", "2000000", "1"]


def test_input_that_changes_its_own_transaction_comes_after_that_change(write):
    table = write({"id": [0]})
    with table.transaction() as tx:

        def rows():
            yield from ({"id": key} for key in range(1, 20_000))
            tx.delete("id = 0")

        tx.append(rows())
    assert (len(table), table.count("id = 0")) == (19_999, 0)


def test_a_transaction_counts_the_metadata_that_it_read_and_not_that_which_an_append_uses(write):
    table = write({"id": [0]})
    rival = pilum.open(table.path)
    with table.transaction() as tx:
        tx.append({"id": [1]})
        rival.set_metadata({"offset": "1"})
    with pytest.raises(pilum.Conflict, match="metadata"), table.transaction() as tx:
        tx.append({"id": [int(tx.schema.metadata[b"offset"]) + 1]})
        rival.set_metadata({"offset": "2"})
    assert len(pilum.open(table.path)) == 2


def test_a_writer_that_is_killed_during_its_turn_holds_nobody_up_for_good(write):
    table = write({"id": [0]})
    source = """
    rival, turn = pilum.open(table.path), f"{table.path}/.pilum-turn"
    def compute(rows):
        if os.path.exists(turn):
            os._exit(0)
        rival.append({"id": [1]})
        return {"more": rows["id"]}
    table.add_columns(compute)
    sys.exit("it never asked for a turn")
    """
    run(source, table.path)
    turn = Path(table.path, ".pilum-turn")
    assert turn.exists()
    table.append({"id": [2]})
    assert not turn.exists()


CLOCK = """
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += atol(getenv("SHIFT"));
    return result;
}
"""


@linux
@pytest.mark.parametrize("days", [365, -365])
def test_one_wrong_clock_misdates_only_its_own_commit(write, tmp_path, days):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "clock.so", "-"], input=CLOCK.encode(), check=True
    )

    def shifted(days, source):
        return run(
            source,
            table.path,
            env=os.environ | {"LD_PRELOAD": str(tmp_path / "clock.so"), "SHIFT": str(days * 86400)},
        )

    table = write({"id": [1]})
    table.append({"id": [2]})
    shifted(days, "table.append({'id': [3]})")
    moments = [datetime.now(UTC)]
    assert pilum.open(table.path, moments[0]).version == 3
    for key in range(4, 8):
        table.append({"id": [key]})
        moments.append(datetime.now(UTC))
    assert [pilum.open(table.path, moment).version for moment in moments] == [3, 4, 5, 6, 7]
    assert pilum.open(table.path, table.versions()[0].time).version == 1
    assert table.cleanup().versions == 0
    assert shifted(60, "print(table.cleanup().versions)") == "6"


@linux
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "VmSize:"), ("RLIMIT_DATA", "VmData:")])
def test_work_under_a_memory_limit_ends_in_a_result_or_an_error(write, limit, usage):
    rng = np.random.default_rng(0)
    table = write({"id": np.arange(1_500_000), "x": rng.random(1_500_000)})
    source = f"""
    import resource
    table.take([0])
    used = int(open("/proc/self/status").read().split("{usage}")[1].split()[0])
    resource.setrlimit(resource.{limit}, ((used << 10) + (60 << 20), -1))
    for call in [table.to_arrow, lambda: table.sort("x"), lambda: table.create_index("x", "btree")]:
        try:
            call()
        except (MemoryError, pilum.Io):
            pass
    """
    run(source, table.path)
    assert pilum.open(table.path).verify().files > 0


@linux
def test_uneven_rows_are_changed_within_the_budget(write):
    rng = np.random.default_rng(0)
    small = pa.table(
        {"id": np.arange(50_000), "group": np.zeros(50_000, int), "bytes": pa.repeat(b"x", 50_000)}
    )
    large = (
        pa.table({"id": [50_000 + key], "group": [1], "bytes": [rng.bytes(1 << 19)]}) for key in range(800)
    )
    table = write(batch for part in [[small], large] for batch in part)
    source = """
    table = pilum.open(table.path, context=pilum.Context(memory=32 << 20, cache=1 << 20))
    anonymous = lambda: int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) >> 10
    one = {"group": [1], "more": [np.random.default_rng(0).bytes(1 << 19)]}
    joined = pa.table({"group": np.arange(1, 9000), "more": one["more"] + [b"x"] * 8998})
    table.take([0])
    peak = start = anonymous()
    def watch():
        global peak
        while True:
            peak = max(peak, anonymous())
            time.sleep(0.002)
    threading.Thread(target=watch, daemon=True).start()
    table.upsert({"id": np.arange(len(table)), "group": np.arange(len(table)) // 50_000}, on="id")
    table.sort("id")
    table.upsert({"group": [1], "bytes": one["more"]}, on="group")
    table.add_columns(joined, on="group")
    print(peak - start)
    """
    assert int(run(source, table.path)) < 250, "the large values take 400 MiB"


@linux
@pytest.mark.parametrize("has_reserve", [True, False])
def test_a_cleanup_frees_a_full_disk(tmp_path, has_reserve):
    rng = np.random.default_rng(0)
    with mounted(tmp_path / "small", "mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs") as folder:
        table = pilum.write({"x": rng.random(10)}, folder / "table")
        table.tag("first")
        with pytest.raises(pilum.Io, match="space"):
            while True:
                table.update({"x": rng.random()})
        if not has_reserve:
            (folder / "table/.pilum-newest").unlink()
        with pytest.raises(OSError, match="space"), open(folder / "filler", "wb", 0) as filler:
            while True:
                filler.write(bytes(512))
        rows, planned = table.to_arrow(), table.cleanup(timedelta(0), dry_run=True)
        assert table.cleanup(timedelta(0)).files == planned.files > 200
        assert shutil.disk_usage(folder).free > 1_500_000
        assert pilum.open(table.path).to_arrow() == rows
        assert table.verify(history=True).versions == 3


@linux
def test_clients_that_cache_not_found_see_each_others_commits(tmp_path):
    (tmp_path / "server").mkdir()
    bindfs = ("bindfs", "-o", "negative_timeout=60,entry_timeout=60,attr_timeout=60", tmp_path / "server")
    with mounted(tmp_path / "one", *bindfs) as one, mounted(tmp_path / "two", *bindfs) as two:
        assert not pilum.exists(two / "table")
        writer = pilum.write({"id": [0]}, one / "table")
        for key in range(1, 4):
            reader = pilum.open(two / "table")
            writer.append({"id": [key]})
            assert pilum.open(two / "table").version == writer.version
            assert reader.delete(f"id = {key}") == 1
            writer.cleanup(timedelta(0))
        assert pilum.open(two / "table").to_arrow()["id"].to_pylist() == [0]


def test_a_reader_outlives_a_truncated_file_under_faulthandler_too(write):
    table = write({"x": np.random.default_rng(0).random(500_000)})
    source = """
    import faulthandler, glob
    table.take([0])
    faulthandler.enable()
    time.sleep(0.01)
    os.truncate(glob.glob(f"{table.path}/files/*")[0], 0)
    try:
        table.to_arrow()
    except pilum.Corrupt as error:
        print("backup" in str(error))
    """
    assert run(source, table.path) == "True"


def options_of(table):
    return table._access.storage_options


def test_a_pickle_holds_no_secret_but_workers_get_theirs(write):
    options = {
        "aws_secret_access_key": "hush-1",
        "session_token": "hush-2",
        "proxy_url": "http://me:hush-3@proxy",
        "region": "here",
    }
    table = pilum.open(write({"id": [1]}).path, storage_options=options)
    catalog = pilum.Catalog(
        "http://127.0.0.1:9", headers={"Authorization": "hush-4"}, storage_options=options
    )
    assert b"hush" not in pickle.dumps([table, catalog, pilum.distributed.scan_tasks(table)])
    assert options_of(pickle.loads(pickle.dumps(table))) == options
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(options_of, table).result() == options
        assert options_of(pool.submit(pickle.loads, pickle.dumps(table)).result()) == {"region": "here"}


def test_a_pickle_is_of_one_table_and_can_still_change_it(write):
    table = write({"id": [1]})
    latest, old = pickle.dumps(table), pickle.dumps(table.checkout(1))
    table.append({"id": [2]})
    assert pickle.loads(latest).append({"id": [3]}) == 1
    with pytest.raises(pilum.InvalidInput, match="refresh"):
        pickle.loads(old).delete("id = 1")
    shutil.rmtree(table.path)
    pilum.write({"id": [7]}, table.path)
    with pytest.raises(pilum.Conflict, match="another"):
        pickle.loads(latest)


def test_the_deepest_type_that_is_accepted_can_be_read(write):
    values = pa.array([1])
    for _ in range(62):
        values = pa.StructArray.from_arrays([values], ["inner"])
    table = write(pa.table({"deep": values}))
    assert table.to_arrow()["deep"].chunk(0) == values == table.take([0])["deep"].chunk(0)
    with pytest.raises(pilum.InvalidInput, match="64"):
        table.add_columns([pa.field("deeper", pa.list_(values.type))])


def test_failed_upkeep_and_a_repair_are_logged_and_reported(write, caplog, command):
    table = write({"id": [0]})
    [first] = Path(table.path, "files").iterdir()
    first.unlink()
    with caplog.at_level(logging.WARNING, "pilum"):
        for key in range(1, 10):
            table.append({"id": [key]})
        assert first.name in caplog.text
        assert first.name in table.upkeep_failure
        assert first.name in command("info", table.path)

        assert pilum.repair(table.path, dry_run=True).repaired.lost_rows == 1
        assert "1 of the 1 row" in command("repair", table.path, "--dry-run")
        assert "lose 1 row" in command("repair", table.path, code=7)
        caplog.clear()
        repaired = pilum.repair(table.path, lose_rows=True)
    assert (len(repaired), repaired.upkeep_failure) == (9, None)
    assert repaired.repaired.steps[0] in caplog.text


@pytest.fixture
def without_links(tmp_path):
    """The environment of a process in which hard links fail, as they do on SMB and mounted buckets."""
    (source := tmp_path / "links.c").write_text(
        "#include <errno.h>\nint linkat() { errno = ENOTSUP; return -1; }\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "links.so"], check=True)
    return os.environ | {"LD_PRELOAD": str(tmp_path / "links.so")}


@linux
def test_without_hard_links_a_rename_commits_and_never_replaces(write, without_links):
    table = write({"id": [0]})
    source = """
    def add():
        for _ in range(10):
            with pilum.open(table.path).transaction() as changes:
                changes.append({"id": [1]})

    threads = [threading.Thread(target=add) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    run(source, table.path, env=without_links)
    assert len(pilum.open(table.path).to_arrow()) == 31


@linux
def test_a_file_system_that_cannot_commit_is_refused_before_the_rows_are_read(write, without_links, tmp_path):
    table = write({"id": [0]})
    source = """
    given = []
    batch = pa.record_batch({"id": np.random.randint(0, 1 << 60, 1 << 20)})
    batches = (given.append(n) or batch for n in range(200))
    try:
        table.append(batches)
    except pilum.Unsupported as error:
        print(len(given) < 200, error)
    """
    with mounted(tmp_path / "mount", "bindfs", table.path) as mount:
        assert run(source, mount, env=without_links).startswith("True")
    assert len(list(Path(table.path, "files").iterdir())) == 1
