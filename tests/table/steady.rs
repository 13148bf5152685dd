//! A table that keeps changing, with no upkeep by its user, stays near the size and shape of a fresh one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Float32Type;
use arrow_array::{FixedSizeListArray, RecordBatch, StringArray};
use fastrand::Rng;
use pilum::{Access, FullText, IvfPq, Metric, Table, col};

use crate::common::{batch, ints, ints_of, table_of};
use crate::disk::Disk;
use crate::races::race;
use crate::{contents, everything, images};

const KEYS: i64 = 6000;

fn vector(key: i64, value: i64) -> Vec<f32> {
    let mut rng = Rng::with_seed((key << 20 | value) as u64);
    (0..8).map(|_| rng.f32()).collect()
}

/// Rows whose other columns follow from their keys and values.
fn documents(rows: &[(i64, i64)]) -> RecordBatch {
    let body = |&(key, value): &(i64, i64)| {
        format!("all k{} v{value} {}", key % 50, "pad ".repeat(key as usize % 7))
    };
    let vectors = rows.iter().map(|&(key, value)| Some(vector(key, value).into_iter().map(Some)));
    batch([
        ("key", ints(rows.iter().map(|row| row.0))),
        ("value", ints(rows.iter().map(|row| row.1))),
        ("body", Arc::new(StringArray::from_iter_values(rows.iter().map(body)))),
        ("vector", Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 8))),
        ("image", images(rows.iter().map(|row| row.0), 700)),
    ])
}

/// A table with an index of each family, and the value of each of its keys.
struct Busy {
    disk: Arc<Disk>,
    table: Table,
    model: BTreeMap<i64, i64>,
    rng: Rng,
}

impl Busy {
    fn new(seed: u64) -> Self {
        let disk = Disk::new();
        let rows: Vec<_> = (0..KEYS).map(|key| (key, 0)).collect();
        let mut table = Table::at(disk.clone()).unique("key").write(documents(&rows)).unwrap();
        table.create_index("body", FullText::new()).unwrap();
        table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
        Self { disk, table, model: rows.into_iter().collect(), rng: Rng::with_seed(seed) }
    }

    fn upsert(&mut self, value: i64) {
        let rows: BTreeMap<_, _> = (0..150).map(|_| (self.rng.i64(0..KEYS), value)).collect();
        self.table.upsert(documents(&Vec::from_iter(rows.clone())), ["key"]).run().unwrap();
        self.model.extend(rows);
    }

    /// Checks the rows, and that each index answers as no index does.
    fn check(&mut self, table: &Table) {
        assert_eq!(BTreeMap::from_iter(contents(table)), self.model);
        assert_eq!(table.len(), self.model.len() as u64);
        assert_eq!(table.count(col("key").ge(0).using(Access::Index)).unwrap(), table.len());
        let (&key, &value) = self.rng.choice(&self.model).unwrap();
        let nearest = table.search("vector", vector(key, value)).k(KEYS as usize).probes(1).columns(["key"]);
        let nearest = ints_of(&nearest.run().unwrap(), "key");
        assert_eq!((nearest[0], nearest.len()), (key, self.model.len()));
        let plain = table_of(&table.scan().columns(["key", "body"]).to_batch().unwrap());
        let words = format!("all k{} v{value}", key % 50);
        let best = |table: &Table| table.search_text("body", &words).columns(["key"]).k(30).run().unwrap();
        assert_eq!(best(table), best(&plain));
    }

    /// The bytes that the latest version needs.
    fn bytes(&self) -> u64 {
        self.table.verify().unwrap().bytes
    }
}

#[test]
fn upserts_reach_a_steady_state() {
    for reopens in [false, true] {
        let mut busy = Busy::new(1);
        let fresh = busy.bytes();
        for round in 1..=250 {
            if reopens {
                busy.table = Table::open(busy.disk.clone()).unwrap();
            }
            busy.upsert(round);
            if round % 50 == 0 {
                busy.check(&busy.table.clone());
                for index in busy.table.indexes().unwrap() {
                    assert!(index.segments <= 12 && index.unindexed_rows <= 2048, "round {round}: {index:?}");
                }
                assert!(busy.table.id_ranges().len() < 30, "round {round}");
                assert!(busy.bytes() < 3 * fresh, "round {round}: {} bytes, from {fresh}", busy.bytes());
                assert_eq!(busy.table.upkeep_failure(), None);
            }
        }
    }
}

#[test]
fn upkeep_under_way_survives_whatever_else_happens_to_the_table() {
    for seed in 0..2 {
        let mut busy = Busy::new(seed);
        let mut saved = (busy.table.version(), busy.model.clone());
        for round in 1..=90 {
            let start = busy.rng.i64(0..KEYS);
            let gone = col("key").between(start, start + 99);
            match busy.rng.u8(..30) {
                0 => _ = busy.table.purge().unwrap(),
                1 => {
                    busy.table.cleanup(Duration::ZERO).unwrap();
                    saved = (busy.table.version(), busy.model.clone());
                }
                2 => {
                    busy.table.restore(saved.0).unwrap();
                    busy.model.clone_from(&saved.1);
                }
                3 => busy.table.sort(["value"]).unwrap(),
                4..9 => {
                    race(&busy.disk, move |rival| rival.delete(gone));
                    busy.model.retain(|key, _| !(start..start + 100).contains(key));
                }
                9..12 => {
                    busy.upsert(round);
                    busy.table.delete(gone).unwrap();
                    busy.model.retain(|key, _| !(start..start + 100).contains(key));
                }
                _ => {}
            }
            busy.upsert(round);
            if round % 10 == 0 {
                busy.check(&busy.table.clone());
            }
        }
        busy.table.verify_history().unwrap();
    }
}

#[test]
fn a_power_cut_tears_no_commit_that_upkeep_rides_with() {
    let mut busy = Busy::new(2);
    for round in 1..40 {
        let before = (busy.table.version(), contents(&busy.table));
        let cuts = busy.disk.clone().cuts_during(|| busy.upsert(round));
        let after = (busy.table.version(), contents(&busy.table));
        let state = |disk| {
            let table = Table::open(disk).unwrap();
            table.verify().unwrap();
            (table.version(), contents(&table))
        };
        assert!(state(busy.disk.after_cut()) == after, "round {round}");
        assert!(cuts.into_iter().map(state).all(|cut| cut == before || cut == after), "round {round}");
    }
}

#[test]
fn upkeep_that_began_before_a_purge_brings_no_row_back() {
    let mut busy = Busy::new(3);
    for round in 1..40 {
        busy.upsert(round);
        if round < 10 || round % 3 > 0 {
            continue;
        }
        let secret = 1_000_000 + round;
        busy.table.append(documents(&[(secret, 0)])).unwrap();
        (0..9).for_each(|_| busy.upsert(round));
        busy.table.delete(col("key").eq(secret)).unwrap();
        busy.table.purge().unwrap();
        let image = images([secret], 32).to_data().buffers()[1].to_vec();
        let has_secret = |bytes: &bytes::Bytes| bytes.windows(32).any(|window| window == image);
        for later_writes in [0, 3] {
            (0..later_writes).for_each(|_| busy.upsert(round));
            busy.table.cleanup(Duration::ZERO).unwrap();
            // Time for any upkeep that is still under way to write its files.
            std::thread::sleep(Duration::from_millis(30));
            assert!(!busy.disk.files().values().any(has_secret), "round {round}");
        }
    }
}

#[test]
fn the_last_handle_takes_its_unfinished_upkeep_along() {
    let mut busy = Busy::new(4);
    (1..30).for_each(|round| busy.upsert(round));
    let Busy { disk, table, .. } = busy;
    let rows = everything(&table);
    drop(table);
    let table = Table::open(disk.clone()).unwrap();
    assert_eq!(disk.files_in("files").len() as u64, table.verify_history().unwrap().files);
    assert_eq!(everything(&table), rows);
}

#[test]
fn text_scores_stay_exact_as_readers_of_several_versions_take_turns() {
    let mut busy = Busy::new(5);
    let mut versions = Vec::new();
    for round in 0..12 {
        busy.table.delete(col("key").between(round * 70, round * 70 + 69)).unwrap();
        busy.model.retain(|key, _| *key >= round * 70 + 70);
        versions.push((busy.table.clone(), busy.model.clone()));
        for _ in 0..3 {
            let (table, model) = busy.rng.choice(&versions).unwrap().clone();
            let latest = std::mem::replace(&mut busy.model, model);
            busy.check(&table);
            busy.model = latest;
        }
    }
}
