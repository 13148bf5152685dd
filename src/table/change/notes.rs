//! What pandas and Hugging Face record about columns in a schema's metadata, where they go by name.

use arrow_schema::Metadata;
use serde_json::Value;

/// The keys of those notes.
pub(crate) const COLUMN_NOTES: [&str; 2] = ["huggingface", "pandas"];

/// Has the notes about the column `old` follow it to the name `new`, or go with it.
pub(crate) fn follow_column(metadata: &mut Metadata, old: &str, new: Option<&str>) {
    edit(metadata, "huggingface", |note| {
        let features = note.get_mut("info")?.get_mut("features")?.as_object_mut()?;
        let feature = features.shift_remove(old)?;
        features.extend(new.map(|new| (new.to_owned(), feature)));
        Some(())
    });
    edit(metadata, "pandas", |note| {
        let columns = note.get_mut("columns")?.as_array_mut()?;
        let at = columns.iter().position(|column| column["field_name"] == old)?;
        let mut column = columns.remove(at);
        if let Some(new) = new {
            column["name"] = new.into();
            column["field_name"] = new.into();
            columns.insert(at, column);
            // The labels need no longer be of one type.
            note["column_indexes"] = Value::Array(Vec::new());
        }
        if let Some(Value::Array(index)) = note.get_mut("index_columns")
            && let Some(at) = index.iter().position(|level| level == old)
        {
            index.splice(at..=at, new.map(Value::from));
        }
        Some(())
    });
}

/// Rewrites the JSON under `key`, if `change` finds something to change in it.
fn edit(metadata: &mut Metadata, key: &str, change: impl FnOnce(&mut Value) -> Option<()>) {
    if let Some(mut note) = metadata.get(key).and_then(|text| serde_json::from_str(text).ok())
        && change(&mut note).is_some()
    {
        metadata.insert(key, note.to_string());
    }
}
