//! Carries values, errors and panics across the C boundary. Each pointer must be null or valid.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, RecordBatchIterator};
use arrow_schema::SchemaRef;

use crate::{Error, Result};

/// How a call ended. After a failure, `pilum_last_error` says why and no output has been written.
#[derive(Debug)]
#[repr(C)]
pub enum PilumStatus {
    /// It worked.
    Ok,
    /// The table, version or row does not exist.
    NotFound,
    /// The call itself is wrong.
    InvalidInput,
    /// Stored bytes are damaged.
    Corrupt,
    /// This build or format version cannot do that.
    Unsupported,
    /// The disk or the network failed.
    Io,
    /// Anything else.
    Failed,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's latest failure, valid until its next.
#[unsafe(no_mangle)]
pub extern "C" fn pilum_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

pub(super) fn guard(call: impl FnOnce() -> Result<()>) -> PilumStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return PilumStatus::Ok,
        Ok(Err(error)) => {
            let status = match error {
                Error::NotFound(_) => PilumStatus::NotFound,
                Error::InvalidInput(_) => PilumStatus::InvalidInput,
                Error::Corrupt(_) => PilumStatus::Corrupt,
                Error::Unsupported(_) => PilumStatus::Unsupported,
                Error::Io(_) => PilumStatus::Io,
                _ => PilumStatus::Failed,
            };
            (status, error.to_string())
        }
        Err(_) => (PilumStatus::Failed, "a bug in pilum; standard error has the details".into()),
    };
    LAST_ERROR.set(CString::new(message.replace('\0', "\\0")).unwrap_or_default());
    status
}

fn null(name: &str) -> Error {
    Error::invalid(format!("`{name}` is null"))
}

pub(super) unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: it is null or valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

pub(super) unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(null(name)),
        // SAFETY: it points to `len` values.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}

pub(super) unsafe fn optional_text<'a>(start: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: it points to a C string.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    text.transpose().map_err(|_| Error::invalid(format!("`{name}` is not UTF-8")))
}

pub(super) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: it is null or points to a C string.
    unsafe { optional_text(start, name) }?.ok_or_else(|| null(name))
}

pub(super) unsafe fn texts(start: *const *const c_char, len: usize, name: &str) -> Result<Vec<String>> {
    // SAFETY: it points to `len` pointers, each null or to a C string.
    unsafe { slice(start, len, name)?.iter().map(|&item| text(item, name).map(str::to_owned)).collect() }
}

/// Writes what `make` gives to `out`, whose old contents are not dropped.
pub(super) unsafe fn put<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    if out.is_null() {
        return Err(null("the output"));
    }
    let value = make()?;
    // SAFETY: it is valid for writing.
    unsafe { out.write(value) };
    Ok(())
}

/// Writes a pointer to what `make` gives, for [`free`].
pub(super) unsafe fn put_boxed<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    // SAFETY: it is null or valid for writing.
    unsafe { put(out, || Ok(Box::into_raw(Box::new(make()?)))) }
}

pub(super) unsafe fn free<T>(boxed: *mut T) {
    if !boxed.is_null() {
        // SAFETY: it came from `put_boxed`, and is not used again.
        drop(unsafe { Box::from_raw(boxed) });
    }
}

pub(super) unsafe fn put_batches(
    out: *mut FFI_ArrowArrayStream,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
) -> Result<()> {
    // SAFETY: it is null or valid for writing.
    unsafe { put(out, || Ok(super::exported(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)))) }
}

/// Writes a stream of one batch of one binary column.
pub(super) unsafe fn messages(
    out: *mut FFI_ArrowArrayStream,
    items: impl IntoIterator<Item = Vec<u8>>,
) -> Result<()> {
    let batch = RecordBatch::try_from_iter([(
        "message",
        Arc::new(BinaryArray::from_iter_values(items)) as ArrayRef,
    )])?;
    // SAFETY: it is null or valid for writing.
    unsafe { put_batches(out, batch.schema(), vec![batch]) }
}
