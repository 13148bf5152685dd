//! Reads a Parquet file, with care for the types that the `parquet` crate would cut short.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Array, FixedSizeBinaryArray, IntervalMonthDayNanoArray, RecordBatch, make_array};
use arrow_buffer::IntervalMonthDayNano;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::ImportedBatches;
use super::cells::NANOS_IN_A_DAY;
use crate::cli::error::{Error, Result};
use crate::cli::fields::{
    JSON, UUID, annotated, children, decode_schema, leaves, map_leaves, unwrapped, with_extension,
};

/// About how much of a file one batch holds.
const BATCH_BYTES: i64 = 16 << 20;

pub(super) struct ParquetFile {
    pub rows: u64,
    /// The types that its writer meant.
    pub schema: Schema,
    /// The flat columns whose statistics show only nulls.
    pub null_columns: foldhash::HashSet<String>,
    options: ArrowReaderOptions,
    /// What the batches have. They differ from `schema` only as the library's conversion allows.
    decoded: SchemaRef,
}

impl ParquetFile {
    pub fn inspect(path: &Path) -> Result<Self> {
        let file = Arc::new(File::open(path)?);
        let mut options = ArrowReaderOptions::new();
        let mut found = ArrowReaderMetadata::load(&*file, options.clone())?;
        let metadata = found.metadata().clone();
        let columns = metadata.file_metadata().schema_descr().columns();
        // The Arrow types of the program that wrote it, if that said.
        let pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let hints = pairs
            .filter(|pair| pair.key == ARROW_SCHEMA_META_KEY)
            .find_map(|pair| decode_schema(pair.value.as_ref()?));
        let hints = hints
            .map(|schema| leaves(&schema))
            .filter(|hints| hints.len() == columns.len())
            .unwrap_or_default();
        let hint = |leaf: usize| hints.get(leaf).map(Field::data_type);

        // The crate keeps either the months of an INTERVAL or the rest, so it is read as bytes.
        let is_interval = |leaf: usize| {
            columns[leaf].converted_type() == ConvertedType::INTERVAL
                && !matches!(hint(leaf), Some(DataType::Interval(_)))
        };
        if (0..columns.len()).any(is_interval) {
            let plain = annotated(found.parquet_schema(), |leaf| is_interval(leaf).then_some(None))?;
            options = options.with_parquet_schema(Arc::new(plain));
            found = ArrowReaderMetadata::load(&*file, options.clone())?;
        }
        if leaves(found.schema()).len() != columns.len() {
            return Err(Error::unsupported(
                "its schema has a part that Arrow cannot hold; write it again with pyarrow",
            ));
        }
        let is_int96 = |&leaf: &usize| columns[leaf].physical_type() == PhysicalType::INT96;
        let mut units = vec![None; columns.len()];
        for leaf in (0..columns.len()).filter(is_int96) {
            units[leaf] = Some(int96_unit(&file, &metadata, leaf)?);
        }
        let read = map_leaves(found.schema(), |leaf, field| as_read(field, &columns[leaf], units[leaf]));
        if read != **found.schema() {
            options = options.with_schema(Arc::new(read.clone()));
        }
        let decoded = map_leaves(&read, |leaf, field| as_decoded(field, &columns[leaf], is_interval(leaf)));
        let schema = map_leaves(&decoded, |leaf, field| as_meant(field, hint(leaf), is_int96(&leaf)));
        Ok(Self {
            rows: metadata.file_metadata().num_rows().unsigned_abs(),
            schema,
            null_columns: null_columns(&metadata),
            options,
            decoded: Arc::new(decoded),
        })
    }

    /// No batch spans two row groups, so that each has the dictionary of its own, in order.
    pub fn batches(&self, path: &Path) -> Result<ImportedBatches<'_>> {
        let file = File::open(path)?;
        let metadata = ArrowReaderMetadata::load(&file, self.options.clone())?;
        let groups = 0..metadata.metadata().num_row_groups();
        let open = move |number: usize| -> Result<_> {
            let group = metadata.metadata().row_group(number);
            // A dictionary holds each string once, and a batch holds it for each row.
            let strings =
                group.columns().iter().filter_map(|column| column.unencoded_byte_array_data_bytes());
            let bytes = strings.fold(0, i64::saturating_add).max(group.total_byte_size());
            let row_bytes = (bytes / group.num_rows().max(1)).max(1);
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata.clone());
            Ok(builder
                .with_row_groups(vec![number])
                .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, 64 << 10) as usize)
                .build()?)
        };
        Ok(Box::new(groups.flat_map(move |number| -> ImportedBatches {
            let in_group = move |error: Error| error.at(format_args!("row group {number}"));
            match open(number) {
                Ok(batches) => Box::new(batches.map(move |batch| {
                    self.decode(batch.map_err(Error::from).map_err(in_group)?).map_err(in_group)
                })),
                Err(error) => Box::new(std::iter::once(Err(in_group(error)))),
            }
        })))
    }

    fn decode(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(self.decoded.fields()).map(|(column, field)| {
            let retyped = retyped(column.to_data(), field.data_type());
            retyped.map(make_array).map_err(|error| error.at(format_args!("column {:?}", field.name())))
        });
        Ok(RecordBatch::try_new(self.decoded.clone(), columns.collect::<Result<_>>()?)?)
    }
}

fn null_columns(metadata: &ParquetMetaData) -> foldhash::HashSet<String> {
    let columns = metadata.file_metadata().schema_descr().columns().iter().enumerate();
    let is_null = |leaf: usize| {
        metadata.row_groups().iter().all(|group| {
            let nulls = group.column(leaf).statistics().and_then(|statistics| statistics.null_count_opt());
            nulls.unwrap_or(0) == group.num_rows().unsigned_abs()
        })
    };
    let flat = columns.filter(|(_, column)| column.path().parts().len() == 1 && column.max_rep_level() == 0);
    flat.filter(|&(leaf, _)| is_null(leaf)).map(|(_, column)| column.name().into()).collect()
}

/// The type to ask the crate for.
fn as_read(field: &Field, column: &ColumnDescriptor, int96_unit: Option<TimeUnit>) -> Field {
    let plain = unwrapped(field);
    match (plain.data_type().clone(), int96_unit) {
        (DataType::Timestamp(_, zone), Some(unit)) => plain.with_data_type(DataType::Timestamp(unit, zone)),
        (DataType::Binary, _) if column.converted_type() == ConvertedType::ENUM => {
            plain.with_data_type(DataType::Utf8)
        }
        // It keeps the order of a dictionary only for strings and bytes.
        _ if field.dict_is_ordered() == Some(true) && column.physical_type() != PhysicalType::BYTE_ARRAY => {
            plain
        }
        _ => field.clone(),
    }
}

fn as_decoded(field: &Field, column: &ColumnDescriptor, is_interval: bool) -> Field {
    let field = field.clone();
    match (field.data_type(), column.logical_type_ref()) {
        _ if is_interval => field.with_data_type(DataType::Interval(IntervalUnit::MonthDayNano)),
        _ if field.extension_type_name().is_some() => field,
        (DataType::FixedSizeBinary(16), Some(LogicalType::Uuid)) => with_extension(field, UUID),
        (text, _) if text.is_string() && column.converted_type() == ConvertedType::JSON => {
            with_extension(field, JSON)
        }
        _ => field,
    }
}

/// Parquet has neither seconds nor the names of zones, and the crate restores a name only if the unit is the same.
fn as_meant(field: &Field, hint: Option<&DataType>, is_int96: bool) -> Field {
    use DataType::{Time32, Timestamp};
    let data_type = match (field.data_type(), hint) {
        (Timestamp(unit, zone), Some(Timestamp(meant, name))) if zone.is_some() == name.is_some() => {
            Timestamp(if is_int96 || *meant == TimeUnit::Second { *meant } else { *unit }, name.clone())
        }
        (Time32(_), Some(meant @ Time32(_))) => meant.clone(),
        (other, _) => other.clone(),
    };
    field.clone().with_data_type(data_type)
}

/// `data` under a type that differs in its intervals and in the metadata of its fields.
fn retyped(data: ArrayData, to: &DataType) -> Result<ArrayData> {
    if data.data_type() == to {
        return Ok(data);
    } else if data.data_type() == &DataType::FixedSizeBinary(12) {
        let intervals = FixedSizeBinaryArray::from(data);
        let intervals = intervals.iter().map(|bytes| bytes.map(interval).transpose());
        return Ok(intervals.collect::<Result<IntervalMonthDayNanoArray>>()?.into_data());
    }
    let parts = data
        .child_data()
        .iter()
        .zip(children(to))
        .map(|(part, field)| retyped(part.clone(), field.data_type()));
    let parts = parts.collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(to.clone()).child_data(parts).build()?)
}

/// Months, days and milliseconds, each without a sign.
fn interval(bytes: &[u8]) -> Result<IntervalMonthDayNano> {
    let [months, days, millis] = std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
    let (Ok(signed_months), Ok(signed_days)) = (months.try_into(), days.try_into()) else {
        return Err(Error::invalid(format!(
            "an interval of {months} months and {days} days is too long for Arrow; cast it to text first"
        )));
    };
    Ok(IntervalMonthDayNano::new(signed_months, signed_days, i64::from(millis) * 1_000_000))
}

/// A unit that holds every value of a column of INT96: a Julian day, and nanoseconds within it. The crate would
/// wrap around beyond 1677 and 2262, and Spark often writes 9999-12-31.
fn int96_unit(file: &Arc<File>, metadata: &ParquetMetaData, leaf: usize) -> Result<TimeUnit> {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    let column = metadata.file_metadata().schema_descr().column(leaf);
    // The first rows that microseconds do not hold, and that nanoseconds do not.
    let mut past_micros = None;
    let mut past_nanos = None;
    let mut rows = 0_u64;
    for group in metadata.row_groups() {
        let pages =
            SerializedPageReader::new(file.clone(), group.column(leaf), group.num_rows() as usize, None)?;
        let mut reader = ColumnReaderImpl::<Int96Type>::new(column.clone(), Box::new(pages));
        loop {
            let mut definitions = Vec::new();
            let mut repetitions = Vec::new();
            let mut values = Vec::new();
            let (_, _, levels) =
                reader.read_records(8 << 10, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
            if levels == 0 {
                break;
            }
            let mut values = values.iter();
            for level in 0..levels {
                rows += u64::from(repetitions.get(level).is_none_or(|&repetition| repetition == 0));
                let is_present =
                    definitions.get(level).is_none_or(|&definition| definition == column.max_def_level());
                let Some(&[low, high, day]) =
                    is_present.then(|| values.next()).flatten().map(|value| value.data())
                else {
                    continue;
                };
                let within_day = (u64::from(high) << 32 | u64::from(low)).cast_signed();
                let nanos = (i128::from(day.cast_signed()) - JULIAN_DAY_OF_1970) * NANOS_IN_A_DAY
                    + i128::from(within_day);
                if nanos % 1000 != 0 || i64::try_from(nanos / 1000).is_err() {
                    past_micros.get_or_insert(rows.saturating_sub(1));
                }
                if i64::try_from(nanos).is_err() {
                    past_nanos.get_or_insert(rows.saturating_sub(1));
                }
            }
        }
    }
    match (past_micros, past_nanos) {
        (None, _) => Ok(TimeUnit::Microsecond),
        (_, None) => Ok(TimeUnit::Nanosecond),
        (Some(fine), Some(far)) => Err(Error::invalid(format!(
            "column {:?}: no timestamp type holds both row {fine}, which microseconds cannot, and row {far}, which \
             lies outside 1677 to 2262; round or clamp the times where they are written",
            column.path().string()
        ))),
    }
}
