//! Which rows and columns of two versions are the same ones, on one branch or across two.

use std::sync::Arc;

use roaring::RoaringTreemap;

use super::values::differing;
use crate::base::{Control, FieldId, Result};
use crate::table::manifest::IdMap;
use crate::table::version::{Fragment, Snapshot};

/// Two versions of one table. Either may be the older.
pub(crate) struct Alignment {
    pub left: Arc<Snapshot>,
    pub right: Arc<Snapshot>,
    /// From the row ids of one to those of the other. The rows need not be alive.
    pub to_right: IdMap,
    pub to_left: IdMap,
    /// From the left's field ids to the right's.
    fields: IdMap,
    /// The place of the right's column with each origin.
    places: foldhash::HashMap<FieldId, usize>,
}

impl Alignment {
    pub fn new(left: &Arc<Snapshot>, right: &Arc<Snapshot>) -> Result<Self> {
        let left_rows = left.manifest.row_lineage()?;
        let right_rows = right.manifest.row_lineage()?;
        Ok(Self {
            left: left.clone(),
            right: right.clone(),
            to_right: left_rows.map_to(&right_rows),
            to_left: right_rows.map_to(&left_rows),
            fields: left.manifest.field_lineage()?.map_to(&right.manifest.field_lineage()?),
            places: right.places_by_origin(),
        })
    }

    /// The left's ids of the rows that only it has.
    pub fn only_left(&self, control: &Control) -> Result<RoaringTreemap> {
        self.left.fragments.minus_through(&self.right.fragments, &self.to_right, control)
    }

    /// The right's ids of the rows that only it has.
    pub fn only_right(&self, control: &Control) -> Result<RoaringTreemap> {
        self.right.fragments.minus_through(&self.left.fragments, &self.to_left, control)
    }

    fn field(&self, left: FieldId) -> Option<FieldId> {
        self.fields.get(left.0.into()).map(|id| FieldId(id as u32))
    }

    /// Whether the right has ever had the left's column at `place`.
    pub fn knows_column(&self, place: usize) -> bool {
        self.field(self.left.origin_of(self.left.field_ids[place])).is_some()
    }

    /// The right's place of the left's column at `place`, unless that was dropped, replaced or cast.
    pub fn column(&self, place: usize) -> Option<usize> {
        self.places.get(&self.field(self.left.origin_of(self.left.field_ids[place]))?).copied()
    }

    /// Whether the columns at these places have one field id, and so the same values.
    pub fn is_same_field(&self, [left, right]: [usize; 2]) -> bool {
        self.field(self.left.field_ids[left]) == Some(self.right.field_ids[right])
    }

    /// The left's ids of the rows that both have, with other values in the columns at these places. Those that are
    /// `only_left` are not looked at.
    pub fn edited(
        &self,
        places: [usize; 2],
        only_left: &RoaringTreemap,
        control: &Control,
    ) -> Result<RoaringTreemap> {
        let mut suspects = RoaringTreemap::new();
        if self.is_same_field(places) {
            return Ok(suspects);
        }
        let holder = |fragment: &Fragment, id| {
            fragment.locate(id).map(|(file, column)| (fragment.files()[file].file, column))
        };
        for fragment in self.left.fragments.iter() {
            let ours = holder(fragment, self.left.field_ids[places[0]]);
            let twin = self.right.fragments.twin(fragment, &self.to_right);
            if twin.is_none_or(|twin| holder(twin, self.right.field_ids[places[1]]) != ours) {
                suspects |= fragment.live_ids(control)?;
            }
        }
        suspects -= only_left;
        differing(
            (&self.left, places[0]),
            (&self.right, places[1]),
            &suspects,
            |id| self.to_right.get(id),
            control,
        )
    }
}
