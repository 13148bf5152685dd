//! Zone statistics: the least and greatest value and the nulls and NaNs of each few thousand rows.

use std::ops::Range;
use std::sync::Arc;

use super::projection::ColumnRequest;
use super::reader::FileReader;
use crate::base::{Control, Result};
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::encoding::packer::Packer;
use crate::encoding::scratch::Scratch;
use crate::encoding::stream::read_all;
use crate::encoding::zone_key::Extremes;
use crate::layout::nesting::{Leaf, LeafType, Shape};

/// The most rows in a zone. A zone also ends where its page does.
pub(super) const ZONE_ROWS: usize = 4096;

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
pub(super) fn measure(leaf: &Leaf, leaf_type: &LeafType, first: u64) -> Vec<Zone> {
    if leaf_type.layers.iter().any(|shape| *shape != Shape::Single) {
        return Vec::new();
    }
    let present = leaf.present();
    let zone = |start: usize| {
        let len = ZONE_ROWS.min(leaf.rows() - start);
        let of = |(from, to)| Extremes::of(&leaf.values, leaf_type.values, start + from..start + to);
        let (nulls, Extremes { min, max, nans }) =
            match present.as_ref().map(|present| present.slice(start, len)) {
                Some(present) => (
                    present.null_count(),
                    present.valid_slices().map(of).fold(Extremes::NONE, Extremes::join),
                ),
                None => (0, of((0, len))),
            };
        let start = first + start as u64;
        Zone { rows: start..start + len as u64, nulls: nulls as u64, nans: nans as u64, min, max }
    };
    (0..leaf.rows()).step_by(ZONE_ROWS).map(zone).collect()
}

/// Stores each field as a stream of integers, and each key as two.
pub(super) fn to_bytes(zones: &[Zone]) -> Vec<u8> {
    let fields: [fn(&Zone) -> u64; 7] = [
        |zone| zone.rows.end - zone.rows.start,
        |zone| zone.nulls,
        |zone| zone.nans,
        |zone| zone.min as u64,
        |zone| (zone.min >> 64) as u64,
        |zone| zone.max as u64,
        |zone| (zone.max >> 64) as u64,
    ];
    let (mut packer, mut out) = (Packer::default(), Vec::new());
    out.put_count(zones.len());
    for field in fields {
        packer.write(&zones.iter().map(field).collect::<Vec<_>>(), &mut out);
    }
    out
}

/// Reads at most `most` zones, which must cover the file's `rows`.
fn from_bytes(bytes: &[u8], most: usize, rows: u64) -> Result<Vec<Zone>> {
    let (cursor, scratch) = (&mut Cursor::new(bytes), &mut Scratch::default());
    let count = cursor.count(most)?;
    let fields: Vec<_> = (0..7).map(|_| read_all(cursor, count, scratch)).collect::<Result<_>>()?;
    let mut end = 0;
    let zone = |at: usize| {
        let key = |low: usize| i128::from(fields[low + 1][at]) << 64 | i128::from(fields[low][at]);
        let len = fields[0][at].clamp(1, ZONE_ROWS as u64);
        end += len;
        let nulls = fields[1][at].min(len);
        Zone { rows: end - len..end, nulls, nans: fields[2][at].min(len - nulls), min: key(3), max: key(5) }
    };
    let zones = (0..count).map(zone).collect();
    if end == rows { Ok(zones) } else { Err(malformed("zone statistics")) }
}

impl FileReader {
    /// The zones of a request for one leaf, ascending and covering all rows. `None` for lists and tiny files.
    pub(crate) fn zones(&self, request: &ColumnRequest, control: &Control) -> Result<Option<Arc<Vec<Zone>>>> {
        let [(number, _)] = request.leaves() else { return Ok(None) };
        self.load_columns([request.column].into_iter(), control)?;
        let leaf = self.leaf(request.column, *number)?;
        let Some(block) = leaf.zones else { return Ok(None) };
        let zones = self.file().cached(block.offset, control, || {
            let most = leaf.pages.iter().map(|page| page.info.extent.rows.div_ceil(ZONE_ROWS)).sum();
            let zones = from_bytes(&self.file().block(block, control)?, most, self.rows())?;
            let memory = size_of_val(&zones[..]);
            Ok((zones, memory))
        });
        zones.map(Some).map_err(|error| self.located(error))
    }
}
