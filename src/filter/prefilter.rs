//! Rules rows out of a test of a part of their text, before that part is computed.
//!
//! Where `split_part(url, '/', 4) = 'cart'`, the URL holds `cart`, and one search of all the rows' bytes finds
//! those that do. This is raw filtering (Palkar, Abuzaid, Bailis and Zaharia, "Filter Before You Parse", VLDB 2018).

use arrow_array::ArrayRef;

use super::expression::Node;
use super::pattern::Pattern;
use super::{Computed, KeySet, Keys, Test};
use crate::base::{Extension, Result};
use crate::bitset::Mask;

/// The most texts that are each looked for.
const MOST_TEXTS: usize = 4;
/// The rows that show whether it rules enough out.
const TRIED_ROWS: usize = 128;

/// Patterns of which every row that passes matches one.
pub(super) struct Prefilter(Vec<Pattern>);

impl Prefilter {
    /// `None` unless `computed` cuts a part out of a column and cannot fail, and `test` lists a few values.
    pub fn new(computed: &Computed, test: &Test) -> Option<Self> {
        let Test::In(KeySet::Bytes(set)) = test else { return None };
        let Node::Call(function, arguments) = computed.expression.node() else { return None };
        let (column, constants) = arguments.split_first()?;
        let points = set.points().filter(|points| !set.ranges.starts_in() && points.len() <= MOST_TEXTS)?;
        let mut texts: Vec<_> =
            points.iter().map(|point| std::str::from_utf8(point).ok()).collect::<Option<_>>()?;
        match &**function {
            _ if column.as_column().is_none() || constants.iter().any(|one| one.as_literal().is_none()) => {
                return None;
            }
            "split_part" | "regexp_extract" => {}
            // A JSON column is well formed, but may spell any text with escapes.
            "json_get_string" if Extension::of(computed.program.only_input()?) == Some(Extension::Json) => {
                texts.push("\\")
            }
            _ => return None,
        }
        Some(Self(texts.into_iter().map(Pattern::containing).collect()))
    }

    /// The rows of `column` that may pass, unless they are most of them.
    pub fn candidates(&self, column: &ArrayRef) -> Result<Option<Mask>> {
        let matching = |rows: usize| -> Result<Option<Mask>> {
            let texts = Keys::of(&column.slice(0, rows))?;
            let mut found = Mask::none(rows);
            self.0.iter().for_each(|pattern| found.add(&pattern.matching(&texts)));
            Ok((found.count() < rows / 2).then_some(found))
        };
        if matching(TRIED_ROWS.min(column.len()))?.is_none() { Ok(None) } else { matching(column.len()) }
    }
}
