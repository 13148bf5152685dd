//! The counts and times of a table's reads, for an engine's own query profile.

use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};

use super::PilumTable;
use super::boundary::{PilumStatus, borrow, free, guard, put_batches, put_boxed};
use crate::{Control, Counter, Profile};

/// Collects counts and times. Threads may share it.
#[derive(Debug)]
pub struct PilumProfile(Profile);

/// Makes an empty profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_new_profile(profile: *mut *mut PilumProfile) -> PilumStatus {
    // SAFETY: the caller's pointer is null or valid.
    guard(|| unsafe { put_boxed(profile, || Ok(PilumProfile(Profile::new()))) })
}

/// Frees a profile. Tables that add to it stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_free_profile(profile: *mut PilumProfile) {
    // SAFETY: it is null or from `pilum_new_profile`, and is not used again.
    unsafe { free(profile) }
}

/// Gives another handle on the same version, whose reads add to `profile`. That reads nothing, so it can be done for
/// each query. Free it with `pilum_close`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_profiled(
    table: *const PilumTable,
    profile: *const PilumProfile,
    profiled: *mut *mut PilumTable,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let control = Control::new().profile(&borrow(profile, "profile")?.0);
        put_boxed(profiled, || Ok(PilumTable(borrow(table, "table")?.0.clone().with_control(control))))
    })
}

/// Gives the figures so far, as rows of a uint64 `value`, a text `name` and a text `unit`: `count` for each
/// counter, and `nanoseconds` for each phase, summed over threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_profile_figures(
    profile: *const PilumProfile,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let profile = &borrow(profile, "profile")?.0;
        let counts = Counter::ALL.iter().map(|&counter| (profile.count(counter), counter.name(), "count"));
        let times =
            profile.phases().into_iter().map(|(name, time)| (time.as_nanos() as u64, name, "nanoseconds"));
        let (values, names, units): (Vec<_>, Vec<_>, Vec<_>) = counts.chain(times).collect();
        let batch = RecordBatch::try_from_iter([
            ("value", Arc::new(UInt64Array::from(values)) as ArrayRef),
            ("name", Arc::new(StringArray::from(names))),
            ("unit", Arc::new(StringArray::from(units))),
        ])?;
        put_batches(rows, batch.schema(), vec![batch])
    })
}
