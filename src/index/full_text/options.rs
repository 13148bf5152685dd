//! The settings of a full-text index, which are stored with it.

use std::fmt;
use std::str::FromStr;

use prost::Message;
use rust_stemmers::Algorithm;

use crate::base::{Error, Result, decode, named};

/// How a full-text index reads its column, and the queries made on it.
///
/// By default words are split, normalised and case-folded, and their positions are kept.
///
/// ```
/// use pilum::{FullText, Language};
///
/// let english = FullText::new().stem(Language::English).stop_words(FullText::ENGLISH_STOP_WORDS);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct FullText {
    pub(super) omit_positions: bool,
    pub(super) fold_accents: bool,
    /// The name of a [`Language`], or empty.
    stemmer: String,
    pub(super) stop_words: Vec<String>,
    /// The number of an [`Analysis`].
    analysis: u32,
    pub(super) tokenizer: Tokenizer,
}

/// A [`FullText`] as it is stored. Its defaults are those of format version 1.
#[derive(Clone, PartialEq, prost::Message)]
struct FullTextRecord {
    #[prost(bool, tag = "1")]
    omit_positions: bool,
    #[prost(bool, tag = "2")]
    fold_accents: bool,
    #[prost(string, tag = "3")]
    stemmer: String,
    #[prost(string, repeated, tag = "4")]
    stop_words: Vec<String>,
    #[prost(uint32, tag = "5")]
    analysis: u32,
    #[prost(bool, tag = "6")]
    is_code: bool,
}

/// The rules that turn text into terms. Segments can be read only by the rules that made them, so an index
/// keeps its own until it is created again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Analysis {
    V1 = 0,
    V2 = 2,
}

impl Default for FullText {
    fn default() -> Self {
        Self::new()
    }
}

impl FullText {
    /// Articles, and the commonest English conjunctions, prepositions and forms of "be".
    pub const ENGLISH_STOP_WORDS: &[&str] = &[
        "a", "an", "and", "are", "as", "at", "be", "been", "but", "by", "for", "from", "if", "in", "is",
        "it", "of", "on", "or", "that", "the", "these", "this", "those", "to", "was", "were", "with",
    ];

    /// The default settings.
    pub const fn new() -> Self {
        Self {
            omit_positions: false,
            fold_accents: false,
            stemmer: String::new(),
            stop_words: Vec::new(),
            analysis: Analysis::V2 as u32,
            tokenizer: Tokenizer::Text,
        }
    }

    /// How text is cut into words.
    pub fn tokenizer(self, tokenizer: Tokenizer) -> Self {
        Self { tokenizer, ..self }
    }

    /// Whether to keep where each word stands. Without positions the index is smaller, and a search
    /// for a phrase reads the column instead.
    pub fn positions(self, keep: bool) -> Self {
        Self { omit_positions: !keep, ..self }
    }

    /// Whether "café" and "cafe" are one word.
    pub fn fold_accents(self, fold_accents: bool) -> Self {
        Self { fold_accents, ..self }
    }

    /// Reduces words to their stems, so that "running" finds "runs".
    pub fn stem(self, language: Language) -> Self {
        Self { stemmer: language.to_string(), ..self }
    }

    /// Words to leave out of the index and of queries. In a phrase, any word may stand in their place.
    pub fn stop_words(self, words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { stop_words: words.into_iter().map(|word| word.as_ref().to_owned()).collect(), ..self }
    }

    /// Whether an index with these settings can answer a search for a phrase.
    pub(crate) fn has_positions(&self) -> bool {
        !self.omit_positions
    }

    /// The same settings for an index that is built from nothing.
    pub(crate) fn with_newest_analysis(self) -> Self {
        Self { analysis: Self::new().analysis, ..self }
    }

    /// The same settings for the start of a word, which is no stop word and has no stem.
    pub(super) fn for_prefixes(&self) -> Self {
        Self { stemmer: String::new(), stop_words: Vec::new(), ..*self }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let Self { omit_positions, fold_accents, stemmer, stop_words, analysis, tokenizer } = self.clone();
        let is_code = tokenizer == Tokenizer::Code;
        FullTextRecord { omit_positions, fold_accents, stemmer, stop_words, analysis, is_code }
            .encode_to_vec()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let FullTextRecord { omit_positions, fold_accents, stemmer, stop_words, analysis, is_code } =
            decode::<FullTextRecord>(bytes)?;
        let tokenizer = if is_code { Tokenizer::Code } else { Tokenizer::Text };
        Ok(Self { omit_positions, fold_accents, stemmer, stop_words, analysis, tokenizer })
    }

    pub(super) fn analysis(&self) -> Result<Analysis> {
        let known = [Analysis::V1, Analysis::V2].into_iter().find(|&known| known as u32 == self.analysis);
        known.ok_or_else(|| Error::unsupported("the index reads words by newer rules; upgrade pilum"))
    }

    pub(super) fn stemmer(&self) -> Result<Option<Algorithm>> {
        if self.stemmer.is_empty() {
            return Ok(None);
        }
        let unknown = |_| Error::unsupported(format!("the index stems {:?}; upgrade pilum", self.stemmer));
        Ok(Some(self.stemmer.parse::<Language>().map_err(unknown)?.algorithm()))
    }
}

macro_rules! languages {
    ($($name:ident),*) => {
        /// A language that has a Snowball stemmer. Parses from its English name, in any case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Language {
            $(#[doc = concat!(stringify!($name), ".")] $name),*
        }

        impl Language {
            const ALL: &[Self] = &[$(Self::$name),*];

            fn algorithm(self) -> Algorithm {
                match self {
                    $(Self::$name => Algorithm::$name),*
                }
            }
        }
    };
}

languages! {
    Arabic, Danish, Dutch, English, Finnish, French, German, Greek, Hungarian, Italian, Norwegian,
    Portuguese, Romanian, Russian, Spanish, Swedish, Tamil, Turkish
}

impl fmt::Display for Language {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let named = |language: &&Self| language.to_string().eq_ignore_ascii_case(name);
        Self::ALL.iter().find(named).copied().ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            Error::invalid(format!("there is no stemmer for {name:?}; choose from {}", known.join(", ")))
        })
    }
}

/// How text is cut into words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tokenizer {
    /// For prose, in any script.
    #[default]
    Text,
    /// For source code. `parseHTTPResponse` and `parse_http_response` are each three words, and also found as one.
    Code,
}

named!(Tokenizer as "tokenizer" { Text = "text", Code = "code" });
