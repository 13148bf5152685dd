//! What every other folder needs: errors, ids, checksums, column names, and control over one operation.

mod checksum;
mod column_path;
mod control;
mod error;
mod extension;
mod ids;
mod names;
mod profile;
mod show;
pub(crate) mod sort;
mod watcher;

pub(crate) use checksum::{CHECKSUM_LEN, checksum, seal, unseal};
pub use column_path::ColumnPath;
pub use control::{CancelToken, Control, Progress};
pub use error::{Detail, Error, Result};
pub(crate) use error::{Reason, decode};
pub(crate) use extension::{Extension, check_json, tensor_shape};
pub(crate) use ids::{FieldId, FileId, ROW_ID};
pub(crate) use names::{named, place_of_name};
pub use profile::{Counter, Profile};
pub(crate) use show::is_on_calendar;
pub use show::show_value;
pub(crate) use watcher::Watcher;

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub(crate) fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Each of `items`, or their one error.
pub(crate) fn flattened<T>(items: Result<Vec<T>>) -> impl Iterator<Item = Result<T>> {
    let (items, error) = items.map_or_else(|error| (Vec::new(), Some(error)), |items| (items, None));
    items.into_iter().map(Ok).chain(error.map(Err))
}
