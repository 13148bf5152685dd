//! The indexes of a merge's result. A segment of either side stays if its rows have the same ids and values there.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::columns::MatchedColumn;
use super::conflicts::Conflicts;
use super::rows::RowPlan;
use super::sides::MergeSide::{Ours, Theirs};
use super::sides::{MergeSide, PerSide, ThreeWay, changer};
use super::values::ColumnValues;
use crate::base::{ColumnPath, Error, Result};
use crate::filter::Expr;
use crate::layout::nesting::leaf_types;
use crate::table::draft::{Draft, unique};
use crate::table::indexing::cover;
use crate::table::manifest::IdMap;
use crate::table::version::{IndexEntry, Snapshot, name_of};

/// Scanning this many keys takes about as long as looking one up in an index.
const ROWS_PER_LOOK_UP: u64 = 64;

/// An index of the result.
pub(super) struct ChosenIndex<'a> {
    /// By the result's names.
    subject: Expr,
    /// The entry whose settings it has, and that of each side which has one of its kind on the subject.
    entry: &'a IndexEntry,
    sides: PerSide<Option<&'a IndexEntry>>,
}

/// The indexes of `table` whose columns are left, each with its subject under the result's names.
fn on_result<'a>(
    table: &'a Snapshot,
    columns: &[MatchedColumn],
    place_in_table: impl Fn(&MatchedColumn) -> Option<usize>,
) -> Result<Vec<(Expr, &'a IndexEntry)>> {
    let renamed = |path: &ColumnPath| {
        let (name, fields) = path.names().split_first()?;
        let place = table.schema.index_of(name).ok()?;
        let column = columns.iter().find(|column| place_in_table(column) == Some(place))?;
        Some(ColumnPath::from([std::slice::from_ref(&column.name), fields].concat()))
    };
    let mut found = Vec::new();
    for entry in &table.indexes {
        let subject = table.indexed(entry)?;
        if subject.columns().into_iter().all(|path| renamed(path).is_some()) {
            found.push((subject.with_columns(&|path| renamed(path).unwrap_or_else(|| path.clone())), entry));
        }
    }
    Ok(found)
}

pub(super) fn choose_indexes<'a>(
    merge: &'a ThreeWay,
    columns: &[MatchedColumn],
    conflicts: &mut Conflicts,
) -> Result<Vec<ChosenIndex<'a>>> {
    let base = on_result(&merge.base, columns, |column| column.base)?;
    let sides =
        PerSide::try_of(|side| on_result(&merge.sides[side].table, columns, |column| column.places[side]))?;
    let mut chosen = Vec::new();
    for side in MergeSide::BOTH {
        for (subject, entry) in &sides[side] {
            let like = |all: &[(Expr, &'a IndexEntry)]| {
                let is_like = |(other, of): &&(Expr, &IndexEntry)| {
                    other == subject && of.index.name() == entry.index.name()
                };
                all.iter().find(is_like).map(|(_, entry)| *entry)
            };
            let entries = PerSide::of(|side| like(&sides[side]));
            if side == Theirs && entries.ours.is_some() {
                continue;
            }
            let settings = |entry: Option<&'a IndexEntry>| {
                entry.map(|entry| (&entry.index, entry.unique, entry.segment_rows))
            };
            let winner = changer(&settings(like(&base)), &PerSide::of(|side| settings(entries[side])))
                .unwrap_or_else(|| {
                    conflicts.settle(format!(
                        "both sides changed the {} index of {}",
                        entry.index.name(),
                        name_of(subject)
                    ))
                });
            chosen.extend(entries[winner].map(|entry| ChosenIndex {
                subject: subject.clone(),
                entry,
                sides: entries,
            }));
        }
    }
    Ok(chosen)
}

/// Gives the assembled `draft` its indexes, and checks its unique keys. If it `builds`, an index that is new here or
/// has lost segments is completed. Other rows are left to the upkeep of writes.
pub(super) fn put_indexes(
    draft: &mut Draft,
    merge: &ThreeWay,
    (rows, values, to_ours): (&RowPlan, &[ColumnValues], &IdMap),
    chosen: Vec<ChosenIndex<'_>>,
    builds: bool,
    conflicts: &mut Conflicts,
) -> Result<()> {
    let only_ours = &rows.only_ours - &rows.deleted;
    // Whether the result has only rows and values that they have too, so that their unique keys hold for it.
    let mut is_within_theirs = only_ours.is_empty() && conflicts.is_empty();
    let mut check_from = draft.committed_ids;
    // Whether each key holds on both sides, with the same values in the rows that both have.
    let mut are_keys_shared = true;
    let mut incomplete = Vec::new();
    for ChosenIndex { subject, entry, sides } in chosen {
        let mut merged = match entry.carried_over(&subject, draft) {
            Ok(Some(empty)) => empty,
            Ok(None) => continue,
            Err(error) => {
                conflicts.refuse(error.to_string());
                continue;
            }
        };
        let read: Vec<_> = values
            .iter()
            .zip(&draft.field_ids)
            .filter(|(_, id)| merged.reads(**id))
            .map(|(column, _)| column)
            .collect();
        let has_values_of = |side: MergeSide, ids: Range<u64>| {
            let has_any = |set: &RoaringTreemap| set.range_cardinality(ids.clone()) > 0;
            let holds = |column: &&ColumnValues| {
                let own = column.places[side].map(|place| merge.sides[side].table.schema.field(place));
                column.owner != Some(side.other())
                    && own.is_some_and(|own| leaf_types(own) == leaf_types(&column.field))
                    && !has_any(&column.foreign[side])
                    && (side == Ours || !has_any(&column.withheld))
            };
            read.iter().all(holds) && (side == Ours || !has_any(&only_ours))
        };
        let is_ours_intact = has_values_of(Ours, 0..u64::MAX);
        for side in MergeSide::BOTH {
            for segment in
                sides[side].iter().filter(|own| own.index == entry.index).flat_map(|own| &own.segments)
            {
                // Segments hold their rows' ids.
                let keeps_ids =
                    side == Ours || to_ours.of_run(segment.ids.clone()) == Some(segment.ids.start);
                if keeps_ids
                    && has_values_of(side, segment.ids.clone())
                    && !merged.uncovered(segment.ids.clone()).is_empty()
                {
                    merged.add_segment(segment.clone());
                }
            }
        }
        match sides.ours.filter(|ours| is_ours_intact && ours.index == entry.index) {
            // Segments that upkeep is building for it then still fit.
            Some(ours) if read.iter().all(|column| !column.is_renewed) => merged.id = ours.id,
            Some(_) => {}
            None => incomplete.push(merged.id),
        }
        if merged.unique {
            let has_their_values = |column: &&ColumnValues| {
                column.owner.is_none() && column.withheld.is_empty() && column.foreign.theirs.is_empty()
            };
            are_keys_shared &=
                sides.theirs.is_some_and(|theirs| theirs.unique) && read.iter().all(has_their_values);
            is_within_theirs &=
                sides.theirs.is_some_and(|theirs| theirs.unique) && has_values_of(Theirs, 0..u64::MAX);
            if !(is_ours_intact && sides.ours.is_some_and(|ours| ours.unique)) {
                check_from = 0;
            }
        }
        draft.edit().indexes.push(merged);
    }
    if !is_within_theirs && check_from < draft.next_row_id {
        let are_few = only_ours.len() <= ROWS_PER_LOOK_UP * rows.brought.len();
        let suspects = match are_keys_shared && are_few && check_from == draft.committed_ids {
            true => unshared_rows(draft, &only_ours)?,
            false => Arc::clone(draft),
        };
        match unique::check(&suspects, check_from..draft.next_row_id, &draft.control) {
            Err(Error::InvalidInput(cause)) => conflicts.refuse(cause.to_string()),
            checked => checked?,
        }
    }
    if builds && !conflicts.is_stuck() && !incomplete.is_empty() {
        // The whole merge is made again after a lost race, so no id is provisional to these segments.
        let mut whole = draft.clone();
        whole.committed_ids = whole.next_row_id;
        draft.add_segments(&cover(&whole, |entry| incomplete.contains(&entry.id))?);
    }
    Ok(())
}

/// A view of `draft`, with its unique keys, of the rows that are `only_ours` and those that it has brought.
fn unshared_rows(draft: &Draft, only_ours: &RoaringTreemap) -> Result<Arc<Snapshot>> {
    let mut view = Snapshot::clone(&*draft.only(only_ours, &draft.control)?);
    let brought = &draft.fragments[draft.fragments.overlapping(draft.committed_ids..draft.next_row_id)];
    view.fragments = view.fragments.iter().chain(brought).cloned().collect();
    view.next_row_id = draft.next_row_id;
    let keys = draft.indexes.iter().filter(|entry| entry.unique);
    view.indexes = keys.map(|entry| IndexEntry { segments: Vec::new(), ..entry.clone() }).collect();
    Ok(Arc::new(view))
}
