//! Stores and loads the zone statistics of a leaf.
//!
//! These are zone maps, or small materialized aggregates (Moerkotte, VLDB 1998).

use std::sync::Arc;

use super::plan::Rows;
use super::projection::ColumnRequest;
use super::reader::ColumnFile;
use crate::base::{Control, Result};
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::encoding::packer::Packer;
use crate::encoding::scratch::Scratch;
use crate::encoding::stream::read_all;
use crate::layout::nesting::shred;
use crate::layout::zone::{ZONE_ROWS, Zone, measure};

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
    let mut packer = Packer::default();
    let mut out = Vec::new();
    out.put_count(zones.len());
    for field in fields {
        packer.write(&zones.iter().map(field).collect::<Vec<_>>(), &mut out);
    }
    out
}

/// Reads at most `most` zones, which must cover the file's `rows`.
fn from_bytes(bytes: &[u8], most: usize, rows: u64) -> Result<Vec<Zone>> {
    let cursor = &mut Cursor::new(bytes);
    let scratch = &mut Scratch::default();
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

impl ColumnFile {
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

    /// As [`zones`](Self::zones), but a tiny file's are measured from its rows.
    pub(crate) fn zones_or_measured(
        &self,
        request: &ColumnRequest,
        control: &Control,
    ) -> Result<Option<Arc<Vec<Zone>>>> {
        let stored = self.zones(request, control)?;
        let [(_, leaf_type)] = request.leaves() else { return Ok(None) };
        if stored.is_some() || self.rows() > ZONE_ROWS as u64 || request.is_blob() {
            return Ok(stored);
        }
        let rows = self.read(std::slice::from_ref(request), Rows::Range(0..self.rows()), control)?;
        let leaves = shred(request.field(), &rows[0])?;
        Ok(Some(Arc::new(measure(&leaves[0], leaf_type, None, 0))))
    }
}
