//! Threads whose appends share commits.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::StringArray;
use pilum::{Control, Error, Result, Storage, Table, col};

use crate::common::{batch, ints};
use crate::disk::{Disk, Fault};
use crate::{assert_fails, column, new_table, rows};

/// Has `count` threads call `append` while another's commit is held up, and returns their results.
/// The disk is then given to `when_all_wait`.
fn behind_a_commit<T: Send>(
    disk: &Arc<Disk>,
    table: &Table,
    count: i64,
    when_all_wait: impl FnOnce(&Disk) + Send + 'static,
    append: impl Fn(&mut Table, i64) -> T + Sync,
) -> Vec<T> {
    let (held, is_held) = std::sync::mpsc::channel();
    let (started, has_started) = std::sync::mpsc::channel();
    let shared = disk.clone();
    disk.on_publish(move |path, bytes| {
        held.send(()).unwrap();
        (0..count).for_each(|_| has_started.recv().unwrap());
        // Nothing shows when a thread has joined the queue. One that is later only makes for another group.
        std::thread::sleep(Duration::from_millis(50));
        shared.put_if_absent(path, bytes).inspect(|()| when_all_wait(&shared))
    });
    std::thread::scope(|scope| {
        scope.spawn(|| table.clone().append(rows([-1], 0)));
        is_held.recv().unwrap();
        let (append, started) = (&append, &started);
        let spawn = |number| {
            scope.spawn(move || {
                let mut table = Table::open(disk.clone()).unwrap();
                started.send(()).unwrap();
                append(&mut table, number)
            })
        };
        Vec::from_iter((0..count).map(spawn)).into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn appends_that_wait_together_share_a_version_and_each_is_durable_when_it_returns() {
    let (disk, table) = new_table(1);
    let versions = behind_a_commit(
        &disk,
        &table,
        12,
        |_| (),
        |table, number| {
            let keys = 100 * number + 100..100 * number + 101 + number;
            let reported = Arc::new(Mutex::new(Vec::new()));
            let reports = reported.clone();
            *table = table
                .clone()
                .with_control(Control::new().on_commit(move |version| reports.lock().unwrap().push(version)));
            assert_eq!(table.append(rows(keys.clone(), number + 1)).unwrap(), number as u64 + 1);
            assert_eq!(*reported.lock().unwrap(), [table.version()]);
            for table in [table.clone(), Table::open(disk.after_cut()).unwrap()] {
                let own = table.scan().filter(col("value").eq(number + 1)).to_batch().unwrap();
                assert!(crate::common::ints_of(&own, "key").into_iter().eq(keys.clone()));
            }
            table.version()
        },
    );
    assert!(BTreeSet::from_iter(&versions).len() < 12, "{versions:?}");
    assert_eq!(Table::open(disk).unwrap().len(), 2 + 78);
}

#[test]
fn bad_rows_and_cancelling_fail_only_their_own_call() {
    let disk = Disk::new();
    let table = Table::at(disk.clone()).unique("key").write(rows([100], 0)).unwrap();
    let mut results = behind_a_commit(
        &disk,
        &table,
        9,
        |_| (),
        |table, number| match number {
            0 => table.append(rows([0, 100], 0)),
            1 => {
                table.append(batch([("key", ints([1])), ("value", Arc::new(StringArray::from(vec!["one"])))]))
            }
            2 => {
                let was_asked = AtomicBool::new(false);
                let control = Control::new().cancel_when(move || was_asked.swap(true, Ordering::Relaxed));
                table.clone().with_control(control).append(rows([2], 0))
            }
            3 | 4 => table.append(rows([3], 0)),
            _ => table.append(rows([number], 0)),
        },
    );
    assert_fails!(results.remove(0), InvalidInput, "key = 100");
    assert_fails!(results.remove(0), InvalidInput, "value");
    let is_cancelled = matches!(results.remove(0), Err(Error::Cancelled));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 5, "{results:?}");
    let mut keys = column(&Table::open(disk).unwrap(), "key");
    keys.sort_unstable();
    assert!(
        keys.into_iter().eq([-1, 2, 3, 5, 6, 7, 8, 100].into_iter().filter(|&key| key != 2 || !is_cancelled))
    );
}

#[test]
fn a_failing_disk_neither_loses_nor_doubles_an_append() {
    for fault in [Fault::Once, Fault::AfterEffect, Fault::ForGood] {
        for number in 0..12 {
            let (disk, table) = new_table(1);
            let fail = move |disk: &Disk| disk.fail(number, fault);
            let results: Vec<Result<u64>> =
                behind_a_commit(&disk, &table, 4, fail, |table, number| table.append(rows([number + 1], 0)));
            disk.heal();
            for disk in [disk.after_cut(), disk] {
                let table = Table::open(disk).unwrap();
                for (key, result) in (1..).zip(&results) {
                    let allowed = match result {
                        Ok(_) => 1..=1,
                        Err(Error::CommitUnknown(_)) => 0..=1,
                        Err(_) => 0..=0,
                    };
                    let count = table.count(col("key").eq(key)).unwrap();
                    assert!(allowed.contains(&count), "{fault:?} at {number}: {result:?}, {count} rows");
                }
            }
        }
    }
}

#[test]
fn many_threads_on_a_real_disk_keep_every_row_in_their_own_order() {
    let dir = tempfile::tempdir().unwrap();
    let table = Table::at(dir.path()).unique("key").write(rows([-1], -1)).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let mut table = if writer < 4 { table.clone() } else { Table::open(dir.path()).unwrap() };
            scope.spawn(move || {
                for start in (writer * 1000..writer * 1000 + 500).step_by(10) {
                    assert_eq!(table.append(rows(start..start + 10, writer)).unwrap(), 10);
                    assert_eq!(table.count(col("key").eq(start)).unwrap(), 1);
                }
            });
        }
    });
    let all = crate::contents(&Table::open(dir.path()).unwrap());
    for writer in 0..8 {
        let own = all.iter().filter(|row| row.1 == writer).map(|row| row.0);
        assert!(own.eq(writer * 1000..writer * 1000 + 500));
    }
}

#[test]
fn sixty_four_threads_write_compact_index_and_scan_the_same_rows() {
    let dir = tempfile::tempdir().unwrap();
    let context = pilum::Context::builder().threads(64).memory(1 << 30).build().unwrap();
    let keyed = |keys: std::ops::Range<i64>| {
        let names =
            StringArray::from_iter_values(keys.clone().map(|key| format!("scene {} of {key}", key % 97)));
        batch([("key", ints(keys)), ("name", Arc::new(names))])
    };
    let mut table = Table::at(dir.path()).context(context).write(keyed(0..10)).unwrap();
    // The large fragment parts the small ones into two groups, which are merged side by side.
    for keys in [10..20, 20..1_200_000, 1_200_000..1_200_010, 1_200_010..1_200_020] {
        table.append(keyed(keys)).unwrap();
    }
    assert_eq!(table.compact().unwrap().fragments_added, 2);
    table.create_index("key", pilum::IndexOptions::from(pilum::Index::BTree).segment_rows(100_000)).unwrap();
    assert_eq!(table.indexes().unwrap()[0].segments, 13);
    assert_eq!(table.count(col("key").is_in((0..1_300_000).step_by(100_000))).unwrap(), 13);
    assert_eq!(crate::everything(&table).columns(), keyed(0..1_200_020).columns());
}
