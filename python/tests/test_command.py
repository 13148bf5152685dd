"""The `pilum` command, apart from the details of `import` and `export`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import pilum


@pytest.fixture
def ask(command):
    return lambda *arguments: [json.loads(line) for line in command(*arguments, "--json").splitlines()]


@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow", "rows.csv", "rows.tsv", "rows.JSONL"])
def test_an_export_imports_as_the_same_rows(command, write, name):
    data = pa.table(
        {
            "id": [1, 2, None],
            "price": [0.1, -1e300, 3.0],
            "text": ['a, "b"\nc', " padded ", "=1+1"],
            "=name": ["'=quoted", "é", None],
            "day": pa.array([0, 19_000, None], pa.date32()),
            "at": pa.array([1, None, 1_700_000_000_000_000], pa.timestamp("us", "UTC")),
            "ok": [True, False, None],
        }
    )
    command("export", write(data).path, name)
    command("import", name, "copy")
    assert pilum.open("copy").to_arrow().equals(data)


def test_compressed_and_streamed_arrow_files_import(command, scenes):
    pyarrow.feather.write_feather(scenes, "rows.feather", compression="lz4")
    with pa.ipc.new_stream("rows.arrows", scenes.schema) as writer:
        writer.write_table(scenes)
    command("import", "rows.feather", "t")
    command("import", "rows.arrows", "t", "--mode", "append")
    assert pilum.open("t").to_arrow().equals(pa.concat_tables([scenes, scenes]))


def test_exported_text_is_no_formula_unless_asked(command, write):
    path = write({"text": ["=cmd()", "@x", "plain"], "number": [-1, 2, 3]}).path
    lines = command("export", path, "-", "--format", "csv").splitlines()
    assert lines[1:] == ['"\'=cmd()",-1', '"\'@x",2', '"plain",3']
    assert '"=cmd()"' in command("export", path, "-", "--format", "csv", "--raw-text")


def test_an_export_replaces_a_file_only_by_force_and_only_when_whole(command, table):
    Path("rows.csv").write_text("mine")
    assert "--force" in command("export", table.path, "rows.csv", code=4)
    assert "CSV" in command("export", table.path, "rows.csv", "--force", code=2)
    assert [path.read_text() for path in Path().iterdir() if path.is_file()] == ["mine"]
    command("export", table.path, "rows.parquet", "--columns", "id", "--filter", "id < 3")
    assert pq.read_table("rows.parquet").to_pydict() == {"id": [0, 1, 2]}


def test_rows_are_shown_by_head_take_and_search(ask, command, table, scenes):
    assert ask("head", table.path, "-n", 2, "-c", "id", "-f", "id > 5") == [{"id": 6}, {"id": 7}]
    assert ask("take", table.path, "17,3,17", "-c", "id") == [{"id": 17}, {"id": 3}, {"id": 17}]
    command("index", table.path, "embedding", "ivf_pq", "--metric", "cosine")
    command("index", table.path, "note", "full_text", "--stem", "english")
    vector = json.dumps(scenes["embedding"][42].as_py())
    assert ask("search", table.path, "embedding", "--vector", vector, "-k", 1, "-c", "id")[0]["id"] == 42
    hits = ask("search", table.path, "note", "--text", "bridges", "-f", "device < 100")
    assert len(hits) == 10
    assert all("bridge" in hit["note"] and hit["device"] < 100 for hit in hits)
    assert "cosine" in command("search", table.path, "embedding", "--vector", vector, "--explain")


def test_searches_have_pages_groups_and_text_queries(ask, command, table, write):
    query = "fuzzy('brigde') AND NOT 'rain'"
    page = {"k": 2, "offset": 1, "group_by": "vehicle", "group_size": 2, "highlight": True, "columns": "id"}
    want = table.search_text("note", pilum.text.parse(query), **page).to_pylist()
    flags = ["-k", 2, "--offset", 1, "--group-by", "vehicle", "--group-size", 2, "--highlight", "-c", "id"]
    hits = ask("search", table.path, "note", "--query", query, *flags)
    assert [(hit["id"], hit["_matches"]) for hit in hits] == [(row["id"], row["_matches"]) for row in want]
    assert len(hits) == 4
    command("index", table.path, "note", "full_text", "--tokenizer", "code")
    tokens = ask("analyze", table.path, "note", "aB")[0]["tokens"]
    assert [token["term"] for token in tokens] == ["ab", "a", "b"]
    lists = write({"m": [[[0.0, 1.0]], [[1.0, 0.0], [0.0, 3.0]]]})
    hits = ask("search", lists.path, "m", "--vector", "[[1, 0], [0, 3]]")
    assert [hit["_distance"] for hit in hits] == [0, 6]


def test_the_recall_is_measured_for_sampled_rows_or_a_file_of_queries(ask, command, table, scenes):
    command("index", table.path, "embedding", "ivf_pq", "--quantizer", "pq", "--bits", 2)
    [index] = ask("info", table.path)[0]["indexes"]
    assert "quantizer=pq, bits=2, measured_recall=" in index["settings"]
    table = pilum.open(table.path)
    assert table.indexes()[0].settings == index["settings"]
    assert ask("measure-recall", table.path, "embedding")[0]["recall"] >= 0.95

    queries = scenes["embedding"][:50].to_pylist()
    Path("queries.jsonl").write_text("".join(json.dumps({"q": query}) + "\n" for query in queries))
    settings = ("--queries", "queries.jsonl", "-k", 5, "--recall", 0.3, "-f", "id > 99")
    reached = table.measure_recall("embedding", queries, k=5, recall=0.3, filter="id > 99")
    assert ask("measure-recall", table.path, "embedding", *settings) == [
        {"k": 5, "recall": round(reached, 4)}
    ]
    Path("queries.jsonl").write_text('{"q": [1, 2]}\n{"q": [1]}\n')
    assert "one length" in command("measure-recall", table.path, "embedding", *settings, code=2)
    assert "another kind" in command("index", table.path, "id", "btree", "--bits", 2, code=2)


def test_stored_text_cannot_drive_the_terminal(command, write):
    assert command("head", write({"a\x07": ["\x1b[2J"]}).path) == "a\\u{7}\n\\u{1b}[2J\n"


def test_info_shows_the_schema_storage_indexes_and_versions(ask, command, table):
    command("index", table.path, "id", "btree", "--unique")
    [info] = ask("info", table.path)
    assert (info["version"], info["rows"]) == (2, 3000)
    assert [column["column"] for column in info["schema"]] == table.schema.names
    assert {pages["column"] for pages in info["storage"] if pages["bytes"] > 0} == set(table.schema.names)
    assert [(index["kind"], index["unique"], index["indexed_rows"]) for index in info["indexes"]] == [
        ("btree", True, 3000)
    ]
    assert ask("index", table.path, "id", "btree", "--drop")[0]["indexes"] == []
    assert "layout" in command("info", table.path)


def test_history_is_tagged_restored_and_cleaned(ask, table):
    table.delete("id >= 10")
    assert ask("tag", table.path, "full", "--at", 1) == [{"tag": "full", "version": 1}]
    assert len(ask("head", table.path, "--at", "full", "-n", 20)) == 20
    assert ask("optimize", table.path, "--purge")[0]["rows"] == 10
    assert ask("restore", table.path, "full")[0]["rows"] == 3000
    count = len(ask("versions", table.path))
    assert ask("cleanup", table.path)[0]["versions"] == 0
    assert ask("cleanup", table.path, "--older-than", "0s", "--dry-run")[0]["versions"] > 0
    assert len(ask("versions", table.path)) == count
    ask("cleanup", table.path, "--older-than", "0s")
    assert 2 not in [version["version"] for version in ask("versions", table.path)]
    assert ask("verify", table.path, "--history")[0]["whole"]


def test_a_tag_of_digits_is_found_and_told_from_a_version(ask, command, write):
    table = write({"id": [1]})
    table.append({"id": [2]})
    command("tag", table.path, "2024", "--at", 1)
    command("tag", table.path, "2", "--at", 1)
    assert "version:2 or tag:2" in command("head", table.path, "--at", 2, code=2)
    assert [len(ask("head", table.path, "--at", at)) for at in ("2024", "tag:2", "version:2")] == [1, 1, 2]
    assert ask("restore", table.path, "2024")[0]["rows"] == 1


def test_exit_codes_tell_the_kind_of_failure(command, table):
    assert "missing" in command("info", "missing", code=3)
    assert "vehicle" in command("head", table.path, "-c", "vehicel", code=2)
    assert "--format" in command("import", "rows.xlsx", "t", code=2)
    assert "secret" not in command("info", table.path, "--storage-option", "secret", code=2)
    assert json.loads(command("take", table.path, 3000, "--json", code=2))["error"] == "invalid_input"
    damaged = max(Path(table.path).rglob("*.pilum"))
    content = bytearray(damaged.read_bytes())
    content[len(content) // 2] ^= 1
    damaged.write_bytes(content)
    assert damaged.name in command("verify", table.path, code=7)


def test_a_closed_pipe_ends_the_module_quietly(table):
    export = [sys.executable, "-m", "pilum", "export", table.path, "-", "--format", "jsonl"]
    with subprocess.Popen(export, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == 0
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_expressions_select_order_change_and_index(command, ask):
    Path("rows.csv").write_text("doc,chunk,w\na,1,10\na,2,30\nb,1,20\n")
    command("import", "rows.csv", "t", "--unique", "doc,chunk")
    assert ask("update", "t", "w + chunk AS w", "--filter", "upper(doc) = 'A'")[0]["updated"] == 2
    command("add-columns", "t", "w * w AS area")
    command("index", "t", "area % 2", "bitmap")
    assert [
        str(index.column) for index in sorted(pilum.open("t").indexes(), key=lambda index: index.kind)
    ] == [
        "sql('area % 2')",
        "sql('row_key(doc, chunk)')",
    ]
    top = ask(
        "head", "t", "--select", "doc || chunk AS name, area", "--order-by", "area DESC", "--offset", "1"
    )
    assert top == [{"name": "b1", "area": 400}, {"name": "a1", "area": 121}]
    drawn = pilum.open("t").sample(2, seed=5).to_pylist()
    assert ask("head", "t", "--sample", "2", "--seed", "5") == drawn


def test_changes_and_reads_are_spelled_as_in_sql(command, ask):
    pilum.write({"id": [1, 2, 3], "n": [5, None, 7], "m": [{"a": 1, "b": True}] * 3}, "t")
    command("update", "t", "n = n + 1, m.b = id > 1 AND n = 7, 9 AS m.a")
    command("add-columns", "t", "same = id = 1, id = 2 AS other")
    command("index", "t", "id,n", "btree", "--unique")
    assert pilum.open("t").get([(3, 8)])["m"].to_pylist() == [{"a": 9, "b": True}]
    assert ask("delete", "t", "-f", "same")[0]["deleted"] == 1
    for order, expected in [("n DESC NULLS LAST", [6, 4]), ("n NULLS FIRST", [4, 6]), ("d DESC", [6, 4])]:
        rows = ask("head", "t", "--select", "*, id * 2 AS d", "--order-by", order)
        assert [row["d"] for row in rows] == expected
        assert list(rows[0]) == ["id", "n", "m", "same", "other", "d"]


def test_a_timestamp_beyond_the_calendar_is_shown_as_such(command):
    pilum.write({"z": pa.array([8_210_266_876_799], pa.timestamp("s", "Asia/Tokyo"))}, "t")
    assert "(out of range)" in str(command("head", "t"))


def test_a_graph_is_built_from_python_and_from_the_command(command, write):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((10_000, 6), np.float32) @ rng.standard_normal((6, 32), np.float32)
    ours, theirs = (write({"id": np.arange(len(points)), "v": points}) for _ in range(2))
    ours.create_index("v", "ivf_pq", metric="l2", graph=True)
    command("index", theirs.path, "v", "ivf_pq", "--metric", "l2", "--graph")
    for table in (ours, pilum.open(theirs.path)):
        assert "graph: in 1 segments" in table.explain("search", "v", points[7])
        assert table.search("v", points[7], k=1)["id"].to_pylist() == [7]
