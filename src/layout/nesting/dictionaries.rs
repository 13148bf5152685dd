//! Finds the dictionaries of flat values in a column, at any depth.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, Field};

use super::types::{for_each_child, map_children, value_type};
use super::{ValueType, leaf_count};
use crate::base::Result;

/// One dictionary of flat values in a column.
pub(crate) struct DictionaryField {
    pub field: Field,
    /// The number of its leaf.
    pub leaf: usize,
    /// The names of the fields below the column, down to it. They stay when siblings are left out or gain
    /// leaves. A name is repeated once for each earlier sibling that has it too.
    pub names: Vec<String>,
    /// The place of each of those fields among its siblings.
    route: Vec<usize>,
}

/// The dictionaries of flat values in the column `field`, in the order of their leaves.
pub(crate) fn dictionaries(field: &Field) -> Vec<DictionaryField> {
    if let DataType::Dictionary(_, values) = field.data_type()
        && value_type(values).is_some_and(|values| values != ValueType::Null)
    {
        return vec![DictionaryField { field: field.clone(), leaf: 0, names: Vec::new(), route: Vec::new() }];
    }
    let mut found = Vec::new();
    let mut place = 0;
    for_each_child(field, &mut |child| {
        for mut below in dictionaries(child) {
            below.leaf += usize::from(value_type(field.data_type()).is_some());
            below.names.insert(0, child.name().clone());
            below.route.insert(0, place);
            let mut earlier = 0..place;
            for_each_child(field, &mut |sibling| {
                if earlier.next().is_some() {
                    below.leaf += leaf_count(sibling);
                    if sibling.name() == child.name() {
                        below.names.insert(0, child.name().clone());
                    }
                }
            });
            found.push(below);
        }
        place += 1;
    });
    found
}

/// Run ends come before the child that they index.
fn child_index(array: &dyn Array, place: usize) -> usize {
    place + usize::from(matches!(array.data_type(), DataType::RunEndEncoded(..)))
}

impl DictionaryField {
    pub fn is_ordered(&self) -> bool {
        self.field.dict_is_ordered() == Some(true)
    }

    /// The types of its keys and of its values.
    pub fn types(&self) -> (&DataType, &DataType) {
        let DataType::Dictionary(keys, values) = self.field.data_type() else { unreachable!() };
        (keys, values)
    }

    /// Its values in `column`, used or not.
    pub fn values_in(&self, column: &ArrayRef) -> ArrayRef {
        let array = self.route.iter().fold(column.clone(), |parent, &place| {
            make_array(parent.to_data().child_data()[child_index(&parent, place)].clone())
        });
        array.as_any_dictionary().values().clone()
    }

    /// `column`, with what `replace` makes of this dictionary, of the same type and length.
    pub fn replace_in(
        &self,
        column: ArrayRef,
        replace: &dyn Fn(ArrayRef) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        replace_below(column, &self.route, replace)
    }

    /// The field of its column, with `field` in this dictionary's place.
    pub fn retyped(&self, column: &Field, field: &Field) -> Field {
        retyped_below(column, &self.route, field)
    }
}

fn replace_below(
    array: ArrayRef,
    route: &[usize],
    replace: &dyn Fn(ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let Some((&place, rest)) = route.split_first() else { return replace(array) };
    let data = array.to_data();
    let at = child_index(&array, place);
    let mut children = data.child_data().to_vec();
    children[at] = replace_below(make_array(children[at].clone()), rest, replace)?.to_data();
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

fn retyped_below(parent: &Field, route: &[usize], field: &Field) -> Field {
    let Some((&wanted, rest)) = route.split_first() else { return field.clone() };
    let mut places = 0..;
    map_children(parent, &mut |child| {
        if places.next() == Some(wanted) { retyped_below(child, rest, field) } else { child.clone() }
    })
}

/// The next wider type of dictionary keys.
pub(crate) fn wider_keys(keys: &DataType) -> Option<DataType> {
    match keys {
        DataType::Int8 => Some(DataType::Int16),
        DataType::Int16 => Some(DataType::Int32),
        DataType::UInt8 => Some(DataType::UInt16),
        DataType::UInt16 => Some(DataType::UInt32),
        _ => None,
    }
}

/// `column` with wider keys for its dictionaries, if any can have them.
pub(crate) fn with_wider_keys(column: &Field) -> Option<Field> {
    let mut widened = None;
    for dictionary in dictionaries(column) {
        let (keys, values) = dictionary.types();
        if let Some(keys) = wider_keys(keys) {
            let data_type = DataType::Dictionary(Box::new(keys), Box::new(values.clone()));
            let field = dictionary.field.clone().with_data_type(data_type);
            widened = Some(dictionary.retyped(widened.as_ref().unwrap_or(column), &field));
        }
    }
    widened
}
