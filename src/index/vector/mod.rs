//! What vector search needs with or without an index: metrics, vectors from Arrow, and exact ranking.

mod metric;
mod multivector;
mod nearest;
mod vectors;

pub use self::metric::Metric;
pub(crate) use self::multivector::{Flattened, NearestMultivectors, flatten, vector_type};
pub(crate) use self::nearest::{Nearest, NearestEach, Neighbor};
pub(crate) use self::vectors::{
    Vectors, bits_of, check_dimension, check_type, default_metric, first_dimension, fixed_dimension,
};
