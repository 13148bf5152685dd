//! Generates Arrow types and arrays, with all the oddities that Arrow allows: slices, values hidden
//! under nulls, overlapping views and stray dictionary keys. The fuzz targets use it too.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, LargeBinaryArray, LargeListArray, LargeListViewArray,
    ListArray, ListViewArray, MapArray, NullArray, RecordBatch, StructArray, UnionArray, cast::AsArray,
    make_array,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{
    DataType, Field, FieldRef, IntervalUnit, Schema, SchemaRef, TimeUnit, UnionFields, UnionMode,
};

/// Makes its choices from a script while that lasts, and then from a seed.
pub struct Generator<'a> {
    script: &'a [u8],
    random: fastrand::Rng,
}

impl<'a> Generator<'a> {
    pub fn new(seed: u64, script: &'a [u8]) -> Self {
        Self { script, random: fastrand::Rng::with_seed(seed) }
    }

    /// A choice that shapes the data, below `limit`.
    pub fn choose(&mut self, limit: usize) -> usize {
        self.script
            .split_off_first()
            .map_or_else(|| self.random.usize(..limit), |&byte| usize::from(byte) % limit)
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.choose(options.len())].clone()
    }

    pub fn positions(&mut self, count: usize, rows: usize) -> Vec<u64> {
        (0..count.min(rows * count)).map(|_| self.random.u64(..rows as u64)).collect()
    }

    pub fn schema(&mut self) -> SchemaRef {
        let fields: Vec<_> =
            (0..=self.choose(3)).map(|column| self.field(&format!("c{column}"), 3)).collect();
        Arc::new(Schema::new(fields).with_metadata([("made by", "a generator")]))
    }

    pub fn batch(&mut self, schema: &SchemaRef, rows: usize) -> RecordBatch {
        let columns = schema.fields().iter().map(|field| self.array(field, rows)).collect();
        RecordBatch::try_new(schema.clone(), columns).unwrap()
    }

    fn field(&mut self, name: &str, depth: usize) -> FieldRef {
        let data_type =
            if depth > 0 && self.choose(2) == 0 { self.nested_type(depth - 1) } else { self.flat_type() };
        let nullable = self.choose(4) > 0 || has_hidden_nulls(&data_type);
        let field = Field::new(name, data_type, nullable).with_dict_is_ordered(self.choose(2) == 0);
        Arc::new(match self.choose(16) {
            0 => field.with_metadata([("ARROW:extension:name", "example.unit")]),
            1 => field.with_metadata([(pilum::COMPRESSION_KEY, self.pick(&["zstd", "lz4"]))]),
            2..8 if depth == 3
                && matches!(
                    field.data_type(),
                    DataType::Binary | DataType::LargeBinary | DataType::BinaryView
                ) =>
            {
                field.with_metadata([(pilum::BLOB_KEY, "true")])
            }
            _ => field,
        })
    }

    fn flat_type(&mut self) -> DataType {
        use DataType::*;
        let width = self.pick(&[0, 1, 3, 16, 300]);
        let types: [&[DataType]; 6] = [
            &[Null, Boolean, Boolean, FixedSizeBinary(width), FixedSizeBinary(width)],
            &[Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64],
            &[
                Float16,
                Float32,
                Float64,
                Decimal32(9, 2),
                Decimal64(18, 0),
                Decimal128(38, -3),
                Decimal256(76, 9),
            ],
            &[Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView],
            &[
                Date32,
                Date64,
                Time32(TimeUnit::Second),
                Time64(TimeUnit::Nanosecond),
                Duration(TimeUnit::Millisecond),
            ],
            &[
                Timestamp(TimeUnit::Microsecond, Some("+01:00".into())),
                Interval(IntervalUnit::YearMonth),
                Interval(IntervalUnit::DayTime),
                Interval(IntervalUnit::MonthDayNano),
            ],
        ];
        let family = self.pick(&types);
        self.pick(family)
    }

    fn nested_type(&mut self, depth: usize) -> DataType {
        use DataType::*;
        let item = self.field("item", depth);
        let mut children =
            |most| (0..self.choose(most)).map(|at| self.field(&format!("f{at}"), depth)).collect::<Vec<_>>();
        let others = children(3);
        match self.choose(12) {
            0 => List(item),
            1 => LargeList(item),
            2 => ListView(item),
            3 => LargeListView(item),
            4 => FixedSizeList(item, self.pick(&[0, 1, 3])),
            5 if depth == 0 => FixedSizeList(item, 40),
            5 | 6 => Struct(others.into()),
            7 => {
                let pair = vec![Arc::new(Field::new("k", self.pick(&[Utf8, Int32]), false)), item];
                Map(Arc::new(Field::new_struct("pairs", pair, false)), false)
            }
            8 => {
                let fields: UnionFields =
                    [5, 0, 127].into_iter().zip([item].into_iter().chain(others)).collect();
                Union(fields, self.pick(&[UnionMode::Dense, UnionMode::Sparse]))
            }
            9 => RunEndEncoded(Arc::new(Field::new("ends", self.pick(&[Int32, Int64]), false)), item),
            _ if matches!(item.data_type(), Dictionary(..)) => item.data_type().clone(),
            _ => Dictionary(
                self.pick(&[Int8, UInt8, Int16, UInt32, Int64]).into(),
                item.data_type().clone().into(),
            ),
        }
    }

    /// A slice of a longer array.
    fn array(&mut self, field: &Field, len: usize) -> ArrayRef {
        let (before, after) = self.pick(&[(0, 0), (0, 0), (3, 1), (9, 0)]);
        self.whole_array(field, before + len + after).slice(before, len)
    }

    fn nulls(&mut self, field: &Field, len: usize) -> Option<NullBuffer> {
        let share = self.pick(&[0, 0, 2, 30, 99, 100]);
        (field.is_nullable() && share > 0).then(|| (0..len).map(|_| self.random.u8(..100) >= share).collect())
    }

    fn lengths(&mut self, len: usize) -> Vec<usize> {
        let most = self.pick(&[0, 1, 3, if len < 100 { 30 } else { 4 }]);
        (0..len).map(|_| self.random.usize(..=most)).collect()
    }

    fn whole_array(&mut self, field: &Field, len: usize) -> ArrayRef {
        use DataType::*;
        let (data_type, nulls) = (field.data_type(), self.nulls(field, len));
        let parts = ArrayData::builder(data_type.clone()).len(len);
        match data_type {
            Null => Arc::new(NullArray::new(len)),
            Boolean => {
                Arc::new(BooleanArray::new(self.numbers(len).iter().map(|n| n & 1 == 1).collect(), nulls))
            }
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
                self.strings(data_type, len, nulls)
            }
            Struct(fields) => {
                let columns = fields.iter().map(|field| self.array(field, len)).collect();
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, len).unwrap())
            }
            FixedSizeList(item, size) => {
                let values = self.array(item, len * *size as usize);
                Arc::new(
                    FixedSizeListArray::try_new_with_length(item.clone(), *size, values, nulls, len).unwrap(),
                )
            }
            List(item) | LargeList(item) | Map(item, _) => {
                let lengths = self.lengths(len);
                let (item, values) = (item.clone(), self.array(item, lengths.iter().sum()));
                let narrow = OffsetBuffer::from_lengths(lengths.iter().copied());
                match data_type {
                    List(_) => Arc::new(ListArray::new(item, narrow, values, nulls)),
                    Map(..) => {
                        Arc::new(MapArray::new(item, narrow, values.as_struct().clone(), nulls, false))
                    }
                    _ => Arc::new(LargeListArray::new(
                        item,
                        OffsetBuffer::from_lengths(lengths),
                        values,
                        nulls,
                    )),
                }
            }
            ListView(item) | LargeListView(item) => {
                let (sizes, values) = (self.lengths(len), self.array(item, len + 30));
                let starts: Vec<_> =
                    sizes.iter().map(|size| self.random.usize(..=values.len() - size)).collect();
                if let ListView(_) = data_type {
                    let [starts, sizes] = [starts, sizes].map(|all| all.iter().map(|&n| n as i32).collect());
                    return Arc::new(ListViewArray::new(item.clone(), starts, sizes, values, nulls));
                }
                let [starts, sizes] = [starts, sizes].map(|all| all.iter().map(|&n| n as i64).collect());
                Arc::new(LargeListViewArray::new(item.clone(), starts, sizes, values, nulls))
            }
            Union(fields, mode) => {
                let ids = (0..len).map(|_| fields[self.random.usize(..fields.len())].0).collect();
                let offsets =
                    (*mode == UnionMode::Dense).then(|| (0..len as i32).map(|row| row / 2).collect());
                let children = fields.iter().map(|(_, field)| self.array(field, len)).collect();
                Arc::new(UnionArray::try_new(fields.clone(), ids, offsets, children).unwrap())
            }
            RunEndEncoded(ends, values) => {
                let bounds: Vec<_> = (1..=len)
                    .filter(|&end| end == len || self.random.u8(..4) == 0)
                    .map(|end| end as i128)
                    .collect();
                let values = self.array(values, bounds.len());
                let ends = ArrayData::builder(ends.data_type().clone())
                    .len(bounds.len())
                    .add_buffer(fixed(&bounds, ends.data_type()));
                built(parts.child_data(vec![ends.build().unwrap(), values.to_data()]))
            }
            Dictionary(keys, values) => {
                let count = self.pick(&[1, 5, 30]);
                let values = self.array(&Field::new("", (**values).clone(), field.is_nullable()), count);
                let stray = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                let numbers: Vec<_> = (0..len)
                    .map(|row| if stray(row) { -3 } else { self.random.i128(0..count as i128) })
                    .collect();
                built(parts.add_buffer(fixed(&numbers, keys)).nulls(nulls).child_data(vec![values.to_data()]))
            }
            Float32 | Float64 if self.choose(3) > 0 => {
                let scale = self.pick(&[1.0, 100.0, 7.0]);
                let odd = [f64::NAN, -0.0, f64::INFINITY, f64::MIN_POSITIVE];
                let floats = self
                    .numbers(len)
                    .into_iter()
                    .map(|n| *odd.get(self.random.usize(..200)).unwrap_or(&(n as f64 / scale)));
                let data: Buffer =
                    if *data_type == Float64 { floats.collect() } else { floats.map(|n| n as f32).collect() };
                built(parts.add_buffer(data).nulls(nulls))
            }
            _ => built(parts.add_buffer(fixed(&self.numbers(len), data_type)).nulls(nulls)),
        }
    }

    /// Numbers in one of the patterns that the codecs look for.
    fn numbers(&mut self, len: usize) -> Vec<i128> {
        let base = self.pick(&[0, -50, 1_700_000_000, i64::MAX.into(), i64::MIN.into(), i128::MAX - 9]);
        let (pattern, random, mut last) = (self.choose(8), &mut self.random, 0);
        let step = |row: i128| {
            last = match pattern {
                0 => 0,
                1 => row * 3,
                2 => random.i128(0..100),
                3 => last + random.i128(0..9),
                4 if random.u8(..30) > 0 => last,
                5 if random.u8(..50) > 0 => random.i128(0..8),
                6 => random.i128(0..6) * 1_000_003_000_007,
                _ => random.i128(..) >> random.choice([0, 64, 100]).unwrap(),
            };
            last.wrapping_add(base)
        };
        (0..len as i128).map(step).collect()
    }

    fn strings(&mut self, data_type: &DataType, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        const WORDS: [&str; 8] =
            ["", "a", "the ", "café ", "\0", "s3://bucket/folder/", "日本語", "quick brown fox "];
        let words = self.pick(&[0, 1, 6, if len < 500 { 200 } else { 12 }]);
        let (numbered, noisy) = (self.choose(2) == 0, !data_type.is_string() && self.choose(2) == 0);
        let (mut data, mut lengths) = (Vec::new(), Vec::new());
        for _ in 0..len {
            let start = data.len();
            (0..self.random.usize(..=words))
                .for_each(|_| data.extend(self.random.choice(WORDS).unwrap().bytes()));
            data.extend(
                numbered.then(|| self.random.u16(..).to_string()).iter().flat_map(|number| number.bytes()),
            );
            if noisy {
                self.random.fill(&mut data[start..]);
            }
            lengths.push(data.len() - start);
        }
        let bytes = LargeBinaryArray::new(OffsetBuffer::from_lengths(lengths), data.into(), nulls);
        let via = if data_type.is_string() { DataType::LargeUtf8 } else { DataType::LargeBinary };
        arrow_cast::cast(&arrow_cast::cast(&bytes, &via).unwrap(), data_type).unwrap()
    }
}

/// Whether arrays of this type can hold nulls that have no validity bit of their own.
fn has_hidden_nulls(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => has_hidden_nulls(values),
        other => matches!(other, DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..)),
    }
}

/// Each number cut or sign-extended to the width of `data_type`.
fn fixed(numbers: &[i128], data_type: &DataType) -> Buffer {
    let width = match data_type {
        DataType::FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap(),
    };
    let bytes = |&number: &i128| (0..width).map(move |byte| (number >> (8 * byte).min(127)) as u8);
    Buffer::from_slice_ref(numbers.iter().flat_map(bytes).collect::<Vec<_>>())
}

fn built(parts: ArrayDataBuilder) -> ArrayRef {
    make_array(parts.build().unwrap())
}
