//! The vector or vectors that a search looks near.

use crate::base::{Error, Result};
use crate::index::vector::{Metric, check_dimension};

/// One query vector, made with `into` from a slice, array or `Vec` of `f32`, or a matrix of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Queries {
    pub(super) values: Vec<f32>,
    dimension: usize,
    pub(super) is_matrix: bool,
}

/// [`Queries`] as they travel in a task.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct SentQueries {
    #[prost(float, repeated, tag = "1")]
    values: Vec<f32>,
    #[prost(uint64, tag = "2")]
    dimension: u64,
    #[prost(bool, tag = "3")]
    is_matrix: bool,
}

impl SentQueries {
    pub fn new(Queries { values, dimension, is_matrix }: Queries) -> Self {
        Self { values, dimension: dimension as u64, is_matrix }
    }

    pub fn received(self) -> Queries {
        Queries { values: self.values, dimension: self.dimension as usize, is_matrix: self.is_matrix }
    }
}

impl Queries {
    /// Queries of `dimension` values each, one after another. Their results gain a `_query` column.
    pub fn matrix(values: impl Into<Vec<f32>>, dimension: usize) -> Self {
        Self { values: values.into(), dimension, is_matrix: true }
    }

    pub(super) fn dimension(&self) -> usize {
        self.dimension
    }

    /// How many there are. Only after [`check`](Self::check).
    pub(super) fn len(&self) -> usize {
        self.values.len() / self.dimension()
    }

    /// Only after [`check`](Self::check).
    pub(super) fn iter(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.dimension())
    }

    /// Refuses queries from which no distance is defined.
    pub(super) fn check(&self, metric: Metric) -> Result<()> {
        let len = self.values.len();
        let dimension = self.dimension();
        check_dimension(dimension).map_err(|error| error.at("the query"))?;
        if !len.is_multiple_of(dimension) {
            return Err(Error::invalid(format!("{len} values do not divide into queries of {dimension}")));
        }
        for (number, query) in self.iter().enumerate() {
            let fault = if !query.iter().fold(true, |all, value| all & value.is_finite()) {
                "holds NaN or an infinity"
            } else if metric == Metric::Cosine && query.iter().all(|&value| value == 0.0) {
                "is all zeros, so it has no cosine distance"
            } else {
                continue;
            };
            let subject = if self.is_matrix { format!("query {number}") } else { "the query".to_owned() };
            return Err(Error::invalid(format!("{subject} {fault}")));
        }
        Ok(())
    }
}

impl From<Vec<f32>> for Queries {
    fn from(values: Vec<f32>) -> Self {
        Self { dimension: values.len(), values, is_matrix: false }
    }
}

impl<T: AsRef<[f32]> + ?Sized> From<&T> for Queries {
    fn from(values: &T) -> Self {
        values.as_ref().to_vec().into()
    }
}

impl<const N: usize> From<[f32; N]> for Queries {
    fn from(values: [f32; N]) -> Self {
        Vec::from(values).into()
    }
}
