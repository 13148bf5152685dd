//! Updates that write only the columns that change, and leave rows their ids and places.
//!
//! Each such column gets a new field id, as a replaced one does, and remembers its *origin*. Fragments with a
//! changed row gain a file of the columns, and the others keep their files under the new ids.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::staged::renumbered;
use crate::base::{FieldId, Result};
use crate::file::ColumnRequest;
use crate::layout::blob::is_blob;
use crate::layout::nesting::combine::{self, in_parts};
use crate::table::draft::Draft;
use crate::table::indexing::Rebuilt;
use crate::table::read::reread;
use crate::table::version::{Columns, Fragment, Fragments, NewCategories};
use crate::table::write::{ColumnWriter, conform};

/// Rows that take less than this always move. A new field id makes racing writers repeat their work.
const LEAST_MOVED_BYTES: u64 = 1 << 20;
/// For the same reason, rows stay only if that writes this many times less.
const ADVANTAGE: u64 = 2;
/// What one more file is worth, and an entry of the manifest.
const FILE_BYTES: u64 = 16 << 10;
const ENTRY_BYTES: u64 = 128;

/// Takes the new values of some rows, and their ids.
pub(super) type Emit<'a> = dyn FnMut(&RecordBatch, &[u64]) -> Result<()> + 'a;

/// One change's choice and files, kept from one attempt to the next.
#[derive(Default)]
pub(super) struct InPlace {
    /// It is made once. The later changes of a transaction remember which rows they have seen, by id.
    is_chosen: Option<bool>,
    /// The columns of `written`.
    columns: Option<Columns>,
    /// By first row id.
    written: foldhash::HashMap<u64, Arc<Fragment>>,
    rebuilt: Rebuilt,
}

impl InPlace {
    /// Whether to write `columns` in place, rather than move the live rows of `changed`.
    pub fn is_chosen(&mut self, draft: &Draft, columns: &Columns, changed: &Fragments) -> Result<bool> {
        // The unchanged blobs of such a column would be copied.
        if columns.schema.fields().iter().any(|field| is_blob(field)) {
            return Ok(false);
        }
        if self.is_chosen.is_none() {
            let moved = moved_bytes(draft, changed);
            let is_cheaper =
                moved >= LEAST_MOVED_BYTES && in_place_bytes(draft, columns, changed)? <= moved / ADVANTAGE;
            self.is_chosen = Some(is_cheaper);
        }
        Ok(self.is_chosen == Some(true))
    }

    /// Gives the live rows of `changed` new values of `columns`. `new_values` emits them for a range of ids, in order.
    pub fn apply(
        &mut self,
        draft: &mut Draft,
        columns: &Columns,
        changed: &Fragments,
        new_values: impl Fn(&Draft, Range<u64>, &mut Emit<'_>) -> Result<()>,
    ) -> Result<()> {
        if changed.is_empty() || columns.ids.is_empty() {
            return Ok(());
        }
        let mut earlier = std::mem::take(&mut self.written);
        if self.columns.replace(columns.clone()).as_ref() != Some(columns) {
            earlier.clear();
        }
        for span in changed.iter().map(|rows| rows.span()) {
            let fragment = draft.fragments.starting_at(span.start).expect("the rows are of this draft");
            // Within a span, later fragments only ever have fewer of the ids. So as many are the same ones.
            let fits = |file: &Arc<Fragment>| {
                span.end <= draft.settled_ids && file.span() == span && file.rows() == fragment.rows()
            };
            let file = match earlier.remove(&span.start).filter(fits) {
                Some(file) => file,
                None => patched(draft, columns, fragment, |emit| new_values(draft, span.clone(), emit))?,
            };
            self.written.insert(span.start, file);
            draft.control.progress("updating fragments", self.written.len() as u64, changed.len() as u64);
        }
        draft.hand_down(&columns.ids, |fragment| !self.written.contains_key(&fragment.span().start));
        let files = |fragment: &Arc<Fragment>, ids: &[FieldId]| {
            Ok(self.written.get(&fragment.span().start).map(|file| renumbered(file, ids)).unwrap_or_default())
        };
        let emptied = draft.put_columns(columns.schema.fields(), &NewCategories::default(), true, files)?;
        self.rebuilt.fill(draft, &emptied, draft.settled_ids)
    }
}

impl Draft {
    /// Gives the field ids that will be taken next the origins and categories of the `old` ones, and their files in
    /// the fragments that are `unchanged`.
    fn hand_down(&mut self, old: &[FieldId], unchanged: impl Fn(&Fragment) -> bool) {
        let heirs: foldhash::HashMap<_, _> =
            old.iter().map(|id| id.0).zip(self.root.next_field_id..).collect();
        let renumber = |fragment: &Arc<Fragment>| {
            if !unchanged(fragment) {
                return fragment.clone();
            }
            let mut files = fragment.files().to_vec();
            for id in files.iter_mut().flat_map(|file| &mut file.fields) {
                *id = *heirs.get(id).unwrap_or(id);
            }
            fragment.with_files(files)
        };
        let next = self.edit();
        next.fragments = next.fragments.iter().map(renumber).collect();
        for (&old, &new) in &heirs {
            let origin = next.origin_of(FieldId(old));
            next.origins.insert(FieldId(new), origin);
            next.categories.copy(FieldId(old), FieldId(new));
        }
        self.updates_in_place += 1;
    }
}

/// About what moving the live rows of `changed` writes, with their share of the indexes.
fn moved_bytes(draft: &Draft, changed: &Fragments) -> u64 {
    let indexes: u128 = draft.segments().map(|(_, segment)| u128::from(segment.file.len)).sum();
    let share = indexes * u128::from(changed.live_rows()) / u128::from(draft.fragments.live_rows().max(1));
    changed.iter().map(|rows| rows.live_bytes()).fold(share as u64, u64::saturating_add)
}

/// About what rewriting `columns` in the fragments of `changed` writes, with all their indexes.
fn in_place_bytes(draft: &Draft, columns: &Columns, changed: &Fragments) -> Result<u64> {
    let indexes = draft.indexes.iter().filter(|entry| columns.ids.iter().any(|&id| entry.reads(id)));
    let segments = indexes.flat_map(|entry| &entry.segments).map(|segment| segment.file.len);
    let overhead = draft.fragments.len() as u64 * ENTRY_BYTES + changed.len() as u64 * FILE_BYTES;
    let mut bytes = segments.fold(overhead, u64::saturating_add);
    for fragment in changed.iter() {
        for (&id, field) in columns.ids.iter().zip(columns.schema.fields()) {
            if let Some((file, column)) = fragment.locate(id) {
                let request = fragment.as_stored(file, &[ColumnRequest::new(column, field)])?.remove(0);
                bytes = bytes.saturating_add(fragment.reader(file)?.stored_bytes(&request, &draft.control)?);
            }
        }
    }
    Ok(bytes)
}

/// Writes `columns` for every row of `fragment`: what `new_values` emits, and else the values that it has.
fn patched(
    draft: &Draft,
    columns: &Columns,
    fragment: &Arc<Fragment>,
    new_values: impl FnOnce(&mut Emit<'_>) -> Result<()>,
) -> Result<Arc<Fragment>> {
    let mut writer = ColumnWriter::new(&draft.store, columns, fragment, 0, &draft.control)?;
    let mut next_id = fragment.span().start;
    let mut write_up_to = |end: u64, new: &RecordBatch, new_ids: &[u64]| {
        let mut taken = 0;
        for read in
            reread(draft, &columns.paths(), std::mem::replace(&mut next_id, end)..end, &draft.control)?
        {
            let (old, ids) = read?;
            let old = conform(&old, &columns.schema)?;
            let pick = |(row, id)| {
                let is_new = new_ids.get(taken) == Some(id);
                taken += usize::from(is_new);
                if is_new { (1, taken - 1) } else { (0, row) }
            };
            let picks: Vec<_> = ids.iter().enumerate().map(pick).collect();
            let mut ids = &ids[..];
            for rows in in_parts(0..picks.len(), &|part| combine::interleave(&[&old, new], &picks[part]))? {
                writer
                    .write(&rows, ids.split_off(..rows.num_rows()).expect("there is an id for each row"))?;
            }
        }
        Ok(())
    };
    new_values(&mut |new, ids| match ids.last() {
        Some(last) => write_up_to(last + 1, &conform(new, &columns.schema)?, ids),
        None => Ok(()),
    })?;
    write_up_to(fragment.span().end, &RecordBatch::new_empty(columns.schema.clone()), &[])?;
    writer.finish(&draft.store, fragment.rows())
}
