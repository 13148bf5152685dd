"""Lets DataFusion read a table with its columns and filters pushed down, and search it from SQL."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import datafusion
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from pilum import text
from pilum._errors import InvalidInput
from pilum._expression import Narrowing, Node, columns_of, parse, passing
from pilum._pilum import Context
from pilum._table import Source, StorageOptions, Version, pinned
from pilum._table import open as open_table
from pilum._view import Metric, TextMode, View

__all__ = ["register_functions", "scan"]


def scan(table: Source) -> datafusion.Table:
    """A table for `SessionContext.register_table` or `read_table`.

    Args:
        table: A table or its path. Queries read the version that it has now.
    """
    return datafusion.Table(_TableRows(pinned(table)))


def register_functions(
    session: datafusion.SessionContext,
    *,
    storage_options: StorageOptions = None,
    context: Context | None = None,
) -> None:
    """Adds these table functions to `session`. NULL leaves an argument at its default.

        pilum_scan(path, version)
        vector_search(path, column, vector, k, filter, version, recall, metric, offset, group_by, group_size)
        full_text_search(path, column, words, k, filter, version, mode, offset, group_by, group_size,
                         highlight)

    With the mode 'query', `words` is a text query as `pilum.text.parse` reads it.
    A search's filter is text, and applies before the top k is chosen; the statement's WHERE applies after.
    Whoever writes the SQL can read any table that this process can.
    """
    opened = functools.partial(open_table, storage_options=storage_options, context=context)

    def pilum_scan(path: str, version: Version | None = None) -> _Rows:
        return _TableRows(opened(path, version))

    def vector_search(
        path: str,
        column: str,
        vector: list[float],
        k: int = 10,
        filter: str | None = None,
        version: Version | None = None,
        recall: float = 0.95,
        metric: Metric | None = None,
        offset: int = 0,
        group_by: str | None = None,
        group_size: int = 1,
    ) -> _Rows:
        table = opened(path, version)
        return _Hits(
            table,
            table.search(
                column,
                vector,
                k,
                recall,
                metric,
                filter=filter,
                columns=["_rowid"],
                offset=offset,
                group_by=group_by,
                group_size=group_size,
            ),
        )

    def full_text_search(
        path: str,
        column: str,
        words: str,
        k: int = 10,
        filter: str | None = None,
        version: Version | None = None,
        mode: TextMode | Literal["query"] = "any",
        offset: int = 0,
        group_by: str | None = None,
        group_size: int = 1,
        highlight: bool = False,
    ) -> _Rows:
        table = opened(path, version)
        query = text.parse(words) if mode == "query" else text.words(words, mode)
        page: dict[str, Any] = {"offset": offset, "group_by": group_by, "group_size": group_size}
        hits = table.search_text(
            column, query, k, filter=filter, columns="_rowid", highlight=highlight, **page
        )
        return _Hits(table, hits)

    for function in (pilum_scan, vector_search, full_text_search):
        session.register_udtf(datafusion.udtf(functools.partial(_call_from_sql, function), function.__name__))


def _call_from_sql(function: Callable[..., "_Rows"], *arguments: Any) -> "_Rows":
    signature = inspect.signature(function)
    try:
        values = [argument.python_value().as_py() for argument in arguments]
        given = signature.bind(*values).arguments
        signature.bind(**(given := {name: value for name, value in given.items() if value is not None}))
    except TypeError as error:
        usage = f"{function.__name__}({', '.join(signature.parameters)})"
        raise InvalidInput(f"{usage} takes constants, in that order: {error}") from error
    return function(**given)


class _Rows(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """The part of a pyarrow dataset that DataFusion calls. It never checks a pushed filter again.

    There is no C++ dataset behind it, so it must reach nobody but DataFusion.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def read(self, columns: list[str], condition: Node | None) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def get_fragments(self, filter: pc.Expression | None = None) -> list["_Rows"]:
        # One is enough, as a scan runs on every core.
        return [self]

    def scanner(
        self,
        schema: pa.Schema | None = None,
        *,
        columns: list[str] | None = None,
        filter: pc.Expression | None = None,
        batch_size: int | None = None,
    ) -> "_Scanner":
        names = self._schema.names if columns is None else columns
        projected = pa.schema([self._schema.field(name) for name in names], self._schema.metadata)
        return _Scanner(projected, lambda: self.read(names, None if filter is None else parse(filter)))


@dataclass
class _Scanner:
    projected_schema: pa.Schema
    to_batches: Callable[[], Iterator[pa.RecordBatch]]


class _TableRows(_Rows):
    def __init__(self, table: View) -> None:
        super().__init__(table.schema)
        self._table = table

    def read(self, columns: list[str], condition: Node | None) -> Iterator[pa.RecordBatch]:
        narrowing = None if condition is None else Narrowing(condition, self._table)
        if narrowing is None or narrowing.is_exact:
            yield from self._table.scan(columns, narrowing.filter if narrowing else None)
            return
        needed = list(dict.fromkeys([*columns, *columns_of(condition), "_rowid"]))
        for batch in self._table.scan(needed, narrowing.filter):
            ids = batch["_rowid"].filter(passing(condition, batch))
            # pyarrow cannot filter every type of column.
            yield from (
                [batch.select(columns)]
                if len(ids) == len(batch)
                else self._table.take_ids(ids, columns).to_batches()
            )


class _Hits(_Rows):
    """A search's hits. Only the columns that the statement reads are fetched."""

    def __init__(self, table: View, hits: pa.Table) -> None:
        super().__init__(
            pa.schema([*table.schema, *hits.drop_columns("_rowid").schema], table.schema.metadata)
        )
        self._table, self._hits = table, hits

    def read(self, columns: list[str], condition: Node | None) -> Iterator[pa.RecordBatch]:
        hits = self._hits
        if condition is not None:
            masks = [
                passing(condition, batch) for batch in self._fetch(hits, columns_of(condition)).to_batches()
            ]
            hits = hits.filter(pa.chunked_array(masks, pa.bool_()))
        yield from self._fetch(hits, columns).select(columns).to_batches()

    def _fetch(self, hits: pa.Table, columns: Iterable[str]) -> pa.Table:
        stored = [name for name in dict.fromkeys(columns) if name not in hits.schema.names]
        rows = self._table.take_ids(hits["_rowid"], stored)
        schema = pa.schema([*hits.schema, *rows.schema], self._schema.metadata)
        return pa.Table.from_arrays([*hits.columns, *rows.columns], schema=schema)
