//! Backups: a copy of a live table with its history, which later calls bring up to date.
//!
//! Files go first, then roots, each after those that it descends from, and then the list of branches. So one that is cut
//! short is absent, or has each branch as it once was.

mod target;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::target::is_backup_note;
use self::target::{BackupNote, TargetState};
use super::ownership::own_file;
use crate::base::{Control, Error, Result};
use crate::io::{BRANCHES_DIR, BranchLabel, FILES_DIR, FileRef, Store};
use crate::table::Table;
use crate::table::branch::{BranchHeads, BranchList, delete_versions, unless_gone};
use crate::table::manifest::versions::VERSIONS_DIR;
use crate::table::manifest::{Retention, Root, Uuid, requests, versions};
use crate::table::open::TableOptions;
use crate::table::version::Snapshot;

/// A cleanup that takes what is being copied makes the backup start over, keeping its files.
const MAX_ATTEMPTS: u32 = 50;
/// Files up to this size are copied side by side.
const SMALL_BYTES: u64 = 4 << 20;
/// The roots of this many of the newest versions are held, so that a cleanup cannot take them meanwhile.
const HELD_ROOTS: u64 = 1024;

/// What a backup copied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackedUp {
    /// The latest version of the main branch that the backup now has.
    pub version: u64,
    /// How many versions were new to it.
    pub versions: u64,
    /// How many files were copied, besides the versions' roots.
    pub files: u64,
    /// The size of those files and roots.
    pub bytes: u64,
}

impl Table {
    /// Copies every kept version, with the tags and all branches, to a place that is then a table too. Writers can carry
    /// on meanwhile.
    ///
    /// Each file is checked as it is read, and read back once it is written. A later call copies only what is new or
    /// was cut short, and deletes what the table's cleanups have deleted.
    ///
    /// # Errors
    ///
    /// [`AlreadyExists`](Error::AlreadyExists) if another table is there, [`Conflict`](Error::Conflict) if the backup
    /// has versions that this table never had, and [`Corrupt`](Error::Corrupt) if a file to copy is damaged.
    pub fn backup(&self, destination: impl Into<TableOptions>) -> Result<BackedUp> {
        self.refuse_in_transaction("back up the table")?;
        let target = destination.into().blank()?.snapshot.store.on_branch(None).unexplained();
        let (ours, theirs) = (self.snapshot.store.table_storage(), target.storage());
        let is_named = ours.is_remote() || ours.local_folder().is_some();
        if Arc::ptr_eq(ours, theirs) || is_named && ours.location() == theirs.location() {
            return Err(Error::invalid("a table cannot be its own backup").at_path(ours.location()));
        }
        let mut backup =
            BackupJob { target, checked: HashSet::new(), done: BackedUp::default(), control: &self.control };
        for _ in 0..MAX_ATTEMPTS {
            let Some(found) = TargetState::read(&backup.target)? else { continue };
            let table = BranchHeads::load(&self.snapshot)?;
            if !is_consistent(&table)? {
                continue;
            }
            match backup.run(&table, &found) {
                Err(Error::NotFound(_) | Error::Corrupt(_)) if was_overtaken(&table)? => {}
                outcome => {
                    return outcome.map(|()| BackedUp { version: table.heads[0].version, ..backup.done });
                }
            }
        }
        Err(self
            .snapshot
            .conflict(format!("cleanups, merges or other backups overtook the backup {MAX_ATTEMPTS} times")))
    }
}

/// Whether the branches, which were read one by one, are all there, and none has merged what another has yet to do.
fn is_consistent(table: &BranchHeads) -> Result<bool> {
    for head in &table.heads {
        for (branch, ancestor) in head.manifest.ancestors()? {
            if let Some(other) = table.get(branch).filter(|other| other.version < ancestor.version)
                && other.latest()?.is_none_or(|now| now.version > other.version)
            {
                return Ok(false);
            }
        }
    }
    Ok(table.list.live().all(|label| table.get(label.id).is_some()))
}

/// Whether a branch has since been cleaned up or dropped.
fn was_overtaken(table: &BranchHeads) -> Result<bool> {
    let now = BranchHeads::load(&table.heads[0])?;
    let cleaned_at = |head: &Arc<Snapshot>| head.root().cleaned_at();
    Ok(table
        .heads
        .iter()
        .any(|head| now.get(head.store.branch_id()).map(cleaned_at) != Some(cleaned_at(head))))
}

/// What it takes to bring one branch of the backup up to date.
struct BranchCopy<'a> {
    head: &'a Arc<Snapshot>,
    target: Store,
    retention: Retention,
    /// The size of each root that the backup has.
    present: BTreeMap<u64, u64>,
    lacking: Vec<LackingRoot>,
    tombstones: Vec<Root>,
}

struct LackingRoot {
    generation: u64,
    version: u64,
    commit: Uuid,
    held: Option<Bytes>,
}

struct BackupJob<'a> {
    target: Store,
    /// The files that this call or an earlier one has found whole in the target.
    checked: HashSet<FileRef>,
    done: BackedUp,
    control: &'a Control,
}

impl BackupJob<'_> {
    /// Brings the target, which was `found` so, up to `table`.
    fn run(&mut self, table: &BranchHeads, found: &TargetState) -> Result<()> {
        found.check_descent(&self.target, table)?;
        let mut needed = HashSet::new();
        let branches =
            table.heads.iter().map(|head| self.plan(head, &mut needed)).collect::<Result<Vec<_>>>()?;
        for shared in table.bases()? {
            needed.extend(shared.base.files(&shared.loaded));
            if self.checked.contains(&shared.base.ancestor.copy) {
                self.checked.extend(shared.base.files(&shared.loaded));
            }
        }
        let mut dropped = Vec::new();
        for &id in found.noted.branches.iter().filter(|&&id| id != 0 && !table.list.is_live(id)) {
            let branch = self.target.on_branch(Some(&BranchLabel::nameless(id)));
            dropped.extend((!versions::list(&branch)?.is_empty()).then_some(branch));
        }
        let mut roots: Vec<_> = branches
            .iter()
            .flat_map(|branch| branch.lacking.iter().map(move |root| (branch, root)))
            .collect();
        roots.sort_by_key(|(_, root)| (root.generation, root.version));
        let has_new_list = table.list.number > found.list.number;
        let note = BackupNote {
            commits: found
                .newest
                .values()
                .map(|root| root.commit)
                .chain(roots.iter().map(|(_, root)| root.commit))
                .collect(),
            branches: table
                .list
                .live()
                .map(|label| label.id)
                .chain(dropped.iter().map(Store::branch_id))
                .collect(),
        };
        let note = (has_new_list || !roots.is_empty()).then(|| note.write(&self.target)).transpose()?;

        let source = &table.heads[0].store;
        self.copy_files(source, &needed)?;
        for (branch, root) in roots {
            self.control.check()?;
            let stored = || stored_root(branch.head, root.version).map(|(_, bytes)| bytes);
            let bytes = root.held.clone().map_or_else(stored, Ok)?;
            if bytes.len() as u64 == Root::TOMBSTONE_LEN {
                return Err(versions::expired(&branch.head.store, root.version));
            }
            self.copy_new(&branch.target, &versions::path(root.version), &bytes)?;
            self.done.versions += 1;
        }
        branches.iter().try_for_each(BranchCopy::expire)?;
        if has_new_list {
            self.copy_new(
                &self.target.clone(),
                &BranchList::path(table.list.number),
                &table.list.to_bytes(),
            )?;
            table.list.delete_old_copies(&self.target)?;
        }
        if table.list.number > 0 {
            self.target.storage().sync_dir(BRANCHES_DIR)?;
        }
        dropped.iter().try_for_each(|branch| delete_versions(branch, u64::MAX))?;
        self.delete_files(source, &needed, |name| {
            found.note_names.contains(name) || note.as_ref() == Some(name)
        })?;
        if note.is_some() {
            found.note_names.iter().try_for_each(|name| self.target.storage().delete(name))?;
        }
        Ok(())
    }

    /// Reads the kept versions of one branch, and adds their files to `needed`.
    fn plan<'a>(&mut self, head: &'a Arc<Snapshot>, needed: &mut HashSet<FileRef>) -> Result<BranchCopy<'a>> {
        let target = self.target.on_branch(head.store.branch());
        let present: BTreeMap<_, _> = versions::list(&target)?.into_iter().collect();
        let retention = head.manifest.retention()?;
        needed.extend(head.cleanup_files());
        let mut lacking = Vec::new();
        let mut tombstones = Vec::new();
        let mut snapshot = head.clone();
        for version in retention.kept(head.version) {
            self.control.check()?;
            let (root, bytes) = stored_root(head, version)?;
            if root.expired {
                head.latest_of_table()?.check_kept(version)?;
                tombstones.push(root);
                continue;
            }
            snapshot = snapshot.at_root(root)?;
            needed.extend(snapshot.file_refs());
            if present.contains_key(&version) {
                self.checked.extend(snapshot.file_refs());
                self.checked.extend(snapshot.manifest.ancestors()?.values().map(|ancestor| ancestor.copy));
            } else {
                let Root { generation, commit, .. } = *snapshot.root();
                let held = (head.version - version < HELD_ROOTS).then_some(bytes);
                lacking.push(LackingRoot { generation, version, commit, held });
            }
        }
        for version in retention.guards() {
            tombstones.push(stored_root(head, version)?.0.tombstone());
        }
        Ok(BranchCopy { head, target, retention, present, lacking, tombstones })
    }

    fn copy_files(&mut self, source: &Store, needed: &HashSet<FileRef>) -> Result<()> {
        let (target, control) = (&self.target, self.control);
        let listed = target.storage().list(FILES_DIR, usize::MAX)?;
        let lens: HashMap<_, _> = listed.into_iter().map(|entry| (entry.name, entry.len)).collect();
        let is_there = |file: &FileRef| lens.get(&file.name()) == Some(&file.len);
        let lacking = needed.iter().filter(|file| !(self.checked.contains(*file) && is_there(file)));
        let (small, large): (Vec<FileRef>, Vec<FileRef>) = lacking.partition(|file| file.len <= SMALL_BYTES);
        let copy = |file: &FileRef| {
            if is_there(file) && target.verify(file, control).is_ok() {
                return Ok(false);
            }
            target.copy_from(source, file, control)?;
            target.verify(file, control).map(|()| true)
        };
        let total = (small.len() + large.len()) as u64;
        let mut done = 0;
        for group in large.chunks(1).chain(small.chunks(32)) {
            for (file, is_copied) in group.iter().zip(requests::each(target, group, copy)?) {
                self.checked.insert(*file);
                self.done.files += u64::from(is_copied);
                self.done.bytes += if is_copied { file.len } else { 0 };
            }
            done += group.len() as u64;
            control.progress("copying files", done, total);
        }
        target.sync_files()
    }

    /// Creates a root or a list of branches in `target`, and reads it back.
    fn copy_new(&mut self, target: &Store, path: &str, bytes: &[u8]) -> Result<()> {
        let storage = target.storage();
        match storage.put_if_absent(path, bytes) {
            // Another backup may be running.
            Ok(()) | Err(Error::AlreadyExists(_)) => {}
            Err(error) => return Err(error),
        }
        // One that is further on may have expired it already.
        if unless_gone(storage.read(path))?
            .is_some_and(|found| found != bytes && found.len() as u64 != Root::TOMBSTONE_LEN)
        {
            return Err(
                Error::conflict("the backup's copy differs from the table's").at_path(target.describe(path))
            );
        }
        self.done.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Deletes only what the table has deleted, and nothing if a note that it does not know shows that another backup
    /// has begun meanwhile. That one may need any file.
    fn delete_files(
        &self,
        source: &Store,
        needed: &HashSet<FileRef>,
        is_known: impl Fn(&String) -> bool,
    ) -> Result<()> {
        let target = &self.target;
        let mut unneeded = target.storage().list(FILES_DIR, usize::MAX)?;
        let needed: HashSet<_> = needed.iter().map(FileRef::name).collect();
        unneeded.retain(|entry| !needed.contains(&entry.name));
        let gone = requests::each(target, &unneeded, |entry| {
            let path = format!("{FILES_DIR}/{}", entry.name);
            Ok((!source.storage().exists(&path)? && own_file(target, entry)?.is_some()).then_some(path))
        })?;
        let gone: Vec<_> = gone.into_iter().flatten().collect();
        if !gone.is_empty() && BackupNote::names(target)?.iter().all(is_known) {
            requests::delete(target, &gone, &Control::default())?;
        }
        target.sync_files()
    }
}

impl BranchCopy<'_> {
    /// Puts the tombstones in place, and deletes the roots that have expired.
    fn expire(&self) -> Result<()> {
        let storage = self.target.storage();
        for root in self
            .tombstones
            .iter()
            .filter(|root| self.present.get(&root.version) != Some(&Root::TOMBSTONE_LEN))
        {
            storage.replace(&versions::path(root.version), &root.to_bytes())?;
        }
        let guards: HashSet<_> = self.retention.guards().collect();
        let is_freed = |version: &&u64| !self.retention.keeps(**version) && !guards.contains(version);
        let freed: Vec<_> =
            self.present.keys().filter(is_freed).map(|&version| versions::path(version)).collect();
        requests::delete(&self.target, &freed, &Control::default())?;
        storage.sync_dir(VERSIONS_DIR)
    }
}

/// The root of a version that `latest` keeps or guards, and its bytes.
fn stored_root(latest: &Arc<Snapshot>, version: u64) -> Result<(Root, Bytes)> {
    let storage = latest.store.storage();
    let path = versions::path(version);
    let bytes = match storage.read(&path) {
        Err(Error::NotFound(_)) => return Err(versions::missing(&latest.store, version)),
        read => read?,
    };
    let root = Root::from_bytes(bytes.clone(), version)
        .map_err(|error| error.at_path(latest.store.describe(&path)))?;
    if root.table == latest.root().table { Ok((root, bytes)) } else { Err(latest.made_again()) }
}
