//! Writes one file in the shared envelope.

use std::sync::Arc;

use super::envelope::{BLOCK_ALIGNMENT, FOOTER_ALIGNMENT, MAGIC, Trailer};
use super::unsynced::Unsynced;
use super::{Block, FileKind, FileRef, Storage, WriteFile};
use crate::base::{Error, FileId, Result, checksum};

/// Writes are whole, aligned multiples of this, so that the page cache holds the file as huge pages,
/// which are quicker to fill, to flush and to map.
const WRITE_BYTES: usize = crate::runtime::HUGE_PAGE;

/// Appends blocks, then a footer. Dropped unfinished, it deletes its file.
pub(crate) struct BlockWriter {
    storage: Arc<dyn Storage>,
    path: String,
    file: Option<Box<dyn WriteFile>>,
    id: FileId,
    kind: FileKind,
    gathered: Vec<u8>,
    offset: u64,
    body_crc: crc32fast::Hasher,
    is_finished: bool,
    /// In a commit: where the file waits for its sync.
    pub(super) unsynced: Option<Arc<Unsynced>>,
}

impl BlockWriter {
    pub fn create(storage: Arc<dyn Storage>, path: String, id: FileId, kind: FileKind) -> Result<Self> {
        let file = Some(storage.create(&path)?);
        let gathered = Vec::new();
        let body_crc = crc32fast::Hasher::new();
        let mut writer = Self {
            storage,
            path,
            file,
            id,
            kind,
            gathered,
            offset: 0,
            body_crc,
            is_finished: false,
            unsynced: None,
        };
        writer.raw(&MAGIC)?;
        Ok(writer)
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    /// The bytes written so far.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Appends an aligned block and its checksum.
    pub fn block(&mut self, bytes: &[u8]) -> Result<Block> {
        self.align(BLOCK_ALIGNMENT)?;
        let offset = self.raw(bytes)?;
        self.raw(&checksum(self.id, offset, bytes).to_le_bytes())?;
        Ok(Block { offset, len: bytes.len() as u64 })
    }

    /// Appends units that the caller has sealed, and returns where they start.
    pub fn raw(&mut self, bytes: &[u8]) -> Result<u64> {
        self.body_crc.update(bytes);
        let (head, rest) = bytes.split_at(bytes.len().min(WRITE_BYTES - self.gathered.len()));
        self.gathered.extend_from_slice(head);
        if self.gathered.len() == WRITE_BYTES {
            self.flush()?;
            let (whole, tail) = rest.split_at(rest.len() / WRITE_BYTES * WRITE_BYTES);
            self.write(whole)?;
            self.gathered.extend_from_slice(tail);
        }
        self.offset += bytes.len() as u64;
        Ok(self.offset - bytes.len() as u64)
    }

    /// Pads with zeros up to a multiple of `alignment`.
    pub fn align(&mut self, alignment: u64) -> Result<()> {
        let padding = self.offset.next_multiple_of(alignment) - self.offset;
        self.raw(&vec![0; padding as usize]).map(drop)
    }

    /// Ends the file and makes its contents durable: in a commit, by the next [`sync_files`](super::Store::sync_files).
    pub fn finish(mut self, footer: &[u8]) -> Result<FileRef> {
        let footer_len =
            u32::try_from(footer.len()).map_err(|_| Error::invalid("a footer is limited to 4 GiB"))?;
        self.align(FOOTER_ALIGNMENT)?;
        let mut tail = footer.to_vec();
        let body_crc = self.body_crc.clone().finalize();
        Trailer { id: self.id, footer_len, body_crc, kind: self.kind }.append_to(&mut tail);
        self.raw(&tail)?;
        self.flush()?;
        let file = self.take_file()?;
        match &self.unsynced {
            Some(unsynced) => unsynced.finish(file)?,
            None => file.finish()?,
        }
        self.is_finished = true;
        let id_high = self.id.high();
        let id_low = self.id.low();
        Ok(FileRef { id_high, id_low, kind: self.kind.into(), len: self.offset, footer_len })
    }

    fn flush(&mut self) -> Result<()> {
        let mut gathered = std::mem::take(&mut self.gathered);
        self.write(&gathered)?;
        gathered.clear();
        self.gathered = gathered;
        Ok(())
    }

    /// A failed write leaves a gap, so the file is not put back for more.
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let mut file = self.take_file()?;
        if !bytes.is_empty() {
            file.write(bytes)?;
        }
        self.file = Some(file);
        Ok(())
    }

    fn take_file(&mut self) -> Result<Box<dyn WriteFile>> {
        self.file
            .take()
            .ok_or_else(|| Error::io("an earlier write failed").at_path(self.storage.describe(&self.path)))
    }
}

impl Drop for BlockWriter {
    fn drop(&mut self) {
        if !self.is_finished {
            self.file = None;
            // Nothing refers to the file, so a table's cleanup gets it if this fails.
            let _ = self.storage.delete(&self.path);
        }
    }
}
