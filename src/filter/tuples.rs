//! Keys of one or more columns, for hashing whole rows.

use std::hash::BuildHasher;
use std::iter::{successors, zip};

use arrow_array::ArrayRef;
use arrow_schema::Schema;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::placing::Place;
use super::{Filter, Keys, Lane, Literal, Order, Reached, col};
use crate::base::{ColumnPath, Result};

/// The keys of several columns, row by row, as bytes that are equal exactly when the rows are.
pub(crate) struct KeyTuples {
    columns: Vec<Keys>,
}

fn spell_number(lane: Lane, key: i128, out: &mut Vec<u8>) {
    out.extend_from_slice(&key.to_le_bytes()[..lane.width()]);
}

fn spell_bytes(key: &[u8], out: &mut Vec<u8>) {
    out.extend((key.len() as u32).to_le_bytes());
    out.extend_from_slice(key);
}

impl KeyTuples {
    /// Tuples are comparable between arrays of the same types.
    pub(crate) fn of(columns: &[ArrayRef]) -> Result<Self> {
        Ok(Self { columns: columns.iter().map(|column| Keys::of(column)).collect::<Result<_>>()? })
    }

    /// For rows in which no struct above the values is null.
    pub(crate) fn of_reached(columns: &[Reached]) -> Result<Self> {
        Ok(Self { columns: columns.iter().map(|column| Keys::of(&column.values)).collect::<Result<_>>()? })
    }

    pub(crate) fn len(&self) -> usize {
        self.columns.first().map_or(0, Keys::len)
    }

    pub(crate) fn has_null(&self, row: usize) -> bool {
        self.columns.iter().any(|keys| keys.is_null(row))
    }

    /// A hash of each row, a column at a time. That of a row with a null is arbitrary.
    pub(crate) fn hashes(&self, hasher: &impl BuildHasher) -> Vec<u64> {
        let mut hashes = vec![0; self.len()];
        for keys in &self.columns {
            let rows = hashes.iter_mut().enumerate();
            match keys.words() {
                Some(words) => rows.for_each(|(row, hash)| *hash = hasher.hash_one((*hash, words[row]))),
                None => rows.for_each(|(row, hash)| *hash = hasher.hash_one((*hash, keys.bytes(row)))),
            }
        }
        hashes
    }

    /// Whether two rows without nulls are equal.
    pub(crate) fn is_same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        zip(&self.columns, &other.columns).all(|(ours, theirs)| match ours.numbers() {
            Some(_) => ours.number(row) == theirs.number(other_row),
            None => ours.bytes(row) == theirs.bytes(other_row),
        })
    }

    /// Spells the tuple of `row` in `scratch`. `None` if any part is null, as a null equals nothing.
    pub(crate) fn get<'a>(&self, row: usize, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        scratch.clear();
        for keys in &self.columns {
            match keys.numbers() {
                _ if keys.is_null(row) => return None,
                Some((lane, _)) => spell_number(lane, keys.number(row), scratch),
                None => spell_bytes(keys.bytes(row), scratch),
            }
        }
        Some(scratch)
    }
}

/// The key at `position` as a condition, for messages.
pub(crate) fn describe_key(columns: &[ColumnPath], keys: &[ArrayRef], position: usize) -> Result<String> {
    let part = |(path, keys): (&ColumnPath, &ArrayRef)| {
        Ok(col(path).eq(Literal::from_array(&keys.slice(position, 1))?.remove(0)))
    };
    Ok(format!("{:.200}", Filter::all(zip(columns, keys).map(part).collect::<Result<Vec<_>>>()?).to_string()))
}

/// Wanted keys, spelled as the [`KeyTuples`] of the columns that they are wanted in.
#[derive(Default)]
pub(crate) struct KeyTable {
    spelled: Vec<u8>,
    /// Where each key starts in `spelled`, and the last ends.
    bounds: Vec<usize>,
    /// The last position of each distinct key.
    latest: HashTable<usize>,
    /// For each position, the one before it with the same key.
    earlier: Vec<Option<usize>>,
    hasher: DefaultHashBuilder,
}

impl KeyTable {
    /// `keys` has a list of one length for each column. A key that no value of its column equals is left out.
    pub(crate) fn new(schema: &Schema, columns: &[ColumnPath], keys: &[Vec<Literal>]) -> Result<Self> {
        let order = |path: &ColumnPath| {
            Order::of(super::field_at(path, schema)?.data_type()).map_err(|error| error.at(path))
        };
        let orders: Vec<_> = columns.iter().map(order).collect::<Result<_>>()?;
        let len = keys.first().map_or(0, Vec::len);
        let mut table = Self { bounds: vec![0], latest: HashTable::with_capacity(len), ..Self::default() };
        for position in 0..len {
            let mut can_match = true;
            for ((order, keys), path) in zip(&orders, keys).zip(columns) {
                match (order.place(&keys[position]).map_err(|error| error.at(path))?, order.lane) {
                    (Some(Place::Number(equal)), Some(lane))
                        if !equal.is_empty()
                            && (lane.limits().0..=lane.limits().1).contains(&equal.start) =>
                    {
                        spell_number(lane, equal.start, &mut table.spelled);
                    }
                    (Some(Place::Bytes(equal)), _) if !equal.is_empty() => {
                        spell_bytes(&equal.start, &mut table.spelled)
                    }
                    _ => can_match = false,
                }
            }
            table.bounds.push(table.spelled.len());
            let earlier = can_match.then(|| table.insert(position)).flatten();
            table.earlier.push(earlier);
        }
        Ok(table)
    }

    /// Returns the position that was the latest with the same key.
    fn insert(&mut self, position: usize) -> Option<usize> {
        let key = |position: usize| &self.spelled[self.bounds[position]..self.bounds[position + 1]];
        let hash = |position: &usize| self.hasher.hash_one(key(*position));
        let latest = self.latest.entry(hash(&position), |&other| key(other) == key(position), hash);
        Some(std::mem::replace(latest.or_insert(position).get_mut(), position))
            .filter(|&earlier| earlier != position)
    }

    /// Each distinct key, as `row_key` gives it.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &[u8]> {
        self.latest.iter().map(|&position| &self.spelled[self.bounds[position]..self.bounds[position + 1]])
    }

    /// Every pair of a position and a row of `rows` that has its key, in the order of the rows.
    pub(crate) fn matches(&self, rows: &KeyTuples) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        let mut scratch = Vec::new();
        for row in 0..rows.len() {
            let positions = rows.get(row, &mut scratch).into_iter().flat_map(|key| self.positions(key));
            pairs.extend(positions.map(|position| (position, row)));
        }
        pairs
    }

    /// The positions whose key is spelled `key`, last first.
    fn positions(&self, key: &[u8]) -> impl Iterator<Item = usize> + use<'_> {
        let is_same =
            |&position: &usize| self.spelled[self.bounds[position]..self.bounds[position + 1]] == *key;
        successors(self.latest.find(self.hasher.hash_one(key), is_same).copied(), |&position| {
            self.earlier[position]
        })
    }
}
