"""Tables on an object store. The local tests of reads, searches and changes run here again."""

import inspect
import io
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import pilum
import test_branches
import test_changing
import test_reading

# All but those that look at local files.
globals().update(
    (name, test)
    for module in (test_changing, test_reading)
    for name, test in vars(module).items()
    if name.startswith("test_") and "tmp_path" not in inspect.signature(test).parameters
)
jobs = test_changing.jobs


@pytest.fixture
def write(url):
    numbers = itertools.count()
    return lambda data, **options: pilum.write(data, f"{url}/{next(numbers)}", **options)


def test_branches_merge_and_are_backed_up(url):
    test_branches.try_an_experiment(f"{url}/table")


def test_searches_equal_those_on_a_disk_and_after_warming_read_no_index(server, proxy, url, scenes, tmp_path):
    def answers(table):
        yield table.search("embedding", scenes["embedding"][7], recall=1, filter="device < 500", columns="id")
        yield table.search("embedding", scenes["embedding"][7], k=1, columns="id")["id"]
        yield table.search_text("note", "rain tunnel", columns="id")
        yield table.count("device = 17")

    local = pilum.write(scenes, tmp_path / "local")
    remote = pilum.write(scenes, url)
    rows = server.keys(url)
    for table in (local, remote):
        for column, kind in [("embedding", "ivf_pq"), ("note", "full_text"), ("device", "btree")]:
            table.create_index(column, kind, segment_rows=1500)
    table = pilum.open(url, storage_options=proxy.options, context=pilum.Context())
    assert table.warm("note") == next(index.bytes for index in table.indexes() if index.kind == "full_text")
    assert table.warm() == sum(index.bytes for index in table.indexes())
    with proxy.applying() as requests:
        found = list(answers(table))
    assert found == list(answers(local))
    assert all(request.path.endswith(tuple(rows)) for request in requests)
    assert local.warm() == sum(index.bytes for index in local.indexes())
    with pytest.raises(pilum.NotFound, match="no index"):
        table.warm("id")


def test_a_catalog_lists_and_drops_and_a_purge_erases(server, url):
    catalog = pilum.Catalog(url)
    table = catalog.create("cats", {"name": ["Tom", "Kit"]})
    table.delete("name = 'Tom'")
    table.compact(purge=True)
    table.cleanup(timedelta(0))
    assert not any(b"Tom" in server.read(key) for key in server.keys(url))
    table.branch("kittens").append({"name": ["Kat"]})
    assert catalog.list() == ["cats"]
    catalog.drop("cats")
    assert (catalog.list(), server.keys(url)) == ([], set())


def test_odd_names_are_separate_tables_under_exactly_those_names(server, url):
    names = ["my data", "100%", "a%20b", "a b", "x#1", "café", "a+b", "q?x=1&y"]
    for name in names:
        table = pilum.write({"name": ["old"]}, f"{url}/{name}")
        pilum.write({"name": [name]}, table.path, mode="overwrite").cleanup(timedelta(0))
    assert {key.split("/")[1] for key in server.keys(url)} == set(names)
    assert [pilum.open(f"{url}/{name}").to_arrow()["name"][0].as_py() for name in names] == names


def test_a_cleanup_keeps_a_tagged_version_and_nothing_between(server, url):
    def data_files():
        return {key for key in server.keys(url) if key.endswith(".pilum")}

    pilum.write({"n": [0]}, url).tag("first")
    kept = data_files()
    for number in (1, 2):
        pilum.write({"n": [number]}, url, mode="overwrite")
    between = data_files() - kept
    pilum.write({"n": [3]}, url, mode="overwrite").cleanup(timedelta(0))
    assert len(between) == 2 and not between & data_files()
    assert [pilum.open(url, version).to_arrow()["n"][0].as_py() for version in ("first", None)] == [0, 3]


def test_a_writer_whose_version_was_cleaned_up_lands_last(url):
    slow, quick = pilum.write({"n": [1]}, url), pilum.open(url)
    quick.append({"n": [2]})
    quick.append({"n": [3]})
    quick.cleanup(timedelta(0))
    slow.append({"n": [4]})
    assert slow.version == quick.version + 1
    assert pilum.open(url).to_arrow()["n"].to_pylist() == [1, 2, 3, 4]


def test_a_table_is_copied_to_the_store_and_back(scenes, url, tmp_path):
    local = pilum.write(scenes, tmp_path / "local")
    local.create_index("note", "full_text")
    back = local.copy_to(url).copy_to(tmp_path / "back")
    assert back.to_arrow() == scenes
    assert back.search_text("note", "fog") == local.search_text("note", "fog")


def test_a_large_blob_goes_up_in_parts_and_is_read_in_part(proxy, url):
    film = np.random.default_rng(0).bytes(35 << 20)
    schema = pa.schema({"id": pa.int64(), "video": pa.large_binary()})
    table = pilum.write(schema, url, blobs="video", storage_options=proxy.options)
    with proxy.applying() as requests:
        table.append_blobs({"id": [1]}, "video", [io.BytesIO(film)])
    assert sum("partNumber=" in request.path or "blockid=" in request.path for request in requests) == 3
    with table.profile() as profile, table.open_blob("video", 0) as video:
        video.seek((16 << 20) - 500)
        assert video.read(1000) == film[(16 << 20) - 500 :][:1000]
    assert profile.counts["bytes"] < 2 << 20
    assert table.verify().bytes > len(film)


@pytest.mark.parametrize("damage", ["flipped", "halved", "emptied"])
def test_a_damaged_object_is_corrupt(server, url, scenes, damage):
    pilum.write(scenes, url)
    (key,) = (key for key in server.keys(url) if key.endswith(".pilum"))
    body = bytearray(server.read(key))
    body[len(body) // 2] ^= 1
    server.write(key, {"flipped": body, "halved": body[: len(body) // 2], "emptied": b"x"}[damage])
    for read in (pilum.Table.to_arrow, pilum.Table.verify):
        with pytest.raises(pilum.Corrupt, match=key):
            read(pilum.open(url, context=pilum.Context()))


def test_what_is_missing_or_misspelt_is_named(server, url):
    assert not pilum.exists(url)
    with pytest.raises(pilum.NotFound, match="no table"):
        pilum.open(url)
    with pytest.raises(pilum.NotFound, match=r"NoSuchBucket|ContainerNotFound"):
        pilum.open(f"{server.root}-missing/table")
    with pytest.raises(pilum.InvalidInput, match="endpiont"):
        pilum.open(url, storage_options=server.options | {"endpiont": "x"})
    for place in (url[:5], f"{url}/../other", f"{url}//twice"):
        with pytest.raises(pilum.InvalidInput):
            pilum.open(place)


def test_forks_read_and_write_through_an_inherited_handle(url, scenes):
    table = pilum.write(scenes, url)
    table.create_index("embedding", "ivf_pq")

    def read():
        return table.take([2999, 5, 1200]), table.search("embedding", [0.5] * 16), table.to_arrow()

    def work(number):
        assert read() == want
        assert len(table.copy_to(f"{url}-{number}")) == len(scenes)

    want = read()
    workers = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert read() == want


def race(url, writer, barrier):
    barrier.wait()
    table = pilum.write({"key": [f"first of {writer}"], "writer": [writer]}, url, mode="append")
    for step in range(2):
        table.append({"key": [f"{step} of {writer}"], "writer": [writer]})
    return table.upsert({"key": ["a", "b", "c"], "writer": [writer] * 3}).inserted


def test_racing_processes_lose_and_double_nothing(server, url):
    if not server.is_atomic:
        pytest.skip("races on S3 need SeaweedFS: put `weed` on the PATH")
    writers, spawn = range(3), multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(writers), spawn) as pool:
        barrier = manager.Barrier(len(writers))
        inserted = list(pool.map(race, itertools.repeat(url), writers, itertools.repeat(barrier)))
    table = pilum.open(url)
    appended = [f"{step} of {writer}" for step in ("first", 0, 1) for writer in writers]
    assert sorted(inserted) == [0, 0, 3]
    assert sorted(table.to_arrow()["key"].to_pylist()) == sorted([*appended, "a", "b", "c"])
    assert table.version == 4 * len(writers)
    table.verify(history=True)
