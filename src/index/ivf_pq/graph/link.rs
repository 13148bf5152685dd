//! Chooses a graph's edges with no search of it, as PiPNN does (arXiv 2602.21247).
//!
//! Matrix products find each node's nearest few in each of the partitions around it. Of those it keeps the ones that
//! no nearer one leads to, by Vamana's RobustPrune with an alpha of one (Subramanya and others, NeurIPS 2019). Each
//! edge then also counts the other way.

use std::ops::Range;

use super::super::tree::{GroupBuckets, POINTS_AT_ONCE};
use super::build::Nodes;
use super::layout::{GraphNode, MOST_EDGES, NO_EDGE, set_edges};
use crate::base::Result;
use crate::kernel::prefetch;
use crate::kernel::vector::byte_dots::Interleaved;
use crate::kernel::vector::{VectorLine, add_scaled, least};
use crate::runtime::WorkArray;

/// The partitions in which a node looks for candidates.
const NEAR_PARTITIONS: usize = 48;
/// The most edges that a node chooses. That leaves room for those that others choose.
const MOST_OWN_EDGES: usize = 32;
/// The most nodes of one partition that a node is measured against. Only copies, or too few partitions, make more.
const MOST_MATES: u32 = 2048;
/// The nodes of one job, and the most bytes in their vectors.
const JOB_NODES: usize = 2048;
const JOB_BYTES: usize = 1 << 20;
/// The most candidates that are pruned.
const MOST_CANDIDATES: usize = 128;

/// How many candidates a node takes from the partition at `rank` among those nearest to it.
fn candidates_from(rank: usize) -> usize {
    match rank {
        0..2 => 8,
        2..6 => 4,
        _ => 2,
    }
}

type Edges = [u32; MOST_EDGES];

/// A node and its squared distance from another, in an integer that sorts by that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Near(u64);

impl Near {
    #[inline]
    fn new(distance: f32, node: u32) -> Self {
        Self(u64::from(distance.max(0.0).to_bits()) << 32 | u64::from(node))
    }

    fn distance(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }

    fn node(self) -> u32 {
        self.0 as u32
    }
}

pub(super) fn link(nodes: &mut Nodes) -> Result<()> {
    set_all_edges(nodes, 0, &|nodes, job| {
        let mut pruner = Pruner::new(nodes);
        let found = job.clone().zip(candidates(nodes, job));
        found.map(|(node, mut found)| pruner.prune(node, &mut found, MOST_OWN_EDGES)).collect()
    })?;
    let incoming = Incoming::of(nodes)?;
    set_all_edges(nodes, 1, &|nodes, job| {
        let mut pruner = Pruner::new(nodes);
        job.map(|node| pruner.join(node, incoming.get(node))).collect()
    })
}

/// Gives every node the edges that `choose` returns for it. That may read no other node's edges.
fn set_all_edges(
    nodes: &mut Nodes,
    pass: u64,
    choose: &(dyn Fn(&Nodes, Range<u32>) -> Vec<Edges> + Sync),
) -> Result<()> {
    let lines = nodes.layout.node_lines();
    let job_nodes = (JOB_BYTES / nodes.model.space.width()).clamp(POINTS_AT_ONCE, JOB_NODES) as u32;
    let wave = 16 * nodes.context.threads() as u32 * job_nodes;
    for first in (0..nodes.len).step_by(wave as usize) {
        nodes.control.progress(
            "linking",
            pass * u64::from(nodes.len) + u64::from(first),
            2 * u64::from(nodes.len),
        );
        let end = nodes.len.min(first.saturating_add(wave));
        let jobs = (first..end)
            .step_by(job_nodes as usize)
            .map(|start| start..end.min(start.saturating_add(job_nodes)));
        let chosen = nodes.context.map(jobs, |job| nodes.control.check().map(|()| choose(nodes, job)))?;
        let records = nodes.records[first as usize * lines..].chunks_exact_mut(lines);
        records.zip(chosen.iter().flatten()).for_each(|(record, edges)| set_edges(record, edges));
    }
    Ok(())
}

/// For each node of `job`, some of the nodes nearest to it.
fn candidates(nodes: &Nodes, job: Range<u32>) -> Vec<Vec<Near>> {
    let tree = &nodes.model.tree;
    let width = tree.width();
    let points: Vec<_> = job.clone().map(|node| nodes.get(node).point()).collect();
    let mut floats = vec![0.0; points.len() * width];
    for (floats, point) in floats.chunks_exact_mut(width).zip(&points) {
        add_scaled(floats, point.bytes(), point.scale.step);
    }
    let count = NEAR_PARTITIONS.min(tree.partitions());
    let wanted = tree.near_partitions(&floats, count);
    let by_partition = GroupBuckets::new(&wanted, tree.partitions() + 1);

    let mut found: Vec<_> =
        job.clone().map(|_| Vec::with_capacity((0..count).map(candidates_from).sum())).collect();
    let mut mates = Interleaved::empty(width);
    let (mut bytes, mut scales, mut distances, mut places) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for partition in 0..tree.partitions() as u32 {
        let all = nodes.partition(partition);
        let wishes = by_partition.get(partition as usize);
        if all.is_empty() {
            continue;
        }
        // A node is measured against the part of its own partition that it lies in, and the first part of others.
        let part_of = |wish: u32| {
            let node = job.start + wish / count as u32;
            all.start + if all.contains(&node) { (node - all.start) / MOST_MATES * MOST_MATES } else { 0 }
        };
        for wishes in wishes.chunk_by(|&a, &b| part_of(a) == part_of(b)) {
            let first = part_of(wishes[0]);
            let part = first..all.end.min(first.saturating_add(MOST_MATES));
            interleave(nodes, part.clone(), false, &mut mates);
            for wishes in wishes.chunks(POINTS_AT_ONCE) {
                bytes.clear();
                scales.clear();
                for point in wishes.iter().map(|&wish| &points[wish as usize / count]) {
                    bytes.extend_from_slice(&point.bytes()[..width]);
                    scales.push(point.scale);
                }
                distances.resize(wishes.len() * mates.padded_len(), 0.0);
                mates.distances(&bytes, &scales, &mut distances);
                for (&wish, distances) in wishes.iter().zip(distances.chunks_exact(mates.padded_len())) {
                    let taken = candidates_from(wish as usize % count).min(part.len());
                    places.clear();
                    least::positions(distances, distances.len(), taken, &mut places);
                    let places = places.iter().filter(|&&at| (at as usize) < part.len());
                    found[wish as usize / count]
                        .extend(places.map(|&at| Near::new(distances[at as usize], first + at)));
                }
            }
        }
    }
    found
}

/// Sets `interleaved` to the vectors of some nodes, whose distances may include their offsets.
pub(super) fn interleave(nodes: &Nodes, some: Range<u32>, with_offsets: bool, interleaved: &mut Interleaved) {
    interleaved.refill(some.map(|number| {
        let node = nodes.get(number);
        let head = node.head();
        (node.0, head.step, head.square + if with_offsets { head.offset } else { 0.0 })
    }));
}

/// For each node, the nodes that have an edge to it.
struct Incoming {
    ends: WorkArray<u64>,
    sources: WorkArray<u32>,
}

impl Incoming {
    fn of(nodes: &Nodes) -> Result<Self> {
        let edges = || {
            (0..nodes.len)
                .flat_map(|from| nodes.get(from).edges(nodes.len).map(move |to| (from, to as usize)))
        };
        let mut ends = WorkArray::<u64>::new(nodes.len as usize + 2, nodes.is_spilled, nodes.context)?;
        let counts = &mut ends[..];
        edges().for_each(|(_, to)| counts[to + 2] += 1);
        (1..counts.len()).for_each(|at| counts[at] += counts[at - 1]);
        let mut sources = WorkArray::new(counts[counts.len() - 1] as usize, nodes.is_spilled, nodes.context)?;
        let places = &mut sources[..];
        edges().for_each(|(from, to)| {
            places[counts[to + 1] as usize] = from;
            counts[to + 1] += 1;
        });
        Ok(Self { ends, sources })
    }

    fn get(&self, node: u32) -> &[u32] {
        &self.sources[self.ends[node as usize] as usize..self.ends[node as usize + 1] as usize]
    }
}

struct Pruner<'a> {
    nodes: &'a Nodes<'a>,
    records: Vec<&'a [VectorLine]>,
    dots: Vec<i32>,
    apart: Vec<f32>,
}

impl<'a> Pruner<'a> {
    fn new(nodes: &'a Nodes) -> Self {
        Self { nodes, records: Vec::new(), dots: Vec::new(), apart: Vec::new() }
    }

    /// The edges of `node`, from those that it has and the `incoming` ones.
    fn join(&mut self, node: u32, incoming: &[u32]) -> Edges {
        let nodes = self.nodes;
        let all: Vec<_> = nodes.get(node).edges(nodes.len).chain(incoming.iter().copied()).collect();
        self.load(all.iter().copied());
        let distances = nodes.get(node).point().distances(&self.records, &mut self.dots);
        let mut found: Vec<_> =
            distances.zip(all).map(|(distance, other)| Near::new(distance, other)).collect();
        found.sort_unstable();
        found.dedup();
        if found.len() > MOST_EDGES {
            return self.prune(node, &mut found, MOST_EDGES);
        }
        std::array::from_fn(|at| found.get(at).map_or(NO_EDGE, |near| near.node()))
    }

    fn load(&mut self, numbers: impl Iterator<Item = u32>) {
        self.records.clear();
        self.records.extend(numbers.map(|number| self.nodes.get(number).0));
        let lines = self.nodes.layout.vector_lines + 1;
        self.records.iter().for_each(|record| record[..lines].iter().for_each(prefetch));
    }

    /// At most `most` of the nodes that were `found` near `node`, the nearest first.
    fn prune(&mut self, node: u32, found: &mut Vec<Near>, most: usize) -> Edges {
        let nodes = self.nodes;
        let own = nodes.get(node);
        let is_copy =
            |other: GraphNode| other.head().step == own.head().step && other.vector() == own.vector();
        found.sort_unstable();
        found.truncate(MOST_CANDIDATES);
        // Copies would fill each other's lists. Each leads to the next two instead, so an audit can hide any one.
        let copies = found.iter().take_while(|near| near.distance() <= 1e-5 * own.head().square).count();
        let mut places = 0..;
        found.retain(|near| places.next() >= Some(copies) || !is_copy(nodes.get(near.node())));
        let mut kept = Vec::with_capacity(MOST_EDGES);
        let next = (node + 1..nodes.len).take(2).filter(|&next| is_copy(nodes.get(next)));
        kept.extend(next.map(|next| Near::new(0.0, next)));

        self.load(found.iter().map(|near| near.node()));
        while !found.is_empty() && kept.len() < most {
            kept.push(found[0]);
            self.apart.clear();
            self.apart
                .extend(GraphNode(self.records[0]).point().distances(&self.records[1..], &mut self.dots));
            let mut len = 0;
            for (at, &apart) in (1..).zip(&self.apart) {
                (found[len], self.records[len]) = (found[at], self.records[at]);
                len += usize::from(found[len].distance() <= apart);
            }
            found.truncate(len);
            self.records.truncate(len);
        }
        std::array::from_fn(|at| kept.get(at).map_or(NO_EDGE, |near| near.node()))
    }
}
