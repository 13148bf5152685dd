//! The list of a table's branches. Each change creates the next numbered copy of it, and the highest counts.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use crate::base::{Error, FileId, Reason, Result};
use crate::io::{BRANCHES_DIR, BranchLabel, REMEDY, Store};
use crate::table::manifest::{MAX_COUNTER, Uuid, frame, unframe};

const MAGIC: [u8; 8] = *b"\x89PILUMB\n";
const EXTENSION: &str = ".list";
/// How many copies stay. A listing that runs beside changes then still meets one.
const KEPT_COPIES: u64 = 8;
/// Only a broken store loses this many races.
pub(super) const MAX_ATTEMPTS: u32 = 200;

/// A branch goes through these in order, though it may skip being live.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum BranchState {
    /// Its first root is being written. A cleanup ends such a branch, and its maker then starts again.
    Forking = 0,
    Live = 1,
    /// It stays listed until its versions are deleted.
    Ended = 2,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ListedBranch {
    #[prost(message, required, tag = "1")]
    pub label: BranchLabel,
    #[prost(enumeration = "BranchState", tag = "2")]
    pub state: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct BranchList {
    /// Of the main branch. A list that another table has left behind counts as empty.
    #[prost(message, required, tag = "1")]
    pub table: Uuid,
    /// 0 if the table has never had a branch.
    #[prost(fixed64, tag = "2")]
    pub number: u64,
    #[prost(message, repeated, tag = "3")]
    pub branches: Vec<ListedBranch>,
}

impl BranchList {
    pub fn path(number: u64) -> String {
        format!("{BRANCHES_DIR}/{:016x}{EXTENSION}", !number)
    }

    pub fn number_in(name: &str) -> Option<u64> {
        let number = !u64::from_str_radix(name.strip_suffix(EXTENSION)?, 16).ok()?;
        let is_canonical = Self::path(number) == format!("{BRANCHES_DIR}/{name}");
        (is_canonical && (1..=MAX_COUNTER).contains(&number)).then_some(number)
    }

    /// The numbers of the copies that are there, the newest first.
    pub fn numbers(store: &Store) -> Result<Vec<u64>> {
        let entries = store.table_storage().list(BRANCHES_DIR, usize::MAX)?;
        Ok(entries.iter().filter_map(|entry| Self::number_in(&entry.name)).collect())
    }

    /// The number of the newest copy, or 0.
    pub fn newest_number(store: &Store) -> Result<u64> {
        let storage = store.table_storage();
        let mut number = Self::numbers(store)?.first().copied().unwrap_or(0);
        // A network file system may answer from a listing that it has kept.
        while storage.local_folder().is_some() && storage.exists(&Self::path(number + 1))? {
            number += 1;
        }
        Ok(number)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        frame(MAGIC, self)
    }

    pub fn from_bytes(bytes: Bytes, number: u64) -> Result<Self> {
        let list: Self = unframe(MAGIC, bytes)?;
        let is_sound = |one: &ListedBranch| one.label.id > 0 && BranchState::try_from(one.state).is_ok();
        if list.number != number || !list.branches.iter().all(is_sound) {
            return Err(Error::corrupt("the list of branches is impossible"));
        }
        Ok(list)
    }

    /// The newest list in the folder, whichever table it is of.
    pub fn find(store: &Store) -> Result<Self> {
        let storage = store.table_storage();
        let mut number = Self::newest_number(store)?;
        for _ in 0..MAX_ATTEMPTS {
            if number == 0 {
                return Ok(Self::default());
            }
            let path = Self::path(number);
            let read = storage.read(&path);
            let now = Self::newest_number(store)?;
            // Otherwise the name may have been freed meanwhile, and taken by a slow writer.
            if (number..number + KEPT_COPIES).contains(&now) {
                let list = Self::from_bytes(read?, number);
                return list.map_err(|error| error.advising(REMEDY).at_path(storage.describe(&path)));
            }
            number = now;
        }
        Err(Self::too_busy(store))
    }

    /// The list of the table whose main branch is `table`.
    pub fn of(store: &Store, table: Uuid) -> Result<Self> {
        let list = Self::find(store)?;
        Ok(if list.table == table { list } else { Self { table, branches: Vec::new(), ..list } })
    }

    pub(super) fn too_busy(store: &Store) -> Error {
        Error::conflict(format!("lost {MAX_ATTEMPTS} races for the list of branches"))
            .at_path(store.storage().location())
    }

    pub fn in_state(&self, state: BranchState) -> impl Iterator<Item = &BranchLabel> {
        self.branches.iter().filter(move |one| one.state() == state).map(|one| &one.label)
    }

    pub fn live(&self) -> impl Iterator<Item = &BranchLabel> {
        self.in_state(BranchState::Live)
    }

    pub fn named(&self, name: &str) -> Option<&BranchLabel> {
        self.live().find(|label| label.name == name)
    }

    /// The main branch always is.
    pub fn is_live(&self, id: u64) -> bool {
        id == 0 || self.live().any(|label| label.id == id)
    }

    /// Moves the branch `id` on, if it is in the state `from`.
    pub fn advance(&mut self, id: u64, from: BranchState, to: BranchState) {
        for one in self.branches.iter_mut().filter(|one| one.label.id == id && one.state() == from) {
            one.set_state(to);
        }
    }

    /// Tries to make this, which is an edit of the list with its number, the next one. Returns the newest list
    /// after that. Only it tells whether the edit stands, as a slow writer can take a number that has been freed.
    pub fn offer(&self, store: &Store) -> Result<Self> {
        let storage = store.table_storage();
        let next = Self { number: self.number + 1, ..self.clone() };
        let path = Self::path(next.number);
        let bytes = next.to_bytes();
        let unknown = |cause: Error| {
            Error::commit_unknown(format!(
                "the branches may or may not have changed; look at them first ({cause})"
            ))
        };
        match storage.put_if_absent(&path, &bytes) {
            Ok(()) => {}
            // The list that is there may be the same as ours, and not yet durable.
            Err(Error::AlreadyExists(_)) => storage.sync_dir(BRANCHES_DIR).map_err(unknown)?,
            Err(error) if error.is(Reason::NotApplied) => return Err(error),
            Err(error) => match storage.read(&path) {
                Ok(_) => storage.sync_dir(BRANCHES_DIR).map_err(unknown)?,
                // A local call that has returned has no later effect. A request to a server may yet land.
                Err(Error::NotFound(_)) if !storage.is_remote() || matches!(error, Error::Unsupported(_)) => {
                    return Err(error);
                }
                Err(_) => return Err(unknown(error)),
            },
        }
        if next.number > KEPT_COPIES {
            // A cleanup gets one that stays.
            let _ = storage.delete(&Self::path(next.number - KEPT_COPIES));
        }
        Self::of(store, self.table).map_err(unknown)
    }

    /// Edits this list, and any that others make meanwhile, until `edit` finds nothing left to do.
    pub fn update(mut self, store: &Store, edit: impl Fn(&mut Self) -> Result<()>) -> Result<Self> {
        for lost in 0..MAX_ATTEMPTS {
            let mut edited = self.clone();
            edit(&mut edited)?;
            if edited == self {
                return Ok(self);
            }
            self = edited.offer(store)?;
            if self.branches != edited.branches && back_off(store, lost)? {
                self = Self::of(store, self.table).unwrap_or(self);
            }
        }
        Err(Self::too_busy(store))
    }

    /// Deletes the copies that should have gone before this one.
    pub fn delete_old_copies(&self, store: &Store) -> Result<()> {
        let mut numbers = Self::numbers(store)?;
        numbers.retain(|number| number + KEPT_COPIES <= self.number);
        numbers.into_iter().try_for_each(|number| store.table_storage().delete(&Self::path(number)))
    }
}

/// Waits for a random time that grows with the races that were `lost` before. Returns whether it waited.
pub(super) fn back_off(store: &Store, lost: u32) -> Result<bool> {
    let most = u64::from(lost.min(16)) * if store.is_remote() { 25_000 } else { 1000 };
    if most > 0 {
        // Drawn from the OS, as forked processes would share a generator's state.
        std::thread::sleep(Duration::from_micros(FileId::random()?.low() % most));
    }
    Ok(most > 0)
}
