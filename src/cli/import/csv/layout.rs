//! Finds the separator and the header of a CSV file. A line is passed over only if it can be no row.

use std::collections::{HashMap, HashSet};

use super::records::{Cell, Quotes, Records, Syntax};
use crate::cli::error::{Error, Result};
use crate::cli::format::{Format, is_formula};
use crate::cli::import::ReadOptions;
use crate::cli::import::cells::{CellReading, is_missing};
use crate::cli::import::survey::excerpt;
use crate::cli::import::text_file::{TextChunk, line_breaks};

/// How many records show the separator and the header.
const HEAD_RECORDS: usize = 200;

pub(super) struct CsvLayout {
    pub syntax: Syntax,
    /// How many bytes come before the first row.
    pub start: usize,
    /// Empty for a column that has none.
    pub names: Vec<String>,
    /// Whether each column has spaces around its cells for the sake of the eye, as its name shows.
    pub padded: Vec<bool>,
    /// Whether a program wrote the file that puts all text in quotes, as `export` does.
    pub quotes_text: bool,
    pub unescapes_formulas: bool,
}

/// One of the first records that hold anything.
struct CsvRecord<'a> {
    cells: Vec<Cell<'a>>,
    line: u64,
    /// Where it starts and ends in the chunk.
    bytes: std::ops::Range<usize>,
    follows_empty_line: bool,
}

impl CsvRecord<'_> {
    /// The number of cells up to the last that holds anything.
    fn reach(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trimmed().is_empty()).map_or(0, |last| last + 1)
    }

    fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", Cell::trimmed)
    }

    fn first_value(&self) -> Option<&str> {
        self.cells.iter().map(Cell::trimmed).find(|text| is_value(text))
    }
}

/// Whether a cell is a number, a date or a boolean, as a name seldom is.
fn is_value(text: &str) -> bool {
    let is_word = !text.contains(|c: char| c.is_ascii_digit());
    let readings = if is_word { &CellReading::ALL[..1] } else { &CellReading::ALL[1..] };
    readings.iter().any(|reading| reading.read(text).is_some())
}

/// The first records, and the error that stopped them short.
fn head(chunk: TextChunk, syntax: Syntax) -> (Vec<CsvRecord>, Option<Error>) {
    let mut reader = Records::new(chunk, syntax);
    let mut records = Vec::new();
    let mut follows_empty_line = false;
    while records.len() < HEAD_RECORDS {
        let start = reader.offset;
        let mut cells = Vec::new();
        let line = match reader.next(&mut cells) {
            Ok(Some(line)) => line,
            end => return (records, end.err()),
        };
        let record = CsvRecord { cells, line, bytes: start..reader.offset, follows_empty_line };
        follows_empty_line = record.reach() == 0;
        if !follows_empty_line {
            records.push(record);
        }
    }
    (records, None)
}

/// The commonest of `sizes`, or the greatest of the commonest, and how often it comes.
fn commonest(sizes: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = HashMap::new();
    sizes.for_each(|size| *counts.entry(size).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(size, count)| (count, size)).unwrap_or_default()
}

impl CsvLayout {
    /// `None` if the header does not lie within `chunk`, which starts the file.
    pub fn find(
        chunk: TextChunk,
        options: &ReadOptions,
        format: Format,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let first_line = chunk.text.split(['\n', '\r']).next().unwrap_or_default();
        if first_line.contains('\0') {
            return Err(Error::invalid(
                "line 1 has a zero byte, as UTF-16 and binary files do; save the file as CSV in UTF-8",
            ));
        }
        let declared = first_line.strip_prefix("sep=").and_then(|rest| rest.chars().next());
        let skip = options.skip.unwrap_or(usize::from(declared.is_some()));
        let Some(skipped) = std::iter::once(0).chain(line_breaks(chunk.text.as_bytes())).nth(skip) else {
            return Ok(None);
        };
        let rest =
            TextChunk { text: &chunk.text[skipped..], first_line: chunk.first_line + skip as u64, ..chunk };
        let is_pointed_at = options.skip.is_some() || options.no_header;
        let delimiter = match options.delimiter.or(declared) {
            Some(given) if given.is_ascii() && !"\"\r\n".contains(given) => given as u8,
            Some(given) => {
                return Err(Error::invalid(format!(
                    "{given:?} cannot separate fields; give an ASCII character"
                )));
            }
            None => likeliest_delimiter(rest, options.quotes, format, is_pointed_at)?,
        };
        let syntax = Syntax { delimiter, quotes: options.quotes };
        let (records, stop) = head(rest, syntax);
        if records.is_empty() {
            return stop.map_or(Ok(None), Err);
        }
        let at = if is_pointed_at { 0 } else { header_among(&records)? };
        let header = &records[at];
        if at > 0 {
            let title = excerpt(rest.text[records[0].bytes.clone()].trim_end());
            notes.push(format!(
                "the header is taken to be line {}, below {title:?}; --skip overrides that",
                header.line
            ));
        }
        let quotes_text = !options.no_header && header.cells.iter().all(|cell| cell.is_quoted);
        let mut layout = Self {
            syntax,
            start: skipped + if options.no_header { header.bytes.start } else { header.bytes.end },
            names: (1..=header.cells.len()).map(|number| format!("column_{number}")).collect(),
            padded: vec![false; header.cells.len()],
            quotes_text,
            unescapes_formulas: quotes_text && !options.raw_text,
        };
        if !options.no_header {
            layout.read_header(header, options.skip.is_none(), notes)?;
        }
        Ok(Some(layout))
    }

    /// `is_guess` says that the user has not pointed to this line.
    fn read_header(&mut self, header: &CsvRecord, is_guess: bool, notes: &mut Vec<String>) -> Result<()> {
        let line = header.line;
        if let Some(value) = header.first_value().filter(|_| is_guess) {
            let above = line - 1;
            return Err(Error::invalid(format!(
                "line {line} seems to be the header, but holds the value {value}; give --skip {above} if it is, \
                 --skip with another count of lines if it is not, or --no-header"
            )));
        }
        self.names =
            header.cells.iter().map(|cell| self.unescaped(cell).unwrap_or(cell.trimmed()).into()).collect();
        let mut seen = HashSet::new();
        if let Some(repeated) = self.names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(Error::invalid(format!(
                "the header on line {line} names {repeated:?} twice; if it is further down, give --skip"
            )));
        }
        self.padded = header.cells.iter().map(|cell| cell.trimmed().len() < cell.text.len()).collect();
        let count = self.padded.iter().filter(|&&is_padded| is_padded).count();
        if 2 * count > self.padded.len() {
            self.padded.fill(true);
        }
        if count > 0 {
            notes.push(
                "spaces pad the header's names, so they are dropped around the unquoted fields below too"
                    .into(),
            );
        }
        Ok(())
    }

    /// The text of `cell` if `export` has put an apostrophe before it.
    pub fn unescaped<'a>(&self, cell: &'a Cell) -> Option<&'a str> {
        cell.text
            .strip_prefix('\'')
            .filter(|rest| self.unescapes_formulas && cell.is_quoted && is_formula(rest))
    }
}

/// The one that cuts the most records into the same number of fields.
fn likeliest_delimiter(
    chunk: TextChunk,
    quotes: Quotes,
    format: Format,
    starts_at_header: bool,
) -> Result<u8> {
    let usual = format.usual_delimiter();
    let fit = |delimiter: u8| {
        let (records, _) = head(chunk, Syntax { delimiter, quotes });
        let widths = || records.iter().map(|record| record.cells.len());
        let (width, count) = commonest(widths());
        // In a file of one column, such as lists of tags, the first line shows that nothing separates.
        let cuts_first = widths().next().is_some_and(|first| first > 1);
        let follows_title = !starts_at_header
            && count > 1
            && widths().skip_while(|&other| other != width).count() * 9 <= count * 10;
        (if width > 1 && (cuts_first || follows_title) { count } else { 0 }, delimiter)
    };
    let fits = [b',', b';', b'\t', b'|'].map(fit);
    let most = fits.iter().map(|&(count, _)| count).max().unwrap_or(0);
    let best: Vec<_> =
        fits.iter().filter(|&&(count, _)| count == most).map(|&(_, delimiter)| delimiter).collect();
    match best[..] {
        [only] => Ok(only),
        [first, second, ..] if most > 0 && !(format == Format::Tsv && best.contains(&usual)) => {
            Err(Error::invalid(format!(
                "both {:?} and {:?} could separate the fields; give --delimiter",
                char::from(first),
                char::from(second)
            )))
        }
        _ => Ok(usual),
    }
}

/// The place of the header: the first record, unless that is narrower than the rows and something shows that
/// the first wide one is no row.
fn header_among(records: &[CsvRecord]) -> Result<usize> {
    let (reach, _) = commonest(records.iter().map(CsvRecord::reach));
    let (width, _) = commonest(records.iter().map(|record| record.cells.len()));
    let mut at = records.iter().position(|record| record.reach() >= reach).unwrap_or(0);
    // Rows may leave their last cells empty, and then be no wider than a title.
    let is_title = |record: &CsvRecord| record.reach() == 1 && width > 1;
    if at == 0 && is_title(&records[0]) {
        let wider = records.iter().position(|record| !is_title(record));
        at = wider.filter(|&wider| records[wider].follows_empty_line).unwrap_or(0);
    }
    if at == 0 {
        return Ok(0);
    }
    let above = &records[..at];
    let wide = &records[at];
    let is_note = |record: &CsvRecord| is_title(record) && record.first_value().is_none();
    let is_comment = |record: &CsvRecord| record.text(0).starts_with('#');
    if wide.first_value().is_none() {
        let is_set_apart =
            wide.follows_empty_line && above.iter().all(|record| is_note(record) || is_comment(record));
        let are_comments = above.iter().all(|record| is_comment(record) && is_title(record));
        // A header may lack its last names, and the first row have words in place of numbers.
        let is_nearly_as_wide = |record: &CsvRecord| !is_title(record) && record.reach() + 1 >= wide.reach();
        let has_rival = if wide.follows_empty_line {
            !is_title(&above[0]) && names_values(&above[0], &above[1..])
        } else {
            !is_title(&above[0]) || above.iter().any(is_nearly_as_wide)
        };
        if is_set_apart || are_comments || (!has_rival && names_values(wide, &records[at + 1..])) {
            return Ok(at);
        }
    } else if records[0].cells.len() >= reach
        && !is_title(&records[0])
        && names_values(&records[0], &records[1..])
    {
        return Ok(0);
    }
    Err(Error::invalid(format!(
        "lines {} and {} fill {} and {} fields, so the header is in doubt; give --skip {} if the first is a \
         title, --skip {} if it is the header (and add any name that it lacks), or the right --delimiter",
        records[0].line,
        wide.line,
        records[0].reach(),
        wide.reach(),
        wide.line - 1,
        records[0].line - 1,
    )))
}

/// Whether `rows` have columns that are mostly values, and `record` has words above those, as no row would.
fn names_values(record: &CsvRecord, rows: &[CsvRecord]) -> bool {
    let holds_values = |&column: &usize| {
        let texts = || rows.iter().map(|row| row.text(column)).filter(|text| !is_missing(text));
        2 * texts().filter(|text| is_value(text)).count() > texts().count()
    };
    let mut above_values = (0..record.cells.len()).filter(holds_values).map(|column| record.text(column));
    record.first_value().is_none() && above_values.any(|text| !is_missing(text))
}
