//! Makes a branch: a first root that names its parent's files, between two changes to the list of branches.
//!
//! The branch is listed first, and its source is then found to be kept. A cleanup finds versions expired first, and
//! then looks at the list. So one of them sees the other, as in Dekker's algorithm.

use std::sync::Arc;

use super::bases::MergeBase;
use super::end::clear_branch;
use super::list::{BranchList, BranchState, ListedBranch, MAX_ATTEMPTS, back_off};
use super::name_is_taken;
use crate::base::{Control, Error, Result};
use crate::io::{BranchLabel, Store};
use crate::table::commit::seal_draft;
use crate::table::draft::Draft;
use crate::table::manifest::{Birth, EntryKind, Retention, Uuid, versions};
use crate::table::version::Snapshot;

/// The first version of a new branch of `source`.
pub(super) fn fork(source: &Arc<Snapshot>, name: &str, control: &Control) -> Result<Arc<Snapshot>> {
    for lost in 0..MAX_ATTEMPTS {
        control.check()?;
        let mut list = BranchList::of(&source.store, source.root().family())?;
        check_name_is_free(&list, &source.store, name)?;
        if !list.is_live(source.store.branch_id()) {
            source.latest_of_table()?;
            return Err(versions::no_table(&source.store));
        }
        // Before anything is written, as the table may be gone.
        check_stands(source)?;
        // Never that of an earlier attempt, whose folder a cleanup may be clearing.
        let id = BranchLabel::new_id()?;
        let parent = source.store.branch_name().into();
        let label = BranchLabel { id, name: name.into(), parent, first_version: source.version };
        let store = source.store.on_branch(Some(&label));
        let listed = ListedBranch { label, state: BranchState::Forking.into() };
        list.branches.push(listed.clone());
        let list = list.offer(&store).map_err(|error| match error {
            // Whether or not it is listed, nobody will make it live.
            Error::CommitUnknown(cause) => Error::io(format!("the branch {name:?} was not made: {cause}")),
            other => other,
        })?;
        if list.branches.contains(&listed) {
            let staging = store.recording();
            match complete(source, list, &store, &staging, control) {
                Ok(Some(first)) => return Ok(first),
                Err(error @ Error::CommitUnknown(_)) => return Err(error),
                failed => {
                    // A cleanup gets whatever stays.
                    let _ = give_up(&store, source.root().family());
                    failed?;
                }
            }
        }
        back_off(&store, lost)?;
    }
    Err(BranchList::too_busy(&source.store))
}

fn check_name_is_free(list: &BranchList, store: &Store, name: &str) -> Result<()> {
    list.named(name).map_or(Ok(()), |_| Err(name_is_taken(store, name)))
}

/// Fails unless `source` is a version that its branch keeps.
fn check_stands(source: &Arc<Snapshot>) -> Result<()> {
    let latest = source.latest_of_table()?;
    latest.check_kept(source.version)?;
    let root = if latest.version == source.version {
        latest.root().clone()
    } else {
        latest.kept_root(source.version)?
    };
    if root.expired || root.commit != source.root().commit {
        return Err(versions::expired(&source.store, source.version));
    }
    Ok(())
}

/// Makes the listed branch of `store` live. `None` if a cleanup has ended it.
fn complete(
    source: &Arc<Snapshot>,
    list: BranchList,
    store: &Store,
    staging: &Store,
    control: &Control,
) -> Result<Option<Arc<Snapshot>>> {
    check_stands(source)?;
    let first = first_version(source, store, staging, control)?;
    let id = store.branch_id();
    let list = list.update(store, |list| {
        if !list.is_live(id) {
            check_name_is_free(list, store, store.branch_name())?;
            list.advance(id, BranchState::Forking, BranchState::Live);
        }
        Ok(())
    })?;
    Ok(list.is_live(id).then_some(first))
}

/// Removes a branch that is not live.
fn give_up(branch: &Store, table: Uuid) -> Result<()> {
    let id = branch.branch_id();
    let list = BranchList::of(branch, table)?.update(branch, |list| {
        list.advance(id, BranchState::Forking, BranchState::Ended);
        Ok(())
    })?;
    // The copy of the source's root is left to a cleanup: the branch may have been live, and forked, for a moment.
    if list.is_live(id) { Ok(()) } else { clear_branch(branch, list).map(drop) }
}

/// Writes the first root to `store`, and what it needs through `staging`.
fn first_version(
    source: &Arc<Snapshot>,
    store: &Store,
    staging: &Store,
    control: &Control,
) -> Result<Arc<Snapshot>> {
    let mut draft = Draft::new(source.clone(), staging, control);
    // No part is written, so the cost does not follow the manifest's size.
    draft.is_frugal = true;
    let root = &mut draft.root;
    root.version = source.version;
    root.main_table = Some(source.root().family());
    root.table = Uuid::random()?;
    root.generation += 1;
    root.operation = "branch".into();
    root.message = Some(format!("from {}", source.store.branch_name()));
    root.cleanup = None;
    root.upkeep_failure = None;
    let own = |kind, id| Birth { branch: store.branch_id(), id }.entry(kind, id);
    let retention = Retention { expired_below: source.version, spared: Vec::new() };
    draft
        .edits
        .extend(source.manifest.entries(EntryKind::Tag).map(|(tag, _)| (EntryKind::Tag.key(tag), None)));
    draft.edits.extend([
        retention.entry(),
        own(EntryKind::RowBirths, source.next_row_id),
        own(EntryKind::FieldBirths, source.root().next_field_id.into()),
        MergeBase::write(source, staging)?.entry(source.store.branch_id()),
    ]);
    let manifest = seal_draft(&draft)?.expect("it has edits").manifest;
    let path = versions::path(source.version);
    match store.storage().put_if_absent_after(&path, &manifest.root_bytes(), &|| staging.sync_files()) {
        // Nobody else writes this name, so the store has retried a request that had landed.
        Ok(()) | Err(Error::AlreadyExists(_)) => Snapshot::empty(store.clone())?.with_manifest(manifest),
        Err(error) => Err(error),
    }
}
