"""Turns Arrow rows into a pandas frame."""

import json
from typing import Any

import pyarrow as pa
from pyarrow.pandas_compat import get_logical_type


def to_frame(rows: pa.Table) -> Any:
    """Restores the dtypes and the index that pandas recorded, but not for a column whose type changed."""
    if (recorded := rows.schema.pandas_metadata) is not None:
        kinds = {field.name: get_logical_type(field.type) for field in rows.schema}
        columns = [
            note for note in recorded["columns"] if kinds.get(note["field_name"]) == note["pandas_type"]
        ]
        names = {note["field_name"] for note in columns}
        # An index is a column's name, or a range of row numbers that no longer holds.
        index = [name for name in recorded["index_columns"] if isinstance(name, str) and name in names]
        rows = rows.replace_schema_metadata(
            {"pandas": json.dumps(recorded | {"columns": columns, "index_columns": index})}
        )
    return rows.to_pandas()
