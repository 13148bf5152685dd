//! The same rows in several tables, so that a filter can be checked with and without each index.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use pilum::{Access, ColumnPath, Filter, Index, Table};

use crate::common::{batch, ints, ints_of, stream, table_of};

/// The `row` column of the rows that pass.
pub fn rows_of(table: &Table, filter: &Filter) -> Vec<i64> {
    let rows = ints_of(&table.scan().filter(filter).columns(["row"]).to_batch().unwrap(), "row");
    assert_eq!(table.count(filter).unwrap(), rows.len() as u64, "count differs from scan for {filter}");
    rows
}

/// A column `x`, and the number of each `row`.
pub fn numbered(values: ArrayRef) -> RecordBatch {
    batch([("row", ints(0..values.len() as i64)), ("x", values)])
}

pub struct Paths {
    pub tables: Vec<(String, Table)>,
}

impl Paths {
    pub fn of(values: impl arrow_array::Array + 'static) -> Self {
        Self::indexed_on(&numbered(Arc::new(values)), "x")
    }

    /// No index, then each kind that suits `column`: over every row, and over the first half.
    pub fn indexed_on(rows: &RecordBatch, column: impl Into<ColumnPath>) -> Self {
        let (column, len) = (column.into(), rows.num_rows());
        let mut tables = vec![("no index".into(), table_of(rows))];
        for index in [Index::BTree, Index::Bitmap, Index::LabelList] {
            for covered in [len, len / 2] {
                let mut table = table_of(&rows.slice(0, covered));
                if table.create_index(&column, index.clone()).is_ok() {
                    table.append(stream(&rows.slice(covered, len - covered))).unwrap();
                    tables.push((format!("{index} over {covered} rows"), table));
                }
            }
        }
        assert!(tables.len() > 1, "no index suits {column}");
        Self { tables }
    }

    #[track_caller]
    pub fn check(&self, filter: Filter, expected: impl IntoIterator<Item = i64>) {
        let expected: Vec<_> = expected.into_iter().collect();
        for (name, table) in &self.tables {
            for access in [Access::Cheapest, Access::Index, Access::Scan] {
                assert_eq!(
                    rows_of(table, &filter.clone().using(access)),
                    expected,
                    "{filter}; {name}; {access:?}"
                );
            }
        }
    }
}
