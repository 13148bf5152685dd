//! Reads the Arrow types that hold vectors as rows of `f32`. For the Hamming distance, each bit is one value.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type, Int8Type, UInt8Type};
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, Field};
use half::slice::HalfFloatSliceExt;

use super::Metric;
use crate::base::{Error, Extension, Result};
use crate::filter::list_item;
use crate::kernel::vectorized;

/// The most values in a vector.
const MAX_DIMENSION: usize = 1 << 16;

pub(super) fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::FixedSizeBinary(_) | DataType::Binary | DataType::LargeBinary)
}

/// The metric of a search of vectors of this type that names none, and has no index.
pub(crate) fn default_metric(data_type: &DataType) -> Metric {
    if is_binary(data_type) { Metric::Hamming } else { Metric::L2 }
}

/// Refuses types other than lists of numbers or, for the Hamming distance, bytes.
pub(crate) fn check_type(data_type: &DataType, metric: Metric) -> Result<()> {
    let item = list_item(data_type);
    let is_number = |item: &Field| {
        item.data_type().is_floating()
            || item.data_type().is_integer()
            || Extension::of(item) == Some(Extension::BFloat16)
    };
    let is_byte = |item: &Field| matches!(item.data_type(), DataType::UInt8 | DataType::Int8);
    let rule = match metric {
        Metric::Hamming if is_binary(data_type) || item.is_some_and(is_byte) => None,
        Metric::Hamming => Some("the Hamming distance is between lists of uint8 or binary values"),
        _ if item.is_some_and(is_number) => None,
        _ if is_binary(data_type) => {
            Some("without the metric hamming, vectors are lists of floats or integers")
        }
        _ => Some("vectors are lists of floats or integers"),
    };
    rule.map_or(Ok(()), |rule| Err(Error::invalid(format!("{rule}, not {data_type}"))))?;
    fixed_dimension(data_type, metric).map_or(Ok(()), check_dimension)
}

/// How many values an item of a vector stands for.
fn values_per_item(metric: Metric) -> usize {
    if metric == Metric::Hamming { 8 } else { 1 }
}

/// Each bit of `bytes` as 0 or 1.
pub(crate) fn bits_of(bytes: &[u8]) -> Vec<f32> {
    let mut bits = vec![[0.0; 8]; bytes.len()];
    vectorized(
        #[inline(always)]
        || {
            for (bits, &byte) in bits.iter_mut().zip(bytes) {
                *bits = std::array::from_fn(|bit| (i32::from(byte) >> bit & 1) as f32);
            }
        },
    );
    bits.into_flattened()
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
pub(crate) fn fixed_dimension(data_type: &DataType, metric: Metric) -> Option<usize> {
    match data_type {
        DataType::FixedSizeList(_, len) | DataType::FixedSizeBinary(len) => {
            Some(*len as usize * values_per_item(metric))
        }
        _ => None,
    }
}

/// The length of the first vector in `array`, if there is one.
pub(crate) fn first_dimension(array: &dyn Array, metric: Metric) -> Result<Option<usize>> {
    check_type(array.data_type(), metric)?;
    let range_of = if metric == Metric::Hamming { byte_lists(array).2 } else { lists(array).1 };
    let lengths = (0..array.len())
        .filter(|&row| array.is_valid(row))
        .map(|row| range_of(row).len() * values_per_item(metric));
    lengths.filter(|&len| len > 0).map(|len| check_dimension(len).map(|()| len)).next().transpose()
}

type RangeOf<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

fn between<O: ArrowNativeType>(offsets: &[O]) -> RangeOf<'_> {
    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

fn each<'a>(len: usize) -> RangeOf<'a> {
    Box::new(move |row| row * len..(row + 1) * len)
}

/// The bytes of binary values or of lists of bytes, which of them are null, and where each row lies in them.
fn byte_lists<'a>(array: &'a dyn Array) -> (&'a [u8], Option<&'a NullBuffer>, RangeOf<'a>) {
    if let Some(values) = array.as_fixed_size_binary_opt() {
        (values.value_data(), None, each(values.value_length() as usize))
    } else if let Some(values) = array.as_binary_opt::<i32>() {
        (values.value_data(), None, between(values.offsets()))
    } else if let Some(values) = array.as_binary_opt::<i64>() {
        (values.value_data(), None, between(values.offsets()))
    } else {
        let (items, range_of) = lists(array);
        let signed = || items.as_primitive::<Int8Type>().values().inner();
        let bytes = items.as_primitive_opt::<UInt8Type>().map_or_else(signed, |items| items.values().inner());
        (bytes, items.nulls(), range_of)
    }
}

/// The values of any kind of list array, and where each row lies in them.
pub(super) fn lists<'a>(array: &'a dyn Array) -> (&'a ArrayRef, RangeOf<'a>) {
    fn sized<'a, O: ArrowNativeType>(offsets: &'a [O], sizes: &'a [O]) -> RangeOf<'a> {
        Box::new(|row| offsets[row].as_usize()..offsets[row].as_usize() + sizes[row].as_usize())
    }
    if let Some(list) = array.as_list_opt::<i32>() {
        (list.values(), between(list.offsets()))
    } else if let Some(list) = array.as_list_opt::<i64>() {
        (list.values(), between(list.offsets()))
    } else if let Some(list) = array.as_list_view_opt::<i32>() {
        (list.values(), sized(list.offsets(), list.sizes()))
    } else if let Some(list) = array.as_list_view_opt::<i64>() {
        (list.values(), sized(list.offsets(), list.sizes()))
    } else {
        let list = array.as_fixed_size_list();
        (list.values(), each(list.value_length() as usize))
    }
}

/// The rows of an array that hold a vector: not null, not empty, and with no null value.
pub(crate) struct Vectors<'a, T: Clone = f32> {
    /// The vectors, one after another.
    pub values: Cow<'a, [T]>,
    /// Their rows in the array, unless every row has one.
    rows: Option<Vec<usize>>,
}

impl<'a> Vectors<'a> {
    /// Fails if a vector has other than `dimension` values.
    pub fn read(array: &'a dyn Array, dimension: usize, metric: Metric) -> Result<Self> {
        if metric == Metric::Hamming {
            let Vectors { values, rows } = Vectors::read_packed(array, dimension)?;
            return Ok(Self { values: bits_of(&values).into(), rows });
        }
        check_type(array.data_type(), metric)?;
        let (items, range_of) = lists(array);
        Self::gather(array, (items.nulls(), range_of), dimension, &|range| floats(items, range))
    }
}

impl<'a> Vectors<'a, u8> {
    /// The bytes of vectors of this many `bits`.
    pub fn read_packed(array: &'a dyn Array, bits: usize) -> Result<Self> {
        check_type(array.data_type(), Metric::Hamming)?;
        let (bytes, nulls, range_of) = byte_lists(array);
        Self::gather(array, (nulls, range_of), bits / 8, &|range| bytes[range].into())
    }
}

impl<'a, T: Clone> Vectors<'a, T> {
    fn gather(
        array: &dyn Array,
        (item_nulls, range_of): (Option<&NullBuffer>, RangeOf),
        dimension: usize,
        items: &dyn Fn(Range<usize>) -> Cow<'a, [T]>,
    ) -> Result<Self> {
        let has_no_nulls = array.null_count() == 0 && item_nulls.is_none_or(|nulls| nulls.null_count() == 0);
        if has_no_nulls && fixed_dimension(array.data_type(), Metric::L2) == Some(dimension) {
            return Ok(Self { values: items(0..array.len() * dimension), rows: None });
        }
        let mut rows = Vec::new();
        let mut runs = Vec::<Range<usize>>::new();
        for row in (0..array.len()).filter(|&row| array.is_valid(row)) {
            let range = range_of(row);
            let len = range.len();
            if len == 0 || item_nulls.is_some_and(|nulls| nulls.slice(range.start, len).null_count() > 0) {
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
            [run] => items(run.clone()),
            _ => runs.into_iter().map(items).collect::<Vec<_>>().concat().into(),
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
