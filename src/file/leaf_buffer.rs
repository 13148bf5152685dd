//! Gathers the rows of one leaf until they fill a page. Each leaf is cut into pages on its own.

use crate::base::{Error, Result};
use crate::layout::leaf_sink::LeafSink;
use crate::layout::nesting::{Leaf, LeafType, Values};
use crate::layout::weight::{string_bytes, weight};
use crate::layout::zone::ZONE_ROWS;
use crate::runtime::Context;

/// The most items of one layer, and the most bytes of values, that one row has in one leaf.
const LARGEST_ROW: usize = 1 << 31;
/// About the memory that a piece takes besides its rows.
pub(super) const PIECE_WEIGHT: usize = 256;

/// Rows that are to become one page.
#[derive(Default)]
pub(super) struct PageRows {
    pub pieces: Vec<Leaf>,
    /// The row of the file that it begins at.
    pub first: u64,
    rows: usize,
    pub weight: usize,
}

#[derive(Default)]
pub(super) struct LeafBuffer {
    open: PageRows,
    /// Pages that wait to be encoded.
    pub full: Vec<PageRows>,
    /// The first pieces of the open page are copies; the rest share the caller's batches.
    copied: usize,
    /// The pieces that the open page had when it was last settled.
    settled: usize,
    /// The bytes of all the strings so far.
    pub string_bytes: usize,
}

impl LeafBuffer {
    /// Adds the rows of `leaf`, closing each page that reaches `page_weight`, and returns their weight.
    pub fn push(&mut self, leaf: Leaf, page_weight: usize) -> Result<usize> {
        let mut start = 0;
        let end = leaf.rows();
        let total = weight(&leaf, 0..end);
        self.string_bytes += string_bytes(&leaf.values, 0..leaf.slots());
        if self.open.weight + total <= page_weight {
            self.add(leaf, total);
            return Ok(total);
        }
        while start < end {
            let rows = self.rows_that_fit(&leaf, start, page_weight);
            if rows > 0 {
                let piece = leaf.slice(start..start + rows);
                check_size(&piece)?;
                self.add(piece, weight(&leaf, start..start + rows));
                start += rows;
            }
            if start < end || self.open.weight >= page_weight {
                self.close();
            }
        }
        Ok(total)
    }

    fn add(&mut self, piece: Leaf, weight: usize) {
        self.open.rows += piece.rows();
        self.open.weight += weight;
        self.open.pieces.push(piece);
    }

    /// How many rows from `start` on the open page takes. An empty page takes one at least.
    fn rows_that_fit(&self, leaf: &Leaf, start: usize, page_weight: usize) -> usize {
        let mut fits = 0;
        let mut too_many = leaf.rows() - start + 1;
        while fits + 1 < too_many {
            let rows = fits.midpoint(too_many);
            let is_light = self.open.weight + weight(leaf, start..start + rows) <= page_weight;
            *(if is_light { &mut fits } else { &mut too_many }) = rows;
        }
        // A page that ends with a zone keeps chunks and zones aligned with the batches of a scan.
        let past_zone = (self.open.first as usize + self.open.rows + fits) % ZONE_ROWS;
        let can_align =
            start + fits < leaf.rows() && past_zone <= fits && past_zone <= (self.open.rows + fits) / 4;
        (if can_align { fits - past_zone } else { fits }).max(usize::from(self.open.rows == 0))
    }

    /// About the memory that the open page holds.
    pub fn held(&self) -> usize {
        self.open.weight + self.open.pieces.len() * PIECE_WEIGHT
    }

    /// Ends the open page, if it has rows.
    pub fn close(&mut self) {
        if self.open.rows > 0 {
            let next = PageRows { first: self.open.first + self.open.rows as u64, ..PageRows::default() };
            self.full.push(std::mem::replace(&mut self.open, next));
            self.copied = 0;
            self.settled = 0;
        }
    }

    /// Copies the pieces that have waited since the last call. A piece may keep its whole batch
    /// alive, so a narrow column must not hold on to them for long.
    pub fn settle(&mut self, context: &Context, leaf_type: &LeafType) {
        let waiting = self.copied..self.settled;
        if !waiting.is_empty() {
            let copy = LeafSink::join(context, leaf_type, &self.open.pieces[waiting.clone()]);
            self.open.pieces.splice(waiting, [copy]);
            self.copied += 1;
        }
        self.settled = self.open.pieces.len();
    }
}

/// Refuses a piece past the limits, which only a single row can be.
fn check_size(piece: &Leaf) -> Result<()> {
    let bytes = match &piece.values {
        Values::Fixed { data, .. } => data.len(),
        values => string_bytes(values, 0..piece.slots()),
    };
    if bytes > LARGEST_ROW || piece.layers.iter().any(|layer| layer.len > LARGEST_ROW) {
        return Err(Error::invalid("a value is past the limit of 2 GiB or 2^31 items; store it as a blob"));
    }
    Ok(())
}
