//! Random columns of every ordered type, kept both as Arrow arrays and as plain values.

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{OffsetBuffer, i256};
use arrow_cast::cast;
use arrow_schema::DataType::{self, *};
use arrow_schema::Field;
use arrow_schema::TimeUnit::*;
use fastrand::Rng;
use pilum::Literal;

/// A value that is not null. The derived order is the one that filters must follow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    NegativeInfinity,
    /// Hundredths of a number, nanoseconds of a time, or 0 and 1.
    Units(i128),
    Infinity,
    NaN,
    Text(String),
    List(Vec<Option<Value>>),
}

pub fn types() -> Vec<DataType> {
    let item = |data_type| Arc::new(Field::new("item", data_type, true));
    let run_ends = Arc::new(Field::new("run_ends", Int32, false));
    [Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64]
        .into_iter()
        .chain([
            Decimal32(9, 2),
            Decimal64(18, 1),
            Decimal128(38, 2),
            Decimal256(60, 2),
            Date32,
            Time64(Microsecond),
        ])
        .chain([Timestamp(Millisecond, None), Timestamp(Second, None), Duration(Nanosecond)])
        .chain([Utf8, LargeUtf8, Utf8View, Binary, Dictionary(Int32.into(), Utf8.into())])
        .chain([RunEndEncoded(run_ends, Arc::new(Field::new("values", Int64, true)))])
        .chain([List(item(Utf8)), LargeList(item(Int16)), List(item(Float64))])
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Booleans,
    Numbers,
    Moments,
    Times,
    Durations,
    Text,
    Bytes,
    Lists,
}

pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub values: Vec<Option<Value>>,
}

/// What the type holds, the units in one stored step, and the least and greatest number of steps.
fn traits(data_type: &DataType) -> (Family, i128, i128, i128) {
    let signed = |family, step, bits: u32| (family, step, -1 << (bits - 1), (1 << (bits - 1)) - 1);
    let bits = 8 * data_type.primitive_width().unwrap_or(8) as u32;
    match data_type {
        Boolean => (Family::Booleans, 1, 0, 1),
        UInt8 | UInt16 | UInt32 | UInt64 => (Family::Numbers, 100, 0, (1 << bits) - 1),
        Int8 | Int16 | Int32 | Int64 | RunEndEncoded(..) => signed(Family::Numbers, 100, bits),
        // Quarters, so that the model is exact.
        Float16 => signed(Family::Numbers, 25, 11),
        Float32 => signed(Family::Numbers, 25, 24),
        Float64 => signed(Family::Numbers, 25, 48),
        Decimal64(..) => signed(Family::Numbers, 10, 48),
        Decimal32(..) => signed(Family::Numbers, 1, 29),
        Decimal128(..) | Decimal256(..) => signed(Family::Numbers, 1, 100),
        Date32 => signed(Family::Moments, 86_400_000_000_000, 32),
        Timestamp(unit, _) => signed(Family::Moments, 1000i128.pow(3 - *unit as u32), 64),
        Time64(_) => (Family::Times, 1000, 0, 86_399_999_999),
        Duration(_) => signed(Family::Durations, 1, 64),
        List(_) | LargeList(_) => (Family::Lists, 1, 0, 0),
        Binary => (Family::Bytes, 1, 0, 1 << 40),
        _ => (Family::Text, 1, 0, 1 << 40),
    }
}

fn word(number: i128) -> String {
    const STEMS: [&str; 6] = ["", "a", "ab", "é", "a long start that many share/", "b%"];
    let digits = (number / 6).to_string();
    format!("{}{}", STEMS[(number % 6) as usize], digits.trim_start_matches('0'))
}

/// `len` values in one of several patterns, which lead to different encodings and statistics.
fn generate(data_type: &DataType, len: usize, random: &mut Rng) -> Vec<Option<Value>> {
    let null_share = [0.0, 0.0, 0.01, 0.3, 0.999][random.usize(..5)];
    if let List(item) | LargeList(item) = data_type {
        let mut items = generate(item.data_type(), 3 * len, random).into_iter();
        let mut list = |random: &mut Rng| Value::List(items.by_ref().take(random.usize(..4)).collect());
        return (0..len).map(|_| (random.f64() >= null_share).then(|| list(random))).collect();
    }
    let (family, step, least, greatest) = traits(data_type);
    let (pattern, oddities) = (random.u8(..7), [0.0, 0.002, 0.1][random.usize(..3)]);
    let few: Vec<i128> = (0..9).map(|_| random.i128(least..=greatest)).collect();
    let value = |row: i128, random: &mut Rng| {
        let is_odd = random.f64() < oddities;
        if is_odd && data_type.is_floating() {
            return [Value::NaN, Value::Infinity, Value::NegativeInfinity, Value::Units(0)]
                [random.usize(..4)]
            .clone();
        }
        let steps = match pattern {
            _ if is_odd => [least, greatest][random.usize(..2)],
            0 => random.i128(-3..12),
            1 => random.i128(-500..3000),
            2 => random.i128(least..=greatest),
            3 => row + random.i128(0..40),
            4 => row / 700 % 5,
            5 => few[random.usize(..few.len())],
            _ => 7 + 60 * random.i128(0..300),
        };
        let units = step * steps.clamp(least, greatest);
        if matches!(family, Family::Text | Family::Bytes) {
            Value::Text(word(units))
        } else {
            Value::Units(units)
        }
    };
    (0..len).map(|row| (random.f64() >= null_share).then(|| value(row as i128, random))).collect()
}

fn float(value: &Value) -> f64 {
    match value {
        Value::Units(hundredths) => *hundredths as f64 / 100.0,
        Value::NegativeInfinity => f64::NEG_INFINITY,
        Value::Infinity => f64::INFINITY,
        _ => f64::NAN,
    }
}

fn to_array(data_type: &DataType, values: &[Option<Value>]) -> ArrayRef {
    let (family, step, ..) = traits(data_type);
    let units =
        || values.iter().map(|value| if let Some(Value::Units(units)) = value { Some(*units) } else { None });
    let steps = || units().map(|units| Some(units? / step));
    let plain: ArrayRef = match (data_type, family) {
        (List(item) | LargeList(item), _) => {
            let lists = values
                .iter()
                .map(|value| if let Some(Value::List(items)) = value { &items[..] } else { &[] });
            let items = to_array(item.data_type(), &lists.clone().flatten().cloned().collect::<Vec<_>>());
            let nulls = values.iter().map(Option::is_some).collect();
            Arc::new(ListArray::new(
                item.clone(),
                OffsetBuffer::from_lengths(lists.map(<[_]>::len)),
                items,
                Some(nulls),
            ))
        }
        (Float16 | Float32 | Float64, _) => {
            // Zeros and NaNs come with either sign.
            let signed = |(row, number): (usize, f64)| {
                if row % 2 == 0 && (number == 0.0 || number.is_nan()) { -number } else { number }
            };
            let numbers =
                values.iter().enumerate().map(|(row, value)| Some(signed((row, float(value.as_ref()?)))));
            Arc::new(numbers.collect::<Float64Array>())
        }
        (Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..), _) => {
            Arc::new(units().collect::<Decimal128Array>().with_precision_and_scale(38, 2).unwrap())
        }
        (_, Family::Text | Family::Bytes) => {
            let words = values
                .iter()
                .map(|value| if let Some(Value::Text(word)) = value { Some(word) } else { None });
            Arc::new(words.collect::<StringArray>())
        }
        (UInt64, _) => Arc::new(steps().map(|steps| Some(steps? as u64)).collect::<UInt64Array>()),
        (Date32, _) => Arc::new(steps().map(|steps| Some(steps? as i32)).collect::<Int32Array>()),
        _ => Arc::new(steps().map(|steps| Some(steps? as i64)).collect::<Int64Array>()),
    };
    cast(&plain, data_type).unwrap()
}

impl Column {
    pub fn random(name: String, data_type: DataType, len: usize, random: &mut Rng) -> Self {
        Self { values: generate(&data_type, len, random), name, data_type }
    }

    pub fn family(&self) -> Family {
        traits(&self.data_type).0
    }

    pub fn array(&self) -> ArrayRef {
        to_array(&self.data_type, &self.values)
    }

    /// A value at or near one of the column's, or of its lists' items, and a way to write it.
    pub fn probe(&self, random: &mut Rng) -> (Option<Value>, Literal) {
        let data_type = if let List(item) | LargeList(item) = &self.data_type {
            item.data_type()
        } else {
            &self.data_type
        };
        let (family, step, ..) = traits(data_type);
        let mut draw = || match self.values[random.usize(..self.values.len())].clone()? {
            Value::List(items) => items.into_iter().next().flatten(),
            value => Some(value),
        };
        let Some(mut value) = draw().or_else(&mut draw) else { return (None, Literal::Null) };
        match &mut value {
            Value::Units(_) if family == Family::Booleans => {}
            // Floats must stay exact; other literals may fall between two stored steps.
            Value::Units(units) if data_type.is_floating() => *units += step * random.i128(-1..=1),
            Value::Units(units) => *units += [0, 0, step, -step, step / 2, -step / 2][random.usize(..6)],
            Value::Text(word) if random.u8(..4) == 0 => drop(word.pop()),
            _ => {}
        }
        let literal = match (family, &value) {
            (_, Value::Text(word)) => word.into(),
            (Family::Booleans, value) => (*value == Value::Units(1)).into(),
            (Family::Moments, &Value::Units(nanos)) => Literal::Timestamp(nanos),
            (Family::Times, &Value::Units(nanos)) => Literal::Time(nanos),
            (Family::Durations, &Value::Units(nanos)) => Literal::Duration(nanos),
            (_, &Value::Units(units)) if units % 100 == 0 && random.bool() => (units / 100).into(),
            (_, &Value::Units(units)) if units.abs() > 1 << 48 || random.bool() => {
                Literal::Decimal { digits: i256::from_i128(units), scale: 2 }
            }
            _ => float(&value).into(),
        };
        (Some(value), literal)
    }
}
