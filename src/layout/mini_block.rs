//! The mini-block layout: units of about a kilobyte, called chunks, found through the page's header.

use std::ops::Range;

use super::unit::UnitWriter;
use crate::base::Result;
use crate::encoding::BLOCK;
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::encoding::scratch::Scratch;
use crate::encoding::stream::read_all;

/// A chunk of several rows is never larger.
const LARGEST_CHUNK: usize = 32 << 10;

/// Where a page's chunks are and which rows they hold.
pub(super) struct Chunks {
    /// No chunk has more than `1 << shift` rows.
    shift: u32,
    /// The first row of each chunk and then the page's end; empty if only the last chunk is short.
    first_rows: Vec<u32>,
    /// The start of each chunk and then the page's end; empty for a constant page.
    offsets: Vec<u32>,
}

/// One of [`Chunks`].
pub(super) struct Chunk {
    pub number: usize,
    pub rows: Range<usize>,
    /// Within the page.
    pub bytes: Range<u64>,
}

/// The shift at which a chunk of rows of `row_bytes` each takes from half to all of `target` bytes.
pub(super) fn shift_for(row_bytes: f64, target: usize) -> u32 {
    ((target as f64 / row_bytes) as usize).clamp(1, BLOCK).ilog2()
}

/// Writes the page's rows in chunks of `1 << shift`, and their index to `header`.
pub(super) fn write(units: &mut UnitWriter, shift: u32, target: usize, header: &mut Vec<u8>) -> Result<()> {
    let rows = units.leaf.rows();
    let largest = LARGEST_CHUNK.min(4 * target);
    let mut sizes = Vec::new();
    let mut counts = Vec::new();
    let mut pending = Vec::new();
    for first in (0..rows).step_by(1 << shift) {
        pending.push(first..rows.min(first + (1 << shift)));
        while let Some(chunk) = pending.pop() {
            let start = units.data.len();
            units.write(chunk.clone())?;
            units.seal(sizes.len(), start);
            if units.data.len() - start > largest && chunk.len() > 1 {
                // These rows are far larger than the page's average.
                units.data.truncate(start);
                let middle = chunk.start.midpoint(chunk.end);
                pending.extend([middle..chunk.end, chunk.start..middle]);
            } else {
                sizes.push((units.data.len() - start) as u64);
                counts.push(chunk.len() as u64);
            }
        }
    }
    let extra = sizes.len() - rows.div_ceil(1 << shift);
    header.push(shift as u8);
    header.put_count(extra);
    units.packer.write(&sizes, header);
    if extra > 0 {
        units.packer.write(&counts, header);
    }
    Ok(())
}

/// Reads `count` sizes of at most `largest`, which must add up to `total`, as running totals from zero.
fn read_totals(cursor: &mut Cursor, count: usize, largest: u64, total: u64) -> Result<Vec<u32>> {
    let mut sum = 0;
    let mut totals = Vec::with_capacity(count + 1);
    totals.push(0);
    for size in read_all(cursor, count, &mut Scratch::default())? {
        sum += size.clamp(1, largest);
        totals.push(sum as u32);
    }
    if sum == total && total <= u32::MAX.into() { Ok(totals) } else { Err(malformed("index of chunks")) }
}

impl Chunks {
    /// Reads the index of a page of `rows` and `len` bytes.
    pub fn read(cursor: &mut Cursor, rows: usize, len: u64) -> Result<Self> {
        let mut chunks = Self::read_constant(cursor)?;
        let regular = rows.div_ceil(chunks.most_rows());
        let extra = cursor.count(rows - regular)?;
        chunks.offsets = read_totals(cursor, regular + extra, u32::MAX.into(), len)?;
        if extra > 0 {
            chunks.first_rows = read_totals(cursor, regular + extra, chunks.most_rows() as u64, rows as u64)?;
        }
        Ok(chunks)
    }

    /// Reads the index of a page whose chunks are all one unit, kept in its header.
    pub fn read_constant(cursor: &mut Cursor) -> Result<Self> {
        let shift = cursor.count(BLOCK.ilog2() as usize)? as u32;
        Ok(Chunks { shift, first_rows: Vec::new(), offsets: Vec::new() })
    }

    pub fn most_rows(&self) -> usize {
        1 << self.shift
    }

    pub fn memory(&self) -> usize {
        4 * (self.first_rows.len() + self.offsets.len())
    }

    /// The chunk that holds `row` of a page of `rows`.
    #[inline(always)]
    pub fn find(&self, row: usize, rows: usize) -> Chunk {
        let (number, rows) = if self.first_rows.is_empty() {
            let number = row >> self.shift;
            (number, number << self.shift..rows.min((number + 1) << self.shift))
        } else {
            let number = self.first_rows.partition_point(|&first| first as usize <= row) - 1;
            (number, self.first_rows[number] as usize..self.first_rows[number + 1] as usize)
        };
        let bytes = match self.offsets.get(number..number + 2) {
            Some(&[start, end]) => start.into()..end.into(),
            _ => 0..0,
        };
        Chunk { number, rows, bytes }
    }
}
