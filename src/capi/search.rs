//! Vector and text search from C, in one call or as tasks.

use std::ffi::c_char;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;

use super::boundary::{PilumStatus, borrow, guard, messages, optional_text, put, put_batches, slice, text};
use super::{PilumSelection, PilumTable};
use crate::{Merged, Result, Search, SearchTask, TaskOutput, TextSearch};

/// A search for a vector or, if `words` is set, for text. Zeros and nulls are the defaults.
#[repr(C)]
pub struct PilumSearch {
    /// The column to search.
    pub column: *const c_char,
    /// The query vector.
    pub vector: *const f32,
    /// How many values it has.
    pub dimension: usize,
    /// The query text.
    pub words: *const c_char,
    /// For a vector, `l2`, `cosine` or `dot`; for text, `any`, `all` or `phrase`.
    pub mode: *const c_char,
    /// How many rows to return; 10 by default.
    pub k: usize,
    /// The share of the true nearest rows to find; 0.95 by default.
    pub recall: f32,
    /// The columns to return, and the filter that applies before the top k are chosen.
    pub selection: PilumSelection,
}

/// More choices for a search. Zeros are the defaults.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct PilumSearchOptions {
    /// Applies the filter after the top k are chosen, so that fewer rows may come back.
    pub postfilter: bool,
    /// How many of the best rows to leave out first.
    pub offset: usize,
}

enum Either {
    Vector(Search),
    Text(TextSearch),
}

/// Makes the same call on either kind of search.
macro_rules! on_either {
    ($either:expr, $search:ident => $call:expr) => {
        match $either {
            Either::Vector($search) => $call,
            Either::Text($search) => $call,
        }
    };
}

unsafe fn planned(
    table: *const PilumTable,
    search: *const PilumSearch,
    options: *const PilumSearchOptions,
) -> Result<Either> {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let table = &borrow(table, "table")?.0;
        let asked = borrow(search, "search")?;
        let options = options.as_ref().copied().unwrap_or_default();
        let column = text(asked.column, "column")?;
        let mode = optional_text(asked.mode, "mode")?;
        let (columns, filter) = PilumSelection::read(&asked.selection)?;
        macro_rules! narrowed {
            ($search:expr) => {{
                let search = columns.into_iter().fold($search, |search, names| search.columns(names));
                let search = filter.into_iter().fold(search, |search, filter| search.filter(filter));
                let search = search.prefilter(!options.postfilter).offset(options.offset);
                if asked.k == 0 { search } else { search.k(asked.k) }
            }};
        }
        if let Some(words) = optional_text(asked.words, "words")? {
            let mode = mode.map(str::parse).transpose()?.unwrap_or_default();
            return Ok(Either::Text(narrowed!(table.search_text(column, words).mode(mode))));
        }
        let search = table.search(column, slice(asked.vector, asked.dimension, "vector")?.to_vec());
        let search = mode.map(str::parse).transpose()?.into_iter().fold(search, Search::metric);
        Ok(Either::Vector(narrowed!(if asked.recall == 0.0 { search } else { search.recall(asked.recall) })))
    }
}

/// Gives the best rows first, with `_distance` or `_score`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_search(
    table: *const PilumTable,
    search: *const PilumSearch,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    unsafe { pilum_search_with(table, search, std::ptr::null(), rows) }
}

/// `pilum_search` with `options`, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_search_with(
    table: *const PilumTable,
    search: *const PilumSearch,
    options: *const PilumSearchOptions,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let found = on_either!(planned(table, search, options)?, search => search.run()?);
        put_batches(rows, found.schema(), vec![found])
    })
}

/// Steps a distributed search. Give no outputs at first, and then those of all the last round's tasks.
/// While `done` comes back false, `next` is one binary column of tasks for `pilum_run_search_task`;
/// then it is the rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_search_step(
    table: *const PilumTable,
    search: *const PilumSearch,
    outputs: *const *const u8,
    output_lens: *const usize,
    output_count: usize,
    done: *mut bool,
    next: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        pilum_search_step_with(
            table,
            search,
            std::ptr::null(),
            outputs,
            output_lens,
            output_count,
            done,
            next,
        )
    }
}

/// `pilum_search_step` with `options`, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_search_step_with(
    table: *const PilumTable,
    search: *const PilumSearch,
    options: *const PilumSearchOptions,
    outputs: *const *const u8,
    output_lens: *const usize,
    output_count: usize,
    done: *mut bool,
    next: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let outputs = slice(outputs, output_count, "outputs")?.iter().zip(slice(
            output_lens,
            output_count,
            "output_lens",
        )?);
        let outputs = outputs.map(|(&start, &len)| TaskOutput::from_bytes(slice(start, len, "an output")?));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let merged = on_either!(planned(table, search, options)?, search => {
            if outputs.is_empty() { Merged::Tasks(search.tasks()?) } else { search.merge(&outputs)? }
        });
        put(done, || match merged {
            Merged::Tasks(tasks) => messages(next, tasks.iter().map(SearchTask::to_bytes)).map(|()| false),
            Merged::Rows(found) => put_batches(next, found.schema(), vec![found]).map(|()| true),
        })
    })
}

/// Runs one search task, and gives its output as one binary value. The table must be at the version
/// that the task was made on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_run_search_task(
    table: *const PilumTable,
    task: *const u8,
    task_len: usize,
    output: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let task = SearchTask::from_bytes(slice(task, task_len, "task")?)?;
        let table = &borrow(table, "table")?.0;
        messages(output, [task.run(table, table.control())?.to_bytes()])
    })
}
