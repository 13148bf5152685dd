//! The `measure-recall` command, and its file of queries.

use std::path::PathBuf;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_schema::DataType;
use serde_json::json;

use super::arguments::RecallArguments;
use super::error::{Error, Result};
use super::import::{Import, ReadOptions};
use super::output::Printer;
use crate::{Filter, Queries, Table};

pub(super) fn measure(table: &Table, arguments: RecallArguments, output: &Printer) -> Result<()> {
    let RecallArguments { column, queries, k, recall, filter, options, .. } = arguments;
    let mut measure = table.measure_recall(column.as_str()).k(k).recall(recall);
    if let Some(file) = queries {
        measure = measure.queries(read_queries(file, &column, &options, output)?);
    }
    if let Some(text) = filter {
        measure = measure.filter(Filter::parse(&text)?);
    }
    let reached = (measure.run()? * 1e4).round() / 1e4;
    output.report(&json!({ "k": k, "recall": reached }))
}

fn read_queries(file: PathBuf, column: &str, options: &ReadOptions, output: &Printer) -> Result<Queries> {
    let import = Import::inspect(&[file], None, options, None, &output.bar)?;
    import.feed(|batches| {
        let schema = batches.schema();
        let at =
            if schema.fields().len() == 1 { 0 } else { schema.index_of(column).map_err(Error::invalid)? };
        let lists_of_floats = DataType::new_large_list(DataType::Float32, true);
        let mut values = Vec::new();
        let mut dimension = None;
        for batch in batches {
            let batch = batch.map_err(Error::invalid)?;
            let lists = arrow_cast::cast(batch.column(at), &lists_of_floats).map_err(Error::invalid)?;
            for query in lists.as_list::<i64>().iter() {
                let query = query.filter(|query| query.null_count() == 0);
                let query = query
                    .ok_or_else(|| Error::invalid("a query is null, or has a value that is no number"))?;
                if *dimension.get_or_insert(query.len()) != query.len() {
                    return Err(Error::invalid("the queries are not all of one length"));
                }
                values.extend(query.as_primitive::<Float32Type>().values());
            }
        }
        Ok(Queries::matrix(values, dimension.ok_or_else(|| Error::invalid("the file has no queries"))?))
    })
}
