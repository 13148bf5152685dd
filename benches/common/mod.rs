//! What the benchmarks of files share.
#![allow(dead_code, reason = "each benchmark uses its own few")]

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, Field};
use pilum::FileWriter;

/// A folder on the disk that holds the build, since the temporary one may be in memory.
pub fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn write(path: &Path, batch: &RecordBatch, times: usize) {
    let mut writer = FileWriter::create(path, batch.schema()).unwrap();
    (0..times).for_each(|_| writer.write(batch).unwrap());
    writer.finish().unwrap();
}

/// Drops a file from the page cache. Pages that are mapped stay, so close its readers first.
pub fn evict(path: &Path) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

/// Up to `count` distinct rows, ascending.
pub fn positions(random: &mut fastrand::Rng, count: usize, rows: u64) -> Vec<u64> {
    let mut positions: Vec<_> = (0..count).map(|_| random.u64(..rows)).collect();
    positions.sort_unstable();
    positions.dedup();
    positions
}

pub fn vectors(random: &mut fastrand::Rng, rows: usize, dimensions: i32) -> ArrayRef {
    let values: Float32Array = (0..rows * dimensions as usize).map(|_| random.f32() - 0.5).collect();
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    Arc::new(FixedSizeListArray::new(item, dimensions, Arc::new(values), None))
}

/// Bytes that do not compress, like those of a JPEG, `mean` to a value.
pub fn images(random: &mut fastrand::Rng, rows: usize, mean: usize) -> ArrayRef {
    let image = |_| {
        let mut bytes = vec![0; random.usize(mean / 2..mean * 3 / 2)];
        random.fill(&mut bytes);
        bytes
    };
    Arc::new(BinaryArray::from_iter_values((0..rows).map(image)))
}
