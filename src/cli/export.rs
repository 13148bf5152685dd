//! Streams rows into a Parquet, Arrow, CSV or JSON Lines file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, LargeStringArray, RecordBatch, RecordBatchWriter};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::format::Format;
use super::output::Stdout;
use crate::base::{Error, FileId, Result};

/// Parquet holds a whole row group in memory.
const ROW_GROUP_BYTES: usize = 256 << 20;

pub(super) struct Export {
    pub format: Format,
    pub schema: SchemaRef,
    pub escapes_formulas: bool,
}

/// Whether a spreadsheet would run this text, or would once it had dropped the apostrophes before it.
pub(super) fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

fn as_text(text: &str) -> String {
    if is_formula(text) { format!("'{text}") } else { text.into() }
}

fn holds_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => holds_text(values),
        DataType::RunEndEncoded(_, values) => holds_text(values.data_type()),
        other => other.is_string(),
    }
}

fn without_formulas(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let escaped = |column: &ArrayRef| {
        if !holds_text(column.data_type()) {
            return Ok(column.clone());
        }
        let texts = arrow_cast::cast(column, &DataType::LargeUtf8)?;
        let texts: LargeStringArray = texts.as_string::<i64>().iter().map(|text| text.map(as_text)).collect();
        Ok::<ArrayRef, ArrowError>(Arc::new(texts))
    };
    let columns = batch.columns().iter().map(escaped).collect::<Result<Vec<_>, _>>()?;
    RecordBatch::try_from_iter(
        batch.schema_ref().fields().iter().map(|field| as_text(field.name())).zip(columns),
    )
}

fn write_all(
    mut writer: impl RecordBatchWriter,
    mut batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
) -> Result<()> {
    batches.try_for_each(|batch| writer.write(&batch?))?;
    Ok(writer.close()?)
}

pub(super) fn write_json_lines(
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    out: impl Write,
) -> Result<()> {
    let builder = arrow_json::WriterBuilder::new().with_explicit_nulls(true);
    write_all(builder.build::<_, arrow_json::writer::LineDelimited>(out), batches)
}

impl Export {
    /// Writes beside `path` and then renames, so that a failure leaves what was there.
    pub fn to_path(
        &self,
        path: &Path,
        replace: bool,
        batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    ) -> Result<()> {
        if path == "-" {
            return self.write(batches, Stdout);
        }
        if !replace && path.exists() {
            return Err(Error::already_exists("the file exists; --force replaces it").at(path.display()));
        }
        let partial = path.with_file_name(format!(".{}.partial", FileId::random()?));
        let write = || {
            let file = File::create_new(&partial)?;
            self.write(batches, &file)?;
            file.sync_all()?;
            Ok::<_, Error>(std::fs::rename(&partial, path)?)
        };
        write().map_err(|error| {
            // The first failure is the one to report.
            let _ = std::fs::remove_file(&partial);
            error.at(path.display())
        })
    }

    fn write(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
        out: impl Write + Send,
    ) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, out);
        match self.format {
            Format::Arrow => {
                write_all(arrow_ipc::writer::FileWriter::try_new(&mut out, &self.schema)?, batches)?
            }
            Format::Jsonl => write_json_lines(batches, &mut out)?,
            Format::Parquet => {
                let zstd = Compression::ZSTD(Default::default());
                let properties = WriterProperties::builder()
                    .set_compression(zstd)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                let writer = ArrowWriter::try_new(&mut out, self.schema.clone(), Some(properties.build()));
                write_all(writer.map_err(Error::unsupported)?, batches)?;
            }
            Format::Csv | Format::Tsv => {
                // Quotes keep the spaces at the ends of a text, and the empty batch writes the header.
                let builder =
                    arrow_csv::WriterBuilder::new().with_quote_style(arrow_csv::QuoteStyle::NonNumeric);
                let writer = builder
                    .with_delimiter(if self.format == Format::Csv { b',' } else { b'\t' })
                    .build(&mut out);
                let batches = std::iter::once(Ok(RecordBatch::new_empty(self.schema.clone()))).chain(batches);
                write_all(
                    writer,
                    batches
                        .map(|batch| if self.escapes_formulas { without_formulas(&batch?) } else { batch }),
                )?;
            }
        }
        Ok(out.flush()?)
    }
}
