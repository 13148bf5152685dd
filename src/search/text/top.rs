//! Keeps the best k rows of those that are offered.

use crate::base::Result;
use crate::index::full_text::Collector;
use crate::search::hits::{Best, Hit};

/// Up to this many hits are kept in order, which is quicker than selecting them and keeps the threshold exact.
const MOST_IN_ORDER: usize = 32;

pub(super) struct Top {
    k: usize,
    hits: Vec<Hit>,
    /// How many hits make it worth selecting the best again. Until then the threshold lags.
    limit: usize,
    threshold: f32,
}

impl Top {
    pub fn new(k: usize) -> Self {
        Self { k, hits: Vec::with_capacity(k.min(1024) * 2), limit: k, threshold: 0.0 }
    }

    pub fn k(&self) -> usize {
        self.k
    }

    fn insert(&mut self, hit: Hit) {
        let is_ahead =
            |other: &&Hit| (other.score > hit.score) | (other.score == hit.score) & (other.id < hit.id);
        let place = self.hits.iter().filter(is_ahead).count();
        self.hits.insert(place, hit);
        self.hits.truncate(self.k);
        self.threshold = self.hits.get(self.k - 1).map_or(0.0, |worst| worst.score);
    }

    /// Best first.
    pub fn finish(self) -> Vec<Hit> {
        Best::Highest.top(self.hits, self.k)
    }
}

impl Collector for Top {
    fn threshold(&self) -> f32 {
        self.threshold
    }

    fn offer(&mut self, id: u64, score: f32) -> Result<()> {
        if (1..=MOST_IN_ORDER).contains(&self.k) {
            self.insert(Hit { id, score });
            return Ok(());
        }
        if score >= self.threshold {
            self.hits.push(Hit { id, score });
        }
        if self.hits.len() >= self.limit {
            Best::Highest.select(&mut self.hits, self.k);
            self.threshold = self.hits.last().map_or(f32::INFINITY, |worst| worst.score);
            self.limit = self.k + self.k / 4 + 1;
        }
        Ok(())
    }
}
