//! Reading one version: scans, takes, and the column that an index is built from.

mod column;
mod projection;
mod rebatch;
mod scan;
mod stream;
mod take;
mod task;

pub(super) use self::column::descend;
pub(crate) use self::column::innermost;
pub(crate) use self::projection::Projection;
pub use self::scan::{Batches, Scan};
pub(crate) use self::stream::BatchStream;
pub use self::take::Take;
pub use self::task::ScanTask;
