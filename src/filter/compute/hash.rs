//! Digests of whole rows: a stable hash for splits, and the bytes of a key of several columns.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_schema::DataType;
use twox_hash::XxHash64;

use super::arguments::{Arguments, check_size, fixed, take};
use super::binder::BoundNode;
use super::call::{ArgumentKind, Call};
use crate::base::{Error, Extension, Result};
use crate::filter::order::Meaning;
use crate::filter::{KeyTuples, Keys, Lane, Order};

/// XXH64 of each argument in turn, seeded with the hash of those before it. It depends on values, not their
/// widths or units, and must never change: indexes and users' splits are made with it.
pub(super) fn hash(call: Call) -> Result<BoundNode> {
    let call = call.takes_many(ArgumentKind::Any, 1)?;
    let orders =
        call.operands.iter().map(|operand| Order::of(operand.data_type())).collect::<Result<Vec<_>>>()?;
    call.returns(DataType::UInt64, 8.0, move |given| {
        let mut hashes = vec![0; given.len];
        for (at, order) in orders.iter().enumerate() {
            let keys = Keys::of(&given.arrays[at])?;
            for (row, hash) in hashes.iter_mut().enumerate() {
                *hash = hash_of(order, &keys, given.place(at, row), *hash);
            }
        }
        fixed(&DataType::UInt64, hashes.into(), None)
    })
}

fn hash_of(order: &Order, keys: &Keys, row: usize, seed: u64) -> u64 {
    let number = match order.meaning {
        _ if keys.is_null(row) => return XxHash64::oneshot(!seed, &[]),
        Meaning::Float => Lane::Float(8).key(keys.float(row).to_bits()),
        Meaning::Timestamp { tick, .. } | Meaning::Time { tick } | Meaning::Duration { tick } => {
            keys.number(row) * tick
        }
        _ if order.lane.is_some() => keys.number(row),
        _ => return XxHash64::oneshot(seed, keys.bytes(row)),
    };
    XxHash64::oneshot(seed, &number.to_le_bytes())
}

/// Bytes that are equal exactly where all the arguments are, and null where any is.
pub(super) fn row_key(call: Call) -> Result<BoundNode> {
    let call = call.takes_many(ArgumentKind::Any, 1)?;
    for operand in &call.operands {
        Order::of(operand.data_type())?;
        if Extension::of(&operand.field) == Some(Extension::Json) {
            return Err(Error::invalid("a JSON document has many spellings, so it cannot be part of a key"));
        }
    }
    call.returns(DataType::Binary, 20.0, |given: &Arguments| {
        let repeated = |at: usize| match given.arrays[at].len() == given.len {
            true => Ok(given.arrays[at].clone()),
            false => take(&given.arrays[at], &vec![0; given.len].into()),
        };
        let tuples = KeyTuples::of(&(0..given.arrays.len()).map(repeated).collect::<Result<Vec<_>>>()?)?;
        let mut keys = BinaryBuilder::new();
        let mut scratch = Vec::new();
        for row in 0..given.len {
            let key = tuples.get(row, &mut scratch);
            check_size(keys.values_slice().len() + key.map_or(0, <[u8]>::len))?;
            keys.append_option(key);
        }
        Ok(Arc::new(keys.finish()))
    })
}
