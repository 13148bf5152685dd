//! The deleted rows of a fragment, as layers that are merged in size tiers.
//!
//! A delete adds a layer of its own rows, so it writes bytes in proportion to those, amortised, however many rows
//! went before.

use roaring::RoaringBitmap;

use crate::base::{Control, Error, Result};
use crate::io::{FileRef, Store};
use crate::table::manifest::{Attachment, requests};

/// Each layer has more than this many times the rows of the next.
const TIER_RATIO: u64 = 4;

/// Some deleted rows.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct DeletionLayer {
    #[prost(uint32, tag = "1")]
    count: u32,
    #[prost(message, required, tag = "2")]
    offsets: Attachment,
}

/// All the deleted rows of a fragment.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Deletions {
    /// Disjoint, oldest first.
    layers: Vec<DeletionLayer>,
    count: u64,
}

impl Deletions {
    pub(super) fn new(layers: Vec<DeletionLayer>) -> Self {
        Self { count: layers.iter().map(|layer| u64::from(layer.count)).sum(), layers }
    }

    /// For a view that knows its live rows. It cannot be read or stored.
    pub(super) fn counted(count: u32) -> Self {
        Self::new(vec![DeletionLayer { count, offsets: Attachment::default() }])
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn layers(&self) -> &[DeletionLayer] {
        &self.layers
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &FileRef> {
        self.layers.iter().filter_map(|layer| layer.offsets.file.as_ref())
    }

    /// How many of the first layers `other` has too.
    pub(super) fn shared_layers(&self, other: &Self) -> usize {
        self.layers.iter().zip(&other.layers).take_while(|(ours, theirs)| ours == theirs).count()
    }

    /// The offsets in the layers from `first` on, in a fragment of `rows` rows.
    pub(super) fn read(
        &self,
        first: usize,
        rows: u64,
        store: &Store,
        control: &Control,
    ) -> Result<RoaringBitmap> {
        let read =
            |layer: &DeletionLayer| layer.offsets.read_bitmap(store, layer.count, rows as u32, control);
        let mut offsets = RoaringBitmap::new();
        for layer in requests::each(store, &self.layers[first..], read)? {
            if !offsets.is_disjoint(&layer) {
                return Err(Error::corrupt("a row of a fragment is deleted twice"));
            }
            offsets |= layer;
        }
        Ok(offsets)
    }

    /// These and the live rows at `offsets`.
    pub(super) fn adding(
        &self,
        offsets: &RoaringBitmap,
        rows: u64,
        store: &Store,
        control: &Control,
    ) -> Result<Self> {
        let mut layers = self.layers.clone();
        let mut count = offsets.len();
        while let Some(older) = layers.pop_if(|older| u64::from(older.count) <= TIER_RATIO * count) {
            count += u64::from(older.count);
        }
        let merged = self.read(layers.len(), rows, store, control)? | offsets;
        layers.push(DeletionLayer { count: count as u32, offsets: Attachment::write_bitmap(store, merged)? });
        Ok(Self::new(layers))
    }
}
