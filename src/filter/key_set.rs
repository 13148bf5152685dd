//! The keys that one term accepts, and the quickest way to test many values against them.

use std::ops::RangeInclusive;

use arrow_buffer::ArrowNativeType;
use hashbrown::HashSet;
use once_cell::race::OnceBox;

use super::Ranges;
use super::expression::Junction;
use super::keys::{Keys, is_same};
use super::order::Lane;
use super::point_table::PointTable;
use crate::bitset::Mask;
use crate::kernel::compare::{Word, mark_where, mark_within};

/// Up to this many edges, one SIMD pass for each stretch beats a look-up for each value.
const FEW_EDGES: usize = 16;

/// A set of keys of one column.
pub(crate) enum KeySet {
    Numbers(NumberSet),
    Bytes(ByteSet),
}

impl From<Ranges<i128>> for KeySet {
    fn from(ranges: Ranges<i128>) -> Self {
        Self::Numbers(NumberSet::new(ranges))
    }
}

impl From<Ranges<Vec<u8>>> for KeySet {
    fn from(ranges: Ranges<Vec<u8>>) -> Self {
        Self::Bytes(ByteSet { ranges, points: OnceBox::new() })
    }
}

impl KeySet {
    pub(super) fn complement(self) -> Self {
        match self {
            Self::Numbers(set) => set.ranges.complement().into(),
            Self::Bytes(set) => set.ranges.complement().into(),
        }
    }

    /// The intersection or union of sets of one column.
    pub(super) fn join(junction: Junction, mut sets: Vec<Self>) -> Self {
        if sets.len() == 1 {
            return sets.remove(0);
        }
        let needed = if junction == Junction::And { sets.len() } else { 1 };
        let mut numbers = Vec::new();
        let mut bytes = Vec::new();
        for set in sets {
            match set {
                Self::Numbers(set) => numbers.push(set.ranges),
                Self::Bytes(set) => bytes.push(set.ranges),
            }
        }
        if bytes.is_empty() {
            Ranges::overlap(numbers, needed).into()
        } else {
            Ranges::overlap(bytes, needed).into()
        }
    }

    /// Whether the least keys are in, and how many edges follow.
    pub(crate) fn outline(&self) -> (bool, usize) {
        match self {
            Self::Numbers(set) => (set.ranges.starts_in(), set.ranges.edges().len()),
            Self::Bytes(set) => (set.ranges.starts_in(), set.ranges.edges().len()),
        }
    }

    /// The share of a column that is likely to be in it, knowing nothing of the column.
    pub(crate) fn guess_selectivity(&self) -> f64 {
        let (starts_in, edges) = self.outline();
        let is_one_key = match self {
            Self::Numbers(set) => matches!(set.ranges.edges(), [start, end] if start.abs_diff(*end) == 1),
            Self::Bytes(set) => matches!(set.ranges.edges(), [start, end] if start.len() + 1 == end.len()),
        };
        let between_edges = if edges % 2 == 1 {
            0.5
        } else if is_one_key {
            0.02
        } else {
            0.2
        };
        if starts_in { 1.0 - between_edges } else { between_edges }
    }

    /// The rows whose key is in the set. Null rows never are.
    pub(crate) fn matches(&self, keys: &Keys) -> Mask {
        let mut mask = match (self, keys.numbers()) {
            (Self::Numbers(set), Some((lane, raw))) => {
                let mut marks = vec![0; keys.len().div_ceil(64)];
                match lane.width() {
                    1 => set.mark::<u8>(lane, raw.typed_data(), &mut marks),
                    2 => set.mark::<u16>(lane, raw.typed_data(), &mut marks),
                    4 => set.mark::<u32>(lane, raw.typed_data(), &mut marks),
                    8 => set.mark::<u64>(lane, raw.typed_data(), &mut marks),
                    _ => set.mark_each(raw.typed_data::<i128>(), |key| key, &mut marks),
                }
                Mask::from_words(marks, keys.len())
            }
            (Self::Bytes(set), None) => set.matches(keys),
            _ => unreachable!("a set is made for the order of the column that it is tested on"),
        };
        if let Some(nulls) = keys.nulls() {
            mask.keep(&nulls.inner().into());
        }
        mask
    }
}

/// A set of keys that are numbers.
pub(crate) struct NumberSet {
    pub(crate) ranges: Ranges<i128>,
    points: OnceBox<Option<PointTable>>,
}

impl NumberSet {
    fn new(ranges: Ranges<i128>) -> Self {
        Self { ranges, points: OnceBox::new() }
    }

    /// Whether it is tested a stretch at a time, and not a value at a time.
    pub(crate) fn is_simple(&self) -> bool {
        self.ranges.edges().len() <= FEW_EDGES
    }

    /// The stretches of the set between `least` and `greatest`.
    pub(crate) fn within(&self, least: i128, greatest: i128) -> impl Iterator<Item = RangeInclusive<i128>> {
        let clamp = move |(start, end): (Option<&i128>, Option<&i128>)| {
            let last = end.map_or(Some(greatest), |end| end.checked_sub(1))?.min(greatest);
            Some(start.map_or(least, |&start| start.max(least))..=last)
        };
        self.ranges.stretches().filter_map(clamp).filter(|stretch| !stretch.is_empty())
    }

    /// Sets the bit of each of `values`, which are in `lane`, whose key is in the set.
    /// `marks` must start clear, and bits past the last value may be set too.
    pub(crate) fn mark<T: Word + ArrowNativeType + Into<u64>>(
        &self,
        lane: Lane,
        values: &[T],
        marks: &mut [u64],
    ) {
        if !self.is_simple() {
            // Each closure has its lane as a constant, which lets it be vectorised.
            return match lane {
                Lane::Unsigned(_) => self.mark_each(values, |value| value.into().into(), marks),
                Lane::Signed(_) => {
                    self.mark_each(values, |value| Lane::Signed(size_of::<T>()).key(value.into()), marks)
                }
                Lane::Float(_) => {
                    self.mark_each(values, |value| Lane::Float(size_of::<T>()).key(value.into()), marks)
                }
            };
        }
        let (least, greatest) = lane.limits();
        for stretch in self.within(least, greatest) {
            lane.for_each_run_of_bits(stretch, |low, span| mark_within(values, low, span, marks));
        }
    }

    /// As [`mark`](Self::mark), by a look-up for each value's `key`.
    fn mark_each<T: Copy + Default>(&self, values: &[T], key: impl Fn(T) -> i128, marks: &mut [u64]) {
        let points = || Box::new(PointTable::new(self.ranges.edges()));
        let Some(points) =
            (!self.is_simple()).then(|| self.points.get_or_init(points)).and_then(Option::as_ref)
        else {
            return mark_where(values, marks, |value| self.ranges.contains(&key(value)));
        };
        points.mark(values, key, marks);
        if self.ranges.starts_in() {
            marks.iter_mut().for_each(|mark| *mark = !*mark);
        }
    }
}

/// A set of keys that are bytes.
pub(crate) struct ByteSet {
    pub(crate) ranges: Ranges<Vec<u8>>,
    /// The one key between each pair of edges, if that is all there is to the set.
    points: OnceBox<Option<HashSet<Vec<u8>>>>,
}

impl ByteSet {
    /// The keys at which it differs from what it starts with, if they are single ones.
    pub(super) fn points(&self) -> Option<&HashSet<Vec<u8>>> {
        let points = self.points.get_or_init(|| {
            let (pairs, odd) = self.ranges.edges().as_chunks::<2>();
            let point =
                |[start, end]: &[Vec<u8>; 2]| (end.strip_suffix(&[0])? == start).then(|| start.clone());
            Box::new(pairs.iter().map(point).collect::<Option<_>>().filter(|_| odd.is_empty()))
        });
        points.as_ref()
    }

    fn matches(&self, keys: &Keys) -> Mask {
        let flip = self.ranges.starts_in();
        match (self.points(), self.ranges.edges().as_chunks::<2>().0) {
            (Some(_), [[only, _]]) => Mask::from_fn(keys.len(), |row| is_same(keys.bytes(row), only) != flip),
            (Some(points), _) => Mask::from_fn(keys.len(), |row| points.contains(keys.bytes(row)) != flip),
            (None, _) => Mask::from_fn(keys.len(), |row| self.ranges.contains(keys.bytes(row))),
        }
    }
}
