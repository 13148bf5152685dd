//! Expires old versions and deletes the files that no kept version needs.
//!
//! A cleanup first commits a version that names what expires and which files go. Any writer that
//! commits later sees it, so none can publish a doomed file or revive an expired version. Only then are
//! roots replaced by tombstones, and files deleted. If it is interrupted, the next one finishes the job.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use prost::Message;

use crate::base::{Control, Error, FileId, Result, locked};
use crate::io::{Entry, FILES_DIR, FileKind, FileRef};
use crate::table::attachment::Attachment;
use crate::table::change::JOBS_DIR;
use crate::table::manifest::versions::{self, VERSIONS_DIR};
use crate::table::manifest::{Cleanup, Kind, Retention, Root, micros_since_epoch};
use crate::table::{Draft, Snapshot, Table, requests};

/// No write of a temporary file takes this long.
const TEMPORARY_FILE_AGE: Duration = Duration::from_secs(3600);

/// Every later root repeats an inline list of doomed files, so only a short one goes there.
const INLINE_DOOMED_BYTES: usize = 128;

/// How many tombstones share their syncs on a local disk. Each holds a file open meanwhile.
const BURIED_TOGETHER: usize = 4;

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
    /// files of that age that no other version needs.
    ///
    /// Readers of an expired version, and writes that began longer ago than `older_than`, may fail.
    pub fn cleanup(&mut self, older_than: Duration) -> Result<Cleaned> {
        self.refuse_in_transaction("clean up")?;
        let shared = Arc::new(Mutex::new(Sweep::new(older_than)));
        let sweep = shared.clone();
        self.commit("cleanup", |_| Ok(move |draft: &mut Draft| locked(&sweep).announce(draft)))?;
        let sweep = locked(&shared);
        sweep.carry_out(&self.snapshot, &self.control)?;
        Ok(sweep.summary())
    }

    /// What [`cleanup`](Self::cleanup) would remove now. Changes nothing.
    pub fn cleanup_dry_run(&self, older_than: Duration) -> Result<Cleaned> {
        let mut sweep = Sweep::new(older_than);
        sweep.plan(&self.snapshot.latest_of_table()?, &self.control)?;
        Ok(sweep.summary())
    }
}

impl Snapshot {
    /// The files that the newest cleanup deletes.
    pub(in crate::table) fn doomed_files(&self, control: &Control) -> Result<HashSet<FileId>> {
        let Some(cleanup) = &self.root().cleanup else { return Ok(HashSet::new()) };
        let ids = cleanup.doomed.read(&self.store, control)?;
        Ok(ids.as_chunks().0.iter().map(|&id| FileId(u128::from_le_bytes(id))).collect())
    }

    /// The file that lists them, if it takes one. Only the latest version needs it.
    pub(in crate::table) fn cleanup_file(&self) -> Option<&FileRef> {
        self.root().cleanup.as_ref()?.doomed.file.as_ref()
    }
}

#[derive(Default)]
struct Sweep {
    /// `None` takes everything, whatever the clocks say.
    cutoff: Option<SystemTime>,
    retention: Retention,
    /// The versions whose roots are to become tombstones.
    expiring: Vec<u64>,
    /// The files to delete.
    doomed: Vec<(FileId, Entry)>,
    /// The newest version that the plan has seen, and the newest cleanup as of then.
    planned_at: Option<(u64, u64)>,
}

impl Sweep {
    fn new(older_than: Duration) -> Self {
        let cutoff = SystemTime::now().checked_sub(older_than).unwrap_or(SystemTime::UNIX_EPOCH);
        Self { cutoff: Some(cutoff).filter(|_| !older_than.is_zero()), ..Self::default() }
    }

    fn is_old(&self, time: SystemTime) -> bool {
        self.cutoff.is_none_or(|cutoff| time <= cutoff)
    }

    fn summary(&self) -> Cleaned {
        let bytes = self.doomed.iter().map(|(_, entry)| entry.len).sum();
        Cleaned { versions: self.expiring.len() as u64, files: self.doomed.len() as u64, bytes }
    }

    /// The step: plans on the draft's base, and records the plan in the draft.
    fn announce(&mut self, draft: &mut Draft) -> Result<()> {
        self.plan(&draft.base, &draft.control)?;
        if self.summary() == Cleaned::default() {
            return Ok(());
        }
        let ids: BTreeSet<_> = self.doomed.iter().map(|(id, _)| id).collect();
        let ids = ids.iter().flat_map(|id| id.0.to_le_bytes()).collect();
        let doomed = Attachment::write(&draft.store, FileKind::Manifest, ids, INLINE_DOOMED_BYTES)?;
        draft.root.cleanup = Some(Cleanup { version: draft.root.version, doomed });
        draft.edits.insert(Kind::Retention.key(&[]), Some(self.retention.encode_to_vec().into()));
        Ok(())
    }

    /// Decides what goes. After a lost race it only spares what the winners turn out to need.
    fn plan(&mut self, latest: &Arc<Snapshot>, control: &Control) -> Result<()> {
        let cleaned_at = latest.root().cleaned_at();
        let tagged: BTreeSet<_> = latest.manifest.tags()?.into_values().collect();
        let kept: Vec<_> = match self.planned_at.take() {
            Some((seen, then))
                if then == cleaned_at && tagged.iter().all(|&version| self.retention.keeps(version)) =>
            {
                (seen + 1..=latest.version).collect()
            }
            _ => self.start(latest, &tagged, control)?,
        };
        let mut needed = HashSet::new();
        let mut snapshot = latest.clone();
        for (done, &version) in (1..).zip(&kept) {
            control.check()?;
            snapshot = snapshot.at_version(version)?;
            needed.extend(snapshot.file_refs().map(FileRef::id));
            control.progress("reading versions", done, kept.len() as u64);
        }
        needed.extend(latest.cleanup_file().map(FileRef::id));
        self.doomed.retain(|(id, _)| !needed.contains(id));
        self.planned_at = Some((latest.version, cleaned_at));
        Ok(())
    }

    /// Chooses the versions that expire and lists the files that may go. Returns the kept versions.
    fn start(&mut self, latest: &Snapshot, tagged: &BTreeSet<u64>, control: &Control) -> Result<Vec<u64>> {
        let (store, before) = (&latest.store, latest.manifest.retention()?);
        // The version that was the latest at the cut-off stays, as it was superseded after it.
        let is_old = |version| match self.cutoff {
            Some(cutoff) => Ok(versions::read_root(store, version)?.time <= micros_since_epoch(cutoff)),
            None => Ok(true),
        };
        let expired_below = versions::last_where(before.expired_below, latest.version + 1, is_old)?;
        let spared =
            tagged.range(..expired_below).copied().filter(|&version| before.keeps(version)).collect();
        self.retention = Retention { expired_below, spared };

        let listed = versions::list(store)?.into_iter();
        let roots = listed.filter(|&(version, len)| version <= latest.version && len != Root::TOMBSTONE_LEN);
        // A tombstone that names staged rows is as large as a root.
        let is_live = |&(version, _): &(u64, u64)| match versions::read_root(store, version) {
            Ok(root) => Ok((!root.expired).then_some(version)),
            Err(Error::Corrupt(_)) if !self.retention.keeps(version) => Ok(Some(version)),
            Err(error) => Err(error),
        };
        let live = requests::each(store, &roots.collect::<Vec<_>>(), is_live)?.into_iter().flatten();
        let (kept, expiring) = live.partition(|&version| self.retention.keeps(version));
        self.expiring = expiring;

        // Files that an earlier cleanup has yet to delete stay doomed, so that writers need ask only this one.
        let still_doomed = latest.doomed_files(control)?;
        let files = store.storage().list(FILES_DIR, usize::MAX)?.into_iter();
        let ours = files.filter_map(|entry| Some((file_id(&entry.name)?, entry)));
        self.doomed =
            ours.filter(|(id, entry)| self.is_old(entry.modified) || still_doomed.contains(id)).collect();
        Ok(kept)
    }

    fn carry_out(&self, latest: &Snapshot, control: &Control) -> Result<()> {
        let (store, storage) = (&latest.store, latest.store.storage());
        // Freeing a file waits for a local disk too, so these run side by side on any storage.
        let context = store.context().for_waiting();
        let groups = self.expiring.chunks(if storage.is_remote() { 1 } else { BURIED_TOGETHER });
        context.map(groups, |versions| control.check().and_then(|()| latest.bury(versions)))?;
        let mut paths: Vec<_> =
            self.doomed.iter().map(|(_, entry)| format!("{FILES_DIR}/{}", entry.name)).collect();
        for dir in ["", VERSIONS_DIR, JOBS_DIR] {
            let is_leftover = |entry: &Entry| match entry.name.strip_suffix("tmp").and_then(file_id) {
                Some(_) => entry.modified.elapsed().is_ok_and(|age| age > TEMPORARY_FILE_AGE),
                None => dir == JOBS_DIR && self.is_old(entry.modified),
            };
            let leftovers = storage.list(dir, usize::MAX)?.into_iter().filter(is_leftover);
            paths.extend(
                leftovers.map(|entry| format!("{dir}/{}", entry.name).trim_start_matches('/').to_owned()),
            );
        }
        context.map(&paths, |path| control.check().and_then(|()| storage.delete(path)))?;
        store.sync_files()
    }
}

/// The id in the name of a file that pilum wrote. Files with other names are never deleted.
fn file_id(name: &str) -> Option<FileId> {
    let digits = name.split_once('.').map(|(digits, _)| digits).filter(|digits| digits.len() == 32)?;
    u128::from_str_radix(digits, 16).ok().map(FileId)
}

impl Snapshot {
    /// Replaces the roots of earlier versions by tombstones, which keep their names taken.
    pub(super) fn bury(&self, expired: &[u64]) -> Result<()> {
        let tombstone = |&version: &u64| Ok((versions::path(version), self.tombstone(version)?.to_bytes()));
        self.store.storage().replace_each(&expired.iter().map(tombstone).collect::<Result<Vec<_>>>()?)
    }

    fn tombstone(&self, version: u64) -> Result<Root> {
        let root = match versions::read_root(&self.store, version) {
            Ok(root) if root.table != self.root().table => return Err(self.made_again()),
            Ok(root) => root,
            Err(Error::Corrupt(_) | Error::NotFound(_)) => {
                // Times must still rise with the versions.
                let before =
                    (1..version).rev().find_map(|before| versions::read_root(&self.store, before).ok());
                let time = before.map_or(1, |before| before.time);
                Root::bare(self.root().table, self.root().table, version, time)
            }
            Err(error) => return Err(error),
        };
        Ok(root.tombstone())
    }
}
