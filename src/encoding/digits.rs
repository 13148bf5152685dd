//! Strings of one shape, such as UUIDs and digests: what varies are hexadecimal digits, which take four bits each.

use std::ops::Range;

use super::codec::DIGITS;
use super::cursor::{Cursor, malformed};
use super::encoded::{Encoded, Form};
use super::scratch::Scratch;
use super::sink::{SLACK, grow};
use super::values::Offsets;
use crate::base::Result;
use crate::kernel::multiversion;
use crate::runtime::{Context, Output};

/// Parts of a string are copied at this fixed length.
const PART: usize = 16;
const LONGEST: usize = u8::MAX as usize;
/// In a template, these stand for a digit. UTF-8 has neither.
const LOWER_DIGIT: u8 = 0xFE;
const UPPER_DIGIT: u8 = 0xFF;

/// The shape of a page's strings, each of which is that or empty.
pub(crate) struct Template {
    parts: Vec<TemplatePart>,
    len: usize,
    digits: usize,
    /// The letter for ten.
    ten: u8,
}

/// Some digits, and the text that follows them.
#[derive(Default)]
struct TemplatePart {
    digits: usize,
    text: [u8; PART],
    text_len: usize,
}

impl Template {
    fn new(shape: &[u8]) -> Self {
        let mut parts = Vec::new();
        let mut part = TemplatePart::default();
        for &byte in shape {
            let is_digit = byte >= LOWER_DIGIT;
            if part.text_len == PART || is_digit && (part.digits == PART || part.text_len > 0) {
                parts.push(std::mem::take(&mut part));
            }
            part.digits += usize::from(is_digit);
            part.text[part.text_len] = byte;
            part.text_len += usize::from(!is_digit);
        }
        parts.push(part);
        let digits = parts.iter().map(|part| part.digits).sum();
        Template {
            parts,
            len: shape.len(),
            digits,
            ten: if shape.contains(&UPPER_DIGIT) { b'A' } else { b'a' },
        }
    }

    pub(super) fn read(cursor: &mut Cursor) -> Result<Self> {
        match cursor.byte()? {
            0 => Err(malformed("template")),
            len => Ok(Self::new(cursor.take(len.into())?)),
        }
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.parts[..])
    }

    /// Where the digits lie of the strings that take up `bytes`.
    pub(super) fn digits_of(&self, bytes: Range<usize>) -> Range<usize> {
        bytes.start / self.len * self.digits..bytes.end / self.len * self.digits
    }

    /// Adds the strings that take up `bytes` of those whose digits are `packed`.
    pub(super) fn decode(
        &self,
        packed: &[u8],
        bytes: Range<usize>,
        data: &mut Output<u8>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let wanted = self.digits_of(bytes.clone());
        let is_whole = bytes.start.is_multiple_of(self.len) && bytes.end.is_multiple_of(self.len);
        let packed = packed.get(wanted.start / 2..wanted.end.div_ceil(2)).filter(|_| is_whole);
        let packed = packed.ok_or_else(|| malformed("digits"))?;
        let spelled = scratch.repeats.codes.cut::<[u8; 2]>(packed.len() + PART);
        spell(packed, self.ten, spelled);
        let mut digits = &spelled.as_flattened()[wanted.start % 2..];
        let end = data.len() + bytes.len();
        let mut out = grow(data, bytes.len() + SLACK);
        for _ in 0..bytes.len() / self.len {
            for part in &self.parts {
                let count = part.digits.min(PART);
                let window = &mut out[..2 * PART];
                window[..PART].copy_from_slice(&digits[..PART]);
                window[count..][..PART].copy_from_slice(&part.text);
                digits = &digits[count..];
                out = &mut out[count + part.text_len..];
            }
        }
        data.resize(end);
        Ok(())
    }

    /// The digits of `strings`, as they are spelled.
    fn gather(&self, strings: &[u8], context: &Context) -> Output<u8> {
        let count = self.digits_of(0..strings.len()).len();
        let mut digits = context.output(count + PART);
        let mut out = &mut digits[..];
        let mut rest = strings;
        while !rest.is_empty() {
            for part in &self.parts {
                match rest.first_chunk::<PART>() {
                    Some(window) => out[..PART].copy_from_slice(window),
                    None => out[..rest.len()].copy_from_slice(rest),
                }
                out = &mut out[part.digits..];
                rest = &rest[part.digits + part.text_len..];
            }
        }
        digits.resize(count);
        digits
    }
}

/// The kinds of byte that are no decimal digit.
const LOWER: u8 = 1;
const UPPER: u8 = 2;
const OTHER: u8 = 4;

multiversion! {
    fn spell(packed: &[u8], ten: u8, out: &mut [[u8; 2]]) {
        for (two, byte) in out.iter_mut().zip(packed) {
            *two = [byte % 16, byte / 16].map(|digit| digit + if digit < 10 { b'0' } else { ten - 10 });
        }
    }

    /// Replaces each digit by its value, and returns the kinds of byte that there were.
    fn unspell(digits: &mut [u8]) -> u8 {
        let mut kinds = 0;
        for digit in digits {
            let among = |first: u8, count: u8| u8::from(digit.wrapping_sub(first) < count);
            let [decimal, lower, upper] = [among(b'0', 10), among(b'a', 6), among(b'A', 6)];
            kinds |= (lower * LOWER) | (upper * UPPER) | ((1 ^ (decimal | lower | upper)) * OTHER);
            *digit = *digit % 16 + 9 * (lower | upper);
        }
        kinds
    }

    /// Appends the values of `digits`, two to a byte.
    pub(super) fn pack(digits: &[u8], out: &mut Vec<u8>) {
        let (pairs, odd) = digits.as_chunks::<2>();
        let start = out.len();
        out.resize(start + pairs.len(), 0);
        for (byte, [low, high]) in out[start..].iter_mut().zip(pairs) {
            *byte = low | high << 4;
        }
        out.extend_from_slice(odd);
    }

    /// For each of the `len` places of a string, whether `strings` differ there.
    fn varying_places(strings: &[u8], len: usize) -> Vec<bool> {
        // Many strings at a time fill the vectors.
        let mut differences = vec![0_u8; 32 * len];
        for (these, nexts) in strings.chunks(32 * len).zip(strings[len..].chunks(32 * len)) {
            for ((difference, this), next) in differences.iter_mut().zip(these).zip(nexts) {
                *difference |= this ^ next;
            }
        }
        (0..len).map(|place| differences[place..].iter().step_by(len).any(|&bits| bits != 0)).collect()
    }
}

/// The shape of `strings` of `len` bytes each, the values of their digits, and whether any of those is a letter.
fn analyse(strings: &[u8], len: usize, context: &Context) -> Option<(Vec<u8>, Output<u8>, bool)> {
    let varies = varying_places(strings, len);
    let shape = |digit| -> Option<Vec<u8>> {
        let places = strings.iter().zip(&varies);
        places
            .map(|(&byte, &varies)| (byte < LOWER_DIGIT).then_some(if varies { digit } else { byte }))
            .collect()
    };
    let mut digits = Template::new(&shape(LOWER_DIGIT)?).gather(strings, context);
    match unspell(&mut digits) {
        kinds @ (0 | LOWER) => Some((shape(LOWER_DIGIT)?, digits, kinds != 0)),
        UPPER => Some((shape(UPPER_DIGIT)?, digits, true)),
        _ => None,
    }
}

/// The strings as digits, if they have one shape, and whether they look like ids that nothing else would shorten.
pub(super) fn encode<'a>(
    offsets: &'a Offsets,
    data: &[u8],
    context: &Context,
) -> Option<(Encoded<'a>, bool)> {
    const TRIED_FIRST: usize = 16;
    let mut lengths = (0..offsets.items()).map(|slot| offsets.of(slot).len()).filter(|&len| len > 0);
    let len = lengths.next().filter(|&len| len <= LONGEST)?;
    let strings = &data[offsets.span()];
    let first_few = &strings[..len * TRIED_FIRST.min(strings.len() / len)];
    if analyse(first_few, len, context).is_none() || !lengths.all(|other| other == len) {
        return None;
    }
    let (shape, digits, has_letters) = analyse(strings, len, context)?;
    let template = Template::new(&shape);
    let is_id = has_letters && template.digits >= PART;
    let header = [&[DIGITS, len as u8], &shape[..]].concat();
    let estimate = digits.len() / 2 + offsets.items() / 8;
    Some((Encoded { header, ..Encoded::plain(Form::Digits { template, digits, offsets }, estimate) }, is_id))
}
