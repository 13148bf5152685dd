//! The one error type, sorted by what the caller does next.

use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::ops::Deref;
use std::sync::Arc;

use arrow_schema::ArrowError;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the cause and, where there is one, the file.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The table, version, tag, index or file does not exist.
    #[error(transparent)]
    NotFound(Detail),
    /// The table, tag or file exists already.
    #[error(transparent)]
    AlreadyExists(Detail),
    /// The call itself is wrong; fix it. Nothing was changed.
    #[error(transparent)]
    InvalidInput(Detail),
    /// Another writer changed what this change had read. Nothing was changed; refresh and retry.
    #[error(transparent)]
    Conflict(Detail),
    /// The commit may or may not have landed; look before retrying.
    #[error(transparent)]
    CommitUnknown(Detail),
    /// Stored bytes are damaged or are not pilum's.
    #[error(transparent)]
    Corrupt(Detail),
    /// This build, format version or store cannot do that.
    #[error(transparent)]
    Unsupported(Detail),
    /// The disk, the network or the system refused. [`Error::io_kind`] tells a passing failure from, say,
    /// a denied permission.
    #[error(transparent)]
    Io(Detail),
    /// The caller cancelled the operation. Nothing was changed.
    #[error("the operation was cancelled")]
    Cancelled,
}

/// What an [`Error`] says, and the facts behind it. It is made from its message, and derefs to it.
#[derive(Clone, Default)]
pub struct Detail(Box<Facts>);

#[derive(Clone, Default)]
struct Facts {
    message: String,
    path: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    reason: Option<Reason>,
}

/// The causes that the library itself acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A file that a version names is not there.
    MissingFile,
    /// The rows are too many for one array, or for the memory allowed, so fewer would do.
    TooManyRows,
    /// The store turned a write away, so it will not take effect later either.
    #[cfg_attr(not(feature = "cloud"), allow(dead_code))]
    NotApplied,
    /// The table is partly deleted, by a drop that is under way or was cut short.
    Dropping,
}

impl From<String> for Detail {
    fn from(message: String) -> Self {
        Self(Box::new(Facts { message, ..Facts::default() }))
    }
}

impl From<&str> for Detail {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl Deref for Detail {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.message
    }
}

impl Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Debug for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.message, f)
    }
}

impl std::error::Error for Detail {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

macro_rules! kinds {
    ($($name:ident => $variant:ident),*) => {
        $(
            #[cold]
            pub(crate) fn $name(message: impl Display) -> Self {
                Self::$variant(message.to_string().into())
            }
        )*

        fn facts(&self) -> Option<&Facts> {
            match self {
                $(Self::$variant(detail))|* => Some(&detail.0),
                Self::Cancelled => None,
            }
        }

        #[cold]
        fn edited(mut self, edit: impl FnOnce(&mut Facts)) -> Self {
            match &mut self {
                $(Self::$variant(detail))|* => edit(&mut detail.0),
                Self::Cancelled => {}
            }
            self
        }
    };
}

impl Error {
    kinds! {
        not_found => NotFound,
        already_exists => AlreadyExists,
        invalid => InvalidInput,
        conflict => Conflict,
        commit_unknown => CommitUnknown,
        corrupt => Corrupt,
        unsupported => Unsupported,
        io => Io
    }

    /// The path or URL of the file or table that it is about.
    pub fn path(&self) -> Option<&str> {
        self.facts()?.path.as_deref()
    }

    /// The system's error behind it, which is also its [`source`](std::error::Error::source).
    pub fn io_error(&self) -> Option<&std::io::Error> {
        self.facts()?.source.as_deref()?.downcast_ref()
    }

    /// The kind of [`io_error`](Self::io_error).
    pub fn io_kind(&self) -> Option<ErrorKind> {
        self.io_error().map(std::io::Error::kind)
    }

    /// Names the column or value that the error is about, unless the message starts with it already.
    pub(crate) fn at(self, place: impl Display) -> Self {
        self.edited(|facts| facts.prefix(&place))
    }

    /// [`at`](Self::at) for a file or a table. The first one named is the error's [`path`](Self::path).
    pub(crate) fn at_path(self, path: impl Display) -> Self {
        self.edited(|facts| {
            facts.prefix(&path);
            facts.path.get_or_insert_with(|| path.to_string());
        })
    }

    /// Adds what the caller can do about it.
    pub(crate) fn advising(self, advice: impl Display) -> Self {
        self.edited(|facts| facts.message = format!("{}; {advice}", facts.message))
    }

    /// An error of the kind that `make` gives, with the words of `cause`, which becomes its source.
    #[cold]
    pub(crate) fn caused_by(
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
        make: fn(Detail) -> Self,
    ) -> Self {
        let cause = cause.into();
        make(cause.to_string().into()).edited(|facts| facts.source = Some(cause.into()))
    }

    pub(crate) fn because(self, reason: Reason) -> Self {
        self.edited(|facts| facts.reason = Some(reason))
    }

    pub(crate) fn is(&self, reason: Reason) -> bool {
        self.facts().is_some_and(|facts| facts.reason == Some(reason))
    }
}

impl Facts {
    fn prefix(&mut self, place: &dyn Display) {
        let prefix = format!("{place}: ");
        if !self.message.starts_with(&prefix) {
            self.message.insert_str(0, &prefix);
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let make = match error.kind() {
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::AlreadyExists => Self::AlreadyExists,
            _ => Self::Io,
        };
        Self::caused_by(error, make)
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
                Err(source) => Self::caused_by(source, Self::InvalidInput),
            },
            ArrowError::IoError(_, source) => source.into(),
            ArrowError::NotYetImplemented(message) => Self::unsupported(message),
            other => Self::caused_by(other, Self::InvalidInput),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// Reads a stored protobuf message.
pub(crate) fn decode<T: prost::Message + Default>(bytes: impl bytes::Buf) -> Result<T> {
    T::decode(bytes).map_err(|error| Error::caused_by(error, Error::Corrupt))
}
