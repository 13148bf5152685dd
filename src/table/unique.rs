//! Enforces unique keys. Every commit that adds rows checks them, and again after each lost race.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::{KeyTable, Literal, col};
use crate::index::Column;

/// About the memory that checking one key takes, beside copies of its bytes.
const BYTES_PER_KEY: usize = 256;

/// Fails if a live row in `new_ids` shares a unique key with any other live row.
pub(super) fn check(snapshot: &Arc<Snapshot>, new_ids: Range<u64>, control: &Control) -> Result<()> {
    for entry in snapshot.indexes.iter().filter(|entry| entry.unique) {
        let path = snapshot.indexed_column(entry)?;
        let (mut keys, mut bytes) = (Vec::new(), 0);
        for batch in snapshot.column(&path, new_ids.clone(), control)?.scan() {
            let (_, values) = batch?;
            keys.extend(Literal::from_array(&values)?.into_iter().filter(|key| *key != Literal::Null));
            bytes += values.len() * BYTES_PER_KEY + 4 * values.to_data().get_slice_memory_size()?;
            if bytes > snapshot.store.context().memory() / 2 {
                check_keys(snapshot, &path, &std::mem::take(&mut keys), control)?;
                bytes = 0;
            }
        }
        check_keys(snapshot, &path, &keys, control)?;
    }
    Ok(())
}

/// Each of `keys` is from a different live row.
fn check_keys(snapshot: &Snapshot, path: &ColumnPath, keys: &[Literal], control: &Control) -> Result<()> {
    let has_repeat = |keys: &[Literal]| -> Result<bool> {
        let filter = col(path).is_in(keys.iter().cloned());
        Ok(snapshot.plan_filter(&filter, 0..snapshot.next_row_id, control)?.count(control)?
            > keys.len() as u64)
    };
    let repeated = match KeyTable::new(&snapshot.schema, from_ref(path), &[keys])?.first_repeat() {
        Some(position) => &keys[position],
        None if has_repeat(keys)? => {
            let mut suspects = keys;
            while suspects.len() > 1 {
                let (front, back) = suspects.split_at(suspects.len() / 2);
                suspects = if has_repeat(front)? { front } else { back };
            }
            suspects.first().unwrap_or(&Literal::Null)
        }
        None => return Ok(()),
    };
    let key = repeated.to_string();
    Err(Error::invalid(format!(
        "{path} is a unique key, and more than one row would have the value {key:.200}"
    )))
}
