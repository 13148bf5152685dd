"""Branches from Python and the command, and in engines, loaders and other processes."""

import json
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import pilum
from pilum import distributed


def ids(table: pilum.View) -> list[int]:
    return sorted(table.to_arrow(["id"])["id"].to_pylist())


def try_an_experiment(path: str) -> None:
    """The tests of object stores run this too."""
    table = pilum.write({"id": [1, 2, 3], "label": ["cat", "dog", "cat"]}, path, unique="id")
    trial = table.branch("try/../this")
    trial.update({"label": "lynx"}, "id = 1")
    pilum.write({"id": [4], "label": ["fox"]}, path, mode="append", branch="try/../this")
    table.update({"label": "puma"}, "id = 1")
    table.cleanup(timedelta(0))
    assert table.branches()["try/../this"][:3] == ("main", 1, pilum.open(path, branch="try/../this").version)

    with pytest.raises(pilum.Conflict, match=r"both sides updated 1 row\(s\): id = 1"):
        table.merge("try/../this")
    before = table.version
    assert table.merge("try/../this", prefer="theirs")[:3] == (2, 1, [])
    inserted, deleted, old, new = table.changes(before).paired(columns="label")
    assert (table.version, ids(inserted), ids(deleted)) == (before + 1, [4], [])
    assert (old.to_pydict(), new.to_pydict()) == ({"label": ["puma"]}, {"label": ["lynx"]})

    table.delete("id = 2")
    purged = table.compact(purge=True)
    assert len(purged) == 3 and purged.held_by == ["try/../this"] and "try/../this" in repr(purged)
    trial.backup(f"{path}-backup")
    assert ids(pilum.open(f"{path}-backup", branch="try/../this")) == [1, 2, 3, 4]
    table.drop_branch("try/../this")
    table.cleanup(timedelta(0))
    table.verify(history=True)
    assert (ids(table), table.branches(), table.compact(purge=True).held_by) == ([1, 3, 4], {}, [])
    with pytest.raises(pilum.NotFound, match="dropped"):
        trial.append({"id": [5]})


def test_an_experiment(tmp_path: Path) -> None:
    try_an_experiment(str(tmp_path / "table"))


def test_a_branch_goes_wherever_a_table_does(tmp_path: Path) -> None:
    import duckdb

    def rows(start: int) -> dict[str, object]:
        vectors = np.random.default_rng(start).random((600, 8), dtype=np.float32)
        return {"id": np.arange(start, start + 600), "v": vectors, "text": [f"w{start}"] * 600}

    table = pilum.write(rows(0), tmp_path / "table")
    table.branch("trial")
    table.append(rows(1000))
    trial = distributed.write(map, rows, [2000], tmp_path / "table", mode="append", branch="trial")
    assert trial.version == table.version
    distributed.create_index(map, trial, "v", "ivf_pq")
    trial.create_index("text", "full_text")

    copy = pickle.loads(pickle.dumps(trial.checkout(2)))
    assert (copy.branch_name, ids(copy)[-1], "branch 'trial'" in repr(copy)) == ("trial", 2599, True)
    source = pilum.duckdb.scan(trial)  # noqa: F841
    assert duckdb.sql("SELECT max(id) FROM source").fetchall() == [(2599,)]
    assert pilum.polars.scan(trial).collect()["id"].max() == 2599
    assert trial.copy_to(tmp_path / "copy").branch_name == "main"
    assert [ids(side)[0] for side in trial.changes(table)] == [2000, 1000]

    table.merge("trial")
    assert {index.unindexed_rows for index in table.indexes()} == {0}
    for start in (0, 1000, 2000):
        assert table.search("v", rows(start)["v"][7], k=1)["id"].to_pylist() == [start + 7]
        assert table.search_text("text", f"w{start}", k=700).num_rows == 600

    pickled = pickle.dumps(trial.checkout(1))
    table.drop_branch("trial")
    table.branch("trial", version=1)
    with pytest.raises(pilum.Conflict, match="another is in its place"):
        pickle.loads(pickled)


def test_mistakes_are_explained(tmp_path: Path) -> None:
    table = pilum.write({"id": [1]}, tmp_path)
    trial = table.branch("trial")
    with pytest.raises(pilum.InvalidInput, match="ours and theirs"):
        table.merge("trial", prefer="trial")
    with pytest.raises(pilum.InvalidInput, match="a branch's name"):
        table.merge(trial)
    with pytest.raises(pilum.InvalidInput, match="a branch's name"):
        pilum.open(tmp_path, branch=1)
    with pytest.raises(pilum.NotFound, match="no branch"):
        pilum.write({"id": [1]}, tmp_path, mode="append", branch="other")
    with pytest.raises(pilum.InvalidInput, match="name the key"):
        trial.changes("main").paired()
    with table.transaction() as changes, pytest.raises(pilum.InvalidInput, match="in a transaction"):
        changes.merge("trial")


def test_the_command_branches_and_merges(tmp_path: Path) -> None:
    def run(command: str, *arguments: str, code: int = 0) -> list[dict[str, object]]:
        line = [sys.executable, "-m", "pilum", command, str(tmp_path), *arguments, "--json"]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    table = pilum.write({"id": [1, 2], "n": [0, 0]}, tmp_path)
    table.update({"n": 1}, "id = 1")
    assert run("branch", "trial", "--at", "1")[0]["first_version"] == 1
    run("update", "n = 2", "--branch", "trial")
    assert [row["n"] for row in run("head", "--at", "trial")] == [2, 2]
    run("merge", "trial", code=5)
    assert len(run("merge", "trial", "--on", "id", "--dry-run")[0]["conflicts"]) == 1
    assert run("merge", "trial", "--on", "id", "--prefer", "ours")[0]["added"] == 1
    assert [row["n"] for row in run("head")] == [1, 2]
    assert run("branch", "trial", "--delete") == []

    drop = ["drop", tmp_path.name, "--catalog", str(tmp_path.parent), "--branch", "trial"]
    refused = subprocess.run([sys.executable, "-m", "pilum", *drop], capture_output=True, text=True)
    assert "branch --delete" in refused.stderr and pilum.exists(tmp_path)
