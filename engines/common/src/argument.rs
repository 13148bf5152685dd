//! The constants that SQL gives a table function, and reading them as what each parameter takes.

use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use pilum::arrow_array::Array;
use pilum::arrow_array::cast::AsArray;
use pilum::arrow_schema::DataType;
use pilum::{Error, Literal, Queries, Result, VersionRef};

/// A constant in a call of a [`Function`](crate::Function).
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// A null leaves its parameter at the default.
    Value(Literal),
    /// A list of either kind.
    List(Vec<Argument>),
}

impl Argument {
    /// One for each value of `array`.
    pub fn from_array(array: &dyn Array) -> Result<Vec<Self>> {
        let lists: Vec<_> = match array.data_type() {
            DataType::List(_) => array.as_list::<i32>().iter().collect(),
            DataType::LargeList(_) => array.as_list::<i64>().iter().collect(),
            DataType::FixedSizeList(..) => array.as_fixed_size_list().iter().collect(),
            _ => return Ok(Literal::from_array(array)?.into_iter().map(Self::Value).collect()),
        };
        let argument = |list: Option<_>| match list {
            Some(items) => Self::from_array(&items).map(Self::List),
            None => Ok(Self::Value(Literal::Null)),
        };
        lists.into_iter().map(argument).collect()
    }
}

/// What a parameter can take.
pub(crate) trait FromArgument: Sized {
    const EXPECTED: &str;

    fn read(argument: &Argument) -> Option<Self>;
}

macro_rules! from_literal {
    ($($kind:ty, $expected:literal, { $($pattern:pat => $value:expr),* $(,)? })*) => {$(
        impl FromArgument for $kind {
            const EXPECTED: &str = $expected;

            fn read(argument: &Argument) -> Option<Self> {
                match argument {
                    $(Argument::Value($pattern) => $value,)*
                    _ => None,
                }
            }
        }
    )*};
}

from_literal! {
    String, "text", { Literal::Text(text) => Some(text.clone()) }
    bool, "true or false", { Literal::Boolean(flag) => Some(*flag) }
    usize, "a whole number that is not negative", { Literal::Integer(number) => (*number).try_into().ok() }
    f32, "a number", {
        Literal::Integer(number) => Some(*number as f32),
        Literal::Float(number) => Some(*number as f32),
        Literal::Decimal { digits, scale } => format!("{digits}e{}", -scale).parse().ok(),
    }
    VersionRef, "a version number, a tag or a timestamp", {
        Literal::Integer(number) => u64::try_from(*number).ok().map(Self::Number),
        Literal::Text(tag) => Some(tag.as_str().into()),
        Literal::Instant(nanos) => Some(at_time(*nanos)),
        Literal::Timestamp(nanos) => local_time(*nanos),
    }
}

fn at_time(nanos: i128) -> VersionRef {
    VersionRef::Time(UNIX_EPOCH + Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64))
}

/// A timestamp with no zone is the machine's local time, as it is in Python.
fn local_time(nanos: i128) -> Option<VersionRef> {
    let naive = chrono::DateTime::from_timestamp_nanos(nanos.try_into().ok()?).naive_utc();
    let moment = naive.and_local_timezone(chrono::Local).earliest()?;
    Some(at_time(moment.timestamp_nanos_opt()?.into()))
}

impl FromArgument for Vec<f32> {
    const EXPECTED: &str = "a list of numbers";

    fn read(argument: &Argument) -> Option<Self> {
        let Argument::List(items) = argument else { return None };
        items.iter().map(f32::read).collect()
    }
}

impl FromArgument for Queries {
    const EXPECTED: &str = "a list of numbers, a list of such lists of one length, or bytes";

    fn read(argument: &Argument) -> Option<Self> {
        match argument {
            Argument::Value(Literal::Binary(bytes)) => Some(Self::bytes(bytes)),
            Argument::List(rows) if matches!(rows.first(), Some(Argument::List(_))) => {
                let rows = rows.iter().map(Vec::read).collect::<Option<Vec<_>>>()?;
                rows.iter()
                    .all(|row| row.len() == rows[0].len())
                    .then(|| Self::matrix(rows.concat(), rows[0].len()))
            }
            vector => Vec::read(vector).map(Self::from),
        }
    }
}

/// The arguments of one call, in the order of the function's parameters.
pub(crate) struct Arguments<'a> {
    pub function: crate::Function,
    pub values: &'a [Argument],
}

impl Arguments<'_> {
    pub fn optional<T: FromArgument>(&self, name: &str) -> Result<Option<T>> {
        let place = self.function.parameters().iter().position(|parameter| *parameter == name);
        match place.and_then(|place| self.values.get(place)) {
            None | Some(Argument::Value(Literal::Null)) => Ok(None),
            Some(argument) => T::read(argument)
                .map(Some)
                .ok_or_else(|| self.misuse(&format!("{name} must be {}", T::EXPECTED))),
        }
    }

    pub fn required<T: FromArgument>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| self.misuse(&format!("{name} is missing")))
    }

    /// An optional argument that is text, as what it names.
    pub fn named<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Option<T>> {
        self.optional::<String>(name)?.map(|text| text.parse()).transpose()
    }

    pub fn misuse(&self, cause: &str) -> Error {
        Error::InvalidInput(format!("{}: {cause}", self.function).into())
    }
}
