"""Backups of a table that is being written to and cleaned up."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import pilum


def test_every_backup_of_a_live_table_is_whole(tmp_path: Path) -> None:
    table = pilum.write({"id": [0]}, tmp_path / "table")
    table.tag("first")
    stop = threading.Event()

    def write() -> None:
        writer = pilum.open(tmp_path / "table")
        while not stop.is_set():
            writer.append({"id": [len(writer)]})
            if len(writer) % 10 == 0:
                writer.cleanup(timedelta(0))

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for _ in range(20):
                done = table.backup(tmp_path / "backup")
                saved = pilum.open(tmp_path / "backup")
                saved.verify(history=True)
                assert saved.version == done.version
                assert saved.to_arrow()["id"].to_pylist() == list(range(len(saved)))
        finally:
            stop.set()
        writing.result()
    assert len(saved) > len(saved.checkout("first")) == 1


def test_a_table_is_not_its_own_backup(tmp_path: Path) -> None:
    with pytest.raises(pilum.InvalidInput, match="its own backup"):
        pilum.write({"id": [0]}, tmp_path / "table").backup(tmp_path / "table")
