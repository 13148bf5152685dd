//! The three versions of a merge, and how the rows and columns of each side answer to those of the base.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::conflicts::listing;
use crate::base::{ColumnPath, Control, Error, Result, named};
use crate::table::history::{Alignment, describe_row, differing, key_places};
use crate::table::version::Snapshot;

/// One of the two branches of a merge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MergeSide {
    /// The one that is merged into.
    Ours,
    /// The one that is merged.
    Theirs,
}

named!(MergeSide as "side" { Ours = "ours", Theirs = "theirs" });

impl MergeSide {
    pub(super) const BOTH: [Self; 2] = [Self::Ours, Self::Theirs];

    pub(super) fn other(self) -> Self {
        if self == Self::Ours { Self::Theirs } else { Self::Ours }
    }
}

/// A value for each side.
#[derive(Clone, Copy, Default)]
pub(super) struct PerSide<T> {
    pub ours: T,
    pub theirs: T,
}

impl<T> PerSide<T> {
    pub fn of(mut value: impl FnMut(MergeSide) -> T) -> Self {
        Self { ours: value(MergeSide::Ours), theirs: value(MergeSide::Theirs) }
    }

    pub fn try_of(mut value: impl FnMut(MergeSide) -> Result<T>) -> Result<Self> {
        Ok(Self { ours: value(MergeSide::Ours)?, theirs: value(MergeSide::Theirs)? })
    }
}

impl<T> Index<MergeSide> for PerSide<T> {
    type Output = T;

    fn index(&self, side: MergeSide) -> &T {
        if side == MergeSide::Ours { &self.ours } else { &self.theirs }
    }
}

impl<T> IndexMut<MergeSide> for PerSide<T> {
    fn index_mut(&mut self, side: MergeSide) -> &mut T {
        if side == MergeSide::Ours { &mut self.ours } else { &mut self.theirs }
    }
}

/// The side whose value stands. `None` if both have changed it, and differently.
pub(super) fn changer<T: PartialEq>(base: &T, sides: &PerSide<T>) -> Option<MergeSide> {
    if sides.theirs == *base || sides.theirs == sides.ours {
        Some(MergeSide::Ours)
    } else {
        (sides.ours == *base).then_some(MergeSide::Theirs)
    }
}

/// One branch, against the base.
pub(super) struct Divergence {
    pub table: Arc<Snapshot>,
    /// With the base on the left.
    pub from_base: Alignment,
    /// For each column of the base: its place here, and whether it was replaced or cast.
    pub columns: Vec<Option<(usize, bool)>>,
    /// The base's ids of the rows that it lacks, and its own of those that the base lacks.
    pub removed: RoaringTreemap,
    pub added: RoaringTreemap,
    /// The removed rows that were found again by their keys, and their ids here. They are sought only where it matters.
    pub moved: BTreeMap<u64, u64>,
}

impl Divergence {
    fn new(base: &Arc<Snapshot>, table: &Arc<Snapshot>, control: &Control) -> Result<Self> {
        let from_base = Alignment::new(base, table)?;
        let kept: Vec<_> = (0..base.field_ids.len()).map(|place| from_base.column(place)).collect();
        let column = |(place, own): (usize, &Option<usize>)| match own {
            Some(own) => Some((*own, false)),
            None => {
                let namesake = table.schema.index_of(base.schema.field(place).name()).ok();
                namesake.filter(|_| !kept.contains(&namesake)).map(|own| (own, true))
            }
        };
        Ok(Self {
            table: table.clone(),
            columns: kept.iter().enumerate().map(column).collect(),
            removed: from_base.only_left(control)?,
            added: from_base.only_right(control)?,
            moved: BTreeMap::new(),
            from_base,
        })
    }

    pub fn name(&self) -> &str {
        self.table.store.branch_name()
    }

    /// Whether some of the rows that it has added may be ones that it has removed.
    pub fn may_have_moved(&self) -> bool {
        self.added.min().is_some_and(|first| first < self.table.root().end_of_moved())
    }

    /// The id here of a row of the base.
    pub fn id_of(&self, base: u64) -> Option<u64> {
        if self.removed.contains(base) {
            self.moved.get(&base).copied()
        } else {
            self.from_base.to_right.get(base)
        }
    }

    pub fn ids_of(&self, base: &RoaringTreemap) -> RoaringTreemap {
        let mut ids = self.from_base.to_right.apply(&(base - &self.removed));
        ids.extend((base & &self.removed).iter().filter_map(|id| self.moved.get(&id)));
        ids
    }

    /// The base's ids of the rows that it has under no id.
    pub fn deleted(&self) -> RoaringTreemap {
        &self.removed - RoaringTreemap::from_iter(self.moved.keys())
    }
}

pub(super) struct ThreeWay {
    pub base: Arc<Snapshot>,
    pub sides: PerSide<Divergence>,
    /// With ours on the left.
    pub across: Alignment,
    /// The places in the base of the columns by which rows are known. Both sides have them.
    pub key: Option<Vec<usize>>,
    pub control: Control,
}

impl ThreeWay {
    pub fn new(
        base: &Arc<Snapshot>,
        ours: &Arc<Snapshot>,
        theirs: &Arc<Snapshot>,
        control: &Control,
    ) -> Result<Self> {
        let tables = PerSide { ours, theirs };
        Ok(Self {
            base: base.clone(),
            sides: PerSide::try_of(|side| Divergence::new(base, tables[side], control))?,
            across: Alignment::new(ours, theirs)?,
            key: None,
            control: control.clone(),
        })
    }

    /// Takes the columns that are `given`, by our names for them, or else the first unique key that will do.
    pub fn choose_key(&mut self, given: Option<&[ColumnPath]>) -> Result<()> {
        let in_base = |side: MergeSide, places: Vec<usize>| -> Option<Vec<usize>> {
            let column = |place| {
                let columns = &self.sides[side].columns;
                let at = columns.iter().position(|own| own.is_some_and(|(own, _)| own == place))?;
                self.sides[side.other()].columns[at].map(|_| at)
            };
            places.into_iter().map(column).collect()
        };
        self.key = match given {
            Some(given) => {
                let key = in_base(MergeSide::Ours, key_places(&self.sides.ours.table, given)?);
                Some(key.ok_or_else(|| {
                    Error::invalid("a key's columns must be on both sides, and older than the branch")
                })?)
            }
            None => MergeSide::BOTH.into_iter().find_map(|side| {
                let table = &self.sides[side].table;
                let unique = table.indexed_keys().filter(|(_, is_unique)| *is_unique);
                unique.filter_map(|(key, _)| in_base(side, key_places(table, &key).ok()?)).min()
            }),
        };
        Ok(())
    }

    /// The key's columns as a side names them, or with `None` as the base does.
    pub fn key_in(&self, side: Option<MergeSide>) -> Option<Vec<ColumnPath>> {
        let name = |&place: &usize| match side.map(|side| &self.sides[side]) {
            Some(side) => Some(side.table.schema.field(side.columns[place]?.0).name().into()),
            None => Some(self.base.schema.field(place).name().into()),
        };
        self.key.as_ref()?.iter().map(name).collect()
    }

    /// Names rows of a side, or with `None` of the base, by their keys. Without one, the first column has to do.
    pub fn name_rows(&self, side: Option<MergeSide>, ids: &RoaringTreemap) -> Result<String> {
        let table = side.map_or(&self.base, |side| &self.sides[side].table);
        let key = self.key_in(side);
        let first = [table.schema.field(0).name().into()];
        listing(ids, |id| match &key {
            Some(key) => describe_row((table, key), id, &self.control),
            None => Ok(match describe_row((table, &first), id, &self.control) {
                Ok(value) => format!("_rowid {id} ({value:.60})"),
                Err(_) => format!("_rowid {id}"),
            }),
        })
    }

    /// Those of the base's rows `ids`, which both sides have, where the sides differ in the columns at `places`.
    pub fn disagreeing(&self, places: PerSide<usize>, ids: &RoaringTreemap) -> Result<RoaringTreemap> {
        let PerSide { ours, theirs } = &self.sides;
        let in_base: BTreeMap<_, _> = ids.iter().filter_map(|id| Some((ours.id_of(id)?, id))).collect();
        let found = differing(
            (&ours.table, places.ours),
            (&theirs.table, places.theirs),
            &in_base.keys().collect(),
            |id| theirs.id_of(in_base[&id]),
            &self.control,
        )?;
        Ok(found.iter().map(|id| in_base[&id]).collect())
    }
}
