//! Reads JSON Lines files twice: first to find a type for each key, and then to convert.

mod decoder;
mod shape;
mod syntax;

use std::cell::LazyCell;

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use self::decoder::StructDecoder;
use self::shape::{JsonShape, MOST_KEYS, Members};
use self::syntax::{JsonValue, records};
use super::sources::InputFile;
use super::survey::{CellPlace, Origin};
use super::text_file::{TextChunk, TextFile};
use super::{FormatReader, ImportJob, ImportedBatches};
use crate::cli::error::{Error, Result};

/// About how many values one batch holds, counting a null for each key that a record lacks.
const BATCH_VALUES: u64 = 4 << 20;

pub(super) struct JsonLines {
    sources: Vec<InputFile>,
    decoder: StructDecoder,
    batch_rows: usize,
}

impl JsonLines {
    pub fn inspect(job: &mut ImportJob) -> Result<Self> {
        let sources = job.sources.clone();
        let mut columns = Members::default();
        for source in &sources {
            survey(source, &mut columns, job).map_err(|error| error.at(&source.name))?;
        }
        if columns.shapes.is_empty() {
            return Err(Error::invalid("the file is empty: it has no record with a key").at(&sources[0].name));
        }
        let keys: Vec<_> = columns.shapes.iter().map(|(key, _)| key.clone()).collect();
        let batch_rows = BATCH_VALUES.div_ceil(columns.values(job.rows).div_ceil(job.rows)) as usize;
        let mut notes = Vec::new();
        let decoder = StructDecoder::new(columns, &|key| job.wanted(key, &keys).0, job.options, &mut notes)?;
        job.notes.extend(notes);
        Ok(Self { sources, decoder, batch_rows })
    }
}

fn survey(source: &InputFile, columns: &mut Members, job: &mut ImportJob) -> Result<()> {
    let mut text = TextFile::open(&source.path)?;
    let mut place = CellPlace { file: source.name.clone(), line: 0, row: 0 };
    while let Some(rows) = text.next(|chunk| {
        let (used, records) = records(chunk, usize::MAX)?;
        for (line, record) in &records {
            let JsonValue::Object(members) = &record.value else { continue };
            place.line = *line;
            place.row += 1;
            let known = columns.shapes.len();
            let keys = LazyCell::new(|| members.iter().map(|(key, _)| key.to_string()).collect::<Vec<_>>());
            columns.observe(members, &place, job.options, |key| {
                JsonShape::new(key, key.into(), job.wanted(key, &keys).1, Origin::Exact, job.options)
            })?;
            if columns.shapes.len() > MOST_KEYS.max(100 * members.len()) && columns.shapes.len() > known {
                return Err(Error::invalid(format!(
                    "line {line}: the records have over {MOST_KEYS} different keys, and each would be a column; \
                     put each record under one key, and keep that as JSON with --type"
                )));
            }
        }
        Ok((used, records.len() as u64))
    })? {
        job.count_rows(rows);
    }
    Ok(())
}

impl FormatReader for JsonLines {
    fn schema(&self) -> Schema {
        Schema::new(self.decoder.fields())
    }

    fn batches(&self, number: usize) -> Result<ImportedBatches<'_>> {
        let source = &self.sources[number];
        let mut text = TextFile::open(&source.path)?;
        let mut before = 0;
        Ok(Box::new(std::iter::from_fn(move || {
            let read = |chunk: TextChunk| {
                let (used, records) = records(chunk, self.batch_rows)?;
                let slots: Vec<_> = records.iter().map(|(_, record)| Some(record)).zip(0..).collect();
                let place = |at: usize| CellPlace {
                    file: source.name.clone(),
                    line: records[at].0,
                    row: before + at as u64 + 1,
                };
                let batch = RecordBatch::from(self.decoder.decode(&slots, &place)?);
                before += records.len() as u64;
                Ok((used, batch))
            };
            text.next(read).transpose()
        })))
    }
}
