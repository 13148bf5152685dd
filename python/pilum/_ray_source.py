"""A table as a Ray Data source, with columns and filters pushed down."""

import copy
import datetime
import functools
import math
from collections.abc import Container, Iterable, Iterator
from typing import Any, Self

import pyarrow as pa
from ray.data.block import BlockAccessor, BlockMetadata
from ray.data.datasource import Datasource, ReadTask
from ray.data.expressions import BinaryExpr, ColumnExpr, Expr, LiteralExpr, Operation, UnaryExpr

from pilum._errors import Error
from pilum._pilum import Filter, check_filter, col
from pilum._pushdown import COMPARISONS, MIRRORED, NotPushed, all_of, any_of, value_type
from pilum._table import Table
from pilum._view import Outputs, Where
from pilum.distributed import ScanTask, scan_tasks

_SIGNS = {"eq": "=", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SAMPLED_ROWS = 16


class TableSource(Datasource):
    """pilum drops the rows that it knows to fail, and Ray tests the rest with its whole predicate."""

    def __init__(self, table: Table, columns: Outputs, filter: Where) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._table, self._filter = table, filter
        if columns is None:
            columns = table.schema.names
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            columns = [columns]
        self._columns = columns if isinstance(columns, dict) else list(columns)
        self._names: list[str] = table._plan("scan", self._columns, filter).schema.names

    def _reading(self, names: Container[str]) -> Outputs:
        """Those of its columns that are read into one of `names`."""
        if isinstance(self._columns, dict):
            return {name: value for name, value in self._columns.items() if name in names}
        return [path for path in self._columns if self._table._plan("scan", [path]).schema.names[0] in names]

    def get_name(self) -> str:
        return "Pilum"

    def supports_projection_pushdown(self) -> bool:
        return True

    def get_projection_map(self) -> dict[str, str]:
        return {name: name for name in self._names}

    def apply_projection(self, projection_map: dict[str, str] | None) -> Self:
        projected = copy.copy(self)
        if projection_map is not None:
            self._check_names(list(projection_map))
            projected._names = list(projection_map)
        return projected

    def supports_predicate_pushdown(self) -> bool:
        return True

    def apply_predicate(self, predicate_expr: Expr) -> Datasource:
        self._check_names(list(_names_in(predicate_expr)))
        return super().apply_predicate(predicate_expr)

    def estimate_inmemory_data_size(self) -> int:
        return len(self._table) * self._row_bytes()

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        table, predicate, filter = self._table, self.get_current_predicate(), self._filter
        needed = {*self._names, *_names_in(predicate)}
        # A computed column may have the name of a stored one.
        is_stored = not isinstance(self._columns, dict)
        if is_stored and predicate is not None and (pushed := _superset(table, predicate, False)) is not None:
            filter = pushed if filter is None else pushed & filter
        paths = self._reading(needed)
        empty = table._plan("scan", paths).schema.empty_table().select(self._names)
        is_whole, row_bytes = filter is None and predicate is None, self._row_bytes()

        def read_task(part: ScanTask | None) -> ReadTask:
            rows = part.rows if part else 0
            metadata = BlockMetadata(
                num_rows=rows if is_whole else None,
                size_bytes=rows * row_bytes,
                input_files=None,
                exec_stats=None,
            )
            blocks = functools.partial(_blocks, part, predicate, empty)
            return ReadTask(blocks, metadata, empty.schema, per_task_row_limit)

        most_rows = max(1, math.ceil(len(table) / max(1, parallelism)))
        return [*map(read_task, scan_tasks(table, paths, filter, most_rows))] or [read_task(None)]

    def _check_names(self, names: list[str]) -> None:
        if missing := [name for name in names if name not in self._names]:
            raise KeyError(f"no column {missing[0]!r} among {self._names}")

    def _row_bytes(self) -> int:
        paths = self._reading(self._names)
        rows = len(self._table)
        sample = self._table.take(range(0, rows, rows // _SAMPLED_ROWS + 1), paths)
        return int(sample.nbytes // max(1, len(sample))) + 1


def _blocks(part: ScanTask | None, predicate: Expr | None, empty: pa.Table) -> Iterator[pa.Table]:
    # So that the dataset has its columns even if no row passes.
    yield _selected(empty, empty.column_names)
    for batch in part.scan() if part else ():
        rows = pa.Table.from_batches([batch])
        if predicate is not None:
            rows = BlockAccessor.for_block(rows).filter(predicate)  # type: ignore[attr-defined]
        yield _selected(rows, empty.column_names)


def _selected(rows: pa.Table, names: list[str]) -> pa.Table:
    """Ray loses the rows of a block with no columns, unless it selects them itself."""
    return BlockAccessor.for_block(rows).select([*names])


def _names_in(node: object) -> Iterator[str]:
    """The columns that an expression reads."""
    match node:
        case ColumnExpr():
            yield node.name
        case LiteralExpr():
            pass
        case Expr():
            yield from _names_in(vars(node))
        case dict():
            yield from _names_in([*node.values()])
        case list():
            for child in node:
                yield from _names_in(child)


def _superset(table: Table, expr: Expr, negated: bool) -> Filter | None:
    """A filter that passes every row where `expr` is true, or false if `negated`; None for all rows."""
    match expr:
        case BinaryExpr(op=Operation.AND | Operation.OR):
            join = all_of if (expr.op == Operation.AND) != negated else any_of
            return join([_superset(table, side, negated) for side in (expr.left, expr.right)])
        case UnaryExpr(op=Operation.NOT):
            return _superset(table, expr.operand, not negated)
    try:
        test, differs = _test(table.schema, expr)
        check_filter(table._handle, test)
    except (NotPushed, Error):
        return None
    test = ~test if negated else test
    return test if differs is None else test | differs


def _test(schema: pa.Schema, expr: Expr) -> tuple[Filter, Filter | None]:
    """The filter that answers as `expr` does, and any rows for which it may not."""
    match expr:
        case ColumnExpr(name=name):
            return _compare(schema, name, "=", True)
        case UnaryExpr(op=Operation.IS_NULL | Operation.IS_NOT_NULL, operand=ColumnExpr(name=name)):
            value_type(schema, [name])
            return col(name).is_null() if expr.op == Operation.IS_NULL else col(name).is_not_null(), None
        case BinaryExpr(op=op, left=ColumnExpr(name=name), right=LiteralExpr(value=value)):
            if op.value in _SIGNS:
                return _compare(schema, name, _SIGNS[op.value], value)
            kind = value_type(schema, [name])
            is_set = op in (Operation.IN, Operation.NOT_IN) and isinstance(value, list)
            # Arrow's sets tell -0.0 from 0.0, and answer false for a null.
            if is_set and not pa.types.is_floating(kind) and all(_is_exact(kind, one) for one in value):
                is_in = col(name).isin(value)
                return is_in if op == Operation.IN else ~is_in, col(name).is_null()
        case BinaryExpr(op=op, left=LiteralExpr(value=value), right=ColumnExpr(name=name)):
            if op.value in _SIGNS:
                return _compare(schema, name, MIRRORED[_SIGNS[op.value]], value)
    raise NotPushed


def _compare(schema: pa.Schema, name: str, sign: str, value: object) -> tuple[Filter, Filter | None]:
    kind = value_type(schema, [name], sign)
    if not _is_exact(kind, value):
        raise NotPushed
    # NaN is the greatest number in pilum, and unordered in Arrow.
    return COMPARISONS[sign](col(name), value), (
        col(name) == math.nan if pa.types.is_floating(kind) else None
    )


def _is_exact(kind: pa.DataType, value: object) -> bool:
    """Whether Arrow compares `value` with a column of `kind` without rounding either."""
    types = pa.types
    match value:
        case bool():
            return bool(types.is_boolean(kind))
        case int():
            return bool(types.is_integer(kind) or (types.is_floating(kind) and abs(value) <= 2**11))
        case float():
            return bool(types.is_floating(kind)) and pa.scalar(value).cast(kind).as_py() == value
        case str():
            return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))
        case datetime.datetime():
            return bool(types.is_timestamp(kind)) and type(value) is datetime.datetime
        case datetime.date():
            return bool(types.is_date(kind))
    return False
