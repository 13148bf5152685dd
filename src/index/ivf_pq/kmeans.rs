//! Trains the tree: k-means for the groups, k-means inside each, and then a few rounds across them.
//!
//! Each is Lloyd's algorithm ("Least squares quantization in PCM", 1982).

use super::tree::{CentroidTree, Centroids, GroupBuckets, POINTS_AT_ONCE};
use crate::base::{Control, Result};
use crate::kernel::prefetch;
use crate::kernel::vector::add_scaled;
use crate::kernel::vector::byte_dots::quantize;
use crate::runtime::Context;

const ROUNDS: usize = 8;
/// Rounds in which points may move to a partition of another group.
const JOINT_ROUNDS: usize = 2;
/// The points that train each group's origin.
const POINTS_PER_GROUP: usize = 160;

/// Points of one width, in random order.
#[derive(Clone, Copy)]
pub(super) struct Points<'a> {
    pub values: &'a [f32],
    pub width: usize,
}

impl<'a> Points<'a> {
    fn len(self) -> usize {
        self.values.len() / self.width
    }

    fn get(self, at: u32) -> &'a [f32] {
        &self.values[at as usize * self.width..][..self.width]
    }

    /// The points at `members`, each loaded a little ahead of its use.
    fn pick(self, members: &[u32]) -> impl Iterator<Item = &'a [f32]> {
        members.iter().enumerate().map(move |(at, &member)| {
            if let Some(&ahead) = members.get(at + 4) {
                self.get(ahead).iter().step_by(16).take(16).for_each(prefetch);
            }
            self.get(member)
        })
    }

    fn mean(self, members: &[u32]) -> Vec<f32> {
        let mut mean = vec![0.0; self.width];
        self.pick(members).for_each(|point| add_scaled(&mut mean, point, 1.0 / members.len() as f32));
        mean
    }
}

/// Lloyd's algorithm on the points at `members`, of which there are at least `k`.
fn cluster(points: Points, members: &[u32], k: usize, control: &Control) -> Result<Centroids> {
    let width = points.width;
    let origin = points.mean(members);
    let mut bytes = vec![0; members.len() * width];
    let pairs = points.pick(members).zip(bytes.chunks_exact_mut(width));
    let scales: Vec<_> = pairs.map(|(point, bytes)| quantize(point, &origin, bytes)).collect();
    let steps: Vec<_> = scales[..k].iter().map(|scale| scale.step).collect();
    let mut centroids = Centroids::from_bytes(origin, &bytes[..k * width], &steps);
    let mut distances = Vec::new();
    let mut nearest = Vec::new();
    for round in 1..=ROUNDS {
        control.check()?;
        let mut sums = vec![0.0; k * width];
        let mut counts = vec![0; k];
        for (points, scales) in bytes.chunks(POINTS_AT_ONCE * width).zip(scales.chunks(POINTS_AT_ONCE)) {
            distances.clear();
            centroids.distances(points, scales, &mut distances);
            centroids.nearest(&distances, 1, &mut nearest);
            for ((point, scale), &nearest) in points.chunks_exact(width).zip(scales).zip(&nearest) {
                add_scaled(&mut sums[nearest as usize * width..][..width], point, scale.step);
                counts[nearest as usize] += 1;
            }
        }
        let mut means = centroids.origin.repeat(k);
        for (at, mean) in means.chunks_exact_mut(width).enumerate() {
            // A centroid that has drawn next to no points starts again from a fresh one.
            if counts[at] == 0 || (round < ROUNDS - 2 && counts[at] * 8 * k < members.len()) {
                mean.copy_from_slice(points.get(members[(round * k + at) % members.len()]));
            } else {
                add_scaled(mean, &sums[at * width..][..width], 1.0 / counts[at] as f32);
            }
        }
        centroids = Centroids::new(centroids.origin, &means);
    }
    Ok(centroids)
}

/// A tree of about `partitions` centroids.
pub(super) fn train(
    points: Points,
    partitions: usize,
    context: &Context,
    control: &Control,
) -> Result<CentroidTree> {
    let progress = |done: usize| control.progress("training", done as u64, JOINT_ROUNDS as u64 + 2);
    progress(0);
    let group_count = partitions.isqrt();
    let first: Vec<_> = (0..points.len().min(group_count * POINTS_PER_GROUP) as u32).collect();
    let top = CentroidTree::new(vec![cluster(points, &first, group_count, control)?]);
    let by_group = assign(&top, points, context, control)?;
    progress(1);
    let members = (0..group_count).map(|group| by_group.get(group)).filter(|members| !members.is_empty());
    let mut tree = CentroidTree::new(context.map(members, |members| {
        let share = (members.len() * partitions + points.len() / 2) / points.len();
        cluster(points, members, share.clamp(1, members.len()), control)
    })?);
    for round in 0..JOINT_ROUNDS {
        progress(2 + round);
        let by_partition = assign(&tree, points, context, control)?;
        tree = CentroidTree::new(
            context.map(0..tree.groups.len(), |group| Ok(recentre(&tree, group, points, &by_partition)))?,
        );
    }
    progress(JOINT_ROUNDS + 2);
    Ok(tree)
}

fn assign(tree: &CentroidTree, points: Points, context: &Context, control: &Control) -> Result<GroupBuckets> {
    let jobs = points.values.chunks(tree.points_per_job() * points.width);
    let assigned = context.map(jobs, |points| control.check().map(|()| tree.assign(points)))?;
    let partitions: Vec<_> = assigned.into_iter().flatten().map(|(_, partition)| partition).collect();
    Ok(GroupBuckets::new(&partitions, tree.partitions()))
}

/// Moves each centroid of a group to the mean of its points, and the origin to the mean of those.
fn recentre(tree: &CentroidTree, group: usize, points: Points, by_partition: &GroupBuckets) -> Centroids {
    let old = &tree.groups[group];
    let width = points.width;
    let mut origin = vec![0.0; width];
    let mut means = vec![0.0; old.len * width];
    for (at, mean) in means.chunks_exact_mut(width).enumerate() {
        match by_partition.get(tree.starts[group] as usize + at) {
            [] => old.get(at, &mut vec![0; width], mean),
            members => mean.copy_from_slice(&points.mean(members)),
        }
        add_scaled(&mut origin, mean, 1.0 / old.len as f32);
    }
    Centroids::new(origin, &means)
}
