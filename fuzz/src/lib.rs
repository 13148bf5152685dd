//! The harness that the fuzz targets share. It uses only pilum's public API.
//!
//! Under `cfg(fuzzing)` every checksum passes, so inputs reach the decoders behind them. Errors are fine;
//! a panic, a hang, a huge allocation or an invalid Arrow array is a finding.

pub mod branches;
#[cfg(feature = "command")]
pub mod command;
mod edits;
pub mod files;
#[path = "../../tests/file/generate.rs"]
mod generate;
#[path = "../../tests/file/model.rs"]
mod model;
#[path = "../../tests/file/round_trip.rs"]
mod round_trip;
#[path = "../../tests/format/samples.rs"]
mod samples;
pub mod tables;

use std::sync::LazyLock;

use arrow_array::RecordBatch;
use pilum::Context;

/// Caches nothing, since every edited copy of a file has the same id.
static CONTEXT: LazyLock<Context> = LazyLock::new(|| Context::builder().threads(1).cache(0).build().unwrap());

/// Edited metadata may claim any number of rows.
const MOST_ROWS: u64 = 5000;

fn check<E>(read: Result<RecordBatch, E>) {
    for column in read.iter().flat_map(RecordBatch::columns) {
        column.to_data().validate_full().unwrap();
    }
}
