//! Expires old versions and deletes the files that no kept version needs.
//!
//! A cleanup first commits a version that names what expires and which files go. Any writer that
//! commits later sees it, so none can publish a file that is to go or revive an expired version. Only then are
//! files and roots deleted. If it is interrupted, the next one finishes the job.
//!
//! Where the table has other branches, that version only expires; `shared_files` then finds the files.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use prost::Message;

use super::ownership::{is_job_note, own_file};
use crate::base::{Control, Error, FileId, Result, locked, sort};
use crate::io::{Entry, FILES_DIR, FileKind, FileRef, Store, is_temporary};
use crate::table::Table;
use crate::table::branch::{BranchList, for_each_kept};
use crate::table::draft::Draft;
use crate::table::manifest::versions::VERSIONS_DIR;
use crate::table::manifest::{
    Attachment, Cleanup, JOBS_DIR, Receipt, Retention, Root, clock, micros_since_epoch, requests, versions,
};
use crate::table::version::Snapshot;

/// No write of a temporary file pauses for this long.
const TEMPORARY_FILE_AGE: Duration = Duration::from_secs(3600);

/// Every later root repeats what a cleanup puts inline, so only short lists go there.
const INLINE_BYTES: usize = 256;
/// How many files a cleanup of a full disk names in its root.
pub(super) const FRUGAL_FILES: usize = 64;

/// What a cleanup removes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleaned {
    /// How many versions expire.
    pub versions: u64,
    /// How many files are deleted.
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
}

impl Table {
    /// Expires the untagged versions that were superseded more than `older_than` ago, and deletes the
    /// files of that age that no other version needs. Only this branch's versions expire. If files go, each other
    /// branch gains a version that tells its writers so.
    ///
    /// Readers of an expired version, and writes that began longer ago than `older_than`, may fail.
    /// Files that pilum did not write are left alone.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// let cleaned = table.cleanup(std::time::Duration::from_secs(7 * 24 * 3600))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Io`](crate::Error::Io) if a file cannot be deleted. The next cleanup then finishes the job.
    pub fn cleanup(&mut self, older_than: Duration) -> Result<Cleaned> {
        self.refuse_in_transaction("clean up")?;
        self.on_history(|table| table.sweep_in_rounds(older_than))
    }

    /// One round, unless the disk is too full for its lists.
    fn sweep_in_rounds(&mut self, older_than: Duration) -> Result<Cleaned> {
        let mut total = Cleaned::default();
        let mut is_frugal = false;
        loop {
            match self.sweep(Sweep::new(older_than, is_frugal)) {
                Ok(Cleaned { versions, files, bytes }) => {
                    total = Cleaned {
                        versions: total.versions + versions,
                        files: total.files + files,
                        bytes: total.bytes + bytes,
                    };
                    if !is_frugal || files < FRUGAL_FILES as u64 {
                        return Ok(total);
                    }
                    is_frugal = false;
                }
                Err(error) if !is_full(&error) => return Err(error),
                Err(_) if !is_frugal => {
                    tracing::info!(
                        table = self.location(),
                        "the disk is full, so the largest files go first"
                    );
                    self.release_reserves();
                    is_frugal = true;
                }
                Err(error) => total.versions += self.free_a_root(older_than)?.ok_or(error)?,
            }
        }
    }

    /// Gives up the space that each branch's bookmark holds.
    fn release_reserves(&self) {
        let store = &self.snapshot.store;
        let list = BranchList::of(store, self.snapshot.root().family()).unwrap_or_default();
        for label in [None].into_iter().chain(list.live().map(Some)) {
            store.on_branch(label).bookmark().inspect(|bookmark| bookmark.release());
        }
    }

    /// The last resort where not even a root can be written: deletes the oldest one that is due, before its expiry is
    /// committed. Nobody has the room to tag it meanwhile. Returns how many versions that expires.
    fn free_a_root(&self, older_than: Duration) -> Result<Option<u64>> {
        let mut sweep = Sweep::new(older_than, false);
        let latest = self.snapshot.latest_of_table()?;
        sweep.plan(&latest, &self.control)?;
        let Some(&oldest) = sweep.freed.first() else { return Ok(None) };
        latest.store.storage().delete(&versions::path(oldest))?;
        Ok(Some(sweep.expiring.iter().filter(|receipt| receipt.version == oldest).count() as u64))
    }

    fn sweep(&mut self, sweep: Sweep) -> Result<Cleaned> {
        let shared = Arc::new(Mutex::new(sweep));
        let sweep = shared.clone();
        self.commit("cleanup", |_| Ok(move |draft: &mut Draft| locked(&sweep).announce(draft)))?;
        let mut sweep = locked(&shared);
        let store = self.snapshot.store.clone();
        // A branch that is listed only after this finds the versions expired.
        let is_alone = sweep.is_alone()
            && (sweep.to_delete.is_empty()
                || sweep.branches.as_ref().map(|list| list.number)
                    == Some(BranchList::newest_number(&store)?));
        if !is_alone {
            sweep.to_delete = self.condemn_shared_files(sweep.limits)?;
        }
        sweep.carry_out(&self.snapshot, &self.control)?;
        Ok(sweep.summary())
    }

    /// What [`cleanup`](Self::cleanup) would remove now. Changes nothing.
    pub fn cleanup_dry_run(&self, older_than: Duration) -> Result<Cleaned> {
        let mut sweep = Sweep::new(older_than, false);
        sweep.plan(&self.snapshot.latest_of_table()?, &self.control)?;
        if !sweep.is_alone() {
            sweep.to_delete = self.unneeded_shared_files(&sweep.retention, sweep.limits)?;
        }
        Ok(sweep.summary())
    }
}

/// The `ids` of the files that a cleanup deletes, as its root names them.
pub(super) fn listed_ids(draft: &Draft, ids: BTreeSet<FileId>, is_frugal: bool) -> Result<Attachment> {
    let bytes = ids.iter().flat_map(|id| id.0.to_le_bytes()).collect();
    Attachment::write(
        &draft.store,
        FileKind::Manifest,
        bytes,
        if is_frugal { usize::MAX } else { INLINE_BYTES },
    )
}

/// Replaces the root of an earlier version by a tombstone, which keeps its name taken.
pub(super) fn write_tombstone(snapshot: &Arc<Snapshot>, version: u64) -> Result<()> {
    let root = match versions::read_root(&snapshot.store, version) {
        Ok(root) if root.table == snapshot.root().table => root,
        Ok(_) | Err(Error::Corrupt(_) | Error::NotFound(_)) => {
            // Fails if another table has taken this one's place.
            snapshot.latest_of_table()?;
            // It was made no earlier than the version before it, and may have been the latest from then on.
            let time = versions::read_root(&snapshot.store, version - 1).map_or(0, |before| before.time);
            Root::bare(snapshot.root().table, snapshot.root().table, version, time + 1)
        }
        Err(error) => return Err(error),
    };
    snapshot.store.storage().replace(&versions::path(version), &root.tombstone().to_bytes())
}

fn is_full(error: &Error) -> bool {
    matches!(error.io_kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// How much one round of a cleanup takes.
#[derive(Clone, Copy, Default)]
pub(super) struct SweepLimits {
    /// `None` takes everything, whatever the clocks say.
    cutoff: Option<SystemTime>,
    /// Whether there is room for no more than a root.
    pub is_frugal: bool,
}

impl SweepLimits {
    pub fn is_old(&self, time: SystemTime) -> bool {
        self.cutoff.is_none_or(|cutoff| time <= cutoff)
    }
}

#[derive(Default)]
struct Sweep {
    limits: SweepLimits,
    /// The table's other branches, as of before the files were listed.
    branches: Option<BranchList>,
    retention: Retention,
    /// The versions that expire now.
    expiring: Vec<Receipt>,
    /// The expired names to free, ascending, and those to keep taken by tombstones.
    freed: Vec<u64>,
    tombstoned: Vec<u64>,
    /// The files to delete.
    to_delete: Vec<(FileId, Entry)>,
    /// The newest version that the plan has seen, and the newest cleanup as of then.
    planned_at: Option<(u64, u64)>,
}

impl Sweep {
    fn new(older_than: Duration, is_frugal: bool) -> Self {
        let cutoff = SystemTime::now().checked_sub(older_than).unwrap_or(SystemTime::UNIX_EPOCH);
        Self {
            limits: SweepLimits { cutoff: Some(cutoff).filter(|_| !older_than.is_zero()), is_frugal },
            ..Self::default()
        }
    }

    /// Whether the plan was made for a table with no other branch.
    fn is_alone(&self) -> bool {
        self.branches.as_ref().is_some_and(|list| list.branches.is_empty())
    }

    fn summary(&self) -> Cleaned {
        let bytes = self.to_delete.iter().map(|(_, entry)| entry.len).sum();
        Cleaned { versions: self.expiring.len() as u64, files: self.to_delete.len() as u64, bytes }
    }

    /// The step: plans on the draft's base, and records the plan in the draft.
    fn announce(&mut self, draft: &mut Draft) -> Result<()> {
        self.plan(&draft.base, &draft.control)?;
        if self.summary() == Cleaned::default() && self.freed.is_empty() {
            return Ok(());
        }
        let to_delete = match self.is_alone() {
            true => {
                listed_ids(draft, self.to_delete.iter().map(|(id, _)| *id).collect(), self.limits.is_frugal)?
            }
            false => draft.root.cleanup.as_ref().map(|cleanup| cleanup.to_delete.clone()).unwrap_or_default(),
        };
        let mut receipts = draft.root.cleanup.as_ref().and_then(|cleanup| cleanup.receipts.clone());
        if !self.limits.is_frugal && !self.expiring.is_empty() {
            let mut known = draft.base.receipts(&draft.control)?;
            known.add(self.expiring.iter().cloned());
            receipts = Some(Attachment::write(
                &draft.store,
                FileKind::Manifest,
                known.encode_to_vec(),
                INLINE_BYTES,
            )?);
        }
        draft.is_frugal = self.limits.is_frugal;
        draft.root.cleanup = Some(Cleanup { version: draft.root.version, to_delete, receipts });
        draft.edits.extend([self.retention.entry()]);
        Ok(())
    }

    /// Decides what goes. After a lost race it only spares what the winners turn out to need.
    fn plan(&mut self, latest: &Arc<Snapshot>, control: &Control) -> Result<()> {
        let cleaned_at = latest.root().cleaned_at();
        let tagged: BTreeSet<_> = latest.manifest.tags()?.into_values().collect();
        let before = latest.manifest.retention()?;
        let still_spared = |&version: &u64| self.retention.keeps(version) || !before.keeps(version);
        let seen = match self.planned_at.take() {
            Some((seen, then)) if then == cleaned_at && tagged.iter().all(still_spared) => seen,
            _ => {
                self.choose_versions(latest, &before, &tagged)?;
                self.branches = Some(BranchList::of(&latest.store, latest.root().family())?);
                self.to_delete.clear();
                if !self.is_alone() {
                    return Ok(());
                }
                self.list_files(latest, control)?;
                0
            }
        };
        let mut needed: HashSet<_> = latest.cleanup_files().map(FileRef::id).collect();
        let note = |version: &Arc<Snapshot>| {
            needed.extend(version.file_refs().map(FileRef::id));
            Ok(())
        };
        if !for_each_kept(latest, &self.retention, seen, control, note)? {
            // Another cleanup has superseded `latest`, so the step is made again.
            return Err(versions::expired(&latest.store, latest.version));
        }
        self.to_delete.retain(|(id, _)| !needed.contains(id));
        if seen == 0 {
            let owners =
                requests::each(&latest.store, &self.to_delete, |(_, entry)| own_file(&latest.store, entry))?;
            let mut owners = owners.into_iter();
            self.to_delete.retain(|_| owners.next().flatten().is_some());
        }
        if self.limits.is_frugal {
            sort::sort_by_key(&mut self.to_delete, |(_, entry)| Reverse(entry.len));
            self.to_delete.truncate(FRUGAL_FILES);
        }
        self.planned_at = Some((latest.version, cleaned_at));
        Ok(())
    }

    fn choose_versions(
        &mut self,
        latest: &Snapshot,
        before: &Retention,
        tagged: &BTreeSet<u64>,
    ) -> Result<()> {
        let store = &latest.store;
        let mut listed = versions::list(store)?;
        listed.retain(|&(version, _)| version <= latest.version);
        let kept: Vec<_> =
            listed.iter().map(|&(version, _)| version).filter(|&version| before.keeps(version)).collect();
        let read = |&version: &u64| match versions::read_root(store, version) {
            Ok(root) => Ok((!root.expired).then(|| (root.time, Receipt::from(root)))),
            // If it is to stay, reading it for its files fails.
            Err(Error::Corrupt(_) | Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        };
        let (times, mut receipts): (Vec<_>, Vec<_>) =
            requests::each(store, &kept, read)?.into_iter().flatten().unzip();
        // The version that was the latest at the cut-off stays, as it was superseded after it.
        let existing = match self.limits.cutoff {
            Some(cutoff) => clock::surely_existing_at(&times, micros_since_epoch(cutoff)),
            None => times.len(),
        };
        let expired_below =
            receipts[..existing].last().map_or(0, |last| last.version).max(before.expired_below);
        let spared =
            tagged.range(..expired_below).copied().filter(|&version| before.keeps(version)).collect();
        self.retention = Retention { expired_below, spared };
        receipts.retain(|receipt| !self.retention.keeps(receipt.version));
        self.expiring = receipts;

        let mut guards: BTreeSet<_> = self.retention.guards().collect();
        let is_freed = |version: &u64| !self.retention.keeps(*version) && !guards.contains(version);
        self.freed = listed.iter().map(|&(version, _)| version).filter(is_freed).collect();
        for (version, _) in listed.iter().filter(|(_, len)| *len == Root::TOMBSTONE_LEN) {
            guards.remove(version);
        }
        self.tombstoned = guards.into_iter().collect();
        Ok(())
    }

    /// Lists the files that may go.
    fn list_files(&mut self, latest: &Snapshot, control: &Control) -> Result<()> {
        // Files that an earlier cleanup has yet to delete stay listed, so that writers need ask only this one.
        let left_to_delete = latest.files_to_delete(control)?;
        // A branch may have saved a file that was listed, and merged it back.
        let are_unneeded = self.branches.as_ref().is_some_and(|list| list.number == 0);
        for entry in latest.store.storage().list(FILES_DIR, usize::MAX)? {
            let Some((id, _)) = Store::id_in_name(&entry.name) else { continue };
            if self.limits.is_frugal && are_unneeded && left_to_delete.contains(&id) {
                latest.store.storage().delete(&format!("{FILES_DIR}/{}", entry.name))?;
            } else if self.limits.is_old(entry.modified) || left_to_delete.contains(&id) {
                self.to_delete.push((id, entry));
            }
        }
        Ok(())
    }

    fn carry_out(&self, latest: &Arc<Snapshot>, control: &Control) -> Result<()> {
        let store = &latest.store;
        let storage = latest.store.storage();
        let mut paths: Vec<_> =
            self.to_delete.iter().map(|(_, entry)| format!("{FILES_DIR}/{}", entry.name)).collect();
        let is_abandoned = |entry: &Entry| {
            is_temporary(&entry.name) && entry.modified.elapsed().is_ok_and(|age| age > TEMPORARY_FILE_AGE)
        };
        let table = store.table_storage();
        table
            .list("", usize::MAX)?
            .into_iter()
            .filter(is_abandoned)
            .try_for_each(|entry| table.delete(&entry.name))?;
        let notes = storage.list(JOBS_DIR, usize::MAX)?.into_iter();
        let notes = notes.filter(|entry| is_job_note(&entry.name) && self.limits.is_old(entry.modified));
        paths.extend(notes.map(|entry| format!("{JOBS_DIR}/{}", entry.name)));
        // Freeing a file waits for a local disk too, so these run side by side on any storage.
        let batches = paths.chunks(storage.batch_size().max(1));
        store
            .context()
            .for_waiting()
            .map(batches, |batch| control.check().and_then(|()| storage.delete_batch(batch)))?;
        store.sync_files()?;

        let write_tombstones =
            || requests::each(store, &self.tombstoned, |&version| write_tombstone(latest, version)).map(drop);
        // With no room for its tombstone, the expired root itself keeps the name taken.
        let is_buried = || {
            write_tombstones()
                .map(|()| true)
                .or_else(|error| if is_full(&error) { Ok(false) } else { Err(error) })
        };
        let were_buried = is_buried()?;
        // On a file system these go in order, which a bookmark relies on.
        let freed: Vec<_> = self.freed.iter().map(|&version| versions::path(version)).collect();
        requests::delete(store, &freed, control)?;
        if !were_buried {
            is_buried()?;
        }
        if !self.freed.is_empty() || !self.tombstoned.is_empty() {
            storage.sync_dir(VERSIONS_DIR)?;
            if store.bookmark().is_some() {
                latest.bookmark_if_newest()?;
            }
        }
        Ok(())
    }
}
