//! What a kernel sees: its arguments' values, and ways to build its result a row at a time.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Utf8Type;
use arrow_array::{
    Array, ArrayRef, BooleanArray, LargeStringArray, StringArray, StringViewArray, UInt32Array, make_array,
};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};

use crate::base::{Error, Reason, Result};
use crate::bitset::Mask;
use crate::kernel::arrays::{byte_array, offset_buffer};

/// Why a row has no value.
pub(super) type Why = &'static str;
/// One row's value, or null.
pub(super) type ArgumentRow<T> = Result<Option<T>, Why>;

pub(super) const OVERFLOW: Why = "the result is out of range";

/// The most that one kernel may make of a batch. Callers split a batch that needs more.
const MOST_BYTES: usize = 1 << 30;

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MOST_BYTES { Ok(()) } else { Err(too_much()) }
}

fn too_much() -> Error {
    Error::invalid(format!("an expression's values take more than {} GiB", MOST_BYTES >> 30))
        .because(Reason::TooManyRows)
}

fn from_kernel(error: ArrowError) -> Error {
    if let ArrowError::OffsetOverflowError(_) = error { too_much() } else { error.into() }
}

/// Arrow's take, for `rows` that may repeat.
pub(super) fn take(array: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    if rows.len() > array.len() {
        check_size(
            (array.to_data().get_slice_memory_size()? / array.len().max(1)).saturating_mul(rows.len()),
        )?;
    }
    arrow_select::take::take(array, rows, None).map_err(from_kernel)
}

/// The value that each of `picks` names, by its source and its place there.
pub(super) fn interleave(sources: &[ArrayRef], picks: &[(usize, usize)]) -> Result<ArrayRef> {
    let sources: Vec<&dyn Array> = sources.iter().map(|source| &**source).collect();
    arrow_select::interleave::interleave(&sources, picks).map_err(from_kernel)
}

/// An array of any type of a fixed width.
pub(super) fn fixed(data_type: &DataType, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let len = values.len() / data_type.primitive_width().unwrap_or(1);
    let parts = ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls);
    Ok(make_array(parts.align_buffers(true).build()?))
}

/// The values of an array whose type is stored as `T`.
pub(super) fn natives<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// An argument of any type of text.
pub(super) struct TextArgument<'a> {
    layout: ArgumentLayout<'a>,
    step: usize,
}

enum ArgumentLayout<'a> {
    Short(&'a StringArray),
    Long(&'a LargeStringArray),
    Views(&'a StringViewArray),
}

impl<'a> TextArgument<'a> {
    pub fn of(array: &'a dyn Array) -> Self {
        let layout = match array.data_type() {
            DataType::Utf8 => ArgumentLayout::Short(array.as_string()),
            DataType::LargeUtf8 => ArgumentLayout::Long(array.as_string()),
            _ => ArgumentLayout::Views(array.as_string_view()),
        };
        Self { layout, step: usize::from(array.len() != 1) }
    }

    /// The bytes of all rows, if they lie side by side.
    pub fn joined(&self) -> Option<&'a [u8]> {
        let ArgumentLayout::Short(texts) = self.layout else { return None };
        Some(&texts.values()[texts.offsets()[0] as usize..texts.offsets()[texts.len()] as usize])
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a str {
        match self.layout {
            ArgumentLayout::Short(texts) => texts.value(row * self.step),
            ArgumentLayout::Long(texts) => texts.value(row * self.step),
            ArgumentLayout::Views(texts) => texts.value(row * self.step),
        }
    }
}

/// The arguments of one call for `len` rows. A constant is an array of one value.
pub(super) struct Arguments<'a> {
    pub arrays: &'a [ArrayRef],
    pub len: usize,
    /// The rows that the kernel has failed, and why it failed the first.
    failed: RefCell<Option<(Mask, Why)>>,
}

impl<'a> Arguments<'a> {
    pub fn new(arrays: &'a [ArrayRef], len: usize) -> Self {
        Self { arrays, len, failed: RefCell::new(None) }
    }

    pub fn into_failed(self) -> Option<(Mask, Why)> {
        self.failed.into_inner()
    }

    #[cold]
    pub fn fail(&self, row: usize, why: Why) {
        self.failed.borrow_mut().get_or_insert_with(|| (Mask::none(self.len), why)).0.set(row);
    }

    /// Where the argument `at` keeps the value of `row`.
    #[inline]
    pub fn place(&self, at: usize, row: usize) -> usize {
        if self.arrays[at].len() == 1 { 0 } else { row }
    }

    /// The rows where the argument `at` is null.
    pub fn nulls_of(&self, at: usize) -> Option<NullBuffer> {
        let nulls = self.arrays[at].logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if nulls.len() == self.len { nulls } else { NullBuffer::new_null(self.len) })
    }

    /// The rows where any argument is null.
    pub fn nulls(&self) -> Option<NullBuffer> {
        (0..self.arrays.len())
            .fold(None, |all, at| NullBuffer::union(all.as_ref(), self.nulls_of(at).as_ref()))
    }

    pub fn texts(&self, at: usize) -> TextArgument<'a> {
        TextArgument::of(&self.arrays[at])
    }

    /// A value for each row, of an argument that is stored as `T`.
    pub fn numbers<T: ArrowNativeType>(&self, at: usize) -> ScalarBuffer<T> {
        let values = natives::<T>(&self.arrays[at]);
        if values.len() == self.len { values } else { vec![values[0]; self.len].into() }
    }

    /// Calls `compute` for each row outside of `nulls`. It says whether the row has a value.
    pub fn for_each(
        &self,
        nulls: Option<NullBuffer>,
        compute: &mut dyn FnMut(usize) -> Result<bool, Why>,
    ) -> Option<NullBuffer> {
        self.each_row(nulls, compute)
    }

    #[inline(always)]
    fn each_row(
        &self,
        nulls: Option<NullBuffer>,
        mut compute: impl FnMut(usize) -> Result<bool, Why>,
    ) -> Option<NullBuffer> {
        let mut missing = Mask::none(self.len);
        for row in 0..self.len {
            let outcome = if is_null(&nulls, row) { Ok(false) } else { compute(row) };
            match outcome {
                Ok(true) => continue,
                Ok(false) => {}
                Err(why) => self.fail(row, why),
            }
            missing.set(row);
        }
        missing.any().then(|| NullBuffer::new(missing.inverted().to_buffer()))
    }

    /// A result that is stored as `T`, and is null where any argument is.
    pub fn map<T: ArrowNativeType>(
        &self,
        to: &DataType,
        compute: &mut dyn FnMut(usize) -> ArgumentRow<T>,
    ) -> Result<ArrayRef> {
        let mut values = vec![T::default(); self.len];
        let nulls =
            self.each_row(self.nulls(), |row| Ok(compute(row)?.map(|value| values[row] = value).is_some()));
        fixed(to, Buffer::from_vec(values), nulls)
    }

    pub fn integers(&self, compute: &mut dyn FnMut(usize) -> ArgumentRow<i64>) -> Result<ArrayRef> {
        self.map(&DataType::Int64, compute)
    }

    pub fn booleans(&self, compute: &mut dyn FnMut(usize) -> ArgumentRow<bool>) -> Result<ArrayRef> {
        let mut values = vec![false; self.len];
        let nulls =
            self.each_row(self.nulls(), |row| Ok(compute(row)?.map(|value| values[row] = value).is_some()));
        Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
    }

    /// Text that is null where any argument is. `write` adds a row's, and says whether it has any.
    pub fn write(&self, write: &mut dyn FnMut(usize, &mut String) -> Result<bool, Why>) -> Result<ArrayRef> {
        self.write_outside(self.nulls(), write)
    }

    pub fn write_outside(
        &self,
        nulls: Option<NullBuffer>,
        write: &mut dyn FnMut(usize, &mut String) -> Result<bool, Why>,
    ) -> Result<ArrayRef> {
        let mut text = String::new();
        let mut ends = vec![0; self.len + 1];
        let nulls = self.each_row(nulls, |row| {
            let start = text.len();
            let outcome = if start > MOST_BYTES { Ok(false) } else { write(row, &mut text) };
            if !matches!(outcome, Ok(true)) {
                text.truncate(start);
            }
            ends[row + 1] = text.len() as i32;
            outcome
        });
        check_size(text.len())?;
        if nulls.is_some() {
            (1..ends.len()).for_each(|at| ends[at] = ends[at].max(ends[at - 1]));
        }
        texts_from(ends, text.into_bytes(), nulls)
    }

    /// Text that is a part of some argument, or of nothing.
    pub fn parts(&self, part: &mut dyn FnMut(usize) -> &'a str) -> Result<ArrayRef> {
        self.write(&mut |row, text| {
            text.push_str(part(row));
            Ok(true)
        })
    }
}

#[inline]
pub(super) fn is_null(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
}

pub(super) fn texts_from(ends: Vec<i32>, bytes: Vec<u8>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let texts = offset_buffer(ends.into())
        .and_then(|ends| byte_array::<Utf8Type>(ends, Buffer::from_vec(bytes), nulls));
    Ok(Arc::new(texts.ok_or_else(too_much)?))
}
