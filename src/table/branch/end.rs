//! Clears away the branches that have ended.

use super::list::{BranchList, BranchState, MAX_ATTEMPTS};
use crate::base::{Control, Error, Result};
use crate::io::{BOOKMARK, Store};
use crate::table::commit::TURN;
use crate::table::manifest::versions::VERSIONS_DIR;
use crate::table::manifest::{JOBS_DIR, Newest, Root, Uuid, requests, versions};

/// Ends each branch that is being made, and clears away all that have ended. Returns the list after that.
pub(crate) fn settle_branches(store: &Store, table: Uuid) -> Result<BranchList> {
    let list = BranchList::of(store, table)?;
    let forking: Vec<_> = list.in_state(BranchState::Forking).map(|label| label.id).collect();
    let mut list = list.update(store, |list| {
        forking.iter().for_each(|&id| list.advance(id, BranchState::Forking, BranchState::Ended));
        Ok(())
    })?;
    let ended: Vec<_> = list.in_state(BranchState::Ended).cloned().collect();
    for label in &ended {
        list = clear_branch(&store.on_branch(Some(label)), list)?;
    }
    Ok(list)
}

/// Stops the writers of a branch that has ended, deletes its versions, and then takes it off the `list`.
pub(super) fn clear_branch(branch: &Store, list: BranchList) -> Result<BranchList> {
    let tombstone = stop_writers(branch)?;
    delete_versions(branch, tombstone)?;
    list.update(branch, |list| {
        list.branches.retain(|one| one.label.id != branch.branch_id());
        Ok(())
    })
}

/// Deletes what is in the folder of a branch, but for the roots from version `kept` on.
pub(crate) fn delete_versions(branch: &Store, kept: u64) -> Result<()> {
    let storage = branch.storage();
    let roots = versions::list(branch)?.into_iter().filter(|&(version, _)| version < kept);
    let mut paths: Vec<_> = roots.map(|(version, _)| versions::path(version)).collect();
    paths.extend(storage.list(JOBS_DIR, usize::MAX)?.iter().map(|note| format!("{JOBS_DIR}/{}", note.name)));
    paths.extend([BOOKMARK, TURN].map(String::from));
    requests::delete(branch, &paths, &Control::default())?;
    storage.sync_dir(VERSIONS_DIR)
}

/// Puts a tombstone after the newest root, however damaged that is, and returns its version. It stays for ever.
fn stop_writers(branch: &Store) -> Result<u64> {
    for _ in 0..MAX_ATTEMPTS {
        let Newest { version, lost, .. } = Newest::find(branch)?;
        if version == 0 && lost.is_none() {
            return Ok(0);
        }
        match versions::read_root(branch, version) {
            // A cleanup may just have put it in the place of a version that was superseded.
            Ok(root) if root.expired && Newest::find(branch)?.version == version => {
                return branch.storage().sync_dir(VERSIONS_DIR).map(|()| version);
            }
            Ok(_) | Err(Error::NotFound(_) | Error::Corrupt(_)) => {}
            Err(error) => return Err(error),
        }
        let next = lost.unwrap_or(version) + 1;
        let tombstone = Root::bare(Uuid::random()?, Uuid::random()?, next, 1).tombstone();
        match branch.storage().put_if_absent(&versions::path(next), &tombstone.to_bytes()) {
            Ok(()) | Err(Error::AlreadyExists(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Err(Error::conflict(format!("lost {MAX_ATTEMPTS} races with the writers of the branch")))
}
