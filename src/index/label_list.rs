//! The label-list index: a bitmap index of the items of a list column, for has-any and has-all.

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::sorted::Sorter;
use super::{Column, bitmap};
use crate::base::{Control, Result};
use crate::filter::{Keys, Lists, item_type};
use crate::io::{FileRef, Store};

pub(crate) fn check_type(data_type: &DataType) -> Result<()> {
    bitmap::check_type(item_type(data_type)?)
}

pub(crate) fn build(column: &dyn Column, store: &Store, control: &Control) -> Result<FileRef> {
    bitmap::build_with(column, item_type(column.data_type())?, add_labels, store, control)
}

/// Makes an entry for each label, and a null one for each null list. Null items are left out.
fn add_labels(sorter: &mut Sorter, rows: &[u64], values: &ArrayRef) -> Result<()> {
    let (lists, nulls) = (Lists::of(values)?, values.logical_nulls());
    let labels = Keys::of(&lists.items)?;
    let is_null = |at: &usize| nulls.as_ref().is_some_and(|nulls| nulls.is_null(*at));
    sorter.push_nulls((0..rows.len()).filter(is_null).map(|at| rows[at]));
    let present = (0..rows.len()).filter(|at| !is_null(at));
    let count = present.clone().map(|at| lists.bounds[at].len()).sum();
    let entries = present.flat_map(|at| lists.bounds[at].clone().map(move |item| (item, rows[at])));
    sorter.push(&labels, count, entries.filter(|&(item, _)| !labels.is_null(item)))
}
