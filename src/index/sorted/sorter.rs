//! Sorts a segment's entries by key within the memory budget, spilling sorted runs when they outgrow it.

use super::radix::{SortEntry, sort_bytes, sort_words};
use super::spill::{SpilledRun, merge};
use super::{Sink, stored_key};
use crate::base::{Control, Result};
use crate::filter::{Keys, Lane, is_same};
use crate::kernel::prefetch;
use crate::runtime::{Context, Output};

/// This many runs are merged into one, which bounds the open files and their buffers.
const MAX_RUNS: usize = 64;
/// Keeps counts within the 32 bits that the sort gives them.
const MAX_RUN_BYTES: usize = 1 << 35;
/// A record is the row, the key's length, then the key.
const RECORD_HEADER: usize = 12;
const ENTRIES_BETWEEN_CHECKS: usize = 1 << 16;

/// Takes entries in row order, and gives them back by key and then row, nulls first.
pub(in crate::index) struct Sorter<'a> {
    context: &'a Context,
    control: &'a Control,
    lane: Option<Lane>,
    /// A key that fits a word sits beside its row. For any other, `value` is its place in `records`.
    entries: Output<SortEntry>,
    records: Vec<u8>,
    nulls: Vec<u64>,
    runs: Vec<SpilledRun>,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(lane: Option<Lane>, expected: u64, context: &'a Context, control: &'a Control) -> Self {
        let mut entries =
            context.output((expected as usize).min(context.memory() / 4 / size_of::<SortEntry>()));
        entries.resize(0);
        Self { context, control, lane, entries, records: Vec::new(), nulls: Vec::new(), runs: Vec::new() }
    }

    pub(in crate::index) fn push_nulls(&mut self, rows: impl Iterator<Item = u64>) {
        self.nulls.extend(rows);
    }

    /// Adds `count` or fewer entries, each a place in `keys` that is not null and the row that it belongs to.
    #[inline]
    pub(in crate::index) fn push(
        &mut self,
        keys: &Keys,
        count: usize,
        entries: impl Iterator<Item = (usize, u64)>,
    ) -> Result<()> {
        let words = keys.words();
        let mut len = self.entries.len();
        self.entries.resize(len + count);
        let slots = &mut self.entries[..];
        if let Some(words) = words {
            entries.for_each(|(at, row)| {
                slots[len] = SortEntry { key: words[at], value: row };
                len += 1;
            });
        } else {
            entries.for_each(|(at, row)| {
                slots[len] = SortEntry { key: 0, value: self.records.len() as u64 };
                len += 1;
                let number = self.lane.map(|lane| stored_key(lane, keys.number(at)));
                let key = number.as_ref().map_or_else(|| keys.bytes(at), |number| &number[..]);
                self.records.extend_from_slice(&row.to_le_bytes());
                self.records.extend_from_slice(&(key.len() as u32).to_le_bytes());
                self.records.extend_from_slice(key);
            });
        }
        self.entries.resize(len);
        // Sorting may take a second copy of the entries; the other half of the budget is for reading ahead.
        let held = 2 * size_of_val(&*self.entries) + self.records.len() + size_of_val(&*self.nulls);
        if held > MAX_RUN_BYTES.min(self.context.memory() / 2) { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let run = SpilledRun::write(self.context, |run| self.drain(run))?;
        self.runs.push(run);
        if self.runs.len() == MAX_RUNS {
            let runs = std::mem::take(&mut self.runs);
            self.runs.push(SpilledRun::write(self.context, |run| merge(runs, run, self.control))?);
        }
        Ok(())
    }

    pub(super) fn finish(mut self, sink: &mut impl Sink) -> Result<()> {
        if self.runs.is_empty() {
            return self.drain(sink);
        }
        self.spill()?;
        drop((self.entries, self.records));
        merge(self.runs, sink, self.control)
    }

    /// Sorts what is in memory into `sink`.
    fn drain(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.nulls.drain(..).try_for_each(|row| sink.row(row))?;
        match self.lane.filter(|lane| lane.width() <= 8) {
            Some(lane) => self.drain_words(lane, sink)?,
            None => self.drain_records(sink)?,
        }
        self.entries.resize(0);
        self.records.clear();
        Ok(())
    }

    fn drain_words(&mut self, lane: Lane, sink: &mut impl Sink) -> Result<()> {
        let mut previous = None;
        sort_words(&mut self.entries, self.context, |sorted| {
            for entries in sorted.chunks(ENTRIES_BETWEEN_CHECKS) {
                self.control.check()?;
                for entry in entries {
                    if previous.replace(entry.key) != Some(entry.key) {
                        sink.key(&entry.key.to_be_bytes()[8 - lane.width()..])?;
                    }
                    sink.row(entry.value)?;
                }
            }
            Ok(())
        })
    }

    fn drain_records(&mut self, sink: &mut impl Sink) -> Result<()> {
        const AHEAD: usize = 16;
        let records = &self.records[..];
        let key_of = |place: u64| {
            let (header, rest) = records[place as usize..].split_at(RECORD_HEADER);
            &rest[..u32::from_le(bytemuck::pod_read_unaligned(&header[8..])) as usize]
        };
        sort_bytes(&mut self.entries, &key_of, self.context);
        let mut previous = None;
        for entries in self.entries.chunks(ENTRIES_BETWEEN_CHECKS) {
            self.control.check()?;
            for (at, entry) in entries.iter().enumerate() {
                entries.get(at + AHEAD).inspect(|later| prefetch(&records[later.value as usize]));
                let key = key_of(entry.value);
                if !previous.replace(key).is_some_and(|previous| is_same(previous, key)) {
                    sink.key(key)?;
                }
                sink.row(u64::from_le(bytemuck::pod_read_unaligned(&records[entry.value as usize..][..8])))?;
            }
        }
        Ok(())
    }
}
