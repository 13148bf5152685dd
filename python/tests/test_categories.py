"""A categorical keeps its categories, their order and their codes, through pandas, Polars and Arrow."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pilum
from pilum import col

LEVELS = ["low", "medium", "high"]
CATEGORICALS = {
    "unused and unsorted": pd.Categorical(["ant", None, "cat"], ["cat", "bee", "ant"]),
    "integers": pd.Categorical([30, 10, 0], [30, 0, 10, 20]),
    "ordered": pd.Categorical(["high", "low", None], LEVELS, ordered=True),
    "all missing": pd.Categorical([None] * 3, LEVELS),
    "booleans": pd.Categorical([True, False, True]),
    "times": pd.Categorical(pd.to_datetime(["2025-01-02", "2024-05-06", None])),
    "zoned times": pd.Categorical(pd.DatetimeIndex(["2025-01-02", "2024-07-08", None], tz="Europe/Oslo")),
    "uuids": pd.Categorical([uuid.UUID(int=number) for number in (2, 1, 2)]),
    "bins": pd.cut([1, 25, 70], [0, 18, 65, 120]),
    "quantiles": pd.qcut([0.1, 2.5, 7.0], 3),
    "months": pd.Categorical(pd.period_range("2025-01", periods=3, freq="M")),
}


@pytest.mark.parametrize("name", CATEGORICALS)
def test_a_categorical_comes_back_whole_from_any_rows(write, name):
    frame = pd.DataFrame({"n": range(3), "c": CATEGORICALS[name]})
    table = write(frame.iloc[:2])
    table.append(frame.iloc[2:].reset_index(drop=True))
    table = pilum.open(table.path)
    pd.testing.assert_frame_equal(table.to_pandas(), frame)
    for rows in ([1], []):
        part = table.to_pandas(filter=col("n").isin(rows))
        pd.testing.assert_series_equal(part["c"], frame["c"].iloc[rows].reset_index(drop=True))
    assert len(table.to_polars()) == 3
    assert len(table.take([])["c"].chunk(0).dictionary) == len(frame["c"].cat.categories)


def test_every_way_of_writing_extends_the_one_list(write):
    table = write(pd.DataFrame({"key": [0], "c": pd.Categorical(["z"], ["z", "unused"])}))
    table.append([{"key": 1, "c": "rows"}])
    table.append(pl.DataFrame({"key": [2], "c": pl.Series(["polars"], dtype=pl.Categorical)}))
    table.upsert({"key": [0, 3], "c": ["upsert", "z"]})
    table.update({"c": "update"}, "key = 1")
    table.update({"c": "matches no row"}, "key = 99")
    with table.transaction() as pending:
        pending.append({"key": [4], "c": ["transaction"]})
    table.sort("key")
    table.rename_column("c", "kind")
    expected = ["z", "unused", "rows", "polars", "upsert", "update", "transaction"]
    for view in (table, table.copy_to(table.path + "-copy"), table.changes(1).added):
        assert view.categories("kind").to_pylist() == expected
        assert all(batch["kind"].dictionary.to_pylist() == expected for batch in view.scan(batch_size=2))
    assert table.to_arrow()["kind"].to_pylist() == ["upsert", "update", "polars", "z", "transaction"]


def test_a_column_that_is_computed_or_joined_has_one_list(write):
    table = write({"key": range(300)})
    table.add_columns(lambda rows: {"c": pd.Categorical(map(str, rows["key"].to_pylist()))}, batch_size=100)
    table.add_columns({"key": [7], "risk": pd.Categorical(["high"], LEVELS, ordered=True)}, on="key")
    assert table.to_pandas()["c"].tolist() == list(map(str, range(300)))
    assert len(table.take([0])["c"].chunk(0).dictionary) == 300
    assert table.categories("risk").to_pylist() == LEVELS
    assert table.count("risk > 'low'") == 1


def test_categories_inside_lists_and_structs_are_kept(write):
    coded = pa.array(pd.Categorical(["high", "low"], LEVELS, ordered=True))
    table = write(
        {"s": pa.StructArray.from_arrays([coded], ["c"]), "l": pa.ListArray.from_arrays([0, 2, 2], coded)}
    )
    table.append([{"s": {"c": "medium"}, "l": ["extreme"]}])
    assert table.take([0])["l"].chunk(0).values.dictionary.to_pylist() == [*LEVELS, "extreme"]
    assert table.count(col("s", "c") >= "medium") == 2


def test_a_sort_that_spills_follows_the_order(write):
    names = [f"level {number}" for number in np.random.default_rng(0).permutation(200)]
    codes = np.random.default_rng(1).integers(0, 200, 200_000)
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, names, ordered=True), "n": codes})
    table = write(frame, context=pilum.Context(memory=1 << 20))
    table.sort(("c", "descending"))
    assert np.array_equal(table.to_arrow()["n"], np.sort(codes)[::-1])


def test_an_enum_gains_categories_and_pandas_and_polars_agree_on_the_order(write):
    table = write(pl.DataFrame({"risk": ["high", None, "low"]}, {"risk": pl.Enum(LEVELS)}))
    table.append(pd.DataFrame({"risk": pd.Categorical(["nil"], ["nil", *LEVELS], ordered=True)}))
    assert table.to_polars().schema["risk"] == pl.Enum(["nil", *LEVELS])
    assert pl.DataFrame(table.take([3]))["risk"].to_list() == ["nil"]
    assert table.to_pandas()["risk"].dtype == pd.CategoricalDtype(["nil", *LEVELS], ordered=True)
    lazy = pilum.polars.scan(table).filter(pl.col("risk") < "medium")
    assert lazy.collect()["risk"].to_list() == ["low", "nil"]
    assert table.count("risk < 'medium'") == 2


def test_two_ordered_columns_compare_only_if_they_share_their_categories(write):
    ordered = pd.CategoricalDtype(LEVELS, ordered=True)
    frame = pd.DataFrame({"a": ["low", "high"], "b": ["medium", "medium"]}, dtype=ordered)
    table = write(frame.assign(text=["low", "low"]))
    assert table.to_arrow(["a"], "a < b")["a"].to_pylist() == ["low"]
    assert table.to_arrow(["a"], "NOT a < b")["a"].to_pylist() == ["high"]
    with pytest.raises(pilum.InvalidInput, match="ordered categories"):
        table.delete("a < text")


def test_an_enum_in_a_schema_brings_its_order(write):
    schema = pl.DataFrame(schema={"risk": pl.Enum(LEVELS)}).to_arrow().schema
    empty = write(schema)
    empty.append({"risk": ["high", "low"]})
    for table in (empty, write({"risk": ["high", "low"]}, schema=schema)):
        assert table.categories("risk").to_pylist() == LEVELS
