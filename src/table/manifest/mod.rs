//! The manifest: how one version is stored, found and read back. `spec/table.md` has the bytes.
//!
//! A manifest is a sorted map of small entries, kept as layers. The newest layer sits in the version's
//! root; older ones are immutable parts that many versions share, merged in size tiers. So a commit
//! writes O(log n) bytes, amortised, and opening a version reads no other version.

mod attachment;
pub(crate) mod clock;
mod id_map;
mod keys;
mod lineage;
mod newest;
mod receipts;
pub(crate) mod requests;
mod root;
pub(crate) mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

pub(crate) use self::attachment::Attachment;
pub(crate) use self::id_map::IdMap;
pub(crate) use self::keys::{EntryKind, Retention};
pub(crate) use self::lineage::{Ancestor, Birth};
pub(crate) use self::newest::{Newest, went_back};
pub(crate) use self::receipts::{Receipt, Receipts};
pub(crate) use self::root::{
    Cleanup, MAX_COUNTER, MAX_FIELD_ID, Root, Uuid, frame, micros_since_epoch, unframe,
};
use crate::base::{Error, Result, decode};
use crate::io::{FileKind, FileRef, Store};

/// The folder, beside a branch's versions, of the notes that let a computation resume.
pub(crate) const JOBS_DIR: &str = "jobs";

/// The root's own layer moves to a part once it is larger than this.
const INLINE_BYTES: usize = 8 << 10;
/// Each part is more than this many times the size of the next newer one.
const TIER_RATIO: usize = 2;
/// More than size tiers can ever make.
const MAX_PARTS: usize = 64;

/// Keys and their values. `None` hides the key in older layers.
pub(crate) type ManifestLayer = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ManifestEntry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", optional, tag = "2")]
    value: Option<Bytes>,
}

/// The footer of a part's file.
#[derive(Message)]
struct ManifestPart {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<ManifestEntry>,
}

/// One version's root, with its layers loaded.
#[derive(Default)]
pub(crate) struct Manifest {
    pub(crate) root: Root,
    /// One for each of `root.parts`, then the root's own.
    layers: Vec<Arc<ManifestLayer>>,
}

impl Manifest {
    /// A manifest with no entries.
    pub(crate) fn empty(root: Root) -> Self {
        Self { root, layers: Vec::new() }
    }

    /// Reads the parts that `root` names, but for those that `known` has already.
    pub(crate) fn load(store: &Store, mut root: Root, known: &Self) -> Result<Self> {
        if root.parts.len() > MAX_PARTS {
            return Err(Error::corrupt("the manifest has too many parts"));
        }
        let load = |part: &FileRef| match known.root.parts.iter().position(|known| known == part) {
            Some(at) => Ok(known.layers[at].clone()),
            None => {
                // A copy, as a slice would keep the file mapped.
                let footer = Bytes::copy_from_slice(store.open(part)?.footer());
                Ok(Arc::new(to_layer(decode::<ManifestPart>(footer)?.entries)))
            }
        };
        let mut layers = requests::each(store, &root.parts, load)?;
        layers.push(Arc::new(to_layer(std::mem::take(&mut root.entries))));
        Ok(Self { root, layers })
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<&Bytes> {
        self.layers.iter().rev().find_map(|layer| layer.get(key))?.as_ref()
    }

    /// The entries of one kind, in key order. Keys come without the kind's byte.
    pub(crate) fn entries(&self, kind: EntryKind) -> impl Iterator<Item = (&[u8], &Bytes)> {
        let from = [kind as u8];
        let to = [kind as u8 + 1];
        let keys = (std::ops::Bound::Included(&from[..]), std::ops::Bound::Excluded(&to[..]));
        let mut merged = BTreeMap::new();
        for layer in &self.layers {
            merged.extend(layer.range::<[u8], _>(keys).map(|(key, value)| (&key[1..], value)));
        }
        merged.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// This manifest with `edits` made, under a new `root`. May write a part to `store`, if there is one.
    /// With `merges_all`, no older part stays.
    pub(crate) fn successor(
        &self,
        store: Option<&Store>,
        mut root: Root,
        edits: ManifestLayer,
        merges_all: bool,
    ) -> Result<Self> {
        let mut layers = self.layers.clone();
        let mut newest = layers.pop().map(Arc::unwrap_or_clone).unwrap_or_default();
        newest.extend(edits);
        drop_needless_removals(&mut newest, &layers);
        root.parts = self.root.parts.clone();
        if let Some(store) = store
            && (size(&newest) > INLINE_BYTES || merges_all && !layers.is_empty())
        {
            while let Some(older) =
                layers.pop_if(|older| merges_all || size(older) <= TIER_RATIO * size(&newest))
            {
                let newer = std::mem::replace(&mut newest, Arc::unwrap_or_clone(older));
                newest.extend(newer);
                root.parts.pop();
            }
            drop_needless_removals(&mut newest, &layers);
            let part = ManifestPart { entries: to_entries(&newest) };
            root.parts.push(store.create(FileKind::Manifest)?.finish(&part.encode_to_vec())?);
            layers.push(Arc::new(std::mem::take(&mut newest)));
        }
        layers.push(Arc::new(newest));
        Ok(Self { root, layers })
    }

    /// The contents of the version's root file.
    pub(crate) fn root_bytes(&self) -> Vec<u8> {
        let entries = self.layers.last().map(|layer| to_entries(layer)).unwrap_or_default();
        Root { entries, ..self.root.clone() }.to_bytes()
    }
}

fn to_layer(entries: Vec<ManifestEntry>) -> ManifestLayer {
    entries.into_iter().map(|entry| (entry.key, entry.value)).collect()
}

fn to_entries(layer: &ManifestLayer) -> Vec<ManifestEntry> {
    layer.iter().map(|(key, value)| ManifestEntry { key: key.clone(), value: value.clone() }).collect()
}

fn size(layer: &ManifestLayer) -> usize {
    layer.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Bytes::len)).sum()
}

fn drop_needless_removals(layer: &mut ManifestLayer, older: &[Arc<ManifestLayer>]) {
    layer.retain(|key, value| value.is_some() || older.iter().any(|older| older.contains_key(key)));
}
