//! pilum as a DuckDB extension: `pilum_scan`, `vector_search`, `full_text_search` and `COPY ... TO (FORMAT pilum)`.
//!
//! The file that DuckDB loads is this library followed by its [`footer`]. The C API that it uses is not stable, so
//! the footer names [one version](DUCKDB_VERSION), and every other refuses the file.

// All of it calls DuckDB's C API.
#![allow(unsafe_code)]

mod access;
mod api;
mod column;
mod copy;
mod functions;
mod hints;
mod scan;
mod value;

use std::sync::Arc;

use libduckdb_sys::v2 as sys;
use pilum_engine::{Function, Tables};

/// The version of DuckDB that can load the extension.
pub const DUCKDB_VERSION: &str = "v2.0.1";

/// The bytes that DuckDB expects at the end of an extension. They hold no signature.
pub fn footer() -> Vec<u8> {
    const FIELD: usize = 32;
    const SIGNATURE: usize = 256;
    let system = if cfg!(target_os = "macos") { "osx" } else { std::env::consts::OS };
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let platform = format!("{system}_{processor}{}", if cfg!(target_env = "musl") { "_musl" } else { "" });
    let fields = ["", "", "", "C_STRUCT_UNSTABLE", env!("CARGO_PKG_VERSION"), DUCKDB_VERSION, &platform, "4"];
    let mut footer = vec![0; fields.len() * FIELD + SIGNATURE];
    for (room, field) in footer.chunks_mut(FIELD).zip(fields) {
        room[..field.len()].copy_from_slice(field.as_bytes());
    }
    footer
}

/// The entry point, which DuckDB finds by the file's name, `pilum.duckdb_extension`.
///
/// # Safety
///
/// Only DuckDB [`DUCKDB_VERSION`] may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_init_c_api_v2(input: *mut sys::duckdb_v2_extension_input) {
    // SAFETY: DuckDB passes a valid input, whose handles last for this call.
    unsafe {
        let input = &*input;
        // DuckDB reports why it gave no API, and nothing can be called without one.
        if sys::duckdb_rs_extension_api_v2_init(input, DUCKDB_VERSION) != Ok(true) {
            return;
        }
        api::callback(input.err, || {
            let factory = api::get!(duckdb_v2_context_get_factory(input.context))?;
            let tables = Arc::new(Tables::default());
            for function in Function::ALL {
                functions::register(input.extension, factory, function, &tables)?;
            }
            copy::register(input.extension, factory)
        });
    }
}
