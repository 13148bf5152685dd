"""Lets a lazy Polars query read a table with its columns, filters, counts and slices pushed down."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
from polars.io.external_reader import (
    FileReader,
    FileReaderBuilder,
    FilterExpr,
    ReaderCapabilities,
    scan_external_reader,
)

from pilum._errors import Error
from pilum._pilum import Column, Filter, check_filter, col
from pilum._polars import to_frame
from pilum._pushdown import COMPARISONS, MIRRORED, NotPushed, all_of, any_of, value_type
from pilum._table import Source, pinned
from pilum._view import View

__all__ = ["scan"]

_SIGNS = {"Eq": "=", "NotEq": "!=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_BOUNDS = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}


def scan(table: Source) -> pl.LazyFrame:
    """A lazy frame over a table.

    Args:
        table: A table or its path. Queries read the version that it has now.
    """
    reader = _Reader(pinned(table))
    return scan_external_reader(reader, sources=[reader.name], schema=reader.schema())


class _Reader(FileReaderBuilder, FileReader):
    """The table as one file. pilum drops the rows that it knows to fail, and Polars tests the rest."""

    def __init__(self, table: View) -> None:
        self._table = table
        self._schema = table.to_polars(limit=0).schema
        self.name = f"pilum-{table._handle.version_id:032x}"

    def reader_capabilities(self) -> ReaderCapabilities:
        return ReaderCapabilities(pre_slice=True, negative_pre_slice=True, supported_filter="partial")

    def build_file_reader(self, source: str | bytes, multi_scan_context: dict[Any, Any]) -> FileReader:
        return self

    def schema(self) -> pl.Schema:
        return self._schema

    def n_rows_in_file(self, limit: int | None = None) -> int:
        return len(self._table)

    def collect_batches(
        self,
        *,
        columns: Sequence[str],
        row_index: tuple[str, int] | None,
        pre_slice: tuple[int, int | None] | None,
        filters: Sequence[FilterExpr],
        num_pipelines: int,
    ) -> Iterator[pl.DataFrame]:
        rows = _window(len(self._table), *(pre_slice or (0, None)))
        if not columns:
            yield pl.DataFrame(height=len(rows))
            return
        # A slice counts rows before the filters.
        if pre_slice is None:
            scan = self._table._plan(
                "scan", list(columns), all_of(self._narrowing(part.expr) for part in filters)
            )
        else:
            scan = self._table._plan("scan", list(columns), limit=len(rows), offset=rows.start)
        for batch in scan.with_views():
            yield to_frame(pa.Table.from_batches([batch]))

    def _narrowing(self, predicate: pl.Expr) -> Filter | None:
        try:
            return self._superset(predicate, json.loads(predicate.meta.serialize(format="json")), False)
        except (pl.exceptions.PolarsError, RecursionError):
            return None

    def _superset(self, expr: pl.Expr, node: Any, negated: bool) -> Filter | None:
        """A filter that passes every row where `expr` is true, or false if `negated`; None for all rows.

        `node`, the JSON of `expr`, tells its kind. Values come from `expr`, as JSON loses some.
        """
        match node:
            case {"BinaryExpr": {"op": "And" | "Or" as op, "left": left, "right": right}}:
                join = all_of if (op == "And") != negated else any_of
                sides = zip(_inputs(expr), (left, right), strict=True)
                return join([self._superset(*side, negated) for side in sides])
            case {"Function": {"function": {"Boolean": "Not"}, "input": [operand]}}:
                return self._superset(_inputs(expr)[0], operand, not negated)
        try:
            test = self._test(expr, node, negated)
            check_filter(self._table._handle, test)
        except (NotPushed, Error):
            return None
        return ~test if negated else test

    def _test(self, expr: pl.Expr, node: Any, negated: bool) -> Filter:
        """A filter that is true wherever `expr` is true, or if `negated`, false wherever it is false."""
        match node:
            case {"BinaryExpr": {"op": op, "left": column, "right": {"Literal": _}}} if op in _SIGNS:
                return self._compare(column, _SIGNS[op], _inputs(expr)[1], negated)
            case {"BinaryExpr": {"op": op, "left": {"Literal": _}, "right": column}} if op in _SIGNS:
                return self._compare(column, MIRRORED[_SIGNS[op]], _inputs(expr)[0], negated)
            case {"Function": {"function": {"Boolean": "IsNull" | "IsNotNull" as name}, "input": [column]}}:
                is_null = self._column(column)[0].is_null()
                return is_null if name == "IsNull" else ~is_null
            case {"Function": {"function": function, "input": [column, {"Literal": _}, *rest]}} if all(
                "Literal" in other for other in rest
            ):
                return self._call(function, column, _inputs(expr)[1:], negated)
        return self._compare(node, "=", pl.lit(True), negated)

    def _call(self, function: Any, node: Any, literals: list[pl.Expr], negated: bool) -> Filter:
        match function:
            case {"Boolean": {"IsBetween": {"closed": closed}}}:
                bounds = zip(_BOUNDS[closed], literals, strict=True)
                above, below = (self._compare(node, sign, bound, negated) for sign, bound in bounds)
                return above & below
            case {"Boolean": {"IsIn": {"nulls_equal": False}}}:
                column, dtype = self._column(node)
                members = _constant(literals[0])[0]
                _check_comparable(dtype, members.dtype)
                # In Polars a null member makes no answer unknown, but a null row is unknown even in no set.
                if not (members := members.drop_nulls()).is_empty():
                    return column.isin(members.to_arrow())
            case {"StringExpr": "StartsWith"}:
                return self._column(node)[0].starts_with(_constant(literals[0]).item())
            case {"StringExpr": "EndsWith"}:
                return self._column(node)[0].ends_with(_constant(literals[0]).item())
            case {"StringExpr": {"Contains": {"literal": True}}}:
                return self._column(node)[0].contains(_constant(literals[0]).item())
        raise NotPushed

    def _compare(self, node: Any, sign: str, literal: pl.Expr, negated: bool) -> Filter:
        constant = _constant(literal)
        match node:
            case {"Cast": {"expr": inner, "dtype": {"Literal": "Float64"}}}:
                return self._compare_rounded(inner, sign, constant.item(), negated)
        column, dtype = self._column(node)
        _check_comparable(dtype, constant.dtype)
        # An enum is ordered by its categories, not its text.
        if dtype == pl.Enum and sign not in ("=", "!="):
            raise NotPushed
        compared: Filter = COMPARISONS[sign](column, constant.to_arrow()[0])
        return compared

    def _compare_rounded(self, node: Any, sign: str, bound: float, negated: bool) -> Filter:
        """A number that Polars first makes a float: the bound gives way by more than that can round."""
        column, dtype = self._column(node)
        if not (dtype.is_decimal() or dtype.is_integer()) or sign in ("=", "!=") or not math.isfinite(bound):
            raise NotPushed
        slack = max(abs(bound), 1) * 1e-12
        compared: Filter = COMPARISONS[sign](
            column, bound - slack if (">" in sign) != negated else bound + slack
        )
        return compared

    def _column(self, node: Any) -> tuple[Column, pl.DataType]:
        path, dtype = self._path(node)
        value_type(self._table.schema, path)
        return col(*path), dtype

    def _path(self, node: Any) -> tuple[list[str], Any]:
        match node:
            case {"Column": name}:
                return [name], self._schema[name]
            case {"Function": {"function": {"StructExpr": {"FieldByName": name}}, "input": [parent]}}:
                path, dtype = self._path(parent)
                return [*path, name], dtype.to_schema()[name]
            case {"Cast": {"expr": inner, "dtype": {"Literal": {"Decimal": [precision, scale]}}}}:
                path, dtype = self._path(inner)
                if dtype == pl.Decimal and 0 <= scale - dtype.scale <= precision - dtype.precision:
                    return path, dtype
        raise NotPushed


def _window(rows: int, offset: int, length: int | None) -> range:
    """The positions in a slice, whose offset counts from the end if it is negative."""
    start = offset + rows if offset < 0 else offset
    return range(rows)[max(start, 0) : None if length is None else max(start + length, 0)]


def _inputs(expr: pl.Expr) -> list[pl.Expr]:
    return expr.meta.pop()[::-1]


def _constant(literal: pl.Expr) -> pl.Series:
    values = pl.select(literal).to_series()
    if len(values) != 1 or values.has_nulls():
        raise NotPushed
    return values


def _check_comparable(column: pl.DataType, constant: pl.DataType) -> None:
    """Refuses a pair that Polars would cast, and perhaps round, before comparing."""
    texts = (pl.String, pl.Categorical, pl.Enum)
    if not (
        column == constant
        or (column.is_integer() and constant.is_integer())
        or (column.is_decimal() and constant.is_decimal())
        or (column in texts and constant in texts)
    ):
        raise NotPushed
