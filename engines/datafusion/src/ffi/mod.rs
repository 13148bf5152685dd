//! Exports to a DataFusion in another library, such as Python's. That must have the [major version](MAJOR_VERSION)
//! that this was built with.

mod codec;
mod rule;

use std::sync::{Arc, LazyLock};

use datafusion_execution::{TaskContext, TaskContextProvider};
use datafusion_ffi::physical_optimizer::FFI_PhysicalOptimizerRule;
use datafusion_ffi::table_provider::FFI_TableProvider;

use crate::PilumTable;

/// The major version of DataFusion that can load these.
pub const MAJOR_VERSION: u64 = 55;

/// Filters are decoded without a session, so a table may outlive the one that it was first given to.
struct NoSession(Arc<TaskContext>);

impl TaskContextProvider for NoSession {
    fn task_ctx(&self) -> Arc<TaskContext> {
        self.0.clone()
    }
}

/// `table`, for any number of sessions.
pub fn table_provider(table: PilumTable) -> FFI_TableProvider {
    static CONTEXT: LazyLock<Arc<NoSession>> = LazyLock::new(|| Arc::new(NoSession(Arc::default())));
    let context: Arc<dyn TaskContextProvider> = CONTEXT.clone();
    FFI_TableProvider::new(Arc::new(table), true, None, &context, Some(Arc::new(codec::NamesOnly)))
}

/// The optimizer rule that a session needs for the dynamic filters of its joins and top-k to reach those tables.
/// DataFusion does not pass them between libraries by itself. The rule leaves the plan's nodes as they are.
pub fn dynamic_filter_rule() -> FFI_PhysicalOptimizerRule {
    FFI_PhysicalOptimizerRule::new(Arc::new(rule::ConnectDynamicFilters), None)
}
