"""Large values as files."""

import io
import os
from collections.abc import Generator, Iterable
from typing import Any

from pilum._errors import InvalidInput
from pilum._pilum import BlobReader


class Blob(io.RawIOBase):
    """One value of a blob column, as a seekable binary file. A read is short only at the end."""

    def __init__(self, reader: BlobReader) -> None:
        self._reader: BlobReader | None = reader
        self._position = 0
        self.size = reader.size
        """The length of the value in bytes."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if self._reader is None:
            raise InvalidInput("the blob is closed")
        data = self._reader.read(self._position, self.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")
        data = self.read(len(room))
        room[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        if whence not in origins or origins[whence] + offset < 0:
            raise InvalidInput(f"cannot seek by {offset} from origin {whence}")
        self._position = origins[whence] + offset
        return self._position

    def close(self) -> None:
        self._reader = None
        super().close()


def opened(files: Iterable[Any]) -> Generator[Any, None, None]:
    """Each of `files` as a file object. A path is open until the next is asked for."""
    if isinstance(files, str | os.PathLike):
        raise InvalidInput("pass a list of files, with one for each row")
    for file in files:
        if isinstance(file, str | os.PathLike):
            with open(file, "rb") as source:
                yield source
        else:
            yield io.BytesIO(file) if isinstance(file, bytes) else file
