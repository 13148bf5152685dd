//! Expressions from the builder, in filters, reads, changes and indexes.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use pilum::{Index, NewColumns, Scan, SortKey, col, lit, when};

use crate::common::{batch, ints, table_of};
use crate::errors::assert_refused;

fn first_column(scan: Scan) -> Vec<i64> {
    scan.to_batch().unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
}

#[test]
fn expressions_filter_change_order_and_index() {
    let mut table = table_of(&batch([("w", ints([4, 9, 6])), ("h", ints([5, 0, 2]))]));
    table.add_columns(NewColumns::values([("area", col("w") * col("h"))])).unwrap();
    table.create_index(col("area") % 7, Index::BTree).unwrap();
    assert_eq!(table.count((col("area") % 7).equals_any([lit(6), col("h")])).unwrap(), 2);

    assert_refused(table.update().set("w", col("w") % col("h")).run(), "w % h: division by zero");
    table.update().set("w", when(col("h").gt(0), col("w") % col("h")).otherwise(7)).run().unwrap();
    let sums = table.scan().columns([(col("w") + col("h")).alias("sum")]);
    assert_eq!(first_column(sums.clone().order_by([SortKey::descending("sum")]).limit(2)), [9, 7]);
    assert_eq!(first_column(sums.sample(9, 1).order_by(["area"])), [7, 2, 9]);
}

#[test]
fn a_float_beside_an_integer_rounds_nothing() {
    let odd = (1 << 53) + 1;
    let mut table = table_of(&batch([("id", ints([odd]))]));
    table.update().set("id", col("id").call("coalesce", [lit(0.0)]) * 1.0).run().unwrap();
    assert_eq!(first_column(table.scan()), [odd]);
    assert_eq!((col("id") * 1.1).to_string(), "id * 1.1");
}
