//! Rewrites neighbouring fragments as fewer ones, under the same row ids.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::Draft;
use crate::base::{FileId, Result};
use crate::table::read::reread;
use crate::table::version::{Columns, Fragment, Fragments, MAX_ROWS};
use crate::table::write::{BlobSources, FragmentWriter};

/// The ids that `fragments`, which must not be empty, stretch over.
pub(crate) fn span_of(fragments: &[Arc<Fragment>]) -> Range<u64> {
    fragments[0].span().start..fragments[fragments.len() - 1].span().end
}

/// Whether these neighbours' rows could be one fragment.
pub(crate) fn fit_together(fragments: &[Arc<Fragment>], live_rows: u64) -> bool {
    span_of(fragments).end - span_of(fragments).start <= u32::MAX.into() && live_rows <= MAX_ROWS.into()
}

/// Written fragments, and those that they can take the place of.
pub(crate) struct FragmentMerge {
    pub inputs: Fragments,
    pub outputs: Vec<Arc<Fragment>>,
}

impl FragmentMerge {
    /// Copies the live rows of `inputs`, which are neighbours in `draft` that fit together.
    /// Blobs stay where they are, except those in `wasteful_blobs`. `on_rows` hears of each batch.
    pub fn write(
        draft: &Draft,
        inputs: &[Arc<Fragment>],
        wasteful_blobs: &HashSet<FileId>,
        mut on_rows: impl FnMut(u64),
    ) -> Result<Self> {
        // A column that no input stores is null in all of them, and need not be stored now either.
        let stored: HashSet<_> =
            inputs.iter().flat_map(|input| input.files()).flat_map(|file| &file.fields).collect();
        let columns = Columns::of(
            draft,
            (0..draft.field_ids.len()).filter(|&at| stored.contains(&draft.field_ids[at].0)),
        );
        let mut writer = FragmentWriter::new(&draft.store, &columns, &draft.control)
            .copying_blobs(BlobSources::of(inputs).emptying(wasteful_blobs));
        for read in reread(&draft.with_blob_pointers(), &columns.paths(), span_of(inputs), &draft.control)? {
            let (batch, ids) = read?;
            writer.write_with_ids(&batch, &ids)?;
            on_rows(ids.len() as u64);
        }
        Ok(Self { inputs: inputs.iter().cloned().collect(), outputs: writer.finish()? })
    }

    /// Swaps the outputs in, carrying over the deletions made since they were written. Does nothing,
    /// and returns false, if the inputs have been rewritten or have gained a file.
    pub fn apply(&self, draft: &mut Draft) -> Result<bool> {
        let places = draft.fragments.overlapping(span_of(&self.inputs));
        let is_input = |now: &Arc<Fragment>| {
            self.inputs.starting_at(now.span().start).is_some_and(|then| {
                let same_rows = then.span() == now.span() && then.rows() == now.rows();
                same_rows && now.files().iter().all(|file| then.files().contains(file))
            })
        };
        if !draft.fragments[places.clone()].iter().all(is_input) || !draft.holds_blobs_of(&self.outputs) {
            return Ok(false);
        }
        let deleted = self.inputs.minus(&draft.fragments, &draft.control)?;
        draft.splice(places, self.outputs.iter().cloned());
        draft.delete(deleted)?;
        Ok(true)
    }
}
