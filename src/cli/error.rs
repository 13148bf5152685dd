//! Why a command failed, and the exit code for it.

use std::fmt::{self, Display};

use arrow_schema::ArrowError;
use parquet::errors::ParquetError;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A name for `--json`, and an exit code.
type FailureKind = (&'static str, u8);

const IO: FailureKind = ("io", 1);
const INVALID_INPUT: FailureKind = ("invalid_input", 2);
const NOT_FOUND: FailureKind = ("not_found", 3);
const ALREADY_EXISTS: FailureKind = ("already_exists", 4);
const UNSUPPORTED: FailureKind = ("unsupported", 8);
/// The reader of our output has gone, as `head` does when it has enough.
const CLOSED: FailureKind = ("closed", 0);

#[derive(Debug, Clone)]
pub(super) struct Error {
    pub kind: FailureKind,
    message: String,
}

impl Error {
    fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(INVALID_INPUT, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(NOT_FOUND, message)
    }

    pub fn already_exists(message: impl Display) -> Self {
        Self::new(ALREADY_EXISTS, message)
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::new(UNSUPPORTED, message)
    }

    pub fn is_not_found(&self) -> bool {
        self.kind == NOT_FOUND
    }

    /// Names the file, column or row that the error is about, unless the message starts with it already.
    pub fn at(self, place: impl Display) -> Self {
        let prefix = format!("{place}: ");
        if self.message.starts_with(&prefix) { self } else { Self::new(self.kind, prefix + &self.message) }
    }

    /// Adds the way out.
    pub fn or_try(self, advice: impl Display) -> Self {
        Self::new(self.kind, format_args!("{self}; {advice}"))
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        let kind = match error {
            crate::Error::Io(_) => IO,
            crate::Error::InvalidInput(_) => INVALID_INPUT,
            crate::Error::NotFound(_) => NOT_FOUND,
            crate::Error::AlreadyExists(_) => ALREADY_EXISTS,
            crate::Error::Conflict(_) => ("conflict", 5),
            crate::Error::CommitUnknown(_) => ("commit_unknown", 6),
            crate::Error::Corrupt(_) => ("corrupt", 7),
            crate::Error::Unsupported(_) => UNSUPPORTED,
            crate::Error::Cancelled => CLOSED,
        };
        Self::new(kind, error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::new(CLOSED, error),
            std::io::ErrorKind::NotFound => Self::not_found(error),
            // These come from a reader or a decompressor that cannot make sense of a file.
            _ if error.raw_os_error().is_none() => {
                Self::invalid(error).or_try("is the file damaged or cut short?")
            }
            _ => Self::new(IO, error),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, source) => source.into(),
            other => crate::Error::from(other).into(),
        }
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::NYI(message) => Self::unsupported(message),
            ParquetError::External(source) => match source.downcast::<std::io::Error>() {
                Ok(source) => Self::from(*source),
                Err(source) => Self::invalid(source),
            },
            other => Self::invalid(other),
        }
    }
}
