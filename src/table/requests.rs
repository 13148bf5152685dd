//! Runs many small, independent storage requests: side by side when each is a round trip.

use std::collections::HashSet;

use super::{SegmentEntry, Snapshot};
use crate::base::Result;
use crate::io::Store;

/// A search of a table with more fragments than this is unlikely to read from most of them.
const FEW_FRAGMENTS: usize = 16;

/// The result of `request` for each item, in order.
pub(super) fn each<T: Sync, R: Send>(
    store: &Store,
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    match store.storage().is_remote() {
        true => store.context().map(items, request),
        false => items.iter().map(request).collect(),
    }
}

impl Snapshot {
    /// Before a first search on a remote store, caches in one round trip the footers that it would meet
    /// one after another: those of `segments`, of their models, and of a small table's rows.
    pub(crate) fn read_footers_ahead(&self, segments: &[SegmentEntry]) -> Result<()> {
        if !self.store.storage().is_remote() || segments.iter().all(SegmentEntry::is_open) {
            return Ok(());
        }
        let unopened = segments.iter().filter(|segment| !segment.is_open());
        let mut files: HashSet<_> =
            unopened.flat_map(|segment| [Some(segment.file), segment.model]).flatten().collect();
        if self.fragments.len() <= FEW_FRAGMENTS {
            files.extend(self.fragments.iter().filter_map(|fragment| Some(fragment.files().first()?.file)));
        }
        // Whoever needs a file that fails will say so.
        self.store.context().map(files, |file| Ok(self.store.open(&file).is_ok())).map(drop)
    }
}
