//! A damaged index gives an error, never a wrong answer.

use pilum::Error;

use crate::common::stream;
use crate::*;

#[test]
fn a_changed_byte_is_caught_or_was_never_used() {
    let folder = tempfile::tempdir().unwrap();
    let vectors = Embedder::new(1, 8).vectors(1200);
    let mut table = Table::create(folder.path(), stream(&rows(0, column_of(&vectors)))).unwrap();
    table.create_index("vector", IvfPq::new(Metric::L2)).unwrap();
    let search = || {
        let context = pilum::Context::builder().build()?;
        Table::at(folder.path()).context(context).open()?.search("vector", &vectors[0]).probes(1000).run()
    };
    let (wanted, mut caught) = (search().unwrap(), 0);
    for entry in std::fs::read_dir(folder.path().join("files")).unwrap() {
        let path = entry.unwrap().path();
        if !path.extension().is_some_and(|extension| extension == "model" || extension == "index") {
            continue;
        }
        let whole = std::fs::read(&path).unwrap();
        for at in (0..whole.len()).step_by(whole.len() / 60) {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x10;
            std::fs::write(&path, damaged).unwrap();
            match search() {
                Ok(found) => assert_eq!(found, wanted),
                Err(Error::Corrupt(_)) => caught += 1,
                Err(other) => panic!("{other}"),
            }
        }
        std::fs::write(&path, whole).unwrap();
    }
    assert!(caught > 100, "{caught}");
}
