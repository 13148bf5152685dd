//! How writes extend the lists of categories, and a purge trims them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field, Schema};

use super::Draft;
use crate::base::{FieldId, Result};
use crate::layout::nesting::{Categories, DictionaryField, dictionaries, wider_keys};
use crate::table::version::{CategoryLists, NewCategories, POLARS_ENUM_KEY};

impl Draft {
    /// Extends the lists of the columns with these `ids`, in the order of the input's. Comes before the rows.
    pub(crate) fn add_categories(&mut self, ids: &[FieldId], new: &NewCategories) -> Result<()> {
        let mut given: Vec<_> = new.0.keys().map(|source| source.0).collect();
        given.dedup();
        for given in given {
            let Some(place) = self.field_ids.iter().position(|id| Some(id) == ids.get(given)) else {
                continue;
            };
            let field = self.schema.fields()[place].clone();
            let is_stored = self.categories.is_stored(ids[given]) == Some(true);
            let old = self.lists(place)?;
            if !(is_stored && old.is_some_and(|lists| new.are_among(given, &field, lists))) {
                let mut lists = old.cloned().unwrap_or_default();
                new.add_to(given, &field, &mut lists)?;
                self.set_lists(place, lists)?;
            }
        }
        Ok(())
    }

    /// Stores the lists that were only worked out from files, so that they stay when the rows are rewritten.
    pub(crate) fn store_categories(&mut self) -> Result<()> {
        for place in 0..self.field_ids.len() {
            if self.categories.is_stored(self.field_ids[place]) == Some(false) {
                let lists = self.lists(place)?.cloned().unwrap_or_default();
                self.set_lists(place, lists)?;
            }
        }
        Ok(())
    }

    /// Takes the values that no live row has out of unordered lists, since they may be those of deleted rows.
    pub(crate) fn trim_categories(&mut self) -> Result<()> {
        for place in 0..self.field_ids.len() {
            let mut unordered = dictionaries(self.schema.field(place));
            unordered.retain(|dictionary| !dictionary.is_ordered());
            if unordered.is_empty() {
                continue;
            }
            let control = &self.control;
            let mut used = self.lists_of_rows(place, control, |fragment, offsets| {
                Ok(fragment.row_map(control)?.live_offsets(offsets))
            })?;
            let mut lists = self.lists(place)?.cloned().unwrap_or_default();
            for DictionaryField { names, .. } in unordered {
                let trimmed = match (lists.remove(&names).flatten(), used.remove(&names).flatten()) {
                    (Some(list), Some(used)) => {
                        Some(list.values().filter(|value| used.contains(value)).collect())
                    }
                    (_, used) => used,
                };
                lists.insert(names, trimmed);
            }
            self.set_lists(place, lists)?;
        }
        Ok(())
    }

    /// Also gives the column's dictionaries keys that can number their lists.
    fn set_lists(&mut self, place: usize, lists: CategoryLists) -> Result<()> {
        let mut column = self.schema.field(place).clone();
        for dictionary in dictionaries(&column) {
            if let Some(Some(list)) = lists.get(&dictionary.names) {
                column = dictionary.retyped(&column, &fitted(&dictionary, list)?);
            }
        }
        let next = self.edit();
        if *next.schema.field(place) != column {
            let mut fields = next.schema.fields().to_vec();
            fields[place] = Arc::new(column);
            next.schema = Arc::new(Schema::new_with_metadata(fields, next.schema.metadata().clone()));
        }
        next.categories.set(next.field_ids[place], lists);
        Ok(())
    }
}

/// The field of `dictionary`, made to suit `list`.
fn fitted(dictionary: &DictionaryField, list: &Categories) -> Result<Field> {
    let (keys, values) = dictionary.types();
    let numbered = |keys: &DataType| {
        let bits = 8 * keys.primitive_width().unwrap_or(8) - usize::from(keys.is_signed_integer());
        list.len() as u128 <= 1 << bits
    };
    let keys =
        std::iter::successors(Some(keys.clone()), wider_keys).find(numbered).unwrap_or(DataType::Int32);
    let data_type = DataType::Dictionary(Box::new(keys), Box::new(values.clone()));
    let mut field = dictionary.field.clone().with_data_type(data_type);
    if field.metadata().contains_key(POLARS_ENUM_KEY) && values.is_string() {
        let names = arrow_cast::cast(&list.to_array(values)?, &DataType::LargeUtf8)?;
        let spelled = names.as_string::<i64>().iter().flatten().map(|name| format!("{};{name}", name.len()));
        field.metadata_mut().insert(POLARS_ENUM_KEY, spelled.collect::<String>());
    }
    Ok(field)
}
