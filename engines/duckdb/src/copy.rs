//! `COPY ... TO 'path' (FORMAT pilum, MODE 'append')`, which streams a query's rows into one commit.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use pilum::arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use pilum::arrow_array::{RecordBatch, RecordBatchIterator, StructArray};
use pilum::arrow_schema::{DataType, Schema, SchemaRef};
use pilum::{Error, Literal, Table, TableOptions, WriteMode};

use crate::api::{
    Context, ErrorSlot, Failure, LogicalType, Owned, Result, call, callback, get, opaque, own, state, string,
    sys, text,
};
use crate::{access, value};

/// One statement's columns and options.
struct Bound {
    names: Vec<String>,
    types: Vec<LogicalType>,
    mode: WriteMode,
    branch: Option<String>,
}

/// A write on a thread of its own, since pilum pulls batches and DuckDB pushes them.
struct Writer {
    /// `None` ends the rows. If this is dropped without that, nothing is committed.
    sender: SyncSender<Option<RecordBatch>>,
    thread: JoinHandle<pilum::Result<Table>>,
}

/// One run of a statement.
struct Run {
    schema: SchemaRef,
    writer: Mutex<Option<Writer>>,
}

impl Writer {
    fn start(target: TableOptions, schema: SchemaRef) -> pilum::Result<Self> {
        let (sender, receiver) = sync_channel::<Option<RecordBatch>>(16);
        let batches =
            std::iter::from_fn(move || receiver.recv().map_err(|_| Error::Cancelled.into()).transpose());
        let write = move || target.write(RecordBatchIterator::new(batches.fuse(), schema));
        Ok(Self { sender, thread: std::thread::Builder::new().name("pilum-copy".into()).spawn(write)? })
    }

    fn join(self) -> Result<()> {
        drop(self.sender);
        Ok(self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(drop)?)
    }
}

impl Run {
    /// Waits for the outcome if this is the end, or if the write has stopped.
    fn send(&self, batch: Option<RecordBatch>) -> Result<()> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let is_last = batch.is_none();
        let has_stopped = writer.as_ref().ok_or(Error::Cancelled)?.sender.send(batch).is_err();
        writer.take_if(|_| is_last || has_stopped).map_or(Ok(()), Writer::join)
    }
}

impl Drop for Run {
    /// A statement that failed has removed its files by the time that it returns.
    fn drop(&mut self) {
        drop(self.writer.get_mut().unwrap_or_else(PoisonError::into_inner).take().map(Writer::join));
    }
}

pub(crate) unsafe fn register(
    extension: sys::duckdb_v2_extension_handle,
    factory: sys::duckdb_v2_factory_handle,
) -> Result<()> {
    // SAFETY: registering copies all that it is given.
    unsafe {
        let copy = own!(duckdb_v2_copy_function_create(factory), duckdb_v2_copy_function_destroy)?;
        call!(duckdb_v2_copy_function_set_name(copy.handle, &text("pilum")))?;
        call!(duckdb_v2_copy_to_set_bind_callback(copy.handle, Some(bind)))?;
        call!(duckdb_v2_copy_to_set_init_callback(copy.handle, Some(start)))?;
        call!(duckdb_v2_copy_to_set_batch_callback(copy.handle, Some(convert)))?;
        call!(duckdb_v2_copy_to_set_flush_callback(copy.handle, Some(write)))?;
        call!(duckdb_v2_copy_to_set_finalize_callback(copy.handle, Some(commit)))?;
        call!(duckdb_v2_extension_register_copy_function(extension, copy.handle))
    }
}

unsafe extern "C" fn bind(info: sys::duckdb_v2_copy_to_bind_info_handle, _: Context, error: ErrorSlot) {
    // SAFETY: DuckDB's handles are valid in the callback, and names are copied.
    unsafe {
        callback(error, || {
            let mut bound =
                Bound { names: Vec::new(), types: Vec::new(), mode: WriteMode::Create, branch: None };
            for place in 0..get!(duckdb_v2_copy_to_bind_get_column_count(info))? {
                bound.names.push(string(get!(duckdb_v2_copy_to_bind_get_column_name(info, place))?));
                bound.types.push(own!(
                    duckdb_v2_copy_to_bind_get_column_type(info, place),
                    duckdb_v2_logical_type_destroy
                )?);
            }
            for place in 0..get!(duckdb_v2_copy_to_bind_get_option_count(info))? {
                let name = string(get!(duckdb_v2_copy_to_bind_get_option_name(info, place))?).to_lowercase();
                let value =
                    own!(duckdb_v2_copy_to_bind_get_option_value(info, place), duckdb_v2_value_destroy)?;
                match (&*name, value::literal(value.handle)) {
                    ("mode", Ok(Literal::Text(mode))) => bound.mode = mode.parse()?,
                    ("branch", Ok(Literal::Text(branch))) => bound.branch = Some(branch),
                    _ => {
                        return Err(Failure::invalid(format!(
                            "FORMAT pilum takes MODE and BRANCH as text, and not this {name}"
                        )));
                    }
                }
            }
            call!(duckdb_v2_copy_to_bind_set_bind_data(info, &mut opaque(bound)))
        })
    }
}

impl Bound {
    fn handles(&self) -> Vec<sys::duckdb_v2_logical_type_handle> {
        self.types.iter().map(|kind| kind.handle).collect()
    }

    unsafe fn exporter(&self, context: Context) -> Result<Owned<sys::_duckdb_v2_arrow_exporter>> {
        let names: Vec<_> = self.names.iter().map(|name| text(name)).collect();
        let types = self.handles();
        // SAFETY: there are as many names as types, and the exporter copies them.
        unsafe {
            own!(
                duckdb_v2_arrow_exporter_create(
                    context,
                    types.as_ptr(),
                    names.as_ptr(),
                    names.len() as u64,
                    0
                ),
                duckdb_v2_arrow_exporter_destroy
            )
        }
    }
}

unsafe extern "C" fn start(
    info: sys::duckdb_v2_copy_to_init_info_handle,
    context: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, `bind` set the data, and both schemas are the C data
    // interface's.
    unsafe {
        callback(error, || {
            let bound: &Bound = state(get!(duckdb_v2_copy_to_init_get_bind_data(info)))?;
            let path = string(get!(duckdb_v2_copy_to_init_get_file_path(info))?);
            access::check(context, &path)?;
            let mut exported = FFI_ArrowSchema::empty();
            call!(duckdb_v2_arrow_exporter_get_schema(
                bound.exporter(context)?.handle,
                (&raw mut exported).cast()
            ))?;
            let schema = Arc::new(Schema::try_from(&exported)?);
            let target = bound
                .branch
                .iter()
                .fold(Table::at(path).mode(bound.mode), |target, name| target.branch(name));
            let writer = Mutex::new(Some(Writer::start(target, schema.clone())?));
            call!(duckdb_v2_copy_to_init_set_init_data(info, &mut opaque(Run { schema, writer })))
        })
    }
}

/// Turns some rows into Arrow. DuckDB calls it on many threads, and then `write` in the rows' order.
unsafe extern "C" fn convert(
    info: sys::duckdb_v2_copy_to_batch_info_handle,
    context: Context,
    error: ErrorSlot,
) {
    // SAFETY: DuckDB's handles are valid in the callback, `bind` and `start` set the data, and the arrays have the
    // schema that an exporter of the same connection gave.
    unsafe {
        callback(error, || {
            let bound: &Bound = state(get!(duckdb_v2_copy_to_batch_get_bind_data(info)))?;
            let run: &Run = state(get!(duckdb_v2_copy_to_batch_get_init_data(info)))?;
            let rows =
                own!(duckdb_v2_copy_to_batch_take_input(info), duckdb_v2_column_data_collection_destroy)?;
            let shared = own!(
                duckdb_v2_column_data_collection_shared_scan_state_create(rows.handle),
                duckdb_v2_column_data_collection_shared_scan_state_destroy
            )?;
            let worker = own!(
                duckdb_v2_column_data_collection_worker_scan_state_create(rows.handle),
                duckdb_v2_column_data_collection_worker_scan_state_destroy
            )?;
            let (factory, types) = (get!(duckdb_v2_context_get_factory(context))?, bound.handles());
            let mut chunk = own!(
                duckdb_v2_data_chunk_create(factory, types.as_ptr(), types.len() as u64),
                duckdb_v2_data_chunk_destroy
            )?;
            let exporter = bound.exporter(context)?;
            let mut batches = Vec::new();
            while get!(duckdb_v2_column_data_collection_scan(
                rows.handle,
                shared.handle,
                worker.handle,
                chunk.handle
            ))? {
                call!(duckdb_v2_arrow_exporter_append(exporter.handle, &raw mut chunk.handle, false, true))?;
                let mut array = FFI_ArrowArray::empty();
                call!(duckdb_v2_arrow_exporter_next_array(exporter.handle, (&raw mut array).cast()))?;
                if !array.is_released() {
                    let data = from_ffi_and_data_type(array, DataType::Struct(run.schema.fields().clone()))?;
                    batches.push(RecordBatch::try_new(
                        run.schema.clone(),
                        StructArray::from(data).into_parts().1,
                    )?);
                }
            }
            call!(duckdb_v2_copy_to_batch_set_batch_data(info, &mut opaque(batches)))
        })
    }
}

unsafe extern "C" fn write(info: sys::duckdb_v2_copy_to_flush_info_handle, _: Context, error: ErrorSlot) {
    // SAFETY: DuckDB's handles are valid in the callback, and `start` and `convert` set the data.
    unsafe {
        callback(error, || {
            let run: &Run = state(get!(duckdb_v2_copy_to_flush_get_init_data(info)))?;
            let batches: &Vec<RecordBatch> = state(get!(duckdb_v2_copy_to_flush_get_batch_data(info)))?;
            batches.iter().try_for_each(|batch| run.send(Some(batch.clone())))
        })
    }
}

unsafe extern "C" fn commit(info: sys::duckdb_v2_copy_to_finalize_info_handle, _: Context, error: ErrorSlot) {
    // SAFETY: DuckDB's handles are valid in the callback, and `start` set the data.
    unsafe {
        callback(error, || state::<Run>(get!(duckdb_v2_copy_to_finalize_get_init_data(info)))?.send(None))
    }
}
