//! Reads a text file in chunks of whole lines.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::cli::error::{Error, Result};
use crate::cli::format::FileCompression;

/// Small under fuzzing, so that short inputs meet the ends of chunks.
const CHUNK_BYTES: usize = if cfg!(fuzzing) { 64 } else { 4 << 20 };
/// The most text that one array of strings holds.
const LONGEST_CHUNK: usize = i32::MAX as usize;

pub(super) struct TextFile {
    source: Box<dyn Read>,
    /// Read, and not yet used.
    bytes: Vec<u8>,
    /// The number of the line that they start.
    line: u64,
    is_at_end: bool,
    /// Whether they hold no whole record.
    needs_more: bool,
}

/// Whole lines.
#[derive(Clone, Copy)]
pub(super) struct TextChunk<'a> {
    pub text: &'a str,
    pub first_line: u64,
    pub is_last: bool,
}

/// The offset after each line break.
pub(super) fn line_breaks(text: &[u8]) -> impl Iterator<Item = usize> {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text);
    ends.filter(|&at| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n')).map(|at| at + 1)
}

/// How many lines end in `text`.
pub(super) fn line_ends(text: &[u8]) -> u64 {
    line_breaks(text).count() as u64
}

impl TextFile {
    pub fn open(path: &Path) -> Result<Self> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        let file = File::open(path)?;
        let mut source: Box<dyn Read> = match FileCompression::named_by(path) {
            None => Box::new(file),
            Some(FileCompression::Gzip) => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::new(file)))
            }
            Some(FileCompression::Zstd) => Box::new(zstd::Decoder::new(file)?),
        };
        let mut bytes = Vec::new();
        source.by_ref().take(BYTE_ORDER_MARK.len() as u64).read_to_end(&mut bytes)?;
        if bytes == BYTE_ORDER_MARK {
            bytes.clear();
        }
        Ok(Self { source, bytes, line: 1, is_at_end: false, needs_more: true })
    }

    /// Hands the next chunk to `read`, which returns how many bytes it has used: some, in the last. The rest
    /// come again. `None` at the end of the file.
    pub fn next<T>(&mut self, read: impl FnOnce(TextChunk) -> Result<(usize, T)>) -> Result<Option<T>> {
        let end = loop {
            if !self.is_at_end && (self.needs_more || self.bytes.len() < CHUNK_BYTES / 2) {
                self.fill()?;
            }
            if self.is_at_end {
                break self.bytes.len();
            }
            // A carriage return at the very end may be half of a line break.
            let whole = self.bytes.strip_suffix(b"\r").unwrap_or(&self.bytes);
            match memchr::memrchr2(b'\n', b'\r', whole) {
                Some(at) => break at + 1,
                None => self.needs_more = true,
            }
        };
        if end == 0 {
            return Ok(None);
        }
        let text = simdutf8::compat::from_utf8(&self.bytes[..end]).map_err(|error| {
            let line = self.line + line_ends(&self.bytes[..error.valid_up_to()]);
            Error::invalid(format!("line {line} is not UTF-8; save the file as UTF-8"))
        })?;
        let (used, result) = read(TextChunk { text, first_line: self.line, is_last: self.is_at_end })?;
        self.line += line_ends(&self.bytes[..used]);
        self.bytes.drain(..used);
        self.needs_more = used == 0;
        Ok(Some(result))
    }

    /// Reads as much again as is in hand, so that a long record takes linear time.
    fn fill(&mut self) -> Result<()> {
        let wanted = self.bytes.len().max(CHUNK_BYTES).min(LONGEST_CHUNK - self.bytes.len());
        if wanted == 0 {
            return Err(Error::invalid(format!(
                "the record on line {} is over 2 GiB; is a quote never closed?",
                self.line
            )));
        }
        self.is_at_end = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.bytes)? < wanted;
        Ok(())
    }
}
