//! The footer: the row count, where the schema is, and a directory that finds one column's
//! metadata without reading the others'.

use bytes::Bytes;

use crate::base::{CHECKSUM_LEN, Error, Result, checksum};
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::io::{Block, BlockWriter};

/// Some metadata, kept in place while it is small and else in a unit of its own.
#[derive(Clone, Debug)]
pub(super) enum StoredMetadata {
    Inline(Bytes),
    At(Block),
}

impl StoredMetadata {
    /// Writes `bytes` to the file unless they are to be `inline`.
    pub fn new(bytes: Vec<u8>, inline: bool, file: &mut BlockWriter) -> Result<Self> {
        if inline {
            Ok(StoredMetadata::Inline(bytes.into()))
        } else {
            write_unit(&bytes, file).map(StoredMetadata::At)
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            StoredMetadata::Inline(bytes) => {
                write_block(Block { offset: 0, len: bytes.len() as u64 }, out);
                out.extend_from_slice(bytes);
            }
            StoredMetadata::At(block) => write_block(*block, out),
        }
    }

    /// `cursor` is somewhere in `whole`.
    pub fn read(cursor: &mut Cursor, whole: &Bytes) -> Result<Self> {
        Ok(match read_block(cursor)? {
            Block { offset: 0, len } => StoredMetadata::Inline(whole.slice_ref(cursor.take(len as usize)?)),
            block => StoredMetadata::At(block),
        })
    }

    /// The bytes that it takes in the file.
    pub fn len(&self) -> u64 {
        match self {
            StoredMetadata::Inline(bytes) => bytes.len() as u64,
            StoredMetadata::At(block) => block.len.saturating_add(CHECKSUM_LEN as u64),
        }
    }
}

/// Writes a block without the padding that would align it.
pub(super) fn write_unit(bytes: &[u8], file: &mut BlockWriter) -> Result<Block> {
    let offset = file.raw(bytes)?;
    file.raw(&checksum(file.id(), offset, bytes).to_le_bytes())?;
    Ok(Block { offset, len: bytes.len() as u64 })
}

pub(super) fn write_block(block: Block, out: &mut Vec<u8>) {
    out.put_varint(block.offset);
    out.put_varint(block.len);
}

pub(super) fn read_block(cursor: &mut Cursor) -> Result<Block> {
    Ok(Block { offset: cursor.varint()?, len: cursor.varint()? })
}

pub(super) struct Footer {
    pub rows: u64,
    pub schema: Block,
    /// Where each column's entry starts in `entries`.
    starts: Bytes,
    entries: Bytes,
}

impl Footer {
    pub fn write(rows: u64, schema: Block, columns: &[StoredMetadata]) -> Result<Vec<u8>> {
        let mut footer = Vec::new();
        let mut entries = Vec::new();
        footer.put_varint(rows);
        write_block(schema, &mut footer);
        footer.put_count(columns.len());
        for column in columns {
            let start =
                u32::try_from(entries.len()).map_err(|_| Error::invalid("a footer is limited to 4 GiB"))?;
            footer.extend(start.to_le_bytes());
            column.write(&mut entries);
        }
        footer.append(&mut entries);
        Ok(footer)
    }

    pub fn read(footer: &Bytes) -> Result<Self> {
        let cursor = &mut Cursor::new(footer);
        let rows = cursor.count(i64::MAX as usize)? as u64;
        let schema = read_block(cursor)?;
        let columns = cursor.count(footer.len())?;
        let starts = footer.slice_ref(cursor.take(4 * columns)?);
        Ok(Footer { rows, schema, starts, entries: footer.slice_ref(cursor.rest()) })
    }

    pub fn columns(&self) -> usize {
        self.starts.len() / 4
    }

    /// The metadata of one of the [`Footer::columns`].
    pub fn column(&self, column: usize) -> Result<StoredMetadata> {
        let start = u32::from_le_bytes(self.starts.as_chunks().0[column]) as usize;
        let entry = self.entries.get(start..).ok_or_else(|| malformed("footer"))?;
        StoredMetadata::read(&mut Cursor::new(entry), &self.entries)
    }
}
