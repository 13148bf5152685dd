//! A table's past: versions, tags, restoring, and what changed since a version.

mod alignment;
mod changes;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use prost::Message;

pub(crate) use self::alignment::Alignment;
pub use self::changes::{Changes, PairedChanges};
pub(crate) use self::values::{describe_row, differing, key_places, paired_by_key};
use crate::base::{Error, Result};
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::manifest::{EntryKind, requests, versions};
use crate::table::version::{Fact, Snapshot, VersionRef};

const MAX_TAG_BYTES: usize = 1024;

/// One line of a table's history.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct VersionInfo {
    /// Its number.
    pub version: u64,
    /// When it was committed.
    pub time: SystemTime,
    /// The call that made it, such as `append`.
    pub operation: String,
    /// The message of its transaction.
    pub message: Option<String>,
    /// How many rows it has.
    pub rows: u64,
    /// Its tags.
    pub tags: Vec<String>,
}

impl Table {
    /// A handle on another version of this table. It is [pinned](Self::is_pinned) there.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let tagged = table.checkout("release")?;
    /// let first = table.checkout(1)?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound) if there is no such version, or it has expired.
    pub fn checkout(&self, version: impl Into<VersionRef>) -> Result<Self> {
        self.refuse_in_transaction("read another version")?;
        Ok(Self { is_pinned: true, ..Self::on(self.snapshot.resolve(&version.into())?, &self.control) })
    }

    /// Every version that has not expired, oldest first, up to the latest.
    pub fn versions(&self) -> Result<Vec<VersionInfo>> {
        let latest = self.latest_known(Fact::Versions)?;
        let mut tags = BTreeMap::<u64, Vec<String>>::new();
        for (name, version) in latest.manifest.tags()? {
            tags.entry(version).or_default().push(name);
        }
        let describe = |&version: &u64| {
            let root = match versions::read_root(&latest.store, version) {
                // A cleanup has just taken it.
                Err(Error::NotFound(_)) => return Ok(None),
                read => read?,
            };
            let time = root.system_time();
            let tags = tags.get(&version).cloned().unwrap_or_default();
            let operation = root.operation;
            let message = root.message;
            let rows = root.rows;
            Ok((!root.expired).then_some(VersionInfo { version, time, operation, message, rows, tags }))
        };
        Ok(requests::each(&latest.store, &latest.kept_versions()?, describe)?.into_iter().flatten().collect())
    }

    /// Each tag and its version, as of the latest version.
    pub fn tags(&self) -> Result<BTreeMap<String, u64>> {
        self.latest_known(Fact::Tags)?.manifest.tags()
    }

    /// The latest version or, in a transaction, the one that it began on.
    fn latest_known(&self, fact: Fact) -> Result<Arc<Snapshot>> {
        self.snapshot.note(fact);
        if self.snapshot.reads.strong_count() > 0 {
            Ok(self.snapshot.clone())
        } else {
            self.snapshot.latest_of_table()
        }
    }

    /// Names `version`, and keeps it from expiring. Tags are versioned, so this is a commit.
    pub fn tag(&mut self, name: &str, version: impl Into<VersionRef>) -> Result<()> {
        if name.is_empty() || name.len() > MAX_TAG_BYTES {
            return Err(Error::invalid(format!("a tag's name takes 1 to {MAX_TAG_BYTES} bytes")));
        }
        let name = name.to_owned();
        let version = self.checkout(version)?.version();
        self.on_history(|table| {
            table.commit("tag", |_| {
                Ok(move |draft: &mut Draft| match draft.tagged(&name) {
                    Ok(tagged) if tagged == version => Ok(()),
                    Ok(tagged) => {
                        Err(Error::already_exists(format!("the tag {name:?} names version {tagged} already")))
                    }
                    Err(_) => {
                        draft.edits.insert(
                            EntryKind::Tag.key(name.as_bytes()),
                            Some(version.encode_to_vec().into()),
                        );
                        draft.check_kept(version)
                    }
                })
            })
        })
    }

    /// Removes a tag. Its version stays until a cleanup expires it.
    pub fn untag(&mut self, name: &str) -> Result<()> {
        self.refuse_in_transaction("remove a tag")?;
        let name = name.to_owned();
        self.on_history(|table| {
            table.commit("untag", |_| {
                Ok(move |draft: &mut Draft| {
                    draft.edits.insert(EntryKind::Tag.key(name.as_bytes()), None);
                    draft.tagged(&name).map(drop)
                })
            })
        })
    }

    /// Commits a new version with the rows, columns and indexes of an old one. Nothing is copied.
    pub fn restore(&mut self, version: impl Into<VersionRef>) -> Result<()> {
        let old = self.checkout(version)?.snapshot;
        let mut latest = self.clone().unpinned();
        latest.commit("restore", |_| {
            Ok(move |draft: &mut Draft| {
                draft.replace_all(&old);
                draft.check_kept(old.version)
            })
        })?;
        *self = latest;
        Ok(())
    }
}
