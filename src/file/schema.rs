//! A schema as bytes: an Arrow IPC `Schema` flatbuffer.

use arrow_ipc::convert::{IpcSchemaEncoder, try_fb_to_schema};
use arrow_ipc::writer::DictionaryTracker;
use arrow_schema::{Schema, SchemaRef};

use crate::base::{Error, Result};
use crate::layout::nesting::check_schema;

pub(crate) fn encode_schema(schema: &Schema) -> Vec<u8> {
    let mut dictionaries = DictionaryTracker::new(false);
    IpcSchemaEncoder::new()
        .with_dictionary_tracker(&mut dictionaries)
        .schema_to_fb(schema)
        .finished_data()
        .to_vec()
}

/// Reads a schema and checks it against the limits.
pub(crate) fn decode_schema(bytes: &[u8]) -> Result<SchemaRef> {
    let damaged = |why: &dyn std::fmt::Display| Error::corrupt(format!("malformed schema: {why}"));
    let options = flatbuffers::VerifierOptions {
        // Enough for the deepest type that is allowed.
        max_depth: 160,
        // Offsets may share their targets, so that a few bytes would unfold into a huge schema.
        max_tables: bytes.len() / 4,
        max_apparent_size: bytes.len().saturating_mul(16),
        ..Default::default()
    };
    let stored = arrow_ipc::root_as_schema_with_opts(&options, bytes).map_err(|error| damaged(&error))?;
    let schema = try_fb_to_schema(stored).map_err(|error| damaged(&error))?;
    check_schema(&schema).map_err(|error| damaged(&error))?;
    Ok(schema.into())
}
