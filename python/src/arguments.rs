//! Arguments that several verbs take. Their common forms are read here; `pilum._data` converts the rest.

use std::str::FromStr;

use pilum::{ColumnPath, Queries, VersionRef};
use pyo3::buffer::{Element, PyUntypedBuffer};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyString};

use crate::error::{OrRaise, expected, invalid};
use crate::expression::Column;

/// Calls a converter in `pilum._data`.
pub(crate) fn convert<'py>(
    py: Python<'py>,
    name: &str,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import("pilum._data")?.call_method1(name, arguments)
}

/// Declares a type as an argument that is read by `$read`.
macro_rules! argument {
    ($name:ty, |$value:ident| $read:expr) => {
        impl FromPyObject<'_, '_> for $name {
            type Error = PyErr;

            fn extract($value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
                $read
            }
        }
    };
}
pub(crate) use argument;

/// A column's name, or `pilum.col(..)` for a field of a struct.
pub(crate) struct Path(pub ColumnPath);

argument!(Path, |value| {
    if let Ok(name) = value.cast::<PyString>() {
        return Ok(Self(name.to_str()?.into()));
    }
    let column = value.cast::<Column>().map_err(|_| expected("a column's name or pilum.col(...)", &value))?;
    Ok(Self(column.get().path.clone()))
});

/// One [`Path`] or any number.
pub(crate) struct Paths(pub Vec<ColumnPath>);

argument!(Paths, |value| {
    let path = |item: Bound<'_, PyAny>| item.extract().map(|Path(path)| path);
    if let Ok(list) = value.cast::<PyList>() {
        return list.iter().map(path).collect::<PyResult<_>>().map(Self);
    }
    match value.try_iter() {
        Ok(items) if !value.is_instance_of::<PyString>() => {
            items.map(|item| path(item?)).collect::<PyResult<_>>().map(Self)
        }
        _ => Ok(Self(vec![path(value.to_owned())?])),
    }
});

/// A whole number from 0 that fits `T`.
pub(crate) struct Count<T>(pub T);

impl<T: TryFrom<u64>> FromPyObject<'_, '_> for Count<T> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        // The scalars of older pyarrows have no `__index__`.
        let count = value.extract::<u64>().or_else(|_| value.call_method0("as_py")?.extract());
        let count = count.ok().and_then(|count| T::try_from(count).ok());
        count.map(Self).ok_or_else(|| {
            invalid(format_args!(
                "expected a whole number from 0 to 2**{} - 1, not {:?}",
                8 * size_of::<T>(),
                *value
            ))
        })
    }
}

/// One of the library's choices, by its name.
pub(crate) struct Named<T>(pub T);

impl<T: FromStr<Err = pilum::Error>> FromPyObject<'_, '_> for Named<T> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name = value.cast::<PyString>().map_err(|_| expected("a str", &value))?;
        name.to_str()?.parse().map(Self).or_raise()
    }
}

/// A version's number, a tag or a datetime.
pub(crate) struct Version(pub VersionRef);

argument!(Version, |value| {
    if let Ok(tag) = value.cast::<PyString>() {
        return Ok(Self(tag.to_str()?.into()));
    }
    if value.hasattr("__index__")? && !value.is_instance_of::<PyBool>() {
        return value.extract().map(|Count::<u64>(number)| Self(number.into()));
    }
    // A datetime with no zone is local time, as everywhere in Python.
    let moment = value
        .call_method0("astimezone")
        .map_err(|_| expected("a version number, a tag or a datetime", &value))?;
    // Only a time before 1970 fails to convert, and no version is as old as that.
    Ok(Self(moment.extract().unwrap_or(std::time::UNIX_EPOCH).into()))
});

/// The elements of a NumPy array, if they are native `T`s.
fn elements<T: Element>(py: Python<'_>, buffer: &PyUntypedBuffer) -> Option<Vec<T>> {
    buffer.as_typed::<T>().ok()?.to_vec(py).ok()
}

/// Positions or row ids.
pub(crate) struct RowNumbers(pub Vec<u64>);

argument!(RowNumbers, |value| {
    let py = value.py();
    if let Ok(list) = value.cast::<PyList>() {
        // A list of booleans is a mask, which must not pass for the rows 0 and 1.
        let number =
            |item: Bound<'_, PyAny>| item.extract().ok().filter(|_| !item.is_instance_of::<PyBool>());
        if let Some(numbers) = list.iter().map(number).collect() {
            return Ok(Self(numbers));
        }
    } else if let Some(buffer) = PyUntypedBuffer::get(&value).ok().filter(|buffer| buffer.dimensions() == 1) {
        let unsigned = |signed: Vec<i64>| signed.into_iter().map(|number| number.try_into().ok()).collect();
        let numbers = match buffer.format().to_bytes() {
            b"L" | b"Q" => elements(py, &buffer),
            b"l" | b"q" => elements(py, &buffer).and_then(unsigned),
            _ => None,
        };
        buffer.release(py);
        if let Some(numbers) = numbers {
            return Ok(Self(numbers));
        }
    }
    convert(py, "to_row_numbers", (value,))?.extract()
});

/// A vector, or a matrix with one in each row.
pub(crate) struct Vectors(pub Queries);

argument!(Vectors, |value| {
    let py = value.py();
    if let Ok(list) = value.cast::<PyList>() {
        if let Ok(vector) = list
            .iter()
            .map(|item| item.cast::<pyo3::types::PyFloat>().map(|x| x.value() as f32).map_err(drop))
            .collect::<Result<Vec<_>, _>>()
        {
            return Ok(Self(vector.into()));
        }
    } else if let Ok(buffer) = PyUntypedBuffer::get(&value) {
        let values = if buffer.format() == c"f" { elements::<f32>(py, &buffer) } else { None };
        let queries = values.and_then(|values| match buffer.shape() {
            [_] => Some(values.into()),
            [_, dimension] => Some(Queries::matrix(values, *dimension)),
            _ => None,
        });
        buffer.release(py);
        if let Some(queries) = queries {
            return Ok(Self(queries));
        }
    }
    let converted = convert(py, "to_queries", (value,))?;
    match converted.cast::<pyo3::types::PyTuple>() {
        Ok(several) => {
            let (queries, dimension): (Vec<Vec<f32>>, _) = several.extract()?;
            Ok(Self(Queries::multivectors(queries, dimension)))
        }
        Err(_) => converted.extract(),
    }
});

/// Sets the options of a builder that the caller gave.
pub(crate) trait Given: Sized {
    fn given<T>(self, option: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<Builder> Given for Builder {}
