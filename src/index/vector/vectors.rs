//! Reads the Arrow types that hold vectors as rows of `f32`.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use half::slice::HalfFloatSliceExt;

use crate::base::{Error, Extension, Result};
use crate::kernel::vectorized;

/// The most values in a vector.
const MAX_DIMENSION: usize = 1 << 16;

/// Refuses types other than lists of numbers.
pub(crate) fn check_type(data_type: &DataType) -> Result<()> {
    use DataType::*;
    match data_type {
        FixedSizeList(item, _) | List(item) | LargeList(item) | ListView(item) | LargeListView(item)
            if item.data_type().is_floating()
                || item.data_type().is_integer()
                || Extension::of(item) == Some(Extension::BFloat16) =>
        {
            fixed_dimension(data_type).map_or(Ok(()), check_dimension)
        }
        _ => Err(Error::invalid(format!("vectors are lists of floats or integers, not {data_type}"))),
    }
}

pub(crate) fn check_dimension(dimension: usize) -> Result<()> {
    if !(1..=MAX_DIMENSION).contains(&dimension) {
        return Err(Error::invalid(format!(
            "vectors have from 1 to {MAX_DIMENSION} values, not {dimension}"
        )));
    }
    Ok(())
}

/// The length of every vector, if the type says.
pub(crate) fn fixed_dimension(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeList(_, len) => Some(*len as usize),
        _ => None,
    }
}

/// The length of the first vector in `array`, if there is one.
pub(crate) fn first_dimension(array: &dyn Array) -> Result<Option<usize>> {
    let (_, range_of) = lists(array)?;
    let lengths = (0..array.len()).filter(|&row| array.is_valid(row)).map(|row| range_of(row).len());
    lengths.filter(|&len| len > 0).map(|len| check_dimension(len).map(|()| len)).next().transpose()
}

type RangeOf<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

/// The values of any kind of list array, and where each row lies in them.
fn lists<'a>(array: &'a dyn Array) -> Result<(&'a ArrayRef, RangeOf<'a>)> {
    fn between<O: ArrowNativeType>(offsets: &[O]) -> RangeOf<'_> {
        Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
    }
    fn sized<'a, O: ArrowNativeType>(offsets: &'a [O], sizes: &'a [O]) -> RangeOf<'a> {
        Box::new(|row| offsets[row].as_usize()..offsets[row].as_usize() + sizes[row].as_usize())
    }
    check_type(array.data_type())?;
    Ok(if let Some(list) = array.as_list_opt::<i32>() {
        (list.values(), between(list.offsets()))
    } else if let Some(list) = array.as_list_opt::<i64>() {
        (list.values(), between(list.offsets()))
    } else if let Some(list) = array.as_list_view_opt::<i32>() {
        (list.values(), sized(list.offsets(), list.sizes()))
    } else if let Some(list) = array.as_list_view_opt::<i64>() {
        (list.values(), sized(list.offsets(), list.sizes()))
    } else {
        let list = array.as_fixed_size_list();
        let len = list.value_length() as usize;
        (list.values(), Box::new(move |row| row * len..(row + 1) * len))
    })
}

/// The rows of an array that hold a vector: not null, not empty, and with no null value.
pub(crate) struct Vectors<'a> {
    /// The vectors, one after another.
    pub values: Cow<'a, [f32]>,
    /// Their rows in the array, unless every row has one.
    rows: Option<Vec<usize>>,
}

impl<'a> Vectors<'a> {
    /// Fails if a vector has other than `dimension` values.
    pub fn read(array: &'a dyn Array, dimension: usize) -> Result<Self> {
        let (items, range_of) = lists(array)?;
        let has_no_nulls = array.null_count() == 0 && items.null_count() == 0;
        if has_no_nulls && fixed_dimension(array.data_type()) == Some(dimension) {
            return Ok(Self { values: floats(items, 0..array.len() * dimension), rows: None });
        }
        let mut rows = Vec::new();
        let mut runs = Vec::<Range<usize>>::new();
        for row in (0..array.len()).filter(|&row| array.is_valid(row)) {
            let range = range_of(row);
            let len = range.len();
            if len == 0 || items.nulls().is_some_and(|nulls| nulls.slice(range.start, len).null_count() > 0) {
                continue;
            }
            if len != dimension {
                return Err(Error::invalid(format!(
                    "a row's vector has {len} values, but {dimension} were expected"
                )));
            }
            rows.push(row);
            match runs.last_mut() {
                Some(run) if run.end == range.start => run.end = range.end,
                _ => runs.push(range),
            }
        }
        let values = match &runs[..] {
            [run] => floats(items, run.clone()),
            _ => runs.into_iter().map(|run| floats(items, run)).collect::<Vec<_>>().concat().into(),
        };
        Ok(Self { values, rows: (rows.len() < array.len()).then_some(rows) })
    }

    /// The ids of the vectors, given those of all the array's rows.
    pub fn ids<'i>(&self, all: &'i [u64]) -> Cow<'i, [u64]> {
        self.rows.as_ref().map_or(all.into(), |rows| rows.iter().map(|&row| all[row]).collect())
    }
}

fn floats(items: &ArrayRef, range: Range<usize>) -> Cow<'_, [f32]> {
    fn widen<T: Copy>(values: &[T], convert: impl Fn(T) -> f32) -> Cow<'static, [f32]> {
        let mut floats = vec![0.0; values.len()];
        vectorized(
            #[inline(always)]
            || floats.iter_mut().zip(values).for_each(|(float, &value)| *float = convert(value)),
        );
        floats.into()
    }
    downcast_integer_array!(
        items => widen(&items.values()[range], |value| value as f32),
        DataType::Float16 => items.as_primitive::<Float16Type>().values()[range].to_f32_vec().into(),
        DataType::Float64 => widen(&items.as_primitive::<Float64Type>().values()[range], |value| value as f32),
        DataType::FixedSizeBinary(_) => {
            let pairs = items.as_fixed_size_binary().value_data().as_chunks().0;
            widen(&pairs[range], |pair| half::bf16::from_le_bytes(pair).to_f32())
        }
        _ => items.as_primitive::<Float32Type>().values()[range].into(),
    )
}
