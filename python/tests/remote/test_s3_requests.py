"""What a read costs on a store: round trips in sequence, and what the caches save."""

import numpy as np
import pyarrow as pa
import pytest
import s3_server
from s3_proxy import delayed, round_trips

import pilum

ROWS = 120_000


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    wide = [rng.bytes(size) for size in rng.integers(300, 600, 1000)]
    return pa.table(
        {
            "number": rng.integers(0, 1 << 40, ROWS),
            "uri": [f"s3://fleet/clips/{number:x}.mp4" for number in rng.integers(0, 1 << 40, ROWS)],
            "nested": pa.ListArray.from_arrays(
                np.arange(ROWS + 1) * 2, pa.StructArray.from_arrays([rng.random(ROWS * 2)], ["x"])
            ),
            "vector": pa.FixedSizeListArray.from_arrays(rng.integers(0, 1 << 62, ROWS * 32), 32),
            "wide": [wide[row % 1000] + row.to_bytes(4) for row in range(ROWS)],
            "blob": [wide[row % 1000] * 10 if row % 100 == 0 else None for row in range(ROWS)],
        }
    )


@pytest.fixture(scope="module")
def stored(server, data):
    return pilum.write(data, f"s3://{s3_server.BUCKET}/one-file", blobs="blob").path


def cost(proxy, call):
    """The round trips of `call`. The delay is long enough for requests that leave together to overlap."""
    with proxy.applying(delayed(0.2)) as requests:
        call()
    return round_trips(requests)


def test_opening_takes_three_round_trips_at_most(proxy, url):
    # Enough metadata to spill from the root into parts.
    table = pilum.write({f"column {number}": [0] for number in range(300)}, url)
    for number in range(3):
        table.set_metadata({str(number): "x" * (40_000 >> 2 * number)}, f"column {number}")
    assert (
        2 <= cost(proxy, lambda: pilum.open(url, storage_options=proxy.options, context=pilum.Context())) <= 3
    )


@pytest.mark.parametrize(
    ("columns", "extra"),
    [(["number", "uri", "nested", "vector"], 0), (["wide"], 1), (["blob"], 1)],
    ids=["narrow or fixed", "wide", "blob"],
)
def test_a_first_take_is_three_round_trips_and_later_ones_are_one(proxy, stored, data, columns, extra):
    table = pilum.open(stored, storage_options=proxy.options, context=pilum.Context())

    def take(rows):
        assert table.take(rows, columns).to_pylist() == data.select(columns).take(rows).to_pylist()

    assert 1 <= cost(proxy, lambda: take([100, 61_000, 90_000])) <= 3 + extra
    # From pages whose headers have not been needed yet, too.
    assert 1 <= cost(proxy, lambda: take([20_000, 45_000, 110_000])) <= 1 + extra
    assert cost(proxy, lambda: take([45_000, 100])) == 0


def test_a_take_reads_all_its_files_at_once(proxy, url, data):
    shards = [data.slice(start, 5000).select(["number", "vector"]) for start in range(0, 20_000, 5000)]
    table = pilum.distributed.write(map, lambda shard: shard, shards, url)
    table.add_columns(lambda rows: {"again": rows["vector"]}, reads="vector")
    table.delete(pilum.col("_rowid").isin([1, 5001, 10_001, 15_001]))
    table = pilum.open(url, storage_options=proxy.options, context=pilum.Context())
    assert cost(proxy, lambda: table.take([10, 6000, 11_000, 16_000])) <= 3


def test_a_scan_makes_about_one_request_for_each_column(proxy, stored, data):
    table = pilum.open(stored, storage_options=proxy.options, context=pilum.Context())
    with proxy.applying() as requests:
        assert table.to_arrow(["number", "uri"]) == data.select(["number", "uri"])
    assert len(requests) <= 6


def test_a_first_search_reads_its_segments_and_fragments_at_once(proxy, url):
    rng = np.random.default_rng(0)
    shards = [{"note": ["fog"] * 100} for _ in range(12)]
    table = pilum.distributed.write(map, lambda shard: shard, shards, url)
    table.create_index("note", "full_text", segment_rows=100)
    table.add_columns(lambda rows: {"short": rng.random((len(rows), 8), np.float32)})
    table.create_index("short", "ivf_pq", segment_rows=100)

    def cold():
        return pilum.open(url, storage_options=proxy.options, context=pilum.Context())

    by_vector, by_text = cold(), cold()
    assert cost(proxy, lambda: by_vector.search("short", [0.5] * 8, k=50, probes=4)) <= 4
    assert cost(proxy, lambda: by_text.search_text("note", "fog", k=1200)) <= 3


def test_the_memory_cache_keeps_to_its_size(proxy, stored, data):
    for size, is_read_again in [(64 << 20, False), (256 << 10, True)]:
        context = pilum.Context(cache=size)
        pilum.open(stored, storage_options=proxy.options, context=context).to_arrow("number")
        table = pilum.open(stored, storage_options=proxy.options, context=context)
        with table.profile() as profile, proxy.applying() as requests:
            assert table.to_arrow("number") == data.select(["number"])
        assert bool(requests) == is_read_again
        assert is_read_again or profile.counts["cache_hits"] > 0
        assert 0 < context.cache_stats()["bytes"] <= size


def test_the_disk_cache_outlasts_its_context_and_its_own_damage(proxy, stored, data, tmp_path):
    def read(size=32 << 20):
        context = pilum.Context(disk_cache=(tmp_path, size))
        table = pilum.open(stored, storage_options=proxy.options, context=context)
        with table.profile() as profile, proxy.applying() as requests:
            assert table.to_arrow(["number", "uri"]) == data.select(["number", "uri"])
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= size
        return bool(requests), *(profile.counts.get(f"disk_cache_{end}", 0) > 0 for end in ("hits", "misses"))

    assert read()[::2] == (True, True)
    assert read() == (False, True, False)
    (file,) = tmp_path.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    contents = np.memmap(file, np.uint8)
    contents[1000::5000] ^= 1
    contents.flush()
    assert read()[::2] == (True, True)
    assert read() == (False, True, False)
    assert read(size=300_000)[0]
