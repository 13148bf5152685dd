"""Opening and writing tables, and changing them."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import IO, TYPE_CHECKING, Any, Literal, TypeAlias

from pilum import _pilum
from pilum._blob import opened
from pilum._commits import commits
from pilum._errors import Conflict, Corrupt, InvalidInput
from pilum._pilum import Column, Context, Expr, Filter
from pilum._results import (
    BackedUp,
    BranchInfo,
    Changes,
    Cleaned,
    Compacted,
    IndexInfo,
    Merged,
    Repaired,
    Upserted,
    Verified,
    VersionInfo,
)
from pilum._secrets import Entrusted, Settings
from pilum._view import Columns, Key, Name, SortKey, View, Where

if TYPE_CHECKING:
    import pyarrow as pa

    from pilum._data import Data

Path: TypeAlias = str | os.PathLike[str]
Version: TypeAlias = int | str | datetime
"""A version's number, a tag, or the time at which it was the latest."""
StorageOptions: TypeAlias = Mapping[str, Any] | None
"""Text by key, and under `"credentials"` a function that gives more."""
WriteMode: TypeAlias = Literal["create", "append", "overwrite"]
IndexKind: TypeAlias = Literal["ivf_pq", "btree", "bitmap", "label_list", "ngram", "full_text"]
Subject: TypeAlias = Key | tuple[Name, ...]
"""What an index is on: a column, an expression, or several columns as one key."""
Unique: TypeAlias = Key | Iterable[Subject] | None


class Access:
    """How tables are reached: the object store's settings, the threads, memory and cache, and the branch."""

    def __init__(
        self, storage_options: StorageOptions, context: Context | None, branch: str | None = None
    ) -> None:
        self.storage_options = None if storage_options is None else Settings(storage_options)
        self.context = context
        self.branch = branch

    def on(self, branch: str | None) -> Access:
        """The same, for another branch."""
        twin = copy.copy(self)
        twin.branch = branch
        return twin

    def entrusted(self) -> Access:
        """The same, with its credentials in every pickle."""
        twin = copy.copy(self)
        twin.storage_options = None if self.storage_options is None else Entrusted(self.storage_options)
        return twin

    def elsewhere(self, source: str, destination: Path, storage_options: StorageOptions) -> Access:
        """For a destination with these settings, or by default the same, unless those are another cloud's."""
        clouds = {
            str(path).partition("://")[0].lower() for path in (source, destination) if "://" in str(path)
        }
        is_same = storage_options is None and len(clouds - {"file"}) < 2
        return self.on(None) if is_same else Access(storage_options, self.context)

    def to(self, path: Path) -> _pilum.Place:
        return _pilum.Place(path, self.storage_options, self.context, self.branch)

    def open(self, path: Path, version: Version | None) -> Table:
        return Table(self.to(path).open(version), self)

    def reopen(self, path: str, version: int, version_id: int, is_pinned: bool) -> Table:
        """The handle that was pickled."""
        table = self.open(path, version)
        if table._handle.version_id != version_id:
            raise Conflict(f"{path}: the pickled version {version} is gone, and another is in its place")
        if not is_pinned:
            table._handle.unpin()
        return table


def open(
    path: Path,
    version: Version | None = None,
    *,
    branch: str | None = None,
    storage_options: StorageOptions = None,
    context: Context | None = None,
) -> Table:
    """Opens a table.

    Args:
        path: A folder, or a `file://`, `s3://`, `gs://` or `az://` URL.
        version: A number, a tag or a datetime; the latest by default.
        branch: A branch's name; by default the main one.
        storage_options: Settings for an object store, under the keys of Rust's `object_store`. Under
            `"credentials"`, a function that gives those, with any `"expires_at"`.
        context: Threads, a memory budget and a cache, in place of those that the process shares.
    """
    return Access(storage_options, context, branch).open(path, version)


@commits
def write(
    data: Data,
    path: Path,
    mode: WriteMode = "create",
    schema: pa.Schema | None = None,
    blobs: str | Iterable[str] = (),
    unique: Unique = None,
    *,
    branch: str | None = None,
    storage_options: StorageOptions = None,
    context: Context | None = None,
) -> Table:
    """Writes `data` as one version, and returns the table there. Streams are never held whole.

    Args:
        data: Any Arrow stream or dataset, a pandas or Polars frame, a dict of columns, or an iterable of
            batches or of rows as dicts. A schema alone makes an empty table.
        mode: If the table exists: "create" fails, "append" adds the rows, and "overwrite" replaces its
            rows and columns. A column that keeps its name keeps its key, indexes and blob storage.
        schema: Converts the data to this as `Table.append` would, but may round any float.
        blobs: Binary columns whose values are large, and may be read in part with `open_blob`.
        unique: A column, or several, each of which never repeats a value. A tuple among several, as in
            `[("doc", "chunk")]`, is one key of those columns.
        branch: Appends to or overwrites this branch, which must exist.
    """
    from pilum._data import to_stream

    access = Access(storage_options, context, branch)
    place = access.to(path).writing(mode, names_in(blobs), unique)
    return Table(place.write(to_stream(data, schema, place.schema_to_fit)), access)


def exists(path: Path, *, storage_options: StorageOptions = None) -> bool:
    """Whether there is a table at `path`."""
    return Access(storage_options, None).to(path).exists()


@commits
def repair(
    path: Path,
    lose_rows: bool = False,
    dry_run: bool = False,
    *,
    branch: str | None = None,
    storage_options: StorageOptions = None,
    context: Context | None = None,
) -> Table:
    """Puts a damaged table right, and opens it. The table's `repaired` says what was done, as does the log.

    No row that can still be read is dropped.

    Args:
        lose_rows: Gives up the rows and the newest versions that cannot be read. Without it, a repair that
            would lose any raises `Corrupt`, and says how many.
        dry_run: Changes nothing, and reports what a repair would do and lose. The table is then opened at the
            newest version that loads.
        branch: Repairs and opens only this branch. By default all are repaired.
    """
    access = Access(storage_options, context, branch)
    handle, report = access.to(path).repair(lose_rows, dry_run)
    table = Table(handle, access)
    table.repaired = Repaired(*report)
    return table


class Table(View):
    """A handle on one version of a table. Get one from `pilum.open` or `pilum.write`.

    Reads see the handle's version. Changes apply to the latest version, whoever wrote it, and move the
    handle to their own; each is atomic and durable. Threads may share a handle, it works after `fork`, and
    it pickles as its path, branch, version and options, without credentials.

    One that was opened at a version refuses to change rows or columns once the latest has others.
    """

    repaired: Repaired | None = None
    """On a table from `pilum.repair`, what that did."""

    def __init__(self, handle: _pilum.Handle, access: Access) -> None:
        self._handle, self._access = handle, access

    @property
    def version(self) -> int:
        """The version that this handle reads. A table's first is 1."""
        return self._handle.version

    @property
    def path(self) -> str:
        """The table's folder or URL."""
        return self._handle.location

    @property
    def branch_name(self) -> str:
        """The branch that this handle is on. A table's first is "main"."""
        return self._handle.branch_name

    @property
    def upkeep_failure(self) -> str | None:
        """Why the merging and indexing that writes do last failed, unless they have worked since."""
        return self._handle.upkeep_failure

    @commits
    def append(self, data: Data) -> int:
        """Adds rows, in any form that `pilum.write` takes, and returns how many.

        Columns go by name, and nullable ones may be left out. Values are converted to the table's types
        if none changes by it; Python floats, and the floats of vectors, may be rounded.
        """
        from pilum._data import to_stream

        return _pilum.append(self._handle, to_stream(data, like=self._handle.input_schema))

    @commits
    def append_blobs(self, data: Data, column: str, files: Iterable[Path | IO[bytes] | None]) -> int:
        """Adds rows whose values in the blob column `column` stream from `files`, and may be of any size.

        `data` has the other columns, and `files` a path, a binary file or None for each of its rows.
        """
        from pilum._data import to_batch

        with contextlib.closing(opened(files)) as sources:
            return _pilum.append_blobs(
                self._handle, to_batch(data, like=self._handle.input_schema), column, sources
            )

    @commits
    def delete(self, filter: str | Filter | Expr | pa.compute.Expression) -> int:
        """Deletes the rows that pass `filter`, and returns how many."""
        return _pilum.delete(self._handle, filter)

    @commits
    def update(self, values: Mapping[Any, Any], filter: Where = None) -> int:
        """Sets columns to `values` in the rows that pass `filter`, and returns how many.

        A key is a column, or a struct's field as `col("meta", "page")` or `"meta.page"`. Fields that a dict
        leaves out keep their values. A value is a constant, as a string always is, or an expression of the
        row as it was, from `pilum.col` or `pilum.sql`. The rows get new ids and move to the end, unless that
        would copy much more than rewriting the columns that change.
        """
        from pilum._new_columns import to_values

        return _pilum.update(self._handle, to_values(values, self._handle.input_schema), filter)

    @commits
    def upsert(
        self,
        rows: Data,
        on: Columns = None,
        when_matched: Literal["update", "ignore"] = "update",
        delete_missing: Where = None,
        *,
        when_not_matched: Literal["insert", "ignore"] = "insert",
        only_if: Where = None,
    ) -> Upserted:
        """Inserts the rows whose keys are new, and updates or ignores the others.

        Every row has the same columns and fields; those left out keep their values.
        No key may be null or come twice.

        Args:
            on: The key: one column, or several. By default the table's unique key, though a column named
                "key" comes before a key of one column.
            delete_missing: Also deletes the rows that pass this filter and whose keys are not in `rows`.
            when_not_matched: With "ignore", rows whose keys are new are left out.
            only_if: Updates a row only where this holds, such as `"source.seen > target.seen"`.
        """
        from pilum._data import to_stream

        stream = to_stream(rows, like=self._handle.input_schema, gaps=False)
        counts = _pilum.upsert(
            self._handle, stream, on, when_matched, delete_missing, when_not_matched, only_if
        )
        return Upserted(*counts)

    @commits
    def add_columns(
        self,
        fields_or_function: Callable[[pa.RecordBatch], Data] | Any,
        reads: Columns = None,
        replace: bool = False,
        *,
        on: Columns = None,
        schema: pa.Schema | None = None,
        batch_size: int | None = None,
        resume: str | None = None,
        filter: Where = None,
    ) -> None:
        """Adds columns, and rewrites no other.

        Args:
            fields_or_function: A function from each batch to its new columns, as a dict, batch or frame;
                or a field, fields or a schema, for columns of nulls; or a dict of types, constants or
                expressions, where `col("meta", "page")` as a key adds a field to a struct; or, with `on`,
                rows to join.
            reads: The columns that the function gets; all by default.
            replace: Whether a new column may take the place of one with its name.
            on: The key by which to join. Rows with no match get nulls. It may be `"_rowid"`, and then each
                id must name a row that is still there.
            schema: The types of the function's columns; by default those of its first result.
            batch_size: The most rows that the function gets at a time.
            resume: A name under which the function's work is saved as it goes, so that after a failure
                the same call computes only the rest.
            filter: Computes only the rows that pass. In the others a new column is null, and one that is
                replaced keeps its values.
        """
        from pilum._new_columns import new_columns

        columns = new_columns(fields_or_function, reads, on, schema, batch_size, resume, filter)
        columns.add(self._handle, replace, [])

    @commits
    def drop_columns(self, names: Name | Iterable[Name]) -> None:
        """Removes columns, or fields of structs, and their indexes. Only such a struct is rewritten."""
        _pilum.drop_columns(self._handle, names)

    @commits
    def rename_column(self, old: Name, new: str) -> None:
        """Renames a column, or a field of a struct. Its data and indexes follow it."""
        _pilum.rename_column(self._handle, old, new)

    @commits
    def cast_column(self, name: Name, type: pa.DataType | str) -> None:
        """Converts a column to another type, rewriting it alone. Fails if a value would change."""
        from pilum._data import to_schema

        if isinstance(name, Column):
            if len(name._path) > 1:
                raise InvalidInput(
                    f"{name!r} is a struct's field; cast the whole column, "
                    "or pass {field: field.cast(type)} and replace=True to add_columns"
                )
            name = name._path[0]
        _pilum.cast_column(self._handle, to_schema({name: type}))

    @commits
    def set_metadata(self, values: Mapping[str, str | None], column: str | None = None) -> None:
        """Sets keys in the metadata of the table, or of `column`. None removes a key."""
        _pilum.set_metadata(self._handle, list(values.items()), column)

    def transaction(self, message: str | None = None) -> _Transaction:
        """Gives a table whose changes become one version when the block ends, or none if it raises.

        Its reads see its own changes. It raises `Conflict` if another writer changed anything that it read.
        """
        return _Transaction(self, message)

    def refresh(self) -> None:
        """Moves to the latest version, to see what other writers have committed."""
        _pilum.refresh(self._handle)

    def checkout(self, version: Version) -> Table:
        """A handle on another version."""
        return Table(_pilum.checkout(self._handle, version), self._access)

    def versions(self) -> list[VersionInfo]:
        """Every version that has not expired, oldest first."""
        return [VersionInfo(*fields) for fields in _pilum.versions(self._handle)]

    @commits
    def restore(self, version: Version) -> None:
        """Commits a new version with the rows, columns and indexes of an old one. Nothing is copied."""
        _pilum.restore(self._handle, version)

    def changes(self, since: Version | Table) -> Changes:
        """The rows that were added and removed between the version `since` and this one.

        A row is in both if it was updated, if a column was replaced, or if a new column has a value for it.
        `since` may also be a branch's name, if no tag has that, or a handle on any version of any branch.
        """
        if isinstance(since, Table):
            native = _pilum.changes_from(self._handle, since._handle)
        else:
            native = _pilum.changes(self._handle, since)
        changes = Changes(*map(View, native.sides()))
        changes._native = native
        return changes

    def branch(self, name: str, version: Version | None = None) -> Table:
        """Makes a branch of a version, by default this one, and opens it. Nothing is copied.

        A branch is a full table, whose versions count on from that one. `pilum.open` opens it again.
        """
        return Table(_pilum.branch(self._handle, name, version), self._access.on(name))

    def branches(self) -> dict[str, BranchInfo]:
        """Each branch but the main one, by name."""
        return {name: BranchInfo(*fields) for name, fields in _pilum.branches(self._handle)}

    def drop_branch(self, name: str) -> None:
        """Removes a branch, merged or not. A `cleanup` then deletes the files that only it needed."""
        _pilum.drop_branch(self._handle, name)

    @commits
    def merge(
        self,
        branch: str,
        *,
        on: Columns = None,
        prefer: Literal["ours", "theirs"] | None = None,
        dry_run: bool = False,
    ) -> Merged:
        """Applies what `branch` did since it forked or was last merged, as one version of this branch.

        Where both changed one row or column, or a unique key would repeat, it raises `Conflict`.

        Args:
            on: The columns by which rows are known through updates; by default the unique key. They matter
                only for rows that both sides have touched.
            prefer: The side that wins each conflict: "ours" is this branch, and "theirs" is `branch`.
            dry_run: Changes nothing, and reports the conflicts in place of raising.
        """
        if not isinstance(branch, str):
            raise InvalidInput(
                f"expected a branch's name, such as a table's `branch_name`: got {type(branch)}"
            )
        return Merged(*_pilum.merge(self._handle, branch, on, prefer, dry_run))

    @commits
    def copy_to(self, path: Path, *, storage_options: StorageOptions = None) -> Table:
        """Copies this version, with its indexes and row ids, as version 1 of a new table.

        `storage_options` are those of the destination; by default this table's.
        """
        access = self._access.elsewhere(self.path, path, storage_options)
        return Table(access.to(path).copy(self._handle), access)

    def backup(self, path: Path, *, storage_options: StorageOptions = None) -> BackedUp:
        """Copies every kept version, with the tags and all branches, to a place that is then a table too.

        A later call copies only what is new, and deletes what this table's cleanups have deleted.
        `storage_options` are those of the destination; by default this table's.
        """
        access = self._access.elsewhere(self.path, path, storage_options)
        return BackedUp(*access.to(path).backup(self._handle))

    @commits
    def tag(self, name: str, version: Version | None = None) -> None:
        """Names a version, by default this one, and keeps it from expiring. This is itself a commit."""
        _pilum.tag(self._handle, name, self.version if version is None else version)

    def tags(self) -> dict[str, int]:
        """Each tag and its version."""
        return _pilum.tags(self._handle)

    @commits
    def untag(self, name: str) -> None:
        """Removes a tag. Its version stays until a cleanup expires it."""
        _pilum.untag(self._handle, name)

    @commits
    def compact(self, purge: bool = False) -> Compacted:
        """Merges small fragments, and rewrites those with many deleted rows. Row ids and order stay.

        With `purge`, it rewrites all that holds a deleted row, so that a `cleanup` then erases its bytes,
        unless the branches in the result's `held_by` still hold them.
        """
        compacted = Compacted(*_pilum.compact(self._handle, purge))
        if purge and not isinstance(self, _Pending):
            # The purge has landed, and has logged why the other branches cannot be read.
            with contextlib.suppress(Corrupt):
                compacted.held_by = _pilum.branches_holding_removed(self._handle)
        return compacted

    @commits
    def sort(self, by: SortKey | Iterable[SortKey]) -> None:
        """Rewrites the rows in order, under new ids, so that filters on the first keys skip more.

        A key is a column or an expression, or one and "descending". Nulls come last.
        """
        _pilum.sort(self._handle, self._sort_keys(by))

    @commits
    def optimize(self) -> None:
        """Compacts the table, and brings every index up to date."""
        _pilum.optimize(self._handle)

    @commits
    def cleanup(self, older_than: timedelta = timedelta(days=7), *, dry_run: bool = False) -> Cleaned:
        """Expires the untagged versions that were superseded over `older_than` ago, and deletes their files.

        Readers of those versions, and writes that began longer ago than that, may fail. Only this branch's
        versions expire, and no file goes that another needs.
        """
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise InvalidInput(f"older_than must be a timedelta, and not negative: got {older_than!r}")
        return Cleaned(*_pilum.cleanup(self._handle, older_than, dry_run))

    def verify(self, history: bool = False) -> Verified:
        """Reads this version afresh, or with `history` all of every branch. Damage raises `Corrupt`."""
        return Verified(*_pilum.verify(self._handle, history))

    @commits
    def create_index(self, column: Subject, kind: IndexKind, **settings: Any) -> None:
        """Builds an index, in place of any of that kind on `column`. Later rows are found at once.

        Args:
            column: For all but "ivf_pq" and "full_text" also an expression, such as a JSON path, or a
                tuple of columns for a unique key.
            kind: "ivf_pq" for vectors, "btree" for equality and ranges, "bitmap" for few distinct values,
                "label_list" for `has_any` and `has_all`, "ngram" for substrings, or "full_text".
            settings: For any kind, `segment_rows`. For "ivf_pq", `metric` ("l2", "cosine", "dot" or
                "hamming"), `partitions`, `bits`, `quantizer` ("pq" or "rabitq") and `graph`. For "btree",
                `unique`. For "full_text", `tokenizer` ("text" or "code"), `stem` (a language), `stop_words`
                ("english" or a list), `fold_accents` and `positions`.
        """
        _pilum.create_index(self._handle, column, _pilum.IndexOptions(kind, settings))

    def indexes(self) -> list[IndexInfo]:
        """The indexes of this version."""
        return [
            IndexInfo(expr if expr is not None else names[0] if len(names) == 1 else tuple(names), *rest)
            for names, *rest, expr in _pilum.indexes(self._handle)
        ]

    def measure_recall(
        self, column: Name, queries: Any = None, k: int = 10, recall: float = 0.95, filter: Where = None
    ) -> float:
        """The mean share of the true `k` nearest rows that `search` finds when it is asked for `recall`.

        Args:
            queries: A matrix of vectors. By default, random rows, each left out of its own result.
        """
        return _pilum.measure_recall(self._handle, column, queries, k, recall, filter)

    @commits
    def drop_index(self, column: Subject, kind: IndexKind | None = None) -> None:
        """Drops the indexes on `column`, or the one of that `kind`."""
        _pilum.drop_index(self._handle, column, kind)

    def warm(self, column: Subject | None = None) -> int:
        """Loads the indexes on `column`, or all, ahead of the first query. Returns the bytes loaded.

        Remote indexes go into the context's caches, as far as those have room. Rows are not loaded.
        """
        return _pilum.warm(self._handle, column)

    def __reduce__(self) -> tuple[Any, ...]:
        handle = self._handle.copy()
        return self._access.reopen, (handle.location, handle.version, handle.version_id, handle.is_pinned)

    def _title(self) -> str:
        branch = "" if self.branch_name == "main" else f", branch {self.branch_name!r}"
        return f"pilum.Table {self.path!r}{branch}, version {self.version}: {len(self):,} rows"


class _Transaction:
    def __init__(self, table: Table, message: str | None) -> None:
        self._table, self._message = table, message

    def __enter__(self) -> Table:
        self._open = _pilum.Transaction(self._table._handle, self._message)
        return _Pending(self._open.handle, self._table._access)

    @commits
    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            if raised is None:
                self._open.commit(self._table._handle)
        finally:
            self._open.close()


class _Pending(Table):
    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidInput("an open transaction cannot be pickled: its changes exist in this process alone")

    def _title(self) -> str:
        return f"pilum.Table {self.path!r}, in a transaction: {len(self):,} rows"


Source: TypeAlias = View | Path


def pinned(table: Source) -> View:
    """A handle of its own on `table`, a view or a path, at the version that it has now."""
    return copy.copy(table) if isinstance(table, View) else open(table)


def names_in(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)
