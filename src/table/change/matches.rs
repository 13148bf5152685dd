//! What a change read from the table, kept from one attempt to the next.
//!
//! A row's values never change, so after a lost race only the rows that the winners added need testing.

use arrow_array::ArrayRef;
use arrow_schema::{Field, FieldRef};
use roaring::RoaringTreemap;

use super::input::Input;
use crate::base::{ColumnPath, Error, Result};
use crate::convert::{Leeway, convert_column};
use crate::filter::{Filter, KeyTuples, field_at, value_type};
use crate::table::draft::Draft;
use crate::table::select::{find_keys, joined_keys, select_rows};

/// The rows that pass a filter.
pub(super) struct FilterMatches {
    /// `None` passes every row.
    filter: Option<Filter>,
    ids: RoaringTreemap,
}

impl FilterMatches {
    pub fn new(filter: Option<Filter>) -> Self {
        Self { filter, ids: RoaringTreemap::new() }
    }

    /// The ids of the passing rows of `draft`, and perhaps of some that have been deleted since.
    pub fn update(&mut self, draft: &Draft) -> Result<&RoaringTreemap> {
        let unseen = draft.settled_ids..draft.next_row_id;
        self.ids.remove_range(unseen.start..);
        match &self.filter {
            Some(filter) => {
                let passing = select_rows(draft, filter, unseen, &draft.control)?;
                self.ids.append(passing.iter()).expect("they ascend, from above those that are kept");
            }
            None => {
                for fragment in &draft.fragments[draft.fragments.overlapping(unseen)] {
                    self.ids |= fragment.live_ids(&draft.control)?;
                }
            }
        }
        Ok(&self.ids)
    }
}

/// The rows that have the same key as a row of some input.
#[derive(Default)]
pub(super) struct KeyMatches {
    /// The number of an input row, and the id of a live row with its key. Ascending.
    pub pairs: Vec<(u64, u64)>,
}

impl KeyMatches {
    pub fn update(&mut self, draft: &Draft, input: &Input, on: &[ColumnPath]) -> Result<()> {
        let unseen = draft.settled_ids..draft.next_row_id;
        let control = &draft.control;
        let mut pairs = Vec::with_capacity(self.pairs.len());
        for &(row, id) in self.pairs.iter().filter(|(_, id)| *id < unseen.start) {
            pairs.extend(draft.fragments.find(id, control)?.map(|_| (row, id)));
        }
        let fields =
            on.iter().map(|path| Ok((field_at(path, &input.schema)?, field_at(path, &draft.schema)?)));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let mut first = 0;
        // Without an index each look-up is a scan, so they are made as few as the budget allows.
        for keys in joined_keys(input.values(on, control)?, draft.store.context().memory() / 16) {
            let keys = keys?;
            let convert =
                |(keys, (given, field)): (_, &(FieldRef, FieldRef))| convert_keys(keys, given, field);
            let keys = keys.iter().zip(&fields).map(convert).collect::<Result<Vec<_>>>()?;
            let found = find_keys(draft, on, &keys, unseen.clone(), control)?;
            pairs.extend(found.into_iter().map(|(row, id)| (first + row as u64, id)));
            first += keys[0].len() as u64;
        }
        pairs.sort_unstable();
        self.pairs = pairs;
        Ok(())
    }
}

/// `keys` as values of the key column, which need not be among its categories or fit their codes.
fn convert_keys(keys: &ArrayRef, given: &Field, column: &Field) -> Result<ArrayRef> {
    let given = given.clone().with_data_type(keys.data_type().clone());
    let plain = column.clone().with_data_type(value_type(column.data_type()).clone());
    convert_column(keys, &given, &plain, Leeway::Exact)
}

/// Takes a batch of keys, the number of its first row, and the hash of each.
type VisitKeys<'a> = dyn FnMut(&KeyTuples, u64, Vec<u64>) -> Result<()> + 'a;

/// Drops the `hashes` that share their high bits with no other, which leaves about one in eight to be sorted.
fn drop_most_lone(hashes: &mut Vec<u64>) {
    let bits = (8 * hashes.len()).next_power_of_two().max(64);
    let place =
        |hash: u64| ((hash >> (64 - bits.ilog2())) as usize / 64, 1 << (hash >> (64 - bits.ilog2()) & 63));
    // For each 64 places, those that have come once, and twice.
    let mut seen = vec![[0_u64; 2]; bits / 64];
    for (word, bit) in hashes.iter().copied().map(place) {
        let [once, twice] = &mut seen[word];
        *twice |= *once & bit;
        *once |= bit;
    }
    hashes.retain(|&hash| seen[place(hash).0][1] & place(hash).1 != 0);
}

/// Fails if a key of `input` is null or comes twice.
pub(super) fn check_keys(draft: &Draft, input: &Input, on: &[ColumnPath]) -> Result<()> {
    const BYTES_PER_KEY: u64 = 32;
    if on.is_empty() {
        return Err(Error::invalid("name at least one key column"));
    }
    // Many keys are checked in several passes, each over the share that has certain hashes.
    let passes =
        (input.rows() * BYTES_PER_KEY).div_ceil(draft.store.context().memory() as u64 / 2 + 1).max(1);
    let hasher = foldhash::quality::RandomState::default();
    let names = || on.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let for_each_batch = |visit: &mut VisitKeys<'_>| {
        let mut first = 0;
        for columns in input.values(on, &draft.control)? {
            let keys = KeyTuples::of(&columns?).map_err(|error| error.at(names()))?;
            visit(&keys, first, keys.hashes(&hasher))?;
            first += keys.len() as u64;
        }
        Ok::<_, Error>(())
    };
    for pass in 0..passes {
        let mut all = Vec::new();
        for_each_batch(&mut |keys, first, hashes| {
            if let Some(at) = (0..keys.len()).find(|&at| keys.has_null(at)) {
                let row = first + at as u64;
                return Err(Error::invalid(format!("row {row} of the input has a null key ({})", names())));
            }
            all.extend(hashes.into_iter().filter(|hash| passes == 1 || hash % passes == pass));
            Ok(())
        })?;
        drop_most_lone(&mut all);
        all.sort_unstable();
        let repeated = all.chunk_by(|a, b| a == b).filter(|same| same.len() > 1);
        // The rows so far with each hash that comes twice.
        let mut suspects: foldhash::HashMap<_, _> = repeated.map(|same| (same[0], Vec::new())).collect();
        if suspects.is_empty() {
            continue;
        }
        for_each_batch(&mut |keys, first, hashes| {
            for ((at, hash), row) in hashes.iter().enumerate().zip(first..) {
                let Some(rows) = suspects.get_mut(hash) else { continue };
                for &earlier in rows.iter() {
                    let values = super::input::values_at(&input.take(&[earlier], &draft.control)?, on)?;
                    if keys.is_same(at, &KeyTuples::of(&values)?, 0) {
                        let message = format!(
                            "rows {earlier} and {row} of the input have a duplicate key ({})",
                            names()
                        );
                        return Err(Error::invalid(message));
                    }
                }
                rows.push(row);
            }
            Ok(())
        })?;
    }
    Ok(())
}
