//! Calling DuckDB's C API and being called by it: errors, owned handles, and state that DuckDB keeps.
//!
//! Every `unsafe fn` in this crate asks the same of its caller: that the handles are ones that DuckDB gave, and
//! are still valid.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

pub(crate) use libduckdb_sys::v2 as sys;
use sys::DUCKDB_V2_ERROR as Code;

pub(crate) type ErrorSlot = *mut sys::duckdb_v2_error_info_handle;
pub(crate) type Context = sys::duckdb_v2_context_handle;
pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// An error on its way to DuckDB.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub code: Code,
    pub message: String,
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { code: Code::DUCKDB_V2_ERROR_INPUT_INVALID, message: message.into() }
    }
}

impl From<pilum::Error> for Failure {
    fn from(error: pilum::Error) -> Self {
        match error {
            pilum::Error::InvalidInput(_) | pilum::Error::Unsupported(_) => Self::invalid(error.to_string()),
            _ => Self { code: Code::DUCKDB_V2_ERROR_IO_GENERAL, message: error.to_string() },
        }
    }
}

impl From<pilum::arrow_schema::ArrowError> for Failure {
    fn from(error: pilum::arrow_schema::ArrowError) -> Self {
        pilum::Error::from(error).into()
    }
}

/// Calls a function of the API with all its arguments but the last, the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut error = std::ptr::null_mut();
        let code = $crate::api::sys::$function($($argument,)* &raw mut error);
        $crate::api::outcome(code, error)
    }};
}

/// As `call!`, for a function whose last argument before the error is what it returns.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut output = std::mem::MaybeUninit::zeroed();
        $crate::api::call!($function($($argument,)* output.as_mut_ptr())).map(|()| output.assume_init())
    }};
}

/// As `get!`, for a handle that the caller must pass to `$destroy`.
macro_rules! own {
    ($function:ident($($argument:expr),* $(,)?), $destroy:ident) => {
        $crate::api::get!($function($($argument),*))
            .map(|handle| $crate::api::Owned::new(handle, $crate::api::sys::$destroy))
    };
}

pub(crate) use {call, get, own};

pub(crate) unsafe fn outcome(code: Code, mut error: sys::duckdb_v2_error_info_handle) -> Result<()> {
    if code == Code::DUCKDB_V2_ERROR_NONE {
        return Ok(());
    }
    let mut text = sys::duckdb_v2_str::default();
    // SAFETY: a call that fails leaves an error that the caller owns, and the text is copied before that goes.
    unsafe {
        sys::duckdb_v2_error_info_get_raw_text(error, &raw mut text);
        let message = string(text);
        sys::duckdb_v2_error_info_destroy(&raw mut error);
        Err(Failure { code, message })
    }
}

/// Runs the body of a callback, and reports its error or panic in `slot`.
pub(crate) unsafe fn callback(slot: ErrorSlot, body: impl FnOnce() -> Result<()>) {
    let panicked = |_| Err(Failure::invalid("pilum panicked; this is a bug in pilum"));
    if let Err(failure) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked) {
        // SAFETY: DuckDB gives each callback a live error, which copies the text.
        unsafe {
            sys::duckdb_v2_error_info_set_code(*slot, failure.code);
            sys::duckdb_v2_error_info_set_text(*slot, &text(&failure.message));
        }
    }
}

/// Valid while `text` is.
pub(crate) fn text(text: &str) -> sys::duckdb_v2_str {
    text.into()
}

pub(crate) unsafe fn bytes(text: sys::duckdb_v2_str) -> Vec<u8> {
    if text.len == 0 {
        return Vec::new();
    }
    // SAFETY: DuckDB's strings have `len` bytes, and only an empty one may have no address.
    unsafe { std::slice::from_raw_parts(text.ptr.cast(), text.len as usize) }.to_vec()
}

pub(crate) unsafe fn string(text: sys::duckdb_v2_str) -> String {
    // SAFETY: as for `bytes`.
    String::from_utf8_lossy(&unsafe { bytes(text) }).into_owned()
}

/// A handle that is destroyed with this.
pub(crate) struct Owned<T> {
    pub handle: *mut T,
    destroy: unsafe extern "C" fn(*mut *mut T) -> Code,
}

// SAFETY: DuckDB's objects are tied to no thread, and those that threads share here are types, which are only read.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    pub unsafe fn new(handle: *mut T, destroy: unsafe extern "C" fn(*mut *mut T) -> Code) -> Self {
        Self { handle, destroy }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was given the handle's own destructor, which also takes null.
        unsafe { (self.destroy)(&raw mut self.handle) };
    }
}

pub(crate) type LogicalType = Owned<sys::_duckdb_v2_logical_type>;
pub(crate) type TypeId = sys::DUCKDB_V2_LOGICAL_TYPE_ID;

pub(crate) unsafe fn plain_type(factory: sys::duckdb_v2_factory_handle, id: TypeId) -> Result<LogicalType> {
    // SAFETY: there are no parameters to read.
    unsafe {
        own!(
            duckdb_v2_factory_create_type_from_id(factory, id, null_mut(), null_mut(), 0),
            duckdb_v2_logical_type_destroy
        )
    }
}

/// `state`, for DuckDB to keep and to drop.
pub(crate) fn opaque<T: Send>(state: T) -> sys::duckdb_v2_opaque {
    unsafe extern "C" fn destroy<T>(state: *mut c_void) {
        // SAFETY: DuckDB gives back the box that `opaque` made, once.
        let state = unsafe { Box::from_raw(state.cast::<T>()) };
        drop(catch_unwind(AssertUnwindSafe(|| drop(state))));
    }
    sys::duckdb_v2_opaque {
        ptr: Box::into_raw(Box::new(state)).cast(),
        destroy: Some(destroy::<T>),
        equals: None,
    }
}

/// The state that `opaque` was given, which must be a `T`.
pub(crate) unsafe fn state<'a, T: Sync>(state: Result<*mut c_void>) -> Result<&'a T> {
    // SAFETY: DuckDB keeps it for as long as it makes callbacks that can ask for it.
    Ok(unsafe { &*state?.cast::<T>() })
}
