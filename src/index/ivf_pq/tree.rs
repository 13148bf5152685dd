//! The centroids of the partitions, in groups, so that a point is measured against few of them.

use std::ops::Range;

use crate::kernel::vector::byte_dots::{Interleaved, Scale, quantize};
use crate::kernel::vector::{add_scaled, distance, least};

/// The groups in which a row's partition is looked for.
const BEAM: usize = 4;
/// Under this share of a point's squared length, bytes no longer tell which origin is the nearest.
const BLURRED: f32 = 1.0 / 256.0;

/// Positions, ordered by a small key.
pub(super) struct GroupBuckets {
    starts: Vec<u32>,
    positions: Vec<u32>,
}

impl GroupBuckets {
    /// Each of `keys` is under `count`.
    pub fn new(keys: &[u32], count: usize) -> Self {
        let mut starts = vec![0; count + 2];
        keys.iter().for_each(|&key| starts[key as usize + 2] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let mut positions = vec![0; keys.len()];
        for (position, &key) in (0..).zip(keys) {
            let next = &mut starts[key as usize + 1];
            positions[*next as usize] = position;
            *next += 1;
        }
        Self { starts, positions }
    }

    /// The positions that have `key`, ascending.
    pub fn get(&self, key: usize) -> &[u32] {
        &self.positions[self.starts[key] as usize..self.starts[key + 1] as usize]
    }
}

/// Centroids, as bytes relative to a point among them. That keeps bytes precise in tight clusters.
pub(super) struct Centroids {
    pub origin: Vec<f32>,
    pub len: usize,
    pub rounded: Interleaved,
    /// The distance from the origin to the farthest.
    pub extent: f32,
}

impl Centroids {
    /// Rounds `points`, which are as wide as `origin`.
    pub fn new(origin: Vec<f32>, points: &[f32]) -> Self {
        let mut bytes = vec![0; points.len()];
        let pairs = points.chunks_exact(origin.len()).zip(bytes.chunks_exact_mut(origin.len()));
        let steps: Vec<_> = pairs.map(|(point, bytes)| quantize(point, &origin, bytes).step).collect();
        Self::from_bytes(origin, &bytes, &steps)
    }

    pub fn from_bytes(origin: Vec<f32>, bytes: &[i8], steps: &[f32]) -> Self {
        let rounded = Interleaved::new(origin.len(), bytes, steps);
        let extent = (0..steps.len()).map(|at| rounded.square(at)).fold(0.0, f32::max).sqrt();
        Self { len: steps.len(), rounded, origin, extent }
    }

    /// Appends the squared distance from `point` to each, then infinities up to a whole block.
    /// Returns the scale to which the point was rounded, in `spare`.
    #[inline]
    pub fn distances(&self, point: &[f32], spare: &mut [i8], out: &mut Vec<f32>) -> Scale {
        let scale = quantize(point, &self.origin, spare);
        self.distances_of_rounded(spare, scale, out);
        scale
    }

    #[inline]
    pub fn distances_of_rounded(&self, bytes: &[i8], scale: Scale, out: &mut Vec<f32>) {
        let from = out.len();
        out.resize(from + self.rounded.padded_len(), 0.0);
        self.rounded.distances(bytes, scale, &mut out[from..]);
    }

    /// Which is the nearest, given the distances to all.
    #[inline]
    pub fn nearest(&self, distances: &[f32]) -> usize {
        least::position(distances).min(self.len - 1)
    }

    /// Sets `point` to centroid `at`.
    pub fn get(&self, at: usize, spare: &mut [i8], point: &mut [f32]) {
        let step = self.rounded.get(at, spare);
        point.copy_from_slice(&self.origin);
        add_scaled(point, spare, step);
    }
}

/// Partitions are numbered group by group.
pub(super) struct CentroidTree {
    /// The origins of the groups.
    pub top: Centroids,
    /// The same, not rounded.
    origins: Vec<f32>,
    pub groups: Vec<Centroids>,
    /// The first partition of each group, and then the number of partitions.
    pub starts: Vec<u32>,
}

impl CentroidTree {
    /// There must be a group, and none may be empty.
    pub fn new(groups: Vec<Centroids>) -> Self {
        let origins: Vec<_> = groups.iter().flat_map(|group| &group.origin).copied().collect();
        let mut starts = vec![0];
        groups.iter().for_each(|group| starts.push(starts[starts.len() - 1] + group.len as u32));
        Self { top: Centroids::new(vec![0.0; groups[0].origin.len()], &origins), origins, groups, starts }
    }

    pub fn width(&self) -> usize {
        self.top.origin.len()
    }

    pub fn partitions(&self) -> usize {
        self.starts[self.groups.len()] as usize
    }

    pub fn partitions_of(&self, group: usize) -> Range<usize> {
        self.starts[group] as usize..self.starts[group + 1] as usize
    }

    pub fn group_of(&self, partition: u32) -> usize {
        self.starts.partition_point(|&start| start <= partition) - 1
    }

    /// The squared distance from `point` to each group's origin.
    pub fn distances_to_origins(&self, point: &[f32]) -> Vec<f32> {
        let mut distances = vec![0.0; self.groups.len()];
        distance::l2(point, &self.origins, &mut distances);
        distances.into_iter().map(|distance| distance as f32).collect()
    }

    /// The offset of `point` from the centroid of `partition`.
    pub fn offset(&self, point: &[f32], partition: u32) -> Vec<f32> {
        let group = self.group_of(partition);
        let mut offset = point.to_vec();
        self.subtract_centroids(&mut offset, &[(group as u32, partition)], &mut Vec::new());
        offset
    }

    /// Sets `centroids` to those that `points` were [`assign`](Self::assign)ed, and turns the points into
    /// their residuals.
    pub fn subtract_centroids(&self, points: &mut [f32], assigned: &[(u32, u32)], centroids: &mut Vec<f32>) {
        let width = self.width();
        let mut spare = vec![0; width];
        centroids.resize(points.len(), 0.0);
        let rows = points.chunks_exact_mut(width).zip(centroids.chunks_exact_mut(width));
        for ((point, centroid), &(group, partition)) in rows.zip(assigned) {
            let within = partition - self.starts[group as usize];
            self.groups[group as usize].get(within as usize, &mut spare, centroid);
            add_scaled(point, centroid, -1.0);
        }
    }

    /// How many points to [`assign`](Self::assign) at once, so that they stay in the processor's cache.
    pub fn points_per_job(&self) -> usize {
        ((1 << 17) / self.width()).clamp(16, 2048)
    }

    /// The group of each point's partition, and the partition.
    pub fn assign(&self, points: &[f32]) -> Vec<(u32, u32)> {
        let width = self.width();
        let beam = BEAM.min(self.groups.len());
        let mut spare = vec![0; width];
        let mut distances = Vec::new();
        let mut near_groups = Vec::with_capacity(points.len() / width * beam);
        for point in points.chunks_exact(width) {
            distances.clear();
            let square = self.top.distances(point, &mut spare, &mut distances).square;
            if distances[self.top.nearest(&distances)] < square * BLURRED {
                distances.iter_mut().zip(self.distances_to_origins(point)).for_each(|(old, new)| *old = new);
            }
            for _ in 0..beam {
                let group = self.top.nearest(&distances);
                distances[group] = f32::INFINITY;
                near_groups.push(group as u32);
            }
        }
        // Group by group, each one's centroids are loaded once.
        let by_group = GroupBuckets::new(&near_groups, self.groups.len());
        let mut best = vec![(f32::INFINITY, (0, 0)); points.len() / width];
        for (number, group) in self.groups.iter().enumerate() {
            for row in by_group.get(number).iter().map(|&pair| (pair / beam as u32) as usize) {
                distances.clear();
                group.distances(&points[row * width..][..width], &mut spare, &mut distances);
                let nearest = group.nearest(&distances);
                let found = (distances[nearest], (number as u32, self.starts[number] + nearest as u32));
                best[row] = std::hint::select_unpredictable(found.0 < best[row].0, found, best[row]);
            }
        }
        best.into_iter().map(|(_, place)| place).collect()
    }
}
