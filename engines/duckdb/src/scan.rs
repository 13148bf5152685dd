//! The callbacks of a table function: binding it, and reading its parts on DuckDB's threads.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use pilum::arrow_array::RecordBatch;
use pilum::{Filter, Literal};
use pilum_engine::{Argument, Function, Parts, Relation, Tables};

use crate::api::{
    Context, ErrorSlot, Failure, Result, TypeId, call, callback, get, opaque, own, plain_type, state, sys,
    text,
};
use crate::column::{ColumnWriter, Importer, VECTOR_ROWS};
use crate::hints::{Node, Translator};
use crate::{access, value};

/// The name of a first column that costs nothing. DuckDB reads the first when it needs only the number of rows.
pub(crate) const MARKER: &str = "__pilum_row";

pub(crate) struct Callee {
    pub function: Function,
    pub tables: Arc<Tables>,
}

/// One call in a statement.
struct Bound {
    relation: Relation,
    /// Why DuckDB cannot read each column, if it cannot. That is an error only in a statement that does.
    refusals: Vec<Option<Failure>>,
    hints: Mutex<Vec<Filter>>,
}

/// One run of a call.
struct Run {
    parts: Parts,
    /// For each vector, the column of the parts that fills it. `None` for the marker.
    sources: Vec<Option<usize>>,
    next_part: AtomicUsize,
}

/// One thread's place in a run.
struct Cursor {
    writers: Vec<Option<ColumnWriter>>,
    part: usize,
    batches: Box<dyn Iterator<Item = pilum::Result<RecordBatch>> + Send>,
    /// Of the batch that the writers hold.
    rows: std::ops::Range<usize>,
}

pub(crate) unsafe extern "C" fn bind(
    info: sys::duckdb_v2_function_bind_info_handle,
    result: sys::duckdb_v2_table_function_bind_info_handle,
    context: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, and the user data is the `Callee` that was registered.
    unsafe {
        callback(error, || {
            let Callee { function, tables } = state(get!(duckdb_v2_function_bind_get_user_data(info)))?;
            let argument = |place| {
                value::argument(
                    own!(duckdb_v2_function_bind_get_arg_value(info, place), duckdb_v2_value_destroy)?.handle,
                )
            };
            let arguments =
                (0..function.parameters().len() as u64).map(argument).collect::<Result<Vec<_>>>()?;
            if let Argument::Value(Literal::Text(path)) = &arguments[0] {
                access::check(context, path)?;
            }
            let relation = function.call(&arguments, tables)?;
            let factory = get!(duckdb_v2_context_get_factory(context))?;
            let flag = plain_type(factory, TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_BOOLEAN)?;
            call!(duckdb_v2_table_function_bind_add_result_column(result, &text(MARKER), flag.handle))?;
            let mut refusals = Vec::new();
            let mut names = HashSet::from([MARKER.to_owned()]);
            for field in relation.schema().fields() {
                let name = unused_name(field.name(), &mut names);
                let kind = Importer::new(context, field).and_then(|importer| importer.logical_type());
                let handle = kind.as_ref().unwrap_or(&flag).handle;
                call!(duckdb_v2_table_function_bind_add_result_column(result, &text(&name), handle))?;
                refusals.push(kind.err().map(|failure| {
                    let (name, kind, cause) = (field.name(), field.data_type(), failure.message);
                    Failure::invalid(format!(
                        "DuckDB cannot read column {name:?}, which is {kind}; leave it out: {cause}"
                    ))
                }));
            }
            call!(duckdb_v2_table_function_bind_set_cardinality(result, relation.estimated_rows(), false))?;
            let bound = Bound { relation, refusals, hints: Mutex::default() };
            call!(duckdb_v2_function_bind_set_bind_data(info, &mut opaque(bound)))
        })
    }
}

/// DuckDB's names ignore letter case, so one that is taken gets a number, as it does from Arrow or Parquet.
fn unused_name(name: &str, taken: &mut HashSet<String>) -> String {
    let mut names =
        std::iter::once(name.to_owned()).chain((1_usize..).map(|number| format!("{name}_{number}")));
    names.find(|name| taken.insert(name.to_ascii_lowercase())).expect("there are more numbers than columns")
}

pub(crate) unsafe extern "C" fn note_filters(
    info: sys::duckdb_v2_table_function_filter_pushdown_info_handle,
    _: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, and `bind` set the data.
    unsafe {
        callback(error, || {
            let bound: &Bound = state(get!(duckdb_v2_table_function_filter_pushdown_get_bind_data(info)))?;
            let Some(table) = bound.relation.whole_table() else { return Ok(()) };
            let field = |place| {
                let column =
                    get!(duckdb_v2_table_function_filter_pushdown_get_column_index(info, place)).ok()?;
                bound.relation.schema().fields().get((column as usize).checked_sub(1)?).cloned()
            };
            let columns =
                (0..get!(duckdb_v2_table_function_filter_pushdown_get_column_count(info))?).map(field);
            let translator = Translator { columns: columns.collect() };
            let mut hints = bound.hints.lock().unwrap_or_else(PoisonError::into_inner);
            for place in 0..get!(duckdb_v2_table_function_filter_pushdown_get_filter_count(info))? {
                let condition =
                    Node::new(get!(duckdb_v2_table_function_filter_pushdown_get_filter(info, place))?);
                let hint = translator.rows_where(condition, true);
                // DuckDB offers a condition again each time that it moves filters.
                let hint = hint.filter(|hint| !hints.contains(hint) && hint.check(table.schema()).is_ok());
                hints.extend(hint);
            }
            Ok(())
        })
    }
}

pub(crate) unsafe extern "C" fn start(
    info: sys::duckdb_v2_table_function_init_global_info_handle,
    _: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, and `bind` set the data.
    unsafe {
        callback(error, || {
            let bound: &Bound = state(get!(duckdb_v2_table_function_init_global_get_bind_data(info)))?;
            let declared = |place| get!(duckdb_v2_table_function_init_global_get_column_index(info, place));
            let count = get!(duckdb_v2_table_function_init_global_get_column_count(info))?;
            let run = bound.start(&(0..count).map(declared).collect::<Result<Vec<_>>>()?)?;
            call!(duckdb_v2_table_function_init_global_set_max_threads(
                info,
                run.parts.count().max(1) as u64
            ))?;
            call!(duckdb_v2_table_function_init_global_set_global_state(info, &mut opaque(run)))
        })
    }
}

impl Bound {
    /// `declared` numbers the columns as DuckDB does, with the marker first.
    fn start(&self, declared: &[u64]) -> Result<Run> {
        let wanted: Vec<_> = declared.iter().map(|&column| (column as usize).checked_sub(1)).collect();
        let mut columns: Vec<_> = wanted.iter().flatten().copied().collect();
        columns.sort_unstable();
        columns.dedup();
        if let Some(refusal) = columns.iter().find_map(|&column| self.refusals[column].clone()) {
            return Err(refusal);
        }
        let mut parts = self.relation.parts(&columns, ColumnWriter::form, None, None)?;
        let hints = self.hints.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let (Parts::Scan(parts), false) = (&mut parts, hints.is_empty()) {
            parts.tighten(Filter::all(hints))?;
        }
        let sources = wanted.iter().map(|column| columns.binary_search(column.as_ref()?).ok()).collect();
        Ok(Run { parts, sources, next_part: AtomicUsize::new(0) })
    }
}

pub(crate) unsafe extern "C" fn start_thread(
    info: sys::duckdb_v2_table_function_init_local_info_handle,
    context: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, `bind` and `start` set the data, and a thread's state goes
    // before its connection does.
    unsafe {
        callback(error, || {
            let bound: &Bound = state(get!(duckdb_v2_table_function_init_local_get_bind_data(info)))?;
            let run: &Run = state(get!(duckdb_v2_table_function_init_local_get_global_state(info)))?;
            let writer = |column: usize| {
                let field = &run.parts.schema().fields()[column];
                let stored =
                    bound.relation.schema().fields().find(field.name()).map_or(field, |found| found.1);
                ColumnWriter::new(context, stored, field)
            };
            let writers =
                run.sources.iter().map(|source| source.map(writer).transpose()).collect::<Result<_>>()?;
            let cursor = Cursor { writers, part: 0, batches: Box::new(std::iter::empty()), rows: 0..0 };
            call!(duckdb_v2_table_function_init_local_set_local_state(info, &mut opaque(cursor)))
        })
    }
}

impl Cursor {
    /// Gives the writers the next batch, unless there are no more.
    fn advance(&mut self, run: &Run) -> Result<()> {
        while self.rows.is_empty() {
            let Some(batch) = self.batches.next().transpose()? else {
                let part = run.next_part.fetch_add(1, Ordering::Relaxed);
                if part >= run.parts.count() {
                    break;
                }
                self.part = part;
                self.batches = run.parts.read(part);
                continue;
            };
            for (writer, source) in self.writers.iter_mut().flatten().zip(run.sources.iter().flatten()) {
                writer.load(batch.column(*source))?;
            }
            self.rows = 0..batch.num_rows();
        }
        Ok(())
    }
}

pub(crate) unsafe extern "C" fn next_chunk(
    info: sys::duckdb_v2_table_function_exec_info_handle,
    _: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, and one thread at a time has a cursor. The chunk has a
    // vector for each source, and the marker's holds a byte for each row.
    unsafe {
        callback(error, || {
            let run: &Run = state(get!(duckdb_v2_table_function_exec_get_global_state(info)))?;
            let cursor = &mut *get!(duckdb_v2_table_function_exec_get_local_state(info))?.cast::<Cursor>();
            cursor.advance(run)?;
            let rows = cursor.rows.len().min(VECTOR_ROWS);
            if rows == 0 {
                return Ok(());
            }
            let chunk = get!(duckdb_v2_table_function_exec_get_output_chunk(info))?;
            for (place, writer) in (0..).zip(&mut cursor.writers) {
                let vector = get!(duckdb_v2_data_chunk_get_vector(chunk, place))?;
                if let Some(writer) = writer {
                    writer.write(vector, cursor.rows.start, rows)?;
                } else {
                    call!(duckdb_v2_vector_set_size(vector, rows as u64))?;
                    get!(duckdb_v2_vector_get_data_mutable(vector))?.cast::<u8>().write_bytes(0, rows);
                }
            }
            cursor.rows.start += rows;
            Ok(())
        })
    }
}

/// Lets DuckDB put the threads' rows back in the table's order.
pub(crate) unsafe extern "C" fn current_part(
    info: sys::duckdb_v2_table_function_partition_data_info_handle,
    _: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, and one thread at a time has a cursor.
    unsafe {
        callback(error, || {
            let cursor =
                &*get!(duckdb_v2_table_function_partition_data_get_local_state(info))?.cast::<Cursor>();
            call!(duckdb_v2_table_function_partition_data_set_batch_index(info, cursor.part as u64))
        })
    }
}

pub(crate) unsafe extern "C" fn progress(
    info: sys::duckdb_v2_table_function_progress_info_handle,
    _: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, and the state is null or what `start` set.
    unsafe {
        callback(error, || {
            let run = get!(duckdb_v2_table_function_progress_get_global_state(info))?.cast::<Run>().as_ref();
            let done = run.map_or(0.0, |run| {
                run.next_part.load(Ordering::Relaxed) as f64 / run.parts.count().max(1) as f64
            });
            call!(duckdb_v2_table_function_progress_set_progress(info, done))
        })
    }
}
