//! Sets of keys as sorted edges. Comparisons, IN lists and prefixes, and any mix of them on one
//! column, all come down to one such set.

use std::borrow::Borrow;
use std::ops::Range;

/// A set of keys. Each edge is the first key of a stretch that is in where the one before was out,
/// or the other way round.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ranges<K> {
    /// Whether the keys before the first edge are in.
    starts_in: bool,
    /// Strictly ascending.
    edges: Vec<K>,
}

impl<K: Ord> Ranges<K> {
    /// The keys from `first` on.
    pub(super) fn at_least(first: K) -> Self {
        Self { starts_in: false, edges: vec![first] }
    }

    /// The keys in any of `ranges`.
    pub(crate) fn covering(mut ranges: Vec<Range<K>>) -> Self {
        ranges.retain(|range| range.start < range.end);
        ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        let mut edges: Vec<K> = Vec::with_capacity(2 * ranges.len());
        for range in ranges {
            match edges.last_mut() {
                Some(end) if range.end <= *end => {}
                Some(end) if range.start <= *end => *end = range.end,
                _ => edges.extend([range.start, range.end]),
            }
        }
        Self { starts_in: false, edges }
    }

    pub(super) fn complement(self) -> Self {
        Self { starts_in: !self.starts_in, ..self }
    }

    /// The keys that lie in at least `needed` of `sets`.
    pub(super) fn overlap(sets: Vec<Self>, needed: usize) -> Self {
        let mut depth = sets.iter().filter(|set| set.starts_in).count();
        let mut crossings: Vec<(K, bool)> = Vec::new();
        for set in sets {
            crossings.extend(set.edges.into_iter().zip([!set.starts_in, set.starts_in].into_iter().cycle()));
        }
        crossings.sort_by(|a, b| a.0.cmp(&b.0));
        let mut result = Self { starts_in: depth >= needed, edges: Vec::new() };
        for (edge, enters) in crossings {
            let was_in = depth >= needed;
            depth = if enters { depth + 1 } else { depth - 1 };
            if was_in != (depth >= needed) && result.edges.pop_if(|last| *last == edge).is_none() {
                result.edges.push(edge);
            }
        }
        result
    }

    pub(crate) fn starts_in(&self) -> bool {
        self.starts_in
    }

    pub(crate) fn edges(&self) -> &[K] {
        &self.edges
    }

    /// Each stretch that is in, from its first key to the key after its last; `None` is unbounded.
    pub(crate) fn stretches(&self) -> impl Iterator<Item = (Option<&K>, Option<&K>)> {
        let starts = (usize::from(!self.starts_in)..=self.edges.len()).step_by(2);
        starts.map(|at| (at.checked_sub(1).map(|before| &self.edges[before]), self.edges.get(at)))
    }

    #[inline]
    pub(crate) fn contains<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        (self.edges.partition_point(|edge| edge.borrow() <= key) % 2 == 1) != self.starts_in
    }

    /// Whether the keys from `least` to `greatest` are all in or all out; `None` if they are mixed.
    /// Both are on the scale of `measure`, which must keep the order of keys.
    #[inline]
    pub(crate) fn verdict(&self, least: i128, greatest: i128, measure: impl Fn(&K) -> i128) -> Option<bool> {
        let passed = self.edges.partition_point(|edge| measure(edge) <= least);
        let is_uniform = self.edges.get(passed).is_none_or(|next| measure(next) > greatest);
        is_uniform.then_some((passed % 2 == 1) != self.starts_in)
    }
}
