//! Compresses strings into fixed-width codes of a trained table of symbols, so that each string decodes alone.
//!
//! Codes 0 to 255 stand for single bytes, so any input can be encoded and no code is an escape. The
//! table grows with the data: 9 bits for a few kilobytes of short strings, 13 for megabytes of prose.
//!
//! The table is trained in rounds as FSST's is (Boncz, Neumann and Leis, VLDB 2020). Its codes are those of OnPair
//! (arXiv 2508.02280): wider than a byte, and without escapes.

mod encode;
mod matcher;
mod table;
mod train;

pub(crate) use encode::{Codes, SymbolEncoder};
pub(crate) use table::SymbolTable;

pub(crate) use crate::kernel::symbols::SLACK;
use crate::kernel::symbols::{MAX_CODES, MAX_LEN, Symbol};

/// The codes that stand for single bytes.
const SINGLES: usize = 256;
/// Two codes take more bits than a repeat does.
pub(super) const SHORTEST_REPEAT: usize = 2;
const MIN_BITS: usize = 9;
const MAX_BITS: usize = MAX_CODES.ilog2() as usize;

fn singles() -> impl Iterator<Item = Symbol> {
    (0..SINGLES).map(|byte| Symbol::new(byte as u128, 1))
}

/// The width of the codes of a table of so many symbols, the singles included.
fn code_bits(symbols: usize) -> usize {
    MIN_BITS.max(symbols.next_power_of_two().ilog2() as usize)
}

/// How many of the ascending `items` are `below`. Takes time by the logarithm of the answer, not of the length.
#[inline]
fn count_leading<T>(items: &[T], below: impl Fn(&T) -> bool) -> usize {
    let mut end = 16;
    while items.get(end).is_some_and(&below) {
        end *= 4;
    }
    items[..end.min(items.len())].partition_point(below)
}

#[cfg(test)]
mod tests;
