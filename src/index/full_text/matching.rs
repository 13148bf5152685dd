//! A text query as a filter: all the rows that match, from a segment or from the text itself.

use std::any::Any;
use std::ops::Range;

use arrow_array::Array;
use arrow_schema::DataType;

use super::clauses::{BATCH, ClauseLists};
use super::documents::Documents;
use super::logic::ClauseRef;
use super::part::Part;
use super::query::{AnalyzedQuery, ColumnQuery};
use super::texts::Texts;
use super::{FullText, TextSegment};
use crate::base::{Control, Result};
use crate::bitset::{Mask, RowSet};
use crate::filter::{Term, Test, TextMatcher, TextMode, TextQuery};
use crate::index::{Estimate, FilterIndex, FilterSegment, Found, Named};
use crate::io::{FileRef, Store};
use crate::kernel::packing::ones;
use crate::kernel::vectorized;
use crate::runtime::{Context, costs};

impl FullText {
    /// Reads `query` for a column of `data_type` with these settings.
    pub(crate) fn matcher(
        &self,
        data_type: &DataType,
        query: &TextQuery,
        context: &Context,
    ) -> Result<Box<dyn TextMatcher>> {
        let query = AnalyzedQuery::new(query, TextMode::Any, vec![ColumnQuery::new(self, data_type)?])?;
        Ok(Box::new(RowMatcher { query, context: context.clone() }))
    }
}

/// The query of `test` as its matcher has read it, and whether it is negated.
fn analyzed(test: &Test) -> Option<(&AnalyzedQuery, bool)> {
    let Test::Matches { matcher, negated } = test else { return None };
    let matcher: &dyn Any = matcher.as_deref()?;
    Some((&matcher.downcast_ref::<RowMatcher>()?.query, *negated))
}

impl Part<'_> {
    /// A bit for each of its ids, set if the row is a document that matches, or with `negated` one that does not.
    fn matching(&self, query: &AnalyzedQuery, negated: bool) -> Mask {
        let AnalyzedQuery { columns, logic } = query;
        let documents = Documents::new(&self.documents);
        let count = documents.numbers().len();
        let lists = ClauseLists::new(&columns[0], self);
        let postings = |leaf: ClauseRef| lists.rarest(leaf.clause).postings;
        let mut candidates = Mask::all(count);
        let mut is_settled = false;
        if let Some(cover) = logic.cover(&|leaf| postings(leaf).document_frequency() as u64) {
            is_settled =
                logic.is_flat() && cover.len() == columns[0].clauses.len() && !columns[0].needs_positions();
            candidates = Mask::none(count);
            for leaf in cover {
                vectorized(
                    #[inline(always)]
                    || {
                        postings(leaf).for_each(|document, _| {
                            if (document as usize) < count {
                                candidates.set(document as usize);
                            }
                        });
                    },
                );
            }
        }
        if !is_settled {
            let all: Vec<_> = candidates.ones().map(|document| document as u32).collect();
            candidates = Mask::none(count);
            for batch in all.chunks(BATCH) {
                let (matching, _) = lists.evaluate(logic, batch, |_, _, _| 0.0);
                ones(matching).for_each(|place| candidates.set(batch[place] as usize));
            }
        }
        let mut rows = Mask::none((self.ids.end - self.ids.start) as usize);
        for document in if negated { candidates.inverted() } else { candidates }.ones() {
            let row = documents.row(document as u32) as usize;
            if row < rows.len() {
                rows.set(row);
            }
        }
        rows
    }
}

struct RowMatcher {
    query: AnalyzedQuery,
    context: Context,
}

impl TextMatcher for RowMatcher {
    fn matching(&self, array: &dyn Array) -> Result<Mask> {
        const ROWS_AT_ONCE: usize = 1 << 16;
        let texts = Texts::new(array)?;
        let ids = Vec::from_iter(0..array.len() as u64);
        let keeps_empty = !self.query.logic.needs_a_clause();
        let mut matching = Mask::none(ids.len());
        for start in (0..ids.len()).step_by(ROWS_AT_ONCE) {
            let rows = start..ids.len().min(start + ROWS_AT_ONCE);
            let query = &self.query.columns[0];
            let part =
                Part::read_rows(&ids, &texts, rows, query, keeps_empty, &self.context, &Control::default())?;
            matching.insert(start, part.matching(&self.query, false).words());
        }
        Ok(matching)
    }
}

impl FilterIndex for FullText {
    fn serves(&self, test: &Test) -> bool {
        analyzed(test).is_some_and(|(query, _)| {
            query.columns[0].options == *self && query.columns[0].can_use_segments()
        })
    }

    fn open(
        &self,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Box<dyn FilterSegment>> {
        Ok(Box::new(MatchedSegment { segment: TextSegment::open(store, file)?, ids, rows }))
    }
}

struct MatchedSegment {
    segment: TextSegment,
    ids: Range<u64>,
    rows: u64,
}

impl FilterSegment for MatchedSegment {
    fn estimate(&self, term: &Term, control: &Control) -> Result<Estimate> {
        /// To count the rows of a pattern is to find them, so each clause is taken to be in this share.
        const USUAL_SHARE: f64 = 0.01;
        let (AnalyzedQuery { columns, logic }, negated) =
            analyzed(&term.test).expect("the index serves the term");
        let query = &columns[0];
        let mut counts = super::Counts::default();
        for part in self.segment.parts_within(&self.ids).filter(|_| !query.has_patterns()) {
            self.segment.look_up(part, query, control)?.count(&mut counts, control);
        }
        let rows = self.rows as f64;
        let holders = |leaf: ClauseRef| match query.has_patterns() {
            true => USUAL_SHARE * rows,
            false => counts.document_frequency_of(query.clauses[leaf.clause].rarest(&counts)) as f64,
        };
        let share = logic.share(&|leaf| holders(leaf) / rows.max(1.0));
        let passing = rows * if negated { 1.0 - share } else { share };
        let tested = logic.cover_cost(&|leaf| holders(leaf) as u64).map_or(rows, |postings| postings as f64);
        Ok(Estimate { rows: passing, cost: (tested * query.clauses.len() as f64 + passing) * costs::POSTING })
    }

    fn find(&self, term: &Term, control: &Control) -> Result<Found> {
        let (query, negated) = analyzed(&term.test).expect("the index serves the term");
        let of_part = |number| {
            control.check()?;
            let part = self.segment.look_up(number, &query.columns[0], control)?;
            Ok(RowSet::from_mask(part.ids.start, part.matching(query, negated)))
        };
        let parts = self.segment.parts_within(&self.ids).map(of_part).collect::<Result<_>>()?;
        Ok(Found { ids: RowSet::union(parts), meaning: Named::Passing })
    }
}
