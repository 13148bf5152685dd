//! Extending, merging and retraining indexes as the table changes.

use std::ops::Range;

use super::segments::{audited, build_anew, build_segments, train_model};
use crate::base::{Result, sort};
use crate::io::FileRef;
use crate::table::draft::Draft;
use crate::table::version::{IndexEntry, SegmentEntry};

/// A write indexes at most this many times the tail that an index tolerates, which bounds its delay.
const TIDIED_TAILS: u64 = 64;
/// `optimize` merges segments of up to this many rows whatever their neighbours' size.
const ALWAYS_MERGED_ROWS: u64 = 1 << 20;

/// New segments, each with the id of its index, for a bounded part of any tail that has grown large.
pub(crate) fn catch_up(draft: &Draft) -> Result<Vec<(u64, SegmentEntry)>> {
    build(draft, |entry| Ok(Vec::from_iter(large_tail(draft, entry)?)))
}

/// New segments for every committed row that the `chosen` indexes lack.
pub(crate) fn cover(draft: &Draft, chosen: impl Fn(&IndexEntry) -> bool) -> Result<Vec<(u64, SegmentEntry)>> {
    build(draft, |entry| Ok(if chosen(entry) { entry.uncovered(0..draft.committed_ids) } else { Vec::new() }))
}

fn build(
    draft: &Draft,
    ranges_of: impl Fn(&IndexEntry) -> Result<Vec<Range<u64>>>,
) -> Result<Vec<(u64, SegmentEntry)>> {
    let mut built = Vec::new();
    for entry in &draft.indexes {
        for ids in ranges_of(entry)? {
            built.extend(fitted(draft, entry, ids)?.into_iter().map(|segment| (entry.id, segment)));
        }
    }
    Ok(built)
}

/// Neighbouring segments and gaps that may become one segment.
struct SegmentRun {
    ids: Range<u64>,
    live_rows: u64,
    /// Whether it is one segment that can stay as it is.
    is_settled: bool,
}

/// Segments over `ids`. Rows that have drifted from the newest model, or outgrown it, get their own.
fn fitted(draft: &Draft, entry: &IndexEntry, ids: Range<u64>) -> Result<Vec<SegmentEntry>> {
    let segments = rebuilt(draft, entry, vec![ids.clone()])?;
    // Drift shows in how the rows fit the model, so it is known only once they are indexed.
    if entry.segments.is_empty() || !needs_retraining(draft, entry, &segments)? {
        return Ok(segments);
    }
    let own = build_anew(draft, entry, ids, &draft.control)?;
    Ok(if own.is_empty() { segments } else { own })
}

/// Segments over ascending `ranges`, with the model of the newest segment, or else a new one.
fn rebuilt(draft: &Draft, entry: &IndexEntry, ranges: Vec<Range<u64>>) -> Result<Vec<SegmentEntry>> {
    let build = |model: Option<FileRef>| {
        let built = ranges.into_iter().map(|ids| build_segments(draft, entry, model, ids, &draft.control));
        built.collect::<Result<Vec<_>>>().map(|built| built.concat())
    };
    match entry.segments.last() {
        Some(newest) => build(newest.model),
        None => {
            let model = train_model(draft, entry, 0..draft.committed_ids, &draft.control)?;
            audited(draft, entry, build(model)?, &draft.control)
        }
    }
}

/// The unindexed tail, if it is large, with the last segments while they are no larger than what
/// follows them. So a row is indexed a logarithmic number of times, and segments stay few.
fn large_tail(draft: &Draft, entry: &IndexEntry) -> Result<Option<Range<u64>>> {
    let mut start = entry.segments.last().map_or(0, |last| last.ids.end);
    let tolerated = entry.index.kind().tolerated_tail();
    if draft.committed_ids.saturating_sub(start) < tolerated {
        return Ok(None);
    }
    let mut rows = draft.fragments.count(start..draft.committed_ids, &draft.control)?;
    if rows < tolerated {
        return Ok(None);
    }
    let most = tolerated * TIDIED_TAILS;
    if rows > most {
        return Ok(Some(
            start..draft.id_at(draft.fragments.count(0..start, &draft.control)? + most, &draft.control)?,
        ));
    }
    for segment in entry.segments.iter().rev() {
        if segment.rows > rows * 2 || rows + segment.rows > most.min(entry.most_rows()) {
            break;
        }
        start = segment.ids.start;
        rows += segment.rows;
    }
    Ok(Some(start..draft.committed_ids))
}

/// The ranges that `optimize` builds anew: gaps, segments that are a quarter dead, and neighbours that
/// fit in one segment. A large segment is not rebuilt for the sake of a few rows.
fn ranges_to_merge(draft: &Draft, entry: &IndexEntry) -> Result<Vec<Range<u64>>> {
    let gaps = entry.uncovered(0..draft.committed_ids).into_iter().map(|ids| (ids, None));
    let mut pieces: Vec<_> =
        entry.segments.iter().map(|old| (old.ids.clone(), Some(old.rows))).chain(gaps).collect();
    sort::sort_by_key(&mut pieces, |(ids, _)| ids.start);
    let mut stretches: Vec<SegmentRun> = Vec::new();
    for (ids, built_rows) in pieces {
        let live_rows = draft.fragments.count(ids.clone(), &draft.control)?;
        if live_rows == 0 {
            continue;
        }
        let mut next = SegmentRun {
            ids,
            live_rows,
            is_settled: built_rows.is_some_and(|rows| live_rows >= rows - rows / 4),
        };
        while let Some(before) = stretches.pop_if(|before| {
            let rows = before.live_rows + next.live_rows;
            let is_too_costly =
                |stretch: &SegmentRun| stretch.is_settled && stretch.live_rows > rows - rows / 8;
            rows <= entry.most_rows()
                && (rows <= ALWAYS_MERGED_ROWS || !(is_too_costly(before) || is_too_costly(&next)))
        }) {
            next = SegmentRun {
                ids: before.ids.start..next.ids.end,
                live_rows: before.live_rows + next.live_rows,
                is_settled: false,
            };
        }
        stretches.push(next);
    }
    Ok(stretches.into_iter().filter(|stretch| !stretch.is_settled).map(|stretch| stretch.ids).collect())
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
    let ranges = ranges_to_merge(draft, entry)?;
    let mut segments = Vec::new();
    for old in &entry.segments {
        let is_merged = ranges.iter().any(|ids| ids.contains(&old.ids.start));
        if !is_merged && draft.fragments.count(old.ids.clone(), &draft.control)? > 0 {
            segments.push(old.clone());
        }
    }
    if !ranges.is_empty() {
        segments.extend(rebuilt(draft, entry, ranges)?);
        sort::sort_by_key(&mut segments, |segment| segment.ids.start);
    }
    if !needs_retraining(draft, entry, &segments)? {
        return Ok(segments);
    }
    build_anew(draft, entry, 0..draft.committed_ids, &draft.control)
}
