//! The categories that the input of a write brings.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use arrow_schema::Field;

use super::{CategoryLists, is_too_long};
use crate::base::Result;
use crate::layout::nesting::{
    Categories, DictionaryField, MAX_CATEGORIES, dictionaries, has_categories, too_many_categories,
};

/// Polars repeats the categories of an `Enum` in its field, and fails on any value that is not among them.
pub(crate) const POLARS_ENUM_KEY: &str = "_PL_ENUM_VALUES2";

/// One dictionary of the input: the place of its column, its names, and whether its order was given.
pub(crate) type InputDictionary = (usize, Vec<String>, bool);

/// The categories that some input brings. `None` where there are too many.
#[derive(Clone, Default)]
pub(crate) struct NewCategories(pub(crate) BTreeMap<InputDictionary, Option<Categories>>);

impl NewCategories {
    /// Notes those of `array`, the column `field` at `place`, which was converted from `given`.
    pub fn note(&mut self, place: usize, field: &Field, array: &ArrayRef, given: &Field) -> Result<()> {
        for dictionary in dictionaries(field) {
            let in_order = dictionary.is_ordered() && has_categories(given);
            let values = dictionary.values_in(array);
            let slot = self
                .0
                .entry((place, dictionary.names, in_order))
                .or_insert_with(|| Some(Categories::default()));
            if let Some(list) = slot {
                list.note(&values, in_order)?;
            }
            slot.take_if(|list| list.len() > MAX_CATEGORIES);
        }
        Ok(())
    }

    /// Those of the columns at `places`, as if the input had had no others.
    pub fn of_columns(&self, places: &[usize]) -> Self {
        let moved = |((place, names, in_order), list): (&InputDictionary, &Option<Categories>)| {
            Some(((places.iter().position(|kept| kept == place)?, names.clone(), *in_order), list.clone()))
        };
        Self(self.0.iter().filter_map(moved).collect())
    }

    /// Extends `lists` by those of the column `field` at `place`.
    pub(crate) fn add_to(&self, place: usize, field: &Field, lists: &mut CategoryLists) -> Result<()> {
        for dictionary in dictionaries(field) {
            let slot = lists.entry(dictionary.names.clone()).or_insert_with(|| Some(declared(&dictionary)));
            for (in_order, new) in self.of(place, &dictionary) {
                match (slot.as_mut(), new) {
                    (Some(list), Some(new)) if list.is_empty() => list.clone_from(new),
                    (Some(list), Some(new)) => list.add(new.values(), in_order),
                    _ => *slot = None,
                }
            }
            slot.take_if(|list| !dictionary.is_ordered() && is_too_long(list));
            if dictionary.is_ordered() && slot.as_ref().is_none_or(|list| list.len() > MAX_CATEGORIES) {
                return Err(too_many_categories(field.name()));
            }
        }
        Ok(())
    }

    /// Those for one dictionary: first the ones whose order was given.
    fn of(
        &self,
        place: usize,
        dictionary: &DictionaryField,
    ) -> impl Iterator<Item = (bool, &Option<Categories>)> {
        [true, false].into_iter().filter_map(move |in_order| {
            Some((in_order, self.0.get(&(place, dictionary.names.clone(), in_order))?))
        })
    }

    pub fn are_among(&self, place: usize, field: &Field, lists: &CategoryLists) -> bool {
        dictionaries(field).iter().all(|dictionary| match lists.get(&dictionary.names) {
            Some(Some(list)) => self.of(place, dictionary).all(|(_, new)| {
                new.as_ref().is_some_and(|new| new.values().all(|value| list.contains(value)))
            }),
            known => known.is_some(),
        })
    }
}

/// The categories that the field of a Polars `Enum` lists, each as its length, a semicolon and its text.
fn declared(dictionary: &DictionaryField) -> Categories {
    let listed =
        dictionary.field.metadata().get(POLARS_ENUM_KEY).filter(|_| dictionary.types().1.is_string());
    let mut rest = listed.map_or("", String::as_str);
    let next_name = || {
        let (len, after) = rest.split_once(';')?;
        let (name, after) = after.split_at_checked(len.parse().ok()?)?;
        rest = after;
        Some(name.as_bytes())
    };
    std::iter::from_fn(next_name).collect()
}
