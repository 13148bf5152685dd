//! Seeded random histories of branches, merges and cleanups that interrupt each other, against a plain map of rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::RecordBatch;
use fastrand::Rng;
use pilum::{Error, Index, MergeSide, Result, Table, col};

use crate::common::{batch, ints, ints_of};
use crate::disk::Disk;
use crate::model::histories;
use crate::{derived, images};

const KEYS: i64 = 40;
const MOST_BRANCHES: usize = 4;

/// A value, which updates set, and a score, which is replaced as a whole column.
type Row = [i64; 2];
type Rows = BTreeMap<i64, Row>;

#[derive(Debug, Clone, Default)]
struct State {
    rows: Rows,
    /// The step that last replaced the scores.
    scored_at: i64,
    /// The steps whose changes it has.
    steps: BTreeSet<i64>,
}

#[derive(Debug, Clone)]
enum Action {
    Upsert(Vec<i64>),
    Update(Range<i64>),
    Delete(Range<i64>),
    Rescore,
    Sort,
    Compact,
    Index,
    Restore(u64),
    Fork(u64),
    Merge(String, Option<MergeSide>),
    Drop,
}

#[derive(Default)]
struct Model {
    /// Some versions of each branch, with the latest.
    branches: BTreeMap<String, BTreeMap<u64, State>>,
    /// Every state that there has been.
    past: Vec<State>,
    image_bytes: usize,
    /// How many merges had no conflict, had one settled, and were refused.
    merges: [u32; 3],
}

fn batch_of(keys: &[i64], row: Row, image_bytes: usize) -> RecordBatch {
    let [values, scores] = row.map(|value| ints(keys.iter().map(|_| value)));
    let images = images(keys.iter().copied(), image_bytes);
    batch([("key", ints(keys.iter().copied())), ("value", values), ("score", scores), ("image", images)])
}

fn rows_of(table: &Table) -> Rows {
    let all = table.scan().columns(["key", "value", "score"]).to_batch().unwrap();
    let [keys, values, scores] = ["key", "value", "score"].map(|name| ints_of(&all, name));
    let rows: Rows = (0..keys.len()).map(|at| (keys[at], [values[at], scores[at]])).collect();
    assert_eq!(rows.len(), keys.len(), "a key repeats");
    rows
}

/// The manual's rules for a merge. Returns whether there was a conflict, which `winner` has won.
fn merged(base: &State, sides: [&State; 2], winner: usize) -> (State, bool) {
    let has_scored = sides.map(|side| side.scored_at != base.scored_at);
    let in_both =
        || base.rows.keys().filter_map(|key| Some([sides[0].rows.get(key)?, sides[1].rows.get(key)?]));
    let mut has_conflict = has_scored == [true; 2] && in_both().any(|rows| rows[0][1] != rows[1][1]);
    let scorer = match has_scored {
        [true, true] => Some(if has_conflict { winner } else { 0 }),
        _ => has_scored.iter().position(|&has| has),
    };
    let mut settle = || {
        has_conflict = true;
        winner
    };
    let mut rows = Rows::new();
    for key in 0..KEYS {
        let found = sides.map(|side| side.rows.get(&key).copied());
        let row = match (base.rows.get(&key), found) {
            (None, [Some(_), Some(_)]) => found[settle()],
            (None, _) => found[0].or(found[1]),
            (Some(_), [None, None]) => None,
            (Some(old), [Some(ours), Some(theirs)]) => {
                let both = [ours, theirs];
                let width = if scorer.is_some() { 1 } else { 2 };
                let mut row = match both.map(|row| row[..width] != old[..width]) {
                    [true, true] if ours[..width] != theirs[..width] => both[settle()],
                    [false, true] => theirs,
                    _ => ours,
                };
                if let Some(scorer) = scorer {
                    let is_updated = !has_scored[1 - scorer] && both[1 - scorer][1] != old[1];
                    let side = match (is_updated, both[scorer][1] != old[1]) {
                        (true, true) if ours[1] != theirs[1] => settle(),
                        (true, false) => 1 - scorer,
                        _ => scorer,
                    };
                    row[1] = both[side][1];
                }
                Some(row)
            }
            (Some(old), _) => {
                let keeper = usize::from(found[1].is_some());
                let width = if has_scored[keeper] { 1 } else { 2 };
                found[keeper].filter(|row| row[..width] != old[..width]).and_then(|_| found[settle()])
            }
        };
        rows.extend(row.map(|row| (key, row)));
    }
    let steps = &sides[0].steps | &sides[1].steps;
    (State { rows, scored_at: sides[scorer.unwrap_or(0)].scored_at, steps }, has_conflict)
}

impl Model {
    fn latest(&self, branch: &str) -> &State {
        self.branches[branch].last_key_value().unwrap().1
    }

    fn choose(&self, rng: &mut Rng, main: &Table) -> (String, Action) {
        let branch = rng.choice(self.branches.keys()).unwrap().clone();
        let other = rng.choice(self.branches.keys()).unwrap().clone();
        let kept = main.open_branch(&branch).unwrap().versions().unwrap();
        let known = kept
            .iter()
            .map(|info| info.version)
            .filter(|version| self.branches[&branch].contains_key(version));
        let version = rng.choice(known.collect::<Vec<_>>());
        let latest = kept.last().unwrap().version;
        let start = rng.i64(0..KEYS);
        let action = match rng.u8(..32) {
            0..5 => {
                Action::Upsert(BTreeSet::from_iter((0..3).map(|_| rng.i64(0..KEYS))).into_iter().collect())
            }
            5..9 => Action::Update(start..start + if rng.bool() { 2 } else { 20 }),
            9..11 => Action::Delete(start..start + 2),
            11 => Action::Rescore,
            12 => Action::Sort,
            13..15 => Action::Compact,
            15 => Action::Index,
            16 => version.map_or(Action::Compact, Action::Restore),
            17..20 if self.branches.len() < MOST_BRANCHES => {
                Action::Fork(version.filter(|_| rng.bool()).unwrap_or(latest))
            }
            20 if branch != "main" => Action::Drop,
            _ if other != branch => Action::Merge(
                other,
                rng.choice([None, Some(MergeSide::Ours), Some(MergeSide::Theirs)]).unwrap(),
            ),
            _ => Action::Upsert(vec![start]),
        };
        (branch, action)
    }

    /// Makes the change that has the number `step`, and takes it in. It may lose to a cleanup if that `interrupts`.
    fn run(
        &mut self,
        main: &Table,
        (branch, action): &(String, Action),
        step: i64,
        interrupts: bool,
    ) -> Result<()> {
        let mut table = main.open_branch(branch)?;
        let mut state = self.latest(branch).clone();
        let within = |keys: &Range<i64>| col("key").ge(keys.start).and(col("key").lt(keys.end));
        let mut name = branch.clone();
        match action {
            Action::Upsert(keys) => {
                table.upsert(batch_of(keys, [step, -step], self.image_bytes), ["key"]).run()?;
                state.rows.extend(keys.iter().map(|&key| (key, [step, -step])));
            }
            Action::Update(keys) => {
                table.update().set("value", step).filter(within(keys)).run()?;
                state.rows.range_mut(keys.clone()).for_each(|(_, row)| row[0] = step);
            }
            Action::Delete(keys) => {
                table.delete(within(keys))?;
                state.rows.retain(|key, _| !keys.contains(key));
            }
            Action::Rescore => {
                table.add_columns(derived("score", "score", |score| score + 1000).replace(true))?;
                state.rows.values_mut().for_each(|row| row[1] += 1000);
                state.scored_at = step;
            }
            Action::Sort => table.sort(["value"])?,
            Action::Compact => drop(table.purge()?),
            Action::Index => table.create_index("value", Index::BTree)?,
            Action::Restore(version) => {
                table.restore(*version)?;
                state = State { steps: state.steps, ..self.branches[branch][version].clone() };
            }
            Action::Fork(version) => {
                name = format!("branch {step}");
                table = table.checkout(*version)?.branch(&name)?;
                state = self.branches[branch].range(..=version).next_back().unwrap().1.clone();
            }
            Action::Merge(other, prefer) => {
                let theirs = self.latest(other);
                let shared = &state.steps & &theirs.steps;
                let result = prefer.iter().fold(table.merge(other), |merge, side| merge.prefer(*side)).run();
                if let Err(Error::NotFound(cause)) = &result
                    && cause.contains("shares with")
                {
                    return Ok(());
                }
                match self.past.iter().find(|past| past.steps == shared) {
                    Some(base) if base.steps == theirs.steps => drop(result?),
                    Some(base) => {
                        let (next, has_conflict) =
                            merged(base, [&state, theirs], usize::from(*prefer == Some(MergeSide::Theirs)));
                        if has_conflict && prefer.is_none() {
                            assert!(matches!(&result, Err(Error::Conflict(_))), "{result:?}");
                            self.merges[2] += 1;
                            return Ok(());
                        }
                        assert!(interrupts || result.is_ok(), "{result:?}");
                        assert_eq!(!result?.conflicts.is_empty(), has_conflict);
                        self.merges[usize::from(has_conflict)] += 1;
                        state = next;
                    }
                    // Their merges have crossed, so no one version is the base.
                    None => unreachable!("such merges are not chosen"),
                }
            }
            Action::Drop => {
                main.drop_branch(branch)?;
                self.branches.remove(branch);
                return Ok(());
            }
        }
        let versions = self.branches.entry(name).or_default();
        if versions.last_key_value().is_none_or(|(&last, _)| last < table.version()) {
            state.steps.insert(step);
            versions.insert(table.version(), state.clone());
            self.past.push(state);
        }
        Ok(())
    }

    /// Whether no one version is the base of this action's merge.
    fn is_crossed(&self, (branch, action): &(String, Action)) -> bool {
        let Action::Merge(other, _) = action else { return false };
        let shared = &self.latest(branch).steps & &self.latest(other).steps;
        !self.past.iter().any(|past| past.steps == shared)
    }

    fn check(&self, main: &Table, is_thorough: bool, case: &str) {
        for (name, versions) in &self.branches {
            let table = main.open_branch(name).unwrap();
            let expected = &self.latest(name).rows;
            assert_eq!(&rows_of(&table), expected, "{case}: {name}");
            for (key, row) in expected.iter().step_by(7) {
                let count = expected.values().filter(|other| other[0] == row[0]).count() as u64;
                assert_eq!(table.count(col("value").eq(row[0])).unwrap(), count, "{case}: {name}");
                assert_eq!(table.count(col("key").eq(*key)).unwrap(), 1, "{case}: {name}");
            }
            if is_thorough {
                let all = table.scan().to_batch().unwrap();
                assert!(*all["image"] == *images(ints_of(&all, "key"), self.image_bytes), "{case}: {name}");
                for version in table.versions().unwrap().iter().map(|info| info.version) {
                    let state = versions.range(..=version).next_back().unwrap().1;
                    assert_eq!(
                        rows_of(&table.checkout(version).unwrap()),
                        state.rows,
                        "{case}: {name}, {version}"
                    );
                }
            }
        }
        if is_thorough {
            assert_eq!(main.branches().unwrap().len() + 1, self.branches.len(), "{case}");
            main.verify_history().unwrap();
        }
    }
}

fn run_history(seed: u64, steps: i64, image_bytes: usize) -> [u32; 3] {
    let mut rng = Rng::with_seed(seed);
    let disk = Disk::new();
    let keys: Vec<_> = (0..KEYS * 3 / 4).collect();
    let main = Table::at(disk.clone()).unique("key").write(batch_of(&keys, [0, 0], image_bytes)).unwrap();
    let first = State { rows: keys.iter().map(|&key| (key, [0, 0])).collect(), ..State::default() };
    let branches = [("main".into(), [(main.version(), first.clone())].into())].into();
    let model = Arc::new(Mutex::new(Model { branches, past: vec![first], image_bytes, ..Model::default() }));
    for step in 1..=steps {
        let action = model.lock().unwrap().choose(&mut rng, &main);
        if model.lock().unwrap().is_crossed(&action) {
            continue;
        }
        let cleaned = rng.choice(model.lock().unwrap().branches.keys()).unwrap().clone();
        let (number, roles) = (rng.usize(..60), rng.u8(..8));
        let case = format!(
            "seed {seed}, step {step}: {action:?}, in roles {roles} with a cleanup of {cleaned} at {number}"
        );
        let change = {
            let (model, main, case) = (model.clone(), main.clone(), case.clone());
            move || match model.lock().unwrap().run(&main, &action, step, roles == 0) {
                Ok(()) => {}
                Err(Error::Conflict(_) | Error::NotFound(_)) if roles < 2 => {}
                Err(error) => panic!("{case}: {error:?}"),
            }
        };
        let cleanup = {
            let (main, case) = (main.clone(), case.clone());
            move || match main.open_branch(&cleaned).and_then(|mut table| table.cleanup(Duration::ZERO)) {
                // Its branch may have been dropped or restored.
                Ok(_) | Err(Error::Conflict(_) | Error::NotFound(_)) => {}
                Err(error) => panic!("{case}: {error:?}"),
            }
        };
        match roles {
            0 => drop(disk.interrupted(number, cleanup, change)),
            1 => drop(disk.interrupted(number, change, cleanup)),
            _ => change(),
        }
        model.lock().unwrap().check(&main, step % 20 == 0, &case);
    }
    model.lock().unwrap().merges
}

fn assert_all_outcomes(counts: impl Iterator<Item = [u32; 3]>) {
    let total = counts.fold([0; 3], |total, counts| [0, 1, 2].map(|at| total[at] + counts[at]));
    assert!(total.iter().all(|&count| count > 0), "{total:?}");
}

#[test]
fn random_histories_of_branches_match_the_model() {
    assert_all_outcomes((0..histories()).map(|seed| run_history(seed, 120, 8)));
}

#[test]
fn random_histories_of_branches_with_updates_in_place_match_the_model_too() {
    assert_all_outcomes((0..histories() / 4).map(|seed| run_history(seed, 120, 100_000)));
}
