//! Targets for files that stand alone.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use arrow_array::RecordBatch;
use pilum::{BLOB_KEY, PageDescription};

use crate::generate::Generator;
use crate::round_trip::{assert_round_trip, file_of, generated_batches, open};
use crate::{CONTEXT, MOST_ROWS, check, edits};

/// Reads a file in every way.
pub fn any_file(bytes: &[u8]) {
    let Ok(reader) = open(bytes, &CONTEXT) else { return };
    let (_, _, rows) = (reader.describe(), reader.verify(), reader.rows());
    reader.scan().limit(MOST_ROWS).run().into_iter().flatten().for_each(check);
    reader.scan().offset(rows / 3).limit(50).run().into_iter().flatten().for_each(check);
    check(reader.take(&[rows / 2]).run());
    check(reader.take(&[rows.saturating_sub(1), 0, rows / 5, 0]).run());
    check(reader.take(&(0..rows.min(300)).step_by(3).collect::<Vec<_>>()).run());
    for field in reader.schema().fields() {
        if let Ok(Some(blob)) = reader.open_blob(field.name(), rows / 2) {
            let _ = blob.take(1 << 20).read_to_end(&mut Vec::new());
        }
    }
}

/// Small files of one generated column: a few for each of the `wanted` kinds that `kind` finds in pages.
fn samples(wanted: &[&str], kind: fn(&PageDescription, &RecordBatch) -> &'static str) -> Vec<Vec<u8>> {
    const EACH: usize = 12;
    const LARGEST: usize = 24 << 10;
    let mut found: BTreeMap<_, _> = wanted.iter().map(|&kind| (kind, Vec::new())).collect();
    for seed in 0..3000 {
        let batch = generated_batches(&mut Generator::new(seed, &[]), &[20, 300, 1100]).remove(0);
        let batch = batch.project(&[0]).unwrap();
        let file = file_of(std::slice::from_ref(&batch), &CONTEXT).unwrap();
        let pages = open(&file, &CONTEXT).unwrap().describe().unwrap().remove(0).pages;
        let short = |kind: &&str| found.get(kind).is_some_and(|files: &Vec<_>| files.len() < EACH);
        if let Some(kind) =
            pages.iter().map(|page| kind(page, &batch)).find(short).filter(|_| file.len() <= LARGEST)
        {
            found.entry(kind).or_default().push(file);
        }
        if found.values().all(|files| files.len() == EACH) {
            break;
        }
    }
    found.iter().for_each(|(kind, files)| assert!(!files.is_empty(), "no sample has {kind}"));
    found.into_values().flatten().collect()
}

fn read_edited(samples: &[Vec<u8>], input: &[u8]) {
    let (file, edits) = edits::choose(samples, input);
    any_file(&edits::apply(file, edits));
}

pub fn layouts(input: &[u8]) {
    static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        samples(&["mini-block", "full-zip", "constant", "sparse", "blob"], |page, batch| {
            if batch.schema().field(0).metadata().get(BLOB_KEY).is_some() {
                "blob"
            } else {
                page.layout.name()
            }
        })
    });
    read_edited(&SAMPLES, input);
}

pub fn codecs(input: &[u8]) {
    static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let wanted = ["plain", "bit-packed", "alp", "float-bits", "dictionary", "symbols", "zstd", "lz4"];
        let mut files =
            samples(&wanted, |page, _| page.compression.map_or(page.encoding.name(), pilum::Compression::name));
        for (encoding, column) in [50, 60, 70, 80].into_iter().flat_map(crate::samples::columns) {
            let batch = RecordBatch::try_from_iter([(encoding, column)]).unwrap();
            let file = file_of(&[batch], &CONTEXT).unwrap();
            assert_eq!(open(&file, &CONTEXT).unwrap().describe().unwrap()[0].pages[0].encoding.name(), encoding);
            files.push(file);
        }
        files
    });
    read_edited(&SAMPLES, input);
}

pub fn round_trip(input: &[u8]) {
    let mut generator = Generator::new(input.len() as u64, input);
    let batches = generated_batches(&mut generator, &[0, 1, 2, 9, 40, 130, 1030]);
    assert_round_trip(&batches, &CONTEXT, &mut generator);
}
