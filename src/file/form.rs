//! Returns strings as views or as a dictionary, and decimals as narrow ones, straight from what a page holds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Decimal128Type};
use arrow_array::{Array, ArrayRef, Int32Array};
use arrow_buffer::ScalarBuffer;
use arrow_schema::{DataType, Field};

use crate::base::{Error, Result};
use crate::encoding::cursor::malformed;
use crate::encoding::dictionary::Dictionary;
use crate::kernel::arrays::dictionary_array;
use crate::layout::nesting::{Fanout, Layer, Leaf, Values, assemble, overflow};

/// A way to return a column that spares expanding each row's value.
/// See [`Scan::read_as`](crate::Scan::read_as).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueForm {
    /// `Utf8View` or `BinaryView`. Rows that are stored as one entry of a dictionary share its bytes.
    Views,
    /// A dictionary with `Int32` keys. Nothing is hashed to make it, so entries may repeat or go unused: where the
    /// values are not stored as a dictionary, each row has an entry of its own.
    Dictionary,
    /// For a `Decimal128` of up to 18 digits.
    Decimal64,
}

impl ValueForm {
    /// Whether a column can be read in this form. Views and dictionaries are for text and bytes that are not blobs.
    pub fn suits(self, field: &Field) -> bool {
        use DataType::*;
        match field.data_type() {
            Decimal128(..=18, _) => self == Self::Decimal64,
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
                self != Self::Decimal64 && !crate::layout::blob::is_blob(field)
            }
            _ => false,
        }
    }

    /// The type that a column of type `stored` has in this form.
    pub fn data_type(self, stored: &DataType) -> DataType {
        match self {
            Self::Views if stored.is_string() => DataType::Utf8View,
            Self::Views => DataType::BinaryView,
            Self::Dictionary => DataType::Dictionary(Box::new(DataType::Int32), Box::new(stored.clone())),
            Self::Decimal64 => match *stored {
                DataType::Decimal128(precision, scale) => DataType::Decimal64(precision, scale),
                _ => stored.clone(),
            },
        }
    }

    /// The rows whose `codes` number the entries of `dictionaries`, one after another. `entry` is the entries' field.
    pub(super) fn of_codes(
        self,
        entry: &Field,
        dictionaries: &[&Dictionary],
        codes: Leaf,
    ) -> Result<ArrayRef> {
        let entries_of = |dictionary: &&Dictionary| {
            let layer = Layer { len: dictionary.len(), validity: None, fanout: Fanout::Single };
            assemble(entry, vec![Leaf { layers: vec![layer], values: dictionary.values() }])
        };
        let entries = dictionaries.iter().map(entries_of).collect::<Result<Vec<_>>>()?;
        let entries: Vec<_> = entries.iter().map(AsRef::as_ref).collect();
        let entries = arrow_select::concat::concat(&entries).map_err(overflow)?;
        let Values::Fixed { data, .. } = codes.values else { unreachable!("codes have one width") };
        let keys = Int32Array::try_new(ScalarBuffer::from(data), codes.layers[0].validity.clone())?;
        if self == Self::Views {
            Ok(arrow_select::take::take(&entries, &keys, None)?)
        } else {
            dictionary(keys, entries)
        }
    }

    /// Rows that were decoded one by one, in the type of the entries.
    pub(super) fn of_values(self, values: ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Views => Ok(values),
            Self::Dictionary => dictionary(
                Int32Array::new((0..values.len() as i32).collect(), values.nulls().cloned()),
                values,
            ),
            Self::Decimal64 => {
                let too_long = |_| Error::invalid("a decimal has more digits than its column's precision");
                let narrow =
                    values.as_primitive::<Decimal128Type>().try_unary::<_, Decimal64Type, _>(i64::try_from);
                Ok(Arc::new(narrow.map_err(too_long)?.with_data_type(self.data_type(values.data_type()))))
            }
        }
    }
}

fn dictionary(keys: Int32Array, entries: ArrayRef) -> Result<ArrayRef> {
    Ok(Arc::new(dictionary_array(keys, entries).ok_or_else(|| malformed("dictionary"))?))
}
