//! Branches as tables of their own: names, history, changes, and what upkeep knows of them.

use std::sync::Arc;
use std::time::Duration;

use pilum::{Catalog, Index, Storage, Table, WriteMode, col};

use crate::common::ints_of;
use crate::disk::Disk;
use crate::{assert_fails, column, contents, derived, images, new_table, rows, with_images};

fn open(disk: &Arc<Disk>, branch: &str) -> Table {
    Table::at(disk.clone()).branch(branch).open().unwrap()
}

#[test]
fn a_branch_is_a_table_of_its_own_and_copies_nothing() {
    let (disk, mut main) = new_table(5000);
    main.tag("first", 1).unwrap();
    main.append(rows([5000], 1)).unwrap();
    let bytes = disk.bytes();
    let mut trial = main.checkout("first").unwrap().branch("trial").unwrap();
    assert!(disk.bytes() < bytes + 2000);
    assert_eq!((trial.branch_name(), trial.version(), trial.len()), ("trial", 1, 5000));
    assert!(trial.tags().unwrap().is_empty() && !trial.is_pinned());

    disk.take_log();
    trial.delete(col("key").ge(3)).unwrap();
    trial.create_index("key", Index::BTree).unwrap();
    trial.tag("first", 2).unwrap();
    trial.transaction(|trial| trial.append(rows([7], 7))).unwrap();
    let log = disk.take_log();
    assert!(
        log.iter().all(|(_, path)| path.starts_with("files") || path.matches('/').count() > 1),
        "{log:?}"
    );
    Table::at(disk.clone()).branch("trial").mode(WriteMode::Append).write(rows([8], 8)).unwrap();
    assert_eq!(contents(&open(&disk, "trial")), [(0, 0), (1, 0), (2, 0), (7, 7), (8, 8)]);
    assert_eq!(trial.checkout("first").unwrap().len(), 3);

    let main = open(&disk, "main");
    assert_eq!((main.version(), main.len(), main.tags().unwrap()["first"]), (3, 5001, 1));
    let listed = &trial.branches().unwrap()["trial"];
    assert_eq!((&*listed.parent, listed.first_version, listed.version, listed.rows), ("main", 1, 6, 5));
    assert_fails!(main.branch("late").unwrap().checkout(1), NotFound, "before the branch");
    let staged = Table::at(disk.clone()).mode(WriteMode::Append).stage(rows([9], 9)).unwrap();
    assert_fails!(
        Table::at(disk).branch("trial").mode(WriteMode::Append).commit(vec![staged]),
        Conflict,
        "or branch"
    );
}

#[test]
fn any_text_names_a_branch_and_no_path() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = Catalog::at(folder.path()).unwrap();
    let main = Table::create(folder.path().join("table"), rows(0..2, 0)).unwrap();
    let names = ["../../escape", "a/b", "A/B", ".", "nul\0", "Main", "\u{1f9ea} trial"];
    for (key, name) in (10..).zip(names) {
        main.branch(name).unwrap().append(rows([key], 0)).unwrap();
    }
    for (key, name) in (10..).zip(names) {
        assert_eq!(column(&main.open_branch(name).unwrap(), "key"), [0, 1, key]);
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_fails!(main.branch(""), InvalidInput, "1 to 255 bytes");
    assert_fails!(main.branch("main"), AlreadyExists, "already");
    assert_fails!(main.branch("a/b"), AlreadyExists, "already");
    assert_fails!(main.open_branch("a"), NotFound, "no branch");
    assert_fails!(main.drop_branch("main"), InvalidInput, "cannot be dropped");

    std::fs::write(folder.path().join("table/notes.txt"), "mine").unwrap();
    catalog.drop_table("table").unwrap();
    let again = Table::create(folder.path().join("table"), rows(0..2, 0)).unwrap();
    assert!(again.branches().unwrap().is_empty() && folder.path().join("table/notes.txt").exists());
    assert_fails!(main.branch("stale"), Conflict, "made again");
}

#[test]
fn a_dropped_branch_stops_its_writers_and_leaves_its_children() {
    let (disk, mut main) = new_table(2);
    let mut old = main.branch("trial").unwrap();
    old.append(rows([2], 1)).unwrap();
    let mut child = old.branch("child").unwrap();
    main.drop_branch("trial").unwrap();
    assert_fails!(old.append(rows([3], 1)), NotFound, "was dropped");
    assert_fails!(old.branch("orphan"), NotFound, "was dropped");
    assert_fails!(main.drop_branch("trial"), NotFound, "no branch");
    assert_eq!(main.branch("trial").unwrap().len(), 2);
    assert_fails!(old.refresh(), NotFound, "was dropped");

    main.cleanup(Duration::ZERO).unwrap();
    child.append(rows([4], 1)).unwrap();
    main.merge("child").run().unwrap();
    assert_eq!(column(&main, "key"), [0, 1, 2, 4]);
    main.overwrite(rows([9], 9)).unwrap();
    ["child", "trial"].into_iter().for_each(|name| main.drop_branch(name).unwrap());
    main.cleanup(Duration::ZERO).unwrap();
    assert_eq!(disk.files_in("files").keys().filter(|path| path.ends_with(".pilum")).count(), 1);
}

#[test]
fn a_cleanup_expires_only_its_own_branch_and_deletes_what_none_needs() {
    let (disk, mut main) = new_table(100);
    let mut trial = main.branch("trial").unwrap();
    trial.overwrite(rows(0..3, 1)).unwrap();
    trial.overwrite(rows(0..4, 2)).unwrap();
    main.overwrite(rows(0..5, 3)).unwrap();
    assert_eq!(main.cleanup(Duration::ZERO).unwrap().files, 0);
    assert_eq!(contents(&trial.checkout(1).unwrap()).len(), 100);

    let files = disk.files();
    let planned = trial.cleanup_dry_run(Duration::ZERO).unwrap();
    assert_eq!(disk.files(), files);
    // The first rows stay for a merge to start from.
    assert_eq!((planned.versions, planned.files), (2, 1));
    assert_eq!(trial.cleanup(Duration::ZERO).unwrap(), planned);
    assert_eq!(trial.version(), open(&disk, "trial").version());
    main.verify_history().unwrap();
    assert_eq!(trial.cleanup(Duration::from_secs(3600)).unwrap(), pilum::Cleaned::default());
}

#[test]
fn a_purge_names_the_branches_that_hold_its_rows_until_they_let_go() {
    let disk = Disk::new();
    let mut main = Table::create(disk.clone(), with_images(&[(0, 0), (1, 0), (2, 0)], 64)).unwrap();
    let secret = arrow_array::cast::as_generic_binary_array::<i32>(&images([1], 64)).value(0).to_vec();
    let is_stored = || disk.files().values().any(|bytes| bytes.windows(64).any(|bytes| bytes == secret));
    let mut trial = main.branch("trial").unwrap();
    main.branch("idle").unwrap();
    trial.append(with_images(&[(3, 0)], 64)).unwrap();
    assert!(main.branches_holding_removed().unwrap().is_empty());
    let erase = |table: &mut Table| {
        table.delete(col("key").eq(1)).unwrap();
        table.purge().unwrap();
        table.cleanup(Duration::ZERO).unwrap();
    };
    erase(&mut main);
    main.branch("later").unwrap();
    assert_eq!(main.branches_holding_removed().unwrap(), ["idle", "trial"]);
    main.drop_branch("idle").unwrap();
    main.drop_branch("later").unwrap();
    erase(&mut trial);
    assert!(is_stored() && main.branches_holding_removed().unwrap() == ["trial"]);
    trial.merge("main").run().unwrap();
    trial.cleanup(Duration::ZERO).unwrap();
    assert!(!is_stored() && main.branches_holding_removed().unwrap().is_empty());
}

#[test]
fn changes_compare_any_two_branches_and_pair_updates_by_key() {
    let (_, mut main) = new_table(6);
    let mut trial = main.branch("trial").unwrap();
    // Both sides give the same ids to different rows.
    main.append(rows([10], 1)).unwrap();
    trial.upsert(rows([4, 11, 2], 2), ["key"]).run().unwrap();
    trial.delete(col("key").eq(0)).unwrap();
    let changes = trial.changes("main").unwrap();
    assert_eq!(column(&changes.added, "key"), [4, 11, 2]);
    assert_eq!(column(&changes.removed, "key"), [0, 2, 4, 10]);
    let paired = changes.paired(changes.default_key().unwrap()).unwrap();
    assert_eq!((column(&paired.inserted, "key"), column(&paired.deleted, "key")), (vec![11], vec![0, 10]));
    let [before, after] = [paired.before, paired.after].map(|rows| rows.run().unwrap());
    assert_eq!((ints_of(&before, "key"), ints_of(&after, "key")), (vec![4, 2], vec![4, 2]));
    assert_eq!((ints_of(&before, "value"), ints_of(&after, "value")), (vec![0, 0], vec![2, 2]));
    assert_fails!(changes.paired(["value"]), InvalidInput, "several have value = ");

    main.merge("trial").run().unwrap();
    let changes = main.changes_from(&trial).unwrap();
    assert_eq!((column(&changes.added, "key"), changes.removed.len()), (vec![10], 0));
    trial.add_columns(derived("twice", "key", |key| key * 2)).unwrap();
    assert_eq!(trial.changes_from(&main).unwrap().added.len(), trial.len());
    assert_fails!(main.changes("nothing"), NotFound, "no tag");
    assert_fails!(main.changes_from(&new_table(1).1), InvalidInput, "one table");
}

#[test]
fn verify_finds_damage_on_any_branch_and_repair_mends_it() {
    let (start, mut main) = new_table(50);
    let mut trial = main.branch("trial").unwrap();
    trial.append(rows([50], 1)).unwrap();
    main.delete(col("key").eq(0)).unwrap();
    let newest_list = start.files_in("branches").pop_first().unwrap().0;
    let mut files = start.files();
    files.retain(|path, _| !path.ends_with(".list") || *path == newest_list);
    for (path, bytes) in files {
        let disk = start.copy();
        let main = open(&disk, "main");
        let mut flipped = bytes.to_vec();
        // In the footer, where a repair can put it back.
        flipped[bytes.len() - if path.starts_with("files") { 50 } else { 20 }] ^= 1;
        disk.replace(&path, &flipped).unwrap();
        assert_fails!(main.verify_history(), Corrupt, &path);
        Table::at(disk.clone()).repair().unwrap().verify_history().unwrap();
        assert_eq!(contents(&open(&disk, "trial")), contents(&trial), "{path}");
    }

    start.replace(&newest_list, b"torn").unwrap();
    assert_fails!(main.cleanup(Duration::ZERO), Corrupt, &newest_list);
    Table::at(start.clone()).repair().unwrap().cleanup(Duration::ZERO).unwrap();
    assert_eq!(contents(&open(&start, "trial")), contents(&trial));

    let newest_root =
        start.files().into_keys().find(|path| path.starts_with("branches") && path.ends_with(".root"));
    start.replace(&newest_root.unwrap(), b"torn").unwrap();
    assert_fails!(main.cleanup(Duration::ZERO), Corrupt, "branch \"trial\"");
    main.drop_branch("trial").unwrap();
    main.cleanup(Duration::ZERO).unwrap();
}

#[test]
fn threads_make_branches_and_merge_them_beside_cleanups() {
    let folder = tempfile::tempdir().unwrap();
    let main = Table::create(folder.path(), rows([0], 0)).unwrap();
    let retried = |work: &mut dyn FnMut() -> pilum::Result<()>| {
        while let Err(error) = work() {
            assert!(matches!(error, pilum::Error::Conflict(_)), "{error:?}");
        }
    };
    std::thread::scope(|scope| {
        let workers = [1, 2, 3].map(|worker| {
            let mut main = main.clone();
            scope.spawn(move || {
                for key in worker * 10..worker * 10 + 3 {
                    let mut own = main.branch(&key.to_string()).unwrap();
                    retried(&mut || own.append(rows([key], 0)).map(drop));
                    retried(&mut || main.merge(key.to_string()).run().map(drop));
                    main.drop_branch(&key.to_string()).unwrap();
                }
            })
        });
        while !workers.iter().all(|worker| worker.is_finished()) {
            main.clone().cleanup(Duration::ZERO).unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    let main = Table::open(folder.path()).unwrap();
    main.verify_history().unwrap();
    let mut keys = column(&main, "key");
    keys.sort_unstable();
    assert_eq!(keys, [0, 10, 11, 12, 20, 21, 22, 30, 31, 32]);
}
