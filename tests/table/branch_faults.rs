//! Making, merging, dropping, cleaning up and backing up branches: with each operation failing in turn, with the power
//! cut at each, and with each of the others running in the middle.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pilum::{Error, Result, Table, col};

use crate::disk::{Disk, Fault};
use crate::{assert_fails, contents, derived, new_table, rows};

type Change = fn(&Table) -> Result<()>;
type State = BTreeMap<String, Vec<(i64, i64)>>;

const FORK: Change = |main| main.checkout(2)?.branch("new").map(drop);
const MERGE: Change = |main| main.clone().merge("trial").on(["key"]).run().map(drop);
const DROP: Change = |main| main.drop_branch("trial");
const CLEAN_MAIN: Change = |main| main.clone().cleanup(Duration::ZERO).map(drop);
const CLEAN_TRIAL: Change = |main| main.open_branch("trial")?.cleanup(Duration::ZERO).map(drop);
const APPEND: Change = |main| main.open_branch("trial")?.append(rows([77], 7)).map(drop);

const CHANGES: [(&str, Change); 6] = [
    ("fork", FORK),
    ("merge", MERGE),
    ("drop", DROP),
    ("cleanup", CLEAN_MAIN),
    ("cleanup of a branch", CLEAN_TRIAL),
    ("append to a branch", APPEND),
];

/// A table and a branch that each have files which only their old versions need.
fn diverged() -> Arc<Disk> {
    let (disk, mut main) = new_table(4);
    main.append(rows([4], 1)).unwrap();
    main.delete(col("key").eq(4)).unwrap();
    let mut trial = main.branch("trial").unwrap();
    main.update().set("value", 1).filter(col("key").eq(1)).run().unwrap();
    trial.append(rows([5], 2)).unwrap();
    trial.delete(col("key").is_in([0, 5])).unwrap();
    trial.append(rows([6], 2)).unwrap();
    trial.add_columns(derived("twice", "key", |key| key * 2)).unwrap();
    disk
}

fn open(disk: &Arc<Disk>) -> Table {
    Table::open(disk.clone()).unwrap()
}

/// The rows of each branch, once all have been found whole and able to merge.
fn state(disk: &Arc<Disk>) -> State {
    let mut main = open(disk);
    main.verify_history().unwrap();
    let mut state = State::from([("main".into(), contents(&main))]);
    for name in main.branches().unwrap().into_keys() {
        main.merge(&name).on(["key"]).dry_run(true).run().unwrap();
        state.insert(name.clone(), contents(&main.open_branch(&name).unwrap()));
    }
    state
}

fn after(start: &Arc<Disk>, changes: &[Change]) -> State {
    let disk = start.copy();
    changes.iter().for_each(|change| _ = change(&open(&disk)));
    state(&disk)
}

#[test]
fn a_failed_operation_leaves_branches_whole_or_unchanged() {
    let start = diverged();
    let before = state(&start);
    for (name, change) in CHANGES {
        let after = after(&start, &[change]);
        for fault in [Fault::Once, Fault::AfterEffect, Fault::ForGood] {
            for number in 0.. {
                let disk = start.copy();
                let main = open(&disk);
                disk.fail(number, fault);
                let result = change(&main);
                let Some(struck) = disk.heal() else {
                    assert!(number > 3 && result.is_ok(), "{name}");
                    break;
                };
                let case = format!("{name}: {fault:?} at {struck} {number}: {result:?}");
                match result {
                    Ok(()) => assert_eq!(state(&disk.after_cut()), after, "{case}"),
                    Err(Error::CommitUnknown(_)) => {
                        assert!([&before, &after].contains(&&state(&disk)), "{case}")
                    }
                    Err(Error::Io(_)) if disk.files() == start.files() => {}
                    Err(Error::Io(_)) => {
                        assert_eq!(state(&disk), before, "{case}");
                        change(&main).unwrap();
                        assert_eq!(state(&disk), after, "the retry differs: {case}");
                    }
                    Err(_) => panic!("{case}"),
                }
            }
        }
    }
}

#[test]
fn a_power_cut_leaves_branches_whole_and_a_cleanup_gets_the_rest() {
    let start = diverged();
    let before = state(&start);
    for (name, change) in CHANGES {
        let disk = start.copy();
        let cuts = disk.cuts_during(|| change(&open(&disk)).unwrap());
        let after = state(&disk);
        assert_eq!(state(&disk.after_cut()), after, "{name} was acknowledged and lost");
        for (number, cut) in cuts.into_iter().enumerate() {
            let survived = state(&cut);
            assert!(survived == before || survived == after, "{name}, cut {number}");
            CLEAN_MAIN(&open(&cut)).unwrap();
            assert_eq!(state(&cut), survived, "{name}, cut {number}, after cleanup");
            let is_live_root =
                |(path, bytes): &(String, bytes::Bytes)| path.contains("/versions/") && bytes.len() > 78;
            let folders = cut.files().into_iter().filter(is_live_root).map(|(path, _)| path[..25].to_owned());
            assert_eq!(
                std::collections::BTreeSet::from_iter(folders).len() + 1,
                survived.len(),
                "{name}, cut {number}"
            );
        }
    }
}

/// Runs `rivals` before each operation of `change` in turn. Whatever reports success must stand.
fn interleave(start: &Arc<Disk>, change: Change, rivals: &'static [Change], case: &str) {
    let mut serial = BTreeMap::new();
    for number in 0.. {
        let disk = start.copy();
        let main = open(&disk);
        let succeeded = Arc::new(Mutex::new(Vec::new()));
        let rival = {
            let (main, succeeded) = (main.clone(), succeeded.clone());
            move || {
                succeeded.lock().unwrap().extend((0..rivals.len()).filter(|&at| is_done(rivals[at](&main))))
            }
        };
        let (result, was_interrupted) = disk.interrupted(number, rival, || change(&main));
        if !was_interrupted {
            assert!(number > 3, "{case}");
            break;
        }
        let outcome = (is_done(result), succeeded.lock().unwrap().clone());
        let orders: &Vec<_> = serial.entry(outcome.clone()).or_insert_with(|| {
            let rivals: Vec<_> = outcome.1.iter().map(|&at| rivals[at]).collect();
            let own = Vec::from_iter(outcome.0.then_some(change));
            vec![after(start, &[&own[..], &rivals].concat()), after(start, &[&rivals[..], &own].concat())]
        });
        let found = state(&disk);
        assert!(orders.contains(&found), "{case}, at {number}: {outcome:?} left {found:?}");
    }
}

/// A change may lose its files, its version or its branch to a rival.
fn is_done(result: Result<()>) -> bool {
    match result {
        Ok(()) => true,
        Err(Error::Conflict(_) | Error::NotFound(_) | Error::AlreadyExists(_)) => false,
        Err(Error::CommitUnknown(cause)) if cause.contains("was dropped") => false,
        Err(error) => panic!("{error:?}"),
    }
}

#[test]
fn no_interleaving_with_a_cleanup_loses_a_file() {
    let start = diverged();
    const RIVALS: [&[Change]; 5] = [
        &[FORK],
        &[MERGE, DROP],
        &[APPEND, MERGE],
        &[APPEND, MERGE, DROP, CLEAN_MAIN],
        &[APPEND, CLEAN_TRIAL],
    ];
    for (at, rivals) in RIVALS.into_iter().enumerate() {
        interleave(&start, CLEAN_MAIN, rivals, &format!("cleanup, beside rivals {at}"));
    }
    interleave(&start, CLEAN_TRIAL, &[FORK, MERGE, CLEAN_MAIN], "cleanup of a branch");
    interleave(&start, FORK, &[CLEAN_MAIN], "fork");
    interleave(&start, FORK, &[FORK], "two forks");
    interleave(
        &start,
        |main| main.open_branch("trial")?.branch("new").map(drop),
        &[DROP, CLEAN_MAIN],
        "fork of a branch",
    );
    interleave(&start, MERGE, &[DROP, CLEAN_MAIN], "merge");
    interleave(&start, MERGE, &[MERGE], "two merges");
    interleave(&start, APPEND, &[CLEAN_MAIN], "append");
    interleave(&start, DROP, &[APPEND], "drop");

    // A table's first branch, while a cleanup believes that it has none.
    let (alone, mut main) = new_table(4);
    main.append(rows([4], 1)).unwrap();
    main.overwrite(rows([5], 1)).unwrap();
    interleave(&alone, CLEAN_MAIN, &[FORK], "cleanup, beside the first fork");
    interleave(&alone, FORK, &[CLEAN_MAIN], "the first fork");
}

/// A table and a backup of it, which it has left behind by a merge, a new branch, a dropped one and a cleanup.
fn outdated() -> (Arc<Disk>, Arc<Disk>) {
    let disk = diverged();
    let main = open(&disk);
    main.branch("gone").unwrap().append(rows([8], 8)).unwrap();
    let backup = Disk::new();
    main.backup(backup.clone()).unwrap();
    assert_eq!(state(&backup.after_cut()), state(&disk));
    main.drop_branch("gone").unwrap();
    [FORK, APPEND, MERGE, CLEAN_MAIN].iter().for_each(|change| change(&main).unwrap());
    (disk, backup)
}

#[test]
fn a_backup_of_branches_resumes_from_any_cut() {
    let (disk, backup) = outdated();
    let main = open(&disk);
    let expected = state(&disk);
    for cut in backup.cuts_during(|| _ = main.backup(backup.clone()).unwrap()) {
        let mut copy = open(&cut);
        // No branch has merged what another has yet to do.
        let has_merged = contents(&copy).contains(&(77, 7));
        assert!(!has_merged || contents(&copy.open_branch("trial").unwrap()).contains(&(77, 7)));
        main.backup(cut.clone()).unwrap();
        copy.refresh().unwrap();
        assert_eq!(state(&cut.after_cut()), expected);
    }
    let paths = |disk: &Disk| Vec::from_iter(disk.files_in("files").into_keys());
    assert_eq!(paths(&backup), paths(&disk));
    assert_eq!(main.open_branch("trial").unwrap().backup(backup.clone()).unwrap().bytes, 0);

    let foreign: [(Change, _); 3] = [
        (APPEND, "of \"trial\""),
        (|main| main.branch("own").map(drop), "a branch \"own\""),
        (DROP, "a list"),
    ];
    for (change, words) in foreign {
        let backup = backup.copy();
        change(&open(&backup)).unwrap();
        assert_fails!(main.backup(backup), Conflict, words);
    }
}

#[test]
fn a_backup_that_another_overtakes_harms_neither() {
    let (start, earlier) = outdated();
    for number in 0.. {
        let (disk, backup) = (start.copy(), earlier.copy());
        backup.copy_atomically();
        let rival = {
            let (mut main, backup) = (open(&disk), backup.clone());
            move || {
                main.drop_branch("new").unwrap();
                main.append(rows([9], 9)).unwrap();
                main.backup(backup).unwrap();
                // The file of that row is now the backup's alone.
                main.delete(col("key").eq(9)).unwrap();
                main.cleanup(Duration::ZERO).unwrap();
            }
        };
        let (result, was_interrupted) =
            backup.interrupted(number, rival, || open(&disk).backup(backup.clone()));
        result.unwrap();
        if !was_interrupted {
            assert!(number > 10);
            break;
        }
        assert!(state(&backup).keys().eq(["main", "trial"]), "{number}");
        open(&disk).backup(backup.clone()).unwrap();
        assert_eq!(state(&backup), state(&disk), "{number}");
    }
}
