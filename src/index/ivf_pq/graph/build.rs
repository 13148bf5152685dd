//! Makes the nodes of a segment's graph, has them linked and audited, and writes them.

use std::ops::Range;

use super::super::build::place_rows;
use super::super::model::Model;
use super::audit::audit;
use super::layout::{CODES_PER_UNIT, GraphNode, LINE, NodeHead, NodeLayout, end_code, set_head};
use super::link::link;
use super::stored::{Graph, GraphRecord};
use crate::base::{CHECKSUM_LEN, Control, Result, checksum};
use crate::index::Column;
use crate::index::vector::Vectors;
use crate::io::BlockWriter;
use crate::kernel::vector::byte_dots::quantize;
use crate::kernel::vector::code_scan::Factors;
use crate::kernel::vector::{VectorLine, add_scaled, distance};
use crate::runtime::{Context, WorkArray};

/// The partitions of fewer rows are searched as quickly.
const FEWEST_NODES: usize = 8 << 10;
/// What a build needs for each node besides its records: its place in the order, and the edges that lead to it.
const WORKING_BYTES: usize = 160;

/// A graph that is being built.
pub(super) struct Nodes<'a> {
    pub model: &'a Model,
    pub layout: NodeLayout,
    pub len: u32,
    /// The first node of each partition, and then the number of nodes.
    pub starts: Vec<u32>,
    pub codes: WorkArray<VectorLine>,
    pub records: WorkArray<VectorLine>,
    /// Whether its arrays are too large for the budget.
    pub is_spilled: bool,
    pub context: &'a Context,
    pub control: &'a Control,
}

impl Nodes<'_> {
    #[inline]
    pub fn get(&self, number: u32) -> GraphNode<'_> {
        let lines = self.layout.node_lines();
        GraphNode(&self.records[number as usize * lines..][..lines])
    }

    pub fn partition(&self, partition: u32) -> Range<u32> {
        self.starts[partition as usize]..self.starts[partition as usize + 1]
    }
}

/// Adds a graph of the rows of `column` to a segment whose slots count from `first_id`, unless they are too few or it
/// would serve no search.
pub(in super::super) fn build(
    model: &Model,
    column: &dyn Column,
    first_id: u64,
    writer: &mut BlockWriter,
    context: &Context,
    control: &Control,
) -> Result<Option<GraphRecord>> {
    if column.rows() < FEWEST_NODES as u64 {
        return Ok(None);
    }
    let rows = PlacedRows { model, column, context, control };
    let layout = NodeLayout::of(model.space.width());
    let row_bytes = (layout.code_lines + layout.node_lines()) * LINE + WORKING_BYTES;
    let is_spilled = column.rows() as usize * row_bytes > context.memory() * 3 / 4;
    let order = NodeOrder::of(&rows, is_spilled)?;
    let len = order.starts[model.partitions()];
    if (len as usize) < FEWEST_NODES {
        return Ok(None);
    }
    let mut nodes = Nodes {
        codes: WorkArray::new(
            (len as usize).next_multiple_of(CODES_PER_UNIT) * layout.code_lines,
            is_spilled,
            context,
        )?,
        records: WorkArray::new(len as usize * layout.node_lines(), is_spilled, context)?,
        starts: order.starts.clone(),
        model,
        layout,
        len,
        is_spilled,
        context,
        control,
    };
    let greatest_lift = order.greatest_lift;
    fill(&mut nodes, &rows, order, first_id)?;
    link(&mut nodes)?;

    let starts = &nodes.starts[..model.partitions()];
    let record = GraphRecord { nodes: len, greatest_lift, ..GraphRecord::default() };
    let calibration = audit(&nodes, &Graph::new(model, record.clone(), starts), column, first_id)?;
    if !calibration.is_of_use() {
        tracing::info!("a graph would not speed up searches of these {len} rows, so their segment has none");
        return Ok(None);
    }
    let starts =
        writer.block(Vec::from_iter(starts.iter().map(|start| start.to_le_bytes())).as_flattened())?;
    writer.align((CODES_PER_UNIT * LINE) as u64)?;
    let offset = writer.offset();
    write_sealed(&mut nodes.codes, CODES_PER_UNIT * nodes.layout.code_lines, writer, control)?;
    write_sealed(&mut nodes.records, nodes.layout.node_lines(), writer, control)?;
    Ok(Some(GraphRecord { offset, starts, calibration, ..record }))
}

/// Writes `lines` as units, whose last bytes become their checksums.
fn write_sealed(
    lines: &mut [VectorLine],
    unit_lines: usize,
    writer: &mut BlockWriter,
    control: &Control,
) -> Result<()> {
    const UNITS_AT_ONCE: usize = 1024;
    let unit_len = unit_lines * LINE;
    for units in lines.as_flattened_mut().chunks_mut(UNITS_AT_ONCE * unit_len) {
        control.check()?;
        for (unit, offset) in units.chunks_exact_mut(unit_len).zip((writer.offset()..).step_by(unit_len)) {
            let (contents, end) = unit.split_at_mut(unit_len - CHECKSUM_LEN);
            end.copy_from_slice(&checksum(writer.id(), offset, contents).to_le_bytes());
        }
        writer.raw(units)?;
    }
    Ok(())
}

/// The rows that are in a segment's lists.
struct PlacedRows<'a> {
    model: &'a Model,
    column: &'a dyn Column,
    context: &'a Context,
    control: &'a Control,
}

/// Some of those rows.
struct Placed {
    ids: Vec<u64>,
    lifts: Vec<f32>,
    points: Vec<f32>,
}

impl PlacedRows<'_> {
    /// Shows `gather` what `work` makes of each run of rows, in id order.
    fn for_each<R: Send>(&self, work: impl Fn(Placed) -> R + Sync, mut gather: impl FnMut(R)) -> Result<()> {
        let Self { model, context, control, .. } = self;
        let job_rows = model.tree.points_per_job();
        let width = model.space.width();
        for batch in self.column.scan() {
            let (ids, array) = batch?;
            let place = |(job, ids): (usize, &[u64])| {
                control.check()?;
                let array = array.slice(job * job_rows, ids.len());
                let vectors = Vectors::read(&array, model.dimension(), model.metric())?;
                let (rows, points) =
                    place_rows(model, &vectors.ids(ids), vectors.values.chunks_exact(model.dimension()));
                let mut placed = Placed { ids: Vec::new(), lifts: Vec::new(), points };
                for (at, &(id, lift, _)) in rows.iter().enumerate().filter(|(_, (.., is_long))| !is_long) {
                    if at > placed.ids.len() {
                        placed.points.copy_within(at * width..(at + 1) * width, placed.ids.len() * width);
                    }
                    placed.ids.push(id);
                    placed.lifts.push(lift);
                }
                placed.points.truncate(placed.ids.len() * width);
                Ok(work(placed))
            };
            context.map(ids.chunks(job_rows).enumerate(), place)?.into_iter().for_each(&mut gather);
        }
        Ok(())
    }
}

/// Nodes are numbered by partition, and then by distance from its centroid. So neighbours lie close in memory, a
/// partition's first node is its most central, and copies of a row follow each other.
struct NodeOrder {
    /// For each row, its id and its node's number.
    rows: WorkArray<[u64; 2]>,
    starts: Vec<u32>,
    greatest_lift: f32,
}

impl NodeOrder {
    fn of(placed: &PlacedRows, is_spilled: bool) -> Result<Self> {
        let PlacedRows { model, column, context, .. } = placed;
        let mut rows = WorkArray::<[u64; 2]>::new(column.rows() as usize, is_spilled, context)?;
        let mut starts = vec![0; model.partitions() + 1];
        let mut greatest_lift = 0.0_f32;
        let mut len = 0;
        let assign = |mut some: Placed| {
            let assigned = model.tree.assign(&some.points);
            model.tree.subtract_centroids(&mut some.points, &assigned, &mut Vec::new());
            let residuals = some.points.chunks_exact(model.space.width()).map(distance::square);
            let key = |((_, partition), square): ((u32, u32), f32)| {
                u64::from(partition) << 32 | u64::from(square.to_bits())
            };
            (some.ids, some.lifts, Vec::from_iter(assigned.into_iter().zip(residuals).map(key)))
        };
        placed.for_each(assign, |(ids, lifts, keys)| {
            greatest_lift = lifts.into_iter().fold(greatest_lift, f32::max);
            for (id, key) in ids.into_iter().zip(keys) {
                starts[(key >> 32) as usize + 1] += 1;
                rows[len] = [key, id];
                len += 1;
            }
        })?;
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        rows[..len].sort_unstable();
        (0..).zip(&mut rows[..len]).for_each(|(number, row)| *row = [row[1], number]);
        rows[..len].sort_unstable();
        Ok(Self { rows, starts, greatest_lift })
    }
}

/// Gives each node its code and its vector.
fn fill(nodes: &mut Nodes, rows: &PlacedRows, order: NodeOrder, first_id: u64) -> Result<()> {
    let Nodes { model, layout, codes, records, starts, len, .. } = nodes;
    let width = model.space.width();
    let (code_lines, node_lines, code_len) =
        (layout.code_lines, layout.node_lines(), layout.codec.code_len());
    let numbered = &order.rows[..*len as usize];
    let encode = |Placed { ids, lifts, mut points }: Placed| {
        let first = numbered.partition_point(|row| Some(&row[0]) < ids.first());
        let numbers: Vec<_> = numbered[first..][..ids.len()].iter().map(|row| row[1] as usize).collect();
        let mut records = vec![[0; LINE]; ids.len() * node_lines];
        let mut origins = Vec::with_capacity(points.len());
        let mut groups = Vec::with_capacity(ids.len());
        for (at, (point, record)) in
            points.chunks_exact_mut(width).zip(records.chunks_exact_mut(node_lines)).enumerate()
        {
            let bytes = bytemuck::cast_slice_mut(&mut record.as_flattened_mut()[..width]);
            let scale = quantize(point, model.tree.centre(), bytes);
            let offset = order.greatest_lift - lifts[at];
            set_head(
                record,
                NodeHead {
                    step: scale.step,
                    square: scale.square,
                    offset,
                    slot: (ids[at] - first_id) as u32,
                },
            );
            let partition = starts.partition_point(|&start| start as usize <= numbers[at]) - 1;
            let group = model.tree.group_of(partition as u32);
            add_scaled(point, &model.tree.groups[group].origin, -1.0);
            origins.extend_from_slice(&model.tree.groups[group].origin);
            groups.push(group as u32);
        }
        let mut bare = vec![0; ids.len() * code_len];
        let encoded = layout.codec.encode(&points, &origins, &mut bare);
        let mut codes = vec![[0; LINE]; ids.len() * code_lines];
        for (at, (record, row)) in codes.chunks_exact_mut(code_lines).zip(encoded).enumerate() {
            record.as_flattened_mut()[..code_len].copy_from_slice(&bare[at * code_len..][..code_len]);
            let bias =
                |scale| row.square + 2.0 * scale * row.along_centroid + (order.greatest_lift - lifts[at]);
            end_code(record, Factors::pack(row.scale, bias), groups[at]);
        }
        (numbers, codes, records)
    };
    rows.for_each(encode, |(numbers, new_codes, new_records)| {
        for (all, new, lines) in
            [(&mut *codes, new_codes, code_lines), (&mut *records, new_records, node_lines)]
        {
            for (&number, record) in numbers.iter().zip(new.chunks_exact(lines)) {
                all[number * lines..][..lines].copy_from_slice(record);
            }
        }
    })
}
