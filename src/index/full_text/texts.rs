//! One view of every column type that can be searched: each row is null, or some strings.

use arrow_array::cast::AsArray;
use arrow_array::{Array, LargeListArray, StringViewArray};
use arrow_cast::cast;
use arrow_schema::DataType;

use crate::base::{Error, Result};
use crate::filter::list_item;

pub(super) fn is_string(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => true,
        DataType::Dictionary(_, values) => is_string(values),
        DataType::RunEndEncoded(_, values) => is_string(values.data_type()),
        _ => false,
    }
}

/// Refuses types other than strings and lists of strings.
pub(crate) fn check_type(data_type: &DataType) -> Result<()> {
    let strings = list_item(data_type).map_or(data_type, |item| item.data_type());
    if !is_string(strings) {
        return Err(Error::invalid(format!(
            "full-text search needs strings or lists of strings, not {data_type}"
        )));
    }
    Ok(())
}

/// A batch of rows. It shares the text of the array that it was made from.
#[derive(Clone)]
pub(super) struct Texts {
    lists: Option<LargeListArray>,
    strings: StringViewArray,
}

impl Texts {
    pub fn new(array: &dyn Array) -> Result<Self> {
        if is_string(array.data_type()) {
            return Ok(Self {
                lists: None,
                strings: cast(array, &DataType::Utf8View)?.as_string_view().clone(),
            });
        }
        let lists =
            cast(array, &DataType::new_large_list(DataType::Utf8View, true))?.as_list::<i64>().clone();
        Ok(Self { strings: lists.values().as_string_view().clone(), lists: Some(lists) })
    }

    pub fn is_list(&self) -> bool {
        self.lists.is_some()
    }

    /// The strings of `row`, or `None` if it is null.
    #[inline]
    pub fn row(&self, row: usize) -> Option<impl Iterator<Item = &str>> {
        self.items(row).map(Iterator::flatten)
    }

    /// The same with the nulls of a list.
    #[inline]
    pub fn items(&self, row: usize) -> Option<impl Iterator<Item = Option<&str>>> {
        let (is_valid, strings) = match &self.lists {
            Some(lists) => {
                (lists.is_valid(row), lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize)
            }
            None => (self.strings.is_valid(row), row..row + 1),
        };
        is_valid.then(|| strings.map(|at| self.strings.is_valid(at).then(|| self.strings.value(at))))
    }
}
