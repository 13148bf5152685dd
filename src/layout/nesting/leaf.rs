//! A leaf: the rows of one path through a column, as flat buffers.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};

/// The rows of one path from a column's root to its values.
///
/// The first layer has an item for each row, and each later one has the items that the layer
/// before it fans out to. The last layer is always [`Fanout::Single`] and has an item for each
/// value, so a flat column is one layer and its values.
///
/// Shredding leaves nothing hidden under a null: a null list or string is empty, and the items
/// under a null struct or fixed-size list are valid and empty. Only the slots of
/// [`Values::Bits`] and [`Values::Fixed`] that [`Leaf::present`] leaves out may hold anything.
#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    pub layers: Vec<Layer>,
    pub values: Values,
}

/// One level of nesting.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    /// The number of items.
    pub len: usize,
    /// `None` when every item is valid.
    pub validity: Option<NullBuffer>,
    pub fanout: Fanout,
}

/// How many items of the next layer each item of a layer has.
#[derive(Clone, Debug)]
pub(crate) enum Fanout {
    /// One: a struct, or the values themselves.
    Single,
    /// The same number for all, null items included: a fixed-size list.
    Fixed(usize),
    /// Any number. The next layer begins at the first offset, which need not be zero.
    List(Offsets),
}

/// One slot for each item of a leaf's last layer.
#[derive(Clone, Debug)]
pub(crate) enum Values {
    /// Nothing to store: the null type, an empty struct or a binary of no width.
    Null,
    Bits(BooleanBuffer),
    /// Exactly `width` bytes a slot, little-endian. Aligned when shredded; need not be to assemble.
    Fixed {
        width: usize,
        data: Buffer,
    },
    /// Slot `i` is `data[offsets[i]..offsets[i + 1]]`; the first offset need not be zero.
    Bytes {
        offsets: Offsets,
        data: Buffer,
    },
}

/// Ascending bounds, one more than there are items. Either width assembles into any Arrow type;
/// the one that [`super::LeafType::wide`] names does so without a copy.
#[derive(Clone, Debug)]
pub(crate) enum Offsets {
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
}

impl Leaf {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layers[0].len
    }

    /// The number of value slots.
    pub fn slots(&self) -> usize {
        self.layers[self.layers.len() - 1].len
    }

    /// The value slots that belong to `rows`.
    pub fn slots_of(&self, rows: Range<usize>) -> Range<usize> {
        self.layers.iter().fold(rows, |items, layer| layer.children(items))
    }

    /// A run of rows, without copying.
    pub fn slice(&self, rows: Range<usize>) -> Leaf {
        let mut items = rows;
        let mut layers = Vec::with_capacity(self.layers.len());
        for layer in &self.layers {
            layers.push(layer.slice(items.clone()));
            items = layer.children(items);
        }
        Leaf { layers, values: self.values.slice(items) }
    }

    /// The slots that hold a value, being neither null nor under a null; `None` when all do.
    pub fn present(&self) -> Option<NullBuffer> {
        self.layers.iter().fold(None, |above, layer| {
            let valid = NullBuffer::union(above.as_ref(), layer.validity.as_ref())?;
            match layer.fanout {
                Fanout::Single => Some(valid),
                Fanout::Fixed(size) => Some(valid.expand(size)),
                Fanout::List(_) => None,
            }
        })
    }
}

impl Layer {
    /// The items of the next layer that belong to `items`.
    pub fn children(&self, items: Range<usize>) -> Range<usize> {
        match &self.fanout {
            Fanout::Single => items,
            Fanout::Fixed(size) => items.start * size..items.end * size,
            Fanout::List(offsets) => {
                let first = offsets.get(0);
                offsets.get(items.start) - first..offsets.get(items.end) - first
            }
        }
    }

    fn slice(&self, items: Range<usize>) -> Layer {
        let validity = self.validity.as_ref().map(|validity| validity.slice(items.start, items.len()));
        Layer {
            len: items.len(),
            validity: validity.filter(|validity| validity.null_count() > 0),
            fanout: match &self.fanout {
                Fanout::List(offsets) => Fanout::List(offsets.slice(items)),
                other => other.clone(),
            },
        }
    }
}

impl Values {
    /// A run of slots, without copying.
    pub fn slice(&self, slots: Range<usize>) -> Values {
        match self {
            Values::Null => Values::Null,
            Values::Bits(bits) => Values::Bits(bits.slice(slots.start, slots.len())),
            Values::Fixed { width, data } => Values::Fixed {
                width: *width,
                data: data.slice_with_length(slots.start * width, slots.len() * width),
            },
            Values::Bytes { offsets, data } => {
                Values::Bytes { offsets: offsets.slice(slots), data: data.clone() }
            }
        }
    }
}

impl Offsets {
    /// The number of items, which is one less than the number of bounds.
    pub fn items(&self) -> usize {
        match self {
            Offsets::Narrow(bounds) => bounds.len() - 1,
            Offsets::Wide(bounds) => bounds.len() - 1,
        }
    }

    /// Where item `i` begins, or for the number of items, where the last one ends.
    #[inline]
    pub fn get(&self, i: usize) -> usize {
        match self {
            Offsets::Narrow(bounds) => bounds[i] as usize,
            Offsets::Wide(bounds) => bounds[i] as usize,
        }
    }

    /// From the first bound to the last.
    pub fn span(&self) -> Range<usize> {
        self.get(0)..self.get(self.items())
    }

    /// The bounds of a run of items, without copying.
    pub fn slice(&self, items: Range<usize>) -> Offsets {
        match self {
            Offsets::Narrow(bounds) => Offsets::Narrow(bounds.slice(items.start, items.len() + 1)),
            Offsets::Wide(bounds) => Offsets::Wide(bounds.slice(items.start, items.len() + 1)),
        }
    }
}
