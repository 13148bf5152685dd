//! Registers the table functions.
//!
//! Each is a macro over a function with named parameters alone. DuckDB merges scans whose positional arguments
//! are equal, whatever filters they were offered, and would so give one's rows to the other. The macro also hides
//! the [first column](crate::scan::MARKER).

use std::sync::Arc;

use pilum_engine::{Function, Tables};
use sys::DUCKDB_V2_FUNCTION_PARAMETER_KIND::*;

use crate::api::{Result, TypeId, call, get, opaque, own, plain_type, sys, text};
use crate::scan;

type Extension = sys::duckdb_v2_extension_handle;
type Factory = sys::duckdb_v2_factory_handle;

pub(crate) unsafe fn register(
    extension: Extension,
    factory: Factory,
    function: Function,
    tables: &Arc<Tables>,
) -> Result<()> {
    let inner = format!("__pilum_{}", function.name().trim_start_matches("pilum_"));
    let passed: Vec<_> =
        function.parameters().iter().map(|name| format!(r#""{name}" := "{name}""#)).collect();
    let body = format!("SELECT * EXCLUDE ({}) FROM system.main.{inner}({})", scan::MARKER, passed.join(", "));
    // SAFETY: registering copies all that it is given, and the callbacks expect this user data.
    unsafe {
        let owned = own!(duckdb_v2_table_function_create(factory), duckdb_v2_table_function_destroy)?;
        let table = owned.handle;
        call!(duckdb_v2_table_function_set_name(table, &text(&inner)))?;
        let signature = get!(duckdb_v2_table_function_get_signature(table))?;
        add_parameters(factory, signature, function, DUCKDB_V2_FUNCTION_PARAMETER_KIND_NAMED_ONLY)?;
        let callee = scan::Callee { function, tables: tables.clone() };
        call!(duckdb_v2_table_function_set_user_data(table, &mut opaque(callee)))?;
        call!(duckdb_v2_table_function_set_projection_pushdown(table, true))?;
        call!(duckdb_v2_table_function_set_bind_callback(table, Some(scan::bind)))?;
        call!(duckdb_v2_table_function_set_filter_pushdown_callback(table, Some(scan::note_filters)))?;
        call!(duckdb_v2_table_function_set_init_global_callback(table, Some(scan::start)))?;
        call!(duckdb_v2_table_function_set_init_local_callback(table, Some(scan::start_thread)))?;
        call!(duckdb_v2_table_function_set_exec_callback(table, Some(scan::next_chunk)))?;
        call!(duckdb_v2_table_function_set_partition_data_callback(table, Some(scan::current_part)))?;
        call!(duckdb_v2_table_function_set_progress_callback(table, Some(scan::progress)))?;
        call!(duckdb_v2_extension_register_table_function(extension, table))?;

        let kind = sys::DUCKDB_V2_MACRO_FUNCTION_TYPE::DUCKDB_V2_MACRO_FUNCTION_TYPE_TABLE;
        let outer = own!(duckdb_v2_macro_function_create(factory, kind), duckdb_v2_macro_function_destroy)?;
        call!(duckdb_v2_macro_function_set_name(outer.handle, &text(function.name())))?;
        call!(duckdb_v2_macro_function_set_body(outer.handle, &text(&body)))?;
        let signature = get!(duckdb_v2_macro_function_get_signature(outer.handle))?;
        add_parameters(factory, signature, function, DUCKDB_V2_FUNCTION_PARAMETER_KIND_STANDARD)?;
        call!(duckdb_v2_extension_register_macro_function(extension, outer.handle))
    }
}

/// The parameters take any type, so that a wrong one gets the same error in every engine.
unsafe fn add_parameters(
    factory: Factory,
    signature: sys::duckdb_v2_function_signature_handle,
    function: Function,
    kind: sys::DUCKDB_V2_FUNCTION_PARAMETER_KIND,
) -> Result<()> {
    // SAFETY: the signature copies the names, types and values.
    unsafe {
        let any = plain_type(factory, TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_ANY)?;
        let integer = plain_type(factory, TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_INTEGER)?;
        let null = own!(duckdb_v2_value_create_null(factory, integer.handle), duckdb_v2_value_destroy)?;
        for (place, name) in function.parameters().iter().enumerate() {
            let default = if place < function.required() { std::ptr::null_mut() } else { null.handle };
            call!(duckdb_v2_function_signature_add_parameter(
                signature,
                &text(name),
                any.handle,
                default,
                kind
            ))?;
        }
    }
    Ok(())
}
