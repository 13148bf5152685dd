//! Decodes the filters that another library offers. Their functions are only matched by name, and never called.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion_catalog::TableProvider;
use datafusion_common::{Result, TableReference, not_impl_err};
use datafusion_execution::TaskContext;
use datafusion_expr::{
    ColumnarValue, Extension, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature,
    HigherOrderUDF, HigherOrderUDFImpl, LambdaParametersProgress, LogicalPlan, ScalarUDF, ValueOrLambda,
    Volatility, create_udf,
};
use datafusion_proto::logical_plan::LogicalExtensionCodec;

#[derive(Debug)]
pub(super) struct NamesOnly;

fn refused<T>() -> Result<T> {
    not_impl_err!("pilum only reads the filters of another library's plan")
}

impl LogicalExtensionCodec for NamesOnly {
    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(create_udf(
            name,
            Vec::new(),
            DataType::Null,
            Volatility::Immutable,
            Arc::new(|_| refused()),
        )))
    }

    fn try_decode_higher_order_function(&self, name: &str, _: &[u8]) -> Result<Arc<HigherOrderUDF>> {
        let signature = HigherOrderSignature::variadic_any(Volatility::Immutable);
        Ok(Arc::new(HigherOrderUDF::new_from_impl(HigherOrderName { name: name.to_owned(), signature })))
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        refused()
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        refused()
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        refused()
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        refused()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct HigherOrderName {
    name: String,
    signature: HigherOrderSignature,
}

impl HigherOrderUDFImpl for HigherOrderName {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn lambda_parameters(
        &self,
        _: usize,
        _: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        refused()
    }

    fn return_field_from_args(&self, _: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        refused()
    }

    fn invoke_with_args(&self, _: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        refused()
    }
}
