//! Every kind of commit, with each of its operations failing in turn, and with the power cut at each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, DataType};
use pilum::{CancelToken, Control, Error, Index, NewColumns, Result, Storage, Table, col};

use crate::common::{batch, ints, ints_of};
use crate::disk::{Disk, Fault};
use crate::{assert_fails, column, derived, everything, images, new_table, rows};

type Change = fn(&mut Table) -> Result<()>;

const CHANGES: [(&str, Change); 19] = [
    ("append that tidies", |table| table.append(rows(5000..5200, 1)).map(drop)),
    ("append that indexes itself", |table| table.append(rows(5000..9000, 1)).map(drop)),
    ("delete that merges layers", |table| table.delete(col("key").between(100, 199)).map(drop)),
    ("overwrite", |table| table.overwrite(rows(0..5, 1)).map(drop)),
    ("small delete", |table| table.delete(col("key").eq(7)).map(drop)),
    ("scattered delete", |table| table.delete(col("key").is_in((0..2500).step_by(2))).map(drop)),
    ("update", |table| table.update().set("value", 9).filter(col("key").lt(300)).run().map(drop)),
    ("upsert", |table| table.upsert(rows([1, 2, 9000], 5), ["key"]).run().map(drop)),
    ("add a column", |table| table.add_columns(derived("twice", "key", |key| key * 2))),
    ("resumable column", |table| table.add_columns(derived("twice", "key", |key| key * 2).resume("job"))),
    ("cast", |table| table.cast_column("key", DataType::Int32)),
    ("drop a column", |table| table.drop_columns(["value"])),
    ("sort", |table| table.sort([pilum::SortKey::descending("key")])),
    ("index", |table| table.create_index("value", Index::Bitmap)),
    ("purge", |table| table.purge().map(drop)),
    ("restore", |table| table.restore(2)),
    ("tag", |table| table.tag("second", 2)),
    ("cleanup", |table| table.cleanup(Duration::ZERO).map(drop)),
    ("transaction", |table| {
        table.transaction(|table| {
            table.append(rows(7000..7010, 3))?;
            table.delete(col("key").is_in([4, 7004]))?;
            table.rename_column("value", "amount")
        })
    }),
];

/// A table with an index, a tag, deletions, replaced files, and enough small fragments to be tidied.
fn seasoned() -> Arc<Disk> {
    let (disk, mut table) = new_table(2500);
    table.create_index("key", Index::BTree).unwrap();
    table.tag("first", 1).unwrap();
    table.update().set("value", 1).filter(col("key").lt(100)).run().unwrap();
    for start in (2500..4900).step_by(400) {
        table.append(rows(start..start + 400, 2)).unwrap();
    }
    table.add_columns(derived("value", "value", |value| value + 1).replace(true)).unwrap();
    disk
}

/// Changes that are made in place once the rows are wide.
const WIDE_CHANGES: [(&str, Change); 2] = [
    ("update in place", |table| table.update().set("key", col("key") + 9000).run().map(drop)),
    ("upsert in place", |table| table.upsert(rows(1000..5000, 5), ["key"]).run().map(drop)),
];

/// Each change, with the disk that it starts from.
fn cases() -> impl Iterator<Item = (&'static str, Change, Arc<Disk>)> {
    let narrow = seasoned();
    let wide = narrow.copy();
    let image = |rows: &RecordBatch| Ok(batch([("image", images(ints_of(rows, "key"), 400))]));
    Table::open(wide.clone()).unwrap().add_columns(NewColumns::computed(image)).unwrap();
    let narrow = CHANGES.map(|(name, change)| (name, change, narrow.clone()));
    narrow.into_iter().chain(WIDE_CHANGES.map(|(name, change)| (name, change, wide.clone())))
}

/// All that users can see of the latest version, once every version has been found whole.
fn state(disk: &Arc<Disk>) -> (RecordBatch, BTreeMap<String, u64>, usize) {
    let table = Table::open(disk.clone()).unwrap();
    table.verify_history().unwrap();
    assert_eq!(table.checkout("first").unwrap().len(), 2500);
    (everything(&table), table.tags().unwrap(), table.indexes().unwrap().len())
}

#[test]
fn a_failed_operation_leaves_the_change_whole_or_absent() {
    for (name, change, start) in cases() {
        let before = state(&start);
        let finished = start.copy();
        change(&mut Table::open(finished.clone()).unwrap()).unwrap();
        let after = state(&finished);
        for fault in [Fault::Once, Fault::AfterEffect, Fault::ForGood] {
            for number in 0.. {
                let disk = start.copy();
                let mut table = Table::open(disk.clone()).unwrap();
                disk.fail(number, fault);
                let result = change(&mut table);
                let Some(struck) = disk.heal() else {
                    assert!(number > 3 && result.is_ok(), "{name}");
                    break;
                };
                let case = format!("{name}: {fault:?} at {struck} {number}: {result:?}");
                match result {
                    Ok(()) => assert!(state(&disk.after_cut()) == after, "{case}"),
                    Err(Error::CommitUnknown(_)) => {
                        assert!([&before, &after].contains(&&state(&disk)), "{case}")
                    }
                    Err(Error::Io(_)) => {
                        if disk.files() != start.files() {
                            let may_leave_files = ["cleanup", "resumable column"].contains(&name);
                            assert!(may_leave_files || fault == Fault::ForGood, "files remain: {case}");
                            assert!(state(&disk) == before, "{case}");
                        }
                        if fault == Fault::AfterEffect && !["open", "read", "exists"].contains(&struck) {
                            change(&mut table).unwrap();
                            assert!(everything(&table) == after.0, "the retry differs: {case}");
                        }
                    }
                    Err(_) => panic!("{case}"),
                }
            }
        }
    }
}

#[test]
fn a_power_cut_keeps_what_was_acknowledged_and_tears_nothing() {
    for (name, change, start) in cases() {
        let before = state(&start);
        let disk = start.copy();
        let cuts = disk.cuts_during(|| change(&mut Table::open(disk.clone()).unwrap()).unwrap());
        let after = state(&disk);
        assert!(!cuts.is_empty() && state(&disk.after_cut()) == after, "{name} was acknowledged and lost");
        for (number, cut) in cuts.into_iter().enumerate() {
            let survived = state(&cut);
            assert!(survived == before || survived == after, "{name}, cut {number}");
            Table::open(cut.clone()).unwrap().cleanup(Duration::ZERO).unwrap();
            assert!(state(&cut) == survived, "{name}, cut {number}, after cleanup");
        }
    }
}

#[test]
fn a_creation_that_is_cut_short_leaves_no_table_and_can_be_repeated() {
    let disk = Disk::new();
    let cuts = disk.cuts_during(|| drop(Table::create(disk.clone(), rows(0..3, 0)).unwrap()));
    for cut in cuts {
        assert_fails!(Table::open(cut.clone()), NotFound, "no table");
        assert_eq!(Table::create(cut, rows(0..4, 0)).unwrap().len(), 4);
    }
    assert_eq!(column(&Table::open(disk.after_cut()).unwrap(), "key"), [0, 1, 2]);
}

#[test]
fn a_commit_that_lands_and_reports_an_error_is_recognised() {
    for error in [Error::Io("timed out".into()), Error::AlreadyExists("found by a retry".into())] {
        let (disk, mut table) = new_table(2);
        disk.act_remote();
        let land_and_fail = || {
            let (visible, error) = (disk.visible.clone(), error.clone());
            disk.on_publish(move |path, bytes| visible.put_if_absent(path, bytes).and(Err(error)));
        };
        land_and_fail();
        table.append(rows([2], 0)).unwrap();
        land_and_fail();
        assert_eq!(table.compact().unwrap().fragments_added, 1);
        let table = Table::open(disk).unwrap();
        assert_eq!((table.version(), column(&table, "key")), (3, vec![0, 1, 2]));
    }
}

#[test]
fn a_commit_that_lands_late_is_unknown_and_keeps_its_files() {
    let (disk, mut table) = new_table(2);
    disk.act_remote();
    let delayed = Arc::new(Mutex::new(None));
    let slot = delayed.clone();
    disk.on_publish(move |path, bytes| {
        *slot.lock().unwrap() = Some((path.to_owned(), bytes.to_vec()));
        Err(Error::Io("timed out".into()))
    });
    assert_fails!(table.append(rows([2], 0)), CommitUnknown, "version 2");
    assert_eq!(Table::open(disk.clone()).unwrap().len(), 2);

    let (path, bytes) = delayed.lock().unwrap().take().unwrap();
    disk.put_if_absent(&path, &bytes).unwrap();
    assert_eq!(column(&Table::open(disk).unwrap(), "key"), [0, 1, 2]);
}

#[test]
fn a_failing_source_or_a_cancelled_write_changes_nothing() {
    let (disk, mut table) = new_table(3);
    let (files, good) = (disk.files(), batch([("key", ints([9])), ("value", ints([9]))]));
    let failing = || {
        let batches = [Ok(good.clone()), Err(ArrowError::CsvError("line 2 is torn".into()))];
        RecordBatchIterator::new(batches, good.schema())
    };
    assert_fails!(table.append(failing()), InvalidInput, "line 2 is torn");
    assert_fails!(table.overwrite(failing()), InvalidInput, "line 2 is torn");
    assert_fails!(table.upsert(failing(), ["key"]).run(), InvalidInput, "line 2 is torn");

    let token = CancelToken::new();
    let control = Control::new().cancel_token(token.clone()).on_progress(move |_| token.cancel());
    assert!(matches!(table.clone().with_control(control).append(rows(0..9, 0)), Err(Error::Cancelled)));
    assert_eq!(disk.files(), files);
}

#[test]
fn verify_finds_any_flipped_or_missing_file() {
    let start = seasoned();
    Table::open(start.clone()).unwrap().verify_history().unwrap();
    let mut rng = fastrand::Rng::with_seed(2);
    for (path, bytes) in start.files() {
        let disk = start.copy();
        let table = Table::open(disk.clone()).unwrap();
        let mut flipped = bytes.to_vec();
        flipped[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        disk.replace(&path, &flipped).unwrap();
        assert_fails!(table.verify_history(), Corrupt, &path);
        disk.delete(&path).unwrap();
        assert!(table.verify().is_err() || table.verify_history().is_err(), "{path}");
    }
}

#[test]
fn upkeep_that_fails_is_shown_until_it_works() {
    let (disk, mut table) = new_table(1);
    let (path, bytes) = disk.files_in("files").pop_first().unwrap();
    disk.replace(&path, b"damaged").unwrap();
    (1..12).for_each(|key| _ = table.append(rows([key], 0)).unwrap());
    let failure = Table::open(disk.clone()).unwrap().upkeep_failure().unwrap().to_owned();
    assert!(failure.contains("merging") && failure.contains(&path), "{failure}");

    disk.replace(&path, &bytes).unwrap();
    table.append(rows([12], 0)).unwrap();
    assert_eq!((table.upkeep_failure(), table.id_ranges().len()), (None, 2));
}
