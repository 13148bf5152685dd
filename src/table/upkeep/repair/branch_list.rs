//! Puts a damaged list of branches right.

use crate::base::{Error, Result};
use crate::io::{Store, mend_one_bit};
use crate::table::branch::{BranchList, BranchState};
use crate::table::manifest::{Newest, Uuid, versions};
use crate::table::upkeep::verify::damage;

/// The list of the table whose main branch is `table`. What it takes to have it is added to `steps`.
pub(super) fn mended_list(
    store: &Store,
    table: Uuid,
    is_dry_run: bool,
    steps: &mut Vec<String>,
) -> Result<BranchList> {
    if let Ok(list) = damage(BranchList::of(store, table))? {
        return Ok(list);
    }
    let number = BranchList::newest_number(store)?;
    let path = BranchList::path(number);
    let mut bytes = damage(store.storage().read(&path).map(Vec::from))?.unwrap_or_default();
    let mended =
        mend_one_bit(&mut bytes, crc32fast::hash).then(|| BranchList::from_bytes(bytes.into(), number));
    let list = match mended {
        Some(Ok(list)) => {
            steps.push(format!("put back a flipped bit in {path}"));
            list
        }
        _ => {
            steps.push(format!("make {path} again from the list before it"));
            BranchList { number, ..from_the_one_before(store, table, number)? }
        }
    };
    if !is_dry_run {
        store.storage().replace(&path, &list.to_bytes())?;
    }
    Ok(if list.table == table { list } else { BranchList::default() })
}

/// The list before that of `number`, with each branch in the state that its versions show. The change between the two
/// may have listed a branch too, but that has then not been made.
fn from_the_one_before(store: &Store, table: Uuid, number: u64) -> Result<BranchList> {
    if number == 1 {
        return Ok(BranchList { table, ..BranchList::default() });
    }
    let path = BranchList::path(number - 1);
    let read = store.storage().read(&path).and_then(|bytes| BranchList::from_bytes(bytes, number - 1));
    let mut list = damage(read)?.map_err(|_| {
        Error::corrupt("the last two lists of branches are damaged; restore them from a backup")
            .at_path(store.describe(&path))
    })?;
    for listed in list.branches.clone() {
        let branch = store.on_branch(Some(&listed.label));
        let newest = Newest::find(&branch)?.version;
        if damage(versions::read_root(&branch, newest))?.is_ok_and(|root| root.expired) {
            list.advance(listed.label.id, listed.state(), BranchState::Ended);
        } else if newest > 0 && list.named(&listed.label.name).is_none() {
            list.advance(listed.label.id, BranchState::Forking, BranchState::Live);
        }
    }
    Ok(list)
}
