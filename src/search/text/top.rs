//! Keeps the best k rows of those that are offered.

use crate::base::Result;
use crate::index::full_text::Collector;
use crate::search::hits::{Best, Hit};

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
