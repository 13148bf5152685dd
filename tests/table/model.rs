//! Seeded random histories of racing writers and damaged files, checked at every kept version against a plain list of rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use pilum::{Error, Filter, Index, Result, Storage, Table, WhenMatched, col};

use crate::common::ints_of;
use crate::disk::Disk;
use crate::{contents, derived, images, pairs, with_images};

const KEYS: i64 = 120;
/// In a wide history, about half the updates and upserts are then made in place.
const IMAGE_BYTES: usize = 200_000;

type Rows = Vec<(i64, i64)>;

#[derive(Debug, Clone)]
enum Action {
    Append(Rows),
    Overwrite(Rows),
    Delete(Range<i64>),
    Update(Range<i64>, i64),
    Upsert {
        rows: Rows,
        when_matched: WhenMatched,
        delete_missing: Option<Range<i64>>,
    },
    Transaction(Vec<Action>),
    /// Reads the rows of some keys, and appends their sum under another. Only for a transaction.
    Total(Range<i64>, i64),
    Increment,
    Sort,
    Compact {
        purge: bool,
    },
    Index,
    Restore(u64),
    Tag(u64),
    Untag(u64),
    Cleanup,
}

fn within(keys: &Range<i64>) -> Filter {
    col("key").ge(keys.start).and(col("key").lt(keys.end))
}

impl Action {
    fn on_rows(rng: &mut Rng) -> Self {
        let (start, value) = (rng.i64(0..KEYS), rng.i64(0..1000));
        let keys = start..start + rng.i64(0..12);
        let distinct: BTreeSet<_> = (0..rng.usize(0..20)).map(|_| rng.i64(0..KEYS)).collect();
        let mut rows: Rows = distinct.into_iter().map(|key| (key, rng.i64(0..1000))).collect();
        rng.shuffle(&mut rows);
        match rng.u8(..9) {
            0..3 => Self::Append(rows),
            3..5 => Self::Delete(keys),
            5 => Self::Update(keys, value),
            _ => {
                let when_matched = if rng.u8(..4) == 0 { WhenMatched::Ignore } else { WhenMatched::Update };
                Self::Upsert { rows, when_matched, delete_missing: rng.bool().then_some(keys) }
            }
        }
    }

    fn in_transaction(rng: &mut Rng) -> Self {
        let start = rng.i64(0..KEYS);
        match rng.u8(..12) {
            0 => Self::Increment,
            1..6 => Self::Total(start..start + rng.i64(0..30), rng.i64(0..KEYS)),
            _ => Self::on_rows(rng),
        }
    }

    fn any(rng: &mut Rng, model: &Model) -> Self {
        let version = *rng.choice(model.versions.keys()).unwrap();
        match rng.u8(..40) {
            0 => Self::Overwrite((0..rng.i64(0..KEYS)).map(|key| (key, 0)).collect()),
            1..5 | 17..20 => Self::Transaction((0..3).map(|_| Self::in_transaction(rng)).collect()),
            5..7 => Self::Increment,
            7 => Self::Sort,
            8..11 => Self::Compact { purge: rng.bool() },
            11 => Self::Index,
            12 => Self::Restore(version),
            13 => Self::Tag(version),
            14 => rng.choice(&model.tagged).map_or(Self::Cleanup, |&version| Self::Untag(version)),
            15..17 => Self::Cleanup,
            _ => Self::on_rows(rng),
        }
    }

    fn run(&self, table: &mut Table) -> Result<()> {
        let is_wide = table.input_schema().fields().len() > 2;
        match self {
            Self::Append(rows) if is_wide => table.append(with_images(rows, IMAGE_BYTES)).map(drop),
            Self::Overwrite(rows) if is_wide => table.overwrite(with_images(rows, IMAGE_BYTES)).map(drop),
            Self::Append(rows) => table.append(pairs(rows)).map(drop),
            Self::Overwrite(rows) => table.overwrite(pairs(rows)).map(drop),
            Self::Delete(keys) => table.delete(within(keys)).map(drop),
            Self::Update(keys, value) => {
                table.update().set("value", *value).filter(within(keys)).run().map(drop)
            }
            Self::Upsert { rows, when_matched, delete_missing } => {
                let missing = delete_missing.as_ref().map_or(false.into(), within);
                table
                    .upsert(pairs(rows), ["key"])
                    .when_matched(*when_matched)
                    .delete_missing(missing)
                    .run()
                    .map(drop)
            }
            Self::Transaction(actions) => {
                table.transaction(|table| actions.iter().try_for_each(|action| action.run(table)))
            }
            Self::Total(keys, key) => {
                let values =
                    ints_of(&table.scan().columns(["value"]).filter(within(keys)).to_batch()?, "value");
                table.append(pairs(&[(*key, values.iter().sum::<i64>() % 1000)])).map(drop)
            }
            Self::Increment => table.add_columns(derived("value", "value", |value| value + 1).replace(true)),
            Self::Sort => table.sort(["key"]),
            Self::Compact { purge: true } => table.purge().map(drop),
            Self::Compact { purge: false } => table.compact().map(drop),
            Self::Index => table.create_index("key", Index::BTree),
            Self::Restore(version) => table.restore(*version),
            Self::Tag(version) => table.tag(&version.to_string(), *version),
            Self::Untag(version) => table.untag(&version.to_string()),
            Self::Cleanup => table.cleanup(Duration::ZERO).map(drop),
        }
    }

    /// Whether the documented rules let this action fail when `rival` commits first.
    fn may_lose_to(&self, rival: &Self) -> bool {
        use Action::{Append, Cleanup, Increment, Index, Overwrite, Restore, Transaction, Untag};
        let replaces_a_column = match rival {
            Transaction(actions) => actions.iter().any(|action| matches!(action, Increment)),
            other => matches!(other, Increment),
        };
        matches!(
            (self, rival),
            (_, Overwrite(_) | Restore(_) | Cleanup) | (Transaction(_), _) | (Untag(_), Untag(_))
        ) || replaces_a_column && matches!(self, Append(_) | Index)
    }
}

#[derive(Default)]
struct Model {
    /// The rows of every kept version.
    versions: BTreeMap<u64, Rows>,
    tagged: BTreeSet<u64>,
    /// Whether rows have images. Updated ones may then stay or move, so rows are compared in sorted order.
    is_wide: bool,
}

impl Model {
    fn latest(&self) -> (u64, Rows) {
        self.versions.last_key_value().map(|(&version, rows)| (version, rows.clone())).unwrap()
    }

    fn as_compared(&self, rows: Rows) -> Rows {
        if self.is_wide { sorted(rows) } else { rows }
    }

    /// Takes in an action that has moved a handle to `version`.
    fn record(&mut self, action: &Action, version: u64) {
        let (before, mut rows) = self.latest();
        self.apply(action, &mut rows);
        let rows = self.as_compared(rows);
        assert!(version > before || rows == self.latest().1, "{action:?} made no version");
        self.versions.extend((before + 1..=version).map(|version| (version, rows.clone())));
    }

    fn apply(&mut self, action: &Action, rows: &mut Rows) {
        match action {
            Action::Append(new) => rows.extend(new),
            Action::Overwrite(new) => rows.clone_from(new),
            Action::Delete(keys) => rows.retain(|row| !keys.contains(&row.0)),
            Action::Update(keys, value) => {
                let updated: Rows =
                    rows.extract_if(.., |row| keys.contains(&row.0)).map(|row| (row.0, *value)).collect();
                rows.extend(updated);
            }
            Action::Upsert { rows: new, when_matched, delete_missing } => {
                let is_given = |key: i64| new.iter().any(|row| row.0 == key);
                rows.retain(|row| {
                    is_given(row.0) || !delete_missing.as_ref().is_some_and(|keys| keys.contains(&row.0))
                });
                for &row in new {
                    let matched = rows.iter().filter(|old| old.0 == row.0).count();
                    if matched == 0 || *when_matched == WhenMatched::Update {
                        rows.retain(|old| old.0 != row.0);
                        rows.extend(std::iter::repeat_n(row, matched.max(1)));
                    }
                }
            }
            Action::Transaction(actions) => actions.iter().for_each(|action| self.apply(action, rows)),
            Action::Total(keys, key) => {
                let sum: i64 = rows.iter().filter(|row| keys.contains(&row.0)).map(|row| row.1).sum();
                rows.push((*key, sum % 1000));
            }
            Action::Increment => rows.iter_mut().for_each(|row| row.1 += 1),
            Action::Sort => rows.sort_by_key(|row| row.0),
            Action::Compact { .. } | Action::Index => {}
            Action::Restore(version) => rows.clone_from(&self.versions[version]),
            Action::Tag(version) => _ = self.tagged.insert(*version),
            Action::Untag(version) => _ = self.tagged.remove(version),
            Action::Cleanup => {
                let latest = self.latest().0;
                self.versions.retain(|version, _| *version == latest || self.tagged.contains(version));
            }
        }
    }
}

fn sorted(mut rows: Rows) -> Rows {
    rows.sort_unstable();
    rows
}

/// Does to the folder what another program might, and sees that no read is misled. Then tries a repair,
/// and puts the file back.
fn meddle(disk: &Arc<Disk>, rng: &mut Rng, model: &Model, case: &str) {
    disk.replace(&format!("files/{:032x}.index", rng.u128(..)), b"a user's own file").unwrap();
    let files = disk.files();
    let (path, bytes) = rng
        .choice(files.iter().filter(|(_, bytes)| !bytes.starts_with(b"a user")).collect::<Vec<_>>())
        .unwrap();
    let (version, expected) = model.latest();
    let mut flipped = bytes.to_vec();
    flipped[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
    let is_newest_root = *path == format!("versions/{:016x}.root", !version);
    match rng.u8(..3) {
        0 if !is_newest_root => disk.delete(path),
        1 => disk.replace(path, &bytes[..rng.usize(..bytes.len())]),
        _ => disk.replace(path, &flipped),
    }
    .unwrap();
    let read = Table::open(disk.clone()).and_then(|table| Ok((table.version(), table.scan().to_batch()?)));
    match read {
        Ok((opened, rows)) => {
            let rows: Rows = ints_of(&rows, "key").into_iter().zip(ints_of(&rows, "value")).collect();
            assert_eq!((opened, &rows), (version, &expected), "{case}: {path}");
        }
        Err(error) => assert!(matches!(error, Error::Corrupt(_)), "{case}: {path}: {error:?}"),
    }
    // On a copy, as the model keeps the old versions that a repair may give up.
    let repaired = Table::at(disk.copy()).repairing().lose_rows(true).run();
    match repaired {
        Ok(done) if done.lost_versions == 0 => {
            let mut left = expected.iter();
            assert!(contents(&done.table).iter().all(|row| left.any(|other| other == row)), "{case}: {path}");
            assert_eq!(done.table.len() + done.lost_rows, expected.len() as u64, "{case}: {path}");
            done.table.verify().unwrap();
        }
        Ok(done) => {
            assert_eq!(contents(&done.table), model.versions[&(version - done.lost_versions)], "{case}")
        }
        Err(error) => {
            assert!(error.to_string().contains("no version can be loaded"), "{case}: {path}: {error}")
        }
    }
    disk.replace(path, bytes).unwrap();
}

fn run_history(seed: u64, steps: usize, is_wide: bool) {
    let mut rng = Rng::with_seed(seed);
    let disk = Disk::new();
    let rows: Rows = (0..KEYS / 2).map(|key| (key, 0)).collect();
    let first = match is_wide {
        true => Table::create(disk.clone(), with_images(&rows, IMAGE_BYTES)).unwrap(),
        false => Table::create(disk.clone(), pairs(&rows)).unwrap(),
    };
    let model = Arc::new(Mutex::new(Model { versions: [(1, rows)].into(), is_wide, ..Model::default() }));
    let mut writers = [first.clone(), first, Table::open(disk.clone()).unwrap()];
    // What each row id has held; the value may be replaced, the key never.
    let mut keys_by_id = BTreeMap::new();
    for step in 0..steps {
        let [action, rival] = [(); 2].map(|()| Action::any(&mut rng, &model.lock().unwrap()));
        let races = rng.bool();
        let case = format!("seed {seed}, step {step}: {action:?}, racing {:?}", races.then_some(&rival));
        if races {
            let (rival, mut writer, model) =
                (rival.clone(), rng.choice(&writers).unwrap().clone(), model.clone());
            disk.race(move || {
                rival.run(&mut writer).unwrap();
                model.lock().unwrap().record(&rival, writer.version());
            });
        }
        let table = &mut writers[rng.usize(..3)];
        let result = action.run(table);
        let raced = races && !disk.cancel_race();
        let mut model = model.lock().unwrap();
        let before = model.latest().0;
        match result {
            Ok(()) => model.record(&action, table.version()),
            Err(Error::Conflict(_) | Error::NotFound(_)) if raced && action.may_lose_to(&rival) => {
                table.refresh().unwrap()
            }
            Err(error) => panic!("{case}: {error:?}"),
        }
        if raced && matches!(action, Action::Cleanup) {
            // It may have kept the versions that the rival superseded while it ran.
            action.run(table).unwrap();
            model.record(&action, table.version());
        }
        let (version, expected) = model.latest();
        assert_eq!(table.version(), version, "{case}");
        if raced && matches!(action, Action::Sort) && !is_wide {
            // The rival's rows follow the sorted ones.
            assert_eq!(sorted(contents(table)), sorted(expected), "{case}");
            model.versions.extend((before + 1..=version).map(|version| (version, contents(table))));
        } else {
            assert_eq!(model.as_compared(contents(table)), expected, "{case}");
        }

        let expected = model.latest().1;
        let probe = rng.i64(0..KEYS);
        let count = expected.iter().filter(|row| row.0 == probe).count() as u64;
        assert_eq!(table.count(col("key").eq(probe)).unwrap(), count, "{case}");
        let with_ids = table.scan().columns(["key", "_rowid"]).to_batch().unwrap();
        let ids =
            arrow_array::cast::as_primitive_array::<arrow_array::types::UInt64Type>(&with_ids["_rowid"])
                .values();
        assert!(ids.is_sorted_by(|a, b| a < b), "{case}");
        for (&id, key) in ids.iter().zip(ints_of(&with_ids, "key")) {
            assert_eq!(*keys_by_id.entry(id).or_insert(key), key, "{case}: row id {id} was used again");
        }

        if step % 10 == 9 && is_wide {
            let all = table.scan().filter(col("image").is_not_null()).to_batch().unwrap();
            assert!(*all["image"] == *images(ints_of(&all, "key"), IMAGE_BYTES), "{case}");
        } else if step % 10 == 9 {
            meddle(&disk, &mut rng, &model, &case);
        }
        if matches!(action, Action::Cleanup) || step + 1 == steps {
            let table = Table::open(disk.clone()).unwrap();
            let kept: Vec<_> = table.versions().unwrap().iter().map(|info| info.version).collect();
            assert!(kept.iter().eq(model.versions.keys()), "{case}: kept {kept:?}");
            for (&version, rows) in &model.versions {
                assert_eq!(
                    &model.as_compared(contents(&table.checkout(version).unwrap())),
                    rows,
                    "{case}: version {version}"
                );
            }
            table.verify_history().unwrap();
            let foreign = disk.files().into_values().filter(|bytes| bytes.starts_with(b"a user"));
            assert_eq!(foreign.count(), if is_wide { 0 } else { (step + 1) / 10 }, "{case}");
        }
    }
}

/// Set `PILUM_HISTORIES` to try more seeds.
pub fn histories() -> u64 {
    std::env::var("PILUM_HISTORIES").map_or(8, |count| count.parse().unwrap())
}

#[test]
fn random_histories_match_the_model_at_every_kept_version() {
    (0..histories()).for_each(|seed| run_history(seed, 150, false));
}

#[test]
fn random_histories_of_wide_rows_match_the_model_too() {
    (0..histories() / 2).for_each(|seed| run_history(seed, 100, true));
}
