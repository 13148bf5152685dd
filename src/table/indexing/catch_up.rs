//! Extending, merging and retraining indexes as the table changes.

use std::ops::Range;

use super::segments::{audited, build_anew, build_segments, train_model};
use crate::base::{Result, sort};
use crate::io::FileRef;
use crate::table::draft::Draft;
use crate::table::version::{IndexEntry, SegmentEntry};

/// Writes keep each segment more than this many times the size of the next. So segments are few, and a row is
/// indexed a logarithmic number of times.
const TIER_RATIO: u64 = 3;
/// The same for segments that share a model. They are searched as one, and a merge may have to train.
const TRAINED_TIER_RATIO: u64 = 2;
/// A segment is built again once one in this many of its rows is dead.
const DEAD_SHARE: u64 = 4;
/// Fewer rows say too little of how a model fits them, and are not worth a walk of their own.
const FEWEST_RETRAINED_ROWS: u64 = 8 << 10;
/// `optimize` merges segments of up to this many rows whatever their neighbours' size.
const ALWAYS_MERGED_ROWS: u64 = 1 << 20;

/// New segments for every committed row that the `chosen` indexes lack, each with the id of its index.
pub(crate) fn cover(draft: &Draft, chosen: impl Fn(&IndexEntry) -> bool) -> Result<Vec<(u64, SegmentEntry)>> {
    let mut built = Vec::new();
    for entry in draft.indexes.iter().filter(|entry| chosen(entry)) {
        for ids in entry.uncovered(0..draft.committed_ids) {
            built.extend(fitted(draft, entry, ids)?.into_iter().map(|segment| (entry.id, segment)));
        }
    }
    Ok(built)
}

/// Neighbouring segments and gaps that may become one segment.
pub(crate) struct SegmentRun {
    pub ids: Range<u64>,
    pub live_rows: u64,
    /// Whether it is one segment that can stay as it is.
    is_settled: bool,
}

/// Segments over `ids`. Rows that have drifted from their model, or outgrown it, get their own.
pub(crate) fn fitted(draft: &Draft, entry: &IndexEntry, ids: Range<u64>) -> Result<Vec<SegmentEntry>> {
    // The rows of the largest segment then keep their codes.
    let within = entry.segments.iter().filter(|old| ids.contains(&old.ids.start));
    let like = within.max_by_key(|old| old.rows).or(entry.segments.last());
    let segments = rebuilt(draft, entry, like, vec![ids.clone()])?;
    let rows: u64 = segments.iter().map(|segment| segment.rows).sum();
    // Drift shows in how the rows fit the model, so it is known only once they are indexed.
    if like.is_none() || rows < FEWEST_RETRAINED_ROWS || !needs_retraining(draft, entry, &segments)? {
        return Ok(segments);
    }
    let own = build_anew(draft, entry, ids, &draft.control)?;
    Ok(if own.is_empty() { segments } else { own })
}

/// Segments over ascending `ranges`, with the model of the segment that they are to be `like`, or else a new one.
fn rebuilt(
    draft: &Draft,
    entry: &IndexEntry,
    like: Option<&SegmentEntry>,
    ranges: Vec<Range<u64>>,
) -> Result<Vec<SegmentEntry>> {
    let build = |model: Option<FileRef>| {
        let built = ranges.into_iter().map(|ids| build_segments(draft, entry, model, ids, &draft.control));
        built.collect::<Result<Vec<_>>>().map(|built| built.concat())
    };
    match like {
        Some(segment) => build(segment.model),
        None => {
            let model = train_model(draft, entry, 0..draft.next_row_id, &draft.control)?;
            audited(draft, entry, build(model)?, &draft.control)
        }
    }
}

/// Each segment and each gap within `ids` that has a live row, in order.
pub(crate) fn segments_and_gaps(
    draft: &Draft,
    entry: &IndexEntry,
    ids: Range<u64>,
) -> Result<Vec<SegmentRun>> {
    let within = entry.segments.iter().filter(|old| ids.start <= old.ids.start && old.ids.end <= ids.end);
    let gaps = entry.uncovered(ids.clone()).into_iter().map(|ids| (ids, None));
    let mut runs = Vec::new();
    for (ids, built_rows) in within.map(|old| (old.ids.clone(), Some(old.rows))).chain(gaps) {
        let live_rows = draft.fragments.count(ids.clone(), &draft.control)?;
        let is_settled = built_rows.is_some_and(|rows| live_rows >= rows - rows / DEAD_SHARE);
        runs.extend((live_rows > 0).then_some(SegmentRun { ids, live_rows, is_settled }));
    }
    sort::sort_by_key(&mut runs, |run| run.ids.start);
    Ok(runs)
}

/// What is to be built of `runs`: gaps, segments with many dead rows, and neighbours that fit in one segment and
/// that `should_join` accepts.
fn to_build(
    entry: &IndexEntry,
    runs: Vec<SegmentRun>,
    should_join: impl Fn(&SegmentRun, &SegmentRun) -> bool,
) -> Vec<SegmentRun> {
    let mut joined: Vec<SegmentRun> = Vec::new();
    for mut next in runs {
        while let Some(before) = joined.pop_if(|before| {
            before.live_rows + next.live_rows <= entry.most_rows()
                && next.ids.end - before.ids.start <= u32::MAX.into()
                && should_join(before, &next)
        }) {
            next = SegmentRun {
                ids: before.ids.start..next.ids.end,
                live_rows: before.live_rows + next.live_rows,
                is_settled: false,
            };
        }
        joined.push(next);
    }
    joined.retain(|run| !run.is_settled);
    joined
}

/// What writes build of `runs`, joining none into more than `most_rows`.
pub(crate) fn in_tiers(entry: &IndexEntry, runs: Vec<SegmentRun>, most_rows: u64) -> Vec<SegmentRun> {
    let ratio = if entry.index.kind().trainer().is_some() { TRAINED_TIER_RATIO } else { TIER_RATIO };
    to_build(entry, runs, |before, next| {
        before.live_rows <= ratio * next.live_rows && before.live_rows + next.live_rows <= most_rows
    })
}

/// The ranges that `optimize` builds anew. A large segment is not rebuilt for the sake of a few rows.
fn ranges_to_merge(draft: &Draft, entry: &IndexEntry) -> Result<Vec<Range<u64>>> {
    let should_join = |before: &SegmentRun, next: &SegmentRun| {
        let rows = before.live_rows + next.live_rows;
        let is_too_costly = |run: &SegmentRun| run.is_settled && run.live_rows > rows - rows / 8;
        rows <= ALWAYS_MERGED_ROWS || !(is_too_costly(before) || is_too_costly(next))
    };
    let runs = segments_and_gaps(draft, entry, 0..draft.committed_ids)?;
    Ok(to_build(entry, runs, should_join).into_iter().map(|run| run.ids).collect())
}

fn needs_retraining(draft: &Draft, entry: &IndexEntry, segments: &[SegmentEntry]) -> Result<bool> {
    let model = segments.last().and_then(|newest| newest.model);
    let Some((trainer, model)) = entry.index.kind().trainer().zip(model) else { return Ok(false) };
    let files: Vec<_> = segments.iter().map(|segment| &segment.file).collect();
    Ok(segments.iter().any(|segment| segment.model != Some(model))
        || trainer.needs_retraining(&model, &files, &draft.store)?)
}

/// All the segments that an index has once it is optimised.
pub(crate) fn optimized_segments(draft: &Draft, entry: &IndexEntry) -> Result<Vec<SegmentEntry>> {
    // The ids of a transaction's own rows may yet shift.
    let mut entry = entry.clone();
    entry.segments.retain(|segment| segment.ids.end <= draft.committed_ids);
    let entry = &entry;
    let ranges = ranges_to_merge(draft, entry)?;
    let mut segments = Vec::new();
    for old in &entry.segments {
        let is_merged = ranges.iter().any(|ids| ids.contains(&old.ids.start));
        if !is_merged && draft.fragments.count(old.ids.clone(), &draft.control)? > 0 {
            segments.push(old.clone());
        }
    }
    if !ranges.is_empty() {
        segments.extend(rebuilt(draft, entry, entry.segments.last(), ranges)?);
        sort::sort_by_key(&mut segments, |segment| segment.ids.start);
    }
    if !needs_retraining(draft, entry, &segments)? {
        return Ok(segments);
    }
    build_anew(draft, entry, 0..draft.committed_ids, &draft.control)
}
