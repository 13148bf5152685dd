"""Spreads scans, searches, writes and index builds over processes or machines.

Each function takes a `map`, such as `ProcessPoolExecutor().map`, which must return results in order. All
that it is given pickles, and every worker must be able to open the table. The result is the same as that of
the table's own method.
"""

import copy
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa

from pilum import _pilum
from pilum._commits import commits
from pilum._data import Data, to_stream
from pilum._new_columns import new_columns
from pilum._pilum import Context
from pilum._table import Access, IndexKind, Path, StorageOptions, Subject, Table, WriteMode, names_in
from pilum._view import Columns, Outputs, Where

__all__ = ["ScanTask", "add_columns", "create_index", "scan_tasks", "search", "write"]

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class ScanTask(NamedTuple):
    """One part of a scan. `rows` is how many it covers, before the filter."""

    table: Table
    part: bytes
    rows: int

    def scan(self) -> pa.RecordBatchReader:
        """The part's rows, as a stream."""
        return self.table._finish_scan(_pilum.scan_task(self.table._handle, self.part))

    def to_arrow(self) -> pa.Table:
        """The part's rows."""
        return _pilum.scan_task(self.table._handle, self.part).run()


def scan_tasks(
    table: Table, columns: Outputs = None, filter: Where = None, most_rows: int | None = None
) -> list[ScanTask]:
    """Splits a scan into parts of at most `most_rows`, whose rows, in order, are the scan's."""
    table = copy.copy(table)
    return [ScanTask(table, *task) for task in table._plan("scan", columns, filter).tasks(most_rows)]


def search(
    map: Map,
    table: Table,
    verb: Literal["search", "search_text", "search_hybrid"],
    /,
    *args: Any,
    **kwargs: Any,
) -> pa.Table:
    """Calls the table's method `verb`, with a task for each index segment."""
    table = _for_workers(table)
    part = functools.partial(_search_part, table)
    return in_rounds(table._plan(verb, *args, **kwargs), lambda tasks: list(map(part, tasks)))


@commits
def create_index(map: Map, table: Table, column: Subject, kind: IndexKind, **settings: Any) -> None:
    """`Table.create_index`: trains here, builds each `segment_rows` rows as a task, and commits once."""
    _move_to_latest(table)
    build = _pilum.IndexBuild(table._handle, column, _pilum.IndexOptions(kind, settings))
    build.commit(table._handle, list(map(functools.partial(_index_part, _for_workers(table)), build.tasks())))


@commits
def add_columns(
    map: Map,
    table: Table,
    function: Callable[[pa.RecordBatch], Data],
    reads: Columns = None,
    replace: bool = False,
    *,
    schema: pa.Schema | None = None,
    batch_size: int | None = None,
    filter: Where = None,
) -> None:
    """`Table.add_columns`, with a task for each fragment. Rows added meanwhile are computed here."""
    _move_to_latest(table)
    columns = functools.partial(new_columns, function, reads, None, schema, batch_size, None, filter)
    part = functools.partial(_columns_part, _for_workers(table), columns, replace)
    columns().add(table._handle, replace, list(map(part, _pilum.id_ranges(table._handle))))


@commits
def write(
    map: Map,
    read: Callable[[Any], Data],
    shards: Iterable[Any],
    path: Path,
    mode: WriteMode = "create",
    schema: pa.Schema | None = None,
    blobs: str | Iterable[str] = (),
    unique: Columns = None,
    *,
    branch: str | None = None,
    storage_options: StorageOptions = None,
    context: Context | None = None,
) -> Table:
    """`pilum.write`, with a task that writes `read(shard)` for each shard. All commit as one version."""
    access = Access(storage_options, context, branch)
    place = destination(access, path, mode, names_in(blobs), unique)
    staged = list(map(functools.partial(_rows_part, place, read, schema), shards))
    return Table(place().commit(staged or [place().stage(to_stream(None, schema))]), access)


def in_rounds(planned: _pilum.Search, run: Callable[[list[bytes]], list[bytes]]) -> pa.Table:
    """The result of a search, each round of whose tasks is done by `run`."""
    outcome = planned.tasks()
    while isinstance(outcome, list):
        outcome = planned.merge(run(outcome))
    return outcome


def destination(
    access: Access, path: Path, mode: WriteMode, blobs: list[str], unique: Columns
) -> Callable[[], _pilum.Place]:
    """Where and how to write, in a form that pickles."""
    # A worker may have another working directory.
    path = path if "://" in os.fspath(path) else os.path.abspath(os.path.expanduser(path))
    return functools.partial(_place, access.entrusted(), path, mode, blobs, unique)


def _move_to_latest(table: Table) -> None:
    """Unlike `refresh`, refuses a handle that was opened at an older version, as any change does."""
    with table.transaction():
        pass


def _for_workers(table: Table) -> Table:
    """A handle of its own, which takes its credentials through any `map`."""
    table = copy.copy(table)
    table._access = table._access.entrusted()
    return table


def _search_part(table: Table, task: bytes) -> bytes:
    return _pilum.run_search_task(table._handle, task)


def _index_part(table: Table, task: bytes) -> bytes:
    return _pilum.run_index_task(table._handle, task)


def _columns_part(
    table: Table, columns: Callable[[], _pilum.NewColumns], replace: bool, ids: tuple[int, int]
) -> bytes:
    return columns().stage(table._handle, replace, ids)


def _place(access: Access, path: Path, mode: WriteMode, blobs: list[str], unique: Columns) -> _pilum.Place:
    return access.to(path).writing(mode, blobs, unique)


def _rows_part(
    place: Callable[[], _pilum.Place], read: Callable[[Any], Data], schema: pa.Schema | None, shard: Any
) -> bytes:
    opened = place()
    return opened.stage(to_stream(read(shard), schema, opened.schema_to_fit))
