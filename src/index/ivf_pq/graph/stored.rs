//! A graph as its segment holds it, and the reading of its records.

use std::ops::Range;

use super::super::model::Model;
use super::audit::GraphCalibration;
use super::layout::{CODES_PER_UNIT, LINE, NodeLayout};
use crate::base::{Control, Counter, Error, Result};
use crate::io::{Block, BlockFile, Fetched};
use crate::kernel::prefetch;
use crate::kernel::vector::VectorLine;

/// In a segment's footer.
#[derive(Clone, PartialEq, prost::Message)]
pub(in super::super) struct GraphRecord {
    #[prost(uint32, tag = "1")]
    pub nodes: u32,
    /// Where the codes start. The other records follow them.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// The first node of each partition.
    #[prost(message, required, tag = "3")]
    pub starts: Block,
    #[prost(float, tag = "4")]
    pub greatest_lift: f32,
    #[prost(message, required, tag = "5")]
    pub(super) calibration: GraphCalibration,
}

/// All of a graph but its records.
pub(in super::super) struct Graph {
    pub(super) layout: NodeLayout,
    pub(super) nodes: u32,
    offset: u64,
    pub(super) greatest_lift: f32,
    /// For each group, the first node of each of its partitions, which is the nearest to the centroid.
    pub(super) entries: Vec<Vec<u32>>,
    pub(super) calibration: GraphCalibration,
}

impl Graph {
    /// `starts` has one for each partition.
    pub(super) fn new(model: &Model, record: GraphRecord, starts: &[u32]) -> Self {
        let GraphRecord { nodes, offset, greatest_lift, calibration, .. } = record;
        let has_nodes = |&at: &usize| starts[at] < nodes.min(starts.get(at + 1).copied().unwrap_or(nodes));
        let entries =
            |group| model.tree.partitions_of(group).filter(has_nodes).map(|at| starts[at]).collect();
        let entries = (0..model.tree.groups.len()).map(entries).collect();
        Self {
            layout: NodeLayout::of(model.space.width()),
            nodes,
            offset,
            greatest_lift,
            entries,
            calibration,
        }
    }

    pub fn open(file: &BlockFile, record: GraphRecord, model: &Model, control: &Control) -> Result<Self> {
        let starts = file.block(record.starts, control)?;
        let starts: Vec<_> = starts.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let is_whole = starts.len() == model.partitions()
            && record.offset < file.size()
            && record.offset.is_multiple_of((CODES_PER_UNIT * LINE) as u64)
            && record.calibration.is_whole();
        is_whole
            .then(|| Self::new(model, record, &starts))
            .filter(|graph| graph.node_run().end <= file.size())
            .ok_or_else(|| Error::corrupt("the graph does not fit its segment").at(file.name()))
    }

    fn code_run(&self) -> Range<u64> {
        let codes = u64::from(self.nodes).next_multiple_of(CODES_PER_UNIT as u64);
        self.offset..self.offset + codes * (self.layout.code_lines * LINE) as u64
    }

    fn node_run(&self) -> Range<u64> {
        let start = self.code_run().end;
        start..start + u64::from(self.nodes) * (self.layout.node_lines() * LINE) as u64
    }
}

/// The records of one kind, in units of `N`.
pub(super) struct RecordRun<'a, const N: usize> {
    lines: usize,
    source: RecordSource<'a>,
}

enum RecordSource<'a> {
    Checked(&'a [VectorLine]),
    Stored { file: &'a BlockFile, at_hand: &'a Fetched<'a>, offset: u64, control: &'a Control },
}

/// Where a walk finds both kinds.
pub(super) struct GraphRecords<'a> {
    pub codes: RecordRun<'a, CODES_PER_UNIT>,
    pub nodes: RecordRun<'a, 1>,
}

impl<'a> GraphRecords<'a> {
    pub fn built(layout: &NodeLayout, codes: &'a [VectorLine], nodes: &'a [VectorLine]) -> Self {
        Self {
            codes: RecordRun { lines: layout.code_lines, source: RecordSource::Checked(codes) },
            nodes: RecordRun { lines: layout.node_lines(), source: RecordSource::Checked(nodes) },
        }
    }

    /// `at_hand` is a fetch of nothing from `file`.
    pub fn stored(
        graph: &Graph,
        file: &'a BlockFile,
        at_hand: &'a Fetched<'a>,
        control: &'a Control,
    ) -> Self {
        let source = |run: Range<u64>| RecordSource::Stored { file, at_hand, offset: run.start, control };
        let lines = graph.layout.code_lines;
        // Codes are read so often that they are soon all in the file's copy.
        let codes = match at_hand.run_at_hand(graph.code_run(), CODES_PER_UNIT * lines * LINE) {
            Some(all) => RecordSource::Checked(all.as_chunks().0),
            None => source(graph.code_run()),
        };
        Self {
            codes: RecordRun { lines, source: codes },
            nodes: RecordRun { lines: graph.layout.node_lines(), source: source(graph.node_run()) },
        }
    }
}

impl<'a, const N: usize> RecordRun<'a, N> {
    /// Starts loading the records of some nodes.
    #[inline]
    pub fn prefetch(&self, numbers: &[u32]) {
        match self.source {
            RecordSource::Checked(all) if self.lines == 1 => {
                numbers.iter().for_each(|&number| prefetch(&all[number as usize]));
            }
            RecordSource::Checked(all) => {
                let records =
                    numbers.iter().map(|&number| &all[number as usize * self.lines..][..self.lines]);
                records.flatten().for_each(prefetch);
            }
            RecordSource::Stored { at_hand, offset, .. } => {
                let len = (self.lines * LINE) as u64;
                let starts = numbers.iter().map(|&number| offset + u64::from(number) * len);
                starts.for_each(|start| at_hand.prefetch_unit(start..start + len));
            }
        }
    }

    /// Shows `visit` the records of some nodes. `spare` is empty before and after.
    #[inline]
    pub fn read(
        &self,
        numbers: &[u32],
        spare: &mut Vec<&'a [VectorLine]>,
        visit: impl FnOnce(&[&[VectorLine]]),
    ) -> Result<()> {
        let lines = self.lines;
        let (file, at_hand, offset, control) = match self.source {
            RecordSource::Stored { file, at_hand, offset, control } => (file, at_hand, offset, control),
            RecordSource::Checked(all) => {
                spare.extend(numbers.iter().map(|&number| &all[number as usize * lines..][..lines]));
                visit(spare);
                spare.clear();
                return Ok(());
            }
        };
        let unit_len = N * lines * LINE;
        let unit_of = |number: u32| {
            let start = offset + u64::from(number / N as u32) * unit_len as u64;
            start..start + unit_len as u64
        };
        fn record_in<const N: usize>(unit: &[u8], number: u32, lines: usize) -> &[VectorLine] {
            &unit.as_chunks().0[number as usize % N * lines..][..lines]
        }
        let mut missing = Vec::new();
        spare.extend(numbers.iter().map(|&number| match at_hand.unit_at_hand(unit_of(number)) {
            Some(unit) => record_in::<N>(unit, number, lines),
            None => {
                missing.push(unit_of(number));
                &[]
            }
        }));
        let found = (numbers.len() - missing.len()) as u64;
        control.count(Counter::Reads, found);
        control.count(Counter::Bytes, found * (lines * LINE) as u64);
        let fetched = (!missing.is_empty()).then(|| file.fetch(&missing, control)).transpose()?;
        let mut all;
        let mut records = &spare[..];
        if let Some(fetched) = &fetched {
            all = spare.clone();
            for (record, &number) in all.iter_mut().zip(numbers).filter(|(record, _)| record.is_empty()) {
                let unit = unit_of(number);
                *record = record_in::<N>(fetched.units(unit.clone(), unit_len, unit.start)?, number, lines);
            }
            records = &all;
        }
        visit(records);
        spare.clear();
        Ok(())
    }
}
