"""Named tables in a folder or behind a REST server."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pilum import _pilum
from pilum._commits import commits
from pilum._errors import NotFound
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
        location: A folder, an object store's URL, or the `http(s)://` URL of a Lance Namespace REST server.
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
        return Table(handle, self._access(name, handle.location, options, None))

    def open(self, name: str, version: Version | None = None, *, branch: str | None = None) -> Table:
        """Like `pilum.open`, by name."""
        location, options = self._native.locate(name)
        return self._access(name, location, options, branch).open(location, version)

    def _access(self, name: str, location: Path, options: dict[str, Any], branch: str | None) -> Access:
        """With what renews the credentials among `options`: the catalog's callback, or else its server."""
        url, namespace, headers, given, _ = self._settings
        if given and "credentials" in given:
            options["credentials"] = given["credentials"]
        elif "expires_at_millis" in options and "expires_at_millis" not in (given or {}):
            # Plain dicts, since it is a secret as a whole, and only a worker gets it in a pickle.
            catalog = (url, namespace, dict(headers), dict(given or {}))
            options["credentials"] = functools.partial(_vended, catalog, name, str(location))
        return Access(options, self._context, branch)

    def drop(self, name: str) -> None:
        """Deletes a table, with all its versions."""
        self._native.drop(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, self._settings

    def __repr__(self) -> str:
        return repr(self._native)


def _vended(catalog: tuple[Any, ...], name: str, location: str) -> dict[str, str]:
    """New credentials for a table, from its catalog's server."""
    place, options = Catalog(*catalog)._native.locate(name)
    if str(place).rstrip("/") != location.rstrip("/"):
        raise NotFound(f"the table {name!r} was dropped or moved")
    return options
