//! The provider in a DataFusion of the same library. Python's tests compare every type with rows in memory.

use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::{SessionConfig, SessionContext};
use pilum::arrow_array::types::Float32Type;
use pilum::arrow_array::{ArrayRef, FixedSizeListArray, Int64Array, RecordBatch, StringArray};
use pilum::{Control, Counter, Index, MemoryStorage, Profile, Table};
use pilum_datafusion::{PilumTable, Tables, table_functions};

const ROWS: i64 = 1_000_000;

/// `key` is a shuffle of `id`.
fn events() -> Table {
    let ints =
        |value: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..ROWS).map(value))) as ArrayRef;
    let kinds =
        Arc::new(StringArray::from_iter_values((0..ROWS).map(|id| ["sedan", "van"][id as usize % 2])));
    let rows = RecordBatch::try_from_iter([
        ("id", ints(|id| id)),
        ("key", ints(|id| id * 7919 % ROWS)),
        ("kind", kinds),
    ]);
    Table::create(Arc::new(MemoryStorage::default()), rows.unwrap()).unwrap()
}

fn session_on(table: &Table, config: SessionConfig) -> (SessionContext, Profile) {
    let profile = Profile::new();
    let table = table.clone().with_control(Control::new().profile(&profile));
    let session = SessionContext::new_with_config(config.with_target_partitions(2));
    session.register_table("t", Arc::new(PilumTable::new(table.clone()).unwrap())).unwrap();
    session.register_table("with_ids", Arc::new(PilumTable::with_row_id(table).unwrap())).unwrap();
    (session, profile)
}

/// Each row as its cells with spaces between.
async fn ask(session: &SessionContext, sql: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for batch in session.sql(sql).await.unwrap().collect().await.unwrap() {
        let line = |row| {
            batch
                .columns()
                .iter()
                .map(|column| array_value_to_string(column, row).unwrap())
                .collect::<Vec<_>>()
        };
        lines.extend((0..batch.num_rows()).map(|row| line(row).join(" ")));
    }
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_and_extremes_read_no_rows() {
    let (session, profile) = session_on(&events(), SessionConfig::new());
    assert_eq!(
        ask(&session, "SELECT count(*), count(kind), min(key), max(id) FROM t").await,
        ["1000000 1000000 0 999999"]
    );
    assert_eq!(profile.count(Counter::RowsRead), 0);
    assert_eq!(
        ask(&session, "SELECT count(*), max(id) FROM t WHERE id < 10 AND kind LIKE 's%'").await,
        ["5 8"]
    );
    assert_eq!(profile.count(Counter::RowsRead), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_of_few_keys_reads_few_rows_and_asks_an_index() {
    let mut table = events();
    table.create_index("key", Index::BTree).unwrap();
    let partitioned = SessionConfig::new()
        .set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0)
        .set_usize("datafusion.optimizer.hash_join_single_partition_threshold_rows", 0);
    for config in [SessionConfig::new(), partitioned] {
        let (session, profile) = session_on(&table, config);
        let keys: Vec<_> = (0..100).map(|number| format!("({})", number * 9973)).collect();
        let sql = format!(
            "SELECT count(kind), sum(key) FROM t JOIN (VALUES {}) keys(key) USING (key)",
            keys.join(", ")
        );
        assert_eq!(ask(&session, &sql).await, [format!("100 {}", 4950 * 9973)]);
        assert_eq!(profile.count(Counter::RowsRead), 100);
        assert!(profile.count(Counter::RowsFromIndex) > 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_starts_at_the_promising_end_and_skips_the_rest() {
    let (session, profile) = session_on(&events(), SessionConfig::new());
    assert_eq!(
        ask(&session, "SELECT id, kind FROM t ORDER BY id DESC LIMIT 2").await,
        ["999999 van", "999998 sedan"]
    );
    assert!(profile.count(Counter::RowsRead) < ROWS as u64 / 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_order_of_row_ids_needs_no_sort() {
    let (session, _) = session_on(&events(), SessionConfig::new());
    let sql = "SELECT _rowid, id FROM with_ids WHERE id % 300000 = 0 ORDER BY _rowid";
    assert_eq!(ask(&session, sql).await, ["0 0", "300000 300000", "600000 600000", "900000 900000"]);
    let plan = ask(&session, &format!("EXPLAIN {sql}")).await.concat();
    assert!(plan.contains("PilumExec") && !plan.contains("SortExec"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_is_one_commit_that_the_next_query_sees() {
    let mut table = events();
    let (session, _) = session_on(&table, SessionConfig::new());
    assert_eq!(
        ask(&session, "INSERT INTO t SELECT -id, key, 'bus' FROM t WHERE key % 4 = 0").await,
        ["250000"]
    );
    assert_eq!(ask(&session, "SELECT count(*) FROM t WHERE kind = 'bus'").await, ["250000"]);
    let failing = session.sql("INSERT INTO t SELECT 1 / (id - 999999), key, kind FROM t").await.unwrap();
    assert!(failing.collect().await.unwrap_err().to_string().contains("Divide by zero"));
    let schema = table.schema().clone();
    assert_eq!(ask(&session, "INSERT OVERWRITE t VALUES (1, 2, 'van')").await, ["1"]);
    table.refresh().unwrap();
    assert_eq!((table.version(), table.len(), table.schema()), (3, 1, &schema));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_statement_searches_and_joins() {
    let folder = tempfile::tempdir().unwrap();
    let points = (0..100).map(|id| Some([Some(id as f32), Some(0.0)]));
    let rows = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(0..100)) as ArrayRef),
        ("point", Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(points, 2))),
        (
            "note",
            Arc::new(StringArray::from_iter_values(
                (0..100).map(|id| if id % 2 == 0 { "rain" } else { "fog" }),
            )),
        ),
    ]);
    Table::create(folder.path(), rows.unwrap()).unwrap();
    let session = SessionContext::new();
    for (name, function) in table_functions(Tables::default()) {
        session.register_udtf(name, function);
    }
    let path = folder.path().display();
    let sql = format!(
        "SELECT near.id FROM vector_search('{path}', 'point', [50.2, 0], 4, 'id != 50') near
         JOIN full_text_search('{path}', 'note', 'rain', 100) words USING (id) ORDER BY _distance"
    );
    assert_eq!(ask(&session, &sql).await, ["52", "48"]);
    let error = session.sql(&format!("SELECT * FROM pilum_scan('{path}', 1.5)")).await.unwrap_err();
    assert!(error.to_string().contains("version must be a version number"), "{error}");
}
