//! Generated arrays of every type come back unchanged. A failure prints its seed and schema.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::{RecordBatch, RecordBatchIterator};
use pilum::Context;

use crate::common::table_of;
use crate::generate::Generator;
use crate::model::rows_of;
use crate::round_trip::{assert_round_trip, assert_rows, generated_batches};

fn for_each_seed(seeds: Range<u64>, sizes: &[usize], check: impl Fn(&[RecordBatch], &mut Generator)) {
    let fails = |&seed: &u64| {
        let mut generator = Generator::new(seed, &[]);
        let batches = generated_batches(&mut generator, sizes);
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&batches, &mut generator)));
        outcome.inspect_err(|_| eprintln!("seed {seed}: {}", batches[0].schema())).is_err()
    };
    let step = if cfg!(debug_assertions) { 10 } else { 1 };
    let failed: Vec<_> = seeds.step_by(step).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} fail");
}

#[test]
fn small_files_round_trip() {
    for_each_seed(0..1500, &[0, 1, 2, 17, 130], |batches, generator| {
        assert_round_trip(batches, &Context::default(), generator);
    });
}

#[test]
fn files_of_many_chunks_and_pages_round_trip() {
    let small_pages = Context::builder().memory(2 << 20).build().unwrap();
    for_each_seed(10_000..10_120, &[1, 1025, 3000, 9000], |batches, generator| {
        assert_round_trip(batches, &small_pages, generator);
    });
}

#[test]
fn tables_keep_their_rows_through_appends_takes_and_compaction() {
    for_each_seed(20_002..20_500, &[1, 17, 130], |batches, generator| {
        let mut table = table_of(&batches[0]);
        for batch in &batches[1..] {
            table.append(RecordBatchIterator::new([Ok(batch.clone())], batch.schema())).unwrap();
        }
        let rows = rows_of(batches);
        let positions = generator.positions(20, rows.len());
        let wanted: Vec<_> = positions.iter().map(|&row| rows[row as usize].clone()).collect();
        for _ in ["as written", "compacted"] {
            assert_eq!(table.schema(), batches[0].schema_ref());
            assert_rows(&table.scan().batches().unwrap(), &rows, "scan");
            assert_rows(&[table.scan().to_batch().unwrap()], &rows, "scan as one batch");
            assert_rows(&[table.take(&positions).run().unwrap()], &wanted, "take");
            table.compact().unwrap();
        }
    });
}
