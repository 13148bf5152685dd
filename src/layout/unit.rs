//! A unit: whole rows, stored as each layer's nulls and list lengths and then their values.

use std::cell::Cell;
use std::ops::Range;

use super::leaf_sink::{FanoutSink, LeafSink};
use super::nesting::{Fanout, Leaf};
use super::visit::Wanted;
use super::weight::LIST_WEIGHT;
use crate::base::{FileId, Result, seal};
use crate::encoding::BLOCK;
use crate::encoding::block::ValueBlock;
use crate::encoding::codec::Codec;
use crate::encoding::compression::{Compression, Compressor, Decompressor};
use crate::encoding::cursor::{Cursor, malformed};
use crate::encoding::encoded::Encoded;
use crate::encoding::packer::Packer;
use crate::encoding::positions::Positions;
use crate::encoding::scratch::Scratch;
use crate::encoding::stream::{hull, read_bounds, write_unset};

/// The place of unit `number` of the page with this `serial`, which no offset in a file equals.
#[inline]
pub(super) fn place(serial: u32, number: u32) -> u64 {
    1 << 63 | u64::from(serial) << 32 | u64::from(number)
}

/// Writes the units of one page.
pub(super) struct UnitWriter<'a> {
    pub leaf: &'a Leaf,
    pub values: &'a Encoded<'a>,
    /// A bit for each layer, set if it has nulls.
    pub nullable: u128,
    /// Shorter units are padded with zeros.
    pub shortest: usize,
    pub file: FileId,
    pub serial: u32,
    pub packer: Packer,
    pub compressor: Compressor,
    /// The page's bytes so far.
    pub data: Vec<u8>,
}

impl UnitWriter<'_> {
    /// Appends `rows` as a unit, as yet unsealed.
    pub fn write(&mut self, rows: Range<usize>) -> Result<()> {
        let start = self.data.len();
        let mut items = rows;
        for (depth, layer) in self.leaf.layers.iter().enumerate() {
            if self.nullable >> depth & 1 == 1 {
                write_unset(
                    layer.validity.as_ref().map(|valid| valid.inner()),
                    items.clone(),
                    &mut self.data,
                );
            }
            if let Fanout::List(offsets) = &layer.fanout {
                self.packer.write_offsets(offsets, items.clone(), &mut self.data);
            }
            items = layer.children(items);
        }
        self.values.form.write(items, &mut self.packer, &mut self.data);
        if self.values.compression != Compression::None {
            self.compressor.compress_tail(self.values.compression, &mut self.data, start)?;
        }
        self.data.resize(self.data.len().max(start + self.shortest), 0);
        Ok(())
    }

    /// Seals the bytes from `start` on as unit `number`.
    #[inline]
    pub fn seal(&mut self, number: usize, start: usize) {
        seal(self.file, place(self.serial, number as u32), &mut self.data, start);
    }
}

/// The working memory of a read.
#[derive(Default)]
pub(crate) struct Workspace {
    pub(super) decompressor: Decompressor,
    pub(super) spans: Vec<Range<usize>>,
    pub scratch: Scratch,
}

impl Workspace {
    /// Lends this thread's workspace, which is kept unless a huge row has swollen it.
    pub fn with<R>(work: impl FnOnce(&mut Workspace) -> R) -> R {
        const MOST_KEPT: usize = 4 << 20;
        thread_local!(static KEPT: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });
        let mut workspace = KEPT.take().unwrap_or_default();
        let result = work(&mut workspace);
        let Workspace { decompressor, spans, scratch } = &*workspace;
        let unpacked = decompressor.memory() + scratch.repeats.memory();
        if unpacked + 16 * spans.capacity() + 4 * scratch.bounds.len() <= MOST_KEPT {
            KEPT.set(Some(workspace));
        }
        result
    }
}

/// What the units of one page have in common.
pub(crate) struct UnitFormat {
    /// A bit for each layer, set if it has nulls.
    pub nullable: u128,
    pub compression: Compression,
    pub codec: Codec,
    /// No layer of a unit has more items than this.
    pub most_items: usize,
    /// Whether a row is one integer, so that a unit is some sets of nulls and one block.
    pub is_flat: bool,
}

impl UnitFormat {
    /// Adds the `wanted` rows of a unit of `rows` to `sink`, but for the integers that it leaves
    /// in `scratch.picked`. [`UnitFormat::flush`] adds those.
    #[inline(always)]
    pub(super) fn decode(
        &self,
        unit: &[u8],
        rows: usize,
        wanted: &Wanted,
        sink: &mut LeafSink,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let Workspace { decompressor, spans, scratch } = workspace;
        let unit = self.decompressed(unit, decompressor)?;
        match *wanted {
            Wanted::Picks { rows: picks, first } if self.is_flat => {
                self.pick(unit, rows, picks, first, sink, scratch)
            }
            _ => self.decode_wanted(unit, rows, wanted, sink, spans, scratch),
        }
    }

    #[inline(always)]
    pub(super) fn decompressed<'a>(
        &self,
        unit: &'a [u8],
        decompressor: &'a mut Decompressor,
    ) -> Result<&'a [u8]> {
        decompressor.read(self.compression, unit, self.most_items.saturating_mul(2) + (64 << 10))
    }

    /// Finishes the integers that picks have gathered, many at a time.
    #[inline]
    pub(super) fn flush(&self, sink: &mut LeafSink, scratch: &mut Scratch) -> Result<()> {
        if scratch.picked.is_empty() {
            return Ok(());
        }
        sink.allowance.spend(scratch.picked.len() * sink.slot_weight)?;
        self.codec.emit(&scratch.picked, &mut sink.values, &mut sink.allowance)?;
        scratch.picked.clear();
        Ok(())
    }

    #[inline(always)]
    fn pick(
        &self,
        unit: &[u8],
        rows: usize,
        picks: &[u64],
        first: u64,
        sink: &mut LeafSink,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let mut cursor = Cursor::new(unit);
        let indices = picks.iter().map(|row| (row - first) as usize);
        for (depth, layer) in sink.layers.iter_mut().enumerate() {
            if self.nullable >> depth & 1 == 0 {
                layer.nulls.skip(picks.len());
            } else {
                layer.nulls.pick(&Positions::read(&mut cursor, rows)?.0, indices.clone());
            }
        }
        let block = ValueBlock::read(&mut cursor, rows)?;
        match block.only_packed() {
            _ if !block.is_few(picks.len()) => {
                let all = scratch.block.get(rows);
                block.decode(all, &mut scratch.unpacking);
                scratch.picked.extend(indices.map(|index| all[index]));
            }
            // The commonest block gets a loop of its own, which tests for no stage.
            Some(packed) => {
                for index in indices {
                    scratch.picked.push(packed.get(index));
                }
            }
            None => {
                for index in indices {
                    scratch.picked.push(block.get(index));
                }
            }
        }
        if scratch.picked.len() >= BLOCK { self.flush(sink, scratch) } else { Ok(()) }
    }

    #[inline(never)]
    fn decode_wanted(
        &self,
        unit: &[u8],
        rows: usize,
        wanted: &Wanted,
        sink: &mut LeafSink,
        spans: &mut Vec<Range<usize>>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        self.flush(sink, scratch)?;
        spans.clear();
        match *wanted {
            Wanted::Nulls(count) => return sink.push_nulls(count),
            Wanted::Run(ref run) => {
                // Memory then works while the unit is unpacked, which happens within the cache.
                sink.values.prefetch_room(run.len());
                spans.push(run.clone());
            }
            Wanted::Picks { rows: picks, first } => {
                for row in picks.iter().map(|row| (row - first) as usize) {
                    match spans.last_mut() {
                        Some(last) if last.end == row => last.end += 1,
                        Some(last) if last.end > row => {
                            self.decode_spans(unit, rows, spans, sink, scratch)?;
                            spans.clear();
                            spans.push(row..row + 1);
                        }
                        _ => spans.push(row..row + 1),
                    }
                }
            }
        }
        self.decode_spans(unit, rows, spans, sink, scratch)
    }

    /// Walks down the layers, turning `spans` of rows into spans of each one's items.
    fn decode_spans(
        &self,
        unit: &[u8],
        rows: usize,
        spans: &mut [Range<usize>],
        sink: &mut LeafSink,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let cursor = &mut Cursor::new(unit);
        let mut items = rows;
        let mut wanted: usize = spans.iter().map(|span| span.len()).sum();
        for (depth, layer) in sink.layers.iter_mut().enumerate() {
            sink.allowance.spend(wanted)?;
            match self.nullable >> depth & 1 {
                0 => layer.nulls.skip(wanted),
                _ => layer.nulls.read(cursor, items, spans)?,
            }
            match &mut layer.fanout {
                FanoutSink::Single => continue,
                FanoutSink::Fixed(size) => {
                    items = self.checked(items.saturating_mul(*size))?;
                    spans.iter_mut().for_each(|span| *span = span.start * *size..span.end * *size);
                }
                FanoutSink::List(ends) => {
                    sink.allowance.spend(wanted * LIST_WEIGHT)?;
                    items = self.checked(read_bounds(cursor, items, hull(spans), scratch)?)?;
                    for span in spans.iter_mut() {
                        let bounds = &scratch.bounds[span.start..=span.end];
                        ends.extend(bounds);
                        *span = bounds[0] as usize..bounds[span.len()] as usize;
                    }
                }
            }
            wanted = spans.iter().map(|span| span.len()).sum();
        }
        sink.allowance.spend(wanted.saturating_mul(sink.slot_weight))?;
        self.codec.decode(cursor, items, spans, &mut sink.values, &mut sink.allowance, scratch)
    }

    fn checked(&self, items: usize) -> Result<usize> {
        if items <= self.most_items { Ok(items) } else { Err(malformed("unit: it holds more than its page")) }
    }
}
