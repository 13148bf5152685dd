//! Loads the newest version, or the one that a number, a tag or a time names.

use std::sync::Arc;
use std::time::SystemTime;

use super::snapshot::Snapshot;
use crate::base::{Error, Reason, Result, decode};
use crate::io::{FileRef, REMEDY, Store};
use crate::table::manifest::{
    EntryKind, Manifest, Newest, Root, clock, micros_since_epoch, requests, versions, went_back,
};

/// Names a version.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum VersionRef {
    /// By its number.
    Number(u64),
    /// By one of its tags.
    Tag(String),
    /// The one that was the latest at this time.
    Time(SystemTime),
}

impl From<u64> for VersionRef {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for VersionRef {
    fn from(tag: &str) -> Self {
        Self::Tag(tag.into())
    }
}

impl From<String> for VersionRef {
    fn from(tag: String) -> Self {
        Self::Tag(tag)
    }
}

impl From<SystemTime> for VersionRef {
    fn from(time: SystemTime) -> Self {
        Self::Time(time)
    }
}

/// Tells a file that went with its version or its table from one that is lost.
pub(crate) fn explain_missing(store: &Store, file: &FileRef, error: Error) -> Error {
    match Snapshot::empty(store.unexplained()).and_then(|blank| blank.latest()) {
        Ok(None) if store.branch().is_some() => error.advising("its branch was dropped"),
        Ok(None) => error.advising("the table was dropped or moved"),
        Ok(Some(latest))
            if latest.root().cleaned_at() > 0 && !latest.file_refs().any(|ours| ours == file) =>
        {
            error.advising(
                "its version may have been cleaned up, so refresh; `verify` tells if it is lost instead",
            )
        }
        _ => Error::corrupt("a file of the table is missing")
            .advising(REMEDY)
            .because(Reason::MissingFile)
            .at_path(store.storage().describe(&file.path())),
    }
}

impl Snapshot {
    /// Another version at the same location, sharing what this one has loaded. Only one that the latest version
    /// keeps is sure to be part of the table's history.
    pub(crate) fn at_version(self: &Arc<Self>, version: u64) -> Result<Arc<Self>> {
        self.at_root(versions::read_root(&self.store, version)?)
    }

    pub(crate) fn at_root(self: &Arc<Self>, root: Root) -> Result<Arc<Self>> {
        let version = root.version;
        if root.expired {
            return Err(versions::expired(&self.store, version));
        }
        if root.commit == self.root().commit && version == self.version {
            return Ok(self.clone());
        }
        let loaded = Manifest::load(&self.store, root, &self.manifest)
            .and_then(|manifest| self.decode(Arc::new(manifest)));
        loaded.map(Arc::new).map_err(|error| error.at_path(self.store.describe(&versions::path(version))))
    }

    /// The version that another handle on this table has `published`, to be read through this one's store.
    pub(crate) fn moved_on_to(&self, published: Arc<Self>) -> Arc<Self> {
        if self.store.is_same(&published.store) {
            return published;
        }
        self.with_manifest(published.manifest.clone()).unwrap_or(published)
    }

    /// The version that `manifest` describes, to be read through this one's store.
    pub(crate) fn with_manifest(&self, manifest: Arc<Manifest>) -> Result<Arc<Self>> {
        self.decode(manifest).map(Arc::new)
    }

    /// The root or tombstone of a version that this one keeps.
    pub(crate) fn kept_root(self: &Arc<Self>, version: u64) -> Result<Root> {
        match versions::read_root(&self.store, version) {
            Err(Error::NotFound(_)) if self.latest_of_table()?.manifest.retention()?.keeps(version) => {
                Err(versions::missing(&self.store, version))
            }
            Err(Error::NotFound(_)) => Err(versions::expired(&self.store, version)),
            read => read,
        }
    }

    /// The newest version at the same location, which may be of another table. `None` if there is none.
    pub(crate) fn latest(self: &Arc<Self>) -> Result<Option<Arc<Self>>> {
        let mut failed = None;
        loop {
            let Newest { version, root, .. } = Newest::find(&self.store)?.whole(&self.store)?;
            if version == 0 {
                return Ok(None);
            }
            let root = root.map_or_else(|| versions::read_root(&self.store, version), Ok);
            // A tombstone ends a branch that was dropped, unless a cleanup has just put it under a later version.
            if self.store.branch().is_some() && root.as_ref().is_ok_and(|root| root.expired) {
                if Newest::find(&self.store)?.version == version {
                    return Ok(None);
                }
                continue;
            }
            match root.and_then(|root| self.at_root(root)) {
                Ok(latest) if version < self.version && latest.root().table == self.root().table => {
                    return Err(went_back(&self.store, self.version, version));
                }
                Ok(latest) => return Ok(Some(latest)),
                // It may have been superseded and cleaned up just now, or dropped with its table.
                Err(Error::NotFound(_) | Error::Corrupt(_)) if failed != Some(version) => {
                    failed = Some(version)
                }
                Err(error @ (Error::NotFound(_) | Error::Corrupt(_))) => {
                    return Err(Error::corrupt(format!("the newest version needs `repair`: {error}")));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The newest version of this same table.
    pub(crate) fn latest_of_table(self: &Arc<Self>) -> Result<Arc<Self>> {
        match self.latest()? {
            Some(latest) if self.version == 0 || latest.root().table == self.root().table => Ok(latest),
            None if self.version == 0 && self.store.branch().is_none() => Ok(self.clone()),
            None => Err(versions::no_table(&self.store)),
            Some(_) => Err(self.made_again()),
        }
    }

    pub(crate) fn made_again(&self) -> Error {
        self.conflict("the table was dropped and made again; open the new one")
    }

    /// The version of the table at this location that `version` names.
    pub(crate) fn resolve(self: &Arc<Self>, version: &VersionRef) -> Result<Arc<Self>> {
        let found = match (self.latest(), version) {
            // Older versions are the way to rescue rows when the newest is damaged.
            (Err(Error::Corrupt(_)), VersionRef::Number(number)) => self.at_version(*number)?,
            (latest, _) => {
                let latest = latest?.ok_or_else(|| versions::no_table(&self.store))?;
                latest.at_kept(match version {
                    VersionRef::Number(number) => *number,
                    VersionRef::Tag(name) => latest.tagged(name)?,
                    VersionRef::Time(time) => latest.version_at(micros_since_epoch(*time))?,
                })?
            }
        };
        if self.version > 0 && found.root().table != self.root().table {
            return Err(self.made_again());
        }
        Ok(found)
    }

    /// This version, which is the latest, or an earlier one that has not expired.
    fn at_kept(self: &Arc<Self>, version: u64) -> Result<Arc<Self>> {
        if !(1..=self.version).contains(&version) {
            return Err(
                Error::not_found(format!("no version {version}")).at_path(self.store.storage().location())
            );
        }
        self.check_kept(version)?;
        if version == self.version { Ok(self.clone()) } else { self.at_root(self.kept_root(version)?) }
    }

    /// Fails if a cleanup has expired `version`, whether or not its files are gone yet.
    pub(crate) fn check_kept(&self, version: u64) -> Result<()> {
        if self.manifest.retention()?.keeps(version) {
            Ok(())
        } else {
            Err(versions::expired(&self.store, version))
        }
    }

    /// The version that was the latest at `moment`. It may have expired.
    fn version_at(self: &Arc<Self>, moment: u64) -> Result<u64> {
        let retention = self.manifest.retention()?;
        let mut versions: Vec<_> = retention.guards().chain(retention.kept(self.version)).collect();
        versions.sort_unstable();
        let time = |&version: &u64| Ok(self.kept_root(version)?.time);
        let mut existing = 0..versions.len();
        if versions.first().is_some_and(|&first| self.root().times_rise_from(first)) {
            while !existing.is_empty() {
                let middle = existing.start + existing.len() / 2;
                existing = if time(&versions[middle])? <= moment {
                    middle + 1..existing.end
                } else {
                    existing.start..middle
                };
            }
        } else {
            existing.end = clock::existing_at(&requests::each(&self.store, &versions, time)?, moment);
        }
        versions[..existing.end].last().copied().ok_or_else(|| {
            let cause = match retention.keeps(1) {
                true => "the table did not exist at that time",
                false if self.store.branch().is_some_and(|branch| retention.keeps(branch.first_version)) => {
                    "the branch did not exist at that time"
                }
                false => "any version that existed at that time has expired and was cleaned up",
            };
            Error::not_found(cause).at_path(self.store.storage().location())
        })
    }

    pub(crate) fn tagged(&self, name: &str) -> Result<u64> {
        let version = self.manifest.get(&EntryKind::Tag.key(name.as_bytes()));
        let missing =
            || Error::not_found(format!("no tag {name:?}")).at_path(self.store.storage().location());
        decode::<u64>(&version.ok_or_else(missing)?[..])
    }

    /// The versions up to this one that have not expired, ascending.
    pub(crate) fn kept_versions(&self) -> Result<Vec<u64>> {
        let retention = self.manifest.retention()?;
        let listed = versions::list(&self.store)?.into_iter();
        let live = listed.filter(|&(version, len)| version <= self.version && len != Root::TOMBSTONE_LEN);
        Ok(live.map(|(version, _)| version).filter(|&version| retention.keeps(version)).collect())
    }

    /// Whether this version, whose root is durable, is the newest. The bookmark is then moved to it.
    pub(crate) fn bookmark_if_newest(&self) -> Result<bool> {
        let bookmark = self.store.bookmark();
        let stamp = bookmark.as_ref().and_then(|bookmark| bookmark.stamp());
        let is_newest = Newest::find(&self.store)?.version == self.version;
        if is_newest && let Some((bookmark, stamp)) = bookmark.zip(stamp) {
            bookmark.set(stamp, self.version, self.root().commit.into());
        }
        Ok(is_newest)
    }
}
