//! Compaction, purging and cleanup.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, BinaryArray};
use pilum::{Cleaned, Context, Error, Index, Storage, Table, col};

use crate::common::{batch, ints, stream};
use crate::disk::Disk;
use crate::{assert_fails, column, new_table, rows};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// Values that no encoding can shorten or disguise.
fn noise(seed: u64, count: usize, len: usize) -> (Vec<Vec<u8>>, ArrayRef) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values: Vec<_> =
        (0..count).map(|_| (0..len / 8).flat_map(|_| rng.u64(..).to_le_bytes()).collect()).collect();
    let array = Arc::new(BinaryArray::from_iter_values(&values));
    (values, array)
}

#[test]
fn compaction_leaves_a_large_file_alone_for_a_few_new_rows() {
    let disk = Disk::new();
    let mut table =
        Table::create(disk.clone(), stream(&batch([("bytes", noise(1, 20, 1 << 20).1)]))).unwrap();
    for seed in 0..2 {
        table.append(stream(&batch([("bytes", noise(seed, 5, 1000).1)]))).unwrap();
    }
    let compacted = table.compact().unwrap();
    assert_eq!(
        (compacted.fragments_removed, compacted.fragments_added, compacted.rows_rewritten),
        (2, 1, 10)
    );
    let version = table.version();
    table.compact().unwrap();
    assert_eq!((table.version(), table.id_ranges()), (version, vec![0..20, 20..30]));
}

#[test]
fn a_purge_and_a_cleanup_erase_deleted_rows_and_dropped_columns() {
    let ((secrets, secret), (notes, note)) = (noise(1, 50, 400), noise(2, 50, 400));
    let disk = Disk::new();
    let mut table = Table::create(
        disk.clone(),
        stream(&batch([("key", ints(0..50)), ("secret", secret), ("note", note)])),
    )
    .unwrap();
    table.create_index("secret", Index::BTree).unwrap();
    let copies = |value: &[u8]| {
        disk.files()
            .values()
            .filter(|bytes| bytes.windows(32).any(|window| window == &value[200..232]))
            .count()
    };
    table.delete(col("key").eq(7)).unwrap();
    assert_eq!(table.compact().unwrap().rows_rewritten, 0);
    assert_eq!((copies(&secrets[7]), copies(&notes[9])), (2, 1));

    table.purge().unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_eq!((copies(&secrets[7]), copies(&secrets[8])), (0, 2));
    table.drop_columns(["note"]).unwrap();
    table.purge().unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_eq!((copies(&notes[9]), table.len()), (0, 49));
}

#[test]
fn cleanup_keeps_tagged_versions_and_leaves_no_file_of_the_others() {
    let (disk, mut table) = new_table(3);
    table.tag("first", 1).unwrap();
    let mut needed = disk.files_in("files");
    table.overwrite(rows([10], 0)).unwrap();
    table.overwrite(rows([11], 0)).unwrap();
    let between = disk.files_in("files");
    table.overwrite(rows([12], 0)).unwrap();
    disk.replace("files/notes.txt", b"not pilum's").unwrap();
    needed.extend(disk.files_in("files").into_iter().filter(|(path, _)| !between.contains_key(path)));

    let files = disk.files();
    assert_eq!(table.cleanup(WEEK).unwrap(), Cleaned::default());
    let planned = table.cleanup_dry_run(Duration::ZERO).unwrap();
    assert_eq!((planned.versions, planned.files, disk.files()), (3, 2, files));
    assert_eq!(table.cleanup(Duration::ZERO).unwrap(), planned);
    assert_eq!(disk.files_in("files"), needed);
    assert_eq!(
        (column(&table.checkout("first").unwrap(), "key"), column(&table, "key")),
        (vec![0, 1, 2], vec![12])
    );
    assert_fails!(table.checkout(3), NotFound, "expired");
    assert_fails!(table.restore(3), NotFound, "expired");
    assert_fails!(table.tag("late", 4), NotFound, "expired");

    table.untag("first").unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_fails!(table.checkout(1), NotFound, "expired");
    assert_eq!(disk.files_in("files").len(), 2);
}

#[test]
fn a_versions_age_counts_from_when_it_was_superseded() {
    let (_, mut table) = new_table(1);
    table.overwrite(rows([1], 0)).unwrap();
    std::thread::sleep(Duration::from_millis(1200));
    table.overwrite(rows([2], 0)).unwrap();
    table.cleanup(Duration::from_millis(1100)).unwrap();
    assert_eq!(table.versions().unwrap().iter().map(|info| info.version).collect::<Vec<_>>(), [2, 3, 4]);
    assert_eq!(column(&table.checkout(2).unwrap(), "key"), [1]);
}

#[test]
fn a_scan_of_a_cleaned_version_finishes_or_fails_but_never_ends_early() {
    for older_than in [WEEK, Duration::ZERO] {
        let dir = tempfile::tempdir().unwrap();
        let mut table = Table::create(dir.path(), rows(0..10, 0)).unwrap();
        (1..7).for_each(|part| _ = table.append(rows(part * 10..part * 10 + 10, 0)).unwrap());
        let one_thread = Context::builder().threads(1).build().unwrap();
        let mut scan = Table::at(dir.path()).context(one_thread).open().unwrap().scan().run().unwrap();
        let first = scan.next().unwrap().unwrap().num_rows();
        table.overwrite(rows([0], 1)).unwrap();
        table.cleanup(older_than).unwrap();
        match scan.map(|batch| Ok(batch?.num_rows())).sum::<pilum::Result<usize>>() {
            Ok(rest) => assert_eq!(first + rest, 70),
            Err(Error::NotFound(message)) if older_than.is_zero() => {
                assert!(message.contains("cleaned up"), "{message}")
            }
            Err(error) => panic!("{error:?}"),
        }
    }
}
