//! The Rust forms of the operations in `workload.py`. `operations.py` starts this with a folder that
//! holds `rows.arrow`, sends each operation's name on a line, and reads its milliseconds back.

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::DataType;
use pilum::{Index, NewColumns, Result, Table, col};

struct Workload {
    folder: PathBuf,
    batches: Vec<RecordBatch>,
    rows: u64,
    /// How many of the batches the first write takes. The others are appended one by one.
    written: usize,
}

fn stream(batches: &[RecordBatch]) -> impl RecordBatchReader + use<> {
    RecordBatchIterator::new(batches.iter().cloned().map(Ok).collect::<Vec<_>>(), batches[0].schema())
}

fn used<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(|made| drop(black_box(made)))
}

fn doubled(rows: &RecordBatch) -> Result<RecordBatch> {
    let doubles = rows["key"].as_primitive::<Int64Type>().unary::<_, Int64Type>(|key| key * 2);
    Ok(RecordBatch::try_from_iter([("double", Arc::new(doubles) as ArrayRef)])?)
}

impl Workload {
    fn path(&self) -> PathBuf {
        self.folder.join("rust")
    }

    fn few(&self) -> impl RecordBatchReader + use<> {
        let first = &self.batches[0];
        stream(&[first.slice(0, first.num_rows().min(100).min(self.rows as usize / 10))])
    }

    fn take(&self, table: &Table, count: u64) -> Result<()> {
        let positions: Vec<_> =
            (0..count.min(self.rows / 10)).map(|_| fastrand::u64(..table.len())).collect();
        used(table.take(&positions).batches())
    }

    fn words(&self) -> String {
        let texts = self.batches[0]["text"].as_string::<i32>().iter().take(9).flatten();
        let longest = texts.max_by_key(|text| text.len()).unwrap_or_default();
        longest.split(' ').take(3).collect::<Vec<_>>().join(" ")
    }

    fn query(&self) -> Vec<f32> {
        let vector = self.batches[0]["vector"].as_fixed_size_list().value(0);
        vector.as_primitive::<Float32Type>().values().iter().map(|value| value + 0.1).collect()
    }

    fn read_while_writing(&self, table: &mut Table) -> Result<()> {
        let reader = table.clone();
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| (0..20).for_each(|_| self.take(&reader, 1).unwrap()));
            }
            (0..5).try_for_each(|_| used(table.append(self.few())))
        })
    }

    fn run(&self, name: &str, table: &mut Table) -> Result<()> {
        let narrow = || col("key").lt(self.rows / 100);
        match name {
            "appends" => {
                self.batches[self.written..].chunks(1).try_for_each(|one| used(table.append(stream(one))))
            }
            "delete half" => used(table.delete(!col("key").lt(self.rows / 2))),
            "open" => used(Table::open(self.path())),
            "scan" => used(table.scan().batches()),
            "scan one column" => used(table.scan().columns(["key"]).batches()),
            "limit and offset" => used(table.scan().limit(10).offset(self.rows / 4).batches()),
            "filter 1%" => used(table.scan().filter(narrow()).batches()),
            "count 1%" => used(table.count(narrow())),
            "take 1" => self.take(table, 1),
            "take many" => self.take(table, 1000),
            "btree" => table.create_index("key", Index::BTree),
            "row by key" => used(table.get("key", &Int64Array::from(vec![7])).run()),
            "bitmap" => table.create_index("city", Index::Bitmap),
            "label_list" => table.create_index("labels", Index::LabelList),
            "full_text" => table.create_index("text", name.parse::<Index>()?),
            "count by bitmap" => used(table.count(col("city").eq("Oslo"))),
            "search text" => used(table.search_text("text", self.words()).run()),
            "ivf_pq" => table.create_index("vector", name.parse::<Index>()?),
            "exact search" | "search" => used(table.search("vector", self.query()).run()),
            "upsert" => used(table.upsert(self.few(), ["key"]).run()),
            "update" => used(table.update().set("key", -1_i64).filter(col("key").eq(7)).run()),
            "delete 1%" => used(table.delete(narrow())),
            "append" => used(table.append(self.few())),
            "16 readers, 1 writer" => self.read_while_writing(table),
            "add column" => table.add_columns(NewColumns::computed(doubled).reads(["key"])),
            "cast column" => table.cast_column("double", DataType::Int32),
            "rename column" => table.rename_column("double", "twice"),
            "drop column" => table.drop_columns(["twice"]),
            "versions" => used(table.versions()),
            "tag" => table.tag("start", 1),
            "checkout" => used(table.checkout("start")),
            "changes" => used(table.changes(1)?.added.scan().columns(["key"]).batches()),
            "optimize" => table.optimize(),
            "sort" => table.sort(["key"]),
            "verify" => used(table.verify()),
            "copy" => used(table.copy_to(self.folder.join("rust-copy"))),
            "restore" => table.restore(1),
            "cleanup" => used(table.cleanup(Duration::ZERO)),
            _ => panic!("there is no operation {name:?}"),
        }
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [folder, appends] = &arguments[..] else {
        eprintln!("benches/operations.py runs this");
        return Ok(());
    };
    let folder = PathBuf::from(folder);
    let file = std::fs::File::open(folder.join("rows.arrow"))?;
    let batches =
        arrow_ipc::reader::FileReader::try_new_buffered(file, None)?.collect::<Result<Vec<_>, _>>()?;
    let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    let written = if appends == "1" { batches.len() } else { 1 };
    let (workload, mut table) = (Workload { folder, batches, rows, written }, None);
    for name in std::io::stdin().lines() {
        let start = Instant::now();
        match (name?.as_str(), &mut table) {
            ("identify", _) => {
                println!("{} {}", std::process::id(), env!("CARGO_BIN_EXE_pilum"));
                continue;
            }
            (name, Some(table)) => workload.run(name, table)?,
            (_, none) => *none = Some(Table::create(workload.path(), stream(&workload.batches[..written]))?),
        }
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}
