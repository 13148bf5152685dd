//! Which ids in a range are alive, for indexes that keep figures of their live rows.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

use prost::Message;

use super::snapshot::Fragments;
use crate::base::{Control, Result};

impl Fragments {
    /// The live ids in `ids`, as ascending runs.
    pub(crate) fn live_runs(&self, ids: Range<u64>, control: &Control) -> Result<Vec<Range<u64>>> {
        let mut runs = Vec::new();
        for fragment in &self[self.overlapping(ids.clone())] {
            let rows = fragment.row_map(control)?;
            rows.for_each_live_run(rows.offsets_within(ids.clone()), |run| runs.push(run));
        }
        Ok(runs)
    }

    /// A hash that changes whenever the live ids in `ids` do, and reads nothing.
    pub(crate) fn live_key(&self, ids: Range<u64>) -> u64 {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        for fragment in &self[self.overlapping(ids)] {
            fragment.span().hash(&mut hasher);
            fragment.record().ids.as_ref().map(Message::encode_to_vec).hash(&mut hasher);
            fragment.deletions.as_ref().map(Message::encode_to_vec).hash(&mut hasher);
        }
        hasher.finish()
    }
}
