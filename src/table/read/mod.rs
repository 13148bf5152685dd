//! Reading one version: scans, takes, and the column that an index is built from.

mod column;
mod outputs;
mod projection;
mod rebatch;
mod sample;
mod scan;
mod sorted;
mod stream;
mod take;
mod task;
mod top;

pub(crate) use self::column::innermost;
pub use self::outputs::OutputColumn;
pub(crate) use self::outputs::{Outputs, Selection};
pub(crate) use self::projection::Projection;
pub use self::scan::{Batches, Scan};
pub(crate) use self::stream::BatchStream;
pub use self::take::Take;
pub use self::task::ScanTask;
pub(super) use crate::filter::descend;
