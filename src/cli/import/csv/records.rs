//! Cuts CSV into fields. The `csv` crate does not tell which were quoted, drops the quotes of `"Go" she said`,
//! and takes a quote that is never closed for the end of the file.

use std::borrow::Cow;

use crate::cli::error::{Error, Result};
use crate::cli::import::text_file::{TextChunk, line_ends};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(in crate::cli::import) enum Quotes {
    /// As "", by RFC 4180
    Doubled,
    /// As \", like Spark and MySQL
    Backslash,
    /// No field is quoted, and quotes are plain text
    None,
}

#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quotes: Quotes,
}

#[derive(Clone)]
pub(super) struct Cell<'a> {
    /// With any spaces around it, unless it is quoted.
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

impl Cell<'_> {
    /// Its text without the spaces that may be padding.
    pub fn trimmed(&self) -> &str {
        if self.is_quoted { &self.text } else { self.text.trim_matches(' ') }
    }
}

pub(super) struct Records<'a> {
    chunk: TextChunk<'a>,
    syntax: Syntax,
    /// The offset and the line of the next record.
    pub offset: usize,
    line: u64,
}

impl<'a> Records<'a> {
    pub fn new(chunk: TextChunk<'a>, syntax: Syntax) -> Self {
        Self { chunk, syntax, offset: 0, line: chunk.first_line }
    }

    /// Puts the next record in `cells`, and returns its line. `None` if the chunk has no more whole ones.
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<Option<u64>> {
        let text = self.chunk.text;
        if self.offset == text.len() {
            return Ok(None);
        }
        cells.clear();
        let mut at = self.offset;
        let mut lines = 1;
        loop {
            let Some((cell, end)) = self.cell(at)? else { return Ok(None) };
            lines += if cell.is_quoted { line_ends(cell.text.as_bytes()) } else { 0 };
            cells.push(cell);
            at = match text.as_bytes()[end..] {
                [] => end,
                [b'\r', b'\n', ..] => end + 2,
                _ => end + 1,
            };
            if text.as_bytes().get(end) != Some(&self.syntax.delimiter) {
                break;
            }
        }
        self.offset = at;
        self.line += lines;
        Ok(Some(self.line - lines))
    }

    fn ends_cell(&self, byte: u8) -> bool {
        byte == self.syntax.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn after_spaces(&self, at: usize) -> usize {
        at + self.chunk.text.as_bytes()[at..]
            .iter()
            .take_while(|&&byte| byte == b' ' && !self.ends_cell(byte))
            .count()
    }

    /// The cell at `start`, and where it ends. `None` if it goes on past the chunk.
    fn cell(&self, start: usize) -> Result<Option<(Cell<'a>, usize)>> {
        let text = self.chunk.text;
        let bytes = text.as_bytes();
        let opening = self.after_spaces(start);
        if self.syntax.quotes != Quotes::None && bytes.get(opening) == Some(&b'"') {
            let Some((text, closing)) = self.quoted(opening + 1) else {
                let unclosed = || self.bad_quote("a quoted field is never closed; is the file cut short?");
                return if self.chunk.is_last { Err(unclosed()) } else { Ok(None) };
            };
            let end = self.after_spaces(closing + 1);
            if bytes.get(end).is_some_and(|&byte| !self.ends_cell(byte)) {
                return Err(
                    self.bad_quote("text follows a closing quote; a quote within quotes must be doubled.")
                );
            }
            return Ok(Some((Cell { text, is_quoted: true }, end)));
        }
        let length = memchr::memchr3(self.syntax.delimiter, b'\n', b'\r', &bytes[start..]);
        let end = length.map_or(bytes.len(), |length| start + length);
        Ok(Some((Cell { text: text[start..end].into(), is_quoted: false }, end)))
    }

    /// The text from `start` to the closing quote, and where that is.
    fn quoted(&self, mut start: usize) -> Option<(Cow<'a, str>, usize)> {
        let text = self.chunk.text;
        let escape = if self.syntax.quotes == Quotes::Backslash { b'\\' } else { b'"' };
        let mut unescaped = Cow::Borrowed("");
        let mut at = start;
        loop {
            at += memchr::memchr2(b'"', escape, &text.as_bytes()[at..])?;
            match text.as_bytes()[at..] {
                [first, second, ..] if first == escape && (second == b'"' || second == escape) => {
                    unescaped += &text[start..at];
                    start = at + 1;
                    at += 2;
                }
                [b'"', ..] => return Some((unescaped + &text[start..at], at)),
                _ => at += 1,
            }
        }
    }

    fn bad_quote(&self, cause: &str) -> Error {
        Error::invalid(format!(
            "line {}: {cause} If quotes are plain text, give --quotes none; if they are written \\\", --quotes backslash",
            self.line
        ))
    }
}
