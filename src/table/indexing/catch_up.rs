//! Extending, merging and retraining indexes as the table changes.

use std::ops::Range;

use crate::base::Result;
use crate::index::{Index, ivf_pq};
use crate::io::FileRef;
use crate::table::{Draft, IndexEntry, SegmentEntry, Table};

/// A write indexes at most this many times [`tolerated_tail`] rows, which bounds its delay.
const TIDIED_TAILS: u64 = 64;
/// `optimize` merges segments of up to this many rows whatever their neighbours' size.
const ALWAYS_MERGED_ROWS: u64 = 1 << 20;

/// How many unindexed rows a read can scan in about the time of a look-up.
fn tolerated_tail(index: &Index) -> u64 {
    match index {
        Index::IvfPq(_) => 8 << 10,
        Index::FullText(_) => 1 << 10,
        Index::BTree | Index::Bitmap | Index::LabelList => 32 << 10,
    }
}

/// New segments, each with the id of its index, for a bounded part of any tail that has grown large.
pub(in crate::table) fn catch_up(draft: &Draft) -> Result<Vec<(u64, SegmentEntry)>> {
    build(draft, |entry| Ok(Vec::from_iter(draft.large_tail(entry)?)))
}

/// New segments for every committed row that the `chosen` indexes lack.
pub(in crate::table) fn cover(
    draft: &Draft,
    chosen: impl Fn(&IndexEntry) -> bool,
) -> Result<Vec<(u64, SegmentEntry)>> {
    build(draft, |entry| Ok(if chosen(entry) { entry.uncovered(0..draft.committed_ids) } else { Vec::new() }))
}

fn build(
    draft: &Draft,
    ranges_of: impl Fn(&IndexEntry) -> Result<Vec<Range<u64>>>,
) -> Result<Vec<(u64, SegmentEntry)>> {
    let mut built = Vec::new();
    for entry in &draft.indexes {
        for ids in ranges_of(entry)? {
            built.extend(draft.fitted(entry, ids)?.into_iter().map(|segment| (entry.id, segment)));
        }
    }
    Ok(built)
}

/// Neighbouring segments and gaps that may become one segment.
struct Stretch {
    ids: Range<u64>,
    live_rows: u64,
    /// Whether it is one segment that can stay as it is.
    is_settled: bool,
}

impl Draft {
    /// Segments over `ids`. Rows that have drifted from the newest model, or outgrown it, get their own.
    fn fitted(&self, entry: &IndexEntry, ids: Range<u64>) -> Result<Vec<SegmentEntry>> {
        let segments = self.rebuilt(entry, vec![ids.clone()])?;
        // Drift shows in how the rows fit the model, so it is known only once they are indexed.
        if entry.segments.is_empty() || !self.needs_retraining(entry, &segments)? {
            return Ok(segments);
        }
        let own = self.build_anew(entry, ids, &self.control)?;
        Ok(if own.is_empty() { segments } else { own })
    }

    /// Segments over ascending `ranges`, with the model of the newest segment, or else a new one.
    fn rebuilt(&self, entry: &IndexEntry, ranges: Vec<Range<u64>>) -> Result<Vec<SegmentEntry>> {
        let build = |model: Option<FileRef>| {
            let built = ranges.into_iter().map(|ids| self.build_segments(entry, model, ids, &self.control));
            built.collect::<Result<Vec<_>>>().map(|built| built.concat())
        };
        match entry.segments.last() {
            Some(newest) => build(newest.model),
            None => {
                let model = self.train(entry, 0..self.committed_ids, &self.control)?;
                self.audited(entry, build(model)?, &self.control)
            }
        }
    }

    /// The unindexed tail, if it is large, with the last segments while they are no larger than what
    /// follows them. So a row is indexed a logarithmic number of times, and segments stay few.
    fn large_tail(&self, entry: &IndexEntry) -> Result<Option<Range<u64>>> {
        let (mut start, tolerated) =
            (entry.segments.last().map_or(0, |last| last.ids.end), tolerated_tail(&entry.index));
        if self.committed_ids.saturating_sub(start) < tolerated {
            return Ok(None);
        }
        let mut rows = self.fragments.count(start..self.committed_ids, &self.control)?;
        if rows < tolerated {
            return Ok(None);
        }
        let most = tolerated * TIDIED_TAILS;
        if rows > most {
            return Ok(Some(
                start..self.id_at(self.fragments.count(0..start, &self.control)? + most, &self.control)?,
            ));
        }
        for segment in entry.segments.iter().rev() {
            if segment.rows > rows * 2 || rows + segment.rows > most.min(entry.most_rows()) {
                break;
            }
            (start, rows) = (segment.ids.start, rows + segment.rows);
        }
        Ok(Some(start..self.committed_ids))
    }

    /// The ranges that `optimize` builds anew: gaps, segments that are a quarter dead, and neighbours that
    /// fit in one segment. A large segment is not rebuilt for the sake of a few rows.
    fn ranges_to_merge(&self, entry: &IndexEntry) -> Result<Vec<Range<u64>>> {
        let gaps = entry.uncovered(0..self.committed_ids).into_iter().map(|ids| (ids, None));
        let mut pieces: Vec<_> =
            entry.segments.iter().map(|old| (old.ids.clone(), Some(old.rows))).chain(gaps).collect();
        pieces.sort_by_key(|(ids, _)| ids.start);
        let mut stretches: Vec<Stretch> = Vec::new();
        for (ids, built_rows) in pieces {
            let live_rows = self.fragments.count(ids.clone(), &self.control)?;
            if live_rows == 0 {
                continue;
            }
            let mut next = Stretch {
                ids,
                live_rows,
                is_settled: built_rows.is_some_and(|rows| live_rows >= rows - rows / 4),
            };
            while let Some(before) = stretches.pop_if(|before| {
                let rows = before.live_rows + next.live_rows;
                let is_too_costly =
                    |stretch: &Stretch| stretch.is_settled && stretch.live_rows > rows - rows / 8;
                rows <= entry.most_rows()
                    && (rows <= ALWAYS_MERGED_ROWS || !(is_too_costly(before) || is_too_costly(&next)))
            }) {
                next = Stretch {
                    ids: before.ids.start..next.ids.end,
                    live_rows: before.live_rows + next.live_rows,
                    is_settled: false,
                };
            }
            stretches.push(next);
        }
        Ok(stretches.into_iter().filter(|stretch| !stretch.is_settled).map(|stretch| stretch.ids).collect())
    }

    fn needs_retraining(&self, entry: &IndexEntry, segments: &[SegmentEntry]) -> Result<bool> {
        let Some(model) =
            segments.last().and_then(|newest| newest.model).filter(|_| entry.index.needs_model())
        else {
            return Ok(false);
        };
        let files: Vec<_> = segments.iter().map(|segment| &segment.file).collect();
        Ok(segments.iter().any(|segment| segment.model != Some(model))
            || ivf_pq::needs_retraining(&model, &files, &self.store)?)
    }

    /// All the segments that an index has once it is optimised.
    fn optimized(&self, entry: &IndexEntry) -> Result<Vec<SegmentEntry>> {
        let (ranges, mut segments) = (self.ranges_to_merge(entry)?, Vec::new());
        for old in &entry.segments {
            let is_merged = ranges.iter().any(|ids| ids.contains(&old.ids.start));
            if !is_merged && self.fragments.count(old.ids.clone(), &self.control)? > 0 {
                segments.push(old.clone());
            }
        }
        if !ranges.is_empty() {
            segments.extend(self.rebuilt(entry, ranges)?);
            segments.sort_by_key(|segment| segment.ids.start);
        }
        if !self.needs_retraining(entry, &segments)? {
            return Ok(segments);
        }
        self.build_anew(entry, 0..self.committed_ids, &self.control)
    }
}

impl Table {
    /// Compacts the table, then brings every index up to date: new rows are indexed, small segments are
    /// merged, and a vector index is retrained if its data has drifted or grown much.
    pub fn optimize(&mut self) -> Result<()> {
        self.compact()?;
        self.optimize_indexes()
    }

    /// The second half of [`optimize`](Self::optimize), which rewrites no data.
    pub fn optimize_indexes(&mut self) -> Result<()> {
        self.commit("optimize", |base| {
            let optimized = base.indexes.iter().map(|entry| Ok((entry.id, base.optimized(entry)?)));
            let (optimized, seen_ids) = (optimized.collect::<Result<Vec<_>>>()?, base.committed_ids);
            Ok(move |draft: &mut Draft| {
                for entry in &mut draft.edit().indexes {
                    let Some((_, segments)) = optimized.iter().find(|(id, _)| *id == entry.id) else {
                        continue;
                    };
                    entry.segments.retain(|raced| raced.ids.start >= seen_ids);
                    entry.segments.splice(..0, segments.iter().cloned());
                }
                Ok(())
            })
        })
    }
}
