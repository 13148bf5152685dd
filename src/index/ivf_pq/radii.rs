//! How far a segment's rows lie from their centroids, and what a query can expect of a partition from that.

use super::tree::CentroidTree;
use crate::kernel::multiversion;

/// The lengths of the residuals in one partition.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Radii {
    pub least: f32,
    pub greatest: f32,
    /// The greatest [excess](super::codec::Encoded::excess) of their codes.
    pub excess: f32,
}

impl Radii {
    pub const EMPTY: Self = Self { least: f32::INFINITY, greatest: 0.0, excess: 0.0 };

    pub fn add_row(&mut self, radius: f32, excess: f32) {
        self.add(Self { least: radius, greatest: radius, excess });
    }

    pub fn add(&mut self, other: Self) {
        self.least = self.least.min(other.least);
        self.greatest = self.greatest.max(other.greatest);
        self.excess = self.excess.max(other.excess);
    }
}

/// For each partition or group, the band of distances from its centre at which its rows lie.
/// One without rows has the band from infinity to minus infinity.
#[derive(Default)]
pub(super) struct Bands {
    pub low: Vec<f32>,
    pub high: Vec<f32>,
}

impl Bands {
    fn empty(len: usize) -> Self {
        Self { low: vec![f32::INFINITY; len], high: vec![f32::NEG_INFINITY; len] }
    }

    /// Those of the partitions, and those of the groups.
    pub fn of(tree: &CentroidTree, radii: &[Radii], has_rows: impl Fn(usize) -> bool) -> (Self, Self) {
        let mut partitions = Self::empty(tree.partitions());
        let mut groups = Self::empty(tree.groups.len());
        for (number, group) in tree.groups.iter().enumerate() {
            for (at, partition) in tree.partitions_of(number).enumerate().filter(|&(_, one)| has_rows(one)) {
                let Radii { least: low, greatest: high, .. } = radii[partition];
                partitions.low[partition] = low;
                partitions.high[partition] = high;
                let offset = group.rounded.square(at);
                groups.low[number] = groups.low[number].min((offset + low * low).sqrt());
                groups.high[number] = groups.high[number].max((offset + high * high).sqrt());
            }
        }
        (partitions, groups)
    }
}

// A key is the distance of a row that lies in the band, and whose residual is 60 degrees from pointing
// straight at the query. Such optimism is what finds long rows (Bruch et al., arXiv 2405.12207).
multiversion! {
    /// Lowers `keys` to those of centres at these squared `distances`.
    pub(super) fn lower_keys(keys: &mut [f32], distances: &[f32], low: &[f32], high: &[f32]) {
        for (((key, &distance), &low), &high) in keys.iter_mut().zip(distances).zip(low).zip(high) {
            let arm = distance.abs().sqrt();
            let radius = greater(lesser(arm / 2.0, high), low);
            *key = lesser(distance + radius * (radius - arm), *key);
        }
    }

    /// The same for the dot product, and a query of this `length`.
    pub(super) fn lower_dot_keys(keys: &mut [f32], distances: &[f32], lifts: &[f32], high: &[f32], length: f32) {
        for (((key, distance), lift), high) in keys.iter_mut().zip(distances).zip(lifts).zip(high) {
            *key = lesser(distance - lift - length * high, *key);
        }
    }
}

/// Unlike `f32::min`, this is one instruction. It is `b` if either is NaN.
#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
