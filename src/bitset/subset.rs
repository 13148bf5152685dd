//! A read-only set of small numbers that answers rank and select quickly.
//!
//! Roaring bitmaps are how such sets are stored, but their rank and select walk every container.
//! This is the form that reads use: runs where they are few, else a bitmap with running counts.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::Mask;

/// An ascending set of numbers. All but the first form hold only those below 2^32.
#[derive(Debug)]
pub(crate) enum Subset {
    /// Every number below this.
    All(u64),
    /// Run `i` starts at `starts[i]` and has `ranks[i + 1] - ranks[i]` members.
    Runs { starts: Vec<u32>, ranks: Vec<u32> },
    /// `ranks[i]` counts the members in the words before `words[i]`.
    Bits { words: Vec<u64>, ranks: Vec<u32> },
}

impl Subset {
    /// The members of `set`, which are all below `u32::MAX`.
    pub(crate) fn new(set: &RoaringBitmap) -> Self {
        let word_count = set.max().map_or(0, |max| max as usize / 64 + 1);
        Self::from_runs(runs(set), most_runs(word_count))
            .unwrap_or_else(|| Self::flipping(vec![0; word_count], set))
    }

    /// Every number below `len` but those in `missing`, which are all below it too.
    pub(crate) fn all_but(len: u32, missing: &RoaringBitmap) -> Self {
        let word_count = len.div_ceil(64) as usize;
        let mut from = 0;
        let gaps = runs(missing).chain(std::iter::once(len..len));
        let gaps = gaps.map(|run| std::mem::replace(&mut from, run.end)..run.start);
        Self::from_runs(gaps, most_runs(word_count)).unwrap_or_else(|| {
            let mut words = vec![u64::MAX; word_count];
            words[word_count - 1] >>= len.wrapping_neg() % 64;
            Self::flipping(words, missing)
        })
    }

    /// This set less some of its `members`, if that is quicker to derive than to build anew.
    pub(crate) fn without(&self, members: &RoaringBitmap) -> Option<Self> {
        match self {
            Self::All(_) | Self::Runs { .. } => None,
            Self::Bits { words, .. } => Some(Self::flipping(words.clone(), members)),
        }
    }

    /// `None` if there are more than `limit` runs.
    fn from_runs(runs: impl Iterator<Item = Range<u32>>, limit: usize) -> Option<Self> {
        let mut starts = Vec::new();
        let mut ranks = vec![0];
        for run in runs.filter(|run| !run.is_empty()) {
            if starts.len() == limit {
                return None;
            }
            ranks.push(ranks[starts.len()] + (run.end - run.start));
            starts.push(run.start);
        }
        Some(Self::Runs { starts, ranks })
    }

    /// The bitmap `words`, with each of the `bits` flipped.
    fn flipping(mut words: Vec<u64>, bits: &RoaringBitmap) -> Self {
        let mut bits = bits.iter();
        let mut buffer = [0; 1024];
        while let some @ [_, ..] = bits.next_many(&mut buffer) {
            some.iter().for_each(|&bit| words[bit as usize / 64] ^= 1 << (bit % 64));
        }
        let mut ranks = vec![0; words.len() + 1];
        for (at, word) in words.iter().enumerate() {
            ranks[at + 1] = ranks[at] + word.count_ones();
        }
        Self::Bits { words, ranks }
    }

    /// How many members are below `number`, and whether it is a member itself.
    #[inline]
    pub(crate) fn locate(&self, number: u64) -> (u64, bool) {
        match self {
            Self::All(len) => (number.min(*len), number < *len),
            Self::Runs { starts, ranks } => {
                let after = starts.partition_point(|&start| u64::from(start) <= number);
                let Some(run) = after.checked_sub(1) else { return (0, false) };
                let rank = u64::from(ranks[run]) + (number - u64::from(starts[run]));
                let end = u64::from(ranks[after]);
                (rank.min(end), rank < end)
            }
            Self::Bits { words, ranks } => {
                let at = (number / 64).min(words.len() as u64) as usize;
                let word = words.get(at).copied().unwrap_or(0);
                let bit = 1 << (number % 64);
                (u64::from(ranks[at] + (word & (bit - 1)).count_ones()), word & bit != 0)
            }
        }
    }

    /// The ranks of the members within `range`.
    pub(crate) fn ranks(&self, range: Range<u64>) -> Range<u64> {
        self.locate(range.start).0..self.locate(range.end.max(range.start)).0
    }

    /// The member that has `rank` members below it, which must exist.
    #[inline]
    pub(crate) fn select(&self, rank: u64) -> u64 {
        let place = |ranks: &[u32]| {
            let at = ranks.partition_point(|&before| u64::from(before) <= rank) - 1;
            (at, rank - u64::from(ranks[at]))
        };
        match self {
            Self::All(_) => rank,
            Self::Runs { starts, ranks } => {
                let (at, skip) = place(ranks);
                u64::from(starts[at]) + skip
            }
            Self::Bits { words, ranks } => {
                let (at, skip) = place(ranks);
                let rest = (0..skip).fold(words[at], |word, _| word & (word - 1));
                at as u64 * 64 + u64::from(rest.trailing_zeros())
            }
        }
    }

    /// Calls `visit` with each run of members within `range`, in order. Runs may touch.
    pub(crate) fn for_each_run(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        let mut clipped = |start: u64, len: u64| {
            let run = start.max(range.start)..(start + len).min(range.end);
            if !run.is_empty() {
                visit(run);
            }
        };
        match self {
            Self::All(len) => clipped(0, *len),
            Self::Runs { starts, ranks } => {
                let first =
                    starts.partition_point(|&start| u64::from(start) <= range.start).saturating_sub(1);
                let end = starts.partition_point(|&start| u64::from(start) < range.end);
                (first..end)
                    .for_each(|run| clipped(starts[run].into(), (ranks[run + 1] - ranks[run]).into()));
            }
            Self::Bits { words, .. } => {
                for at in range.start / 64..range.end.div_ceil(64).min(words.len() as u64) {
                    let mut word = words[at as usize];
                    while word != 0 {
                        let start = word.trailing_zeros();
                        let len = (word >> start).trailing_ones();
                        clipped(at * 64 + u64::from(start), len.into());
                        word &= u64::MAX.checked_shl(start + len).unwrap_or(0);
                    }
                }
            }
        }
    }

    /// The members within `range`, each plus `shift`.
    pub(crate) fn members(&self, range: Range<u64>, shift: u64) -> Vec<u64> {
        if let Self::Bits { .. } = self {
            return self.mask(range.clone()).positions(range.start + shift);
        }
        let ranks = self.ranks(range.clone());
        let mut members = Vec::with_capacity((ranks.end - ranks.start) as usize);
        self.for_each_run(range, |run| members.extend(run.start + shift..run.end + shift));
        members
    }

    /// One bit for each number in `range`, set for members.
    pub(crate) fn mask(&self, range: Range<u64>) -> Mask {
        let len = (range.end - range.start) as usize;
        if let Self::Bits { words, .. } = self {
            return Mask::window(words, range.start as usize..range.end as usize);
        }
        let mut mask = Mask::none(len);
        let start = range.start;
        self.for_each_run(range, |run| {
            mask.fill((run.start - start) as usize..(run.end - start) as usize, true)
        });
        mask
    }
}

/// A look-up in runs is a binary search, so they are kept only where a bitmap would be far larger.
fn most_runs(word_count: usize) -> usize {
    16 + word_count / 32
}

fn runs(set: &RoaringBitmap) -> impl Iterator<Item = Range<u32>> {
    let mut members = set.iter();
    std::iter::from_fn(move || members.next_range()).map(|run| *run.start()..run.end() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(subset: &Subset, list: &[u64], rng: &mut fastrand::Rng) {
        for number in 0..3100 {
            let found = list.binary_search(&number);
            assert_eq!(subset.locate(number), (found.unwrap_or_else(|rank| rank) as u64, found.is_ok()));
        }
        assert!(list.iter().zip(0..).all(|(&member, rank)| subset.select(rank) == member));
        for _ in 0..50 {
            let start = rng.u64(..3100);
            let range = start..rng.u64(start..3200);
            let within: Vec<u64> = list.iter().copied().filter(|member| range.contains(member)).collect();
            assert_eq!(subset.members(range.clone(), 0), within);
            assert!(subset.mask(range).ones().map(|at| at as u64 + start).eq(within));
        }
    }

    #[test]
    fn both_forms_agree_with_a_sorted_list_however_they_are_built() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bitmap = |list: &[u64]| list.iter().map(|&member| member as u32).collect::<RoaringBitmap>();
        for len in [2944, 3000] {
            for (keep, in_runs) in [(0.0, true), (0.002, true), (0.5, false), (0.998, true), (1.0, true)] {
                let (list, missing): (Vec<u64>, Vec<u64>) = (0..len).partition(|_| rng.f64() < keep);
                for subset in [Subset::new(&bitmap(&list)), Subset::all_but(len as u32, &bitmap(&missing))] {
                    assert_eq!(matches!(subset, Subset::Runs { .. }), in_runs);
                    check(&subset, &list, &mut rng);
                    let (gone, left) = list.split_at(list.len() / 3);
                    subset.without(&bitmap(gone)).inspect(|smaller| check(smaller, left, &mut rng));
                }
            }
        }
    }
}
