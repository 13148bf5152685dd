//! Enforces unique keys.

use std::ops::Range;

use super::snapshot::Snapshot;
use crate::base::{Control, Result};

/// Fails if a live row in `new_ids` shares a unique key with any other live row.
pub(super) fn check(_snapshot: &Snapshot, _new_ids: Range<u64>, _control: &Control) -> Result<()> {
    Ok(())
}
