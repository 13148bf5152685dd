"""How a table shows in a terminal and in a notebook."""

import html

import pyarrow as pa

from pilum._view import View

_MOST_COLUMNS = 40
_PREVIEW_ROWS = 5
_CELL_WIDTH = 60


def as_text(view: View, title: str) -> str:
    """The title, then a line for each column. It reads no rows."""
    fields = list(view.schema)[:_MOST_COLUMNS]
    width = max((len(field.name) for field in fields), default=0)
    lines = [f"  {field.name:<{width}}  {_shortened(str(field.type))}" for field in fields]
    return "\n".join([title, *lines, *(f"  {note}" for note in _rest_of(view.schema))])


def as_html(view: View, title: str) -> str:
    """The title, the columns and the first rows."""
    fields = list(view.schema)[:_MOST_COLUMNS]
    # A blob may be a whole film.
    shown = [field.name for field in fields if not _is_blob(field)]
    rows = view.to_arrow(shown, limit=_PREVIEW_ROWS)
    head = "".join(
        f"<th>{html.escape(field.name)}<br><small>{html.escape(_shortened(str(field.type)))}</small></th>"
        for field in fields
    )
    body = "".join(
        "<tr>"
        + "".join(f"<td>{html.escape(_cell(rows, field.name, row))}</td>" for field in fields)
        + "</tr>"
        for row in range(len(rows))
    )
    notes = "".join(f"<p>{note}</p>" for note in _rest_of(view.schema))
    grid = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f"<p>{html.escape(title)}</p>{grid}{notes}"


def _is_blob(field: pa.Field) -> bool:
    return (field.metadata or {}).get(b"pilum:blob") == b"true"


def _cell(rows: pa.Table, name: str, row: int) -> str:
    if name not in rows.schema.names:
        return "blob"
    return _shortened(str(rows[name][row])) if rows[name][row].is_valid else "null"


def _shortened(text: str) -> str:
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 1] + "…"


def _rest_of(schema: pa.Schema) -> list[str]:
    return [f"and {len(schema) - _MOST_COLUMNS:,} more columns"] if len(schema) > _MOST_COLUMNS else []
