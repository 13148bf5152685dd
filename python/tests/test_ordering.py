"""Reads in order, and samples."""

import collections
import math
import random

import pyarrow as pa
import pytest

import pilum
from pilum import col, sql

ROWS = 30_000


@pytest.fixture(scope="module")
def rows():
    rng = random.Random(1)
    return [
        {
            "id": row,
            "f": rng.choice([None, math.nan, -math.inf, *[rng.uniform(-9, 9)] * 400]),
            "few": rng.choice([None, 1, 2, 3]),
            "url": f"https://example.com/a/b/{rng.randrange(5000)}",
            "rare": row if row % 5000 == 0 else None,
        }
        for row in range(ROWS)
    ]


def in_order(rows, keys):
    for name, direction in reversed(keys):
        present = [row for row in rows if row[name] is not None]
        present.sort(
            key=lambda row: math.inf if row[name] != row[name] else row[name],
            reverse=direction == "descending",
        )
        rows = present + [row for row in rows if row[name] is None]
    return [row["id"] for row in rows]


@pytest.mark.parametrize("indexed", [False, True])
def test_any_window_is_that_of_a_stable_sort(tmp_path, rows, indexed):
    table = pilum.write(rows[:20_000], tmp_path)
    for name in rows[0] if indexed else []:
        table.create_index(name, "btree", segment_rows=12_000)
    table.append(rows[20_000:])
    table.delete("id % 11 = 3 OR id > 29900")
    rng = random.Random(2)
    filters = {
        None: lambda row: True,
        "few = 2": lambda row: row["few"] == 2,
        "id % 999 = 0": lambda row: row["id"] % 999 == 0,
    }
    for _ in range(40):
        keys = [
            (name, rng.choice(["ascending", "descending"]))
            for name in rng.sample(list(rows[0]), rng.randint(1, 2))
        ]
        text, limit, offset = (
            rng.choice(list(filters)),
            rng.choice([0, 1, 10, 100, 5000, None]),
            rng.choice([0, 0, 25]),
        )
        passing = [row for row in rows if row["id"] % 11 != 3 and row["id"] <= 29_900 and filters[text](row)]
        found = table.to_arrow(["id"], text, limit, offset, order_by=keys)["id"].to_pylist()
        assert found == in_order(passing, keys)[offset:][:limit], (keys, text, limit, offset)


def test_the_top_rows_are_found_without_reading_the_rest(tmp_path):
    count = 400_000
    table = pilum.write(
        {"time": range(count), "score": [row * 7919 % count for row in range(count)]}, tmp_path
    )
    with table.profile() as profile:
        assert table.to_arrow(order_by=("time", "descending"), limit=2)["time"].to_pylist() == [
            count - 1,
            count - 2,
        ]
    assert profile.counts["rows_skipped"] > 0.95 * count
    table.create_index(-col("score"), "btree")
    with table.profile() as profile:
        assert table.to_arrow(order_by=-col("score"), limit=2)["score"].to_pylist() == [count - 1, count - 2]
    assert profile.counts["rows_read"] < 100


@pytest.mark.parametrize("direction", ["ascending", "descending"])
def test_the_top_rows_are_found_by_walking_a_btree(tmp_path, direction):
    count = 200_000
    table = pilum.write({"score": [row * 7919 % count for row in range(count)]}, tmp_path)
    table.delete(f"score < 5 OR score >= {count - 5}")

    def rows_read():
        with table.profile() as profile:
            top = table.to_arrow(order_by=("score", direction), limit=3, offset=1)["score"].to_pylist()
        assert top == ([6, 7, 8] if direction == "ascending" else [count - 7, count - 8, count - 9])
        return profile.counts["rows_read"] + profile.counts["rows_filtered"]

    # Every zone spans nearly all values, so statistics cannot help.
    assert rows_read() > 1000
    table.create_index("score", "btree")
    assert rows_read() < 100


def test_a_sort_beyond_the_budget_spills(tmp_path, rows):
    kinds = pa.array(["low", "high"] * (ROWS // 2), pa.dictionary(pa.int8(), pa.string(), ordered=True))
    data = pa.Table.from_pylist(rows).append_column("kind", kinds).append_column("pad", [["x" * 600] * ROWS])
    pilum.write(data, tmp_path)
    table = pilum.open(tmp_path, context=pilum.Context(memory=4 << 20))
    with table.profile() as profile:
        found = table.scan(order_by=["kind", (sql("lower(url)"), "descending")], batch_size=7000).read_all()
    assert "spill" in profile.phases
    expected = [in_order(rows[start::2], [("url", "descending")]) for start in (0, 1)]
    assert found["id"].to_pylist() == expected[0] + expected[1]
    assert found.schema == table.schema
    assert found["url"].to_pylist() == [rows[row]["url"] for row in found["id"].to_pylist()]


def test_a_sample_is_uniform_distinct_and_repeatable(tmp_path):
    table = pilum.write({"id": range(40)}, tmp_path)
    table.delete("id % 4 = 0")
    for filter, eligible in [(None, 30), ("id % 2 = 1", 20)]:
        samples = [table.sample(5, seed, filter)["id"].to_pylist() for seed in range(600)]
        assert all(len(set(sample)) == 5 for sample in samples)
        for drawn in [[row for sample in samples for row in sample], [sample[0] for sample in samples]]:
            counts, mean = collections.Counter(drawn), len(drawn) / eligible
            assert len(counts) == eligible
            assert all(abs(count - mean) < 4.5 * mean**0.5 for count in counts.values())
        assert table.sample(5, 9, filter)["id"].to_pylist() == samples[9]
        assert len(table.sample(99, filter=filter)) == eligible
    assert table.sample(30) != table.sample(30)


def test_a_key_that_has_no_order_is_refused(tmp_path):
    table = pilum.write({"id": [1], "tags": [["a"]]}, tmp_path)
    for key, message in [
        ("tags", "cannot be compared"),
        ("di", 'did you mean "id"'),
        (sql("1"), "needs a column"),
    ]:
        with pytest.raises(pilum.InvalidInput, match=message):
            table.to_arrow(order_by=key)
