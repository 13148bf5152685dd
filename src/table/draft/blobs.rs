//! Which blob files are worth rewriting, and whether copied pointers are still safe to commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Draft;
use crate::base::{ColumnPath, FileId, Result};
use crate::layout::blob::{is_blob, pointers};
use crate::table::read::reread;
use crate::table::version::Fragment;

impl Draft {
    /// The blob files that are under half alive or, for a `purge`, that hold any dead byte.
    pub(crate) fn wasteful_blob_files(&self, purge: bool) -> Result<HashSet<FileId>> {
        let blobs = self.schema.fields().iter().filter(|field| is_blob(field));
        let columns: Vec<ColumnPath> = blobs.map(|field| field.name().into()).collect();
        let view = self.with_blob_pointers();
        // The live and the total bytes of each file.
        let mut files = HashMap::<FileId, (u64, u64)>::new();
        for fragment in self.fragments.iter().filter(|fragment| fragment.blob_uses().next().is_some()) {
            let all_alive = fragment.live_rows() == fragment.rows();
            for used in fragment.blob_uses() {
                let (alive, _) = files.entry(used.file.id()).or_insert((0, used.total));
                *alive = alive.saturating_add(if all_alive { used.bytes } else { 0 });
            }
            if all_alive {
                continue;
            }
            for read in reread(&view, &columns, fragment.span(), &self.control)? {
                for pointer in read?.0.columns().iter().flat_map(|stored| pointers(stored)).flatten() {
                    files
                        .entry(pointer.file)
                        .and_modify(|(alive, _)| *alive = alive.saturating_add(pointer.len));
                }
            }
        }
        files.retain(|_, &mut (alive, total)| alive < if purge { total } else { total.div_ceil(2) });
        Ok(files.into_keys().collect())
    }

    /// Whether every blob file that `written` point into is this change's own or still in the table.
    /// One that has left it since the pointers were copied may have been cleaned up, or purged.
    pub(crate) fn holds_blobs_of(&self, written: &[Arc<Fragment>]) -> bool {
        let mut needed = written.iter().flat_map(|fragment| fragment.blob_uses()).peekable();
        if needed.peek().is_none() {
            return true;
        }
        let listed = self.fragments.iter().flat_map(|fragment| fragment.blob_uses());
        let held: HashSet<_> = listed.map(|used| used.file.path()).chain(self.store.created()).collect();
        needed.all(|used| held.contains(&used.file.path()))
    }
}
