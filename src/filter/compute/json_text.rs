//! Finds values in JSON text without building any. What is passed over is checked only for its quotes and
//! brackets, as a JSON column was checked in full when it was written.

use std::borrow::Cow;

use super::arguments::{ArgumentRow, Why};
use crate::filter::is_same;

pub(super) const MALFORMED: Why = "the text is not JSON";

/// A key of an object, an index of an array, or text that could be either.
pub(super) struct PathStep {
    pub key: Option<String>,
    pub index: Option<i64>,
}

/// A place in a document.
#[derive(Clone, Copy)]
pub(super) struct JsonCursor<'a> {
    text: &'a str,
    at: usize,
}

/// The value at `path` in `text`, if there is one.
#[inline]
pub(super) fn seek<'a>(text: &'a str, path: &[PathStep]) -> ArgumentRow<JsonCursor<'a>> {
    let mut cursor = JsonCursor { text, at: 0 };
    for step in path {
        let is_there = match (cursor.peek()?, &step.key, step.index) {
            (b'{', Some(key), _) => cursor.enter_member(key)?,
            (b'[', _, Some(index)) => cursor.enter_item(index)?,
            _ => cursor.value().map(|_| false)?,
        };
        if !is_there {
            return Ok(None);
        }
    }
    cursor.peek()?;
    Ok(Some(cursor))
}

/// The characters of `string`, which has its quotes.
#[cold]
fn unescaped(string: &str) -> Result<String, Why> {
    serde_json::from_str(string).map_err(|_| MALFORMED)
}

impl<'a> JsonCursor<'a> {
    /// Moves past white space, and gives the next byte.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, Why> {
        loop {
            match *self.text.as_bytes().get(self.at).ok_or(MALFORMED)? {
                ..=b' ' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Why> {
        let is_next = self.peek()? == byte;
        self.at += 1;
        if is_next { Ok(()) } else { Err(MALFORMED) }
    }

    /// Moves past the rest of a string, eight bytes at a time, and says whether it has an escape.
    #[inline(always)]
    fn pass_string(&mut self) -> Result<bool, Why> {
        const ONES: u64 = u64::MAX / 255;
        let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
        let bytes = self.text.as_bytes();
        let mut is_escaped = false;
        loop {
            if let Some(eight) = bytes.get(self.at..).and_then(<[u8]>::first_chunk) {
                let word = u64::from_le_bytes(*eight);
                let stops = zeros(word ^ (ONES * u64::from(b'"'))) | zeros(word ^ (ONES * u64::from(b'\\')));
                self.at += stops.trailing_zeros() as usize / 8;
                if stops == 0 {
                    continue;
                }
            }
            self.at += 1;
            match *bytes.get(self.at - 1).ok_or(MALFORMED)? {
                b'"' => return Ok(is_escaped),
                b'\\' => {
                    is_escaped = true;
                    self.at += 1;
                }
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'a, str>, Why> {
        self.expect(b'"')?;
        let start = self.at;
        match self.pass_string()? {
            true => unescaped(&self.text[start - 1..self.at]).map(Cow::Owned),
            false => Ok(Cow::Borrowed(&self.text[start..self.at - 1])),
        }
    }

    /// Moves past the next value, and gives it as it is written.
    #[inline(always)]
    pub fn value(&mut self) -> Result<&'a str, Why> {
        let bytes = self.text.as_bytes();
        let first = self.peek()?;
        let start = self.at;
        self.at += 1;
        match first {
            b'"' => _ = self.pass_string()?,
            b'{' | b'[' => self.pass_container()?,
            b'-' | b'0'..=b'9' => {
                while let Some(b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') = bytes.get(self.at) {
                    self.at += 1;
                }
            }
            _ => {
                let word = ["null", "true", "false"]
                    .into_iter()
                    .find(|word| bytes[start..].starts_with(word.as_bytes()));
                self.at = start + word.ok_or(MALFORMED)?.len();
            }
        }
        Ok(&self.text[start..self.at])
    }

    fn pass_container(&mut self) -> Result<(), Why> {
        let mut cursor = *self;
        let mut depth = 1_usize;
        while depth > 0 {
            let byte = *cursor.text.as_bytes().get(cursor.at).ok_or(MALFORMED)?;
            cursor.at += 1;
            // The two kinds of bracket differ in one bit.
            depth = depth + usize::from(byte | 0x20 == b'{') - usize::from(byte | 0x20 == b'}');
            if byte == b'"' {
                cursor.pass_string()?;
            }
        }
        *self = cursor;
        Ok(())
    }

    /// The characters of the next value if that is a string, and else the value as it is written.
    #[inline(always)]
    pub fn content(&mut self) -> Result<Cow<'a, str>, Why> {
        if self.peek()? == b'"' { self.string() } else { self.value().map(Cow::Borrowed) }
    }

    /// Moves past the opening bracket or the comma before a member or an item. False where there is none left.
    #[inline(always)]
    pub fn advance(&mut self, is_first: bool) -> Result<bool, Why> {
        let is_closing = |byte: u8| byte | 0x20 == b'}';
        let byte = self.peek()?;
        self.at += 1;
        match byte {
            _ if is_first => Ok(!is_closing(self.peek()?)),
            b',' => Ok(true),
            _ if is_closing(byte) => Ok(false),
            _ => Err(MALFORMED),
        }
    }

    /// Moves past a member's key, to its value.
    #[inline(always)]
    pub fn key(&mut self) -> Result<Cow<'a, str>, Why> {
        let key = self.string()?;
        self.expect(b':')?;
        Ok(key)
    }

    /// Moves from the start of an object to the value of its first member of this name.
    #[inline(always)]
    fn enter_member(&mut self, wanted: &str) -> Result<bool, Why> {
        let mut is_first = true;
        while self.advance(is_first)? {
            if is_same(self.key()?.as_bytes(), wanted.as_bytes()) {
                return Ok(true);
            }
            self.value()?;
            is_first = false;
        }
        Ok(false)
    }

    /// Moves from the start of an array to an item. A negative index counts from the end.
    fn enter_item(&mut self, mut index: i64) -> Result<bool, Why> {
        if index < 0 {
            index += self.count_items()?;
        }
        let mut passed = 0;
        while index >= 0 && self.advance(passed == 0)? {
            if passed == index {
                return Ok(true);
            }
            self.value()?;
            passed += 1;
        }
        Ok(false)
    }

    /// How many items the array that starts here has.
    pub fn count_items(mut self) -> Result<i64, Why> {
        let mut count = 0;
        while self.advance(count == 0)? {
            self.value()?;
            count += 1;
        }
        Ok(count)
    }
}
