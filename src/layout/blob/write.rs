//! Appends values to a file in sealed pieces.

use std::io::Read;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field};

use super::{PIECE, Pointer, pointer_array};
use crate::base::{Control, Error, Result, checksum};
use crate::io::BlockWriter;

/// The pointers to the values of an array of any binary type, each of which goes to `write`.
pub(crate) fn write_values(
    array: &dyn Array,
    mut write: impl FnMut(&[u8]) -> Result<Pointer>,
) -> Result<ArrayRef> {
    let values: &mut dyn Iterator<Item = Option<&[u8]>> = match array.data_type() {
        DataType::Binary => &mut array.as_binary::<i32>().iter(),
        DataType::LargeBinary => &mut array.as_binary::<i64>().iter(),
        _ => &mut array.as_binary_view().iter(),
    };
    Ok(pointer_array(&values.map(|value| value.map(&mut write).transpose()).collect::<Result<Vec<_>>>()?))
}

pub(crate) fn write_blob(file: &mut BlockWriter, value: &[u8]) -> Result<Pointer> {
    let pointer = Pointer { file: file.id(), offset: file.offset(), len: value.len() as u64 };
    for piece in value.chunks(PIECE as usize) {
        let place = file.raw(piece)?;
        file.raw(&checksum(file.id(), place, piece).to_le_bytes())?;
    }
    Ok(pointer)
}

/// Writes all that `source` gives as one value, holding a few pieces at a time.
pub(crate) fn write_blob_from(
    file: &mut BlockWriter,
    source: &mut dyn Read,
    control: &Control,
) -> Result<Pointer> {
    const STEP: u64 = 4 * PIECE;
    let mut pointer = write_blob(file, &[])?;
    let mut held = Vec::with_capacity(STEP as usize);
    loop {
        control.check()?;
        held.clear();
        let read = source.take(STEP).read_to_end(&mut held)?;
        pointer.len += write_blob(file, &held)?.len;
        if (read as u64) < STEP {
            return Ok(pointer);
        }
    }
}

/// The pointers of `rows` values of the column `field`, each of which `write` takes from its source.
pub(crate) fn stream_column(
    field: &Field,
    rows: usize,
    sources: impl IntoIterator<Item = Option<impl Read>>,
    mut write: impl FnMut(&mut dyn Read) -> Result<Pointer>,
) -> Result<ArrayRef> {
    let refuse = |why: String| Err(Error::invalid(format!("column {:?} {why}", field.name())));
    let mut pointers = Vec::with_capacity(rows);
    for source in sources {
        match source {
            _ if pointers.len() == rows => return refuse(format!("has more sources than the {rows} rows")),
            None if !field.is_nullable() => return refuse("is not nullable, and a source is missing".into()),
            source => pointers.push(source.map(|mut source| write(&mut source)).transpose()?),
        }
    }
    if pointers.len() < rows {
        return refuse(format!("has {} sources for {rows} rows", pointers.len()));
    }
    Ok(pointer_array(&pointers))
}
