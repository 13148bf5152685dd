//! The table provider: what is pushed down, and planning scans and inserts.

use std::sync::{Arc, PoisonError, RwLock};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion_catalog::{Session, TableProvider};
use datafusion_common::{Result, not_impl_err, plan_err};
use datafusion_expr::dml::InsertOp;
use datafusion_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion_physical_plan::ExecutionPlan;
use pilum::arrow_schema::{DataType, Field, Schema};
use pilum::{Filter, Table, ValueForm};
use pilum_engine::Relation;

use crate::bridge::export;
use crate::external;
use crate::filters::Translator;
use crate::insert::InsertExec;
use crate::scan::PilumExec;
use crate::statistics::statistics;

/// A table, or the hits of a search, for `SessionContext::register_table`.
///
/// Queries read the version that the table had when this was made, or that the last `INSERT` through it made.
/// A table's text comes as `Utf8View`, as it does from Parquet.
#[derive(Clone, Debug)]
pub struct PilumTable {
    relation: Arc<RwLock<Relation>>,
    schema: SchemaRef,
}

/// DataFusion is quickest on views, and rows that share a dictionary's entry then share its bytes.
fn form_of(field: &Field) -> Option<ValueForm> {
    (field.data_type() == &DataType::Utf8 || field.data_type() == &DataType::LargeUtf8)
        .then_some(ValueForm::Views)
        .filter(|_| field.extension_type_name().is_none())
}

fn schema_of(relation: &Relation) -> Result<SchemaRef> {
    let in_form = |field: &Arc<Field>| match form_of(field).filter(|_| relation.whole_table().is_some()) {
        Some(form) => Field::clone(field).with_data_type(form.data_type(field.data_type())),
        None => Field::clone(field),
    };
    let fields: Vec<_> = relation.schema().fields().iter().map(in_form).collect();
    export::schema(&Schema::new_with_metadata(fields, relation.schema().metadata().clone())).map(Arc::new)
}

impl PilumTable {
    /// Reads report to the [control](Table::with_control) that `table` has, and so to its profile.
    pub fn new(table: Table) -> Result<Self> {
        Self::of_relation(Relation::of_table(table, false).map_err(external)?)
    }

    /// As [`new`](Self::new), with one more column, `_rowid`. Each partition is in its order.
    pub fn with_row_id(table: Table) -> Result<Self> {
        Self::of_relation(Relation::of_table(table, true).map_err(external)?)
    }

    /// What a [`Function`](crate::Function) returned.
    pub fn of_relation(relation: Relation) -> Result<Self> {
        Ok(Self { schema: schema_of(&relation)?, relation: Arc::new(RwLock::new(relation)) })
    }

    fn relation(&self) -> Relation {
        self.relation.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The table, if rows can be inserted into it.
    pub(crate) fn insertable(&self) -> Result<Table> {
        match self.relation().whole_table() {
            Some(table) if table.schema().fields().len() == self.schema.fields().len() => Ok(table.clone()),
            _ => plan_err!("rows cannot be inserted into a search, or into a table that shows its row ids"),
        }
    }

    /// Moves on to the version that an insert made, unless another has made a later one.
    pub(crate) fn advance(&self, table: Table) -> Result<()> {
        let mut relation = self.relation.write().unwrap_or_else(PoisonError::into_inner);
        if relation.whole_table().is_some_and(|known| known.version() < table.version()) {
            *relation = Relation::of_table(table, false).map_err(external)?;
        }
        Ok(())
    }

    fn plan(
        &self,
        columns: &[usize],
        conditions: &[Expr],
        limit: Option<usize>,
        partitions: usize,
    ) -> Result<PilumExec> {
        let relation = self.relation();
        if schema_of(&relation)?.fields() != self.schema.fields() {
            return plan_err!("the table's columns have changed since it was registered; register it again");
        }
        let table = relation.whole_table();
        let filters: Vec<_> = table
            .iter()
            .flat_map(|table| {
                conditions.iter().map(|one| Translator { table, schema: &self.schema }.translate(one))
            })
            .filter_map(|pushed| Some(pushed?.filter))
            .collect();
        let filter = (!filters.is_empty()).then(|| Filter::all(filters));
        // Under a filter, DataFusion stops asking once it has enough.
        let limit = limit.filter(|_| conditions.is_empty()).map(|rows| rows as u64);
        let parts = relation.parts(columns, form_of, filter.clone(), limit).map_err(external)?;
        let statistics = statistics(&parts, table.filter(|_| limit.is_none()), filter.is_some())?;
        let schema = Arc::new(self.schema.project(columns)?);
        Ok(PilumExec::new(&relation, parts, schema, statistics, filter, partitions))
    }
}

#[async_trait]
impl TableProvider for PilumTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, conditions: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let relation = self.relation();
        let support = |condition: &&Expr| {
            let translator = relation.whole_table().map(|table| Translator { table, schema: &self.schema });
            match translator.and_then(|translator| translator.translate(condition)) {
                Some(pushed) if pushed.is_exact => TableProviderFilterPushDown::Exact,
                Some(_) => TableProviderFilterPushDown::Inexact,
                None => TableProviderFilterPushDown::Unsupported,
            }
        };
        Ok(conditions.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        conditions: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let partitions = session.config().target_partitions();
        let (provider, conditions) = (self.clone(), conditions.to_vec());
        // Planning reads metadata, and may run a search.
        Ok(Arc::new(
            blocking::unblock(move || provider.plan(&columns, &conditions, limit, partitions)).await?,
        ))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.insertable()?;
        if operation == InsertOp::Replace {
            return not_impl_err!("REPLACE INTO a pilum table; use its upsert");
        }
        Ok(Arc::new(InsertExec::new(self.clone(), input, operation == InsertOp::Overwrite)))
    }
}
