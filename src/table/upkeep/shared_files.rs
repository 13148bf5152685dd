//! Deletes the files that no branch needs, in a table that has several.
//!
//! A cleanup finds what all the branches need, and then commits its list of the other files to each of them. So a
//! writer, whether it brings new files or another branch's, either commits first and is seen, or sees the cleanup.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use super::cleanup::{FRUGAL_FILES, SweepLimits, listed_ids};
use super::ownership::own_file;
use crate::base::{Control, Error, FileId, Result, locked};
use crate::io::{Entry, FILES_DIR, FileRef, Store};
use crate::table::Table;
use crate::table::branch::{BranchHeads, MergeBase, for_each_kept, settle_branches};
use crate::table::draft::Draft;
use crate::table::manifest::{Cleanup, Retention, requests};
use crate::table::version::Snapshot;

/// A round is lost to another cleanup, or to a branch that comes or goes. After this many, the files are left to a
/// later cleanup.
const MAX_ROUNDS: u32 = 20;

/// The files that no branch was found to need.
struct Garbage {
    files: BTreeMap<FileId, Entry>,
    /// Those that earlier cleanups have listed, and that are gone or needed.
    obsolete: HashSet<FileId>,
    limits: SweepLimits,
}

impl Table {
    /// Returns the files that may be deleted now.
    pub(super) fn condemn_shared_files(&mut self, limits: SweepLimits) -> Result<Vec<(FileId, Entry)>> {
        for _ in 0..MAX_ROUNDS {
            if let Some(files) = self.condemn_once(limits)? {
                return Ok(files);
            }
        }
        tracing::warn!(
            table = self.location(),
            "the branches kept changing, so the files stay until a later cleanup"
        );
        Ok(Vec::new())
    }

    fn condemn_once(&mut self, limits: SweepLimits) -> Result<Option<Vec<(FileId, Entry)>>> {
        let store = self.snapshot.store.clone();
        let heads = BranchHeads::load(&self.snapshot)?;
        let listed = store.storage().list(FILES_DIR, usize::MAX)?;
        // Any branch that is made from here on has none of these files of its own, and starts at a version that is seen.
        let list = settle_branches(&store, heads.list.table)?;
        list.delete_old_copies(&store)?;
        if list.live().any(|label| heads.get(label.id).is_none()) {
            return Ok(None);
        }
        let Some(garbage) = Garbage::find(&heads, listed, None, limits, &self.control)? else {
            return Ok(None);
        };
        let garbage = Arc::new(Mutex::new(garbage));
        for head in &heads.heads {
            if locked(&garbage).files.is_empty() {
                break;
            }
            let mut branch = Self::on(head.clone(), &self.control);
            let shared = garbage.clone();
            let head = head.clone();
            match branch
                .commit("cleanup", |_| Ok(move |draft: &mut Draft| locked(&shared).announce(&head, draft)))
            {
                Ok(true) if branch.snapshot.store.branch_id() == store.branch_id() => {
                    self.snapshot = branch.snapshot
                }
                Ok(true) => {}
                // The branch was dropped, overwritten or cleaned up meanwhile.
                Ok(false) | Err(Error::NotFound(_) | Error::Conflict(_) | Error::CommitUnknown(_)) => {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Some(std::mem::take(&mut locked(&garbage).files).into_iter().collect()))
    }

    /// The files that would go if this branch had the given `retention`.
    pub(super) fn unneeded_shared_files(
        &self,
        retention: &Retention,
        limits: SweepLimits,
    ) -> Result<Vec<(FileId, Entry)>> {
        let store = &self.snapshot.store;
        for _ in 0..MAX_ROUNDS {
            let heads = BranchHeads::load(&self.snapshot)?;
            let listed = store.storage().list(FILES_DIR, usize::MAX)?;
            let own = Some((store.branch_id(), retention));
            if let Some(garbage) = Garbage::find(&heads, listed, own, limits, &self.control)? {
                return Ok(garbage.files.into_iter().collect());
            }
        }
        Ok(Vec::new())
    }
}

impl Garbage {
    /// Picks among the `listed` files. One branch may be given a retention in place of its own. `None` if a version
    /// expired before it could be read.
    fn find(
        heads: &BranchHeads,
        listed: Vec<Entry>,
        assumed: Option<(u64, &Retention)>,
        limits: SweepLimits,
        control: &Control,
    ) -> Result<Option<Self>> {
        let mut needed = HashSet::new();
        let mut condemned = HashSet::new();
        for head in &heads.heads {
            let retention = match assumed {
                Some((branch, retention)) if branch == head.store.branch_id() => retention.clone(),
                _ => head.manifest.retention()?,
            };
            let note = |version: &Arc<Snapshot>| {
                needed.extend(version.file_refs().map(FileRef::id));
                Ok(())
            };
            if !for_each_kept(head, &retention, 0, control, note)? {
                return Ok(None);
            }
            needed.extend(head.cleanup_files().map(FileRef::id));
            match head.files_to_delete(control) {
                Err(Error::NotFound(_)) => return Ok(None),
                files => condemned.extend(files?),
            }
        }
        for shared in heads.bases()? {
            needed.extend(shared.base.files(&shared.loaded).map(FileRef::id));
        }
        let is_due = |id: &FileId, entry: &Entry| {
            !needed.contains(id) && (limits.is_old(entry.modified) || condemned.contains(id))
        };
        let due =
            |entry: Entry| Store::id_in_name(&entry.name).filter(|(id, _)| is_due(id, &entry)).map(|_| entry);
        let mut due: Vec<_> = listed.into_iter().filter_map(due).collect();
        let store = &heads.heads[0].store;
        due.sort_by_key(|entry| Reverse(entry.len));
        let ids = requests::each(store, &due, |entry| own_file(store, entry))?;
        let ours: Vec<_> = ids.into_iter().zip(due).filter_map(|(id, entry)| Some((id?, entry))).collect();
        ours.iter().for_each(|(id, _)| _ = condemned.remove(id));
        let most = if limits.is_frugal { FRUGAL_FILES } else { usize::MAX };
        Ok(Some(Self { files: ours.into_iter().take(most).collect(), obsolete: condemned, limits }))
    }

    /// The step on one branch: spares what it has come to need since `head`, and lists the rest in the draft. Returns
    /// false if that cannot be known, as a version has expired unseen.
    fn announce(&mut self, head: &Snapshot, draft: &mut Draft) -> Result<bool> {
        let latest = draft.base.clone();
        let control = &draft.control;
        let retention = latest.manifest.retention()?;
        let mut spare = |file: &FileRef| _ = self.files.remove(&file.id());
        let visit = |version: &Arc<Snapshot>| {
            version.file_refs().for_each(&mut spare);
            Ok(())
        };
        if retention.expired_below > head.version + 1
            || !for_each_kept(&latest, &retention, head.version, control, visit)?
        {
            return Ok(false);
        }
        latest.cleanup_files().for_each(&mut spare);
        let known = head.manifest.ancestors()?;
        for (branch, ancestor) in latest.manifest.ancestors()? {
            let base = MergeBase { branch, ancestor };
            if known.get(&branch) != Some(&ancestor)
                && let Some(loaded) = base.load(&latest.store)?
            {
                base.files(&loaded).for_each(&mut spare);
            }
        }
        // What other cleanups have yet to delete stays listed, so that writers need ask only this one.
        let mut ids: BTreeSet<_> =
            latest.files_to_delete(control)?.difference(&self.obsolete).copied().collect();
        ids.extend(self.files.keys());
        let to_delete = listed_ids(draft, ids, self.limits.is_frugal)?;
        let receipts = draft.root.cleanup.as_ref().and_then(|cleanup| cleanup.receipts.clone());
        draft.is_frugal = self.limits.is_frugal;
        draft.root.cleanup = Some(Cleanup { version: draft.root.version, to_delete, receipts });
        Ok(true)
    }
}
