//! The scan builder, its stream of batches, and counting.

use std::fmt;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader, UInt64Array};
use arrow_schema::{ArrowError, SchemaRef};

use super::ordering::{RowOrder, SortKey};
use super::outputs::{OutputColumn, Outputs, Selection, bind_outputs};
use super::rebatch::{Rebatched, window};
use super::stream::{BatchStream, stream_rows};
use super::take::stream_ids;
use crate::base::{ColumnPath, Control, Error, ROW_ID, Result};
use crate::file::ValueForm;
use crate::filter::{Filter, Scope, col};
use crate::layout::nesting::combine;
use crate::table::Table;
use crate::table::select::{FilterPlan, plan_filter};
use crate::table::version::{Reach, Snapshot, one_batch};

/// The first rows in some order are found without sorting the rest if the budget has this much for each.
const BYTES_PER_TOP_ROW: u64 = 512;

/// A read of rows in order. Made by [`Table::scan`] and [`FileReader::scan`](crate::FileReader::scan).
#[derive(Debug, Clone)]
#[must_use = "nothing is read until it is run"]
pub struct Scan {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) ids: Range<u64>,
    pub(super) columns: Selection,
    pub(super) filter: Option<Filter>,
    pub(super) order: Vec<SortKey>,
    /// How many rows to draw, and the seed.
    pub(super) sample: Option<(u64, u64)>,
    pub(super) limit: Option<u64>,
    pub(super) offset: u64,
    pub(super) batch_size: Option<usize>,
    pub(super) forms: Vec<(String, ValueForm)>,
    pub(super) control: Control,
}

impl Table {
    /// Reads every row, in the order in which they were written, unless the builder narrows that.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// use pilum::col;
    ///
    /// for batch in table.scan().columns(["id", "speed"]).filter(col("speed").gt(30)).run()? {
    ///     println!("{} rows", batch?.num_rows());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn scan(&self) -> Scan {
        Scan::of(self.snapshot_for_noted_read().clone()).control(self.control().clone())
    }

    /// How many rows pass `filter`. Only the columns that it names are read, and only where they must be.
    pub fn count(&self, filter: impl Into<Filter>) -> Result<u64> {
        self.scan().filter(filter).count()
    }
}

impl Scan {
    pub(crate) fn of(snapshot: Arc<Snapshot>) -> Self {
        Self {
            ids: 0..snapshot.next_row_id,
            snapshot,
            columns: Selection::All,
            filter: None,
            order: Vec::new(),
            sample: None,
            limit: None,
            offset: 0,
            batch_size: None,
            forms: Vec::new(),
            control: Control::default(),
        }
    }

    /// The columns to return, stored or [computed](OutputColumn). The default is all stored ones; `"_rowid"` can
    /// be selected. Paths into a struct return that struct with just those fields.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<OutputColumn>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Returns the rows in the order of `keys`, which the limit and the offset then follow. Equal rows stay in
    /// the table's order.
    ///
    /// With a limit, statistics or a BTree on the first key spare reading most rows. Without, the rows are sorted
    /// within the memory budget, and spill to the system's temporary folder beyond it.
    ///
    /// ```
    /// # fn newest(table: &pilum::Table) -> pilum::Result<()> {
    /// use pilum::SortKey;
    ///
    /// let newest = table.scan().order_by([SortKey::descending("time"), "id".into()]).limit(100).to_batch()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn order_by(self, keys: impl IntoIterator<Item: Into<SortKey>>) -> Self {
        Self { order: keys.into_iter().map(Into::into).collect(), ..self }
    }

    /// Returns a uniform sample of the rows that pass the filter: `rows` distinct ones, or all if there are fewer,
    /// in random order. One `seed` gives the same sample of the same rows.
    pub fn sample(self, rows: u64, seed: u64) -> Self {
        Self { sample: Some((rows, seed)), ..self }
    }

    /// Returns only rows that pass `filter`, as well as any filter given before.
    pub fn filter(mut self, filter: impl Into<Filter>) -> Self {
        filter.into().add_to(&mut self.filter);
        self
    }

    /// Returns at most this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Leaves out the first `rows` rows that pass the filter.
    pub fn offset(self, rows: u64) -> Self {
        Self { offset: rows, ..self }
    }

    /// Puts this many rows in each batch but the last. By default sizes vary, which saves copying.
    pub fn batch_size(self, rows: usize) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// Returns a top-level column of text or bytes as views or as a dictionary, with no copy of each row's value where it
    /// is stored as one, or decimals in half the bytes. The scan must not be ordered, compute columns or be split into tasks.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let rows = table.scan().read_as("vehicle", pilum::ValueForm::Dictionary).batches()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn read_as(mut self, column: impl Into<String>, form: ValueForm) -> Self {
        self.forms.push((column.into(), form));
        self
    }

    /// Cancels or profiles the scan through `control`.
    pub fn control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    /// The columns of the result.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.outputs()?.schema().clone())
    }

    /// Starts the scan. Batches are decoded in parallel, a little ahead of the caller.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) for a column that is not there, or a filter that does not fit
    /// its columns. Damage to a file is an error of the stream.
    pub fn run(&self) -> Result<Batches> {
        if self.batch_size == Some(0) {
            return Err(Error::invalid("the batch size must be at least 1"));
        }
        if (self.sample.is_some() || !self.order.is_empty())
            && self.snapshot.schema.fields().find(ROW_ID).is_some()
        {
            return Err(Error::invalid(format!(
                "a file that stores a column {ROW_ID:?} cannot be ordered or sampled"
            )));
        }
        let outputs = self.outputs()?;
        let filter = self.plan_filter()?;
        self.snapshot.note_read(self, self.reach(Reach::EachRowInOrder), |scan, snapshot, control| {
            const COMPARED_ROWS: usize = 256;
            let batches = scan.moved_to(snapshot, control).batch_size(COMPARED_ROWS).run()?;
            Ok(Box::new(batches.batches.into_iter().flatten()))
        });
        self.control.plan(|| self.describe(&outputs, filter.as_ref()));
        let mut batches = self.rows(&outputs, filter)?;
        if let Some(size) = self.batch_size {
            batches = Box::new(Rebatched {
                batches,
                projection: outputs.projection.clone(),
                size,
                held: Vec::new(),
            });
        }
        // Last, so that nothing is computed for a row that is not returned.
        let schema = outputs.schema().clone();
        Ok(Batches::new(schema, outputs.finish_stream(batches, self.snapshot.store.context())))
    }

    /// The stored columns of the rows to return.
    fn rows(&self, outputs: &Outputs, plan: Option<FilterPlan>) -> Result<BatchStream> {
        let limit = self.limit.unwrap_or(u64::MAX);
        let stream =
            |ids, plan| stream_rows(&self.snapshot, outputs.projection.clone(), ids, plan, &self.control);
        let fetch = |ids: Vec<u64>| {
            let ids = ids.into_iter().skip(self.offset as usize).take(limit as usize).collect();
            Ok(stream_ids(&self.snapshot, outputs.projection.clone(), ids, &self.control))
        };
        let sampled = self.sample.map(|(rows, seed)| self.sampled(plan.as_ref(), rows, seed)).transpose()?;
        let Some(order) = self.row_order()? else {
            return match (sampled, plan) {
                (Some(ids), _) => fetch(ids),
                (None, None) => Ok(stream(self.window_ids()?, None)),
                (None, plan) => Ok(window(stream(self.ids.clone(), plan), self.offset, limit)),
            };
        };
        let filter = sampled.map(|ids| col(ROW_ID).is_in(ids)).or_else(|| self.filter.clone());
        match self.top_rows() {
            Some(rows) => fetch(self.top(filter.as_ref(), order, rows)?),
            None => Ok(window(self.sorted(outputs, filter.as_ref(), order)?, self.offset, limit)),
        }
    }

    fn row_order(&self) -> Result<Option<RowOrder>> {
        // As in SQL, the name of a computed column hides a stored one.
        let resolved = |key: &SortKey| match (&self.columns, key.expr.as_column().map(ColumnPath::names)) {
            (Selection::Computed(columns), Some([name]))
                if let Some((_, expr)) = columns.iter().find(|(output, _)| output == name) =>
            {
                SortKey { expr: expr.clone(), ..key.clone() }
            }
            _ => key.clone(),
        };
        let keys: Vec<_> = self.order.iter().map(resolved).collect();
        let categories = |path: &ColumnPath| self.snapshot.categories_at(path);
        let scope = Scope { categories: &categories, ..Scope::of(&self.snapshot.schema) };
        (!keys.is_empty()).then(|| RowOrder::new(&keys, scope)).transpose()
    }

    /// How many of the first rows are needed, if they are few enough to find without a sort.
    fn top_rows(&self) -> Option<usize> {
        let rows = self.limit?.checked_add(self.offset)?;
        (rows <= self.snapshot.store.context().memory() as u64 / BYTES_PER_TOP_ROW).then_some(rows as usize)
    }

    /// Runs the scan to its end.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        self.run()?.batches.into_iter().flatten().collect()
    }

    /// Runs the scan to its end, and copies the rows into one batch.
    pub fn to_batch(&self) -> Result<RecordBatch> {
        let outputs = self.outputs()?;
        let mut batches = self.batches()?;
        match batches.len() {
            0 => outputs.finish(outputs.projection.concat(batches)?),
            1 => Ok(batches.remove(0)),
            _ => combine::concat(outputs.schema(), &batches),
        }
    }

    /// How many rows the scan would return.
    pub fn count(&self) -> Result<u64> {
        let passing = match self.plan_filter()? {
            Some(filter) => {
                self.control.plan(|| format!("count\n{filter}"));
                filter.count(&self.control)?
            }
            None => self.snapshot.fragments.count(self.ids.clone(), &self.control)?,
        };
        self.snapshot.note_read(self, self.reach(Reach::EachRow), |scan, snapshot, control| {
            let count = UInt64Array::from(vec![scan.moved_to(snapshot, control).count()?]);
            Ok(one_batch(RecordBatch::try_from_iter([("count", Arc::new(count) as _)])?))
        });
        let passing = passing.min(self.sample.map_or(u64::MAX, |(rows, _)| rows));
        Ok(passing.saturating_sub(self.offset).min(self.limit.unwrap_or(u64::MAX)))
    }

    fn reach(&self, without_window: Reach) -> Reach {
        let is_rearranged = self.sample.is_some() || !self.order.is_empty();
        if self.offset == 0 && self.limit.is_none() && !is_rearranged {
            without_window
        } else {
            Reach::AllRows
        }
    }

    /// The same read of another version. If it reached the end of this one, it reaches the end of that.
    fn moved_to(self, snapshot: Arc<Snapshot>, control: Control) -> Self {
        let end = if self.ids.end < self.snapshot.next_row_id { self.ids.end } else { u64::MAX };
        let end = end.min(snapshot.next_row_id);
        Self { ids: self.ids.start.min(end)..end, snapshot, control, ..self }
    }

    /// The plan, without running it.
    pub fn explain(&self) -> Result<String> {
        self.row_order()?;
        Ok(self.describe(&self.outputs()?, self.plan_filter()?.as_ref()))
    }

    pub(super) fn outputs(&self) -> Result<Outputs> {
        let mut outputs = bind_outputs(&self.snapshot, &self.columns)?;
        if !self.forms.is_empty() {
            if !self.order.is_empty() || outputs.reads().is_some() {
                return Err(Error::invalid(
                    "a scan that is ordered or computes columns cannot read one in another form",
                ));
            }
            outputs.projection = Arc::new(outputs.projection.in_forms(&self.forms)?);
        }
        Ok(outputs)
    }

    pub(super) fn plan_filter(&self) -> Result<Option<FilterPlan>> {
        self.filter
            .as_ref()
            .map(|filter| plan_filter(&self.snapshot, filter, self.ids.clone(), &self.control))
            .transpose()
    }

    /// With no filter, the limit and the offset are a range of ids, and no other row need be read.
    pub(super) fn window_ids(&self) -> Result<Range<u64>> {
        if self.offset == 0 && self.limit.is_none() {
            return Ok(self.ids.clone());
        }
        let first =
            self.snapshot.fragments.count(0..self.ids.start, &self.control)?.saturating_add(self.offset);
        let id_at =
            |position| Ok::<_, Error>(self.snapshot.id_at(position, &self.control)?.min(self.ids.end));
        Ok(id_at(first)?..id_at(first.saturating_add(self.limit.unwrap_or(u64::MAX)))?)
    }

    pub(super) fn describe(&self, outputs: &Outputs, filter: Option<&FilterPlan>) -> String {
        let Snapshot { version, fragments, .. } = &*self.snapshot;
        let names: Vec<_> = outputs.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let rows = fragments.live_rows();
        let count = fragments.len();
        let mut plan = format!(
            "scan version {version}: {rows} rows in {count} fragments\ncolumns: {}",
            names.join(", ")
        );
        let mut line = |text: std::fmt::Arguments<'_>| write!(plan, "\n{text}").expect("a string has room");
        if let Some(filter) = filter {
            line(format_args!("{}", filter.to_string().trim_end()));
        }
        if let Some((rows, seed)) = self.sample {
            line(format_args!("sample: {rows} rows, seed {seed}"));
        }
        if !self.order.is_empty() {
            let keys: Vec<_> = self.order.iter().map(ToString::to_string).collect();
            let method = self.top_rows().map_or("sort".to_owned(), |rows| format!("top {rows}"));
            line(format_args!("{method} by: {}", keys.join(", ")));
        }
        if self.offset > 0 {
            line(format_args!("offset: {}", self.offset));
        }
        if let Some(limit) = self.limit {
            line(format_args!("limit: {limit}"));
        }
        plan
    }
}

/// A running scan: an Arrow stream that ends after its first error.
///
/// Its errors wrap pilum's, which `?` or `Error::from` gives back.
pub struct Batches {
    schema: SchemaRef,
    /// Dropped at the end, so that a finished scan holds no files.
    batches: Option<BatchStream>,
}

impl Batches {
    pub(super) fn new(schema: SchemaRef, batches: BatchStream) -> Self {
        Self { schema, batches: Some(batches) }
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.batches.as_mut()?.next();
        if !matches!(next, Some(Ok(_))) {
            self.batches = None;
        }
        next.map(|batch| batch.map_err(Into::into))
    }
}

impl RecordBatchReader for Batches {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("schema", &self.schema).finish_non_exhaustive()
    }
}
