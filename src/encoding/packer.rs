//! Writes streams of integers, choosing the stages of each block from its own values.

use std::ops::Range;

use super::BLOCK;
use super::block::{ANCHORS, RUNS, SLOPE};
use super::cursor::Put;
use super::frame::{Frame, Patches};
use super::positions::{Positions, for_each_flag};
use super::values::Offsets;
use crate::kernel::packing::width_of;
use crate::kernel::repeats::RepeatFinder;
use crate::kernel::survey::{ANCHOR_SPAN, add_slope, count_changes, flag_changes, remove_anchors, spread};

/// Shorter blocks are only framed: a stage's header would cost more than it saves.
const SHORTEST_STAGED: usize = 2 * ANCHOR_SPAN;

/// The working memory for writing integers.
#[derive(Default)]
pub(crate) struct Packer {
    starts: Vec<u64>,
    runs: Vec<u64>,
    lengths: Vec<u64>,
    trends: Trends,
    pub(super) repeats: RepeatFinder,
}

/// What is taken from the values before they are framed.
#[derive(Clone, Copy)]
enum Trend {
    None,
    Slope(u64),
    Anchors(Frame),
}

#[derive(Clone, Copy)]
struct PackingPlan {
    trend: Trend,
    frame: Frame,
    bits: usize,
}

/// Whether a further stage saves enough to pay for the time that it adds to each read.
fn pays(bits: usize, without: usize) -> bool {
    bits + 16 < without - without / 8
}

impl Packer {
    /// Appends `values` in blocks of [`BLOCK`].
    pub fn write(&mut self, values: &[u64], out: &mut Vec<u8>) {
        for block in values.chunks(BLOCK) {
            self.write_block(block, out);
        }
    }

    /// Appends the total length of the items between `bounds`, then the length of each.
    pub fn write_lengths<B: Copy + Into<i64>>(&mut self, bounds: &[B], out: &mut Vec<u8>) {
        let length = |start: B, end: B| (end.into() - start.into()) as u64;
        out.put_varint(length(bounds[0], bounds[bounds.len() - 1]));
        let mut lengths = std::mem::take(&mut self.lengths);
        for (starts, ends) in bounds.chunks(BLOCK).zip(bounds[1..].chunks(BLOCK)) {
            lengths.clear();
            lengths.extend(starts.iter().zip(ends).map(|(&start, &end)| length(start, end)));
            self.write_block(&lengths, out);
        }
        self.lengths = lengths;
    }

    /// [`Packer::write_lengths`] for some of the items of `offsets`.
    pub fn write_offsets(&mut self, offsets: &Offsets, items: Range<usize>, out: &mut Vec<u8>) {
        match offsets {
            Offsets::Narrow(bounds) => self.write_lengths(&bounds[items.start..=items.end], out),
            Offsets::Wide(bounds) => self.write_lengths(&bounds[items.start..=items.end], out),
        }
    }

    /// About the bytes that `values` take, from a few of their blocks.
    pub fn estimate(&mut self, values: &[u64]) -> usize {
        let mut out = Vec::new();
        let mut sampled = 0;
        for block in values.chunks(BLOCK).step_by(values.len().div_ceil(8 * BLOCK).max(1)) {
            self.write_block(block, &mut out);
            sampled += block.len();
        }
        out.len() * values.len() / sampled.max(1)
    }

    fn write_block(&mut self, values: &[u64], out: &mut Vec<u8>) {
        let plan = self.trends.plan(values);
        match self.plan_runs(values, plan.bits) {
            Some(plan) => {
                out.push(RUNS | plan.stage());
                Positions::write(&self.starts, values.len(), out);
                self.trends.write(&plan, &self.runs, out);
            }
            None => {
                out.push(plan.stage());
                self.trends.write(&plan, values, out);
            }
        }
    }

    /// Finds the runs and a plan for their values, if that beats `bits`.
    fn plan_runs(&mut self, values: &[u64], bits: usize) -> Option<PackingPlan> {
        let len = values.len();
        if len < SHORTEST_STAGED {
            return None;
        }
        let changes = count_changes(values);
        let starts = Positions::cost(changes, len);
        if !pays(starts + bits * changes / len, bits) {
            return None;
        }
        flag_changes(values, &mut self.starts);
        self.runs.clear();
        self.runs.push(values[0]);
        for_each_flag(&self.starts, |start| self.runs.push(values[start]));
        Some(self.trends.plan(&self.runs)).filter(|plan| pays(starts + plan.bits, bits))
    }
}

impl PackingPlan {
    fn stage(&self) -> u8 {
        match self.trend {
            Trend::None => 0,
            Trend::Slope(_) => SLOPE,
            Trend::Anchors(_) => ANCHORS,
        }
    }
}

/// Finds and removes trends.
#[derive(Default)]
struct Trends {
    residuals: Vec<u64>,
    anchors: Vec<u64>,
    patches: Patches,
}

impl Trends {
    fn plan(&mut self, values: &[u64]) -> PackingPlan {
        let (frame, bits) = Frame::fit(values);
        let mut best = PackingPlan { trend: Trend::None, frame, bits };
        let len = values.len();
        if len < SHORTEST_STAGED || frame.width == 0 {
            return best;
        }
        // Short spans at each end and in the middle show cheaply whether neighbours are close.
        let probes =
            [0, len / 2, len - ANCHOR_SPAN].map(|at| width_of(spread(&values[at..at + ANCHOR_SPAN]).1));
        let local_width = probes.iter().sum::<u32>() / 3;
        if local_width >= frame.width {
            return best;
        }
        let rise = values[len - 1].wrapping_sub(values[0]) as i64;
        let slope = rise.saturating_add(rise.signum() * len as i64 / 2) / (len as i64 - 1);
        if slope != 0 && width_of(rise.unsigned_abs()) + 1 >= frame.width {
            let trend = Trend::Slope(slope as u64);
            let (frame, bits) = Frame::fit(self.remove(trend, values));
            if pays(bits + 16, best.bits) {
                best = PackingPlan { trend, frame, bits: bits + 16 };
            }
        }
        if pays(local_width as usize * len + len / 2, best.bits) {
            let (frame, bits) = Frame::fit(self.remove(Trend::Anchors(frame), values));
            let (anchor_frame, anchor_bits) = Frame::fit(&self.anchors);
            if pays(bits + anchor_bits, best.bits) {
                best = PackingPlan { trend: Trend::Anchors(anchor_frame), frame, bits: bits + anchor_bits };
            }
        }
        best
    }

    fn remove(&mut self, trend: Trend, values: &[u64]) -> &[u64] {
        values.clone_into(&mut self.residuals);
        match trend {
            Trend::None => {}
            Trend::Slope(slope) => add_slope(&mut self.residuals, slope.wrapping_neg()),
            Trend::Anchors(_) => remove_anchors(&mut self.residuals, &mut self.anchors),
        }
        &self.residuals
    }

    fn write(&mut self, plan: &PackingPlan, values: &[u64], out: &mut Vec<u8>) {
        if let Trend::None = plan.trend {
            return plan.frame.write_values(values, &mut self.patches, out);
        }
        self.remove(plan.trend, values);
        match plan.trend {
            Trend::None => {}
            Trend::Slope(slope) => out.put_signed(slope),
            Trend::Anchors(frame) => frame.write_values(&self.anchors, &mut self.patches, out),
        }
        plan.frame.write_values(&self.residuals, &mut self.patches, out);
    }
}
