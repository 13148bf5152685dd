//! Finds the reading that fits every cell of a column, and the type that holds them all unchanged.
//! A column that two readings fit, or that one nearly fits, is an error.

use std::fmt::Display;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};

use super::ReadOptions;
use super::cells::{CellReading, CellValue, is_code, is_day_count, is_missing, names_a_time};
use super::numerals::Numeral;
use crate::cli::error::{Error, Result};

/// A reading that fails on most of this many cells is not tried on the rest.
const TRIAL_CELLS: u64 = 1000;

/// Where a row is.
#[derive(Clone)]
pub(super) struct CellPlace {
    pub file: Arc<str>,
    pub line: u64,
    /// Counted from 1.
    pub row: u64,
}

impl CellPlace {
    pub fn refusal(&self, column: &str, cause: impl Display) -> Error {
        let Self { file, line, row } = self;
        Error::invalid(format!("column {column:?}, line {line}, data row {row}: {cause}")).at(file)
    }
}

/// A cell, for a message.
struct CellSample(CellPlace, String);

impl CellSample {
    fn refusal(&self, column: &str, cause: impl Display) -> Error {
        self.0.refusal(column, format_args!("{:?} {cause}", self.1))
    }
}

/// `text`, or its start if it is long.
pub(super) fn excerpt(text: &str) -> String {
    format!("{text:.80}{}", if text.chars().nth(80).is_some() { "…" } else { "" })
}

/// The option that gives `column` a type, as it is typed in a shell.
pub(super) fn type_option(column: &str, name: &str) -> String {
    format!("--type {:?}", format!("{column}={name}"))
}

/// What the text of a value may hold besides the value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// Spaces, and marks for a missing value. With `expects_points`, 1.234 has a decimal point beyond doubt.
    Cell { expects_points: bool },
    /// Nothing. Such are JSON values and the names of folders.
    Exact,
    /// Nothing; and a float in a list is the item of a vector, which may be rounded.
    Item,
}

impl Origin {
    /// The value in `text`, unless it is missing.
    pub fn value(self, text: &str) -> Option<&str> {
        match self {
            Self::Cell { .. } => Some(text.trim()).filter(|text| !is_missing(text)),
            Self::Exact | Self::Item => Some(text),
        }
    }
}

/// What one reading makes of the cells so far.
struct CandidateType {
    reading: CellReading,
    failures: u64,
    first_failure: Option<CellSample>,
    /// A cell that the reading before this one reads as another value.
    disputed: Option<CellSample>,
    numbers: NumberSurvey,
    moments: Moments,
}

#[derive(Default)]
struct NumberSurvey {
    has_fractions: bool,
    has_non_finite: bool,
    exceeds_i64: bool,
    exceeds_u64: bool,
    /// One that a 64-bit float would change.
    too_long: Option<CellSample>,
    /// The most digits before the point, and after it.
    magnitude: i64,
    scale: i64,
}

#[derive(Default)]
struct Moments {
    has_time: bool,
    has_nanoseconds: bool,
    /// The first with a zone, and the first without.
    zoned: Option<CellSample>,
    local: Option<CellSample>,
}

/// What the first pass learns of one column.
pub(super) struct ColumnSurvey {
    candidates: Vec<CandidateType>,
    /// Whether anything but nulls has been seen.
    pub has_text: bool,
    /// How many cells are not missing.
    cells: u64,
    has_codes: bool,
    /// How many cells are three or more groups of digits, as long as the first such cell; and that length.
    even_groups: (u64, usize),
    /// How many of the first cells are IP addresses, which would pass for numbers with their thousands set apart.
    addresses: u64,
    /// How many cells are a number beside a unit or a currency sign, or in JSON a quoted number.
    near_numbers: u64,
    /// How many cells could be a spreadsheet's count of days.
    day_counts: u64,
}

impl ColumnSurvey {
    pub fn new(options: &ReadOptions) -> Self {
        let is_allowed = |reading: &CellReading| match *reading {
            CellReading::Boolean => true,
            CellReading::Number(mark) => options.decimal.is_none_or(|given| given == mark),
            CellReading::Moment(order) => options.date_order.is_none_or(|given| given == order),
        };
        Self::of(CellReading::ALL.into_iter().filter(is_allowed))
    }

    /// `readings` are in order of preference.
    pub fn of(readings: impl Iterator<Item = CellReading>) -> Self {
        let untried = |reading| CandidateType {
            reading,
            failures: 0,
            first_failure: None,
            disputed: None,
            numbers: NumberSurvey::default(),
            moments: Moments::default(),
        };
        let candidates = readings.map(untried).collect();
        Self {
            candidates,
            has_text: false,
            cells: 0,
            has_codes: false,
            even_groups: (0, 0),
            addresses: 0,
            near_numbers: 0,
            day_counts: 0,
        }
    }

    pub fn observe(&mut self, text: &str, origin: Origin, place: impl Fn() -> CellPlace) {
        self.has_text |= !text.is_empty();
        let Some(text) = origin.value(text) else { return };
        let sample = || CellSample(place(), excerpt(text));
        self.observe_look(text);
        let mut before: Option<(CellReading, CellValue)> = None;
        for candidate in &mut self.candidates {
            let Some(value) = candidate.reading.read(text) else {
                candidate.failures += 1;
                candidate.first_failure.get_or_insert_with(sample);
                continue;
            };
            let differs =
                before.is_some_and(|(reading, other)| reading.rivals(candidate.reading) && other != value);
            let is_plain_number = || {
                matches!(value, CellValue::Number(_))
                    && origin != Origin::Cell { expects_points: false }
                    && !text.contains(',')
            };
            if differs && !is_plain_number() {
                candidate.disputed.get_or_insert_with(sample);
            }
            match &value {
                CellValue::Boolean(_) => {}
                CellValue::Number(numeral) => candidate.numbers.observe(numeral, origin, sample),
                CellValue::Moment(moment) => {
                    let moments = &mut candidate.moments;
                    moments.has_time |= moment.has_time;
                    moments.has_nanoseconds |= moment.nanos % 1000 != 0;
                    if moment.has_zone { &mut moments.zoned } else { &mut moments.local }
                        .get_or_insert_with(sample);
                }
            }
            before = Some((candidate.reading, value));
        }
        if self.cells.is_multiple_of(TRIAL_CELLS) {
            self.candidates.retain(|candidate| candidate.failures * 2 <= self.cells);
        }
    }

    fn observe_look(&mut self, text: &str) {
        self.cells += 1;
        self.has_codes |= is_code(text);
        self.day_counts += u64::from(self.day_counts + 1 == self.cells && is_day_count(text));
        if self.even_groups.0 + 1 == self.cells && (self.cells == 1 || self.even_groups.1 == text.len()) {
            let is_group = |group: &str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
            if text.len() > 7 && text.split([' ', '.']).all(is_group) {
                self.even_groups = (self.cells, text.len());
            }
        }
        if self.cells <= TRIAL_CELLS {
            self.addresses += u64::from(text.parse::<std::net::Ipv4Addr>().is_ok());
            let inner = text.trim_matches(|c: char| !c.is_ascii_digit());
            self.near_numbers +=
                u64::from(text.len() - inner.len() <= 4 && inner.replace(',', "").parse::<f64>().is_ok());
        }
    }

    /// Whether the cells are digits that name things, such as postcodes, telephone numbers and IP addresses.
    pub fn are_codes(&self) -> bool {
        let are_addresses = 2 * self.addresses > self.cells.min(TRIAL_CELLS);
        self.has_codes || are_addresses || (self.cells > 0 && self.even_groups.0 == self.cells)
    }

    pub fn are_day_counts(&self) -> bool {
        self.cells > 0 && self.day_counts == self.cells
    }

    /// Of the readings that `is_wanted`, the one that fits the most cells, if it fits half of them.
    fn best(&self, is_wanted: impl Fn(CellReading) -> bool) -> Option<&CandidateType> {
        let wanted = self.candidates.iter().filter(|candidate| is_wanted(candidate.reading));
        wanted
            .min_by_key(|candidate| candidate.failures)
            .filter(|best| self.cells > 0 && best.failures * 2 <= self.cells)
    }

    /// The reading that gives the same kind of value as `usual` and fits best, for a column whose type is known.
    pub fn reading_like(&self, usual: CellReading, column: &str) -> Result<CellReading> {
        let rivals = self.candidates.iter().filter(|candidate| candidate.reading.rivals(usual));
        let Some(best) = rivals.min_by_key(|candidate| candidate.failures) else { return Ok(usual) };
        self.check_beyond_doubt(best, column).map(|()| best.reading)
    }

    fn check_beyond_doubt(&self, best: &CandidateType, column: &str) -> Result<()> {
        let is_rival = |other: &&CandidateType| {
            other.failures == best.failures
                && other.reading != best.reading
                && other.reading.rivals(best.reading)
        };
        let Some(disputed) =
            self.candidates.iter().filter(is_rival).find_map(|rival| rival.disputed.as_ref())
        else {
            return Ok(());
        };
        let fix = match best.reading {
            CellReading::Number(_) => "--decimal point or --decimal comma",
            _ => "--date-order day-first or --date-order month-first",
        };
        Err(disputed.refusal(column, format_args!("can be read two ways; give {fix}")))
    }

    /// Refuses a column that a reading fits for the most part only.
    pub fn check_unmixed(&self, column: &str) -> Result<()> {
        let Some(best) = self.best(|_| true) else { return Ok(()) };
        let as_text = type_option(column, "text");
        if let Some(odd) = &best.first_failure {
            let noun = best.reading.noun();
            return Err(odd.refusal(column, format_args!(
                "is not {noun}, as most of the column is; fix or remove that row (a row of units or totals?), \
                 or keep the column as text with {as_text}"
            )));
        }
        match &best.moments {
            Moments { zoned: Some(CellSample(_, zoned)), local: Some(local), .. } => Err(local.refusal(
                column,
                format_args!("has no time zone, and {zoned:?} has one; fix that, or keep the column as text with {as_text}"),
            )),
            _ => Ok(()),
        }
    }

    /// The type for the cells if a reading that `is_wanted` fits them all. `column` is named by the way out.
    pub fn infer(
        &self,
        is_wanted: impl Fn(CellReading) -> bool,
        column: &str,
        notes: &mut Vec<String>,
    ) -> Result<Option<(CellReading, DataType)>> {
        let is_even = |best: &&CandidateType| best.moments.zoned.is_none() || best.moments.local.is_none();
        let Some(best) = self.best(is_wanted).filter(|best| best.failures == 0).filter(is_even) else {
            if self.near_numbers * 2 > self.cells.min(TRIAL_CELLS) && !self.has_codes {
                notes.push(format!(
                    "column {column:?} is kept as text: its numbers have units, signs or quotes around them"
                ));
            }
            return Ok(None);
        };
        self.check_beyond_doubt(best, column)?;
        let data_type = match best.reading {
            CellReading::Boolean => DataType::Boolean,
            CellReading::Number(_) => {
                if self.are_day_counts() && names_a_time(column) {
                    notes.push(format!(
                        "column {column:?} is kept as numbers; if they are a spreadsheet's dates, format the cells \
                         as dates and save the file again"
                    ));
                }
                best.numbers.data_type(column, notes)?
            }
            CellReading::Moment(_) if !best.moments.has_time => DataType::Date32,
            CellReading::Moment(_) => DataType::Timestamp(
                if best.moments.has_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                best.moments.zoned.as_ref().map(|_| "UTC".into()),
            ),
        };
        Ok(Some((best.reading, data_type)))
    }
}

impl NumberSurvey {
    fn observe(&mut self, numeral: &Numeral, origin: Origin, sample: impl Fn() -> CellSample) {
        let is_integer = numeral.is_integer();
        self.has_fractions |= !is_integer;
        let Some(digits) = numeral.digits() else {
            self.has_non_finite = true;
            return;
        };
        self.magnitude = self.magnitude.max(digits.magnitude);
        self.scale = self.scale.max(digits.scale);
        if is_integer && digits.magnitude > 18 {
            let whole = numeral.parse::<i128>().unwrap_or(i128::MAX);
            self.exceeds_i64 |= i64::try_from(whole).is_err();
            self.exceeds_u64 |= u64::try_from(whole).is_err();
        }
        self.exceeds_u64 |= numeral.is_negative();
        let is_short = digits.magnitude.max(0) + digits.scale.max(0) <= f64::DIGITS.into();
        if is_short || self.too_long.is_some() || (origin == Origin::Item && !is_integer) {
            return;
        }
        if !numeral.is_kept_by_f64() {
            self.too_long = Some(sample());
        }
    }

    fn data_type(&self, column: &str, notes: &mut Vec<String>) -> Result<DataType> {
        let too_long = match &self.too_long {
            _ if !self.has_fractions && !self.exceeds_i64 => return Ok(DataType::Int64),
            _ if !self.has_fractions && !self.exceeds_u64 => return Ok(DataType::UInt64),
            None => return Ok(DataType::Float64),
            Some(too_long) => too_long,
        };
        let as_float = type_option(column, "float");
        let decimal = match self.magnitude + self.scale {
            ..=38 if !self.has_non_finite => DataType::Decimal128(38, self.scale as i8),
            ..=76 if !self.has_non_finite => DataType::Decimal256(76, self.scale as i8),
            _ => {
                return Err(too_long.refusal(column, format_args!(
                    "would change as a float, and no decimal type holds the whole column; {as_float} rounds it, \
                     and {} keeps it",
                    type_option(column, "text")
                )));
            }
        };
        notes.push(format!(
            "column {column:?} is {decimal}, because a float would change {}; {as_float} rounds it",
            too_long.1
        ));
        Ok(decimal)
    }
}
