//! Reads rows that no segment covers into parts in memory, keeping only the terms of one query.

use std::ops::Range;

use super::analyzer::{Analyzer, Purpose};
use super::documents::LONGEST_SPAN;
use super::inversion::{Tokens, number_documents};
use super::part::{List, Part};
use super::texts::Texts;
use super::{Query, TextMode};
use crate::base::{Control, Result};
use crate::index::Column;
use crate::io::Context;

/// Fewer rows are not worth a part and a thread of their own.
const LEAST_ROWS: usize = 256;

impl Part<'_> {
    /// The parts that `column` comes to, in id order.
    pub fn read(
        column: &dyn Column,
        query: &Query<'_>,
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
                Self::read_rows(&ids, &texts, rows, query, context)
            })?);
        }
        Ok(parts)
    }

    fn read_rows(
        ids: &[u64],
        texts: &Texts,
        rows: Range<usize>,
        query: &Query<'_>,
        context: &Context,
    ) -> Result<Self> {
        let (mut analyzer, mut tokens) = (Analyzer::new(query.options, Purpose::Row)?, Tokens::default());
        let span = ids[rows.start]..ids[rows.end - 1] + 1;
        let rows = rows.map(|row| (row, (ids[row] - span.start) as u32));
        tokens.read_some(&mut analyzer, texts, rows, &query.terms);
        tokens.sort();
        let documents = number_documents(std::iter::once(&mut tokens)).into();
        let (rows, words) = (tokens.documents, tokens.words);
        let inverted = tokens.invert(query.terms.len(), context);
        let list = |term| List::encode(inverted.of(term), query.mode == TextMode::Phrase);
        let lists = (0..query.terms.len()).map(list).collect();
        Ok(Self { ids: span, rows, words, documents, lists, file: None, dead: None })
    }
}
