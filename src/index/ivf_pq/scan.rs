//! Scans some lists of one segment, each once for all the queries that visit it.

use std::cell::Cell;

use super::candidate::{Candidate, Cut, Margins};
use super::estimator::{Estimator, ListErrors};
use super::ranking::RankedPartition;
use super::segment::{InvertedList, VectorSegment};
use super::tree::GroupBuckets;
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::kernel::vector::code_scan::{CodeScan, Kept, Unpacked};
use crate::kernel::vector::{LANES, VectorLine, least};
use crate::kernel::{multiversion, prefetch};

/// A segment, and which of its rows to search.
pub(crate) struct SearchedSegment<'a> {
    pub segment: &'a VectorSegment,
    /// From [`VectorSegment::mask`]. `None` is every row.
    pub mask: Option<Mask>,
}

/// One query's part in a scan.
pub(super) struct Seeker<'a> {
    pub estimator: &'a Estimator,
    pub ranked: &'a [RankedPartition],
    pub cut: Cut,
    /// At least one in this many of the best rows is taken to be eligible, so that they may rule out others.
    pub thinning: Option<usize>,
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

    pub fn seeker(self) -> usize {
        usize::from((self.0 >> 24) as u16)
    }

    fn rank(self) -> u32 {
        self.0 as u32 & 0xFF_FFFF
    }

    /// Brings together those to each of so many `partitions`.
    pub fn sort(visits: &mut Vec<Self>, partitions: usize) {
        if visits.len() * 8 < partitions {
            return visits.sort_unstable();
        }
        let keys: Vec<_> = visits.iter().map(|visit| visit.partition()).collect();
        *visits = GroupBuckets::new(&keys, partitions).all().iter().map(|&at| visits[at as usize]).collect();
    }

    /// Cuts sorted visits into those of each partition.
    pub fn by_partition(visits: &[Self]) -> impl Iterator<Item = &[Self]> {
        visits.chunk_by(|a, b| a.partition() == b.partition())
    }
}

/// A visit that kept rows.
struct KeptRun {
    /// Where they end among all that are kept.
    end: u32,
    list: u32,
    rank: u32,
    errors: ListErrors,
}

/// What one seeker has kept.
#[derive(Default)]
struct Haul {
    kept: Kept,
    runs: Vec<KeptRun>,
}

#[derive(Default)]
struct ScanMemory {
    hauls: Vec<Haul>,
    gaps: Vec<f32>,
    near: Vec<u32>,
}

thread_local! {
    /// Fresh memory is seldom in the processor's cache, so each thread's scans reuse this.
    static SPARE: Cell<ScanMemory> = Cell::default();
}
const MOST_SPARE_ROWS: usize = 1 << 19;

impl SearchedSegment<'_> {
    /// Adds to each of `found` its seeker's candidates. The `visits` to a list are together, and none is empty.
    pub(super) fn scan(
        &self,
        visits: &[PartitionVisit],
        seekers: &[Seeker],
        found: &mut [Vec<Candidate>],
        control: &Control,
    ) -> Result<()> {
        control.check()?;
        let partitions = PartitionVisit::by_partition(visits).map(|visits| visits[0].partition());
        self.segment.with_lists(partitions, control, |lists| {
            let mut memory = SPARE.take();
            let ScanMemory { hauls, gaps, near } = &mut memory;
            hauls.resize_with(hauls.len().max(seekers.len()), Haul::default);
            self.scan_lists(lists, visits, seekers, hauls);
            for ((haul, seeker), found) in hauls.iter_mut().zip(seekers).zip(found) {
                let bound = haul.choose(seeker, gaps, near);
                haul.unload(self.segment, lists, seeker.estimator, (near, bound), found)?;
            }
            if hauls.iter().map(|haul| haul.kept.rows.capacity()).sum::<usize>() <= MOST_SPARE_ROWS {
                SPARE.set(memory);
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
            let mut next = Some(lists.get(at + 1).map_or(&[][..], |next| next.blocks));
            // A mask leaves some blocks unscanned, so it takes more visits to pay for unpacking all.
            let mut unpacked = None;
            if visits.len() >= if masks.is_empty() { 2 } else { 4 } {
                unpacked = spare.of(blocks, self.segment.block_lines - 1);
            }
            for visit in visits {
                if let Some(later) = later_visits.next() {
                    let Seeker { estimator, ranked, .. } = &seekers[later.seeker()];
                    prefetch(&ranked[later.rank() as usize]);
                    prefetch(*estimator);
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
                let errors = estimator.errors(self.segment, ranked);
                let before = haul.kept.rows.len();
                CodeScan {
                    tables: &estimator.tables,
                    blocks,
                    masks,
                    unpacked,
                    next: next.take(),
                    base: errors.base,
                    deviation: errors.deviation,
                    reach: estimator.reach(&errors, cut.bound()),
                    least_reach: cut.last_voter,
                }
                .run(&mut haul.kept);
                let end = haul.kept.rows.len() as u32;
                if end as usize > before {
                    haul.runs.push(KeptRun { end, list: at as u32, rank: visit.rank(), errors });
                }
            }
        }
    }
}

impl Haul {
    /// Sets `near` to the places of the rows that the seeker still wants, and returns its bound.
    fn choose(&self, seeker: &Seeker, gaps: &mut Vec<f32>, near: &mut Vec<u32>) -> f32 {
        let Kept { estimates, deviations, rows } = &self.kept;
        let mut cut = seeker.cut;
        near.clear();
        let Some(many) = seeker.thinning.filter(|many| rows.len() / (2 + 2 * many) > cut.voters()) else {
            near.extend(0..rows.len() as u32);
            return cut.bound();
        };
        let Margins { below, above } = seeker.estimator.margins;
        let pairs = estimates.iter().zip(deviations);
        gaps.clear();
        gaps.extend(pairs.clone().map(|(estimate, deviation)| estimate + above * deviation));
        cut.tighten(estimates, gaps, |values, k, most| {
            least::rough_bound(values, k.saturating_mul(many), most)
        });
        let bound = cut.bound();
        for (gap, (estimate, deviation)) in gaps.iter_mut().zip(pairs) {
            let reach = bound + below * deviation;
            *gap = estimate - if reach > cut.last_voter { reach } else { cut.last_voter };
        }
        least::within(gaps, 0.0, near);
        bound
    }

    /// Moves the rows that were [chosen](Self::choose) to `found`, with their ids, and drops the rest.
    fn unload(
        &mut self,
        segment: &VectorSegment,
        lists: &[InvertedList],
        estimator: &Estimator,
        (near, bound): (&[u32], f32),
        found: &mut Vec<Candidate>,
    ) -> Result<()> {
        let Kept { estimates, deviations, rows } = &self.kept;
        let mut runs = &self.runs[..];
        // Ids are seldom in the cache, so all are asked for before any is used. Until then, each holds its row's place.
        let first = found.len();
        found.reserve(near.len());
        for at in near.iter().map(|&at| at as usize) {
            while runs[0].end as usize <= at {
                runs = &runs[1..];
            }
            let run = &runs[0];
            prefetch(&lists[run.list as usize].slots[rows[at] as usize / LANES]);
            let interval = estimator.interval(&run.errors, estimates[at], deviations[at], bound);
            found.push(Candidate {
                id: u64::from(run.list) << 32 | u64::from(rows[at]),
                rank: run.rank,
                ..interval
            });
        }
        for Candidate { id, .. } in &mut found[first..] {
            *id = segment.id(&lists[(*id >> 32) as usize], *id as u32 as usize)?;
        }
        self.kept.clear();
        self.runs.clear();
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
