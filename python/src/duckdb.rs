//! What `pilum.duckdb.connect` needs to load the extension.

use pyo3::prelude::*;

/// The version of DuckDB that can load it, the stub's file, and the address for the stub's `pilum_entry_point`.
#[pyfunction]
pub(crate) fn duckdb_extension() -> (&'static str, Vec<u8>, usize) {
    let stub = include_bytes!(concat!(env!("OUT_DIR"), "/duckdb_stub"));
    let entry_point = pilum_duckdb::pilum_init_c_api_v2 as *const ();
    (pilum_duckdb::DUCKDB_VERSION, [stub, &pilum_duckdb::footer()[..]].concat(), entry_point as usize)
}
