//! A scan's statistics, from which DataFusion answers `count`, `min` and `max`, and chooses the sides of joins.

use datafusion_common::stats::Precision;
use datafusion_common::{ColumnStatistics, Result, ScalarValue, Statistics};
use pilum::Table;
use pilum::arrow_array::ArrayRef;
use pilum_engine::Parts;

use crate::bridge::export;
use crate::external;

/// `table` is given if the parts have all its rows, or would but for a filter.
pub(crate) fn statistics(parts: &Parts, table: Option<&Table>, is_filtered: bool) -> Result<Statistics> {
    let of_column =
        |name: &String| table.map_or(Ok(ColumnStatistics::new_unknown()), |table| column(table, name));
    let statistics = Statistics {
        num_rows: Precision::Exact(parts.estimated_rows() as usize),
        total_byte_size: Precision::Absent,
        column_statistics: parts
            .schema()
            .fields()
            .iter()
            .map(|field| of_column(field.name()))
            .collect::<Result<_>>()?,
    };
    Ok(if is_filtered { statistics.to_inexact() } else { statistics })
}

fn column(table: &Table, name: &str) -> Result<ColumnStatistics> {
    let known = table.statistics(name).map_err(external)?;
    let bound = |value: &Option<ArrayRef>| -> Result<_> {
        let Some(value) = value else { return Ok(Precision::Absent) };
        let value = ScalarValue::try_from_array(&export::array(value)?, 0)?;
        Ok(if known.is_exact { Precision::Exact(value) } else { Precision::Inexact(value) })
    };
    Ok(ColumnStatistics::new_unknown()
        .with_null_count(known.nulls.map_or(Precision::Absent, |nulls| Precision::Exact(nulls as usize)))
        .with_min_value(bound(&known.min)?)
        .with_max_value(bound(&known.max)?))
}
