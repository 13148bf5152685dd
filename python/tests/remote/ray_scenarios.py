"""Tests on a local Ray cluster. `test_ray.py` runs them in a network namespace."""

import datetime
import functools
import math
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import ray_cluster
import s3_server
from pages import run_page

import pilum
from pilum import _pilum
from pilum.text import fuzzy, phrase, prefix, words


@pytest.fixture(scope="module", autouse=True)
def logs():
    with ray_cluster.running(cpus=2) as logs:
        yield logs


@pytest.fixture(scope="module")
def ray(logs):
    """Imported late, as it reads its settings from the environment then."""
    import ray.data

    ray.data.DataContext.get_current().execution_options.preserve_order = True
    return ray


def collected(ray, dataset):
    return pa.concat_tables(block for block in ray.get(dataset.to_arrow_refs()) if block.num_columns)


def die_once(marker):
    """Kills this worker, unless one has died for `marker` already."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def then_die_once(marker, native, table, task):
    output = getattr(_pilum, native)(table._handle, task)
    die_once(marker)
    return output


def test_a_dataset_has_the_rows_of_one_version(ray, table, scenes):
    dataset = pilum.ray.read(table, override_num_blocks=3)
    chosen = pilum.ray.read(table.path, ["id", "note", "_rowid"], "device < 400")
    want = table.to_arrow(["note", "id"], "device < 400 AND id >= 100")
    table.delete("id >= 0")
    assert (dataset.count(), collected(ray, dataset)) == (len(scenes), scenes)
    chosen = chosen.filter(expr=ray.data.expressions.col("_rowid") >= 100)
    assert collected(ray, chosen.select_columns(["note", "id"])) == want
    assert chosen.count() == len(want)
    empty = pilum.ray.read(table)
    assert (empty.count(), empty.schema().names) == (0, scenes.column_names)


def test_pushed_filters_answer_as_ray_does(ray, write):
    from ray.data.block import BlockAccessor
    from ray.data.expressions import col, lit

    from pilum._ray_source import TableSource

    day = datetime.datetime(2024, 1, 2)
    rows = pa.table(
        {
            "id": range(6),
            "n": [3, 8, None, -1, 3, 2**53 + 1],
            "x": pa.array([0.1, math.nan, None, -0.0, 4.0, 0.0], pa.float32()),
            "s": ["a", "b", None, "", "é", "a"],
            "ok": [True, False, None, True, False, True],
            "at": [day, None, day.replace(day=1), day.replace(day=3), day, day],
        }
    )
    n, x, s = col("n"), col("x"), col("s")
    pushed = [n > 3, lit(3) >= n, n.is_in([3, 8]), n.not_in([3]), s == "a", s.is_null(), col("ok"), x > 0]
    pushed += [x <= 0.0, x != 4.0, col("at") < day, (n == 3) | (s == "b"), (n == 3) & (x < 1)]
    others = [x == 0.1, x == math.nan, x.is_in([0.0]), n.is_in([3, None]), n + 1 == 4, (n == 3) | (n * 2 > 9)]
    others += [s.str.len() == 1, n == col("id")]
    source = TableSource(write(rows), None, None)
    for number, plain in enumerate(pushed + others):
        for predicate in (plain, ~plain):
            (task,) = source.apply_predicate(predicate).apply_projection({"id": "id"}).get_read_tasks(1)
            assert pa.concat_tables(task()) == BlockAccessor.for_block(rows).filter(predicate).select(["id"])
            part = task.read_fn.args[0].to_arrow()
            assert part.num_columns <= 3
            assert number >= len(pushed) or predicate is not plain or len(part) < len(rows), plain


def test_ray_hands_its_filter_and_columns_to_the_scan(ray, table, scenes):
    """The vectors, which fill most of the file, are damaged half way, so reading them all would fail."""
    (file,) = Path(table.path).rglob("*.pilum")
    contents = bytearray(file.read_bytes())
    contents[len(contents) // 2] ^= 1
    file.unlink()
    file.write_bytes(contents)
    with pytest.raises(pilum.Corrupt):
        pilum.open(table.path).to_arrow()
    dataset = pilum.ray.read(table.path)
    assert collected(ray, dataset.select_columns(["id"])) == scenes.select(["id"])
    assert collected(ray, dataset.filter(expr=ray.data.expressions.col("id") < 10)) == scenes.slice(0, 10)


def test_a_dataset_is_written_in_order_as_one_version(ray, tmp_path, monkeypatch):
    def embedded(batch):
        return batch | {"vector": np.repeat(batch["id"][:, None], 4, axis=1).astype(np.float32)}

    monkeypatch.chdir(tmp_path)
    number = ray.data.expressions.col("id")
    dataset = ray.data.range(1000, override_num_blocks=5).filter(expr=(number < 200) | (number >= 400))
    table = pilum.ray.write(dataset.map_batches(embedded), "relative", unique="id")
    assert table.version == 1
    assert table.to_arrow() == pilum.write(embedded({"id": np.r_[:200, 400:1000]}), "local").to_arrow()
    with pytest.raises(pilum.Error, match="unique"):
        pilum.ray.write(ray.data.range(300).map_batches(embedded), "relative", "append")
    assert pilum.open("relative").version == 1
    nothing = pilum.ray.write(pilum.ray.read(table, filter="id < 0"), "relative", "overwrite")
    assert (nothing.version, len(nothing), nothing.schema) == (2, 0, table.schema)


def test_values_are_converted_as_in_a_local_write(ray, write, tmp_path):
    def columns(batch):
        ids = [int(id) for id in batch["id"]]
        return {
            "ragged": [np.full(id + 1, id, np.float32) for id in ids],
            "frames": [np.full((id + 1, 2), id, np.uint8) for id in ids],
            "image": np.ones((len(ids), 2, 3), np.uint8),
            "words": np.array([["a", f"é{id}"] for id in ids]),
            "late": [str(id) if id >= 4 else None for id in ids],
        }

    local = write(columns({"id": range(6)})).to_arrow()
    dataset = ray.data.range(6, override_num_blocks=3).map_batches(columns, batch_size=2)
    assert pilum.ray.write(dataset, tmp_path / "blocks").to_arrow() == local
    assert pilum.ray.write(dataset, tmp_path / "blocks", "append").to_arrow().slice(6) == local
    frames = dataset.map_batches(lambda frame: frame, batch_format="pandas", batch_size=2)
    assert pilum.ray.write(frames, tmp_path / "frames").to_arrow().to_pylist() == local.to_pylist()


def test_a_failed_task_commits_nothing(ray, table):
    def failing(batch):
        raise ValueError("bad batch")

    with pytest.raises(ValueError, match="bad batch"):
        pilum.ray.add_columns(table, failing)
    assert pilum.open(table.path).version == 1


def test_workers_killed_after_writing_lose_and_double_nothing(ray, tmp_path, monkeypatch):
    from pilum import _ray_sink

    markers = {name: tmp_path / name for name in ("write", "columns", "index")}

    class DyingSink(_ray_sink.TableSink):
        def write(self, blocks, ctx):
            staged = super().write(blocks, ctx)
            die_once(markers["write"])
            return staged

    def doubled(batch):
        if batch["id"][0].as_py() > 0:
            die_once(markers["columns"])
        return {"twice": pc.multiply(batch["id"], 2)}

    monkeypatch.setattr(_ray_sink, "TableSink", DyingSink)
    dying_build = functools.partial(then_die_once, markers["index"], "run_index_task")
    monkeypatch.setattr(pilum.distributed, "_index_part", dying_build)
    table = pilum.ray.write(ray.data.range(3000, override_num_blocks=3), tmp_path / "t")
    pilum.ray.add_columns(table, doubled, reads="id", batch_size=400)
    pilum.ray.create_index(table, "twice", "btree", segment_rows=1000)

    assert all(marker.exists() for marker in markers.values())
    assert table.version == 3
    assert table.to_arrow() == pa.table({"id": np.arange(3000), "twice": np.arange(3000) * 2})
    assert [(index.segments, index.indexed_rows) for index in table.indexes()] == [(3, 3000)]
    assert table.get(np.arange(3000) * 2, "twice", "id")["id"].to_pylist() == list(range(3000))
    assert table.cleanup(datetime.timedelta(0)).files >= 2
    table.verify()


@pytest.fixture
def indexed(ray, table, scenes):
    """With deleted rows, and rows that no segment covers."""
    pilum.ray.create_index(table, "embedding", "ivf_pq", segment_rows=750)
    pilum.ray.create_index(table, "note", "full_text", segment_rows=750)
    table.append(scenes.slice(0, 100))
    table.delete("device < 50")
    return table


QUERIES = np.random.default_rng(1).random((30, 16), np.float32)


def searches(table):
    return [
        table.search("embedding", QUERIES, k=20, recall=1, filter="vehicle = 'van'"),
        table.search("embedding", QUERIES[0], k=5000),
        table.search_text("note", "rain tunnel", k=50, columns=["id"]),
        table.search_hybrid(("embedding", QUERIES[0]), ("note", "fog"), recall=1),
    ]


def test_searches_equal_those_of_one_process(ray, indexed):
    def pairs(found):
        return {*zip(found["_query"].to_pylist(), found["_rowid"].to_pylist(), strict=True)}

    with pilum.ray.Searcher(indexed, actors=2) as searcher:
        assert searches(searcher) == searches(indexed)
        for filter in (None, "device < 400"):
            options = {"k": 20, "filter": filter, "columns": "_rowid"}
            truth = pairs(indexed.search("embedding", QUERIES, recall=1, **options))
            assert len(pairs(searcher.search("embedding", QUERIES, **options)) & truth) >= 0.95 * len(truth)
        with pytest.raises(pilum.InvalidInput, match="16"):
            searcher.search("embedding", [1.0])

        before = searches(indexed)
        indexed.delete("vehicle = 'van' AND id < 1500")
        assert searches(searcher) == before
        searcher.refresh()
        assert searches(searcher) == searches(indexed) != before

        process = ray.get(searcher.actors[0].__ray_call__.remote(lambda _: os.getpid()))
        # Stopped first, so that it dies with a task outstanding.
        os.kill(process, signal.SIGSTOP)
        threading.Timer(0.5, os.kill, (process, signal.SIGKILL)).start()
        assert searches(searcher) == searches(indexed)
        assert ray.get(searcher.actors[0].__ray_call__.remote(lambda _: os.getpid())) != process
    with pytest.raises(pilum.InvalidInput, match="closed"):
        searcher.search_text("note", "fog")


def test_pages_groups_and_text_queries_equal_those_of_one_process(ray, indexed):
    query = (phrase("rain fog", slop=1) | prefix("tun").boost(2) | fuzzy("bridgge")) & ~words("night")
    vector, grouped = ("embedding", QUERIES[0]), {"group_by": "device", "group_size": 2}

    def found(table):
        return [
            table.search(*vector, offset=25, recall=1),
            table.search("embedding", QUERIES[:3], offset=4, recall=1, **grouped),
            table.search(*vector, recall=1, filter=pilum.col("note").matches(query)),
            table.search_text("note", query, offset=30, highlight=True),
            table.search_text("note", query, filter="vehicle = 'van'", **grouped),
            table.search_hybrid(vector, [("note", query), ("note", "fog")], offset=70, recall=1),
            table.search_hybrid(vector, ("note", query), recall=1, **grouped),
        ]

    with pilum.ray.Searcher(indexed, actors=2) as searcher:
        assert found(searcher) == found(indexed)
        assert all(len(hits) >= 10 for hits in found(indexed))
        pages = [
            searcher.search(*vector, 7, offset=at, recall=0.5, columns="_rowid") for at in range(0, 70, 7)
        ]
        assert len(set(pa.concat_tables(pages)["_rowid"].to_pylist())) == 70


def test_hashes_and_multivectors_are_indexed_and_searched_on_the_cluster(ray, write):
    rng = np.random.default_rng(2)
    centres = rng.normal(size=(30, 32))
    vectors = (centres[rng.integers(0, 30, 12_000)] + rng.normal(size=(12_000, 32)) / 2).astype("f4")
    hashes, passages = np.packbits(vectors[:4000] > 0, axis=1), np.split(vectors, 4000)
    table = write({"id": range(3950), "hash": hashes[50:], "tokens": passages[50:]})
    pilum.ray.create_index(table, "hash", "ivf_pq", metric="hamming", segment_rows=2000)
    pilum.ray.create_index(table, "tokens", "ivf_pq", metric="cosine", segment_rows=2000)
    table.append({"id": range(3950, 3980), "hash": hashes[20:50], "tokens": passages[20:50]})
    table.delete("id % 10 = 0")
    with pilum.ray.Searcher(table, actors=2) as searcher:
        for sought in [("hash", hashes[:20]), ("tokens", passages[:20])]:
            truth = table.search(*sought, recall=1, columns="id")
            assert searcher.search(*sought, recall=1, columns="id") == truth
            found, true = (
                hits["_distance"].to_numpy().reshape(20, 10) for hits in (searcher.search(*sought), truth)
            )
            assert (found >= true).all() and (found <= true[:, -1:]).mean() >= 0.95


def test_an_actor_refuses_a_table_that_took_its_table_s_place(ray, tmp_path):
    catalog = pilum.Catalog(tmp_path)
    old = catalog.create("t", {"note": ["old"]})
    assert len(old.search_text("note", "old")) == 1
    catalog.drop("t")
    catalog.create("t", {"note": ["new"]})
    with pilum.ray.Searcher(old) as searcher, pytest.raises(pilum.InvalidInput, match="another table"):
        searcher.search_text("note", "new", columns=[])


def test_on_s3_each_segment_stays_in_one_actor_s_cache(ray, logs, url, proxy, scenes):
    options = {"storage_options": proxy.options, "context": pilum.Context()}
    table = pilum.ray.write(ray.data.from_arrow(scenes), url, **options)
    assert pilum.ray.read(table, filter="id < 10").count() == 10
    pilum.ray.create_index(table, "embedding", "ivf_pq", segment_rows=1000)

    def search():
        with proxy.applying() as requests:
            searcher.search("embedding", QUERIES, k=100, columns=[])
        return [request.path for request in requests if "/files/" in request.path]

    with pilum.ray.Searcher(table, actors=2) as searcher:
        assert search()
        assert search() == []
        searcher.set_metadata({"next": "version"})
        assert search() == []
    written = b"".join(log.read_bytes() for log in logs.rglob("*") if log.is_file())
    assert written and s3_server.SECRET.encode() not in written


def test_the_manual_s_page_runs(ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("ray.md")


def test_a_write_that_is_run_again_under_checkpoints_has_every_row(ray, tmp_path):
    from ray.data.checkpoint import CheckpointConfig

    pilum.write({"id": np.arange(400)}, tmp_path / "source")
    broken = tmp_path / "broken"

    def check(rows):
        assert rows["id"].max() < 300 or not broken.exists()
        return rows

    def write():
        dataset = pilum.ray.read(tmp_path / "source", override_num_blocks=4).map_batches(
            check, batch_size=100
        )
        return pilum.ray.write(dataset, tmp_path / "copy")

    context = ray.data.DataContext.get_current()
    context.checkpoint_config = CheckpointConfig(
        id_column="id", checkpoint_path=str(tmp_path / "checkpoints")
    )
    try:
        broken.touch()
        with pytest.raises(Exception, match="AssertionError"):
            write()
        broken.unlink()
        assert write().to_arrow()["id"].to_pylist() == list(range(400))
    finally:
        context.checkpoint_config = None


def test_tasks_get_a_tables_keys_and_rays_own_pickles_do_not(ray, table):
    table = pilum.open(table.path, storage_options={"secret_access_key": "hush"})
    assert b"hush" not in ray.cloudpickle.dumps(table)
    given = ray.remote(lambda table: dict(table._access.storage_options)).remote(table)
    captured = ray.remote(lambda: dict(table._access.storage_options)).remote()
    assert ray.get([given, captured]) == [{"secret_access_key": "hush"}] * 2


def test_a_branch_is_read_written_indexed_and_searched_apart_from_the_main_one(ray, table, scenes):
    branch = table.branch("trial")
    branch.delete("id >= 1000")
    assert collected(ray, pilum.ray.read(branch)) == scenes.slice(0, 1000)
    branch = pilum.ray.write(ray.data.from_arrow(scenes.slice(2500)), table.path, "append", branch="trial")
    pilum.ray.add_columns(branch, lambda rows: {"twice": pc.multiply(rows["id"], 2)}, reads="id")
    pilum.ray.create_index(branch, "note", "full_text", segment_rows=750)
    assert branch.count("twice = 2 * id") == len(branch) == 1500
    with pilum.ray.Searcher(branch, actors=1) as searcher:
        assert searcher.search_text("note", "fog") == branch.search_text("note", "fog")
    main = pilum.open(table.path)
    assert (main.to_arrow(), main.indexes()) == (scenes, [])
