//! `pilum_scan`, `vector_search` and `full_text_search` as DataFusion's table functions.

use std::sync::Arc;

use datafusion_catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion_common::{Result, plan_err};
use datafusion_expr::Expr;
use pilum_engine::{Argument, Function, Tables};

use crate::bridge::import;
use crate::external;
use crate::provider::PilumTable;

/// Each function's name, and what `SessionContext::register_udtf` takes. `tables` says how paths are opened.
/// Whoever writes the SQL can then read any table that the process can.
pub fn table_functions(tables: Tables) -> [(&'static str, Arc<dyn TableFunctionImpl>); 3] {
    let tables = Arc::new(tables);
    Function::ALL
        .map(|function| (function.name(), Arc::new(TableFunction { function, tables: tables.clone() }) as _))
}

#[derive(Debug)]
struct TableFunction {
    function: Function,
    tables: Arc<Tables>,
}

impl TableFunctionImpl for TableFunction {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let mut arguments = Vec::new();
        for expr in call.exprs() {
            let Expr::Literal(value, _) = expr else {
                return plan_err!("{} takes constants, in that order, and not {expr}", self.function);
            };
            arguments.extend(Argument::from_array(&import::array(&value.to_array()?)?).map_err(external)?);
        }
        Ok(Arc::new(PilumTable::of_relation(
            self.function.call(&arguments, &self.tables).map_err(external)?,
        )?))
    }
}
