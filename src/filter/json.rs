//! Equality of JSON documents, whatever their spacing, escapes and order of keys.

use std::collections::HashSet;

use serde_json::{Number, Value};

use crate::base::{Error, Result, check_json};

/// Documents to look for.
pub(crate) struct JsonDocuments {
    texts: HashSet<Vec<u8>>,
    values: HashSet<Value>,
}

impl JsonDocuments {
    pub(super) fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut documents = Self { texts: HashSet::new(), values: HashSet::new() };
        for text in texts {
            check_json(text).map_err(|why| {
                Error::invalid(format!("{text:?} is not JSON ({why}); a JSON string has its own quotes"))
            })?;
            documents.texts.insert(text.into());
            documents.values.extend(canonical(text.as_bytes()));
        }
        Ok(documents)
    }

    pub(super) fn contains(&self, text: &[u8]) -> bool {
        self.texts.contains(text) || canonical(text).is_some_and(|value| self.values.contains(&value))
    }
}

/// The one value for all spellings of a document. `None` if parsing may have rounded a whole number in it.
fn canonical(text: &[u8]) -> Option<Value> {
    let mut value = serde_json::from_slice(text).ok()?;
    normalise(&mut value).map(|()| value)
}

fn normalise(value: &mut Value) -> Option<()> {
    const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(normalise)?,
        Value::Object(members) => members.values_mut().try_for_each(normalise)?,
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().filter(|float| float.abs() <= MAX_EXACT)?;
            if float.fract() == 0.0 {
                *number = Number::from(float as i64);
            }
        }
        _ => {}
    }
    Some(())
}
