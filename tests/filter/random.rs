//! Random filters on random data give the rows of a naive evaluator, whatever the table's history.

use arrow_array::RecordBatch;
use fastrand::Rng;
use pilum::{Access, Comparison, Filter, Index, IndexOptions, Literal, Table, col};

use crate::common::{ints, stream, table_of};
use crate::model::{Column, Family, Value, types};
use crate::paths::rows_of;

/// A filter, and its value on each row in three-valued logic.
type Case = (Filter, Vec<Option<bool>>);

fn or(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if a == Some(true) || b == Some(true) { Some(true) } else { a.and(b) }
}

fn not((filter, truths): Case) -> Case {
    (!filter, truths.into_iter().map(|truth| Some(!truth?)).collect())
}

fn like(text: &[char], pattern: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like(&text[skipped..], rest)),
        [first, rest @ ..] => {
            text.first().is_some_and(|letter| *first == '_' || letter == first) && like(&text[1..], rest)
        }
    }
}

fn leaf(columns: &[Column], random: &mut Rng) -> Case {
    use Comparison::*;

    let (column, other) = (&columns[random.usize(..columns.len())], &columns[random.usize(..columns.len())]);
    let (named, family) = (col(&column.name), column.family());
    let each = |test: &dyn Fn(&Value) -> Option<bool>| {
        column.values.iter().map(|value| test(value.as_ref()?)).collect()
    };
    let comparison = [Eq, Ne, Lt, Le, Gt, Ge][random.usize(..6)];
    let holds = |a: &Value, b: &Value| [a == b, a != b, a < b, a <= b, a > b, a >= b][comparison as usize];
    let count = [1, 2, 3, 40, 300][random.usize(..if family == Family::Lists { 4 } else { 5 })];
    let (mut values, literals): (Vec<_>, Vec<Literal>) = (0..count).map(|_| column.probe(random)).unzip();
    let first = values[0].clone();
    values.sort();
    match (random.u8(..10), family, &first) {
        (0, ..) => (named.is_null(), column.values.iter().map(|value| Some(value.is_none())).collect()),
        (choice, Family::Lists, _) => {
            let test = |list: &Value| {
                let Value::List(items) = list else { unreachable!() };
                let mut found =
                    values.iter().filter(|label| label.is_some()).map(|label| items.contains(label));
                Some(if choice < 7 { found.any(|found| found) } else { found.all(|found| found) })
            };
            (if choice < 7 { named.has_any(literals) } else { named.has_all(literals) }, each(&test))
        }
        (1 | 2, ..) => {
            let absent = values[0].is_some().then_some(false);
            (
                named.is_in(literals),
                each(&|value| or(Some(values.binary_search(&Some(value.clone())).is_ok()), absent)),
            )
        }
        // A decimal stands for the nearest float, which the model does not follow.
        (3, ..)
            if family == other.family()
                && column.data_type.is_floating() == other.data_type.is_floating() =>
        {
            let pairs = column.values.iter().zip(&other.values);
            (
                named.compare(comparison, col(&other.name)),
                pairs.map(|(a, b)| Some(holds(a.as_ref()?, b.as_ref()?))).collect(),
            )
        }
        (4 | 5, Family::Text, Some(Value::Text(word))) => {
            let mut pattern: Vec<char> =
                word.chars().map(|letter| [letter, letter, letter, '_'][random.usize(..4)]).collect();
            for _ in 0..random.u8(..3) {
                let start = random.usize(..=pattern.len());
                pattern.splice(start..random.usize(start..=pattern.len()), ['%']);
            }
            let test = |value: &Value| {
                Some(matches!(value, Value::Text(text) if like(&Vec::from_iter(text.chars()), &pattern)))
            };
            (named.like(String::from_iter(&pattern)), each(&test))
        }
        (6, _, Some(Value::Text(word))) => (
            named.starts_with(word),
            each(&|value| Some(matches!(value, Value::Text(text) if text.starts_with(word)))),
        ),
        _ => (
            named.compare(comparison, literals[0].clone()),
            each(&|value| Some(holds(value, first.as_ref()?))),
        ),
    }
}

fn case(columns: &[Column], depth: u8, random: &mut Rng) -> Case {
    let either =
        |a: Case, b: Case| (a.0 | b.0, a.1.into_iter().zip(b.1).map(|(a, b)| or(a, b)).collect::<Vec<_>>());
    match if depth == 0 { 0 } else { random.u8(..6) } {
        0 | 1 => leaf(columns, random),
        2 => not(case(columns, depth - 1, random)),
        3 => either(case(columns, depth - 1, random), case(columns, depth - 1, random)),
        _ => {
            let (a, b) = (case(columns, depth - 1, random), case(columns, depth - 1, random));
            (a.0.clone() & b.0.clone(), not(either(not(a), not(b))).1)
        }
    }
}

/// A table, and the model's rows that it should hold, in order.
struct Trial {
    columns: Vec<Column>,
    table: Table,
    alive: Vec<i64>,
    seed: u64,
    random: Rng,
}

impl Trial {
    fn check(&mut self, stage: &str) {
        for _ in 0..10 {
            let (filter, truths) = case(&self.columns, 3, &mut self.random);
            let expected: Vec<_> =
                self.alive.iter().copied().filter(|&row| truths[row as usize] == Some(true)).collect();
            assert_eq!(Filter::from_bytes(&filter.to_bytes()).unwrap().to_bytes(), filter.to_bytes());
            for access in [Access::Cheapest, Access::Index, Access::Scan] {
                let rows = rows_of(&self.table, &filter.clone().using(access));
                let (seed, types) =
                    (self.seed, Vec::from_iter(self.columns.iter().map(|column| &column.data_type)));
                assert!(
                    rows == expected,
                    "seed {seed}, {stage}, {access:?}, {types:?}: {:.600}",
                    filter.to_string()
                );
            }
        }
    }

    /// A filter on about a third of the rows or fewer, which it takes out of the model and returns.
    fn remove_some(&mut self) -> (Filter, Vec<i64>) {
        let (filter, truths) = case(&self.columns, 1, &mut self.random);
        let start = self.random.i64(0..truths.len() as i64);
        let rows = start..start + truths.len() as i64 / 3;
        let removed =
            self.alive.extract_if(.., |row| rows.contains(row) && truths[*row as usize] == Some(true));
        (filter & col("row").between(rows.start, rows.end - 1), removed.collect())
    }
}

fn run(seed: u64) {
    let (mut random, types) = (Rng::with_seed(seed), types());
    let len = [300, 5_000, 20_000][random.usize(..3)];
    let chosen = [seed as usize % types.len(), random.usize(..types.len()), random.usize(..types.len())];
    let columns =
        (0..3).map(|at| Column::random(format!("c{at}"), types[chosen[at]].clone(), len, &mut random));
    let columns: Vec<_> = columns.collect();
    let arrays = columns.iter().map(|column| (column.name.as_str(), column.array(), true));
    let extras = ["row", "note"].map(|name| (name, ints(0..len as i64), true));
    let rows = RecordBatch::try_from_iter_with_nullable(arrays.chain(extras)).unwrap();

    let first = len * 3 / 4;
    let table = table_of(&rows.slice(0, first));
    let mut trial = Trial { columns, table, alive: (0..first as i64).collect(), seed, random };
    trial.check("no index");

    for column in &trial.columns {
        let index = if trial.random.bool() { Index::BTree } else { Index::Bitmap };
        let index = if column.family() == Family::Lists { Index::LabelList } else { index };
        let segment_rows = len as u64 / trial.random.u64(1..5);
        trial.table.create_index(&column.name, IndexOptions::from(index).segment_rows(segment_rows)).unwrap();
    }
    trial.check("indexed");

    trial.table.append(stream(&rows.slice(first, len - first))).unwrap();
    trial.alive.extend(first as i64..len as i64);
    let (filter, deleted) = trial.remove_some();
    assert_eq!(trial.table.delete(filter).unwrap(), deleted.len() as u64, "seed {seed}");
    let (filter, updated) = trial.remove_some();
    assert_eq!(
        trial.table.update().set("note", -1i64).filter(filter).run().unwrap(),
        updated.len() as u64,
        "seed {seed}"
    );
    trial.alive.extend(updated);
    trial.check("changed");

    trial.table.compact().unwrap();
    trial.check("compacted");
    trial.table.purge().unwrap();
    trial.table.optimize().unwrap();
    trial.check("optimized");
}

/// `PILUM_SEEDS` asks for more than one table of each type.
#[test]
fn random_filters_match_a_naive_evaluator_on_every_path() {
    let seeds = std::env::var("PILUM_SEEDS").map_or(types().len() as u64, |count| count.parse().unwrap());
    (0..seeds).for_each(run);
}
