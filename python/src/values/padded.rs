//! NumPy's text and bytes, which are filled up to one width with NULs. pyarrow would end each at its first NUL.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, LargeBinaryArray, LargeStringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Schema};
use pyo3::prelude::*;

use super::builder::narrowed;
use super::{bare, to_batch};
use crate::error::{OrRaise, invalid};
use crate::import::Values;

/// A `pyarrow.RecordBatch` whose one column has the values of `padded`, an array of fixed-size binary.
/// Text is in UTF-32.
#[pyfunction]
pub(crate) fn build_unpadded(py: Python<'_>, padded: Values, is_text: bool) -> PyResult<Bound<'_, PyAny>> {
    let padded = padded.0.as_fixed_size_binary_opt().filter(|padded| padded.value_length() > 0);
    let padded = padded.ok_or_else(|| invalid("expected values of one width"))?;
    let cells = padded.value_data().chunks_exact(padded.value_length() as usize);
    let rows = cells.len();
    let mut data = Vec::with_capacity(padded.value_data().len() / if is_text { 4 } else { 1 });
    let mut ends = Vec::with_capacity(rows + 1);
    ends.push(0);
    for cell in cells {
        if is_text {
            push_text(trimmed(cell.as_chunks().0), &mut data)?;
        } else {
            data.extend_from_slice(trimmed::<1>(cell.as_chunks().0).as_flattened());
        }
        ends.push(data.len() as i64);
    }
    let bytes = LargeBinaryArray::try_new(OffsetBuffer::new(ends.into()), data.into(), None).or_raise()?;
    let (wide, narrow): (ArrayRef, _) = match is_text {
        true => (Arc::new(LargeStringArray::try_from_binary(bytes).or_raise()?), DataType::Utf8),
        false => (Arc::new(bytes), DataType::Binary),
    };
    let (field, array) = narrowed((bare(wide.data_type().clone()), wide), narrow);
    to_batch(py, Schema::new(vec![field]), vec![array], rows)
}

fn trimmed<const N: usize>(units: &[[u8; N]]) -> &[[u8; N]] {
    &units[..units.iter().rposition(|&unit| unit != [0; N]).map_or(0, |last| last + 1)]
}

fn push_text(units: &[[u8; 4]], data: &mut Vec<u8>) -> PyResult<()> {
    let codes = || units.iter().map(|&unit| u32::from_ne_bytes(unit));
    if codes().fold(0, |all, code| all | code) < 0x80 {
        data.extend(codes().map(|code| code as u8));
        return Ok(());
    }
    for code in codes() {
        let letter = char::from_u32(code).ok_or_else(|| invalid(format!("U+{code:X} is no character")))?;
        data.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
    }
    Ok(())
}
