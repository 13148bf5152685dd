//! Sets of rows: a bit for each row of a run, a set of row ids, and a set that answers rank and select.

mod mask;
mod row_set;
mod subset;

pub(crate) use mask::Mask;
pub(crate) use row_set::RowSet;
pub(crate) use subset::Subset;
