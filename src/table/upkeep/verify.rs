//! Checks every checksum and reference.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::base::{Control, Error, Result};
use crate::io::{FileRef, REMEDY, Store};
use crate::table::Table;
use crate::table::manifest::versions;
use crate::table::version::Snapshot;

/// How many problems one error spells out.
const LISTED_PROBLEMS: usize = 10;

/// What a verification read and found whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// How many versions.
    pub versions: u64,
    /// How many files, besides the versions' roots.
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
}

impl Table {
    /// Reads this version afresh from storage, and checks every byte and reference of it.
    /// Damage is an [`Error::Corrupt`] that names the files.
    pub fn verify(&self) -> Result<Verified> {
        self.verify_versions(|_| Ok(vec![self.version()]))
    }

    /// Does what [`verify`](Self::verify) does for every version that has not expired.
    pub fn verify_history(&self) -> Result<Verified> {
        self.verify_versions(|latest| {
            let is_tombstone =
                |version| versions::read_root(&latest.store, version).is_ok_and(|root| root.expired);
            Ok(latest.kept_versions()?.into_iter().filter(|&version| !is_tombstone(version)).collect())
        })
    }

    fn verify_versions(&self, choose: impl FnOnce(&Snapshot) -> Result<Vec<u64>>) -> Result<Verified> {
        self.refuse_in_transaction("verify")?;
        let mut checker = Checker::new(&self.snapshot.store, &self.control)?;
        let mut problems = Vec::new();
        let latest = self.snapshot.latest_of_table()?;
        let numbers = choose(&latest)?;
        for &version in &numbers {
            let found = checker.problems(version)?;
            problems.extend(found.into_iter().map(|problem| (version, problem)));
        }
        for file in latest.cleanup_files() {
            let found = damage(latest.store.verify(file, &self.control))?.err();
            problems.extend(found.map(|problem| (latest.version, problem)));
        }
        let listed: HashSet<_> =
            versions::list(&latest.store)?.into_iter().map(|(version, _)| version).collect();
        // A cleanup that ran meanwhile explains the versions that it took.
        let now = latest.latest_of_table()?;
        let retention = now.manifest.retention()?;
        if numbers.len() == 1 && !retention.keeps(numbers[0]) && numbers[0] == self.version() {
            return Err(versions::expired(&latest.store, self.version()));
        }
        problems.retain(|&(version, _)| retention.keeps(version));
        let is_history = problems.iter().all(|&(version, _)| version < latest.root().repaired_at);
        let missing = retention.kept(latest.version).filter(|version| !listed.contains(version));
        let missing: Vec<_> = missing.take(LISTED_PROBLEMS).collect();
        problems.extend(missing.iter().map(|&version| (version, "its root is missing".into())));
        if !problems.is_empty() {
            let remedy = match is_history && missing.is_empty() {
                true => {
                    "they are from before a repair: restore the files from a backup, or expire those versions by `cleanup`"
                }
                false => REMEDY,
            };
            let lines = problems
                .iter()
                .take(LISTED_PROBLEMS)
                .map(|(version, problem)| format!("\nversion {version}: {problem}"));
            return Err(Error::corrupt(format!(
                "{} problem(s); {remedy}:{}",
                problems.len(),
                lines.collect::<String>()
            )));
        }
        let bytes = checker.files.keys().map(|file| file.len).sum();
        Ok(Verified { versions: numbers.len() as u64, files: checker.files.len() as u64, bytes })
    }
}

/// Tells damage, which is a finding, from a failure to look, which is an error.
pub(super) fn damage<T>(result: Result<T>) -> Result<Result<T, String>> {
    let is_bad_sector =
        |error: &Error| error.io_error().and_then(std::io::Error::raw_os_error) == Some(libc::EIO);
    match result {
        Err(error) if matches!(error, Error::Corrupt(_) | Error::NotFound(_)) || is_bad_sector(&error) => {
            Ok(Err(error.to_string().replace(&format!("; {REMEDY}"), "")))
        }
        other => other.map(Ok),
    }
}

/// Checks versions, reading each file once.
struct Checker<'a> {
    /// The version loaded last; at first one that shares nothing with the caller's.
    loaded: Arc<Snapshot>,
    /// What is wrong with each file that has been read.
    files: HashMap<FileRef, Option<String>>,
    control: &'a Control,
}

impl<'a> Checker<'a> {
    fn new(store: &Store, control: &'a Control) -> Result<Self> {
        Ok(Self { loaded: Snapshot::empty(store.unexplained())?, files: HashMap::new(), control })
    }

    fn problems(&mut self, version: u64) -> Result<Vec<String>> {
        match damage(self.loaded.at_version(version))? {
            Ok(snapshot) => self.loaded = snapshot,
            Err(problem) => return Ok(vec![problem]),
        }
        let snapshot = &self.loaded;
        let control = self.control;
        let mut problems = Vec::new();
        let total = snapshot.file_refs().count() as u64;
        for (done, file) in (1..).zip(snapshot.file_refs()) {
            if !self.files.contains_key(file) {
                self.files.insert(*file, damage(snapshot.store.verify(file, control))?.err());
                control.progress("verifying files", done, total);
            }
            problems.extend(self.files[file].clone());
        }
        if problems.is_empty() {
            for fragment in snapshot.fragments.iter() {
                let opened = (0..fragment.files().len()).try_for_each(|file| fragment.reader(file).map(drop));
                problems.extend(damage(opened.and_then(|()| fragment.row_map(control)))?.err());
            }
        }
        Ok(problems)
    }
}
