//! Gives columns of text their types. One pass over the whole file finds the reading that fits every
//! cell, and a second converts. A column that two readings fit, or that one nearly fits, is an error.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, RecordBatch, RecordBatchIterator,
    StringArray, TimestampMicrosecondArray, TimestampNanosecondArray,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, Schema};

use super::cells::{Cell, DateOrder, DecimalMark, Reading, is_code, is_day_count, is_missing, names_a_time};
use super::{Stream, TextOptions};
use crate::base::{ColumnPath, Control, Error, Result};
use crate::cli::export::is_formula;
use crate::io::Context;

/// A reading that fails on most of this many cells is not tried on the rest.
const TRIAL_CELLS: u64 = 1000;

pub(super) struct Typing<'a> {
    options: &'a TextOptions,
    table: Option<&'a Schema>,
    /// In order of preference.
    readings: Vec<Reading>,
    /// Whether every value is text. In JSON, a string is meant as one unless all in its column are times.
    are_cells: bool,
    /// Whether 1.234 has a decimal point beyond doubt.
    expects_points: bool,
}

struct Candidate {
    reading: Reading,
    failures: u64,
    first_failure: Option<(u64, String)>,
    /// A cell that the reading before this one reads as another value.
    disputed: Option<(u64, String)>,
    has_nanoseconds: bool,
}

/// What the first pass learns of one column.
struct Survey {
    candidates: Vec<Candidate>,
    cells: u64,
    has_codes: bool,
    /// How many cells are a number beside a unit or a currency sign, or in JSON a quoted number.
    near_numbers: u64,
    /// How many cells could be a spreadsheet's count of days.
    day_counts: u64,
}

/// How the second pass converts one column.
struct Conversion {
    reading: Option<(Reading, bool)>,
    field: Field,
    drops_apostrophes: bool,
}

impl<'a> Typing<'a> {
    pub fn of_cells(options: &'a TextOptions, table: Option<&'a Schema>, delimiter: u8) -> Self {
        let marks = options.decimal.map_or(vec![DecimalMark::Point, DecimalMark::Comma], |mark| vec![mark]);
        let numbers =
            [Reading::Boolean, Reading::Integer].into_iter().chain(marks.into_iter().map(Reading::Number));
        let times = Self::of_json_strings(options, table);
        Self {
            readings: numbers.chain(times.readings).collect(),
            are_cells: true,
            expects_points: delimiter != b';',
            ..times
        }
    }

    pub fn of_json_strings(options: &'a TextOptions, table: Option<&'a Schema>) -> Self {
        let orders =
            options.date_order.map_or(vec![DateOrder::DayFirst, DateOrder::MonthFirst], |order| vec![order]);
        let kinds = [Reading::Date, Reading::LocalTime, Reading::Instant];
        let readings = kinds.iter().flat_map(|kind| orders.iter().copied().map(kind)).collect();
        Self { options, table, readings, are_cells: false, expects_points: true }
    }

    /// Reads the file twice through `open`.
    pub fn apply(
        &self,
        open: impl Fn() -> Result<Stream>,
        control: &Control,
    ) -> Result<(Stream, Vec<String>)> {
        let (batches, context) = (open()?, Context::default());
        let found = batches.schema();
        for (column, _) in &self.options.types {
            ColumnPath::from(column).resolve(&found).map_err(|error| error.at("--type"))?;
        }
        let mut surveys: Vec<_> = found.fields().iter().map(|_| Survey::new(&self.readings)).collect();
        let mut rows = 0;
        for batch in batches {
            let batch = batch?;
            context.map(surveys.iter_mut().zip(batch.columns()), |(survey, column)| {
                column.as_string_opt().inspect(|texts| survey.observe(texts, rows, self.expects_points));
                Ok(())
            })?;
            rows += batch.num_rows() as u64;
            control.progress("finding types", rows, 0);
        }
        let (mut conversions, mut notes, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (field, survey)) in found.fields().iter().zip(&surveys).enumerate() {
            // A separator at the end of each line makes a column with neither a name nor values.
            if !(field.name().is_empty() && survey.cells == 0) {
                let name = if field.name().is_empty() {
                    format!("column_{}", number + 1)
                } else {
                    field.name().clone()
                };
                conversions.push(self.conversion(
                    field.as_ref().clone().with_name(name),
                    survey,
                    &found,
                    &mut notes,
                )?);
                kept.push(number);
            }
        }
        let schema = Arc::new(Schema::new(
            conversions.iter().map(|conversion| conversion.field.clone()).collect::<Vec<_>>(),
        ));
        let (typed, control, mut done) = (schema.clone(), control.clone(), 0);
        let converted = open()?.map(move |batch| {
            let batch = batch?;
            done += batch.num_rows() as u64;
            control.progress("importing", done, rows);
            let columns = context.map(conversions.iter().zip(&kept), |(conversion, &number)| {
                conversion.apply(batch.column(number))
            })?;
            RecordBatch::try_new(typed.clone(), columns)
        });
        Ok((Box::new(RecordBatchIterator::new(converted, schema)), notes))
    }

    /// The table's column of that name or, if the file lacks it, the only one that differs just in case.
    fn in_table(&self, name: &str, file: &Schema) -> Option<&Field> {
        let table = self.table?;
        let mut alike = table.fields().iter().filter(|field| {
            field.name().to_lowercase() == name.to_lowercase()
                && file.column_with_name(field.name()).is_none()
        });
        table
            .field_with_name(name)
            .ok()
            .or_else(|| alike.next().filter(|_| alike.next().is_none()).map(AsRef::as_ref))
    }

    fn conversion(
        &self,
        field: Field,
        survey: &Survey,
        file: &Schema,
        notes: &mut Vec<String>,
    ) -> Result<Conversion> {
        let (name, in_table) = (field.name(), self.in_table(field.name(), file));
        let asked =
            self.options.types.iter().find(|(column, _)| column == name).map(|(_, data_type)| data_type);
        let is_text = field.data_type() == &DataType::Utf8;
        let wanted = asked.or(in_table.map(Field::data_type).filter(|_| is_text));
        // Arrow's own parsers read the other types, decimals above all, with no rounding on the way.
        let is_inferred = |wanted: &DataType| {
            wanted.is_floating()
                || matches!(wanted, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
        };
        let reading = match wanted.is_none_or(is_inferred) && is_text {
            true => survey.verdict(name, self.are_cells)?,
            false => None,
        };
        if let Some((Reading::Integer | Reading::Number(_), _)) = reading {
            let counts_days = survey.day_counts == survey.cells;
            // Only --type can say which unit the numbers are in, and only if they are no day counts.
            if wanted.is_some_and(DataType::is_temporal) && (asked.is_none() || counts_days) {
                return Err(Error::invalid(format!(
                    "column {name:?} has numbers in place of dates, and they could count from 1900, 1904 or \
                     1970; format the cells as dates and save the file again"
                )));
            }
            if wanted.is_none() && counts_days && names_a_time(name) {
                notes.push(format!(
                    "column {name:?} is kept as numbers; if they are a spreadsheet's dates, format the cells \
                     as dates and save the file again"
                ));
            }
        }
        if reading.is_none()
            && wanted.is_none()
            && !survey.has_codes
            && survey.near_numbers * 2 > survey.cells
        {
            notes.push(format!(
                "column {name:?} is kept as text: its numbers have units, signs or quotes around them"
            ));
        }
        let mut conversion = Conversion { reading, field: field.clone(), drops_apostrophes: self.are_cells };
        let natural = conversion.read(&arrow_array::new_empty_array(field.data_type()))?;
        let data_type = wanted.unwrap_or(natural.data_type()).clone();
        conversion.field = Field::new(in_table.map_or(name, Field::name), data_type, true);
        Ok(conversion)
    }
}

impl Survey {
    fn new(readings: &[Reading]) -> Self {
        let untried = |&reading| Candidate {
            reading,
            failures: 0,
            first_failure: None,
            disputed: None,
            has_nanoseconds: false,
        };
        Self {
            candidates: readings.iter().map(untried).collect(),
            cells: 0,
            has_codes: false,
            near_numbers: 0,
            day_counts: 0,
        }
    }

    fn observe(&mut self, texts: &StringArray, rows_before: u64, expects_points: bool) {
        for (row, text) in (rows_before + 1..).zip(texts) {
            let Some(text) = text.map(str::trim).filter(|text| !is_missing(text)) else { continue };
            self.cells += 1;
            self.has_codes |= is_code(text);
            self.day_counts += u64::from(self.day_counts + 1 == self.cells && is_day_count(text));
            if self.cells <= TRIAL_CELLS || self.near_numbers * 4 > self.cells {
                let inner = text.trim_matches(|c: char| !c.is_ascii_digit());
                self.near_numbers +=
                    u64::from(text.len() - inner.len() <= 4 && inner.replace(',', "").parse::<f64>().is_ok());
            }
            let mut before: Option<(Reading, Cell)> = None;
            for candidate in &mut self.candidates {
                let Some(cell) = candidate.reading.read(text) else {
                    candidate.failures += 1;
                    candidate.first_failure.get_or_insert_with(|| (row, text.into()));
                    continue;
                };
                let is_rival = |(other, _): &(Reading, Cell)| {
                    std::mem::discriminant(other) == std::mem::discriminant(&candidate.reading)
                };
                let is_plain_number = expects_points && matches!(cell, Cell::Float(_)) && !text.contains(',');
                if before.filter(is_rival).is_some_and(|(_, other)| other != cell) && !is_plain_number {
                    candidate.disputed.get_or_insert_with(|| (row, text.into()));
                }
                candidate.has_nanoseconds |= matches!(cell, Cell::Whole(nanos) if nanos % 1000 != 0);
                before = Some((candidate.reading, cell));
            }
            if self.cells.is_multiple_of(TRIAL_CELLS) {
                self.candidates.retain(|candidate| candidate.failures * 2 <= self.cells);
            }
        }
    }

    /// The column's reading, and whether it needs nanoseconds. `None` is text.
    fn verdict(&self, name: &str, refuses_mixtures: bool) -> Result<Option<(Reading, bool)>> {
        let best = self.candidates.iter().min_by_key(|candidate| candidate.failures);
        let Some(best) =
            best.filter(|best| self.cells > 0 && !self.has_codes && best.failures * 2 <= self.cells)
        else {
            return Ok(None);
        };
        if let Some((row, text)) = &best.first_failure {
            let noun = best.reading.noun();
            let mixture = Error::invalid(format!(
                "column {name:?}, data row {row}: {text:?} is not {noun}, as most of the column is; fix or remove that \
                 row (a row of units or totals?), or keep the column as text with --type {:?}",
                format!("{name}=text")
            ));
            return if refuses_mixtures { Err(mixture) } else { Ok(None) };
        }
        let is_rival = |other: &&Candidate| {
            other.failures == 0
                && std::mem::discriminant(&other.reading) == std::mem::discriminant(&best.reading)
        };
        if let Some((row, text)) = self
            .candidates
            .iter()
            .filter(is_rival)
            .find_map(|rival| rival.disputed.as_ref().filter(|_| rival.reading != best.reading))
        {
            let fix = match best.reading {
                Reading::Number(_) => "--decimal point or --decimal comma",
                _ => "--date-order day-first or --date-order month-first",
            };
            return Err(Error::invalid(format!(
                "column {name:?}, data row {row}: {text:?} can be read two ways; give {fix}"
            )));
        }
        Ok(Some((best.reading, best.has_nanoseconds)))
    }
}

impl Conversion {
    fn apply(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let converted = self
            .read(column)
            .and_then(|read| Ok(cast_with_options(&read, self.field.data_type(), &strictly)?));
        converted.map_err(|error| error.at(format!("column {:?}", self.field.name())))
    }

    /// The column in the type that its reading has.
    fn read(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let Some(texts) = column.as_string_opt::<i32>() else { return Ok(column.clone()) };
        let Some((reading, has_nanoseconds)) = self.reading else {
            let is_text = self.field.data_type().is_string() || self.field.data_type().is_nested();
            let cleaned = texts.iter().map(|text| {
                let text = text.filter(|text| is_text || !is_missing(text))?;
                Some(
                    text.strip_prefix('\'')
                        .filter(|rest| self.drops_apostrophes && is_formula(rest))
                        .unwrap_or(text),
                )
            });
            return Ok(Arc::new(cleaned.collect::<StringArray>()));
        };
        let cell = |text: Option<&str>| match text.map(str::trim).filter(|text| !is_missing(text)) {
            Some(text) => reading
                .read(text)
                .map(Some)
                .ok_or_else(|| Error::invalid("the file changed while it was read")),
            None => Ok(None),
        };
        let cells = texts.iter().map(cell).collect::<Result<Vec<_>>>()?;
        let wholes = |divisor: i128| {
            let whole = |cell: Cell| match cell {
                Cell::Whole(whole) => i64::try_from(whole / divisor)
                    .map_err(|_| Error::invalid("a time is out of range for nanoseconds")),
                Cell::Float(bits) => Ok(bits.cast_signed()),
            };
            cells.iter().map(|cell| cell.map(whole).transpose()).collect::<Result<Int64Array>>()
        };
        let zone = matches!(reading, Reading::Instant(_)).then_some("UTC");
        Ok(match reading {
            Reading::Boolean => Arc::new(BooleanArray::from_unary(&wholes(1)?, |bit| bit == 1)),
            Reading::Integer => Arc::new(wholes(1)?),
            Reading::Number(_) => {
                Arc::new(Float64Array::from_unary(&wholes(1)?, |bits| f64::from_bits(bits.cast_unsigned())))
            }
            Reading::Date(_) => Arc::new(Date32Array::from_unary(&wholes(1)?, |days| days as i32)),
            _ if has_nanoseconds => {
                Arc::new(TimestampNanosecondArray::with_timezone_opt(wholes(1)?.reinterpret_cast(), zone))
            }
            _ => {
                Arc::new(TimestampMicrosecondArray::with_timezone_opt(wholes(1000)?.reinterpret_cast(), zone))
            }
        })
    }
}
