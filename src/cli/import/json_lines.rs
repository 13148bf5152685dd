//! Finds the schema of a JSON Lines file, and reads its records.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use serde_json::Value;

use super::{Stream, TextOptions, batch_rows};
use crate::base::{Control, Error, Result};

pub(super) struct JsonLines {
    path: PathBuf,
    schema: SchemaRef,
    row_bytes: u64,
    /// Whether a number may be read into a column that was asked for as text.
    coerces: bool,
}

fn open(path: &Path) -> Result<BufReader<File>> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        file.consume(BYTE_ORDER_MARK.len());
    }
    Ok(file)
}

/// A whole number that would be inferred as a float, and so lose digits.
fn too_large(value: &Value) -> Option<&Value> {
    match value {
        Value::Number(number) => (number.is_u64() && !number.is_i64()).then_some(value),
        Value::Array(items) => items.iter().find_map(too_large),
        Value::Object(members) => members.values().find_map(too_large),
        _ => None,
    }
}

impl JsonLines {
    pub fn inspect(path: &Path, options: &TextOptions, control: &Control) -> Result<Self> {
        let asked = |name: &String| {
            options.types.iter().find(|(column, _)| column == name).map(|(_, data_type)| data_type)
        };
        let check = |record: Value, number: u64| {
            let Some(members) = record.as_object() else {
                return Err(Error::invalid(format!(
                    "record {number} is not an object; JSON Lines has one object a line, in no array"
                )));
            };
            let mut untyped = members.iter().filter(|(name, _)| asked(name).is_none());
            if let Some((name, large)) = untyped.find_map(|(name, value)| Some((name, too_large(value)?))) {
                return Err(Error::invalid(format!(
                    "record {number}: {large} in {name:?} is too large for Int64; give its --type"
                )));
            }
            Ok(record)
        };
        let mut count = 0;
        let records = serde_json::Deserializer::from_reader(open(path)?).into_iter().map(|record| {
            count += 1;
            control.progress("finding the schema", count, 0);
            let record = record.map_err(|error| Error::invalid(format!("not JSON Lines: {error}")))?;
            Ok::<_, ArrowError>(check(record, count)?)
        });
        let inferred = arrow_json::reader::infer_json_schema_from_iterator(records)?;
        if inferred.fields().is_empty() {
            return Err(Error::invalid("the file is empty: it has no record with a value"));
        }
        // Strings are converted later, where dates may be spelled in any way.
        let as_asked = |field: &Arc<Field>| match asked(field.name()) {
            Some(data_type) if field.data_type() != &DataType::Utf8 => {
                Field::new(field.name(), data_type.clone(), true)
            }
            _ => field.as_ref().clone(),
        };
        let schema = Arc::new(Schema::new(inferred.fields().iter().map(as_asked).collect::<Vec<_>>()));
        let coerces = options.types.iter().any(|(_, data_type)| data_type.is_string());
        Ok(Self { path: path.into(), schema, row_bytes: path.metadata()?.len() / count, coerces })
    }

    pub fn values(&self) -> Result<Stream> {
        let builder =
            arrow_json::ReaderBuilder::new(self.schema.clone()).with_batch_size(batch_rows(self.row_bytes));
        Ok(Box::new(builder.with_coerce_primitive(self.coerces).build(open(&self.path)?)?))
    }
}
