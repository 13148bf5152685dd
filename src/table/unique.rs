//! Enforces unique keys. Every commit that adds rows checks them, and again after each lost race.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::{Literal, col, describe_key};
use crate::index::Column;
use crate::index::sorted::find_repeat;

/// About the memory that looking for one key takes, beside copies of its bytes.
const BYTES_PER_KEY: usize = 192;

/// Fails if a live row in `new_ids` shares a unique key with any other live row. No row comes after them.
pub(super) fn check(snapshot: &Arc<Snapshot>, new_ids: Range<u64>, control: &Control) -> Result<()> {
    for entry in snapshot.indexes.iter().filter(|entry| entry.unique) {
        let path = snapshot.indexed_column(entry)?;
        let new = snapshot.column(&path, new_ids.clone(), control)?;
        let repeat = match find_repeat(&new, &snapshot.store, &control.without_progress())? {
            None => find_older(snapshot, &path, &new, control)?,
            among_the_new => among_the_new,
        };
        if let Some(id) = repeat {
            let key = describe_key(from_ref(&path), &[new.take(&[id])?], 0)?;
            return Err(Error::invalid(format!(
                "{path} is a unique key, and more than one row would have {key}"
            )));
        }
    }
    Ok(())
}

/// The id of a row before those of `new` that has one of their keys.
fn find_older(
    snapshot: &Snapshot,
    path: &ColumnPath,
    new: &impl Column,
    control: &Control,
) -> Result<Option<u64>> {
    let older = 0..new.ids().start;
    if snapshot.fragments.count(older.clone(), control)? == 0 {
        return Ok(None);
    }
    let (mut batches, mut keys, mut bytes) = (new.scan().peekable(), Vec::new(), 0);
    while let Some(batch) = batches.next() {
        let (_, values) = batch?;
        keys.extend(Literal::from_array(&values)?);
        bytes += values.len() * BYTES_PER_KEY + 4 * values.to_data().get_slice_memory_size()?;
        if bytes > snapshot.store.context().memory() / 2 || batches.peek().is_none() {
            let filter = col(path).is_in(std::mem::take(&mut keys));
            if let Some(id) = snapshot.select(&filter, older.clone(), control)?.iter().next() {
                return Ok(Some(id));
            }
            bytes = 0;
        }
    }
    Ok(None)
}
