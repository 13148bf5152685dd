//! Streams rows into a Parquet, Arrow, CSV or JSON Lines file.

mod categories;
mod delimited;
mod json_lines;
mod parquet;
mod spelling;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchWriter};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{Field, Schema, SchemaRef};

pub(super) use self::json_lines::{NonFinite, write_json_lines};
use super::error::{Error, Result};
use super::fields::leaves;
use super::format::{FileCompression, Format, extension};
use super::portable::portable;
use crate::convert_batch_at;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Export {
    /// The file, or - for standard output
    pub file: PathBuf,
    /// The file's format, where its extension does not tell
    #[arg(long)]
    format: Option<Format>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// In CSV, put no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    raw_text: bool,
    /// In JSON Lines, write NaN and Infinity as Python does, though they are not JSON
    #[arg(long)]
    allow_nan: bool,
}

/// Batches, each with the number of its first row.
type ExportedBatches<'a> = &'a mut dyn Iterator<Item = Result<(u64, RecordBatch)>>;

/// Why a value cannot be written.
fn refusal(column: &str, row: u64, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("column {column:?}, row {row}: {cause}"))
}

impl Export {
    /// Writes beside the file and then renames, so that a failure leaves what was there. Returns notes.
    pub fn run(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Vec<String>> {
        let path = self.file.as_path();
        let format = Format::of(path, self.format)?;
        let batches = &mut batches.scan(0, |rows, batch| {
            Some(batch.map(|batch| (std::mem::replace(rows, *rows + batch.num_rows() as u64), batch)))
        });
        if path == "-" {
            return self.write(format, schema, batches, &mut std::io::stdout());
        }
        // A rename would replace a pipe or a device instead of writing to it.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            let mut stream = File::create(path).map_err(|error| Error::from(error).at(path.display()))?;
            return self.write(format, schema, batches, &mut stream);
        }
        if !self.force && path.exists() {
            return Err(Error::already_exists("the file exists; --force replaces it").at(path.display()));
        }
        let partial = path.with_file_name(format!(".{}-{:x}.partial", std::process::id(), fastrand::u64(..)));
        self.write_file(&partial, format, schema, batches).map_err(|error| {
            // The first failure is the one to report.
            let _ = std::fs::remove_file(&partial);
            error.at(path.display())
        })
    }

    fn write_file(
        &self,
        partial: &Path,
        format: Format,
        schema: &SchemaRef,
        batches: ExportedBatches,
    ) -> Result<Vec<String>> {
        let mut file = File::create_new(partial)?;
        let notes;
        match FileCompression::named_by(&self.file).filter(|_| format.is_text()) {
            None => notes = self.write(format, schema, batches, &mut file)?,
            Some(FileCompression::Gzip) => {
                let mut encoder = flate2::write::GzEncoder::new(&file, Default::default());
                notes = self.write(format, schema, batches, &mut encoder)?;
                encoder.finish()?;
            }
            Some(FileCompression::Zstd) => {
                let mut encoder = zstd::Encoder::new(&file, 0)?;
                encoder.include_checksum(true)?;
                notes = self.write(format, schema, batches, &mut encoder)?;
                encoder.finish()?;
            }
        }
        file.sync_all()?;
        std::fs::rename(partial, &self.file)?;
        Ok(notes)
    }

    fn write(
        &self,
        format: Format,
        schema: &SchemaRef,
        batches: ExportedBatches,
        out: &mut (dyn Write + Send),
    ) -> Result<Vec<String>> {
        if format.is_text() {
            check_spellable(schema)?;
        }
        let mut out = BufWriter::with_capacity(1 << 20, out);
        let mut notes = Vec::new();
        match format {
            Format::Csv | Format::Tsv => {
                notes =
                    delimited::write(schema, batches, format.usual_delimiter(), !self.raw_text, &mut out)?;
            }
            Format::Jsonl => {
                let non_finite = if self.allow_nan { NonFinite::Bare } else { NonFinite::Refused };
                for batch in batches {
                    let (first_row, batch) = batch?;
                    write_json_lines(&batch, first_row, non_finite, &mut out)?;
                }
            }
            Format::Arrow | Format::Parquet => {
                let schema = Arc::new(portable(schema, format));
                let batches = batches.map(|batch| {
                    let (first_row, batch) = batch?;
                    Ok(convert_batch_at(&batch, first_row, &schema, false)?)
                });
                if format == Format::Parquet {
                    parquet::write(&schema, batches, &mut out)?;
                } else if extension(&self.file) == "arrows" {
                    write_all(StreamWriter::try_new(&mut out, &schema)?, batches)?;
                } else {
                    write_all(FileWriter::try_new(&mut out, &schema)?, batches)?;
                }
            }
        }
        out.flush()?;
        Ok(notes)
    }
}

/// A period is stored as a count, which without its frequency would pass for a plain number.
fn check_spellable(schema: &Schema) -> Result<()> {
    let is_period = |leaf: &Field| leaf.extension_type_name() == Some("pandas.period");
    match schema.fields().iter().find(|&field| leaves(&Schema::new([field.clone()])).iter().any(is_period)) {
        Some(field) => Err(Error::invalid(format!(
            "column {:?} holds pandas periods, which have no spelling here; export to Parquet or Arrow, or leave \
             it out with --columns",
            field.name()
        ))),
        None => Ok(()),
    }
}

fn write_all(
    mut writer: impl RecordBatchWriter,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    for batch in batches {
        writer.write(&batch?)?;
    }
    Ok(writer.close()?)
}
