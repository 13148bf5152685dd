//! Merge bases: the newest version that two branches both descend from.
//!
//! A branch keeps a copy of the root of each version that it was forked from or has merged. So a base outlasts the
//! expiry of that version, and the end of its branch, for as long as some pair of branches could start from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::unless_gone;
use crate::base::Result;
use crate::io::{FileKind, FileRef, Store};
use crate::table::manifest::{Ancestor, Root};
use crate::table::version::Snapshot;

/// What one version descends from.
pub(crate) struct Ancestry {
    branch: u64,
    ancestors: BTreeMap<u64, Ancestor>,
}

/// A copy of a version that two branches descend from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct MergeBase {
    /// The id of the branch whose version it was.
    pub branch: u64,
    pub ancestor: Ancestor,
}

impl Ancestry {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        Ok(Self { branch: snapshot.store.branch_id(), ancestors: snapshot.manifest.ancestors()? })
    }

    /// The copies of the base of both. Where merges have crossed there are several bases, and this is one of them.
    pub fn base_with(&self, other: &Self) -> Vec<MergeBase> {
        let mut shared: Vec<_> = self.shared_with(other).chain(other.shared_with(self)).collect();
        let rank = |base: &MergeBase| (base.ancestor.generation, base.branch);
        let newest = shared.iter().map(rank).max();
        shared.retain(|base| Some(rank(base)) == newest);
        shared
    }

    /// Its ancestors that `other` descends from too.
    fn shared_with(&self, other: &Self) -> impl Iterator<Item = MergeBase> {
        let is_shared = |(branch, ours): &(&u64, &Ancestor)| {
            **branch == other.branch
                || other.ancestors.get(branch).is_some_and(|theirs| ours.version <= theirs.version)
        };
        let base = |(&branch, &ancestor)| MergeBase { branch, ancestor };
        self.ancestors.iter().filter(is_shared).map(base)
    }
}

impl MergeBase {
    /// Writes a copy of the root of `snapshot` to `store`.
    pub fn write(snapshot: &Snapshot, store: &Store) -> Result<Ancestor> {
        let copy = store.create(FileKind::Manifest)?.finish(&snapshot.manifest.root_bytes())?;
        Ok(Ancestor { version: snapshot.version, generation: snapshot.root().generation, copy })
    }

    /// `None` if it was cleaned up. A branch that is made from an old version can come to need such a one.
    pub fn load(&self, store: &Store) -> Result<Option<Arc<Snapshot>>> {
        let store = store.unexplained();
        let copy = &self.ancestor.copy;
        let load = || {
            let root =
                Root::from_bytes(Bytes::copy_from_slice(store.open(copy)?.footer()), self.ancestor.version);
            Snapshot::empty(store.clone())?
                .at_root(root.map_err(|error| error.at_path(store.describe(&copy.path())))?)
        };
        unless_gone(load())
    }

    /// The files that a merge may read of it, once it is `loaded`. It needs no index.
    pub fn files<'a>(&'a self, loaded: &'a Snapshot) -> impl Iterator<Item = &'a FileRef> {
        let rows = loaded.fragments.iter().flat_map(|fragment| fragment.file_refs());
        loaded.root().parts.iter().chain([&self.ancestor.copy]).chain(rows)
    }
}
