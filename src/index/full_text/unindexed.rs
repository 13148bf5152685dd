//! Reads rows that no segment covers into parts in memory, keeping only the terms of one query.

use std::ops::Range;

use super::analyzer::Analyzer;
use super::documents::LONGEST_SPAN;
use super::inversion::{Tokens, number_documents};
use super::normalizer::Purpose;
use super::part::{Part, TermList};
use super::query::ColumnQuery;
use super::texts::Texts;
use crate::base::{Control, Result};
use crate::index::Column;
use crate::runtime::Context;

/// Fewer rows are not worth a part and a thread of their own.
const LEAST_ROWS: usize = 256;

impl Part<'_> {
    /// The parts that `column` comes to, in id order.
    pub fn read(
        column: &dyn Column,
        query: &ColumnQuery,
        context: &Context,
        control: &Control,
    ) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        for batch in column.scan() {
            let (ids, array) = batch?;
            let texts = Texts::new(&array)?;
            let share = ids.len().div_ceil(2 * context.threads()).max(LEAST_ROWS);
            let mut start = 0;
            let shares = std::iter::from_fn(|| {
                let first = ids.get(start)?;
                let len = ids[start..].partition_point(|id| id - first < LONGEST_SPAN.into()).min(share);
                start += len;
                Some(start - len..start)
            });
            parts.extend(context.map(shares, |rows| {
                control.check()?;
                Self::read_rows(&ids, &texts, rows, query, false, context, control)
            })?);
        }
        Ok(parts)
    }

    /// Rows with none of the query's terms are documents only with `keep_empty`.
    pub(super) fn read_rows(
        ids: &[u64],
        texts: &Texts,
        rows: Range<usize>,
        query: &ColumnQuery,
        keep_empty: bool,
        context: &Context,
        control: &Control,
    ) -> Result<Self> {
        let mut analyzer = Analyzer::new(&query.options, Purpose::Row)?;
        let mut tokens = Tokens::default();
        let span = ids[rows.start]..ids[rows.end - 1] + 1;
        let rows = rows.map(|row| (row, (ids[row] - span.start) as u32));
        tokens.read_some(&mut analyzer, texts, rows, query, keep_empty);
        tokens.sort();
        let documents = number_documents(std::iter::once(&mut tokens)).into();
        let rows = tokens.documents;
        let words = tokens.words;
        let inverted = tokens.invert(query.stored_terms().len(), context);
        let list = |term| TermList::encode(inverted.of(term), query.needs_positions());
        let lists = (0..query.stored_terms().len()).map(list).collect();
        Self { ids: span, rows, words, documents, lists, file: None, dead: None }.united(query, control)
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::StringArray;

    use super::*;
    use crate::filter::{TextMode, TextQuery};
    use crate::index::full_text::{AnalyzedQuery, Collector, Counts, FullText, Ranker, RowScope, Scorer};

    struct Count(usize);

    impl Collector for Count {
        fn threshold(&self) -> f32 {
            if self.0 < 50 { 0.0 } else { 0.5 }
        }

        fn offer(&mut self, _: u64, _: f32) -> Result<()> {
            self.0 += 1;
            Ok(())
        }
    }

    #[test]
    fn lists_that_make_no_sense_cannot_make_a_search_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let body =
            |row: usize| "a ".repeat([1, 2, 0, 300][row % 97 % 4] % (row + 1)) + ["b", ""][(row % 40).min(1)];
        let texts = Texts::new(&StringArray::from_iter_values((0..200).map(body))).unwrap();
        let ids = Vec::from_iter(0..200);
        let settings = FullText::new();
        let control = Control::new();
        let queries =
            [TextMode::Any, TextMode::All, TextMode::Phrase].map(|mode| TextQuery::words("a a b", mode));
        for query in queries.into_iter().chain([TextQuery::phrase("a a b", 2) & !TextQuery::phrase("b a", 0)])
        {
            let columns = vec![ColumnQuery::new(&settings, &arrow_schema::DataType::Utf8).unwrap()];
            let AnalyzedQuery { columns, logic } =
                AnalyzedQuery::new(&query, TextMode::Any, columns).unwrap();
            let query = &columns[0];
            let mut part =
                Part::read_rows(&ids, &texts, 0..200, query, false, &Context::default(), &control).unwrap();
            let mut counts = Counts::default();
            part.count(&mut counts, &control);
            let scorer = Scorer::new(query, Some(&logic), &counts, 1.0);
            let mut found = Count(0);
            for turn in 0..3000 {
                let pick = |part: &'_ mut Part<'_>, bytes| {
                    let TermList { postings, positions, .. } = &mut part.lists[turn % 2];
                    let arrays = [postings, positions, &mut part.documents];
                    std::mem::replace(arrays.into_iter().nth(turn % 3).unwrap(), bytes)
                };
                let intact = pick(&mut part, Default::default());
                let mut damaged = intact.to_vec();
                for reach in [20, damaged.len()].into_iter().filter(|_| !intact.is_empty()) {
                    damaged[random.usize(..reach.min(intact.len()))] =
                        [0, 255, random.u8(..)][random.usize(..3)];
                }
                damaged.truncate(random.usize(..=4 * intact.len()));
                pick(&mut part, damaged.into());
                let ranker = Ranker::new(&part, &scorer, &control);
                found.0 %= 100;
                ranker.search(&RowScope { ids: 0..200, filter: None }, &mut found).unwrap();
                assert!(ranker.score_of(40).unwrap().is_none_or(|score| score <= scorer.ceiling()));
                pick(&mut part, intact);
            }
        }
    }
}
