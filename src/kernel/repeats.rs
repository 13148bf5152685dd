//! Finds the repeats in a run of codes, and copies them back. This is LZ77 (Ziv and Lempel, 1977) on codes in place
//! of bytes: there are a quarter as many places to look at, and distances are as much shorter.

use super::packing::word_at;
use super::{multiversion, vectorized};

/// Short runs are copied at this fixed length, so buffers need as much to spare.
pub(crate) const COPIED: usize = 16;
const SLOTS: usize = 1 << 14;

/// A run of codes, as the repeats in it and the literals that are left.
#[derive(Default)]
pub(crate) struct RepeatFinder {
    /// For each repeat: the literals since the last, its length, and how far back its first copy is.
    pub fields: [Vec<u64>; 3],
    pub literals: Vec<u16>,
    /// By the hash of a few codes: 16 further bits of that hash, above the low bits of where they were last seen.
    last_seen: Vec<u32>,
    /// The codes of all earlier runs. Counting on spares clearing the table.
    passed: u16,
    /// For each place, how far back its codes were last seen, and a bit that is set if they were.
    distances: Vec<u16>,
    flags: Vec<u64>,
}

impl RepeatFinder {
    /// Takes each repeat of at least `shortest` codes, which is 2 to 4, greedily.
    pub fn find(&mut self, codes: &[u16], shortest: usize) {
        vectorized(
            #[inline(always)]
            || {
                self.note_places(codes, shortest);
                self.choose(codes, shortest);
            },
        );
    }

    /// A pass of its own, as it then has no branch to mispredict.
    #[inline(always)]
    fn note_places(&mut self, codes: &[u16], shortest: usize) {
        let places = codes.len().saturating_sub(3);
        self.last_seen.resize(SLOTS, 0);
        self.distances.resize(self.distances.len().max(places), 0);
        self.flags.clear();
        let last_seen = &mut self.last_seen[..SLOTS];
        let multiplier = 0x9E37_79B9_7F4A_7C15_u64 << (64 - 16 * shortest);
        let mut place = self.passed;
        for (group, distances) in self.distances[..places].chunks_mut(64).enumerate() {
            let start = 64 * group;
            let mut flags = 0;
            for (lane, (distance, four)) in
                distances.iter_mut().zip(codes[start..].array_windows()).enumerate()
            {
                let hash = bytemuck::cast::<[u16; 4], u64>(*four).wrapping_mul(multiplier);
                let now = (hash >> 18) as u32 & 0xFFFF_0000 | u32::from(place);
                let then = std::mem::replace(&mut last_seen[(hash >> (64 - SLOTS.ilog2())) as usize], now);
                *distance = place.wrapping_sub(then as u16);
                let is_seen =
                    ((now ^ then) >> 16 == 0) & (usize::from(*distance).wrapping_sub(1) < start + lane);
                flags |= u64::from(is_seen) << lane;
                place = place.wrapping_add(1);
            }
            self.flags.push(flags);
        }
        self.passed = self.passed.wrapping_add(codes.len() as u16);
    }

    #[inline(always)]
    fn choose(&mut self, codes: &[u16], shortest: usize) {
        self.fields.iter_mut().for_each(Vec::clear);
        self.literals.clear();
        let [gaps, lengths, distances] = &mut self.fields;
        let flags = bytemuck::cast_slice::<_, u8>(&self.flags);
        let mut done = 0;
        let mut at = 0;
        while at < 8 * flags.len() {
            let ahead = word_at(flags, at / 8) >> (at % 8);
            if ahead == 0 {
                at += 56;
                continue;
            }
            at += ahead.trailing_zeros() as usize;
            let distance = usize::from(self.distances[at]);
            let length = common_len(&codes[at - distance..], &codes[at..]);
            if length < shortest {
                at += 1;
                continue;
            }
            match codes[done..].first_chunk::<COPIED>() {
                Some(window) if at - done <= COPIED => {
                    let kept = self.literals.len() + at - done;
                    self.literals.extend_from_slice(window);
                    self.literals.truncate(kept);
                }
                _ => self.literals.extend_from_slice(&codes[done..at]),
            }
            gaps.push((at - done) as u64);
            lengths.push(length as u64);
            distances.push(distance as u64);
            at += length;
            done = at;
        }
        self.literals.extend_from_slice(&codes[done..]);
    }
}

/// How many codes at the start of `later` are those of `earlier`, which is the longer.
#[inline(always)]
fn common_len(earlier: &[u16], later: &[u16]) -> usize {
    let mut len = 0;
    for (ours, theirs) in later.as_chunks::<8>().0.iter().zip(earlier.as_chunks::<8>().0) {
        let differing = bytemuck::cast::<_, u128>(*ours) ^ bytemuck::cast::<_, u128>(*theirs);
        if differing != 0 {
            return len + differing.trailing_zeros() as usize / 16;
        }
        len += 8;
    }
    len + later[len..].iter().zip(&earlier[len..]).take_while(|(ours, theirs)| ours == theirs).count()
}

multiversion! {
    /// Undoes [`RepeatFinder::find`]. `literals` and `out` each have [`COPIED`] to spare.
    /// `None` unless the repeats and the literals fill `out` exactly.
    pub(crate) fn copy_repeats(fields: [&[u32]; 3], literals: &[u16], out: &mut [u16]) -> Option<()> {
        let [gaps, lengths, distances] = fields;
        let mut literals = literals;
        let mut at = 0;
        for ((&gap, &length), &distance) in gaps.iter().zip(lengths).zip(distances) {
            let [gap, length, distance] = [gap as usize, length as usize, distance as usize];
            if gap <= COPIED {
                *out.get_mut(at..at + COPIED)?.first_chunk_mut::<COPIED>()? = *literals.first_chunk()?;
            } else {
                out.get_mut(at..at + gap)?.copy_from_slice(literals.get(..gap)?);
            }
            literals = literals.get(gap..)?;
            at += gap;
            let from = at.checked_sub(distance)?;
            if length <= distance.min(COPIED) {
                let reach = out.get_mut(from..at + COPIED)?;
                *reach.last_chunk_mut::<COPIED>()? = *reach.first_chunk()?;
            } else {
                copy_long(out.get_mut(from..at + length)?, distance)?;
            }
            at += length;
        }
        out.get_mut(at..).filter(|rest| rest.len() == literals.len())?.copy_from_slice(literals);
        Some(())
    }
}

/// Fills `out` with copies of its first `filled`.
#[inline(never)]
fn copy_long(out: &mut [u16], mut filled: usize) -> Option<()> {
    while (1..out.len()).contains(&filled) {
        out.copy_within(..filled.min(out.len() - filled), filled);
        filled *= 2;
    }
    (filled > 0).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_literals_give_back_the_codes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut finder = RepeatFinder::default();
        for (len, shortest) in
            [0, 1, 4, 5, 63, 64, 67, 900, 140_000].into_iter().zip([2, 3, 4].into_iter().cycle())
        {
            let mut codes: Vec<u16> = Vec::new();
            while codes.len() < len {
                let distance = random.usize(1..=1 << random.clone().u32(..18)).min(codes.len());
                for _ in 0..random.usize(..40).min(distance * 40) {
                    codes.push(codes[codes.len() - distance]);
                }
                codes.extend((0..random.usize(1..20)).map(|_| random.u16(..)));
            }
            codes.truncate(len);
            finder.find(&codes, shortest);
            assert!(len < 900 || finder.literals.len() < len * 2 / 3, "{} of {len}", finder.literals.len());
            let fields =
                finder.fields.each_ref().map(|field| Vec::from_iter(field.iter().map(|&n| n as u32)));
            let fields = fields.each_ref().map(Vec::as_slice);
            let literals = [&finder.literals[..], &[0; COPIED]].concat();
            let mut out = vec![0; len + COPIED];
            assert_eq!(copy_repeats(fields, &literals, &mut out), Some(()));
            assert_eq!(out[..len], codes);
            assert_eq!(copy_repeats(fields, &literals, &mut out[1..]), None);
        }
        assert_eq!(copy_repeats([&[1], &[3], &[0]], &[0; 1 + COPIED], &mut [0; 4 + COPIED]), None);
        assert_eq!(copy_repeats([&[1], &[3], &[2]], &[0; 1 + COPIED], &mut [0; 4 + COPIED]), None);
    }
}
