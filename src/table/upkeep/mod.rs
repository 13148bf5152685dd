//! Keeping a table quick, small and whole: compaction, tidying, cleanup, verification, repair and backups.

mod backup;
mod cleanup;
mod compact;
mod holders;
mod ownership;
mod repair;
mod shared_files;
mod verify;

pub use self::backup::BackedUp;
pub use self::cleanup::Cleaned;
pub use self::compact::Compacted;
pub use self::repair::{Repair, Repaired};
pub use self::verify::Verified;
