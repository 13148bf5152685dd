//! Makes a flat array from the text of its values, or refuses the first that it would change.

use std::sync::Arc;

use arrow_array::types::{
    ArrowPrimitiveType, Date32Type, Decimal256Type, Float16Type, Float32Type, Float64Type, Int64Type,
    UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, NullArray, PrimitiveArray, StringArray, make_array,
};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, TimeUnit};
use half::f16;

use super::cells::{CellReading, DateOrder, Moment, NANOS_IN_A_DAY, boolean, time_of_day};
use super::numerals::{DecimalMark, Numeral, is_integer};
use super::survey::{ColumnSurvey, Origin, excerpt, type_option};
use crate::cli::error::Result;
use crate::cli::fields::{UUID, as_text_holds};
use crate::convert_array;

/// Who chose a column's type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chooser {
    /// A survey, which found that it holds every value.
    Survey,
    Table,
    /// `--type`, which may round floats, and says what unit or zone bare numbers and times are in.
    User,
}

pub(super) struct Parser {
    /// What it gives: flat, and no dictionary.
    pub field: Field,
    chooser: Chooser,
    origin: Origin,
    mark: DecimalMark,
    order: DateOrder,
    /// Whether numbers in a column of times are no Unix times.
    has_day_counts: bool,
    /// The column that `--type` would name.
    column: String,
}

/// The place of a refused value among those given, and why.
pub(super) struct Refusal(pub usize, pub String);

type CellTexts<'a> = &'a [Option<&'a str>];

impl Parser {
    pub fn new(
        field: &Field,
        chooser: Chooser,
        origin: Origin,
        survey: &ColumnSurvey,
        column: &str,
    ) -> Result<Self> {
        let field = as_text_holds(field).with_nullable(true);
        let mut mark = DecimalMark::Point;
        let mut order = DateOrder::DayFirst;
        let usual = match field.data_type() {
            number if number.is_numeric() => CellReading::Number(mark),
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => CellReading::Moment(order),
            _ => CellReading::Boolean,
        };
        match survey.reading_like(usual, column)? {
            CellReading::Number(found) => mark = found,
            CellReading::Moment(found) => order = found,
            CellReading::Boolean => {}
        }
        Ok(Self {
            field,
            chooser,
            origin,
            mark,
            order,
            has_day_counts: survey.are_day_counts(),
            column: column.into(),
        })
    }

    pub fn parse(&self, texts: CellTexts) -> Result<ArrayRef, Refusal> {
        let wide = self.parse_wide(texts)?;
        // The library's rule narrows what is left to narrow, reads UUIDs and checks JSON.
        let from = Field::new("", wide.data_type().clone(), true);
        let narrow = |array: &ArrayRef| convert_array(array, &from, &self.field, false);
        narrow(&wide).map_err(|error| {
            let refused = (0..wide.len()).find_map(|at| Some((at, narrow(&wide.slice(at, 1)).err()?)));
            let (at, error) = refused.unwrap_or((0, error));
            Refusal(at, error.to_string())
        })
    }

    /// The values in the widest type of their kind.
    fn parse_wide(&self, texts: CellTexts) -> Result<ArrayRef, Refusal> {
        use DataType::*;
        const BOOLEANS: &[[&str; 2]] =
            &[["false", "true"], ["0", "1"], ["no", "yes"], ["f", "t"], ["n", "y"], ["off", "on"]];
        let data_type = self.field.data_type();
        Ok(match data_type {
            Null => Arc::new(NullArray::new(texts.len())),
            text if text.is_string() => Arc::new(texts.iter().copied().collect::<StringArray>()),
            _ if self.field.extension_type_name() == Some(UUID) => {
                Arc::new(self.each::<_, StringArray>(texts, Ok)?)
            }
            bytes if bytes.is_binary() => {
                let parse = |(at, text): (usize, &Option<&str>)| {
                    let refuse =
                        |text| Refusal(at, format!("{:?} is not bytes in hexadecimal", excerpt(text)));
                    text.map(|text| hex::decode(text).map_err(|_| refuse(text))).transpose()
                };
                Arc::new(texts.iter().enumerate().map(parse).collect::<Result<BinaryArray, _>>()?)
            }
            Boolean => Arc::new(self.each::<_, BooleanArray>(texts, |text| {
                boolean(text, BOOLEANS).ok_or_else(|| self.misfit("is not true or false"))
            })?),
            UInt64 => Arc::new(self.primitives::<UInt64Type>(texts, |text| self.integer(text))?),
            whole if whole.is_integer() => {
                Arc::new(self.primitives::<Int64Type>(texts, |text| self.integer(text))?)
            }
            Float64 => Arc::new(self.primitives::<Float64Type>(texts, |text| self.float(text, f64::DIGITS))?),
            Float32 => Arc::new(self.primitives::<Float32Type>(texts, |text| self.float(text, f32::DIGITS))?),
            Float16 => Arc::new(self.primitives::<Float16Type>(texts, |text| self.float::<f16>(text, 0))?),
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                let scaled = |text| self.numeral(text)?.scaled(*scale).ok_or_else(|| self.would_change());
                Arc::new(
                    self.primitives::<Decimal256Type>(texts, scaled)?.with_data_type(Decimal256(76, *scale)),
                )
            }
            Date32 | Date64 => Arc::new(
                self.primitives::<Date32Type>(texts, |text| self.moment(text, NANOS_IN_A_DAY, None))?,
            ),
            Timestamp(unit, zone) => self.counts(texts, data_type.clone(), |text| {
                self.moment(text, nanos_in(*unit), zone.as_deref())
            })?,
            Time32(_) | Time64(_) => self.counts(texts, Time64(TimeUnit::Nanosecond), |text| {
                self.count(time_of_day(text).ok_or_else(|| self.misfit("is not a time of day"))?, 1)
            })?,
            Duration(unit) => self.counts(texts, data_type.clone(), |text| self.duration(text, *unit))?,
            nested if nested.is_nested() && texts.iter().flatten().all(|text| text.is_empty()) => {
                arrow_array::new_null_array(nested, texts.len())
            }
            _ => self.by_arrow(texts)?,
        })
    }

    fn each<'a, T, A: FromIterator<Option<T>>>(
        &self,
        texts: CellTexts<'a>,
        parse: impl Fn(&'a str) -> Result<T, String>,
    ) -> Result<A, Refusal> {
        let one = |(at, text): (usize, &Option<&'a str>)| {
            let Some(text) = text.and_then(|text| self.origin.value(text)) else { return Ok(None) };
            parse(text).map(Some).map_err(|cause| Refusal(at, format!("{:?} {cause}", excerpt(text))))
        };
        Ok(texts.iter().enumerate().map(one).collect::<Result<Vec<_>, _>>()?.into_iter().collect())
    }

    fn primitives<'a, T: ArrowPrimitiveType>(
        &self,
        texts: CellTexts<'a>,
        parse: impl Fn(&'a str) -> Result<T::Native, String>,
    ) -> Result<PrimitiveArray<T>, Refusal> {
        self.each::<_, Vec<_>>(texts, parse).map(|values| values.iter().collect())
    }

    /// An array of a type that is stored as 64-bit integers.
    fn counts(
        &self,
        texts: CellTexts,
        data_type: DataType,
        parse: impl Fn(&str) -> Result<i64, String>,
    ) -> Result<ArrayRef, Refusal> {
        let counts = self.primitives::<Int64Type>(texts, parse)?.into_data().into_builder();
        counts.data_type(data_type).build().map(make_array).map_err(|error| Refusal(0, error.to_string()))
    }

    /// For intervals. Arrow's parsers may cut a value short, so only its own spelling of one is taken.
    fn by_arrow(&self, texts: CellTexts) -> Result<ArrayRef, Refusal> {
        let strings = self.each::<_, StringArray>(texts, Ok)?;
        let data_type = self.field.data_type();
        let array = arrow_cast::cast(&strings, data_type)
            .unwrap_or_else(|_| arrow_array::new_null_array(data_type, strings.len()));
        let is_kept =
            |at: usize| array_value_to_string(&array, at).is_ok_and(|back| back == strings.value(at));
        match (0..strings.len()).find(|&at| strings.is_valid(at) && !(array.is_valid(at) && is_kept(at))) {
            Some(at) => {
                Err(Refusal(at, format!("{:?} cannot be read as {data_type}", excerpt(strings.value(at)))))
            }
            None => Ok(array),
        }
    }

    fn misfit(&self, cause: impl std::fmt::Display) -> String {
        match self.chooser {
            Chooser::Table => format!("{cause}; fix it, or change the type of the table's column"),
            _ => format!(
                "{cause}; fix it, or keep the column as text with {}",
                type_option(&self.column, "text")
            ),
        }
    }

    fn would_change(&self) -> String {
        self.misfit(format_args!("cannot be stored unchanged as {}", self.field.data_type()))
    }

    fn numeral<'a>(&self, text: &'a str) -> Result<Numeral<'a>, String> {
        Numeral::read(text, self.mark).ok_or_else(|| self.misfit("is not a number"))
    }

    fn integer<T: std::str::FromStr + TryFrom<i128>>(&self, text: &str) -> Result<T, String> {
        text.parse().or_else(|_| {
            let whole = self.numeral(text)?.scaled(0).and_then(|whole| whole.to_i128()?.try_into().ok());
            whole.ok_or_else(|| self.would_change())
        })
    }

    fn float<T: std::str::FromStr + Copy + Into<f64> + std::fmt::LowerExp>(
        &self,
        text: &str,
        safe_digits: u32,
    ) -> Result<T, String> {
        if self.chooser != Chooser::Table
            && self.mark == DecimalMark::Point
            && let Some(float) = text.parse::<T>().ok().filter(|&float| float.into().is_finite())
        {
            return Ok(float);
        }
        let numeral = self.numeral(text)?;
        let float: T = numeral.parse().ok_or_else(|| self.would_change())?;
        if !float.into().is_finite() && numeral.digits().is_some() {
            return Err(self.would_change());
        }
        let may_round =
            self.chooser != Chooser::Table || (self.origin == Origin::Item && !numeral.is_integer());
        if may_round || numeral.is_kept_by(float, safe_digits) {
            return Ok(float);
        }
        let data_type = self.field.data_type().to_string();
        Err(format!("would be rounded as {data_type}; {} allows that", type_option(&self.column, &data_type)))
    }

    /// `nanos` in units of `unit` nanoseconds.
    fn count<T: TryFrom<i128>>(&self, nanos: i128, unit: i128) -> Result<T, String> {
        (nanos / unit).try_into().ok().filter(|_| nanos % unit == 0).ok_or_else(|| self.would_change())
    }

    fn moment<T: TryFrom<i128>>(&self, text: &str, unit: i128, zone: Option<&str>) -> Result<T, String> {
        let Some(moment) = Moment::read(text, self.order) else {
            if Numeral::read(text, self.mark).is_none() {
                return Err(self.misfit("is not a date"));
            }
            // Only --type can say which unit the numbers are in, and only if they are no day counts.
            if self.chooser == Chooser::User && !self.has_day_counts {
                return self.count(self.integer(text)?, 1);
            }
            return Err(
                "is a number in place of a date, and could count from 1900, 1904 or 1970; format the cells \
                        as dates and save the file again"
                    .into(),
            );
        };
        match zone {
            None if moment.has_zone => Err(self.misfit("has a time zone, and the column's type has none")),
            Some(zone) if !moment.has_zone && self.chooser == Chooser::User => self.count(
                instant_in(zone, moment.nanos)
                    .ok_or_else(|| self.misfit(format_args!("is not one instant in {zone}")))?,
                unit,
            ),
            Some(_) if !moment.has_zone => Err(format!(
                "has no time zone, and the column's type has one; add it, or say which is meant with --type '{}={}'",
                self.column,
                self.field.data_type()
            )),
            _ => self.count(moment.nanos, unit),
        }
    }

    /// Seconds as ISO 8601 spells them, or with `--type` a count of the unit.
    fn duration(&self, text: &str, unit: TimeUnit) -> Result<i64, String> {
        if self.chooser == Chooser::User && is_integer(text) {
            return self.integer(text);
        }
        let unsigned = text.strip_prefix('-');
        let seconds = unsigned.unwrap_or(text).strip_prefix("PT").and_then(|rest| rest.strip_suffix('S'));
        let seconds = seconds.and_then(|seconds| Numeral::read(seconds, DecimalMark::Point));
        let seconds = seconds.ok_or_else(|| self.misfit("is not a duration such as PT1.5S"))?;
        let nanos = seconds
            .scaled(9)
            .and_then(|nanos| nanos.to_i128()?.checked_mul(if unsigned.is_some() { -1 } else { 1 }));
        self.count(nanos.ok_or_else(|| self.would_change())?, nanos_in(unit))
    }
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The instant at which the clocks of `zone` showed `local`, unless they skipped it or showed it twice.
fn instant_in(zone: &str, local: i128) -> Option<i128> {
    use chrono::{Offset, TimeZone};
    let second = nanos_in(TimeUnit::Second);
    let shown = chrono::DateTime::from_timestamp(local.div_euclid(second).try_into().ok()?, 0)?.naive_utc();
    let offset =
        zone.parse::<arrow_array::timezone::Tz>().ok()?.offset_from_local_datetime(&shown).single()?;
    Some(local - i128::from(offset.fix().local_minus_utc()) * second)
}
