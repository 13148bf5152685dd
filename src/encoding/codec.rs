//! How a page's values are encoded, and their decoding.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::cursor::{Cursor, malformed};
use super::dictionary::Dictionary;
use super::digits::Template;
use super::numbers::{Mapping, for_width};
use super::prefix;
use super::ranked::Ranked;
use super::scratch::Scratch;
use super::sink::{Allowance, Ends, NewEnds, ValueSink, grow};
use super::stream::{hull, read_bounds, read_into, read_spans};
use super::symbols::{SLACK, SymbolTable};
use super::values::{ValueKind, ValueType};
use crate::base::Result;
use crate::kernel::symbols::PackedCodes;
use crate::runtime::Output;

/// The first byte of a codec's header.
pub(super) const PLAIN: u8 = 0;
pub(super) const NUMBERS: u8 = 1;
pub(super) const DICTIONARY: u8 = 2;
pub(super) const SYMBOLS: u8 = 3;
pub(super) const SYMBOLS_WITH_REPEATS: u8 = 4;
pub(super) const RANKED: u8 = 5;
pub(super) const DIGITS: u8 = 6;
pub(super) const PREFIXED: u8 = 7;

/// The first stage of a page's cascade.
pub(crate) enum Codec {
    /// Fixed-width values as they are, or the lengths of strings and then their bytes.
    Plain,
    /// An integer for each number or boolean.
    Numbers(Mapping),
    /// An integer for each value, which numbers an entry.
    Dictionary(Dictionary),
    /// The lengths of strings in codes, and then the codes.
    Symbols { table: Arc<SymbolTable>, has_repeats: bool },
    /// A rank for each number.
    Ranked(Ranked),
    /// The lengths of strings, and then the digits that fill a template.
    Digits(Template),
    /// The lengths of strings, and then what follows these bytes in each.
    Prefixed(Box<[u8]>),
}

impl Codec {
    /// Reads a codec for `values`. `symbols` is the table that the page names, if any.
    pub fn read(cursor: &mut Cursor, values: ValueType, symbols: Option<Arc<SymbolTable>>) -> Result<Self> {
        Ok(match (cursor.byte()?, values, symbols) {
            (PLAIN, ValueType::Null | ValueType::Fixed { .. } | ValueType::Bytes { .. }, _) => Codec::Plain,
            (NUMBERS, ValueType::Bits, _) => Codec::Numbers(Mapping::read(cursor, 1, ValueKind::Unsigned)?),
            (NUMBERS, ValueType::Fixed { width, kind }, _) => {
                Codec::Numbers(Mapping::read(cursor, width, kind)?)
            }
            (DICTIONARY, ..) => Codec::Dictionary(Dictionary::read(cursor, values)?),
            (tag @ (SYMBOLS | SYMBOLS_WITH_REPEATS), ValueType::Bytes { .. }, Some(table)) => {
                Codec::Symbols { table, has_repeats: tag == SYMBOLS_WITH_REPEATS }
            }
            (RANKED, ValueType::Fixed { width: 1 | 2 | 4 | 8, .. }, _) => {
                Codec::Ranked(Ranked::read(cursor, values)?)
            }
            (DIGITS, ValueType::Bytes { .. }, _) => Codec::Digits(Template::read(cursor)?),
            (PREFIXED, ValueType::Bytes { .. }, _) => Codec::Prefixed(cursor.bytes()?.into()),
            _ => return Err(malformed("page: its codec does not suit its type")),
        })
    }

    /// The memory that the codec keeps alive, a shared table included.
    pub fn memory(&self) -> usize {
        match self {
            Codec::Numbers(Mapping::Alp(alp)) => alp.memory(),
            Codec::Dictionary(dictionary) => dictionary.memory(),
            Codec::Symbols { table, .. } => table.memory(),
            Codec::Ranked(ranked) => ranked.entries.memory(),
            Codec::Digits(template) => template.memory(),
            Codec::Prefixed(prefix) => prefix.len(),
            Codec::Plain | Codec::Numbers(_) => 0,
        }
    }

    /// Whether the values are stored as one stream of integers, which [`Codec::emit`] finishes.
    #[inline]
    pub fn has_integers(&self) -> bool {
        matches!(self, Codec::Numbers(_) | Codec::Dictionary(_))
    }

    /// Adds the values that `integers` stand for. The caller has spent the weight of their slots.
    #[inline]
    pub fn emit(&self, integers: &[u64], sink: &mut ValueSink, allowance: &mut Allowance) -> Result<()> {
        match (self, sink) {
            (Codec::Numbers(mapping), ValueSink::Fixed { width, data }) => {
                mapping.apply(integers, *width, grow(data, integers.len() * *width));
            }
            (Codec::Numbers(_), ValueSink::Bits(bits)) => {
                bits.append_buffer(&BooleanBuffer::collect_bool(integers.len(), |slot| integers[slot] != 0));
            }
            (Codec::Dictionary(dictionary), sink) => dictionary.emit(integers, sink, allowance)?,
            _ => return Err(mismatch()),
        }
        Ok(())
    }

    /// Adds the values in `spans` of the `slots` that `cursor` holds, having spent the weight of those slots.
    pub fn decode(
        &self,
        cursor: &mut Cursor,
        slots: usize,
        spans: &[Range<usize>],
        sink: &mut ValueSink,
        allowance: &mut Allowance,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match (self, sink) {
            (Codec::Plain, ValueSink::Null) => {}
            (Codec::Plain, ValueSink::Fixed { width, data }) => {
                let stored = cursor.take(slots.saturating_mul(*width))?;
                for span in spans {
                    grow(data, span.len() * *width)
                        .copy_from_slice(&stored[span.start * *width..span.end * *width]);
                }
            }
            (Codec::Plain, ValueSink::Bytes { ends, data }) => {
                let total = read_bounds(cursor, slots, hull(spans), scratch)?;
                let stored = cursor.take(total)?;
                for span in spans {
                    let bytes = &stored[add_ends(&scratch.bounds[span.start..=span.end], ends, allowance)?];
                    grow(data, bytes.len()).copy_from_slice(bytes);
                }
            }
            (Codec::Symbols { table, has_repeats }, ValueSink::Bytes { ends, data }) => {
                let decoded = cursor.count(u32::MAX as usize)?;
                let count = read_bounds(cursor, slots, hull(spans), scratch)?;
                let mut room = std::mem::take(&mut scratch.repeats);
                let codes = if *has_repeats {
                    let codes = room.read(cursor, count, scratch, |cursor, literals, scratch| {
                        read_into::<2>(cursor, bytemuck::cast_slice_mut(literals), scratch)
                    })?;
                    PackedCodes { bytes: bytemuck::cast_slice(codes), bits: 16 }
                } else {
                    let codes = PackedCodes { bytes: cursor.rest(), bits: table.code_bits() };
                    cursor.take((count * codes.bits).div_ceil(8))?;
                    codes
                };
                for span in spans {
                    let bounds = &scratch.bounds[span.start..=span.end];
                    allowance.spend(decode_symbols(
                        table,
                        codes,
                        bounds,
                        decoded,
                        ends,
                        data,
                        &mut scratch.starts,
                    )?)?;
                }
                scratch.repeats = room;
            }
            (Codec::Ranked(ranked), ValueSink::Fixed { width, data }) => {
                ranked.decode(cursor, slots, spans, (*width, data), scratch)?
            }
            (Codec::Digits(template), ValueSink::Bytes { ends, data }) => {
                read_bounds(cursor, slots, hull(spans), scratch)?;
                for span in spans {
                    let bytes = add_ends(&scratch.bounds[span.start..=span.end], ends, allowance)?;
                    template.decode(cursor.rest(), bytes, data, scratch)?;
                }
            }
            (Codec::Prefixed(shared), ValueSink::Bytes { ends, data }) => {
                read_bounds(cursor, slots, 0..hull(spans).end, scratch)?;
                for span in spans {
                    add_ends(&scratch.bounds[span.start..=span.end], ends, allowance)?;
                    prefix::decode(shared, cursor.rest(), &scratch.bounds, span, data)?;
                }
            }
            // These integers are the values, so they need not pass through the scratch memory.
            (
                Codec::Numbers(Mapping::Scaled { origin: 0, factor: 1 }),
                ValueSink::Fixed { width: width @ ..=8, data },
            ) if spans == from_ref(&(0..slots)) => {
                let out = grow(data, slots * *width);
                for_width!(*width, N => read_into::<N>(cursor, out.as_chunks_mut().0, scratch))?
            }
            (_, sink) => {
                read_spans(cursor, slots, spans, scratch, |integers| self.emit(integers, sink, allowance))?
            }
        }
        Ok(())
    }
}

#[cold]
fn mismatch() -> crate::base::Error {
    malformed("page: it was written for another type")
}

/// Adds the ends of the strings between `bounds`, and returns the bytes that those span.
#[inline]
fn add_ends(bounds: &[u32], ends: &mut Ends, allowance: &mut Allowance) -> Result<Range<usize>> {
    let bytes = bounds[0] as usize..bounds[bounds.len() - 1] as usize;
    allowance.spend(bytes.len())?;
    ends.extend(bounds);
    Ok(bytes)
}

/// Adds the strings between `bounds`, which take at most `most` bytes, and returns their length.
#[inline]
fn decode_symbols(
    table: &SymbolTable,
    packed: PackedCodes,
    bounds: &[u32],
    most: usize,
    ends: &mut Ends,
    data: &mut Output<u8>,
    starts: &mut Vec<u16>,
) -> Result<usize> {
    let start = data.len();
    let strings = bounds.len() - 1;
    let room = table.decoded_bound((bounds[strings] - bounds[0]) as usize).min(most + SLACK);
    data.resize(start + room);
    let end = match ends.grow(strings, start + room) {
        _ if strings == 0 => start,
        NewEnds::Narrow(ends) => table.decode_run(packed, bounds, data, start, ends, starts)?,
        NewEnds::Wide(ends) => table.decode_run(packed, bounds, data, start, ends, starts)?,
    };
    data.resize(end);
    Ok(end - start)
}
