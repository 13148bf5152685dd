//! Numbers in lists, such as token ids, as their ranks by frequency: the commoner, the fewer bits.

use std::cmp::Reverse;
use std::ops::Range;

use super::codec::RANKED;
use super::cursor::Cursor;
use super::dictionary::{Dictionary, write_numbers};
use super::encoded::{Encoded, Form};
use super::numbers::{Mapping, for_width};
use super::packer::Packer;
use super::repeats;
use super::sampler::Options;
use super::scratch::Scratch;
use super::sink::grow;
use super::values::ValueType;
use crate::base::Result;
use crate::kernel::survey::spread;
use crate::kernel::tiers::{Tiers, WIDEST_TIER, look_up};
use crate::runtime::Output;

/// Values are counted in an array, which this leaves room in for the largest vocabularies.
const WIDEST_RANGE: u64 = 1 << 19;
/// Two ranks take no more bits than a repeat does.
const SHORTEST_REPEAT: usize = 3;

/// How the ranks of a page are written.
pub(crate) struct RankPacking {
    tiers: Tiers,
    has_repeats: bool,
}

impl RankPacking {
    pub(super) fn write(&self, ranks: &[u16], packer: &mut Packer, out: &mut Vec<u8>) {
        let literals =
            if self.has_repeats { repeats::write(ranks, SHORTEST_REPEAT, packer, out) } else { ranks };
        self.tiers.pack(literals, out);
    }
}

/// The tiers in which ranks that occur `counts` times take the fewest bits, and those bits.
fn fit_tiers(counts: impl Iterator<Item = u32>) -> (Tiers, usize) {
    let mut before = vec![0];
    counts.for_each(|count| before.push(before[before.len() - 1] + count as usize));
    let ranks = before.len() - 1;
    let mut best = ([0; 4], usize::MAX);
    for third in 0..WIDEST_TIER {
        for [first, second] in (0..=third).flat_map(|second| (0..=second).map(move |first| [first, second])) {
            let rest = ranks.saturating_sub((1 << first) + (1 << second) + (1 << third));
            let widths = [first, second, third, rest.next_power_of_two().ilog2() as u8];
            let mut end = 0;
            let bits = widths.iter().map(|&width| {
                let start = end;
                end = ranks.min(start + (1 << width));
                (before[end] - before[start]) * (2 + usize::from(width))
            });
            best = std::cmp::min_by_key(best, (widths, bits.sum()), |(_, bits)| *bits);
        }
    }
    (Tiers::new(best.0), best.1)
}

/// The `integers` as ranks, if at most `most_entries` are distinct and they then take under `to_beat` bytes.
pub(super) fn encode<'a>(
    mapping: &Mapping,
    integers: &[u64],
    most_entries: usize,
    to_beat: usize,
    options: Options,
    packer: &mut Packer,
) -> Option<Encoded<'a>> {
    let (base, range) = spread(integers);
    if range >= WIDEST_RANGE.min(16 * integers.len() as u64) {
        return None;
    }
    let place = |integer: &u64| integer.wrapping_sub(base) as usize;
    let mut counts = vec![0_u32; range as usize + 1];
    for some in integers.chunks(16) {
        // Counting one value again and again, as in padding, would wait for each sum.
        match some.iter().fold(0, |differing, integer| differing | (integer ^ some[0])) {
            0 => counts[place(&some[0])] += some.len() as u32,
            _ => some.iter().for_each(|integer| counts[place(integer)] += 1),
        }
    }
    let mut seen: Vec<_> =
        (0_u32..).zip(&counts).filter(|(_, count)| **count > 0).map(|(at, n)| (Reverse(*n), at)).collect();
    if seen.len() > most_entries.min(usize::from(u16::MAX)) {
        return None;
    }
    // Most counts are equal, and this sort passes quickly over those.
    seen.sort_unstable_by_key(|(count, _)| *count);
    let (tiers, bits) = fit_tiers(seen.iter().map(|(count, _)| count.0));

    // Within a tier the order is free, and entries that ascend take few bits.
    (0..).zip(&seen).for_each(|(rank, (_, at))| counts[*at as usize] = 1 + tiers.tier_of(rank) as u32);
    let mut next = tiers.firsts();
    let mut entries = vec![0; seen.len()];
    let mut rank_of = vec![0_u16; counts.len()];
    for (at, &tier) in counts.iter().enumerate().filter(|(_, tier)| **tier > 0) {
        let rank = &mut next[tier as usize - 1];
        entries[*rank as usize] = base.wrapping_add(at as u64);
        rank_of[at] = *rank as u16;
        *rank += 1;
    }
    let rank = |integer: &u64| rank_of[place(integer)];

    let widths = tiers.widths();
    let left = repeats::share_left(
        integers.len(),
        SHORTEST_REPEAT,
        |_| integers.len() / options.rows,
        |run| integers[run].iter().map(rank).collect(),
        |ranks| ranks.iter().map(|&rank| 2 + usize::from(widths[tiers.tier_of(rank.into())])).sum(),
        packer,
    );
    // Repeats take a fifth more time to write and to read.
    let has_repeats = left < 0.8;
    let estimate = (bits as f64 / 8.0 * if has_repeats { left } else { 1.0 }) as usize;
    let mut header = vec![RANKED, has_repeats.into()];
    header.extend(widths);
    write_numbers(mapping, &entries, packer, &mut header);
    (header.len() + estimate < to_beat).then(|| {
        let mut ranks = options.context.output(integers.len());
        ranks.iter_mut().zip(integers).for_each(|(out, integer)| *out = rank(integer));
        let form = Form::Ranks { packing: RankPacking { tiers, has_repeats }, ranks };
        Encoded { header, ..Encoded::plain(form, estimate) }
    })
}

/// A page's distinct numbers in the order of their ranks.
pub(crate) struct Ranked {
    packing: RankPacking,
    pub(super) entries: Dictionary,
}

impl Ranked {
    pub(super) fn read(cursor: &mut Cursor, values: ValueType) -> Result<Self> {
        let has_repeats = cursor.count(1)? == 1;
        let mut widths = [0; 4];
        for width in &mut widths {
            *width = cursor.count(WIDEST_TIER.into())? as u8;
        }
        let packing = RankPacking { tiers: Tiers::new(widths), has_repeats };
        Ok(Ranked { packing, entries: Dictionary::read(cursor, values)? })
    }

    pub fn has_repeats(&self) -> bool {
        self.packing.has_repeats
    }

    /// Adds the values in `spans` of the `slots` that `cursor` holds. Their `width` is 1, 2, 4 or 8.
    pub(super) fn decode(
        &self,
        cursor: &mut Cursor,
        slots: usize,
        spans: &[Range<usize>],
        (width, data): (usize, &mut Output<u8>),
        scratch: &mut Scratch,
    ) -> Result<()> {
        let tiers = &self.packing.tiers;
        let mut emit = |ranks: &[u16]| {
            let out = grow(data, ranks.len() * width);
            for_width!(width, N => look_up::<[u8; N]>(ranks, self.entries.bytes().as_chunks().0, out.as_chunks_mut().0))
        };
        if !self.has_repeats() {
            for span in spans {
                let ranks = scratch.repeats.codes.cut(span.len());
                tiers.unpack(cursor.rest(), slots, span.start, ranks);
                emit(ranks);
            }
            return Ok(());
        }
        let mut room = std::mem::take(&mut scratch.repeats);
        let ranks = room.read(cursor, slots, scratch, |cursor, literals, _| {
            tiers.unpack(cursor.rest(), literals.len(), 0, literals);
            Ok(())
        })?;
        spans.iter().for_each(|span| emit(&ranks[span.clone()]));
        scratch.repeats = room;
        Ok(())
    }
}
