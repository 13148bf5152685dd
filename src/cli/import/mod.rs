//! Reads users' files as one Arrow stream, with each value unchanged or refused.

mod binary;
mod cells;
mod csv;
mod json;
mod merge;
mod numerals;
mod parquet;
mod parser;
mod partitions;
mod range_index;
mod sources;
mod survey;
mod text_file;

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, SchemaRef};

use self::binary::BinaryFiles;
use self::cells::DateOrder;
use self::csv::{Csv, EmptyRows, Quotes};
use self::json::JsonLines;
use self::numerals::DecimalMark;
use self::parser::Chooser;
use self::partitions::Partitions;
use self::sources::InputFile;
use super::error::{Error, Result};
use super::fields::{JSON, UUID, with_extension};
use super::format::Format;
use super::progress::Bar;
use crate::convert_batch_at;

/// More notes than this would hide one another.
const MOST_NOTES: usize = 20;

/// What settles a doubt about a file.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Options for reading the files")]
pub(super) struct ReadOptions {
    /// A column's type: text, int, float, bool, date, timestamp, json, uuid, or an Arrow type such as
    /// "Decimal128(12, 2)"
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed_column)]
    types: Vec<Field>,
    /// How to read 01/02/2024
    #[arg(long)]
    date_order: Option<DateOrder>,
    /// How to read 1,234 and 1.234 in CSV
    #[arg(long)]
    decimal: Option<DecimalMark>,
    /// The separator between the fields of CSV
    #[arg(long)]
    delimiter: Option<char>,
    /// How many lines come before the header of CSV
    #[arg(long, value_name = "LINES")]
    skip: Option<usize>,
    /// The CSV has no header; columns are named column_1 and so on
    #[arg(long)]
    no_header: bool,
    /// How CSV writes a quote within quotes
    #[arg(long, default_value = "doubled")]
    quotes: Quotes,
    /// What to do with the rows of CSV that hold nothing
    #[arg(long)]
    empty_rows: Option<EmptyRows>,
    /// Keep the apostrophe that `export` puts before a formula in CSV
    #[arg(long)]
    raw_text: bool,
}

fn typed_column(text: &str) -> Result<Field, String> {
    let (column, name) = text.rsplit_once('=').ok_or("give a column, an equals sign and a type")?;
    let field = |data_type| Field::new(column, data_type, true);
    Ok(match name.to_ascii_lowercase().as_str() {
        "text" | "string" => field(DataType::Utf8),
        "int" => field(DataType::Int64),
        "float" => field(DataType::Float64),
        "bool" => field(DataType::Boolean),
        "date" => field(DataType::Date32),
        "timestamp" => field(DataType::Timestamp(arrow_schema::TimeUnit::Microsecond, None)),
        "json" => with_extension(field(DataType::Utf8), JSON),
        "uuid" => with_extension(field(DataType::FixedSizeBinary(16)), UUID),
        "null" => return Err("a column of nulls would lose its values".into()),
        _ => field(name.parse().map_err(|error: ArrowError| error.to_string())?),
    })
}

type ImportedBatches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

/// Files of one format, which have been looked over.
trait FormatReader {
    /// One that holds the columns of them all.
    fn schema(&self) -> Schema;

    /// The rows of one file, in types that convert to those of the schema.
    fn batches(&self, file: usize) -> Result<ImportedBatches<'_>>;
}

/// What the look over the files knows and finds.
struct ImportJob<'a> {
    sources: Vec<InputFile>,
    is_one_file: bool,
    format: Format,
    options: &'a ReadOptions,
    /// The schema that the rows are to be appended to.
    table: Option<&'a Schema>,
    notes: Vec<String>,
    rows: u64,
    bar: &'a Bar,
}

impl ImportJob<'_> {
    fn count_rows(&mut self, rows: u64) {
        self.rows += rows;
        self.bar.report("finding types", self.rows, 0);
    }

    /// The name under which a column is stored, and its type if that is not for its values to decide.
    /// `names` are those of all the columns that come with it.
    fn wanted(&self, name: &str, names: &[String]) -> (String, Option<(Field, Chooser)>) {
        let fields = self.table.map_or(&[][..], |table| table.fields());
        let in_table = same_name(name, fields.iter().map(|field| field.name()), names).map(|at| &fields[at]);
        let stored_name = in_table.map_or(name, |field| field.name());
        let asked =
            self.options.types.iter().rfind(|field| [name, stored_name].contains(&field.name().as_str()));
        let from_table = in_table
            .filter(|field| !field.data_type().is_null())
            .map(|field| (Field::clone(field), Chooser::Table));
        (stored_name.into(), asked.map(|field| (field.clone(), Chooser::User)).or(from_table))
    }
}

/// The place among `known` of `name`, or else of the only one that differs just in case, if none of the names
/// `beside` it could mean that too.
fn same_name<'a>(
    name: &str,
    known: impl Iterator<Item = &'a String> + Clone,
    beside: &[String],
) -> Option<usize> {
    known.clone().position(|other| other == name).or_else(|| {
        let lower = name.to_lowercase();
        let mut alike = known.enumerate().filter(|(_, other)| other.to_lowercase() == lower);
        let (only, _) = alike.next().filter(|_| alike.next().is_none())?;
        beside.iter().all(|other| other == name || other.to_lowercase() != lower).then_some(only)
    })
}

/// Files that are ready to be read.
pub(super) struct Import<'a> {
    /// On how they are read.
    pub notes: Vec<String>,
    reader: Box<dyn FormatReader>,
    sources: Vec<InputFile>,
    partitions: Partitions,
    schema: SchemaRef,
    /// Whether `--type` names each column, which allows its floats to be rounded.
    rounds: Vec<bool>,
    rows: u64,
    bar: &'a Bar,
}

impl<'a> Import<'a> {
    /// `table` is the schema that the rows are to be appended to.
    pub fn inspect(
        files: &[PathBuf],
        format: Option<Format>,
        options: &ReadOptions,
        table: Option<&Schema>,
        bar: &'a Bar,
    ) -> Result<Self> {
        let mut notes = Vec::new();
        let (sources, format) = sources::find(files, format, &mut notes)?;
        let is_one_file = matches!(files, [only] if only.is_file());
        let mut job = ImportJob { sources, is_one_file, format, options, table, notes, rows: 0, bar };
        let reader: Box<dyn FormatReader> = match format {
            Format::Parquet | Format::Arrow => Box::new(BinaryFiles::inspect(&mut job)?),
            Format::Csv | Format::Tsv => Box::new(Csv::inspect(&mut job)?),
            Format::Jsonl => Box::new(JsonLines::inspect(&mut job)?),
        };
        let partitions = Partitions::new(&job, &reader.schema())?;
        let found = partitions.extend(&reader.schema());
        let mut fields = found.fields().to_vec();
        let mut rounds = vec![false; fields.len()];
        for asked in &options.types {
            let names = [asked.name().clone(), job.wanted(asked.name(), &[]).0];
            let Some(at) = names.iter().find_map(|name| found.index_of(name).ok()) else {
                let names: Vec<_> = found.fields().iter().map(|field| field.name()).collect();
                return Err(Error::invalid(format!(
                    "--type: unknown column {:?}; there are {names:?}",
                    asked.name()
                )));
            };
            fields[at] = Arc::new(asked.clone().with_name(fields[at].name()));
            rounds[at] = true;
        }
        let ImportJob { sources, mut notes, rows, .. } = job;
        if notes.len() > MOST_NOTES {
            let more = notes.drain(MOST_NOTES..).count();
            notes.push(format!("and {more} more notes"));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, found.metadata));
        Ok(Self { notes, reader, sources, partitions, schema, rounds, rows, bar })
    }

    /// Hands the rows to `write`. If that fails because they cannot be read, the error says why they cannot.
    pub fn feed<T>(&self, write: impl FnOnce(Box<dyn RecordBatchReader + '_>) -> Result<T>) -> Result<T> {
        let mut failure = None;
        let mut done = 0;
        let batches = (0..self.sources.len()).flat_map(|file| self.batches(file)).map(|batch| {
            done += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
            self.bar.report("importing", done, self.rows);
            batch.map_err(|error| ArrowError::ParseError(failure.insert(error).to_string()))
        });
        let written = write(Box::new(RecordBatchIterator::new(batches, self.schema.clone())));
        failure.map_or(written, Err)
    }

    fn batches(&self, file: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let batches = self.reader.batches(file).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        let mut rows = 0;
        let converted = batches.map(move |batch| {
            let batch = self.partitions.add(file, batch?)?;
            let first_row = rows;
            rows += batch.num_rows() as u64;
            self.converted(batch, first_row)
        });
        converted.map(move |batch| batch.map_err(|error| error.at(&self.sources[file].name)))
    }

    fn converted(&self, mut batch: RecordBatch, first_row: u64) -> Result<RecordBatch> {
        if batch.schema_ref().fields() == self.schema.fields() {
            return Ok(RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec())?);
        }
        if self.rounds.contains(&true) {
            let as_asked = |field: &FieldRef| match self.schema.index_of(field.name()) {
                Ok(at) if self.rounds[at] => self.schema.fields()[at].clone(),
                _ => field.clone(),
            };
            let asked = Schema::new(batch.schema_ref().fields().iter().map(as_asked).collect::<Vec<_>>());
            batch = convert_batch_at(&batch, first_row, &Arc::new(asked), true)?;
        }
        Ok(convert_batch_at(&batch, first_row, &self.schema, false)?)
    }
}
