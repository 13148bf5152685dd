//! A page's distinct values, stored once, and the decoding of codes that number them.

use arrow_array::OffsetSizeTrait;
use arrow_buffer::Buffer;

use super::cursor::{Cursor, Put, malformed};
use super::numbers::{Mapping, for_width};
use super::packer::Packer;
use super::scratch::Scratch;
use super::sink::{Allowance, Ends, NewEnds, SLACK, ValueSink, grow};
use super::stream::{read_all, read_bounds};
use super::values::{Offsets, ValueType, Values};
use crate::base::Result;
use crate::kernel::multiversion;
use crate::runtime::Output;

/// The limits that keep a dictionary small enough to be metadata.
pub(super) const MOST_ENTRIES: usize = 1 << 16;
pub(super) const MOST_BYTES: usize = 1 << 20;

/// How the entries of a dictionary of fixed-width values are stored.
pub(super) const RAW_ENTRIES: u8 = 0;
const NUMBER_ENTRIES: u8 = 1;

/// Appends a dictionary of the numbers that `entries` stand for.
pub(super) fn write_numbers(mapping: &Mapping, entries: &[u64], packer: &mut Packer, out: &mut Vec<u8>) {
    out.put_count(entries.len());
    out.push(NUMBER_ENTRIES);
    mapping.write(out);
    packer.write(entries, out);
}

/// At least one value. A code past the last stands for the last.
pub(crate) struct Dictionary {
    len: usize,
    data: Vec<u8>,
    /// The start and length of each string.
    strings: Vec<[u32; 2]>,
    /// Short strings again, each padded to a [`cell_len`] that ends with its length.
    cells: Vec<u8>,
    longest: usize,
    /// Whether all the values have one length.
    is_even: bool,
}

/// The bytes that are copied for each string of a dictionary, if its longest is short.
fn cell_len(longest: usize) -> Option<usize> {
    [8, 16, 32, 64].into_iter().find(|&cell| longest < cell)
}

impl Dictionary {
    pub fn read(cursor: &mut Cursor, values: ValueType) -> Result<Self> {
        let len = cursor.count(MOST_ENTRIES)?;
        let scratch = &mut Scratch::default();
        match values {
            ValueType::Fixed { width, kind } if len > 0 && len * width <= MOST_BYTES => {
                let mut data = vec![0; len * width];
                match cursor.byte()? {
                    RAW_ENTRIES => data.copy_from_slice(cursor.take(len * width)?),
                    NUMBER_ENTRIES => {
                        let mapping = Mapping::read(cursor, width, kind)?;
                        mapping.apply(&read_all(cursor, len, scratch)?, width, &mut data);
                    }
                    _ => return Err(malformed("dictionary")),
                }
                Ok(Dictionary {
                    len,
                    data,
                    strings: Vec::new(),
                    cells: Vec::new(),
                    longest: width,
                    is_even: true,
                })
            }
            ValueType::Bytes { .. } if len > 0 => {
                let total = read_bounds(cursor, len, 0..len, scratch)?;
                let data = cursor.take(total)?.to_vec();
                let strings: Vec<_> =
                    scratch.bounds.windows(2).map(|ends| [ends[0], ends[1] - ends[0]]).collect();
                let longest = strings.iter().map(|[_, len]| *len as usize).max().unwrap_or_default();
                let cell = cell_len(longest).unwrap_or(0);
                let mut cells = vec![0; len * cell];
                for (cell, &[start, len]) in cells.chunks_exact_mut(cell.max(1)).zip(&strings) {
                    cell[..len as usize].copy_from_slice(&data[start as usize..][..len as usize]);
                    cell[cell.len() - 1] = len as u8;
                }
                let is_even = strings.iter().all(|[_, len]| *len as usize == longest);
                Ok(Dictionary { len, data, strings, cells, longest, is_even })
            }
            _ => Err(malformed("dictionary")),
        }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The entries, back to back.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.data
    }

    pub fn memory(&self) -> usize {
        self.data.len() + self.cells.len() + size_of_val(&self.strings[..])
    }

    /// A copy of the entries, in the order of their codes.
    pub fn values(&self) -> Values {
        let data = Buffer::from_slice_ref(&self.data);
        if self.strings.is_empty() {
            return Values::Fixed { width: self.longest, data };
        }
        let ends = self.strings.iter().map(|[start, len]| i64::from(start + len));
        Values::Bytes { offsets: Offsets::from_bounds([0].into_iter().chain(ends).collect()), data }
    }

    /// Adds the value that each code stands for.
    pub fn emit(&self, codes: &[u64], sink: &mut ValueSink, allowance: &mut Allowance) -> Result<()> {
        match sink {
            ValueSink::Fixed { width, data } => {
                self.gather_fixed(codes, *width, grow(data, codes.len() * *width))
            }
            ValueSink::Bytes { ends, data } => self.emit_strings(codes, ends, data, allowance)?,
            ValueSink::Codes { first, codes: numbers } => {
                renumber(codes, self.len as u64 - 1, *first, grow(numbers, codes.len()))
            }
            ValueSink::Null | ValueSink::Bits(_) => return Err(malformed("dictionary")),
        }
        Ok(())
    }

    fn gather_fixed(&self, codes: &[u64], width: usize, out: &mut [u8]) {
        if width.is_power_of_two() && width <= 16 {
            return for_width!(width, N => {
                let entries = self.data.as_chunks::<N>().0;
                let Some(last) = entries.len().checked_sub(1) else { return };
                for (value, &code) in out.as_chunks_mut::<N>().0.iter_mut().zip(codes) {
                    *value = entries[last.min(code as usize)];
                }
            }, 1 2 4 8; 16);
        }
        for (value, &code) in out.chunks_exact_mut(width).zip(codes) {
            value.copy_from_slice(&self.data[(self.len - 1).min(code as usize) * width..][..width]);
        }
    }

    fn emit_strings(
        &self,
        codes: &[u64],
        ends: &mut Ends,
        data: &mut Output<u8>,
        allowance: &mut Allowance,
    ) -> Result<()> {
        let start = data.len();
        // Flags and codes often have one length, and are then gathered as numbers are.
        if self.longest.is_power_of_two() && self.is_even {
            allowance.spend(codes.len() * self.longest)?;
            ends.extend_evenly(codes.len(), self.longest);
            self.gather_fixed(codes, self.longest, grow(data, codes.len() * self.longest));
            return Ok(());
        }
        let mut most = codes.len() * self.longest;
        if let Some(cell) = cell_len(self.longest).filter(|_| self.is_even) {
            allowance.spend(most)?;
            ends.extend_evenly(codes.len(), self.longest);
            let out = grow(data, most + SLACK);
            for_width!(cell, N => copy_even_cells::<N>(self.cells.as_chunks().0, codes, self.longest, out), 8 16 32; 64);
            data.resize(start + most);
            return Ok(());
        }
        // The loose bound spares a pass over the codes, but must not be what makes the buffer grow.
        if start + most + SLACK > data.capacity() {
            most =
                codes.iter().map(|&code| self.strings[(self.len - 1).min(code as usize)][1] as usize).sum();
            Allowance::clone(allowance).spend(most)?;
        }
        data.resize(start + most + SLACK);
        let end = match ends.grow(codes.len(), start + most) {
            NewEnds::Narrow(ends) => self.gather_strings(codes, data, start, ends),
            NewEnds::Wide(ends) => self.gather_strings(codes, data, start, ends),
        };
        data.resize(end);
        allowance.spend(end - start)
    }

    fn gather_strings<O: OffsetSizeTrait>(
        &self,
        codes: &[u64],
        out: &mut [u8],
        at: usize,
        ends: &mut [O],
    ) -> usize {
        match cell_len(self.longest) {
            Some(cell) => {
                for_width!(cell, N => copy_cells::<N, O>(self.cells.as_chunks().0, codes, out, at, ends), 8 16 32; 64)
            }
            None => ends.iter_mut().zip(codes).fold(at, |at, (end, &code)| {
                let [start, len] = self.strings[(self.len - 1).min(code as usize)].map(|part| part as usize);
                out[at..at + len].copy_from_slice(&self.data[start..start + len]);
                *end = O::usize_as(at + len);
                at + len
            }),
        }
    }
}

multiversion! {
    fn renumber(codes: &[u64], last: u64, first: i32, numbers: &mut [i32]) {
        for (number, &code) in numbers.iter_mut().zip(codes) {
            *number = first + code.min(last) as i32;
        }
    }
}

/// Copies the cell of each code, `len` bytes after the last.
#[inline(never)]
fn copy_even_cells<const N: usize>(cells: &[[u8; N]], codes: &[u64], len: usize, out: &mut [u8]) {
    let Some(last) = cells.len().checked_sub(1) else { return };
    // Four at a time share one bounds check.
    let len = len % N;
    let mut copy = |at: usize, codes: &[u64]| {
        let window = &mut out[at * len..][..4 * N];
        for (lane, &code) in codes.iter().enumerate() {
            window[lane * len..][..N].copy_from_slice(&cells[last.min(code as usize)]);
        }
    };
    let (fours, rest) = codes.as_chunks::<4>();
    fours.iter().enumerate().for_each(|(number, codes)| copy(4 * number, codes));
    copy(4 * fours.len(), rest);
}

/// Copies the cell of each code to where the last string ended, and returns where the last ends.
#[inline(never)]
fn copy_cells<const N: usize, O: OffsetSizeTrait>(
    cells: &[[u8; N]],
    codes: &[u64],
    out: &mut [u8],
    mut at: usize,
    ends: &mut [O],
) -> usize {
    let Some(last) = cells.len().checked_sub(1) else { return at };
    // Four at a time share one bounds check.
    let mut copy = |codes: &[u64], ends: &mut [O]| {
        let window = &mut out[at..][..4 * N];
        let mut filled = 0;
        for (end, &code) in ends.iter_mut().zip(codes) {
            let cell = &cells[last.min(code as usize)];
            window[filled..filled + N].copy_from_slice(cell);
            filled += usize::from(cell[N - 1]) % N;
            *end = O::usize_as(at + filled);
        }
        at += filled;
    };
    let ((codes, last_codes), (ends, last_ends)) = (codes.as_chunks::<4>(), ends.as_chunks_mut::<4>());
    for (codes, ends) in codes.iter().zip(ends) {
        copy(codes, ends);
    }
    copy(last_codes, last_ends);
    at
}
