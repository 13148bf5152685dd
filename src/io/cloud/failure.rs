//! A store's errors as pilum's.

use std::io::{self, ErrorKind};
use std::iter::successors;

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};

use super::TRUNCATED;
use crate::base::Error;
use crate::io::Secrets;

pub(super) fn is_denial(error: &Error) -> bool {
    error.io_kind() == Some(ErrorKind::PermissionDenied)
}

pub(super) fn denial(message: impl Into<String>) -> Error {
    io::Error::new(ErrorKind::PermissionDenied, message.into()).into()
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    successors(Some(error), |error| error.source())
}

/// An error's words and those of its causes, which `reqwest` leaves out.
pub(super) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub(super) fn translate(error: &object_store::Error, secrets: &Secrets) -> Error {
    use object_store::Error as Theirs;
    let message = secrets.hidden_in(error);
    // What object_store has no kinds for is told by the response's status, or by the code in its body.
    let response = causes(error).find_map(|cause| cause.downcast_ref::<RetryError>());
    let status = response.and_then(RetryError::status).map(u16::from);
    let has_code = |code: &str| {
        response.and_then(RetryError::body).is_some_and(|body| body.contains(&format!("<Code>{code}<")))
    };
    let has_stalled = causes(error)
        .filter_map(|cause| cause.downcast_ref::<HttpError>())
        .any(|cause| cause.kind() == HttpErrorKind::Timeout);
    match error {
        Theirs::NotFound { .. } => Error::NotFound(message.into()),
        Theirs::AlreadyExists { .. } => Error::AlreadyExists(message.into()),
        Theirs::NotImplemented { .. } | Theirs::NotSupported { .. } => Error::Unsupported(message.into()),
        Theirs::PermissionDenied { .. } | Theirs::Unauthenticated { .. } => denial(message),
        _ if matches!(status, Some(401 | 403)) || has_code("ExpiredToken") || has_code("InvalidToken") => {
            denial(message)
        }
        _ if status == Some(501) || has_code("NotImplemented") => Error::Unsupported(message.into()),
        _ if has_code("NoSuchBucket") || has_code("ContainerNotFound") => Error::NotFound(message.into()),
        _ if status == Some(416) => Error::corrupt(TRUNCATED),
        _ if has_stalled => io::Error::new(ErrorKind::TimedOut, message).into(),
        _ => Error::Io(message.into()),
    }
}
