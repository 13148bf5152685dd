//! About how long each step of a search takes on one thread, in nanoseconds.
//!
//! These only choose between ways to an answer, so they affect its speed and not its recall.

use super::stopping::FEWEST_VOTERS;

/// Placing a query, making its tables and ranking the first partitions.
pub(super) fn start_nanos(width: usize) -> f32 {
    8000.0 + 30.0 * width as f32
}

/// Making tables for one partition.
pub(super) fn tables_nanos(width: usize) -> f32 {
    100.0 + 4.0 * width as f32
}

/// Reading and measuring one chosen row.
pub(crate) fn read_row_nanos(dimension: usize) -> f32 {
    40.0 + dimension as f32 / 2.0
}

/// Ranking a partition and finding its list.
pub(super) const PARTITION_NANOS: f32 = 60.0;
/// Keeping a row for a while, and passing it on with its id.
pub(super) const KEPT_NANOS: f32 = 3.0;
pub(super) const CANDIDATE_NANOS: f32 = 15.0;

/// Scanning a row, where `share` of them are eligible. Blocks without any are passed over.
pub(super) fn row_nanos(code_len: usize, share: f32) -> f32 {
    0.8 + (8.0 * share).min(1.0) * code_len as f32 / 24.0
}

/// A guess, before it starts, at a whole search for `k` of `eligible` among `rows`.
pub(crate) fn likely_nanos(
    code_len: usize,
    rows: f32,
    eligible: f32,
    k: f32,
    nanos_per_read_row: f32,
) -> f32 {
    let scanned = rows * (k.max(FEWEST_VOTERS as f32 / 4.0) / eligible.max(1.0)).min(1.0).powf(0.4);
    scanned * row_nanos(code_len, eligible / rows) + 1.5 * k * nanos_per_read_row
}
