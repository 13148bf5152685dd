"""What the verbs return, besides rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from datetime import datetime

    from pilum._pilum import Expr
    from pilum._view import View


class Upserted(NamedTuple):
    """The rows that an upsert changed."""

    inserted: int
    updated: int
    deleted: int


class Compacted(NamedTuple):
    """What a compaction rewrote."""

    fragments_removed: int
    fragments_added: int
    rows_rewritten: int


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


class Changes(NamedTuple):
    """The rows by which two versions differ. An updated row is in both."""

    added: View
    removed: View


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
