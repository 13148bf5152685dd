//! `pilum._pilum`, the native half of the Python package.
//!
//! It converts arguments and results, and nothing else. The public signatures and their documentation are
//! in `python/pilum`, which calls these functions with positional arguments.

// The Arrow C interfaces and the signal handler need it.
#![allow(unsafe_code)]
// The functions take the arguments of Python's signatures.
#![allow(clippy::too_many_arguments)]

mod arguments;
mod blob;
mod branch;
mod call;
mod catalog;
mod chain;
mod change;
mod columns;
#[cfg(feature = "cli")]
mod command;
mod context;
#[cfg(feature = "datafusion")]
mod datafusion;
mod duckdb;
mod error;
mod export;
mod expression;
mod filter;
mod handle;
mod history;
mod import;
mod index;
mod interrupt;
mod logging;
mod open;
mod profile;
mod progress;
mod scan;
mod search;
mod shutdown;
mod storage;
mod take;
mod text;
mod values;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// The locks that hold handles and schemas rely on the GIL to be safe across a fork.
#[pyo3::pymodule(gil_used = true)]
mod _pilum {
    #[pymodule_export]
    use crate::blob::{BlobReader, append_blobs, open_blob};
    #[pymodule_export]
    use crate::branch::{branch, branches, branches_holding_removed, drop_branch, merge};
    #[pymodule_export]
    use crate::catalog::Catalog;
    #[pymodule_export]
    use crate::change::{
        Transaction, append, compact, convert_batch, delete, optimize, sort, update, upsert,
    };
    #[pymodule_export]
    use crate::columns::{
        NewColumns, cast_column, categories, drop_columns, id_ranges, rename_column, set_metadata,
    };
    #[cfg(feature = "cli")]
    #[pymodule_export]
    use crate::command::run_command;
    #[pymodule_export]
    use crate::context::{Context, share_cache};
    #[cfg(feature = "datafusion")]
    #[pymodule_export]
    use crate::datafusion::{DataFusionTable, DynamicFilterRule, TableFunctions};
    #[pymodule_export]
    use crate::duckdb::duckdb_extension;
    #[pymodule_export]
    use crate::expression::{Case, Column, Expr, call, col, lit, sql, when};
    #[pymodule_export]
    use crate::filter::{Filter, check_filter};
    #[pymodule_export]
    use crate::handle::Handle;
    #[pymodule_export]
    use crate::history::{
        Changes, changes, changes_from, checkout, cleanup, refresh, restore, tag, tags, untag, verify,
        versions,
    };
    #[pymodule_export]
    use crate::import::has_marked_field;
    #[pymodule_export]
    use crate::index::{IndexBuild, IndexOptions, create_index, drop_index, indexes, run_index_task, warm};
    #[pymodule_export]
    use crate::open::Place;
    #[pymodule_export]
    use crate::profile::Profile;
    #[pymodule_export]
    use crate::scan::{Batches, Scan, scan, scan_task};
    #[pymodule_export]
    use crate::search::{
        Search, hybrid_search, locate_search_task, measure_recall, run_search_task, text_search,
        vector_search,
    };
    #[pymodule_export]
    use crate::take::{default_key, get, take, take_ids};
    #[pymodule_export]
    use crate::text::{TextQuery, analyze, analyze_in, fuzzy, parse_text_query, phrase, prefix, words};
    #[pymodule_export]
    use crate::values::{build_column, build_rows, build_unpadded};

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
