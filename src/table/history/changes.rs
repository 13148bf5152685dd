//! The rows by which two versions differ, and which of them are updates.

use std::sync::Arc;

use roaring::RoaringTreemap;

use super::alignment::Alignment;
use super::values::{key_places, paired_by_key};
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::col;
use crate::table::Table;
use crate::table::branch::{head_of, unless_gone};
use crate::table::read::Take;
use crate::table::select::select_rows;
use crate::table::version::{Snapshot, VersionRef};

/// The rows by which two versions differ, as read-only views. An updated row is in both.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Changes {
    /// The rows that were added, with the columns of the later version.
    pub added: Table,
    /// The rows that were removed, with the columns of the earlier version.
    pub removed: Table,
    /// All of the later version, which knows its keys.
    later: Table,
}

/// [`Changes`] in which a row that was removed and one that was added under its key count as an update.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PairedChanges {
    /// The added rows whose keys are new.
    pub inserted: Table,
    /// The removed rows whose keys are gone.
    pub deleted: Table,
    /// The updated rows as they were.
    pub before: Take,
    /// The same rows, in the same order, as they are.
    pub after: Take,
}

impl Table {
    /// The rows that were added and removed between the version `since` and this handle's. A row is in both if it
    /// was updated, if one of its columns was replaced or cast, or if a new column has a value for it. A row that was
    /// updated in place counts only if its values differ.
    ///
    /// A name that no tag has may be a branch's, and then stands for its latest version.
    pub fn changes(&self, since: impl Into<VersionRef>) -> Result<Changes> {
        let since = since.into();
        let earlier = match (self.checkout(since.clone()), &since) {
            (Err(Error::NotFound(_)), VersionRef::Tag(name)) if !self.tags()?.contains_key(name) => {
                let missing = || {
                    Error::not_found(format!("no tag {name:?}, and no such branch")).at_path(self.location())
                };
                unless_gone(head_of(&self.snapshot, name))?.ok_or_else(missing)?
            }
            (found, _) => found?.snapshot,
        };
        self.changes_from(&Self::on(earlier, &self.control))
    }

    /// [`changes`](Self::changes) since the version of another handle, on any branch of this table.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](Error::InvalidInput) if it is a handle on another table.
    pub fn changes_from(&self, earlier: &Self) -> Result<Changes> {
        [self, earlier].iter().try_for_each(|table| table.refuse_in_transaction("compare versions"))?;
        if self.snapshot.root().family() != earlier.snapshot.root().family() {
            return Err(Error::invalid("only versions and branches of one table can be compared"));
        }
        let control = &self.control;
        let both = Alignment::new(&self.snapshot, &earlier.snapshot)?;
        let added = both.only_left(control)?;
        let changed = rows_with_new_values(&both, &added, control)?;
        let removed = both.only_right(control)? | both.to_right.apply(&changed);
        Ok(Changes {
            added: view(&both.left, added | changed, control)?,
            removed: view(&both.right, removed, control)?,
            later: Self::on(self.snapshot.clone(), &Control::default()),
        })
    }
}

impl Changes {
    /// The key that [`paired`](Self::paired) would by default go by; see [`Table::default_key`].
    pub fn default_key(&self) -> Result<Vec<ColumnPath>> {
        self.later.default_key()
    }

    /// Pairs each removed row with the added one that has the same values in the columns `on`.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let paired = table.changes("release")?.paired(["id"])?;
    /// let (old, new) = (paired.before.run()?, paired.after.run()?);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](Error::InvalidInput) if a key repeats among the added rows, or among the removed.
    pub fn paired(&self, on: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Result<PairedChanges> {
        let on: Vec<_> = on.into_iter().map(Into::into).collect();
        let control = &self.later.control;
        let added = &self.added.snapshot;
        let removed = &self.removed.snapshot;
        [added, removed].iter().try_for_each(|rows| key_places(rows, &on).map(drop))?;
        let (after, before): (Vec<_>, Vec<_>) =
            paired_by_key((added, &on), (removed, &on), control)?.into_iter().unzip();
        let rest = |rows: &Arc<Snapshot>, paired: &[u64]| {
            view(rows, rows.fragments.live_ids(control)? - RoaringTreemap::from_iter(paired), control)
        };
        Ok(PairedChanges {
            inserted: rest(added, &after)?,
            deleted: rest(removed, &before)?,
            before: self.removed.take_ids(&before),
            after: self.added.take_ids(&after),
        })
    }
}

fn view(rows: &Snapshot, ids: RoaringTreemap, control: &Control) -> Result<Table> {
    Ok(Table::read_only(rows.only(ids, control)?.as_view()?))
}

/// The rows of the later version, on the left, that the earlier one has too, and that have values which it lacks.
fn rows_with_new_values(
    both: &Alignment,
    added: &RoaringTreemap,
    control: &Control,
) -> Result<RoaringTreemap> {
    let fields = both.left.schema.fields();
    let kept: Vec<_> = (0..fields.len()).map(|place| both.column(place)).collect();
    let mut rows = RoaringTreemap::new();
    for (place, field) in fields.iter().enumerate() {
        let namesake = both.right.schema.index_of(field.name()).ok();
        rows |= match kept[place] {
            Some(was) => both.edited([place, was], added, control)?,
            None if namesake.is_some() && !kept.contains(&namesake) => {
                both.left.fragments.live_ids(control)?
            }
            None => {
                let ids = 0..both.left.next_row_id;
                select_rows(&both.left, &col(field.name()).is_not_null(), ids, control)?.iter().collect()
            }
        };
    }
    Ok(rows - added)
}
