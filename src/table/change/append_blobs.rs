//! Appends rows whose blobs are streamed.

use std::io::Read;
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::{Field, Schema};

use crate::base::Result;
use crate::convert::batch_of;
use crate::layout::blob::{blob_column, pointer_field, stream_column};
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::version::Columns;
use crate::table::write::{BlobSources, BlobWriter, FragmentWriter, Intake};

impl Table {
    /// Adds `rows`, with the values of the blob column `column` streamed from `sources`: one for each
    /// row, and `None` for a null. The values can be of any size. Returns how many rows were added.
    pub fn append_blobs(
        &mut self,
        rows: &RecordBatch,
        column: &str,
        sources: impl IntoIterator<Item = Option<impl Read>>,
    ) -> Result<u64> {
        self.append_written(|base: &Draft| {
            let field = base.schema.fields()[blob_column(&base.schema, column)?].clone();
            let (schema, mut arrays, len) = rows.clone().into_parts();
            let blank = Field::new(column, field.data_type().clone(), true);
            arrays.push(new_null_array(blank.data_type(), len));
            let given = Arc::new(Schema::new([&schema.fields()[..], &[Arc::new(blank)]].concat()));
            let mut columns = Columns::named(base, &given)?;
            columns.others(base).check_optional()?;
            let at = columns.schema.index_of(column)?;
            let mut fields = columns.schema.fields().to_vec();
            fields[at] = Arc::new(Field::clone(&field).with_nullable(true));
            let mut intake = Intake::new(Arc::new(Schema::new(fields)));
            let rows = intake.take(&batch_of(&given, arrays, len)?)?;
            let mut fields = intake.schema.fields().to_vec();
            fields[at] = field.clone();
            columns.schema = Arc::new(Schema::new(fields));

            let mut blobs = BlobWriter::new(&base.store, Arc::default(), &base.control);
            let streamed = stream_column(&field, rows.num_rows(), sources, |source| blobs.stream(source))?;
            let written = BlobSources::of_uses(&blobs.finish()?);
            let mut writer = FragmentWriter::new(&base.store, &columns, &base.control).copying_blobs(written);
            let streamed =
                RecordBatch::try_new(Arc::new(Schema::new([pointer_field(&field)])), vec![streamed])?;
            writer.write(&columns.gather(&[rows, streamed])?)?;
            Ok((columns, intake.categories, writer.finish()?))
        })
    }
}
