//! The one error type, sorted by what the caller does next.

use std::fmt::Display;
use std::io::ErrorKind;

use arrow_schema::ArrowError;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the cause and, where there is one, the file.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The table, version, tag, index or file does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The table, tag or file exists already.
    #[error("{0}")]
    AlreadyExists(String),
    /// The call itself is wrong; fix it. Nothing was changed.
    #[error("{0}")]
    InvalidInput(String),
    /// Another writer changed what this change had read. Nothing was changed; refresh and retry.
    #[error("{0}")]
    Conflict(String),
    /// The commit may or may not have landed; look before retrying.
    #[error("{0}")]
    CommitUnknown(String),
    /// Stored bytes are damaged or are not pilum's.
    #[error("{0}")]
    Corrupt(String),
    /// This build, format version or store cannot do that.
    #[error("{0}")]
    Unsupported(String),
    /// The disk or the network failed; a retry may work.
    #[error("{0}")]
    Io(String),
    /// The caller cancelled the operation. Nothing was changed.
    #[error("the operation was cancelled")]
    Cancelled,
}

macro_rules! constructors {
    ($($name:ident => $variant:ident),*) => {$(
        #[cold]
        pub(crate) fn $name(message: impl Display) -> Self {
            Self::$variant(message.to_string())
        }
    )*};
}

impl Error {
    constructors! {
        not_found => NotFound,
        already_exists => AlreadyExists,
        invalid => InvalidInput,
        conflict => Conflict,
        corrupt => Corrupt,
        unsupported => Unsupported,
        io => Io
    }

    /// Names the file or column that the error is about, unless the message starts with it already.
    #[cold]
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        match &mut self {
            Self::NotFound(message)
            | Self::AlreadyExists(message)
            | Self::InvalidInput(message)
            | Self::Conflict(message)
            | Self::CommitUnknown(message)
            | Self::Corrupt(message)
            | Self::Unsupported(message)
            | Self::Io(message) => {
                let prefix = format!("{place}: ");
                if !message.starts_with(&prefix) {
                    message.insert_str(0, &prefix);
                }
            }
            Self::Cancelled => {}
        }
        self
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) => match error.kind() {
                ErrorKind::NotFound => Self::not_found(error),
                ErrorKind::AlreadyExists => Self::already_exists(error),
                _ => Self::io(error),
            },
        }
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// An error of ours that travelled through an Arrow stream comes back as itself.
impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(source) => match source.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(source) => Self::invalid(source),
            },
            ArrowError::IoError(_, source) => source.into(),
            ArrowError::NotYetImplemented(message) => Self::Unsupported(message),
            other => Self::invalid(other),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::corrupt(error)
    }
}
