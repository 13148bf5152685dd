//! Where a blob lies, and the struct column that pages store of that.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, StructArray, UInt64Array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::PIECE;
use crate::base::{CHECKSUM_LEN, FileId};

/// A value's pieces lie back to back from `offset`. An empty value has none, and needs no file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pointer {
    pub file: FileId,
    pub offset: u64,
    pub len: u64,
}

impl Pointer {
    /// Where the pieces that hold `bytes` of the value lie in the file. `bytes` must start a piece, and end one.
    pub(super) fn sealed(&self, bytes: Range<u64>) -> Range<u64> {
        let at = |byte: u64| {
            self.offset.saturating_add(byte).saturating_add(byte.div_ceil(PIECE) * CHECKSUM_LEN as u64)
        };
        at(bytes.start)..at(bytes.end)
    }

    /// The pieces in `bytes`, likewise.
    pub(super) fn pieces(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        bytes
            .clone()
            .step_by(PIECE as usize)
            .map(move |start| self.sealed(start..bytes.end.min(start + PIECE)))
    }
}

fn parts() -> Fields {
    ["file_high", "file_low", "offset", "len"]
        .map(|name| Field::new(name, DataType::UInt64, false))
        .to_vec()
        .into()
}

/// The column that stands for the blob column `field` in pages.
pub(crate) fn pointer_field(field: &Field) -> FieldRef {
    Arc::new(Field::new_struct(field.name(), parts(), field.is_nullable()))
}

/// Whether an array that was given for a blob column holds pointers, not bytes.
pub(crate) fn is_pointers(array: &dyn Array) -> bool {
    matches!(array.data_type(), DataType::Struct(fields) if *fields == parts())
}

pub(crate) fn pointer_array(pointers: &[Option<Pointer>]) -> ArrayRef {
    // A null repeats a real pointer, so that it widens no range of numbers.
    let filler = pointers.iter().flatten().next();
    let part = |get: fn(&Pointer) -> u64| -> ArrayRef {
        let values = pointers.iter().map(|pointer| pointer.as_ref().or(filler).map_or(0, get));
        Arc::new(UInt64Array::from_iter_values(values))
    };
    let columns =
        vec![part(|at| at.file.high()), part(|at| at.file.low()), part(|at| at.offset), part(|at| at.len)];
    let validity: NullBuffer = pointers.iter().map(Option::is_some).collect();
    Arc::new(StructArray::new(parts(), columns, Some(validity)))
}

/// The pointers in an array of a [`pointer_field`].
pub(crate) fn pointers(array: &dyn Array) -> impl Iterator<Item = Option<Pointer>> {
    let array = array.as_struct();
    let [high, low, offset, len] =
        [0, 1, 2, 3].map(|part| array.column(part).as_primitive::<UInt64Type>().values());
    (0..array.len()).map(move |row| {
        let file = FileId::from_halves(high[row], low[row]);
        array.is_valid(row).then(|| Pointer { file, offset: offset[row], len: len[row] })
    })
}
