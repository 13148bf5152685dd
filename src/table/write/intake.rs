//! Takes in a stream of the user's batches for some columns.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};

use crate::base::{Error, Result};
use crate::convert::{
    Leeway, batch_of, check_digits, convert_rows, first_refused, has_untyped, match_by_name, settled,
    with_fields, with_types_of,
};
use crate::layout::nesting::{check_schema, is_overflow, with_wider_keys};
use crate::table::version::NewCategories;

/// Converts batches to a schema that follows them where no value changes by it, and notes their categories.
pub(crate) struct Intake {
    pub schema: SchemaRef,
    pub categories: NewCategories,
    /// The rows so far, for messages.
    pub rows: u64,
}

impl Intake {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, categories: NewCategories::default(), rows: 0 }
    }

    /// `batch`, which has the same column names in any order, under the schema. On the way, parts of that
    /// with no type take that of the batch, and dictionaries get keys wide enough for it.
    pub fn take(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(batch.num_columns());
        for (at, place) in self.places(batch)?.into_iter().enumerate() {
            let array = batch.column(place);
            let given = batch.schema_ref().field(place);
            if has_untyped(self.schema.field(at)) && array.logical_null_count() < array.len() {
                self.retype(at, with_types_of(self.schema.field(at), &settled(given)))?;
            }
            let column = self.convert_widening(at, array, given)?;
            self.check(&column, given.name())?;
            self.categories.note(at, self.schema.field(at), &column, given)?;
            columns.push(column);
        }
        self.rows += batch.num_rows() as u64;
        batch_of(&self.schema, columns, batch.num_rows())
    }

    /// As [`take`](Self::take), with the schema fixed and nothing noted.
    pub(super) fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(field, place): (&FieldRef, usize)| {
            convert_rows(
                batch.column(place),
                batch.schema_ref().field(place),
                field,
                Leeway::Exact,
                self.rows,
            )
        };
        let columns = self.schema.fields().iter().zip(self.places(batch)?).map(column);
        batch_of(&self.schema, columns.collect::<Result<_>>()?, batch.num_rows())
    }

    /// Refuses values that are not of their own type, and so were not converted.
    fn check(&self, column: &ArrayRef, name: &str) -> Result<()> {
        check_digits(column).map_err(|error| {
            let attempt = |rows: std::ops::Range<usize>| {
                let part = column.slice(rows.start, rows.len());
                check_digits(&part).map(|()| part)
            };
            let row = first_refused(column.len(), &attempt).map_or(0, |(row, _)| row);
            error.at(format_args!("column {name:?}, row {}", self.rows + row as u64))
        })
    }

    /// Where `batch` has each column.
    fn places(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let places = match_by_name(batch.schema_ref().fields(), self.schema.fields()).map_err(|error| {
            if self.rows == 0 {
                error
            } else {
                error.at("the first rows decide the columns, unless a schema does")
            }
        })?;
        let found = |(place, field): (Option<usize>, &FieldRef)| {
            place.ok_or_else(|| Error::invalid(format!("a batch lacks the column {:?}", field.name())))
        };
        places.into_iter().zip(self.schema.fields()).map(found).collect()
    }

    fn convert_widening(&mut self, at: usize, array: &ArrayRef, given: &Field) -> Result<ArrayRef> {
        loop {
            let field = self.schema.field(at);
            let converted = convert_rows(array, given, field, Leeway::Exact, self.rows);
            match converted
                .as_ref()
                .err()
                .filter(|error| is_overflow(error))
                .and_then(|_| with_wider_keys(field))
            {
                Some(wider) => self.retype(at, wider)?,
                None => return converted,
            }
        }
    }

    fn retype(&mut self, at: usize, field: Field) -> Result<()> {
        if *self.schema.field(at) != field {
            check_schema(&Schema::new([Arc::new(field.clone())]))?;
            let mut fields = self.schema.fields().to_vec();
            fields[at] = Arc::new(field);
            self.schema = with_fields(&self.schema, fields);
        }
        Ok(())
    }
}

/// `batch` under `schema`, which has the same column names in any order.
pub(crate) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    Intake::new(schema.clone()).conform(batch)
}
