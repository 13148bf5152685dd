"""What the verbs return, besides rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pilum._view import View

if TYPE_CHECKING:
    from collections.abc import Sequence
    from datetime import datetime

    import pyarrow as pa

    from pilum import _pilum
    from pilum._pilum import Expr
    from pilum._view import Columns, Outputs


class Upserted(NamedTuple):
    """The rows that an upsert changed."""

    inserted: int
    updated: int
    deleted: int


class _Rewritten(NamedTuple):
    fragments_removed: int
    fragments_added: int
    rows_rewritten: int


class Compacted(_Rewritten):
    """What a compaction rewrote."""

    held_by: Sequence[str] = ()
    """After a purge, the other branches that still hold rows or columns which this one has removed."""

    def __repr__(self) -> str:
        counts = super().__repr__()
        return f"{counts[:-1]}, held_by={self.held_by!r})" if self.held_by else counts


class Merged(NamedTuple):
    """What a merge changed or would change, and its conflicts. An updated row is both added and removed."""

    added: int
    removed: int
    columns: list[str]
    conflicts: list[str]


class BranchInfo(NamedTuple):
    """One branch: where it started, and its latest version with that version's time and rows."""

    parent: str
    first_version: int
    version: int
    time: datetime
    rows: int


class Cleaned(NamedTuple):
    """The versions that a cleanup expired, and the files that it deleted."""

    versions: int
    files: int
    bytes: int


class BackedUp(NamedTuple):
    """The latest version that a backup has, and the versions, files and bytes that were copied to it."""

    version: int
    versions: int
    files: int
    bytes: int


class Verified(NamedTuple):
    """What a verification read and found whole."""

    versions: int
    files: int
    bytes: int


class Repaired(NamedTuple):
    """What a repair did or would do, as sentences, and the rows and newest versions that it gives up."""

    steps: list[str]
    lost_rows: int
    lost_versions: int


class Paired(NamedTuple):
    """Changes by key. `before` and `after` have the updated rows, in one order."""

    inserted: View
    deleted: View
    before: pa.Table
    after: pa.Table


class _Sides(NamedTuple):
    added: View
    removed: View


class Changes(_Sides):
    """The rows by which two versions differ. An updated row is in both."""

    _native: _pilum.Changes

    def paired(self, on: Columns = None, columns: Outputs = None) -> Paired:
        """Counts a removed row, and the added one with its key, as an update.

        Args:
            on: The key; by default as in `Table.upsert`. It must not repeat among the rows of one side.
            columns: Those of the updated rows to read; all by default.
        """
        inserted, deleted, before, after = self._native.paired(on, columns)
        return Paired(View(inserted), View(deleted), before, after)


class VersionInfo(NamedTuple):
    """One line of a table's history. `time` is in UTC, and `operation` is the call that made it."""

    version: int
    time: datetime
    operation: str
    message: str | None
    rows: int
    tags: list[str]


class IndexInfo(NamedTuple):
    """One index. Reads scan its unindexed rows.

    `column` is a name, the names down to a struct's field, or the expression that is indexed.
    """

    column: str | tuple[str, ...] | Expr
    kind: str
    settings: str
    unique: bool
    segments: int
    indexed_rows: int
    unindexed_rows: int
    bytes: int
