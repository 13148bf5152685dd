//! What an operation did: its plan, the time in each phase, and counts of its work.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::locked;

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A quantity that a [`Profile`] counts.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name under which it is shown.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

counters! {
    /// Byte ranges that decoders asked for.
    Reads = "reads",
    /// The bytes in those ranges.
    Bytes = "bytes",
    /// Requests sent to storage, after merging and splitting. Warm local reads need none.
    Requests = "requests",
    /// Look-ups that the memory cache answered.
    CacheHits = "cache_hits",
    /// Look-ups that the memory cache could not answer.
    CacheMisses = "cache_misses",
    /// Pages of remote files that the disk cache held.
    DiskCacheHits = "disk_cache_hits",
    /// Pages of remote files that the disk cache did not hold.
    DiskCacheMisses = "disk_cache_misses",
    /// Rows that a filter was tested on.
    RowsFiltered = "rows_filtered",
    /// Rows that statistics ruled out unread.
    RowsSkipped = "rows_skipped",
    /// Rows that a scalar index supplied.
    RowsFromIndex = "rows_from_index",
    /// Rows whose output columns were decoded.
    RowsRead = "rows_read",
    /// Partitions of a vector index that were scanned.
    Partitions = "partitions",
    /// Nodes of a vector index's graph that were visited.
    Nodes = "nodes",
    /// Vectors or documents whose score was estimated or computed.
    Candidates = "candidates",
    /// Vectors whose exact distance was computed.
    Reranked = "reranked",
}

/// Collects the figures of the operations that it is attached to with
/// [`Control::profile`](super::Control::profile). Clones share their figures.
#[derive(Debug, Clone, Default)]
pub struct Profile(Arc<Figures>);

#[derive(Debug, Default)]
struct Figures {
    counts: [AtomicU64; Counter::ALL.len()],
    phases: Mutex<Vec<(&'static str, Duration)>>,
    plan: Mutex<String>,
}

impl Profile {
    /// An empty profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// The total of one counter.
    pub fn count(&self, counter: Counter) -> u64 {
        self.0.counts[counter as usize].load(Ordering::Relaxed)
    }

    /// The time in each phase, summed over threads, in the order in which phases first ended.
    pub fn phases(&self) -> Vec<(&'static str, Duration)> {
        locked(&self.0.phases).clone()
    }

    /// The plan of the latest operation.
    pub fn plan(&self) -> String {
        locked(&self.0.plan).clone()
    }

    pub(super) fn add(&self, counter: Counter, amount: u64) {
        self.0.counts[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub(super) fn set_plan(&self, plan: String) {
        *locked(&self.0.plan) = plan;
    }

    pub(super) fn start(&self, name: &'static str) -> PhaseTimer<'_> {
        PhaseTimer { profile: self, name, start: Instant::now() }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in self.plan().lines() {
            writeln!(f, "{line}")?;
        }
        for (name, time) in self.phases() {
            writeln!(f, "{name:<16} {time:.3?}")?;
        }
        for &counter in Counter::ALL.iter().filter(|&&counter| self.count(counter) > 0) {
            writeln!(f, "{:<16} {}", counter.name(), self.count(counter))?;
        }
        Ok(())
    }
}

/// Adds its lifetime to a phase.
pub(crate) struct PhaseTimer<'a> {
    profile: &'a Profile,
    name: &'static str,
    start: Instant,
}

impl Drop for PhaseTimer<'_> {
    fn drop(&mut self) {
        let elapsed = self.start.elapsed();
        let mut phases = locked(&self.profile.0.phases);
        match phases.iter_mut().find(|(name, _)| *name == self.name) {
            Some((_, total)) => *total += elapsed,
            None => phases.push((self.name, elapsed)),
        }
    }
}
