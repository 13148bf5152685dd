//! The small share of upkeep that each write does in its own commit, so that users need do none.

use std::sync::Arc;

use super::merge::{Merge, fit_together};
use crate::base::Result;
use crate::table::{Draft, Fragment, SegmentEntry, Table, indexing};

/// Fragments under both of these sizes are merged automatically.
const SMALL_BYTES: u64 = 4 << 20;
const SMALL_ROWS: u64 = 1 << 17;
/// How many small fragments it takes for a merge.
const FAN_IN: usize = 8;
/// A merge makes even its largest input this many times larger, so a row is copied only a few times.
const GROWTH: u64 = 4;
/// Bounds the work that one write takes on.
const MAX_INPUTS: usize = 256;
const MAX_BYTES: u64 = SMALL_BYTES * FAN_IN as u64;

/// Upkeep that was prepared on committed rows, to ride along with a write.
#[derive(Default)]
pub(in crate::table) struct Tidying {
    merge: Option<Merge>,
    segments: Vec<(u64, SegmentEntry)>,
    /// The version that it was prepared on.
    version: u64,
}

impl Tidying {
    /// Whatever is due along with `draft`. Failures are dropped: the next write tries again.
    pub fn plan(draft: &Draft) -> Self {
        let adds_rows = draft.next_row_id > draft.committed_ids;
        // A sort, an overwrite or a change of columns would make the work useless.
        let keeps_rows =
            draft.fragments.first().is_some_and(|first| first.span().start < draft.committed_ids);
        if !adds_rows || !keeps_rows || draft.field_ids != draft.base.field_ids {
            return Self::default();
        }
        let _timer = draft.control.phase("tidy");
        let base = Draft::new(draft.base.clone(), &draft.store, &draft.control);
        let merge = due(&base.fragments)
            .and_then(|inputs| Merge::write(&base, inputs, &Default::default(), |_| ()).ok());
        Self { merge, segments: indexing::catch_up(&base, false).unwrap_or_default(), version: base.version }
    }

    /// `draft` with as much of the upkeep as still applies.
    pub fn applied_to(&self, draft: &Draft) -> Draft {
        let mut tidied = draft.clone();
        // A cleanup since then may have taken the files for leftovers.
        if draft.base.root().cleaned_at() > self.version {
            return tidied;
        }
        if self.merge.as_ref().is_some_and(|merge| merge.apply(&mut tidied).is_err()) {
            tidied = draft.clone();
        }
        tidied.add_segments(&self.segments);
        tidied
    }
}

/// The longest run of last fragments that are small, many, and of like size.
fn due(fragments: &[Arc<Fragment>]) -> Option<&[Arc<Fragment>]> {
    let (mut rows, mut bytes, mut largest, mut best) = (0, 0, 0, None);
    for (start, fragment) in fragments.iter().enumerate().rev().take(MAX_INPUTS) {
        let run = &fragments[start..];
        if fragment.bytes() >= SMALL_BYTES || fragment.live_rows() >= SMALL_ROWS {
            break;
        }
        (rows, bytes, largest) =
            (rows + fragment.live_rows(), bytes + fragment.bytes(), fragment.live_rows().max(largest));
        if bytes > MAX_BYTES || !fit_together(run, rows) {
            break;
        }
        if run.len() >= FAN_IN && largest * GROWTH <= rows {
            best = Some(run);
        }
    }
    best
}

impl Table {
    /// After a change that emptied indexes, builds them again. That change has landed and an index
    /// only adds speed, so a failure here is not the caller's: later writes catch up.
    pub(in crate::table) fn reindex_if(&mut self, emptied: bool) {
        if emptied {
            let _: Result<()> = self.commit("index", |base| {
                let segments = indexing::catch_up(base, true)?;
                Ok(move |draft: &mut Draft| {
                    draft.add_segments(&segments);
                    Ok(())
                })
            });
        }
    }
}
