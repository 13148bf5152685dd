//! How the clauses of a query combine.

use crate::kernel::packing::ones;

/// A clause of one of the searched columns, by their numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ClauseRef {
    pub column: usize,
    pub clause: usize,
}

/// A row's score is the sum of those of the parts that it matches, and nothing from a part that fails as a whole.
pub(crate) enum Logic {
    Leaf(ClauseRef),
    All(Vec<Logic>),
    /// With no parts, no row matches.
    Any(Vec<Logic>),
    Not(Box<Logic>),
}

impl Logic {
    /// `None` for no parts.
    pub(super) fn all(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        Self::joined(parts, Self::All, |part| matches!(part, Self::All(_)))
    }

    pub(super) fn any(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        Self::joined(parts, Self::Any, |part| matches!(part, Self::Any(_)))
    }

    /// Takes over the parts of those that are joined in the same way.
    fn joined(
        parts: impl IntoIterator<Item = Self>,
        join: fn(Vec<Self>) -> Self,
        is_same: fn(&Self) -> bool,
    ) -> Option<Self> {
        let mut flat = Vec::new();
        for part in parts {
            match (is_same(&part), part) {
                (true, Self::All(inner) | Self::Any(inner)) if flat.is_empty() => flat = inner,
                (true, Self::All(inner) | Self::Any(inner)) => flat.extend(inner),
                (_, part) => flat.push(part),
            }
        }
        if flat.len() > 1 { Some(join(flat)) } else { flat.pop() }
    }

    /// Whether it is one clause, or joins only clauses.
    pub fn is_flat(&self) -> bool {
        match self {
            Self::Leaf(_) => true,
            Self::All(parts) | Self::Any(parts) => parts.iter().all(|part| matches!(part, Self::Leaf(_))),
            Self::Not(_) => false,
        }
    }

    /// Whether every matching row has some clause, and so a score.
    pub fn needs_a_clause(&self) -> bool {
        self.cover_cost(&|_| 0).is_some()
    }

    /// The least `cost` in all of a *cover*: clauses of which every matching row has one. `None` if there is none.
    pub fn cover_cost(&self, cost: &impl Fn(ClauseRef) -> u64) -> Option<u64> {
        match self {
            Self::Leaf(leaf) => Some(cost(*leaf)),
            Self::All(parts) => parts.iter().filter_map(|part| part.cover_cost(cost)).min(),
            Self::Any(parts) => {
                parts.iter().try_fold(0_u64, |sum, part| Some(sum.saturating_add(part.cover_cost(cost)?)))
            }
            Self::Not(_) => None,
        }
    }

    /// Visits the clauses of the cover with the least `cost`, or arbitrary ones if there is none.
    fn for_each_in_cover(&self, cost: &impl Fn(ClauseRef) -> u64, visit: &mut impl FnMut(ClauseRef)) {
        match self {
            Self::Leaf(leaf) => visit(*leaf),
            Self::All(parts) => {
                let costs = parts.iter().filter_map(|part| Some((part, part.cover_cost(cost)?)));
                if let Some((cheapest, _)) = costs.min_by_key(|&(_, cost)| cost) {
                    cheapest.for_each_in_cover(cost, visit);
                }
            }
            Self::Any(parts) => parts.iter().for_each(|part| part.for_each_in_cover(cost, visit)),
            Self::Not(_) => {}
        }
    }

    /// The clauses of the cover with the least `cost`, if there is one.
    pub fn cover(&self, cost: &impl Fn(ClauseRef) -> u64) -> Option<Vec<ClauseRef>> {
        let mut clauses = Vec::new();
        self.for_each_in_cover(cost, &mut |leaf| clauses.push(leaf));
        self.needs_a_clause().then_some(clauses)
    }

    /// Visits clauses that every matching row has.
    pub fn for_each_required(&self, visit: &mut impl FnMut(ClauseRef)) {
        match self {
            Self::Leaf(leaf) => visit(*leaf),
            Self::All(parts) => parts.iter().for_each(|part| part.for_each_required(visit)),
            Self::Any(_) | Self::Not(_) => {}
        }
    }

    /// The share of the rows that would match if each clause's `share` fell at random.
    pub fn share(&self, share: &impl Fn(ClauseRef) -> f64) -> f64 {
        match self {
            Self::Leaf(leaf) => share(*leaf).min(1.0),
            Self::All(parts) => parts.iter().map(|part| part.share(share)).product(),
            Self::Any(parts) => 1.0 - parts.iter().map(|part| 1.0 - part.share(share)).product::<f64>(),
            Self::Not(part) => 1.0 - part.share(share),
        }
    }

    /// Which of the `wanted` ones among up to 64 rows match. Their scores are added to `scores`; those of
    /// the others are arbitrary. `clause` does the same for one clause, but adds only to the rows that it matches.
    pub fn evaluate<const ROWS: usize>(
        &self,
        wanted: u64,
        scores: &mut [f32; ROWS],
        clause: &mut impl FnMut(ClauseRef, u64, &mut [f32; ROWS]) -> u64,
    ) -> u64 {
        match self {
            _ if wanted == 0 => 0,
            Self::Leaf(leaf) => clause(*leaf, wanted, scores),
            Self::All(parts) => parts.iter().fold(wanted, |left, part| part.evaluate(left, scores, clause)),
            Self::Any(parts) => parts.iter().fold(0, |matching, part| {
                if let Self::Leaf(leaf) = part {
                    return matching | clause(*leaf, wanted, scores);
                }
                let mut own = [0.0; ROWS];
                let found = part.evaluate(wanted, &mut own, clause);
                ones(found).for_each(|row| scores[row] += own[row]);
                matching | found
            }),
            Self::Not(part) => wanted & !part.evaluate(wanted, &mut [0.0; ROWS], clause),
        }
    }
}
