//! The rows of a segment's entries in key order, in pages of a fixed count.

use std::ops::Range;

use super::damaged;
use super::numbers::{Numbers, write_numbers};
use crate::base::{Control, Result};
use crate::io::{Block, BlockFile, BlockWriter};

const PAGE_ROWS: u64 = 1024;
/// Bounds the memory of a long read.
const PAGES_PER_FETCH: usize = 1024;

/// Where a list is.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct RowList {
    /// The offset of each page, then the length of each.
    #[prost(message, required, tag = "1")]
    directory: Block,
    #[prost(uint64, tag = "2")]
    pub(super) len: u64,
}

#[derive(Default)]
pub(super) struct RowListWriter {
    page: Vec<u64>,
    offsets: Vec<u64>,
    lengths: Vec<u64>,
    len: u64,
}

impl RowListWriter {
    #[inline]
    pub(super) fn push(&mut self, mut rows: &[u64], file: &mut BlockWriter) -> Result<()> {
        while let Some(filling) = rows.split_off(..PAGE_ROWS as usize - self.page.len()) {
            self.page.extend_from_slice(filling);
            self.flush(file)?;
        }
        self.page.extend_from_slice(rows);
        Ok(())
    }

    fn flush(&mut self, file: &mut BlockWriter) -> Result<()> {
        let mut bytes = Vec::new();
        // At least a byte a row, so that a file's size bounds the work that it can ask for.
        write_numbers(&self.page, 1, &mut bytes);
        let block = file.block(&bytes)?;
        self.offsets.push(block.offset);
        self.lengths.push(block.len);
        self.len += self.page.drain(..).len() as u64;
        Ok(())
    }

    pub(super) fn finish(mut self, file: &mut BlockWriter) -> Result<RowList> {
        if !self.page.is_empty() {
            self.flush(file)?;
        }
        let mut bytes = Vec::new();
        write_numbers(&self.offsets, 0, &mut bytes);
        write_numbers(&self.lengths, 0, &mut bytes);
        Ok(RowList { directory: file.block(&bytes)?, len: self.len })
    }
}

impl RowList {
    /// Calls `visit` with the rows at `places` in the list, all of which are below `span`.
    #[inline]
    pub(super) fn for_each(
        &self,
        places: &[Range<u64>],
        span: u64,
        file: &BlockFile,
        control: &Control,
        mut visit: impl FnMut(u64),
    ) -> Result<()> {
        let mut pieces = Vec::new();
        for places in places.iter().filter(|places| !places.is_empty()) {
            if places.end > self.len {
                return Err(damaged());
            }
            pieces.extend((places.start / PAGE_ROWS..places.end.div_ceil(PAGE_ROWS)).map(|page| {
                let first = page * PAGE_ROWS;
                (
                    page as usize,
                    places.start.saturating_sub(first) as usize..PAGE_ROWS.min(places.end - first) as usize,
                )
            }));
        }
        if pieces.is_empty() {
            return Ok(());
        }
        let directory = file.block(self.directory, control)?;
        let directory = &mut &directory[..];
        let offsets = Numbers::read(directory)?;
        let lengths = Numbers::read(directory)?;
        if (offsets.len().min(lengths.len()) as u64) < self.len.div_ceil(PAGE_ROWS) {
            return Err(damaged());
        }
        let by_page: Vec<_> = pieces.chunk_by(|a, b| a.0 == b.0).collect();
        for batch in by_page.chunks(PAGES_PER_FETCH) {
            control.check()?;
            let block = |page| Block { offset: offsets.get(page), len: lengths.get(page) };
            let blocks: Vec<_> = batch.iter().map(|pieces| block(pieces[0].0)).collect();
            let mut batch = batch.iter().copied();
            file.for_each_block(&blocks, control, &mut |mut bytes| {
                let rows = Numbers::read(&mut bytes)?;
                for (_, within) in batch.next().unwrap_or_default() {
                    if within.end > rows.len() {
                        return Err(damaged());
                    }
                    for row in within.clone().map(|at| rows.get(at)) {
                        if row >= span {
                            return Err(damaged());
                        }
                        visit(row);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
