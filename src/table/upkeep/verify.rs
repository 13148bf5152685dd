//! Checks every checksum and reference.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::base::{Control, Error, Result};
use crate::io::{FileRef, REMEDY, Store};
use crate::table::Table;
use crate::table::branch::BranchHeads;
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
        self.refuse_in_transaction("verify")?;
        let mut checker = Checker::new(&self.control);
        checker.check_branch(&self.snapshot.latest_of_table()?, &[self.version()])?;
        // A cleanup that ran meanwhile explains what is missing.
        self.snapshot.latest_of_table()?.check_kept(self.version())?;
        checker.finish()
    }

    /// Does what [`verify`](Self::verify) does for every version that has not expired, on every branch.
    pub fn verify_history(&self) -> Result<Verified> {
        self.refuse_in_transaction("verify")?;
        self.snapshot.latest_of_table()?;
        let mut checker = Checker::new(&self.control);
        let heads = BranchHeads::load(&self.snapshot)?;
        for head in &heads.heads {
            let is_tombstone =
                |version| versions::read_root(&head.store, version).is_ok_and(|root| root.expired);
            let kept: Vec<_> =
                head.kept_versions()?.into_iter().filter(|&version| !is_tombstone(version)).collect();
            checker.check_branch(head, &kept)?;
        }
        checker.check_bases(&heads)?;
        checker.finish()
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
    /// What is wrong with each file that has been read.
    files: HashMap<FileRef, Option<String>>,
    versions: u64,
    problems: Vec<String>,
    /// Whether they are all in versions that a repair has superseded.
    are_history: bool,
    control: &'a Control,
}

impl<'a> Checker<'a> {
    fn new(control: &'a Control) -> Self {
        Self { files: HashMap::new(), versions: 0, problems: Vec::new(), are_history: true, control }
    }

    /// Checks the versions `numbers` of the branch whose newest is `latest`, and that none is missing.
    fn check_branch(&mut self, latest: &Arc<Snapshot>, numbers: &[u64]) -> Result<()> {
        let mut problems = Vec::new();
        // At first one that shares nothing with the caller's.
        let mut loaded = Snapshot::empty(latest.store.unexplained())?;
        for &version in numbers {
            let found = match damage(loaded.at_version(version))? {
                Ok(snapshot) => {
                    loaded = snapshot;
                    self.problems_of(&loaded)?
                }
                Err(problem) => vec![problem],
            };
            problems.extend(found.into_iter().map(|problem| (version, problem)));
        }
        self.versions += numbers.len() as u64;
        for file in latest.cleanup_files() {
            let found = damage(latest.store.verify(file, self.control))?.err();
            problems.extend(found.map(|problem| (latest.version, problem)));
        }
        let listed: HashSet<_> =
            versions::list(&latest.store)?.into_iter().map(|(version, _)| version).collect();
        // A cleanup or a drop that ran meanwhile explains the versions that it took.
        let retention = match latest.latest_of_table() {
            Err(Error::NotFound(_)) if latest.store.branch().is_some() => return Ok(()),
            now => now?.manifest.retention()?,
        };
        problems.retain(|&(version, _)| retention.keeps(version));
        let missing = retention.kept(latest.version).filter(|version| !listed.contains(version));
        let missing: Vec<_> = missing.take(LISTED_PROBLEMS).collect();
        self.are_history &=
            missing.is_empty() && problems.iter().all(|&(version, _)| version < latest.root().repaired_at);
        problems.extend(missing.iter().map(|&version| (version, "its root is missing".into())));
        let branch = latest.store.branch().map_or(String::new(), |label| format!(" of {:?}", label.name));
        self.problems.extend(
            problems.iter().map(|(version, problem)| format!("version {version}{branch}: {problem}")),
        );
        Ok(())
    }

    /// Checks the files that only merges would read.
    fn check_bases(&mut self, heads: &BranchHeads) -> Result<()> {
        let mut problems = Vec::new();
        for shared in heads.bases()? {
            for file in shared.base.files(&shared.loaded) {
                if !self.files.contains_key(file) {
                    let found = self.problem_of(&shared.loaded.store, file)?;
                    problems.extend(found.map(|problem| (shared.base, problem)));
                }
            }
        }
        if !problems.is_empty() {
            // A merge or a drop, and a cleanup, may have let go of a base meanwhile.
            let now = BranchHeads::load(&heads.heads[0])?.bases()?;
            problems.retain(|(base, _)| now.iter().any(|shared| shared.base == *base));
        }
        self.are_history &= problems.is_empty();
        self.problems.extend(
            problems.iter().map(|(_, problem)| format!("the version that a merge starts from: {problem}")),
        );
        Ok(())
    }

    fn problem_of(&mut self, store: &Store, file: &FileRef) -> Result<Option<String>> {
        if !self.files.contains_key(file) {
            self.files.insert(*file, damage(store.verify(file, self.control))?.err());
        }
        Ok(self.files[file].clone())
    }

    fn problems_of(&mut self, snapshot: &Snapshot) -> Result<Vec<String>> {
        let control = self.control;
        let mut problems = Vec::new();
        let total = snapshot.file_refs().count() as u64;
        for (done, file) in (1..).zip(snapshot.file_refs()) {
            let is_new = !self.files.contains_key(file);
            problems.extend(self.problem_of(&snapshot.store, file)?);
            if is_new {
                control.progress("verifying files", done, total);
            }
        }
        if problems.is_empty() {
            for fragment in snapshot.fragments.iter() {
                let opened = (0..fragment.files().len()).try_for_each(|file| fragment.reader(file).map(drop));
                problems.extend(damage(opened.and_then(|()| fragment.row_map(control)))?.err());
            }
        }
        Ok(problems)
    }

    fn finish(self) -> Result<Verified> {
        if self.problems.is_empty() {
            let bytes = self.files.keys().map(|file| file.len).sum();
            return Ok(Verified { versions: self.versions, files: self.files.len() as u64, bytes });
        }
        let remedy = match self.are_history {
            true => {
                "they are from before a repair: restore the files from a backup, or expire those versions by `cleanup`"
            }
            false => REMEDY,
        };
        let lines: String =
            self.problems.iter().take(LISTED_PROBLEMS).map(|problem| format!("\n{problem}")).collect();
        Err(Error::corrupt(format!("{} problem(s); {remedy}:{lines}", self.problems.len())))
    }
}
