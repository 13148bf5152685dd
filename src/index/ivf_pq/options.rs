//! The settings of a vector index: those that are asked for, and those that training chooses.

use std::fmt;

use prost::Message;

use crate::base::{Error, Result, decode, named};
use crate::index::vector::Metric;

/// The most partitions in one index.
pub(super) const MAX_PARTITIONS: u32 = 1 << 18;

/// How a vector index turns a row into a short code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantizer {
    /// Rounds each value to a fixed grid, after a random rotation. It errs alike on any data.
    RaBitQ = 0,
    /// Product quantisation, with trained codebooks. It errs less where the rows vary in few directions.
    Pq = 1,
}

named!(Quantizer as "quantizer" { Pq = "pq", RaBitQ = "rabitq" });

/// A vector index: rows are partitioned by k-means and stored as short codes.
///
/// Only the metric needs choosing. The rest follows from the data.
///
/// ```
/// # fn index(table: &mut pilum::Table) -> pilum::Result<()> {
/// use pilum::{IvfPq, Metric};
///
/// table.create_index("embedding", IvfPq::new(Metric::Cosine))?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct IvfPq {
    metric: Metric,
    pub(super) partition_count: Option<u32>,
    pub(super) chosen_bits: Option<f64>,
    pub(super) chosen_quantizer: Option<Quantizer>,
    pub(super) has_graph: bool,
}

/// An [`IvfPq`] as it is stored.
#[derive(Message)]
struct IvfPqRecord {
    #[prost(uint32, tag = "1")]
    metric: u32,
    #[prost(uint32, optional, tag = "2")]
    partition_count: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    whole_bits: Option<u32>,
    #[prost(double, optional, tag = "4")]
    fractional_bits: Option<f64>,
    #[prost(uint32, optional, tag = "5")]
    quantizer: Option<u32>,
    #[prost(bool, tag = "6")]
    graph: bool,
}

impl Default for IvfPq {
    fn default() -> Self {
        Self::new(Metric::L2)
    }
}

impl IvfPq {
    /// An index that serves searches by `metric`.
    pub fn new(metric: Metric) -> Self {
        Self { metric, partition_count: None, chosen_bits: None, chosen_quantizer: None, has_graph: false }
    }

    /// The metric of the searches that it serves.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// Aims for this many partitions. There are fewer where the rows are too few to train them.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partition_count: Some(partitions), ..self }
    }

    /// Stores 4, 2, 1, 0.5, 0.25 or 0.125 bits for each dimension. More make the index larger, and
    /// re-ranking shorter.
    pub fn bits(self, bits: impl Into<f64>) -> Self {
        Self { chosen_bits: Some(bits.into()), ..self }
    }

    /// Uses this quantiser. By default a build tries both on its sample, and keeps the better.
    pub fn quantizer(self, quantizer: Quantizer) -> Self {
        Self { chosen_quantizer: Some(quantizer), ..self }
    }

    /// Also links each row to its neighbours. That takes several times the space and the time to build, and speeds up
    /// searches of a local table for up to 64 rows.
    pub fn graph(self, graph: bool) -> Self {
        Self { has_graph: graph, ..self }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let record = IvfPqRecord {
            metric: self.metric as u32,
            partition_count: self.partition_count,
            whole_bits: self.chosen_bits.filter(|bits| bits.fract() == 0.0).map(|bits| bits as u32),
            fractional_bits: self.chosen_bits.filter(|bits| bits.fract() != 0.0),
            quantizer: self.chosen_quantizer.map(|quantizer| quantizer as u32),
            graph: self.has_graph,
        };
        record.encode_to_vec()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let record: IvfPqRecord = decode(bytes)?;
        Ok(Self {
            metric: Metric::from_tag(record.metric)?,
            partition_count: record.partition_count,
            has_graph: record.graph,
            chosen_bits: record.fractional_bits.or(record.whole_bits.map(f64::from)),
            chosen_quantizer: record
                .quantizer
                .map(|tag| if tag == Quantizer::Pq as u32 { Quantizer::Pq } else { Quantizer::RaBitQ }),
        })
    }

    /// Refuses settings that are out of range.
    pub(super) fn check_ranges(&self) -> Result<()> {
        if let Some(count) = self.partition_count.filter(|count| !(1..=MAX_PARTITIONS).contains(count)) {
            return Err(Error::invalid(format!(
                "partitions must be from 1 to {MAX_PARTITIONS}, not {count}"
            )));
        }
        match self.chosen_bits {
            None | Some(4.0 | 2.0 | 1.0 | 0.5 | 0.25 | 0.125) => Ok(()),
            Some(bits) => {
                Err(Error::invalid(format!("bits must be 4, 2, 1, 0.5, 0.25 or 0.125, not {bits}")))
            }
        }
    }
}

/// What the training of a vector index chose and measured.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct TrainedIvfPq {
    /// How many partitions it has.
    pub partitions: usize,
    /// How it encodes rows.
    pub quantizer: Quantizer,
    /// The bits that it stores for each dimension, once those are padded to a multiple of 32.
    pub bits: f64,
    /// The recall of the top 10 at the default target, on sampled rows and queries that were not trained on.
    /// `None` for multivectors, and for an index that pilum 0.1 trained.
    pub recall: Option<f32>,
}

impl fmt::Display for TrainedIvfPq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partitions={}, quantizer={}, bits={}", self.partitions, self.quantizer, self.bits)?;
        self.recall.map_or(Ok(()), |recall| write!(f, ", measured_recall={recall:.3}"))
    }
}
