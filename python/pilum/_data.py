"""Turns rows and values, in the forms that users have them, into Arrow.

Each value keeps a type that holds it exactly. Converting that to a column's type is the library's job.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pilum import _pilum
from pilum._errors import InvalidInput
from pilum._sources import check_labels, tables_of, with_own_values, with_range_index
from pilum._values import CONVERSION_ERRORS, Target, is_from, to_column

Data: TypeAlias = Any
"""An Arrow stream, table, batch or dataset, a pandas or Polars frame, a Hugging Face or Lance dataset, a
LanceDB table, a dict of columns, or an iterable of any of those or of rows as dicts."""

Stream: TypeAlias = tuple[pa.Schema, Iterable[pa.RecordBatch]]
"""What the native module reads: a schema, and batches that have its columns, in types of their own."""

Like: TypeAlias = pa.Schema | Callable[[], pa.Schema | None] | None
"""The schema of the table that data is for, or a function that finds it."""

_ROWS_PER_BATCH = 8192
_FEW_ROWS = 1000
# Past this, a column of text may not fit the 32-bit offsets of the table's.
_MOST_BATCH_BYTES = 1 << 30
# These start a period and an interval among a filter's values. See `src/filter/logical.rs`.
_PERIOD_TAG = b"\xffpandas.period"
_INTERVAL_TAG = b"\xffpandas.interval"
_GAP = "some rows lack a column that others have, and would erase its values: give every row the same columns"


def to_stream(data: Data, schema: pa.Schema | None = None, like: Like = None, *, gaps: bool = True) -> Stream:
    """`data` as a stream, converted to `schema` if given.

    With `gaps`, some rows may leave out a column or a field that others have, and are null there.
    """
    if schema is None and isinstance(data, pa.Table):
        find_schema = like if callable(like) else lambda: like
        data = with_own_values(with_range_index(data, find_schema))
        check_labels(data.schema, find_schema)
        return _checked(data.schema), _batches(data)
    if data is None and schema is None:
        raise InvalidInput("there is no data to write: pass rows, or a schema for an empty table")
    if isinstance(data, pa.Schema):
        return _checked(data), []
    if schema is not None:
        schema = to_schema(schema)
    reader = _Reader(like if schema is None else schema, gaps)
    tables = reader.tables(() if data is None else data)
    if (first := next(tables, None)) is None:
        if reader.schema is None:
            raise InvalidInput("the data is empty, so its columns are unknown: pass a schema")
        return reader.schema, []
    tables = itertools.chain([first], tables)
    if schema is not None:
        return schema, _converted(tables, schema)
    _check_index(first.schema, reader)
    return _checked(first.schema), _filled(tables, first.schema, gaps)


def to_batch(data: Data, schema: pa.Schema | None = None, like: Like = None) -> pa.RecordBatch:
    """All of `data` as one batch."""
    schema, stream = to_stream(data, schema, like)
    batches = list(stream)
    if len(batches) == 1:
        return batches[0]
    tables = (pa.Table.from_batches([batch]) for batch in batches)
    whole = pa.Table.from_batches(_converted(tables, schema, False), schema).combine_chunks().to_batches()
    if len(whole) > 1:
        raise InvalidInput("a column holds over 2 GiB: pass fewer rows at a time")
    return whole[0] if whole else pa.RecordBatch.from_pylist([], schema)


def to_schema(fields: Any) -> pa.Schema:
    """A schema from another, from fields, or from a dict of types."""
    with _refusing("the schema"):
        return _checked(pa.schema(fields))


def to_array(values: Any, subject: str, like: pa.Field | None = None) -> pa.Array:
    """One column's values as one array. A matrix becomes a column of vectors."""
    column = to_column(values, Target(subject, like))
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def to_cell(value: Any, subject: str, like: pa.Field | None = None) -> pa.Array:
    """One value as an array of one row."""
    return to_column([value], Target(subject, like, None))


def to_literal(value: Any) -> pa.Array:
    """A filter's value as an array of one row."""
    return _tagged(to_cell(value, "a filter's value"))


def to_literals(values: Any, subject: str) -> pa.Array:
    """Values to look for, as one array."""
    return _tagged(to_array(values, subject))


def _tagged(values: pa.Array) -> pa.Array:
    """Periods and intervals with their dtype. An ordinal alone would match those of any other frequency."""
    if pa.types.is_dictionary(values.type) and isinstance(values.type.value_type, pa.ExtensionType):
        values = values.dictionary_decode()
    name = getattr(values.type, "extension_name", None)
    if name == "pandas.interval":
        from pilum._pandas import spelled

        tag = _INTERVAL_TAG + f"{values.type.to_pandas_dtype()}\0".encode()
        return pa.array([text and tag + text.encode() for text in spelled(values).to_pylist()], pa.binary())
    if name != "pandas.period":
        return values
    frequency = values.type.freq.encode()
    periods = [
        None if ordinal is None else _PERIOD_TAG + ordinal.to_bytes(8, "little", signed=True) + frequency
        for ordinal in values.storage.to_pylist()
    ]
    return pa.array(periods, pa.binary())


def to_cells(values: Mapping[Any, Any], like: pa.Schema | None) -> list[tuple[Any, pa.Array]]:
    """Each column or field, and its value as an array of one row."""
    return [
        (name, to_cell(value, f"the value of {name!r}", _field_at(like, name)))
        for name, value in values.items()
    ]


def to_keys(keys: Any, on: Any) -> list[tuple[Any, pa.Array]]:
    """Each column of a key, and its part of every one of `keys`."""
    if isinstance(on, str) or not isinstance(on, Iterable):
        return [(on, to_literals(keys, "the keys"))]
    names = list(on)
    try:
        if isinstance(keys, Mapping) or hasattr(keys, "columns"):
            parts = [keys[name] for name in names]
        else:
            parts = [keys] if len(names) == 1 else list(zip(*keys, strict=True)) or [()] * len(names)
        return [(name, to_literals(part, "the keys")) for name, part in zip(names, parts, strict=True)]
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInput(f"each key needs a value for each of {names}: {error}") from error


def to_row_numbers(values: Any) -> np.ndarray:
    """Positions or row ids as the 64-bit integers that the native module reads."""
    with _refusing("the positions or row ids"):
        numbers = np.asarray(values if hasattr(values, "__len__") else list(values))
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise InvalidInput("positions and row ids must be a flat sequence of integers, with no nulls")
    if numbers.size and numbers.min() < 0:
        raise InvalidInput(f"positions and row ids count from 0, and {numbers.min()} is negative")
    return numbers.astype(np.uint64, order="C")


def to_queries(query: Any) -> np.ndarray | tuple[list[list[float]], int]:
    """A vector, or a matrix with one in each row, as the 32-bit floats that the native module reads.

    Several matrices, for multivectors, come as the values of each and the length of their vectors.
    """
    with _refusing("the query"):
        if isinstance(query, pa.Scalar):
            query = query.as_py()
        elif isinstance(query, pa.Array | pa.ChunkedArray):
            query = query.to_pylist()
        elif is_from(query, "torch", "Tensor"):
            query = query.detach().cpu().float()
        elif hasattr(query, "to_list"):
            query = query.to_list()
        if isinstance(query, bytes | bytearray):
            query = list(query)
        items = query if isinstance(query, list | tuple) else ()
        if items and all(isinstance(item, bytes) for item in items):
            query = [list(item) for item in items]
        if getattr(query, "ndim", 0) == 3 or (items and np.ndim(items[0]) == 2):
            matrices = [np.asarray(matrix, np.float32) for matrix in query]
            if len({matrix.shape[1:] for matrix in matrices}) != 1:
                raise InvalidInput("the queries' vectors are not all of one length")
            return [matrix.ravel().tolist() for matrix in matrices], matrices[0].shape[1]
        numbers = np.asarray(query)
    if numbers.ndim not in (1, 2) or numbers.dtype.kind not in "iuf":
        raise InvalidInput("the query must be a vector of numbers, or a matrix with one vector in each row")
    return numbers.astype(np.float32, order="C")


def _field_at(schema: pa.Schema | None, name: Any) -> pa.Field | None:
    """The column or field that an update would set by `name`, if `schema` has one."""
    if schema is None or not isinstance(name, str | _pilum.Column):
        return None
    path = ([name] if name in schema.names else name.split(".")) if isinstance(name, str) else name._path
    field = pa.field("", pa.struct(schema))
    for step in path:
        if not pa.types.is_struct(field.type) or field.type.get_field_index(step) < 0:
            return None
        field = field.type.field(step)
    return field


@contextlib.contextmanager
def _refusing(subject: str) -> Iterator[None]:
    try:
        yield
    except CONVERSION_ERRORS as error:
        raise InvalidInput(f"cannot convert {subject}: {error}") from error


class _Reader:
    """Reads data of any form as tables, each in the types of its own values."""

    def __init__(self, like: Like, gaps: bool) -> None:
        self._like, self._gaps, self._rows = like, gaps, 0
        self._first: pa.Schema | None = None

    @property
    def schema(self) -> pa.Schema | None:
        """That of the table, which is looked up only for data that needs it; else that of the first rows."""
        if callable(self._like):
            self._like = self._like()
        return self._first if self._like is None else self._like

    def _fields(self) -> dict[str, pa.Field]:
        return {} if self.schema is None else {field.name: field for field in self.schema}

    def tables(self, data: Data) -> Iterator[pa.Table]:
        for table in map(with_own_values, self._parts(data)):
            self._rows += len(table)
            check_labels(table.schema, lambda: self.schema)
            if self._first is None:
                self._first = table.schema
            if "pandas" in sys.modules and _pilum.has_marked_field(table.schema):
                from pilum._pandas import with_spelled_categories

                table = with_spelled_categories(table, self._fields)
            yield table

    def _parts(self, data: Data) -> Iterator[pa.Table]:
        if isinstance(data, pa.Table):
            yield with_range_index(data, lambda: self.schema)
        elif isinstance(data, pa.RecordBatch):
            yield pa.Table.from_batches([data])
        elif is_from(data, "datasets", "DatasetDict", "IterableDatasetDict"):
            raise InvalidInput(f"these are the splits {list(data)}: write one of them at a time")
        elif isinstance(data, Mapping):
            yield self._from_columns(data)
        elif is_from(data, "pandas", "DataFrame"):
            from pilum import _pandas

            # Describing a frame's types takes longer than converting a few rows.
            known = self.schema if len(data) <= _FEW_ROWS else None
            if known is not None and _pandas.is_just_columns(data, known):
                yield self._from_columns(dict(data.items()))
            else:
                yield _pandas.from_frame(data, self._fields, self._rows, self._gaps)
        elif is_from(data, "polars", "DataFrame"):
            from pilum import _polars

            yield _polars.from_frame(data, self._fields)
        elif is_from(data, "polars", "LazyFrame"):
            parts = iter(data.collect_batches())
            first = next(parts, None)
            yield from self._parts(
                itertools.chain([data.limit(0).collect() if first is None else first], parts)
            )
        elif (tables := tables_of(data)) is not None:
            yield from tables
        elif isinstance(data, np.ndarray) and data.dtype.names:
            yield self._from_columns({name: data[name] for name in data.dtype.names})
        elif type(data) is list and data and set(map(type, data)) == {dict}:
            yield self._from_rows(data)
        elif isinstance(data, Iterable) and not isinstance(data, str | bytes | np.ndarray):
            for are_rows, items in itertools.groupby(data, lambda item: isinstance(item, dict | Mapping)):
                if not are_rows:
                    yield from (table for item in items for table in self._parts(item))
                    continue
                # A list is in memory already, so every row of it has a say in the types.
                count = None if isinstance(data, list | tuple) else _ROWS_PER_BATCH
                # A generator may fill the same dict again for its next row.
                while rows := list(map(dict, itertools.islice(items, count))):
                    table = self._from_rows(rows)
                    yield self._with_every_column(table) if len(rows) == count else table
        else:
            raise InvalidInput(
                f"cannot read rows from {type(data).__name__}: pass Arrow data, a pandas or Polars frame, "
                "a dict of columns, or an iterable of batches or of rows as dicts"
            )

    def _from_rows(self, rows: list[Any]) -> pa.Table:
        try:
            return _in_pieces(pa.Table.from_batches([_pilum.build_rows(rows, self.schema, self._gaps)]))
        except CONVERSION_ERRORS as error:
            refusal = error
        # Column by column, the refusal also has its row.
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        self._from_columns({name: [row.get(name) for row in rows] for name in names})
        raise InvalidInput(str(refusal)) from refusal

    def _with_every_column(self, rows: pa.Table) -> pa.Table:
        """With nulls for the table's other columns, which later rows may have."""
        given = set(rows.schema.names)
        for field in self._fields().values() if self._gaps else ():
            if field.nullable and field.name not in given:
                rows = rows.append_column(field.name, pa.nulls(len(rows)))
        return rows

    def _from_columns(self, columns: Mapping[str, Any]) -> pa.Table:
        fields, arrays = self._fields(), {}
        for name, values in columns.items():
            if not isinstance(name, str):
                raise InvalidInput(f"a column's name must be a str, and {name!r} is not")
            arrays[name] = to_column(
                values, Target(f'column "{name}"', fields.get(name), self._rows, self._gaps)
            )
        with _refusing("the columns"):
            return _in_pieces(pa.table(arrays))


def _in_pieces(rows: pa.Table) -> pa.Table:
    if (size := rows.get_total_buffer_size()) <= _MOST_BATCH_BYTES or not len(rows):
        return rows
    return pa.Table.from_batches(rows.to_batches(max(1, len(rows) * _MOST_BATCH_BYTES // 4 // size)))


def _checked(schema: pa.Schema) -> pa.Schema:
    if "\0" in "".join(schema.names):
        raise InvalidInput("a column's name holds a NUL character, where Arrow's C interface would cut it")
    return schema


def _check_index(given: pa.Schema, reader: _Reader) -> None:
    """Says what to do about an index that the table has no column for."""
    unnamed = {name for name in given.names if name.startswith("__index_level_")}
    if unnamed and reader.schema is not None and not unnamed <= set(reader.schema.names):
        raise InvalidInput(
            "the frame's index holds data that the table has no column for: name the index after a column, "
            "or leave it out with reset_index(drop=True)"
        )


def _batches(rows: pa.Table) -> list[pa.RecordBatch]:
    """One with no rows too, as it may bring categories."""
    if not len(rows) and rows.num_columns and all(column.num_chunks for column in rows.columns):
        return [pa.RecordBatch.from_arrays([column.chunk(0) for column in rows.columns], schema=rows.schema)]
    batches: list[pa.RecordBatch] = rows.to_batches()
    return batches


def _filled(tables: Iterable[pa.Table], schema: pa.Schema, gaps: bool) -> Iterator[pa.RecordBatch]:
    """The batches of `tables`, with nulls for any of the columns of `schema` that they lack."""
    names = schema.names
    for table in tables:
        if (given := _checked(table.schema).names) != names:
            for name in sorted(set(names) - set(given)):
                if not gaps:
                    raise InvalidInput(_GAP)
                table = table.append_column(name, pa.nulls(len(table)))
        yield from _batches(table)


def _converted(
    tables: Iterable[pa.Table], schema: pa.Schema, round_floats: bool = True
) -> Iterator[pa.RecordBatch]:
    rows = 0
    for table in tables:
        _checked(table.schema)
        for batch in _batches(table):
            yield _pilum.convert_batch(batch, rows, schema, round_floats)
            rows += len(batch)
