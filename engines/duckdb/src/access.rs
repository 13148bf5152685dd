//! Holds pilum to the limits that a database sets on reaching files, as pilum does its own I/O.

use crate::api::{Context, Failure, Result, call, get, text};

/// Fails if `enable_external_access`, `allowed_directories` or `disabled_filesystems` keeps DuckDB from `path`.
pub(crate) unsafe fn check(context: Context, path: &str) -> Result<()> {
    // SAFETY: the handles belong to `context`, and the texts outlive the calls.
    unsafe {
        if !path.contains("://") {
            let files = get!(duckdb_v2_context_get_file_system(context))?;
            return get!(duckdb_v2_file_system_path_exists(files, &text(path))).map(drop);
        }
        // To look at a URL, DuckDB would install an extension of its own.
        let config = get!(duckdb_v2_context_get_config(context))?;
        let mut value =
            crate::api::Owned::new(std::ptr::null_mut(), crate::api::sys::duckdb_v2_value_destroy);
        let mut scope = std::mem::MaybeUninit::zeroed();
        let name = text("enable_external_access");
        call!(duckdb_v2_config_get_option_value(config, &name, &raw mut value.handle, scope.as_mut_ptr()))?;
        if !get!(duckdb_v2_value_get_bool(value.handle))? {
            return Err(Failure::invalid(format!(
                "{path} cannot be reached, as enable_external_access is off"
            )));
        }
        match path.strip_prefix("file://") {
            Some(local) if local.starts_with('/') && !local.contains(['%', ':']) => check(context, local),
            Some(_) => Err(Failure::invalid(format!("give {path} as a plain path"))),
            None => Ok(()),
        }
    }
}
