//! What zone statistics tell of a whole column: its nulls, and its least and greatest value.

use std::slice::from_ref;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::base::{ColumnPath, Control, Result};
use crate::encoding::zone_key;
use crate::file::ValueForm;
use crate::layout::zone::Zone;
use crate::table::Table;
use crate::table::version::{Fragment, Projection, project};

/// What a table's metadata tells of a column. Made by [`Table::statistics`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// How many rows are null, if that is known exactly.
    pub nulls: Option<u64>,
    /// One value of the column's type, that no row is below.
    pub min: Option<ArrayRef>,
    /// One value of the column's type, that no row is above.
    pub max: Option<ArrayRef>,
    /// Whether some rows hold `min` and `max`. After a delete, they may be only bounds.
    pub is_exact: bool,
}

/// The sum of some zones.
#[derive(Clone, Copy)]
struct ZoneTotals {
    nulls: Option<u64>,
    has_nans: bool,
    /// The extreme keys of all zones with live rows, and of those with no others.
    bounds: (i128, i128),
    attained: (i128, i128),
}

impl ZoneTotals {
    const NO_KEYS: (i128, i128) = (i128::MAX, i128::MIN);
    const NONE: Self =
        Self { nulls: Some(0), has_nans: false, bounds: Self::NO_KEYS, attained: Self::NO_KEYS };

    fn of(zone: &Zone, live: u64) -> Self {
        let rows = zone.rows.end - zone.rows.start;
        if live == 0 {
            return Self::NONE;
        }
        Self {
            nulls: (live == rows || zone.nulls == 0 || zone.nulls == rows).then(|| zone.nulls.min(live)),
            has_nans: zone.nans > 0,
            bounds: (zone.min, zone.max),
            attained: if live == rows { (zone.min, zone.max) } else { Self::NO_KEYS },
        }
    }

    fn join(self, other: Self) -> Self {
        let hull = |a: (i128, i128), b: (i128, i128)| (a.0.min(b.0), a.1.max(b.1));
        Self {
            nulls: self.nulls.zip(other.nulls).map(|(ours, theirs)| ours + theirs),
            has_nans: self.has_nans || other.has_nans,
            bounds: hull(self.bounds, other.bounds),
            attained: hull(self.attained, other.attained),
        }
    }
}

impl Table {
    /// The nulls, minimum and maximum of a top-level column, from metadata. [`len`](Self::len) counts the rows.
    ///
    /// Numbers, times and booleans have all three, unless a float is NaN. Text and bytes have only their nulls, and
    /// other types have nothing.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let times = table.statistics("time")?;
    /// if times.is_exact {
    ///     println!("the latest is {:?}", times.max);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn statistics(&self, column: impl Into<ColumnPath>) -> Result<ColumnStatistics> {
        let (snapshot, control, column) = (self.snapshot(), self.control(), column.into());
        if column.is_row_id(&snapshot.schema) {
            return Ok(ColumnStatistics { nulls: Some(0), ..ColumnStatistics::default() });
        }
        let projection = project(snapshot, Some(from_ref(&column)))?;
        let field = projection.schema().field(0);
        if !has_exact_keys(field.data_type()) && !ValueForm::Views.suits(field) {
            return Ok(ColumnStatistics::default());
        }
        let each = snapshot
            .store
            .context()
            .map(&snapshot.fragments[..], |fragment| totals_of(&projection, fragment, control))?;
        let Some(totals) = each.into_iter().try_fold(ZoneTotals::NONE, |sum, totals| Some(sum.join(totals?)))
        else {
            return Ok(ColumnStatistics::default());
        };
        let mut statistics = ColumnStatistics { nulls: totals.nulls, ..ColumnStatistics::default() };
        let (min, max) = totals.bounds;
        if has_exact_keys(field.data_type()) && !totals.has_nans && min <= max {
            statistics.min = Some(value_of(min, -0.0, field.data_type())?);
            statistics.max = Some(value_of(max, 0.0, field.data_type())?);
            // Both zeros have one key, so the sign of one is unknown.
            let is_shared = |key| field.data_type().is_floating() && key == 0;
            statistics.is_exact = totals.attained == totals.bounds && !is_shared(min) && !is_shared(max);
        }
        Ok(statistics)
    }
}

fn has_exact_keys(data_type: &DataType) -> bool {
    use DataType::*;
    (data_type.is_primitive() || *data_type == Boolean) && !matches!(data_type, Interval(_) | Decimal256(..))
}

/// The zones of the one leaf of `projection`. `None` where the fragment has none in the column's present type.
pub(super) fn zones_of(
    projection: &Projection,
    fragment: &Fragment,
    control: &Control,
) -> Result<Option<Arc<Vec<Zone>>>> {
    match projection.source(fragment)? {
        _ if projection.is_retyped(fragment) => Ok(None),
        Some((reader, request)) => reader.zones_or_measured(&request, control),
        // The column was added after these rows.
        None => {
            let (min, max) = ZoneTotals::NO_KEYS;
            Ok(Some(Arc::new(vec![Zone {
                rows: 0..fragment.rows(),
                nulls: fragment.rows(),
                nans: 0,
                min,
                max,
            }])))
        }
    }
}

fn totals_of(projection: &Projection, fragment: &Fragment, control: &Control) -> Result<Option<ZoneTotals>> {
    let Some(zones) = zones_of(projection, fragment, control)? else { return Ok(None) };
    let row_map = (fragment.live_rows() < fragment.rows()).then(|| fragment.row_map(control)).transpose()?;
    let totals = zones.iter().map(|zone| match &row_map {
        Some(row_map) => ZoneTotals::of(zone, row_map.live_count(zone.rows.clone())),
        None => ZoneTotals::of(zone, zone.rows.end - zone.rows.start),
    });
    Ok(Some(totals.fold(ZoneTotals::NONE, ZoneTotals::join)))
}

/// The value that has `key`, as an array. `zero` is the float to give for both zeros.
fn value_of(key: i128, zero: f64, data_type: &DataType) -> Result<ArrayRef> {
    if data_type.is_floating() {
        let value = if key == 0 { zero } else { zone_key::to_float(key) };
        return Ok(arrow_cast::cast(&Float64Array::from(vec![value]), data_type)?);
    }
    let Some(width) = data_type.primitive_width() else {
        return Ok(Arc::new(BooleanArray::from(vec![key != 0])));
    };
    let bytes = Buffer::from_slice_ref(&key.to_le_bytes()[..width]);
    Ok(make_array(ArrayData::builder(data_type.clone()).len(1).add_buffer(bytes).build()?))
}
