//! Writes that many machines share: each stages files, and one commits them.

use std::time::Duration;

use pilum::{NewColumns, StagedColumns, StagedRows, Table, WriteMode, col};

use crate::disk::Disk;
use crate::{assert_fails, column, derived, new_table, rows};

#[test]
fn staged_rows_become_one_version_in_every_mode() {
    let disk = Disk::new();
    let mut expected = Vec::new();
    for (version, mode) in
        (1..).zip([WriteMode::Create, WriteMode::Append, WriteMode::Overwrite, WriteMode::Append])
    {
        let (options, start) = (Table::at(disk.clone()).mode(mode), version * 100);
        let sent = [start..start + 3, 0..0, start + 3..start + 5]
            .map(|keys| options.stage(rows(keys, 0)).unwrap().to_bytes());
        let staged: Vec<_> = sent.iter().map(|bytes| StagedRows::from_bytes(bytes).unwrap()).collect();
        assert_eq!(staged.iter().map(StagedRows::rows).sum::<u64>(), 5);
        options.commit(staged).unwrap();

        expected.retain(|_| mode == WriteMode::Append);
        expected.extend(start..start + 5);
        let table = Table::open(disk.after_cut()).unwrap();
        assert_eq!((table.version() as i64, &column(&table, "key")), (version, &expected));
    }
}

#[test]
fn staged_rows_are_committed_at_most_once() {
    let (disk, mut table) = new_table(1);
    let options = Table::at(disk).mode(WriteMode::Append);
    let staged = options.stage(rows([1], 0)).unwrap();
    assert_fails!(options.clone().commit(vec![staged.clone(); 2]), InvalidInput, "twice");
    options.clone().commit(vec![staged.clone()]).unwrap();
    for _ in 0..2 {
        assert_fails!(options.clone().commit(vec![staged.clone()]), AlreadyExists, "version 2");
        table.compact().unwrap();
        table.cleanup(Duration::ZERO).unwrap();
    }
    assert_eq!(column(&table, "key"), [0, 1]);
}

#[test]
fn stale_foreign_or_damaged_staged_rows_are_refused() {
    let (disk, mut table) = new_table(1);
    let options = Table::at(disk).mode(WriteMode::Append);
    let staged = options.stage(rows([1], 0)).unwrap();
    let elsewhere = Table::at(new_table(1).0).mode(WriteMode::Append);
    assert_fails!(elsewhere.commit(vec![staged.clone()]), Conflict, "another table");
    assert_fails!(StagedRows::from_bytes(&staged.to_bytes()[1..]), Corrupt, "checksum");
    table.cleanup(Duration::ZERO).unwrap();
    assert_fails!(options.clone().commit(vec![staged.clone()]), Conflict, "is gone");
    table.restore(2).unwrap();
    assert_fails!(options.commit(vec![staged]), Conflict, "overwritten or restored");
}

#[test]
fn staged_columns_are_used_and_only_newer_rows_are_computed_again() {
    let (disk, mut table) = new_table(10);
    table.append(rows(10..20, 0)).unwrap();
    let stage = |ids| {
        let staged =
            Table::open(disk.clone()).unwrap().stage_columns(derived("by", "key", |key| key + 100), ids);
        StagedColumns::from_bytes(&staged.unwrap().to_bytes()).unwrap()
    };
    assert_eq!(table.id_ranges(), [0..10, 10..20]);
    let staged = vec![stage(14..20), stage(0..10), stage(10..14), stage(10..14), stage(50..60)];
    table.append(rows([20], 0)).unwrap();
    table.delete(col("key").is_in([0, 14])).unwrap();
    table.add_columns(derived("by", "key", |_| -1).staged(staged.clone())).unwrap();
    assert!(column(&table, "by").into_iter().eq((101..120).filter(|&by| by != 114).chain([-1])));

    table.add_columns(NewColumns::constants([("key", 0_i64)]).replace(true)).unwrap();
    assert_fails!(
        table.add_columns(derived("by", "key", |_| -1).replace(true).staged(staged)),
        Conflict,
        "other columns"
    );
}
