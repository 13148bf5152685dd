//! Enforces unique keys. Every commit that adds rows checks them, and again after each lost race.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::{Expr, Filter, Literal, col};
use crate::index::Column;
use crate::index::sorted::find_repeat;
use crate::table::read::table_values;
use crate::table::select::select_rows;
use crate::table::version::{Snapshot, key_columns, name_of};

/// About the memory that looking for one key takes, beside copies of its bytes.
const BYTES_PER_KEY: usize = 192;

/// Fails if a live row in `new_ids` shares a unique key with any other live row. No row comes after them.
pub(crate) fn check(snapshot: &Arc<Snapshot>, new_ids: Range<u64>, control: &Control) -> Result<()> {
    check_others(snapshot, &[], new_ids, control)
}

/// The same, for all keys but that of the `known` columns.
pub(super) fn check_others(
    snapshot: &Arc<Snapshot>,
    known: &[ColumnPath],
    new_ids: Range<u64>,
    control: &Control,
) -> Result<()> {
    for entry in snapshot.indexes.iter().filter(|entry| entry.unique) {
        let subject = snapshot.indexed(entry)?;
        let key = key_columns(&subject).or_else(|| Some(vec![subject.as_column()?.clone()]));
        if key.is_some_and(|key| key.iter().collect::<BTreeSet<_>>() == known.iter().collect()) {
            continue;
        }
        let new = table_values(snapshot, &subject, new_ids.clone(), control)?;
        let repeat = match find_repeat(&new, &snapshot.store, &control.without_progress())? {
            None => find_older(snapshot, &subject, &new, control)?,
            among_the_new => among_the_new,
        };
        if let Some(id) = repeat {
            let parts = key_columns(&subject)
                .map_or(vec![subject.clone()], |columns| columns.iter().map(col).collect());
            let part = |part: &Expr| {
                let value = table_values(snapshot, part, id..id + 1, control)?.take(&[id])?;
                Ok(part.eq(Literal::from_array(&value)?.remove(0)))
            };
            let key = Filter::all(parts.iter().map(part).collect::<Result<Vec<_>>>()?).to_string();
            return Err(Error::invalid(format!(
                "{} is a unique key, and more than one row would have {key:.200}",
                name_of(&subject)
            )));
        }
    }
    Ok(())
}

/// The id of a row before those of `new` that has one of their keys.
fn find_older(
    snapshot: &Snapshot,
    subject: &Expr,
    new: &impl Column,
    control: &Control,
) -> Result<Option<u64>> {
    let older = 0..new.ids().start;
    if snapshot.fragments.count(older.clone(), control)? == 0 {
        return Ok(None);
    }
    let mut batches = new.scan().peekable();
    let mut keys = Vec::new();
    let mut bytes = 0;
    while let Some(batch) = batches.next() {
        let (_, values) = batch?;
        keys.extend(Literal::from_array(&values)?);
        bytes += values.len() * BYTES_PER_KEY + 4 * values.to_data().get_slice_memory_size()?;
        if bytes > snapshot.store.context().memory() / 2 || batches.peek().is_none() {
            let filter = subject.is_in(std::mem::take(&mut keys));
            if let Some(id) = select_rows(snapshot, &filter, older.clone(), control)?.iter().next() {
                return Ok(Some(id));
            }
            bytes = 0;
        }
    }
    Ok(None)
}
