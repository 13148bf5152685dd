"""A columnar file format and versioned table library for data that is scanned, sampled and searched.

Start with `write` or `open`. The modules `duckdb`, `polars`, `datafusion`, `torch` and `ray` connect a table
to those libraries, `distributed` spreads work over processes, and `text` builds text queries.
"""

import importlib
from types import ModuleType

from pilum._blob import Blob
from pilum._catalog import Catalog
from pilum._errors import (
    AlreadyExists,
    CommitUnknown,
    Conflict,
    Corrupt,
    Error,
    InvalidInput,
    Io,
    NotFound,
    PermissionDenied,
    Unsupported,
)
from pilum._pilum import Case, Column, Context, Expr, Filter, Profile, __version__, call, col, lit, sql, when
from pilum._results import (
    BackedUp,
    BranchInfo,
    Changes,
    Cleaned,
    Compacted,
    IndexInfo,
    Merged,
    Paired,
    Repaired,
    Upserted,
    Verified,
    VersionInfo,
)
from pilum._table import Table, exists, open, repair, write
from pilum._view import View

__all__ = [
    "AlreadyExists",
    "BackedUp",
    "Blob",
    "BranchInfo",
    "Case",
    "Catalog",
    "Changes",
    "Cleaned",
    "Column",
    "CommitUnknown",
    "Compacted",
    "Conflict",
    "Context",
    "Corrupt",
    "Error",
    "Expr",
    "Filter",
    "IndexInfo",
    "InvalidInput",
    "Io",
    "Merged",
    "NotFound",
    "Paired",
    "PermissionDenied",
    "Profile",
    "Repaired",
    "Table",
    "Unsupported",
    "Upserted",
    "Verified",
    "VersionInfo",
    "View",
    "__version__",
    "call",
    "col",
    "exists",
    "lit",
    "open",
    "repair",
    "sql",
    "when",
    "write",
]

_SUBMODULES = ("datafusion", "distributed", "duckdb", "polars", "ray", "text", "torch")


def __getattr__(name: str) -> ModuleType:
    """Imports a submodule on first use, as most need a library that is slow to import or absent."""
    if name in _SUBMODULES:
        return importlib.import_module(f"pilum.{name}")
    raise AttributeError(f"module 'pilum' has no attribute {name!r}")
