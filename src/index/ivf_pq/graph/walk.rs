//! A query's walk along the edges, the most promising node first.
//!
//! It ends when no node is left within a margin of the farthest of its leaders. That is distance-adaptive beam search
//! (Al-Jazzazi and others, arXiv 2505.15636): a query with many rows at nearly the same distance walks farther.

use std::cell::Cell;

use super::super::candidate::{Candidate, Margins, Shortlist, retain};
use super::super::model::Model;
use super::super::scan::SearchedSegment;
use super::super::search::{Goal, RowFilter, VectorQuery, likely_nanos};
use super::super::space::{PlacedQuery, ROUNDING};
use super::audit::DEPTHS;
use super::layout::{BytePoint, GraphNode, LINE, MOST_EDGES, NodeHead};
use super::stored::{Graph, GraphRecords};
use crate::base::{Control, Counter, Error, Result};
use crate::kernel::vector::byte_dots::{Scale, quantize};
use crate::kernel::vector::codes::Tables;
use crate::kernel::vector::{LANES, VectorLine, least, scattered};
use crate::runtime::costs;

/// A walk starts from the partitions of this many groups.
const ENTRY_GROUPS: usize = 3;
/// A walk has this many more leaders than it seeks rows, as the distance of a later one varies less.
const SPARE_LEADERS: usize = 6;
/// A walk that has measured this many nodes is left to the partitions.
const MOST_MEASURED: usize = 1024;
/// Where rounding to bytes adds this share of a distance, the edges say too little of which rows are near.
const BLURRED: f32 = 0.25;

/// A query in the forms that a walk needs.
pub(super) struct GraphQuery {
    placed: PlacedQuery,
    lines: Vec<VectorLine>,
    scale: Scale,
    tables: Tables,
    /// What the estimates of each group's nodes start from.
    bases: Vec<f32>,
    /// The groups whose entries start the walk.
    groups: Vec<u32>,
}

impl GraphQuery {
    pub fn new(model: &Model, graph: &Graph, vector: &[f32]) -> Self {
        let placed = model.space.place_query(vector);
        let mut lines = vec![[0; LINE]; graph.layout.vector_lines];
        let bytes = &mut bytemuck::cast_slice_mut(lines.as_flattened_mut())[..placed.point.len()];
        let scale = quantize(&placed.point, model.tree.centre(), bytes);
        let bases = model.tree.rough_distances_to_origins(bytes, scale);
        let mut keys = bases.clone();
        for ((key, lift), entries) in keys.iter_mut().zip(&model.origin_lifts).zip(&graph.entries) {
            *key += if entries.is_empty() { f32::INFINITY } else { graph.greatest_lift - lift };
        }
        let mut groups = Vec::new();
        least::positions(&keys, keys.len(), ENTRY_GROUPS, &mut groups);
        Self { tables: graph.layout.codec.tables(&placed.point), placed, lines, scale, bases, groups }
    }

    pub fn point(&self) -> BytePoint<'_> {
        BytePoint { lines: &self.lines, scale: self.scale }
    }
}

/// A node whose vector has been measured.
#[derive(Clone, Copy)]
struct MeasuredNode {
    /// With its offset.
    distance: f32,
    head: NodeHead,
}

/// What walks work in, and what the last has found.
#[derive(Default)]
pub(super) struct WalkMemory {
    /// A bit for each node, which is set for those in `seen`.
    marks: Vec<u64>,
    seen: Vec<u32>,
    /// The estimates of the nodes that may yet be measured, and their numbers.
    estimates: Vec<f32>,
    waiting: Vec<u32>,
    /// The least distances, ascending.
    pub leaders: Vec<f32>,
    reached: Vec<MeasuredNode>,
    fresh: Vec<f32>,
    places: Vec<u32>,
    picked: Vec<u32>,
    dots: Vec<i32>,
    distances: Vec<f32>,
    squares: Vec<[VectorLine; LANES]>,
}

thread_local! {
    static SPARE: Cell<WalkMemory> = Cell::default();
}

/// How far to walk.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    /// The rows that are sought.
    pub depth: usize,
    /// The share by which a node may be farther than the last leader.
    pub margin: f32,
}

impl WalkMemory {
    /// The nodes whose codes the last walk read.
    pub fn seen(&self) -> usize {
        self.seen.len()
    }

    /// Walks as if the node `hidden` were not there. False if the result is not to be trusted.
    pub fn walk(
        &mut self,
        graph: &Graph,
        records: &GraphRecords,
        query: &GraphQuery,
        Effort { depth, margin }: Effort,
        hidden: Option<u32>,
    ) -> Result<bool> {
        self.reset(graph);
        self.see(hidden.into_iter(), 1);
        let mut estimated = self.seen.len();
        for entries in query.groups.iter().filter_map(|&group| graph.entries.get(group as usize)) {
            self.see(entries.iter().copied(), entries.len());
        }
        records.codes.prefetch(&self.seen[estimated..]);
        let leaders = depth.max(DEPTHS[1]) + SPARE_LEADERS;
        let mut spare = Vec::with_capacity(8 * MOST_EDGES);
        let mut radius = f32::MAX;
        let mut measured = 0;
        let mut room = 0;
        loop {
            // These are picked before the last codes are read, so that the waits for both overlap.
            // A long walk loses little by taking more at once.
            self.pick(radius, 2 + measured / 32);
            records.nodes.prefetch(&self.picked);
            if estimated < self.seen.len() {
                let Self { seen, fresh, squares, .. } = self;
                fresh.clear();
                records.codes.read(&seen[estimated..], &mut spare, |codes| {
                    scattered::estimate(&query.tables, codes, &query.bases, squares, fresh);
                })?;
                self.enqueue(estimated, radius);
                estimated = self.seen.len();
            } else if self.picked.is_empty() {
                return Ok(self.leaders.len() == leaders && !self.is_blurred(query));
            }
            measured += self.picked.len();
            if measured > MOST_MEASURED {
                return Ok(false);
            }
            let picked = std::mem::take(&mut self.picked);
            records.nodes.read(&picked, &mut spare, |nodes| {
                radius = self.measure(query, nodes, leaders, margin);
                for (at, &node) in nodes.iter().enumerate() {
                    if self.distances[at] <= radius {
                        let from = self.seen.len();
                        self.see(GraphNode(node).edges(graph.nodes), MOST_EDGES);
                        records.codes.prefetch(&self.seen[from..]);
                    }
                }
            })?;
            self.picked = picked;
            if radius < f32::MAX && self.waiting.len() > room {
                self.drop_beyond(radius);
                room = self.waiting.len() + 2 * LANES;
            }
        }
    }

    fn reset(&mut self, graph: &Graph) {
        self.seen.drain(..).for_each(|node| self.marks[node as usize / 64] = 0);
        self.marks.resize(self.marks.len().max((graph.nodes as usize).div_ceil(64)), 0);
        self.squares.resize(graph.layout.code_lines, [[0; _]; _]);
        self.estimates.clear();
        self.waiting.clear();
        self.leaders.clear();
        self.reached.clear();
    }

    /// Adds those that are new of `most` or fewer `nodes`, without a branch.
    #[inline(always)]
    fn see(&mut self, nodes: impl Iterator<Item = u32>, most: usize) {
        let mut len = self.seen.len();
        self.seen.resize(len + most, 0);
        let (seen, marks) = (&mut self.seen[..], &mut self.marks[..]);
        for node in nodes {
            let word = &mut marks[node as usize / 64];
            seen[len] = node;
            len += (!*word >> (node % 64) & 1) as usize;
            *word |= 1 << (node % 64);
        }
        self.seen.truncate(len);
    }

    /// Has the nodes from `first` on of those seen wait, if their fresh estimates are within `radius`.
    fn enqueue(&mut self, first: usize, radius: f32) {
        self.places.clear();
        least::within(&self.fresh, radius, &mut self.places);
        self.estimates.extend(self.places.iter().map(|&at| self.fresh[at as usize]));
        self.waiting.extend(self.places.iter().map(|&at| self.seen[first + at as usize]));
    }

    /// Takes the best `count` of the waiting nodes, or those within `radius`.
    fn pick(&mut self, radius: f32, count: usize) {
        let len = self.waiting.len();
        self.picked.clear();
        if len == 0 {
            return;
        }
        self.places.clear();
        self.estimates.resize(len.next_multiple_of(LANES), f32::INFINITY);
        least::positions(&self.estimates, self.estimates.len(), count.min(len), &mut self.places);
        for &at in &self.places {
            if std::mem::replace(&mut self.estimates[at as usize], f32::INFINITY) <= radius {
                self.picked.push(self.waiting[at as usize]);
            }
        }
        self.estimates.truncate(len);
    }

    fn drop_beyond(&mut self, radius: f32) {
        self.places.clear();
        least::within(&self.estimates, radius, &mut self.places);
        for (to, &from) in self.places.iter().enumerate() {
            self.estimates[to] = self.estimates[from as usize];
            self.waiting[to] = self.waiting[from as usize];
        }
        self.estimates.truncate(self.places.len());
        self.waiting.truncate(self.places.len());
    }

    /// Sets the distances of `nodes`, and returns the radius that the leaders then have.
    fn measure(&mut self, query: &GraphQuery, nodes: &[&[VectorLine]], leaders: usize, margin: f32) -> f32 {
        self.distances.clear();
        for (&node, distance) in nodes.iter().zip(query.point().distances(nodes, &mut self.dots)) {
            let head = GraphNode(node).head();
            let distance = (distance + head.offset).max(0.0);
            self.distances.push(distance);
            self.reached.push(MeasuredNode { distance, head });
            if self.leaders.len() < leaders {
                self.leaders.push(f32::INFINITY);
            }
            // Each takes the place of the next, unless it is less.
            let mut before = 0.0;
            for leader in &mut self.leaders {
                let kept = if distance < *leader { distance } else { *leader };
                before = std::mem::replace(leader, if kept > before { kept } else { before });
            }
        }
        self.leaders.get(leaders - 1).map_or(f32::MAX, |last| (last * (1.0 + margin)).min(f32::MAX))
    }

    /// The variance that rounding has given each value of the difference between the query and a node.
    fn variance(query: &GraphQuery, head: &NodeHead) -> f32 {
        (query.scale.step.powi(2) + head.step.powi(2)) / 12.0
    }

    fn is_blurred(&self, query: &GraphQuery) -> bool {
        let last = self.leaders[self.leaders.len() - 1];
        let width = query.placed.point.len() as f32;
        self.reached.iter().find(|row| row.distance == last).is_none_or(|MeasuredNode { distance, head }| {
            width * Self::variance(query, head) > BLURRED * (distance - head.offset)
        })
    }

    /// The nodes that may be among the nearest `depth`, with their slots as ids.
    fn candidates(
        &self,
        graph: &Graph,
        query: &GraphQuery,
        depth: usize,
        margins: Margins,
    ) -> Vec<Candidate> {
        let width = query.placed.point.len() as f32;
        let noise = query.placed.noise;
        let candidate = |&MeasuredNode { distance, head }: &MeasuredNode| {
            let variance = Self::variance(query, &head);
            let apart = (distance - head.offset).max(0.0);
            let deviation = (4.0 * apart * (variance + noise * noise) + 2.0 * width * variance * variance)
                .sqrt()
                + ROUNDING * (head.square + query.scale.square + graph.greatest_lift);
            let estimate = distance - graph.greatest_lift - width * variance;
            let reach = margins.below * deviation;
            Candidate {
                id: head.slot.into(),
                lower: estimate - reach,
                estimate,
                upper: estimate + reach,
                rank: 0,
            }
        };
        let mut found: Vec<_> = self.reached.iter().map(candidate).collect();
        keep_contenders(&mut found, depth);
        found
    }
}

/// Drops the candidates that `k` others are surely nearer than.
fn keep_contenders(found: &mut Vec<Candidate>, k: usize) {
    let uppers: Vec<_> = found.iter().map(|row| row.upper).collect();
    let bound = least::bound(&uppers, k, f32::INFINITY);
    retain(found, |row| row.lower <= bound);
}

/// A search of one segment by its graph.
pub(in super::super) struct GraphSearch<'a> {
    source: &'a SearchedSegment<'a>,
    graph: &'a Graph,
    goal: Goal,
    control: &'a Control,
}

impl<'a> GraphSearch<'a> {
    /// `None` unless the segment has a graph that reaches the `goal`, and is likely to be quicker than its partitions.
    pub fn plan(source: &'a SearchedSegment<'a>, goal: Goal, control: &'a Control) -> Option<Self> {
        let graph =
            source.segment.graph.as_ref().filter(|_| goal.probes.is_none() && goal.refine.is_none())?;
        let search = Self { source, graph, goal, control };
        search.effort(Self::depth(goal.k, goal.selectivity)).map(|_| search)
    }

    /// How many of the nearest rows are likely to hold `k` that are eligible.
    fn depth(k: usize, selectivity: f32) -> usize {
        let selectivity = selectivity.min(1.0);
        ((k as f32 + 2.0 * (k as f32 * (1.0 - selectivity)).sqrt()) / selectivity).ceil() as usize
    }

    fn effort(&self, depth: usize) -> Option<Effort> {
        let model = &self.source.segment.model;
        let (margin, seen) = self.graph.calibration.margin(self.goal.k, depth, self.goal.walk_misses)?;
        let rows = self.graph.nodes as f32;
        // A walk of the partitions is about twice as long for a quarter of the misses.
        let of_partitions = costs::query_start(model.space.width())
            + likely_nanos(model.code_len(), rows, rows, depth as f32, 0.0) / self.goal.walk_misses.sqrt();
        (self.nanos(seen) < of_partitions).then_some(Effort { depth, margin })
    }

    fn nanos(&self, seen: f32) -> f32 {
        seen * costs::graph_code(self.graph.layout.code_lines)
    }

    /// Gives each query of `batch` that it can a shortlist, and says which. `None` if `row_filter` gave up.
    pub fn run(
        &self,
        batch: &mut [VectorQuery],
        mut row_filter: Option<&mut RowFilter>,
    ) -> Result<Option<Vec<bool>>> {
        /// The rest of a batch is left to the partitions once this many more have failed than have not.
        const PATIENCE: isize = 8;
        let file = &self.source.segment.file;
        let mut memory = SPARE.take();
        let mut is_served = vec![false; batch.len()];
        let mut failures = 0;
        for (query, is_served) in batch.iter_mut().zip(&mut is_served).filter(|(query, _)| !query.gave_up) {
            self.control.check()?;
            let at_hand = file.fetch(&[], self.control)?;
            let records = GraphRecords::stored(self.graph, file, &at_hand, self.control);
            match self.serve(query, &records, &mut memory, row_filter.as_deref_mut())? {
                None => return Ok(None),
                Some(served) => *is_served = served,
            }
            failures += if *is_served { -1 } else { 1 };
            if failures == PATIENCE {
                break;
            }
        }
        SPARE.set(memory);
        Ok(Some(is_served))
    }

    /// A filter takes no part in a walk. If it leaves too few of the rows that were found, a second walk seeks more.
    fn serve(
        &self,
        query: &mut VectorQuery,
        records: &GraphRecords,
        memory: &mut WalkMemory,
        mut row_filter: Option<&mut RowFilter>,
    ) -> Result<Option<bool>> {
        let Self { source, graph, goal, control } = self;
        let seeker = GraphQuery::new(&source.segment.model, graph, query.vector);
        let units = seeker.placed.units;
        let ceiling = units.to_space(query.nearest.tighten().1);
        let least_depth = if row_filter.is_some() { DEPTHS[1] } else { 0 };
        let mut depth = Self::depth(goal.k, goal.selectivity).max(least_depth);
        while let Some(effort) = self.effort(depth).filter(|_| !seeker.placed.is_clamped) {
            let is_trusted = memory.walk(graph, records, &seeker, effort, None)?;
            query.nanos += self.nanos(memory.seen() as f32);
            control.count(Counter::Candidates, memory.seen() as u64);
            control.count(Counter::Nodes, memory.reached.len() as u64);
            if !is_trusted {
                break;
            }
            let mut candidates = memory.candidates(graph, &seeker, depth, goal.margins);
            let is_past_ceiling = candidates.iter().any(|row| row.lower > ceiling);
            let found = candidates.len();
            if !self.keep_eligible(&mut candidates, row_filter.as_deref_mut())? {
                return Ok(None);
            }
            if candidates.len() >= goal.k || is_past_ceiling {
                if depth > goal.k {
                    keep_contenders(&mut candidates, goal.k);
                }
                retain(&mut candidates, |row| row.lower <= ceiling);
                query.shortlist = Shortlist { candidates, units, guess: f64::INFINITY };
                return Ok(Some(true));
            }
            depth = Self::depth(goal.k, (candidates.len() as f32 + 0.5) / found as f32)
                .max(depth + depth / 2 + 1);
        }
        Ok(Some(false))
    }

    /// Turns the slots of `candidates` into ids, and drops those that are not eligible. False if `row_filter` gave up.
    fn keep_eligible(
        &self,
        candidates: &mut Vec<Candidate>,
        row_filter: Option<&mut RowFilter>,
    ) -> Result<bool> {
        let SearchedSegment { segment, mask } = self.source;
        if candidates.iter().any(|row| row.id >= segment.ids.end - segment.ids.start) {
            return Err(Error::corrupt("a node has no row id").at(segment.file.name()));
        }
        if let Some(mask) = mask {
            retain(candidates, |row| mask.get(row.id as usize));
        }
        candidates.iter_mut().for_each(|row| row.id += segment.ids.start);
        let Some(row_filter) = row_filter.filter(|_| !candidates.is_empty()) else { return Ok(true) };
        let Some(passing) = row_filter(&Vec::from_iter(candidates.iter().map(|row| row.id)))? else {
            return Ok(false);
        };
        let mut places = 0..;
        candidates.retain(|_| places.next().is_some_and(|at| passing.get(at)));
        Ok(true)
    }
}
