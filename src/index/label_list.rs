//! The label-list index: a bitmap index of the items of a list column, for has-any and has-all.

use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::sorted::{BitmapShape, SortedSegment, Sorter, TOLERATED_TAIL};
use super::{FilterIndex, FilterSegment, Index, IndexKind, SegmentInput, bitmap};
use crate::base::Result;
use crate::filter::{Keys, Lists, Order, Test, item_type};
use crate::io::{FileRef, Store};

pub(super) struct LabelListIndex;

impl IndexKind for LabelListIndex {
    fn name(&self) -> &'static str {
        "label_list"
    }

    fn with_settings(&self, _: &[u8]) -> Result<Index> {
        Ok(Index::LabelList)
    }

    fn check(&self, data_type: &DataType) -> Result<()> {
        Order::of(item_type(data_type)?).map(drop)
    }

    fn tolerated_tail(&self) -> u64 {
        TOLERATED_TAIL
    }

    fn build(&self, SegmentInput { column, store, control, .. }: SegmentInput<'_>) -> Result<FileRef> {
        bitmap::build_with(column, item_type(column.data_type())?, add_labels, store, control)
    }

    fn for_filters(&self) -> Option<&dyn FilterIndex> {
        Some(self)
    }
}

impl FilterIndex for LabelListIndex {
    fn serves(&self, test: &Test) -> bool {
        matches!(test, Test::IsNull | Test::IsNotNull | Test::HasAny { .. })
    }

    fn open(
        &self,
        store: &Store,
        file: &FileRef,
        ids: Range<u64>,
        rows: u64,
    ) -> Result<Box<dyn FilterSegment>> {
        Ok(Box::new(SortedSegment::open(BitmapShape::Keys, store, file, ids, rows)?))
    }
}

/// Makes an entry for each label, and a null one for each null list. Null items are left out.
fn add_labels(sorter: &mut Sorter, rows: &[u64], values: &ArrayRef) -> Result<()> {
    let lists = Lists::of(values)?;
    let nulls = values.logical_nulls();
    let labels = Keys::of(&lists.items)?;
    let is_null = |at: &usize| nulls.as_ref().is_some_and(|nulls| nulls.is_null(*at));
    sorter.push_nulls((0..rows.len()).filter(is_null).map(|at| rows[at]));
    let present = (0..rows.len()).filter(|at| !is_null(at));
    let count = present.clone().map(|at| lists.bounds[at].len()).sum();
    let entries = present.flat_map(|at| lists.bounds[at].clone().map(move |item| (item, rows[at])));
    sorter.push(&labels, count, entries.filter(|&(item, _)| !labels.is_null(item)))
}
