//! How a column's type follows its input: parts that have only been null take their type from their first values.

use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, FieldRef};

use super::nested::item_of;
use crate::layout::nesting::{for_each_child, map_children};

/// A column's metadata has this key while its type is only a guess, as pandas's for a column with no values.
pub(crate) const GUESSED_KEY: &str = "pilum:guessed_type";

fn is_guessed(field: &Field) -> bool {
    field.metadata().contains_key(GUESSED_KEY)
        || matches!(field.data_type(), DataType::Dictionary(_, values) if values.is_null())
}

/// `field` as that of values, whose type is no longer a guess.
pub(crate) fn settled(field: &Field) -> Field {
    let mut field = field.clone();
    field.metadata_mut().remove(GUESSED_KEY);
    field
}

/// Whether the type is a guess, or that of `None` or of an empty dict, which say nothing of later values.
fn is_untyped(field: &Field) -> bool {
    match field.data_type() {
        DataType::Struct(fields) => fields.is_empty(),
        other => other.is_null() || is_guessed(field),
    }
}

/// Whether some part of the column has no type yet.
pub(crate) fn has_untyped(field: &Field) -> bool {
    let mut found = is_untyped(field);
    for_each_child(field, &mut |child| found |= has_untyped(child));
    found
}

/// The child of `given` that goes into `child`, a child of `parent`.
fn counterpart<'a>(parent: &Field, child: &Field, given: &'a Field) -> Option<&'a FieldRef> {
    match (parent.data_type(), given.data_type()) {
        (DataType::Struct(_), DataType::Struct(fields)) => fields.find(child.name()).map(|(_, field)| field),
        (ours, theirs) => item_of(ours).and(item_of(theirs)),
    }
}

/// `field`, whose parts with no type take that of `given`.
pub(crate) fn with_types_of(field: &Field, given: &Field) -> Field {
    let takes_type = match (field.data_type(), given.data_type()) {
        (_, DataType::Null) => false,
        _ if is_guessed(field) && is_guessed(given) => false,
        // Whole numbers beside a missing one are floats in pandas, and may be followed by fractions.
        (ours, theirs) if is_guessed(field) && ours.is_floating() && theirs.is_numeric() => {
            return settled(field);
        }
        (DataType::Timestamp(ours, None), DataType::Timestamp(theirs, None)) if ours >= theirs => {
            return settled(field);
        }
        (DataType::Struct(ours), DataType::Struct(theirs)) => {
            ours.is_empty() && theirs.iter().all(|field| field.is_nullable())
        }
        (ours, _) => ours.is_null() || is_guessed(field),
    };
    if !takes_type {
        return map_children(field, &mut |child| match counterpart(field, child, given) {
            Some(given) => with_types_of(child, given),
            None => child.clone(),
        });
    }
    let data_type = match (field.data_type(), given.data_type()) {
        (DataType::Dictionary(keys, _), text)
            if text.is_string() && given.extension_type_name().is_none() =>
        {
            DataType::Dictionary(keys.clone(), Box::new(text.clone()))
        }
        (_, theirs) => theirs.clone(),
    };
    let typed = settled(field).with_data_type(data_type);
    let mut typed = typed.with_dict_is_ordered(given.dict_is_ordered() == Some(true));
    for key in [EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY] {
        typed.metadata_mut().extend(given.metadata().get(key).map(|value| (key, value)));
    }
    typed
}

/// `field`, whose structs have only the fields that those of `given` have.
pub(crate) fn with_fields_of(field: &Field, given: &Field) -> Field {
    match (field.data_type(), given.data_type()) {
        (DataType::Struct(ours), DataType::Struct(theirs)) if field.extension_type_name().is_none() => {
            let kept =
                ours.iter().filter_map(|child| Some(with_fields_of(child, theirs.find(child.name())?.1)));
            field.clone().with_data_type(DataType::Struct(kept.collect()))
        }
        _ => field.clone(),
    }
}

/// Whether `given` leaves out a field of a struct of `field`, other than in a list.
pub(crate) fn omits_fields(field: &Field, given: &Field) -> bool {
    with_fields_of(field, given).data_type() != field.data_type()
}

/// A field that the values of both can be read as, if the two were inferred from parts of the same data:
/// one may lack a type that the other has, number its categories with other keys or, where it
/// `may_loosen`, have lists of a fixed size where those of the other vary.
pub(crate) fn common_field(a: &Field, b: &Field, may_loosen: bool) -> Option<Field> {
    use DataType::*;
    let (a, b) = (with_types_of(a, b), with_types_of(b, a));
    let data_type = match (a.data_type(), b.data_type()) {
        (ours, theirs) if ours == theirs => ours.clone(),
        (Dictionary(_, ours), Dictionary(_, theirs)) if ours == theirs => a.data_type().clone(),
        (Struct(ours), Struct(theirs)) if ours.len() == theirs.len() => {
            let common = |(ours, theirs): (&FieldRef, &FieldRef)| {
                common_field(ours, theirs, may_loosen).filter(|_| ours.name() == theirs.name())
            };
            Struct(ours.iter().zip(theirs).map(common).collect::<Option<_>>()?)
        }
        (ours, theirs) => {
            let item = common_field(item_of(ours)?, item_of(theirs)?, may_loosen)?;
            match (ours, theirs) {
                (FixedSizeList(_, ours), FixedSizeList(_, theirs)) if ours == theirs => {
                    FixedSizeList(Arc::new(item), *ours)
                }
                (FixedSizeList(..), FixedSizeList(..) | List(_)) | (List(_), FixedSizeList(..)) => {
                    may_loosen.then(|| List(Arc::new(item)))?
                }
                _ if std::mem::discriminant(ours) == std::mem::discriminant(theirs) => {
                    return Some(map_children(&a, &mut |_| item.clone()));
                }
                _ => return None,
            }
        }
    };
    let agree = a.is_nullable() == b.is_nullable() && super::extensions::is_same_type(&a, &b);
    agree.then(|| a.with_data_type(data_type))
}
