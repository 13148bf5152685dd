//! Tells a table's own files from a user's in the same folder, which are never deleted.

use super::backup::is_backup_note;
use crate::base::{Control, Error, FileId, Result};
use crate::io::{
    BOOKMARK, BRANCHES_DIR, BranchLabel, Entry, FILES_DIR, FileKind, Store, is_temporary, starts_as_ours,
};
use crate::table::branch::BranchList;
use crate::table::commit::TURN;
use crate::table::manifest::versions::{DROP_MARK, VERSIONS_DIR};
use crate::table::manifest::{JOBS_DIR, requests, versions};
use crate::table::open::TableOptions;

/// The id of a file in [`FILES_DIR`], if pilum wrote it. Other programs name files by a digest too, so any
/// extension but pilum's own is not enough.
pub(super) fn own_file(store: &Store, entry: &Entry) -> Result<Option<FileId>> {
    let Some((id, kind)) = Store::id_in_name(&entry.name) else { return Ok(None) };
    if kind == FileKind::Data {
        return Ok(Some(id));
    }
    match starts_as_ours(&**store.storage(), &format!("{FILES_DIR}/{}", entry.name), entry.len) {
        Ok(is_ours) => Ok(is_ours.then_some(id)),
        Err(Error::NotFound(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn is_job_note(name: &str) -> bool {
    let is_hex = |job: &str| job.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.split_once('-').is_some_and(|(job, id)| is_hex(job) && FileId::parse(id).is_some())
}

impl TableOptions {
    /// Whether there is a table here, or what an unfinished drop has left of one.
    pub(crate) fn can_be_dropped(&self) -> Result<bool> {
        Ok(self.exists()?
            || self.blank()?.snapshot.store.storage().exists(&format!("{VERSIONS_DIR}/{DROP_MARK}"))?)
    }

    /// Deletes the table's own files and returns true, unless its whole folder can go at once. Cut short, that leaves
    /// the table whole or absent, and can be finished. `branches` are the folders in [`BRANCHES_DIR`].
    pub(crate) fn delete_own_files(&self, has_foreign_folder: bool, branches: &[String]) -> Result<bool> {
        let store = &self.blank()?.snapshot.store;
        let mark = format!("{VERSIONS_DIR}/{DROP_MARK}");
        let mut is_shared = has_foreign_folder;
        let mut ours = Vec::new();
        let of_branch =
            |home: String| ["", VERSIONS_DIR, JOBS_DIR].map(|kind| (format!("{home}/{kind}"), kind));
        let homes =
            [String::new()].into_iter().chain(branches.iter().map(|name| format!("{BRANCHES_DIR}/{name}")));
        for (dir, kind) in
            homes.flat_map(of_branch).chain([BRANCHES_DIR, FILES_DIR].map(|kind| (kind.into(), kind)))
        {
            let dir = dir.trim_matches('/');
            let entries = store.storage().list(dir, usize::MAX)?;
            let own_path = |entry: &Entry| {
                let name = &*entry.name;
                let is_ours = match kind {
                    VERSIONS_DIR => versions::parse_name(name).is_some() || name == DROP_MARK,
                    JOBS_DIR => is_job_note(name),
                    BRANCHES_DIR => BranchList::number_in(name).is_some(),
                    FILES_DIR => own_file(store, entry)?.is_some(),
                    _ => [BOOKMARK, TURN].contains(&name) || is_backup_note(name) || is_temporary(name),
                };
                Ok(is_ours.then(|| format!("{dir}/{name}").trim_start_matches('/').to_owned()))
            };
            let paths = requests::each(store, &entries, own_path)?;
            is_shared |= paths.contains(&None);
            ours.extend(paths.into_iter().flatten());
        }
        if !is_shared && !store.is_remote() {
            return Ok(false);
        }
        // A bookmark would lead past the mark.
        if store.bookmark().is_some() {
            store.storage().delete(BOOKMARK)?;
        }
        store.storage().replace(&mark, &[0])?;
        ours.retain(|path| *path != mark);
        requests::delete(store, &ours, &Control::default())?;
        [FILES_DIR, VERSIONS_DIR].into_iter().try_for_each(|dir| store.storage().sync_dir(dir))?;
        store.storage().delete(&mark)?;
        Ok(true)
    }

    pub(crate) fn is_own_folder(name: &str) -> bool {
        [VERSIONS_DIR, JOBS_DIR, FILES_DIR, BRANCHES_DIR].contains(&name)
    }

    /// Whether `child`, a folder within a table's `folder`, is that of a branch.
    pub(crate) fn is_branch_folder(folder: &str, child: &str) -> bool {
        folder == BRANCHES_DIR && BranchLabel::id_in(child).is_some()
    }
}
