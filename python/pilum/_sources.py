"""Reads the datasets of other libraries as Arrow tables, with their values and not their stand-ins."""

import itertools
import json
import math
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pilum import _pilum
from pilum._errors import InvalidInput
from pilum._fields import any_field
from pilum._values import Target, is_from, to_column

_LANCE_BLOB_KEY = b"lance-encoding:blob"
_LANCE_BLOB_BATCH_BYTES = 64 << 20
_HUGGING_FACE_BATCH_ROWS = 1000
_FILES_AT_ONCE = 10
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def tables_of(data: Any) -> Iterator[pa.Table] | None:
    """The rows of a source that may be larger than memory; None if `data` is no such thing."""
    if is_from(data, "lancedb.table", "Table"):
        data = _lance_dataset_of(data)
    if is_from(data, "lance", "LanceDataset", "LanceFragment"):
        return _with_lance_metadata(_from_lance(data), data)
    if is_from(data, "datasets", "Dataset", "IterableDataset"):
        return _from_hugging_face(data)
    if is_from(data, "pyarrow.dataset", "Dataset"):
        data = data.scanner()
    if hasattr(data, "projected_schema"):
        data = data.to_reader()
    if not isinstance(data, pa.RecordBatchReader) and hasattr(data, "__arrow_c_stream__"):
        try:
            data = pa.RecordBatchReader.from_stream(data)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InvalidInput(f"cannot convert the data: {error}") from error
    return _from_reader(data) if isinstance(data, pa.RecordBatchReader) else None


def _from_reader(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    # So that a reader with no batches still gives its schema.
    yield pa.Table.from_batches([], reader.schema)
    yield from (pa.Table.from_batches([batch]) for batch in reader)


def _from_hugging_face(dataset: Any) -> Iterator[pa.Table]:
    """Its own batches follow any selection or shuffle, which its Arrow table does not."""
    if dataset.features is not None:
        yield pa.Table.from_batches([], dataset.features.arrow_schema)
    for rows in dataset.with_format("arrow").iter(_HUGGING_FACE_BATCH_ROWS):
        if not any(_names_files(chunk) for column in rows.columns for chunk in column.chunks):
            yield rows
            continue
        from datasets.table import embed_table_storage

        for start in range(0, len(rows), _FILES_AT_ONCE):
            yield embed_table_storage(rows.slice(start, _FILES_AT_ONCE))


def _names_files(values: pa.Array) -> bool:
    """Whether an image, sound or video, at any depth, has only a path."""
    if pa.types.is_struct(values.type):
        children = dict(zip(values.type.names, values.flatten(), strict=True))
        if children.keys() == {"bytes", "path"}:
            return bool(children["bytes"].null_count > values.null_count)
        return any(map(_names_files, children.values()))
    return isinstance(values, _LISTS) and not pa.types.is_map(values.type) and _names_files(values.flatten())


def _lance_dataset_of(table: Any) -> Any:
    try:
        return table.to_lance()
    except (ImportError, AttributeError, NotImplementedError):
        # Without pylance, or for a remote table. Blobs then come as descriptors, which are refused.
        return table.search().limit(None).to_batches()


def _is_lance_blob(field: pa.Field) -> bool:
    marks = field.metadata or {}
    name = getattr(field.type, "extension_name", "").encode() or marks.get(b"ARROW:extension:name")
    return marks.get(_LANCE_BLOB_KEY) == b"true" or name == b"lance.blob.v2"


def _from_lance(dataset: Any) -> Iterator[pa.Table]:
    """A plain scan gives a descriptor in place of each blob."""
    if not any(any_field(field, _is_lance_blob) for field in dataset.schema):
        yield from _from_reader(dataset.scanner().to_reader())
        return
    sizes = {"batch_size_bytes": _LANCE_BLOB_BATCH_BYTES} if hasattr(dataset, "versions") else {}
    reader = dataset.scanner(
        blob_handling="all_binary", batch_size=64, batch_readahead=2, **sizes
    ).to_reader()
    blobs = {field.name for field in dataset.schema if _is_lance_blob(field)}
    fields = [
        field.with_metadata({"pilum:blob": "true"}) if field.name in blobs else field
        for field in reader.schema
    ]
    schema = pa.schema(fields, reader.schema.metadata)
    yield from (pa.Table.from_arrays(rows.columns, schema=schema) for rows in _from_reader(reader))


def _with_lance_metadata(tables: Iterator[pa.Table], dataset: Any) -> Iterator[pa.Table]:
    """Lance keeps a table's metadata apart from its schema's."""
    own = getattr(dataset, "metadata", None)
    if not isinstance(own, dict) or not own:
        return tables
    encoded = {key.encode(): value.encode() for key, value in own.items()}
    return (rows.replace_schema_metadata((rows.schema.metadata or {}) | encoded) for rows in tables)


def _json_note(schema: pa.Schema | None, key: bytes) -> dict[str, Any]:
    """What another library recorded in the metadata of `schema`."""
    text = None if schema is None else (schema.metadata or {}).get(key)
    try:
        note = json.loads(text) if text else {}
    except ValueError:
        return {}
    return note if isinstance(note, dict) else {}


def with_range_index(rows: pa.Table, like: Callable[[], pa.Schema | None]) -> pa.Table:
    """pandas saves a named index of evenly spaced integers as a note. This makes it a column.

    Not if the note is of other rows, or the table that they are for has no such column.
    """
    text = (rows.schema.metadata or {}).get(b"pandas", b"")
    # Parsing the note would take longer than a small write.
    if b'"start"' not in text or b'"name": null, "start"' in text:
        return rows
    note = _json_note(rows.schema, b"pandas")
    match note:
        case {
            "index_columns": [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}],
            "columns": list(columns),
        } if step and len(range(start, stop, step)) == len(rows) and name not in rows.schema.names:
            if (wanted := like()) is not None and name not in wanted.names:
                return rows
        case _:
            return rows
    entry = {
        "name": name,
        "field_name": name,
        "pandas_type": "int64",
        "numpy_type": "int64",
        "metadata": None,
    }
    note |= {"index_columns": [name], "columns": [*columns, entry]}
    rows = rows.append_column(name, to_column(range(start, stop, step), Target("the index")))
    return rows.replace_schema_metadata(rows.schema.metadata | {b"pandas": json.dumps(note)})


def _labels(feature: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """The place and the names of each `ClassLabel` in Hugging Face's description of some features."""
    if isinstance(feature, list):
        for item in feature:
            yield from _labels(item, path)
    elif isinstance(feature, dict):
        if feature.get("_type") == "ClassLabel":
            yield path, feature.get("names") or []
        elif isinstance(feature.get("_type"), str):
            yield from _labels(feature.get("feature"), path)
        else:
            for name, child in feature.items():
                yield from _labels(child, (*path, name))


def check_labels(given: pa.Schema, like: Callable[[], pa.Schema | None]) -> None:
    """Refuses class labels whose numbers stand for other names in the table that they are for."""

    def labels(schema: pa.Schema | None) -> dict[tuple[str, ...], list[str]]:
        info = _json_note(schema, b"huggingface").get("info")
        return dict(_labels(info.get("features"))) if isinstance(info, dict) else {}

    theirs = labels(given)
    for path, ours in labels(like()).items() if theirs else ():
        if (names := theirs.get(path, [])) != ours[: len(names)]:
            raise InvalidInput(
                f'column "{".".join(path)}" has the class labels {reprlib.repr(ours)}, and the input numbers '
                f"them as {reprlib.repr(names)}: renumber it first, as with align_labels_with_mapping"
            )


def with_own_values(rows: pa.Table) -> pa.Table:
    """`rows` without the types in which Ray wraps arrays and objects. Refuses Lance's stand-ins for blobs."""
    if not _pilum.has_marked_field(rows.schema):
        return rows
    for at, kind in enumerate(rows.schema.types):
        if isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("ray.data."):
            name = rows.schema.names[at]
            rows = rows.set_column(at, name, _from_ray(rows[at].combine_chunks(), Target(f'column "{name}"')))
        elif kind.num_fields and "position" in (text := str(kind)) and "size" in text:
            field = rows.schema.field(at)
            if any_field(field, _is_lance_descriptor):
                raise InvalidInput(
                    f"column {field.name!r} says where Lance keeps its blobs, and lacks their bytes: pass "
                    'the dataset itself, or scan it with blob_handling="all_binary"'
                )
    return rows


def _is_lance_descriptor(field: pa.Field) -> bool:
    return pa.types.is_struct(field.type) and (field.metadata or {}).get(_LANCE_BLOB_KEY) == b"true"


def _from_ray(column: pa.ExtensionArray, target: Target) -> pa.Array:
    """The column that `pilum.write` makes of the matrix, arrays or objects that Ray was given."""
    kind, stored = column.type, column.storage
    if "tensor" not in kind.extension_name:
        return to_column(column.to_pylist(), target)
    is_ragged = pa.types.is_struct(stored.type)
    lists = stored.flatten()[0] if is_ragged else stored
    items = lists.flatten()
    if pa.types.is_fixed_size_binary(items.type):
        # Ray keeps text as NumPy does, in UTF-32 of a fixed width.
        flat = np.frombuffer(b"".join(items.to_pylist()), f"<U{items.type.byte_width // 4}")
    else:
        flat = items.to_numpy(zero_copy_only=False)
    if not is_ragged and not stored.null_count:
        return to_column(flat.reshape(len(column), *kind.shape), target)
    valid = stored.is_valid().to_pylist()
    shapes = stored.flatten()[1].to_pylist() if is_ragged else [kind.shape if one else None for one in valid]
    sizes = [0 if shape is None else math.prod(shape) for shape in shapes]
    cells = zip(shapes, sizes, itertools.accumulate(sizes), strict=True)
    return to_column(
        [None if shape is None else flat[end - size : end].reshape(shape) for shape, size, end in cells],
        target,
    )
