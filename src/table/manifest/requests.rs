//! Runs many small, independent storage requests: side by side when each is a round trip.

use crate::base::{Control, Result};
use crate::io::Store;

/// The result of `request` for each item, in order.
pub(crate) fn each<T: Sync, R: Send>(
    store: &Store,
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    match store.is_remote() {
        true => store.context().map(items, request),
        false => items.iter().map(request).collect(),
    }
}

/// Deletes `paths`, in batches on a store that takes those. On a file system they go in order.
pub(crate) fn delete(store: &Store, paths: &[String], control: &Control) -> Result<()> {
    let batches: Vec<_> = paths.chunks(store.storage().batch_size().max(1)).collect();
    each(store, &batches, |batch| control.check().and_then(|()| store.storage().delete_batch(batch)))
        .map(drop)
}
