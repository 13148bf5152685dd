"""Turns pandas frames into Arrow rows, and back."""

import contextlib
import itertools
import json
import sys
import traceback
import uuid
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.pandas_compat import get_logical_type

from pilum._errors import InvalidInput
from pilum._fields import DTYPE_KEY, any_field, for_frames, mapped, retyped, unusual_fields, without_views
from pilum._values import CONVERSION_ERRORS, Target, from_objects

_GUESSED_KEY = "pilum:guessed_type"
_UNNAMED_INDEX = "__index_level_0__"
# Starting threads takes about as long as converting this many.
_VALUES_WORTH_THREADS = 1 << 20
# From 1970, those of the years 1 to 9999.
_DAYS_OF_DATES = range(-719_162, 2_932_897)


def from_series(values: Any, target: Target) -> pa.Array | pa.ChunkedArray:
    """A series, an index or one of pandas's arrays. NaN is a missing value in them."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype) and _is_special(dtype):
        codes = pd.Categorical(values).codes
        keys = pa.array(codes, mask=codes < 0)
        return pa.DictionaryArray.from_arrays(
            keys, _categories(dtype.categories, target), ordered=dtype.ordered
        )
    if isinstance(dtype, pd.SparseDtype):
        return from_series(pd.Series(values).sparse.to_dense(), target)
    if dtype == "O":
        return from_objects(np.asarray(values), target, nan_is_null=True)
    return pa.array(values, from_pandas=True)


def _is_special(dtype: Any) -> bool:
    """Whether pyarrow would change or refuse some values of this type."""
    if isinstance(dtype, pd.CategoricalDtype):
        return _is_spelled(dtype) or dtype.categories.dtype == "O"
    return isinstance(dtype, pd.SparseDtype) or bool(dtype == "O")


def _is_spelled(dtype: Any) -> bool:
    """Whether these are categories that an Arrow dictionary cannot hold, which are stored as text."""
    return isinstance(dtype, pd.CategoricalDtype) and isinstance(
        dtype.categories, pd.IntervalIndex | pd.PeriodIndex
    )


def _marks(dtype: Any, kind: pa.DataType) -> dict[bytes, str] | None:
    """What a column's field must say of categories whose type it cannot."""
    if _is_spelled(dtype):
        return {DTYPE_KEY: str(dtype.categories.dtype)}
    return {DTYPE_KEY: "uuid"} if pa.types.is_dictionary(kind) and kind.value_type == pa.uuid() else None


def _categories(categories: pd.Index, target: Target) -> pa.Array:
    if isinstance(categories, pd.IntervalIndex):
        left, right = "[" if categories.closed_left else "(", "]" if categories.closed_right else ")"
        return pa.array([f"{left}{one.left}, {one.right}{right}" for one in categories], pa.string())
    if isinstance(categories, pd.PeriodIndex):
        return pa.array(list(map(str, categories)), pa.string())
    values = from_objects(categories.tolist(), Target(f"the categories of {target.subject}", None, None))
    return values.cast(pa.string()) if values.type == pa.null() else values


def spelled(values: pa.Array | pa.ChunkedArray, dtype: Any = None) -> pa.Array:
    """Intervals or periods as the text of their categories, which have `dtype` if that changes none."""
    # pandas would make floats of whole ends beside a null.
    codes, distinct = pd.factorize(values.type.to_pandas_dtype().__from_arrow__(values.drop_null()))
    given = pd.Index(distinct)
    categories = given if dtype is None else given.astype(dtype)
    if dtype is not None and (categories.dtype != dtype or categories.tolist() != given.tolist()):
        raise ValueError(f"{dtype} does not hold these values")
    valid = values.is_valid().to_numpy(zero_copy_only=False)
    picks = np.zeros(len(values), np.int64)
    picks[valid] = codes
    return _categories(categories, Target("")).take(pa.array(picks, mask=~valid))


def with_spelled_categories(rows: pa.Table, like: Callable[[], Mapping[str, pa.Field]]) -> pa.Table:
    """`rows`, with text for the intervals and periods whose column has such categories."""
    for at, field in unusual_fields(rows):
        if getattr(field.type, "extension_name", None) not in ("pandas.interval", "pandas.period"):
            continue
        wanted = like().get(field.name)
        if wanted is not None and (dtype := (wanted.metadata or {}).get(DTYPE_KEY)):
            # Those that are left as they are get the library's refusal, which has their row.
            with contextlib.suppress(*CONVERSION_ERRORS):
                rows = rows.set_column(at, field.name, spelled(rows[at], dtype.decode()))
    return rows


def from_frame(
    frame: pd.DataFrame, like: Callable[[], Mapping[str, pa.Field]], first_row: int, gaps: bool
) -> pa.Table:
    """`like` gives the columns that the rows are for. An index that holds data is stored too."""
    index = frame.index
    has_index = _is_stored(index, like, first_row)
    levels = [index.get_level_values(at) for at in range(index.nlevels)] if has_index else []
    dtypes = [*frame.dtypes, *(level.dtype for level in levels)]
    special = [at for at, dtype in enumerate(dtypes) if _is_special(dtype)]
    if not special:
        return _by_pyarrow(frame, has_index)
    # pyarrow names the columns and records their types. It sees no value of the special ones.
    width, blanked = frame.shape[1], frame.copy(deep=False)
    blank = pd.arrays.ArrowExtensionArray(pa.nulls(len(frame)))
    for at in special:
        if at < width:
            blanked.isetitem(at, blank)
    if special[-1] >= width:
        kept = [
            pd.RangeIndex(len(frame)) if width + at in special else level for at, level in enumerate(levels)
        ]
        blanked.index = (
            pd.MultiIndex.from_arrays(kept, names=index.names) if kept[1:] else kept[0].rename(index.name)
        )
    rows = _by_pyarrow(blanked, has_index)
    fields, columns, recorded = list(rows.schema), rows.columns, rows.schema.pandas_metadata
    known = like()
    for at in special:
        name, values = fields[at].name, frame.iloc[:, at] if at < width else levels[at - width]
        columns[at] = from_series(values, Target(f'column "{name}"', known.get(name), first_row, gaps))
        fields[at] = pa.field(name, columns[at].type, metadata=_marks(dtypes[at], columns[at].type))
        recorded["columns"][at] |= {"pandas_type": get_logical_type(columns[at].type), "numpy_type": "object"}
        if zone := getattr(columns[at].type, "tz", None):
            recorded["columns"][at]["metadata"] = {"timezone": zone}
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, {"pandas": json.dumps(recorded)}))


def is_just_columns(frame: pd.DataFrame, like: pa.Schema) -> bool:
    """Whether a dict of its columns holds all that a table with the schema `like` would take from it."""
    names = frame.columns
    is_named = bool(len(names) and names.inferred_type == "string" and names.is_unique)
    return is_named and like.get_field_index(_UNNAMED_INDEX) < 0 and _counts_rows(frame.index, 0)


def _is_unnamed_count(index: pd.Index) -> bool:
    """Whether it could be what a filter, a sort or a concatenation left of pandas's default."""
    if index.nlevels > 1 or index.name is not None:
        return False
    return bool(index.empty or (index.dtype == "int64" and index.min() >= 0))


def _counts_rows(index: pd.Index, earlier_rows: int) -> bool:
    """Whether it holds only numbers of its own rows, or of the earlier ones of its stream."""
    return _is_unnamed_count(index) and bool(index.empty or index.max() < earlier_rows + len(index))


def _is_stored(index: pd.Index, like: Callable[[], Mapping[str, pa.Field]], earlier_rows: int) -> bool:
    """Nothing tells years or ids from the row numbers that a filter left, so both go with a warning."""
    if not _is_unnamed_count(index):
        return True
    column = like().get(_UNNAMED_INDEX)
    if _counts_rows(index, earlier_rows):
        return column is not None and pa.types.is_integer(column.type)
    if column is None:
        warnings.warn(
            "the frame's index has no name, so its integers are taken for row numbers and not stored: "
            "keep them with rename_axis(name), or leave them out with reset_index(drop=True)",
            stacklevel=_caller_level(),
        )
    return column is not None


def _caller_level() -> int:
    """The `stacklevel` of the nearest code outside this package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in itertools.takewhile(lambda name: name.startswith("pilum."), modules))


def _by_pyarrow(frame: pd.DataFrame, has_index: bool) -> pa.Table:
    threads = 1 if frame.size < _VALUES_WORTH_THREADS else None
    try:
        if has_index or frame.columns.inferred_type == "string":
            rows = pa.Table.from_pandas(frame, preserve_index=has_index, nthreads=threads)
        else:
            # pyarrow records the type of the columns' labels only along with an index.
            rows = pa.Table.from_pandas(frame.reset_index(drop=True), nthreads=threads)
    except CONVERSION_ERRORS as error:
        raise InvalidInput(f"cannot convert the pandas frame: {error}") from error
    for at, column in enumerate(rows.columns[: frame.shape[1]]):
        if 0 < column.null_count == len(column) and _is_guess(frame.dtypes.iloc[at]):
            rows = rows.set_column(at, rows.field(at).with_metadata({_GUESSED_KEY: "true"}), column)
    return rows


def _is_guess(dtype: Any) -> bool:
    """Whether pandas gives this type to a column of only NaN or NaT, whatever it was meant for."""
    if isinstance(dtype, pd.CategoricalDtype):
        return bool(dtype.categories.empty and _is_guess(dtype.categories.dtype))
    return isinstance(dtype, np.dtype) and (dtype == np.float64 or dtype.kind == "M")


def to_frame(rows: pa.Table) -> pd.DataFrame:
    """Restores the index and the dtypes that pandas recorded. Integers beside a null stay integers."""
    recorded = rows.schema.pandas_metadata or {"columns": [], "index_columns": []}
    notes = {note["field_name"]: note for note in recorded["columns"]}
    # An index is a column's name, or a range of row numbers that no longer holds.
    index = [
        name for name in recorded["index_columns"] if isinstance(name, str) and name in rows.schema.names
    ]
    rows = retyped(rows, lambda field: without_views(mapped(field, for_frames)))
    # pyarrow sees no value of the columns that stay in Arrow.
    in_arrow = {}
    for at, field in unusual_fields(rows):
        if (name := field.name) not in index and _stays_in_arrow(rows[at], notes.get(name)):
            in_arrow[name] = pd.arrays.ArrowExtensionArray(rows[at])
            rows = rows.set_column(at, name, pa.nulls(len(rows)))
    columns = [
        _note(field, column, notes.get(field.name))
        for field, column in zip(rows.schema, rows.columns, strict=True)
    ]
    if not notes.keys() >= set(rows.schema.names):
        # A later column's name need not be of the type that the labels had.
        recorded["column_indexes"] = []
    described = {"pandas": json.dumps(recorded | {"columns": columns, "index_columns": index})}
    frame = rows.replace_schema_metadata(described).to_pandas(integer_object_nulls=True)
    names = [name for name in rows.schema.names if name not in index]
    for name, values in in_arrow.items():
        frame.isetitem(names.index(name), values)
    for _, field in unusual_fields(rows):
        if not pa.types.is_dictionary(field.type):
            continue
        if field.name in names:
            at = names.index(field.name)
            frame.isetitem(at, _with_own_categories(frame.iloc[:, at].array, field))
        else:
            at = index.index(field.name)
            _set_level(frame, at, _with_own_categories(frame.index.get_level_values(at).array, field))
    for at, name in enumerate(index):
        # pyarrow makes floats of these.
        if pa.types.is_integer(rows[name].type) and rows[name].null_count:
            numbers, missing = rows[name].fill_null(0).to_numpy(), rows[name].is_null().to_numpy()
            _set_level(frame, at, pd.arrays.IntegerArray(numbers, missing, copy=True))
    return frame


def _set_level(frame: pd.DataFrame, at: int, values: Any) -> None:
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels[at] = pd.Index(values, name=levels[at].name)
    frame.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]


def _stays_in_arrow(column: pa.ChunkedArray, recorded: dict[str, Any] | None) -> bool:
    """Whether pandas held it so, or pyarrow would change or refuse its values on their way to NumPy."""
    kind = column.type
    if recorded is not None and recorded["numpy_type"] == f"{kind}[pyarrow]":
        return True
    if pa.types.is_dictionary(kind) and pa.types.is_floating(kind.value_type):
        # pandas has no category of NaN, and only one of zero.
        lists = (pd.Index(chunk.dictionary.cast(pa.float64()).to_numpy()) for chunk in column.chunks)
        return any(listed.hasnans or not listed.is_unique for listed in lists)
    if kind == pa.time64("ns"):
        return bool(pc.any(pc.not_equal(pc.nanosecond(column), 0)).as_py())
    if pa.types.is_dictionary(kind):
        return bool(pa.types.is_nested(kind.value_type))
    if kind == pa.date32():
        least, greatest = (end.as_py() or 0 for end in pc.min_max(column.cast(pa.int32())).values())
        return least not in _DAYS_OF_DATES or greatest not in _DAYS_OF_DATES
    return bool(pa.types.is_nested(kind)) and (
        any_field(pa.field("", kind), _is_lost_when_nested) or any(map(_lists_null_floats, column.chunks))
    )


def _lists_null_floats(values: pa.Array) -> bool:
    """Whether a list, at any depth, has a null that would be NaN in an array of floats."""
    if isinstance(values, pa.StructArray):
        return any(map(_lists_null_floats, values.flatten()))
    if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return False
    items = values.flatten()
    return bool(items.null_count) if pa.types.is_floating(items.type) else _lists_null_floats(items)


def _is_lost_when_nested(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return bool(
        isinstance(kind, pa.BaseExtensionType)
        or pa.types.is_fixed_size_binary(kind)
        or pa.types.is_union(kind)
        or pa.types.is_map(kind)
        or (pa.types.is_decimal(kind) and kind.bit_width < 128)
        or getattr(kind, "tz", None)
        or getattr(kind, "unit", None) == "ns"
    )


def _note(field: pa.Field, column: pa.ChunkedArray, recorded: dict[str, Any] | None) -> dict[str, Any]:
    """What tells pyarrow the column's dtype: the one that was recorded, unless the column has changed."""
    kind = get_logical_type(field.type)
    note = {
        "name": field.name,
        "field_name": field.name,
        "pandas_type": kind,
        "numpy_type": "object",
        "metadata": None,
    }
    if recorded is not None and recorded["pandas_type"] == kind and not _differs(recorded, field.type):
        note = recorded
    elif zone := getattr(field.type, "tz", None):
        note["metadata"] = {"timezone": zone}
    if recorded is not None:
        note = note | {"name": recorded["name"]}
    if pa.types.is_integer(field.type) and column.null_count and note["numpy_type"] in ("object", kind):
        return note | {"numpy_type": kind.replace("u", "U").replace("int", "Int")}
    return note


def _differs(recorded: dict[str, Any], kind: pa.DataType) -> bool:
    """Whether a column has changed its type in a way that the recorded kind of type does not show."""
    if recorded["numpy_type"].endswith("[pyarrow]"):
        return bool(recorded["numpy_type"] != f"{kind}[pyarrow]")
    zone = getattr(kind, "tz", None)
    return zone is not None and (recorded["metadata"] or {}).get("timezone") != zone


def _with_own_categories(values: pd.Categorical, field: pa.Field) -> pd.Categorical:
    """Puts back what Arrow's dictionaries, or pyarrow's conversion of them, leave out."""
    recorded, kind = (field.metadata or {}).get(DTYPE_KEY), field.type.value_type
    if recorded == b"uuid" and kind == pa.binary(16):
        return values.rename_categories(lambda stored: uuid.UUID(bytes=stored))
    if recorded:
        return _respelled(values, recorded.decode())
    if getattr(kind, "tz", None) and getattr(values.categories, "tz", "") is None:
        return values.rename_categories(values.categories.tz_localize("UTC").tz_convert(kind.tz))
    return values


def _respelled(values: pd.Categorical, recorded: str) -> pd.Categorical:
    """Categories that were stored as text, in their own type again if all still spell one."""
    dtype, texts = pd.api.types.pandas_dtype(recorded), list(values.categories)
    try:
        if isinstance(dtype, pd.IntervalDtype):
            ends = [pd.Index([text[1:-1].split(", ")[side] for text in texts], object) for side in (0, 1)]
            categories = pd.IntervalIndex.from_arrays(
                *(end.astype(dtype.subtype) for end in ends), dtype.closed
            )
        else:
            categories = pd.Index(texts, object).astype(dtype)
        is_same = _categories(categories, Target("")).to_pylist() == texts
    except (*CONVERSION_ERRORS, IndexError):
        return values
    return values.rename_categories(categories) if is_same else values
