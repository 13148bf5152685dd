//! A uniform sample of a scan's rows, without replacement.

use super::scan::Scan;
use crate::base::Result;
use crate::table::select::FilterPlan;

/// The first `count` of a shuffle of `0..len`: Fisher and Yates's, keeping only the places that it has swapped.
fn shuffled(len: u64, count: u64, seed: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut swapped = foldhash::HashMap::default();
    let draw = |at: u64| {
        let other = random.u64(at..len);
        let ours = swapped.remove(&at).unwrap_or(at);
        if other == at { ours } else { swapped.insert(other, ours).unwrap_or(other) }
    };
    (0..count.min(len)).map(draw).collect()
}

impl Scan {
    /// The ids of `count` of the rows that pass, in random order.
    pub(super) fn sampled(&self, filter: Option<&FilterPlan>, count: u64, seed: u64) -> Result<Vec<u64>> {
        let Self { snapshot, control, .. } = self;
        let Some(filter) = filter else {
            let first = snapshot.fragments.count(0..self.ids.start, control)?;
            let positions = shuffled(snapshot.fragments.count(self.ids.clone(), control)?, count, seed);
            return positions.into_iter().map(|position| snapshot.id_at(first + position, control)).collect();
        };
        let passing = filter.select(control)?;
        let mut drawn = shuffled(passing.len(), count, seed);
        let mut ascending: Vec<_> = (0..drawn.len()).collect();
        ascending.sort_unstable_by_key(|&at| drawn[at]);
        let mut ids = passing.iter();
        let mut reached = 0;
        for at in ascending {
            let position = drawn[at];
            drawn[at] = ids
                .nth((position - reached) as usize)
                .expect("the positions are distinct, and within the set");
            reached = position + 1;
        }
        Ok(drawn)
    }
}
