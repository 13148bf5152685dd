//! The plan node of `INSERT INTO` and `INSERT OVERWRITE`, which makes one commit.
//!
//! DataFusion's own sink reads one partition, and across libraries its demand for just one is not passed on.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{Result, internal_err};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::stream::{self, StreamExt};
use pilum::arrow_schema::ArrowError;

use crate::bridge::import;
use crate::external;
use crate::provider::PilumTable;

#[derive(Debug)]
pub(crate) struct InsertExec {
    target: PilumTable,
    input: Arc<dyn ExecutionPlan>,
    overwrites: bool,
    properties: Arc<PlanProperties>,
}

impl InsertExec {
    pub fn new(target: PilumTable, input: Arc<dyn ExecutionPlan>, overwrites: bool) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { target, input, overwrites, properties: Arc::new(properties) }
    }
}

/// Returns the number of rows.
async fn write(target: PilumTable, inputs: Vec<SendableRecordBatchStream>, overwrites: bool) -> Result<u64> {
    let mut table = target.insertable()?;
    let schema = table.schema().clone();
    let given = Arc::new(import::schema(&inputs[0].schema())?);
    let mut rows = 0;
    let batches = stream::select_all(inputs).map(|batch| {
        let batch = batch.and_then(|batch| import::batch(&batch, &given));
        let batch = batch.map_err(|error| ArrowError::ExternalError(Box::new(error)))?;
        rows += batch.num_rows() as u64;
        // An overwrite would else give the table the types that DataFusion knows it by.
        pilum::convert_batch(&batch, &schema, false)
    });
    let written = match overwrites {
        true => table.overwrite_stream(schema.clone(), batches).await,
        false => table.append_stream(schema.clone(), batches).await,
    };
    written.map_err(external)?;
    target.advance(table)?;
    Ok(rows)
}

impl DisplayAs for InsertExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PilumInsertExec: overwrites={}", self.overwrites)
    }
}

impl ExecutionPlan for InsertExec {
    fn name(&self) -> &str {
        "PilumInsertExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("PilumInsertExec has one child") };
        Ok(Arc::new(Self::new(self.target.clone(), input.clone(), self.overwrites)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = 0..self.input.output_partitioning().partition_count();
        if partition > 0 || partitions.is_empty() {
            return internal_err!("PilumInsertExec has one partition, and its input one at least");
        }
        let inputs =
            partitions.map(|number| self.input.execute(number, context.clone())).collect::<Result<_>>()?;
        let (written, schema) = (write(self.target.clone(), inputs, self.overwrites), self.schema());
        let count = async move {
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![written.await?]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(count))))
    }
}
