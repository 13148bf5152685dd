//! Chooses the next chore that keeps a table quick: which fragments to rewrite, and which index segments to build.

use std::ops::Range;
use std::sync::Arc;

use super::chore::{Chore, ChoreTarget};
use crate::base::Result;
use crate::table::draft::{Draft, fit_together, span_of};
use crate::table::indexing::{in_tiers, segments_and_gaps};
use crate::table::version::{Fragment, IndexEntry};

/// Fragments under both of these sizes are merged.
const SMALL_BYTES: u64 = 4 << 20;
const SMALL_ROWS: u64 = 1 << 17;
/// How many small fragments it takes for a merge.
const FAN_IN: usize = 8;
/// A merge makes even its largest input this many times larger, so a row is copied only a few times.
const GROWTH: u64 = 4;
/// The bounds of a merge.
const MAX_INPUTS: usize = 256;
const MAX_BYTES: u64 = SMALL_BYTES * FAN_IN as u64;
/// A fragment is rewritten once one in this many of its rows is dead, and those reach either size.
const DEAD_SHARE: u64 = 4;
const DEAD_BYTES: u64 = 256 << 10;
const DEAD_ROWS: u64 = 16 << 10;
/// A unit of work takes about as long as a small commit. It rewrites this much, or indexes that many tails.
const UNIT_BYTES: u64 = 2 << 20;
const UNIT_ROWS: u64 = 1 << 17;
const UNIT_TAILS: u64 = 16;
/// On a remote store each segment costs a round trip, both to write and to open.
const REMOTE_TAIL_FACTOR: u64 = 8;

/// How large a chore may be: up to either size.
#[derive(Clone, Copy)]
pub(super) struct ChoreLimit {
    pub units: u64,
    pub rows: u64,
}

impl ChoreLimit {
    pub const UNIT: Self = Self { units: 1, rows: 0 };
    pub const ANY: Self = Self { units: 0, rows: u64::MAX };

    pub fn covers(self, fragments: &[Arc<Fragment>]) -> bool {
        let (rows, bytes) = live_size(fragments);
        self.covers_size(rows, bytes)
    }

    fn covers_size(self, rows: u64, bytes: u64) -> bool {
        rows <= self.rows || rows <= self.units * UNIT_ROWS && bytes <= self.units * UNIT_BYTES
    }
}

fn live_size(fragments: &[Arc<Fragment>]) -> (u64, u64) {
    let rows = fragments.iter().map(|fragment| fragment.live_rows()).sum();
    (rows, fragments.iter().map(|fragment| fragment.live_bytes()).fold(0, u64::saturating_add))
}

/// The fragments within the `free` ids to rewrite next. Small ones are merged only if `merges_small`.
pub(super) fn due_merge(
    draft: &Draft,
    free: &[Range<u64>],
    merges_small: bool,
    limit: ChoreLimit,
) -> Option<Chore> {
    let within = |ids: &Range<u64>| {
        let from = draft.fragments.partition_point(|fragment| fragment.span().start < ids.start);
        let rest = &draft.fragments[from..];
        &rest[..rest.partition_point(|fragment| fragment.span().end <= ids.end)]
    };
    let groups = free.iter().rev().map(within);
    let runs = groups.clone().flat_map(|group| group.chunk_by(|a, b| is_small(a) && is_small(b)).rev());
    let inputs = runs
        .filter(|_| merges_small)
        .find_map(|run| of_like_size(run, limit))
        .or_else(|| groups.clone().find_map(|group| around_the_most_wasteful(group, limit)))?;
    Some(Chore { target: ChoreTarget::Fragments, ids: span_of(inputs), rows: live_size(inputs).0 })
}

fn is_small(fragment: &Fragment) -> bool {
    fragment.live_bytes() < SMALL_BYTES && fragment.live_rows() < SMALL_ROWS
}

/// The most of the last of these `small` fragments that are many, and of like size.
fn of_like_size(small: &[Arc<Fragment>], limit: ChoreLimit) -> Option<&[Arc<Fragment>]> {
    let mut rows = 0;
    let mut bytes = 0_u64;
    let mut largest = 0;
    let mut best = None;
    for (start, fragment) in small.iter().enumerate().rev().take(MAX_INPUTS) {
        let run = &small[start..];
        rows += fragment.live_rows();
        bytes = bytes.saturating_add(fragment.live_bytes());
        largest = fragment.live_rows().max(largest);
        if bytes > MAX_BYTES || !limit.covers_size(rows, bytes) || !fit_together(run, rows) {
            break;
        }
        if run.len() >= FAN_IN && largest * GROWTH <= rows {
            best = Some(run);
        }
    }
    best
}

/// The fragment with the greatest share of dead rows, if they are many, and its small neighbours. Without those,
/// fragments would grow in number as they shrink.
fn around_the_most_wasteful(fragments: &[Arc<Fragment>], limit: ChoreLimit) -> Option<&[Arc<Fragment>]> {
    let is_due = |&at: &usize| {
        let fragment = &fragments[at];
        let dead = fragment.rows() - fragment.live_rows();
        dead * DEAD_SHARE >= fragment.rows()
            && (dead >= DEAD_ROWS || fragment.bytes() - fragment.live_bytes() >= DEAD_BYTES)
            && limit.covers(&fragments[at..=at])
    };
    let live_share = |&at: &usize| (fragments[at].live_rows() << 32) / fragments[at].rows();
    let mut start = (0..fragments.len()).filter(is_due).min_by_key(live_share)?;
    let mut end = start + 1;
    let fits = |run: &[Arc<Fragment>]| {
        let (rows, bytes) = live_size(run);
        run.len() <= MAX_INPUTS
            && bytes <= MAX_BYTES
            && limit.covers_size(rows, bytes)
            && fit_together(run, rows)
    };
    while start > 0 && is_small(&fragments[start - 1]) && fits(&fragments[start - 1..end]) {
        start -= 1;
    }
    while end < fragments.len() && is_small(&fragments[end]) && fits(&fragments[start..=end]) {
        end += 1;
    }
    Some(&fragments[start..end])
}

fn tolerated_tail(draft: &Draft, entry: &IndexEntry) -> u64 {
    entry.index.kind().tolerated_tail() * if draft.store.is_remote() { REMOTE_TAIL_FACTOR } else { 1 }
}

/// How many rows one unit of work indexes.
pub(super) fn unit_rows(draft: &Draft, entry: &IndexEntry) -> u64 {
    tolerated_tail(draft, entry) * UNIT_TAILS
}

/// The segment within the `free` ids for a commit to build next. The newest rows come first.
pub(super) fn due_segment(
    draft: &Draft,
    entry: &IndexEntry,
    free: &[Range<u64>],
    limit: ChoreLimit,
) -> Result<Option<Chore>> {
    let unit = unit_rows(draft, entry);
    let most = limit.rows.max(limit.units * unit);
    let target = ChoreTarget::Index(entry.id);
    let tail = entry.segments.last().map_or(0, |last| last.ids.end);
    for ids in free.iter().rev() {
        let mut runs = segments_and_gaps(draft, entry, ids.clone())?;
        runs.pop_if(|last| last.ids.start >= tail && last.live_rows < tolerated_tail(draft, entry));
        for run in in_tiers(entry, runs, most).into_iter().rev() {
            if run.live_rows <= most {
                return Ok(Some(Chore { target, ids: run.ids, rows: run.live_rows }));
            }
            // A gap can be filled a part at a time.
            if most >= unit && entry.uncovered(run.ids.clone()).first() == Some(&run.ids) {
                let before = draft.fragments.count(0..run.ids.start, &draft.control)?;
                let ids = run.ids.start..draft.id_at(before + most, &draft.control)?;
                return Ok(Some(Chore { target, ids, rows: most }));
            }
        }
    }
    Ok(None)
}

/// The same for a segment that is too large for a small commit. It leaves out the last small ones, which any
/// writer may merge with later rows meanwhile.
pub(super) fn due_large_segment(
    draft: &Draft,
    entry: &IndexEntry,
    free: &[Range<u64>],
) -> Result<Option<Chore>> {
    for ids in free.iter().rev() {
        let mut runs = segments_and_gaps(draft, entry, ids.clone())?;
        while runs.pop_if(|last| last.live_rows <= unit_rows(draft, entry) / 2).is_some() {}
        if let Some(run) = in_tiers(entry, runs, u64::MAX).pop() {
            return Ok(Some(Chore {
                target: ChoreTarget::Index(entry.id),
                ids: run.ids,
                rows: run.live_rows,
            }));
        }
    }
    Ok(None)
}
