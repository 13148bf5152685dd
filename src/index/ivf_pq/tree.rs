//! The centroids of the partitions, in groups, so that a point is measured against few of them.

use std::ops::Range;

use crate::kernel::vector::byte_dots::{Interleaved, Scale, quantize, quantize_each};
use crate::kernel::vector::{add_scaled, distance, least};

/// The groups in which a row's partition is looked for.
const BEAM: usize = 4;
/// Points that are measured together. Their bytes and distances stay in the processor's first cache.
pub(super) const POINTS_AT_ONCE: usize = 16;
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

    pub fn all(&self) -> &[u32] {
        &self.positions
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

    /// Appends the squared distance from each of some rounded points to each, then infinities up to a whole block.
    #[inline]
    pub fn distances(&self, bytes: &[i8], scales: &[Scale], out: &mut Vec<f32>) {
        let from = out.len();
        out.resize(from + scales.len() * self.rounded.padded_len(), 0.0);
        self.rounded.distances(bytes, scales, &mut out[from..]);
    }

    /// Sets `nearest` to the `count` nearest to each point, given its [`distances`](Self::distances).
    #[inline]
    pub fn nearest(&self, distances: &[f32], count: usize, nearest: &mut Vec<u32>) {
        nearest.clear();
        least::positions(distances, self.rounded.padded_len(), count, nearest);
        nearest.iter_mut().for_each(|at| *at = (*at).min(self.len as u32 - 1));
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
    top: Centroids,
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

    /// The point from which [`rough_distances_to_origins`](Self::rough_distances_to_origins) takes its bytes.
    pub fn centre(&self) -> &[f32] {
        &self.top.origin
    }

    /// The same for a point that is rounded to bytes, and then infinities up to a whole block.
    pub fn rough_distances_to_origins(&self, bytes: &[i8], scale: Scale) -> Vec<f32> {
        let mut distances = Vec::new();
        self.top.distances(bytes, &[scale], &mut distances);
        distances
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

    /// For each point, its `beam` nearest groups, and about its squared distance from the origin of each.
    pub fn near_groups(&self, points: &[f32], beam: usize) -> (Vec<u32>, Vec<f32>) {
        let width = self.width();
        let padded = self.top.rounded.padded_len();
        let mut memory = TreeMemory::new(width);
        let mut groups = Vec::with_capacity(points.len() / width * beam);
        let mut squares = Vec::with_capacity(groups.capacity());
        for points in points.chunks(POINTS_AT_ONCE * width) {
            memory.measure(
                &self.top,
                points.chunks_exact(width).map(|point| (point, distance::square(point))),
                beam,
            );
            let TreeMemory { scales, distances, nearest, .. } = &mut memory;
            let mut is_sharpened = false;
            for (row, distances) in distances.chunks_exact_mut(padded).enumerate() {
                if distances[nearest[row * beam] as usize] < scales[row].square * BLURRED {
                    let exact = self.distances_to_origins(&points[row * width..][..width]);
                    distances[..exact.len()].copy_from_slice(&exact);
                    is_sharpened = true;
                }
            }
            if is_sharpened {
                self.top.nearest(distances, beam, nearest);
            }
            groups.extend_from_slice(nearest);
            for (nearest, distances) in nearest.chunks_exact(beam).zip(distances.chunks_exact(padded)) {
                squares.extend(nearest.iter().map(|&group| distances[group as usize]));
            }
        }
        (groups, squares)
    }

    /// Shows `visit` each point's number, one of its `beam` nearest groups, and its distances from that group's centroids,
    /// with the place of the least.
    #[inline]
    fn measure_near_groups(
        &self,
        points: &[f32],
        beam: usize,
        mut visit: impl FnMut(usize, usize, &[f32], u32),
    ) {
        let width = self.width();
        let beam = beam.min(self.groups.len());
        let (near_groups, squares) = self.near_groups(points, beam);
        // Group by group, each one's centroids are loaded once.
        let by_group = GroupBuckets::new(&near_groups, self.groups.len());
        let row_of = |pair: u32| (pair / beam as u32) as usize;
        let mut memory = TreeMemory::new(width);
        for (number, group) in self.groups.iter().enumerate() {
            for pairs in by_group.get(number).chunks(POINTS_AT_ONCE) {
                let point = |&pair: &u32| (&points[row_of(pair) * width..][..width], squares[pair as usize]);
                memory.measure(group, pairs.iter().map(point), 1);
                let distances = memory.distances.chunks_exact(group.rounded.padded_len());
                for ((&pair, &nearest), distances) in pairs.iter().zip(&memory.nearest).zip(distances) {
                    visit(row_of(pair), number, distances, nearest);
                }
            }
        }
    }

    /// The group of each point's partition, and the partition.
    pub fn assign(&self, points: &[f32]) -> Vec<(u32, u32)> {
        let mut best = vec![(f32::INFINITY, (0, 0)); points.len() / self.width()];
        self.measure_near_groups(points, BEAM, |row, group, distances, nearest| {
            let found = (distances[nearest as usize], (group as u32, self.starts[group] + nearest));
            best[row] = std::hint::select_unpredictable(found.0 < best[row].0, found, best[row]);
        });
        best.into_iter().map(|(_, place)| place).collect()
    }

    /// For each point, about its `count` nearest partitions, the nearest first. The number of partitions stands for none.
    pub fn near_partitions(&self, points: &[f32], count: usize) -> Vec<u32> {
        const AT_ONCE: usize = 4 * POINTS_AT_ONCE;
        let mut near = Vec::with_capacity(points.len() / self.width() * count);
        let mut measured = vec![(Vec::new(), Vec::new()); AT_ONCE];
        let mut places = Vec::new();
        for points in points.chunks(AT_ONCE * self.width()) {
            self.measure_near_groups(points, 2 * BEAM + 2, |row, group, distances, _| {
                let partitions = self.starts[group]..self.starts[group + 1];
                measured[row].0.extend_from_slice(&distances[..partitions.len()]);
                measured[row].1.extend(partitions);
            });
            for (distances, partitions) in &mut measured[..points.len() / self.width()] {
                places.clear();
                least::within(distances, least::rough_bound(distances, count, f32::MAX), &mut places);
                least::sort_places(&mut places, distances);
                let nearest = places.iter().map(|&at| partitions[at as usize]);
                near.extend(nearest.chain(std::iter::repeat(self.partitions() as u32)).take(count));
                distances.clear();
                partitions.clear();
            }
        }
        near
    }
}

/// What measuring [`POINTS_AT_ONCE`] works in, and leaves.
struct TreeMemory {
    bytes: Vec<i8>,
    scales: Vec<Scale>,
    distances: Vec<f32>,
    nearest: Vec<u32>,
}

impl TreeMemory {
    fn new(width: usize) -> Self {
        let bytes = vec![0; POINTS_AT_ONCE * width];
        Self { bytes, scales: Vec::new(), distances: Vec::new(), nearest: Vec::new() }
    }

    /// Finds the `count` of `centroids` nearest to each of `points`, which come as [`quantize_each`] takes them.
    fn measure<'a>(
        &mut self,
        centroids: &Centroids,
        points: impl Iterator<Item = (&'a [f32], f32)>,
        count: usize,
    ) {
        self.scales.clear();
        self.distances.clear();
        quantize_each(points, &centroids.origin, &mut self.bytes, &mut self.scales);
        centroids.distances(
            &self.bytes[..self.scales.len() * centroids.origin.len()],
            &self.scales,
            &mut self.distances,
        );
        centroids.nearest(&self.distances, count, &mut self.nearest);
    }
}
