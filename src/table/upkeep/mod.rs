//! Keeping a table quick, small and whole: compaction, tidying, cleanup, verification and repair.

mod cleanup;
mod compact;
mod merge;
mod tidy;
mod verify;

pub use cleanup::Cleaned;
pub use compact::Compacted;
pub(super) use tidy::Tidying;
pub use verify::Verified;
pub(super) use verify::repair;
