//! Scans some lists of one segment, each once for all the queries that visit it.

use std::cell::Cell;

use super::candidate::{Candidate, Cut, Margins};
use super::model::Model;
use super::ranking::RankedPartition;
use super::segment::{InvertedList, VectorSegment};
use super::space::{PlacedQuery, ROUNDING};
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::index::vector::Metric;
use crate::kernel::vector::code_scan::{CodeScan, End, Kept, Unpacked};
use crate::kernel::vector::codes::Tables;
use crate::kernel::vector::{LANES, VectorLine, distance, least};
use crate::kernel::{multiversion, prefetch};

/// A segment, and which of its rows to search.
pub(crate) struct SearchedSegment<'a> {
    pub segment: &'a VectorSegment,
    /// From [`VectorSegment::mask`]. `None` is every row.
    pub mask: Option<Mask>,
}

/// What one query needs to turn codes into intervals.
pub(super) struct Estimator {
    tables: Tables,
    /// The query, where each partition needs tables of its own.
    local: Option<PlacedQuery>,
    margins: Margins,
    /// The variance of a code's error along any one direction, in units of its scale.
    code_variance: f32,
    /// The variance that rounding the tables adds to a dot product.
    table_variance: f32,
    /// The variance that rounding a bias adds, for each unit of the squares that it is made of.
    bias_variance: f32,
}

/// The standard deviation of the relative error of a stored bias.
const BIAS_ERROR: f32 = 2e-4;

/// The variance that rounding adds to each dot product from `tables`. It errs alike for rows with like codes,
/// so its deviation counts twice.
pub(super) fn table_variance(tables: &Tables) -> f32 {
    4.0 * tables.variance()
}

impl Estimator {
    pub fn new(model: &Model, query: &PlacedQuery, margins: Margins) -> Self {
        let tables = model.codec.tables(&query.point);
        Self {
            table_variance: table_variance(&tables),
            tables,
            local: model.has_local_tables.then(|| query.clone()),
            margins,
            code_variance: model.codec.variance(),
            bias_variance: (BIAS_ERROR * model.codec.length()).powi(2),
        }
    }

    /// Where the model asks for them, tables for one partition alone. They come with its unrounded distance.
    #[inline]
    fn localized(&self, model: &Model, ranked: &RankedPartition) -> Option<(Self, RankedPartition)> {
        let PlacedQuery { point, noise, .. } = self.local.as_ref()?;
        let offset = model.tree.offset(point, ranked.partition);
        let distance = distance::square(&offset);
        let error = ROUNDING * distance + noise * (noise + 2.0 * distance.sqrt());
        let tables = model.codec.tables(&offset);
        let estimator = Self { table_variance: table_variance(&tables), tables, local: None, ..*self };
        Some((estimator, RankedPartition { distance, error, ..*ranked }))
    }

    /// The lower and upper ends of the intervals of a partition's rows.
    fn ends(&self, segment: &VectorSegment, ranked: &RankedPartition) -> [End; 2] {
        let partition = ranked.partition as usize;
        let radii = &segment.radii[partition];
        let mut base = ranked.distance;
        let mut of_centroid = ranked.error;
        let mut squares = radii.least * radii.least;
        if segment.model.metric() == Metric::Dot {
            let lift = segment.model.centroid_lifts[partition];
            let base_lift = segment.model.base_lifts[partition];
            base -= base_lift;
            of_centroid += ROUNDING * lift + BIAS_ERROR * (lift - base_lift).abs();
            squares = lift;
        }
        let of_code = ranked.distance * (self.code_variance + radii.excess);
        let for_each_scale = 2.0 * (of_code + self.table_variance + squares * self.bias_variance).sqrt();
        [-self.margins.below, self.margins.above]
            .map(|score| End { base: base + score * of_centroid, margin: score * for_each_scale })
    }
}

/// One query's part in a scan.
pub(super) struct Seeker<'a> {
    pub estimator: &'a Estimator,
    pub ranked: &'a [RankedPartition],
    pub cut: Cut,
    /// Whether every row that is scanned is eligible, and so may rule out others.
    pub may_tighten: bool,
}

/// A seeker's wish for the partition at one of its ranks. Visits sort by partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionVisit(u64);

impl PartitionVisit {
    /// There are under 2^24 partitions and 2^16 seekers.
    pub fn new(partition: u32, seeker: usize, rank: usize) -> Self {
        Self(u64::from(partition) << 40 | (seeker as u64) << 24 | rank as u64)
    }

    pub fn partition(self) -> u32 {
        (self.0 >> 40) as u32
    }

    fn seeker(self) -> usize {
        usize::from((self.0 >> 24) as u16)
    }

    fn rank(self) -> u32 {
        self.0 as u32 & 0xFF_FFFF
    }

    /// Cuts sorted visits into those of each partition.
    pub fn by_partition(visits: &[Self]) -> impl Iterator<Item = &[Self]> {
        visits.chunk_by(|a, b| a.partition() == b.partition())
    }
}

/// What one seeker has kept.
#[derive(Default)]
struct Haul {
    kept: Kept,
    /// For each visit that kept rows: where they end in `kept`, the list and its rank.
    visits: Vec<[u32; 3]>,
}

thread_local! {
    /// Fresh memory is seldom in the processor's cache, so each thread's scans reuse these.
    static SPARE: Cell<Vec<Haul>> = const { Cell::new(Vec::new()) };
}
const MOST_SPARE_ROWS: usize = 1 << 19;

impl SearchedSegment<'_> {
    /// Adds to each of `found` its seeker's candidates. `visits` are sorted, and none is to an empty list.
    pub(super) fn scan(
        &self,
        visits: &[PartitionVisit],
        seekers: &[Seeker],
        found: &mut [Vec<Candidate>],
        control: &Control,
    ) -> Result<()> {
        control.check()?;
        let mut partitions = Vec::with_capacity(visits.len());
        partitions.extend(PartitionVisit::by_partition(visits).map(|visits| visits[0].partition()));
        self.segment.with_lists(partitions.into_iter(), control, |lists| {
            let mut hauls = SPARE.take();
            hauls.resize_with(hauls.len().max(seekers.len()), Haul::default);
            self.scan_lists(lists, visits, seekers, &mut hauls);
            for ((haul, seeker), found) in hauls.iter_mut().zip(seekers).zip(found) {
                haul.unload(self.segment, lists, seeker, found)?;
            }
            if hauls.iter().map(|haul| haul.kept.rows.capacity()).sum::<usize>() <= MOST_SPARE_ROWS {
                SPARE.set(hauls);
            }
            Ok(())
        })
    }

    fn scan_lists(
        &self,
        lists: &[InvertedList],
        visits: &[PartitionVisit],
        seekers: &[Seeker],
        hauls: &mut [Haul],
    ) {
        CodeScan::prepare(lists[0].blocks);
        let mut spare = Unpacked::default();
        let all_masks = self.mask.as_ref().map(|mask| lane_masks(lists, mask.words())).unwrap_or_default();
        let mut later_masks = &all_masks[..];
        let mut later_visits = visits.iter().skip(3);
        for (at, (list, visits)) in lists.iter().zip(PartitionVisit::by_partition(visits)).enumerate() {
            let blocks = list.blocks;
            let masks = later_masks.split_off(..list.slots.len()).unwrap_or_default();
            // A few lines from further on start the page walks early.
            if let Some(later) = lists.get(at + 3) {
                later.blocks.iter().step_by(16).take(5).for_each(prefetch);
            }
            let mut next = lists.get(at + 1).map_or(&[][..], |next| next.blocks);
            // A mask leaves some blocks unscanned, so it takes more visits to pay for unpacking all.
            let mut unpacked = None;
            if visits.len() >= if masks.is_empty() { 2 } else { 4 } {
                unpacked = spare.of(blocks, self.segment.block_lines - 1);
            }
            for visit in visits {
                if let Some(later) = later_visits.next() {
                    prefetch(&seekers[later.seeker()].ranked[later.rank() as usize]);
                    prefetch(&self.segment.radii[later.partition() as usize]);
                }
                let Seeker { estimator, ranked, cut, .. } = &seekers[visit.seeker()];
                let haul = &mut hauls[visit.seeker()];
                let ranked = &ranked[visit.rank() as usize];
                let local = estimator.localized(&self.segment.model, ranked);
                let (estimator, ranked) = match &local {
                    Some((estimator, ranked)) => (estimator, ranked),
                    None => (*estimator, ranked),
                };
                let [lower, upper] = estimator.ends(self.segment, ranked);
                let before = haul.kept.rows.len();
                let next = std::mem::take(&mut next);
                let tables = &estimator.tables;
                // A voter is one whose estimate is within that of the last so far.
                let or_negative = End {
                    base: estimator.margins.estimate(lower.base, upper.base) - cut.last_voter,
                    margin: estimator.margins.estimate(lower.margin, upper.margin),
                };
                CodeScan {
                    tables,
                    blocks,
                    masks,
                    unpacked,
                    next,
                    lower,
                    upper,
                    bound: cut.bound(),
                    or_negative,
                }
                .run(&mut haul.kept);
                if haul.kept.rows.len() > before {
                    haul.visits.push([haul.kept.rows.len() as u32, at as u32, visit.rank()]);
                }
            }
        }
    }
}

impl Haul {
    /// Moves the rows that the seeker wants to `found`, with their ids.
    fn unload(
        &mut self,
        segment: &VectorSegment,
        lists: &[InvertedList],
        seeker: &Seeker,
        found: &mut Vec<Candidate>,
    ) -> Result<()> {
        let Kept { lower, upper, rows } = &self.kept;
        if rows.is_empty() {
            return Ok(());
        }
        let margins = seeker.estimator.margins;
        let estimates: Vec<_> =
            lower.iter().zip(upper).map(|(&lower, &upper)| margins.estimate(lower, upper)).collect();
        let mut cut = seeker.cut;
        if seeker.may_tighten && rows.len() / 4 > cut.voters() {
            cut.tighten(&estimates, upper);
        }
        // A row is of use if either of its gaps is not positive.
        let bound = cut.bound();
        let gap = |(lower, estimate): (&f32, &f32)| (lower - bound).min(estimate - cut.last_voter);
        let gaps: Vec<_> = lower.iter().zip(&estimates).map(gap).collect();
        let mut near = Vec::with_capacity(rows.len());
        least::within(&gaps, 0.0, &mut near);
        let located = || {
            near.iter().scan(0, |visit, &at| {
                while self.visits[*visit][0] <= at {
                    *visit += 1;
                }
                let [_, list, rank] = self.visits[*visit];
                Some((at as usize, &lists[list as usize], rank))
            })
        };
        // Ids are seldom in the cache, so all are asked for before any is used.
        located().for_each(|(at, list, _)| prefetch(&list.slots[rows[at] as usize / LANES]));
        found.reserve(near.len());
        for (at, list, rank) in located() {
            found.push(Candidate {
                id: segment.id(list, rows[at] as usize)?,
                lower: lower[at],
                estimate: estimates[at],
                upper: upper[at],
                rank,
            });
        }
        self.kept.clear();
        self.visits.clear();
        Ok(())
    }
}

multiversion! {
    /// For each block of `lists`, the lanes whose slots are set in `mask`.
    fn lane_masks(lists: &[InvertedList], mask: &[u64]) -> Vec<u16> {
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
fn lanes_in(slots: &VectorLine, mask: &[u64]) -> u16 {
    let mut lanes = 0;
    for (lane, &slot) in slots.as_chunks().0.iter().enumerate() {
        let slot = u32::from_le_bytes(slot);
        let word = mask.get(slot as usize / 64).copied().unwrap_or(0);
        lanes |= ((word >> (slot % 64)) as u16 & 1) << lane;
    }
    lanes
}
