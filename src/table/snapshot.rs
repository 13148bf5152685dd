//! One version of a table, in memory: its schema, fragments and indexes.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::fragment::Fragment;
use super::index_entry::IndexEntry;
use crate::base::{Control, FieldId, Result};
use crate::io::Store;

/// An immutable view of one version.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) store: Store,
    pub(crate) version: u64,
    pub(crate) schema: SchemaRef,
    /// The id of each of the schema's columns.
    pub(crate) field_ids: Vec<FieldId>,
    pub(crate) fragments: Fragments,
    pub(crate) indexes: Vec<IndexEntry>,
    /// Above every row id that the table has ever used. Ids can be sparse: size nothing by this.
    pub(crate) next_row_id: u64,
}

/// A version's fragments, in id order. Derefs to a slice of them.
#[derive(Clone, Default)]
pub(crate) struct Fragments {
    list: Vec<Arc<Fragment>>,
    /// The live rows in each fragment and all before it.
    ends: Vec<u64>,
}

impl Fragments {
    /// How many live rows they hold.
    pub(crate) fn live_rows(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The fragment that holds the live row at `position`, and the row's position within it.
    #[inline]
    pub(crate) fn at_position(&self, position: u64) -> Option<(usize, u64)> {
        let at = self.ends.partition_point(|&end| end <= position);
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        (at < self.list.len()).then(|| (at, position - start))
    }

    /// The fragment that holds the live row `id`, and the row's offset within it.
    #[inline]
    pub(crate) fn find(&self, id: u64, control: &Control) -> Result<Option<(usize, u64)>> {
        let at = self.list.partition_point(|fragment| fragment.span().end <= id);
        let Some(fragment) = self.list.get(at) else { return Ok(None) };
        Ok(fragment.row_map(control)?.offset_of(id).map(|offset| (at, offset)))
    }

    /// The places of the fragments whose spans overlap `ids`.
    pub(crate) fn overlapping(&self, ids: Range<u64>) -> Range<usize> {
        let from = self.list.partition_point(|fragment| fragment.span().end <= ids.start);
        let len = self.list[from..].partition_point(|fragment| fragment.span().start < ids.end);
        from..if ids.is_empty() { from } else { from + len }
    }

    /// How many live rows have ids in `ids`.
    pub(crate) fn count(&self, ids: Range<u64>, control: &Control) -> Result<u64> {
        let count = |fragment: &Arc<Fragment>| {
            if ids.start <= fragment.span().start && fragment.span().end <= ids.end {
                return Ok(fragment.live_rows());
            }
            let rows = fragment.row_map(control)?;
            Ok(rows.live_count(rows.offsets_within(ids.clone())))
        };
        self.list[self.overlapping(ids.clone())].iter().map(count).sum()
    }
}

impl FromIterator<Arc<Fragment>> for Fragments {
    fn from_iter<I: IntoIterator<Item = Arc<Fragment>>>(fragments: I) -> Self {
        let list: Vec<_> = fragments.into_iter().collect();
        let ends = list.iter().scan(0, |end, fragment| {
            *end += fragment.live_rows();
            Some(*end)
        });
        Self { ends: ends.collect(), list }
    }
}

impl std::ops::Deref for Fragments {
    type Target = [Arc<Fragment>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}
