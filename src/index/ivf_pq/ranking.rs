//! Lists the partitions that have rows, the most promising for a query first, only as far as is asked for.

use super::model::Model;
use super::radii::{Bands, lower_dot_keys, lower_keys};
use super::scan::SearchedSegment;
use super::segment::VectorSegment;
use super::space::{PlacedQuery, ROUNDING};
use super::stopping::Votes;
use crate::index::vector::Metric;
use crate::kernel::vector::byte_dots::quantize;
use crate::kernel::vector::{LANES, least};

/// The partitions that are ranked first. Each later stage doubles them.
const FIRST_STAGE: usize = 48;
/// Groups are opened until the best partitions vote that at most this share of their like is in the others.
/// Those would be the last of their stage, and the next stage finds them.
const UNOPENED_SHARE: f32 = 1.0 / 16.0;

/// A partition, as one query sees it.
#[derive(Clone, Copy)]
pub(super) struct RankedPartition {
    pub partition: u32,
    /// The squared distance to its centroid.
    pub distance: f32,
    /// The standard deviation of that distance's error.
    pub error: f32,
    /// What it is ordered by.
    pub key: f32,
}

/// [`LANES`] partitions of an open group.
#[derive(Clone, Copy)]
struct CentroidBlock {
    first: u32,
    /// The middle of its group's place in the order of groups.
    position: f32,
    /// A distance errs by the first, plus the second times its square root.
    error: (f32, f32),
}

pub(super) struct PartitionOrder<'a> {
    model: &'a Model,
    sources: &'a [SearchedSegment<'a>],
    pub query: PlacedQuery,
    spare: Vec<i8>,
    /// The squared distance to each group's origin.
    group_distances: Vec<f32>,
    /// The groups that have rows, in order. The first `open` have been opened.
    groups: Vec<u32>,
    open: usize,
    /// For each partition of the open groups, its squared distance and its key: infinity once it is ranked.
    distances: Vec<f32>,
    keys: Vec<f32>,
    blocks: Vec<CentroidBlock>,
    /// Those of the ranked partitions, by the positions of their groups.
    votes: Votes,
    pub ranked: Vec<RankedPartition>,
}

/// The places of the `keys` that are within `bound`, and finite.
fn places_within(keys: &[f32], bound: f32) -> Vec<u32> {
    let mut places = Vec::new();
    least::within(keys, bound.min(f32::MAX), &mut places);
    places
}

/// Lowers `keys` to those of the partitions or groups from `first` on, in each of `sources`.
fn set_keys(
    keys: &mut [f32],
    distances: &[f32],
    (first, lifts): (usize, &[f32]),
    (sources, bands_of): (&[SearchedSegment], fn(&VectorSegment) -> &Bands),
    query: &PlacedQuery,
) {
    for SearchedSegment { segment, .. } in sources {
        let Bands { low, high } = bands_of(segment);
        match segment.model.metric() {
            Metric::Dot => lower_dot_keys(keys, distances, &lifts[first..], &high[first..], query.length),
            Metric::L2 | Metric::Cosine | Metric::Hamming => {
                lower_keys(keys, distances, &low[first..], &high[first..])
            }
        }
    }
}

impl<'a> PartitionOrder<'a> {
    pub fn new(model: &'a Model, sources: &'a [SearchedSegment<'a>], query: PlacedQuery) -> Self {
        let group_distances = model.tree.distances_to_origins(&query.point);
        let mut keys = vec![f32::INFINITY; group_distances.len()];
        let lifts = (0, &model.origin_lifts[..]);
        set_keys(&mut keys, &group_distances, lifts, (sources, |segment| &segment.group_bands), &query);
        let mut groups = places_within(&keys, f32::INFINITY);
        least::sort_places(&mut groups, &keys);
        let room = (model.partitions() + LANES * keys.len()).min(32 * FIRST_STAGE);
        Self {
            model,
            sources,
            spare: vec![0; query.point.len()],
            query,
            group_distances,
            groups,
            open: 0,
            distances: Vec::with_capacity(room),
            keys: Vec::with_capacity(room),
            blocks: Vec::with_capacity(room / LANES),
            votes: Votes::default(),
            ranked: Vec::with_capacity(3 * FIRST_STAGE),
        }
    }

    /// The partition at `rank`, or `None` past the last.
    #[inline]
    pub fn get(&mut self, rank: usize) -> Option<RankedPartition> {
        if rank >= self.ranked.len() {
            self.rank_more();
        }
        self.ranked.get(rank).copied()
    }

    /// A group that opens late may hold a better partition than some already ranked. It comes next.
    fn rank_more(&mut self) {
        let count = self.ranked.len().max(FIRST_STAGE);
        let share = (self.ranked.len() + count) as f32 / self.model.partitions() as f32;
        // The last stage has shown how the groups that are needed compare with the partitions.
        let grown = self.open as f32 * (1.0 + count as f32 / self.ranked.len().max(1) as f32).sqrt();
        let mut wanted = (share.sqrt() * self.groups.len() as f32).max(grown).ceil() as usize;
        let mut best = loop {
            self.open_up_to(wanted);
            let bound = least::rough_bound(&self.keys, count, f32::INFINITY);
            let best = places_within(&self.keys, bound);
            if self.open == self.groups.len() {
                break best;
            }
            let mut votes = self.votes;
            best.iter().for_each(|&at| votes.add(self.blocks[at as usize / LANES].position));
            wanted = (votes.position() / UNOPENED_SHARE.sqrt()) as usize;
            if bound == f32::INFINITY {
                wanted = wanted.max(2 * self.open + 1);
            }
            if wanted <= self.open {
                self.votes = votes;
                break best;
            }
            wanted += wanted / 4;
        };
        least::sort_places(&mut best, &self.keys);
        self.ranked.extend(best.into_iter().map(|at| at as usize).map(|at| {
            let CentroidBlock { first, error: (fixed, rising), .. } = self.blocks[at / LANES];
            let partition = first + (at % LANES) as u32;
            self.sources.iter().for_each(|source| source.segment.prefetch(partition));
            let distance = self.distances[at].max(0.0);
            let key = std::mem::replace(&mut self.keys[at], f32::INFINITY);
            RankedPartition { partition, distance, error: fixed + rising * distance.sqrt(), key }
        }));
    }

    fn open_up_to(&mut self, count: usize) {
        let count = count.min(self.groups.len());
        while self.open < count {
            if self.open + 1 < count {
                self.model.tree.groups[self.groups[self.open + 1] as usize].rounded.prefetch();
            }
            self.open_next();
        }
    }

    fn open_next(&mut self) {
        let number = self.groups[self.open] as usize;
        let group = &self.model.tree.groups[number];
        let square = self.group_distances[number];
        let mut scale = quantize(&self.query.point, &group.origin, &mut self.spare);
        // Twice the deviation of a rounded value, as the query's rounding errs alike for a whole list.
        let rounding = scale.step / 3f32.sqrt();
        let noise = self.query.noise;
        let mut error = (ROUNDING * square + noise * noise, 2.0 * noise);
        // Far from the group, only the products with its centroids need be rounded.
        if square > 4.0 * group.extent.powi(2) {
            scale.square = square;
            error.0 += 2.0 * rounding * group.extent;
        } else {
            error.0 += self.spare.len() as f32 * rounding * rounding;
            error.1 += 2.0 * rounding;
        }
        let from = self.keys.len();
        let partitions = self.model.tree.partitions_of(number);
        group.distances(&self.spare, &[scale], &mut self.distances);
        self.keys.resize(self.distances.len(), f32::INFINITY);
        set_keys(
            &mut self.keys[from..][..group.len],
            &self.distances[from..],
            (partitions.start, &self.model.centroid_lifts),
            (self.sources, |segment| &segment.partition_bands),
            &self.query,
        );
        let position = self.open as f32 + 0.5;
        self.blocks.extend(partitions.step_by(LANES).map(|first| CentroidBlock {
            first: first as u32,
            position,
            error,
        }));
        self.open += 1;
    }
}
