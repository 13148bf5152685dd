"""Reading and searching rows at one version."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from pilum import _pilum
from pilum._blob import Blob
from pilum._errors import InvalidInput
from pilum._pilum import Column, Expr, Filter, Profile, TextQuery
from pilum.text import Token

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

Name: TypeAlias = str | Column
"""A column's name, taken literally, or `col("a", "b")` for a field of a struct."""
Columns: TypeAlias = Name | Iterable[Name] | None
Key: TypeAlias = str | Expr | Filter
"""A column's name, or an expression."""
Outputs: TypeAlias = Key | Iterable[Key] | dict[str, Any] | None
SortKey: TypeAlias = Key | tuple[Key, Literal["ascending", "descending", "asc", "desc"]]
Order: TypeAlias = SortKey | Iterable[SortKey] | None
Where: TypeAlias = "str | Filter | Expr | pa.compute.Expression | None"
Metric: TypeAlias = Literal["l2", "cosine", "dot", "hamming"]
TextMode: TypeAlias = Literal["any", "all", "phrase"]
TextColumns: TypeAlias = Name | Iterable[Name] | Mapping[str, float]
VectorRanking: TypeAlias = tuple[Name, Any]
TextRanking: TypeAlias = tuple[TextColumns, str | TextQuery]
Planned: TypeAlias = Literal["scan", "search", "search_text", "search_hybrid"]

_DIRECTIONS = {"ascending": False, "asc": False, "descending": True, "desc": True}


class View:
    """Rows that can be read and searched: a `Table`, or one side of its `changes`.

    In every read, `columns` defaults to all. It may name `"_rowid"`, or be a dict of names and expressions.
    `filter` is text, such as `"vehicle = 'sedan' AND w * h > 400"`, or is built from `pilum.col` or
    `pyarrow.compute.field`.
    """

    def __init__(self, handle: _pilum.Handle) -> None:
        self._handle = handle

    @property
    def schema(self) -> pa.Schema:
        """The columns."""
        return self._handle.schema

    def __len__(self) -> int:
        return self._handle.rows

    def categories(self, column: Name) -> pa.Array | None:
        """The categories of a dictionary column, in the order of their codes; None if too many to keep."""
        listed = _pilum.categories(self._handle, column)
        return None if listed is None else listed.column(0).chunk(0)

    def count(self, filter: Where = None) -> int:
        """How many rows pass `filter`."""
        return _pilum.scan(self._handle, None, filter, None, 0, None).count()

    def to_arrow(
        self,
        columns: Outputs = None,
        filter: Where = None,
        limit: int | None = None,
        offset: int = 0,
        *,
        order_by: Order = None,
    ) -> pa.Table:
        """Reads the rows that pass `filter`. `offset` and `limit` count rows that pass.

        Args:
            order_by: Keys, each a column, a name in `columns` or an expression, or one and "descending".
                Nulls come last, and equal rows stay in the table's order, which is also the default.
        """
        return self._ordered(_pilum.scan(self._handle, columns, filter, limit, offset, None), order_by).run()

    def to_pandas(
        self,
        columns: Outputs = None,
        filter: Where = None,
        limit: int | None = None,
        offset: int = 0,
        *,
        order_by: Order = None,
    ) -> pd.DataFrame:
        """`to_arrow`, as a pandas frame."""
        from pilum._pandas import to_frame

        return to_frame(self.to_arrow(columns, filter, limit, offset, order_by=order_by))

    def to_polars(
        self,
        columns: Outputs = None,
        filter: Where = None,
        limit: int | None = None,
        offset: int = 0,
        *,
        order_by: Order = None,
    ) -> pl.DataFrame:
        """`to_arrow`, as a Polars frame. `pilum.polars.scan` makes a lazy one."""
        from pilum._polars import to_frame

        return to_frame(self.to_arrow(columns, filter, limit, offset, order_by=order_by))

    def scan(
        self,
        columns: Outputs = None,
        filter: Where = None,
        limit: int | None = None,
        offset: int = 0,
        batch_size: int | None = None,
        *,
        order_by: Order = None,
    ) -> pa.RecordBatchReader:
        """`to_arrow`, as a stream. Batches vary in size unless `batch_size` gives their rows."""
        scan = _pilum.scan(self._handle, columns, filter, limit, offset, batch_size)
        return self._finish_scan(self._ordered(scan, order_by))

    def sample(
        self, n: int, seed: int | None = None, filter: Where = None, columns: Outputs = None
    ) -> pa.Table:
        """Reads `n` distinct rows of those that pass `filter`, or all if there are fewer, in random order.

        One `seed` gives the same sample of the same rows.
        """
        seed = random.SystemRandom().getrandbits(64) if seed is None else seed
        return _pilum.scan(self._handle, columns, filter, None, 0, None).sampled(n, seed).run()

    def take(self, positions: Any, columns: Outputs = None) -> pa.Table:
        """Reads the rows at `positions`, a list or an array, in that order. Repeats are allowed.

        A position counts rows in scan order, from 0.
        """
        return _pilum.take(self._handle, positions, columns)

    def take_ids(self, row_ids: Any, columns: Outputs = None) -> pa.Table:
        """Reads the rows with these values of `"_rowid"`. An id lasts until its row is updated or deleted."""
        return _pilum.take_ids(self._handle, row_ids, columns)

    def get(self, keys: Any, on: Columns = None, columns: Outputs = None) -> pa.Table:
        """Reads a row for each of `keys`, in their order: the one with that key, or a row of nulls.

        An index on the key makes this quick. A key that several rows hold is an error.

        Args:
            keys: A list or an array. For a key of several columns: tuples, or a table of those columns.
            on: The key: one column, or several. By default the one that `Table.upsert` goes by.
        """
        from pilum._data import to_keys

        if on is None:
            paths = _pilum.default_key(self._handle)
            key = [path[0] if len(path) == 1 else _pilum.col(*path) for path in paths]
            on = key[0] if len(key) == 1 else key
        return _pilum.get(self._handle, to_keys(keys, on), columns)

    def open_blob(self, column: str, row_id: int) -> Blob | None:
        """Opens one value of a blob column as a file, which reads only what is asked. None if it is null."""
        reader = _pilum.open_blob(self._handle, column, row_id)
        return None if reader is None else Blob(reader)

    def search(
        self,
        column: Name,
        query: Any,
        k: int = 10,
        recall: float = 0.95,
        metric: Metric | None = None,
        max_distance: float | None = None,
        filter: Where = None,
        columns: Outputs = None,
        *,
        offset: int = 0,
        group_by: Name | None = None,
        group_size: int = 1,
        prefilter: bool = True,
        probes: int | None = None,
        refine: int | None = None,
    ) -> pa.Table:
        """Finds the `k` nearest rows, nearest first, with their `_distance`.

        Args:
            query: A vector, or a matrix of them, which adds `_query`, counting from 0. Where each row holds a
                list of vectors, a matrix is one query, and several are a list of matrices.
            recall: The mean share of the true nearest rows to find. With 1, or no index, it is exact.
            metric: Squared "l2", 1 - "cosine", 1 - "dot", or "hamming" on bytes. The index's by default.
            max_distance: Leaves out rows that are farther.
            offset: Leaves out this many first. At one version and one `k`, pages never repeat or skip a row.
            group_by: Finds the best `k` groups of rows with one value in this column.
            group_size: How many of its best rows each group has.
            prefilter: If false, `filter` applies after the top k are chosen, so fewer rows may return.
            probes: For experts: the partitions to scan, whatever the recall.
            refine: For experts: re-rank at most this many times k candidates.
        """
        request = (k, filter, prefilter, columns, offset, group_by, group_size)
        return self._finish_search(
            _pilum.vector_search(
                self._handle, request, column, query, recall, metric, max_distance, probes, refine
            )
        )

    def search_text(
        self,
        column: TextColumns,
        words: str | TextQuery,
        k: int = 10,
        mode: TextMode = "any",
        filter: Where = None,
        columns: Outputs = None,
        *,
        offset: int = 0,
        group_by: Name | None = None,
        group_size: int = 1,
        prefilter: bool = True,
        highlight: bool = False,
    ) -> pa.Table:
        """Finds the `k` rows that best match `words`, best first, with their BM25 `_score`.

        `offset`, `group_by`, `group_size` and `prefilter` are as in `search`.

        Args:
            column: A column, several, or a dict of columns and their weights.
            words: Plain text, in which no character is syntax, or a query from `pilum.text`.
            mode: Whether a row must hold "any" of a plain text's words, "all" of them, or the "phrase".
            highlight: Adds `_matches`: the `start` and `end` of each word that matches, in characters.
        """
        request = (k, filter, prefilter, columns, offset, group_by, group_size)
        return self._finish_search(
            _pilum.text_search(self._handle, request, _weighted(column), words, mode, highlight)
        )

    def analyze(self, column: Name, text: str) -> list[Token]:
        """The terms by which a row with `text` in `column` is found, under the settings of its index."""
        return [Token(*fields) for fields in _pilum.analyze_in(self._handle, column, text)]

    def search_hybrid(
        self,
        vector: VectorRanking | Sequence[VectorRanking] | None = None,
        text: TextRanking | Sequence[TextRanking] | None = None,
        weights: Sequence[float] | None = None,
        k: int = 10,
        filter: Where = None,
        columns: Outputs = None,
        *,
        recall: float = 0.95,
        metric: Metric | None = None,
        max_distance: float | None = None,
        mode: TextMode = "any",
        offset: int = 0,
        group_by: Name | None = None,
        group_size: int = 1,
        prefilter: bool = True,
        candidates: int | None = None,
    ) -> pa.Table:
        """Fuses the rankings of `search`es and `search_text`s: one or a list of each, as column and query.

        `_score` is the sum of weight / (60 + rank). `_distance` and `_text_score` are those of the first
        search of each kind, or null where its ranking, of `candidates` rows, lacks the row. Later ones have
        `_distance_2` and so on.

        Args:
            weights: One for each search, the vector searches first; by default all 1.
            max_distance: Leaves farther rows out of the vector searches.
        """
        nearest = {"recall": recall, "metric": metric, "max_distance": max_distance}
        searches = [self._plan("search", *pair, **nearest) for pair in _pairs(vector, str | Column, 0)]
        searches += [self._plan("search_text", *pair, mode=mode) for pair in _pairs(text, str | TextQuery, 1)]
        weights = [1] * len(searches) if weights is None else weights
        if len(weights) != len(searches):
            raise InvalidInput(f"there are {len(searches)} searches, but {len(weights)} weights")
        request = (k, filter, prefilter, columns, offset, group_by, group_size)
        return self._finish_search(
            _pilum.hybrid_search(self._handle, request, list(zip(searches, weights, strict=True)), candidates)
        )

    def explain(self, verb: Planned = "scan", /, *args: Any, **kwargs: Any) -> str:
        """The plan that the method `verb` would follow with these arguments, without running it.

        For example, `explain(filter="id < 9")` or `explain("search", "embedding", query, k=100)`.
        """
        return str(self._plan(verb, *args, **kwargs).explain())

    @contextlib.contextmanager
    def profile(self) -> Iterator[Profile]:
        """Collects the plan, the time in each phase, and the reads of the calls inside the block.

        That includes queries on an engine's scan of this table, if the scan is made inside the block.
        """
        profile = Profile()
        outer = self._handle.swap_profile(profile)
        try:
            yield profile
        finally:
            self._handle.swap_profile(outer)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Every row, for any library that reads Arrow. The engines' modules read less."""
        if requested_schema is not None:
            return self.scan().__arrow_c_stream__(requested_schema)
        return _pilum.scan(self._handle, None, None, None, 0, None).stream()

    def __copy__(self) -> Self:
        """Another handle on this version, which stays there when this one moves."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _handle=self._handle.copy())
        return twin

    def __repr__(self) -> str:
        from pilum._display import as_text

        return as_text(self, self._title())

    def _repr_html_(self) -> str:
        from pilum._display import as_html

        return as_html(self, self._title())

    def _title(self) -> str:
        return f"pilum.View: {len(self):,} rows"

    _finish_search: Any = staticmethod(_pilum.Search.run)

    @staticmethod
    def _finish_scan(scan: _pilum.Scan) -> Any:
        import pyarrow as pa

        # Through Python's iterator, unlike the C stream, errors keep their class.
        return pa.RecordBatchReader.from_batches(scan.schema, scan)

    def _sort_keys(self, by: Any) -> list[tuple[Key, bool]]:
        """Each of one or several keys, and whether it descends."""

        def direction(key: Any) -> str | None:
            is_pair = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
            return key[1].lower() if is_pair and key[1].lower() in _DIRECTIONS else None

        # `("id", "desc")` is two columns if there is one of that name.
        is_one = direction(by) and (by[1] in ("ascending", "descending") or by[1] not in self.schema.names)
        keys = [by] if is_one or isinstance(by, str) or not isinstance(by, Iterable) else by
        return [(key[0], _DIRECTIONS[way]) if (way := direction(key)) else (key, False) for key in keys]

    def _ordered(self, scan: _pilum.Scan, by: Order) -> _pilum.Scan:
        return scan if by is None else scan.ordered(self._sort_keys(by))

    def _plan(self, verb: Planned, /, *args: Any, **kwargs: Any) -> Any:
        """The native scan or search that the method `verb` would run."""
        if verb not in ("scan", "search", "search_text", "search_hybrid"):
            raise InvalidInput(f"expected 'scan', 'search', 'search_text' or 'search_hybrid', not {verb!r}")
        return getattr(_Planner(self._handle), verb)(*args, **kwargs)


class _Planner(View):
    @staticmethod
    def _finish_scan(scan: _pilum.Scan) -> Any:
        return scan

    _finish_search = _finish_scan


def _weighted(column: TextColumns) -> list[tuple[Name, float]]:
    if isinstance(column, str | Column):
        return [(column, 1.0)]
    return list(column.items()) if isinstance(column, Mapping) else [(name, 1.0) for name in column]


def _pairs(rankings: Any, kind: Any, side: int) -> Any:
    """One pair or several, as several. A lone one has a value of this `kind` on this `side`."""

    def is_pair(pair: Any) -> bool:
        return isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[side], kind)

    pairs = () if rankings is None else [rankings] if is_pair(rankings) else rankings
    if not isinstance(pairs, tuple | list) or not all(map(is_pair, pairs)):
        raise InvalidInput("pass vector=(column, query) and text=(column, words), or lists of those")
    return pairs
