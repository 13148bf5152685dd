//! pilum's tables and searches in DataFusion.
//!
//! [`PilumTable`] is a table provider. It reads in partitions, has exact statistics, takes `INSERT INTO`, and pushes
//! down columns, filters, limits, and the dynamic filters of joins and top-k. [`table_functions`] are `pilum_scan`,
//! `vector_search` and `full_text_search`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::prelude::SessionContext;
//! use pilum_datafusion::{PilumTable, Tables, table_functions};
//!
//! async fn vans() -> Result<(), Box<dyn std::error::Error>> {
//!     let session = SessionContext::new();
//!     session.register_table("scenes", Arc::new(PilumTable::new(pilum::Table::open("scenes")?)?))?;
//!     for (name, function) in table_functions(Tables::default()) {
//!         session.register_udtf(name, function);
//!     }
//!     Ok(session.sql("SELECT count(*) FROM scenes WHERE vehicle = 'van'").await?.show().await?)
//! }
//! ```

mod bridge;
mod dynamic;
#[cfg(feature = "ffi")]
pub mod ffi;
mod filters;
mod functions;
mod insert;
mod partition;
mod provider;
mod scan;
mod statistics;

pub use functions::table_functions;
pub use pilum_engine::{Argument, Function, Relation, Tables};
pub use provider::PilumTable;

fn external(error: impl Into<pilum::Error>) -> datafusion_common::DataFusionError {
    datafusion_common::DataFusionError::External(Box::new(error.into()))
}
