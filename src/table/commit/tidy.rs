//! The small share of upkeep that each write does in its own commit, so that users need do none.

use std::sync::Arc;

use crate::base::Error;
use crate::table::draft::{Draft, FragmentMerge, fit_together};
use crate::table::indexing::catch_up;
use crate::table::version::{Fragment, SegmentEntry, Snapshot};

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
pub(crate) struct Tidying {
    merge: Option<FragmentMerge>,
    segments: Vec<(u64, SegmentEntry)>,
    /// The version that it was prepared on; 0 if none was tried.
    version: u64,
    failure: Option<String>,
}

impl Tidying {
    /// Whatever is due along with `draft`. A failure does not fail the write: it is logged and noted, and
    /// the next write tries again.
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
        let mut failure = None;
        let mut note =
            |work: &str, error: Error| failure = report_failure(&base, work, &error).or(failure.take());
        let merge = due(&base.fragments).and_then(|inputs| {
            tracing::debug!(
                table = base.store.storage().location(),
                "merging {} small fragments",
                inputs.len()
            );
            FragmentMerge::write(&base, inputs, &Default::default(), |_| ())
                .map_err(|error| note("merging small fragments", error))
                .ok()
        });
        let segments = catch_up(&base).map_err(|error| note("indexing new rows", error)).unwrap_or_default();
        for (_, segment) in &segments {
            tracing::debug!(table = base.store.storage().location(), "indexed {} rows", segment.rows);
        }
        Self { merge, segments, version: base.version, failure }
    }

    /// `draft` with as much of the upkeep as still applies.
    pub fn applied_to(&self, draft: &Draft) -> Draft {
        let mut tidied = draft.clone();
        // A cleanup since then may have taken the files for leftovers.
        if self.version == 0 || draft.base.root().cleaned_at() > self.version {
            return tidied;
        }
        if self.merge.as_ref().is_some_and(|merge| merge.apply(&mut tidied).is_err()) {
            tidied = draft.clone();
        }
        tidied.add_segments(&self.segments);
        tidied.root.upkeep_failure.clone_from(&self.failure);
        tidied
    }
}

/// The longest run of last fragments that are small, many, and of like size.
fn due(fragments: &[Arc<Fragment>]) -> Option<&[Arc<Fragment>]> {
    let mut rows = 0;
    let mut bytes = 0;
    let mut largest = 0;
    let mut best = None;
    for (start, fragment) in fragments.iter().enumerate().rev().take(MAX_INPUTS) {
        let run = &fragments[start..];
        if fragment.bytes() >= SMALL_BYTES || fragment.live_rows() >= SMALL_ROWS {
            break;
        }
        rows += fragment.live_rows();
        bytes += fragment.bytes();
        largest = fragment.live_rows().max(largest);
        if bytes > MAX_BYTES || !fit_together(run, rows) {
            break;
        }
        if run.len() >= FAN_IN && largest * GROWTH <= rows {
            best = Some(run);
        }
    }
    best
}

/// Logs that some upkeep has failed, and returns the same words. Being cancelled or overtaken is no failure.
pub(crate) fn report_failure(snapshot: &Snapshot, work: &str, error: &Error) -> Option<String> {
    const MOST_CHARS: usize = 500;
    if matches!(error, Error::Cancelled | Error::NotFound(_)) {
        return None;
    }
    let failure: String = format!("{work} failed: {error}").chars().take(MOST_CHARS).collect();
    tracing::warn!(table = snapshot.store.storage().location(), "{failure}");
    Some(failure)
}
