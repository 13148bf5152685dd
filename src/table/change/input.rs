//! Rows that were consumed once and can be read again: from memory while they are few, else from files.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};

use super::chunks::spend_on;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::convert::batch_of;
use crate::filter::descend;
use crate::layout::nesting::batches::batch_bytes;
use crate::layout::nesting::combine;
use crate::table::draft::Draft;
use crate::table::read::{reread, reread_ids};
use crate::table::version::{Columns, NewCategories, Snapshot};
use crate::table::write::{FragmentWriter, Intake, conform};

/// Collects an [`Input`].
pub(super) struct InputWriter<'a> {
    draft: &'a Draft,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// Past this many bytes, all go to files.
    limit: usize,
    /// The columns of the files, named by number so that no name is reserved.
    spilled: Option<(Columns, FragmentWriter)>,
}

impl<'a> InputWriter<'a> {
    /// Holds up to a share of the memory budget.
    pub fn new(draft: &'a Draft, schema: SchemaRef) -> Self {
        Self {
            draft,
            schema,
            batches: Vec::new(),
            bytes: 0,
            limit: draft.store.context().memory() / 8,
            spilled: None,
        }
    }

    /// Holds nothing.
    pub fn on_disk(draft: &'a Draft, schema: SchemaRef) -> Self {
        Self { limit: 0, ..Self::new(draft, schema) }
    }

    /// Takes rows of `schema` from now on: the same columns, with fuller types.
    fn retype(&mut self, schema: &SchemaRef) -> Result<()> {
        if !Arc::ptr_eq(schema, &self.schema) {
            self.schema = schema.clone();
            self.batches = self.batches.iter().map(|batch| conform(batch, schema)).collect::<Result<_>>()?;
            if let Some((columns, writer)) = &mut self.spilled {
                *columns = numbered(schema);
                writer.retype(&columns.schema)?;
            }
        }
        Ok(())
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.draft.control.check()?;
        self.bytes += batch_bytes(&batch);
        self.batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        if self.bytes >= self.limit {
            let (columns, writer) = self.spilled.get_or_insert_with(|| {
                let columns = numbered(&self.schema);
                (columns.clone(), FragmentWriter::new(&self.draft.store, &columns, &self.draft.control))
            });
            for batch in self.batches.drain(..) {
                writer.write(&renamed(batch, &columns.schema)?)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Input> {
        let ends = self.batches.iter().scan(0, |end, batch| {
            *end += batch.num_rows() as u64;
            Some(*end)
        });
        let place = match self.spilled {
            None => InputPlace::Memory { ends: ends.collect(), batches: self.batches },
            Some((columns, writer)) => {
                InputPlace::Files(self.draft.holding(columns.schema, columns.ids, writer.finish()?))
            }
        };
        Ok(Input { schema: self.schema, categories: NewCategories::default(), bytes: self.bytes, place })
    }
}

fn numbered(schema: &Schema) -> Columns {
    let numbered = |(at, field): (usize, &Arc<Field>)| Field::clone(field).with_name(at.to_string());
    Columns::numbered(Arc::new(Schema::new(
        schema.fields().iter().enumerate().map(numbered).collect::<Vec<_>>(),
    )))
}

enum InputPlace {
    /// `ends` counts the rows in each batch and all before it.
    Memory {
        batches: Vec<RecordBatch>,
        ends: Vec<u64>,
    },
    Files(Arc<Snapshot>),
}

/// Rows numbered from 0.
pub(super) struct Input {
    pub schema: SchemaRef,
    /// Those of the user's data, if the rows were [`read`](Self::read) from that.
    pub categories: NewCategories,
    /// The memory that all the rows take.
    bytes: usize,
    place: InputPlace,
}

type Stream<T> = Box<dyn Iterator<Item = Result<T>>>;

impl Input {
    /// Consumes `data`, converting it to `schema` as an [`Intake`] does.
    pub fn read<E: Into<Error>>(
        draft: &Draft,
        data: impl Iterator<Item = Result<RecordBatch, E>>,
        schema: &SchemaRef,
    ) -> Result<Self> {
        let mut input = InputWriter::new(draft, schema.clone());
        let mut intake = Intake::new(schema.clone());
        for batch in data {
            let batch = intake.take(&batch.map_err(Into::into)?)?;
            input.retype(&intake.schema)?;
            input.write(batch)?;
        }
        Ok(Self { categories: intake.categories, ..input.finish()? })
    }

    pub fn rows(&self) -> u64 {
        match &self.place {
            InputPlace::Memory { ends, .. } => ends.last().copied().unwrap_or(0),
            InputPlace::Files(files) => files.fragments.live_rows(),
        }
    }

    /// About how many rows take `bytes` of memory; at least one.
    pub fn rows_in(&self, bytes: usize) -> usize {
        (bytes as u128 * u128::from(self.rows()) / self.bytes.max(1) as u128).clamp(1, 1 << 16) as usize
    }

    /// The columns at `places`, in batches.
    pub fn batches(&self, places: &[usize], control: &Control) -> Result<Stream<RecordBatch>> {
        let schema = Arc::new(self.schema.project(places)?);
        Ok(match &self.place {
            InputPlace::Memory { batches, .. } => {
                let projected: Vec<_> = batches.iter().map(|batch| Ok(batch.project(places)?)).collect();
                Box::new(projected.into_iter())
            }
            InputPlace::Files(files) => {
                let paths: Vec<_> = places.iter().map(|at| at.to_string().into()).collect();
                Box::new(
                    reread(files, &paths, 0..u64::MAX, control)?.map(move |read| renamed(read?.0, &schema)),
                )
            }
        })
    }

    /// The values at `paths`, in batches.
    pub fn values(&self, paths: &[ColumnPath], control: &Control) -> Result<Stream<Vec<ArrayRef>>> {
        let mut places =
            paths.iter().map(|path| Ok(path.resolve(&self.schema)?.column)).collect::<Result<Vec<_>>>()?;
        places.sort_unstable();
        places.dedup();
        let paths = paths.to_vec();
        Ok(Box::new(self.batches(&places, control)?.map(move |batch| values_at(&batch?, &paths))))
    }

    /// The rows with these numbers.
    pub fn take(&self, rows: &[u64], control: &Control) -> Result<RecordBatch> {
        match &self.place {
            _ if rows.is_empty() => Ok(RecordBatch::new_empty(self.schema.clone())),
            InputPlace::Memory { batches, ends } => {
                let pick = |&row: &u64| {
                    let at = ends.partition_point(|&end| end <= row);
                    (at, batches[at].num_rows() - (ends[at] - row) as usize)
                };
                let picks: Vec<_> = rows.iter().map(pick).collect();
                spend_on(picks.iter().map(|&(at, row)| (&batches[at], row)), control)?;
                combine::interleave(&batches.iter().collect::<Vec<_>>(), &picks)
            }
            InputPlace::Files(files) => {
                renamed(reread_ids(files, &Columns::all(files).paths(), rows, control)?, &self.schema)
            }
        }
    }
}

fn renamed(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, columns, rows) = batch.into_parts();
    batch_of(schema, columns, rows)
}

/// The column or struct field of `batch` at each path. A field is null wherever its struct is.
pub(super) fn values_at(batch: &RecordBatch, paths: &[ColumnPath]) -> Result<Vec<ArrayRef>> {
    let values = |path: &ColumnPath| {
        let found = path.resolve(batch.schema_ref())?;
        descend(batch.column(found.column), found.children)
    };
    paths.iter().map(values).collect()
}
