"""Rows go in as users have them, and come out the same."""

import datetime as dt
import decimal
import sqlite3

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import pilum

ROWS = pa.table({"id": [1, 2, 3], "name": ["a", None, "c"]})
FORMS = {
    "table": lambda: ROWS,
    "batch": lambda: ROWS.to_batches()[0],
    "reader": lambda: ROWS.to_reader(1),
    "dataset": lambda: pyarrow.dataset.dataset(ROWS),
    "scanner": lambda: pyarrow.dataset.dataset(ROWS).scanner(),
    "pandas": ROWS.to_pandas,
    "polars": lambda: pl.DataFrame(ROWS),
    "lazy polars": lambda: pl.DataFrame(ROWS).lazy(),
    "columns": ROWS.to_pydict,
    "rows": ROWS.to_pylist,
    "generated rows": lambda: iter(ROWS.to_pylist()),
    "batches": lambda: ROWS.to_batches(2),
    "generated frames": lambda: (part.to_pandas() for part in ROWS.to_batches(2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_can_be_written_and_appended(write, form):
    table = write(FORMS[form]())
    assert table.to_arrow().to_pydict() == ROWS.to_pydict()
    for other in FORMS.values():
        assert table.append(other()) == 3
    assert table.to_arrow().to_pylist() == ROWS.to_pylist() * (1 + len(FORMS))


def test_a_table_can_be_written_from_another_and_read_by_any_arrow_library(write, table, scenes):
    assert write(table).to_arrow() == scenes
    assert pa.table(table) == scenes
    assert pa.schema(table) == scenes.schema
    assert pl.DataFrame(table).equals(pl.DataFrame(scenes))


def test_a_schema_alone_makes_an_empty_table(write):
    for table in (write(ROWS.schema), write(None, schema=ROWS.schema), write([], schema=ROWS.schema)):
        assert table.to_arrow() == ROWS.slice(0, 0)
        assert table.take([]) == ROWS.slice(0, 0)


def test_a_schema_casts_the_data_by_name(write):
    schema = pa.schema({"name": pa.large_string(), "id": pa.int8(), "absent": pa.float32()})
    assert write(ROWS, schema=schema).to_arrow() == pa.Table.from_pylist(ROWS.to_pylist(), schema)


def test_rows_may_each_have_their_own_keys(write):
    assert write([{"a": 1}, {"b": "x"}]).to_arrow().to_pylist() == [
        {"a": 1, "b": None},
        {"a": None, "b": "x"},
    ]


@pytest.mark.parametrize(
    ("data", "schema", "cause"),
    [
        ({"name": "abc"}, None, '"name".*sequence'),
        ({"a": [1], "b": [1, 2]}, None, "length"),
        ({"a": [1, "x"]}, None, '"a", row 1'),
        ({"a": [1.5]}, {"a": pa.int64()}, '"a", row 0: .*change'),
        ({"a": [300]}, {"a": pa.int8()}, '"a", row 0: .*300'),
        ({"a": [dt.datetime(2020, 1, 1, microsecond=1)]}, {"a": pa.timestamp("s")}, '"a", row 0: .*change'),
        ({"a": [dt.datetime(2020, 1, 1, 5)]}, {"a": pa.date32()}, '"a", row 0: .*change'),
        ({"a": [1e300]}, {"a": pa.float32()}, '"a", row 0: .*change'),
        ({"a": [{"x": 1, "y": 2}]}, {"a": pa.struct({"x": pa.int8()})}, '"y"'),
        ([pa.table({"a": [True]}), pa.table({"a": [5]})], None, '"a", row 1'),
        ({"a": [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5)]}, None, "mixes"),
        ({"a": [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)]}, None, "mixes"),
        ({"a\0b": [1]}, None, "NUL"),
        ({"a": [1], "b": [2]}, {"a": pa.int8()}, '"b"'),
        ([pa.record_batch({"a": [1]}), pa.record_batch({"b": [1]})], None, '"b"'),
        ([], None, "schema"),
        (None, None, "schema"),
        ("rows.csv", None, "str"),
        ([1, 2], None, "int"),
    ],
)
def test_data_that_would_change_or_makes_no_sense_is_refused(tmp_path, data, schema, cause):
    with pytest.raises(pilum.InvalidInput, match=cause):
        pilum.write(data, tmp_path / "t", schema=schema)
    assert not pilum.exists(tmp_path / "t")


def test_python_values_keep_all_that_their_column_can_hold(write):
    table = write(pa.schema({"score": pa.float32(), "time": pa.timestamp("ns")}))
    table.append(pa.table({"score": scores}) for scores in ([1], [1.5]))
    table.append([{"score": 0.1, "time": pd.Timestamp(1)}])
    assert table.to_arrow()["score"].to_pylist() == [1, 1.5, np.float32(0.1)]
    assert table.to_arrow()["time"].to_pylist() == [None, None, pd.Timestamp(1)]
    assert write([{"image": np.eye(2)}]).to_arrow().to_pylist() == [{"image": [[1, 0], [0, 1]]}]


def test_a_generator_raises_its_own_exception_and_nothing_is_written(write):
    def failing():
        yield ROWS
        yield ROWS
        raise ZeroDivisionError("mine")

    table = write(ROWS)
    with pytest.raises(ZeroDivisionError, match="mine"):
        table.append(failing())
    assert pilum.open(table.path).to_arrow() == ROWS


def test_a_generator_stays_on_its_thread(write):
    cursor = sqlite3.connect(":memory:").execute(
        "with recursive n(i) as (select 0 union all select i + 1 from n limit 30000) select i from n"
    )
    assert write({"i": i} for (i,) in cursor).to_arrow()["i"].to_pylist() == list(range(30000))


def test_pandas_keeps_its_types_and_a_named_index(write):
    frame = pd.DataFrame(
        {
            "count": pd.array([2**60 + 1, None], "Int64"),
            "kind": pd.Categorical(["b", "a"], ["b", "a"], ordered=True),
            "time": pd.to_datetime(["2024-01-01 00:00:00.000000001", None], utc=True),
        },
        pd.Index(["x", "y"], name="key"),
    )
    pd.testing.assert_frame_equal(write(frame).to_pandas(), frame)


def test_pandas_rows_that_were_filtered_gain_no_column(write):
    frame = pd.DataFrame({"a": [1, 2, 3, 4]})
    with pytest.warns(UserWarning, match="row numbers"):
        table = write(frame[frame.a != 2])
        table.append(frame.sample(2, random_state=1))
    assert table.schema.names == ["a"]
    assert list(table.to_pandas().index) == list(range(5))


def test_pandas_follows_a_column_that_was_cast_or_renamed(write):
    table = write(pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": pd.array([1, 2], "Int64")}))
    table.cast_column("a", pa.string())
    table.drop_columns("b")
    table.add_columns({"b": 0.5})
    frame = table.to_pandas()
    assert (frame.a[0], list(frame.b)) == ("1", [0.5, 0.5])


def test_polars_keeps_its_types(write):
    frame = pl.DataFrame(
        {
            "text": ["a long enough text to leave its view", None],
            "kind": pl.Series(["x", "y"], dtype=pl.Categorical),
            "level": pl.Series(["high", "low"], dtype=pl.Enum(["low", "middle", "high"])),
            "nested": [{"a": [1, 2]}, None],
            "price": [decimal.Decimal("1.50"), None],
            "nothing": [None, None],
            "vector": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Float32, 2)),
        }
    )
    back = write(frame).to_polars()
    assert back.schema == frame.schema
    assert back.equals(frame)


EMBEDDINGS = {
    "matrix": lambda points: {"v": points},
    "cells": lambda points: pd.DataFrame({"v": list(points)}),
    "doubles": lambda points: {"v": points.astype(np.float64)},
    "lists": lambda points: {"v": points.tolist()},
    "rows": lambda points: [{"v": point} for point in points],
    "polars": lambda points: pl.DataFrame({"v": points.tolist()}),
}


@pytest.mark.parametrize("form", EMBEDDINGS)
def test_embeddings_in_any_form_are_indexed_and_searched(write, form):
    points = np.random.default_rng(1).random((2000, 8), np.float32)
    table = write(EMBEDDINGS[form](points[:1500]))
    table.create_index("v", "ivf_pq")
    table.append(EMBEDDINGS[form](points[1500:]))
    for row in (3, 1700):
        hit = table.search("v", points[row], k=1).to_pylist()[0]
        assert (hit["v"], hit["_distance"]) == (points[row].tolist(), 0)


@pytest.mark.parametrize("form", EMBEDDINGS)
@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_embeddings_are_appended_at_the_width_of_the_column(write, form, kind):
    points = np.random.default_rng(1).random((5, 8), np.float32)
    table = write(pa.schema({"v": pa.list_(pa.from_numpy_dtype(kind), 8)}))
    table.append(EMBEDDINGS[form](points))
    assert np.array_equal(table.to_arrow()["v"].chunk(0).flatten(), points.astype(kind).ravel())


def test_python_values_fill_maps_structs_and_decimals(write):
    schema = pa.schema(
        {
            "tags": pa.map_(pa.string(), pa.int32()),
            "place": pa.struct({"lat": pa.float32(), "city": pa.string()}),
            "price": pa.decimal128(10, 2),
            "big": pa.uint64(),
            "labels": pa.list_(pa.string()),
        }
    )
    table = write(schema)
    table.append(
        [
            {
                "tags": {"a": 1},
                "place": {"city": "Oslo"},
                "price": decimal.Decimal("1.5"),
                "big": 2**63,
                "labels": [],
            }
        ]
    )
    assert table.to_arrow().to_pylist() == [
        {
            "tags": [("a", 1)],
            "place": {"lat": None, "city": "Oslo"},
            "price": decimal.Decimal("1.50"),
            "big": 2**63,
            "labels": [],
        }
    ]


def test_tables_that_differ_only_in_a_dictionary_s_order_keep_their_schemas(write):
    for ordered in (False, True):
        kind = pa.dictionary(pa.int8(), pa.string(), ordered)
        data = pa.table({"a": pa.array(["x"], kind), "b": pa.array([["x"]], pa.list_(kind))})
        table = write(data)
        for name in "ab":
            assert table.to_arrow([name]).schema == data.select([name]).schema
