//! Finds the newest version: the highest name in the folder, whatever is missing below it.
//!
//! That takes a listing, unless a [`Bookmark`] vouches that the versions after its own have no gap.

use super::root::{MAX_COUNTER, Root, Uuid};
use super::versions;
use super::versions::{DROP_MARK, VERSIONS_DIR, parse_name, path, read_root};
use crate::base::{Error, Reason, Result};
use crate::io::{Bookmark, Mark, Store};

/// How many names to list for the newest root; the spare ones pass over foreign files.
const LISTED_NAMES: usize = 16;

pub(crate) struct Newest {
    /// 0 if there is no table.
    pub version: u64,
    /// Its root, if finding it took reading that.
    pub root: Option<Root>,
    /// A higher version that this folder is known to have held.
    pub lost: Option<u64>,
}

impl Store {
    pub(crate) fn bookmark(&self) -> Option<Bookmark> {
        Some(Bookmark::new(self.storage().local_folder()?, VERSIONS_DIR))
    }
}

impl Newest {
    pub fn find(store: &Store) -> Result<Self> {
        let bookmark = store.bookmark();
        let mark = bookmark.as_ref().and_then(Bookmark::read);
        if let Some((bookmark, mark)) = bookmark.zip(mark.filter(|mark| mark.is_current))
            && let Some(root) = follow(store, &bookmark, mark)?
        {
            return Ok(Self { version: root.version, root: Some(root), lost: None });
        }
        let mut version = highest_listed(store)?;
        // A network file system may answer from a listing that it has kept.
        if store.storage().local_folder().is_some() {
            version = end_of_run(version, |version| store.storage().exists(&path(version)))?;
        }
        let lost = mark.filter(|mark| mark.is_durable && mark.version > version);
        Ok(Self { version, root: None, lost: lost.map(|mark| mark.version) })
    }

    /// Fails if an older version would pass for the newest.
    pub fn whole(self, store: &Store) -> Result<Self> {
        match self.lost {
            Some(lost) => Err(went_back(store, lost, self.version)),
            None => Ok(self),
        }
    }
}

pub(crate) fn went_back(store: &Store, from: u64, to: u64) -> Error {
    let cause = format!("the table had version {from}, and now ends at {to}");
    let remedy = "restore `versions/` from a backup, or `repair` the table to go on from there";
    Error::corrupt(cause).advising(remedy).because(Reason::MissingFile).at_path(store.storage().location())
}

/// The newest root, unless a cleanup or a slow writer has come between it and `mark`.
///
/// A cleanup frees names in ascending order, and leaves a tombstone after each version that it spares. So if a
/// root outlasts the name after it, that name has never been taken, or the root is one that a slow writer has
/// put under a freed name. The root before such a one is gone.
fn follow(store: &Store, bookmark: &Bookmark, mark: Mark) -> Result<Option<Root>> {
    let live = |version| match read_root(store, version) {
        Ok(root) => Ok(Some(root).filter(|root| !root.expired)),
        Err(Error::NotFound(_) | Error::Corrupt(_)) => Ok(None),
        Err(error) => Err(error),
    };
    let last = end_of_run(mark.version, |version| bookmark.has(&versions::name(version)))?;
    let Some(root) = live(last)? else { return Ok(None) };
    let is_genuine = root.commit == Uuid::from(mark.commit)
        || live(root.version - 1)?.is_some_and(|parent| root.parent == Some(parent.commit));
    Ok(is_genuine.then_some(root))
}

fn highest_listed(store: &Store) -> Result<u64> {
    let first = store.storage().list(VERSIONS_DIR, LISTED_NAMES)?;
    if first.iter().any(|entry| entry.name == DROP_MARK) {
        let error = Error::not_found("no table is there, only the rest of one whose drop has not finished");
        return Err(error
            .advising("drop it again")
            .because(Reason::Dropping)
            .at_path(store.storage().location()));
    }
    match first.iter().find_map(|entry| parse_name(&entry.name)) {
        None if first.len() == LISTED_NAMES => {
            Ok(versions::list(store)?.last().map_or(0, |&(version, _)| version))
        }
        found => Ok(found.unwrap_or(0)),
    }
}

/// The last of the names that are taken without a gap after `version`.
fn end_of_run(mut version: u64, is_taken: impl Fn(u64) -> Result<bool>) -> Result<u64> {
    while version < MAX_COUNTER && is_taken(version + 1)? {
        version += 1;
    }
    Ok(version)
}
