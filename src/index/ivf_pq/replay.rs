//! Says where a walk would have stopped under any limit, from the record of one that went farther.

use std::collections::BinaryHeap;

use super::candidate::Candidate;
use super::probe::GROWTH;
use super::stopping::{FEWEST_VOTERS, Limit, Standing, Votes};
use super::tree::GroupBuckets;
use crate::kernel::vector::least::flip;

pub(super) struct WalkRecord {
    /// After each partition.
    pub standings: Vec<Standing>,
    /// The one after the first round.
    pub first: usize,
}

impl WalkRecord {
    /// How many partitions a walk under `limit` passes. If the record ends first, the second number is the share of
    /// its last mean vote that the limit allows, and else it is one.
    pub fn passed(&self, limit: Limit) -> (u32, f32) {
        let mut at = self.first;
        while let Some(&standing) = self.standings.get(at) {
            let end = limit.destination(standing).min(standing.end * GROWTH);
            if end <= standing.end {
                return (at as u32 + 1, 1.0);
            }
            at += self.standings[at..].partition_point(|standing| standing.end < end);
        }
        let allowed = |&last: &Standing| limit.at(last) / (last.position / last.end).powi(2);
        (self.standings.len() as u32, self.standings.last().map_or(1.0, allowed).min(1.0))
    }
}

/// For each partition in turn, shows `visit` the votes of the best of `history` so far and the sum of their
/// estimates, once they are enough.
pub(super) fn tally(history: &[Candidate], positions: &[f32], mut visit: impl FnMut(Option<(Votes, f32)>)) {
    let ranks: Vec<_> = history.iter().map(|found| found.rank).collect();
    let by_rank = GroupBuckets::new(&ranks, positions.len());
    let mut voters = BinaryHeap::with_capacity(FEWEST_VOTERS);
    let mut votes = Votes::default();
    let mut estimates = 0.0;
    for (rank, &position) in positions.iter().enumerate() {
        for &at in by_rank.get(rank) {
            let estimate = history[at as usize].estimate;
            let voter = i64::from(flip(estimate.to_bits() as i32)) << 32 | i64::from(at);
            if voters.len() < FEWEST_VOTERS {
                voters.push(voter);
            } else if let Some(mut last) = voters.peek_mut().filter(|last| voter < **last) {
                let former = &history[std::mem::replace(&mut *last, voter) as u32 as usize];
                votes.remove(positions[former.rank as usize]);
                estimates -= f64::from(former.estimate);
            } else {
                continue;
            }
            votes.add(position);
            estimates += f64::from(estimate);
        }
        visit((voters.len() == FEWEST_VOTERS).then_some((votes, estimates as f32)));
    }
}
