//! A damaged segment gives an error or the right answer, never a wrong one.

use std::fs;

use pilum::{Context, Error, FullText, Table, TextMode};

use crate::common::stream;
use crate::{Prose, indexed, rows, strings};

#[test]
fn a_flipped_bit_is_reported_or_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let bodies = Prose::new(41).bodies(150, 12);
    let table =
        indexed(Table::create(folder.path(), stream(&rows(0, strings(&bodies)))).unwrap(), FullText::new());
    let search = |table: &Table| table.search_text("body", "w1 w2").mode(TextMode::Phrase).run();
    let wanted = search(&table).unwrap();
    assert!(wanted.num_rows() > 0);

    let mut files = fs::read_dir(folder.path().join("files")).unwrap().map(|entry| entry.unwrap().path());
    let path = files.find(|path| path.extension().unwrap() == "index").unwrap();
    let (intact, mut reported) = (fs::read(&path).unwrap(), 0);
    for at in (0..intact.len()).step_by(23) {
        let mut bytes = intact.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(&path, bytes).unwrap();
        let context = Context::builder().threads(1).build().unwrap();
        match search(&Table::at(folder.path()).context(context).open().unwrap()) {
            Ok(found) => assert_eq!(found, wanted, "byte {at}"),
            Err(Error::Corrupt(_)) => reported += 1,
            Err(other) => panic!("byte {at}: {other}"),
        }
    }
    assert!(reported > 50, "{reported}");
}
