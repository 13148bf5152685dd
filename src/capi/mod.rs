//! The C interface, on Arrow C streams. `c/include/pilum.h` is generated from this folder.
#![allow(unsafe_code)]
#![allow(
    clippy::missing_safety_doc,
    reason = "the header's preamble states the one contract for all pointers"
)]

mod boundary;
mod indexes;
mod open;
mod profile;
mod search;

use std::ffi::c_char;

use arrow_array::RecordBatchReader;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;

use self::boundary::{PilumStatus, borrow, guard, messages, optional_text, put, put_batches, slice, texts};
use crate::{Filter, OutputColumn, Result, Scan, ScanTask, SortKey, Table, Take};

/// One version of a table. Threads may share it.
#[derive(Debug)]
pub struct PilumTable(Table);

/// Which rows and columns to return. All zeros is everything.
#[derive(Debug)]
#[repr(C)]
pub struct PilumSelection {
    /// Column names, or null for all.
    pub columns: *const *const c_char,
    /// How many names there are.
    pub column_count: usize,
    /// A filter such as `vehicle = 'sedan' AND device < 400`, or null for none.
    pub filter: *const c_char,
}

impl PilumSelection {
    unsafe fn read(selection: *const Self) -> Result<(Option<Vec<String>>, Option<Filter>)> {
        // SAFETY: the caller's pointers are null or valid.
        unsafe {
            let Some(Self { columns, column_count, filter }) = selection.as_ref() else {
                return Ok((None, None));
            };
            let columns =
                (!columns.is_null()).then(|| texts(*columns, *column_count, "columns")).transpose()?;
            Ok((columns, optional_text(*filter, "filter")?.map(Filter::parse).transpose()?))
        }
    }
}

/// A read in the words of SQL. All zeros is everything, in the table's order.
#[derive(Debug)]
#[repr(C)]
pub struct PilumQuery {
    /// Columns and expressions such as `id, w * h AS area`, or null for all columns.
    pub select: *const c_char,
    /// A filter, or null for none.
    pub filter: *const c_char,
    /// Keys such as `time DESC, id`, or null for none.
    pub order_by: *const c_char,
    /// How many rows to leave out first.
    pub offset: u64,
    /// How many of the rows that pass to draw at random, or 0 for no sampling.
    pub sample: u64,
    /// One seed gives the same sample of the same rows.
    pub seed: u64,
}

unsafe fn scan(table: *const PilumTable, selection: *const PilumSelection) -> Result<Scan> {
    // SAFETY: the caller's pointers are null or valid.
    let (table, (columns, filter)) = unsafe { (borrow(table, "table")?, PilumSelection::read(selection)?) };
    let scan = columns.into_iter().fold(table.0.scan(), Scan::columns);
    Ok(filter.into_iter().fold(scan, Scan::filter))
}

fn exported(batches: impl RecordBatchReader + Send + 'static) -> FFI_ArrowArrayStream {
    FFI_ArrowArrayStream::new(Box::new(batches))
}

/// Gives the table's version, number of rows and schema. Any of the three may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_describe(
    table: *const PilumTable,
    version: *mut u64,
    rows: *mut u64,
    schema: *mut FFI_ArrowSchema,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let table = &borrow(table, "table")?.0;
        for (out, value) in [(version, table.version()), (rows, table.len())] {
            if !out.is_null() {
                out.write(value);
            }
        }
        if schema.is_null() { Ok(()) } else { put(schema, || Ok(table.schema().as_ref().try_into()?)) }
    })
}

/// Streams at most `limit` rows, in order. `UINT64_MAX` is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_scan(
    table: *const PilumTable,
    selection: *const PilumSelection,
    limit: u64,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { put(rows, || Ok(exported(scan(table, selection)?.limit(limit).run()?))) })
}

/// Streams at most `limit` rows of a query, which may compute columns, order rows and sample them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_query(
    table: *const PilumTable,
    query: *const PilumQuery,
    limit: u64,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let query = borrow(query, "query")?;
        let table = &borrow(table, "table")?.0;
        let mut scan = table.scan().offset(query.offset).limit(limit);
        if let Some(columns) = optional_text(query.select, "select")? {
            scan = scan.columns(OutputColumn::parse_list(columns, table.schema())?);
        }
        if let Some(filter) = optional_text(query.filter, "filter")? {
            scan = scan.filter(Filter::parse(filter)?);
        }
        if let Some(keys) = optional_text(query.order_by, "order_by")? {
            scan = scan.order_by(SortKey::parse_list(keys)?);
        }
        if query.sample > 0 {
            scan = scan.sample(query.sample, query.seed);
        }
        put(rows, || Ok(exported(scan.run()?)))
    })
}

/// Gives the rows at `positions`, in that order, with the named columns, or all if `columns` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_take(
    table: *const PilumTable,
    positions: *const u64,
    position_count: usize,
    columns: *const *const c_char,
    column_count: usize,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let take = borrow(table, "table")?.0.take(slice(positions, position_count, "positions")?);
        put_taken(rows, take, columns, column_count)
    })
}

/// `pilum_take` by row id, which any read gives as the column `_rowid`. An id outlasts compaction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_take_ids(
    table: *const PilumTable,
    ids: *const u64,
    id_count: usize,
    columns: *const *const c_char,
    column_count: usize,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let take = borrow(table, "table")?.0.take_ids(slice(ids, id_count, "ids")?);
        put_taken(rows, take, columns, column_count)
    })
}

unsafe fn put_taken(
    rows: *mut FFI_ArrowArrayStream,
    take: Take,
    columns: *const *const c_char,
    column_count: usize,
) -> Result<()> {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let (columns, _) =
            PilumSelection::read(&PilumSelection { columns, column_count, filter: std::ptr::null() })?;
        let take = columns.into_iter().fold(take, |take, names| take.columns(names));
        put_batches(rows, take.schema()?, take.batches()?)
    }
}

/// Splits a scan into tasks for `pilum_run_scan_task`, as a stream of one binary column.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_scan_tasks(
    table: *const PilumTable,
    selection: *const PilumSelection,
    tasks: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe { messages(tasks, scan(table, selection)?.tasks(None)?.iter().map(ScanTask::to_bytes)) })
}

/// Streams the rows of one scan task. The table must be at the version that the task was made on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_run_scan_task(
    table: *const PilumTable,
    task: *const u8,
    task_len: usize,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let scan = ScanTask::from_bytes(slice(task, task_len, "task")?)?.scan(&borrow(table, "table")?.0)?;
        put(rows, || Ok(exported(scan.run()?)))
    })
}
