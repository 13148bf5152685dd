//! Zone statistics: the least and greatest value and the nulls and NaNs of each few thousand rows.

use std::ops::Range;

use arrow_buffer::NullBuffer;

use super::nesting::{Leaf, LeafType, Shape};
use crate::encoding::encoded::Encoded;
use crate::encoding::zone_key::Extremes;

/// The most rows in a zone. A zone also ends where its page does.
pub(crate) const ZONE_ROWS: usize = 4096;

/// What is known of some rows of a leaf without reading them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Zone {
    pub rows: Range<u64>,
    /// The rows that are null or lie under a null struct.
    pub nulls: u64,
    pub nans: u64,
    /// The [keys](crate::encoding::zone_key) of the other rows lie from `min` to `max`. With no such rows, `min > max`.
    pub min: i128,
    pub max: i128,
}

/// The zones of a page that begins at row `first`; none if its rows have several values.
/// `encoded` is its values, if it stores them all.
pub(crate) fn measure(leaf: &Leaf, leaf_type: &LeafType, encoded: Option<&Encoded>, first: u64) -> Vec<Zone> {
    if leaf_type.layers.iter().any(|shape| *shape != Shape::Single) {
        return Vec::new();
    }
    let of_values = |slots| Extremes::of(&leaf.values, leaf_type.values, slots);
    let of_slots =
        |slots: Range<usize>| match encoded.and_then(|encoded| encoded.extreme_slots(slots.clone())) {
            Some([least, greatest]) => of_values(least..least + 1).join(of_values(greatest..greatest + 1)),
            None => of_values(slots),
        };
    let present = leaf.present();
    let zone = |start: usize| {
        let len = ZONE_ROWS.min(leaf.rows() - start);
        let present = present.as_ref().map(|present| present.slice(start, len));
        let Extremes { min, max, nans } = match &present {
            Some(present)
                if let Some(extremes) =
                    Extremes::of_scattered(&leaf.values, leaf_type.values, start, present) =>
            {
                extremes
            }
            Some(present) => {
                let runs = present.valid_slices().map(|(from, to)| of_slots(start + from..start + to));
                runs.fold(Extremes::NONE, Extremes::join)
            }
            None => of_slots(start..start + len),
        };
        let start = first + start as u64;
        let nulls = present.as_ref().map_or(0, NullBuffer::null_count);
        Zone { rows: start..start + len as u64, nulls: nulls as u64, nans: nans as u64, min, max }
    };
    (0..leaf.rows()).step_by(ZONE_ROWS).map(zone).collect()
}
