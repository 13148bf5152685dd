"""Struct fields, filling what is missing, conditional upserts, and keys of several columns."""

import pyarrow as pa
import pytest

import pilum
from pilum import col, distributed, sql


def column(table, name):
    return table.to_arrow({"value": sql(name)}, order_by="id")["value"].to_pylist()


def test_a_struct_gains_renames_and_loses_fields(tmp_path):
    anns = [{"by": "bo", "at": {"x": 1, "y": 2}}, None]
    table = pilum.write({"id": [1, 2], "w": [5, 6], "ann": anns}, tmp_path)
    table.create_index(col("ann", "at", "x"), "btree", unique=True)
    table.create_index(sql("upper(ann.by)"), "bitmap")
    table.add_columns({col("ann", "score"): pa.float32(), col("ann", "at", "z"): col("w") * 2, "top": 1})
    table.rename_column("ann.at", "place")
    table.rename_column(col("ann", "by"), "author")
    assert column(table, "ann") == [{"author": "bo", "place": {"x": 1, "y": 2, "z": 10}, "score": None}, None]
    assert table.explain(filter="ann.place.x = 1 OR upper(ann.author) = 'BO'").count(" index: ") == 2

    version = table.version
    for attempt, error in [
        (lambda: table.add_columns({col("ann", "score"): 1}), pilum.AlreadyExists),
        (lambda: table.add_columns({col("ann", "new"): 1, "w": 1}), pilum.AlreadyExists),
        (lambda: table.add_columns({col("w", "new"): 1}), pilum.InvalidInput),
        (lambda: table.rename_column("ann.score", "author"), pilum.AlreadyExists),
        (lambda: table.drop_columns(["ann.place.x", "ann.place.y", "ann.place.z"]), pilum.InvalidInput),
        (lambda: table.drop_columns("ann.missing"), pilum.InvalidInput),
    ]:
        with pytest.raises(error):
            attempt()
    table.drop_columns(["w", "ann.author", col("ann", "place", "y")])
    assert table.version == version + 1
    assert table.to_arrow().to_pylist()[0] == {
        "id": 1,
        "ann": {"place": {"x": 1, "z": 10}, "score": None},
        "top": 1,
    }
    assert [(index.column, index.unique) for index in table.indexes()] == [(("ann", "place", "x"), True)]


@pytest.mark.parametrize("is_spread", [False, True])
def test_a_filter_fills_only_what_is_missing(tmp_path, is_spread):
    vectors = pa.array([[9.0], None, [9.0], None], pa.list_(pa.float32(), 1))
    table = pilum.write({"id": range(4), "v": vectors}, tmp_path)
    table.append({"id": [4, 5], "v": vectors[::2]})
    table.append({"id": [6, 7]})
    table.delete("id = 7")
    seen = []

    def embed(batch):
        seen.extend(batch["id"].to_pylist())
        return {"v": [[float(row)] for row in batch["id"].to_pylist()], "model": ["new"] * len(batch)}

    def fill():
        if is_spread:
            return distributed.add_columns(map, table, embed, ["id"], True, filter="v IS NULL")
        return table.add_columns(embed, reads=["id"], replace=True, filter="v IS NULL")

    fill()
    assert seen == [1, 3, 6]
    assert table.schema.field("v").type == vectors.type
    assert column(table, "v[1]") == [9, 1, 9, 3, 9, 9, 6]
    assert column(table, "model") == [None, "new", None, "new", None, None, "new"]
    filled = table.to_arrow()
    fill()
    assert seen == [1, 3, 6]
    assert table.to_arrow() == filled


def test_a_filtered_fill_keeps_categories_and_takes_in_racing_rows(tmp_path):
    kinds = pa.DictionaryArray.from_arrays(pa.array([1, None], pa.int8()), ["unused", "b"])
    table = pilum.write({"id": [0, 1], "kind": kinds}, tmp_path)
    racing = [{"id": [2, 3], "kind": [None, "b"]}]

    def label(batch):
        while racing:
            pilum.open(tmp_path).append(racing.pop())
        return {"kind": ["a"] * len(batch)}

    table.add_columns(label, replace=True, filter="kind IS NULL")
    assert column(table, "kind") == ["b", "a", "a", "b"]
    assert table.categories("kind").to_pylist() == ["unused", "b", "a"]
    table.add_columns({"q": sql("6 // id")}, filter="id > 0")
    assert column(table, "q") == [None, 6, 3, 2]


def test_columns_are_joined_on_row_ids(tmp_path):
    table = pilum.write({"id": [1, 2, 3]}, tmp_path)
    table.update({"id": 4}, "id = 1")
    scored = table.to_arrow({"_rowid": col("_rowid"), "score": col("id") * 10}, "id > 2")
    table.add_columns(scored, on="_rowid")
    assert column(table, "score") == [None, 30, 40]


def test_an_upsert_can_only_update_and_only_if_a_condition_holds(tmp_path):
    table = pilum.write({"id": [1, 2, 3, 4], "seen": [5, 5, None, 5], "note": list("abcd")}, tmp_path)
    rows = {"id": [1, 2, 3, 9], "seen": [6, 4, 7, 8]}
    newer = "source.seen > target.seen"
    assert table.upsert(rows, on="id", when_not_matched="ignore", only_if=newer) == (0, 1, 0)
    assert column(table, "concat(id, seen, note)") == ["16a", "25b", "3c", "45d"]
    assert table.upsert(rows, on="id", only_if=col("target", "seen").is_null(), delete_missing="true") == (
        1,
        1,
        1,
    )
    assert column(table, "concat(id, seen, note)") == ["16a", "25b", "37c", "98"]
    assert table.upsert(
        {"id": [2, 8], "seen": [0, 0], "note": ["x", "y"]}, on="id", when_not_matched="ignore"
    ) == (0, 1, 0)
    assert table.upsert({"id": [8]}, on="id", when_not_matched="ignore") == (0, 0, 0)
    assert column(table, "concat(id, seen, note)") == ["16a", "20x", "37c", "98"]
    with pytest.raises(pilum.InvalidInput, match=r"source\.seen or target\.seen"):
        table.upsert(rows, on="id", only_if="seen > 1")


def test_a_key_of_several_columns(tmp_path):
    rows = {"doc": ["a", "a", "ab", None, None], "chunk": [1, 2, 1, 1, 1], "id": range(5)}
    table = pilum.write(rows, tmp_path, unique=[("doc", "chunk")])

    def assert_unique():
        with pytest.raises(pilum.InvalidInput, match=r"\(doc, \w+\) is a unique key.* doc = 'a' AND \w+ = 2"):
            table.append(table.to_arrow(filter="id = 1"))

    assert_unique()
    assert table.upsert({"chunk": [1, 2], "doc": ["ab", "ab"], "id": [7, 8]}) == (1, 1, 0)
    with pytest.raises(pilum.InvalidInput, match="unique key"):
        table.update({"chunk": 1})
    table.optimize()
    with table.profile() as profile:
        assert table.get([(2, "a"), (9, "a")], on=["chunk", "doc"])["id"].to_pylist() == [1, None]
    assert profile.counts["rows_from_index"] == 1
    table.cast_column("chunk", pa.int8())
    table.rename_column("chunk", "part")
    assert_unique()
    table.drop_index(("doc", "part"))
    assert table.append(table.to_arrow(filter="id = 1")) == 1
    with pytest.raises(pilum.InvalidInput, match="unique key"):
        table.create_index(("doc", "part"), "btree", unique=True)
