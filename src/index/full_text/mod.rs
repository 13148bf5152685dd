//! The full-text index: which rows hold each word, how often and where, for ranking by BM25.
//!
//! A segment is a series of self-contained parts. A query is looked up in each, which gives a
//! [`Part`]; rows that no segment covers are read into the same form, so one [`Ranker`] serves both.
//! The bytes are described in `spec/full-text.md`.

mod analyzer;
mod build;
mod candidates;
mod clauses;
mod dead;
mod dictionary;
mod documents;
mod folding;
mod inversion;
mod logic;
mod matching;
mod normalizer;
mod options;
mod part;
mod pattern;
mod phrase;
mod positions;
mod postings;
mod query;
mod ranker;
mod scorer;
mod segment;
mod spans;
mod stored;
mod terms;
mod texts;
mod unicode;
mod unindexed;
mod version_1;
mod vocabulary;

use arrow_schema::DataType;

pub(crate) use self::logic::{ClauseRef, Logic};
pub use self::options::{FullText, Language, Tokenizer};
pub(crate) use self::part::Part;
pub(crate) use self::query::{AnalyzedQuery, ColumnQuery};
pub(crate) use self::ranker::{Collector, ROUNDING_MARGIN, Ranker, RowScope};
pub(crate) use self::scorer::{Counts, Scorer};
pub(crate) use self::segment::TextSegment;
pub use self::spans::Token;
use super::{FilterIndex, Index, IndexKind, SegmentInput};
use crate::base::Result;
use crate::io::FileRef;

impl IndexKind for FullText {
    fn name(&self) -> &'static str {
        "full_text"
    }

    fn settings(&self) -> Vec<u8> {
        self.to_bytes()
    }

    fn with_settings(&self, settings: &[u8]) -> Result<Index> {
        Self::from_bytes(settings).map(Index::FullText)
    }

    fn renewed(&self) -> Result<Index> {
        Ok(self.clone().with_newest_analysis().into())
    }

    fn check(&self, data_type: &DataType) -> Result<()> {
        texts::check_type(data_type)
    }

    fn tolerated_tail(&self) -> u64 {
        128
    }

    fn build(&self, input: SegmentInput<'_>) -> Result<FileRef> {
        build::build(self, input.column, input.store, input.control)
    }

    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        Some(self)
    }

    fn needs_column(&self) -> bool {
        true
    }
}
