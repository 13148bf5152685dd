//! The target for branches and backups.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use pilum::{MemoryStorage, MergeSide, NewColumns, Storage, Table, TableOptions, col};

use crate::{CONTEXT, MOST_ROWS, check, edits};

/// The paths and contents of the files of a table, and of those of its backup.
type Folders = [Vec<(String, Vec<u8>)>; 2];

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter([("id", ids.clone()), ("n", ids)]).unwrap()
}

fn at(storage: &Arc<MemoryStorage>) -> TableOptions {
    Table::at(storage.clone()).context(CONTEXT.clone())
}

/// Two branches that have merged before and diverged since, and a backup from in between.
fn diverged() -> pilum::Result<Folders> {
    let [table, backup] = [(); 2].map(|()| Arc::new(MemoryStorage::new()));
    let mut main = at(&table).unique("id").write(rows(0..20))?;
    let mut trial = main.branch("trial")?;
    main.append(rows(20..30))?;
    trial.append(rows(30..40))?;
    main.merge("trial").run()?;
    main.backup(at(&backup))?;
    main.update().set("n", 0).filter(col("id").is_in([1, 31])).run()?;
    trial.update().set("n", 1).filter(col("id").is_in([1, 32])).run()?;
    trial.add_columns(NewColumns::values([("twice", col("id") * 2)]))?;
    main.cleanup(Duration::ZERO)?;
    trial.cleanup(Duration::ZERO)?;

    // A branch's id is the first field of the first label, which follows the table's id and the list's number.
    let list = table.read(&format!("branches/{}", table.list("branches", 1)?[0].name))?;
    let id = u64::from_le_bytes(*list[48..].first_chunk().unwrap());
    let folders = [
        "".into(),
        "versions".into(),
        "files".into(),
        "branches".into(),
        format!("branches/{id:016x}/versions"),
    ];
    assert!(!table.list(&folders[4], 1)?.is_empty(), "the branch's folder was not found");
    Ok([table, backup].map(|storage| {
        let paths = folders.iter().flat_map(|folder| {
            let names = storage.list(folder, usize::MAX).unwrap().into_iter();
            names.map(move |entry| format!("{folder}/{}", entry.name).trim_start_matches('/').to_owned())
        });
        let mut files: Vec<_> =
            paths.map(|path| (path.clone(), storage.read(&path).unwrap().to_vec())).collect();
        // Names are random, so this order is what lets an input be run again.
        files.sort_by_key(|(_, bytes)| bytes.len());
        files
    }))
}

pub fn branches(input: &[u8]) {
    static FOLDERS: LazyLock<Folders> = LazyLock::new(|| diverged().unwrap());
    let [table, backup] = FOLDERS.each_ref().map(|files| {
        let storage = Arc::new(MemoryStorage::new());
        files.iter().for_each(|(path, bytes)| storage.replace(path, bytes).unwrap());
        storage
    });
    let is_history = |path: &str| [".root", ".list", ".manifest"].iter().any(|end| path.ends_with(end));
    let of_table = FOLDERS[0].iter().filter(|(path, _)| is_history(path)).map(|file| (&table, file));
    let is_note = |path: &str| path.starts_with(".pilum-backup") || path.ends_with(".list");
    let of_backup = FOLDERS[1].iter().filter(|(path, _)| is_note(path)).map(|file| (&backup, file));
    let files: Vec<_> = of_table.chain(of_backup).collect();
    let ((storage, (path, bytes)), edits) = edits::choose(&files, input);
    storage.replace(path, &edits::apply(bytes, edits)).unwrap();

    let Ok(mut main) = at(&table).open() else { return };
    let _ = (main.backup(at(&backup)), main.branches());
    // Edited metadata may claim any number of rows, and the rest lists their ids.
    if main.len() > MOST_ROWS || main.open_branch("trial").is_ok_and(|trial| trial.len() > MOST_ROWS) {
        return;
    }
    let _ = main.changes("trial").map(|changes| changes.paired(["id"]));
    let _ = (main.branches_holding_removed(), main.cleanup_dry_run(Duration::ZERO));
    if main.merge("trial").prefer(MergeSide::Theirs).run().is_ok() {
        check(main.scan().limit(MOST_ROWS).to_batch());
    }
}
