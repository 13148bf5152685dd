//! A set of row ids: what a filter selects, and what an index answers.

use std::ops::Range;

use super::Mask;

/// A set is kept as one bit an id when that takes at most this many bits for each member.
const DENSE_BITS_PER_ID: u64 = 1024;

/// An immutable set of row ids.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowSet {
    /// Bit `i` of the mask stands for id `start + i`.
    dense: Option<(u64, Mask)>,
    /// Ascending; empty when the set is dense.
    sparse: Vec<u64>,
    len: u64,
}

impl RowSet {
    /// Whether `count` ids within `span` are best kept as a mask.
    pub(crate) fn suits_mask(count: u64, span: u64) -> bool {
        count > 0 && span / DENSE_BITS_PER_ID <= count
    }

    /// `ids` must be strictly ascending.
    pub(crate) fn from_sorted(ids: Vec<u64>) -> Self {
        let len = ids.len() as u64;
        match ids[..] {
            [first, .., last] if Self::suits_mask(len, last - first) => {
                let mut mask = Mask::none((last - first) as usize + 1);
                ids.iter().for_each(|id| mask.set((id - first) as usize));
                Self { dense: Some((first, mask)), sparse: Vec::new(), len }
            }
            _ => Self { dense: None, sparse: ids, len },
        }
    }

    /// The ids `start + i` for each set bit `i`.
    pub(crate) fn from_mask(start: u64, mask: Mask) -> Self {
        let len = mask.count() as u64;
        if Self::suits_mask(len, mask.len() as u64) {
            return Self { dense: Some((start, mask)), sparse: Vec::new(), len };
        }
        Self::from_sorted(mask.positions(start))
    }

    /// The union of `parts`, which may overlap and come in any order.
    pub(crate) fn union(mut parts: Vec<RowSet>) -> Self {
        parts.retain(|part| !part.is_empty());
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_default();
        }
        let start = parts.iter().map(|part| part.span().start).min().unwrap_or(0);
        let end = parts.iter().map(|part| part.span().end).max().unwrap_or(0);
        if !Self::suits_mask(parts.iter().map(RowSet::len).sum(), end - start) {
            let mut ids: Vec<u64> = parts.iter().flat_map(RowSet::iter).collect();
            ids.sort();
            ids.dedup();
            return Self::from_sorted(ids);
        }
        let mut all = Mask::none((end - start) as usize);
        for part in &parts {
            part.sparse.iter().for_each(|id| all.set((id - start) as usize));
            if let Some((first, mask)) = &part.dense {
                all.insert((first - start) as usize, mask.words());
            }
        }
        Self::from_mask(start, all)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A range that holds every member.
    pub(crate) fn span(&self) -> Range<u64> {
        match (&self.dense, self.sparse.first().zip(self.sparse.last())) {
            (Some((start, mask)), _) => *start..start + mask.len() as u64,
            (None, Some((first, last))) => *first..last + 1,
            (None, None) => 0..0,
        }
    }

    /// Takes constant time unless the set holds under a thousandth of its span.
    #[inline]
    pub(crate) fn contains(&self, id: u64) -> bool {
        match &self.dense {
            Some((start, mask)) => mask.get(id.wrapping_sub(*start) as usize),
            None => self.sparse.binary_search(&id).is_ok(),
        }
    }

    /// The members, ascending.
    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        let dense = self.dense.iter().flat_map(|(start, mask)| mask.ones().map(move |at| start + at as u64));
        dense.chain(self.sparse.iter().copied())
    }

    /// The members, ascending.
    pub(crate) fn to_vec(&self) -> Vec<u64> {
        match &self.dense {
            Some((start, mask)) => mask.positions(*start),
            None => self.sparse.clone(),
        }
    }

    /// The members that lie in `ids`.
    pub(crate) fn within(&self, ids: Range<u64>) -> Self {
        let shared = ids.start.max(self.span().start)..ids.end.min(self.span().end);
        if self.dense.is_some() && !shared.is_empty() {
            return Self::from_mask(shared.start, self.mask(shared));
        }
        let [from, to] = [ids.start, ids.end].map(|end| self.sparse.partition_point(|&id| id < end));
        Self::from_sorted(self.sparse[from..to.max(from)].to_vec())
    }

    /// One bit for each id of `ids`, set for the members.
    pub(crate) fn mask(&self, ids: Range<u64>) -> Mask {
        if let Some((start, mask)) = &self.dense
            && *start <= ids.start
            && ids.end <= self.span().end
        {
            return mask.slice((ids.start - start) as usize..(ids.end - start) as usize);
        }
        let mut window = Mask::none((ids.end - ids.start) as usize);
        match &self.dense {
            Some((start, mask)) => {
                let shared = ids.start.max(*start)..ids.end.min(self.span().end);
                if !shared.is_empty() {
                    let part = mask.slice((shared.start - start) as usize..(shared.end - start) as usize);
                    window.insert((shared.start - ids.start) as usize, part.words());
                }
            }
            None => {
                let from = self.sparse.partition_point(|&id| id < ids.start);
                let members = self.sparse[from..].iter().take_while(|&&id| id < ids.end);
                members.for_each(|id| window.set((id - ids.start) as usize));
            }
        }
        window
    }

    /// Its ids that `other` has too.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        match &self.dense {
            Some((start, mask)) => {
                Self::from_mask(*start, other.mask(*start..start + mask.len() as u64).kept(mask))
            }
            None => Self::from_sorted(self.iter().filter(|&id| other.contains(id)).collect()),
        }
    }
}
