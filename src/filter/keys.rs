//! Reads the comparison keys out of an Arrow array of any ordered type.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal256Type;
use arrow_array::{Array, ArrayRef, BinaryViewArray};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, ScalarBuffer, i256};
use arrow_schema::DataType;

use super::order::{Lane, Order, value_type};
use crate::base::Result;
use crate::kernel::vectorized;

/// The keys of one array, sharing its memory. Null rows have arbitrary keys.
pub(crate) struct Keys {
    values: KeyValues,
    nulls: Option<NullBuffer>,
    len: usize,
}

enum KeyValues {
    Numbers(Lane, Buffer),
    Short(ScalarBuffer<i32>, Buffer),
    Long(ScalarBuffer<i64>, Buffer),
    Views(BinaryViewArray),
    Fixed(usize, Buffer),
}

/// `array` with dictionaries and runs spelled out.
pub(crate) fn plain(array: &dyn Array) -> Result<ArrayRef> {
    match value_type(array.data_type()) {
        same if same == array.data_type() => Ok(array.slice(0, array.len())),
        values => Ok(arrow_cast::cast(array, values)?),
    }
}

/// `a == b`, settled in line where it can be. The C library is also slow on an empty slice, whose
/// dangling address it probes.
#[inline(always)]
pub(crate) fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && if a.len() <= 8 { a.iter().zip(b).fold(true, |same, (a, b)| same & (a == b)) } else { a == b }
}

/// The key of a 256-bit decimal: bytes that sort as the numbers do.
pub(super) fn wide_decimal_key(digits: i256) -> [u8; 32] {
    (digits ^ i256::MIN).to_be_bytes()
}

impl Keys {
    /// Fails for a type that has no order.
    pub(crate) fn of(array: &dyn Array) -> Result<Self> {
        let lane = Order::of(array.data_type())?.lane;
        let array = plain(array)?;
        let data = array.to_data();
        let len = array.len();
        let fixed = |width: usize| data.buffers()[0].slice_with_length(data.offset() * width, len * width);
        let offsets = || data.buffers()[0].clone();
        let values = match (data.data_type(), lane) {
            (DataType::Null, Some(lane)) => KeyValues::Numbers(lane, vec![0u8; len].into()),
            (DataType::Boolean, Some(lane)) => {
                let bytes: Vec<u8> = array.as_boolean().values().iter().map(u8::from).collect();
                KeyValues::Numbers(lane, bytes.into())
            }
            (_, Some(lane)) => KeyValues::Numbers(lane, fixed(lane.width())),
            (DataType::Utf8 | DataType::Binary, _) => KeyValues::Short(
                ScalarBuffer::new(offsets(), data.offset(), len + 1),
                data.buffers()[1].clone(),
            ),
            (DataType::LargeUtf8 | DataType::LargeBinary, _) => KeyValues::Long(
                ScalarBuffer::new(offsets(), data.offset(), len + 1),
                data.buffers()[1].clone(),
            ),
            (DataType::Utf8View, _) => KeyValues::Views(array.as_string_view().clone().to_binary_view()),
            (DataType::BinaryView, _) => KeyValues::Views(array.as_binary_view().clone()),
            (&DataType::FixedSizeBinary(width), _) => KeyValues::Fixed(width as usize, fixed(width as usize)),
            _ => {
                let digits = array.as_primitive::<Decimal256Type>().values();
                let keys: Vec<u8> = digits.iter().flat_map(|&digits| wide_decimal_key(digits)).collect();
                KeyValues::Fixed(32, keys.into())
            }
        };
        Ok(Self { values, nulls: array.logical_nulls(), len })
    }

    /// Values of `width` bytes with no nulls, which are numbers if there is a `lane`.
    pub(crate) fn of_fixed(lane: Option<Lane>, width: usize, data: Buffer) -> Self {
        let len = data.len() / width;
        let values = match lane {
            Some(lane) => KeyValues::Numbers(lane, data),
            None => KeyValues::Fixed(width, data),
        };
        Self { values, nulls: None, len }
    }

    /// The strings between `bounds`, with no nulls.
    pub(crate) fn of_strings(bounds: ScalarBuffer<i64>, data: Buffer) -> Self {
        Self { len: bounds.len() - 1, values: KeyValues::Long(bounds, data), nulls: None }
    }

    /// Keys that were made from stored values of `data_type`, as an array. `None` if they are no such values.
    pub(super) fn to_array(&self, data_type: &DataType) -> Option<ArrayRef> {
        let (stored, buffers) = match &self.values {
            KeyValues::Numbers(_, data) | KeyValues::Fixed(_, data) => {
                (data_type.clone(), vec![data.clone()])
            }
            KeyValues::Long(bounds, data) => {
                let long = if data_type.is_string() { DataType::LargeUtf8 } else { DataType::LargeBinary };
                (long, vec![bounds.inner().clone(), data.clone()])
            }
            KeyValues::Short(..) | KeyValues::Views(_) => return None,
        };
        let parts = arrow_data::ArrayData::builder(stored).len(self.len).buffers(buffers);
        arrow_cast::cast(&arrow_array::make_array(parts.align_buffers(true).build().ok()?), data_type).ok()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The offsets of the rows and all their bytes, if they are text or bytes that lie side by side.
    pub(super) fn joined(&self) -> Option<(&[i32], &[u8])> {
        let KeyValues::Short(offsets, data) = &self.values else { return None };
        Some((offsets, &data[offsets[0] as usize..offsets[self.len] as usize]))
    }

    pub(crate) fn nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref()
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The values as stored, where keys are numbers.
    pub(crate) fn numbers(&self) -> Option<(Lane, &Buffer)> {
        match &self.values {
            KeyValues::Numbers(lane, raw) => Some((*lane, raw)),
            _ => None,
        }
    }

    /// The key of a row whose key is bytes; the stored bytes of one whose key is a number.
    #[inline(always)]
    pub(crate) fn bytes(&self, row: usize) -> &[u8] {
        match &self.values {
            KeyValues::Short(offsets, data) => &data[offsets[row] as usize..offsets[row + 1] as usize],
            KeyValues::Long(offsets, data) => &data[offsets[row] as usize..offsets[row + 1] as usize],
            KeyValues::Views(views) => views.value(row),
            KeyValues::Fixed(width, data) => &data[row * width..][..*width],
            KeyValues::Numbers(lane, raw) => &raw[row * lane.width()..][..lane.width()],
        }
    }

    /// The key of a row whose key is a number; 0 where keys are bytes.
    #[inline(always)]
    pub(crate) fn number(&self, row: usize) -> i128 {
        let KeyValues::Numbers(lane, raw) = &self.values else { return 0 };
        match lane.width() {
            1 => lane.key(raw[row].into()),
            2 => lane.key(raw.typed_data::<u16>()[row].into()),
            4 => lane.key(raw.typed_data::<u32>()[row].into()),
            8 => lane.key(raw.typed_data::<u64>()[row]),
            _ => raw.typed_data::<i128>()[row],
        }
    }

    /// Each row's key less the least that there can be, if keys are numbers of at most 8 bytes.
    pub(crate) fn words(&self) -> Option<Vec<u64>> {
        #[inline(always)]
        fn convert<T: ArrowNativeType + Into<u64>>(lane: fn(usize) -> Lane, raw: &Buffer) -> Vec<u64> {
            let lane = lane(size_of::<T>());
            let values = raw.typed_data::<T>();
            let mut words = vec![0; values.len()];
            for (word, &value) in words.iter_mut().zip(values) {
                *word = (lane.key(value.into()) as u64).wrapping_sub(lane.limits().0 as u64);
            }
            words
        }
        #[inline(always)]
        fn by_width(lane: fn(usize) -> Lane, width: usize, raw: &Buffer) -> Vec<u64> {
            match width {
                1 => convert::<u8>(lane, raw),
                2 => convert::<u16>(lane, raw),
                4 => convert::<u32>(lane, raw),
                _ => convert::<u64>(lane, raw),
            }
        }
        let (lane, raw) = self.numbers().filter(|(lane, _)| lane.width() <= 8)?;
        Some(vectorized(
            #[inline(always)]
            || match lane {
                Lane::Unsigned(width) => by_width(Lane::Unsigned, width, raw),
                Lane::Signed(width) => by_width(Lane::Signed, width, raw),
                Lane::Float(width) => by_width(Lane::Float, width, raw),
            },
        ))
    }

    /// How the key of `row` compares with that of `other_row` in `other`, whose order is the same.
    #[inline]
    pub(crate) fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        match self.values {
            KeyValues::Numbers(..) => self.number(row).cmp(&other.number(other_row)),
            _ => self.bytes(row).cmp(other.bytes(other_row)),
        }
    }

    /// The value of a row of floats.
    pub(super) fn float(&self, row: usize) -> f64 {
        let bytes = self.bytes(row);
        match bytes.len() {
            2 => bytemuck::pod_read_unaligned::<half::f16>(bytes).into(),
            4 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            _ => bytemuck::pod_read_unaligned(bytes),
        }
    }

    /// The digits of a row of decimals.
    pub(super) fn digits(&self, row: usize) -> i256 {
        match self.bytes(row).try_into() {
            Ok(key) => i256::from_be_bytes(key) ^ i256::MIN,
            Err(_) => i256::from_i128(self.number(row)),
        }
    }
}
