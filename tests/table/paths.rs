//! Locations: odd names, URLs, and a table that takes another's place.

use std::time::Duration;

use pilum::{Index, Table, col};

use crate::{assert_fails, column, rows};

#[test]
fn names_are_taken_literally_and_urls_are_decoded() {
    let dir = tempfile::tempdir().unwrap();
    let names = ["100%", "a b", "a%20b", "café", "my data", "x#1"];
    for (key, name) in (0..).zip(names) {
        let mut table = Table::create(dir.path().join(name), rows([-1], 0)).unwrap();
        table.overwrite(rows([key], 0)).unwrap();
        assert_eq!(table.cleanup(Duration::ZERO).unwrap().files, 1);
    }
    let mut found: Vec<_> =
        std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    found.sort();
    assert_eq!(found, names);
    for (key, name) in (0..).zip(names) {
        assert_eq!(column(&Table::open(dir.path().join(name)).unwrap(), "key"), [key]);
    }
    assert_eq!(column(&Table::open(format!("file://{}/a%20b", dir.path().display())).unwrap(), "key"), [1]);
    assert_fails!(Table::open(dir.path().join("missing")), NotFound, "missing: no table");
    assert!(!dir.path().join("missing").exists());
}

#[test]
fn a_table_made_in_anothers_place_shares_nothing_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("table");
    let make = |keys| {
        let mut table = Table::create(&path, rows(keys, 0)).unwrap();
        table.create_index("key", Index::BTree).unwrap();
        table
    };
    let mut old = make(0..100);
    assert_eq!(old.count(col("key").eq(5)).unwrap(), 1);
    let mut begun = old.begin().unwrap();
    begun.delete(col("key").eq(6)).unwrap();
    std::fs::remove_dir_all(&path).unwrap();
    assert_fails!(old.append(rows([1], 0)), NotFound, "no table");

    let mut new = make(200..300);
    assert_eq!(new.version(), old.version());
    assert_fails!(old.delete(col("key").eq(5)), Conflict, "made again");
    assert_fails!(begun.commit(), Conflict, "made again");
    assert_eq!((new.delete(col("key").eq(5)).unwrap(), new.delete(col("key").eq(205)).unwrap()), (0, 1));
    old.refresh().unwrap();
    assert_eq!(column(&old, "key"), column(&new, "key"));
}
