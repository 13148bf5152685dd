//! The rows that a statement names: a table's, or the hits of a search. Only the columns that it uses are read.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use pilum::arrow_array::cast::AsArray;
use pilum::arrow_array::types::UInt64Type;
use pilum::arrow_array::{RecordBatch, RecordBatchOptions};
use pilum::arrow_schema::{DataType, Field, Schema, SchemaRef};
use pilum::{Error, Filter, Result, ScanParts, Table, ValueForm};

/// The name of the column of row ids.
pub const ROW_ID: &str = "_rowid";

/// How many hits are fetched at a time.
const PART_HITS: usize = 2048;

/// A search that runs once, when it is first needed. Its first column is the row ids.
pub(crate) struct Hits {
    schema: SchemaRef,
    search: Box<dyn Fn() -> Result<RecordBatch> + Send + Sync>,
    found: Mutex<Option<RecordBatch>>,
}

impl Hits {
    pub fn new(schema: SchemaRef, search: impl Fn() -> Result<RecordBatch> + Send + Sync + 'static) -> Self {
        Self { schema, search: Box::new(search), found: Mutex::default() }
    }

    fn found(&self) -> Result<RecordBatch> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        match &*found {
            Some(found) => Ok(found.clone()),
            None => Ok(found.insert((self.search)()?).clone()),
        }
    }
}

/// A table at one version, or the hits of a search of it. Its columns are the table's, then any that the search
/// adds, and then the row ids if they were asked for.
#[derive(Clone)]
pub struct Relation {
    table: Table,
    hits: Option<Arc<Hits>>,
    schema: SchemaRef,
}

impl Relation {
    /// All the rows of `table`, which reports to its own control.
    pub fn of_table(table: Table, has_row_id: bool) -> Result<Self> {
        Self::new(table, None, has_row_id)
    }

    pub(crate) fn new(table: Table, hits: Option<Hits>, has_row_id: bool) -> Result<Self> {
        let mut fields = table.schema().fields().to_vec();
        let added = hits.iter().flat_map(|hits| hits.schema.fields().iter().skip(1)).cloned();
        for field in added.chain(has_row_id.then(|| Arc::new(Field::new(ROW_ID, DataType::UInt64, false)))) {
            if fields.iter().any(|stored| stored.name() == field.name()) {
                let message = format!(
                    "a column {:?} is added to the table's, which has one; rename that",
                    field.name()
                );
                return Err(Error::InvalidInput(message.into()));
            }
            fields.push(field);
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, table.schema().metadata().clone()));
        Ok(Self { table, hits: hits.map(Arc::new), schema })
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The table, if these are all its rows. Only then can filters be pushed down.
    pub fn whole_table(&self) -> Option<&Table> {
        self.hits.is_none().then_some(&self.table)
    }

    /// About how many rows there are, without running a search.
    pub fn estimated_rows(&self) -> u64 {
        self.table.len().min(if self.hits.is_some() { PART_HITS as u64 } else { u64::MAX })
    }

    /// Plans a read of the columns at some places. `form` chooses among the stored columns that suit one. `filter`
    /// and `limit` are for a [whole table](Self::whole_table), and not both at once.
    pub fn parts(
        &self,
        columns: &[usize],
        form: impl Fn(&Field) -> Option<ValueForm>,
        filter: Option<Filter>,
        limit: Option<u64>,
    ) -> Result<Parts> {
        let schema = self.schema.project(columns)?;
        if let Some(hits) = &self.hits {
            return Ok(Parts::Hits(HitParts {
                table: self.table.clone(),
                found: hits.found()?,
                schema: schema.into(),
            }));
        }
        let mut scan = self.table.scan().columns(schema.fields().iter().map(|field| field.name()));
        for field in schema.fields() {
            if let Some(form) = form(field).filter(|form| form.suits(field)) {
                scan = scan.read_as(field.name(), form);
            }
        }
        let scan = filter.into_iter().fold(scan, |scan, filter| scan.filter(filter));
        limit.into_iter().fold(scan, |scan, rows| scan.limit(rows)).parts().map(Parts::Scan)
    }
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relation")
            .field("table", &self.table)
            .field("is_search", &self.hits.is_some())
            .finish()
    }
}

/// A planned read of a [`Relation`], in parts that any threads can read.
#[derive(Clone, Debug)]
pub enum Parts {
    /// Of a whole table.
    Scan(ScanParts),
    /// Of a search, best first. Its columns are as they are stored, whatever forms were asked for.
    Hits(HitParts),
}

/// The hits of a search, whose stored columns are fetched part by part.
#[derive(Clone, Debug)]
pub struct HitParts {
    table: Table,
    found: RecordBatch,
    schema: SchemaRef,
}

impl Parts {
    /// How many parts there are.
    pub fn count(&self) -> usize {
        match self {
            Self::Scan(parts) => parts.len(),
            Self::Hits(hits) => hits.found.num_rows().div_ceil(PART_HITS),
        }
    }

    /// The columns of the batches.
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Scan(parts) => parts.schema(),
            Self::Hits(hits) => &hits.schema,
        }
    }

    /// How many rows there are: exactly, unless there is a filter.
    pub fn estimated_rows(&self) -> u64 {
        match self {
            Self::Scan(parts) => parts.estimated_rows(),
            Self::Hits(hits) => hits.found.num_rows() as u64,
        }
    }

    /// The rows of one part, read on the thread that asks for each batch.
    pub fn read(&self, part: usize) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        match self {
            Self::Scan(parts) => Box::new(parts.read(part).map(|batch| Ok(batch?))),
            Self::Hits(hits) => match hits.fetch(part) {
                Ok(batches) => Box::new(batches.into_iter().map(Ok)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            },
        }
    }
}

impl HitParts {
    fn fetch(&self, part: usize) -> Result<Vec<RecordBatch>> {
        let mut start = part * PART_HITS;
        let ids = &self.found.column(0).as_primitive::<UInt64Type>().values()[start..];
        let names = || self.schema.fields().iter().map(|field| field.name());
        let stored = names().filter(|name| self.found.column_by_name(name).is_none());
        let taken = self.table.take_ids(&ids[..ids.len().min(PART_HITS)]).columns(stored).batches()?;
        let complete = |taken: RecordBatch| {
            let found = self.found.slice(start, taken.num_rows());
            start += taken.num_rows();
            let columns =
                names().filter_map(|name| found.column_by_name(name).or(taken.column_by_name(name)));
            let rows = RecordBatchOptions::new().with_row_count(Some(taken.num_rows()));
            Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns.cloned().collect(), &rows)?)
        };
        taken.into_iter().map(complete).collect()
    }
}
