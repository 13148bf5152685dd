//! The rate of a cold take of many rows, beside fio's random reads of the same file at the same size,
//! depth and buffering. Needs Linux and `fio`.
//!
//! `cargo bench --bench cold_take`

mod common;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use arrow_array::RecordBatch;
use pilum::{Context, Control, Counter, FileReader, LocalStorage, Profile};

const NAME: &str = "vectors.pilum";
const TAKEN: usize = 4096;
/// The reads that pilum keeps in flight on one thread.
const DEPTH: usize = 128;
const DIMENSIONS: i32 = 256;
const ROUNDS: usize = 9;

/// Reads a second, and the mean bytes of a read.
fn take_rate(folder: &Path, context: &Context, random: &mut fastrand::Rng) -> (f64, u64) {
    common::evict(&folder.join(NAME));
    let reader = FileReader::open_in(&LocalStorage::new(folder).unwrap(), NAME, context).unwrap();
    let (positions, profile) = (common::positions(random, TAKEN, reader.rows()), Profile::new());
    let start = Instant::now();
    reader.take(&positions).control(Control::new().profile(&profile)).run().unwrap();
    let (seconds, requests) = (start.elapsed().as_secs_f64(), profile.count(Counter::Requests));
    (requests as f64 / seconds, profile.count(Counter::Bytes) / profile.count(Counter::Reads))
}

fn fio_rate(path: &Path, bytes: u64, seed: usize) -> f64 {
    /// The place of the read rate in version 3 of fio's terse output.
    const READS_A_SECOND: usize = 7;
    common::evict(path);
    let output = Command::new("fio")
        .args([
            "--name=take",
            "--readonly",
            "--rw=randread",
            "--ioengine=io_uring",
            "--direct=0",
            "--minimal",
        ])
        .args([format!("--bs={bytes}"), format!("--iodepth={DEPTH}"), format!("--number_ios={TAKEN}")])
        .args([
            format!("--randseed={seed}"),
            format!("--filename={}", path.display().to_string().replace(':', "\\:")),
        ])
        .output()
        .expect("fio is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().split(';').nth(READS_A_SECOND).unwrap().parse().unwrap()
}

fn main() {
    let (folder, mut random) = (common::folder(), fastrand::Rng::with_seed(1));
    let batch =
        RecordBatch::try_from_iter([("vector", common::vectors(&mut random, 50_000, DIMENSIONS))]).unwrap();
    common::write(&folder.path().join(NAME), &batch, 40);
    let context = Context::builder().threads(1).build().unwrap();
    let round = |round| {
        let (ours, bytes) = take_rate(folder.path(), &context, &mut random);
        let theirs = fio_rate(&folder.path().join(NAME), bytes, round);
        println!("reads of {bytes} bytes a second: pilum {ours:.0}, fio {theirs:.0}");
        ours / theirs
    };
    let mut shares: Vec<_> = (0..ROUNDS).map(round).collect();
    shares.sort_by(f64::total_cmp);
    println!("median: {:.0}% of fio's rate", 100.0 * shares[ROUNDS / 2]);
}
