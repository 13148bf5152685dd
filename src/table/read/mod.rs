//! Reading one version: scans, takes, rows by key, blobs, and the column that an index is built from.

mod blob;
mod column;
mod describe;
mod file;
mod get;
mod ordering;
mod outputs;
mod parts;
mod rebatch;
mod reread;
mod sample;
mod scan;
mod sorted;
mod statistics;
mod stream;
mod take;
mod task;
mod top;

pub(crate) use self::column::{table_column, table_values};
pub use self::describe::StoredPages;
pub use self::file::FileReader;
pub use self::get::Get;
pub use self::ordering::SortKey;
pub(crate) use self::ordering::{Keyed, RankedRow, RowOrder, RunMerge, place_of};
pub use self::outputs::OutputColumn;
pub(crate) use self::outputs::{Outputs, Selection, bind_outputs, computed_outputs};
pub use self::parts::ScanParts;
pub(crate) use self::reread::{at_most, reread, reread_ids};
pub use self::scan::{Batches, Scan};
pub use self::statistics::ColumnStatistics;
pub use self::take::Take;
pub(crate) use self::take::take_by_ids;
pub use self::task::ScanTask;
