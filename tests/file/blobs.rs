//! Blob columns, in files that stand alone and in tables.

use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{BinaryArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use pilum::{
    BLOB_KEY, BlobReader, Context, Control, Counter, Error, FileReader, FileWriter, MemoryStorage, Profile,
    SortKey, Storage, Table, col,
};

use crate::common::{batch, ints, ints_of, stream};
use crate::round_trip::{NAME, file_of, open};

const MEBIBYTE: usize = 1 << 20;
type Blob = Option<Vec<u8>>;

fn noise(seed: i64, len: usize) -> Blob {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    Some(bytes)
}

fn rows(first: i64, blobs: &[Blob]) -> RecordBatch {
    let number = |name| Field::new(name, DataType::Int64, true);
    let blob = Field::new("blob", DataType::Binary, true).with_metadata([(BLOB_KEY, "true")]);
    let ids = ints(first..first + blobs.len() as i64);
    let columns = vec![ids.clone(), ids, Arc::new(blobs.iter().map(Option::as_ref).collect::<BinaryArray>())];
    RecordBatch::try_new(Schema::new(vec![number("id"), number("tag"), blob]).into(), columns).unwrap()
}

fn blobs_of(batch: &RecordBatch) -> Vec<Blob> {
    batch["blob"].as_binary::<i32>().iter().map(|blob| blob.map(Vec::from)).collect()
}

fn contents(reader: Option<BlobReader>) -> Blob {
    let mut bytes = Vec::new();
    reader?.read_to_end(&mut bytes).unwrap();
    Some(bytes)
}

fn table_with(data: &RecordBatch) -> (Table, Arc<dyn Storage>) {
    let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
    (Table::create(storage.clone(), stream(data)).unwrap(), storage)
}

/// The names and sizes of the blob files.
fn blob_files(storage: &dyn Storage) -> Vec<(String, u64)> {
    let entries = storage.list("files", usize::MAX).unwrap().into_iter();
    entries.filter(|entry| entry.name.ends_with(".blob")).map(|entry| (entry.name, entry.len)).collect()
}

/// Checks scanning, taking and opening against `wanted`, which gives the blob of each id.
#[track_caller]
fn assert_blobs(table: &Table, rows: usize, wanted: impl Fn(i64) -> Blob) {
    let scanned = table.scan().columns(["_rowid", "id", "blob"]).to_batch().unwrap();
    let wanted: Vec<_> = ints_of(&scanned, "id").into_iter().map(wanted).collect();
    assert_eq!(wanted.len(), rows);
    assert!(blobs_of(&scanned) == wanted, "scan");
    let ids = scanned["_rowid"].as_primitive::<UInt64Type>().values();
    assert!(blobs_of(&table.take_ids(ids).run().unwrap()) == wanted, "take");
    assert!(ids.iter().map(|&id| contents(table.open_blob("blob", id).unwrap())).eq(wanted), "open");
    table.verify().unwrap();
}

#[test]
fn null_and_empty_stay_distinct_through_compaction_and_cleanup() {
    let blobs = [Some(b"aa".to_vec()), None, Some(Vec::new()), Some(b"bb".to_vec())];
    let (mut table, storage) = table_with(&rows(0, &blobs));
    table.append(stream(&rows(4, &blobs))).unwrap();
    assert_blobs(&table, 8, |id| blobs[id as usize % 4].clone());
    table.compact().unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_eq!(blob_files(&*storage).len(), 1, "small blob files are merged");
    assert_blobs(&table, 8, |id| blobs[id as usize % 4].clone());
    assert_eq!(table.count(col("blob").is_null()).unwrap(), 2);
    assert_eq!(table.count(col("blob").eq(&b"bb"[..])).unwrap(), 2);
}

#[test]
fn any_range_of_any_length_reads_back() {
    let blobs = [0, 1, 65_535, 65_536, 65_537, 700_001].map(|len| noise(len as i64, len));
    let context = Context::default();
    let reader = open(&file_of(&[rows(0, &blobs)], &context).unwrap(), &context).unwrap();
    assert!(blobs_of(&reader.take(&[0, 1, 2, 3, 4, 5]).run().unwrap()) == blobs);
    let mut random = fastrand::Rng::with_seed(1);
    for (row, wanted) in blobs.iter().flatten().enumerate() {
        let mut blob = reader.open_blob("blob", row as u64).unwrap().unwrap();
        for _ in 0..40 {
            let (start, len, mut found) =
                (random.usize(..=wanted.len()), random.usize(..200_000), Vec::new());
            blob.seek(SeekFrom::End(start as i64 - wanted.len() as i64)).unwrap();
            blob.by_ref().take(len as u64).read_to_end(&mut found).unwrap();
            assert!(found == wanted[start..wanted.len().min(start + len)], "row {row}, from {start}");
        }
        blob.seek(SeekFrom::End(5)).unwrap();
        assert_eq!(blob.read(&mut [0; 4]).unwrap(), 0);
        assert!(blob.seek(SeekFrom::End(-1 - wanted.len() as i64)).is_err());
    }
    assert!(matches!(reader.open_blob("id", 0), Err(Error::InvalidInput(_))));
    assert!(matches!(reader.open_blob("blob", 6), Err(Error::InvalidInput(_))));
}

#[test]
fn a_range_reads_only_its_own_piece() {
    let profile = Profile::new();
    let table =
        table_with(&rows(0, &[noise(0, 8 * MEBIBYTE)])).0.with_control(Control::new().profile(&profile));
    let mut blob = table.open_blob("blob", 0).unwrap().unwrap();
    let before = profile.count(Counter::Bytes);
    blob.seek(SeekFrom::Start(5_000_000)).unwrap();
    blob.read_exact(&mut [0; 100]).unwrap();
    assert_eq!(profile.count(Counter::Bytes) - before, 65_536 + 4);
}

#[test]
fn damage_spoils_only_the_piece_that_it_is_in() {
    let (wanted, context) = (noise(0, MEBIBYTE), Context::default());
    let mut file = file_of(&[rows(0, std::slice::from_ref(&wanted))], &context).unwrap();
    file[500_000] ^= 1;
    let mut blob = open(&file, &context).unwrap().open_blob("blob", 0).unwrap().unwrap();
    let mut found = Vec::new();
    let error = Error::from(blob.read_to_end(&mut found).unwrap_err());
    assert!(matches!(&error, Error::Corrupt(why) if why.contains(NAME)), "{error}");
    assert!(found == wanted.as_ref().unwrap()[..7 << 16]);
    blob.seek(SeekFrom::Start(8 << 16)).unwrap();
    assert!(contents(Some(blob)).unwrap() == wanted.unwrap()[8 << 16..]);
}

fn large(id: i64) -> Blob {
    noise(id, MEBIBYTE / 4)
}

fn ten_large(first: i64) -> RecordBatch {
    rows(first, &(first..first + 10).map(large).collect::<Vec<_>>())
}

#[test]
fn updates_upserts_sorts_and_compactions_copy_only_pointers() {
    let (mut table, storage) = table_with(&ten_large(0));
    table.append(stream(&ten_large(10))).unwrap();
    let files = blob_files(&*storage);
    table.update().set("tag", -1).filter(col("id").lt(13)).run().unwrap();
    table.upsert(stream(&batch([("id", ints([3, 17, 99])), ("tag", ints([0; 3]))])), ["id"]).run().unwrap();
    table.delete(col("id").eq(5)).unwrap();
    table.compact().unwrap();
    table.sort([SortKey::descending("id")]).unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_eq!(blob_files(&*storage), files);
    assert_blobs(&table, 20, |id| large(id).filter(|_| id != 99));
}

#[test]
fn a_blob_file_is_rewritten_when_under_half_alive_or_on_a_purge() {
    let (mut table, storage) = table_with(&ten_large(0));
    let mut delete_then = |ids: std::ops::Range<i64>, purge: bool| {
        table.delete(col("id").is_in(ids.clone())).unwrap();
        if purge { table.purge() } else { table.compact() }.unwrap();
        table.cleanup(Duration::ZERO).unwrap();
        assert_blobs(&table, 10 - ids.end as usize, large);
        blob_files(&*storage).iter().map(|(_, len)| *len as usize).sum::<usize>() / (MEBIBYTE / 4)
    };
    assert_eq!(delete_then(0..2, false), 10);
    // These rows have left the fragment, so only its account of the blob file shows the dead bytes.
    assert_eq!(delete_then(0..2, true), 8);
    assert_eq!(delete_then(2..6, false), 8);
    assert_eq!(delete_then(6..7, false), 3);
    table.drop_columns(["blob"]).unwrap();
    table.purge().unwrap();
    table.cleanup(Duration::ZERO).unwrap();
    assert_eq!(blob_files(&*storage), []);
}

#[test]
fn an_update_outlives_the_blob_file_that_it_first_pointed_into() {
    let (table, storage) = table_with(&ten_large(0));
    let rival = std::sync::Mutex::new(Some(Table::open(storage.clone()).unwrap()));
    let purge_once = move |_| {
        if let Some(mut rival) = rival.lock().unwrap().take() {
            rival.delete(col("id").eq(9)).unwrap();
            rival.purge().unwrap();
            rival.cleanup(Duration::ZERO).unwrap();
        }
    };
    let mut table = table.with_control(Control::new().on_progress(purge_once));
    match table.update().set("tag", -1).filter(col("id").lt(3)).run() {
        Ok(updated) => assert_eq!(updated, 3),
        Err(error) => assert!(matches!(error, Error::Conflict(_)), "{error}"),
    }
    assert_blobs(&Table::open(storage).unwrap(), 9, large);
}

#[test]
fn streamed_values_join_rows_in_files_and_tables() {
    let blobs = [noise(1, 3 * MEBIBYTE + 5), None, Some(Vec::new()), noise(2, MEBIBYTE / 4)];
    let (data, sources) = (rows(0, &blobs), || blobs.iter().map(Option::as_deref));
    let others = data.project(&[0, 1]).unwrap();

    let storage = Arc::new(MemoryStorage::new());
    let mut writer =
        FileWriter::create_in(storage.clone(), NAME, data.schema(), &Context::default()).unwrap();
    assert!(matches!(writer.write_blobs(&others, "blob", sources().take(3)), Err(Error::InvalidInput(_))));
    writer.write_blobs(&others, "blob", sources()).unwrap();
    writer.finish().unwrap();
    let reader = FileReader::open_in(&*storage, NAME, &Context::default()).unwrap();
    assert!(reader.take(&[0, 1, 2, 3]).run().unwrap() == data);

    let (mut table, storage) = table_with(&data.slice(0, 0));
    assert!(matches!(table.append_blobs(&others, "blob", sources().cycle()), Err(Error::InvalidInput(_))));
    assert_eq!(blob_files(&*storage), [], "a failed append leaves nothing behind");
    assert_eq!(table.append_blobs(&others, "blob", sources()).unwrap(), 4);
    assert_blobs(&table, 4, |id| blobs[id as usize].clone());
}

#[test]
#[cfg_attr(debug_assertions, ignore = "writes 3 GiB")]
fn a_value_of_three_gibibytes_streams_in_and_reads_by_ranges() {
    const LEN: u64 = 3 << 30;
    let folder = tempfile::tempdir().unwrap();
    let mut table = Table::create(folder.path(), stream(&rows(0, &[]))).unwrap();
    let source = std::io::repeat(7).take(LEN - 3).chain(&b"end"[..]);
    table.append_blobs(&batch([("id", ints([0]))]), "blob", [Some(source)]).unwrap();
    table.update().set("tag", 1).run().unwrap();

    let id =
        table.scan().columns(["_rowid"]).to_batch().unwrap()["_rowid"].as_primitive::<UInt64Type>().value(0);
    let mut blob = table.open_blob("blob", id).unwrap().unwrap();
    assert_eq!(blob.seek(SeekFrom::End(-5)).unwrap(), LEN - 5);
    assert_eq!(contents(Some(blob)).unwrap(), b"\x07\x07end");
    let refusal = table.take(&[0]).run().unwrap_err();
    assert!(matches!(&refusal, Error::InvalidInput(why) if why.contains("open it")), "{refusal}");
}
