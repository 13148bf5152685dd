//! Reads blobs: whole, into an array, or one at a time by ranges.

use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{ArrowError, DataType, Field};
use bytes::Bytes;

use super::{PIECE, Pointer, pointers};
use crate::base::{Control, Error, FileId, Result};
use crate::io::BlockFile;
use crate::layout::nesting::{Fanout, Layer, Leaf, Offsets, Values, assemble, overflow};
use crate::runtime::Context;

/// The most that is fetched at a time.
const MOST_FETCHED: u64 = 256 * PIECE;

/// Fails unless the value can lie in `file`, so that its length can be trusted.
fn check(pointer: &Pointer, file: &BlockFile) -> Result<()> {
    if pointer.file == file.id() && pointer.sealed(0..pointer.len).end <= file.size() {
        return Ok(());
    }
    Err(Error::corrupt("a blob lies outside its file").at_path(file.name()))
}

/// The values that an array of pointers leads to, as an array of the blob column `field`.
pub(crate) fn read_blobs<'a>(
    field: &Field,
    stored: &dyn Array,
    open: &dyn Fn(FileId) -> Result<&'a BlockFile>,
    context: &Context,
    control: &Control,
) -> Result<ArrayRef> {
    let mut bounds = vec![0];
    let mut total = 0_u64;
    let mut values = Vec::new();
    for pointer in pointers(stored) {
        if let Some(pointer) = pointer.filter(|pointer| pointer.len > 0) {
            let file = open(pointer.file)?;
            check(&pointer, file)?;
            total += pointer.len;
            values.push((file, pointer));
        }
        bounds.push(total as i64);
    }
    if total > i32::MAX as u64 && *field.data_type() != DataType::LargeBinary {
        return Err(match values.len() {
            1 => Error::invalid(format!(
                "a blob of column {:?} is too large for an array; open it instead",
                field.name()
            )),
            _ => overflow(ArrowError::OffsetOverflowError(total as usize)),
        });
    }

    control.spend(|| total)?;
    context.check_room(total as usize)?;
    let mut data = context.output::<u8>(total as usize);
    let mut rest = &mut data[..];
    for values in values.chunk_by(|a, b| a.1.file == b.1.file) {
        let mut pieces = values.iter().flat_map(|(_, pointer)| pointer.pieces(0..pointer.len)).peekable();
        while pieces.peek().is_some() {
            control.check()?;
            let mut batch = Vec::new();
            let mut bytes = 0;
            while let Some(piece) = pieces.next_if(|_| bytes < MOST_FETCHED) {
                bytes += piece.end - piece.start;
                batch.push(piece);
            }
            let mut fetched = values[0].0.fetch(&batch, control)?;
            for piece in batch {
                fetched.recycle();
                let bytes = fetched.unit(piece.clone(), piece.start)?;
                rest.split_off_mut(..bytes.len()).unwrap_or_default().copy_from_slice(bytes);
            }
        }
    }
    let layer = Layer { len: stored.len(), validity: stored.nulls().cloned(), fanout: Fanout::Single };
    let values = Values::Bytes { offsets: Offsets::Wide(bounds.into()), data: data.into_buffer() };
    assemble(field, vec![Leaf { layers: vec![layer], values }])
}

/// One blob as a seekable file. It reads only the ranges that are asked for, and checks each
/// against its checksum; in reading straight on, it fetches further and further ahead.
///
/// Its [`io::Error`]s convert back into the [`Error`] that caused them.
#[derive(Debug)]
pub struct BlobReader {
    /// Absent for an empty value.
    file: Option<Arc<BlockFile>>,
    pointer: Pointer,
    control: Control,
    position: u64,
    /// The bytes of the value that `pieces` hold.
    held: Range<u64>,
    pieces: Vec<Bytes>,
}

impl BlobReader {
    pub(crate) fn new(
        pointer: Pointer,
        open: impl FnOnce(FileId) -> Result<Arc<BlockFile>>,
        control: &Control,
    ) -> Result<Self> {
        let file = (pointer.len > 0).then(|| open(pointer.file)).transpose()?;
        file.iter().try_for_each(|file| check(&pointer, file))?;
        Ok(Self { file, pointer, control: control.clone(), position: 0, held: 0..0, pieces: Vec::new() })
    }

    /// The length of the value in bytes.
    pub fn len(&self) -> u64 {
        self.pointer.len
    }

    /// Whether the value has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The checked bytes from the position to the end of their piece. A fetch takes in `wanted` bytes.
    fn fill(&mut self, wanted: u64) -> Result<&[u8]> {
        let Some(file) = self.file.as_ref().filter(|_| self.position < self.pointer.len) else {
            return Ok(&[]);
        };
        if !self.held.contains(&self.position) {
            self.control.check()?;
            let ahead =
                if self.position == self.held.end { 2 * (self.held.end - self.held.start) } else { 0 };
            let end = (self.position + wanted.max(ahead).clamp(1, MOST_FETCHED)).next_multiple_of(PIECE);
            let bytes = self.position / PIECE * PIECE..end.min(self.pointer.len);
            let fetched = file.fetch(&[self.pointer.sealed(bytes.clone())], &self.control)?;
            let mut checked = self
                .pointer
                .pieces(bytes.clone())
                .map(|piece| fetched.shared_unit(piece.clone(), piece.start));
            // Damage further on is reported only to a read that gets there.
            self.pieces =
                checked.next().transpose()?.into_iter().chain(checked.map_while(Result::ok)).collect();
            self.held = bytes.start..bytes.end.min(bytes.start + self.pieces.len() as u64 * PIECE);
        }
        let at = self.position - self.held.start;
        Ok(&self.pieces[(at / PIECE) as usize][(at % PIECE) as usize..])
    }
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill(buffer.len() as u64)?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}

impl BufRead for BlobReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.fill(1)?)
    }

    fn consume(&mut self, amount: usize) {
        self.position = self.position.saturating_add(amount as u64);
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.len().checked_add_signed(by),
        };
        let outside = || {
            io::Error::new(
                io::ErrorKind::InvalidInput,
                Error::invalid("cannot seek before the start of a blob"),
            )
        };
        self.position = position.ok_or_else(outside)?;
        Ok(self.position)
    }
}
