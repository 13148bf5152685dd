//! Converts structs, lists and maps, and changes some fields of a struct.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeListArray, ListArray, MapArray, StructArray, new_null_array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::{Leeway, cast, convert, match_by_name, reshape};
use crate::base::{Error, Extension, Result};
use crate::filter::descend;

pub(super) fn convert_struct(array: &StructArray, to: &Fields, leeway: Leeway) -> Result<ArrayRef> {
    let whole: ArrayRef = Arc::new(array.clone());
    let child = |(field, place): (&FieldRef, Option<usize>)| match place {
        Some(at) => {
            let attempt = |values: &ArrayRef| convert(values, &array.fields()[at], field, leeway);
            // What lies under a null need not be convertible.
            let converted = attempt(array.column(at))
                .or_else(|error| descend(&whole, [at]).map_or(Err(error), |visible| attempt(&visible)));
            converted.map_err(|error| error.at(format_args!("field {:?}", field.name())))
        }
        None if field.is_nullable() => Ok(new_null_array(field.data_type(), array.len())),
        None => Err(Error::invalid(format!("the field {:?} is missing, and is not nullable", field.name()))),
    };
    let children = to.iter().zip(match_fields(array.fields(), to)?).map(child).collect::<Result<_>>()?;
    struct_like(array, to, children)
}

/// [`match_by_name`] for the fields of a struct.
fn match_fields(given: &Fields, wanted: &Fields) -> Result<Vec<Option<usize>>> {
    match_by_name(given, wanted).map_err(|error| {
        match given.iter().find(|field| wanted.find(field.name()).is_none()) {
            Some(unknown) => Error::invalid(format!(
                "the struct has no field {:?}, only {:?}; add the field to the column first",
                unknown.name(),
                Vec::from_iter(wanted.iter().map(|field| field.name()))
            )),
            None => error,
        }
    })
}

/// Structs of `children`, which are null where `like` is.
fn struct_like(like: &StructArray, fields: &Fields, children: Vec<ArrayRef>) -> Result<ArrayRef> {
    for (field, child) in fields.iter().zip(&children).filter(|(field, _)| !field.is_nullable()) {
        let nulls = child.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if nulls.is_some_and(|nulls| !like.nulls().is_some_and(|hidden| hidden.contains(&nulls))) {
            return Err(Error::invalid(format!(
                "the field {:?} is not nullable, and has no value",
                field.name()
            )));
        }
    }
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.clone(),
        children,
        like.nulls().cloned(),
        like.len(),
    )?))
}

/// The items of any kind of list, or the entries of a map.
pub(super) fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map};
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) | Map(item, _) => Some(item),
        _ => None,
    }
}

/// `array` as plain lists that hold just their own items, and none under a null.
pub(super) fn tight_lists(array: &ArrayRef, item: &FieldRef) -> Result<LargeListArray> {
    let loose = DataType::LargeList(Arc::new(Field::clone(item).with_nullable(true)));
    let mut lists = match array.data_type() {
        DataType::Map(..) => cast(&ListArray::from(array.as_map().clone()), &loose)?,
        DataType::ListView(_) | DataType::LargeListView(_) => reshape(array, &loose)?,
        _ => cast(array, &loose)?,
    };
    if lists.as_list::<i64>().offsets().has_non_empty_nulls(lists.nulls()) {
        lists = reshape(&lists, &loose)?;
    }
    let (item, offsets, items, nulls) = lists.as_list::<i64>().clone().into_parts();
    let first = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    let offsets = if first == 0 { offsets } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    Ok(LargeListArray::try_new(item, offsets, items.slice(first, end - first), nulls)?)
}

/// Converts between any kinds of list, and maps, which are lists of entries.
pub(super) fn convert_list(array: &ArrayRef, to: &DataType, leeway: Leeway) -> Result<ArrayRef> {
    let (Some(item), Some(to_item)) = (item_of(array.data_type()), item_of(to)) else { unreachable!() };
    let (_, offsets, mut items, nulls) = tight_lists(array, item)?.into_parts();
    if let DataType::FixedSizeList(_, size) = to {
        let mut lengths = offsets.lengths().enumerate();
        if let Some((_, len)) = lengths.find(|&(row, len)| len != *size as usize && array.is_valid(row)) {
            return Err(Error::invalid(format!(
                "a list has {len} items, not {size}; use a list type of no fixed size for the column"
            )));
        }
    }
    let mut item = Field::clone(item);
    if matches!(array.data_type(), DataType::Map(..))
        && let (DataType::Map(..), DataType::Struct(names)) = (to, to_item.data_type())
    {
        // Keys and values go by place, as libraries name them differently.
        let (fields, parts, nulls) = items.as_struct().clone().into_parts();
        let renamed =
            fields.iter().zip(names).map(|(field, named)| Field::clone(field).with_name(named.name()));
        items = Arc::new(StructArray::try_new(renamed.collect(), parts, nulls)?);
        item.set_data_type(items.data_type().clone());
    }
    let is_vector = item.data_type().is_floating() || Extension::of(&item) == Some(Extension::BFloat16);
    let leeway = if is_vector && leeway == Leeway::Exact { Leeway::Rounding } else { leeway };
    let items = convert(&items, &item, to_item, leeway)?;
    let lists = LargeListArray::try_new(to_item.clone(), offsets, items, nulls)?;
    match to {
        DataType::Map(entries, sorted) => {
            let lists = cast(&lists, &DataType::List(entries.clone()))?;
            let (_, offsets, pairs, nulls) = lists.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                pairs.as_struct().clone(),
                nulls,
                *sorted,
            )?))
        }
        _ => cast(&lists, to),
    }
}

/// `old` with the values of `new`, whose structs may have fewer fields. The others keep their values.
pub(crate) fn overlay(old: &ArrayRef, new: &ArrayRef) -> Result<ArrayRef> {
    let (DataType::Struct(fields), Some(given)) = (old.data_type(), new.as_struct_opt()) else {
        return Ok(new.clone());
    };
    let child = |(at, place): (usize, Option<usize>)| match place {
        Some(place) if !matches!(fields[at].data_type(), DataType::Struct(_)) => {
            Ok(given.column(place).clone())
        }
        Some(place) => overlay(&descend(old, [at])?, given.column(place)),
        None => descend(old, [at]),
    };
    let children = match_fields(given.fields(), fields)?.into_iter().enumerate().map(child);
    struct_like(given, fields, children.collect::<Result<_>>()?)
}
