//! Branches: chains of versions that share one folder of files, and whose writers share nothing.

mod bases;
mod end;
mod fork;
mod heads;
mod list;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use self::bases::{Ancestry, MergeBase};
use self::end::clear_branch;
pub(crate) use self::end::{delete_versions, settle_branches};
use self::fork::fork;
use self::heads::head_after;
pub(crate) use self::heads::{BranchHeads, for_each_kept, is_still_kept, on_branch};
pub(crate) use self::list::{BranchList, BranchState};
use crate::base::{Error, Result};
use crate::io::{MAIN_BRANCH, Store};
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::manifest::{Newest, versions};
use crate::table::version::Snapshot;

const MAX_NAME_BYTES: usize = 255;

/// One branch, as [`Table::branches`] lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BranchInfo {
    /// The name of the branch that it was made from.
    pub parent: String,
    /// The version that it was made from, which is also its own first.
    pub first_version: u64,
    /// Its latest version.
    pub version: u64,
    /// When that was committed.
    pub time: SystemTime,
    /// How many rows that has.
    pub rows: u64,
}

impl Table {
    /// Makes a branch of this handle's version, and returns a handle on it. Nothing is copied.
    ///
    /// A branch is a full table, whose versions count on from that one. Its writers never wait for another branch's.
    /// To start from an older version, [`checkout`](Self::checkout) that first.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// let mut trial = table.branch("trial")?;
    /// trial.delete(pilum::col("blurred").eq(true))?;
    /// table.merge("trial").run()?;
    /// table.drop_branch("trial")?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`AlreadyExists`](Error::AlreadyExists) if the name is taken, as `main` always is.
    /// [`NotFound`](Error::NotFound) if the handle is [pinned](Self::is_pinned) at a version that has expired; any
    /// other handle then branches from the latest.
    pub fn branch(&self, name: &str) -> Result<Self> {
        self.refuse_in_transaction("make a branch")?;
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!("a branch's name takes 1 to {MAX_NAME_BYTES} bytes")));
        }
        if name == MAIN_BRANCH {
            return Err(name_is_taken(&self.snapshot.store, name));
        }
        self.shut_out_format_1()?;
        let mut source = self.snapshot.clone();
        loop {
            match fork(&source, name, &self.control) {
                Err(Error::NotFound(_)) if !self.is_pinned && !is_still_kept(&source, source.version)? => {
                    source = source.latest_of_table()?;
                }
                made => return Ok(Self::on(made?, &self.control)),
            }
        }
    }

    /// Commits a version in the current format, unless there is one. A program that knows only format version 1 then
    /// refuses the table, where its cleanup would delete the files of the branches.
    fn shut_out_format_1(&self) -> Result<()> {
        let is_current = |version: &Snapshot| version.root().moved_below.is_some();
        if is_current(&self.snapshot) {
            return Ok(());
        }
        self.clone().unpinned().commit("upgrade", |_| {
            Ok(move |draft: &mut Draft| {
                if !is_current(&draft.base) {
                    draft.edits.extend([draft.base.manifest.retention()?.entry()]);
                }
                Ok(())
            })
        })
    }

    /// The name of the branch that this handle is on. A table's first is `main`.
    pub fn branch_name(&self) -> &str {
        self.snapshot.store.branch_name()
    }

    /// A handle on the latest version of a branch of this table.
    ///
    /// # Errors
    ///
    /// [`NotFound`](Error::NotFound) if there is no such branch.
    pub fn open_branch(&self, name: &str) -> Result<Self> {
        self.refuse_in_transaction("open a branch")?;
        Ok(Self::on(head_of(&self.snapshot, name)?, &self.control))
    }

    /// Each branch but the main one, by name.
    pub fn branches(&self) -> Result<BTreeMap<String, BranchInfo>> {
        self.refuse_in_transaction("list the branches")?;
        let describe = |head: &Arc<Snapshot>| {
            let label = head.store.branch()?;
            let info = BranchInfo {
                parent: label.parent.clone(),
                first_version: label.first_version,
                version: head.version,
                time: head.root().system_time(),
                rows: head.fragments.live_rows(),
            };
            Some((label.name.clone(), info))
        };
        Ok(BranchHeads::load(&self.snapshot)?.heads.iter().filter_map(describe).collect())
    }

    /// Removes a branch with its versions and tags, whether or not it was merged. Branches that were made from it
    /// stay. A [`cleanup`](Self::cleanup) deletes the files that only it needed.
    ///
    /// # Errors
    ///
    /// [`NotFound`](Error::NotFound) if there is no such branch, and [`InvalidInput`](Error::InvalidInput) for `main`.
    pub fn drop_branch(&self, name: &str) -> Result<()> {
        self.refuse_in_transaction("drop a branch")?;
        if name == MAIN_BRANCH {
            return Err(Error::invalid("the main branch cannot be dropped"));
        }
        let store = &self.snapshot.store;
        let list = BranchList::of(store, self.snapshot.root().family())?;
        let branch = store.on_branch(Some(list.named(name).ok_or_else(|| no_branch(store, name))?));
        let list = list.update(store, |list| {
            list.advance(branch.branch_id(), BranchState::Live, BranchState::Ended);
            Ok(())
        })?;
        if let Err(error) = clear_branch(&branch, list) {
            tracing::warn!(table = self.location(), "the versions of {name:?} stay until a cleanup: {error}");
        }
        Ok(())
    }
}

/// The latest version of the branch `name` of the table that `known` is a version of.
pub(crate) fn head_of(known: &Snapshot, name: &str) -> Result<Arc<Snapshot>> {
    let family = known.root().family();
    let missing = || no_branch(&known.store, name);
    let store = match name {
        MAIN_BRANCH => known.store.on_branch(None),
        _ => known
            .store
            .on_branch(Some(BranchList::of(&known.store, family)?.named(name).ok_or_else(missing)?)),
    };
    head_after(&Snapshot::empty(store)?, family)?.ok_or_else(missing)
}

/// The store of the branch `name` of the table in `main`. It loads no version, so it serves a repair too.
pub(crate) fn find_branch(main: &Store, name: &str) -> Result<Store> {
    if name == MAIN_BRANCH {
        return Ok(main.clone());
    }
    let newest = Newest::find(main)?;
    if newest.version == 0 && newest.lost.is_none() {
        return Err(versions::no_table(main));
    }
    let list = match newest.root.map_or_else(|| versions::read_root(main, newest.version), Ok) {
        Ok(root) => BranchList::of(main, root.table)?,
        // Damage to one branch does not keep the others shut.
        Err(Error::NotFound(_) | Error::Corrupt(_)) => BranchList::find(main)?,
        Err(error) => return Err(error),
    };
    Ok(main.on_branch(Some(list.named(name).ok_or_else(|| no_branch(main, name))?)))
}

fn no_branch(store: &Store, name: &str) -> Error {
    Error::not_found(format!("no branch {name:?}")).at_path(store.storage().location())
}

fn name_is_taken(store: &Store, name: &str) -> Error {
    Error::already_exists(format!("there is a branch {name:?} already")).at_path(store.storage().location())
}

/// `None` in place of [`Error::NotFound`].
pub(crate) fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::NotFound(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
