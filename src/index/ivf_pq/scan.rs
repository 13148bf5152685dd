//! Scans some lists of one segment for one query.

use std::cell::Cell;

use super::candidate::{Candidate, Margins};
use super::model::Model;
use super::ranking::Ranked;
use super::segment::{List, Segment};
use crate::base::{Control, Result};
use crate::filter::Mask;
use crate::kernel::vector::code_scan::{End, Kept, Scan};
use crate::kernel::vector::codes::Tables;
use crate::kernel::vector::{LANES, Line, least};
use crate::kernel::{multiversion, prefetch};

/// A segment, and which of its rows to search.
pub(crate) struct Source<'a> {
    pub segment: &'a Segment,
    /// From [`Segment::mask`]. `None` is every row.
    pub mask: Option<Mask>,
}

/// What one query needs to turn codes into intervals.
pub(super) struct Estimator {
    tables: Tables,
    margins: Margins,
    /// The variance of a code's error along any one direction, in steps of the grid.
    code_variance: f32,
    /// The variance that rounding the tables adds to a dot product.
    table_variance: f32,
    /// The error of storing the part of a bias that is the row's lift.
    lift_error: f32,
    width: f32,
}

impl Estimator {
    pub fn new(model: &Model, point: &[f32], margins: Margins) -> Self {
        /// Rounding normal values to any of the grids errs by about this.
        const GRID_ERROR: f32 = 0.32;
        /// A row's scale is stored with this relative error, which counts along the code's whole length.
        const SCALE_ERROR: f32 = 0.006;
        let width = point.len() as f32;
        let code_variance = GRID_ERROR.powi(2) + width * (SCALE_ERROR / model.grid.spacing()).powi(2);
        let (tables, lift_error) = (model.grid.tables(point), model.lift_spread / 1024.0);
        Self { table_variance: tables.variance(), tables, margins, code_variance, lift_error, width }
    }

    /// The lower and upper ends of the intervals of a partition's rows.
    fn ends(&self, ranked: &Ranked) -> [End; 2] {
        /// Rounding the query matters only in tight clusters, and there it errs alike for a whole list.
        const SHARED: f32 = 4.0;
        let for_each_scale =
            2.0 * (ranked.distance * self.code_variance + SHARED * self.table_variance).sqrt();
        let rounding = SHARED * ranked.step.powi(2) / 12.0;
        let of_centroid = 2.0 * (ranked.distance * rounding).sqrt() + self.width * rounding + self.lift_error;
        [-self.margins.below, self.margins.above]
            .map(|score| End { base: ranked.key + score * of_centroid, margin: score * for_each_scale })
    }

    /// The rows of the partitions at `ranks` that may lie within `bound`. With `k`, only those that
    /// may also be among the nearest `k` of them.
    pub fn scan(
        &self,
        source: &Source,
        ranks: &[u32],
        ranked: &[Ranked],
        (bound, k): (f32, Option<usize>),
        control: &Control,
    ) -> Result<Vec<Candidate>> {
        control.check()?;
        let segment = source.segment;
        let partition = |rank: &u32| ranked[*rank as usize].partition;
        segment.with_lists(ranks.iter().map(partition), control, |lists| {
            Scan::prepare(lists[0].blocks);
            let masks = source.mask.as_ref().map(|mask| lane_masks(lists, mask.words()));
            let (mut kept, mut first_row) = (SPARE.take().unwrap_or_default(), 0);
            for (at, (list, &rank)) in lists.iter().zip(ranks).enumerate() {
                let (tables, blocks, [lower, upper]) =
                    (&self.tables, list.blocks, self.ends(&ranked[rank as usize]));
                let masks = masks.as_ref().map_or(&[][..], |masks| &masks[first_row as usize / LANES..]);
                // A few lines from further on start the page walks early.
                lists
                    .get(at + 3)
                    .iter()
                    .flat_map(|later| later.blocks.iter().step_by(16).take(5))
                    .for_each(prefetch);
                let next = lists.get(at + 1).map_or(&[][..], |next| next.blocks);
                Scan { tables, blocks, masks, next, first_row, lower, upper, bound }.run(&mut kept);
                first_row += (list.slots.len() * LANES) as u32;
            }
            let bound =
                k.filter(|k| kept.rows.len() / 4 > *k).map_or(bound, |k| least::bound(&kept.upper, k));
            let candidates = candidates(segment, lists, ranks, &kept, bound);
            kept.clear();
            SPARE.set((kept.rows.capacity() <= MOST_SPARE_ROWS).then_some(kept));
            candidates
        })
    }
}

thread_local! {
    /// Fresh memory is seldom in the processor's cache, so each thread's scans reuse this.
    static SPARE: Cell<Option<Kept>> = const { Cell::new(None) };
}
const MOST_SPARE_ROWS: usize = 1 << 16;

/// Looks up the ids of the kept rows that may lie within `bound`.
fn candidates(
    segment: &Segment,
    lists: &[List],
    ranks: &[u32],
    kept: &Kept,
    bound: f32,
) -> Result<Vec<Candidate>> {
    let mut near = Vec::with_capacity(kept.rows.len());
    least::within(&kept.lower, bound, &mut near);
    // Ids are seldom in the cache, so all are asked for before any is used. Until then a candidate
    // holds its list and its row there.
    let (mut list, mut first_row) = (0, 0);
    let locate = |at: usize| {
        let row = kept.rows[at] as usize;
        while row - first_row >= lists[list].slots.len() * LANES {
            first_row += lists[list].slots.len() * LANES;
            list += 1;
        }
        prefetch(&lists[list].slots[(row - first_row) / LANES]);
        Candidate {
            id: (row - first_row) as u64,
            lower: kept.lower[at],
            upper: kept.upper[at],
            rank: list as u32,
        }
    };
    let mut candidates: Vec<_> = near.iter().map(|&at| at as usize).map(locate).collect();
    for Candidate { id, rank, .. } in &mut candidates {
        (*id, *rank) = (segment.id(&lists[*rank as usize], *id as usize)?, ranks[*rank as usize]);
    }
    Ok(candidates)
}

multiversion! {
    /// For each block of `lists`, the lanes whose slots are set in `mask`.
    fn lane_masks(lists: &[List], mask: &[u64]) -> Vec<u16> {
        let mut masks = Vec::with_capacity(lists.iter().map(|list| list.slots.len()).sum());
        for (at, list) in lists.iter().enumerate() {
            lists.get(at + 1).iter().flat_map(|next| next.slots.iter().take(32)).for_each(prefetch);
            for slots in list.slots {
                masks.push(lanes_in(slots, mask));
            }
        }
        masks
    }
}

#[inline(always)]
fn lanes_in(slots: &Line, mask: &[u64]) -> u16 {
    let mut lanes = 0;
    for (lane, &slot) in slots.as_chunks().0.iter().enumerate() {
        let slot = u32::from_le_bytes(slot);
        let word = mask.get(slot as usize / 64).copied().unwrap_or(0);
        lanes |= ((word >> (slot % 64)) as u16 & 1) << lane;
    }
    lanes
}
