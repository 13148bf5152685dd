//! For one column of a merge's result: its field, and the rows whose values come from the side that does not carry them.

use std::sync::Arc;

use arrow_schema::{Field, Schema};
use roaring::RoaringTreemap;

use super::MergeReport;
use super::columns::{ColumnRule, MatchedColumn, grown, merged_metadata};
use super::conflicts::Conflicts;
use super::rows::{RowPlan, union};
use super::sides::MergeSide::{Ours, Theirs};
use super::sides::{MergeSide, PerSide, ThreeWay};
use crate::base::{Error, Result};
use crate::convert::GUESSED_KEY;
use crate::layout::blob::is_blob;
use crate::table::history::differing;
use crate::table::read::reread;
use crate::table::version::{NewCategories, POLARS_ENUM_KEY};
use crate::table::write::Intake;

pub(super) struct ColumnValues {
    pub field: Field,
    /// The side that wrote the whole column, if one did.
    pub owner: Option<MergeSide>,
    /// The column of each side that gives it values. A row is null if it gets none.
    pub places: PerSide<Option<usize>>,
    /// Whether a side's files can be read as `field`.
    pub is_native: PerSide<bool>,
    /// A side's ids of the rows that it carries, and whose values are the other's.
    pub foreign: PerSide<RoaringTreemap>,
    /// Our ids of the rows that both have, and whose values stay ours although theirs may differ.
    pub withheld: RoaringTreemap,
    /// Those that converted values bring.
    pub categories: NewCategories,
    /// Whether it needs a new field id. One id must name one value for a row on every branch.
    pub is_renewed: bool,
}

impl ColumnValues {
    pub fn new(
        merge: &ThreeWay,
        column: &MatchedColumn,
        rows: &RowPlan,
        conflicts: &mut Conflicts,
    ) -> Result<Self> {
        let mut values = match column.rule {
            ColumnRule::ByRow => Self::by_row(merge, column, rows, conflicts.winner()),
            ColumnRule::Owned(owner) => Self::owned(merge, column, owner, rows, conflicts)?,
            ColumnRule::Contested => {
                Self::owned(merge, column, contest(merge, column, rows, conflicts)?, rows, conflicts)?
            }
        };
        values.field.set_name(&column.name);
        values.merge_metadata(merge, column, conflicts);
        let is_touched = |theirs| {
            column.base.is_none_or(|base| !merge.sides.theirs.from_base.is_same_field([base, theirs]))
        };
        values.is_renewed = values.owner == Some(Theirs)
            || column.places.theirs.is_some_and(is_touched)
            || !(values.foreign.ours.is_empty() && values.foreign.theirs.is_empty());
        Ok(values)
    }

    fn plain(field: Field, column: &MatchedColumn, owner: Option<MergeSide>) -> Self {
        Self {
            field,
            owner,
            places: column.places,
            is_native: PerSide { ours: true, theirs: true },
            foreign: PerSide::default(),
            withheld: RoaringTreemap::new(),
            categories: NewCategories::default(),
            is_renewed: false,
        }
    }

    fn by_row(merge: &ThreeWay, column: &MatchedColumn, rows: &RowPlan, winner: MergeSide) -> Self {
        let fields = column.field(merge, Ours).zip(column.field(merge, Theirs));
        let field =
            fields.and_then(|(ours, theirs)| grown(ours, theirs)).expect("the rule says that there is one");
        let mut values = Self::plain(field, column, None);
        let edited =
            union(column.base.iter().flat_map(|&base| [&rows.edits.ours[base], &rows.edits.theirs[base]]));
        values.foreign.ours = merge.sides.ours.ids_of(&(&edited & &rows.taken));
        values.withheld = merge.sides.ours.ids_of(&(edited - &rows.taken));
        *(if winner == Theirs { &mut values.foreign.ours } else { &mut values.withheld }) |= &rows.disputed;
        values
    }

    fn owned(
        merge: &ThreeWay,
        column: &MatchedColumn,
        owner: MergeSide,
        rows: &RowPlan,
        conflicts: &mut Conflicts,
    ) -> Result<Self> {
        let other = owner.other();
        let field = column.field(merge, owner).expect("an owner has its column");
        let mut values = Self::plain(field.clone(), column, Some(owner));
        let is_carried = |side: MergeSide, ids: RoaringTreemap| {
            if side == Ours { ids - &rows.deleted } else { ids & &rows.brought }
        };
        // Of the rows that the other side carries: those that the owner has too, and those that it lacks.
        let linked = RoaringTreemap::from_iter(rows.links[other].keys());
        let unmatched =
            is_carried(other, (if other == Ours { &rows.only_ours } else { &rows.brought }) - &linked);
        let matched = is_carried(other, if other == Ours { in_both(merge, rows)? } else { linked });

        let mut updated = surviving_updates(merge, column, owner, rows, conflicts)?;
        let used = &unmatched | merge.sides[other].ids_of(&updated);
        match column.field(merge, other) {
            Some(theirs) if !used.is_empty() => {
                values.field.set_nullable(field.is_nullable() || theirs.is_nullable());
                values.is_native[other] = theirs.data_type() == field.data_type()
                    && is_blob(theirs) == is_blob(field)
                    && theirs.extension_type_name() == field.extension_type_name()
                    && theirs.extension_type_metadata() == field.extension_type_metadata();
                if !values.is_native[other]
                    && let Err(cause) = values.admit(merge, (other, theirs), &used)?
                {
                    let [owner_name, other_name] = [owner, other].map(|side| merge.sides[side].name());
                    conflicts.settle_for(owner, format!(
                        "values that {other_name:?} wrote do not fit the type that {owner_name:?} gave the column {:?} \
                         ({cause}); cast it there too, or let them be null",
                        column.name
                    ));
                    values.places[other] = None;
                    updated.clear();
                }
            }
            _ => values.places[other] = None,
        }
        if values.places[other].is_none() && !unmatched.is_empty() {
            values.field.set_nullable(true);
        }
        let updated = PerSide::of(|side| is_carried(side, merge.sides[side].ids_of(&updated)));
        values.foreign[other] = matched - &updated[other];
        values.foreign[owner] = updated[owner].clone();
        if owner == Theirs {
            values.withheld = updated.ours;
        }
        Ok(values)
    }

    /// Finds out whether the values of a side's rows `ids` convert, and notes their categories.
    fn admit(
        &mut self,
        merge: &ThreeWay,
        (side, given): (MergeSide, &Field),
        ids: &RoaringTreemap,
    ) -> Result<Result<()>> {
        let mut intake = Intake::new(Arc::new(Schema::new(vec![self.field.clone().with_name(given.name())])));
        let rows = merge.sides[side].table.only(ids, &merge.control)?;
        for read in reread(&rows, &[given.name().into()], 0..u64::MAX, &merge.control)? {
            match intake.take(&read?.0) {
                Err(error @ (Error::InvalidInput(_) | Error::Unsupported(_))) => return Ok(Err(error)),
                taken => drop(taken?),
            }
        }
        self.field = intake.schema.field(0).clone();
        self.categories = intake.categories;
        Ok(Ok(()))
    }

    fn merge_metadata(&mut self, merge: &ThreeWay, column: &MatchedColumn, conflicts: &mut Conflicts) {
        let (Some(ours), Some(theirs)) = (column.field(merge, Ours), column.field(merge, Theirs)) else {
            return;
        };
        let fields = PerSide { ours, theirs };
        if let Some(base) = column.base.filter(|_| column.rule != ColumnRule::Contested) {
            let base = merge.base.schema.field(base).metadata();
            let metadata =
                merged_metadata(base, PerSide::of(|side| fields[side].metadata()), |key| match key {
                    // It is made anew from the categories.
                    POLARS_ENUM_KEY => self.owner.unwrap_or(Ours),
                    _ => conflicts.settle(format!(
                        "both sides set the metadata key {key:?} of the column {:?}",
                        column.name
                    )),
                });
            self.field.set_metadata(metadata);
        }
        let has_values =
            |side| self.places[side].is_some() && !fields[side].metadata().contains_key(GUESSED_KEY);
        if MergeSide::BOTH.into_iter().any(has_values) {
            self.field.metadata_mut().remove(GUESSED_KEY);
        }
    }

    /// Whether each row of ours that they have too gets their value, apart from those `withheld`.
    pub fn follows_theirs(&self) -> bool {
        self.owner != Some(Ours)
    }
}

/// Our ids of the rows that both sides have.
fn in_both(merge: &ThreeWay, rows: &RowPlan) -> Result<RoaringTreemap> {
    let same_birth = merge.sides.ours.table.fragments.live_ids(&merge.control)? - &rows.only_ours;
    Ok(same_birth | RoaringTreemap::from_iter(rows.links.ours.keys()))
}

/// The side whose column stands, of two that have each written it.
fn contest(
    merge: &ThreeWay,
    column: &MatchedColumn,
    rows: &RowPlan,
    conflicts: &mut Conflicts,
) -> Result<MergeSide> {
    let PerSide { ours, theirs } = &merge.sides;
    let places = column.both_places().expect("both have a contested column");
    let [our_type, their_type] =
        [ours.table.schema.field(places.ours), theirs.table.schema.field(places.theirs)]
            .map(Field::data_type);
    let how = if our_type == their_type {
        let counterpart = |id| rows.counterpart(merge, Ours, id);
        let shared = in_both(merge, rows)?;
        let found = differing(
            (&ours.table, places.ours),
            (&theirs.table, places.theirs),
            &shared,
            counterpart,
            &merge.control,
        )?;
        if found.is_empty() {
            return Ok(Ours);
        }
        format!("with other values in {}", merge.name_rows(Some(Ours), &found)?)
    } else {
        format!("as {our_type} and as {their_type}")
    };
    Ok(conflicts.settle(format!("both sides wrote the column {:?}, {how}", column.name)))
}

/// The base's ids of the rows in which the other side's update of a column outlasts the `owner`'s replacing it.
fn surviving_updates(
    merge: &ThreeWay,
    column: &MatchedColumn,
    owner: MergeSide,
    rows: &RowPlan,
    conflicts: &mut Conflicts,
) -> Result<RoaringTreemap> {
    let (Some(base), Some(places)) = (column.base, column.both_places()) else {
        return Ok(RoaringTreemap::new());
    };
    let own = &merge.sides[owner];
    let updated = &rows.edits[owner.other()][base] - own.deleted();
    let rewritten = differing(
        (&merge.base, base),
        (&own.table, places[owner]),
        &updated,
        |id| own.id_of(id),
        &merge.control,
    )?;
    let clashing = merge.disagreeing(places, &rewritten)?;
    let mut surviving = updated - rewritten;
    if !clashing.is_empty() {
        let updater = merge.sides[owner.other()].name();
        let named = merge.name_rows(None, &clashing)?;
        let sentence = format!(
            "{:?} replaced the column {:?}, and {updater:?} updated it in {named}",
            own.name(),
            column.name
        );
        if conflicts.settle(sentence) != owner {
            surviving |= clashing;
        }
    }
    Ok(surviving)
}

pub(super) fn report(merge: &ThreeWay, rows: &RowPlan, values: &[ColumnValues]) -> MergeReport {
    let ours = merge.sides.ours.table.schema.fields();
    let updated =
        union(values.iter().filter(|column| column.owner != Some(Theirs)).map(|column| &column.foreign.ours))
            .len();
    let is_changed = |column: &&ColumnValues| {
        column.owner == Some(Theirs)
            || column.places.ours.is_none_or(|place| ours[place].name() != column.field.name())
    };
    let mut columns: Vec<_> =
        values.iter().filter(is_changed).map(|column| column.field.name().clone()).collect();
    let is_left = |place: usize| {
        values
            .iter()
            .any(|column| column.places.ours == Some(place) || column.field.name() == ours[place].name())
    };
    columns.extend((0..ours.len()).filter(|&place| !is_left(place)).map(|place| ours[place].name().clone()));
    MergeReport {
        added: rows.brought.len() + updated,
        removed: rows.deleted.len() + updated,
        columns,
        conflicts: Vec::new(),
    }
}
