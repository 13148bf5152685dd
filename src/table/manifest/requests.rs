//! Runs many small, independent storage requests: side by side when each is a round trip.

use crate::base::Result;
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
