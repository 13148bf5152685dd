//! Turns the ranges that decoders name into one batch of reads: near ones merged, large ones split.

use std::ops::Range;

use bytes::Bytes;

use super::{ReadFile, ReadRequest};
use crate::base::{Control, Counter, Result};
use crate::runtime::{Context, waiting};

/// What suits a kind of storage.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    /// A gap this small is cheaper to read than to skip.
    merged_gap: u64,
    /// Larger reads are split, so that their parts travel side by side.
    largest_request: usize,
}

impl Policy {
    pub const NVME: Self = Self { merged_gap: 4 << 10, largest_request: 1 << 20 };
    pub const OBJECT_STORE: Self = Self { merged_gap: 256 << 10, largest_request: 8 << 20 };

    /// The ranges to read for `ranges`, which may overlap or come in any order.
    pub fn merge(self, ranges: &[Range<u64>], context: &Context) -> Vec<Range<u64>> {
        merged(ranges, self.merged_gap, context.memory() as u64 / 8)
    }
}

/// The bytes of a file from `start` on. What is aligned to 16 bytes in the file is so in memory.
#[derive(Clone)]
pub(super) struct FileSpan {
    pub start: u64,
    pub bytes: Bytes,
}

impl FileSpan {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    /// The bytes of a range of the file, if it has them all.
    #[inline]
    pub fn get(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.bytes
            .get(range.start.checked_sub(self.start)? as usize..range.end.checked_sub(self.start)? as usize)
    }
}

/// The bytes of some ranges of a file, in ascending order.
pub(super) struct Spans(Vec<FileSpan>);

impl FromIterator<FileSpan> for Spans {
    fn from_iter<I: IntoIterator<Item = FileSpan>>(spans: I) -> Self {
        Self(spans.into_iter().collect())
    }
}

impl Spans {
    /// Reads `ranges`, which lie within the file and may overlap or come in any order, into one buffer.
    pub fn read(
        file: &dyn ReadFile,
        ranges: &[Range<u64>],
        policy: Policy,
        context: &Context,
        control: &Control,
    ) -> Result<Self> {
        let mut len = 0_usize;
        let place = |run: Range<u64>| {
            let start = len.next_multiple_of(16) + (run.start % 16) as usize;
            len = start + (run.end - run.start) as usize;
            (run.start, start..len)
        };
        let places: Vec<_> = policy.merge(ranges, context).into_iter().map(place).collect();

        context.check_room(len)?;
        let mut buffer = context.output::<u8>(len);
        let mut rest = &mut buffer[..];
        let mut used = 0;
        let parts = places.iter().map(|(offset, place)| {
            let part = rest.split_off_mut(..place.end - used).expect("the buffer has room for all");
            let padding = place.start - std::mem::replace(&mut used, place.end);
            (*offset, &mut part[padding..])
        });
        read_into(file, parts, policy, control)?;
        let bytes = buffer.into_bytes();
        Ok(places.into_iter().map(|(start, place)| FileSpan { start, bytes: bytes.slice(place) }).collect())
    }

    /// The span that `range` is in, if it was read.
    #[inline]
    pub fn around(&self, range: &Range<u64>) -> Option<&FileSpan> {
        self.0[..self.0.partition_point(|span| span.start <= range.start)].last()
    }

    /// A range that was read, to keep.
    pub fn share(&self, range: &Range<u64>) -> Bytes {
        self.around(range).and_then(|span| Some(span.bytes.slice_ref(span.get(range)?))).unwrap_or_default()
    }
}

/// Fills each buffer with the file's bytes from its offset on, by one batch of requests.
pub(super) fn read_into<'a>(
    file: &dyn ReadFile,
    buffers: impl Iterator<Item = (u64, &'a mut [u8])>,
    policy: Policy,
    control: &Control,
) -> Result<()> {
    let mut requests = Vec::new();
    for (start, buffer) in buffers.filter(|(_, buffer)| !buffer.is_empty()) {
        // Equal parts, so that none is a request for a few bytes.
        let part =
            buffer.len().div_ceil(buffer.len().div_ceil(policy.largest_request)).next_multiple_of(4096);
        let parts = (start..).step_by(part).zip(buffer.chunks_mut(part));
        requests.extend(parts.map(|(offset, buffer)| ReadRequest { offset, buffer }));
    }
    if requests.is_empty() {
        return Ok(());
    }
    control.check()?;
    control.count(Counter::Requests, requests.len() as u64);
    control.watch(|| waiting(|| file.read(&mut requests)))
}

/// Sorts and joins the ranges, reading at most `spare` unwanted bytes in gaps.
pub(super) fn merged(ranges: &[Range<u64>], largest_gap: u64, mut spare: u64) -> Vec<Range<u64>> {
    let mut sorted: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
    sorted.sort_unstable_by_key(|range| range.start);
    sorted.dedup_by(|next, kept| {
        let gap = next.start.saturating_sub(kept.end);
        let joins = gap <= largest_gap.min(spare);
        if joins {
            spare -= gap;
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_and_overlapping_ranges_merge_until_the_spare_bytes_are_spent() {
        let ranges = [40..50, 0..10, 5..8, 14..20, 24..30, 60..60];
        assert_eq!(merged(&ranges, 4, 100), [0..30, 40..50]);
        assert_eq!(merged(&ranges, 4, 4), [0..20, 24..30, 40..50]);
        assert_eq!(merged(&ranges, 3, 100), [0..10, 14..20, 24..30, 40..50]);
    }
}
