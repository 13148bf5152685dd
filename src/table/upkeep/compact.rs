//! Compaction on request: which fragments are worth rewriting, and the commit that swaps them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::base::{Error, Result, locked};
use crate::io::FileRef;
use crate::table::Table;
use crate::table::draft::{Draft, FragmentMerge, fit_together};
use crate::table::manifest::versions;
use crate::table::version::Fragment;
use crate::table::write::FRAGMENT_BYTES;

/// A fragment is rewritten on its own once one in this many of its rows is deleted.
const DELETED_SHARE: u64 = 10;
/// A fragment of either size is not rewritten just to take in neighbours under a quarter of its size.
const LARGE_BYTES: u64 = 2 << 20;
const LARGE_ROWS: u64 = 1 << 19;

/// What a compaction did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// How many fragments were rewritten.
    pub fragments_removed: u64,
    /// How many took their place.
    pub fragments_added: u64,
    /// How many rows were copied.
    pub rows_rewritten: u64,
}

impl Table {
    /// Merges small fragments, and rewrites those with many deleted rows or with dropped columns.
    /// Row ids and order stay the same, so indexes stay valid. Other writers can carry on meanwhile.
    pub fn compact(&mut self) -> Result<Compacted> {
        self.compact_with(false)
    }

    /// Compacts so that no file of the new version holds any byte of a row or column removed until now.
    /// A [`cleanup`](Self::cleanup) of the older versions then erases those bytes, unless
    /// [other branches hold them](Self::branches_holding_removed), which it logs as a warning.
    ///
    /// Fails on a bucket with versioning, where deleting an object erases nothing.
    pub fn purge(&mut self) -> Result<Compacted> {
        let storage = self.snapshot.store.storage();
        let oldest =
            self.snapshot.file_refs().next().map_or_else(|| versions::path(self.version()), FileRef::path);
        if storage.retains_deleted(&oldest)? {
            return Err(Error::unsupported(
                "this bucket has versioning, so a cleanup would leave the purged rows in its old objects. Add a \
                 lifecycle rule that expires noncurrent versions, and set the storage option \
                 `noncurrent_versions_expire` to true",
            )
            .at_path(storage.location()));
        }
        let compacted = self.compact_with(true)?;
        self.abandon_upkeep();
        // The purge has landed, so a failure to look is not the caller's.
        match self.branches_holding_removed() {
            Ok(holders) if holders.is_empty() => {}
            Ok(holders) => {
                tracing::warn!(table = self.location(), "the branches {holders:?} still hold what was purged")
            }
            Err(_) if self.pending.is_some() => {}
            Err(error) => {
                tracing::warn!(table = self.location(), "other branches may hold what was purged: {error}")
            }
        }
        Ok(compacted)
    }

    fn compact_with(&mut self, purge: bool) -> Result<Compacted> {
        let mut done: Option<Vec<FragmentMerge>> = None;
        let (compacted, emptied_indexes) = self.commit(if purge { "purge" } else { "compact" }, |_| {
            Ok(move |draft: &mut Draft| {
                let mut merges = Vec::new();
                let mut all_apply = done.is_some();
                for merge in done.take().into_iter().flatten() {
                    if merge.apply(draft)? {
                        merges.push(merge);
                    } else {
                        all_apply = false;
                    }
                }
                draft.store_categories()?;
                if purge {
                    draft.trim_categories()?;
                    draft.note_purge();
                }
                if !all_apply {
                    merges.extend(rewrite(draft, purge)?);
                }
                let compacted = summary(done.insert(merges));
                Ok((compacted, purge && drop_stale_segments(draft)?))
            })
        })?;
        self.reindex_if(emptied_indexes);
        Ok(compacted)
    }

    /// Compacts the table, then brings every index up to date: new rows are indexed, small segments are
    /// merged, and a vector index is retrained if its data has drifted or grown much.
    pub fn optimize(&mut self) -> Result<()> {
        self.compact()?;
        self.optimize_indexes()
    }
}

fn summary(merges: &[FragmentMerge]) -> Compacted {
    let sum = |count: fn(&FragmentMerge) -> u64| merges.iter().map(count).sum();
    Compacted {
        fragments_removed: sum(|merge| merge.inputs.len() as u64),
        fragments_added: sum(|merge| merge.outputs.len() as u64),
        rows_rewritten: sum(|merge| merge.inputs.live_rows()),
    }
}

/// Rewrites, in `draft`, all that is worth it.
fn rewrite(draft: &mut Draft, purge: bool) -> Result<Vec<FragmentMerge>> {
    let old = draft.clone();
    let fields: HashSet<_> = old.field_ids.iter().map(|id| id.0).collect();
    let wasteful_blobs = old.wasteful_blob_files(purge)?;
    let is_wasteful = |fragment: &Fragment| {
        let deleted = fragment.rows() - fragment.live_rows();
        let has_dropped =
            fragment.files().iter().flat_map(|file| &file.fields).any(|id| !fields.contains(id));
        let has_dead_blobs = fragment.blob_uses().any(|used| wasteful_blobs.contains(&used.file.id()));
        has_dropped || has_dead_blobs || deleted > 0 && (purge || deleted * DELETED_SHARE >= fragment.rows())
    };
    let mut groups = Vec::new();
    let mut rest = &old.fragments[..];
    while let Some(neighbours) = rest.split_off(..fitting(rest)).filter(|neighbours| !neighbours.is_empty()) {
        choose(neighbours, &is_wasteful, &mut groups);
    }
    let total = groups.iter().copied().flatten().map(|fragment| fragment.live_rows()).sum();
    let done = Mutex::new(0);
    let merges = old.store.context().side_by_side(groups, |group| {
        FragmentMerge::write(&old, group, &wasteful_blobs, |rows| {
            let mut done = locked(&done);
            *done += rows;
            old.control.progress("compacting", *done, total);
        })
    })?;
    merges.iter().try_for_each(|merge| merge.apply(draft).map(drop))?;
    Ok(merges)
}

/// How many of the first `fragments` make up one full fragment; at least one, if there are any.
fn fitting(fragments: &[Arc<Fragment>]) -> usize {
    let mut rows = 0;
    let mut bytes = 0_u64;
    let fit = fragments.iter().enumerate().take_while(|&(at, fragment)| {
        rows += fragment.live_rows();
        bytes = bytes.saturating_add(fragment.live_bytes());
        at == 0 || bytes <= FRAGMENT_BYTES && fit_together(&fragments[..=at], rows)
    });
    fit.count()
}

/// Adds to `groups` the runs of `neighbours` that are worth rewriting as one.
fn choose<'a>(
    neighbours: &'a [Arc<Fragment>],
    is_wasteful: &impl Fn(&Fragment) -> bool,
    groups: &mut Vec<&'a [Arc<Fragment>]>,
) {
    let total: u64 = neighbours.iter().map(|fragment| fragment.live_bytes()).sum();
    let dwarfs_the_rest = |fragment: &Arc<Fragment>| {
        let bytes = fragment.live_bytes();
        let is_large = bytes >= LARGE_BYTES || fragment.live_rows() >= LARGE_ROWS;
        (neighbours.len() == 1 || is_large && total - bytes < bytes / 4) && !is_wasteful(fragment)
    };
    match neighbours.iter().position(dwarfs_the_rest) {
        Some(at) => {
            choose(&neighbours[..at], is_wasteful, groups);
            choose(&neighbours[at + 1..], is_wasteful, groups);
        }
        None if neighbours.is_empty() => {}
        None => groups.push(neighbours),
    }
}

/// Drops the index segments that hold deleted rows. Returns whether there were any.
fn drop_stale_segments(draft: &mut Draft) -> Result<bool> {
    let mut stale = HashSet::new();
    for (_, segment) in draft.segments() {
        if draft.fragments.count(segment.ids.clone(), &draft.control)? < segment.rows {
            stale.insert(segment.file);
        }
    }
    for entry in &mut draft.edit().indexes {
        entry.segments.retain(|segment| !stale.contains(&segment.file));
    }
    Ok(!stale.is_empty())
}
