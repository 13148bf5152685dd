//! The last stretch of a commit: from a draft to a manifest, and from a manifest to a version.

use std::cell::Cell;
use std::sync::Arc;

use super::stands;
use crate::base::{Control, Error, Reason, Result, sort};
use crate::io::{Bookmark, Hold, Store};
use crate::table::draft::Draft;
use crate::table::manifest::versions::VERSIONS_DIR;
use crate::table::manifest::{Uuid, versions};
use crate::table::version::{Snapshot, erases_categories};

/// The version that `draft` describes, with its manifest; `None` if it changes nothing.
pub(crate) fn seal_draft(draft: &Draft) -> Result<Option<Snapshot>> {
    let base = &draft.base;
    let mut root = draft.root.clone();
    let mut edits = draft.edits_since(base);
    edits.extend(draft.edits.clone());
    let replaced = root.replaced_at == root.version;
    let purged = root.purged_at == root.version;
    if edits.is_empty() && !replaced && !purged && root.cleanup == base.root().cleanup {
        return Ok(None);
    }
    root.commit = Uuid::random()?;
    root.parent = Some(base.root().commit).filter(|_| base.version > 0 && base.version + 1 == root.version);
    root.stamp_after(base.root());
    root.rows = draft.fragments.live_rows();
    root.next_row_id = draft.next_row_id;
    root.moved_below =
        Some(if draft.moves_rows || replaced { root.next_row_id } else { base.root().end_of_moved() });
    let same_rows = (root.rows, root.next_row_id) == (base.fragments.live_rows(), base.next_row_id);
    if replaced || !same_rows || draft.field_ids != base.field_ids || draft.schema != base.schema {
        root.changed_at = root.version;
    }
    // An older part would go on holding what a purge is meant to erase.
    let merges_all = erases_categories(&base.manifest, &edits);
    let store = (!draft.is_frugal).then_some(&draft.store);
    let manifest = Arc::new(base.manifest.successor(store, root, edits, merges_all)?);
    let mut next = Snapshot {
        store: base.store.clone(),
        version: manifest.root.version,
        manifest,
        ..Snapshot::clone(draft)
    };
    // The order that they have when read back.
    sort::sort_by_key(&mut next.indexes, |entry| entry.id);
    Ok(Some(next))
}

/// Whose root has a version's name.
pub(crate) enum Published {
    Ours,
    Theirs,
}

/// Creates the root of `next`, after `base` has been found to be the newest version: by `hold`, if there is one.
/// The files that `staged` has created are synced first, and any others must be durable.
///
/// An error other than [`Error::CommitUnknown`] means that it is no version and never will be.
pub(crate) fn publish(
    base: &Snapshot,
    next: &Snapshot,
    staged: &Store,
    hold: Option<Hold>,
    control: &Control,
) -> Result<Published> {
    let bookmark = next.store.bookmark();
    let hold = hold.or_else(|| {
        bookmark
            .as_ref()
            .filter(|_| next.root().parent.is_some())?
            .hold(base.version, base.root().commit.into())
    });
    if let Published::Theirs = create_root(next, staged)? {
        return Ok(Published::Theirs);
    }
    let published =
        confirm(base, next, bookmark.as_ref().zip(hold.as_ref())).map_err(|error| unknown(next, &error))?;
    match published {
        Published::Ours => control.committed(next.version),
        // Nobody takes it for a version, and a cleanup gets it if it stays.
        Published::Theirs => _ = next.store.storage().delete(&versions::path(next.version)),
    }
    Ok(published)
}

fn unknown(next: &Snapshot, cause: &Error) -> Error {
    let message =
        format!("version {} may or may not be committed; look at `versions` first ({cause})", next.version);
    Error::commit_unknown(message).at_path(next.store.storage().location())
}

fn create_root(next: &Snapshot, staged: &Store) -> Result<Published> {
    let storage = next.store.storage();
    let is_synced = Cell::new(false);
    let sync = || {
        if !staged.created().is_empty() {
            staged.sync_files()?;
        }
        is_synced.set(true);
        Ok(())
    };
    let error = match storage.put_if_absent_after(
        &versions::path(next.version),
        &next.manifest.root_bytes(),
        &sync,
    ) {
        Ok(()) => return Ok(Published::Ours),
        Err(error) if !is_synced.get() || error.is(Reason::NotApplied) => return Err(error),
        Err(error) => error,
    };
    // Even "it exists" can be about our own root, if the store retried a request that had landed.
    match versions::read_root(&next.store, next.version) {
        Ok(root) if root.commit == next.root().commit => {
            storage.sync_dir(VERSIONS_DIR).map(|()| Published::Ours).map_err(|error| unknown(next, &error))
        }
        Ok(_) => Ok(Published::Theirs),
        // The name was taken, and a cleanup has freed it since.
        Err(Error::NotFound(_)) if matches!(error, Error::AlreadyExists(_)) => {
            judge(next).map_err(|error| unknown(next, &error))
        }
        // A local call that has returned has no later effect. A request to a server may yet land.
        Err(Error::NotFound(_)) if !storage.is_remote() || matches!(error, Error::Unsupported(_)) => {
            Err(error)
        }
        Err(_) => Err(unknown(next, &error)),
    }
}

/// Whether a root that was created is a version. If its writer was held up just before, a cleanup may have
/// freed the name, and then higher ones are taken.
fn confirm(base: &Snapshot, next: &Snapshot, held: Option<(&Bookmark, &Hold)>) -> Result<Published> {
    // On a local disk a cleanup would have taken the root before it first, which is quicker to see.
    if let Some((bookmark, hold)) = held
        && let Some(stamp) = bookmark.stamp()
        && !bookmark.has(&versions::name(next.version + 1))?
        && stands(base)?
    {
        hold.set(stamp, next.version, next.root().commit.into());
        return Ok(Published::Ours);
    }
    if next.bookmark_if_newest()? { Ok(Published::Ours) } else { judge(next) }
}

/// Asks later versions which commit they descend from.
fn judge(next: &Snapshot) -> Result<Published> {
    let parent = match versions::read_root(&next.store, next.version + 1) {
        Ok(child) => child.parent,
        Err(Error::NotFound(_)) => None,
        Err(error) => return Err(error),
    };
    let is_ours = match parent {
        Some(parent) => parent == next.root().commit,
        None => {
            let latest = Snapshot::empty(next.store.clone())?.latest_of_table()?;
            let receipts = latest.receipts(&Control::default())?;
            let forgotten = || versions::expired(&next.store, next.version);
            latest.root().table == next.root().table
                && receipts.get(next.version).ok_or_else(forgotten)?.is_of(next.root())
        }
    };
    Ok(if is_ours { Published::Ours } else { Published::Theirs })
}

/// A hold on the bookmark, if that alone shows this version to be the newest.
pub(super) fn hold_if_newest(snapshot: &Snapshot) -> Result<Option<Hold>> {
    let Some(bookmark) = snapshot.store.bookmark() else { return Ok(None) };
    match bookmark.hold_if_at(snapshot.version, snapshot.root().commit.into()) {
        Some(hold) if !bookmark.has(&versions::name(snapshot.version + 1))? => Ok(Some(hold)),
        _ => Ok(None),
    }
}
