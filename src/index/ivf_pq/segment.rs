//! Reads a segment: for each partition, a list of its rows' codes and slots.
//! A row's slot is its id less the segment's first.

use std::ops::Range;
use std::sync::Arc;

use super::codec::VectorCodec;
use super::graph::{Graph, GraphRecord};
use super::model::Model;
use super::radii::{Bands, Radii};
use crate::base::{Control, Error, Result, decode};
use crate::bitset::{Mask, RowSet};
use crate::index::vector::Metric;
use crate::io::{Block, BlockFile, FileRef, Store};
use crate::kernel::prefetch;
use crate::kernel::vector::code_scan::Factors;
use crate::kernel::vector::{LANES, VectorLine};

/// The slot of a lane without a row.
pub(super) const UNUSED_SLOT: u32 = u32::MAX;
pub(super) const LINE_LEN: u64 = size_of::<VectorLine>() as u64;

/// How well a model suits some rows.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Fit {
    #[prost(uint64, tag = "1")]
    pub rows: u64,
    /// The sum over rows of the logarithm of the squared distance to their centroid.
    #[prost(double, tag = "2")]
    pub log_residuals: f64,
    /// The ordered pairs of rows that share a partition.
    #[prost(double, tag = "3")]
    pub pairs: f64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct SegmentFooter {
    /// For each partition, the line at which its list starts and its rows.
    #[prost(message, required, tag = "1")]
    pub directory: Block,
    #[prost(uint64, tag = "2")]
    pub first_id: u64,
    /// Every slot is under this.
    #[prost(uint32, tag = "3")]
    pub slots: u32,
    #[prost(message, required, tag = "4")]
    pub fit: Fit,
    /// The slots of the rows that are in no list, and are measured by every search.
    #[prost(uint32, repeated, tag = "5")]
    pub long_rows: Vec<u32>,
    /// The [`Radii`] of each partition. Version 1 has none.
    #[prost(message, optional, tag = "6")]
    pub radii: Option<Block>,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphRecord>,
}

impl SegmentFooter {
    pub fn of(file: &BlockFile) -> Result<Self> {
        decode(file.footer().clone()).map_err(|error| error.at_path(file.name()))
    }
}

/// The rows of one partition.
#[derive(Clone, Copy, Default)]
pub(super) struct InvertedList<'a> {
    /// The codes and factors of each [`LANES`] rows.
    pub blocks: &'a [VectorLine],
    /// A line for each block.
    pub slots: &'a [VectorLine],
}

/// An open segment file.
pub(crate) struct VectorSegment {
    pub(crate) model: Arc<Model>,
    pub(super) file: BlockFile,
    directory: Vec<[u32; 2]>,
    /// The lines in a block of codes and factors.
    pub(super) block_lines: usize,
    pub(super) ids: Range<u64>,
    /// Its rows, long ones included.
    pub(super) len: u64,
    long_rows: Vec<u32>,
    pub(super) radii: Vec<Radii>,
    pub(super) partition_bands: Bands,
    pub(super) group_bands: Bands,
    /// See [`Fit`].
    pub(super) mean_log_residual: f64,
    /// A walk waits on dozens of reads in turn, so a remote segment does without.
    pub(super) graph: Option<Graph>,
}

impl VectorSegment {
    pub(crate) fn open(store: &Store, file: &FileRef, model: Arc<Model>, control: &Control) -> Result<Self> {
        let file = store.open(file)?;
        let footer = SegmentFooter::of(&file)?;
        let blocks =
            file.blocks(&Vec::from_iter([footer.directory].into_iter().chain(footer.radii)), control)?;
        let entries = blocks[0].as_chunks::<4>().0.as_chunks::<2>().0;
        let directory: Vec<_> = entries.iter().map(|entry| entry.map(u32::from_le_bytes)).collect();
        let rows: u64 = directory.iter().map(|&[_, rows]| u64::from(rows)).sum();
        let ids = footer.first_id..footer.first_id.saturating_add(footer.slots.into());
        let has_ids = footer.long_rows.iter().all(|&slot| u64::from(slot) < ids.end - ids.start);
        if !has_ids
            || directory.len() != model.partitions()
            || blocks.get(1).is_some_and(|radii| radii.len() != directory.len() * size_of::<Radii>())
            || rows > file.size() / (model.code_len() as u64 + 8)
        {
            return Err(Error::corrupt("the segment does not fit its model").at(file.name()));
        }
        let graph = footer.graph.filter(|_| !file.is_remote());
        let mut segment = Self {
            graph: graph.map(|graph| Graph::open(&file, graph, &model, control)).transpose()?,
            block_lines: model.code_len() / 4 + 1,
            model,
            file,
            directory,
            ids,
            len: rows + footer.long_rows.len() as u64,
            long_rows: footer.long_rows,
            radii: Vec::new(),
            partition_bands: Bands::default(),
            group_bands: Bands::default(),
            mean_log_residual: footer.fit.log_residuals / footer.fit.rows.max(1) as f64,
        };
        segment.radii = match blocks.get(1) {
            Some(stored) => {
                stored.chunks_exact(size_of::<Radii>()).map(bytemuck::pod_read_unaligned).collect()
            }
            None => segment.radii_of_version_1(control)?,
        };
        (segment.partition_bands, segment.group_bands) =
            Bands::of(&segment.model.tree, &segment.radii, |partition| segment.rows(partition as u32) > 0);
        Ok(segment)
    }

    /// Distances order partitions well enough without their radii. Dot products do not, so for those the
    /// radii are recovered from the rows' scales.
    fn radii_of_version_1(&self, control: &Control) -> Result<Vec<Radii>> {
        /// A row's radius is within this factor of what its scale suggests.
        const DOUBT: f32 = 1.7;
        const BATCH_BYTES: u64 = 16 << 20;
        let (Metric::Dot, VectorCodec::RaBitQ { grid, .. }) = (self.model.metric(), &self.model.codec) else {
            let typical = (self.mean_log_residual / 2.0).exp() as f32;
            let unknown = Radii { least: typical, greatest: f32::INFINITY, excess: 0.0 };
            return Ok(vec![unknown; self.directory.len()]);
        };
        let radius_per_scale = self.model.codec.length() * grid.length_and_cosine().1;
        let mut radii = vec![Radii::EMPTY; self.directory.len()];
        let filled: Vec<_> = (0..radii.len() as u32).filter(|&partition| self.rows(partition) > 0).collect();
        let at_once = filled.len() / (self.file.size() / BATCH_BYTES + 1) as usize;
        for partitions in filled.chunks(at_once.max(1)) {
            control.check()?;
            self.with_lists(partitions.iter().copied(), control, |lists| {
                for (&partition, list) in partitions.iter().zip(lists) {
                    let lines = list.blocks.iter().skip(self.block_lines - 1).step_by(self.block_lines);
                    let mut found = Radii::EMPTY;
                    for &factors in
                        lines.flat_map(|line| line.as_chunks().0).take(self.rows(partition) as usize)
                    {
                        found.add_row(Factors::scale(u32::from_le_bytes(factors)) * radius_per_scale, 0.0);
                    }
                    radii[partition as usize] = Radii { greatest: found.greatest * DOUBT, ..found };
                }
                Ok(())
            })?;
        }
        Ok(radii)
    }

    /// The ids of the rows that are in no list, of those whose slots are set in `mask`.
    pub(super) fn long_rows(&self, mask: Option<&Mask>) -> impl Iterator<Item = u64> {
        let wanted =
            self.long_rows.iter().filter(move |&&slot| mask.is_none_or(|mask| mask.get(slot as usize)));
        wanted.map(|&slot| self.ids.start + u64::from(slot))
    }

    /// One bit for each of its slots, set for the ids in `rows`. `None` if its ids are too sparse for that.
    pub(crate) fn mask(&self, rows: &RowSet) -> Option<Mask> {
        RowSet::suits_mask(self.len, self.ids.end - self.ids.start).then(|| rows.mask(self.ids.clone()))
    }

    /// Starts loading what it knows of `partition`.
    #[inline]
    pub(super) fn prefetch(&self, partition: u32) {
        prefetch(&self.directory[partition as usize]);
        prefetch(&self.radii[partition as usize]);
    }

    pub(super) fn rows(&self, partition: u32) -> u32 {
        self.directory[partition as usize][1]
    }

    /// The id of the row in a list's lane `row`.
    #[inline]
    pub(super) fn id(&self, list: &InvertedList, row: usize) -> Result<u64> {
        let slot = u32::from_le_bytes(list.slots[row / LANES].as_chunks().0[row % LANES]);
        let id = self.ids.start.checked_add(slot.into()).filter(|&id| id < self.ids.end);
        id.ok_or_else(|| Error::corrupt("a vector has no row id").at(self.file.name()))
    }

    /// Reads the lists of `partitions`, none of them empty, in one batch.
    pub(super) fn with_lists<R>(
        &self,
        partitions: impl Iterator<Item = u32>,
        control: &Control,
        read: impl FnOnce(&[InvertedList]) -> Result<R>,
    ) -> Result<R> {
        let block = |partition: u32| {
            let [line, rows] = self.directory[partition as usize].map(u64::from);
            Block {
                offset: line * LINE_LEN,
                len: rows.div_ceil(LANES as u64) * (self.block_lines as u64 + 1) * LINE_LEN,
            }
        };
        if self.file.is_remote() {
            let cached = self.file.blocks(&partitions.map(block).collect::<Vec<_>>(), control)?;
            return read(&cached.iter().map(|bytes| self.list(bytes)).collect::<Vec<_>>());
        }
        let mut ranges = Vec::with_capacity(partitions.size_hint().1.unwrap_or(0).min(self.directory.len()));
        ranges.extend(partitions.map(|partition| block(partition).sealed_range()));
        let fetched = self.file.fetch(&ranges, control)?;
        let mut lists = Vec::with_capacity(ranges.len());
        for range in ranges {
            lists.push(self.list(fetched.unit(range.clone(), range.start)?));
        }
        read(&lists)
    }

    fn list<'a>(&self, bytes: &'a [u8]) -> InvertedList<'a> {
        let lines = bytes.as_chunks().0;
        let (blocks, slots) =
            lines.split_at(lines.len() - (lines.len() as u32 / (self.block_lines as u32 + 1)) as usize);
        InvertedList { blocks, slots }
    }
}
