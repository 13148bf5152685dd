//! The columns that the `key=value` folders of a Hive layout stand for.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt8Array};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::ImportJob;
use super::cells::{CellReading, DateOrder};
use super::numerals::{DecimalMark, is_integer};
use super::parser::{Chooser, Parser, Refusal};
use super::survey::{CellPlace, ColumnSurvey, Origin};
use crate::cli::error::{Error, Result};

/// Each key, with its value for each file. An error matters only if some file has no such column of its own.
pub(super) struct Partitions(Vec<(FieldRef, Result<ArrayRef>)>);

impl Partitions {
    /// `files` is the schema of what the files hold.
    pub fn new(job: &ImportJob, files: &Schema) -> Result<Self> {
        let mut keys: Vec<String> = Vec::new();
        for (key, _) in job.sources.iter().flat_map(|source| &source.partitions) {
            // One file that is named by itself is no dataset, unless it is added to one.
            let is_meant = !job.is_one_file || job.wanted(key, &[]).1.is_some();
            if is_meant && !keys.contains(key) {
                keys.push(key.clone());
            }
        }
        Ok(Self(keys.iter().map(|key| column(key, job, files)).collect::<Result<_>>()?))
    }

    /// `files` with the keys that it lacks.
    pub fn extend(&self, files: &Schema) -> Schema {
        let added = self
            .0
            .iter()
            .map(|(field, _)| field)
            .filter(|field| files.column_with_name(field.name()).is_none());
        Schema::new_with_metadata(
            files.fields().iter().chain(added).cloned().collect::<Vec<_>>(),
            files.metadata().clone(),
        )
    }

    /// `batch`, of the file with this number, with the keys that it lacks.
    pub fn add(&self, file: usize, batch: RecordBatch) -> Result<RecordBatch> {
        let (schema, mut columns, rows) = batch.into_parts();
        for (_, values) in self.0.iter().filter(|(field, _)| schema.column_with_name(field.name()).is_none())
        {
            let value = values.clone()?.slice(file, 1);
            columns.push(arrow_select::take::take(&value, &UInt8Array::from_value(0, rows), None)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(self.extend(&schema)), columns, &options)?)
    }
}

fn column(key: &str, job: &ImportJob, files: &Schema) -> Result<(FieldRef, Result<ArrayRef>)> {
    let values =
        job.sources.iter().map(|source| source.partitions.iter().find(|(own, _)| own == key)?.1.as_deref());
    let values: Vec<_> = values.collect();
    let readings = [
        CellReading::Boolean,
        CellReading::Number(DecimalMark::Point),
        CellReading::Moment(DateOrder::DayFirst),
    ];
    let mut survey = ColumnSurvey::of(readings.into_iter());
    for value in values.iter().flatten() {
        survey.observe(value, Origin::Exact, || CellPlace { file: key.into(), line: 0, row: 0 });
    }
    let (name, wanted) = job.wanted(key, &[]);
    let in_files = files.field_with_name(&name).ok().filter(|field| !field.data_type().is_null());
    let (field, chooser) = match wanted.or(in_files.map(|field| (field.clone(), Chooser::Table))) {
        Some((field, chooser)) => (field.with_name(name), chooser),
        None => {
            // A folder's name is text unless a program plainly wrote a value: 1.10 may be a version.
            let is_plain = |reading| match reading {
                CellReading::Boolean => true,
                CellReading::Number(_) => {
                    !survey.are_codes() && values.iter().flatten().all(|value| is_integer(value))
                }
                CellReading::Moment(_) => {
                    values.iter().flatten().all(|value| value.as_bytes().get(4) == Some(&b'-'))
                }
            };
            let inferred = survey.infer(is_plain, key, &mut Vec::new())?;
            (Field::new(name, inferred.map_or(DataType::Utf8, |(_, found)| found), true), Chooser::Survey)
        }
    };
    let parser = Parser::new(&field, chooser, Origin::Exact, &survey, key)?;
    let refuse = |Refusal(at, cause)| {
        Error::invalid(format!("the folder for {key:?}: {cause}")).at(&job.sources[at].name)
    };
    let array = parser.parse(&values).map_err(refuse);
    Ok((Arc::new(parser.field), array))
}
