//! Writes Parquet, a row group at a time.

use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, LogicalType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::categories::CategoryChunk;
use crate::cli::error::{Error, Result};
use crate::cli::fields::{JSON, UUID, annotated, leaves, unwrapped};

/// A whole row group is held in memory.
const ROW_GROUP_BYTES: usize = 256 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;

/// One leaf column of a row group.
enum ParquetChunk {
    Values(Box<ArrowColumnWriter>),
    Categories(CategoryChunk),
}

struct RowGroup {
    chunks: Vec<ParquetChunk>,
    rows: usize,
}

pub(super) fn write(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: impl Write + Send,
) -> Result<()> {
    let mut properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    add_encoded_arrow_schema_to_metadata(schema, &mut properties);
    let mut file =
        SerializedFileWriter::new(out, parquet_schema(schema)?.root_schema_ptr(), Arc::new(properties))?;
    let factory = ArrowRowGroupWriterFactory::try_new(&file, schema.clone())?;
    let mut open: Option<RowGroup> = None;
    for batch in batches {
        let batch = batch?;
        if let Some(full) = open.take_if(|group| !group.can_take(&batch, file.schema_descr())) {
            full.finish(&mut file)?;
        }
        let group = match &mut open {
            Some(group) => group,
            None => {
                let writers = factory.create_column_writers(file.flushed_row_groups().len())?;
                open.insert(RowGroup::new(writers, &batch, file.schema_descr())?)
            }
        };
        group.write(&batch)?;
    }
    if let Some(last) = open {
        last.finish(&mut file)?;
    }
    file.close()?;
    Ok(())
}

fn parquet_schema(schema: &Schema) -> Result<SchemaDescriptor> {
    for field in schema.fields() {
        let column = Schema::new([field.clone()]);
        // Parquet's INTERVAL has neither signs nor nanoseconds, and pyarrow reads it as bytes.
        let has_intervals =
            leaves(&column).iter().any(|leaf| matches!(leaf.data_type(), DataType::Interval(_)));
        if has_intervals || ArrowSchemaConverter::new().convert(&column).is_err() {
            return Err(Error::unsupported(format!(
                "column {:?}: Parquet cannot hold {}; leave it out with --columns, or export to Arrow",
                field.name(),
                field.data_type()
            )));
        }
    }
    let leaves = leaves(schema);
    let annotation =
        |number: usize| match (leaves[number].extension_type_name()?, unwrapped(&leaves[number]).data_type())
        {
            (UUID, DataType::FixedSizeBinary(16)) => Some(Some(LogicalType::Uuid)),
            (JSON, text) if text.is_string() => Some(Some(LogicalType::Json)),
            _ => None,
        };
    Ok(annotated(&ArrowSchemaConverter::new().convert(schema)?, annotation)?)
}

impl RowGroup {
    fn new(writers: Vec<ArrowColumnWriter>, first: &RecordBatch, schema: &SchemaDescriptor) -> Result<Self> {
        let chunk =
            |(leaf, writer)| match first.column(schema.get_column_root_idx(leaf)).as_any_dictionary_opt() {
                Some(column) => {
                    Ok(ParquetChunk::Categories(CategoryChunk::new(schema.column(leaf), column.values())?))
                }
                None => Ok(ParquetChunk::Values(Box::new(writer))),
            };
        Ok(Self { chunks: writers.into_iter().enumerate().map(chunk).collect::<Result<_>>()?, rows: 0 })
    }

    fn can_take(&self, batch: &RecordBatch, schema: &SchemaDescriptor) -> bool {
        let mut bytes = 0;
        for (leaf, chunk) in self.chunks.iter().enumerate() {
            bytes += match chunk {
                ParquetChunk::Values(writer) => writer.memory_size(),
                ParquetChunk::Categories(chunk)
                    if chunk.can_take(batch.column(schema.get_column_root_idx(leaf))) =>
                {
                    chunk.bytes()
                }
                ParquetChunk::Categories(_) => return false,
            };
        }
        bytes < ROW_GROUP_BYTES && self.rows < ROW_GROUP_ROWS
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut chunks = self.chunks.iter_mut();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            for (leaf, chunk) in compute_leaves(field, column)?.iter().zip(&mut chunks) {
                match chunk {
                    ParquetChunk::Values(writer) => writer.write(leaf)?,
                    ParquetChunk::Categories(chunk) => chunk.write(column.as_any_dictionary())?,
                }
            }
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    fn finish(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        let mut group = file.next_row_group()?;
        for chunk in self.chunks {
            match chunk {
                ParquetChunk::Values(writer) => writer.close()?.append_to_row_group(&mut group)?,
                ParquetChunk::Categories(chunk) => chunk.append_to(&mut group)?,
            }
        }
        group.close()?;
        Ok(())
    }
}
