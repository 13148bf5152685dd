//! The vector or vectors that a search looks near.

use crate::base::{Error, Result};
use crate::index::vector::{Metric, bits_of, check_dimension};

/// One query vector, made with `into` from a slice, array or `Vec` of `f32`, or a matrix of them.
///
/// For a column of multivectors, a matrix is one query.
#[derive(Debug, Clone, PartialEq)]
pub struct Queries {
    pub(super) values: Vec<f32>,
    dimension: usize,
    /// Whether the results are to say which query they are for.
    pub(super) is_matrix: bool,
    /// For multivectors, where each query's values end.
    ends: Option<Vec<usize>>,
    /// Whether each value is a bit of what were bytes.
    pub(super) is_unpacked: bool,
}

/// [`Queries`] as they travel in a task.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct SentQueries {
    #[prost(float, repeated, tag = "1")]
    values: Vec<f32>,
    #[prost(uint64, tag = "2")]
    dimension: u64,
    #[prost(uint64, repeated, tag = "4")]
    ends: Vec<u64>,
    #[prost(bool, tag = "5")]
    is_unpacked: bool,
}

impl SentQueries {
    pub fn new(Queries { values, dimension, ends, is_unpacked, .. }: Queries) -> Self {
        let ends = ends.into_iter().flatten().map(|end| end as u64).collect();
        Self { values, dimension: dimension as u64, ends, is_unpacked }
    }

    pub fn received(self) -> Queries {
        let ends = (!self.ends.is_empty()).then(|| self.ends.into_iter().map(|end| end as usize).collect());
        Queries {
            ends,
            is_unpacked: self.is_unpacked,
            ..Queries::matrix(self.values, self.dimension as usize)
        }
    }
}

impl Queries {
    /// Queries of `dimension` values each, one after another. Their results gain a `_query` column.
    pub fn matrix(values: impl Into<Vec<f32>>, dimension: usize) -> Self {
        Self { values: values.into(), dimension, is_matrix: true, ends: None, is_unpacked: false }
    }

    /// One query for the Hamming distance. A vector or a matrix of the bytes' values does as well.
    pub fn bytes(bytes: &[u8]) -> Self {
        bytes.iter().map(|&byte| f32::from(byte)).collect::<Vec<_>>().into()
    }

    /// Several queries for a column of multivectors, each some vectors of `dimension` values, one after another.
    /// Their results gain a `_query` column.
    pub fn multivectors(queries: impl IntoIterator<Item: AsRef<[f32]>>, dimension: usize) -> Self {
        let mut values = Vec::new();
        let add = |query: &[f32], values: &mut Vec<f32>| {
            values.extend(query);
            values.len()
        };
        let ends = queries.into_iter().map(|query| add(query.as_ref(), &mut values)).collect();
        Self { ends: Some(ends), ..Self::matrix(values, dimension) }
    }

    /// The same kind of queries with other values, which are those of `queries` in turn.
    pub(super) fn with(&self, queries: &[&[f32]]) -> Self {
        let Self { values, ends, .. } = Self::multivectors(queries, self.dimension);
        Self { values, ends: ends.filter(|_| self.is_multi()), ..*self }
    }

    /// For vectors that were read from a table.
    pub(super) fn of_rows(rows: &[Vec<f32>], dimension: usize, is_multi: bool, metric: Metric) -> Self {
        let all = Self::multivectors(rows, dimension);
        Self { ends: all.ends.filter(|_| is_multi), is_unpacked: metric == Metric::Hamming, ..all }
    }

    /// The form in which they are compared with a column's vectors, if that is another.
    pub(super) fn prepared(&self, metric: Metric, is_multi: bool) -> Result<Option<Self>> {
        if self.is_multi() && !is_multi {
            return Err(Error::invalid("the queries are multivectors, but each row has one vector"));
        }
        let is_packed = metric == Metric::Hamming && !self.is_unpacked;
        if !is_packed && is_multi == self.is_multi() {
            return Ok(None);
        }
        let mut prepared = self.clone();
        if is_multi && !self.is_multi() {
            (prepared.ends, prepared.is_matrix) = (Some(vec![self.values.len()]), false);
        }
        if is_packed {
            let byte = |&value: &f32| match value as i32 {
                whole @ -128..=255 if whole as f32 == value => Ok(whole as u8),
                _ => Err(Error::invalid(format!(
                    "a query for the Hamming distance holds bytes, and {value} is none"
                ))),
            };
            prepared.values = bits_of(&self.values.iter().map(byte).collect::<Result<Vec<_>>>()?);
            for len in prepared.ends.iter_mut().flatten().chain([&mut prepared.dimension]) {
                *len = len.saturating_mul(8);
            }
            prepared.is_unpacked = true;
        }
        Ok(Some(prepared))
    }

    pub(super) fn is_multi(&self) -> bool {
        self.ends.is_some()
    }

    /// Of each vector.
    pub(super) fn dimension(&self) -> usize {
        self.dimension
    }

    /// How many there are. Only after [`check`](Self::check).
    pub(super) fn len(&self) -> usize {
        self.ends.as_ref().map_or_else(|| self.values.len() / self.dimension, Vec::len)
    }

    /// The values of one. Only after [`check`](Self::check).
    pub(super) fn get(&self, query: usize) -> &[f32] {
        match &self.ends {
            Some(ends) => &self.values[query.checked_sub(1).map_or(0, |before| ends[before])..ends[query]],
            None => &self.values[query * self.dimension..][..self.dimension],
        }
    }

    /// Only after [`check`](Self::check).
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &[f32]> + Send {
        (0..self.len()).map(|query| self.get(query))
    }

    /// Refuses queries from which no distance is defined.
    pub(super) fn check(&self, metric: Metric) -> Result<()> {
        let len = self.values.len();
        let dimension = self.dimension();
        check_dimension(dimension).map_err(|error| error.at("the query"))?;
        if !len.is_multiple_of(dimension) {
            return Err(Error::invalid(format!("{len} values do not divide into queries of {dimension}")));
        }
        if let Some(ends) = &self.ends {
            let follows = |start, &end: &usize| (start < end && end.is_multiple_of(dimension)).then_some(end);
            if ends.iter().try_fold(0, follows) != Some(len) {
                return Err(Error::invalid(format!(
                    "each query must be one or more vectors of {dimension} values"
                )));
            }
        }
        if self.is_unpacked && !dimension.is_multiple_of(8) {
            return Err(Error::invalid("the query's bits do not fill bytes"));
        }
        for (number, query) in self.iter().enumerate() {
            let fault = if !query.iter().fold(true, |all, value| all & value.is_finite()) {
                "holds NaN or an infinity"
            } else if metric == Metric::Cosine
                && query.chunks(dimension).any(|vector| vector.iter().all(|&value| value == 0.0))
            {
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
        let dimension = values.len();
        Self { is_matrix: false, ..Self::matrix(values, dimension) }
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
