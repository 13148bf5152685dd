//! Opens users' files as Arrow streams.

mod cells;
mod delimited;
mod json_lines;
mod typing;

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use arrow_array::{RecordBatchIterator, RecordBatchReader};
use arrow_schema::{DataType, Schema};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use self::cells::{DateOrder, DecimalMark};
use self::delimited::Delimited;
use self::json_lines::JsonLines;
use self::typing::Typing;
use super::format::Format;
use crate::base::{Control, Error, Result};

type Stream = Box<dyn RecordBatchReader>;

/// About how much of a file one batch holds.
const BATCH_BYTES: u64 = 16 << 20;

/// What settles a doubt about a CSV or JSON Lines file.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Options for CSV and JSON Lines")]
pub(super) struct TextOptions {
    /// A column's type: text, int, float, bool, date, timestamp, or an Arrow type such as "Decimal128(12, 2)"
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed_column)]
    types: Vec<(String, DataType)>,
    /// How to read 01/02/2024
    #[arg(long)]
    date_order: Option<DateOrder>,
    /// How to read 1,234 and 1.234
    #[arg(long)]
    decimal: Option<DecimalMark>,
    /// The separator between fields
    #[arg(long)]
    delimiter: Option<char>,
    /// How many lines come before the header
    #[arg(long, value_name = "LINES")]
    skip: Option<usize>,
    /// The file has no header; columns are named column_1 and so on
    #[arg(long)]
    no_header: bool,
}

fn typed_column(text: &str) -> Result<(String, DataType), String> {
    let (column, name) = text.rsplit_once('=').ok_or("give a column, an equals sign and a type")?;
    let data_type = match name.to_ascii_lowercase().as_str() {
        "text" | "string" => DataType::Utf8,
        "int" => DataType::Int64,
        "float" => DataType::Float64,
        "bool" => DataType::Boolean,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(arrow_schema::TimeUnit::Microsecond, None),
        _ => name.parse().map_err(|error: arrow_schema::ArrowError| error.to_string())?,
    };
    Ok((column.into(), data_type))
}

/// How many rows of this size make a batch.
fn batch_rows(row_bytes: u64) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, 64 << 10) as usize
}

/// The rows of a file, and notes on how it was read. `table` is the schema that they are to be appended to.
pub(super) fn read(
    path: &Path,
    format: Format,
    options: &TextOptions,
    table: Option<&Schema>,
    control: &Control,
) -> Result<(Stream, Vec<String>)> {
    let name = path.display().to_string();
    let open = || -> Result<(Stream, Vec<String>)> {
        match format {
            Format::Parquet => Ok((parquet(File::open(path)?).map_err(Error::invalid)?, Vec::new())),
            Format::Arrow => Ok((arrow(File::open(path)?)?, Vec::new())),
            Format::Csv | Format::Tsv => {
                let (file, notes) = Delimited::inspect(path, options, format)?;
                let typing = Typing::of_cells(options, table, file.delimiter());
                let (rows, more_notes) = typing.apply(|| file.texts(), control)?;
                Ok((rows, [notes, more_notes].concat()))
            }
            Format::Jsonl => {
                let file = JsonLines::inspect(path, options, control)?;
                Typing::of_json_strings(options, table).apply(|| file.values(), control)
            }
        }
    };
    let (rows, notes) = open().map_err(|error| error.at(&name))?;
    let schema = rows.schema();
    let named = rows.map(move |batch| batch.map_err(|error| Error::from(error).at(&name).into()));
    Ok((Box::new(RecordBatchIterator::new(named, schema)), notes))
}

fn parquet(file: File) -> parquet::errors::Result<Stream> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let groups = builder.metadata().row_groups().iter();
    let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
    let schema = builder.schema().clone();
    // The reader's own schema lacks the file's metadata.
    Ok(Box::new(RecordBatchIterator::new(
        builder.with_batch_size(batch_rows(row_bytes.unsigned_abs())).build()?,
        schema,
    )))
}

/// Arrow has a file format, which begins with a marker, and a stream format.
fn arrow(mut file: File) -> Result<Stream> {
    let mut marker = Vec::new();
    file.by_ref().take(6).read_to_end(&mut marker)?;
    file.rewind()?;
    Ok(match &marker[..] {
        b"ARROW1" => Box::new(arrow_ipc::reader::FileReader::try_new(BufReader::new(file), None)?),
        _ => Box::new(arrow_ipc::reader::StreamReader::try_new(BufReader::new(file), None)?),
    })
}
