//! Trains an index and builds its segments over a version's rows.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Control, Result};
use crate::index::SegmentInput;
use crate::io::FileRef;
use crate::table::draft::{Draft, unique};
use crate::table::read::table_values;
use crate::table::version::{IndexEntry, SegmentEntry, Snapshot};

/// Searches are quickest with few segments; this bounds the cost of rebuilding one.
const DEFAULT_SEGMENT_ROWS: u64 = 1 << 25;

impl IndexEntry {
    pub(super) fn most_rows(&self) -> u64 {
        self.segment_rows.unwrap_or(DEFAULT_SEGMENT_ROWS).max(1)
    }
}

pub(crate) fn train_model(
    snapshot: &Arc<Snapshot>,
    entry: &IndexEntry,
    ids: Range<u64>,
    control: &Control,
) -> Result<Option<FileRef>> {
    let Some(trainer) = entry.index.kind().trainer() else { return Ok(None) };
    trainer.train(&table_values(snapshot, &snapshot.indexed(entry)?, ids, control)?, &snapshot.store, control)
}

/// Segments over `ids`, with a model of their own if the index has one.
pub(crate) fn build_anew(
    snapshot: &Arc<Snapshot>,
    entry: &IndexEntry,
    ids: Range<u64>,
    control: &Control,
) -> Result<Vec<SegmentEntry>> {
    let model = train_model(snapshot, entry, ids.clone(), control)?;
    audited(snapshot, entry, build_segments(snapshot, entry, model, ids, control)?, control)
}

/// `segments`, which are the first of one model and in id order, with that model as they have calibrated it.
pub(crate) fn audited(
    snapshot: &Arc<Snapshot>,
    entry: &IndexEntry,
    segments: Vec<SegmentEntry>,
    control: &Control,
) -> Result<Vec<SegmentEntry>> {
    let Some((first, last)) = segments.first().zip(segments.last()) else { return Ok(segments) };
    let Some(trainer) = entry.index.kind().trainer() else { return Ok(segments) };
    let column = table_values(snapshot, &snapshot.indexed(entry)?, first.ids.start..last.ids.end, control)?;
    let earlier: Vec<_> = segments.iter().map(|segment| (segment.ids.clone(), segment.file)).collect();
    let store = &snapshot.store;
    let input =
        SegmentInput { column: &column, model: first.model.as_ref(), earlier: &earlier, store, control };
    let model = Some(trainer.audit(input)?);
    Ok(segments.into_iter().map(|old| SegmentEntry::new(old.ids, old.rows, old.file, model)).collect())
}

/// The ranges of the segments that would cover `ids`. None if the index has too few rows for its model.
pub(crate) fn segment_ranges(
    snapshot: &Snapshot,
    entry: &IndexEntry,
    model: Option<FileRef>,
    ids: Range<u64>,
    control: &Control,
) -> Result<Vec<(Range<u64>, u64)>> {
    if entry.index.kind().trainer().is_some() && model.is_none() {
        return Ok(Vec::new());
    }
    snapshot.split(ids, entry.most_rows(), control)
}

pub(crate) fn build_segment(
    snapshot: &Arc<Snapshot>,
    entry: &IndexEntry,
    model: Option<FileRef>,
    (ids, rows): (Range<u64>, u64),
    control: &Control,
) -> Result<SegmentEntry> {
    let column = table_values(snapshot, &snapshot.indexed(entry)?, ids.clone(), control)?;
    let is_within =
        |old: &&SegmentEntry| old.model == model && ids.start <= old.ids.start && old.ids.end <= ids.end;
    let earlier: Vec<_> =
        entry.segments.iter().filter(is_within).map(|old| (old.ids.clone(), old.file)).collect();
    let store = &snapshot.store;
    let input = SegmentInput { column: &column, model: model.as_ref(), earlier: &earlier, store, control };
    let file = entry.index.kind().build(input)?;
    Ok(SegmentEntry::new(ids, rows, file, model))
}

pub(crate) fn build_segments(
    snapshot: &Arc<Snapshot>,
    entry: &IndexEntry,
    model: Option<FileRef>,
    ids: Range<u64>,
    control: &Control,
) -> Result<Vec<SegmentEntry>> {
    let ranges = segment_ranges(snapshot, entry, model, ids, control)?;
    snapshot
        .store
        .context()
        .side_by_side(ranges, |range| build_segment(snapshot, entry, model, range, control))
}

/// Adds an index in place of any of its kind on its column. Rebuilding a unique key keeps it one.
pub(crate) fn install_index(draft: &mut Draft, mut entry: IndexEntry) -> Result<()> {
    draft.indexed(&entry)?;
    let is_same = |old: &mut IndexEntry| old.has_subject_of(&entry) && old.index.name() == entry.index.name();
    let replaced: Vec<_> = draft.edit().indexes.extract_if(.., is_same).collect();
    let was_unique = replaced.iter().any(|old| old.unique);
    let is_new_key = entry.unique && !was_unique;
    entry.unique |= was_unique;
    draft.edit().indexes.push(entry);
    if is_new_key { unique::check(draft, 0..draft.next_row_id, &draft.control) } else { Ok(()) }
}
