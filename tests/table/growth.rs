//! What commits and opens cost, in bytes and requests, as a table's history grows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::RecordBatch;
use pilum::{Access, LocalStorage, Result, Storage, Table, WriteMode, col};

use crate::common::{ints, ints_of, stream};
use crate::disk::Disk;
use crate::races::race;
use crate::{column, everything, new_table, rows};

/// The names of the requests that `work` makes.
fn requests<T>(disk: &Disk, work: impl FnOnce() -> T) -> Vec<&'static str> {
    disk.take_log();
    work();
    disk.take_log().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn five_thousand_appends_grow_the_table_in_line_with_their_number() {
    let storage = Arc::new(pilum::MemoryStorage::new());
    let size = || {
        let entries =
            ["files", "versions"].map(|dir| pilum::Storage::list(&*storage, dir, usize::MAX).unwrap());
        entries.iter().flatten().map(|entry| entry.len).sum::<u64>()
    };
    let mut table = Table::create(storage.clone(), rows([0], 0)).unwrap();
    let mut sizes = Vec::new();
    for key in 1..=5000 {
        table.append(rows([key], 0)).unwrap();
        assert!(table.id_ranges().len() < 40);
        sizes.extend((key % 1000 == 0).then(size));
    }
    assert!(sizes[4] - sizes[3] < sizes[0] * 3 / 2, "{sizes:?}");
    assert!(column(&Table::open(storage).unwrap(), "key").into_iter().eq(0..=5000));
}

#[test]
fn a_commit_to_a_table_of_many_fragments_writes_little() {
    let disk = Disk::new();
    let options = Table::at(disk.clone()).mode(WriteMode::Append);
    let staged = (0..600).map(|part| options.stage(rows([part * 2, part * 2 + 1], 0)).unwrap()).collect();
    let mut table = options.commit(staged).unwrap();
    let (start, mut expected) = (disk.bytes(), (0..1200).collect::<Vec<_>>());
    let whole_manifest = start
        - disk
            .files()
            .iter()
            .filter(|(path, _)| path.ends_with(".pilum"))
            .map(|(_, bytes)| bytes.len())
            .sum::<usize>();
    for key in (0..1200).filter(|key| key % 8 < 3) {
        table.delete(col("_rowid").eq(key)).unwrap();
        expected.retain(|&other| other != key);
    }
    let per_commit = (disk.bytes() - start) / 450;
    assert!(per_commit < whole_manifest / 4, "{per_commit} bytes a commit, of {whole_manifest}");
    assert_eq!(column(&Table::open(disk.clone()).unwrap(), "key"), expected);
    table.cleanup(std::time::Duration::ZERO).unwrap();
    assert_eq!(column(&Table::open(disk).unwrap(), "key"), expected);
}

#[test]
fn a_small_delete_writes_little_however_many_went_before() {
    let (disk, mut table) = new_table(400_000);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut is_live: Vec<_> = (0..400_000).map(|_| rng.u8(..10) > 0).collect();
    table.delete(col("key").is_in((0..400_000).filter(|&key| !is_live[key as usize]))).unwrap();
    let (start, first) = (disk.bytes(), table.clone());
    for _ in 0..300 {
        let keys = [(); 3].map(|()| rng.i64(0..400_000));
        keys.iter().for_each(|&key| is_live[key as usize] = false);
        table.delete(col("key").is_in(keys)).unwrap();
    }
    // The first delete's own rows take 50 KB.
    assert!((disk.bytes() - start) / 300 < 3000, "{} bytes", disk.bytes() - start);
    assert_eq!(table.changes(first.version()).unwrap().removed.len(), first.len() - table.len());
    table.cleanup(std::time::Duration::ZERO).unwrap();
    let table = Table::open(disk).unwrap();
    assert!(column(&table, "key").into_iter().eq((0..400_000).filter(|&key| is_live[key as usize])));
    table.verify().unwrap();
}

#[test]
fn a_transaction_merges_and_indexes_its_own_rows_as_it_goes() {
    for is_raced in [false, true] {
        let disk = Disk::new();
        let table = Table::at(disk.clone()).unique("key").write(rows([-1], 0)).unwrap();
        let mut changes = table.begin().unwrap();
        for start in (0..12_000).step_by(40) {
            changes.append(rows(start..start + 40, 0)).unwrap();
            assert!(changes.indexes().unwrap()[0].unindexed_rows <= 2048);
        }
        changes.optimize_indexes().unwrap();
        if is_raced {
            race(&disk, |rival| rival.append(rows([-2, -3], 0)));
        }
        let table = changes.commit().unwrap();
        assert!(table.id_ranges().len() < 24, "{:?}", table.id_ranges());
        assert_eq!(table.len(), if is_raced { 12_003 } else { 12_001 });
        for key in [0, 5000, 11_999] {
            let found = table.scan().filter(col("key").eq(key).using(Access::Index)).to_batch().unwrap();
            assert_eq!(ints_of(&found, "key"), [key]);
        }
    }
}

#[test]
fn a_large_write_indexes_its_own_rows() {
    let disk = Disk::new();
    let mut table = Table::at(disk.clone()).unique("key").write(rows(0..50_000, 0)).unwrap();
    let state = |table: &Table| (table.version(), table.indexes().unwrap()[0].unindexed_rows);
    assert_eq!(state(&table), (1, 0));
    table.upsert(rows(40_000..200_000, 1), ["key"]).run().unwrap();
    assert_eq!(state(&table), (2, 0));

    // After a lost race its rows have other ids, and the next version indexes them.
    race(&disk, |rival| rival.append(rows([-1], 0)));
    table.append(rows(200_000..300_000, 2)).unwrap();
    assert_eq!(state(&table), (5, 0));
    let found =
        table.scan().filter(col("key").is_in([7, -1, 250_000]).using(Access::Index)).to_batch().unwrap();
    assert_eq!(ints_of(&found, "key"), [7, -1, 250_000]);
}

#[test]
fn opening_a_remote_table_takes_one_listing_its_root_and_its_parts() {
    let (disk, mut table) = new_table(1);
    (1..40).for_each(|key| _ = table.append(rows([key], 0)).unwrap());
    disk.act_remote();
    assert_eq!(requests(&disk, || Table::open(disk.clone()).unwrap()), ["list", "read"]);

    let wide = RecordBatch::try_from_iter((0..1000).map(|at| (format!("column {at}"), ints([at])))).unwrap();
    table.overwrite(stream(&wide)).unwrap();
    assert_eq!(requests(&disk, || Table::open(disk.clone()).unwrap()), ["list", "read", "open"]);
    table.append(stream(&wide.slice(0, 1))).unwrap();
    assert_eq!(everything(&Table::open(disk).unwrap()).slice(1, 1), wide);
}

#[test]
fn a_commit_syncs_only_what_it_must() {
    let (disk, mut table) = new_table(10);
    let writes = |names: Vec<&'static str>| {
        names
            .into_iter()
            .filter(|name| !["open", "read", "exists", "list"].contains(name))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        writes(requests(&disk, || table.append(rows([10], 0)).unwrap())),
        ["create", "write", "finish", "sync_dir", "put"]
    );
    assert_eq!(writes(requests(&disk, || table.delete(col("key").eq(3)).unwrap())), ["put"]);
}

/// A local folder that counts its listings.
#[derive(Debug)]
struct Counting(LocalStorage, AtomicUsize);

macro_rules! pass_on {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $output { self.0.$name($($argument),*) })*
    };
}

impl Storage for Counting {
    pass_on! {
        fn location() -> String;
        fn local_folder() -> Option<&std::path::Path>;
        fn open(path: &str, len: Option<u64>) -> Result<Box<dyn pilum::ReadFile>>;
        fn read(path: &str) -> Result<bytes::Bytes>;
        fn exists(path: &str) -> Result<bool>;
        fn create(path: &str) -> Result<Box<dyn pilum::WriteFile>>;
        fn put_if_absent(path: &str, bytes: &[u8]) -> Result<()>;
        fn replace(path: &str, bytes: &[u8]) -> Result<()>;
        fn sync_dir(dir: &str) -> Result<()>;
        fn delete(path: &str) -> Result<()>;
    }

    fn list(&self, dir: &str, limit: usize) -> Result<Vec<pilum::Entry>> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.list(dir, limit)
    }
}

#[test]
fn commits_and_opens_on_a_local_disk_list_nothing() {
    // Unlike the temporary folder of some systems, this is sure to be on a disk of this machine.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let storage = Arc::new(Counting(LocalStorage::new(dir.path()).unwrap(), 0.into()));
    let mut table = Table::create(storage.clone(), rows([0], 0)).unwrap();
    for round in 0..2 {
        storage.1.store(0, Ordering::Relaxed);
        (0..20).for_each(|key| _ = table.append(rows([key], 0)).unwrap());
        assert_eq!(Table::open(storage.clone()).unwrap().version(), table.version());
        assert_eq!(storage.1.load(Ordering::Relaxed), 0, "round {round}");
        table.cleanup(std::time::Duration::ZERO).unwrap();
    }
    assert_eq!(storage.list("versions", usize::MAX).unwrap().len(), 2);
}
