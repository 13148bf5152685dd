"""The errors that pilum raises, sorted by what the caller does next."""


class Error(Exception):
    """The base of every error that pilum raises."""


class NotFound(Error, LookupError):
    """The table, version, tag or index does not exist."""


class AlreadyExists(Error):
    """The table or tag exists already."""


class InvalidInput(Error, ValueError):
    """The call is wrong: fix its arguments or its data. Nothing was changed."""


class Conflict(Error):
    """Another writer changed what this change read. Nothing was changed: refresh and try again."""


class CommitUnknown(Error):
    """The commit may or may not have happened: refresh and look before trying again."""


class Corrupt(Error):
    """Stored bytes are damaged. The message names the file and the repair."""


class Unsupported(Error):
    """This version of pilum cannot do that, or the input is past a stated limit."""


class Io(Error, OSError):
    """The disk or the object store failed. Trying again may help."""


class PermissionDenied(Io, PermissionError):
    """The disk, the object store or the catalog does not allow that, or no credentials could be had."""


# Tracebacks and pickles name the classes where users find them.
for _error in (Error, *Error.__subclasses__(), PermissionDenied):
    _error.__module__ = "pilum"
