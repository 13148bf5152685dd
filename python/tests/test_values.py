"""Values as programs really hold them are stored, found and changed as they were meant."""

import datetime as dt
import enum
import math
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import pilum
from pilum import col

NOON = dt.datetime(2025, 6, 2, 12)


def stored(table, name="a", filter=None):
    return table.to_arrow([name], filter)[name].to_pylist()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([NOON.date(), NOON], "mixes"),
        ([[NOON.date()], [NOON]], "mixes"),
        ([{"t": NOON}, {"t": NOON.replace(tzinfo=dt.UTC)}], "zone"),
        ([dt.time(8), dt.time(8, tzinfo=dt.UTC)], "zone"),
        ([0.5, 2**53 + 1], "9007199254740993"),
        ([[0.5], [2**53 + 1]], "9007199254740993"),
        ([1, True], "mixes"),
        (["a", b"b"], "mixes"),
        ([Decimal(1), Decimal("NaN")], "NaN"),
        ([Decimal("0.1"), 0.1], "mixes"),
        ([{"k": 1}, {2: 1}], "map"),
        (["a", "\ud800"], "surrogate"),
        ([1, 1j], "complex"),
        ([pd.DateOffset(months=1), pd.offsets.MonthEnd()], "MonthEnd"),
        ([pd.Timestamp(NOON), pd.Timestamp(np.datetime64("50000", "s"))], "year"),
    ],
    ids=ascii,
)
def test_a_refusal_names_the_column_and_the_row_by_every_route(write, values, cause):
    rows = [{"a": value} for value in values]
    for data in ({"a": values}, rows, iter(rows), pd.DataFrame({"a": pd.Series(values, dtype=object)})):
        with pytest.raises(pilum.InvalidInput, match=f'column "a", row 1: .*{cause}'):
            write(data)


def test_a_row_is_counted_from_the_start_of_its_stream(write):
    with pytest.raises(pilum.InvalidInput, match=r'column "a", row 9000: cannot store 0\.5'):
        write({"a": 0.5 if row == 9000 else row} for row in range(10_000))


class Size(enum.IntEnum):
    SMALL = 1


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 0.5, np.float32(2), np.int8(3)], [1, 0.5, 2, 3]),
        ([-1, 2**64, 2**200], None),
        ([Decimal("1.5"), 2, Decimal("1E-30")], None),
        ([pd.Timestamp(1), NOON, pd.NaT], [pd.Timestamp(1), NOON, None]),
        ([NOON.replace(tzinfo=dt.UTC), NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))], None),
        (["text", math.nan, pd.NA], ["text", None, None]),
        ([True, np.True_, math.nan], [True, True, None]),
        ([2 * pd.DateOffset(years=1, seconds=3)], [(24, 0, 6 * 10**9)]),
        ([Size.SMALL, 2], None),
        ([Colour.RED, np.str_("blue")], None),
        (np.array(["a\0b", ""]), ["a\0b", ""]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (np.array([1, 2], ">i4"), [1, 2]),
        (np.array([2], "m8[10s]"), [dt.timedelta(seconds=20)]),
        (np.array([2], "m8[15m]"), [dt.timedelta(minutes=30)]),
        ([(1, 2), np.array([3]), range(2), None], [[1, 2], [3], [0, 1], None]),
        ([np.eye(2), None, np.ones((1, 2))], [[[1, 0], [0, 1]], None, [[1, 1]]]),
        ([np.float32([0.5]), np.float64([0.1])], [[0.5], [0.1]]),
        ([torch.ones(2, requires_grad=True), torch.zeros(2).bfloat16()], [[1, 1], [0, 0]]),
        ([torch.tensor(3), torch.tensor(4)], [3, 4]),
        ([{}, {"x": []}, {"x": [{"y": 1}]}], [{"x": None}, {"x": []}, {"x": [{"y": 1}]}]),
    ],
    ids=ascii,
)
def test_ordinary_values_are_stored(write, values, expected):
    assert stored(write({"a": values})) == (values if expected is None else expected)


def test_a_generator_may_fill_one_dict_again_and_again(write):
    def rows():
        row = {}
        for row["a"] in range(3):
            yield row

    assert stored(write(rows())) == [0, 1, 2]


def test_missing_values_from_pandas_fit_any_column(write):
    frame = pd.DataFrame({"name": ["fern"], "at": pd.to_datetime(["2025-01-05"], utc=True), "n": [2**60 + 3]})
    table = write(frame)
    blank = pd.DataFrame({"name": [np.nan], "at": [pd.NaT], "n": [np.nan]})
    table.append(blank)
    table.append(blank.to_dict("records"))
    assert table.take([1, 2]).to_pylist() == [dict.fromkeys(frame)] * 2
    assert table.to_pandas()["n"].tolist() == [2**60 + 3, pd.NA, pd.NA]


DAYS = pd.date_range("2025-03-01", periods=2)


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        pd.Index(["x", "y"]),
        pd.Index([0.5, 1.5]),
        pd.Index([-1, 1]),
        pd.RangeIndex(2, name="step"),
        pd.MultiIndex.from_arrays([["north", "south"], [0, 1]], names=["site", None]),
        pd.CategoricalIndex(pd.cut([1, 25], [0, 18, 65])),
        pd.period_range("2025-01", periods=2, freq="M"),
    ],
    ids=lambda index: type(index).__name__,
)
def test_an_index_that_holds_data_is_kept(write, index):
    frame = pd.DataFrame({"mm": [1, 2]}, index)
    pd.testing.assert_frame_equal(write(frame).to_pandas(), frame, check_freq=False)


@pytest.mark.filterwarnings("error")
def test_integers_that_may_be_row_numbers_are_not_left_out_without_a_word(write):
    years = pd.DataFrame({"mm": [1, 2]}, [2023, 2024])
    for call in (write, write({"mm": [0]}).append):
        with pytest.warns(UserWarning, match="rename_axis") as caught:
            call(years)
        assert Path(caught[0].filename).parent == Path(__file__).parent
    assert write(years.rename_axis("year")).to_pandas().index.tolist() == [2023, 2024]
    frame = pd.DataFrame({"mm": range(6)})
    for numbered in (frame[::-1], pd.concat([frame, frame]), iter([frame[:3], frame[3:]])):
        assert write(numbered).schema.names == ["mm"]
    table = write(pd.DataFrame({"mm": [0]}, [-1]))
    table.append(years)
    table.append(frame[:2])
    assert table.to_pandas().index.tolist() == [-1, 2023, 2024, 0, 1]


def test_numpy_text_and_objects_are_read_in_any_layout(write):
    texts = ["", "a\0b", "plain", "ü\0🦊", "\0x"]
    for values, kind in [(texts, "U"), (texts, ">U9"), (texts, "O"), ([t.encode() for t in texts], "S")]:
        for step in (1, -2):
            assert write({"s": np.array(values, kind)[::step]}).to_arrow()["s"].to_pylist() == values[::step]
    with pytest.raises(pilum.InvalidInput, match="row 1"):
        write({"s": np.array(["fine", "\ud800"])})
    # Each kind comes in a run that is cut short, and goes on past where the signals are checked.
    for usual, odd in [("a", None), (0.5, 1), (dt.date(2025, 1, 1), None)]:
        values = [usual] * 16_000 + [odd] + [usual] * 1000
        assert write({"s": np.array(values, "O")}).to_arrow()["s"].to_pylist() == values


def test_cells_of_another_type_or_shape_are_not_made_to_fit_the_first(write):
    first = np.ones(2, "f4")
    assert write({"v": [first, np.array([0.1])]}).to_arrow()["v"][1].as_py() == [0.1]
    with pytest.raises(pilum.InvalidInput, match="row 1"):
        write({"v": [first, np.ones((2, 1), "f4")]})


def test_an_index_with_no_column_to_go_to_is_refused(write):
    with pytest.raises(pilum.InvalidInput, match="reset_index"):
        write({"mm": [1]}).append(pd.DataFrame({"mm": [1, 2]}, DAYS))


def test_wide_integers_from_polars(write):
    frame = pl.DataFrame(
        {"a": [2**127 - 1, -(2**127), None], "b": [[2**100], [], None]},
        {"a": pl.Int128, "b": pl.List(pl.Int128)},
    )
    table = write(frame)
    assert table.to_polars().schema == frame.schema
    assert table.to_polars().rows() == frame.rows()
    assert table.to_pandas()["a"][0] == 2**127 - 1
    assert table.count(col("a") > 2**126) == 1


FIRST = {"key": 0, "a": None, "tags": [], "meta": {"note": None, "n": 1}, "more": {}}
LATER = {"key": 1, "a": "seen", "tags": ["red"], "meta": {"note": 2.5, "n": 2}, "more": {"x": 1}}


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.append([LATER]),
        lambda table: table.append(pd.DataFrame([part]) for part in [LATER]),
        lambda table: table.upsert([LATER]),
        lambda table: table.append({"key": [1]}) and table.update(LATER, "key = 1"),
    ],
)
def test_what_has_only_been_null_takes_the_type_of_its_first_values(write, change):
    table = write([FIRST])
    change(table)
    for _ in range(2):
        table = pilum.open(table.path)
        assert table.to_arrow().to_pylist() == [FIRST | {"more": {"x": None}}, LATER]
        assert stored(table, "key", "a = 'seen' AND has_any(tags, ['red']) AND meta.note > 2") == [1]
        assert table.to_arrow([col("meta", "n")])["meta"].to_pylist() == [{"n": 1}, {"n": 2}]
        assert table.to_pandas()["a"][1] == table.to_polars()["a"][1] == "seen"
        table.optimize()
    assert table.checkout(1).to_arrow().to_pylist() == [FIRST]


def test_types_may_arrive_late_in_a_stream_a_shard_or_a_computed_column(write, tmp_path):
    assert stored(write({"a": None if row < 9000 else row} for row in range(9001)))[-2:] == [None, 9000]
    shards = pilum.distributed.write(
        map, lambda value: {"a": [value]}, [None, "x", None], tmp_path / "shards"
    )
    assert stored(shards) == [None, "x", None]
    table = write({"n": range(4)})
    table.add_columns(lambda rows: {"a": [n or None for n in rows["n"].to_pylist()]}, batch_size=1)
    assert stored(table) == [None, 1, 2, 3]


def test_embeddings_that_are_filled_in_later_are_indexed_and_searched(write):
    points = np.random.default_rng(0).random((600, 4), np.float32)
    table = write({"key": range(700), "v": [None] * 700, "text": [None] * 700})
    table.upsert({"key": range(600), "v": points, "text": [f"word{n}" for n in range(600)]})
    table.create_index("v", "ivf_pq")
    table.create_index("text", "full_text")
    assert table.search("v", points[5], 1)["key"].to_pylist() == [5]
    assert table.search_text("text", "word7")["key"].to_pylist() == [7]


def test_fields_that_a_change_leaves_out_keep_their_values(write):
    table = write([{"key": 1, "a": {"page": 4, "box": {"w": 1, "h": 2}}}, {"key": 2, "a": None}])
    table.update({"a.page": 5, col("a", "box", "w"): 3}, "key = 1")
    table.update({"a": {"box": {"h": 6}}})
    table.upsert([{"key": 1, "a": {"page": 7}}, {"key": 3, "a": {"page": 8}}])
    assert {row["key"]: row["a"] for row in table.to_arrow().to_pylist()} == {
        1: {"page": 7, "box": {"w": 3, "h": 6}},
        2: {"page": None, "box": {"w": None, "h": 6}},
        3: {"page": 8, "box": None},
    }
    with pytest.raises(pilum.InvalidInput, match="would erase"):
        table.upsert([{"key": 1, "a": {"page": 1}}, {"key": 2, "a": {"box": None}}])
    table.update({"a": {"box": None}}, "key = 1")
    assert stored(table, "a", "key = 1") == [{"page": 7, "box": None}]


def test_a_literal_is_read_as_its_column_s_type(write):
    ids = [uuid.UUID(int=n << 100) for n in (1, 2)]
    table = write({"key": ids, "refs": [ids, []], "score": np.float32([0.7, 0.1]), "name": ["a", "b"]})
    for passes_first in (
        col("key") == ids[0],
        col("key") == ids[0].hex,
        f"key < '{ids[1]}'",
        f"key NOT IN (UUID '{ids[1]}')",
        col("refs").has_any([str(ids[1])]),
        col("score") >= 0.7,
        col("score").isin([0.7]),
        "score = 0.7",
    ):
        assert stored(table, "name", passes_first) == ["a"], passes_first
    assert table.get([str(ids[1])], "key")["name"].to_pylist() == ["b"]
    assert tuple(table.upsert([{"key": str(ids[0]), "name": "c"}])) == (0, 1, 0)
    for meaningless in ("key != 'a'", col("key") != b"short", col("key") != 5, col("name") != ids[0]):
        with pytest.raises(pilum.InvalidInput):
            table.delete(meaningless)


def test_json_is_checked_at_any_depth(write):
    broken = pa.array(["{}", "{"], pa.json_())
    for values in (broken, pa.StructArray.from_arrays([broken], ["j"])):
        with pytest.raises(pilum.InvalidInput, match=r'column "a", row 1: .*JSON'):
            write(pa.table({"a": values}))
    table = write({"a": ["[1]"]})
    with pytest.raises(pilum.InvalidInput, match="cast"):
        table.set_metadata({"ARROW:extension:name": "arrow.json"}, "a")
    table.cast_column("a", pa.json_())
    assert table.schema.types == [pa.json_()]


def test_a_pyarrow_expression_passes_the_rows_that_it_does_in_pyarrow(write):
    rows = pa.table(
        {
            "n": [1, 2, None, 4],
            "x": [0.5, math.nan, None, -1.0],
            "s": ["ab", "b", None, ""],
            "ok": [True, False, None, True],
            "at": [NOON, None, NOON.replace(day=3), NOON],
            "p": [{"q": 1}, {"q": 2}, None, {"q": None}],
        }
    )
    table, (n, x, s, ok, at) = write(rows), map(pc.field, rows.column_names[:5])
    tests = [n > 1, pc.scalar(2) >= n, n.isin([1, 4]), n.isin([1, None]), n.is_null(), ok, at > NOON]
    tests += [x > 0, x <= 0, x != 0.5, x == math.nan, x.is_nan(), x.is_null(nan_is_null=True)]
    tests += [n > pc.field("p", "q"), n.is_nan(), pc.field("p", "q") == 2, (n == 1) | (s == "b") & ok]
    tests += [pc.starts_with(s, "a"), pc.match_substring(s, "b"), pc.scalar(True)]
    for test in tests:
        for expression in (test, ~test):
            assert stored(table, "s", expression) == rows.filter(expression)["s"].to_pylist(), expression
    with pytest.raises(pilum.InvalidInput, match="utf8_reverse"):
        table.delete(pc.utf8_reverse(s) == "ba")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pilum.write({"a": [1]}, "~/mine")
    assert len(pilum.open(tmp_path / "mine")) == 1


@pytest.mark.parametrize(
    ("blank", "later", "kind"),
    [
        (np.nan, "text", pa.large_string()),
        (np.nan, 1, pa.float64()),
        (np.nan, [1], pa.list_(pa.int64())),
        (pd.NaT, NOON.replace(tzinfo=dt.UTC), pa.timestamp("us", "UTC")),
        (pd.NaT, NOON.replace(microsecond=1), pa.timestamp("us")),
    ],
)
def test_the_type_that_pandas_guessed_for_no_values_gives_way_once(write, blank, later, kind):
    first, second = pd.DataFrame({"key": [0], "a": [blank]}), pd.DataFrame({"key": [1], "a": [later]})
    appended, upserted = write(first), write(first)
    pd.testing.assert_frame_equal(appended.to_pandas(), first)
    appended.append(second)
    upserted.upsert(second)
    for table in (appended, upserted, write(iter([first, second]))):
        table = pilum.open(table.path)
        assert (table.schema.field("a").type, stored(table)) == (kind, [None, later])
        with pytest.raises(pilum.InvalidInput, match="another kind"):
            table.append({"a": [True]})


def test_a_column_of_the_table_may_first_come_late_in_a_generator(write):
    table = write({"n": [0], "a": ["first"]})
    table.append({"n": n, "a": "late"} if n == 9000 else {"n": n} for n in range(9001))
    assert stored(table, "n", "a = 'late'") == [9000]


def test_a_column_of_decimals_has_room_for_larger_ones(write):
    table = write({"a": [Decimal("1.50")]})
    table.append({"a": [Decimal("123456.25")]})
    assert stored(table) == [Decimal("1.5"), Decimal("123456.25")]
