//! A loaded page header, which plans the visits for some rows and decodes them.

use std::ops::Range;
use std::sync::Arc;

use super::PageLayout;
use super::full_zip::{RowIndex, Stride, slots_per_row};
use super::leaf_sink::{Extent, LeafSink};
use super::mini_block::Chunks;
use super::nesting::{LeafType, Shape, ValueType};
use super::sparse::Present;
use super::unit::{UnitFormat, Workspace, place};
use super::visit::{LOOK_AHEAD, Visit, Wanted};
use super::weight::{PAGE_WEIGHT, WEIGHT_PER_BYTE, slot_weight};
use crate::base::Result;
use crate::encoding::codec::Codec;
use crate::encoding::compression::Compression;
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::encoding::sink::Allowance;
use crate::encoding::symbols::SymbolTable;
use crate::io::Fetched;
use crate::kernel::vectorized;

/// The first byte of a page's header is one of these, with [`SPARSE`] added if it applies.
pub(super) const MINI_BLOCK: u8 = 0;
pub(super) const CONSTANT: u8 = 1;
pub(super) const FULL_ZIP_FIXED: u8 = 2;
pub(super) const FULL_ZIP_INDEXED: u8 = 3;
pub(super) const SPARSE: u8 = 0x80;

/// What a column's metadata says of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageInfo {
    pub extent: Extent,
    pub weight: u64,
    /// Unique among the pages of the file; it seeds the checksums of the units.
    pub serial: u32,
    /// Where the units are in the file.
    pub offset: u64,
    pub len: u64,
}

impl PageInfo {
    pub fn write(&self, out: &mut Vec<u8>) {
        let Extent { rows, slots, bytes } = self.extent;
        for field in
            [rows as u64, slots as u64, bytes as u64, self.weight, self.serial.into(), self.offset, self.len]
        {
            out.put_varint(field);
        }
    }

    /// Reads a page of a file of `file_len` bytes, and refuses one that claims more than it could hold.
    pub fn read(cursor: &mut Cursor, file_len: u64) -> Result<Self> {
        let rows = cursor.count(PAGE_WEIGHT)?;
        let extent =
            Extent { rows, slots: cursor.count(u32::MAX as usize)?, bytes: cursor.count(u32::MAX as usize)? };
        let weight = cursor.varint()?;
        let serial = cursor.count(i32::MAX as usize)? as u32;
        let offset = cursor.varint()?;
        let len = cursor.varint()?;
        let heaviest =
            (PAGE_WEIGHT as u64).max(if rows == 1 { len.saturating_mul(WEIGHT_PER_BYTE) } else { 0 });
        let lightest = (rows + extent.slots * slot_weight(0) + extent.bytes) as u64;
        if rows == 0 || offset.saturating_add(len) > file_len || !(lightest..=heaviest).contains(&weight) {
            return Err(malformed("page: its sizes disagree"));
        }
        Ok(PageInfo { extent, weight, serial, offset, len })
    }
}

/// How a page's units are found.
enum Layout {
    MiniBlock(Chunks),
    /// Every chunk is the one unit.
    Constant(Chunks, Box<[u8]>),
    Fixed(Stride),
    Indexed(RowIndex),
}

pub(crate) struct Page {
    pub info: PageInfo,
    pub values: ValueType,
    pub format: UnitFormat,
    layout: Layout,
    present: Option<Present>,
    /// The rows that the layout holds.
    stored: usize,
}

impl Page {
    /// Reads a page's header. `symbols` is the table that the page names, if any.
    pub fn load(
        header: &[u8],
        info: PageInfo,
        leaf_type: &LeafType,
        symbols: Option<Arc<SymbolTable>>,
    ) -> Result<Self> {
        let cursor = &mut Cursor::new(header);
        let kind = cursor.byte()?;
        let values = leaf_type.values;
        let present = (kind & SPARSE != 0).then(|| Present::read(cursor, info.extent.rows)).transpose()?;
        let stored = present.as_ref().map_or(info.extent.rows, Present::stored);
        let mask = cursor.take(leaf_type.layers.len().div_ceil(8))?;
        let nullable = mask.iter().rev().fold(0, |mask, &byte| mask << 8 | u128::from(byte));
        let compression = Compression::read(cursor)?;
        let codec = Codec::read(cursor, values, symbols)?;
        let width = values.width();
        if (info.extent.slots as u64).saturating_mul(width as u64) > info.weight {
            return Err(malformed("page: its sizes disagree"));
        }
        let layout = match (kind & !SPARSE, slots_per_row(&leaf_type.layers)) {
            (MINI_BLOCK, _) => Layout::MiniBlock(Chunks::read(cursor, stored, info.len)?),
            (CONSTANT, _) => Layout::Constant(Chunks::read_constant(cursor)?, cursor.rest().into()),
            (FULL_ZIP_FIXED, Some(slots)) if width > 0 && !matches!(codec, Codec::Ranked(_)) => {
                let stride = Stride::read(cursor, &codec, slots, width)?;
                if stride.sealed_len() * stored as u64 != info.len {
                    return Err(malformed("full-zip page: its rows do not fill it"));
                }
                Layout::Fixed(stride)
            }
            (FULL_ZIP_INDEXED, _) => Layout::Indexed(RowIndex::new(stored, info.len)?),
            _ => return Err(malformed("page: its layout does not suit its type")),
        };
        let is_flat = codec.has_integers() && leaf_type.layers.iter().all(|shape| *shape == Shape::Single);
        let format = UnitFormat { nullable, compression, codec, most_items: info.weight as usize, is_flat };
        Ok(Page { info, values, format, layout, present, stored })
    }

    /// The memory that the page keeps alive beyond its own size.
    pub fn memory(&self) -> usize {
        let layout = match &self.layout {
            Layout::MiniBlock(chunks) => chunks.memory(),
            Layout::Constant(_, unit) => unit.len(),
            Layout::Fixed(_) | Layout::Indexed(_) => 0,
        };
        layout + self.format.codec.memory() + self.present.as_ref().map_or(0, Present::memory)
    }

    #[inline]
    fn in_file(&self, bytes: Range<u64>) -> Range<u64> {
        self.info.offset + bytes.start..self.info.offset + bytes.end
    }

    /// Plans the visits for some of the page's `rows`, one at least.
    #[inline]
    pub fn plan_run(&self, rows: Range<usize>, visits: &mut Vec<Visit>) {
        let Some(present) = &self.present else { return self.plan_stored(rows, visits) };
        present.split(rows, |nulls, stored| {
            visits.extend((nulls > 0).then(|| Visit::nulls(nulls)));
            self.plan_stored(stored, visits);
        });
    }

    #[inline]
    fn plan_stored(&self, mut rows: Range<usize>, visits: &mut Vec<Visit>) {
        while !rows.is_empty() {
            let (unit, held, bytes) = match &self.layout {
                Layout::MiniBlock(chunks) | Layout::Constant(chunks, _) => {
                    let chunk = chunks.find(rows.start, self.stored);
                    (chunk.number, chunk.rows, chunk.bytes)
                }
                Layout::Fixed(stride) => {
                    let len = stride.sealed_len();
                    (rows.start, rows.clone(), rows.start as u64 * len..rows.end as u64 * len)
                }
                Layout::Indexed(index) => {
                    (rows.start, rows.start..rows.start + 1, index.group_of(rows.start).1)
                }
            };
            let end = rows.end.min(held.end);
            let wanted = Wanted::Run(rows.start - held.start..end - held.start);
            visits.push(Visit {
                bytes: self.in_file(bytes),
                unit: unit as u32,
                unit_rows: held.len() as u32,
                is_flat: self.format.is_flat,
                wanted,
            });
            rows.start = end;
        }
    }

    /// Plans the visits for `rows`, in any order, which are counted so that the page's first is `first`.
    #[inline]
    pub fn plan_picks<'a>(&self, mut rows: &'a [u64], first: u64, visits: &mut Vec<Visit<'a>>) {
        let (Layout::MiniBlock(chunks) | Layout::Constant(chunks, _), None) = (&self.layout, &self.present)
        else {
            for run in rows.chunk_by(|before, row| before + 1 == *row) {
                let start = (run[0] - first) as usize;
                self.plan_run(start..start + run.len(), visits);
            }
            return;
        };
        while let Some(row) = rows.first() {
            let chunk = chunks.find((row - first) as usize, self.stored);
            let first = first + chunk.rows.start as u64;
            let unit_rows = chunk.rows.len() as u32;
            let inside = rows.iter().take_while(|row| row.wrapping_sub(first) < unit_rows.into()).count();
            let (picks, rest) = rows.split_at(inside);
            let wanted = Wanted::Picks { rows: picks, first };
            visits.push(Visit {
                bytes: self.in_file(chunk.bytes),
                unit: chunk.number as u32,
                unit_rows,
                is_flat: self.format.is_flat,
                wanted,
            });
            rows = rest;
        }
    }

    /// Whether planned visits name the repetition index, and so need [`Page::resolve`].
    #[inline]
    pub fn is_indexed(&self) -> bool {
        matches!(self.layout, Layout::Indexed(_))
    }

    /// Whether a visit names a run of bare rows, which have no nulls, and not one unit.
    pub fn is_strided(&self) -> bool {
        matches!(self.layout, Layout::Fixed(_))
    }

    /// Points visits that named the repetition index at their rows.
    pub fn resolve(&self, visits: &mut [Visit], fetched: &Fetched) -> Result<()> {
        let Layout::Indexed(index) = &self.layout else { return Ok(()) };
        let mut group = (0, &[][..]);
        for visit in visits.iter_mut().filter(|visit| !visit.bytes.is_empty()) {
            let (number, _) = index.group_of(visit.unit as usize);
            if group.0 != number {
                group = (number, fetched.unit(visit.bytes.clone(), place(self.info.serial, number))?);
            }
            visit.bytes = self.in_file(index.find(visit.unit as usize, group.1)?);
        }
        Ok(())
    }

    /// The checked contents of the unit that a visit names, and the rows that it holds.
    #[inline(always)]
    pub fn unit<'a>(&'a self, visit: &Visit, fetched: &'a Fetched) -> Result<(&'a [u8], usize)> {
        match &self.layout {
            Layout::Constant(chunks, unit) => Ok((unit, chunks.most_rows().min(self.stored))),
            _ => {
                let unit = fetched.unit(visit.bytes.clone(), place(self.info.serial, visit.unit))?;
                Ok((unit, visit.unit_rows as usize))
            }
        }
    }

    /// Adds the rows of the first `count` of `visits` to `sink`. The later ones are only prefetched.
    /// `repeats` is the most times that any row is wanted. Returns their weight, which is about their bytes.
    pub fn decode(
        &self,
        visits: &[Visit],
        count: usize,
        repeats: usize,
        fetched: &mut Fetched,
        sink: &mut LeafSink,
        workspace: &mut Workspace,
    ) -> Result<u64> {
        let allowed = self.info.weight.saturating_mul(repeats as u64);
        sink.allowance = Allowance(allowed);
        workspace.scratch.picked.clear();
        // Picking values is mostly shifts and masks, which the newer instruction sets do in fewer steps.
        vectorized(
            #[inline(always)]
            || {
                for (number, visit) in visits[..count].iter().enumerate() {
                    if let Some(later) = visits.get(number + LOOK_AHEAD) {
                        later.prefetch(fetched);
                    }
                    fetched.recycle();
                    match (&visit.wanted, &self.layout) {
                        (Wanted::Nulls(rows), _) => sink.push_nulls(*rows)?,
                        (_, Layout::Fixed(stride)) => {
                            self.decode_strided(stride, visit, fetched, sink, workspace)?
                        }
                        (wanted, _) => {
                            let (unit, rows) = self.unit(visit, fetched)?;
                            self.format.decode(unit, rows, wanted, sink, workspace)?;
                        }
                    }
                }
                self.format.flush(sink, &mut workspace.scratch)
            },
        )?;
        Ok(allowed - sink.allowance.0)
    }

    #[inline(never)]
    fn decode_strided(
        &self,
        stride: &Stride,
        visit: &Visit,
        fetched: &mut Fetched,
        sink: &mut LeafSink,
        workspace: &mut Workspace,
    ) -> Result<()> {
        sink.push_regular(visit.rows(), false)?;
        let len = stride.sealed_len();
        let group = stride.group();
        let mut start = visit.bytes.start;
        let mut row = visit.unit;
        let end = visit.unit + visit.unit_rows;
        while row < end {
            let rows = if row.is_multiple_of(group) && row + group <= end { group } else { 1 };
            let bytes = start..start + u64::from(rows) * len;
            start = bytes.end;
            row += rows;
            fetched.recycle();
            let units = fetched.units(bytes, len as usize, place(self.info.serial, row - rows))?;
            stride.decode(units, &self.format.codec, sink, &mut workspace.scratch)?;
        }
        Ok(())
    }

    /// How its rows are arranged, for a description.
    pub fn arrangement(&self) -> PageLayout {
        match self.layout {
            _ if self.present.is_some() => PageLayout::Sparse,
            Layout::MiniBlock(_) => PageLayout::MiniBlock,
            Layout::Constant(..) => PageLayout::Constant,
            Layout::Fixed(_) | Layout::Indexed(_) => PageLayout::FullZip,
        }
    }
}
