"""Reads the forms in which `add_columns` takes its columns."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from pilum._data import to_batch, to_cells, to_schema, to_stream
from pilum._errors import InvalidInput
from pilum._pilum import Column, Expr, Filter, NewColumns, call
from pilum._view import Columns, Where


def new_columns(
    source: Any,
    reads: Columns,
    on: Columns,
    schema: pa.Schema | None,
    batch_size: int | None,
    resume: str | None,
    filter: Where = None,
) -> NewColumns:
    """The columns that a function, rows to join, values or fields describe."""
    if filter is not None:
        return new_columns(source, reads, on, schema, batch_size, resume).only(filter)
    if callable(source):
        if on is not None:
            raise InvalidInput("`on` joins rows, and does not go with a function")
        schema = None if schema is None else to_schema(schema)
        return NewColumns.computed(
            lambda rows: to_batch(source(rows), schema), reads, schema, batch_size, resume
        )
    if any(setting is not None for setting in (reads, batch_size, resume)):
        raise InvalidInput("`reads`, `batch_size` and `resume` go with a function")
    if on is not None:
        return NewColumns.joined(to_stream(source, schema), on)
    if schema is not None:
        raise InvalidInput("`schema` goes with a function or with rows to join")
    if isinstance(source, Mapping) and not all(
        isinstance(kind, pa.DataType) and not isinstance(name, Column) for name, kind in source.items()
    ):
        # Repeating a list in every row is never what its writer meant.
        if any(
            hasattr(value, "__len__") and not isinstance(value, str | bytes | dict | pa.Scalar | pa.DataType)
            for value in source.values()
        ):
            raise InvalidInput(_NEEDS_A_KEY)
        values = {
            name: pa.scalar(None, kind) if isinstance(kind, pa.DataType) else kind
            for name, kind in source.items()
        }
        return NewColumns.values(to_values(values, None))
    if hasattr(source, "__arrow_c_stream__"):
        raise InvalidInput(_NEEDS_A_KEY)
    return NewColumns.nulls(to_schema([source] if isinstance(source, pa.Field) else source))


def to_values(values: Mapping[Any, Any], like: pa.Schema | None) -> list[tuple[Any, Any]]:
    """Each column or field, and its expression or its constant."""
    return [
        (name, _computed(value)) if _is_computed(value) else to_cells({name: value}, like)[0]
        for name, value in values.items()
    ]


def _is_computed(value: Any) -> bool:
    """Whether `value` is an expression, or a dict or list that holds one."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Expr | Filter) or any(map(_is_computed, parts))


def _computed(value: Any) -> Any:
    if isinstance(value, dict):
        return call("named_struct", *(part for name in value for part in (name, _computed(value[name]))))
    return call("list_value", *map(_computed, value)) if isinstance(value, list) else value


_NEEDS_A_KEY = "values for each row need a key to join them by: include a key column or _rowid, and pass `on`"
