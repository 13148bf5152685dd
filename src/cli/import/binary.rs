//! Reads Parquet and Arrow files, which have their own types.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::merge::merge_fields;
use super::parquet::ParquetFile;
use super::parser::Chooser;
use super::range_index::RangeIndex;
use super::sources::InputFile;
use super::survey::type_option;
use super::{FormatReader, ImportJob, ImportedBatches};
use crate::cli::error::{Error, Result};
use crate::cli::fields::unwrapped;
use crate::cli::format::Format;
use crate::cli::portable::restored;

pub(super) struct BinaryFiles {
    files: Vec<BinaryFile>,
    schema: Schema,
    /// The columns that `--type` makes text.
    as_text: Vec<String>,
}

struct BinaryFile {
    source: InputFile,
    /// `None` for Arrow.
    parquet: Option<ParquetFile>,
    index: Option<RangeIndex>,
}

impl BinaryFile {
    fn inspect(source: &InputFile, job: &mut ImportJob) -> Result<(Self, Schema)> {
        let mut file = Self { source: source.clone(), parquet: None, index: None };
        let mut schema = if job.format == Format::Parquet {
            let parquet = file.parquet.insert(ParquetFile::inspect(&source.path)?);
            job.count_rows(parquet.rows);
            parquet.schema.clone()
        } else {
            Schema::clone(&arrow(&source.path)?.schema())
        };
        // Parts of a frame may each carry the note of the whole.
        if let Some(index) = RangeIndex::of(&schema)
            && index.len == file.rows()?
        {
            schema = index.extend(&schema);
            file.index = Some(index);
        }
        Ok((file, with_asked_types(restored(schema, job.format), job)?))
    }

    fn rows(&self) -> Result<u64> {
        match &self.parquet {
            Some(parquet) => Ok(parquet.rows),
            None => arrow(&self.source.path)?.map(|batch| Ok(batch?.num_rows() as u64)).sum(),
        }
    }

    /// `schema` with no type for the columns that hold only nulls, to which pandas gives any that comes to hand.
    fn without_idle_types(&self, schema: Schema) -> Schema {
        let Some(parquet) = &self.parquet else { return schema };
        let untyped = |field: &FieldRef| {
            if parquet.null_columns.contains(field.name()) {
                return Arc::new(Field::new(field.name(), DataType::Null, field.is_nullable()));
            }
            field.clone()
        };
        Schema::new_with_metadata(
            schema.fields().iter().map(untyped).collect::<Vec<_>>(),
            schema.metadata.clone(),
        )
    }
}

impl BinaryFiles {
    pub fn inspect(job: &mut ImportJob) -> Result<Self> {
        let mut files = Vec::new();
        let mut merged: Option<Schema> = None;
        // The first type that each column is given, for those that have no values in any file.
        let mut declared = foldhash::HashMap::default();
        for source in job.sources.clone() {
            let at_file = |error: Error| error.at(&source.name);
            let (file, own) = BinaryFile::inspect(&source, job).map_err(at_file)?;
            for field in own.fields().iter().filter(|field| !field.data_type().is_null()) {
                declared.entry(field.name().clone()).or_insert_with(|| field.clone());
            }
            let own = file.without_idle_types(own);
            merged = Some(match merged {
                Some(earlier) => merge(earlier, own).map_err(at_file)?,
                None => own,
            });
            files.push(file);
        }
        let mut schema = merged.unwrap_or_else(Schema::empty);
        let typed = |field: &FieldRef| match declared.get(field.name()) {
            Some(first) if field.data_type().is_null() => {
                Field::clone(first).with_nullable(field.is_nullable())
            }
            _ => Field::clone(field),
        };
        schema.fields = schema.fields().iter().map(typed).collect();
        let is_plain_text =
            |field: &&Field| field.data_type().is_string() && field.extension_type_name().is_none();
        let as_text =
            job.options.types.iter().filter(is_plain_text).map(|field| field.name().clone()).collect();
        Ok(Self { files, schema, as_text })
    }

    /// Spells the numbers, times and booleans of the columns that were asked for as text.
    fn spelled(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.as_text.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, _) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for (field, column) in fields.iter_mut().zip(&mut columns) {
            let values = unwrapped(field).data_type().clone();
            if self.as_text.contains(field.name())
                && (values.is_numeric() || values.is_temporal() || values == DataType::Boolean)
            {
                *column = arrow_cast::cast(column, &DataType::Utf8)?;
                *field = Arc::new(Field::new(field.name(), DataType::Utf8, true));
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

fn with_asked_types(schema: Schema, job: &ImportJob) -> Result<Schema> {
    let mut names = foldhash::HashSet::default();
    if let Some(field) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        return Err(Error::invalid(format!("more than one column is named {:?}; rename one", field.name())));
    }
    let as_asked = |field: &FieldRef| match job.wanted(field.name(), &[]).1 {
        Some((asked, Chooser::User)) => Arc::new(asked.with_name(field.name())),
        _ => field.clone(),
    };
    Ok(Schema::new_with_metadata(
        schema.fields().iter().map(as_asked).collect::<Vec<_>>(),
        schema.metadata.clone(),
    ))
}

fn merge(earlier: Schema, own: Schema) -> Result<Schema> {
    let fields = merge_fields(earlier.fields(), own.fields()).map_err(|(earlier, own)| {
        let describe = |field: &Field| field.extension_type_name().map_or(field.data_type().to_string(), Into::into);
        Error::invalid(format!(
            "column {:?} is {} here, and {} in the files before; choose a type, as with {}, or import them apart",
            own.name(),
            describe(&own),
            describe(&earlier),
            type_option(own.name(), "text")
        ))
    })?;
    let mut metadata = own.metadata;
    metadata.extend(earlier.metadata.iter());
    Ok(Schema::new_with_metadata(fields, metadata))
}

impl FormatReader for BinaryFiles {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    fn batches(&self, number: usize) -> Result<ImportedBatches<'_>> {
        let BinaryFile { source, parquet, index } = &self.files[number];
        let batches: ImportedBatches = match parquet {
            Some(parquet) => parquet.batches(&source.path)?,
            None => Box::new(arrow(&source.path)?.map(|batch| Ok(batch?))),
        };
        let mut rows = 0;
        Ok(Box::new(batches.map(move |batch| {
            let mut batch = batch?;
            if let Some(index) = index {
                batch = index.add(batch, rows)?;
                rows += batch.num_rows() as i64;
            }
            self.spelled(batch)
        })))
    }
}

/// Arrow has a file format, which begins with a marker, and a stream format.
fn arrow(path: &Path) -> Result<Box<dyn RecordBatchReader>> {
    let mut file = File::open(path)?;
    let mut marker = Vec::new();
    file.by_ref().take(6).read_to_end(&mut marker)?;
    file.rewind()?;
    Ok(match &marker[..] {
        b"ARROW1" => Box::new(arrow_ipc::reader::FileReader::try_new(BufReader::new(file), None)?),
        _ => Box::new(arrow_ipc::reader::StreamReader::try_new(BufReader::new(file), None)?),
    })
}
