//! The latest versions of all the branches of a table, for work that must know them all.

use std::collections::HashMap;
use std::sync::Arc;

use super::bases::{Ancestry, MergeBase};
use super::list::BranchList;
use crate::base::{Control, Error, Result};
use crate::io::Store;
use crate::table::manifest::{Retention, Uuid, requests, versions};
use crate::table::version::Snapshot;

pub(crate) struct BranchHeads {
    pub list: BranchList,
    /// The main branch comes first. One that was dropped after it was listed is left out.
    pub heads: Vec<Arc<Snapshot>>,
}

/// A version that a merge would start from.
pub(crate) struct SharedBase {
    pub base: MergeBase,
    pub loaded: Arc<Snapshot>,
    /// The ids of each two branches whose base it is.
    pub pairs: Vec<[u64; 2]>,
}

impl BranchHeads {
    /// Of the table that `known` is a version of.
    pub fn load(known: &Arc<Snapshot>) -> Result<Self> {
        let family = known.root().family();
        let list = BranchList::of(&known.store, family)?;
        let labels: Vec<_> = [None].into_iter().chain(list.live().map(Some)).collect();
        let heads = requests::each(&known.store, &labels, |&label| {
            match label.map_or(0, |label| label.id) == known.store.branch_id() {
                true => head_after(known, family),
                false => head_after(&Snapshot::empty(known.store.on_branch(label))?, family),
            }
        })?;
        Ok(Self { list, heads: heads.into_iter().flatten().collect() })
    }

    pub fn get(&self, branch: u64) -> Option<&Arc<Snapshot>> {
        self.heads.iter().find(|head| head.store.branch_id() == branch)
    }

    /// Each base that a merge of two of them would start from, unless it was cleaned up.
    pub fn bases(&self) -> Result<Vec<SharedBase>> {
        let ancestries = self.heads.iter().map(|head| Ancestry::of(head)).collect::<Result<Vec<_>>>()?;
        let mut bases = HashMap::new();
        for (first, ours) in ancestries.iter().enumerate() {
            for (second, theirs) in ancestries.iter().enumerate().skip(first + 1) {
                for base in ours.base_with(theirs) {
                    let (_, pairs) = bases.entry(base.ancestor.copy).or_insert((base, Vec::new()));
                    pairs.push([first, second].map(|at| self.heads[at].store.branch_id()));
                }
            }
        }
        let mut shared = Vec::new();
        for (base, pairs) in bases.into_values() {
            shared.extend(base.load(&self.heads[0].store)?.map(|loaded| SharedBase { base, loaded, pairs }));
        }
        Ok(shared)
    }
}

/// The latest version of the branch of `known`, in the table `family`. `None` if the branch was dropped.
pub(super) fn head_after(known: &Arc<Snapshot>, family: Uuid) -> Result<Option<Arc<Snapshot>>> {
    let store = &known.store;
    match known.latest().map_err(|error| on_branch(store, error))? {
        Some(head) if head.root().family() == family => Ok(Some(head)),
        Some(_) => Err(known.made_again()),
        None if store.branch().is_none() => Err(versions::no_table(store)),
        None if BranchList::of(store, family)?.is_live(store.branch_id()) => {
            let cause = format!("the branch {:?} has lost its versions", store.branch_name());
            Err(Error::corrupt(cause)
                .advising("restore them from a backup, or drop it")
                .at_path(store.describe(versions::VERSIONS_DIR)))
        }
        None => Ok(None),
    }
}

/// Names the branch of `store` in an error, unless it is the main one.
pub(crate) fn on_branch(store: &Store, error: Error) -> Error {
    match store.branch() {
        Some(label) => error.at(format_args!("branch {:?}", label.name)),
        None => error,
    }
}

/// Shows `visit` the versions after `after`, up to `head`, that `retention` keeps. Returns false, and stops, if one
/// of them has expired meanwhile.
pub(crate) fn for_each_kept(
    head: &Arc<Snapshot>,
    retention: &Retention,
    after: u64,
    control: &Control,
    mut visit: impl FnMut(&Arc<Snapshot>) -> Result<()>,
) -> Result<bool> {
    let mut snapshot = head.clone();
    let kept: Vec<_> = retention.kept(head.version).filter(|&version| version > after).collect();
    for (done, &version) in (1..).zip(&kept) {
        control.check()?;
        let visited = head.kept_root(version).and_then(|root| {
            // A repair leaves tombstones among the kept versions.
            if root.expired {
                return head.latest_of_table()?.check_kept(version);
            }
            snapshot = snapshot.at_root(root)?;
            visit(&snapshot)
        });
        match visited {
            Err(Error::NotFound(_) | Error::Corrupt(_)) if !is_still_kept(head, version)? => {
                return Ok(false);
            }
            visited => visited.map_err(|error| on_branch(&head.store, error))?,
        }
        control.progress("reading versions", done, kept.len() as u64);
    }
    Ok(true)
}

/// Whether the branch of `known` is still there, and keeps `version`.
pub(crate) fn is_still_kept(known: &Arc<Snapshot>, version: u64) -> Result<bool> {
    match known.latest()? {
        Some(latest) => Ok(latest.manifest.retention()?.keeps(version)),
        None => Ok(false),
    }
}
