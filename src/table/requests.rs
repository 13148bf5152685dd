//! Runs many small, independent storage requests: side by side when each is a round trip.

use crate::base::Result;
use crate::io::Store;

/// These threads only wait, so there can be more of them than cores.
const IN_FLIGHT: usize = 32;

/// The result of `request` for each item, in order.
pub(super) fn each<T: Sync, R: Send>(
    store: &Store,
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let in_turn = |items: &[T]| items.iter().map(&request).collect::<Result<Vec<R>>>();
    if items.len() < 2 || !store.storage().is_remote() {
        return in_turn(items);
    }
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(IN_FLIGHT));
        let spawn = |share| std::thread::Builder::new().spawn_scoped(scope, move || in_turn(share));
        let mut results = Vec::with_capacity(items.len());
        for thread in shares.map(spawn).collect::<Vec<_>>() {
            results.extend(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}
