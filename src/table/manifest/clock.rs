//! The times of versions, which come from the clocks of many writers, some of them wrong.
//!
//! Each version keeps its own writer's time, so one bad clock misdates only its own commits.

use std::time::SystemTime;

use super::root::{Root, micros_since_epoch};

/// Clocks that agree to within this many microseconds count as one.
const SKEW: u64 = 100_000;

fn now() -> u64 {
    micros_since_epoch(SystemTime::now())
}

impl Root {
    pub fn stamp_after(&mut self, base: &Self) {
        self.time = now();
        if self.time + SKEW < base.time {
            self.set_back_at = self.version;
        } else {
            self.time = self.time.max(base.time + 1);
        }
    }

    /// Whether the times of `first` and of all later versions up to this one rise, and are past.
    pub fn times_rise_from(&self, first: u64) -> bool {
        self.set_back_at <= first && self.time <= now() + SKEW
    }
}

/// How many of the versions with these `times` existed at `moment`.
///
/// The most times that are past and agree with the versions' order are believed: a longest increasing
/// subsequence, by patience sorting. Each other version counts as made along with the one before it.
pub(crate) fn existing_at(times: &[u64], moment: u64) -> usize {
    let limit = now() + SKEW;
    // Going backwards: for each length, the run of that length which starts latest.
    let mut heads: Vec<usize> = Vec::new();
    let mut next = vec![None; times.len()];
    for at in (0..times.len()).rev().filter(|&at| times[at] <= limit) {
        let length = heads.partition_point(|&head| times[head] >= times[at]);
        next[at] = length.checked_sub(1).map(|shorter| heads[shorter]);
        heads.splice(length..heads.len().min(length + 1), [at]);
    }
    let mut believed = std::iter::successors(heads.last().copied(), |&at| next[at]).peekable();
    if believed.peek().is_some_and(|&first| times[first] > moment) {
        return 0;
    }
    believed.find(|&at| times[at] > moment).unwrap_or(times.len())
}

/// How many of the versions with these `times` surely existed at `moment`. No clock that is behind adds to them.
pub(crate) fn surely_existing_at(times: &[u64], moment: u64) -> usize {
    let limit = now() + SKEW;
    let past = times.iter().zip(1..).filter(|&(&time, _)| time <= limit);
    past.take_while(|&(&time, _)| time <= moment).last().map_or(0, |(_, count)| count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_time_misplaces_only_its_own_version() {
        let future = now() * 2;
        for wrong in [1, 45, future] {
            let times = [10, 20, wrong, 30, 40, 50];
            assert_eq!(
                [5, 15, 35, 47, 60].map(|moment| existing_at(&times, moment)),
                [0, 1, 4, 5, 6],
                "{wrong}"
            );
        }
        assert_eq!(existing_at(&[10, future], now()), 2);
        assert_eq!(existing_at(&[10, 1], 5), 0);
        assert_eq!(surely_existing_at(&[10, 20, 1, 2, 3], 15), 1);
        assert_eq!(surely_existing_at(&[10, future, 20, future, 30], 25), 3);
    }
}
