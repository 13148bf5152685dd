"""Named tables in a folder or behind a REST server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pilum import _pilum
from pilum._commits import commits
from pilum._pilum import Context
from pilum._secrets import Settings
from pilum._table import Access, Path, StorageOptions, Table, Unique, Version, names_in

if TYPE_CHECKING:
    import builtins

    import pyarrow as pa

    from pilum._data import Data


class Catalog:
    """A set of named tables.

    Args:
        location: A folder, an `s3://` URL, or the `http(s)://` URL of a Lance Namespace REST server.
        namespace: A namespace within it, or a path of several. Its first table creates it.
        headers: Sent with each request to a REST server, such as `Authorization`.
        storage_options: Settings for the store that holds the tables. They win over a server's.
    """

    def __init__(
        self,
        location: Path,
        namespace: str | Iterable[str] = (),
        headers: Mapping[str, str] | None = None,
        storage_options: StorageOptions = None,
        context: Context | None = None,
    ) -> None:
        access, namespace, headers = (
            Access(storage_options, context),
            names_in(namespace),
            Settings(headers or {}, all_secret=True),
        )
        self._settings = (location, namespace, headers, access.storage_options, context)
        self._native = _pilum.Catalog(
            location, namespace, [*headers.items()], access.storage_options, context
        )
        self._context = context

    def list(self) -> builtins.list[str]:
        """The names of all tables, in ascending order."""
        return self._native.list()

    def list_page(
        self, token: str | None = None, limit: int | None = None
    ) -> tuple[builtins.list[str], str | None]:
        """Up to `limit` names, and the token for the next page, which is None on the last."""
        return self._native.list_page(token, limit)

    @commits
    def create(
        self,
        name: str,
        data: Data,
        schema: pa.Schema | None = None,
        blobs: str | Iterable[str] = (),
        unique: Unique = None,
    ) -> Table:
        """Like `pilum.write`, under a name that must be free."""
        from pilum._data import to_stream

        handle, options = self._native.create(name, to_stream(data, schema), names_in(blobs), unique)
        return Table(handle, Access(options, self._context))

    def open(self, name: str, version: Version | None = None, *, branch: str | None = None) -> Table:
        """Like `pilum.open`, by name."""
        location, options = self._native.locate(name)
        return Access(options, self._context, branch).open(location, version)

    def drop(self, name: str) -> None:
        """Deletes a table, with all its versions."""
        self._native.drop(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, self._settings

    def __repr__(self) -> str:
        return repr(self._native)
