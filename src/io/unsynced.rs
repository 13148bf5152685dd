//! The files of one commit that have yet to be synced. A disk takes little longer to sync several than one.

use std::fmt;
use std::sync::Mutex;

use super::WriteFile;
use crate::base::{Error, Result, locked};

/// Each holds a descriptor.
const MOST_WAITING: usize = 8;

#[derive(Default)]
pub(super) struct Unsynced(Mutex<SyncState>);

#[derive(Default)]
struct SyncState {
    waiting: Vec<Box<dyn WriteFile>>,
    /// A sync reports a failure only once, and the bytes stay lost.
    has_failed: bool,
}

impl Unsynced {
    /// Finishes `file`, now or by the next [`sync`](Self::sync).
    pub fn finish(&self, mut file: Box<dyn WriteFile>) -> Result<()> {
        if file.start_sync() {
            let mut state = locked(&self.0);
            if state.waiting.len() < MOST_WAITING {
                state.waiting.push(file);
                return Ok(());
            }
        }
        file.finish()
    }

    pub fn sync(&self) -> Result<()> {
        let mut state = locked(&self.0);
        if state.has_failed {
            return Err(Error::io("an earlier write failed"));
        }
        let synced = state.waiting.drain(..).try_for_each(WriteFile::finish);
        state.has_failed = synced.is_err();
        synced
    }

    /// Closes files that are about to be deleted.
    pub fn abandon(&self) {
        locked(&self.0).waiting.clear();
    }
}

impl fmt::Debug for Unsynced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unsynced").finish_non_exhaustive()
    }
}
