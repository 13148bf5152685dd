//! A checked-in table for each format version, with every layout and index, which every later release must read.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use arrow_schema::{Field, Schema};
use pilum::{Control, Counter, Filter, FullText, Index, IvfPq, Metric, Profile, Table, TextMode, col};

use crate::common::{ints, ints_of, stream, table_of};
use crate::golden::{ROWS, column, mix};
use crate::vectors;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/golden_table/v1");
const DIMENSION: u64 = 32;

fn rows() -> RecordBatch {
    let point = |at: u64| (mix(at) >> 40) as f32 / 65_537.0;
    let blob = |row: u64| row.is_multiple_of(300).then(|| vec![row as u8; 70_000 * (row as usize / 900) + 5]);
    let added: [(&str, ArrayRef); 3] = [
        ("id", ints(0..ROWS as i64)),
        ("embedding", Arc::new(vectors((0..ROWS * DIMENSION).map(point), DIMENSION as i32, None))),
        ("blob", column::<BinaryArray, _>(blob)),
    ];
    let (schema, mut columns, _) = crate::golden::rows().into_parts();
    let mut fields = schema.fields().to_vec();
    for (name, array) in added {
        fields.push(Field::new(name, array.data_type().clone(), true).into());
        columns.push(array);
    }
    RecordBatch::try_new(Schema::new(fields).into(), columns).unwrap()
}

#[test]
fn the_golden_table_holds_every_layout_and_reads_back() {
    let table = Table::open(PATH).unwrap();
    table.verify_history().unwrap();
    assert!(table.scan().to_batch().unwrap().columns() == rows().columns());
    let layouts: BTreeSet<_> = table.describe().unwrap().iter().map(|pages| pages.layout.name()).collect();
    assert_eq!(Vec::from_iter(layouts), ["blob", "constant", "full-zip", "mini-block", "sparse"]);
    let mut blob = Vec::new();
    table.open_blob("blob", 900).unwrap().unwrap().read_to_end(&mut blob).unwrap();
    assert!(blob == [132; 70_005]);
}

#[test]
fn each_golden_index_answers_as_a_table_without_indexes_does() {
    let (golden, plain, profile) = (Table::open(PATH).unwrap(), table_of(&rows()), Profile::new());
    let kinds = golden.indexes().unwrap().into_iter().filter(|info| info.indexed_rows == ROWS);
    let kinds: BTreeSet<_> = kinds.map(|info| info.index.name()).collect();
    assert_eq!(Vec::from_iter(kinds), ["bitmap", "btree", "full_text", "ivf_pq", "label_list"]);
    let golden = golden.with_control(Control::new().profile(&profile));

    let filters: [Filter; 3] =
        [col("slope").eq(4700), col("string_dictionary").eq("suv "), col("lists").has_any([11, 13])];
    for filter in filters {
        let before = profile.count(Counter::RowsFromIndex);
        let count = golden.count(filter.clone()).unwrap();
        assert!(count > 0 && count == plain.count(filter.clone()).unwrap(), "{filter}");
        assert!(profile.count(Counter::RowsFromIndex) > before, "{filter} used no index");
    }

    let phrase = |table: &Table| {
        table.search_text("symbols", "bus suv bus").mode(TextMode::Phrase).columns(["id"]).run().unwrap()
    };
    assert_eq!(phrase(&golden).num_rows(), 10);
    assert_eq!(ints_of(&phrase(&golden), "id"), ints_of(&phrase(&plain), "id"));

    let query = rows()["embedding"].as_fixed_size_list().value(7);
    let nearest = |table: &Table| {
        let search = table.search("embedding", query.as_primitive::<Float32Type>().values());
        ints_of(&search.k(3).probes(1000).recall(0.999).columns(["id"]).run().unwrap(), "id")
    };
    assert_eq!(nearest(&golden), nearest(&plain));
    assert!(profile.count(Counter::Partitions) > 0);
}

#[test]
fn a_vector_index_of_version_1_meets_its_recall_with_no_calibration() {
    let golden = Table::open(PATH).unwrap();
    let trained = golden.indexes().unwrap().into_iter().find_map(|info| info.trained).unwrap();
    assert_eq!((trained.bits, trained.recall), (4.0, None));
    let profile = Profile::new();
    let measure = golden.measure_recall("embedding").control(Control::new().profile(&profile));
    assert!(measure.run().unwrap() >= 0.95);
    assert!(profile.count(Counter::Partitions) > 0);
}

#[test]
#[ignore = "run by hand, to add the table of a new format version"]
fn write_the_golden_table() {
    let mut table = Table::at(PATH).blobs(["blob"]).write(stream(&rows())).unwrap();
    let indexes = [
        ("slope", Index::BTree),
        ("string_dictionary", Index::Bitmap),
        ("lists", Index::LabelList),
        ("symbols", FullText::default().into()),
        ("embedding", IvfPq::new(Metric::L2).into()),
    ];
    table
        .transaction(|table| {
            indexes.into_iter().try_for_each(|(column, index)| table.create_index(column, index))
        })
        .unwrap();
}
