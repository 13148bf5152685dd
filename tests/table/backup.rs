//! Backups: whole, incremental, beside writers and cleanups, and cut short at every step.

use std::sync::Arc;
use std::time::Duration;

use pilum::{Index, Storage, Table, col};

use crate::disk::{Disk, Fault};
use crate::{assert_fails, contents, new_table, rows};

fn assert_mirrors(table: &Table, backup: &Arc<Disk>) {
    let copy = Table::open(backup.after_cut()).unwrap();
    copy.verify_history().unwrap();
    assert_eq!(copy.versions().unwrap(), table.versions().unwrap());
    for version in table.versions().unwrap().iter().map(|info| info.version) {
        assert_eq!(contents(&copy.checkout(version).unwrap()), contents(&table.checkout(version).unwrap()));
    }
}

/// A table with a tag and a backup, which it has since left behind by writes and a cleanup.
fn outdated() -> (Arc<Disk>, Table, Arc<Disk>) {
    let (disk, mut table) = new_table(50);
    table.tag("first", 1).unwrap();
    table.append(rows(50..60, 1)).unwrap();
    let backup = Disk::new();
    table.backup(backup.clone()).unwrap();
    table.delete(col("key").eq(55)).unwrap();
    table.purge().unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    table.create_index("key", Index::BTree).unwrap();
    (disk, table, backup)
}

#[test]
fn a_backup_follows_writes_and_cleanups_and_copies_only_what_is_new() {
    let (disk, mut table, backup) = outdated();
    table.backup(backup.clone()).unwrap();
    assert_mirrors(&table, &backup);
    assert_eq!(backup.files_in("files"), disk.files_in("files"));
    assert_eq!(table.backup(backup.clone()).unwrap().bytes, 0);
    table.append(rows([99], 0)).unwrap();
    let done = table.backup(backup.clone()).unwrap();
    assert_eq!((done.version, done.versions, done.files), (table.version(), 1, 1));
}

#[test]
fn a_backup_that_fails_or_loses_power_is_a_past_version_and_resumes() {
    let (_, table, later) = outdated();
    let resume = |backup: Arc<Disk>| {
        if Table::at(backup.clone()).exists().unwrap() {
            let copy = Table::open(backup.clone()).unwrap();
            let keys = match copy.version() {
                1 | 2 => 50,
                3 => 60,
                _ => 59,
            };
            assert_eq!(contents(&copy).len(), keys);
        }
        table.backup(backup.clone()).unwrap();
        assert_mirrors(&table, &backup);
    };
    for start in [Disk::new(), later] {
        let backup = start.copy();
        backup.cuts_during(|| _ = table.backup(backup.clone()).unwrap()).into_iter().for_each(resume);
        for fault in [Fault::Once, Fault::AfterEffect, Fault::ForGood] {
            for number in 0.. {
                let backup = start.copy();
                backup.fail(number, fault);
                let result = table.backup(backup.clone());
                if backup.heal().is_none() {
                    assert!(number > 3 && result.is_ok());
                    break;
                }
                resume(backup);
            }
        }
    }
}

#[test]
fn a_backup_outlasts_a_cleanup_that_takes_what_it_copies() {
    let (_, table, _) = outdated();
    let rival = std::sync::Mutex::new(Some(table.clone()));
    let control = pilum::Control::new().on_progress(move |_| {
        if let Some(mut rival) = rival.lock().unwrap().take() {
            rival.overwrite(rows(0..3, 9)).unwrap();
            rival.cleanup(Duration::ZERO).unwrap();
        }
    });
    // Enough files for the cleanup to come between two groups of them.
    let mut writer = table.clone();
    (100..140).for_each(|key| _ = writer.append(rows([key], 0)).unwrap());
    let backup = Disk::new();
    writer.with_control(control).backup(backup.clone()).unwrap();
    assert_mirrors(&table, &backup);
}

#[test]
fn a_backup_replaces_nothing_foreign_and_copies_no_damage() {
    let (disk, mut table, backup) = outdated();
    assert_fails!(table.backup(disk.clone()), InvalidInput, "its own backup");
    assert_fails!(table.backup(new_table(1).0), AlreadyExists, "another table");
    Table::open(backup.clone()).unwrap().append(rows([-1], 0)).unwrap();
    let files = backup.files();
    assert_fails!(table.backup(backup.clone()), Conflict, "not the table's");
    assert_eq!(backup.files(), files);

    table.cleanup(Duration::ZERO).unwrap();
    let (path, bytes) = disk.files_in("files").pop_first().unwrap();
    let mut flipped = bytes.to_vec();
    flipped[bytes.len() / 2] ^= 1;
    disk.replace(&path, &flipped).unwrap();
    assert_fails!(table.backup(Disk::new()), Corrupt, &path);
}
