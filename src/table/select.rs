//! Finds the rows of a snapshot that pass a filter.

use std::fmt;
use std::ops::Range;

use arrow_array::ArrayRef;

use super::fragment::Fragment;
use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Control, Result};
use crate::filter::{Filter, RowSet};

/// How a filter will be evaluated on one snapshot. `Display` explains it.
pub(crate) struct FilterPlan {}

impl FilterPlan {
    /// The live rows among `offsets` of `fragment` that pass, as ascending file offsets.
    pub(crate) fn matching(&self, _fragment: &Fragment, _offsets: Range<u64>, _control: &Control) -> Result<Vec<u64>> {
        todo!()
    }

    /// The ids of all live rows that pass, ascending, if indexes show them to be few.
    pub(crate) fn few(&self, _control: &Control) -> Result<Option<Vec<u64>>> {
        todo!()
    }

    /// The ids of all live rows that pass, found in parallel.
    pub(crate) fn select(&self, _control: &Control) -> Result<RowSet> {
        todo!()
    }

    /// How many live rows pass.
    pub(crate) fn count(&self, _control: &Control) -> Result<u64> {
        todo!()
    }
}

impl fmt::Display for FilterPlan {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

impl Snapshot {
    /// Plans `filter` for the rows with ids in `ids`.
    pub(crate) fn plan_filter(&self, _filter: &Filter, _ids: Range<u64>, _control: &Control) -> Result<FilterPlan> {
        todo!()
    }

    /// The live rows with ids in `ids` that pass `filter`.
    pub(crate) fn select(&self, filter: &Filter, ids: Range<u64>, control: &Control) -> Result<RowSet> {
        self.plan_filter(filter, ids, control)?.select(control)
    }

    /// Every pair of a position in `keys` and a live row in `ids` whose `columns` equal that key, in id order.
    pub(crate) fn find_keys(
        &self,
        _columns: &[ColumnPath],
        _keys: &[ArrayRef],
        _ids: Range<u64>,
        _control: &Control,
    ) -> Result<Vec<(usize, u64)>> {
        todo!()
    }
}
