"""Expressions in filters, reads and changes: their errors, their rewriting, JSON, and indexes on them."""

import math
import pickle
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import pilum
from pilum import call, col, distributed, lit, sql, when


@pytest.fixture
def photos(tmp_path):
    rows = {
        "id": [1, 2, 3, 4],
        "w": pa.array([100, 300, 0, None], pa.int32()),
        "h": pa.array([50, 200, 70, 10], pa.int32()),
        "label": ["Dune", "dune", "12", None],
        "ann": [{"by": "bo", "n": 1}, {"by": None, "n": 2}, None, {"by": "cy", "n": 4}],
        "boxes": [
            [{"kind": "dog", "p": 0.95}],
            [{"kind": "dog", "p": 0.5}, {"kind": "cat", "p": 1.0}],
            [],
            None,
        ],
    }
    return pilum.write(rows, tmp_path / "photos")


def ids(table, filter=None):
    return table.to_arrow(["id"], filter, order_by="id")["id"].to_pylist()


def values(table, expression):
    return table.to_arrow({"value": expression}, order_by="id")["value"].to_pylist()


def test_the_builder_means_what_the_text_does(photos):
    w, h, label = col("w"), col("h"), col("label")
    for built, text in [
        (w * h + 1, "w * h + 1"),
        (1 - (w - h) / 2, "1 - (w - h) / 2"),
        (-(w // 7) % 4, "-(w // 7) % 4"),
        (abs(w) ** 2, "abs(w) ^ 2"),
        (label.lower().substr(1, 2), "substr(lower(label), 1, 2)"),
        (call("coalesce", label, "w * h"), "coalesce(label, 'w * h')"),
        (
            when(w > 200, "wide").when(w > 0, "narrow").otherwise(None),
            "CASE WHEN w > 200 THEN 'wide' WHEN w > 0 THEN 'narrow' END",
        ),
        (label.try_cast(pa.int8()), "TRY_CAST(label AS TINYINT)"),
        (lit(label.ilike("d%") & label.like("_une")), "label ILIKE 'd%' AND label LIKE '_une'"),
        (col("boxes").list_transform(lambda box: box.field("p") * w), "list_transform(boxes, b -> b.p * w)"),
    ]:
        assert values(photos, built) == values(photos, sql(text)), text
        assert repr(pickle.loads(pickle.dumps(built))) == repr(built)
        assert values(photos, eval(repr(built))) == values(photos, built)
    assert ids(photos, w * h > 40_000) == ids(photos, "w * h > 40000 AND lower(label) = 'dune'") == [2]


def test_items_of_lists_are_tested_together_with_their_row(photos):
    boxes = col("boxes")
    assert ids(photos, boxes.any(lambda box: (box.field("kind") == "dog") & (box.field("p") > 0.9))) == [1]
    assert ids(photos, boxes.all(lambda box: box.field("kind") == "dog")) == [1, 3]
    assert ids(photos, ~boxes.any(lambda box: box.field("p") * 100 > col("h"))) == [2, 3]
    assert ids(photos, boxes.any(lambda a: boxes.any(lambda b: a.field("p") < b.field("p")))) == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h // w", "h // w: division by zero, given 70 and 0"),
        ("h / w", "h / w: division by zero"),
        ("id + 9223372036854775805", "id + 9223372036854775805: the result is out of range, given 3"),
        ("CAST(label AS INT)", 'CAST(label AS INT): the cast fails, given "Dune"'),
        ("CAST(w AS TINYINT)", "the cast fails, given 300"),
        ("label->>'a'", "the text is not JSON"),
        ("length(repeat(label, 1000000000))", "longer than 256 MiB"),
        ("lowr(label)", "unknown function lowr; did you mean lower?"),
        ("label + 1", "expected a number of up to 38 digits, but label is Utf8"),
        ("coalesce(label, w)", "w is Int32, which does not go with Utf8"),
        ("lower(label, 1)", "lower takes 1 argument"),
        ("regexp_matches(label, '(')", "unclosed group"),
        ("regexp_matches(label, '((a{999}){999}){999}')", "size limit"),
        ("+".join(["w"] * 300), "more than 256 deep"),
        ("(" * 40 + "w" + " BETWEEN 1 AND 2)" * 40, "more than 100000 parts"),
    ],
)
def test_a_failure_names_its_expression_and_changes_nothing(photos, text, message):
    for attempt in [
        lambda: photos.count(f"({text}) IS NULL"),
        lambda: photos.delete(f"({text}) IS NOT NULL"),
        lambda: photos.to_arrow({"value": sql(text)}),
        lambda: photos.update({"id": sql(text)}),
        lambda: photos.add_columns({"new": sql(text)}),
        lambda: photos.create_index(sql(text), "btree"),
    ]:
        with pytest.raises(pilum.InvalidInput) as refused:
            attempt()
        assert message in str(refused.value)
    assert pilum.open(photos.path).version == 1


@pytest.mark.parametrize("indexed", [False, True])
def test_a_row_that_is_ruled_out_cannot_fail(tmp_path, indexed):
    rows = range(40_000)
    table = pilum.write(
        {"id": rows, "d": [row % 5 for row in rows], "s": [f"{row % 5 or 'x'}" for row in rows]}, tmp_path
    )
    for name in ["id", "d"] if indexed else []:
        table.create_index(name, "btree")
    # One row in five fails each of these terms, and one in five passes it.
    for term in ["100 // d = 50", "CAST(s AS INT) = 2"]:
        assert table.count(f"d != 0 AND {term}") == table.count(f"{term} AND d != 0") == 8000
        assert table.count(f"{term} OR id % 5 = 0") == table.count(f"NOT (NOT {term} AND d > 0)") == 16_000
        assert table.count(f"CASE WHEN d = 0 THEN false ELSE {term} END") == 8000
        assert table.count(f"coalesce(nullif(d = 0, false), {term})") == 16_000
        assert table.count(f"{term} AND id BETWEEN 1 AND 4") == 1
        with pytest.raises(pilum.InvalidInput, match="given"):
            table.count(f"{term} AND id BETWEEN 1 AND 5")
    assert table.to_arrow({"q": sql("4 // d")}, "id > 0", limit=2)["q"].to_pylist() == [4, 2]
    table.delete("d = 0")
    assert table.count("100 // d = 50") == table.count("CAST(s AS INT) = 2") == 8000
    assert table.update({"id": sql("id // d")}) == 32_000


def test_monotone_expressions_become_ranges(tmp_path):
    rows = range(100_000)
    times = [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=row) for row in rows]
    zoned = pa.array(times, pa.timestamp("us", "America/St_Johns"))
    table = pilum.write({"x": rows, "f": [row / 8 for row in rows], "ts": times, "zoned": zoned}, tmp_path)
    for text, count in [
        ("x + 1 > 99990", 10),
        ("5 - x * 2 >= -3", 5),
        ("x // 1000 IN (3, 5)", 2000),
        ("floor(f * 2) = 7", 4),
        ("year(ts) = 2024", 366 * 24),
        ("CAST(ts AS DATE) = DATE '2021-02-03'", 24),
        ("date_trunc('day', zoned) = '2020-11-01'", 25),
        ("x < 2 + 3", 5),
    ]:
        with table.profile() as profile:
            assert table.count(text) == count, text
        assert profile.counts["rows_skipped"] > 80_000, text
    table.create_index("x", "btree")
    assert "btree index: x + 1 = 5" in table.explain(filter="x + 1 = 5")


def test_a_range_keeps_the_failures_and_the_nans_of_its_expression(tmp_path):
    table = pilum.write({"x": [1, 2**63 - 1], "f": [math.nan, -math.inf]}, tmp_path)
    assert table.count("x - 1 > 0") == 1
    assert table.count("-f > 0") == 2
    for text in ["x + 1 > 5", "x + 1 < 5", "CAST(f AS INT) = 0"]:
        with pytest.raises(pilum.InvalidInput, match="given"):
            table.count(text)


def test_results_are_stored_by_the_one_rule(tmp_path):
    schema = pa.schema({"n": pa.int8(), "price": pa.decimal128(5, 2), "f": pa.float32(), "s": pa.string()})
    table = pilum.write(
        {"n": [127], "price": [Decimal("1.25")], "f": [1.0], "s": ["x"]}, tmp_path, schema=schema
    )
    for name, text in [
        ("n", "n + 1"),
        ("n", "n / 2"),
        ("price", "price * 1.1"),
        ("price", "price * 1000"),
        ("s", "n"),
    ]:
        with pytest.raises(pilum.InvalidInput, match=f'column "{name}": cannot store'):
            table.update({name: sql(text)})
    table.update({"n": col("n") - 1, "price": sql("round(price * 1.1, 2)"), "f": col("n") / 3, "s": "n - 1"})
    assert table.schema == schema
    assert table.to_arrow().to_pylist() == [
        {"n": 126, "price": Decimal("1.38"), "f": pytest.approx(127 / 3), "s": "n - 1"}
    ]


def test_an_update_reads_each_row_as_it_was(photos):
    changes = {
        "w": col("h"),
        "h": col("w"),
        "label": sql("lower(label)"),
        col("ann", "by"): "ann",
        "ann.n": sql("ann.n * 2"),
    }
    assert photos.update(changes, "id <= 2") == 2
    assert values(photos, sql("concat_ws(' ', w, h, label, ann.by, ann.n)")) == [
        "50 100 dune ann 2",
        "200 300 dune ann 4",
        "0 70 12",
        "10 cy 4",
    ]


def test_an_update_computes_categories_blobs_and_first_types(tmp_path):
    kinds = pa.array(["a", "b"] * 100, pa.dictionary(pa.int8(), pa.string()))
    table = pilum.write(
        {"id": range(200), "kind": kinds, "data": [b"xyz"] * 200, "size": [None] * 200},
        tmp_path,
        blobs="data",
    )
    table.update({"kind": sql("kind || id"), "size": col("data").octet_length()}, "id > 0")
    assert values(table, col("kind"))[:3] == ["a", "b1", "a2"]
    assert table.categories("kind").to_pylist()[:2] == ["a", "b"]
    assert values(table, col("size"))[:2] == [None, 3]
    assert values(table, col("data"))[:2] == [b"xyz"] * 2


def test_every_read_computes_columns(photos, tmp_path):
    area = {"id": col("id"), "area": col("w") * col("h"), "text": "w * h"}
    expected = [{"id": 2, "area": 60_000, "text": "w * h"}]
    assert photos.to_arrow(area, "id = 2").to_pylist() == expected
    assert photos.take([1], area).to_pylist() == photos.get([2], "id", area).to_pylist() == expected
    assert photos.to_arrow(area, "id = 9").schema == photos.scan(area).schema
    tasks = pickle.loads(pickle.dumps(distributed.scan_tasks(photos, area, "w * h > 40000", most_rows=1)))
    assert [row for task in tasks for row in task.scan().read_all().to_pylist()] == expected

    points = pilum.write(
        {"id": [1, 2], "v": pa.array([[0.0], [2.0]], pa.list_(pa.float32(), 1)), "t": ["a", "b"]},
        tmp_path / "p",
    )
    assert points.search("v", [0.0], columns=["_distance", "id"]).to_pydict() == {
        "_distance": [0, 4],
        "id": [1, 2],
    }
    assert points.search("v", [0.0], columns={"far": col("_distance").sqrt()})["far"].to_pylist() == [0, 2]
    assert points.search_text("t", "b", columns=["_score"]).column_names == ["_score"]
    assert distributed.search(map, points, "search", "v", [0.0], filter="id * 2 = 4")["id"].to_pylist() == [2]


def test_a_transaction_counts_an_expression_as_a_read(photos):
    def race(other_width):
        with photos.transaction() as pending:
            pending.append({"id": [pending.count("w * h > 40000") + 100]})
            pilum.open(photos.path).append({"id": [9], "w": [other_width], "h": [100]})

    race(1)
    with pytest.raises(pilum.Conflict):
        race(1000)


def test_a_hash_depends_on_values_and_never_changes(tmp_path):
    table = pilum.write({"id": range(10_000), "narrow": pa.array(range(10_000), pa.int16())}, tmp_path)
    assert table.count("hash(id) = hash(narrow)") == 10_000
    assert 900 < table.count("hash(id, 1) % 10 = 0") < 1100
    assert 50 < table.count("hash(id, 1) % 10 = 0 AND hash(id, 2) % 10 = 0") < 150
    # The published XXH64 of no bytes.
    assert values(table, sql("hash('')"))[0] == 0xEF46DB3751D8E999


@pytest.fixture
def events(tmp_path):
    documents = [
        {"user": {"id": 7, "plan": "pro"}, "tags": ["a", 1.5], "ok": True},
        '{ "user" : {"\\u0069d": "8", "plan": null}, "a.b": [ 1 ,2 ] }',
        [1, 2],
        None,
    ]
    return pilum.write(
        {"id": [1, 2, 3, 4], "meta": documents},
        tmp_path / "events",
        schema=pa.schema({"id": pa.int64(), "meta": pa.json_()}),
    )


def test_json_is_written_from_values_and_read_by_paths(events):
    for text, expected in [
        ("meta->'user'->>'plan'", ["pro", None, None, None]),
        ("json_get_int(meta, 'user', 'id')", [7, 8, None, None]),
        ("json_get_int(meta, 'user', 'plan')", [None] * 4),
        ("json_get_float(meta, 'tags', -1)", [1.5, None, None, None]),
        ("json_get_bool(meta, 'ok')", [True, None, None, None]),
        ("meta->'$.\"a.b\"'", [None, "[ 1 ,2 ]", None, None]),
        ("json_get_string(json_get(meta, 'a.b'), '1')", [None, "2", None, None]),
        ("CAST(meta->'user'->'id' AS INT)", [7, 8, None, None]),
        ('meta->\'user\' = \'{"plan":"pro","id":7}\'', [True, False, None, None]),
        ("json_array_contains(meta, '$.tags', 'a')", [True, False, False, None]),
        ("json_keys(meta)", [["user", "tags", "ok"], ["user", "a.b"], [], None]),
    ]:
        assert values(events, sql(text)) == expected, text
    events.update({"meta": {"é": [None]}}, "id = 3")
    events.append([{"id": 5, "meta": {"n": 1}}])
    assert values(events, col("meta"))[2:] == ['{"é": [null]}', None, '{"n": 1}']
    for bad in [{"x": math.nan}, {"x": object()}, sql("'{' || id")]:
        with pytest.raises(pilum.InvalidInput):
            events.update({"meta": bad})


def test_an_index_on_an_expression_follows_its_columns(events):
    def check(column, count):
        text = f"json_get_int({column}->'user', 'id') = 7"
        reopened = pilum.open(events.path)
        assert "btree index" in reopened.explain(filter=text)
        assert reopened.count(text) == count

    events.create_index(sql("json_get_int(meta, 'user', 'id')"), "btree")
    check("meta", 1)
    assert "index" not in events.explain(filter="meta IS NULL")
    events.append({"id": [5], "meta": [{"user": {"id": 7}}]})
    events.rename_column("meta", "doc")
    check("doc", 2)
    events.add_columns({"doc": sql("replace(doc, '\"8\"', '7')")}, replace=True)
    check("doc", 3)
    pilum.write({"id": [1], "doc": ['{"user": {"id": 7}}']}, events.path, mode="overwrite")
    check("doc", 1)
    events.refresh()
    (index,) = events.indexes()
    events.drop_index(index.column)
    distributed.create_index(map, events, sql("length(doc) + id"), "bitmap")
    assert "bitmap index" in events.explain(filter="len(doc) + id > 1")
    events.drop_columns("id")
    assert events.indexes() == []


def test_chains_that_share_a_start_or_an_end_stay_apart():
    a, b, c, d, e = (col(name) == 1 for name in "abcde")
    start = a | b
    chains = [start | c, start | d, e | start, d | start, start | start, (start | c) & d & e, start]
    assert [str(chain).replace(" = 1", "") for chain in chains] == [
        "a OR b OR c",
        "a OR b OR d",
        "e OR a OR b",
        "d OR a OR b",
        "a OR b OR a OR b",
        "(a OR b OR c) AND d AND e",
        "a OR b",
    ]


def test_a_long_chain_grows_at_either_end(photos):
    chain = col("id") == 1
    for key in range(3, 10_000):
        link = (col("id") == key) & (col("h") == 70)
        chain = chain | link if key % 2 else link | chain
    assert photos.to_arrow(filter=pickle.loads(pickle.dumps(chain)))["id"].to_pylist() == [1, 3]
