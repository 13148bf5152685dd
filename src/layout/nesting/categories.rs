//! The values of ordered dictionaries.
//!
//! Leaves hold only the values that rows use, which is not enough where their order has a meaning.
//! So an ordered dictionary of flat values is also kept whole, and put back after assembling.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use hashbrown::HashMap;

use super::distinct::bytes_of;
use super::restore::with_keys;
use super::types::{dictionary_values, for_each_child, value_type};
use super::{Fanout, Layer, Leaf, Offsets, ValueType, Values, assemble, leaf_count, shred};
use crate::base::{Error, Result};
use crate::encoding::cursor::{Cursor, Put};

const MOST_VALUES: usize = 1 << 20;

/// The bytes of the distinct values of one ordered dictionary, in order.
#[derive(Default)]
pub(crate) struct Categories {
    values: Vec<Arc<[u8]>>,
    places: HashMap<Arc<[u8]>, usize>,
}

impl Categories {
    fn new(values: Vec<Arc<[u8]>>) -> Self {
        Self { places: values.iter().cloned().zip(0..).collect(), values }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.values.len());
        for value in &self.values {
            out.put_count(value.len());
            out.extend_from_slice(value);
        }
    }

    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        let count = cursor.count(MOST_VALUES)?;
        let value = |_| cursor.count(usize::MAX).and_then(|len| cursor.take(len)).map(Arc::from);
        Ok(Self::new((0..count).map(value).collect::<Result<_>>()?))
    }

    /// Takes in a dictionary's values. A new one goes before the next known one that follows it there.
    fn merge(&mut self, field: &Field, values: &dyn Array) -> Result<()> {
        let leaf = flat_leaf(values)?;
        let valid = (0..values.len()).filter(|&slot| values.is_valid(slot));
        let (mut added, mut next_known) = (HashMap::new(), self.values.len());
        for slot in valid.rev() {
            let value = bytes_of(&leaf.values, slot);
            match self.places.get(value) {
                Some(&place) => next_known = place,
                None => drop(added.insert(value, (next_known, slot))),
            }
        }
        if self.values.len() + added.len() > MOST_VALUES {
            let name = field.name();
            return Err(Error::invalid(format!(
                "the ordered dictionary {name:?} has over {MOST_VALUES} values"
            )));
        }
        if !added.is_empty() {
            let known = self.values.drain(..).enumerate().map(|(place, value)| ((place, usize::MAX), value));
            let mut all: Vec<_> =
                known.chain(added.into_iter().map(|(value, rank)| (rank, value.into()))).collect();
            all.sort_by_key(|(rank, _)| *rank);
            *self = Self::new(all.into_iter().map(|(_, value)| value).collect());
        }
        Ok(())
    }

    /// The same rows over all of these values, or over just theirs, in order, if the keys cannot number all.
    fn restore(&self, keys: &DataType, array: ArrayRef) -> Result<ArrayRef> {
        let dictionary = array.as_any_dictionary();
        let (used, data_type) = (flat_leaf(dictionary.values())?, dictionary.values().data_type());
        // Only the blank under a null is unknown, and any value will do for it.
        let place = |slot| self.places.get(bytes_of(&used.values, slot)).copied().unwrap_or(0);
        let places: Vec<_> = (0..used.rows()).map(place).collect();
        let old_keys = if places.is_empty() { Vec::new() } else { dictionary.normalized_keys() };
        let over = |kept: &[usize]| {
            let numbers: Vec<_> =
                places.iter().map(|place| kept.partition_point(|other| other < place)).collect();
            let mut numbers: Vec<_> = old_keys.iter().map(|&key| numbers[key]).collect();
            numbers.resize(array.len(), 0);
            Ok::<_, Error>(
                with_keys(keys, &numbers, array.nulls().cloned(), self.array(data_type, kept)?).ok(),
            )
        };
        if let Some(whole) = over(&(0..self.values.len()).collect::<Vec<_>>())? {
            return Ok(whole);
        }
        let mut kept = places.clone();
        kept.sort_unstable();
        Ok(over(&kept)?.unwrap_or_else(|| array.clone()))
    }

    fn array(&self, data_type: &DataType, places: &[usize]) -> Result<ArrayRef> {
        let chosen = || places.iter().map(|&place| &self.values[place][..]);
        let data = Buffer::from_slice_ref(chosen().collect::<Vec<_>>().concat());
        let values = match value_type(data_type) {
            Some(ValueType::Bits) => Values::Bits(chosen().map(|value| value == [1]).collect()),
            Some(ValueType::Fixed { width, .. }) => Values::Fixed { width, data },
            _ => {
                let ends = chosen().scan(0, |end, value| {
                    *end += value.len() as i64;
                    Some(*end)
                });
                Values::Bytes { offsets: Offsets::from_bounds([0].into_iter().chain(ends).collect()), data }
            }
        };
        let layers = vec![Layer { len: places.len(), validity: None, fanout: Fanout::Single }];
        assemble(&dictionary_values(data_type), vec![Leaf { layers, values }])
    }
}

fn flat_leaf(values: &dyn Array) -> Result<Leaf> {
    Ok(shred(&dictionary_values(values.data_type()), values)?.remove(0))
}

/// The type of its keys, if `field` is an ordered dictionary of flat values.
fn ordered_keys(field: &Field) -> Option<&DataType> {
    let DataType::Dictionary(keys, values) = field.data_type() else { return None };
    let is_flat = value_type(values).is_some_and(|values| values != ValueType::Null);
    (is_flat && field.dict_is_ordered() == Some(true)).then_some(keys)
}

/// Whether there is a dictionary with [`Categories`] anywhere in `field`.
pub(crate) fn has_categories(field: &Field) -> bool {
    let mut found = ordered_keys(field).is_some();
    for_each_child(field, &mut |child| found |= has_categories(child));
    found
}

/// Replaces each such dictionary by what `visit` makes of it, given the number of its leaf.
fn replace_each(
    field: &Field,
    array: ArrayRef,
    mut leaf: usize,
    visit: &mut dyn FnMut(usize, &Field, ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    if ordered_keys(field).is_some() {
        return visit(leaf, field, array);
    } else if !has_categories(field) {
        return Ok(array);
    }
    let data = array.to_data();
    let mut children = data.child_data().iter().cloned();
    let ends = matches!(field.data_type(), DataType::RunEndEncoded(..)).then(|| children.next()).flatten();
    let mut replaced: Vec<Result<ArrayData>> = ends.into_iter().map(Ok).collect();
    leaf += usize::from(value_type(field.data_type()).is_some());
    for_each_child(field, &mut |child| {
        let old = children.next().map(make_array);
        replaced.extend(old.map(|old| Ok(replace_each(child, old, leaf, visit)?.to_data())));
        leaf += leaf_count(child);
    });
    Ok(make_array(data.into_builder().child_data(replaced.into_iter().collect::<Result<_>>()?).build()?))
}

/// Merges the ordered dictionaries of a column into `known`, which has an entry for each of its leaves.
pub(crate) fn note_categories(field: &Field, array: &ArrayRef, known: &mut [&mut Categories]) -> Result<()> {
    let mut note = |leaf: usize, field: &Field, array: ArrayRef| {
        known[leaf].merge(field, array.as_any_dictionary().values()).map(|()| array)
    };
    replace_each(field, array.clone(), 0, &mut note).map(drop)
}

/// Gives the ordered dictionaries of an assembled column the values that `known` has for their leaves.
pub(crate) fn restore_categories(field: &Field, array: ArrayRef, known: &[&Categories]) -> Result<ArrayRef> {
    replace_each(field, array, 0, &mut |leaf, field, array| match ordered_keys(field) {
        Some(keys) if !known[leaf].is_empty() => known[leaf].restore(keys, array),
        _ => Ok(array),
    })
}
