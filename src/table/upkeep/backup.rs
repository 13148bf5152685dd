//! Backups: a copy of a live table with its history, which later calls bring up to date.
//!
//! Files go first, and then roots in ascending order. So one that is cut short is absent, or is the table as it once was.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::ownership::own_file;
use crate::base::{Control, Error, Result};
use crate::io::{FILES_DIR, FileRef, Store};
use crate::table::Table;
use crate::table::manifest::versions::VERSIONS_DIR;
use crate::table::manifest::{Newest, Root, Uuid, frame, requests, unframe, versions};
use crate::table::open::TableOptions;
use crate::table::version::Snapshot;

/// Tells the versions that a backup wrote from any that were committed there, once the table has expired its own.
pub(super) const BACKUP_NOTE: &str = ".pilum-backup";
const NOTE_MAGIC: [u8; 8] = *b"\x89PILUMK\n";
/// A cleanup that takes what is being copied makes the backup start over, keeping its files.
const MAX_ATTEMPTS: u32 = 50;
/// Files up to this size are copied side by side.
const SMALL_BYTES: u64 = 4 << 20;
/// The roots of this many of the newest versions are held, so that a cleanup cannot take them meanwhile.
const HELD_ROOTS: u64 = 1024;

#[derive(prost::Message)]
struct BackupNote {
    #[prost(message, repeated, tag = "1")]
    commits: Vec<Uuid>,
}

/// What a backup copied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackedUp {
    /// The latest version that the backup now has.
    pub version: u64,
    /// How many versions were new to it.
    pub versions: u64,
    /// How many files were copied, besides the versions' roots.
    pub files: u64,
    /// The size of those files and roots.
    pub bytes: u64,
}

impl Table {
    /// Copies every kept version, with the tags, to a place that is then a table too. Writers can carry on meanwhile.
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
        let target = destination.into().blank()?.snapshot.store.unexplained();
        let (ours, theirs) = (self.snapshot.store.storage(), target.storage());
        let is_named = ours.is_remote() || ours.local_folder().is_some();
        if Arc::ptr_eq(ours, theirs) || is_named && ours.location() == theirs.location() {
            return Err(Error::invalid("a table cannot be its own backup").at_path(ours.location()));
        }
        let mut backup =
            BackupJob { target, checked: HashSet::new(), done: BackedUp::default(), control: &self.control };
        for _ in 0..MAX_ATTEMPTS {
            // First, so that another backup cannot bring it ahead of the version that is copied.
            let newest = match Newest::find(&backup.target)?.version {
                0 => None,
                version => Some(versions::read_root(&backup.target, version)?),
            };
            let latest = self.snapshot.latest_of_table()?;
            match backup.run(&latest, newest.as_ref()) {
                Err(Error::NotFound(_) | Error::Corrupt(_))
                    if latest.latest_of_table()?.root().cleaned_at() > latest.root().cleaned_at() => {}
                outcome => return outcome.map(|()| BackedUp { version: latest.version, ..backup.done }),
            }
        }
        Err(self.snapshot.conflict(format!("cleanups overtook the backup {MAX_ATTEMPTS} times")))
    }
}

struct BackupJob<'a> {
    target: Store,
    /// The files that this call or an earlier one has found whole in the target.
    checked: HashSet<FileRef>,
    done: BackedUp,
    control: &'a Control,
}

impl BackupJob<'_> {
    /// Brings the target, whose newest root is `newest`, up to `latest`.
    fn run(&mut self, latest: &Arc<Snapshot>, newest: Option<&Root>) -> Result<()> {
        newest.map_or(Ok(()), |newest| self.check_descent(latest, newest))?;
        let present: BTreeMap<_, _> = versions::list(&self.target)?.into_iter().collect();
        let retention = latest.manifest.retention()?;
        let mut needed: HashSet<_> = latest.cleanup_files().copied().collect();
        let mut note = BackupNote { commits: newest.iter().map(|root| root.commit).collect() };
        let mut roots = Vec::new();
        let mut tombstones = Vec::new();
        let mut snapshot = latest.clone();
        for version in retention.kept(latest.version) {
            self.control.check()?;
            let (root, bytes) = stored_root(latest, version)?;
            if root.expired {
                latest.latest_of_table()?.check_kept(version)?;
                tombstones.push(root);
                continue;
            }
            snapshot = snapshot.at_root(root)?;
            needed.extend(snapshot.file_refs());
            if present.contains_key(&version) {
                self.checked.extend(snapshot.file_refs());
            } else {
                note.commits.push(snapshot.root().commit);
                roots.push((version, (latest.version - version < HELD_ROOTS).then_some(bytes)));
            }
        }
        for version in retention.guards() {
            tombstones.push(stored_root(latest, version)?.0.tombstone());
        }
        self.copy_files(&latest.store, &needed)?;

        let storage = self.target.storage().clone();
        if !roots.is_empty() {
            storage.replace(BACKUP_NOTE, &frame(NOTE_MAGIC, &note))?;
        }
        for (version, held) in roots {
            self.control.check()?;
            let bytes = held.map_or_else(|| stored_root(latest, version).map(|(_, bytes)| bytes), Ok)?;
            if bytes.len() as u64 == Root::TOMBSTONE_LEN {
                return Err(versions::expired(&latest.store, version));
            }
            self.copy_root(version, &bytes)?;
        }
        for root in tombstones.iter().filter(|root| present.get(&root.version) != Some(&Root::TOMBSTONE_LEN))
        {
            storage.replace(&versions::path(root.version), &root.to_bytes())?;
        }
        let guards: HashSet<_> = retention.guards().collect();
        let mut expired =
            present.keys().filter(|version| !retention.keeps(**version) && !guards.contains(version));
        expired.try_for_each(|&version| storage.delete(&versions::path(version)))?;
        storage.sync_dir(VERSIONS_DIR)?;
        self.delete_files(&latest.store, &needed)
    }

    /// Fails unless the target's `newest` root is one that the table has had.
    fn check_descent(&self, latest: &Snapshot, newest: &Root) -> Result<()> {
        let storage = self.target.storage();
        if newest.table != latest.root().table {
            return Err(Error::already_exists("another table is there").at_path(storage.location()));
        }
        let is_ours = match versions::read_root(&latest.store, newest.version) {
            Ok(root) if !root.expired => root.commit == newest.commit,
            _ if newest.version > latest.version => false,
            Ok(_) | Err(Error::NotFound(_)) => match storage.read(BACKUP_NOTE) {
                Ok(bytes) => unframe::<BackupNote>(NOTE_MAGIC, bytes)?.commits.contains(&newest.commit),
                Err(Error::NotFound(_)) => false,
                Err(error) => return Err(error),
            },
            Err(error) => return Err(error),
        };
        if is_ours {
            return Ok(());
        }
        let cause = format!("the backup has a version {} that is not the table's", newest.version);
        Err(Error::conflict(cause).advising("back up to a new place").at_path(storage.location()))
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

    fn copy_root(&mut self, version: u64, bytes: &Bytes) -> Result<()> {
        let storage = self.target.storage();
        let path = versions::path(version);
        match storage.put_if_absent(&path, bytes) {
            // Another backup may be running.
            Ok(()) | Err(Error::AlreadyExists(_)) => {}
            Err(error) => return Err(error),
        }
        if storage.read(&path)? != *bytes {
            let cause = format!("the backup's version {version} differs from the table's");
            return Err(Error::conflict(cause).at_path(storage.describe(&path)));
        }
        self.done.versions += 1;
        self.done.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Deletes only what the table has deleted, as a backup that began later may need any other file.
    fn delete_files(&self, source: &Store, needed: &HashSet<FileRef>) -> Result<()> {
        let target = &self.target;
        let mut unneeded = target.storage().list(FILES_DIR, usize::MAX)?;
        let needed: HashSet<_> = needed.iter().map(FileRef::name).collect();
        unneeded.retain(|entry| !needed.contains(&entry.name));
        requests::each(target, &unneeded, |entry| {
            let path = format!("{FILES_DIR}/{}", entry.name);
            if !source.storage().exists(&path)? && own_file(target, entry)?.is_some() {
                target.storage().delete(&path)?;
            }
            Ok(())
        })?;
        target.sync_files()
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
    let root =
        Root::from_bytes(bytes.clone(), version).map_err(|error| error.at_path(storage.describe(&path)))?;
    if root.table == latest.root().table { Ok((root, bytes)) } else { Err(latest.made_again()) }
}
