//! Adding and replacing columns. Each fragment gains one file; no other column is touched.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{Field, Fields, Schema, SchemaRef};

use super::assignments::{Assignment, added, reads_of};
use super::input::Input;
use super::matches::{KeyMatches, check_keys};
use super::pieces::{Checkpoints, Compute, Pieces};
use super::staged::{StagedColumns, renumbered};
use super::value::Value;
use crate::base::{ColumnPath, Error, Result};
use crate::filter::Filter;
use crate::layout::nesting::batches::{BATCH_BYTES, take_or_null};
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::indexing::Rebuilt;
use crate::table::version::{Columns, check_schema, successors};
use crate::table::write::IntoBatches;

const DEFAULT_BATCH_ROWS: usize = 8192;
const DEFAULT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

type ColumnFunction = Box<dyn FnMut(&RecordBatch) -> Result<RecordBatch> + Send>;

enum ColumnSource {
    Nulls(Fields),
    Values(Vec<(ColumnPath, Value)>),
    Computed(ColumnFunction),
    Joined { data: Box<dyn RecordBatchReader + Send>, on: Vec<ColumnPath> },
}

/// Columns for [`Table::add_columns`], and where their values come from.
#[must_use]
pub struct NewColumns {
    source: ColumnSource,
    reads: Option<Vec<ColumnPath>>,
    schema: Option<SchemaRef>,
    batch_rows: usize,
    replace: bool,
    filter: Option<Filter>,
    job: Option<String>,
    checkpoint_interval: Duration,
    staged: Vec<StagedColumns>,
}

impl NewColumns {
    fn new(source: ColumnSource) -> Self {
        let batch_rows = DEFAULT_BATCH_ROWS;
        let checkpoint_interval = DEFAULT_CHECKPOINT_INTERVAL;
        let (reads, schema, replace, filter, job, staged) = Default::default();
        Self { source, reads, schema, batch_rows, replace, filter, job, checkpoint_interval, staged }
    }

    /// Columns that are null in every row. No data is written.
    pub fn nulls(fields: impl Into<Fields>) -> Self {
        Self::new(ColumnSource::Nulls(fields.into()))
    }

    /// Columns that each have one value in every row.
    pub fn constants<N: Into<String>, V: Into<Value>>(values: impl IntoIterator<Item = (N, V)>) -> Self {
        Self::values(values.into_iter().map(|(name, value)| (name.into(), value)))
    }

    /// Columns that are each an [expression](crate::Expr) or a constant. A path into a struct adds a field to it,
    /// and rewrites that column.
    ///
    /// ```
    /// # fn measure(table: &mut pilum::Table) -> pilum::Result<()> {
    /// use pilum::{NewColumns, col};
    ///
    /// table.add_columns(NewColumns::values([("area", col("w") * col("h"))]))?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn values<N: Into<ColumnPath>, V: Into<Value>>(values: impl IntoIterator<Item = (N, V)>) -> Self {
        Self::new(ColumnSource::Values(
            values.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        ))
    }

    /// The columns that `function` returns, with as many rows, for each batch of the table.
    ///
    /// It runs on the caller's thread, and also gets the rows that other writers add meanwhile.
    pub fn computed(function: impl FnMut(&RecordBatch) -> Result<RecordBatch> + Send + 'static) -> Self {
        Self::new(ColumnSource::Computed(Box::new(function)))
    }

    /// The other columns of `data`, for the rows with the same values in the columns `on`; else null.
    /// A key in `data` must not be null, or come twice. If it is `"_rowid"`, each must name a row that is still there.
    pub fn joined<Form>(
        data: impl IntoBatches<Form, Reader: Send + 'static>,
        on: impl IntoIterator<Item = impl Into<ColumnPath>>,
    ) -> Self {
        Self::new(ColumnSource::Joined {
            data: Box::new(data.into_reader(None)),
            on: on.into_iter().map(Into::into).collect(),
        })
    }

    /// Gives the function only these columns, in place of all.
    pub fn reads(self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { reads: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Converts the new values to this schema. By default it is that of the first batch of them.
    pub fn schema(self, schema: SchemaRef) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// Gives the function at most this many rows at a time, in place of 8,192.
    pub fn batch_size(self, rows: usize) -> Self {
        Self { batch_rows: rows, ..self }
    }

    /// Whether a new column may take the place of one with its name. By default that is an error.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Computes only the rows that pass `filter`, as well as any filter given before. In the others a new column
    /// is null, and one that is [replaced](Self::replace) keeps its values, as it does its type.
    pub fn filter(mut self, filter: impl Into<Filter>) -> Self {
        filter.into().add_to(&mut self.filter);
        self
    }

    /// Saves the work as it goes, so that after a failure or a crash, a call with the same `job`
    /// computes only the rest. Use a new name whenever the function's results change.
    pub fn resume(self, job: impl Into<String>) -> Self {
        Self { job: Some(job.into()), ..self }
    }

    /// How often a job that can [`resume`](Self::resume) saves its work, in place of every 30 seconds.
    pub fn checkpoint_every(self, interval: Duration) -> Self {
        Self { checkpoint_interval: interval, ..self }
    }

    /// Uses values from [`Table::stage_columns`], and computes only the rows that they lack.
    pub fn staged(self, staged: Vec<StagedColumns>) -> Self {
        Self { staged, ..self }
    }

    fn checkpoints(&self) -> Option<Checkpoints> {
        self.job.as_ref().map(|job| Checkpoints::new(job, self.checkpoint_interval))
    }

    /// Consumes the input, and takes up whatever has been computed before.
    fn start(self, base: &Draft) -> Result<(NewValues, Pieces)> {
        if self.batch_rows == 0 {
            return Err(Error::invalid("the batch size must be at least 1"));
        }
        let checkpoints = self.checkpoints();
        checkpoints.iter().try_for_each(Checkpoints::check)?;
        let mut replace = self.replace;
        let (values, reads, batch_rows) = match self.source {
            ColumnSource::Nulls(_) => return Err(Error::invalid("null columns have no values to stage")),
            ColumnSource::Values(values) => {
                let assignments = Assignment::bind_all(base, &values)?;
                // A struct that gains a field is replaced, though no other column may be.
                if !replace && values.iter().any(|(path, _)| path.names().len() > 1) {
                    let mut columns = values.iter().filter(|(path, _)| path.names().len() == 1);
                    columns.try_for_each(|(path, _)| base.check_name_is_free(&path.names()[0]))?;
                    replace = true;
                }
                let batch_rows = BATCH_BYTES
                    .div_ceil(assignments.iter().map(Assignment::row_bytes).sum::<usize>().max(64));
                (
                    NewValues::Assigned { values, may_replace: self.replace },
                    reads_of(&assignments),
                    batch_rows,
                )
            }
            ColumnSource::Computed(function) => {
                let all = || base.schema.fields().iter().map(|field| field.name().into()).collect();
                (NewValues::Computed(function), self.reads.unwrap_or_else(all), self.batch_rows)
            }
            ColumnSource::Joined { data, on } => {
                let join = KeyJoin::new(base, data, on.clone())?;
                let batch_rows = self.batch_rows.min(join.input.rows_in(BATCH_BYTES));
                (NewValues::Joined(join), on, batch_rows)
            }
        };
        let mut pieces = Pieces::new(base, (reads, self.filter), batch_rows, replace, checkpoints)?;
        if let NewValues::Joined(join) = &values
            && self.schema.is_none()
            && pieces.filter.is_none()
        {
            pieces.categories = join.input.categories.of_columns(&join.values);
        }
        self.schema.into_iter().try_for_each(|schema| pieces.declare(base, schema))?;
        pieces.resume(base)?;
        self.staged.into_iter().try_for_each(|staged| pieces.adopt(base, staged))?;
        Ok((values, pieces))
    }
}

enum NewValues {
    Assigned { values: Vec<(ColumnPath, Value)>, may_replace: bool },
    Computed(ColumnFunction),
    Joined(KeyJoin),
}

impl NewValues {
    /// Computes the rows among `ids` that `pieces` lack, and returns the new columns' schema.
    fn fill(&mut self, draft: &Draft, pieces: &mut Pieces, ids: Range<u64>) -> Result<SchemaRef> {
        let mut compute: Box<Compute<'_>> = match self {
            Self::Assigned { values, may_replace } => {
                // Bound for each attempt, as another writer may have cast a column.
                let assignments = Assignment::bind_all(draft, values)?;
                Box::new(move |batch, _, _| added(&assignments, batch, *may_replace))
            }
            Self::Computed(function) => Box::new(|batch, _, _| function(batch)),
            Self::Joined(join) => join.look_up(draft)?,
        };
        let rows = pieces.narrow(draft, ids.clone())?;
        pieces.compute(rows.as_ref().unwrap_or(draft), ids, &mut compute)?;
        pieces.schema(draft, &mut compute)
    }
}

struct KeyJoin {
    input: Input,
    on: Vec<ColumnPath>,
    /// The places of the input's columns that are not keys.
    values: Vec<usize>,
    matches: KeyMatches,
}

impl KeyJoin {
    fn new(base: &Draft, data: impl RecordBatchReader, on: Vec<ColumnPath>) -> Result<Self> {
        let fields: Vec<_> =
            data.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
        let schema = Arc::new(Schema::new(fields));
        let keys = on.iter().map(|key| Ok(key.resolve(&schema)?.column)).collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = (0..schema.fields().len()).filter(|at| !keys.contains(at)).collect();
        if values.is_empty() {
            return Err(Error::invalid("the joined data has no columns besides its keys"));
        }
        check_schema(&schema.project(&values)?)?;
        let input = Input::read(base, data, &schema)?;
        check_keys(base, &input, &on)?;
        Ok(Self { input, on, values, matches: KeyMatches::default() })
    }

    fn look_up(&mut self, draft: &Draft) -> Result<Box<Compute<'_>>> {
        self.matches.update(draft, &self.input, &self.on)?;
        // An update or a sort gives rows new ids, and those rows would silently get nulls.
        let gone = self.input.rows().saturating_sub(self.matches.pairs.len() as u64);
        if gone > 0 && self.on.iter().any(|key| key.is_row_id(&draft.schema)) {
            return Err(Error::invalid(format!(
                "{gone} of the {} row ids name no row, as theirs were deleted, updated or sorted; \
                 leave those out, or join on a key column",
                self.input.rows()
            )));
        }
        self.matches.pairs.sort_unstable_by_key(|&(_, id)| id);
        Ok(Box::new(|_, ids, control| {
            let pairs = &self.matches.pairs;
            let row = |id| pairs.binary_search_by_key(id, |&(_, id)| id).ok().map(|at| pairs[at].0);
            let rows: Vec<_> = ids.iter().map(row).collect();
            take_or_null(&rows, |rows| Ok(self.input.take(rows, control)?.project(&self.values)?))
        }))
    }
}

impl Table {
    /// Adds columns, or replaces those of the same names. Row order, row ids, the other columns and
    /// their indexes stay as they are. A replaced column's indexes are rebuilt in the same version.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// use pilum::{NewColumns, col};
    ///
    /// table.add_columns(NewColumns::values([("area", col("w") * col("h"))]))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`AlreadyExists`](crate::Error::AlreadyExists) for a name that is taken, unless it is to be replaced, and
    /// any error of the function that computes the values. [`Conflict`](crate::Error::Conflict) if the table was
    /// overwritten or restored meanwhile, and [`CommitUnknown`](crate::Error::CommitUnknown) if the store did not
    /// say whether the commit landed.
    pub fn add_columns(&mut self, columns: NewColumns) -> Result<()> {
        let replace = columns.replace;
        let checkpoints = columns.checkpoints();
        if checkpoints.is_some() {
            self.refuse_in_transaction("run a job that can resume")?;
        }
        match columns.source {
            ColumnSource::Nulls(_) if columns.filter.is_some() => {
                return Err(Error::invalid("a filter goes with values, not with columns of nulls"));
            }
            ColumnSource::Nulls(fields) => self.commit("add_columns", |_| {
                Columns::numbered(Arc::new(Schema::new(fields.clone()))).check_optional()?;
                let mut rebuilt = Rebuilt::default();
                Ok(move |draft: &mut Draft| {
                    let schema = successors(draft, &Arc::new(Schema::new(fields.clone())));
                    let emptied =
                        draft.put_columns(schema.fields(), &Default::default(), replace, |_, _| {
                            Ok(Vec::new())
                        })?;
                    rebuilt.fill(draft, &emptied, draft.settled_ids)
                })
            })?,
            _ => self.compute_columns("add_columns", |_| Ok(columns))?,
        }
        if let Some(checkpoints) = checkpoints {
            // The change has landed, and a cleanup removes notes that stay.
            let _ = checkpoints.clear(&self.snapshot.store);
        }
        Ok(())
    }

    /// Commits the columns that `describe` asks for.
    pub(super) fn compute_columns(
        &mut self,
        operation: &str,
        describe: impl FnOnce(&Draft) -> Result<NewColumns>,
    ) -> Result<()> {
        self.compute_columns_after(operation, describe, |_| Ok(()))
    }

    /// The same, in one version with the change `before`, which comes between computing them and adding them.
    pub(super) fn compute_columns_after(
        &mut self,
        operation: &str,
        describe: impl FnOnce(&Draft) -> Result<NewColumns>,
        before: impl Fn(&mut Draft) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.commit(operation, |base| {
            let (mut values, mut pieces) = describe(base)?.start(base)?;
            let mut valid_ids = u64::MAX;
            let mut rebuilt = Rebuilt::default();
            Ok(move |draft: &mut Draft| {
                let same_below = pieces.start_attempt(draft, valid_ids.max(draft.settled_ids))?;
                // After earlier steps of a transaction, rows may be missing that a replay brings back.
                valid_ids = if draft.edits_since(&draft.base).is_empty() { draft.committed_ids } else { 0 };
                // Where nothing is left to fill, a function is not even asked for its columns.
                if matches!(values, NewValues::Computed(_)) && pieces.has_nothing_to_fill(draft)? {
                    return Ok(());
                }
                let schema = values.fill(draft, &mut pieces, 0..draft.next_row_id)?;
                let old = draft.clone();
                before(draft)?;
                let emptied = draft.put_columns(
                    schema.fields(),
                    &pieces.all_categories(&old)?,
                    pieces.replace,
                    |fragment, ids| Ok(renumbered(&*pieces.fitted_to(&old, fragment)?, ids)),
                )?;
                rebuilt.fill(draft, &emptied, same_below)
            })
        })
    }

    /// Ranges of row ids that together hold every row: one for each fragment, in scan order.
    /// They are the best units for sharing work between machines.
    pub fn id_ranges(&self) -> Vec<Range<u64>> {
        self.snapshot().fragments.iter().map(|fragment| fragment.span()).collect()
    }

    /// Computes new columns for the rows with these `ids`, and commits nothing.
    ///
    /// Many machines can each stage a share, and send it to one that passes them all to
    /// [`NewColumns::staged`]. Files that are never committed are removed by a later cleanup.
    pub fn stage_columns(&self, columns: NewColumns, ids: Range<u64>) -> Result<StagedColumns> {
        self.stage(|base| {
            let (mut values, mut pieces) = columns.start(base)?;
            values.fill(base, &mut pieces, ids)?;
            Ok(pieces.staged(base))
        })
    }
}

impl fmt::Debug for NewColumns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewColumns")
            .field("reads", &self.reads)
            .field("schema", &self.schema)
            .field("replace", &self.replace)
            .field("filter", &self.filter)
            .field("job", &self.job)
            .finish_non_exhaustive()
    }
}
