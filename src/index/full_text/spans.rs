//! Where words stand in a text, in characters: all of them, or those that a query matches.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int32Array, ListArray, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};

use super::FullText;
use super::analyzer::Analyzer;
use super::normalizer::Purpose;
use super::phrase::for_each_alignment;
use super::query::ColumnQuery;
use super::texts::Texts;
use crate::base::{Error, Result, sort};

/// A term that a text is found by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The word as it is indexed: folded, and perhaps stemmed.
    pub term: String,
    /// The number of its word, from 0. A word may have several terms, and a stop word has none.
    pub position: u32,
    /// The characters of the text that it comes from.
    pub span: Range<usize>,
}

/// Turns offsets in bytes into offsets in characters, quickly if each lies near the last.
struct CharacterCounter<'a> {
    text: &'a str,
    bytes: usize,
    characters: usize,
}

impl<'a> CharacterCounter<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, bytes: 0, characters: 0 }
    }

    fn span(&mut self, bytes: Range<usize>) -> Range<usize> {
        let between = self.text[bytes.start.min(self.bytes)..bytes.start.max(self.bytes)].chars().count();
        self.characters =
            if bytes.start < self.bytes { self.characters - between } else { self.characters + between };
        self.bytes = bytes.start;
        self.characters..self.characters + self.text[bytes].chars().count()
    }
}

impl FullText {
    /// The terms by which a row with `text` is found under these settings.
    ///
    /// ```
    /// use pilum::{FullText, Language};
    ///
    /// let tokens = FullText::new().stem(Language::English).analyze("Two foxes")?;
    /// assert_eq!((&*tokens[1].term, tokens[1].span.clone()), ("fox", 4..9));
    /// # Ok::<(), pilum::Error>(())
    /// ```
    pub fn analyze(&self, text: &str) -> Result<Vec<Token>> {
        let mut counter = CharacterCounter::new(text);
        let mut tokens = Vec::new();
        Analyzer::new(self, Purpose::Row)?.analyze(std::iter::once(text), |term, position, bytes| {
            tokens.push(Token {
                term: String::from_utf8_lossy(term.bytes).into(),
                position,
                span: counter.span(bytes),
            });
        });
        Ok(tokens)
    }
}

/// An occurrence of a term in a row.
#[derive(Clone)]
struct Spot {
    position: u32,
    /// Which string of a list it is in.
    item: usize,
    bytes: Range<usize>,
}

impl ColumnQuery {
    /// For each row of `array`, a list of where the words stand that score: `start` and `end`, and in a list of
    /// strings the `item`. They are in order, and do not overlap.
    pub fn highlights(&self, array: &dyn Array) -> Result<ArrayRef> {
        let texts = Texts::new(array)?;
        let mut analyzer = Analyzer::new(&self.options, Purpose::Row)?;
        let mut columns = [const { Vec::new() }; 3];
        let mut lengths = Vec::with_capacity(array.len());
        for row in 0..array.len() {
            let items: Vec<_> = texts.items(row).into_iter().flatten().collect();
            let spots = self.matched(&self.spots(&items, &mut analyzer));
            lengths.push(spots.len());
            for spots in spots.chunk_by(|a, b| a.item == b.item) {
                let mut counter = CharacterCounter::new(items[spots[0].item].unwrap_or_default());
                for spot in spots {
                    let Range { start, end } = counter.span(spot.bytes.clone());
                    for (column, value) in columns.iter_mut().zip([start, end, spot.item]) {
                        column.push(
                            i32::try_from(value)
                                .map_err(|_| Error::invalid("the text is too long to highlight"))?,
                        );
                    }
                }
            }
        }
        let names = ["start", "end", "item"].into_iter().take(2 + usize::from(texts.is_list()));
        let field = |(name, values): (_, Vec<i32>)| {
            (
                Arc::new(Field::new(name, DataType::Int32, true)),
                Arc::new(Int32Array::from(values)) as ArrayRef,
            )
        };
        let spans = StructArray::from(names.zip(columns).map(field).collect::<Vec<_>>());
        let item = Arc::new(Field::new_list_field(spans.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), Arc::new(spans), None)?))
    }

    /// The occurrences of each of its terms in a row of these strings.
    fn spots(&self, items: &[Option<&str>], analyzer: &mut Analyzer) -> Vec<Vec<Spot>> {
        let mut stored = vec![Vec::new(); self.stored_terms().len() as usize];
        let item = Cell::new(0);
        let strings = items.iter().enumerate().filter_map(|(at, &text)| text.inspect(|_| item.set(at)));
        analyzer.analyze(strings, |term, position, bytes| {
            let spot = Spot { position, item: item.get(), bytes };
            self.for_each_stored(term, |number| stored[number as usize].push(spot.clone()));
        });
        let Some(alternatives) = self.alternatives() else { return stored };
        let united = |pair: &[u32; 2]| {
            let mut spots = pair.map(|number| &stored[number as usize][..]).concat();
            sort::sort_by_key(&mut spots, |spot| spot.position);
            spots
        };
        alternatives.iter().map(united).collect()
    }

    /// Those of the `spots` that score.
    fn matched(&self, spots: &[Vec<Spot>]) -> Vec<Spot> {
        let mut matched = Vec::new();
        for clause in self.clauses.iter().filter(|clause| clause.boost > 0.0) {
            let own: Vec<_> = clause.words.iter().map(|word| &spots[word.term]).collect();
            if let [only] = own[..] {
                matched.extend_from_slice(only);
                continue;
            }
            let positions = |spots: &&Vec<Spot>| spots.iter().map(|spot| i64::from(spot.position)).collect();
            let positions: Vec<Vec<_>> = own.iter().map(positions).collect();
            for_each_alignment(clause, &positions, &mut Vec::new(), |chosen| {
                for ((spots, positions), chosen) in own.iter().zip(&positions).zip(chosen) {
                    matched.push(spots[positions.partition_point(|position| position < chosen)].clone());
                }
            });
        }
        sort::sort_by_key(&mut matched, |spot| (spot.item, spot.bytes.start));
        matched.dedup_by(|next, last| {
            let overlaps = next.item == last.item && next.bytes.start < last.bytes.end;
            if overlaps {
                last.bytes.end = last.bytes.end.max(next.bytes.end);
            }
            overlaps
        });
        matched
    }
}
