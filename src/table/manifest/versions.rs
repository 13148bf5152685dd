//! Names the roots of versions, and reads them.

use super::root::{MAX_COUNTER, Root};
use crate::base::{Error, Reason, Result};
use crate::io::{REMEDY, Store};

pub(crate) const VERSIONS_DIR: &str = "versions";
/// In [`VERSIONS_DIR`] while a table is being deleted file by file. It is listed before every root.
pub(crate) const DROP_MARK: &str = "0.dropping";
const EXTENSION: &str = ".root";

/// Names descend as versions rise, so that the first in a listing is the newest.
pub(crate) fn name(version: u64) -> String {
    format!("{:016x}{EXTENSION}", !version)
}

pub(crate) fn path(version: u64) -> String {
    format!("{VERSIONS_DIR}/{}", name(version))
}

pub(crate) fn parse_name(name: &str) -> Option<u64> {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let digits =
        name.strip_suffix(EXTENSION).filter(|name| name.len() == 16 && name.bytes().all(is_digit))?;
    u64::from_str_radix(digits, 16)
        .ok()
        .map(|inverted| !inverted)
        .filter(|version| (1..=MAX_COUNTER).contains(version))
}

/// Each version that has a root or a tombstone, oldest first, with that file's size.
pub(crate) fn list(store: &Store) -> Result<Vec<(u64, u64)>> {
    let entries = store.storage().list(VERSIONS_DIR, usize::MAX)?;
    Ok(entries.iter().rev().filter_map(|entry| Some((parse_name(&entry.name)?, entry.len))).collect())
}

/// The root or tombstone of `version`.
pub(crate) fn read_root(store: &Store, version: u64) -> Result<Root> {
    let storage = store.storage();
    let path = path(version);
    match store.holder_of(&path).read(&path) {
        Ok(bytes) => Root::from_bytes(bytes, version).map_err(|error| error.at_path(store.describe(&path))),
        Err(Error::NotFound(_)) => {
            Err(Error::not_found(format!("no version {version}")).at_path(storage.location()))
        }
        Err(error) => Err(error),
    }
}

pub(crate) fn expired(store: &Store, version: u64) -> Error {
    let cause = match store.branch().filter(|branch| version < branch.first_version) {
        Some(branch) => format!(
            "version {version} is from before the branch {:?}; look for it in {:?}",
            branch.name, branch.parent
        ),
        None => format!("version {version} has expired and was cleaned up"),
    };
    Error::not_found(cause).at_path(store.storage().location())
}

pub(crate) fn no_table(store: &Store) -> Error {
    let cause = match store.branch() {
        Some(branch) => format!("the branch {:?} was dropped", branch.name),
        None => "no table is there".into(),
    };
    Error::not_found(cause).at_path(store.storage().location())
}

/// For a version that should be kept, and whose root is not there.
pub(crate) fn missing(store: &Store, version: u64) -> Error {
    Error::corrupt(format!("the root of version {version} is missing"))
        .advising(REMEDY)
        .because(Reason::MissingFile)
        .at_path(store.describe(&path(version)))
}
