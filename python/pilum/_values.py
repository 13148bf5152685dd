"""Turns the values of one column into Arrow, each in a type that holds it exactly.

The native module reads Python's own kinds of value, and hands those of any other class to `of_one_class`.
Types are never forced on pyarrow, which rounds silently when it is told one.
"""

import array
import collections
import contextlib
import datetime
import decimal
import operator
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pilum import _pilum
from pilum._errors import InvalidInput

# NumPy's units of time that Arrow lacks, and one for each that holds it exactly.
_FINER_TIMES = {
    **{f"M8[{unit}]": "M8[D]" for unit in "YMW"},
    **{f"M8[{unit}]": "M8[s]" for unit in "hm"},
    **{f"m8[{unit}]": "m8[s]" for unit in "WDhm"},
}
# Which of an interval's months, days and nanoseconds each unit of a pandas offset counts, and how many.
_OFFSET_UNITS = {
    "years": (0, 12),
    "months": (0, 1),
    "weeks": (1, 7),
    "days": (1, 1),
    "hours": (2, 3600 * 10**9),
    "minutes": (2, 60 * 10**9),
    "seconds": (2, 10**9),
    "milliseconds": (2, 10**6),
    "microseconds": (2, 1000),
    "nanoseconds": (2, 1),
}
_COLLECTIONS = (list, tuple, Set, ValuesView, range, collections.deque)
CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


class Target(NamedTuple):
    """What values are for, as far as that is known."""

    subject: str
    """How an error names them."""
    like: pa.Field | None = None
    first_row: int | None = 0
    gaps: bool = True
    """Whether a dict may lack a key that another has."""


def is_from(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the program does not use."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def to_column(values: Any, target: Target) -> pa.Array | pa.ChunkedArray:
    """A sequence of values as an array. A matrix becomes a column of vectors."""
    try:
        return _column(values, target)
    except InvalidInput:
        raise
    except CONVERSION_ERRORS as error:
        raise InvalidInput(f"cannot convert {target.subject}: {error}") from error


def from_objects(values: list[Any] | np.ndarray, target: Target, *, nan_is_null: bool = False) -> pa.Array:
    """Python objects, in a list or a plain and flat NumPy array, as an array."""
    return _pilum.build_column(values, *target, nan_is_null).column(0)


def _column(values: Any, target: Target) -> pa.Array | pa.ChunkedArray:
    if type(values) is list:
        return from_objects(values, target)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray):
        return _from_numpy(values, target)
    if isinstance(values, range) and max(abs(values.start), abs(values.stop), abs(values.step)) < 2**52:
        return pa.array(np.arange(values.start, values.stop, values.step, dtype=np.int64))
    if is_from(values, "torch", "Tensor"):
        return _from_numpy(_tensor_to_numpy(values), target)
    if is_from(values, "pandas", "Series", "Index") or is_from(
        values, "pandas.api.extensions", "ExtensionArray"
    ):
        from pilum._pandas import from_series

        return from_series(values, target)
    if is_from(values, "polars", "Series"):
        from pilum._polars import from_frame

        return from_frame(values.to_frame(), lambda: {values.name: target.like}).column(0)
    if hasattr(values, "__arrow_array__") or hasattr(values, "__arrow_c_array__"):
        return pa.array(values)
    if isinstance(values, str | bytes | bytearray | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"expected a sequence of values, not one {type(values).__name__}")
    return from_objects(list(values), target)


def _from_numpy(values: np.ndarray, target: Target) -> pa.Array | pa.ChunkedArray:
    if values.ndim == 0:
        raise TypeError("expected a sequence of values, not one number")
    if values.ndim > 1:
        # np.matrix keeps its two dimensions through a reshape.
        rows = np.asarray(values) if isinstance(values, np.matrix) else values
        flat = rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:])
        items = _whole(_from_numpy(flat, Target(target.subject, None, None)))
        return pa.Array.from_buffers(pa.list_(items.type, rows.shape[1]), len(rows), [None], children=[items])
    dtype = values.dtype
    is_plain = type(values) is np.ndarray and dtype.isnative
    if is_plain and dtype.kind in "SU" and values.nbytes:
        padded = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
        cells = pa.Array.from_buffers(pa.binary(dtype.itemsize), len(values), [None, padded])
        # As objects, text that is refused gets its row.
        with contextlib.suppress(InvalidInput):
            return _pilum.build_unpadded(cells, dtype.kind == "U").column(0)
    if dtype.kind in "OSUT":
        column = from_objects(values if is_plain and dtype.kind == "O" else values.tolist(), target)
        is_typed = column.type != pa.null() or dtype.kind == "O"
        return column if is_typed else column.cast(pa.binary() if dtype.kind == "S" else pa.string())
    if dtype.names:
        fields = [_whole(_from_numpy(values[name], target._replace(like=None))) for name in dtype.names]
        return pa.StructArray.from_arrays(fields, dtype.names)
    if dtype.type.__name__.startswith(("bfloat16", "float8")):
        return pa.array(values.astype(np.float32))
    if dtype.kind in "mM":
        values = _in_arrow_s_units(values)
    return pa.array(values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("=")))


def _in_arrow_s_units(times: np.ndarray) -> np.ndarray:
    # pyarrow overlooks the count in a unit such as 15 minutes.
    unit, count = np.datetime_data(times.dtype)
    single = f"{times.dtype.kind}8[{unit}]"
    finer = times.astype(_FINER_TIMES.get(single, times.dtype if count == 1 else single), copy=False)
    is_out_of_range = finer is not times and not np.array_equal(
        finer.astype(times.dtype), times, equal_nan=True
    )
    if is_out_of_range or (
        finer.dtype == "M8[D]" and (abs(finer[~np.isnat(finer)].view(np.int64)) >= 2**31).any()
    ):
        raise ValueError("a time is out of the range of Arrow's types")
    return finer


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _tensor_to_numpy(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu().to_dense()
    # Neither NumPy nor Arrow has bfloat16 or the 8-bit floats, and a float32 holds each exactly.
    is_foreign = (
        tensor.is_floating_point() and tensor.element_size() < 4 and str(tensor.dtype) != "torch.float16"
    )
    numbers: np.ndarray = (tensor.float() if is_foreign else tensor).numpy()
    return numbers


def of_one_class(values: list[Any]) -> pa.Array | list[Any]:
    """`values`, which are all of one class, as an array; or as simpler values that stand for them."""
    first = values[0]
    if isinstance(first, np.ndarray):
        return _from_cells(values)
    if type(first).__name__ in ("NaTType", "NAType") and type(first).__module__.startswith("pandas"):
        return pa.nulls(len(values))
    if isinstance(first, datetime.datetime):
        return _from_datetimes(values)
    if isinstance(first, datetime.timedelta):
        return _from_timedeltas(values)
    if isinstance(first, datetime.time) and any(value.tzinfo for value in values):
        raise ValueError("Arrow has no time of day with a zone; store the zone apart, or use a datetime")
    if isinstance(first, decimal.Decimal):
        return _from_decimals(values)
    if isinstance(first, datetime.date):
        return pa.array(values, pa.date32())
    if isinstance(first, datetime.time | pa.MonthDayNano):
        return _whole(pa.array(values))
    if isinstance(first, uuid.UUID):
        stored = pa.py_buffer(b"".join([one.int.to_bytes(16) for one in values]))
        return pa.Array.from_buffers(pa.uuid(), len(values), [None, stored])
    if isinstance(first, int):
        return _from_huge_integers(values) if type(first) is int else list(map(int, values))
    if isinstance(first, np.generic):
        return _from_numpy_scalars(values)
    if isinstance(first, pa.Scalar):
        is_uniform = all(value.type == first.type for value in values)
        return (
            pa.concat_arrays([pa.repeat(one, 1) for one in values])
            if is_uniform
            else [one.as_py() for one in values]
        )
    return _simpler(values)


def _simpler(values: list[Any]) -> pa.Array | list[Any]:
    first = values[0]
    if isinstance(first, bytearray | memoryview):
        return list(map(bytes, values))
    if isinstance(first, _COLLECTIONS):
        return list(map(list, values))
    if is_from(first, "torch", "Tensor"):
        return list(map(_tensor_to_numpy, values))
    if isinstance(first, array.array):
        return list(map(np.asarray, values))
    if isinstance(first, pa.Array | pa.ChunkedArray):
        return [value.to_pylist() for value in values]
    if is_from(first, "pandas", "Series") or is_from(first, "polars", "Series"):
        return [value.to_list() for value in values]
    if is_from(first, "pandas", "Period", "Interval"):
        joined = sys.modules["pandas"].array(values)
        if joined.dtype.name == "object":
            raise ValueError("it mixes periods of several frequencies, or intervals of several kinds")
        return pa.array(joined)
    if is_from(first, "pandas.tseries.offsets", "BaseOffset"):
        return list(map(_to_interval, values))
    if is_from(first, "lance.arrow", "BFloat16"):
        return pa.array([one.as_float() for one in values], pa.float32())
    raise TypeError(
        f"there is no Arrow type for {type(first).__name__}; convert it first, to text or bytes if need be"
    )


def _to_interval(offset: Any) -> pa.MonthDayNano:
    """pyarrow would leave out the offset's multiple, and its rules, such as "the end of the month"."""
    parts = [0, 0, 0]
    if type(offset).__name__ != "DateOffset" or offset.normalize or set(offset.kwds) - set(_OFFSET_UNITS):
        raise ValueError(f"{offset} is not just months, days and a time; store it as text")
    for unit, count in (offset.kwds or {"days": 1}).items():
        place, size = _OFFSET_UNITS[unit]
        parts[place] += operator.index(count) * size * offset.n
    return pa.MonthDayNano(parts)


def _from_huge_integers(values: list[int]) -> pa.Array:
    least, greatest = min(values), max(values)
    if least >= 0 and greatest < 2**64:
        return pa.array(values, pa.uint64())
    if max(-least, greatest) >= 10**76:
        raise ValueError("an integer has over 76 digits; store it as text")
    return pa.array(values, pa.decimal128(38) if max(-least, greatest) < 10**38 else pa.decimal256(76))


def _from_decimals(values: list[decimal.Decimal]) -> pa.Array:
    """With as many digits as their width has, which leaves room for later values."""
    if not all(map(decimal.Decimal.is_finite, values)):
        raise ValueError("a decimal column cannot hold NaN or infinity; use None, or floats")
    tight = _whole(pa.array(values))
    scale = tight.type.scale
    return tight.view(pa.decimal128(38, scale) if tight.type.bit_width == 128 else pa.decimal256(76, scale))


def _from_datetimes(values: list[datetime.datetime]) -> pa.Array:
    zones = list(map(operator.attrgetter("tzinfo"), values))
    if 0 < zones.count(None) < len(zones):
        raise ValueError("it mixes datetimes with a time zone and without one; give all a zone, or none")
    try:
        zone = zones[0] and pa.lib.tzinfo_to_string(zones[0])
    except CONVERSION_ERRORS:
        zone = "UTC"
    if zone and any(value.utcoffset().microseconds for value in values):  # type: ignore[union-attr]
        raise ValueError("a zone's offset has a fraction of a second; convert the values to UTC first")
    is_from_pandas = hasattr(values[0], "nanosecond")
    if is_from_pandas and not all(datetime.MINYEAR <= value.year <= datetime.MAXYEAR for value in values):
        raise ValueError("a year is beyond those of datetime; pass the times as a pandas or NumPy column")
    has_nanos = is_from_pandas and any(map(operator.attrgetter("nanosecond"), values))
    return pa.array(values, pa.timestamp("ns" if has_nanos else "us", zone))


def _from_timedeltas(values: list[datetime.timedelta]) -> pa.Array:
    has_nanos = hasattr(values[0], "nanoseconds") and any(map(operator.attrgetter("nanoseconds"), values))
    if max(abs(min(values).days), max(values).days) >= 2**63 // (86_400 * 10**6):
        raise ValueError("a duration is out of the range of Arrow's types")
    return pa.array(values, pa.duration("ns" if has_nanos else "us"))


def _from_numpy_scalars(values: list[np.generic]) -> pa.Array:
    joined = np.array(values)
    # NumPy brings times to the finest of their units, where some may not fit.
    if joined.dtype.kind in "mM" and not all(
        np.isnat(given) or kept.astype(given.dtype) == given
        for given, kept in zip(values, joined, strict=True)
    ):
        raise ValueError("it mixes units of time, of which none holds all; convert the values to one first")
    if joined.dtype.str[1:] in ("M8", "m8"):
        return pa.nulls(len(values))
    return _whole(_from_numpy(joined, Target("a NumPy value", None, None)))


def _from_cells(cells: Sequence[np.ndarray]) -> pa.Array | list[Any]:
    """Arrays as lists. Those of several dimensions that all have one shape keep it as their type."""
    first = cells[0]
    is_numeric = first.dtype.kind in "biuf" and first.dtype.isnative and first.dtype.isbuiltin == 1
    if first.ndim == 1 and is_numeric and type(first) is np.ndarray:
        dtypes = map(operator.attrgetter("dtype"), cells)
        if operator.countOf(dtypes, first.dtype) == len(cells):
            # pyarrow refuses a cell of other dimensions.
            with contextlib.suppress(pa.ArrowInvalid):
                return _whole(pa.array(cells, pa.list_(pa.from_numpy_dtype(first.dtype))))
    if first.ndim == 0 or len(set(map(operator.attrgetter("dtype", "ndim"), cells))) > 1:
        return [
            None if cell is np.ma.masked else cell[()] if cell.ndim == 0 else list(cell) for cell in cells
        ]
    if first.dtype.kind in "OSUT" or type(first) is not np.ndarray:
        return [cell.tolist() for cell in cells]
    target = Target("an array", None, None)
    if first.ndim > 1 and all(cell.shape == first.shape for cell in cells):
        return _whole(_from_numpy(np.stack(cells), target))
    if all(cell.shape[1:] == first.shape[1:] for cell in cells):
        items = _whole(_from_numpy(np.concatenate(cells), target))
        return pa.ListArray.from_arrays(pa.array(np.cumsum([0, *map(len, cells)]), pa.int32()), items)
    return list(map(list, cells))
