//! Which rows a merge removes and brings, and whose version of each row stands.
//!
//! A row that both sides have is *carried* by one of them, whose id and files it keeps. That is ours, unless theirs
//! has moved it. Its values may still come from the other.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

use super::columns::{ColumnRule, MatchedColumn};
use super::conflicts::Conflicts;
use super::sides::MergeSide::{Ours, Theirs};
use super::sides::{MergeSide, PerSide, ThreeWay};
use crate::base::Result;
use crate::filter::{Filter, col};
use crate::table::history::{differing, paired_by_key};
use crate::table::select::select_rows;

#[derive(Default)]
pub(super) struct RowPlan {
    /// Our ids of the rows that go, and theirs of those that come.
    pub deleted: RoaringTreemap,
    pub brought: RoaringTreemap,
    /// For each column of the base, its ids of the rows where a side has changed the value.
    pub edits: PerSide<Vec<RoaringTreemap>>,
    /// The base's ids of the rows that we carry, and whose values are theirs.
    pub taken: RoaringTreemap,
    /// Our ids of rows that both have, with other values, and that the base lacks.
    pub disputed: RoaringTreemap,
    /// Our ids of the rows that they have under no id of the same birth.
    pub only_ours: RoaringTreemap,
    /// For the rows that either side has moved, from a side's id to the other's.
    pub links: PerSide<BTreeMap<u64, u64>>,
}

impl RowPlan {
    pub fn new(merge: &mut ThreeWay, columns: &[MatchedColumn], conflicts: &mut Conflicts) -> Result<Self> {
        let mut plan = Self { only_ours: merge.across.only_left(&merge.control)?, ..Self::default() };
        // The columns in which a side's updates of rows count.
        let updatable = |side: MergeSide| {
            let counts = move |column: &&MatchedColumn| {
                [ColumnRule::ByRow, ColumnRule::Owned(side.other())].contains(&column.rule)
            };
            columns.iter().filter(counts).filter_map(move |column| Some([column.base?, column.places[side]?]))
        };
        for side in MergeSide::BOTH {
            let own = &merge.sides[side];
            plan.edits[side] = vec![RoaringTreemap::new(); merge.base.field_ids.len()];
            for places in updatable(side) {
                plan.edits[side][places[0]] = own.from_base.edited(places, &own.removed, &merge.control)?;
            }
        }
        for side in MergeSide::BOTH {
            let other = side.other();
            let removed = &merge.sides[side].removed;
            // A column that the other side has written has a value for each row.
            let sought = match columns
                .iter()
                .any(|column| [ColumnRule::Contested, ColumnRule::Owned(other)].contains(&column.rule))
            {
                true => removed.clone(),
                false => removed & (union(&plan.edits[other]) | &merge.sides[other].removed),
            };
            merge.sides[side].moved = find_moved(merge, side, &sought, conflicts)?;
        }
        if conflicts.is_stuck() {
            return Ok(plan);
        }
        for side in MergeSide::BOTH {
            let own = &merge.sides[side];
            let moved = own.moved.keys().collect();
            for [base, place] in updatable(side) {
                plan.edits[side][base] |= differing(
                    (&merge.base, base),
                    (&own.table, place),
                    &moved,
                    |id| own.id_of(id),
                    &merge.control,
                )?;
            }
        }
        plan.decide_inherited(merge, columns, conflicts)?;
        plan.decide_added(merge, columns, conflicts)?;
        Ok(plan)
    }

    /// The other side's id of a row that both have.
    pub fn counterpart(&self, merge: &ThreeWay, side: MergeSide, id: u64) -> Option<u64> {
        let by_birth = if side == Ours { &merge.across.to_right } else { &merge.across.to_left };
        self.links[side].get(&id).copied().or_else(|| by_birth.get(id))
    }

    /// The rows of the base.
    fn decide_inherited(
        &mut self,
        merge: &ThreeWay,
        columns: &[MatchedColumn],
        conflicts: &mut Conflicts,
    ) -> Result<()> {
        let PerSide { ours, theirs } = &merge.sides;
        let by_row = || columns.iter().filter(|column| column.rule == ColumnRule::ByRow);
        let updated =
            PerSide::of(|side| union(by_row().filter_map(|column| Some(&self.edits[side][column.base?]))));
        let deleted = PerSide::of(|side| merge.sides[side].deleted());

        let updated_by_both = &updated.ours & &updated.theirs;
        let mut clashing = RoaringTreemap::new();
        for column in by_row() {
            let (Some(base), Some(places)) = (column.base, column.both_places()) else { continue };
            let suspects =
                (&self.edits.ours[base] | &self.edits.theirs[base]) & (&updated_by_both - &clashing);
            clashing |= merge.disagreeing(places, &suspects)?;
        }
        if !clashing.is_empty() {
            conflicts.settle(format!("both sides updated {}", merge.name_rows(None, &clashing)?));
        }
        // By the side that has updated them.
        let contested = PerSide::of(|side| union(&self.edits[side]) & &deleted[side.other()]);
        for side in MergeSide::BOTH.into_iter().filter(|&side| !contested[side].is_empty()) {
            let [updater, deleter] = [side, side.other()].map(|side| merge.sides[side].name());
            let rows = merge.name_rows(None, &contested[side])?;
            conflicts.settle(format!("{deleter:?} deleted and {updater:?} updated {rows}"));
        }

        let theirs_win = conflicts.winner() == Theirs;
        self.taken = &updated.theirs - &updated.ours;
        self.brought = &theirs.added - RoaringTreemap::from_iter(theirs.moved.values());
        if theirs_win {
            self.taken |= clashing;
            self.deleted = ours.ids_of(&deleted.theirs);
            self.brought |= theirs.ids_of(&contested.theirs);
        } else {
            self.deleted = ours.ids_of(&(&deleted.theirs - &contested.ours));
        }
        self.taken -= &deleted.ours;
        for &base in ours.moved.keys().chain(theirs.moved.keys()) {
            let (Some(our_id), Some(their_id)) = (ours.id_of(base), theirs.id_of(base)) else { continue };
            self.links.ours.insert(our_id, their_id);
            self.links.theirs.insert(their_id, our_id);
        }
        for (&base, &their_id) in &theirs.moved {
            let Some(our_id) = ours.id_of(base) else { continue };
            let is_untouched = !updated.ours.contains(base) && !ours.removed.contains(base);
            if merge.across.to_right.get(our_id) != Some(their_id)
                && (self.taken.remove(base) || is_untouched)
            {
                self.deleted.insert(our_id);
                self.brought.insert(their_id);
            }
        }
        Ok(())
    }

    /// The rows that the base lacks.
    fn decide_added(
        &mut self,
        merge: &ThreeWay,
        columns: &[MatchedColumn],
        conflicts: &mut Conflicts,
    ) -> Result<()> {
        let mut new = PerSide::of(|side| {
            let own = &merge.sides[side];
            &own.added - RoaringTreemap::from_iter(own.moved.values())
        });
        self.decide_shared(merge, columns, &mut new, conflicts)?;
        let (Some(our_key), Some(their_key)) = (merge.key_in(Some(Ours)), merge.key_in(Some(Theirs))) else {
            return Ok(());
        };
        if new.ours.is_empty() || new.theirs.is_empty() {
            return Ok(());
        }
        let views = PerSide::try_of(|side| merge.sides[side].table.only(&new[side], &merge.control))?;
        let pairs = paired_by_key((&views.theirs, &their_key), (&views.ours, &our_key), &merge.control)?;
        let (theirs, ours): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let theirs = RoaringTreemap::from_iter(theirs);
        if !theirs.is_empty() {
            match conflicts
                .settle(format!("both sides added the keys of {}", merge.name_rows(Some(Theirs), &theirs)?))
            {
                Ours => self.brought -= theirs,
                Theirs => self.deleted.extend(ours),
            }
        }
        Ok(())
    }

    /// The `new` rows that both sides know, as their merges have crossed or both have restored them. No base says
    /// who changed such a row, so any difference is a conflict. Leaves in `new` the rows that stay and are on one side.
    fn decide_shared(
        &mut self,
        merge: &ThreeWay,
        columns: &[MatchedColumn],
        new: &mut PerSide<RoaringTreemap>,
        conflicts: &mut Conflicts,
    ) -> Result<()> {
        let PerSide { ours, theirs } = &merge.sides;
        let across = &merge.across;
        let shared = &new.ours - &self.only_ours;
        let their_shared = across.to_right.apply(&shared);
        self.brought -= &their_shared;
        new.ours -= &shared;
        new.theirs -= their_shared;
        for places in columns
            .iter()
            .filter(|column| column.rule == ColumnRule::ByRow)
            .filter_map(MatchedColumn::both_places)
        {
            if !across.is_same_field([places.ours, places.theirs]) {
                let counterpart = |id| across.to_right.get(id);
                self.disputed |= differing(
                    (&ours.table, places.ours),
                    (&theirs.table, places.theirs),
                    &shared,
                    counterpart,
                    &merge.control,
                )?;
            }
        }
        if !self.disputed.is_empty() {
            conflicts.settle(format!("the sides differ in {}", merge.name_rows(Some(Ours), &self.disputed)?));
        }
        if across.to_right.count() == ours.from_base.to_right.count() {
            return Ok(());
        }
        if merge.key.is_none() && ours.may_have_moved() && theirs.may_have_moved() {
            conflicts
                .refuse("their merges have crossed, and both have updated rows; name a key with `on`".into());
        }
        for (side, to_other) in [(Ours, &across.to_right), (Theirs, &across.to_left)] {
            let lost = to_other.known(&new[side]) - merge.sides[side].from_base.to_left.known(&new[side]);
            if lost.is_empty() {
                continue;
            }
            let remover = &merge.sides[side.other()];
            let sentence = format!("{:?} removed {}", remover.name(), merge.name_rows(Some(side), &lost)?);
            if merge.key.is_none() && remover.may_have_moved() {
                conflicts.refuse(format!("{sentence}; name a key with `on`, to find any that it updated"));
            } else if conflicts.settle(sentence) != side {
                new[side] -= &lost;
                if side == Ours { self.deleted |= lost } else { self.brought -= lost }
            }
        }
        Ok(())
    }
}

pub(super) fn union<'a>(sets: impl IntoIterator<Item = &'a RoaringTreemap>) -> RoaringTreemap {
    sets.into_iter().fold(RoaringTreemap::new(), |all, set| all | set)
}

/// The ids that `side` has for those of the base's rows `sought`, all of which it has removed, that it has added again.
fn find_moved(
    merge: &ThreeWay,
    side: MergeSide,
    sought: &RoaringTreemap,
    conflicts: &mut Conflicts,
) -> Result<BTreeMap<u64, u64>> {
    let own = &merge.sides[side];
    let control = &merge.control;
    let mut moved = BTreeMap::new();
    if sought.is_empty() || own.added.is_empty() {
        return Ok(moved);
    }
    let mut keyless = sought.clone();
    if let (Some(old_key), Some(new_key)) = (merge.key_in(None), merge.key_in(Some(side))) {
        // All that it has removed, so that a key which repeats among those is found out.
        let old = merge.base.only(&own.removed, control)?;
        let pairs =
            paired_by_key((&old, &old_key), (&own.table.only(&own.added, control)?, &new_key), control)?;
        moved.extend(pairs.into_iter().filter(|(id, _)| sought.contains(*id)));
        let has_null = Filter::any(old_key.iter().map(|column| col(column).is_null()));
        keyless &=
            RoaringTreemap::from_iter(select_rows(&old, &has_null, 0..old.next_row_id, control)?.iter());
    }
    if !keyless.is_empty() && own.may_have_moved() {
        conflicts.refuse(format!(
            "{:?} updated or deleted, and {:?} also changed or wrote a column for, {}; name a key with `on` that tells \
             which",
            own.name(),
            merge.sides[side.other()].name(),
            merge.name_rows(None, &keyless)?
        ));
    }
    Ok(moved)
}
