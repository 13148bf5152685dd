//! `pilum.col`, `pilum.sql` and the expressions that are built from them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pilum::{ColumnPath, Comparison, OutputColumn};
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySlice, PyString, PyTuple, PyType};

use crate::arguments::{Path, Paths, argument};
use crate::error::{OrRaise, expected, invalid};
use crate::filter::{Filter, Literals, NO_TRUTH, Where, literal};
use crate::import::Cell;

/// Names a column. A name is taken literally; `col("a", "b")` is field b of struct a.
#[pyfunction]
#[pyo3(signature = (name, *fields))]
pub(crate) fn col(py: Python<'_>, name: String, mut fields: Vec<String>) -> PyResult<Py<Column>> {
    fields.insert(0, name);
    let path = ColumnPath::from(fields);
    Py::new(py, PyClassInitializer::from(Expr(pilum::col(&path))).add_subclass(Column { path }))
}

/// Reads an expression written in SQL, such as `w * h`.
#[pyfunction]
pub(crate) fn sql(text: &str) -> PyResult<Expr> {
    pilum::Expr::parse(text).map(Expr).or_raise()
}

/// A constant, or a filter as its truth value. Most places that take an expression also take the bare value.
#[pyfunction]
pub(crate) fn lit(value: Argument) -> Expr {
    Expr(value.0)
}

/// A function by its name in SQL. A Python function among the arguments gets an expression for a list's item.
#[pyfunction]
#[pyo3(signature = (function, *arguments))]
pub(crate) fn call(function: &str, arguments: Vec<Argument>) -> Expr {
    Expr(pilum::call(function, arguments.into_iter().map(|argument| argument.0)))
}

/// Starts a CASE, which is `value` in the rows that pass `condition`.
#[pyfunction]
pub(crate) fn when(py: Python<'_>, condition: Where, value: Argument) -> PyResult<Py<Case>> {
    Case::wrap(py, pilum::when(condition.0, value.0))
}

/// A CASE that may take more branches. Without `otherwise`, it is null in the rows that pass none.
#[pyclass(frozen, extends = Expr, module = "pilum")]
pub(crate) struct Case(pilum::Case);

impl Case {
    fn wrap(py: Python<'_>, case: pilum::Case) -> PyResult<Py<Self>> {
        let ended = Expr(case.clone().otherwise(pilum::Literal::Null));
        Py::new(py, PyClassInitializer::from(ended).add_subclass(Self(case)))
    }
}

#[pymethods]
impl Case {
    /// Adds a branch, for the rows that pass no earlier one.
    fn when(&self, py: Python<'_>, condition: Where, value: Argument) -> PyResult<Py<Self>> {
        Self::wrap(py, self.0.clone().when(condition.0, value.0))
    }

    /// Ends it, with the value of the rows that pass no branch.
    fn otherwise(&self, value: Argument) -> Expr {
        Expr(self.0.clone().otherwise(value.0))
    }
}

/// A value that is computed from one row. Every function of SQL is also a method, as in `col("name").lower()`.
// As a mapping, it does not become an endless sequence by having `__getitem__`.
#[pyclass(frozen, subclass, mapping, module = "pilum")]
pub(crate) struct Expr(pub pilum::Expr);

impl Expr {
    fn binary(&self, sign: &str, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.call(sign, [other.extract::<Side>()?.0])))
    }

    fn reflected(&self, sign: &str, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(other.extract::<Side>()?.0.call(sign, [self.0.clone()])))
    }

    fn as_filter(&self) -> Filter {
        pilum::Filter::from(self.0.clone()).into()
    }
}

#[pymethods]
impl Expr {
    fn __richcmp__(&self, other: &Bound<'_, PyAny>, operator: CompareOp) -> PyResult<Filter> {
        let comparison = match operator {
            CompareOp::Eq => Comparison::Eq,
            CompareOp::Ne => Comparison::Ne,
            CompareOp::Lt => Comparison::Lt,
            CompareOp::Le => Comparison::Le,
            CompareOp::Gt => Comparison::Gt,
            CompareOp::Ge => Comparison::Ge,
        };
        if other.is_none() && matches!(comparison, Comparison::Eq | Comparison::Ne) {
            return Err(invalid("no value equals None or differs from it; use .is_null() or .is_not_null()"));
        }
        // Read here, as pyo3 would answer a wrong operand with `NotImplemented`, and `==` then with False.
        Ok(Filter::from(self.0.compare(comparison, other.extract::<Side>()?.0)))
    }

    /// The value lies between `low` and `high`, both included.
    fn between(&self, low: Side, high: Side) -> Filter {
        Filter::from(self.0.between(low.0, high.0))
    }

    /// The value equals one of `values`.
    fn isin(&self, values: &Bound<'_, PyAny>) -> PyResult<Filter> {
        if (values.is_instance_of::<PyList>() || values.is_instance_of::<PyTuple>())
            && values.try_iter()?.flatten().any(|value| value.is_instance_of::<Self>())
        {
            return Ok(Filter::from(
                self.0.equals_any(values.extract::<Vec<Side>>()?.into_iter().map(|side| side.0)),
            ));
        }
        Ok(Filter::from(self.0.is_in(values.extract::<Literals>()?.0)))
    }

    /// The value is null, or lies in a struct that is.
    fn is_null(&self) -> Filter {
        Filter::from(self.0.is_null())
    }

    /// The value is not null.
    fn is_not_null(&self) -> Filter {
        Filter::from(self.0.is_not_null())
    }

    /// The text or bytes begin with `prefix`.
    fn starts_with(&self, prefix: &Bound<'_, PyAny>) -> PyResult<Filter> {
        Ok(Filter::from(self.0.starts_with(literal(prefix)?)))
    }

    /// The text, or list of texts, matches `query`: a string, for any of its words, or one from `pilum.text`.
    fn matches(&self, query: crate::text::Words) -> Filter {
        Filter::from(self.0.matches(query.0))
    }

    /// The text ends with `suffix`.
    fn ends_with(&self, suffix: &str) -> Filter {
        Filter::from(self.0.ends_with(suffix))
    }

    /// The text holds `part` somewhere.
    fn contains(&self, part: &str) -> Filter {
        Filter::from(self.0.contains(part))
    }

    /// The text matches `pattern`, where `%` is any run of characters, `_` is any one, and a backslash escapes.
    fn like(&self, pattern: &str) -> Filter {
        Filter::from(self.0.like(pattern))
    }

    /// As `like`, ignoring letter case.
    fn ilike(&self, pattern: &str) -> Filter {
        Filter::from(self.0.ilike(pattern))
    }

    /// The list holds at least one of `labels`.
    fn has_any(&self, labels: Literals) -> Filter {
        Filter::from(self.0.has_any(labels.0))
    }

    /// The list holds every one of `labels`.
    fn has_all(&self, labels: Literals) -> Filter {
        Filter::from(self.0.has_all(labels.0))
    }

    /// Some item of the list passes `test`, a function from an expression for the item to a filter.
    fn any(&self, test: Argument) -> Filter {
        pilum::Filter::from(self.0.call("any_match", [test.0])).into()
    }

    /// Every item of the list passes `test`.
    fn all(&self, test: Argument) -> Filter {
        pilum::Filter::from(self.0.call("all_match", [test.0])).into()
    }

    /// A field of the struct.
    fn field(&self, name: &str) -> Self {
        Self(self.0.field(name))
    }

    /// The value as a pyarrow type or a type of SQL. One that does not fit is an error.
    fn cast(&self, r#type: TypeName) -> Self {
        Self(self.0.cast(&r#type.0))
    }

    /// As `cast`, but null for a value that does not fit.
    fn try_cast(&self, r#type: TypeName) -> Self {
        Self(self.0.try_cast(&r#type.0))
    }

    fn __getattr__<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        pilum::Expr::check_function(name).map_err(|error| {
            PyAttributeError::new_err(format!("an expression has no method {name:?}: {error}"))
        })?;
        let call = wrap_pyfunction!(call, this.py())?;
        this.py().import("functools")?.call_method1("partial", (call, name, this))
    }

    /// An item of a list or text, counted from 1 as in SQL, or the value for a key of a map, a struct or JSON.
    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        if key.is_instance_of::<PySlice>() {
            return Err(invalid("use .array_slice(first, last), which counts from 1 and includes both"));
        } else if key.extract::<i64>().is_ok_and(|at| at == 0) {
            return Err(invalid(
                "items count from 1, as in SQL; for the key 0 of a map or JSON, write [lit(0)]",
            ));
        }
        self.binary("array_extract", key)
    }

    fn __add__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("+", other)
    }

    fn __radd__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("+", other)
    }

    fn __sub__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("-", other)
    }

    fn __rsub__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("-", other)
    }

    fn __mul__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("*", other)
    }

    fn __rmul__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("*", other)
    }

    fn __truediv__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("/", other)
    }

    fn __rtruediv__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("/", other)
    }

    fn __floordiv__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("//", other)
    }

    fn __rfloordiv__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("//", other)
    }

    fn __mod__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("%", other)
    }

    fn __rmod__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("%", other)
    }

    fn __pow__(&self, other: &Bound<'_, PyAny>, _modulus: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.binary("pow", other)
    }

    fn __rpow__(&self, other: &Bound<'_, PyAny>, _modulus: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reflected("pow", other)
    }

    fn __neg__(&self) -> Self {
        Self(-self.0.clone())
    }

    fn __abs__(&self) -> Self {
        Self(self.0.call("abs", []))
    }

    fn __invert__(&self) -> Filter {
        Filter::from(!self.as_filter().inner().clone())
    }

    fn __and__(&self, other: &Bound<'_, PyAny>) -> PyResult<Filter> {
        self.as_filter().__and__(other)
    }

    fn __or__(&self, other: &Bound<'_, PyAny>) -> PyResult<Filter> {
        self.as_filter().__or__(other)
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(invalid(NO_TRUTH))
    }

    /// So that a column can name a field in the dict of an update.
    fn __hash__(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.0.to_bytes())
    }

    /// Makes NumPy hand `np.float32(1) < col("x")` to us whole.
    #[classattr]
    fn __array_ufunc__() -> Option<()> {
        None
    }

    #[classmethod]
    fn _from_bytes(_class: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        pilum::Expr::from_bytes(bytes).map(Self).or_raise()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        Ok((this.get_type().getattr("_from_bytes")?, (this.get().0.to_bytes(),)))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("sql({})", PyString::new(py, &self.0.to_string()).repr()?))
    }
}

/// The expression that is a column, or a field of a struct.
#[pyclass(frozen, extends = Expr, module = "pilum")]
pub(crate) struct Column {
    pub path: ColumnPath,
}

#[pymethods]
impl Column {
    #[getter]
    fn _path(&self) -> Vec<String> {
        self.path.names().to_vec()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        Ok((py.import("pilum")?.getattr("col")?, PyTuple::new(py, self.path.names())?))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let names: PyResult<Vec<_>> =
            self.path.names().iter().map(|name| Ok(PyString::new(py, name).repr()?.to_string())).collect();
        Ok(format!("col({})", names?.join(", ")))
    }
}

/// `value` as an expression, unless it is a plain value.
pub(crate) fn as_expr(value: &Bound<'_, PyAny>) -> Option<pilum::Expr> {
    match (value.cast::<Expr>(), value.cast::<Filter>()) {
        (Ok(expr), _) => Some(expr.get().0.clone()),
        (_, Ok(filter)) => Some(filter.get().inner().clone().into()),
        _ => None,
    }
}

/// The other side of an operator: an expression or a constant.
struct Side(pilum::Expr);

argument!(Side, |value| as_expr(&value).map_or_else(|| literal(&value).map(Into::into), Ok).map(Self));

/// A [`Side`], a list of those, or a function of a list's item.
pub(crate) struct Argument(pilum::Expr);

argument!(Argument, |value| {
    if let Ok(items) = value.cast::<PyList>() {
        let items = items.iter().map(|item| Ok(item.extract::<Side>()?.0)).collect::<PyResult<Vec<_>>>()?;
        return Ok(Self(pilum::call("list_value", items)));
    } else if !value.is_callable() {
        return Ok(Self(value.extract::<Side>()?.0));
    }
    let mut raised = None;
    let lambda = pilum::lambda(|item| {
        let body = value.call1((Expr(item),)).and_then(|body| body.extract::<Side>());
        body.map(|body| body.0).map_err(|error| raised = Some(error)).unwrap_or(pilum::lit(false))
    });
    raised.map_or(Ok(Self(lambda)), Err)
});

/// A type as SQL names it.
struct TypeName(String);

argument!(TypeName, |value| value
    .py()
    .import("pilum._sql_types")?
    .call_method1("sql_name", (value,))?
    .extract()
    .map(Self));

/// A column's name, or an expression.
pub(crate) struct Key(pub pilum::Expr);

argument!(Key, |value| as_expr(&value)
    .map_or_else(|| value.extract().map(|Path(path)| pilum::col(path)), Ok)
    .map(Self));

/// The columns of a result: one name or expression, several, or a dict of names and expressions.
pub(crate) struct Outputs(pub Vec<OutputColumn>);

argument!(Outputs, |value| {
    let column = |item: Bound<'_, PyAny>| match item.cast::<PyString>() {
        Ok(name) => Ok(name.to_str()?.into()),
        Err(_) => item.extract().map(|Key(key)| key.into()),
    };
    let named = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        let name = name.cast::<PyString>().map_err(|_| expected("a name for a column", &name))?;
        if value.is_none() {
            return Err(invalid(format_args!(
                "the column {name:?} is None; list the names to read, or pass lit(None) for a column of nulls"
            )));
        }
        Ok(value.extract::<Argument>()?.0.alias(name.to_str()?))
    };
    if let Ok(list) = value.cast::<PyList>() {
        return list.iter().map(column).collect::<PyResult<_>>().map(Self);
    } else if let Ok(dict) = value.cast::<PyDict>() {
        return dict.iter().map(named).collect::<PyResult<_>>().map(Self);
    }
    match value.try_iter() {
        Ok(items) if !value.is_instance_of::<PyString>() => {
            items.map(|item| column(item?)).collect::<PyResult<_>>().map(Self)
        }
        _ => Ok(Self(vec![column(value.to_owned())?])),
    }
});

/// What an index or a unique key is on: a [`Key`], or a tuple of columns.
pub(crate) struct Subject(pub pilum::Indexed);

argument!(Subject, |value| {
    if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
        return Ok(Self(pilum::Indexed::key(value.extract::<Paths>()?.0)));
    }
    value.extract().map(|Key(key)| Self(key.into()))
});

/// One [`Subject`] that is no tuple, or any number.
pub(crate) struct Subjects(pub Vec<pilum::Indexed>);

argument!(Subjects, |value| match value.try_iter() {
    Ok(items) if !value.is_instance_of::<PyString>() => {
        items.map(|item| Ok(item?.extract::<Subject>()?.0)).collect::<PyResult<_>>().map(Self)
    }
    _ => Ok(Self(vec![value.extract::<Subject>()?.0])),
});

/// A value to store: an expression, or a constant as `pilum._data.to_cells` gives it.
pub(crate) struct Stored(pub pilum::Value);

argument!(Stored, |value| match as_expr(&value) {
    Some(expr) => Ok(Self(expr.into())),
    None => Ok(Self(value.extract::<Cell>()?.0)),
});

/// Keys to sort by, each with whether it descends.
pub(crate) fn sort_keys(keys: Vec<(Key, bool)>) -> impl Iterator<Item = pilum::SortKey> {
    keys.into_iter()
        .map(|(Key(key), descends)| if descends { pilum::SortKey::descending(key) } else { key.into() })
}
