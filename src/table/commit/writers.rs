//! What the handles on one table share within a process. It ends with the last of them that has written.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::background::Background;
use super::group::AppendQueue;
use crate::base::locked;
use crate::io::Storage;
use crate::runtime::PerProcess;
use crate::table::Table;

pub(crate) struct Writers {
    pub(super) background: Background,
    pub(crate) appends: AppendQueue,
    /// Keeps its address from naming another.
    _storage: Arc<dyn Storage>,
}

/// Two remote stores of one name may have different rights, so only a folder is known by its name.
#[derive(PartialEq, Eq, Hash)]
enum WritersKey {
    Folder(PathBuf),
    Address(usize),
}

impl Writers {
    fn of(storage: &Arc<dyn Storage>) -> Arc<Self> {
        static ALL: PerProcess<Mutex<foldhash::HashMap<WritersKey, Weak<Writers>>>> = PerProcess::new();
        let key = match storage.local_folder() {
            Some(folder) => WritersKey::Folder(folder.into()),
            None => WritersKey::Address(Arc::as_ptr(storage).addr()),
        };
        let mut all = locked(ALL.get(Mutex::default));
        if let Some(known) = all.get(&key).and_then(Weak::upgrade) {
            return known;
        }
        if all.len() == all.capacity() {
            all.retain(|_, writers| writers.strong_count() > 0);
        }
        let writers = Arc::new(Self {
            background: Background::default(),
            appends: AppendQueue::default(),
            _storage: storage.clone(),
        });
        all.insert(key, Arc::downgrade(&writers));
        writers
    }
}

impl Table {
    /// Ends the upkeep that this process has under way, which may be copying rows that have since been removed.
    pub(crate) fn abandon_upkeep(&self) {
        self.writers().background.abandon();
    }

    pub(crate) fn writers(&self) -> &Arc<Writers> {
        self.writers.get(|| Writers::of(self.snapshot.store.storage()))
    }
}
