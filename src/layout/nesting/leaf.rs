//! A leaf: the rows of one path through a column, as flat buffers.

use std::ops::Range;

use arrow_buffer::NullBuffer;

use super::{Offsets, Values};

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

impl Leaf {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layers[0].len
    }

    /// The number of value slots.
    pub fn slots(&self) -> usize {
        self.layers[self.layers.len() - 1].len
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
        present(&self.layers)
    }

    /// Whether the layers and values fit each other, so that they can be indexed without a panic.
    pub(super) fn is_sound(&self) -> bool {
        let mut items = self.layers.first().map(|layer| layer.len);
        for layer in &self.layers {
            let len = layer.len;
            if items != Some(len) || layer.validity.as_ref().is_some_and(|validity| validity.len() != len) {
                return false;
            }
            items = match &layer.fanout {
                Fanout::Single => Some(len),
                Fanout::Fixed(size) => len.checked_mul(*size),
                Fanout::List(offsets) => {
                    (offsets.is_sound(usize::MAX) && offsets.items() == len).then(|| offsets.span().len())
                }
            };
        }
        items.is_some_and(|slots| match &self.values {
            Values::Null => true,
            Values::Bits(bits) => bits.len() == slots,
            Values::Fixed { width, data } => slots.checked_mul(*width) == Some(data.len()),
            Values::Bytes { offsets, data } => offsets.is_sound(data.len()) && offsets.items() == slots,
        })
    }
}

/// The children of the last of `layers` that lie under no null; `None` when all do.
pub(super) fn present(layers: &[Layer]) -> Option<NullBuffer> {
    layers.iter().fold(None, |above, layer| {
        let valid = NullBuffer::union(above.as_ref(), layer.validity.as_ref())?;
        match layer.fanout {
            Fanout::Single => Some(valid),
            Fanout::Fixed(size) => Some(valid.expand(size)),
            Fanout::List(_) => None,
        }
    })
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
