//! Puts the rows and columns of a merge in a draft. It writes a column of a fragment only where no file has it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::{Field, Metadata, Schema};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::rows::RowPlan;
use super::sides::MergeSide::{Ours, Theirs};
use super::sides::{MergeSide, PerSide, ThreeWay};
use super::values::ColumnValues;
use crate::base::{Control, Error, FieldId, Result};
use crate::convert::{Leeway, convert_column};
use crate::layout::blob::{is_blob, stored_schema};
use crate::layout::nesting::{combine, dictionaries, leaf_types};
use crate::table::change::in_bounded_chunks;
use crate::table::draft::Draft;
use crate::table::manifest::{IdMap, MAX_COUNTER, MAX_FIELD_ID};
use crate::table::read::{reread, reread_ids};
use crate::table::version::{Columns, DataFile, Fragment, NewCategories, Snapshot, check_schema};
use crate::table::write::{BlobSources, ColumnWriter, FragmentWriter};

/// How many rows' ids are listed at a time.
const LISTED_ROWS: u64 = 1 << 18;

/// Returns the map from their row ids to those that the draft has for the same births.
pub(super) fn assemble(
    draft: &mut Draft,
    merge: &ThreeWay,
    rows: &RowPlan,
    values: &[ColumnValues],
    metadata: Metadata,
) -> Result<IdMap> {
    let theirs = &merge.sides.theirs.table;
    draft.store_categories()?;
    delete_rows(draft, merge, rows)?;
    let [row_ids, field_ids] = adopt_births(draft, theirs)?;
    put_schema(draft, merge, values, &field_ids, metadata)?;

    let mut assembly = Assembly { merge, rows, values, unused: HashMap::new() };
    let mut fragments = Vec::new();
    let ours = draft.fragments.clone();
    for fragment in ours.iter() {
        fragments.push(assembly.rehoused(draft, Ours, fragment)?);
    }
    // Rows that we have deleted, and that come back, cannot have their ids again.
    let returning = merge.across.to_left.known(&rows.brought);
    let fresh = &rows.brought - &returning;
    let mut appended = Vec::new();
    for fragment in theirs.fragments.iter() {
        for (ids, _) in row_ids.within(fragment.span()) {
            let is_all_fresh =
                ids == fragment.span() && merge.across.to_left.within(ids.clone()).next().is_none();
            for part in only_rows(draft, theirs, fragment, &within(&fresh, ids), is_all_fresh)? {
                let first = row_ids.get(part.span().start).expect("every birth was adopted");
                fragments.push(assembly.rehoused(draft, Theirs, &part)?.moved_to(first));
            }
        }
        let ids = within(&returning, fragment.span());
        for part in only_rows(draft, theirs, fragment, &ids, ids.len() == fragment.live_rows())? {
            appended.push(assembly.rehoused(draft, Theirs, &part)?);
        }
    }
    draft.edit().fragments = fragments.into_iter().collect();
    draft.append_unchecked(&appended);
    draft.added_rows = rows.brought.len();
    // To a later merge, a row that lost to the other side's version of it looks like one that was updated.
    draft.moves_rows = merge.sides.theirs.may_have_moved()
        || !rows.links.ours.is_empty()
        || !returning.is_empty()
        || rows.brought.len() < merge.sides.theirs.added.len();
    Ok(row_ids)
}

/// Deletes the rows that go. A fragment that is left with just the rows of its twin takes the twin's files of deletions.
fn delete_rows(draft: &mut Draft, merge: &ThreeWay, rows: &RowPlan) -> Result<()> {
    let mut left = rows.deleted.clone();
    let like_twin = |fragment: &Arc<Fragment>| {
        let deleted = within(&rows.deleted, fragment.span());
        let twin = merge.sides.theirs.table.fragments.twin(fragment, &merge.across.to_right).filter(|twin| {
            !deleted.is_empty()
                && twin.live_rows() + deleted.len() == fragment.live_rows()
                && deleted == within(&rows.only_ours, fragment.span())
        });
        let Some(twin) = twin else { return fragment.clone() };
        left -= deleted;
        fragment.with_deletions(twin.deletions.clone())
    };
    draft.edit().fragments = draft.fragments.iter().map(like_twin).collect();
    draft.deleted_rows += rows.deleted.len() - left.len();
    draft.delete(left).map(drop)
}

fn within(ids: &RoaringTreemap, range: std::ops::Range<u64>) -> RoaringTreemap {
    let mut part = RoaringTreemap::new();
    if ids.range_cardinality(range.clone()) > 0 {
        part.insert_range(range);
        part &= ids;
    }
    part
}

/// Allots ids to the rows and fields that only `theirs` knows. Returns the maps from its ids of each to ours.
fn adopt_births(draft: &mut Draft, theirs: &Snapshot) -> Result<[IdMap; 2]> {
    let branch = draft.store.branch_id();
    let mut rows = draft.base.manifest.row_lineage()?;
    let mut fields = draft.base.manifest.field_lineage()?;
    let their_rows = theirs.manifest.row_lineage()?;
    let their_fields = theirs.manifest.field_lineage()?;
    let next_row_id = rows.adopt(&their_rows, branch, &mut draft.edits);
    let next_field_id = fields.adopt(&their_fields, branch, &mut draft.edits);
    // Half of each range is left for the ids that the merge and later changes take.
    if next_row_id > MAX_COUNTER / 2 || next_field_id > u64::from(MAX_FIELD_ID / 2) {
        return Err(Error::unsupported(
            "the branches have used too many ids between them; `copy_to` starts afresh",
        ));
    }
    draft.edit().next_row_id = next_row_id;
    draft.root.next_field_id = next_field_id as u32;
    Ok([their_rows.map_to(&rows), their_fields.map_to(&fields)])
}

/// Gives `draft` the merged columns, with their ids and categories, and no indexes. Its fragments are not yet theirs.
fn put_schema(
    draft: &mut Draft,
    merge: &ThreeWay,
    values: &[ColumnValues],
    their_fields: &IdMap,
    metadata: Metadata,
) -> Result<()> {
    let tables = PerSide::of(|side| &merge.sides[side].table);
    let mut ids = Vec::new();
    let mut origins = BTreeMap::new();
    let mut taken = HashSet::new();
    for column in values {
        let side = column.owner.unwrap_or(Ours);
        let old = tables[side].field_ids[column.places[side].expect("a column has its owner's values")];
        let id = if column.is_renewed { draft.new_field_ids(1)[0] } else { old };
        let origin = tables[side].origin_of(old);
        let origin = if side == Ours {
            Some(origin)
        } else {
            their_fields.get(origin.0.into()).map(|id| FieldId(id as u32))
        };
        // Ours come first, and after crossed merges one of them may have the origin already.
        origins
            .extend(origin.filter(|&origin| taken.insert(origin) && origin != id).map(|origin| (id, origin)));
        ids.push(id);
    }
    origins.retain(|_, origin| !ids.contains(origin));
    let fields: Vec<_> = values.iter().map(|column| column.field.clone()).collect();
    let schema = Schema::new_with_metadata(fields, metadata);
    check_schema(&schema)?;
    let next = draft.edit();
    next.schema = Arc::new(schema);
    next.categories.retain(&ids);
    next.field_ids.clone_from(&ids);
    next.origins = origins;
    next.indexes.clear();
    for (column, &id) in values.iter().zip(&ids).filter(|(column, _)| !dictionaries(&column.field).is_empty())
    {
        let first = column.owner.unwrap_or(Ours);
        for side in [first, first.other()].into_iter().filter(|&side| column.is_renewed || side == Theirs) {
            if let Some(place) = column.places[side].filter(|_| column.is_native[side]) {
                draft.add_categories(&[id], &listed_categories(tables[side], place)?)?;
            }
        }
        draft.add_categories(&[id], &column.categories)?;
    }
    Ok(())
}

/// The categories of the column at `place`, as if rows brought them.
fn listed_categories(table: &Snapshot, place: usize) -> Result<NewCategories> {
    let mut listed = NewCategories::default();
    let Some(lists) = table.lists(place)? else { return Ok(listed) };
    for dictionary in dictionaries(table.schema.field(place)) {
        if let Some(list) = lists.get(&dictionary.names) {
            listed.0.insert((0, dictionary.names.clone(), dictionary.is_ordered()), list.clone());
        }
    }
    Ok(listed)
}

/// Fragments in which just the rows `ids` of `fragment`, which is of `theirs`, are alive, under those ids. They have
/// its files if it `may_reuse` them, and are else copies.
fn only_rows(
    draft: &Draft,
    theirs: &Snapshot,
    fragment: &Fragment,
    ids: &RoaringTreemap,
    may_reuse: bool,
) -> Result<Vec<Arc<Fragment>>> {
    let control = &draft.control;
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    if may_reuse {
        let reused = fragment.in_store(&draft.base.store);
        if ids.len() == fragment.live_rows() {
            return Ok(vec![reused]);
        }
        let rows = fragment.row_map(control)?;
        let unwanted = fragment.live_ids(control)? - ids;
        let offsets: RoaringBitmap =
            unwanted.iter().filter_map(|id| rows.offset_of(id)).map(|at| at as u32).collect();
        return Ok(vec![reused.deleting(&draft.store, &offsets, control)?]);
    }
    let columns = Columns::all(theirs);
    let rows = theirs.only(ids, control)?;
    let mut writer =
        FragmentWriter::new(&draft.store, &columns, control).copying_blobs(BlobSources::of(&rows.fragments));
    for read in reread(&rows.with_blob_pointers(), &columns.paths(), fragment.span(), control)? {
        let (batch, ids) = read?;
        writer.write_with_ids(&batch, &ids)?;
    }
    writer.finish()
}

struct Assembly<'a> {
    merge: &'a ThreeWay,
    rows: &'a RowPlan,
    values: &'a [ColumnValues],
    /// An id that no column has, for each of their field ids whose stored columns come along unused.
    unused: HashMap<u32, u32>,
}

/// A column of the result that a file holds as it is.
#[derive(Clone, Copy)]
struct ReusedColumn {
    id: FieldId,
    is_retyped: bool,
}

impl Assembly<'_> {
    /// `fragment`, which has the ids and files of its `home` side, with the columns of `draft`.
    fn rehoused(
        &mut self,
        draft: &mut Draft,
        home: MergeSide,
        fragment: &Arc<Fragment>,
    ) -> Result<Arc<Fragment>> {
        draft.control.check()?;
        let merge = self.merge;
        let twin = merge
            .sides
            .theirs
            .table
            .fragments
            .twin(fragment, &merge.across.to_right)
            .filter(|_| home == Ours);
        let has_any = |ids: &RoaringTreemap| ids.range_cardinality(fragment.span()) > 0;
        let mut lacks_rows = None;
        // By the field id that the side has for them.
        let mut reused = PerSide::<HashMap<u32, ReusedColumn>>::default();
        let mut written = Vec::new();
        for (place, column) in self.values.iter().enumerate() {
            let source = if !has_any(&column.foreign[home])
                && (column.is_native[home] || column.places[home].is_none())
            {
                home
            } else if twin.is_some()
                && column.follows_theirs()
                && !has_any(&column.withheld)
                && !*lacks_rows.get_or_insert_with(|| {
                    !(within(&self.rows.only_ours, fragment.span()) - &self.rows.deleted).is_empty()
                })
            {
                Theirs
            } else {
                written.push(self.written(draft, home, fragment, place)?);
                continue;
            };
            if let Some(own) = column.places[source] {
                let table = &merge.sides[source].table;
                let is_retyped = leaf_types(table.schema.field(own)) != leaf_types(draft.schema.field(place));
                reused[source]
                    .insert(table.field_ids[own].0, ReusedColumn { id: draft.field_ids[place], is_retyped });
            }
        }
        let mut files = self.renumbered(draft, home, fragment, &reused[home]);
        if let Some(twin) = twin {
            files.extend(self.renumbered(draft, Theirs, twin, &reused.theirs));
        }
        files.extend(written);
        Ok(if files == fragment.files() { fragment.clone() } else { fragment.with_files(files) })
    }

    /// The files of a side's `fragment` that hold any of the `reused` columns, under the result's field ids.
    fn renumbered(
        &mut self,
        draft: &mut Draft,
        side: MergeSide,
        fragment: &Fragment,
        reused: &HashMap<u32, ReusedColumn>,
    ) -> Vec<DataFile> {
        let mut files = fragment.files().to_vec();
        files.retain(|file| file.fields.iter().any(|id| reused.contains_key(id)));
        for DataFile { fields, retyped, .. } in &mut files {
            for (number, id) in (0..).zip(fields) {
                match reused.get(id) {
                    Some(column) => {
                        *id = column.id.0;
                        retyped.extend((column.is_retyped && !retyped.contains(&number)).then_some(number));
                    }
                    // Ours that are not reused have lost their ids, to a drop or a renewal.
                    None if side == Ours => {}
                    None => *id = *self.unused.entry(*id).or_insert_with(|| draft.new_field_ids(1)[0].0),
                }
            }
        }
        files
    }

    /// Writes the column at `place` for a `fragment` of the side `home`.
    fn written(
        &self,
        draft: &Draft,
        home: MergeSide,
        fragment: &Arc<Fragment>,
        place: usize,
    ) -> Result<DataFile> {
        let column = &self.values[place];
        let columns = Columns::of(draft, [place]);
        let tables = PerSide::of(|side| &self.merge.sides[side].table);
        let given = PerSide::of(|side| column.places[side].map(|own| tables[side].schema.field(own)));
        let by_pointers = [Some(&column.field), given.ours, given.theirs].into_iter().flatten().all(is_blob);
        let schema = if by_pointers { stored_schema(&columns.schema) } else { columns.schema.clone() };
        let readable =
            PerSide::of(
                |side| if by_pointers { tables[side].with_blob_pointers() } else { tables[side].clone() },
            );
        let read = |side: MergeSide, ids: &[u64], control: &Control| {
            let field = schema.field(0);
            let values = match given[side].filter(|_| !ids.is_empty()) {
                Some(given) => {
                    let batch = reread_ids(&readable[side], &[given.name().into()], ids, control)?;
                    converted(&batch, field, by_pointers)?
                }
                None => new_null_array(field.data_type(), ids.len()),
            };
            Ok::<_, Error>(RecordBatch::try_new(schema.clone(), vec![values])?)
        };
        let gather = |ids: &[u64], control: &Control| {
            let mut wanted = [Vec::new(), Vec::new()];
            let mut picks = Vec::with_capacity(ids.len());
            for &id in ids {
                let foreign = column.foreign[home]
                    .contains(id)
                    .then(|| self.rows.counterpart(self.merge, home, id))
                    .flatten();
                let from = usize::from(foreign.is_some());
                picks.push((from, wanted[from].len()));
                wanted[from].push(foreign.unwrap_or(id));
            }
            combine::interleave(
                &[&read(home, &wanted[0], control)?, &read(home.other(), &wanted[1], control)?],
                &picks,
            )
        };
        let fragments =
            tables.ours.fragments.iter().chain(tables.theirs.fragments.iter()).filter(|_| by_pointers);
        let blobs = BlobSources::of_uses(fragments.flat_map(|fragment| fragment.blob_uses()));
        let mut writer = ColumnWriter::copying(&draft.store, &columns, fragment, blobs, &draft.control)?;
        let rows = fragment.row_map(&draft.control)?;
        for start in (0..fragment.rows()).step_by(LISTED_ROWS as usize) {
            let ids = rows.ids_of(&rows.live_offsets(start..fragment.rows().min(start + LISTED_ROWS)));
            let mut left = &ids[..];
            for batch in in_bounded_chunks(&ids, draft, gather) {
                let batch = batch?;
                writer.write(
                    &batch,
                    left.split_off(..batch.num_rows()).expect("there is an id for each row"),
                )?;
            }
        }
        Ok(writer.finish(&draft.store, fragment.rows())?.files()[0].clone())
    }
}

/// The one column of `batch`, as one of `field`.
fn converted(batch: &RecordBatch, field: &Field, is_pointers: bool) -> Result<arrow_array::ArrayRef> {
    if is_pointers {
        return Ok(batch.column(0).clone());
    }
    convert_column(batch.column(0), batch.schema_ref().field(0), field, Leeway::Exact)
}
