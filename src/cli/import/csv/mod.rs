//! Reads CSV files twice: first to find a type for each column, and then to convert.

mod layout;
mod records;

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use rayon::prelude::*;

use self::layout::CsvLayout;
pub(super) use self::records::Quotes;
use self::records::{Cell, Records};
use super::cells::is_missing;
use super::parser::{Chooser, Parser, Refusal};
use super::sources::InputFile;
use super::survey::{CellPlace, ColumnSurvey, Origin};
use super::text_file::{TextChunk, TextFile};
use super::{FormatReader, ImportJob, ImportedBatches, same_name};
use crate::cli::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum EmptyRows {
    Drop,
    /// As rows of nulls
    Keep,
}

pub(super) struct Csv {
    files: Vec<File>,
    columns: Vec<CsvColumn>,
    /// `None` for a column that has neither a name nor values, as a separator at the end of each line makes.
    parsers: Vec<Option<Parser>>,
    /// Whether the files quote every field, numbers too, so that `""` is their way to write null.
    quotes_nulls: bool,
    pool: rayon::ThreadPool,
}

struct File {
    source: InputFile,
    layout: CsvLayout,
    empty_rows: Option<EmptyRows>,
    /// The number of each of its columns among those of all files.
    columns: Vec<usize>,
}

struct CsvColumn {
    name: String,
    is_named: bool,
    survey: ColumnSurvey,
    /// Whether some value is in quotes only because it is text, and whether any is in none.
    has_quoted_text: bool,
    has_bare_values: bool,
}

/// The rows of one chunk.
struct CsvRows<'a> {
    /// Column by column; `None` is a field with nothing in it.
    cells: Vec<Vec<Option<Cell<'a>>>>,
    lines: Vec<u64>,
    /// How many rows of the file come before them.
    before: u64,
    /// The lines of the empty rows that were dropped.
    dropped: Vec<u64>,
    unescaped: u64,
}

impl Csv {
    pub fn inspect(job: &mut ImportJob) -> Result<Self> {
        let threads = crate::Context::default().threads();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::invalid)?;
        let mut csv =
            Self { files: Vec::new(), columns: Vec::new(), parsers: Vec::new(), quotes_nulls: true, pool };
        for source in job.sources.clone() {
            let mut notes = Vec::new();
            csv.survey(&source, job, &mut notes).map_err(|error| error.at(&source.name))?;
            job.notes.extend(notes.iter().map(|note| format!("{}: {note}", source.name)));
        }
        let names: Vec<_> = csv.columns.iter().map(|column| column.name.clone()).collect();
        let quotes_tell_types = csv.columns.iter().any(|column| column.has_bare_values);
        for column in &csv.columns {
            let is_text = quotes_tell_types && column.is_all_quoted();
            let is_kept = column.is_named || column.survey.has_text;
            csv.parsers.push(is_kept.then(|| column.parser(is_text, &names, job)).transpose()?);
        }
        csv.quotes_nulls &= csv.parsers.iter().flatten().any(|parser| !parser.field.data_type().is_string());
        Ok(csv)
    }

    fn survey(&mut self, source: &InputFile, job: &mut ImportJob, notes: &mut Vec<String>) -> Result<()> {
        let mut text = TextFile::open(&source.path)?;
        let layout = loop {
            let found = text.next(|chunk| match CsvLayout::find(chunk, job.options, job.format, notes)? {
                Some(layout) => Ok((layout.start, Some(layout))),
                None => Ok((if chunk.is_last { chunk.text.len() } else { 0 }, None)),
            });
            if let Some(layout) =
                found?.ok_or_else(|| Error::invalid("the file is empty: it has no header"))?
            {
                break layout;
            }
        };
        let columns = number_columns(&layout.names, &mut self.columns, job)?;
        let file = File { source: source.clone(), layout, empty_rows: job.options.empty_rows, columns };
        let origin = Origin::Cell { expects_points: file.layout.syntax.delimiter != b';' };
        let mut places = vec![None; self.columns.len()];
        for (place, &column) in file.columns.iter().enumerate() {
            places[column] = Some(place);
        }
        let mut count = 0;
        let mut dropped = 0;
        let mut first_dropped = None;
        let mut unescaped = 0;
        while let Some(found) = text.next(|chunk| {
            let (used, rows) = file.rows(chunk, count)?;
            first_dropped = first_dropped.or(rows.dropped.first().copied());
            if let (Some(empty), Some(&last)) = (first_dropped, rows.lines.last()) {
                file.check_dropped(empty, last)?;
            }
            self.quotes_nulls &=
                rows.cells.iter().flatten().all(|cell| cell.as_ref().is_some_and(|cell| cell.is_quoted));
            let observe = |(column, place): (&mut CsvColumn, &Option<usize>)| {
                if let Some(place) = *place {
                    column.observe(&file, &rows, place, origin);
                }
            };
            self.pool.install(|| self.columns.par_iter_mut().zip(&places).for_each(observe));
            dropped += rows.dropped.len();
            unescaped += rows.unescaped;
            Ok((used, rows.lines.len() as u64))
        })? {
            count += found;
            job.count_rows(found);
        }
        if dropped > 0 && file.empty_rows.is_none() {
            notes.push(format!(
                "empty rows are dropped: {dropped}; --empty-rows keep makes them rows of nulls"
            ));
        }
        if unescaped > 0 {
            notes.push(format!("{unescaped} texts lose the apostrophe that `export` puts before a formula; --raw-text keeps it"));
        }
        self.files.push(file);
        Ok(())
    }

    fn convert(&self, file: &File, rows: &CsvRows) -> Result<RecordBatch> {
        let parse = |(cells, &column): (&Vec<Option<Cell>>, &usize)| {
            let parser = self.parsers[column].as_ref()?;
            // R writes "NA" for the text, and NA for null.
            let is_all_quoted = file.layout.quotes_text && self.columns[column].is_all_quoted();
            let is_null = |cell: &Cell| {
                if cell.is_quoted { self.quotes_nulls && cell.text.is_empty() } else { is_all_quoted }
            };
            let texts: Vec<_> =
                cells.iter().map(|cell| Some(&*cell.as_ref().filter(|cell| !is_null(cell))?.text)).collect();
            let refuse = |Refusal(at, cause)| file.place(rows, at).refusal(parser.field.name(), cause);
            Some(parser.parse(&texts).map(|array| (parser.field.clone(), array)).map_err(refuse))
        };
        let parsed: Vec<_> =
            self.pool.install(|| rows.cells.par_iter().zip(&file.columns).filter_map(parse).collect());
        let (fields, arrays): (Vec<_>, Vec<_>) = parsed.into_iter().collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.lines.len()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }
}

impl FormatReader for Csv {
    fn schema(&self) -> Schema {
        Schema::new(self.parsers.iter().flatten().map(|parser| parser.field.clone()).collect::<Vec<_>>())
    }

    fn batches(&self, number: usize) -> Result<ImportedBatches<'_>> {
        let file = &self.files[number];
        let mut text = TextFile::open(&file.source.path)?;
        let mut to_skip = file.layout.start;
        while to_skip > 0 {
            let skipped =
                text.next(|chunk| Ok((chunk.text.len().min(to_skip), chunk.text.len().min(to_skip))))?;
            to_skip -= skipped.ok_or_else(|| Error::invalid("the file changed while it was read"))?;
        }
        let mut count = 0;
        Ok(Box::new(std::iter::from_fn(move || {
            let read = |chunk: TextChunk| {
                let (used, rows) = file.rows(chunk, count)?;
                count += rows.lines.len() as u64;
                Ok((used, self.convert(file, &rows)?))
            };
            text.next(read).transpose()
        })))
    }
}

/// Finds each of a file's `names` among `columns`, or adds it.
fn number_columns(names: &[String], columns: &mut Vec<CsvColumn>, job: &ImportJob) -> Result<Vec<usize>> {
    let known: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    let mut numbers = Vec::new();
    for (place, given) in names.iter().enumerate() {
        let name = if given.is_empty() { format!("column_{}", place + 1) } else { given.clone() };
        if given.is_empty() && names.contains(&name) {
            return Err(Error::invalid(format!(
                "column {} has no name, and {name:?} is taken; name it",
                place + 1
            )));
        }
        let at_same_place = Some(place).filter(|&place| known.get(place) == Some(&name));
        numbers.push(at_same_place.or_else(|| same_name(&name, known.iter(), names)).unwrap_or_else(|| {
            let survey = ColumnSurvey::new(job.options);
            columns.push(CsvColumn {
                name,
                is_named: !given.is_empty(),
                survey,
                has_quoted_text: false,
                has_bare_values: false,
            });
            columns.len() - 1
        }));
    }
    Ok(numbers)
}

impl File {
    fn place(&self, rows: &CsvRows, at: usize) -> CellPlace {
        CellPlace { file: self.source.name.clone(), line: rows.lines[at], row: rows.before + at as u64 + 1 }
    }

    /// In a file of one column, an empty line is how most programs write a null.
    fn check_dropped(&self, empty_line: u64, last_line: u64) -> Result<()> {
        if self.layout.names.len() > 1 || self.empty_rows.is_some() || last_line < empty_line {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "line {empty_line} is empty, which with one column may be a null; give --empty-rows keep or --empty-rows drop"
        )))
    }

    /// The whole rows of `chunk`, and how many bytes they take.
    fn rows<'a>(&self, chunk: TextChunk<'a>, before: u64) -> Result<(usize, CsvRows<'a>)> {
        let CsvLayout { names, padded, quotes_text, .. } = &self.layout;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // A spreadsheet writes an empty row as a program that quotes text writes a row of nulls.
        let keeps_empty =
            self.empty_rows.map_or(*quotes_text && names.len() > 1, |choice| choice == EmptyRows::Keep);
        let cells = vec![Vec::new(); names.len()];
        let mut rows = CsvRows { cells, lines: Vec::new(), before, dropped: Vec::new(), unescaped: 0 };
        let mut records = Records::new(chunk, self.layout.syntax);
        let mut record = Vec::new();
        while let Some(line) = records.next(&mut record)? {
            if record.iter().all(|cell| !cell.is_quoted && cell.trimmed().is_empty()) {
                if record.len() < named {
                    continue;
                } else if !keeps_empty {
                    rows.dropped.push(line);
                    continue;
                }
            }
            if record.len() < named || record.iter().skip(names.len()).any(|cell| !cell.trimmed().is_empty())
            {
                return Err(Error::invalid(format!(
                    "line {line}: the number of fields is {}, and the header has {}; fix that line or the header, \
                     or give --delimiter or --skip",
                    record.len(),
                    names.len()
                )));
            }
            let mut cells = record.drain(..);
            for (column, &is_padded) in rows.cells.iter_mut().zip(padded) {
                let cell = cells.next().map(|mut cell| {
                    if let Some(text) = self.layout.unescaped(&cell) {
                        rows.unescaped += 1;
                        cell.text = Cow::Owned(text.into());
                    } else if let (Cow::Borrowed(text), true) = (&cell.text, is_padded && !cell.is_quoted) {
                        cell.text = text.trim_matches(' ').into();
                    }
                    cell
                });
                column.push(cell.filter(|cell| cell.is_quoted || !cell.text.is_empty()));
            }
            rows.lines.push(line);
        }
        Ok((records.offset, rows))
    }
}

impl CsvColumn {
    /// Whether quotes mark each of its values as text.
    fn is_all_quoted(&self) -> bool {
        self.has_quoted_text && !self.has_bare_values
    }

    fn observe(&mut self, file: &File, rows: &CsvRows, place: usize, origin: Origin) {
        for (at, cell) in rows.cells[place].iter().enumerate() {
            let Some(Cell { text, is_quoted }) = cell else { continue };
            self.has_quoted_text |= *is_quoted && file.layout.quotes_text;
            self.has_bare_values = self.has_bare_values || (!is_quoted && !is_missing(text));
            self.survey.observe(text, origin, || file.place(rows, at));
        }
    }

    /// `is_text` says that its quotes mark it as such. `names` are those of all the files' columns.
    fn parser(&self, is_text: bool, names: &[String], job: &mut ImportJob) -> Result<Parser> {
        let Self { name, survey, .. } = self;
        let origin = Origin::Cell { expects_points: true };
        let (stored_name, wanted) = job.wanted(name, names);
        if let Some((field, chooser)) = wanted {
            if field.data_type().is_nested() && survey.has_text {
                return Err(Error::invalid(format!(
                    "column {name:?}: CSV cannot hold {}; use JSON Lines or Parquet",
                    field.data_type()
                )));
            }
            return Parser::new(&field.with_name(stored_name), chooser, origin, survey, name);
        }
        let mut data_type =
            if survey.has_text || self.has_quoted_text { DataType::Utf8 } else { DataType::Null };
        if !is_text && !survey.are_codes() {
            survey.check_unmixed(name)?;
            data_type = survey.infer(|_| true, name, &mut job.notes)?.map_or(data_type, |(_, found)| found);
        }
        Parser::new(&Field::new(stored_name, data_type, true), Chooser::Survey, origin, survey, name)
    }
}
