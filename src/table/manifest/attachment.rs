//! Bytes that a manifest carries itself while they are few, and otherwise keeps in a file.

use bytes::Bytes;
use roaring::RoaringBitmap;

use crate::base::{Control, Error, Result};
use crate::io::{FileKind, FileRef, Store};

/// Up to this size, a set of rows costs less in the manifest than the syncs of another file would.
const INLINE_BITMAP_BYTES: usize = 2 << 10;

/// The bytes are `inline` unless there is a `file`, whose footer they are.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Attachment {
    #[prost(bytes = "bytes", tag = "1")]
    inline: Bytes,
    #[prost(message, optional, tag = "2")]
    pub(crate) file: Option<FileRef>,
}

impl Attachment {
    /// Keeps up to `inline_limit` bytes inline, and writes more to a file of this `kind`.
    pub(crate) fn write(store: &Store, kind: FileKind, bytes: Vec<u8>, inline_limit: usize) -> Result<Self> {
        if bytes.len() <= inline_limit {
            return Ok(Self { inline: bytes.into(), file: None });
        }
        Ok(Self { inline: Bytes::new(), file: Some(store.create(kind)?.finish(&bytes)?) })
    }

    pub(crate) fn read(&self, store: &Store, control: &Control) -> Result<Bytes> {
        let Some(file) = &self.file else { return Ok(self.inline.clone()) };
        control.check()?;
        Ok(Bytes::copy_from_slice(store.open(file)?.footer()))
    }

    pub(crate) fn write_bitmap(store: &Store, mut set: RoaringBitmap) -> Result<Self> {
        set.optimize();
        let mut bytes = Vec::with_capacity(set.serialized_size());
        set.serialize_into(&mut bytes).expect("writing to a vector cannot fail");
        Self::write(store, FileKind::Deletions, bytes, INLINE_BITMAP_BYTES)
    }

    /// Reads a bitmap that should have `len` members, all below `limit`.
    pub(crate) fn read_bitmap(
        &self,
        store: &Store,
        len: u32,
        limit: u32,
        control: &Control,
    ) -> Result<RoaringBitmap> {
        RoaringBitmap::deserialize_from(&self.read(store, control)?[..])
            .ok()
            .filter(|set| set.len() == u64::from(len) && set.max().is_none_or(|max| max < limit))
            .ok_or_else(|| Error::corrupt("a set of rows does not match its fragment"))
    }
}
