//! The two records of a node: its code, and its vector and edges. Both are whole lines.

use super::super::codec::VectorCodec;
use crate::kernel::vector::VectorLine;
use crate::kernel::vector::byte_dots::Scale;
use crate::kernel::vector::scattered;

pub(super) const LINE: usize = size_of::<VectorLine>();
/// Codes share a checksum, so that a copy can remember that they have passed it.
pub(super) const CODES_PER_UNIT: usize = 4;
/// A code is followed by its factors, its group and room for a checksum.
const AFTER_CODE: usize = 12;
/// A vector is followed by these lines: four words that describe it, its edges and a checksum.
const EDGE_LINES: usize = 3;
pub(super) const MOST_EDGES: usize = EDGE_LINES * LINE / 4 - 5;
/// Ends a list of edges that is not full.
pub(super) const NO_EDGE: u32 = u32::MAX;

/// The sizes of the records, which follow from the width of the points.
pub(super) struct NodeLayout {
    pub codec: VectorCodec,
    pub code_lines: usize,
    pub vector_lines: usize,
}

impl NodeLayout {
    /// A walk's time goes to fetching lines, so a code is the finest that fits in one, or else of about a bit a value.
    pub fn of(width: usize) -> Self {
        let code_lines = ((width / 8 + AFTER_CODE + LINE / 2) / LINE).max(1);
        let room = code_lines * LINE - AFTER_CODE;
        let len = [width / 2, width / 4, width / 8].into_iter().find(|&len| len <= room).unwrap_or(room);
        let codec = VectorCodec::rabitq(width, len).expect("a width is a multiple of 32");
        Self { codec, code_lines, vector_lines: width.div_ceil(LINE) }
    }

    pub fn node_lines(&self) -> usize {
        self.vector_lines + EDGE_LINES
    }
}

/// The words of a code's record that follow the code, but for the checksum.
pub(super) fn end_code(record: &mut [VectorLine], factors: u32, group: u32) {
    let bytes = record.as_flattened_mut();
    let from = bytes.len() - AFTER_CODE;
    bytes[from..][..8].copy_from_slice([factors, group].map(u32::to_le_bytes).as_flattened());
}

/// What describes a node's vector.
#[derive(Clone, Copy)]
pub(super) struct NodeHead {
    /// The vector is its bytes times this.
    pub step: f32,
    pub square: f32,
    /// What is added to a squared distance: the graph's greatest lift, less the row's.
    pub offset: f32,
    pub slot: u32,
}

/// The record with a node's vector and edges.
#[derive(Clone, Copy)]
pub(super) struct GraphNode<'a>(pub &'a [VectorLine]);

impl<'a> GraphNode<'a> {
    pub fn vector(self) -> &'a [VectorLine] {
        &self.0[..self.0.len() - EDGE_LINES]
    }

    #[inline(always)]
    fn words(self) -> &'a [[u8; 4]] {
        self.0[self.0.len() - EDGE_LINES..].as_flattened().as_chunks().0
    }

    #[inline(always)]
    pub fn head(self) -> NodeHead {
        let words = self.words();
        let float = |at: usize| f32::from_le_bytes(words[at]);
        NodeHead { step: float(0), square: float(1), offset: float(2), slot: u32::from_le_bytes(words[3]) }
    }

    /// The nearest first, in a graph of so many `nodes`.
    #[inline(always)]
    pub fn edges(self, nodes: u32) -> impl Iterator<Item = u32> + use<'a> {
        self.words()[4..][..MOST_EDGES]
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .take_while(move |&to| to < nodes)
    }

    /// Its vector, to measure others from.
    pub fn point(self) -> BytePoint<'a> {
        BytePoint::new(self.vector(), self.head().step)
    }
}

fn words_mut(record: &mut [VectorLine]) -> &mut [[u8; 4]] {
    let from = record.len() - EDGE_LINES;
    record[from..].as_flattened_mut().as_chunks_mut().0
}

pub(super) fn set_head(record: &mut [VectorLine], NodeHead { step, square, offset, slot }: NodeHead) {
    let words = [step.to_bits(), square.to_bits(), offset.to_bits(), slot];
    words_mut(record)[..4].copy_from_slice(&words.map(u32::to_le_bytes));
}

pub(super) fn set_edges(record: &mut [VectorLine], edges: &[u32; MOST_EDGES]) {
    words_mut(record)[4..][..MOST_EDGES].copy_from_slice(&edges.map(u32::to_le_bytes));
}

/// A query or a node, rounded to bytes.
#[derive(Clone, Copy)]
pub(super) struct BytePoint<'a> {
    pub lines: &'a [VectorLine],
    pub scale: Scale,
}

impl<'a> BytePoint<'a> {
    pub fn new(lines: &'a [VectorLine], step: f32) -> Self {
        Self { lines, scale: Scale::measured(bytemuck::cast_slice(lines.as_flattened()), step) }
    }

    pub fn bytes(&self) -> &'a [i8] {
        bytemuck::cast_slice(self.lines.as_flattened())
    }

    /// Its squared distance from each of some nodes' `records`. `dots` is spare.
    #[inline]
    pub fn distances<'r>(
        self,
        records: &'r [&'r [VectorLine]],
        dots: &'r mut Vec<i32>,
    ) -> impl Iterator<Item = f32> + use<'r> {
        let Scale { step, square, .. } = self.scale;
        dots.clear();
        scattered::dots(self.lines, self.scale, records, dots);
        records.iter().zip(&*dots).map(move |(&record, &dot)| {
            let head = GraphNode(record).head();
            head.square + square - 2.0 * step * head.step * dot as f32
        })
    }
}
