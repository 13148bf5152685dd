"""Lets DataFusion read, search and insert into tables, with its columns, filters and limits pushed down."""

import functools
from typing import Any

import datafusion
import pyarrow as pa

from pilum import _pilum
from pilum._errors import InvalidInput, Unsupported
from pilum._table import Source, StorageOptions, pinned

__all__ = ["Provider", "register_functions", "scan"]

_sessions_with_rule: set[str] = set()


class Provider:
    """A table for `SessionContext.register_table` or `read_table`. Made by `scan`."""

    def __init__(self, table: "_pilum.DataFusionTable", adds_rule: bool = True) -> None:
        self._table, self._adds_rule = table, adds_rule

    def __datafusion_table_provider__(self, session: Any) -> object:
        # A catalog's schema passes no session.
        if self._adds_rule and hasattr(session, "add_physical_optimizer_rule"):
            _pass_dynamic_filters(session)
        return self._table.provider()


def scan(table: Source, *, row_id: bool = False) -> Provider:
    """A table for `SessionContext.register_table` or `read_table`. Its text comes as string views.

    Args:
        table: A table or its path. Queries read the version that it has now, or that the last `INSERT`
            through the result made.
        row_id: Whether to add the column `_rowid`.
    """
    _check_build()
    return Provider(_pilum.DataFusionTable(pinned(table)._handle, row_id))


def register_functions(
    session: datafusion.SessionContext,
    *,
    storage_options: StorageOptions = None,
    context: _pilum.Context | None = None,
) -> None:
    """Adds these table functions to `session`. NULL leaves an argument at its default.

        pilum_scan(path, version, branch, row_id)
        vector_search(path, column, vector, k, filter, version, recall, metric, offset, group_by, group_size,
                      branch, row_id)
        full_text_search(path, column, words, k, filter, version, mode, offset, group_by, group_size,
                         highlight, branch, row_id)

    With the mode 'query', `words` is a text query as `pilum.text.parse` reads it.
    A search's filter is text, and applies before the top k is chosen; the statement's WHERE applies after.
    Whoever writes the SQL can read any table that this process can.
    """
    _check_build()
    _pass_dynamic_filters(session)
    functions = _pilum.TableFunctions(dict(storage_options or {}), context)

    def call(name: str, usage: str, *arguments: Any) -> Provider:
        try:
            values = [pa.repeat(argument.python_value(), 1) for argument in arguments]
        except TypeError as error:
            raise InvalidInput(f"{usage} takes constants, in that order: {error}") from error
        # DataFusion gives the result a session of its own, which runs nothing.
        return Provider(functions.call(name, values), adds_rule=False)

    for name, usage in functions.signatures():
        session.register_udtf(datafusion.udtf(functools.partial(call, name, usage), name))


def _pass_dynamic_filters(session: Any) -> None:
    """Adds the optimizer rule through which the filters of joins and top-k reach a scan, once."""
    if session.session_id() not in _sessions_with_rule:
        session.add_physical_optimizer_rule(_pilum.DynamicFilterRule())
        _sessions_with_rule.add(session.session_id())


def _check_build() -> None:
    """Another major version of DataFusion lays its interfaces out otherwise, and would crash."""
    if not hasattr(_pilum, "DataFusionTable"):
        raise Unsupported("this build of pilum lacks its `datafusion` feature, which `pip install` turns on")
    needed = _pilum.DataFusionTable.MAJOR_VERSION
    if datafusion.__version__.split(".")[0] != str(needed):
        raise Unsupported(f"pilum needs DataFusion {needed}, not {datafusion.__version__}")
