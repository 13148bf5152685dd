//! Moves one column of Arrow batches into DuckDB's vectors.

use std::sync::Arc;

use pilum::arrow_array::cast::AsArray;
use pilum::arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use pilum::arrow_array::types::Int32Type;
use pilum::arrow_array::{Array, ArrayRef, BinaryArray, StructArray};
use pilum::arrow_buffer::{Buffer, NullBuffer};
use pilum::arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use pilum::{ValueForm, convert_array};

use crate::api::{Context, LogicalType, Owned, Result, call, get, own, sys};

/// The most rows in one of DuckDB's vectors.
pub(crate) const VECTOR_ROWS: usize = 2048;
/// DuckDB converts a dictionary anew for each vector, which pays only for a small one.
const MOST_ENTRIES: usize = 256;

type Vector = sys::duckdb_v2_vector_handle;

/// DuckDB's own conversion from Arrow, for one column.
pub(crate) struct Importer {
    importer: Owned<sys::_duckdb_v2_arrow_importer>,
    given: FieldRef,
    /// The same, in the types that DuckDB has.
    widened: FieldRef,
}

/// `field` with single floats for half floats, which DuckDB lacks.
fn widened(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        Float16 => Float32,
        List(item) => List(widened(item)),
        LargeList(item) => LargeList(widened(item)),
        FixedSizeList(item, size) => FixedSizeList(widened(item), *size),
        Struct(children) => Struct(children.iter().map(widened).collect()),
        _ => return field.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

impl Importer {
    /// It must not outlive the connection of `context`.
    pub unsafe fn new(context: Context, field: &FieldRef) -> Result<Self> {
        let widened = widened(field);
        let mut schema = FFI_ArrowSchema::try_from(Schema::new(vec![widened.clone()]))?;
        // SAFETY: both types are the C data interface's `ArrowSchema`, which DuckDB only reads.
        let importer = unsafe {
            own!(
                duckdb_v2_arrow_importer_create(context, (&raw mut schema).cast(), VECTOR_ROWS as u64),
                duckdb_v2_arrow_importer_destroy
            )
        }?;
        Ok(Self { importer, given: field.clone(), widened })
    }

    /// The type that DuckDB gives the column.
    pub fn logical_type(&self) -> Result<LogicalType> {
        // SAFETY: the field's type is copied while its schema is owned.
        unsafe {
            let schema =
                own!(duckdb_v2_arrow_importer_get_schema(self.importer.handle), duckdb_v2_schema_destroy)?;
            let mut name = sys::duckdb_v2_str::default();
            let kind = get!(duckdb_v2_schema_get_field(schema.handle, 0, &raw mut name))?;
            own!(duckdb_v2_logical_type_copy(kind), duckdb_v2_logical_type_destroy)
        }
    }

    fn load(&mut self, mut array: ArrayRef) -> Result<()> {
        if self.given != self.widened {
            array = convert_array(&array, &self.given, &self.widened, false)?;
        }
        let field = Field::new("", array.data_type().clone(), true);
        let mut exported =
            FFI_ArrowArray::new(&StructArray::from(vec![(Arc::new(field), array)]).into_data());
        // SAFETY: the array has the importer's type. DuckDB takes it over, and marks ours as released.
        unsafe {
            call!(duckdb_v2_arrow_importer_append(
                self.importer.handle,
                (&raw mut exported).cast(),
                true,
                true
            ))
        }
    }

    unsafe fn write_next(&mut self, vector: Vector) -> Result<()> {
        // SAFETY: a vector that refers to another shares the ownership of its buffers.
        unsafe {
            let chunk = own!(
                duckdb_v2_arrow_importer_next_chunk(self.importer.handle),
                duckdb_v2_data_chunk_destroy
            )?;
            call!(duckdb_v2_vector_reference(vector, get!(duckdb_v2_data_chunk_get_vector(chunk.handle, 0))?))
        }
    }
}

/// Takes the arrays of one column, and gives each out a vector at a time.
pub(crate) enum ColumnWriter {
    /// Values that DuckDB stores as Arrow does, or as the `kept` low bytes of each. Copying beats importing.
    Fixed {
        width: usize,
        kept: usize,
        values: Buffer,
        nulls: Option<NullBuffer>,
    },
    /// Read in [`ValueForm::Dictionary`]. Where that has few entries, DuckDB gets dictionary vectors.
    Strings {
        coded: Importer,
        /// The values, unless `coded` has them.
        plain: Option<BinaryArray>,
    },
    Imported(Importer),
}

impl ColumnWriter {
    /// The form to read a column in.
    pub fn form(field: &Field) -> Option<ValueForm> {
        match field.data_type() {
            _ if field.extension_type_name().is_some() => None,
            DataType::Utf8 | DataType::Binary => Some(ValueForm::Dictionary),
            DataType::Decimal128(10..=18, _) => Some(ValueForm::Decimal64),
            _ => None,
        }
    }

    /// For a column that the table has as `stored`, and that is read as `field`.
    pub unsafe fn new(context: Context, stored: &FieldRef, field: &FieldRef) -> Result<Self> {
        use DataType::*;
        let width = field.data_type().primitive_width();
        let kept = match field.data_type() {
            _ if field.extension_type_name().is_some() => None,
            Decimal128(..=4, _) => Some(2),
            Decimal128(..=9, _) => Some(4),
            Decimal128(..=18, _) | Decimal64(10..=18, _)
                if stored.data_type().primitive_width() == Some(16) =>
            {
                Some(8)
            }
            Decimal128(..)
            | Float32
            | Float64
            | Date32
            | Timestamp(_, None)
            | Timestamp(TimeUnit::Microsecond, _) => width,
            other => width.filter(|_| other.is_integer()),
        };
        // SAFETY: passed on from the caller.
        let importer = |field| unsafe { Importer::new(context, field) };
        Ok(match width.zip(kept) {
            Some((width, kept)) => Self::Fixed { width, kept, values: Buffer::default(), nulls: None },
            None if stored.data_type() != field.data_type() => {
                Self::Strings { coded: importer(field)?, plain: None }
            }
            None => Self::Imported(importer(field)?),
        })
    }

    /// Every row of the last array must have been written.
    pub fn load(&mut self, array: &ArrayRef) -> Result<()> {
        match self {
            Self::Fixed { width, values, nulls, .. } => {
                let data = array.to_data();
                *values = data.buffers()[0].slice(data.offset() * *width);
                *nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
                Ok(())
            }
            Self::Strings { coded, plain } => {
                let dictionary = array.as_dictionary::<Int32Type>();
                let (keys, entries) = (dictionary.keys(), dictionary.values());
                let is_identity = entries.len() == keys.len()
                    && entries.nulls() == keys.nulls()
                    && keys.values().iter().zip(0..).fold(true, |all, (key, row)| all & (*key == row));
                if !is_identity && entries.len() <= MOST_ENTRIES {
                    *plain = None;
                    return coded.load(array.clone());
                }
                let values = if is_identity {
                    entries.clone()
                } else {
                    arrow_select::take::take(entries, keys, None)?
                };
                *plain = Some(
                    values
                        .as_string_opt()
                        .map_or_else(|| values.as_binary().clone(), |text| text.clone().into()),
                );
                Ok(())
            }
            Self::Imported(importer) => importer.load(array.clone()),
        }
    }

    /// Writes the array's next rows, which are `rows` from `start`: [`VECTOR_ROWS`] of them, or all that are left.
    pub unsafe fn write(&mut self, vector: Vector, start: usize, rows: usize) -> Result<()> {
        // SAFETY: the vector has the type that an importer gave the column, so its values are `kept` bytes wide.
        // It has room for `rows` of them once its size is set.
        unsafe {
            match self {
                Self::Fixed { width, kept, values, nulls } => {
                    call!(duckdb_v2_vector_set_size(vector, rows as u64))?;
                    let data = get!(duckdb_v2_vector_get_data_mutable(vector))?;
                    let to = std::slice::from_raw_parts_mut(data.cast(), rows * *kept);
                    let from = &values[start * *width..][..rows * *width];
                    match *kept {
                        _ if kept == width => to.copy_from_slice(from),
                        2 => narrow::<2>(from, to),
                        4 => narrow::<4>(from, to),
                        _ => narrow::<8>(from, to),
                    }
                    write_nulls(vector, nulls.as_ref().map(|nulls| nulls.slice(start, rows)).as_ref())
                }
                Self::Strings { plain: Some(values), .. } => {
                    write_strings(vector, &values.slice(start, rows))
                }
                Self::Strings { coded: importer, .. } | Self::Imported(importer) => {
                    importer.write_next(vector)
                }
            }
        }
    }
}

/// `vector` must have as many rows as `nulls`.
unsafe fn write_nulls(vector: Vector, nulls: Option<&NullBuffer>) -> Result<()> {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return Ok(()) };
    // SAFETY: a vector has a word of validity for each 64 rows.
    let words = unsafe {
        std::slice::from_raw_parts_mut(
            get!(duckdb_v2_vector_flat_get_validity_mutable(vector))?,
            nulls.len().div_ceil(64),
        )
    };
    words.iter_mut().zip(nulls.inner().bit_chunks().iter_padded()).for_each(|(word, bits)| *word = bits);
    Ok(())
}

/// Fills a vector of text or bytes. Each of DuckDB's is a length, and then the value padded with zeros if it is
/// short, or else its first four bytes and its address.
unsafe fn write_strings(vector: Vector, values: &BinaryArray) -> Result<()> {
    const INLINE: usize = 12;
    /// For each length, the masks of the first four bytes and of the next eight.
    static KEPT: [(u32, u64); INLINE + 1] = {
        let mut masks = [(0, 0); INLINE + 1];
        let mut len = 0;
        while len <= INLINE {
            let mask = (1_u128 << (8 * len)) - 1;
            masks[len] = (mask as u32, (mask >> 32) as u64);
            len += 1;
        }
        masks
    };
    let bounds = values.value_offsets();
    let first = bounds[0] as usize;
    let bytes = &values.value_data()[first..bounds[values.len()] as usize];
    // SAFETY: the vector has room for its rows once its size is set, and keeps what its arena allocates. The padding
    // lets 16 bytes be read from the start of any value.
    unsafe {
        call!(duckdb_v2_vector_set_size(vector, values.len() as u64))?;
        let copy = get!(duckdb_v2_arena_allocate(
            get!(duckdb_v2_vector_get_arena(vector))?,
            bytes.len() as u64 + 16
        ))?;
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy.add(bytes.len()).write_bytes(0, 16);
        let strings = get!(duckdb_v2_vector_get_data_mutable(vector))?.cast::<[u64; 2]>();
        for (string, ends) in
            std::slice::from_raw_parts_mut(strings, values.len()).iter_mut().zip(bounds.windows(2))
        {
            let value = copy.add(ends[0] as usize - first);
            let len = (ends[1] - ends[0]) as usize;
            let (head, tail) =
                (value.cast::<u32>().read_unaligned(), value.add(4).cast::<u64>().read_unaligned());
            let (of_head, of_tail) = KEPT[len.min(INLINE)];
            let rest = std::hint::select_unpredictable(
                len <= INLINE,
                tail & of_tail,
                value.expose_provenance() as u64,
            );
            *string = [len as u64 | u64::from(head & of_head) << 32, rest];
        }
        write_nulls(vector, values.nulls())
    }
}

/// Keeps the low `N` bytes of each 128-bit decimal, whose precision says that they hold it.
fn narrow<const N: usize>(from: &[u8], to: &mut [u8]) {
    for (to, from) in to.as_chunks_mut::<N>().0.iter_mut().zip(from.as_chunks::<16>().0) {
        to.copy_from_slice(&from[..N]);
    }
}
