//! Finds the separator and the header of a CSV file, and reads its cells as text.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{Array, BooleanArray, RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, DataType, Field, Schema};

use super::cells::{DecimalMark, Reading};
use super::{Stream, TextOptions, batch_rows};
use crate::base::{Error, Result};
use crate::cli::export::is_formula;
use crate::cli::format::Format;

/// How much of the file shows its separator and header.
const HEAD_BYTES: u64 = 4 << 20;
const HEAD_RECORDS: usize = 200;

pub(super) struct Delimited {
    path: PathBuf,
    delimiter: u8,
    /// Where the header is, or the first row if there is none.
    start: u64,
    lines_before: usize,
    has_header: bool,
    names: Vec<String>,
    row_bytes: u64,
}

/// Drops the spaces around unquoted fields, so that `a, "b"` is two fields and a line of spaces is empty.
/// It also refuses a quote that is never closed, which would swallow the rest of the file.
struct Unpadded<R> {
    bytes: std::io::Bytes<BufReader<R>>,
    delimiter: u8,
    place: Place,
    /// Spaces that are passed on only if more of their field follows, and the byte that did.
    spaces: usize,
    held: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    FieldStart,
    Unquoted,
    Quoted,
    AfterQuote,
}

impl<R: Read> Unpadded<R> {
    fn new(source: R, delimiter: u8) -> Self {
        Self {
            bytes: BufReader::new(source).bytes(),
            delimiter,
            place: Place::FieldStart,
            spaces: 0,
            held: None,
        }
    }

    fn next_byte(&mut self) -> std::io::Result<Option<u8>> {
        loop {
            if self.held.is_some() {
                let space = self.spaces.checked_sub(1).map(|fewer| self.spaces = fewer);
                return Ok(space.map(|()| b' ').or_else(|| self.held.take()));
            }
            let Some(byte) = self.bytes.next().transpose()? else {
                let unclosed = Error::invalid("a quoted field is never closed; is the file cut short?");
                return if self.place == Place::Quoted { Err(unclosed.into()) } else { Ok(None) };
            };
            let ends_field = byte == self.delimiter || byte == b'\n' || byte == b'\r';
            self.place = match (self.place, byte) {
                (Place::Quoted, b'"') => Place::AfterQuote,
                (Place::Quoted, _) | (Place::FieldStart | Place::AfterQuote, b'"') => Place::Quoted,
                _ if ends_field => {
                    self.spaces = 0;
                    Place::FieldStart
                }
                (place, b' ') => {
                    self.spaces += usize::from(place != Place::FieldStart);
                    continue;
                }
                _ => Place::Unquoted,
            };
            self.held = Some(byte);
        }
    }
}

impl<R: Read> Read for Unpadded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        for (filled, slot) in buffer.iter_mut().enumerate() {
            let Some(byte) = self.next_byte()? else { return Ok(filled) };
            *slot = byte;
        }
        Ok(buffer.len())
    }
}

/// The first records that hold anything, each with the number of lines above it.
fn records(head: &str, delimiter: u8) -> Vec<(usize, Vec<String>)> {
    let mut source = Unpadded::new(head.as_bytes(), delimiter);
    // The head may end inside a quote; the file's own end is checked when it is read.
    let unpadded: Vec<u8> = std::iter::from_fn(|| source.next_byte().ok()?).collect();
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(&unpadded[..]);
    let located =
        reader.records().map_while(Result::ok).filter(|record| !record.as_slice().is_empty()).map(|record| {
            let after_last = record.position().map_or(0, |position| position.byte() as usize);
            let start =
                after_last + unpadded[after_last..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            (line_starts(&unpadded[..start]).count(), record.iter().map(str::to_owned).collect())
        });
    located.take(HEAD_RECORDS).collect()
}

/// Where each line but the first starts.
fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (1..=text.len())
        .filter(|&at| text[at - 1] == b'\n' || (text[at - 1] == b'\r' && text.get(at) != Some(&b'\n')))
}

/// The commonest number of fields, and how many records have it.
fn usual_width(records: &[(usize, Vec<String>)]) -> (usize, usize) {
    let mut counts = HashMap::new();
    records.iter().for_each(|(_, fields)| *counts.entry(fields.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or_default()
}

impl Delimited {
    /// Also returns notes on what was passed over.
    pub fn inspect(path: &Path, options: &TextOptions, format: Format) -> Result<(Self, Vec<String>)> {
        let mut bytes = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut bytes)?;
        let whole = match std::str::from_utf8(&bytes) {
            Err(error) if error.error_len().is_some() => {
                return Err(Error::invalid(format!(
                    "byte {} is not UTF-8; save the file as UTF-8",
                    error.valid_up_to()
                )));
            }
            _ => bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()),
        };
        let text = whole.trim_start_matches('\u{feff}');
        let start_of = |line: usize| {
            line.checked_sub(1)
                .map_or(0, |skipped| line_starts(text.as_bytes()).nth(skipped).unwrap_or(text.len()))
        };
        let declared = text.strip_prefix("sep=").and_then(|rest| rest.chars().next());
        let skipped = options.skip.unwrap_or(usize::from(declared.is_some()));
        let head = &text[start_of(skipped)..];

        let delimiter = match options.delimiter.or(declared) {
            Some(given) if given.is_ascii() => given as u8,
            Some(given) => return Err(Error::invalid(format!("the separator {given:?} is not ASCII"))),
            None => Self::likeliest_delimiter(head, format),
        };
        let records = records(head, delimiter);
        let header =
            if options.skip.is_some() || options.no_header { 0 } else { Self::header_among(&records) };
        let (lines, fields) =
            records.get(header).ok_or_else(|| Error::invalid("the file is empty: it has no header"))?;
        let lines_before = skipped + lines;
        let names = match options.no_header {
            true => (1..=fields.len()).map(|number| format!("column_{number}")).collect(),
            false => Self::names(fields, lines_before + 1, options.skip.is_none())?,
        };
        let notes = (header > 0)
            .then(|| format!("the header is taken to be line {}; --skip overrides that", lines_before + 1));
        let longest =
            records.iter().map(|(_, fields)| fields.iter().map(|field| field.len() + 8).sum::<usize>()).max();
        let (start, row_bytes) =
            ((whole.len() - text.len() + start_of(lines_before)) as u64, longest.unwrap_or(0) as u64);
        let file = Self {
            path: path.into(),
            delimiter,
            start,
            lines_before,
            has_header: !options.no_header,
            names,
            row_bytes,
        };
        Ok((file, notes.into_iter().collect()))
    }

    /// The one that cuts the most records into the same number of fields.
    fn likeliest_delimiter(head: &str, format: Format) -> u8 {
        let usual = if format == Format::Tsv { b'\t' } else { b',' };
        let fit = |&delimiter: &u8| {
            let records = records(head, delimiter);
            let (width, count) = usual_width(&records);
            let is_title_or_header = |(_, fields): &(usize, Vec<String>)| fields.len() == width;
            // In a file of one column, such as lists of tags, the header shows that nothing separates.
            let fits = width > 1 && records.get(Self::header_among(&records)).is_some_and(is_title_or_header);
            if fits { (count, width) } else { (0, 0) }
        };
        // The last of equals wins.
        [b'|', b';', b'\t', b',', usual].into_iter().max_by_key(fit).unwrap_or(usual)
    }

    /// The first record that is no title or note. Those have fewer fields than the rows, or fill only
    /// the first one or two.
    fn header_among(records: &[(usize, Vec<String>)]) -> usize {
        let reach = |fields: &Vec<String>| {
            fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
        };
        let furthest = records.iter().map(|(_, fields)| reach(fields)).max().unwrap_or(0);
        let (width, _) = usual_width(records);
        let is_header =
            |fields: &Vec<String>| fields.len() >= width && reach(fields) >= furthest.min(width).min(3);
        records.iter().position(|(_, fields)| is_header(fields)).unwrap_or(0)
    }

    /// `is_guess` says that the user has not pointed to this line.
    fn names(fields: &[String], line: usize, is_guess: bool) -> Result<Vec<String>> {
        let is_number = |field: &&String| {
            field.contains(|c: char| c.is_ascii_digit())
                && Reading::Number(DecimalMark::Point).read(field).is_some()
        };
        if let Some(number) = fields.iter().find(is_number).filter(|_| is_guess) {
            let above = line - 1;
            return Err(Error::invalid(format!(
                "line {line} seems to be the header, but holds the number {number}; give --skip {above} if it is, \
                 --skip with another count of lines if it is not, or --no-header"
            )));
        }
        let mut seen = HashSet::new();
        if let Some(repeated) = fields.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(Error::invalid(format!(
                "the header on line {line} names {repeated:?} twice; if it is further down, give --skip"
            )));
        }
        Ok(fields
            .iter()
            .map(|name| name.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(name).into())
            .collect())
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Every row that holds anything, as text.
    pub fn texts(&self) -> Result<Stream> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.start))?;
        let schema = Arc::new(Schema::new(
            self.names.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>(),
        ));
        let builder = arrow_csv::ReaderBuilder::new(schema.clone())
            .with_header(self.has_header)
            .with_delimiter(self.delimiter);
        let reader =
            builder.with_batch_size(batch_rows(self.row_bytes)).build(Unpadded::new(file, self.delimiter))?;
        let counted = format!("counting rows from line {}", self.lines_before + 1);
        let batches = reader.map(move |batch| match batch {
            Err(ArrowError::CsvError(message)) => {
                Err(Error::invalid(format!("{message} ({counted})")).into())
            }
            batch => without_empty_rows(&batch?),
        });
        Ok(Box::new(RecordBatchIterator::new(batches, schema)))
    }
}

fn without_empty_rows(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let valid = batch.columns().iter().map(|column| Some(column.nulls()?.inner().clone()));
    match valid.reduce(|any, next| Some(&any? | &next?)).flatten() {
        Some(any_valid) => {
            arrow_select::filter::filter_record_batch(batch, &BooleanArray::new(any_valid, None))
        }
        None => Ok(batch.clone()),
    }
}
