//! A leaf under construction, which pages are decoded into.

use arrow_buffer::NullBuffer;

use super::nesting::{Fanout, Layer, Leaf, LeafType, Shape};
use super::weight::{LIST_WEIGHT, slot_weight, string_bytes};
use crate::base::Result;
use crate::encoding::sink::{Allowance, Ends, ValueSink};
use crate::encoding::stream::StreamMarks;
use crate::runtime::Context;

pub(crate) struct LeafSink {
    pub(super) layers: Vec<LayerSink>,
    pub(super) values: ValueSink,
    pub(super) slot_weight: usize,
    pub(super) allowance: Allowance,
}

pub(super) struct LayerSink {
    pub nulls: StreamMarks,
    pub fanout: FanoutSink,
}

pub(super) enum FanoutSink {
    Single,
    Fixed(usize),
    List(Ends),
}

/// The size of a leaf, known or guessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub rows: usize,
    pub slots: usize,
    /// The bytes of its strings.
    pub bytes: usize,
}

impl Extent {
    pub fn of(leaf: &Leaf) -> Self {
        Extent { rows: leaf.rows(), slots: leaf.slots(), bytes: string_bytes(&leaf.values, 0..leaf.slots()) }
    }

    pub fn plus(self, other: Self) -> Self {
        Extent {
            rows: self.rows + other.rows,
            slots: self.slots + other.slots,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl LeafSink {
    /// Has room for `expected`, and grows past it if need be.
    pub fn new(context: &Context, leaf_type: &LeafType, expected: Extent) -> Self {
        let layer = |shape: &Shape| LayerSink {
            nulls: StreamMarks::default(),
            fanout: match *shape {
                Shape::Single => FanoutSink::Single,
                Shape::Fixed(size) => FanoutSink::Fixed(size),
                Shape::List => FanoutSink::List(Ends::new(context, leaf_type.wide, expected.rows)),
            },
        };
        LeafSink {
            layers: leaf_type.layers.iter().map(layer).collect(),
            values: ValueSink::new(context, leaf_type.values, leaf_type.wide, expected.slots, expected.bytes),
            slot_weight: slot_weight(leaf_type.values.width()),
            allowance: Allowance::default(),
        }
    }

    /// A sink for the codes of `rows` of a flat leaf, whose pages all have a dictionary.
    pub fn of_codes(context: &Context, leaf_type: &LeafType, rows: usize) -> Self {
        LeafSink {
            values: ValueSink::of_codes(context, rows),
            ..Self::new(context, leaf_type, Extent::default())
        }
    }

    /// In a sink of codes, moves on to a page whose entries follow the `entries` of the last.
    pub fn pass_entries(&mut self, entries: usize) {
        if let ValueSink::Codes { first, .. } = &mut self.values {
            *first += entries as i32;
        }
    }

    /// A copy of `pieces`, one after another.
    pub fn join(context: &Context, leaf_type: &LeafType, pieces: &[Leaf]) -> Leaf {
        let extent = pieces.iter().map(Extent::of).fold(Extent::default(), Extent::plus);
        let mut sink = LeafSink::new(context, leaf_type, extent);
        for piece in pieces {
            for (sink, layer) in sink.layers.iter_mut().zip(&piece.layers) {
                match &layer.validity {
                    Some(validity) => {
                        let nulls = !validity.inner();
                        sink.nulls.copy(nulls.values(), nulls.offset()..nulls.offset() + layer.len);
                    }
                    None => sink.nulls.skip(layer.len),
                }
                if let (FanoutSink::List(ends), Fanout::List(offsets)) = (&mut sink.fanout, &layer.fanout) {
                    ends.append(offsets);
                }
            }
            sink.values.append(&piece.values);
        }
        sink.finish()
    }

    /// Adds the layers of `rows` that hold no list items, and returns their slots. The rows are null if `null`.
    #[inline]
    pub(super) fn push_regular(&mut self, rows: usize, null: bool) -> Result<usize> {
        let mut items = rows;
        for (depth, layer) in self.layers.iter_mut().enumerate() {
            self.allowance.spend(items)?;
            if null && depth == 0 {
                layer.nulls.mark(items)
            } else {
                layer.nulls.skip(items)
            }
            match &mut layer.fanout {
                FanoutSink::Single => {}
                FanoutSink::Fixed(size) => items = items.saturating_mul(*size),
                FanoutSink::List(ends) => {
                    self.allowance.spend(items * LIST_WEIGHT)?;
                    ends.extend_evenly(std::mem::take(&mut items), 0);
                }
            }
        }
        self.allowance.spend(items.saturating_mul(self.slot_weight))?;
        Ok(items)
    }

    pub(super) fn push_nulls(&mut self, rows: usize) -> Result<()> {
        let slots = self.push_regular(rows, true)?;
        self.values.push_blanks(slots);
        Ok(())
    }

    pub fn finish(self) -> Leaf {
        let layer = |layer: LayerSink| Layer {
            len: layer.nulls.len(),
            validity: layer.nulls.into_unmarked().map(NullBuffer::new),
            fanout: match layer.fanout {
                FanoutSink::Single => Fanout::Single,
                FanoutSink::Fixed(size) => Fanout::Fixed(size),
                FanoutSink::List(ends) => Fanout::List(ends.finish()),
            },
        };
        Leaf { layers: self.layers.into_iter().map(layer).collect(), values: self.values.finish() }
    }
}
