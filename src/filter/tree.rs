//! A tree of ANDs and ORs with no NOT in it, and the order of work that evaluates one.

use super::{Junction, Mask};
use crate::base::Result;

/// With no parts, AND is true and OR is false.
pub(crate) enum Tree<T> {
    Join(Junction, Vec<Tree<T>>),
    Leaf(T),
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

    /// The `candidates` that pass. `test` gives those of its candidates that pass a leaf, and is
    /// asked only about rows whose fate is still open.
    pub(crate) fn narrow(&self, candidates: Mask, test: &impl Fn(&T, Mask) -> Result<Mask>) -> Result<Mask> {
        match self {
            _ if !candidates.any() => Ok(candidates),
            Self::Leaf(leaf) => test(leaf, candidates),
            Self::Join(Junction::And, parts) => {
                parts.iter().try_fold(candidates, |left, part| part.narrow(left, test))
            }
            Self::Join(Junction::Or, parts) => {
                let (mut passed, mut open) = (Mask::none(candidates.len()), candidates);
                for part in parts {
                    passed.add(&part.narrow(open.clone(), test)?);
                    open.remove(&passed);
                }
                Ok(passed)
            }
        }
    }
}
