//! Turns the ranges that decoders name into one batch of reads: near ones merged, large ones split.

use std::ops::Range;

use bytes::Bytes;

use super::{ReadFile, ReadRequest};
use crate::base::{Control, Counter, Result};
use crate::runtime::Context;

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
    pub const CACHE: Self = Self { merged_gap: 0, largest_request: usize::MAX };
}

/// The bytes of some ranges of a file.
pub(super) struct Spans {
    /// Ascending ranges of the file, each with its start in `bytes`.
    spans: Vec<(Range<u64>, usize)>,
    pub bytes: Bytes,
}

impl Spans {
    /// Reads `ranges`, which lie within the file and may overlap or come in any order.
    pub fn read_file(
        file: &dyn ReadFile,
        ranges: &[Range<u64>],
        policy: Policy,
        context: &Context,
        control: &Control,
    ) -> Result<Self> {
        Self::read(ranges, policy, context, |requests| {
            control.check()?;
            control.count(Counter::Requests, requests.len() as u64);
            file.read(requests)
        })
    }

    /// Has `fill` serve the requests that `ranges` come to, if there are any.
    pub fn read(
        ranges: &[Range<u64>],
        policy: Policy,
        context: &Context,
        fill: impl FnOnce(&mut [ReadRequest<'_>]) -> Result<()>,
    ) -> Result<Self> {
        let mut len = 0_usize;
        let place = |span: Range<u64>| {
            // What is aligned in the file stays aligned in memory.
            let start = len.next_multiple_of(16) + (span.start % 16) as usize;
            len = start + (span.end - span.start) as usize;
            (span, start)
        };
        let spans: Vec<_> =
            merged(ranges, policy.merged_gap, context.memory() as u64 / 8).into_iter().map(place).collect();

        context.check_room(len)?;
        let mut buffer = context.output::<u8>(len);
        let mut rest = &mut buffer[..];
        let mut used = 0;
        let mut requests = Vec::with_capacity(spans.len());
        for (span, start) in &spans {
            let (bytes, after) = rest[start - used..].split_at_mut((span.end - span.start) as usize);
            rest = after;
            used = start + bytes.len();
            let offsets = span.clone().step_by(policy.largest_request);
            let parts = offsets.zip(bytes.chunks_mut(policy.largest_request));
            requests.extend(parts.map(|(offset, buffer)| ReadRequest { offset, buffer }));
        }
        if !requests.is_empty() {
            fill(&mut requests)?;
        }
        Ok(Self { spans, bytes: buffer.into_bytes() })
    }

    /// Where a range of the file is in `bytes`, if it was read.
    #[inline]
    pub fn locate(&self, range: &Range<u64>) -> Option<Range<usize>> {
        let after = self.spans.partition_point(|(span, _)| span.start <= range.start);
        let (span, start) = self.spans.get(after.checked_sub(1)?)?;
        let at = |offset| start + (offset - span.start) as usize;
        (range.start <= range.end && range.end <= span.end).then(|| at(range.start)..at(range.end))
    }
}

/// Sorts and joins the ranges, reading at most `spare` unwanted bytes in gaps.
fn merged(ranges: &[Range<u64>], largest_gap: u64, mut spare: u64) -> Vec<Range<u64>> {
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
