//! The categories of dictionary columns, which belong to the column and not to any batch or file.
//!
//! Files hold the values that rows use. The manifest holds each dictionary's list, which writes extend and
//! every read puts back, so a category has one code throughout a version.

mod new;
mod records;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::Field;
use bytes::Bytes;
use once_cell::race::OnceBox;

pub(crate) use self::new::{NewCategories, POLARS_ENUM_KEY};
pub(crate) use self::records::{NotedRecord, erases_categories};
use super::fragment::Fragment;
use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Control, FieldId, Result, sort};
use crate::file::{ColumnRequest, Rows};
use crate::filter::Keys;
use crate::layout::nesting::{Categories, DictionaryField, MAX_CATEGORIES, dictionaries, with_wider_keys};

/// Every open of a table reads its lists, so an unordered dictionary with more than this keeps none.
const MAX_LIST_BYTES: usize = 64 << 20;

/// The list of each dictionary of one column, by [`DictionaryField::names`]. `None` where it grew too long.
pub(crate) type CategoryLists = BTreeMap<Vec<String>, Option<Categories>>;

/// The categories of one column.
#[derive(Default)]
pub(crate) struct ColumnCategories {
    /// Its manifest entries, with the keys cut after the field id. Format version 1 has none.
    entries: Vec<(Bytes, Bytes)>,
    lists: OnceBox<CategoryLists>,
}

/// The categories of each column that has a dictionary.
#[derive(Clone, Default)]
pub(crate) struct TableCategories(Arc<BTreeMap<FieldId, Arc<ColumnCategories>>>);

impl TableCategories {
    /// Whether the two are known to be the same without a look at their lists.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.is_empty() && other.0.is_empty()
    }

    /// Whether the manifest holds the lists of the column `id`. `None` if that has no dictionary.
    pub(crate) fn is_stored(&self, id: FieldId) -> Option<bool> {
        self.0.get(&id).map(|column| !column.entries.is_empty())
    }

    /// Gives the column `to` the lists of the column `from`, if that has any.
    pub(crate) fn copy(&mut self, from: FieldId, to: FieldId) {
        if let Some(column) = self.0.get(&from) {
            let column = if column.entries.is_empty() { Arc::default() } else { column.clone() };
            Arc::make_mut(&mut self.0).insert(to, column);
        }
    }

    pub(crate) fn set(&mut self, id: FieldId, lists: CategoryLists) {
        let entries = records::encode(&lists);
        let column = ColumnCategories { entries, lists: OnceBox::with_value(Box::new(lists)) };
        Arc::make_mut(&mut self.0).insert(id, Arc::new(column));
    }
}

/// Gives the arrays that are read for one column its categories.
pub(crate) struct Restorer {
    column: Arc<ColumnCategories>,
    dictionaries: Vec<DictionaryField>,
}

impl Restorer {
    pub(crate) fn restore(&self, array: ArrayRef) -> Result<ArrayRef> {
        self.dictionaries.iter().try_fold(array, |array, dictionary| {
            match self.column.lists.get().and_then(|lists| lists.get(&dictionary.names)) {
                Some(Some(list)) => dictionary.replace_in(array, &|array| list.restore(array)),
                _ => Ok(array),
            }
        })
    }
}

fn is_too_long(list: &Categories) -> bool {
    list.len() > MAX_CATEGORIES || list.bytes() > MAX_LIST_BYTES
}

impl Snapshot {
    /// The lists of the column at `place`, if it has a dictionary.
    pub(crate) fn lists(&self, place: usize) -> Result<Option<&CategoryLists>> {
        let Some(column) = self.categories.0.get(&self.field_ids[place]) else { return Ok(None) };
        let load = || match &column.entries[..] {
            [] => self.lists_from_files(place),
            entries => records::decode(entries),
        };
        column.lists.get_or_try_init(|| load().map(Box::new)).map(Some)
    }

    /// Loads every list, so that a view of some rows can share them.
    pub(crate) fn loaded_categories(&self) -> Result<TableCategories> {
        (0..self.field_ids.len()).try_for_each(|place| self.lists(place).map(drop))?;
        Ok(self.categories.clone())
    }

    /// What restores the column at `place`, or the fields of it that `read` has.
    pub(crate) fn restorer(&self, place: usize, read: &Field) -> Result<Option<Restorer>> {
        let Some(column) = self.categories.0.get(&self.field_ids[place]) else { return Ok(None) };
        let dictionaries = dictionaries(read);
        if dictionaries.is_empty() {
            return Ok(None);
        }
        self.lists(place)?;
        Ok(Some(Restorer { column: column.clone(), dictionaries }))
    }

    /// The categories of the dictionary at `path`, or in the list there.
    pub(crate) fn categories_at(&self, path: &ColumnPath) -> Result<Option<ArrayRef>> {
        let found = path.resolve(&self.schema)?;
        let [dictionary] = &dictionaries(&found.field)[..] else { return Ok(None) };
        let names = [&path.names()[1..], &dictionary.names].concat();
        let lists = match self.lists(found.column)? {
            Some(lists) => lists,
            // A file that stands alone keeps its own order.
            None if dictionary.is_ordered() => &self.lists_from_files(found.column)?,
            None => return Ok(None),
        };
        lists.get(&names).and_then(Option::as_ref).map(|list| list.to_array(dictionary.types().1)).transpose()
    }

    /// The lists of a column that has none in the manifest. An ordered one is that of its files, merged.
    /// Nothing has kept the order of another, which is sorted, as pandas sorts categories.
    fn lists_from_files(&self, place: usize) -> Result<CategoryLists> {
        let control = Control::default();
        // Any row of a file comes with the whole of an ordered list.
        let one_will_do = dictionaries(self.schema.field(place)).iter().all(DictionaryField::is_ordered);
        let mut lists = self.lists_of_rows(place, &control, |_, rows| {
            Ok((rows.start..if one_will_do { 1 } else { rows.end }).collect())
        })?;
        for dictionary in dictionaries(self.schema.field(place)).iter().filter(|one| !one.is_ordered()) {
            if let Some(Some(list)) = lists.get_mut(&dictionary.names) {
                *list = sorted(list, dictionary)?;
            }
        }
        Ok(lists)
    }

    /// The categories that files give for the rows that `choose` picks among some offsets of each fragment.
    pub(crate) fn lists_of_rows(
        &self,
        place: usize,
        control: &Control,
        choose: impl Fn(&Fragment, std::ops::Range<u64>) -> Result<Vec<u64>>,
    ) -> Result<CategoryLists> {
        const PIECE_ROWS: u64 = 1 << 14;
        // Keys of any width then number the whole of a file's list.
        let field = &std::iter::successors(Some(self.schema.field(place).clone()), with_wider_keys)
            .last()
            .map_or_else(|| self.schema.fields()[place].clone(), Arc::new);
        let mut noted = NewCategories::default();
        let request = ColumnRequest::new(0, field);
        for fragment in self.fragments.iter() {
            let Some((file, column)) = fragment.locate(self.field_ids[place]) else { continue };
            for start in (0..fragment.rows()).step_by(PIECE_ROWS as usize) {
                control.check()?;
                let offsets = choose(fragment, start..fragment.rows().min(start + PIECE_ROWS))?;
                if !offsets.is_empty() {
                    let read = fragment.read(file, &[request.at(column)], Rows::At(&offsets), control)?;
                    noted.note(0, field, &read[0], field)?;
                }
            }
        }
        let mut lists = CategoryLists::new();
        noted.add_to(0, field, &mut lists)?;
        Ok(lists)
    }
}

fn sorted(list: &Categories, dictionary: &DictionaryField) -> Result<Categories> {
    let Ok(keys) = Keys::of(&list.to_array(dictionary.types().1)?) else { return Ok(list.clone()) };
    let mut order: Vec<_> = (0..keys.len()).collect();
    sort::sort_by(&mut order, |&a, &b| keys.compare(a, &keys, b));
    Ok(order.into_iter().map(|at| list.value(at)).collect())
}
