//! Deleting and updating the rows that pass a filter. An update is a delete and an append, or is made in place.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch, StructArray};
use arrow_schema::{Field, Schema};

use super::assignments::{Assignment, reads_of, repeated};
use super::fields::{Member, batch_from, dotted, with_null_structs};
use super::in_place::{Emit, InPlace};
use super::matches::FilterMatches;
use super::value::Value;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::convert::{Leeway, convert_column, with_fields_of, with_types_of};
use crate::filter::Filter;
use crate::layout::blob::is_blob;
use crate::layout::nesting::batches::{BATCH_BYTES, slices};
use crate::layout::nesting::combine::in_parts;
use crate::layout::nesting::dictionaries;
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::read::{reread, reread_ids};
use crate::table::version::{Columns, Fragment, NewCategories, Snapshot};
use crate::table::write::{BlobSources, FragmentWriter, Intake};

impl Table {
    /// Deletes the rows that pass `filter`, and returns how many.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// use pilum::col;
    ///
    /// let deleted = table.delete(col("speed").is_null())?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) for a filter that does not fit its columns.
    /// [`Conflict`](crate::Error::Conflict) if the table was overwritten or restored meanwhile, and
    /// [`CommitUnknown`](crate::Error::CommitUnknown) if the store did not say whether the commit landed.
    pub fn delete(&mut self, filter: impl Into<Filter>) -> Result<u64> {
        let mut matches = FilterMatches::new(Some(filter.into()));
        self.commit("delete", |_| Ok(move |draft: &mut Draft| draft.delete(matches.update(draft)?)))
    }

    /// Starts to set columns to constants, or to expressions of each row as it was.
    ///
    /// ```
    /// # fn raise(table: &mut pilum::Table) -> pilum::Result<()> {
    /// use pilum::col;
    ///
    /// table.update().set("views", col("views") + 1).set("seen", true).filter(col("id").eq(7)).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn update(&mut self) -> Update<'_> {
        Update { table: self, values: Vec::new(), filter: None }
    }
}

/// Sets columns to new values. Made by [`Table::update`].
#[derive(Debug)]
#[must_use]
pub struct Update<'a> {
    table: &'a mut Table,
    values: Vec<(ColumnPath, Value)>,
    filter: Option<Filter>,
}

impl Update<'_> {
    /// Gives a column or a struct's field this value. Fields that a struct value lacks keep their values.
    ///
    /// A name that no column has is read as a path with dots, such as `"meta.page"`.
    pub fn set(mut self, column: impl Into<ColumnPath>, value: impl Into<Value>) -> Self {
        self.values.push((column.into(), value.into()));
        self
    }

    /// Updates only the rows that pass `filter`, as well as any filter given before.
    pub fn filter(mut self, filter: impl Into<Filter>) -> Self {
        filter.into().add_to(&mut self.filter);
        self
    }

    /// Makes the change, and returns how many rows it updated.
    ///
    /// They get new ids and move to the end, unless that would copy 1 MiB or more and rewriting just the columns
    /// that are set takes at most half as much. They then keep their ids and places.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if a value cannot be computed, or would change on its way into its column.
    pub fn run(self) -> Result<u64> {
        let Self { table, values, filter } = self;
        let mut matches = FilterMatches::new(filter);
        let mut written: Option<(u64, Vec<_>)> = None;
        let mut in_place = InPlace::default();
        table.commit("update", |_| {
            Ok(move |draft: &mut Draft| {
                let mut typed = draft.clone();
                let assignments = admit(&mut typed, &values)?;
                let ids = matches.update(draft)?;
                let mut old = typed.only(ids, &draft.control)?;
                if admit_computed_categories(&mut typed, &old, &assignments)? {
                    old = typed.only(ids, &draft.control)?;
                }
                if !old.fragments.is_empty() {
                    *draft = typed;
                }
                let rows = old.fragments.live_rows();
                let set = columns_set_by(draft, &assignments)?;
                if in_place.is_chosen(draft, &set, &old.fragments)? {
                    let new_values = |draft: &Draft, ids, emit: &mut Emit<'_>| {
                        updated_rows(draft, &old, &values, &set, ids, emit)
                    };
                    return in_place.apply(draft, &set, &old.fragments, new_values).map(|()| rows);
                }
                // Settled rows can only die, so if as many are left, they are the ones that were rewritten.
                let all_settled = ids.max().is_none_or(|last| last < draft.settled_ids);
                let fragments = match written.take() {
                    Some((count, fragments))
                        if all_settled && count == rows && draft.holds_blobs_of(&fragments) =>
                    {
                        fragments
                    }
                    _ if rows == 0 => Vec::new(),
                    _ => rewrite(draft, &old, &values)?,
                };
                draft.moves_rows |= draft.delete(ids)? > 0;
                draft.append(&written.insert((rows, fragments)).1)
            })
        })
    }
}

/// The values for `path` as ones for its column: inside structs that have just the fields on the way to it.
fn wrapped(path: &ColumnPath, values: Member) -> Result<Member> {
    path.names().iter().rev().skip(1).try_fold(values, |(field, array), name| {
        let parent = StructArray::try_new(vec![field].into(), vec![array], None)?;
        Ok((Field::new(name, parent.data_type().clone(), true), Arc::new(parent) as _))
    })
}

/// The column that `given` goes into, with only the struct fields that are set.
fn target(table: &Snapshot, given: &Field) -> Result<Field> {
    Ok(with_fields_of(table.schema.field(table.place_of(given.name())?), given))
}

/// The values of `assignment` in the type of their column.
fn converted(table: &Snapshot, assignment: &Assignment, values: Member) -> Result<Member> {
    let (given, array) = wrapped(&assignment.path, values)?;
    let field = target(table, &given)?;
    let array = convert_column(&array, &given, &field, Leeway::Rounding).map_err(|error| match assignment
        .program()
    {
        Some(program) => error.at(program.source().brief()),
        None => error,
    })?;
    Ok((field, array))
}

fn bind(table: &Snapshot, values: &[(ColumnPath, Value)]) -> Result<Vec<Assignment>> {
    let values: Vec<_> = values.iter().map(|(path, value)| (dotted(table, path), value.clone())).collect();
    values.iter().try_for_each(|(path, _)| path.resolve(&table.schema).map(drop))?;
    Assignment::bind_all(table, &values)?.into_iter().map(|one| one.rounding_to_floats(table)).collect()
}

/// Gives `draft` the types that the values bring, and the categories of the constants.
fn admit(draft: &mut Draft, values: &[(ColumnPath, Value)]) -> Result<Vec<Assignment>> {
    if values.is_empty() {
        return Err(Error::invalid("an update must set at least one column"));
    }
    for assignment in bind(draft, values)? {
        let (given, value) = wrapped(&assignment.path, assignment.specimen())?;
        let place = draft.place_of(given.name())?;
        if value.logical_null_count() == 0 {
            draft.retype(place, with_types_of(draft.schema.field(place), &given))?;
        }
        if assignment.program().is_none() {
            let (field, value) = converted(draft, &assignment, assignment.specimen())?;
            let mut categories = NewCategories::default();
            categories.note(0, &field, &value, &given)?;
            draft.add_categories(&[draft.field_ids[place]], &categories)?;
        }
    }
    bind(draft, values)
}

/// Computes the values of dictionary columns once ahead, as their categories decide the type that is written.
/// Returns whether there are any.
fn admit_computed_categories(
    draft: &mut Draft,
    old: &Arc<Snapshot>,
    assignments: &[Assignment],
) -> Result<bool> {
    let mut any = false;
    for assignment in assignments.iter().filter(|assignment| assignment.program().is_some()) {
        let field = target(draft, &wrapped(&assignment.path, assignment.specimen())?.0)?;
        if dictionaries(&field).is_empty() {
            continue;
        }
        let id = draft.field_ids[draft.place_of(field.name())?];
        let mut intake = Intake::new(Arc::new(Schema::new(vec![field])));
        for read in reread(old, assignment.inputs(), 0..u64::MAX, &draft.control)? {
            let (batch, ids) = read?;
            intake.take(&batch_from(
                vec![wrapped(&assignment.path, assignment.values(&batch)?)?],
                ids.len(),
            )?)?;
        }
        draft.add_categories(&[id], &intake.categories)?;
        any = true;
    }
    Ok(any)
}

fn columns_set_by(table: &Snapshot, assignments: &[Assignment]) -> Result<Columns> {
    let places = assignments.iter().map(|assignment| table.place_of(&assignment.path.names()[0]));
    Ok(Columns::of(table, places.collect::<Result<BTreeSet<_>>>()?))
}

/// Copies the rows of `old`, with `values` in place of theirs.
fn rewrite(draft: &Draft, old: &Arc<Snapshot>, values: &[(ColumnPath, Value)]) -> Result<Vec<Arc<Fragment>>> {
    let all = Columns::all(draft);
    let mut writer = FragmentWriter::new(&draft.store, &all, &draft.control)
        .copying_blobs(BlobSources::of(&old.fragments));
    updated_rows(draft, old, values, &all, 0..u64::MAX, &mut |rows, _| {
        writer.write(rows)?;
        draft.control.progress("updating rows", writer.rows(), old.fragments.live_rows());
        Ok(())
    })?;
    writer.finish()
}

/// Emits `all` the columns of the rows of `old` with these `ids`, with `values` in place of theirs.
fn updated_rows(
    draft: &Draft,
    old: &Arc<Snapshot>,
    values: &[(ColumnPath, Value)],
    all: &Columns,
    ids: std::ops::Range<u64>,
    emit: &mut Emit<'_>,
) -> Result<()> {
    let control = &draft.control;
    let assignments = bind(old, values)?;
    // A constant in its column's type, and no value of an expression.
    let specimens = assignments.iter().map(|assignment| converted(draft, assignment, assignment.specimen()));
    let specimens = specimens.collect::<Result<Vec<_>>>()?;
    let kept = all
        .not_replaced_by(&Schema::new(specimens.iter().map(|(field, _)| field.clone()).collect::<Vec<_>>()));
    let inputs = reads_of(&assignments);
    let paths: Vec<_> = assignments.iter().map(|assignment| &assignment.path).collect();
    // Blobs are copied by their pointers, so an expression's are read apart.
    let reads_blobs =
        inputs.iter().any(|path| path.resolve(&old.schema).is_ok_and(|found| is_blob(&found.field)));
    let columns = if reads_blobs { kept.clone() } else { [&kept[..], &inputs].concat() };
    let constant_bytes: usize = assignments.iter().map(Assignment::row_bytes).sum();
    for read in reread(&old.with_blob_pointers(), &columns, ids, control)? {
        let (batch, ids) = read?;
        let new_rows = |rows: std::ops::Range<usize>| {
            let part = batch.slice(rows.start, rows.len());
            let given = match reads_blobs {
                true => reread_ids(old, &inputs, &ids[rows.clone()], &bounded(control, rows.len()))?,
                false => part.clone(),
            };
            let column = |(assignment, specimen): (&Assignment, &Member)| match assignment.program() {
                Some(_) => converted(draft, assignment, assignment.values(&given)?),
                None => repeated(specimen, rows.len()),
            };
            let new = batch_from(
                assignments.iter().zip(&specimens).map(column).collect::<Result<_>>()?,
                rows.len(),
            )?;
            with_null_structs(all.gather(&[only_first(&part, kept.len())?, new])?, &given, &paths)
        };
        let mut left = &ids[..];
        for slice in slices(ids.len(), ids.len() * constant_bytes, BATCH_BYTES) {
            for rows in in_parts(slice, &new_rows)? {
                emit(&rows, left.split_off(..rows.num_rows()).expect("there is an id for each row"))?;
            }
        }
    }
    Ok(())
}

/// One row may take any amount of memory.
fn bounded(control: &Control, rows: usize) -> Control {
    if rows > 1 { control.within(2 * BATCH_BYTES) } else { control.clone() }
}

fn only_first(batch: &RecordBatch, columns: usize) -> Result<RecordBatch> {
    Ok(batch.project(&Vec::from_iter(0..columns))?)
}
