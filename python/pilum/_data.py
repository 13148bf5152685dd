"""Turns rows and values, in the forms that users have them, into Arrow.

Types are inferred here and never forced, since pyarrow rounds silently when it is told a type.
Converting the result to a schema is the library's job.
"""

import contextlib
import datetime
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pilum import _pilum
from pilum._errors import InvalidInput

Data: TypeAlias = Any
"""An Arrow stream, table, batch or dataset, a pandas or Polars frame, a dict of columns, or an iterable
of any of those or of rows as dicts."""

Stream: TypeAlias = tuple[pa.Schema, Iterable[pa.RecordBatch]]
"""What the native module reads: a schema, and batches that have it."""

_ROWS_PER_BATCH = 8192
# NumPy's units of time that Arrow lacks, and one for each that holds it exactly.
_FINER_TIMES = {
    **{f"M8[{unit}]": "M8[D]" for unit in "YMW"},
    **{f"M8[{unit}]": "M8[s]" for unit in "hm"},
    **{f"m8[{unit}]": "m8[s]" for unit in "WDhm"},
}
_GAP = "some rows lack a column that others have, and would erase its values: give every row the same columns"
_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def to_stream(
    data: Data, schema: pa.Schema | None = None, like: pa.Schema | None = None, *, gaps: bool = True
) -> Stream:
    """`data` as a stream, converted to `schema` if given. `like` is that of the table that it is for.

    With `gaps`, some rows may leave out a column that others have, and are null there.
    """
    if schema is None and isinstance(data, pa.Table):
        return _checked(data.schema), data.to_batches()
    if data is None and schema is None:
        raise InvalidInput("there is no data to write: pass rows, or a schema for an empty table")
    if isinstance(data, pa.Schema):
        return _checked(data), []
    if schema is not None:
        like = schema = to_schema(schema)
    tables = _tables(() if data is None else data, like, gaps)
    first = next(tables, None)
    if first is None and like is None:
        raise InvalidInput("the data is empty, so its columns are unknown: pass a schema")
    if first is None:
        return like, []
    common = _with_known_types(first.schema, like) if schema is None else schema
    return common, _converted(itertools.chain([first], tables), common, schema is not None, gaps)


def to_batch(data: Data, schema: pa.Schema | None = None, like: pa.Schema | None = None) -> pa.RecordBatch:
    """All of `data` as one batch."""
    schema, batches = to_stream(data, schema, like)
    whole = pa.Table.from_batches(batches, schema).combine_chunks().to_batches()
    if len(whole) > 1:
        raise InvalidInput("a column holds over 2 GiB: pass fewer rows at a time")
    return whole[0] if whole else pa.RecordBatch.from_pylist([], schema)


def to_schema(fields: Any) -> pa.Schema:
    """A schema from another, from fields, or from a dict of types."""
    with _refusing("the schema"):
        return _checked(pa.schema(fields))


def to_array(values: Any, name: str, like: pa.DataType | None = None) -> pa.Array:
    """One column's values as one array. A matrix becomes a column of vectors."""
    with _refusing(name):
        column = _column(values, like)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def to_cell(value: Any, name: str, like: pa.DataType | None = None) -> pa.Array:
    """One value as an array of one row."""
    with _refusing(name):
        if isinstance(value, pa.Scalar):
            return pa.repeat(value, 1)
        if isinstance(value, np.generic):
            return _column(np.array([value]), None)
        return _column([value], like)


def to_cells(values: Mapping[str, Any], like: pa.Schema | None) -> list[tuple[str, pa.Array]]:
    """Each column's name, and its value as an array of one row."""
    return [
        (name, to_cell(value, f"the value of {name!r}", type_in(like, name)))
        for name, value in values.items()
    ]


def to_keys(keys: Any, on: Any) -> list[tuple[Any, pa.Array]]:
    """Each column of a key, and its part of every one of `keys`."""
    if isinstance(on, str) or not isinstance(on, Iterable):
        return [(on, to_array(keys, "the keys"))]
    names = list(on)
    try:
        if isinstance(keys, Mapping) or hasattr(keys, "columns"):
            parts = [keys[name] for name in names]
        else:
            parts = [keys] if len(names) == 1 else list(zip(*keys, strict=True)) or [()] * len(names)
        return [(name, to_array(part, "the keys")) for name, part in zip(names, parts, strict=True)]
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


def to_queries(query: Any) -> np.ndarray:
    """A vector, or a matrix with one in each row, as the 32-bit floats that the native module reads."""
    with _refusing("the query"):
        if isinstance(query, pa.Scalar):
            query = query.as_py()
        elif isinstance(query, pa.Array | pa.ChunkedArray):
            query = query.to_pylist()
        elif _is_from(query, "torch", "Tensor"):
            query = query.detach().cpu().float()
        elif hasattr(query, "to_list"):
            query = query.to_list()
        numbers = np.asarray(query)
    if numbers.ndim not in (1, 2) or numbers.dtype.kind not in "iuf":
        raise InvalidInput("the query must be a vector of numbers, or a matrix with one vector in each row")
    return numbers.astype(np.float32, order="C")


def type_in(schema: pa.Schema | None, name: str) -> pa.DataType | None:
    """The type of the column `name`, if `schema` has one."""
    return None if schema is None or schema.get_field_index(name) < 0 else schema.field(name).type


@contextlib.contextmanager
def _refusing(subject: str) -> Iterator[None]:
    try:
        yield
    except _CONVERSION_ERRORS as error:
        raise InvalidInput(f"cannot convert {subject}: {error}") from error


def _is_from(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the program does not use."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _lazy_reader(data: Data) -> pa.RecordBatchReader | None:
    """A reader, for the sources that may be larger than memory."""
    if _is_from(data, "pyarrow.dataset", "Dataset"):
        data = data.scanner()
    if _is_from(data, "polars", "LazyFrame"):
        data = data.collect_batches()
    if hasattr(data, "projected_schema"):
        return data.to_reader()
    if isinstance(data, pa.RecordBatchReader):
        return data
    if hasattr(data, "__arrow_c_stream__"):
        with _refusing("the data"):
            return pa.RecordBatchReader.from_stream(data)
    return None


def _tables(data: Data, like: pa.Schema | None, gaps: bool) -> Iterator[pa.Table]:
    if isinstance(data, pa.Table):
        yield data
    elif isinstance(data, pa.RecordBatch):
        yield pa.Table.from_batches([data])
    elif isinstance(data, Mapping):
        yield _from_columns(data, like)
    elif _is_from(data, "pandas", "DataFrame"):
        yield _from_pandas(data)
    elif (reader := _lazy_reader(data)) is not None:
        # So that a reader with no batches still gives its schema.
        yield pa.Table.from_batches([], reader.schema)
        yield from (pa.Table.from_batches([batch]) for batch in reader)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes | np.ndarray):
        for are_rows, items in itertools.groupby(data, lambda item: isinstance(item, Mapping)):
            if not are_rows:
                yield from (table for item in items for table in _tables(item, like, gaps))
                continue
            # A list is in memory already, so every row of it has a say in the types.
            count = None if isinstance(data, list | tuple) else _ROWS_PER_BATCH
            while rows := list(itertools.islice(items, count)):
                names = dict.fromkeys(itertools.chain.from_iterable(rows))
                if not gaps and any(len(row) < len(names) for row in rows):
                    raise InvalidInput(_GAP)
                yield _from_columns({name: [row.get(name) for row in rows] for name in names}, like)
    else:
        raise InvalidInput(
            f"cannot read rows from {type(data).__name__}: pass Arrow data, a pandas or Polars frame, "
            "a dict of columns, or an iterable of batches or of rows as dicts"
        )


def _from_pandas(frame: Any) -> pa.Table:
    # An index without a name only numbers the rows.
    is_named = all(name is not None for name in frame.index.names)
    with _refusing("the pandas frame"):
        return pa.Table.from_pandas(frame, preserve_index=is_named)


def _from_columns(columns: Mapping[str, Any], like: pa.Schema | None) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        with _refusing(f"column {name!r}"):
            arrays[name] = _column(values, type_in(like, name))
    with _refusing("the columns"):
        return pa.table(arrays)


def _column(values: Any, like: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"expected a sequence of values, not one {type(values).__name__}")
    if _is_from(values, "polars", "Series"):
        return pa.chunked_array(values)
    if _is_from(values, "torch", "Tensor"):
        values = values.detach().cpu().numpy()  # type: ignore[attr-defined]
    if isinstance(values, list) and values and getattr(values[0], "ndim", 0) > 1:
        values = np.stack(values)
    if isinstance(values, np.ndarray) and values.ndim > 1:
        inner = _column(values.reshape(len(values) * values.shape[1], *values.shape[2:]), None)
        return pa.FixedSizeListArray.from_arrays(inner, values.shape[1])
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        values = values.astype(_FINER_TIMES.get(values.dtype.str[1:], values.dtype), copy=False)
    if isinstance(values, Iterator):
        values = list(values)
    if like is not None and (pa.types.is_map(like) or isinstance(like, pa.BaseExtensionType)):
        return pa.array(values, like)
    try:
        column = pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())
    if getattr(values, "dtype", np.dtype(object)) != np.dtype(object):
        return column
    if column.type == pa.float64() and like in (pa.float32(), pa.float16()):
        # A Python float has no width of its own to keep.
        return _pilum.convert_batch(pa.record_batch({"value": column}), pa.schema({"value": like}), True)[0]
    return _exact_times(column, values) if pa.types.is_temporal(column.type) else column


def _exact_times(times: pa.Array, values: Iterable[Any]) -> pa.Array:
    """`times`, which pyarrow made of `values` by the first one's kind, with nothing cut off or shifted."""
    given = [value for value in values if isinstance(value, datetime.date | datetime.timedelta)]
    if (
        len(
            {
                (isinstance(value, datetime.datetime), getattr(value, "tzinfo", None) is None)
                for value in given
            }
        )
        > 1
    ):
        raise ValueError("it mixes dates, datetimes with a time zone and datetimes without one")
    if not any(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) for value in given):
        return times
    return pa.array(
        values, pa.duration("ns") if pa.types.is_duration(times.type) else pa.timestamp("ns", times.type.tz)
    )


def _with_known_types(schema: pa.Schema, like: pa.Schema | None) -> pa.Schema:
    """`schema` with the types of `like`, so that the first batch does not narrow what later ones may hold."""
    known = {} if like is None else {field.name: field for field in like}
    return pa.schema([known.get(field.name, field) for field in schema], schema.metadata)


def _checked(schema: pa.Schema) -> pa.Schema:
    if "\0" in "".join(schema.names):
        raise InvalidInput("a column's name holds a NUL character, where Arrow's C interface would cut it")
    return schema


def _converted(
    tables: Iterable[pa.Table], schema: pa.Schema, round_floats: bool, gaps: bool
) -> Iterator[pa.RecordBatch]:
    for table in tables:
        if not gaps and table.num_columns < len(schema):
            raise InvalidInput(_GAP)
        fits = _checked(table.schema).equals(schema)
        for batch in table.to_batches():
            yield batch if fits else _pilum.convert_batch(batch, schema, round_floats)
