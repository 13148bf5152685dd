//! Filters, and the constants in them.

use pilum::Literal;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyString, PyType};

use crate::arguments::{argument, convert};
use crate::chain::{Link, Linked};
use crate::error::{OrRaise, expected, invalid};
use crate::expression::Expr;
use crate::handle::Handle;
use crate::import;

pub(crate) const NO_TRUTH: &str = "a filter is neither true nor false until it meets rows: \
    use &, | and ~ in place of and, or and not, with each comparison in parentheses";

/// A condition on rows, in SQL's three-valued logic. Combine filters with `&`, `|` and `~`.
#[pyclass(frozen, module = "pilum")]
pub(crate) struct Filter(Linked<pilum::Filter>);

impl From<pilum::Filter> for Filter {
    fn from(filter: pilum::Filter) -> Self {
        Self(Linked::Plain(filter))
    }
}

impl Filter {
    pub fn inner(&self) -> &pilum::Filter {
        self.0.get()
    }

    fn linked(&self, link: Link, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(match other.cast::<Self>() {
            Ok(other) => self.0.linked(link, &other.get().0),
            Err(_) => self.0.linked(link, &Linked::Plain(other.extract::<Where>()?.0)),
        }))
    }
}

#[pymethods]
impl Filter {
    #[new]
    fn new(text: Where) -> Self {
        text.0.into()
    }

    pub fn __and__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.linked(Link::And, other)
    }

    pub fn __or__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.linked(Link::Or, other)
    }

    fn __invert__(&self) -> Self {
        Self::from(!self.inner().clone())
    }

    /// As a value it is true, false or null, and has the methods of an expression.
    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        Bound::new(py, Expr(self.inner().clone().into()))?.into_any().getattr(name)
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(invalid(NO_TRUTH))
    }

    #[classmethod]
    fn _from_bytes(_class: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        pilum::Filter::from_bytes(bytes).map(Self::from).or_raise()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        Ok((this.get_type().getattr("_from_bytes")?, (this.get().inner().to_bytes(),)))
    }

    fn __str__(&self) -> String {
        self.inner().to_string()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Filter({})", PyString::new(py, &self.__str__()).repr()?))
    }
}

/// A [`Filter`], its text, a boolean expression, or a pyarrow expression.
pub(crate) struct Where(pub pilum::Filter);

argument!(Where, |value| {
    if let Ok(filter) = value.cast::<Filter>() {
        Ok(Self(filter.get().inner().clone()))
    } else if let Ok(text) = value.cast::<PyString>() {
        pilum::Filter::parse(text.to_str()?).map(Self).or_raise()
    } else if let Ok(expr) = value.cast::<Expr>() {
        Ok(Self(expr.get().0.clone().into()))
    } else if value.get_type().fully_qualified_name()? == "pyarrow._compute.Expression" {
        value.py().import("pilum._arrow_filter")?.call_method1("to_filter", (value,))?.extract()
    } else {
        // No bool: `t.delete(name != "x")`, with the `col` forgotten, must not delete every row.
        Err(expected("a filter, as text or built from pilum.col(...)", &value))
    }
});

pub(crate) fn literal(value: &Bound<'_, PyAny>) -> PyResult<Literal> {
    if value.is_none() {
        Ok(Literal::Null)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Ok(Literal::Boolean(flag.is_true()))
    } else if value.is_instance_of::<PyInt>() {
        let beyond =
            |_| Literal::parse_number(value.str()?.to_str()?).ok_or_else(|| expected("a number", value));
        value.extract().map(|small: i64| Literal::Integer(small.into())).or_else(beyond)
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Ok(Literal::Float(number.value()))
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(Literal::Text(text.to_str()?.into()))
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(Literal::Binary(bytes.as_bytes().into()))
    } else {
        let cell = import::array(&convert(value.py(), "to_literal", (value,))?)?;
        Ok(Literal::from_array(&cell).or_raise()?.pop().unwrap_or(Literal::Null))
    }
}

/// The members of a set.
pub(crate) struct Literals(pub Vec<Literal>);

argument!(Literals, |values| {
    // Arrays have one type; each member of a Python collection keeps its own, so that none is rounded.
    if values.hasattr("__array__")? {
        let array = import::array(&convert(values.py(), "to_literals", (values, "a filter's values"))?)?;
        return Literal::from_array(&array).map(Self).or_raise();
    }
    match values.try_iter() {
        Ok(items) if !values.is_instance_of::<PyString>() && !values.is_instance_of::<PyBytes>() => {
            items.map(|item| literal(&item?)).collect::<PyResult<_>>().map(Self)
        }
        _ => Err(expected("a collection of values", &values)),
    }
});

/// Raises what a scan of `table` would for `filter`.
#[pyfunction]
pub(crate) fn check_filter(table: &Handle, filter: Where) -> PyResult<()> {
    filter.0.check(table.parts().0.schema()).or_raise()
}
