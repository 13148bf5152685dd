//! Takes against scans, warm and cold, for each layout and kind of data, beside Parquet tuned for look-ups.
//!
//! `cargo bench --features cli --bench random_access [-- strings/warm]`

mod common;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, types::Int32Type};
use arrow_schema::{Field, Schema};
use criterion::{BatchSize, Criterion, SamplingMode, criterion_group, criterion_main};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Compression;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::properties::WriterProperties;
use pilum::{BLOB_KEY, Context, FileReader, LocalStorage};

const ROWS: usize = 2_000_000;

type Make = fn(&mut fastrand::Rng) -> ArrayRef;

/// A name, the layout that pilum should choose, and the data.
const CASES: [(&str, &str, Make); 8] = [
    ("scalars", "mini-block", |random| {
        Arc::new((0..ROWS).map(|_| random.i64(0..1 << 30)).collect::<Int64Array>())
    }),
    ("strings", "mini-block", |random| {
        let uri = |row| format!("s3://fleet/device-{}/{:08x}/{row}.mp4", random.u16(..999), random.u32(..));
        Arc::new(StringArray::from_iter_values((0..ROWS).map(uri)))
    }),
    ("lists", "mini-block", |random| {
        let list = |_| Some((0..random.usize(..12)).map(|_| Some(random.i32(0..50_000))).collect::<Vec<_>>());
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>((0..ROWS).map(list)))
    }),
    ("vectors", "full-zip", |random| common::vectors(random, 50_000, 768)),
    ("images", "full-zip", |random| common::images(random, 8000, 20_000)),
    ("blobs", "blob", |random| common::images(random, 8000, 20_000)),
    ("constant", "constant", |_| Arc::new(Int64Array::from_value(7, ROWS))),
    ("sparse", "sparse", |random| {
        Arc::new((0..ROWS).map(|_| (random.u16(..1000) == 0).then(|| random.i64(..))).collect::<Int64Array>())
    }),
];

/// Reads return how many rows they gave.
trait Format: Sized {
    const NAME: &str;
    fn write(path: &Path, batch: &RecordBatch);
    fn open(path: &Path) -> Self;
    fn scan(&self) -> usize;
    fn take(&self, positions: &[u64]) -> usize;
}

impl Format for FileReader {
    const NAME: &str = "pilum";

    fn write(path: &Path, batch: &RecordBatch) {
        common::write(path, batch, 1);
    }

    /// With one thread, as the Parquet reader has, and a cache of its own.
    fn open(path: &Path) -> Self {
        let (folder, name) = (LocalStorage::new(path.parent().unwrap()).unwrap(), path.file_name().unwrap());
        FileReader::open_in(&folder, name.to_str().unwrap(), &Context::builder().threads(1).build().unwrap())
            .unwrap()
    }

    fn scan(&self) -> usize {
        self.scan().run().unwrap().map(|batch| batch.unwrap().num_rows()).sum()
    }

    fn take(&self, positions: &[u64]) -> usize {
        self.take(positions).run().unwrap().num_rows()
    }
}

struct Parquet {
    file: File,
    metadata: ArrowReaderMetadata,
}

impl Parquet {
    fn reader(&self) -> ParquetRecordBatchReaderBuilder<File> {
        let file = self.file.try_clone().unwrap();
        ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone()).with_batch_size(8192)
    }
}

impl Format for Parquet {
    const NAME: &str = "parquet";

    /// Small pages, a page index, and no dictionary or compression to undo before a look-up.
    fn write(path: &Path, batch: &RecordBatch) {
        let properties = WriterProperties::builder()
            .set_data_page_size_limit(8 << 10)
            .set_write_batch_size(if batch.num_rows() < ROWS { 1 } else { 64 })
            .set_dictionary_enabled(false)
            .set_compression(Compression::UNCOMPRESSED);
        let mut writer =
            ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build()))
                .unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
    }

    fn open(path: &Path) -> Self {
        let (file, options) = (File::open(path).unwrap(), ArrowReaderOptions::new());
        let metadata =
            ArrowReaderMetadata::load(&file, options.with_offset_index_policy(PageIndexPolicy::Required));
        Parquet { file, metadata: metadata.unwrap() }
    }

    fn scan(&self) -> usize {
        self.reader().build().unwrap().map(|batch| batch.unwrap().num_rows()).sum()
    }

    fn take(&self, positions: &[u64]) -> usize {
        let rows = self.metadata.metadata().file_metadata().num_rows() as usize;
        let wanted = RowSelection::from_consecutive_ranges(
            positions.iter().map(|&row| row as usize..row as usize + 1),
            rows,
        );
        self.reader().with_row_selection(wanted).build().unwrap().map(|batch| batch.unwrap().num_rows()).sum()
    }
}

fn measure<F: Format>(criterion: &mut Criterion, case: &str, batch: &RecordBatch, path: &Path) {
    F::write(path, batch);
    let mut random = fastrand::Rng::with_seed(2);
    let mut group = criterion.benchmark_group(case);
    group.sampling_mode(SamplingMode::Flat);
    for (job, count) in [("take 1", Some(1)), ("take 1024", Some(1024)), ("scan", None)] {
        let mut draw = || count.map(|count| common::positions(&mut random, count, batch.num_rows() as u64));
        let read = |reader: &F, positions: &Option<Vec<u64>>| match positions {
            Some(positions) => assert_eq!(reader.take(positions), positions.len()),
            None => assert_eq!(reader.scan(), batch.num_rows()),
        };
        group.bench_function(format!("warm/{job}/{}", F::NAME), |bencher| {
            let reader = F::open(path);
            reader.scan();
            bencher.iter_batched_ref(&mut draw, |positions| read(&reader, positions), BatchSize::SmallInput);
        });
        group.bench_function(format!("cold/{job}/{}", F::NAME), |bencher| {
            let open_cold = || {
                common::evict(path);
                (F::open(path), draw())
            };
            bencher.iter_batched_ref(
                open_cold,
                |(reader, positions)| read(reader, positions),
                BatchSize::PerIteration,
            );
        });
    }
}

fn random_access(criterion: &mut Criterion) {
    for (case, layout, make) in CASES {
        let (folder, array) = (common::folder(), make(&mut fastrand::Rng::with_seed(1)));
        let field = Field::new("value", array.data_type().clone(), true);
        let field = if layout == "blob" { field.with_metadata([(BLOB_KEY, "true")]) } else { field };
        let batch = RecordBatch::try_new(Schema::new(vec![field]).into(), vec![array]).unwrap();
        let (ours, theirs) = (folder.path().join("data.pilum"), folder.path().join("data.parquet"));
        measure::<FileReader>(criterion, case, &batch, &ours);
        measure::<Parquet>(criterion, case, &batch, &theirs);
        let chosen = FileReader::open(&ours).unwrap().describe().unwrap()[0].pages[0].layout;
        assert!(layout == "blob" || chosen == layout, "{case} were stored as {chosen}");
        let [ours, theirs] = [ours, theirs].map(|path| path.metadata().unwrap().len() as f64 / 1e6);
        println!("{case}, {layout}: pilum {ours:.2} MB, parquet {theirs:.2} MB");
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = random_access
}
criterion_main!(benches);
