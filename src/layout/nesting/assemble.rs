//! Joins leaves into an Arrow array. The leaves come from disk, so nothing about them is trusted.

use std::sync::Arc;

use arrow_array::types::{
    BinaryType, BinaryViewType, ByteArrayType, ByteViewType, LargeBinaryType, LargeUtf8Type, StringViewType,
    Utf8Type,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, FixedSizeBinaryArray, FixedSizeListArray,
    GenericByteArray, GenericListArray, GenericListViewArray, MapArray, NullArray, OffsetSizeTrait,
    PrimitiveArray, StructArray, cast::AsArray, downcast_primitive,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::{Fanout, Layer, Leaf, Offsets, Values, leaf_count, restore};
use crate::base::{Error, Reason, Result};
use crate::kernel::arrays::{byte_array, offset_buffer, view_array};

const OVERFLOW: &str = "read fewer rows at a time";

/// Joins a column's leaves into an array, sharing their buffers where it can. Checks all that Arrow requires.
pub(crate) fn assemble(field: &Field, leaves: Vec<Leaf>) -> Result<ArrayRef> {
    let name = field.name();
    let built = if leaves.len() == leaf_count(field) { build(field, &leaves, 0) } else { Err(MISMATCH) };
    built.map_err(|fault| match fault {
        Fault::Damaged(why) => Error::corrupt(format!("column {name:?} is damaged: {why}")),
        Fault::Refused(why) => Error::corrupt(format!("column {name:?} is damaged: {why}")),
        Fault::Overflow(what) => Error::invalid(format!(
            "these rows of column {name:?} hold more {what} than its type allows in one array; {OVERFLOW}"
        ))
        .because(Reason::TooManyRows),
    })
}

/// Whether [`assemble`] failed only because the rows do not fit one array of the column's type
/// (2 GiB of strings, too many values for a dictionary's keys or run ends), so fewer rows would do.
pub(crate) fn is_overflow(error: &Error) -> bool {
    error.is(Reason::TooManyRows)
}

/// An error from joining arrays, as one that [`is_overflow`] knows where that is its cause.
pub(crate) fn overflow(error: ArrowError) -> Error {
    match error {
        ArrowError::OffsetOverflowError(_)
        | ArrowError::DictionaryKeyOverflowError
        | ArrowError::RunEndIndexOverflowError => {
            Error::invalid(format!("{error}: {OVERFLOW}")).because(Reason::TooManyRows)
        }
        other => other.into(),
    }
}

/// Why leaves make no array.
pub(super) enum Fault {
    Damaged(&'static str),
    Refused(ArrowError),
    /// There are too many of these.
    Overflow(&'static str),
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        Fault::Refused(error)
    }
}

pub(super) type Built<T = ArrayRef> = Result<T, Fault>;

pub(super) const MISMATCH: Fault = Fault::Damaged("its parts do not fit its type or each other");

/// The layer at `depth`, which all of `leaves` share.
pub(super) fn layer_at(leaves: &[Leaf], depth: usize) -> Built<&Layer> {
    let layer = leaves.first().and_then(|leaf| leaf.layers.get(depth));
    layer
        .filter(|layer| layer.validity.as_ref().is_none_or(|validity| validity.len() == layer.len))
        .ok_or(MISMATCH)
}

/// Builds the items of the layer at `depth`. `leaves` are exactly those of `field`.
pub(super) fn build(field: &Field, leaves: &[Leaf], depth: usize) -> Built {
    use DataType::*;
    let layer = layer_at(leaves, depth)?;
    let len = layer.len;
    let nulls = || layer.validity.clone();
    let array: ArrayRef = match field.data_type() {
        Struct(children) => {
            let mut rest = leaves;
            let columns = children.iter().map(|child| {
                let leaves = rest.split_off(..leaf_count(child)).ok_or(MISMATCH)?;
                match &layer.validity {
                    Some(validity) if takes_nulls(child) => {
                        build(child, &nulled(leaves, depth + 1, validity)?, depth + 1)
                    }
                    _ => build(child, leaves, depth + 1),
                }
            });
            Arc::new(StructArray::try_new_with_length(
                children.clone(),
                columns.collect::<Built<_>>()?,
                nulls(),
                len,
            )?)
        }
        FixedSizeList(item, size) => {
            let values = build(item, leaves, depth + 1)?;
            if len.checked_mul(*size as usize) != Some(values.len()) {
                return Err(MISMATCH);
            }
            Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), *size, values, nulls(), len)?)
        }
        List(item) => Arc::new(list::<i32>(item, leaves, depth)?),
        LargeList(item) => Arc::new(list::<i64>(item, leaves, depth)?),
        ListView(item) => Arc::new(GenericListViewArray::from(list::<i32>(item, leaves, depth)?)),
        LargeListView(item) => Arc::new(GenericListViewArray::from(list::<i64>(item, leaves, depth)?)),
        Map(entries, sorted) => {
            let (entries, offsets, pairs, nulls) = list::<i32>(entries, leaves, depth)?.into_parts();
            Arc::new(MapArray::try_new(entries, offsets, pairs.as_struct().clone(), nulls, *sorted)?)
        }
        Dictionary(keys, values) => restore::dictionary(keys, values, leaves, depth)?,
        RunEndEncoded(ends, values) => restore::runs(field, ends, values, leaves, depth)?,
        Union(children, mode) => restore::union(children, *mode, leaves, depth)?,
        flat => flat_array(flat, &leaves[0].values, nulls(), len)?,
    };
    if array.len() == len { Ok(array) } else { Err(MISMATCH) }
}

/// Whether a field of a null struct can be null too. It should be, as some engines, DataFusion among them,
/// read a field without looking at its struct, and would find whatever fills the slot.
fn takes_nulls(field: &Field) -> bool {
    field.is_nullable() && !matches!(field.data_type(), DataType::Union(..) | DataType::RunEndEncoded(..))
}

/// `leaves`, whose items at `depth` are also null where `above` is.
fn nulled(leaves: &[Leaf], depth: usize, above: &NullBuffer) -> Built<Vec<Leaf>> {
    let own = layer_at(leaves, depth)?;
    if own.len != above.len() {
        return Err(MISMATCH);
    }
    let validity = NullBuffer::union(own.validity.as_ref(), Some(above));
    let mut leaves = leaves.to_vec();
    for leaf in &mut leaves {
        leaf.layers.get_mut(depth).ok_or(MISMATCH)?.validity = validity.clone();
    }
    Ok(leaves)
}

fn list<O: OffsetSizeTrait>(item: &FieldRef, leaves: &[Leaf], depth: usize) -> Built<GenericListArray<O>> {
    let layer = layer_at(leaves, depth)?;
    let Fanout::List(offsets) = &layer.fanout else { return Err(MISMATCH) };
    let offsets = from_zero::<O>(offsets, "list items")?;
    let values = build(item, leaves, depth + 1)?;
    if offsets.last().as_usize() != values.len() {
        return Err(MISMATCH);
    }
    Ok(GenericListArray::try_new(item.clone(), offsets, values, layer.validity.clone())?)
}

/// The offsets at the width that Arrow wants, counted from the first.
fn from_zero<O: OffsetSizeTrait>(offsets: &Offsets, counting: &'static str) -> Built<OffsetBuffer<O>> {
    let bounds = match offsets {
        Offsets::Narrow(bounds) if !O::IS_LARGE && bounds.first() == Some(&0) => {
            bounds.inner().clone().into()
        }
        Offsets::Wide(bounds) if O::IS_LARGE && bounds.first() == Some(&0) => bounds.inner().clone().into(),
        _ if !offsets.is_sound(usize::MAX) => return Err(BAD_OFFSETS),
        _ if offsets.span().len() > O::MAX_OFFSET => return Err(Fault::Overflow(counting)),
        Offsets::Narrow(bounds) => {
            bounds.iter().map(|bound| O::usize_as((bound - bounds[0]) as usize)).collect()
        }
        Offsets::Wide(bounds) => {
            bounds.iter().map(|bound| O::usize_as((bound - bounds[0]) as usize)).collect()
        }
    };
    offset_buffer(bounds).ok_or(BAD_OFFSETS)
}

const BAD_OFFSETS: Fault = Fault::Damaged("its offsets are out of order");

fn flat_array(data_type: &DataType, values: &Values, nulls: Option<NullBuffer>, len: usize) -> Built {
    use DataType::*;
    macro_rules! primitive_of {
        ($type:ty, $data:ident) => {
            primitive::<$type>(data_type, $data, nulls)?
        };
    }
    Ok(match (data_type, values) {
        (Null, _) => Arc::new(NullArray::new(len)),
        (Boolean, Values::Bits(bits)) if bits.len() == len => {
            Arc::new(BooleanArray::new(bits.clone(), nulls))
        }
        (FixedSizeBinary(0), _) => {
            Arc::new(FixedSizeBinaryArray::try_new_with_len(0, Buffer::default(), nulls, len)?)
        }
        (FixedSizeBinary(width), Values::Fixed { data, .. }) => {
            Arc::new(FixedSizeBinaryArray::try_new_with_len(*width, data.clone(), nulls, len)?)
        }
        (_, Values::Fixed { data, .. }) => downcast_primitive! {
            data_type => (primitive_of, data),
            _ => return Err(MISMATCH),
        },
        (Utf8, _) => Arc::new(bytes::<Utf8Type>(values, nulls)?),
        (Binary, _) => Arc::new(bytes::<BinaryType>(values, nulls)?),
        (LargeUtf8, _) => Arc::new(bytes::<LargeUtf8Type>(values, nulls)?),
        (LargeBinary, _) => Arc::new(bytes::<LargeBinaryType>(values, nulls)?),
        (Utf8View, _) => views::<LargeUtf8Type, StringViewType>(values, nulls)?,
        (BinaryView, _) => views::<LargeBinaryType, BinaryViewType>(values, nulls)?,
        _ => return Err(MISMATCH),
    })
}

fn primitive<T: ArrowPrimitiveType>(data_type: &DataType, data: &Buffer, nulls: Option<NullBuffer>) -> Built {
    let aligned = data.as_ptr().align_offset(align_of::<T::Native>()) == 0;
    let data = if aligned { data.clone() } else { Buffer::from_slice_ref(data.as_slice()) };
    let array = PrimitiveArray::<T>::try_new(ScalarBuffer::from(data), nulls)?;
    Ok(Arc::new(if *data_type == T::DATA_TYPE { array } else { array.with_data_type(data_type.clone()) }))
}

fn bytes<T: ByteArrayType>(values: &Values, nulls: Option<NullBuffer>) -> Built<GenericByteArray<T>> {
    let Values::Bytes { offsets, data } = values else { return Err(MISMATCH) };
    let bounds = from_zero::<T::Offset>(offsets, "bytes")?;
    let span = Some(offsets.span()).filter(|span| span.end <= data.len()).ok_or(MISMATCH)?;
    byte_array(bounds, data.slice_with_length(span.start, span.len()), nulls)
        .ok_or(Fault::Damaged("its strings are not UTF-8, or not as many as its rows"))
}

fn views<T: ByteArrayType, V: ByteViewType<Native = T::Native>>(
    values: &Values,
    nulls: Option<NullBuffer>,
) -> Built {
    Ok(Arc::new(view_array::<T, V>(&bytes(values, nulls)?).ok_or(Fault::Overflow("bytes"))?))
}
