"""Values whose stored form says less than they mean are kept whole, or refused."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pilum
from pilum import col


def column(kind, *values):
    return pa.table({"x": pa.array(values, kind)})


def stored(table):
    return table.to_arrow()["x"].to_pylist()


def test_periods_meet_only_their_own_frequency(write):
    months = pd.period_range("2025-01", periods=3, freq="M")
    table = write(pd.DataFrame({"x": months, "days": months.asfreq("D"), "n": [1, 2, 3], "text": "a"}))
    day = pd.Period("2020-01-01")
    for refused in (
        lambda: table.delete(col("x") < day),
        lambda: table.delete(col("n") < day),
        lambda: table.delete(col("text") != day),
        lambda: table.delete("x < days"),
        lambda: table.count(col("x").isin(months.asfreq("D"))),
        lambda: table.get([day], "x"),
        lambda: table.append([{"x": 5}]),
    ):
        with pytest.raises(pilum.InvalidInput, match="period"):
            refused()
    assert table.count(col("x") > months[0]) == table.count(col("x").isin(months[1:])) == 2
    assert table.get([months[2]], "x")["n"].to_pylist() == [3]
    table.upsert([{"x": months[0], "n": 7}], "x")
    table.update({"x": months[2] + 1}, "n = 2")
    assert dict(table.to_pandas(["n", "x"]).to_numpy()) == {7: months[0], 2: months[2] + 1, 3: months[2]}


def test_a_named_range_index_comes_through_arrow(write, tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(10, 16, 2, name="id"))
    frame.to_parquet(tmp_path / "rows.parquet")
    rows = pq.read_table(tmp_path / "rows.parquet")
    table = write(rows)
    table.append([rows])
    assert table.to_pandas().index.tolist() == [10, 12, 14] * 2
    assert write(rows.slice(1)).schema.names == ["x"]


def test_class_labels_in_another_order_are_refused(write):
    def labelled(*names):
        features = {"x": {"names": names, "_type": "ClassLabel"}}
        note = json.dumps({"info": {"features": features}})
        return column(pa.int64(), 0).replace_schema_metadata({"huggingface": note})

    table = write(labelled("cat", "dog"))
    table.append(labelled("cat", "dog"))
    for rows in (labelled("dog", "cat"), [labelled("dog", "cat")]):
        with pytest.raises(pilum.InvalidInput, match="class labels"):
            table.append(rows)
    assert len(table) == 2


def test_a_nullable_index_is_not_rounded(write):
    frame = pd.DataFrame({"x": [1, 2]}, pd.Index([2**60 + 1, None], dtype="Int64", name="id"))
    pd.testing.assert_frame_equal(write(frame).to_pandas(), frame, check_exact=True)


def test_a_decimal_beyond_its_precision_is_refused(write):
    digits = pa.array([1, 1000], pa.decimal128(9)).view(pa.decimal128(3))
    for values in (digits, pa.ListArray.from_arrays([0, 1, 2], digits)):
        with pytest.raises(pilum.InvalidInput, match=r'column "x", row 1: .*more digits'):
            write(pa.table({"x": values}))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("2016-12-31 23:59:60", pa.timestamp("s")),
        ("10:59:60", pa.time32("s")),
        ("2025-01-01 10:00:00.1234567891", pa.timestamp("ns")),
        ("1.0000000001 seconds", pa.duration("ns")),
        ("1.0001 microseconds", pa.duration("ns")),
    ],
)
def test_a_cast_drops_no_part_of_a_time(write, text, kind):
    with pytest.raises(pilum.InvalidInput, match=r"leap second|past the nanosecond"):
        write({"x": [text]}).cast_column("x", kind)


def test_seconds_do_not_overflow_in_polars(write):
    for kind in (pa.timestamp("s"), pa.duration("s")):
        with pytest.raises(pilum.InvalidInput, match="out of range"):
            write(column(kind, 2**63 - 1)).to_polars()


def test_a_tensor_is_not_flattened(write):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(1, 2, 3))
    with pytest.raises(pilum.InvalidInput, match="tensor"):
        write(column(pa.list_(pa.int64()))).append(pa.table({"x": tensors}))


@pytest.mark.parametrize(
    "rows",
    [
        column(pa.list_(pa.float64()), [1.5, None]),
        column(pa.map_(pa.string(), pa.int64()), {"a": 1}),
        column(pa.list_(pa.decimal32(4, 2)), [Decimal(1)]),
        column(pa.date32(), 2**31 - 1),
    ],
    ids=lambda rows: str(rows["x"].type),
)
def test_what_numpy_cannot_hold_comes_back_through_pandas(write, rows):
    assert write(write(rows).to_pandas()).to_arrow()["x"].equals(rows["x"])


def test_json_is_never_matched_by_its_spelling(write):
    table = write({"x": pa.array(['{"a":1}'], pa.json_()), "y": pa.array(['{"a": 1}'], pa.json_())})
    for refused in (
        lambda: table.count("x = y"),
        lambda: table.get(['{"a": 1}'], "x"),
        lambda: table.upsert({"x": ['{"a": 1}']}, "x"),
    ):
        with pytest.raises(pilum.InvalidInput, match="JSON"):
            refused()


@pytest.mark.parametrize(
    "nulls",
    [
        pd.DataFrame({"x": pd.Categorical([None])}),
        pd.DataFrame({"x": pd.Series([np.nan]).astype("category")}),
        pa.table({"x": pa.nulls(1).dictionary_encode()}),
    ],
)
@pytest.mark.parametrize("first", [[{"x": "a"}], pd.DataFrame({"x": pd.Categorical(["a"])})])
def test_categories_of_only_nulls_take_their_first_value(write, nulls, first):
    table = write(nulls)
    table.append(nulls)
    table.append(first)
    assert stored(table) == [None, None, "a"]
    assert table.categories("x").to_pylist() == ["a"]
    assert table.count("x = 'a'") == 1
    updated = write(nulls)
    updated.update({"x": "b"})
    assert stored(updated) == ["b"]


def test_bool8_takes_booleans(write):
    table = write(pa.table({"x": pa.array([1], pa.int8()).cast(pa.bool8())}))
    table.append([{"x": False}])
    assert stored(table) == [True, False]
    assert table.count("x = TRUE") == table.count("x = FALSE") == 1


def test_nan_among_texts_matches_nothing(write):
    table = write({"x": ["a", "b", None]})
    assert table.count(col("x").isin(["a", np.nan])) == table.count(~col("x").isin(["a", np.nan])) == 1


def test_a_column_of_bins_takes_its_own_rows(write):
    table = write(pd.DataFrame({"x": pd.cut([1, 70, np.nan], [0, 18, 99])}))
    table.append(table.to_pandas().to_dict("records"))
    assert stored(table) == ["(0, 18]", "(18, 99]", None] * 2
    assert table.count(col("x") == pd.Interval(0, 18)) == table.count(col("x") > pd.Interval(0, 18)) == 2
    with pytest.raises(pilum.InvalidInput, match="convert it first"):
        table.count(col("x") != pd.Interval(0.0, 18.0))
    for other in (pd.Interval(0.5, 18.0), pd.Interval(0, 18, "left")):
        with pytest.raises(pilum.InvalidInput, match="row 0"):
            table.append([{"x": other}])


def test_exported_json_is_not_encoded_twice(write, command):
    table = write(column(pa.json_(), '{"a":1}', "2", '"b"'))
    command("export", table.path, "rows.jsonl")
    command("import", "rows.jsonl", "again", "--type", "x=json")
    assert stored(pilum.open("again")) == stored(table)


@pytest.mark.parametrize(("name", "read"), [("x.parquet", pl.read_parquet), ("x.arrow", pl.read_ipc)])
def test_polars_reads_an_exported_offset(write, command, name, read):
    table = write(pd.DataFrame({"x": pd.to_datetime(["2025-01-01T10:00+05:30"])}))
    command("export", table.path, name)
    assert read(name)["x"].to_list() == stored(table)
    command("import", name, "again")
    assert pilum.open("again").schema.types == table.schema.types


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_period_is_not_exported_as_its_count(write, command, name):
    table = write(pd.DataFrame({"x": pd.period_range("2025-01", periods=2, freq="M")}))
    assert "holds pandas periods" in command("export", table.path, name, code=2)


@pytest.mark.parametrize("labels", [[2024, 2025], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])])
def test_column_labels_keep_their_type_until_one_cannot(write, labels):
    frame = pd.DataFrame([[1, 2], [3, 4]], columns=labels)[1:]
    table = write(frame)
    assert list(table.to_pandas().columns) == list(labels)
    table.add_columns({"later": pa.int64()})
    assert list(table.to_pandas().columns) == table.schema.names


def test_what_was_recorded_of_a_column_follows_its_name(write):
    import datasets

    features = datasets.Features(
        {"y": datasets.ClassLabel(names=["cat", "dog"]), "n": datasets.Value("int64")}
    )
    table = write(datasets.Dataset.from_dict({"y": [1], "n": [5]}, features))
    table.rename_column("y", "z")
    assert datasets.Features.from_arrow_schema(table.schema)["z"].names == ["cat", "dog"]
    table.drop_columns(["z"])
    table.rename_column("n", "z")
    assert datasets.Features.from_arrow_schema(table.schema)["z"] == datasets.Value("int64")

    table = write(pd.DataFrame({"v": pd.array([1], "Int8")}, pd.Index(["a"], name="k")))
    table.rename_column("k", "key")
    table.rename_column("v", "w")
    assert table.to_pandas().equals(pd.DataFrame({"w": pd.array([1], "Int8")}, pd.Index(["a"], name="key")))


def test_a_decimal_beyond_its_precision_is_refused_in_any_layout(write):
    wide = pa.array([Decimal(1), Decimal(12345)]).view(pa.decimal128(2))
    runs = pa.run_end_encoded(pa.int64(), wide.type)
    for hidden in (
        pa.DictionaryArray.from_arrays([1], wide),
        pa.Array.from_buffers(runs, 2, [None], children=[pa.array([1, 2]), wide]),
        pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [wide]),
    ):
        with pytest.raises(pilum.InvalidInput, match="more digits"):
            write(pa.table({"x": hidden}))


def test_two_columns_of_a_pyarrow_expression_compare_as_they_do_there(write):
    import pyarrow.compute as pc

    values = [1.0, 2.0, np.nan, None]
    pairs = {"a": values * 4, "b": [value for value in values for _ in values]}
    days = pa.array(range(16), pa.int32()).cast(pa.date32())
    rows = pa.table(
        pairs | {"n": range(16), "s": list("abcd") * 4, "t": ["b"] * 16, "d": days, "e": days[::-1]}
    )
    table = write(rows)
    for left, right in (map(pc.field, names) for names in ("ab", "st", "de", "an")):
        for test in (left == right, left != right, left < right, left >= right):
            for where in (test, ~test):
                assert table.to_arrow(["n"], where)["n"].to_pylist() == rows.filter(where)["n"].to_pylist()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([0, 2**53 + 1, 1, 0.5], "row 3: beside row 1"),
        ([pd.Period("2025-01"), pd.Period("2025-01-01")], "several frequencies"),
    ],
)
def test_values_that_do_not_go_together_are_both_named(write, values, cause):
    with pytest.raises(pilum.InvalidInput, match=cause):
        write({"x": values})


def test_a_refused_struct_names_its_field(write):
    table = write(column(pa.struct([pa.field("a", pa.int8(), False), ("b", pa.int8())]), None))
    with pytest.raises(pilum.InvalidInput, match='"a" is not nullable'):
        table.update({"x.b": 1})
    with pytest.raises(pilum.InvalidInput, match='no field "c"'):
        table.append([{"x": {"a": 1, "c": 2}}])
