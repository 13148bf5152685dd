//! Text queries as values. One is an expression over a few functions of its own, so it nests, prints, parses and
//! travels as any other does.

use std::any::Any;
use std::fmt;
use std::ops::{BitAnd, BitOr, Not};

use arrow_array::Array;

use super::expression::{Junction, Node, too_large};
use super::{Expr, Filter, Literal, lit};
use crate::base::{Error, Result, named};
use crate::bitset::Mask;

/// More would make a short word match most others.
const MOST_EDITS: u32 = 2;

/// Which rows some words match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextMode {
    /// Those with at least one of them.
    #[default]
    Any,
    /// Those with every one of them.
    All,
    /// Those with them side by side, in order.
    Phrase,
}

named!(TextMode as "mode" { Any = "any", All = "all", Phrase = "phrase" });

/// What to look for in text. Combine queries with `&`, `|` and `!`.
///
/// A string converts into one, and is only words: no character of it is syntax. A part with no words in it, or
/// only stop words, is left out. Settings are checked when the query is used.
///
/// ```
/// use pilum::{TextMode, TextQuery};
///
/// let parsers = TextQuery::words("json parser", TextMode::All) | TextQuery::prefix("deserial").boost(2.0);
/// let query = parsers & !TextQuery::from("serde");
/// ```
#[derive(Clone, PartialEq)]
pub struct TextQuery(pub(super) Filter);

/// The outermost part of a [`TextQuery`].
pub(crate) enum Sought<'a> {
    /// A plain string has no mode of its own.
    Words(&'a str, Option<TextMode>),
    Phrase {
        text: &'a str,
        slop: u32,
    },
    Prefix(&'a str),
    Fuzzy {
        text: &'a str,
        edits: u32,
    },
    Boost(TextQuery, f32),
    Join(Junction, Vec<TextQuery>),
    Not(TextQuery),
}

/// A query as the settings of one column read it.
pub(crate) trait TextMatcher: Any + Send + Sync {
    /// The rows that match. The bits of nulls are arbitrary.
    fn matching(&self, texts: &dyn Array) -> Result<Mask>;
}

impl TextQuery {
    fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Self {
        Self(Filter::new(Node::Call(function.into(), arguments.into_iter().collect())))
    }

    /// Any of the words of `text`, all of them, or the phrase.
    pub fn words(text: impl Into<String>, mode: TextMode) -> Self {
        Self::call("words", [lit(text.into()), lit(mode.to_string())])
    }

    /// The words of `text` in order, but for `slop` moves: one for each word between them, and two for a swap.
    pub fn phrase(text: impl Into<String>, slop: u32) -> Self {
        Self::call("phrase", [lit(text.into()), lit(slop)])
    }

    /// Any word that starts with the last word of `text`. Its earlier words are needed whole.
    pub fn prefix(text: impl Into<String>) -> Self {
        Self::call("prefix", [lit(text.into())])
    }

    /// Any word within `edits`, 0 to 2, of a word of `text`. An edit adds, drops or changes a letter, or swaps two.
    pub fn fuzzy(text: impl Into<String>, edits: u32) -> Self {
        Self::call("fuzzy", [lit(text.into()), lit(edits)])
    }

    /// Multiplies its scores by `factor`, which is positive.
    pub fn boost(self, factor: f64) -> Self {
        Self::call("boost", [self.0.0, lit(factor)])
    }

    /// The rows that match every one of `queries`.
    pub fn all(queries: impl IntoIterator<Item = Self>) -> Self {
        Self(Filter::all(queries.into_iter().map(|query| query.0)))
    }

    /// The rows that match at least one of `queries`.
    pub fn any(queries: impl IntoIterator<Item = Self>) -> Self {
        Self(Filter::any(queries.into_iter().map(|query| query.0)))
    }

    /// The query as bytes that [`from_bytes`](Self::from_bytes) reads, in this version of pilum.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Filter::from_bytes(bytes).map(Self)
    }

    pub(crate) fn sought(&self) -> Result<Sought<'_>> {
        let part = |part: &Filter| Self(part.clone());
        let (name, first, setting) = match self.0.node() {
            Node::Literal(Literal::Text(text)) => return Ok(Sought::Words(text, None)),
            Node::Join(junction, parts) => {
                return Ok(Sought::Join(*junction, parts.iter().map(part).collect()));
            }
            Node::Not(inner) => return Ok(Sought::Not(part(inner))),
            Node::TooLarge => return Err(too_large()),
            Node::Call(name, arguments) => match &arguments[..] {
                [first] => (name, first, None),
                [first, setting] if setting.as_literal().is_some() => (name, first, setting.as_literal()),
                _ => return Err(self.malformed()),
            },
            _ => return Err(self.malformed()),
        };
        let count = |what: &str, default: u32, most: u32| match setting {
            None => Ok(default),
            Some(&Literal::Integer(count)) if (0..=most.into()).contains(&count) => Ok(count as u32),
            Some(other) => Err(Error::invalid(format!("{what} must be from 0 to {most}, not {other}"))),
        };
        Ok(match (&**name, first.as_literal(), setting) {
            ("boost", _, Some(factor)) => match factor.to_string().parse() {
                Ok(factor) if (1e-12..=1e12).contains(&factor) => {
                    Sought::Boost(Self(Filter(first.clone())), factor)
                }
                _ => return Err(Error::invalid(format!("a boost must be from 1e-12 to 1e12, not {factor}"))),
            },
            ("words", Some(Literal::Text(text)), None) => Sought::Words(text, Some(TextMode::Any)),
            ("words", Some(Literal::Text(text)), Some(Literal::Text(mode))) => {
                Sought::Words(text, Some(mode.parse()?))
            }
            ("phrase", Some(Literal::Text(text)), _) => {
                Sought::Phrase { text, slop: count("slop", 0, u32::MAX)? }
            }
            ("prefix", Some(Literal::Text(text)), None) => Sought::Prefix(text),
            ("fuzzy", Some(Literal::Text(text)), _) => {
                Sought::Fuzzy { text, edits: count("edits", 1, MOST_EDITS)? }
            }
            _ => return Err(self.malformed()),
        })
    }

    fn malformed(&self) -> Error {
        Error::invalid(format!(
            "{} is no text query; join 'text', words('text', 'all'), phrase('text', slop), prefix('text'), \
             fuzzy('text', edits) and boost(query, factor) with AND, OR and NOT",
            self.0.0.brief()
        ))
    }

    /// Fails if any part is malformed.
    pub(super) fn check(&self) -> Result<()> {
        match self.sought()? {
            Sought::Boost(inner, _) | Sought::Not(inner) => inner.check(),
            Sought::Join(_, parts) => parts.iter().try_for_each(Self::check),
            _ => Ok(()),
        }
    }
}

impl<T: Into<String>> From<T> for TextQuery {
    fn from(text: T) -> Self {
        Self(Filter(lit(text.into())))
    }
}

impl From<&TextQuery> for TextQuery {
    fn from(query: &TextQuery) -> Self {
        query.clone()
    }
}

impl BitAnd for TextQuery {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::all([self, other])
    }
}

impl BitOr for TextQuery {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::any([self, other])
    }
}

impl Not for TextQuery {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl fmt::Display for TextQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl fmt::Debug for TextQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TextQuery({self})")
    }
}
