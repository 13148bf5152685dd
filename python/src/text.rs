//! `pilum.text`: text queries, and how a text is split.

use pilum::{Index, TextMode, Token};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};

use crate::arguments::{Count, Named, Path, argument};
use crate::chain::{Link, Linked};
use crate::error::{OrRaise, expected, invalid};
use crate::handle::Handle;
use crate::index::index_of;

/// What to look for in text. Combine queries with `&`, `|` and `~`.
#[pyclass(frozen, module = "pilum.text")]
pub(crate) struct TextQuery(Linked<pilum::TextQuery>);

impl From<pilum::TextQuery> for TextQuery {
    fn from(query: pilum::TextQuery) -> Self {
        Self(Linked::Plain(query))
    }
}

/// The right side of an operator. A query stays as it is, as its chain may be the one to extend.
#[derive(FromPyObject)]
enum Operand<'py> {
    Query(PyRef<'py, TextQuery>),
    Text(Words),
}

impl TextQuery {
    fn linked(&self, link: Link, other: Operand<'_>) -> Self {
        Self(match other {
            Operand::Query(other) => self.0.linked(link, &other.0),
            Operand::Text(text) => self.0.linked(link, &Linked::Plain(text.0)),
        })
    }
}

/// A [`TextQuery`], or a string, which is only words.
pub(crate) struct Words(pub pilum::TextQuery);

argument!(Words, |value| {
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(Self(text.to_str()?.into()));
    }
    let query =
        value.cast::<TextQuery>().map_err(|_| expected("a str or a query from pilum.text", &value))?;
    Ok(Self(query.get().0.get().clone()))
});

#[pymethods]
impl TextQuery {
    /// The same with its scores times `factor`.
    fn boost(&self, factor: f64) -> Self {
        self.0.get().clone().boost(factor).into()
    }

    fn __and__(&self, other: Operand<'_>) -> Self {
        self.linked(Link::And, other)
    }

    fn __rand__(&self, other: Words) -> Self {
        Self(Linked::Plain(other.0).linked(Link::And, &self.0))
    }

    fn __or__(&self, other: Operand<'_>) -> Self {
        self.linked(Link::Or, other)
    }

    fn __ror__(&self, other: Words) -> Self {
        Self(Linked::Plain(other.0).linked(Link::Or, &self.0))
    }

    fn __invert__(&self) -> Self {
        Self::from(!self.0.get().clone())
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(invalid("a query is neither true nor false: use &, | and ~ in place of and, or and not"))
    }

    #[classmethod]
    fn _from_bytes(_class: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        pilum::TextQuery::from_bytes(bytes).map(Self::from).or_raise()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        Ok((this.get_type().getattr("_from_bytes")?, (this.get().0.get().to_bytes(),)))
    }

    fn __repr__(&self) -> String {
        self.0.get().to_string()
    }
}

/// Matches "any" of the words of `text`, "all" of them, or the "phrase".
#[pyfunction]
#[pyo3(signature = (text, mode = Named(TextMode::Any)))]
pub(crate) fn words(text: String, mode: Named<TextMode>) -> TextQuery {
    pilum::TextQuery::words(text, mode.0).into()
}

/// Matches the words in order, but for `slop` moves: one for each word between them, and two for a swap.
#[pyfunction]
#[pyo3(signature = (text, slop = Count(0)))]
pub(crate) fn phrase(text: String, slop: Count<u32>) -> TextQuery {
    pilum::TextQuery::phrase(text, slop.0).into()
}

/// Matches any word that starts with the last word of `text`. Its earlier words are needed whole.
#[pyfunction]
pub(crate) fn prefix(text: String) -> TextQuery {
    pilum::TextQuery::prefix(text).into()
}

/// Matches any word within `edits`, 0 to 2, of a word of `text`: letters added, dropped, changed or swapped.
#[pyfunction]
#[pyo3(signature = (text, edits = Count(1)))]
pub(crate) fn fuzzy(text: String, edits: Count<u32>) -> TextQuery {
    pilum::TextQuery::fuzzy(text, edits.0).into()
}

/// Reads a query as it prints, and as a filter's `matches` takes it.
#[pyfunction]
pub(crate) fn parse_text_query(text: &str) -> PyResult<TextQuery> {
    pilum::TextQuery::parse(text).map(TextQuery::from).or_raise()
}

type TokenFields = (String, u32, usize, usize);

fn fields(tokens: Vec<Token>) -> Vec<TokenFields> {
    tokens.into_iter().map(|token| (token.term, token.position, token.span.start, token.span.end)).collect()
}

#[pyfunction]
pub(crate) fn analyze(text: &str, settings: &Bound<'_, PyDict>) -> PyResult<Vec<TokenFields>> {
    let Index::FullText(settings) = index_of(Index::FullText(Default::default()), settings)? else {
        unreachable!("settings keep their kind")
    };
    settings.analyze(text).map(fields).or_raise()
}

#[pyfunction]
pub(crate) fn analyze_in(table: &Handle, column: Path, text: &str) -> PyResult<Vec<TokenFields>> {
    table.parts().0.analyze(column.0, text).map(fields).or_raise()
}
