//! Measures what walks of a new graph miss at each margin, against a comparison with every node.

use super::super::calibration::{QueryFamily, high_mean, rung_for};
use super::super::tree::POINTS_AT_ONCE;
use super::build::Nodes;
use super::link::interleave;
use super::stored::{Graph, GraphRecords};
use super::walk::{Effort, GraphQuery, WalkMemory};
use crate::base::Result;
use crate::index::Column;
use crate::index::vector::Vectors;
use crate::kernel::vector::byte_dots::Interleaved;
use crate::kernel::vector::least;

/// The values of k that are tried. The first two share their walks, and no walk seeks more than the last.
pub(super) const DEPTHS: [usize; 3] = [1, 10, 64];
const DEEPEST: usize = DEPTHS[2];
/// The most margins that are tried.
const RUNGS: usize = 20;
/// Queries like the rows, at most, and the share of that which each other family has.
const MOST_QUERIES: usize = 1024;
const OTHERS_SHARE: usize = 8;
/// The first queries like the rows walk at every margin, to show what that costs.
const TIMED_QUERIES: usize = 64;
/// No wider margin is tried once walks miss this little, or read this many codes.
const FEWEST_MISSES: f32 = 0.0005;
const MOST_SEEN: f32 = 12_000.0;

fn margin_at(rung: f32) -> f32 {
    0.01 * 1.3_f32.powf(rung)
}

/// For each of [`DEPTHS`], a value for each rung that was tried.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct GraphCalibration {
    #[prost(message, repeated, tag = "1")]
    curves: Vec<GraphCurve>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct GraphCurve {
    /// The share of the neighbours that the worst family missed.
    #[prost(float, repeated, tag = "1")]
    misses: Vec<f32>,
    /// The codes that walks read, for each that was not given up.
    #[prost(float, repeated, tag = "2")]
    seen: Vec<f32>,
}

impl GraphCurve {
    fn rung(&self, misses: f32) -> Option<f32> {
        rung_for(&self.misses, misses)
    }

    fn seen(&self, rung: f32) -> f32 {
        self.seen.get(rung.round() as usize).copied().unwrap_or(MOST_SEEN)
    }
}

impl GraphCalibration {
    pub fn is_whole(&self) -> bool {
        self.curves.len() == DEPTHS.len() && self.curves.iter().all(|curve| curve.misses.len() <= RUNGS)
    }

    /// Whether it finds nine in ten of the top 10.
    pub fn is_of_use(&self) -> bool {
        self.curves[1].rung(0.1).is_some()
    }

    /// The margin at which a walk for `depth` rows misses at most `misses` of the `k` among them that are wanted, and
    /// about how many codes it reads.
    pub fn margin(&self, k: usize, depth: usize, misses: f32) -> Option<(f32, f32)> {
        let [nearest, shallow, deep] = &self.curves[..] else { return None };
        let mut rung = shallow.rung(misses).filter(|_| depth <= DEEPEST)?;
        if k < DEPTHS[1] {
            rung = rung.max(nearest.rung(misses)?);
        }
        let mut seen = shallow.seen(rung);
        if depth > DEPTHS[1] {
            rung = rung.max(deep.rung(misses)?);
            let part = (depth - DEPTHS[1]) as f32 / (DEEPEST - DEPTHS[1]) as f32;
            seen = shallow.seen(rung) * (1.0 - part) + deep.seen(rung) * part;
        }
        Some((margin_at(rung), seen))
    }
}

/// One query of an audit.
struct Examined {
    family: QueryFamily,
    query: GraphQuery,
    /// The node that it was made from, which then counts as absent.
    hidden: Option<u32>,
    /// The least distances of all the nodes, ascending.
    truth: Vec<f32>,
}

/// How one query's last walk went.
#[derive(Clone, Copy)]
struct Tried {
    /// Of the first and of the last depth that it serves.
    misses: [f32; 2],
    seen: f32,
    is_trusted: bool,
}

pub(super) fn audit(
    nodes: &Nodes,
    graph: &Graph,
    column: &dyn Column,
    first_id: u64,
) -> Result<GraphCalibration> {
    nodes.control.progress("checking", 0, 1);
    let mut queries = queries(nodes, graph, column, first_id)?;
    let per_thread = queries.len().div_ceil(nodes.context.threads());
    nodes.context.map(queries.chunks_mut(per_thread), |some| find_truth(nodes, some))?;
    let all: Vec<_> = queries.iter().collect();
    let mut curves = Vec::from(climb(nodes, graph, &all, [DEPTHS[0], DEPTHS[1]])?);
    // Each of these walks has more neighbours to tell of.
    let few: Vec<_> = queries.iter().step_by(4).collect();
    curves.extend(climb(nodes, graph, &few, [DEEPEST; 2])?.into_iter().take(1));
    nodes.control.progress("checking", 1, 1);
    Ok(GraphCalibration { curves })
}

fn queries(nodes: &Nodes, graph: &Graph, column: &dyn Column, first_id: u64) -> Result<Vec<Examined>> {
    let model = nodes.model;
    let count = MOST_QUERIES.min(nodes.len as usize / 32);
    let mut rng = fastrand::Rng::with_seed(0);
    let id_of = |node: u32| first_id + u64::from(nodes.get(node).head().slot);
    let chosen: Vec<_> = (0..count).map(|_| rng.u32(..nodes.len)).collect();
    let array = column.take(&Vec::from_iter(chosen.iter().map(|&node| id_of(node))))?;
    let values = Vectors::read(&array, model.dimension(), model.metric())?.values;
    let rows: Vec<_> = values.chunks_exact(model.dimension()).collect();
    let mut queries = Vec::new();
    for &family in QueryFamily::all(model.metric()).iter().filter(|family| family.group_stride() == 1) {
        let is_of_rows = family == QueryFamily::Rows;
        let vectors = family.queries(&rows[..if is_of_rows { count } else { count / OTHERS_SHARE }]);
        queries.extend(vectors.chunks_exact(model.dimension()).zip(&chosen).map(|(vector, &node)| {
            Examined {
                family,
                query: GraphQuery::new(model, graph, vector),
                hidden: is_of_rows.then_some(node),
                truth: Vec::new(),
            }
        }));
    }
    Ok(queries)
}

fn find_truth(nodes: &Nodes, queries: &mut [Examined]) -> Result<()> {
    const PART_BYTES: usize = 128 << 10;
    let width = nodes.model.space.width();
    let part_nodes = (PART_BYTES / width).clamp(16, 256) as u32;
    let bytes: Vec<_> = queries.iter().flat_map(|one| &one.query.point().bytes()[..width]).copied().collect();
    let scales: Vec<_> = queries.iter().map(|one| one.query.point().scale).collect();
    let mut bounds = vec![f32::MAX; queries.len()];
    let mut part = Interleaved::empty(width);
    let (mut distances, mut places) = (Vec::new(), Vec::new());
    for first in (0..nodes.len).step_by(part_nodes as usize) {
        nodes.control.check()?;
        interleave(nodes, first..nodes.len.min(first.saturating_add(part_nodes)), true, &mut part);
        for from in (0..queries.len()).step_by(POINTS_AT_ONCE) {
            let some = from..queries.len().min(from + POINTS_AT_ONCE);
            distances.resize(some.len() * part.padded_len(), 0.0);
            part.distances(&bytes[from * width..some.end * width], &scales[some.clone()], &mut distances);
            for (at, distances) in some.zip(distances.chunks_exact(part.padded_len())) {
                let Examined { hidden, truth, .. } = &mut queries[at];
                places.clear();
                least::within(distances, bounds[at], &mut places);
                let others = places.iter().filter(|&&place| Some(first + place) != *hidden);
                truth.extend(others.map(|&place| distances[place as usize]));
                if truth.len() > 4 * DEEPEST {
                    bounds[at] = truth.select_nth_unstable_by(DEEPEST - 1, f32::total_cmp).1.next_down();
                    truth.truncate(DEEPEST);
                }
            }
        }
    }
    queries.iter_mut().for_each(|one| one.truth.sort_unstable_by(f32::total_cmp));
    Ok(())
}

/// Tries wider and wider margins, on walks for the last of `depths`.
fn climb(nodes: &Nodes, graph: &Graph, queries: &[&Examined], depths: [usize; 2]) -> Result<[GraphCurve; 2]> {
    let mut tried = vec![Tried { misses: [1.0; 2], seen: 0.0, is_trusted: true }; queries.len()];
    let mut curves = [GraphCurve::default(), GraphCurve::default()];
    for rung in 0..RUNGS {
        let effort = Effort { depth: depths[1], margin: margin_at(rung as f32) };
        let walk = |(job, tried): (usize, &mut [Tried])| {
            nodes.control.check()?;
            let records = GraphRecords::built(&nodes.layout, &nodes.codes, &nodes.records);
            let mut memory = WalkMemory::default();
            for (at, tried) in (job * POINTS_AT_ONCE..).zip(tried) {
                // A wider walk would find no less, and would be given up as well.
                if tried.is_trusted && (tried.misses != [0.0; 2] || at < TIMED_QUERIES) {
                    *tried = queries[at].walk(&mut memory, (graph, &records), effort, depths)?;
                }
            }
            Ok(())
        };
        nodes.context.map(tried.chunks_mut(POINTS_AT_ONCE).enumerate(), walk)?;
        let timed = &tried[..TIMED_QUERIES.min(tried.len())];
        let served = timed.iter().filter(|one| one.is_trusted).count() as f32;
        let seen = timed.iter().map(|one| one.seen).sum::<f32>() / served.max(0.5);
        for (depth, curve) in curves.iter_mut().enumerate() {
            curve.seen.push(seen);
            curve.misses.push(worst_misses(queries, &tried, depth));
        }
        if seen > MOST_SEEN || curves.iter().all(|curve| curve.misses[rung] <= FEWEST_MISSES) {
            break;
        }
    }
    Ok(curves)
}

/// The mean misses of the worst family. That of queries like the rows gets a standard error added, and the worst of
/// the others errs high as it is.
fn worst_misses(queries: &[&Examined], tried: &[Tried], depth: usize) -> f32 {
    let pairs: Vec<_> = queries.iter().map(|one| one.family).zip(tried).collect();
    let of_family = |pairs: &[(QueryFamily, &Tried)]| {
        let is_of_rows = pairs[0].0 == QueryFamily::Rows;
        // The partitions serve the walks that are given up. Among the rows those are the hardest, so they still count.
        let misses =
            pairs.iter().map(|(_, one)| if one.is_trusted || is_of_rows { one.misses[depth] } else { 0.0 });
        high_mean(misses, f32::from(is_of_rows))
    };
    pairs.chunk_by(|a, b| a.0 == b.0).map(of_family).fold(0.0, f32::max)
}

impl Examined {
    fn walk(
        &self,
        memory: &mut WalkMemory,
        (graph, records): (&Graph, &GraphRecords),
        effort: Effort,
        depths: [usize; 2],
    ) -> Result<Tried> {
        let is_trusted = memory.walk(graph, records, &self.query, effort, self.hidden)?;
        let missed = |k: usize| {
            // A row that ties with the last counts, within the rounding of the two sums.
            let last = self.truth.get(k - 1).map_or(f32::MAX, |&last| last.max(0.0));
            let last = last + 1e-6 * (last + self.query.point().scale.square);
            1.0 - memory.leaders.iter().take(k).filter(|&&distance| distance <= last).count() as f32
                / k as f32
        };
        Ok(Tried { misses: depths.map(missed), seen: memory.seen() as f32, is_trusted })
    }
}
