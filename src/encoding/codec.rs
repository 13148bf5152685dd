//! How a page's values are encoded, and their decoding.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::cursor::{Cursor, malformed};
use super::dictionary::Dictionary;
use super::numbers::{Mapping, for_width};
use super::scratch::Scratch;
use super::sink::{Allowance, Ends, NewEnds, ValueSink, grow};
use super::stream::{hull, read_bounds, read_into, read_spans};
use super::symbols::{SLACK, SymbolTable};
use super::values::{ValueKind, ValueType};
use crate::base::Result;
use crate::runtime::Output;

/// The first byte of a codec's header.
pub(super) const PLAIN: u8 = 0;
pub(super) const NUMBERS: u8 = 1;
pub(super) const DICTIONARY: u8 = 2;
pub(super) const SYMBOLS: u8 = 3;

/// The first stage of a page's cascade.
pub(crate) enum Codec {
    /// Fixed-width values as they are, or the lengths of strings and then their bytes.
    Plain,
    /// An integer for each number or boolean.
    Numbers(Mapping),
    /// An integer for each value, which numbers an entry.
    Dictionary(Dictionary),
    /// The lengths of strings in codes, and then the codes.
    Symbols(Arc<SymbolTable>),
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
            (SYMBOLS, ValueType::Bytes { .. }, Some(table)) => Codec::Symbols(table),
            _ => return Err(malformed("page: its codec does not suit its type")),
        })
    }

    /// The memory that the codec keeps alive, a shared table included.
    pub fn memory(&self) -> usize {
        match self {
            Codec::Numbers(Mapping::Alp(alp)) => alp.memory(),
            Codec::Dictionary(dictionary) => dictionary.memory(),
            Codec::Symbols(table) => table.memory(),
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
                    let bounds = &scratch.bounds[span.start..=span.end];
                    let bytes = &stored[bounds[0] as usize..bounds[span.len()] as usize];
                    allowance.spend(bytes.len())?;
                    ends.extend(bounds);
                    grow(data, bytes.len()).copy_from_slice(bytes);
                }
            }
            (Codec::Symbols(table), ValueSink::Bytes { ends, data }) => {
                let decoded = cursor.count(u32::MAX as usize)?;
                let codes = read_bounds(cursor, slots, hull(spans), scratch)?;
                let packed = cursor.rest();
                cursor.take((codes * table.code_bits()).div_ceil(8))?;
                for span in spans {
                    let bounds = &scratch.bounds[span.start..=span.end];
                    allowance.spend(decode_symbols(
                        table,
                        packed,
                        bounds,
                        decoded,
                        ends,
                        data,
                        &mut scratch.starts,
                    )?)?;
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

/// Adds the strings between `bounds`, which take at most `most` bytes, and returns their length.
#[inline]
fn decode_symbols(
    table: &SymbolTable,
    packed: &[u8],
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
