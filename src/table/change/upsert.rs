//! Inserting rows, or updating those that have their keys.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader, UInt32Array};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use roaring::RoaringTreemap;

use super::chunks::{in_bounded_chunks, spend_on};
use super::condition::UpdateCondition;
use super::in_place::{Emit, InPlace};
use super::input::Input;
use super::matches::{FilterMatches, KeyMatches, check_keys};
use crate::base::{ColumnPath, Error, Result};
use crate::convert::{
    common_field, has_untyped, omits_fields, places_by_name, with_fields_of, with_types_of,
};
use crate::filter::{Filter, value_type};
use crate::layout::nesting::batches::take_or_null;
use crate::layout::nesting::combine;
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::read::reread_ids;
use crate::table::version::{Columns, Fragment, Snapshot};
use crate::table::write::{BlobSources, FragmentWriter, IntoBatches, conform};

/// What an upsert does with an input row whose key is in the table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenMatched {
    /// Give its values to each row with that key.
    #[default]
    Update,
    /// Leave the table's rows as they are.
    Ignore,
}

impl FromStr for WhenMatched {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "update" => Ok(Self::Update),
            "ignore" => Ok(Self::Ignore),
            _ => {
                Err(Error::invalid(format!("unknown action {name:?} for matched rows; use update or ignore")))
            }
        }
    }
}

/// What an upsert does with an input row whose key is not in the table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenNotMatched {
    /// Add it.
    #[default]
    Insert,
    /// Leave it out.
    Ignore,
}

impl FromStr for WhenNotMatched {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "insert" => Ok(Self::Insert),
            "ignore" => Ok(Self::Ignore),
            _ => Err(Error::invalid(format!("unknown action {name:?} for new keys; use insert or ignore"))),
        }
    }
}

/// How many rows an upsert changed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Upserted {
    /// Input rows whose keys were new.
    pub inserted: u64,
    /// Rows of the table that took an input row's values.
    pub updated: u64,
    /// Rows removed by [`Upsert::delete_missing`].
    pub deleted: u64,
}

/// Inserts or updates rows by key. Made by [`Table::upsert`].
#[must_use]
pub struct Upsert<'a> {
    table: &'a mut Table,
    data: Box<dyn RecordBatchReader + 'a>,
    on: Vec<ColumnPath>,
    when_matched: WhenMatched,
    when_not_matched: WhenNotMatched,
    only_if: Option<Filter>,
    delete_missing: Option<Filter>,
}

impl Table {
    /// The columns that an upsert goes by unless its caller names others: those of the table's one unique key.
    /// A column named `key` comes before a key of one column.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if there is no such column, and no unique key or several.
    pub fn default_key(&self) -> Result<Vec<ColumnPath>> {
        let unique = self.snapshot.indexed_keys().filter(|(_, is_unique)| *is_unique);
        let mut keys: Vec<_> = unique.map(|(key, _)| key).collect();
        let has_key_column = self.input_schema().fields().find("key").is_some();
        match &keys[..] {
            [only] if only.len() > 1 || !has_key_column => Ok(keys.remove(0)),
            _ if has_key_column => Ok(vec!["key".into()]),
            _ => Err(Error::invalid(format!(
                "name the key to go by, as the table has {} unique keys of plain columns",
                keys.len()
            ))),
        }
    }

    /// Starts to insert the rows of `data`, or to update those that have the same values in the columns `on`.
    ///
    /// Columns and struct fields that `data` leaves out keep their values in updated rows, and are null in new ones.
    /// A key in `data` must not be null, or come twice. Updated rows move or stay as in an [update](crate::Update::run).
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table, rows: pilum::arrow_array::RecordBatch) -> pilum::Result<()> {
    /// let counts = table.upsert(rows, ["id"]).run()?;
    /// println!("{} new, {} updated", counts.inserted, counts.updated);
    /// # Ok(())
    /// # }
    /// ```
    pub fn upsert<'a, Form>(
        &'a mut self,
        data: impl IntoBatches<Form, Reader: 'a>,
        on: impl IntoIterator<Item = impl Into<ColumnPath>>,
    ) -> Upsert<'a> {
        let data = Box::new(data.into_reader(Some(self.input_schema())));
        let on = on.into_iter().map(Into::into).collect();
        Upsert {
            table: self,
            data,
            on,
            when_matched: WhenMatched::Update,
            when_not_matched: WhenNotMatched::Insert,
            only_if: None,
            delete_missing: None,
        }
    }
}

impl Upsert<'_> {
    /// Chooses what happens to rows whose keys are in the input.
    pub fn when_matched(self, when_matched: WhenMatched) -> Self {
        Self { when_matched, ..self }
    }

    /// Chooses what happens to input rows whose keys are new.
    pub fn when_not_matched(self, when_not_matched: WhenNotMatched) -> Self {
        Self { when_not_matched, ..self }
    }

    /// Updates a row only if it passes `condition`, as well as any given before. That calls the input's row
    /// `source` and the table's `target`, as in `col(["source", "seen"]).gt(col(["target", "seen"]))`.
    pub fn only_if(mut self, condition: impl Into<Filter>) -> Self {
        condition.into().add_to(&mut self.only_if);
        self
    }

    /// Also deletes the rows whose keys are not in the input, of those that pass `filter` and any given before.
    pub fn delete_missing(mut self, filter: impl Into<Filter>) -> Self {
        filter.into().add_to(&mut self.delete_missing);
        self
    }

    /// Makes the change.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) for a key that is null or comes twice, and for what
    /// [`Table::append`] refuses. [`Conflict`](crate::Error::Conflict) if the table was overwritten or restored
    /// meanwhile, and [`CommitUnknown`](crate::Error::CommitUnknown) if the store did not say whether the commit
    /// landed.
    pub fn run(self) -> Result<Upserted> {
        let Self { table, data, on, when_matched, when_not_matched, only_if, delete_missing } = self;
        if only_if.is_some() && when_matched == WhenMatched::Ignore {
            return Err(Error::invalid(
                "a condition says which rows to update, so matched rows cannot be ignored too",
            ));
        }
        table.commit("upsert", |base| {
            let schema = given_fields(base, &data.schema())?;
            for key in &on {
                key.resolve(&base.schema)?;
                key.resolve(&schema)
                    .map_err(|_| Error::invalid(format!("the input lacks the key column {key}")))?;
            }
            let input = Input::read(base, data.map(|batch| with_all_fields(batch?, &schema)), &schema)?;
            check_keys(base, &input, &on)?;
            let missing = delete_missing.map(|filter| FilterMatches::new(Some(filter)));
            let mut step = UpsertStep {
                input,
                on,
                when_matched,
                when_not_matched,
                only_if: only_if.map(UpdateCondition),
                matches: KeyMatches::default(),
                missing,
                written: None,
                in_place: InPlace::default(),
            };
            Ok(move |draft: &mut Draft| step.apply(draft))
        })
    }
}

/// The columns of `table` that `input` names, with only the struct fields that it has.
fn given_fields(table: &Snapshot, input: &Schema) -> Result<SchemaRef> {
    let places = places_by_name(input.fields())?;
    let given = |field: &FieldRef| with_fields_of(field, input.field(places[field.name().as_str()]));
    Ok(Arc::new(Schema::new(
        Columns::named(table, input)?.schema.fields().iter().map(given).collect::<Vec<_>>(),
    )))
}

/// Refuses a batch that lacks a struct field of `schema`, and so would erase its values.
fn with_all_fields(batch: RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let structs =
        batch.schema_ref().fields().iter().filter(|given| matches!(given.data_type(), DataType::Struct(_)));
    for given in structs {
        if schema.column_with_name(given.name()).is_some_and(|(_, field)| omits_fields(field, given)) {
            let name = given.name();
            return Err(Error::invalid(format!(
                "some rows lack a field of {name:?} that others have, and would erase its values: give every row \
                 the same fields"
            )));
        }
    }
    Ok(batch)
}

struct UpsertStep {
    input: Input,
    on: Vec<ColumnPath>,
    when_matched: WhenMatched,
    when_not_matched: WhenNotMatched,
    only_if: Option<UpdateCondition>,
    matches: KeyMatches,
    missing: Option<FilterMatches>,
    written: Option<Written>,
    in_place: InPlace,
}

/// The new rows of an earlier attempt, and all that they depend on besides the input.
struct Written {
    columns: Columns,
    pairs: Vec<(u64, u64)>,
    fragments: Vec<Arc<Fragment>>,
}

impl UpsertStep {
    /// Gives `draft` the types and categories that the input brings.
    fn admit(&mut self, draft: &mut Draft) -> Result<()> {
        let mut ids = Vec::new();
        for given in self.input.schema.fields() {
            let place = draft.place_of(given.name())?;
            if has_untyped(draft.schema.field(place)) {
                draft.retype(place, with_types_of(draft.schema.field(place), given))?;
            }
            ids.push(draft.field_ids[place]);
        }
        let wanted = given_fields(draft, &self.input.schema)?;
        let mut pairs = wanted.fields().iter().zip(self.input.schema.fields());
        if pairs.all(|(a, b)| a == b || a.name() == b.name() && common_field(a, b, false).is_some()) {
            return draft.add_categories(&ids, &self.input.categories);
        }
        // Another writer has cast a column.
        let places: Vec<_> = (0..ids.len()).collect();
        self.input = Input::read(draft, self.input.batches(&places, &draft.control)?, &wanted)?;
        check_keys(draft, &self.input, &self.on)?;
        draft.add_categories(&Columns::named(draft, &wanted)?.ids, &self.input.categories)
    }

    fn apply(&mut self, draft: &mut Draft) -> Result<Upserted> {
        self.admit(draft)?;
        self.matches.update(draft, &self.input, &self.on)?;
        let pairs = &self.matches.pairs;
        let matched_rows = pairs.chunk_by(|a, b| a.0 == b.0).count();
        let unmatched = self.input.rows() - matched_rows as u64;
        let inserted = if self.when_not_matched == WhenNotMatched::Insert { unmatched } else { 0 };
        if inserted > 0 {
            Columns::named(draft, &self.input.schema)?.others(draft).check_optional()?;
        }

        let passing = self
            .only_if
            .as_ref()
            .map(|condition| condition.passing(draft, &self.input, pairs))
            .transpose()?;
        let mut updates = match self.when_matched {
            WhenMatched::Update => passing.as_deref().unwrap_or(pairs),
            WhenMatched::Ignore => &[],
        };
        let mut to_delete = ids_of(updates);
        let updated = to_delete.len();
        let missing = match &mut self.missing {
            Some(missing) => missing.update(draft)? - ids_of(pairs),
            None => RoaringTreemap::new(),
        };
        // First, so that their unique values are free for the rows that are updated in place.
        let deleted = draft.delete(missing)?;
        let is_whole = Columns::all(draft).not_replaced_by(&self.input.schema).is_empty();
        if !is_whole {
            let set = self.columns_set(draft)?;
            let changed = draft.only(&to_delete, &draft.control)?;
            if self.in_place.is_chosen(draft, &set, &changed.fragments)? {
                let mut by_id = std::mem::take(&mut updates).to_vec();
                by_id.sort_unstable_by_key(|&(_, id)| id);
                self.in_place.apply(draft, &set, &changed.fragments, |draft, ids, emit| {
                    new_values(draft, &self.input, &set, &by_id, ids, emit)
                })?;
                to_delete.clear();
            }
        }

        let given = Columns::named(draft, &self.input.schema)?;
        let all = Columns::all(draft);
        // Whole rows that each replace at most one are written as they come, whatever they match.
        let as_given = self.when_matched == WhenMatched::Update
            && self.when_not_matched == WhenNotMatched::Insert
            && self.only_if.is_none()
            && is_whole
            && matched_rows == pairs.len();
        let shaping = if as_given { &[] } else { &pairs[..] };
        let is_settled = shaping.iter().all(|&(_, id)| id < draft.settled_ids);
        let written = match self.written.take() {
            Some(written)
                if is_settled
                    && written.pairs == shaping
                    && written.columns == all
                    && draft.holds_blobs_of(&written.fragments) =>
            {
                written
            }
            _ => Written {
                fragments: self.write(draft, &given, shaping, if as_given { &[] } else { updates })?,
                columns: all,
                pairs: shaping.to_vec(),
            },
        };

        draft.moves_rows |= draft.delete(to_delete)? > 0;
        // If the key is unique, each of these has taken the place of the one row that had its key, or none had.
        draft.append_with_free_keys(&self.written.insert(written).fragments, &self.on)?;
        Ok(Upserted { inserted, updated, deleted })
    }

    /// The input's columns, but for keys that a match shows to be the same. Floats that are equal may differ.
    fn columns_set(&self, draft: &Draft) -> Result<Columns> {
        let is_same = |field: &FieldRef| {
            !value_type(field.data_type()).is_floating()
                && self.on.iter().any(|key| key.names() == [field.name().clone()])
        };
        let set = self.input.schema.fields().iter().filter(|field| !is_same(field));
        Columns::named(draft, &Schema::new(set.cloned().collect::<Vec<_>>()))
    }

    /// Writes a row for each of `updates`, which are among `pairs`, and when inserting, for each input row with no pair.
    fn write(
        &self,
        draft: &Draft,
        given: &Columns,
        mut pairs: &[(u64, u64)],
        mut updates: &[(u64, u64)],
    ) -> Result<Vec<Arc<Fragment>>> {
        let inserts = self.when_not_matched == WhenNotMatched::Insert;
        let kept = Columns::all(draft).not_replaced_by(&self.input.schema);
        let keeps_values = !updates.is_empty() && !kept.is_empty();
        let schema =
            if keeps_values { given_fields(draft, &self.input.schema)? } else { given.schema.clone() };
        let columns = if keeps_values { Columns::all(draft) } else { given.clone() };
        let mut writer = FragmentWriter::new(&draft.store, &columns, &draft.control);
        if keeps_values {
            writer = writer.copying_blobs(BlobSources::of(&draft.fragments));
        }
        let places: Vec<_> = (0..given.ids.len()).collect();
        let mut first = 0;
        for batch in self.input.batches(&places, &draft.control)? {
            let batch = conform(&batch?, &schema)?;
            if pairs.is_empty() && !keeps_values && inserts {
                writer.write(&batch)?;
                continue;
            }
            // Each new row: its row in the batch, and the id of the row that it replaces.
            let mut sources = Vec::with_capacity(batch.num_rows());
            for row in 0..batch.num_rows() as u32 {
                let count = |pairs: &[(u64, u64)]| {
                    pairs.iter().take_while(|pair| pair.0 == first + u64::from(row)).count()
                };
                if pairs.split_off(..count(pairs)).unwrap_or_default().is_empty() && inserts {
                    sources.push((row, None));
                }
                let updated = updates.split_off(..count(updates)).unwrap_or_default();
                sources.extend(updated.iter().map(|&(_, id)| (row, Some(id))));
            }
            first += batch.num_rows() as u64;
            let table = draft.with_blob_pointers();
            in_bounded_chunks(&sources, draft, |sources, control| {
                if sources.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                    spend_on(sources.iter().map(|source| (&batch, source.0 as usize)), control)?;
                }
                let new = combine::take(
                    &batch,
                    &UInt32Array::from_iter_values(sources.iter().map(|source| source.0)),
                )?;
                if !keeps_values {
                    return Ok(new);
                }
                let ids: Vec<_> = sources.iter().map(|source| source.1).collect();
                let old = take_or_null(&ids, |ids| reread_ids(&table, &kept, ids, control))?;
                columns.gather(&[old, new])
            })
            .try_for_each(|rows| writer.write(&rows?))?;
        }
        writer.finish()
    }
}

fn ids_of(pairs: &[(u64, u64)]) -> RoaringTreemap {
    let mut ids: Vec<_> = pairs.iter().map(|&(_, id)| id).collect();
    ids.sort_unstable();
    RoaringTreemap::from_sorted_iter(ids).expect("a row has one key, which comes once")
}

/// Emits the `set` columns of the rows among `ids` that `updates`, which ascend by id, pair with rows of `input`.
fn new_values(
    draft: &Draft,
    input: &Input,
    set: &Columns,
    updates: &[(u64, u64)],
    ids: Range<u64>,
    emit: &mut Emit<'_>,
) -> Result<()> {
    let [start, end] = [ids.start, ids.end].map(|bound| updates.partition_point(|&(_, id)| id < bound));
    let schema = given_fields(draft, &input.schema)?;
    let kept = set.not_replaced_by(&input.schema);
    let mut left = updates[start..end].iter().map(|&(_, id)| id);
    in_bounded_chunks(&updates[start..end], draft, |pairs, control| {
        let (rows, ids): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        set.gather(&[
            reread_ids(draft, &kept, &ids, control)?,
            conform(&input.take(&rows, control)?, &schema)?,
        ])
    })
    .try_for_each(|rows| {
        let rows = rows?;
        emit(&rows, &left.by_ref().take(rows.num_rows()).collect::<Vec<_>>())
    })
}

impl fmt::Debug for Upsert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upsert")
            .field("table", &self.table)
            .field("on", &self.on)
            .field("when_matched", &self.when_matched)
            .field("when_not_matched", &self.when_not_matched)
            .field("only_if", &self.only_if)
            .finish_non_exhaustive()
    }
}
