//! The plan node that reads a table or fetches hits, and what the nodes above it tell it.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::SchemaRef;
use datafusion_common::config::ConfigOptions;
use datafusion_common::stats::Precision;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{Result, Statistics, internal_err};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_expr::Expr;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, SortOrderPushdownResult,
    StatisticsArgs, apply_expression_roots,
};
use pilum::{Filter, Table};
use pilum_engine::{Parts, ROW_ID, Relation};

use crate::dynamic::{DynamicFilter, Inputs};
use crate::partition::Partition;

/// What a scan may use to read less. Its rows are right without.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints {
    pub filters: Vec<DynamicFilter>,
    /// The first key of a sort above, and whether it descends.
    pub order: Option<(String, bool)>,
}

#[derive(Clone, Debug)]
pub(crate) struct PilumExec {
    /// `None` for hits.
    table: Option<Table>,
    parts: Parts,
    filter: Option<Filter>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    /// A plan in another library cannot be rebuilt from here, so its hints are added in place.
    hints: Arc<Mutex<Hints>>,
    metrics: ExecutionPlanMetricsSet,
}

impl PilumExec {
    pub fn new(
        relation: &Relation,
        parts: Parts,
        schema: SchemaRef,
        statistics: Statistics,
        filter: Option<Filter>,
        most_partitions: usize,
    ) -> Self {
        let table = relation.whole_table().cloned();
        // Hits stay in one partition, and so best first.
        let partitions = if table.is_some() { parts.count().clamp(1, most_partitions.max(1)) } else { 1 };
        let has_row_id = table.as_ref().is_some_and(|table| table.schema().field_with_name(ROW_ID).is_err());
        let row_id = Column::new_with_schema(ROW_ID, &schema).ok().filter(|_| has_row_id);
        let orderings =
            row_id.map(|column| [PhysicalSortExpr::new_default(Arc::new(column)).asc().nulls_last()]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema, orderings),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            table,
            parts,
            filter,
            statistics: Arc::new(statistics),
            properties: Arc::new(properties),
            hints: Arc::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn hints(&self) -> Hints {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn add_filter(&self, filter: DynamicFilter) {
        if filter.has_coded_integers(&self.schema()) {
            return;
        }
        let filters = &mut self.hints.lock().unwrap_or_else(PoisonError::into_inner).filters;
        if !filters.iter().any(|known| known.expr.expression_id() == filter.expr.expression_id()) {
            filters.push(filter);
        }
    }

    /// Whether it will read first the rows that `key`, which is written on `inputs`, sorts first.
    pub fn prefer_order(&self, key: &PhysicalSortExpr, inputs: &Inputs) -> bool {
        let Some(Expr::Column(column)) = inputs.value(&key.expr) else { return false };
        let is_free =
            self.table.is_some() && self.properties.output_ordering().is_none() && self.parts.count() > 1;
        if is_free {
            self.hints.lock().unwrap_or_else(PoisonError::into_inner).order =
                Some((column.name, key.options.descending));
        }
        is_free
    }

    fn with_hints(&self, hints: Hints) -> Self {
        Self { hints: Arc::new(Mutex::new(hints)), ..self.clone() }
    }
}

impl DisplayAs for PilumExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "PilumExec: parts={}, projection=[{}]", self.parts.count(), names.join(", "))?;
        if let Some(filter) = &self.filter {
            write!(f, ", filter={filter}")?;
        }
        self.hints().filters.iter().try_for_each(|filter| write!(f, ", {}", filter.expr))
    }
}

impl ExecutionPlan for PilumExec {
    fn name(&self) -> &str {
        "PilumExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// A join computes its filter only if it finds it here.
    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.hints().filters.into_iter().map(|filter| filter.expr), visit)
    }

    /// Each round of a recursive query has other rows, so the filters of the last do not hold.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.with_hints(Hints::default())))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let scan = self.with_hints(self.hints());
        let filters = offered.parent_filters.iter().map(|parent| parent.filter.clone());
        for expr in filters.filter(|expr| expr.expression_id().is_some()) {
            scan.add_filter(DynamicFilter { expr, inputs: Inputs::of_scan(&self.schema()) });
        }
        let answers = vec![PushedDown::No; offered.parent_filters.len()];
        Ok(FilterPushdownPropagation::with_parent_pushdown_result(answers).with_updated_node(Arc::new(scan)))
    }

    fn try_pushdown_sort(
        &self,
        keys: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        let scan = self.with_hints(self.hints());
        Ok(match keys.first() {
            Some(key) if scan.prefer_order(key, &Inputs::of_scan(&self.schema())) => {
                SortOrderPushdownResult::Inexact { inner: Arc::new(scan) }
            }
            _ => SortOrderPushdownResult::Unsupported,
        })
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        asked: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let partitions = self.properties.partitioning.partition_count();
        let is_share = asked.partition().is_some() && partitions > 1;
        if !is_share && self.hints().filters.is_empty() {
            return Ok(self.statistics.clone());
        }
        let mut guess = Statistics::clone(&self.statistics).to_inexact();
        if is_share {
            guess.num_rows = Precision::Inexact((self.parts.estimated_rows() as usize).div_ceil(partitions));
        }
        Ok(Arc::new(guess))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, number: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let count = self.properties.partitioning.partition_count();
        if number >= count {
            return internal_err!("PilumExec has no partition {number}");
        }
        let partition = Partition {
            table: self.table.clone(),
            parts: self.parts.clone(),
            schema: self.schema(),
            hints: self.hints(),
            batch_size: context.session_config().batch_size(),
            metrics: BaselineMetrics::new(&self.metrics, number),
        };
        Ok(partition.stream(number, count))
    }
}
