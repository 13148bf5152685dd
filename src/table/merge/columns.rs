//! Which columns a merge leaves, under what names, and with what metadata.

use std::collections::{BTreeSet, HashSet};

use arrow_schema::{Field, Metadata};

use super::conflicts::Conflicts;
use super::sides::{MergeSide, PerSide, ThreeWay, changer};
use crate::convert::common_field;
use crate::table::change::{COLUMN_NOTES, follow_column};

/// Where the values of a column come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnRule {
    /// Each row's from the side that changed the row.
    ByRow,
    /// From the side that added, replaced or cast it, for the rows which that side has.
    Owned(MergeSide),
    /// Both did. That is a conflict unless they agree.
    Contested,
}

/// A column of the result, and its place in each version that has it.
pub(super) struct MatchedColumn {
    pub name: String,
    pub base: Option<usize>,
    pub places: PerSide<Option<usize>>,
    pub rule: ColumnRule,
}

impl MatchedColumn {
    pub fn field<'a>(&self, merge: &'a ThreeWay, side: MergeSide) -> Option<&'a Field> {
        self.places[side].map(|place| merge.sides[side].table.schema.field(place))
    }

    pub fn both_places(&self) -> Option<PerSide<usize>> {
        Some(PerSide { ours: self.places.ours?, theirs: self.places.theirs? })
    }
}

/// A field for the values of both, whose types may each have grown.
pub(super) fn grown(ours: &Field, theirs: &Field) -> Option<Field> {
    let is_nullable = ours.is_nullable() || theirs.is_nullable();
    let [ours, theirs] = [ours, theirs].map(|field| field.clone().with_nullable(is_nullable));
    common_field(&ours, &theirs, true)
}

/// Ours come first, in their order.
pub(super) fn match_columns(merge: &ThreeWay, conflicts: &mut Conflicts) -> Vec<MatchedColumn> {
    let mut columns: Vec<_> =
        (0..merge.base.field_ids.len()).filter_map(|place| inherited(merge, place, conflicts)).collect();
    let mut added = PerSide::of(|side| {
        let side = &merge.sides[side];
        let inherited: HashSet<_> = side.columns.iter().flatten().map(|(place, _)| *place).collect();
        (0..side.table.field_ids.len()).filter(|place| !inherited.contains(place)).collect::<BTreeSet<_>>()
    });
    let name = |side: MergeSide, place: usize| merge.sides[side].table.schema.field(place).name().clone();
    for place in added.ours {
        let name = name(MergeSide::Ours, place);
        let twin =
            merge.across.column(place).or_else(|| merge.sides.theirs.table.schema.index_of(&name).ok());
        let twin = twin.filter(|twin| added.theirs.remove(twin));
        let rule = if twin.is_some() { ColumnRule::Contested } else { ColumnRule::Owned(MergeSide::Ours) };
        columns.push(MatchedColumn {
            name,
            base: None,
            places: PerSide { ours: Some(place), theirs: twin },
            rule,
        });
    }
    columns.extend(added.theirs.into_iter().map(|place| MatchedColumn {
        name: name(MergeSide::Theirs, place),
        base: None,
        places: PerSide { ours: None, theirs: Some(place) },
        rule: ColumnRule::Owned(MergeSide::Theirs),
    }));
    columns.sort_by_key(|column| (column.places.ours.unwrap_or(usize::MAX), column.places.theirs));
    let mut names = HashSet::new();
    for column in columns.iter().filter(|column| !names.insert(&column.name)) {
        conflicts.refuse(format!("two columns would be named {:?}; rename one", column.name));
    }
    if columns.is_empty() {
        conflicts.refuse("between them, the sides have dropped every column".into());
    }
    columns
}

/// What becomes of the base's column at `place`. `None` if it is dropped.
fn inherited(merge: &ThreeWay, place: usize, conflicts: &mut Conflicts) -> Option<MatchedColumn> {
    let old = merge.base.schema.field(place).name();
    let found = PerSide::of(|side| merge.sides[side].columns[place]);
    let places = PerSide::of(|side| found[side].map(|(place, _)| place));
    let fields = PerSide::of(|side| places[side].map(|place| merge.sides[side].table.schema.field(place)));
    let replacers: Vec<_> =
        MergeSide::BOTH.into_iter().filter(|&side| found[side].is_some_and(|(_, is_new)| is_new)).collect();
    let (Some(ours), Some(theirs)) = (fields.ours, fields.theirs) else {
        let &side = replacers.first()?;
        let [replacer, dropper] = [side, side.other()].map(|side| merge.sides[side].name());
        let winner =
            conflicts.settle(format!("{replacer:?} replaced the column {old:?}, and {dropper:?} dropped it"));
        let rule = ColumnRule::Owned(side);
        return (winner == side).then(|| MatchedColumn {
            name: old.clone(),
            base: Some(place),
            places,
            rule,
        });
    };
    let names = PerSide { ours: ours.name(), theirs: theirs.name() };
    let namer = changer(&old, &names).unwrap_or_else(|| {
        conflicts
            .settle(format!("the column {old:?} was renamed to both {:?} and {:?}", names.ours, names.theirs))
    });
    let rule = match replacers[..] {
        [] if grown(ours, theirs).is_some() => ColumnRule::ByRow,
        [side] => ColumnRule::Owned(side),
        _ => ColumnRule::Contested,
    };
    Some(MatchedColumn { name: names[namer].clone(), base: Some(place), places, rule })
}

/// Each key from the side that changed it. Where both did, `decide` picks one.
pub(super) fn merged_metadata(
    base: &Metadata,
    sides: PerSide<&Metadata>,
    mut decide: impl FnMut(&str) -> MergeSide,
) -> Metadata {
    let keys: BTreeSet<_> = sides.ours.iter().chain(sides.theirs.iter()).map(|(key, _)| key).collect();
    let entry = |key: &String| {
        let values = PerSide::of(|side| sides[side].get(key));
        let side = changer(&base.get(key), &values).unwrap_or_else(|| decide(key));
        Some((key.clone(), values[side]?.clone()))
    };
    keys.into_iter().filter_map(entry).collect()
}

pub(super) fn table_metadata(
    merge: &ThreeWay,
    columns: &[MatchedColumn],
    conflicts: &mut Conflicts,
) -> Metadata {
    let mut has_our_notes = false;
    let sides = PerSide::of(|side| merge.sides[side].table.schema.metadata());
    let mut metadata = merged_metadata(merge.base.schema.metadata(), sides, |key| {
        // Nobody set these: they followed the columns of each side.
        if COLUMN_NOTES.contains(&key) {
            has_our_notes = true;
            return MergeSide::Ours;
        }
        conflicts.settle(format!("both sides set the metadata key {key:?}"))
    });
    if has_our_notes {
        for (place, field) in merge.sides.ours.table.schema.fields().iter().enumerate() {
            let now =
                columns.iter().find(|column| column.places.ours == Some(place)).map(|column| &*column.name);
            if now != Some(field.name()) {
                follow_column(&mut metadata, field.name(), now);
            }
        }
    }
    metadata
}
