//! Converts to and from extension types, whose values mean more than their storage says.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{
    Array, ArrayRef, FixedSizeBinaryArray, FixedSizeListArray, Float32Array, LargeStringArray,
};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field};
use half::bf16;

use super::numbers::{check_narrowed, doubles};
use super::{Leeway, bare_field, cast, naming_the_value, nested};
use crate::base::{Error, Extension, Result, check_json, tensor_shape};
use crate::filter::parse_uuid;
use crate::layout::nesting::for_each_child;

/// Whether the two have the same extension type, or none.
pub(super) fn is_same_type(a: &Field, b: &Field) -> bool {
    let settings = |field: &Field| field.extension_type_metadata().unwrap_or_default().to_owned();
    let as_json = |field: &Field| serde_json::from_str::<serde_json::Value>(&settings(field)).ok();
    match (a.extension_type_name(), b.extension_type_name()) {
        (Some(ours), Some(theirs)) if ours == theirs => {
            settings(a) == settings(b) || as_json(a).is_some_and(|json| Some(json) == as_json(b))
        }
        names => names == (None, None),
    }
}

/// Whether there is JSON at any depth. No library checks that such text is JSON, so pilum always does.
pub(super) fn has_json(field: &Field) -> bool {
    let mut found = Extension::of(field) == Some(Extension::Json);
    for_each_child(field, &mut |child| found |= has_json(child));
    found
}

/// `None` where converting the stored values is all that it takes.
pub(super) fn convert(
    array: &ArrayRef,
    from: &Field,
    to: &Field,
    leeway: Leeway,
) -> Result<Option<ArrayRef>> {
    use Extension::*;
    let plainly =
        |array: &ArrayRef, to: &Field| super::convert(array, &bare_field(array.data_type()), to, leeway);
    let is_cast = leeway == Leeway::AnyKind;
    let converted = match (Extension::of(from), Extension::of(to)) {
        (Some(Json) | None, Some(Json)) => {
            naming_the_value(&plainly(array, &bare_field(to.data_type()))?, &"JSON", &checked_json)
        }
        _ if is_same_type(from, to) => return Ok(None),
        (None, Some(Uuid)) if array.data_type().is_string() => {
            naming_the_value(array, &"a UUID", &parse_uuids)
        }
        (Some(Uuid), None) if is_cast && to.data_type().is_string() => plainly(&spell_uuids(array), to),
        (Some(BFloat16), _) => plainly(&widen_bfloats(array), to),
        (None, Some(BFloat16)) => {
            let wide = plainly(array, &bare_field(&DataType::Float64))?;
            let may_round = leeway >= Leeway::Rounding && array.data_type().is_floating();
            naming_the_value(&wide, &"bfloat16", &|wide| narrow_to_bfloats(wide, may_round))
        }
        (Some(Tensor), _) if to.extension_type_name().is_none() && depth(to.data_type()) > 1 => {
            plainly(&unfolded(array, &shape_of(from)?)?, to)
        }
        (None, Some(Tensor)) if depth(array.data_type()) > 1 => folded(array, to, leeway),
        (Some(Tensor), Some(Tensor))
            if tensor_shape(from).is_some_and(|own| Some(own) == tensor_shape(to)) =>
        {
            return Ok(None);
        }
        _ if is_bool8(to) && *array.data_type() == DataType::Boolean => cast(array, to.data_type()),
        _ if is_bool8(from) && *to.data_type() == DataType::Boolean => cast(array, to.data_type()),
        _ if !is_cast && clashes(from, to) => Err(Error::invalid(format!(
            "cannot store {} as {}; convert the values first, or use another type for the column",
            describe(from),
            describe(to)
        ))),
        _ => return Ok(None),
    };
    converted.map(Some)
}

fn is_bool8(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.bool8")
}

/// Whether the stored values of `from` would mean something else in `to`, which has another type.
fn clashes(from: &Field, to: &Field) -> bool {
    let names = [from.extension_type_name(), to.extension_type_name()];
    let has_axes = Extension::of(from) == Some(Extension::Tensor)
        && tensor_shape(from).is_none_or(|shape| shape.len() > 1);
    // A pandas period is stored as a count that means nothing without its type.
    has_axes || names.contains(&Some("pandas.period")) || !names.contains(&None)
}

fn describe(field: &Field) -> String {
    match field.extension_type_name() {
        Some(name) => format!("{name}{}", field.extension_type_metadata().unwrap_or_default()),
        None => field.data_type().to_string(),
    }
}

fn checked_json(array: &ArrayRef) -> Result<ArrayRef> {
    let check =
        |text| check_json(text).map_err(|why| Error::invalid(format!("{why}; serialise it as JSON first")));
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().iter().flatten().try_for_each(check),
        DataType::LargeUtf8 => array.as_string::<i64>().iter().flatten().try_for_each(check),
        _ => array.as_string_view().iter().flatten().try_for_each(check),
    }?;
    Ok(array.clone())
}

fn parse_uuids(array: &ArrayRef) -> Result<ArrayRef> {
    let texts = cast(array, &DataType::LargeUtf8)?;
    let uuids = texts.as_string::<i64>().iter().map(|text| text.map_or(Ok([0; 16]), parse_uuid));
    let bytes = Buffer::from_vec(uuids.collect::<Result<Vec<_>>>()?.into_flattened());
    Ok(Arc::new(FixedSizeBinaryArray::try_new(16, bytes, array.nulls().cloned())?))
}

fn spell_uuids(array: &ArrayRef) -> ArrayRef {
    let spell = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
    Arc::new(array.as_fixed_size_binary().iter().map(spell).collect::<LargeStringArray>())
}

fn widen_bfloats(array: &ArrayRef) -> ArrayRef {
    let pairs = array.as_fixed_size_binary().value_data().as_chunks().0;
    let floats = pairs.iter().map(|&pair| bf16::from_le_bytes(pair).to_f32()).collect();
    Arc::new(Float32Array::new(floats, array.nulls().cloned()))
}

fn narrow_to_bfloats(wide: &ArrayRef, may_round: bool) -> Result<ArrayRef> {
    let wide = doubles(wide)?;
    let wide = wide.as_primitive::<Float64Type>();
    let halves: Vec<_> = wide.values().iter().map(|&value| bf16::from_f64(value)).collect();
    check_narrowed(wide, halves.iter().map(|half| half.to_f64()), may_round)?;
    let bits: Vec<u16> = bytemuck::cast_vec(halves);
    Ok(Arc::new(FixedSizeBinaryArray::try_new(2, Buffer::from_vec(bits), wide.nulls().cloned())?))
}

/// How many lists lie above the values.
fn depth(data_type: &DataType) -> usize {
    nested::item_of(data_type).map_or(0, |item| 1 + depth(item.data_type()))
}

fn shape_of(tensor: &Field) -> Result<Vec<i32>> {
    tensor_shape(tensor).ok_or_else(|| {
        Error::invalid(format!("{} cannot be converted to or from nested lists", describe(tensor)))
    })
}

/// Tensors as fixed-size lists, nested by their `shape`.
fn unfolded(array: &ArrayRef, shape: &[i32]) -> Result<ArrayRef> {
    let (mut item, _, mut items, nulls) = array.as_fixed_size_list().clone().into_parts();
    for (axis, &size) in shape.iter().enumerate().rev() {
        let len = shape[..axis].iter().fold(array.len(), |len, &size| len * size as usize);
        let nulls = nulls.clone().filter(|_| axis == 0);
        items = Arc::new(FixedSizeListArray::try_new_with_length(item, size, items, nulls, len)?);
        item = Arc::new(bare_field(items.data_type()));
    }
    Ok(items)
}

/// Nested lists as the tensors of `to`, whose shape they must have.
fn folded(array: &ArrayRef, to: &Field, leeway: Leeway) -> Result<ArrayRef> {
    let DataType::FixedSizeList(item, size) = to.data_type() else { unreachable!() };
    let shape = shape_of(to)?;
    let nest = |inner, &size: &i32| bare_field(&DataType::FixedSizeList(Arc::new(inner), size));
    let nested = shape.iter().rev().fold(Field::clone(item), nest);
    let lists = super::convert(array, &bare_field(array.data_type()), &nested, leeway)?;
    let mut items = lists.clone();
    for _ in &shape {
        // A tensor has no place for a missing row.
        if items.null_count() * lists.len() > lists.null_count() * items.len() {
            return Err(Error::invalid("a row of a tensor is null"));
        }
        items = items.as_fixed_size_list().values().clone();
    }
    let nulls = lists.nulls().cloned();
    Ok(Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), *size, items, nulls, lists.len())?))
}
