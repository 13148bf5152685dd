"""Lets DuckDB read, search and write tables: through the extension, or from Python on any connection."""

import atexit
import contextlib
import ctypes
import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import duckdb

from pilum import _pilum
from pilum._errors import Unsupported
from pilum._table import Source, pinned

__all__ = ["connect", "scan"]


def connect(
    database: str | Path = ":memory:",
    read_only: bool = False,
    config: dict[str, Any] | None = None,
) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect`, with pilum's extension loaded.

    That adds `pilum_scan`, `vector_search`, `full_text_search` and `COPY ... TO 'path' (FORMAT pilum)`.
    The extension is not signed, so the database is opened with `allow_unsigned_extensions`.

    Raises:
        Unsupported: This is not the version of DuckDB that the extension was built for.
    """
    extension = _extension(os.getpid())
    settings = {**(config or {}), "allow_unsigned_extensions": True}
    connection = duckdb.connect(database, read_only, settings)
    try:
        connection.load_extension(str(extension))
    except BaseException:
        connection.close()
        raise
    return connection


def scan(table: Source) -> object:
    """An object for `connection.register`, or for a query to name as a Python variable, on any connection.

    `pilum_scan` on a connection from `connect` is quicker.

    Args:
        table: A table or its path. Queries read the version that it has now.
    """
    view = pinned(table)
    with contextlib.suppress(ImportError):
        from pilum._duckdb_source import PushingSource

        return PushingSource(view)
    # As a plain Arrow stream, it gives the same rows with nothing pushed down.
    return view


@functools.cache
def _extension(process: int) -> Path:
    """The file for DuckDB to load, which lasts as long as `process`."""
    version, stub, entry_point = _pilum.duckdb_extension()
    if f"v{duckdb.__version__}" != version:
        raise Unsupported(
            f"pilum's extension was built for DuckDB {version}, not v{duckdb.__version__}: "
            "install that version, or use pilum.duckdb.scan"
        )
    path = Path(tempfile.mkdtemp(prefix="pilum-")) / "pilum.duckdb_extension"
    atexit.register(_remove, path.parent, process)
    path.write_bytes(stub)
    ctypes.c_void_p.in_dll(ctypes.CDLL(str(path)), "pilum_entry_point").value = entry_point
    return path


def _remove(folder: Path, process: int) -> None:
    # A forked child inherits what is to be done at exit.
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)
