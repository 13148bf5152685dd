//! Connects the dynamic filters in another library's plan to the scans below them.
//!
//! Its nodes show only their names, columns and expressions, so a filter goes down through just those that are
//! known to keep each row's values.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_session::PhysicalOptimizerRule;

use crate::dynamic::{DynamicFilter, Inputs};
use crate::scan::PilumExec;

#[derive(Debug)]
pub(super) struct ConnectDynamicFilters;

impl PhysicalOptimizerRule for ConnectDynamicFilters {
    fn name(&self) -> &str {
        "pilum_dynamic_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut pending = vec![&plan];
        while let Some(node) = pending.pop() {
            let children = node.children();
            match (node.name(), &children[..]) {
                // Each round has other rows, and a scan is not told when the next begins.
                ("RecursiveQueryExec", _) => continue,
                ("HashJoinExec", [_, probe]) => drop(connect(node, probe)),
                ("SortExec(TopK)", [input]) if config.optimizer.enable_topk_dynamic_filter_pushdown => {
                    if let Some(((scan, inputs), keys)) = connect(node, input).zip(node.output_ordering()) {
                        scan.prefer_order(keys.first(), &inputs);
                    }
                }
                _ => {}
            }
            pending.extend(children);
        }
        Ok(plan)
    }
}

/// Gives the filters that `producer` has for `input` to the scan that feeds that.
fn connect<'a>(
    producer: &Arc<dyn ExecutionPlan>,
    input: &'a Arc<dyn ExecutionPlan>,
) -> Option<(&'a PilumExec, Inputs)> {
    let (scan, inputs) = source(input)?;
    for expr in producer.dynamic_expressions_produced() {
        scan.add_filter(DynamicFilter { expr, inputs: inputs.clone() });
    }
    Some((scan, inputs))
}

/// The scan that the rows of `node` come from, and its columns in terms of that scan's.
fn source(node: &Arc<dyn ExecutionPlan>) -> Option<(&PilumExec, Inputs)> {
    if let Some(scan) = node.downcast_ref::<PilumExec>() {
        return Some((scan, Inputs::of_scan(&scan.schema())));
    }
    let [child] = node.children()[..] else { return None };
    let (scan, below) = source(child)?;
    let schema = node.schema();
    let names = schema.fields().iter().map(|field| field.name().clone());
    let values: Vec<_> = match node.name() {
        "CooperativeExec" | "RepartitionExec" => return Some((scan, below)),
        // These may hide a limit, which must see every row if it takes the first in some order.
        "CoalescePartitionsExec" | "FilterExec" if child.output_ordering().is_none() => {
            let value_of = |name: String| match &below
                .0
                .iter()
                .filter(|input| input.0 == name)
                .collect::<Vec<_>>()[..]
            {
                [only] => only.1.clone(),
                _ => None,
            };
            names.clone().map(value_of).collect()
        }
        "ProjectionExec" => {
            let mut values = Vec::new();
            let noted = node.apply_expressions(&mut |expr| {
                values.push(below.value(expr));
                Ok(TreeNodeRecursion::Continue)
            });
            noted.ok().filter(|_| values.len() == names.len())?;
            values
        }
        _ => return None,
    };
    Some((scan, Inputs(names.zip(values).collect())))
}
