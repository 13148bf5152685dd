//! A tree of ANDs and ORs with no NOT in it, and the order of work that evaluates one.

use super::Junction;
use crate::base::{Result, sort};
use crate::bitset::Mask;

/// With no parts, AND is true and OR is false.
pub(crate) enum Tree<T> {
    Join(Junction, Vec<Tree<T>>),
    Leaf(T),
}

/// What evaluating part of a filter is expected to do.
#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    /// Nanoseconds for each row tested.
    pub(crate) cost: f64,
    /// The share of the rows that pass.
    pub(crate) selectivity: f64,
}

impl Outlook {
    /// The share of the rows that go on to the next part of a join.
    fn left_open(self, junction: Junction) -> f64 {
        if junction == Junction::And { self.selectivity } else { 1.0 - self.selectivity }
    }
}

/// A leaf whose outlook is known.
pub(crate) trait Weighed {
    fn outlook(&self) -> Outlook;
}

impl<T> Tree<T> {
    pub(crate) fn constant(passes: bool) -> Self {
        Self::Join(if passes { Junction::And } else { Junction::Or }, Vec::new())
    }

    /// Whether every row passes or none does, if that is known without reading any.
    pub(crate) fn as_constant(&self) -> Option<bool> {
        match self {
            Self::Join(junction, parts) if parts.is_empty() => Some(*junction == Junction::And),
            _ => None,
        }
    }

    /// Joins `parts`, flattening and folding constants.
    pub(crate) fn join(junction: Junction, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::Join(inner, parts) if inner == junction => flat.extend(parts),
                decisive if decisive.as_constant().is_some() => return decisive,
                other => flat.push(other),
            }
        }
        <[Self; 1]>::try_from(flat).map_or_else(|flat| Self::Join(junction, flat), |[only]| only)
    }

    pub(crate) fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a T)) {
        match self {
            Self::Join(_, parts) => parts.iter().for_each(|part| part.for_each(visit)),
            Self::Leaf(leaf) => visit(leaf),
        }
    }

    pub(crate) fn try_for_each_mut(&mut self, visit: &impl Fn(&mut T) -> Result<()>) -> Result<()> {
        match self {
            Self::Join(_, parts) => parts.iter_mut().try_for_each(|part| part.try_for_each_mut(visit)),
            Self::Leaf(leaf) => visit(leaf),
        }
    }

    /// Puts a tree in the place of each leaf.
    pub(super) fn try_flat_map(self, convert: &dyn Fn(T) -> Result<Self>) -> Result<Self> {
        match self {
            Self::Join(junction, parts) => {
                let parts = parts.into_iter().map(|part| part.try_flat_map(convert));
                Ok(Self::join(junction, parts.collect::<Result<Vec<_>>>()?))
            }
            Self::Leaf(leaf) => convert(leaf),
        }
    }

    /// Those of `len` rows that pass. `test` gives all that pass a leaf.
    pub(super) fn passing(&self, len: usize, test: &dyn Fn(&T) -> Result<Mask>) -> Result<Mask> {
        let (junction, parts) = match self {
            Self::Leaf(leaf) => return test(leaf),
            Self::Join(junction, parts) => (*junction, parts),
        };
        let mut passing = if junction == Junction::And { Mask::all(len) } else { Mask::none(len) };
        for part in parts {
            let part = part.passing(len, test)?;
            if junction == Junction::And { passing.keep(&part) } else { passing.add(&part) }
        }
        Ok(passing)
    }

    pub(crate) fn try_map<U>(self, convert: &impl Fn(T) -> Result<U>) -> Result<Tree<U>> {
        Ok(match self {
            Self::Join(junction, parts) => Tree::Join(
                junction,
                parts.into_iter().map(|part| part.try_map(convert)).collect::<Result<_>>()?,
            ),
            Self::Leaf(leaf) => Tree::Leaf(convert(leaf)?),
        })
    }
}

impl<T: Weighed> Tree<T> {
    /// Takes the parts to be independent.
    pub(crate) fn outlook(&self) -> Outlook {
        let (junction, parts) = match self {
            Self::Leaf(leaf) => return leaf.outlook(),
            Self::Join(junction, parts) => (*junction, parts),
        };
        let (cost, open) = parts.iter().map(Self::outlook).fold((0.0, 1.0), |(cost, open), part| {
            (cost + open * part.cost, open * part.left_open(junction))
        });
        Outlook { cost, selectivity: if junction == Junction::And { open } else { 1.0 - open } }
    }

    /// The parts of a join, led by those that settle the most rows for their cost.
    pub(crate) fn in_order(junction: Junction, parts: &[Self]) -> Vec<&Self> {
        let worth = |outlook: Outlook| (1.0 - outlook.left_open(junction)) / outlook.cost;
        let mut parts: Vec<_> = parts.iter().map(|part| (worth(part.outlook()), part)).collect();
        sort::sort_by(&mut parts, |a, b| b.0.total_cmp(&a.0));
        parts.into_iter().map(|(_, part)| part).collect()
    }

    /// The `candidates` that pass. `test` gives those of its candidates that pass a leaf, and is
    /// asked only about rows whose fate is still open.
    pub(crate) fn narrow(&self, candidates: Mask, test: &impl Fn(&T, Mask) -> Result<Mask>) -> Result<Mask> {
        match self {
            _ if !candidates.any() => Ok(candidates),
            Self::Leaf(leaf) => test(leaf, candidates),
            Self::Join(Junction::And, parts) => Self::in_order(Junction::And, parts)
                .into_iter()
                .try_fold(candidates, |left, part| part.narrow(left, test)),
            Self::Join(Junction::Or, parts) => {
                let mut passed = Mask::none(candidates.len());
                let mut open = candidates;
                for part in Self::in_order(Junction::Or, parts) {
                    passed.add(&part.narrow(open.clone(), test)?);
                    open.remove(&passed);
                }
                Ok(passed)
            }
        }
    }
}
