//! Writes a segment: encodes rows as they stream by, gathers them by group, and lays out each list.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use arrow_array::Array;
use prost::Message;

use super::graph;
use super::model::Model;
use super::radii::Radii;
use super::segment::{Fit, LINE_LEN, SegmentFooter, UNUSED_SLOT, VectorSegment};
use super::space::WILD;
use super::tree::GroupBuckets;
use crate::base::{Control, Error, Result};
use crate::index::vector::{Metric, Vectors};
use crate::index::{Column, SegmentInput};
use crate::io::{FileKind, FileRef, Store};
use crate::kernel::vector::code_scan::Factors;
use crate::kernel::vector::{LANES, VectorLine, distance};
use crate::runtime::Context;

/// A row waits for its list as a record of words: its code, then its factors, slot and partition.
type CodeWord = [u8; 4];
const WORDS_AFTER_CODE: usize = 3;

/// Writes a segment over every row of the input. The rows that its earlier segments cover keep their codes.
pub(crate) fn build(input: SegmentInput, has_graph: bool) -> Result<FileRef> {
    let SegmentInput { column, earlier, store, control, .. } = input;
    let model = Model::open(store, input.model()?, control)?;
    let mut builder = VectorSegmentBuilder::new(&model, store, control);
    let mut next = column.ids().start;
    for (ids, file) in earlier {
        builder.encode(column, std::mem::replace(&mut next, ids.end)..ids.start)?;
        builder.carry_over(&VectorSegment::open(store, file, model.clone(), control)?, ids, column)?;
    }
    builder.encode(column, next..column.ids().end)?;
    Ok(builder.finish(has_graph.then_some(column))?.0)
}

/// Rows as records whose slots are still to be given.
#[derive(Default)]
pub(super) struct EncodedRows {
    /// Each row's id and group; no group for a row that is too long for any list.
    rows: Vec<(u64, Option<u32>)>,
    records: Vec<CodeWord>,
    log_residuals: f64,
    /// The partition, radius and excess of each row that was newly encoded for a list.
    radii: Vec<(u32, f32, f32)>,
}

impl EncodedRows {
    /// Each row's group and partition, unless it is in no list.
    pub fn places(&self) -> impl Iterator<Item = Option<(u32, u32)>> {
        let mut partitions = self.radii.iter().map(|&(partition, ..)| partition);
        self.rows.iter().map(move |&(_, group)| Some((group?, partitions.next()?)))
    }
}

/// The rows in one group's lists of `segment` that `column` still has.
fn live_rows(
    segment: &VectorSegment,
    group: u32,
    column: &dyn Column,
    control: &Control,
) -> Result<EncodedRows> {
    let starts = &segment.model.tree.starts;
    let block_lines = segment.block_lines;
    let partitions = starts[group as usize]..starts[group as usize + 1];
    let partitions = partitions.filter(|&partition| segment.rows(partition) > 0);
    segment.with_lists(partitions.clone(), control, |lists| {
        let mut live = EncodedRows::default();
        for (partition, list) in partitions.zip(lists) {
            for row in 0..segment.rows(partition) as usize {
                let id = segment.id(list, row)?;
                if column.has(id)? {
                    let block = &list.blocks[row / LANES * block_lines..][..block_lines];
                    live.records.extend(block.iter().map(|line| line.as_chunks().0[row % LANES]));
                    live.records.extend([UNUSED_SLOT, partition].map(u32::to_le_bytes));
                    live.rows.push((id, Some(group)));
                }
            }
        }
        Ok(EncodedRows { log_residuals: segment.mean_log_residual * live.rows.len() as f64, ..live })
    })
}

/// The id and the lift of each searchable one of `vectors`, whether it is too long for any list, and their points.
pub(super) fn place_rows<'a>(
    model: &Model,
    ids: &[u64],
    vectors: impl Iterator<Item = &'a [f32]>,
) -> (Vec<(u64, f32, bool)>, Vec<f32>) {
    let width = model.space.width();
    let mut points = vec![0.0; ids.len() * width];
    let mut spare = vec![0.0; width];
    let mut placed = Vec::with_capacity(ids.len());
    for (&id, vector) in ids.iter().zip(vectors) {
        let point = &mut points[placed.len() * width..][..width];
        if let Some(lift) = model.space.place_row(vector, point, &mut spare) {
            // Its dot products would be lost in the rounding of its lift.
            let is_long = model.metric() == Metric::Dot && distance::square(point) >= WILD;
            placed.push((id, lift, is_long));
        }
    }
    points.truncate(placed.len() * width);
    (placed, points)
}

/// Encodes the searchable ones of `vectors`, whose ids are `ids`.
pub(super) fn encode<'a>(
    model: &Model,
    ids: &[u64],
    vectors: impl Iterator<Item = &'a [f32]>,
) -> EncodedRows {
    /// Their residuals and centroids stay in the processor's cache.
    const ROWS_AT_ONCE: usize = 64;
    let width = model.space.width();
    let code_len = model.code_len();
    let (placed, mut points) = place_rows(model, ids, vectors);
    let assigned = model.tree.assign(&points);

    let mut all = EncodedRows {
        rows: Vec::with_capacity(placed.len()),
        records: Vec::with_capacity(placed.len() * (code_len / 4 + WORDS_AFTER_CODE)),
        radii: Vec::with_capacity(placed.len()),
        log_residuals: 0.0,
    };
    let mut centroids = Vec::new();
    let mut codes = vec![0; ROWS_AT_ONCE * code_len];
    let chunks = placed.chunks(ROWS_AT_ONCE).zip(assigned.chunks(ROWS_AT_ONCE));
    for (residuals, (placed, assigned)) in points.chunks_mut(ROWS_AT_ONCE * width).zip(chunks) {
        model.tree.subtract_centroids(residuals, assigned, &mut centroids);
        let encoded = model.codec.encode(residuals, &centroids, &mut codes);
        let codes = encoded.into_iter().zip(codes.chunks_exact(code_len));
        for ((&(id, lift, is_long), &(group, partition)), (encoded, code)) in
            placed.iter().zip(assigned).zip(codes)
        {
            let square = encoded.square - (lift - model.base_lifts[partition as usize]);
            let along_centroid = if model.has_local_tables { 0.0 } else { encoded.along_centroid };
            let factors = Factors::pack(encoded.scale, |scale| square + 2.0 * scale * along_centroid);
            all.records.extend(code.as_chunks().0);
            all.records.extend([factors, UNUSED_SLOT, partition].map(u32::to_le_bytes));
            all.rows.push((id, (!is_long).then_some(group)));
            all.log_residuals += f64::from(encoded.square.max(1e-12).ln());
            if !is_long {
                all.radii.push((partition, encoded.square.sqrt(), encoded.excess));
            }
        }
    }
    all
}

/// The records of one group's rows.
#[derive(Clone, Default)]
struct Gathered {
    /// Where the older ones lie in the spill file.
    spilled: Vec<Range<u64>>,
    held: Vec<CodeWord>,
}

/// Takes encoded rows in id order, and writes them as a segment.
pub(super) struct VectorSegmentBuilder<'a> {
    model: &'a Model,
    store: &'a Store,
    control: &'a Control,
    record_words: usize,
    /// From the first row's id to past the last's.
    ids: Option<Range<u64>>,
    groups: Vec<Gathered>,
    long_rows: Vec<u32>,
    radii: Vec<Radii>,
    held_bytes: usize,
    spill: Option<File>,
    fit: Fit,
    rows_read: u64,
}

impl<'a> VectorSegmentBuilder<'a> {
    pub fn new(model: &'a Model, store: &'a Store, control: &'a Control) -> Self {
        Self {
            model,
            store,
            control,
            record_words: model.code_len() / 4 + WORDS_AFTER_CODE,
            ids: None,
            groups: vec![Gathered::default(); model.tree.groups.len()],
            long_rows: Vec::new(),
            radii: vec![Radii::EMPTY; model.partitions()],
            held_bytes: 0,
            spill: None,
            fit: Fit::default(),
            rows_read: 0,
        }
    }

    fn context(&self) -> &'a Context {
        self.store.context()
    }

    /// Adds the rows of `column` with these ids.
    fn encode(&mut self, column: &dyn Column, ids: Range<u64>) -> Result<()> {
        let model = self.model;
        let job_rows = self.model.tree.points_per_job();
        for batch in column.scan_ids(ids) {
            let (ids, array) = batch?;
            self.add(ids.chunks(job_rows).enumerate(), |(job, ids)| {
                let array = array.slice(job * job_rows, ids.len());
                let vectors = Vectors::read(&array, model.dimension(), model.metric())?;
                Ok(encode(model, &vectors.ids(ids), vectors.values.chunks_exact(model.dimension())))
            })?;
            self.rows_read += ids.len() as u64;
            self.control.progress("encoding", self.rows_read.min(column.rows()), column.rows());
        }
        Ok(())
    }

    /// Adds the rows of `segment`, which covers `ids`, that `column` still has.
    fn carry_over(&mut self, segment: &VectorSegment, ids: &Range<u64>, column: &dyn Column) -> Result<()> {
        if segment.ids.is_empty() {
            return Ok(());
        } else if segment.ids.start < ids.start || segment.ids.end > ids.end {
            return Err(
                Error::corrupt("the segment holds other rows than its table says").at(segment.file.name())
            );
        }
        // Its rows come in no order.
        self.ids.get_or_insert(segment.ids.start..segment.ids.start);
        let control = self.control;
        let groups = Vec::from_iter(0..self.groups.len() as u32);
        for groups in groups.chunks(self.groups_at_once(segment.file.size() as usize)) {
            self.add(groups.iter(), |&group| live_rows(segment, group, column, control))?;
        }
        for (partition, (sum, &radii)) in (0..).zip(self.radii.iter_mut().zip(&segment.radii)) {
            if segment.rows(partition) > 0 {
                sum.add(radii);
            }
        }
        let mut long = EncodedRows::default();
        for id in segment.long_rows(None) {
            long.rows.extend(column.has(id)?.then_some((id, None)));
        }
        long.records.resize(long.rows.len() * self.record_words, [0; 4]);
        long.log_residuals = segment.mean_log_residual * long.rows.len() as f64;
        self.gather(long);
        Ok(())
    }

    /// How many groups to work on at a time, if all of them take `bytes`.
    fn groups_at_once(&self, bytes: usize) -> usize {
        let group_bytes = (bytes / self.groups.len()).max(1);
        (self.context().memory() / 8 / group_bytes).clamp(1, 4 * self.context().threads())
    }

    /// Encodes `jobs` in parallel, and adds their rows.
    fn add<T: Send>(
        &mut self,
        jobs: impl Iterator<Item = T>,
        encode: impl Fn(T) -> Result<EncodedRows> + Sync,
    ) -> Result<()> {
        let control = self.control;
        for encoded in self.context().map(jobs, |job| control.check().and_then(|()| encode(job)))? {
            self.gather(encoded);
        }
        if self.held_bytes > self.context().memory() / 2 { self.spill() } else { Ok(()) }
    }

    pub fn gather(&mut self, mut encoded: EncodedRows) {
        for (&(id, group), record) in
            encoded.rows.iter().zip(encoded.records.chunks_exact_mut(self.record_words))
        {
            let ids = self.ids.get_or_insert(id..id);
            ids.end = ids.end.max(id + 1);
            let slot = (id - ids.start) as u32;
            record[self.record_words - 2] = slot.to_le_bytes();
            match group {
                Some(group) => self.groups[group as usize].held.extend_from_slice(record),
                None => self.long_rows.push(slot),
            }
        }
        for &(partition, radius, excess) in &encoded.radii {
            self.radii[partition as usize].add_row(radius, excess);
        }
        self.held_bytes += size_of_val(&encoded.records[..]);
        self.fit.rows += encoded.rows.len() as u64;
        self.fit.log_residuals += encoded.log_residuals;
    }

    fn spill(&mut self) -> Result<()> {
        let mut file = self.spill.take().map_or_else(|| self.context().spill_file(), Ok)?;
        let mut end = file.metadata()?.len();
        for group in self.groups.iter_mut().filter(|group| !group.held.is_empty()) {
            let start = end;
            let held = std::mem::take(&mut group.held);
            file.write_all(held.as_flattened())?;
            end += size_of_val(&held[..]) as u64;
            group.spilled.push(start..end);
        }
        self.spill = Some(file);
        self.held_bytes = 0;
        Ok(())
    }

    /// Adds a graph of the column that is to be `linked`, which has all the rows.
    pub fn finish(mut self, linked: Option<&dyn Column>) -> Result<(FileRef, Fit)> {
        let mut writer = self.store.create(FileKind::Index)?;
        let mut directory = Vec::with_capacity(self.model.partitions());
        let group_count = self.groups.len();
        let at_once = self.groups_at_once(self.fit.rows as usize * self.record_words * size_of::<CodeWord>());
        let mut groups = std::mem::take(&mut self.groups).into_iter().enumerate();
        while groups.len() > 0 {
            self.control.progress("writing", (group_count - groups.len()) as u64, group_count as u64);
            let lists = self
                .context()
                .map(groups.by_ref().take(at_once), |(number, group)| self.lay_out(number, group))?;
            for (rows, lines) in lists.into_iter().flatten() {
                let offset = if rows == 0 { 0 } else { writer.block(lines.as_flattened())?.offset };
                let too_large =
                    |_| Error::invalid("a vector segment is limited to 256 GiB; set segment_rows lower");
                directory
                    .push([u32::try_from(offset / LINE_LEN).map_err(too_large)?, rows].map(u32::to_le_bytes));
                self.fit.pairs += f64::from(rows) * (f64::from(rows) - 1.0);
            }
        }
        self.control.progress("writing", group_count as u64, group_count as u64);
        let directory = writer.block(directory.as_flattened().as_flattened())?;
        let radii = Some(writer.block(bytemuck::cast_slice(&self.radii))?);
        let ids = self.ids.unwrap_or_default();
        let slots = u32::try_from(ids.end - ids.start)
            .map_err(|_| Error::invalid("a segment spans under 2^32 ids"))?;
        let link = |column| {
            graph::build(self.model, column, ids.start, &mut writer, self.store.context(), self.control)
        };
        let footer = SegmentFooter {
            graph: linked.map(link).transpose()?.flatten(),
            directory,
            first_id: ids.start,
            slots,
            fit: self.fit,
            long_rows: self.long_rows,
            radii,
        };
        Ok((writer.finish(&footer.encode_to_vec())?, self.fit))
    }

    /// The rows and the lines of each list of a group.
    fn lay_out(&self, number: usize, group: Gathered) -> Result<Vec<(u32, Vec<VectorLine>)>> {
        self.control.check()?;
        let mut words = group.held;
        if let Some(file) = &self.spill {
            for range in group.spilled {
                let from = words.len();
                words.resize(from + (range.end - range.start) as usize / size_of::<CodeWord>(), [0; 4]);
                file.read_exact_at(words[from..].as_flattened_mut(), range.start)?;
            }
        }
        let tree = &self.model.tree;
        let record_words = self.record_words;
        let within = |record: &[CodeWord]| u32::from_le_bytes(record[record_words - 1]) - tree.starts[number];
        let partitions: Vec<_> = words.chunks_exact(record_words).map(within).collect();
        let by_partition = GroupBuckets::new(&partitions, tree.groups[number].len);
        let block_lines = record_words - 2;
        let list = |members: &[u32]| {
            let block_count = members.len().div_ceil(LANES);
            let mut lines = vec![[0; _]; block_count * (block_lines + 1)];
            let (blocks, slots) = lines.split_at_mut(block_count * block_lines);
            for ((members, block), slots) in
                members.chunks(LANES).zip(blocks.chunks_exact_mut(block_lines)).zip(slots)
            {
                block[block_lines - 1].as_chunks_mut().0.fill(Factors::UNUSED.to_le_bytes());
                slots.as_chunks_mut().0.fill(UNUSED_SLOT.to_le_bytes());
                for (lane, &member) in members.iter().enumerate() {
                    let record = &words[member as usize * record_words..][..record_words];
                    block
                        .iter_mut()
                        .zip(record)
                        .for_each(|(line, &word)| line.as_chunks_mut().0[lane] = word);
                    slots.as_chunks_mut().0[lane] = record[block_lines];
                }
            }
            (members.len() as u32, lines)
        };
        Ok((0..tree.groups[number].len).map(|at| list(by_partition.get(at))).collect())
    }
}
