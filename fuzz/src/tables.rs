//! Targets for tables and their indexes.

use std::sync::{Arc, LazyLock};

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{
    ArrayRef, FixedSizeListArray, Float64Array, Int64Array, RecordBatch, RecordBatchIterator,
    RecordBatchReader, StringArray, TimestampMillisecondArray,
};
use pilum::{
    Access, Expr, Filter, FullText, Index, IvfPq, MemoryStorage, Metric, Storage, Table, TextMode, TextQuery,
    col,
};

use crate::{CONTEXT, MOST_ROWS, check, edits};

const DIMENSIONS: usize = 8;
const WORDS: [&str; 6] = ["rain", "night", "tunnel", "cyclist", "snow", "glare"];

fn scenes(ids: std::ops::Range<i64>) -> impl RecordBatchReader {
    let mut random = fastrand::Rng::with_seed(ids.start as u64);
    let mut word = || random.choice(WORDS).unwrap();
    let mut labels = ListBuilder::new(StringBuilder::new());
    ids.clone().for_each(|id| labels.append_value((0..id % 3).map(|_| Some(word()))));
    let kinds: StringArray = ids.clone().map(|id| (id % 9 > 0).then(&mut word)).collect();
    let notes =
        StringArray::from_iter_values(ids.clone().map(|id| format!("{} {} n{}", word(), word(), id % 150)));
    let vectors = ids.clone().map(|_| Some([(); DIMENSIONS].map(|()| Some(random.f32()))));
    let columns: [(_, ArrayRef); 7] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
        (
            "speed",
            Arc::new(Float64Array::from_iter_values(ids.clone().map(|id| (id * 37 % 100) as f64 / 4.0))),
        ),
        ("time", Arc::new(TimestampMillisecondArray::from_iter_values(ids.map(|id| id * 3_600_000)))),
        ("kind", Arc::new(kinds)),
        ("labels", Arc::new(labels.finish())),
        ("note", Arc::new(notes)),
        (
            "vector",
            Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(
                vectors,
                DIMENSIONS as i32,
            )),
        ),
    ];
    let batch =
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap();
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}

/// A valid table, and those of its files that inputs edit.
struct Subject {
    storage: Arc<dyn Storage>,
    files: Vec<(String, Vec<u8>)>,
}

impl Subject {
    fn new(rows: i64, extensions: &[&str], prepare: impl FnOnce(&mut Table) -> pilum::Result<()>) -> Self {
        let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
        let mut table = Table::at(storage.clone()).context(CONTEXT.clone()).write(scenes(0..rows)).unwrap();
        prepare(&mut table).unwrap();
        table.cleanup(std::time::Duration::ZERO).unwrap();
        // Roots are listed newest first, and only the newest is read.
        let listed = [("versions", 1), ("files", usize::MAX)].into_iter().flat_map(|(folder, limit)| {
            storage
                .list(folder, limit)
                .unwrap()
                .into_iter()
                .map(move |entry| format!("{folder}/{}", entry.name))
        });
        let edited = listed.filter(|path| extensions.iter().any(|extension| path.ends_with(extension)));
        let mut files: Vec<(_, Vec<u8>)> =
            edited.map(|path| (path.clone(), storage.read(&path).unwrap().into())).collect();
        assert!(!files.is_empty(), "the table has no file to edit");
        // Names are random, so this order is what lets an input be run again.
        files.sort_by_key(|(_, bytes)| bytes.len());
        Subject { storage, files }
    }

    fn read_edited(&self, input: &[u8], read: impl FnOnce(&Table)) {
        let ((path, file), edits) = edits::choose(&self.files, input);
        self.storage.replace(path, &edits::apply(file, edits)).unwrap();
        if let Ok(table) = Table::at(self.storage.clone()).context(CONTEXT.clone()).open() {
            read(&table);
        }
        self.storage.replace(path, file).unwrap();
    }
}

fn scan(table: &Table, filter: Filter) {
    table.scan().filter(filter).limit(MOST_ROWS).run().into_iter().flatten().for_each(check);
}

pub fn manifest(input: &[u8]) {
    static SUBJECT: LazyLock<Subject> = LazyLock::new(|| {
        Subject::new(3000, &[".root", ".manifest", ".deletions"], |table| {
            table.create_index("id", Index::BTree)?;
            table.delete(col("kind").eq("rain"))?;
            table.compact()?;
            (0..40).try_for_each(|step| table.append(scenes(5000 + step..5001 + step)).map(drop))?;
            table.delete(col("kind").eq("snow"))?;
            table.drop_columns(["vector", "labels", "note"])?;
            table.tag("kept", table.version())
        })
    });
    SUBJECT.read_edited(input, |table| {
        scan(table, col("id").lt(50));
        table
            .scan()
            .columns(["_rowid", "id"])
            .offset(table.len() / 2)
            .limit(MOST_ROWS)
            .run()
            .into_iter()
            .flatten()
            .for_each(check);
        check(table.take(&[0, table.len().saturating_sub(1), table.len() / 2]).run());
        check(table.take_ids(&[1, 3001]).run());
        let _ = (table.versions(), table.tags(), table.indexes());
    });
}

pub fn filter_text(input: &[u8]) {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
        Table::at(storage).context(CONTEXT.clone()).write(scenes(0..40)).unwrap()
    });
    // A filter also travels as bytes, to the workers of a distributed scan.
    let parsed = str::from_utf8(input).ok().and_then(|text| Filter::parse(text).ok());
    for filter in parsed.into_iter().chain(Filter::from_bytes(input)) {
        let copy = Filter::from_bytes(&filter.to_bytes()).unwrap();
        assert_eq!(copy.to_string(), filter.to_string());
        if let (Ok(passing), Ok(failing)) = (TABLE.count(filter), TABLE.count(!copy)) {
            assert!(passing + failing <= TABLE.len(), "a row passes both a filter and its negation");
        }
    }
    let parsed = str::from_utf8(input).ok().and_then(|text| Expr::parse(text).ok());
    for expr in parsed.into_iter().chain(Expr::from_bytes(input)) {
        let Ok(rows) = TABLE.scan().columns([expr.alias("value")]).to_batch() else { continue };
        rows["value"].to_data().validate_full().unwrap();
        // A filter takes short cuts through ranges and dictionaries that a column does not.
        if let Some(answers) = rows["value"].as_boolean_opt()
            && let Ok(passing) = TABLE.count(expr)
        {
            assert_eq!(passing, answers.true_count() as u64, "a filter differs from its values");
        }
    }
}

pub fn scalar_index(input: &[u8]) {
    static SUBJECT: LazyLock<Subject> = LazyLock::new(|| {
        Subject::new(1200, &[".index"], |table| {
            let indexes = [
                ("id", Index::BTree),
                ("note", Index::BTree),
                ("note", Index::Ngram),
                ("kind", Index::Bitmap),
                ("labels", Index::LabelList),
            ];
            indexes.into_iter().try_for_each(|(column, index)| table.create_index(column, index).map(drop))
        })
    });
    SUBJECT.read_edited(input, |table| {
        let filters = [
            col("id").eq(700),
            col("id").between(100, 1100),
            col("note").starts_with("snow r"),
            col("kind").is_in(["rain", "glare"]),
            col("note").ilike("%Now r%"),
            col("kind").is_null(),
            col("labels").has_all(["night", "snow"]),
            !col("labels").has_any(["tunnel"]),
        ];
        filters.into_iter().for_each(|filter| {
            check(table.scan().columns(["id"]).filter(filter.using(Access::Index)).to_batch())
        });
        check(table.get("id", &Int64Array::from(vec![5, 1199, -1])).columns(["id"]).run());
    });
}

pub fn vector_index(input: &[u8]) {
    static SUBJECT: LazyLock<Subject> = LazyLock::new(|| {
        Subject::new(1500, &[".index", ".model"], |table| {
            table.create_index("vector", IvfPq::new(Metric::L2))?;
            table.append(scenes(1500..1510)).map(drop)
        })
    });
    SUBJECT.read_edited(input, |table| {
        let search = |k| table.search("vector", vec![0.5; DIMENSIONS]).k(k).columns(["id"]);
        check(search(3).run());
        check(search(400).probes(2).run());
        check(search(10).filter(col("id").gt(100)).run());
        // Taking in the new rows reads every list.
        let elsewhere =
            Table::at(Arc::new(MemoryStorage::new()) as Arc<dyn Storage>).context(CONTEXT.clone());
        let _ = table.copy_to(elsewhere).and_then(|mut copy| copy.optimize_indexes());
    });
}

pub fn text_index(input: &[u8]) {
    static SUBJECT: LazyLock<Subject> = LazyLock::new(|| {
        Subject::new(700, &[".index"], |table| {
            table.create_index("note", FullText::new().positions(true)).map(drop)
        })
    });
    SUBJECT.read_edited(input, |table| {
        let queries = [
            ("rain n7 snow", TextMode::Any),
            ("night glare", TextMode::All),
            ("tunnel cyclist", TextMode::Phrase),
        ];
        for (words, mode) in queries {
            check(table.search_text("note", words).mode(mode).k(20).columns(["id"]).run());
        }
        let patterns = TextQuery::fuzzy("snwo", 2) | TextQuery::prefix("n1");
        let query = patterns & !TextQuery::phrase("night glare", 2);
        check(table.search_text("note", &query).highlight(true).columns(["id"]).run());
        check(
            table.scan().filter(col("note").matches(!query).using(Access::Index)).columns(["id"]).to_batch(),
        );
        check(table.search_text("note", "n149 snow").filter(col("id").gt(300)).columns(["id"]).run());
    });
}
