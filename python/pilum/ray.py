"""Reads, writes, indexes and searches a table on a Ray cluster.

Every node must reach the table at the same path or URL. Workers only read, or write files that nothing
refers to until the driver commits, so Ray can safely repeat the work of one that dies.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeAlias

import pyarrow as pa
import ray

from pilum import _pilum, distributed
from pilum._commits import commits
from pilum._data import Data, to_stream
from pilum._errors import InvalidInput
from pilum._pilum import Context
from pilum._table import Access, IndexKind, Path, Source, StorageOptions, Table, WriteMode, names_in, pinned
from pilum._view import Columns, Name, Outputs, Where

__all__ = ["Searcher", "add_columns", "create_index", "read", "write"]

RemoteArgs: TypeAlias = Mapping[str, Any] | None
"""Ray's options for each task or actor, such as `{"num_gpus": 1}`."""


def read(table: Source, columns: Outputs = None, filter: Where = None, **options: Any) -> ray.data.Dataset:
    """A dataset of the rows that pass `filter`, at the version that `table`, a table or a path, has now.

    The dataset's own `select_columns` and `filter(expr=...)` are pushed down too. `options` go to
    `ray.data.read_datasource`.
    """
    # Ray Data is slow to import, and actors and tasks do without it.
    from pilum._ray_source import TableSource

    source = pinned(table)
    if not isinstance(source, Table):
        raise InvalidInput("workers can open a table, but not a view of its changes")
    dataset: ray.data.Dataset = ray.data.read_datasource(TableSource(source, columns, filter), **options)
    return dataset


@commits
def write(
    dataset: ray.data.Dataset,
    path: Path,
    mode: WriteMode = "create",
    schema: pa.Schema | None = None,
    blobs: str | Iterable[str] = (),
    unique: Columns = None,
    *,
    branch: str | None = None,
    storage_options: StorageOptions = None,
    context: Context | None = None,
    remote_args: RemoteArgs = None,
) -> Table:
    """`pilum.write` for a dataset: workers write its blocks, and all commit as one version, or none does.

    So Ray Data's `checkpoint_config` does not apply: after a failure, every row is written again.
    """
    from pilum._ray_sink import TableSink

    access = Access(storage_options, context, branch)
    place = distributed.destination(access, path, mode, names_in(blobs), unique)
    sink = TableSink(place, schema)
    # A resumed job would skip the blocks that the failed one staged, and that never were committed.
    checkpoints, dataset.context.checkpoint_config = dataset.context.checkpoint_config, None
    try:
        dataset.write_datasink(sink, ray_remote_args=dict(remote_args or {}))
    finally:
        dataset.context.checkpoint_config = checkpoints
    if not sink.staged:
        columns = schema or dataset.schema()
        sink.staged = [place().stage(to_stream(None, getattr(columns, "base_schema", columns)))]
    return Table(place().commit(sink.staged), access)


def create_index(
    table: Table, column: Name, kind: IndexKind, *, remote_args: RemoteArgs = None, **settings: Any
) -> None:
    """`Table.create_index`: trains here, builds each `segment_rows` rows as a task, and commits once."""
    distributed.create_index(functools.partial(_map, remote_args), table, column, kind, **settings)


def add_columns(
    table: Table,
    function: Callable[[pa.RecordBatch], Data],
    reads: Columns = None,
    replace: bool = False,
    *,
    schema: pa.Schema | None = None,
    batch_size: int | None = None,
    filter: Where = None,
    remote_args: RemoteArgs = None,
) -> None:
    """`Table.add_columns`, with a task for each fragment, and one commit."""
    tasks = functools.partial(_map, remote_args)
    distributed.add_columns(
        tasks, table, function, reads, replace, schema=schema, batch_size=batch_size, filter=filter
    )


@ray.remote
def _call(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)


def _map(remote_args: RemoteArgs, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Submits tasks only as the cluster has room for them, so that few are left running when one fails.

    Those are not cancelled: Ray ends the driver if a task completes just as it is.
    """
    call, shared = _call.options(**(remote_args or {})), ray.put(function)
    results: list[Any] = []
    running: list[Any] = []
    room = 0
    for item in items:
        if len(running) >= room:
            # Enough are waiting to keep every core busy, and to make a cluster that scales grow.
            room = 2 * int(ray.cluster_resources().get("CPU", 0)) + 16
        if len(running) >= room:
            done, running = ray.wait(running)
            ray.get(done)
        results.append(call.remote(shared, item))
        running.append(results[-1])
    return ray.get(results)


class Searcher(Table):
    """A handle on a table whose `search`, `search_text` and `search_hybrid` run on long-lived actors.

    Each index segment stays with one actor, from search to search and version to version, so caches stay
    warm. An actor that dies is restarted and its work repeated. Everything else runs here, as on any table.

    Args:
        table: A table or its path. Each actor makes its own copy of the table's context.
        actors: How many. By default one for each node, as an actor uses all of its node's cores.
    """

    def __init__(
        self, table: Table | Path, actors: int | None = None, remote_args: RemoteArgs = None
    ) -> None:
        table = copy.copy(table) if isinstance(table, Table) else Access(None, None).open(table, None)
        super().__init__(table._handle, table._access)
        if actors is not None and actors < 1:
            raise InvalidInput(f"a searcher needs at least 1 actor, not {actors}")
        if not ray.is_initialized():
            ray.init()
        cluster = ray.nodes()  # type: ignore[no-untyped-call]
        nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in cluster)
        options = {"max_restarts": -1, "max_task_retries": 3, "scheduling_strategy": "SPREAD"}
        actor = ray.remote(_Actor).options(**options | dict(remote_args or {}))
        self.actors: list[Any] = [actor.remote(self._access, self.path) for _ in range(actors or nodes or 1)]
        """Ray's handles on the actors."""
        self._homes: dict[int, int] = {}

    def close(self) -> None:
        """Ends the actors, as dropping the last reference to the searcher does too."""
        while self.actors:
            ray.kill(self.actors.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _finish_search(self, planned: _pilum.Search) -> pa.Table:
        return distributed.in_rounds(planned, self._run_round)

    def _run_round(self, tasks: list[bytes]) -> list[bytes]:
        if not self.actors:
            raise InvalidInput("the searcher is closed")
        shares: dict[int, list[bytes]] = {}
        for task in tasks:
            version, first_id = _pilum.locate_search_task(task)
            # Ranges of rows are dealt out in turn as they are first seen.
            home = self._homes.setdefault(first_id, len(self._homes) % len(self.actors))
            shares.setdefault(home, []).append(task)
        replies = ray.get([self.actors[home].run.remote(version, share) for home, share in shares.items()])
        return [output for reply in replies for output in reply]


class _Actor:
    """Runs search tasks. It holds nothing that it cannot load again after a restart."""

    def __init__(self, access: Access, path: str) -> None:
        self._access, self._path = access, path
        self._table: Table | None = None
        self._threads = ThreadPoolExecutor()

    def run(self, version: int, tasks: list[bytes]) -> list[bytes]:
        if self._table is None:
            self._table = self._access.open(self._path, version)
        elif self._table.version != version:
            self._table = self._table.checkout(version)
        run = functools.partial(_pilum.run_search_task, self._table._handle)
        return list(self._threads.map(run, tasks)) if len(tasks) > 1 else [run(tasks[0])]
