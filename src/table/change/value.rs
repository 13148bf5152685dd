//! What a change stores in many rows: one value, or an expression's.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, NullArray,
    StringArray, UInt32Array, UInt64Array,
};
use arrow_schema::Field;

use super::fields::Member;
use crate::base::{Error, Result};
use crate::filter::{Expr, Filter};

/// A value for many rows: a Rust scalar, `None`, an Arrow array of one row, with or without its field, or an
/// [`Expr`] that is computed from each row.
#[derive(Debug, Clone)]
pub struct Value(pub(super) Given);

#[derive(Debug, Clone)]
pub(super) enum Given {
    Constant(ArrayRef, Option<Field>),
    Computed(Expr),
}

/// A constant as an array of one row, with a nullable field.
pub(super) fn constant(name: &str, array: &ArrayRef, field: Option<&Field>) -> Result<Member> {
    if array.len() != 1 {
        return Err(Error::invalid(format!("expected one value, not an array of {}", array.len())));
    }
    let data_type = array.data_type().clone();
    let field = match field {
        Some(field) => field.clone().with_name(name).with_data_type(data_type).with_nullable(true),
        None => Field::new(name, data_type, true),
    };
    Ok((field, array.clone()))
}

impl From<ArrayRef> for Value {
    fn from(array: ArrayRef) -> Self {
        Self(Given::Constant(array, None))
    }
}

/// The field states what the array cannot: an extension type, or that a dictionary is ordered.
impl From<(Field, ArrayRef)> for Value {
    fn from((field, array): (Field, ArrayRef)) -> Self {
        Self(Given::Constant(array, Some(field)))
    }
}

impl From<Expr> for Value {
    fn from(expr: Expr) -> Self {
        Self(Given::Computed(expr))
    }
}

impl From<Filter> for Value {
    fn from(filter: Filter) -> Self {
        Expr::from(filter).into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self(Given::Constant(Arc::new(NullArray::new(1)), None)), Into::into)
    }
}

macro_rules! from_scalars {
    ($($scalar:ty => $array:ty),*) => {$(
        impl From<$scalar> for Value {
            fn from(value: $scalar) -> Self {
                Self(Given::Constant(Arc::new(<$array>::from(vec![value])), None))
            }
        }
    )*};
}

from_scalars! {
    bool => BooleanArray, i32 => Int32Array, i64 => Int64Array, u32 => UInt32Array, u64 => UInt64Array,
    f32 => Float32Array, f64 => Float64Array, &str => StringArray, String => StringArray, &[u8] => BinaryArray
}
