//! The sparse layout: the page's header says which rows are not null, and only those are stored.

use std::ops::Range;

use arrow_buffer::bit_iterator::BitSliceIterator;

use crate::base::Result;
use crate::encoding::BLOCK;
use crate::encoding::cursor::Cursor;
use crate::encoding::positions::Positions;
use crate::kernel::packing::count_ones;

/// The rows of a page that are stored.
pub(super) struct Present {
    /// A bit for each row, a block at a time.
    flags: Vec<[u8; BLOCK / 8]>,
    /// The stored rows before each block, and then in all.
    ranks: Vec<u32>,
}

impl Present {
    pub fn read(cursor: &mut Cursor, rows: usize) -> Result<Self> {
        let mut present = Present { flags: Vec::new(), ranks: vec![0] };
        for first in (0..rows).step_by(BLOCK) {
            let len = BLOCK.min(rows - first);
            let mut room = [0; BLOCK / 8];
            let mut flags = [0; BLOCK / 8];
            let bitmap = Positions::read(cursor, len)?.0.bitmap(&mut room);
            flags[..bitmap.len()].copy_from_slice(bitmap);
            present.ranks.push((present.stored() + count_ones(&flags, len)) as u32);
            present.flags.push(flags);
        }
        Ok(present)
    }

    /// The number of rows that are stored.
    pub fn stored(&self) -> usize {
        self.ranks[self.ranks.len() - 1] as usize
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.flags[..]) + size_of_val(&self.ranks[..])
    }

    /// Splits `rows` into runs of nulls, each followed by a run of stored rows. Either may be empty.
    pub fn split(&self, rows: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let block = rows.start / BLOCK;
        let mut stored = self.ranks[block] as usize + count_ones(&self.flags[block], rows.start % BLOCK);
        let mut done = 0;
        for (start, end) in BitSliceIterator::new(self.flags.as_flattened(), rows.start, rows.len()) {
            visit(start - done, stored..stored + end - start);
            stored = stored + end - start;
            done = end;
        }
        visit(rows.len() - done, stored..stored);
    }
}
