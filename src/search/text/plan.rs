//! Runs a text search in two steps: counting words among the live rows, then scoring by those counts.

use std::fmt::Write;
use std::ops::Range;

use super::TextSearch;
use super::columns::{self, RankedColumn};
use super::top::Top;
use crate::base::{ColumnPath, Error, Result, sort};
use crate::filter::TextMode;
use crate::index::full_text::{
    AnalyzedQuery, ColumnQuery, Counts, Part, Ranker, RowScope, Scorer, TextSegment,
};
use crate::search::hits::{Best, Hit};
use crate::search::request::Request;
use crate::table::{IndexEntry, SegmentEntry, plan_filter, read_footers_ahead, select_rows, table_column};

/// The most rows without a segment that one task reads.
const UNINDEXED_ROWS_PER_TASK: u64 = 1 << 18;
/// About the most memory that a row without a segment takes between the two steps.
const BYTES_PER_UNINDEXED_ROW: u64 = 64;
/// With fewer postings than this, ranking is over before other threads could join in.
const PARALLEL_POSTINGS: usize = 1 << 20;

/// One searched column.
struct SearchedColumn<'a> {
    path: &'a ColumnPath,
    weight: f32,
    /// The index, if its segments can answer the query.
    index: Option<&'a IndexEntry>,
}

impl<'a> SearchedColumn<'a> {
    fn segments(&self) -> &'a [SegmentEntry] {
        self.index.map_or(&[], |index| &index.segments)
    }

    fn uncovered(&self, ids: Range<u64>) -> Vec<Range<u64>> {
        self.index.map_or_else(|| vec![ids.clone()], |index| index.uncovered(ids.clone()))
    }
}

/// What each searched column holds of the query within one range of ids, in id order.
pub(super) type Parts<'a> = Vec<Vec<Part<'a>>>;

/// A search that has been checked against the table.
pub(super) struct TextPlan<'a> {
    request: &'a Request,
    mode: TextMode,
    targets: Vec<SearchedColumn<'a>>,
    pub query: AnalyzedQuery,
}

impl<'a> TextPlan<'a> {
    pub fn new(search: &'a TextSearch) -> Result<Self> {
        let TextSearch { request, columns, query, mode, .. } = search;
        let snapshot = &request.snapshot;
        let target = |(at, (path, weight)): (usize, &'a (ColumnPath, f32))| {
            let (index, settings) = snapshot.full_text_on(path);
            let query = ColumnQuery::new(settings, path.resolve(&snapshot.schema)?.field.data_type())
                .map_err(|error| error.at(path))?;
            if !(1e-12..=1e12).contains(weight) {
                return Err(Error::invalid(format!(
                    "the weight of {path} must be from 1e-12 to 1e12, not {weight}"
                )));
            }
            if columns[..at].iter().any(|(earlier, _)| earlier == path) {
                return Err(Error::invalid(format!("the search names {path} twice")));
            }
            Ok((SearchedColumn { path, weight: *weight, index }, query))
        };
        let (mut targets, queries): (Vec<_>, _) =
            columns.iter().enumerate().map(target).collect::<Result<_>>()?;
        let query = AnalyzedQuery::new(query, *mode, queries)?;
        if !query.logic.needs_a_clause() {
            return Err(Error::invalid(
                "the query matches rows just for lacking words, which gives them no rank; join each NOT to some \
                 words with AND, or use the query as a filter",
            ));
        }
        for (target, query) in targets.iter_mut().zip(&query.columns) {
            target.index.take_if(|_| !query.can_use_segments());
        }
        Ok(Self { request, mode: *mode, targets, query })
    }

    fn all_ids(&self) -> Range<u64> {
        0..self.request.snapshot.next_row_id
    }

    fn unindexed_rows(&self, target: &SearchedColumn<'_>) -> Result<u64> {
        let Request { snapshot, control, .. } = self.request;
        target.uncovered(self.all_ids()).into_iter().map(|ids| snapshot.fragments.count(ids, control)).sum()
    }

    /// The best hits of the whole table, best first.
    pub fn run(&self) -> Result<Vec<Hit>> {
        let mut counts = Vec::new();
        let unindexed = self.targets.iter().map(|target| self.unindexed_rows(target)).sum::<Result<u64>>()?;
        if unindexed * BYTES_PER_UNINDEXED_ROW <= self.request.snapshot.store.context().memory() as u64 {
            let parts = self.look_up(&self.all_ids())?;
            self.count(&parts, &self.all_ids(), &mut counts);
            return self.rank(&parts, self.all_ids(), &counts);
        }
        tracing::debug!("{unindexed} unindexed rows are too many to hold, so a text search reads them twice");
        let ranges = self.ranges()?;
        for ids in &ranges {
            self.count(&self.look_up(ids)?, ids, &mut counts);
        }
        ranges.into_iter().try_fold(Vec::new(), |mut hits, ids| {
            hits.extend(self.rank(&self.look_up(&ids)?, ids, &counts)?);
            Ok(Best::Highest.top(hits, self.request.k))
        })
    }

    /// Cuts all ids into ranges: each segment of the first column, and runs of the rows that any column
    /// has no segment for. There is always at least one.
    pub fn ranges(&self) -> Result<Vec<Range<u64>>> {
        let Request { snapshot, control, .. } = self.request;
        let affordable = snapshot.store.context().memory() as u64 / BYTES_PER_UNINDEXED_ROW;
        let step = affordable.clamp(1 << 10, UNINDEXED_ROWS_PER_TASK);
        let mut cuts = vec![0];
        cuts.extend(
            self.targets[0].segments().iter().flat_map(|segment| [segment.ids.start, segment.ids.end]),
        );
        for ids in self.targets.iter().flat_map(|target| target.uncovered(self.all_ids())) {
            let first = snapshot.fragments.count(0..ids.start, control)?;
            let positions = first..first + snapshot.fragments.count(ids, control)?;
            let positions = positions.step_by(step as usize).skip(1);
            for (fragment, position) in
                positions.filter_map(|position| snapshot.fragments.at_position(position))
            {
                let rows = snapshot.fragments[fragment].row_map(control)?;
                cuts.push(rows.id_at(rows.offset_at_position(position)));
            }
        }
        cuts.retain(|&cut| cut == 0 || cut < snapshot.next_row_id);
        cuts.sort_unstable();
        cuts.dedup();
        cuts.push(snapshot.next_row_id);
        Ok(cuts.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }

    /// The parts that overlap `ids`.
    pub fn look_up(&self, ids: &Range<u64>) -> Result<Parts<'a>> {
        self.targets
            .iter()
            .zip(&self.query.columns)
            .map(|(target, query)| self.look_up_column(target, query, ids))
            .collect()
    }

    fn look_up_column(
        &self,
        target: &SearchedColumn<'a>,
        query: &ColumnQuery,
        ids: &Range<u64>,
    ) -> Result<Vec<Part<'a>>> {
        let Request { snapshot, control, .. } = self.request;
        let store = &snapshot.store;
        if query.clauses.is_empty() {
            return Ok(Vec::new());
        }
        let timer = control.phase("look up");
        let mut wanted = Vec::new();
        let segments = target.segments();
        let segments = &segments[segments.partition_point(|entry| entry.ids.end <= ids.start)..];
        let segments = &segments[..segments.partition_point(|entry| entry.ids.start < ids.end)];
        read_footers_ahead(snapshot, segments)?;
        for entry in segments {
            let segment = entry.reader(|| TextSegment::open(store, &entry.file))?;
            let has_lost_rows = snapshot.fragments.count(entry.ids.clone(), control)? != entry.rows;
            wanted.extend(segment.parts_within(ids).map(|part| (segment, part, has_lost_rows)));
        }
        let look_up = |(segment, number, has_lost_rows): (&'a TextSegment, usize, bool)| {
            let mut part = segment.look_up(number, query, control)?;
            if has_lost_rows {
                let fragments = &snapshot.fragments;
                let ids = part.ids.clone();
                part.keep_only(fragments.live_key(ids.clone()), control, || {
                    fragments.live_mask(ids, control)
                })?;
            }
            Ok(part)
        };
        let mut parts = if store.is_remote() || wanted.len() > 32 {
            store.context().map(wanted, look_up)?
        } else {
            wanted.into_iter().map(look_up).collect::<Result<_>>()?
        };
        drop(timer);
        for ids in target.uncovered(ids.clone()) {
            if snapshot.fragments.count(ids.clone(), control)? == 0 {
                continue;
            }
            let _timer = control.phase("read unindexed");
            parts.extend(Part::read(
                &table_column(snapshot, target.path, ids, control)?,
                query,
                store.context(),
                control,
            )?);
        }
        sort::sort_by_key(&mut parts, |part| part.ids.start);
        Ok(parts)
    }

    /// Adds to each column's `counts` the parts that start in `ids`, so that ranges count each part once.
    pub fn count(&self, parts: &Parts<'_>, ids: &Range<u64>, counts: &mut Vec<Counts>) {
        counts.resize_with(parts.len(), Counts::default);
        for (parts, counts) in parts.iter().zip(counts) {
            let own = parts.iter().filter(|part| ids.contains(&part.ids.start));
            own.for_each(|part| part.count(counts, &self.request.control));
        }
    }

    /// The best hits in `ids`, best first, given each column's `counts` over the whole table.
    pub fn rank(&self, parts: &Parts<'_>, ids: Range<u64>, counts: &[Counts]) -> Result<Vec<Hit>> {
        let Request { snapshot, control, k, .. } = self.request;
        let filter = self
            .request
            .prefilter()
            .map(|filter| select_rows(snapshot, filter, ids.clone(), control))
            .transpose()?;
        let _timer = control.phase("rank");
        let scope = RowScope { ids, filter: filter.as_ref() };
        let AnalyzedQuery { columns: queries, logic } = &self.query;
        let own_logic = (queries.len() == 1).then_some(logic);
        let targets = self.targets.iter().zip(queries).zip(counts);
        let scorers: Vec<_> = targets
            .map(|((target, query), counts)| Scorer::new(query, own_logic, counts, target.weight))
            .collect();
        if let ([parts], [scorer]) = (&parts[..], &scorers[..]) {
            return self.rank_one_column(parts, scorer, &scope);
        }
        let columns = queries.iter().zip(parts).zip(scorers.iter().zip(counts));
        let columns = columns.map(|((query, parts), (scorer, counts))| {
            let rankers = parts.iter().map(|part| Ranker::new(part, scorer, control)).collect();
            RankedColumn { query, counts, ceiling: scorer.ceiling(), rankers }
        });
        let mut top = Top::new(*k);
        columns::search(&columns.collect::<Vec<_>>(), logic, &scope, &mut top)?;
        Ok(top.finish())
    }

    fn rank_one_column(
        &self,
        parts: &[Part<'_>],
        scorer: &Scorer<'_>,
        scope: &RowScope<'_>,
    ) -> Result<Vec<Hit>> {
        let Request { snapshot, control, k, .. } = self.request;
        // The parts of one group share a threshold, so there are no more groups than threads.
        let rank_group = |parts: &[Part<'_>]| {
            let mut top = Top::new(*k);
            parts.iter().try_for_each(|part| Ranker::new(part, scorer, control).search(scope, &mut top))?;
            Ok(top.finish())
        };
        if parts.len() < 2 || parts.iter().map(Part::postings).sum::<usize>() < PARALLEL_POSTINGS {
            return rank_group(parts);
        }
        let context = snapshot.store.context();
        let groups = context.map(parts.chunks(parts.len().div_ceil(context.threads())), rank_group)?;
        Ok(Best::Highest.top(groups.concat(), *k))
    }

    pub fn explain(&self) -> Result<String> {
        let Request { snapshot, control, k, .. } = self.request;
        let mut text = format!("text search: top {k} by BM25, mode {}\n", self.mode);
        for (target @ SearchedColumn { path, weight, .. }, query) in
            self.targets.iter().zip(&self.query.columns)
        {
            let terms: Vec<_> = query.terms().map(String::from_utf8_lossy).collect();
            let segments = target.segments().len();
            let unindexed = self.unindexed_rows(target)?;
            let coverage = format!("index segments: {segments}, unindexed rows: {unindexed}");
            let _ = writeln!(text, "  column {path}, weight {weight}: terms {terms:?}; {coverage}");
        }
        if let Some(filter) = self.request.prefilter() {
            let _ =
                writeln!(text, "  prefilter: {}", plan_filter(snapshot, filter, self.all_ids(), control)?);
        }
        Ok(text)
    }
}
