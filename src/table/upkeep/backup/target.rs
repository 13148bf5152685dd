//! What a backup's place holds before a backup begins, and whether all of that came from the table.

use std::collections::BTreeMap;

use crate::base::{Error, FileId, Result};
use crate::io::{BranchLabel, Store};
use crate::table::branch::{BranchHeads, BranchList, unless_gone};
use crate::table::manifest::{Newest, Root, Uuid, frame, unframe, versions};
use crate::table::version::Snapshot;

const NOTE_PREFIX: &str = ".pilum-backup-";
const NOTE_MAGIC: [u8; 8] = *b"\x89PILUMK\n";

/// Tells what a backup wrote from what was committed there, once the table has expired or dropped its own. Each
/// backup writes one before anything else, so two at once do not lose each other's.
#[derive(prost::Message)]
pub(super) struct BackupNote {
    #[prost(message, repeated, tag = "1")]
    pub commits: Vec<Uuid>,
    #[prost(fixed64, repeated, tag = "2")]
    pub branches: Vec<u64>,
}

impl BackupNote {
    /// Returns its name.
    pub fn write(&self, target: &Store) -> Result<String> {
        let name = format!("{NOTE_PREFIX}{}", FileId::random()?);
        target.storage().replace(&name, &frame(NOTE_MAGIC, self))?;
        Ok(name)
    }

    pub fn names(target: &Store) -> Result<Vec<String>> {
        let names = target.storage().list("", usize::MAX)?.into_iter().map(|entry| entry.name);
        Ok(names.filter(|name| is_backup_note(name)).collect())
    }
}

pub(crate) fn is_backup_note(name: &str) -> bool {
    name.strip_prefix(NOTE_PREFIX).and_then(FileId::parse).is_some()
}

/// It is read before the table is, so that another backup cannot bring it ahead of what is copied.
pub(super) struct TargetState {
    pub list: BranchList,
    /// The newest root of the main branch and of each listed one, by branch id.
    pub newest: BTreeMap<u64, Root>,
    pub note_names: Vec<String>,
    /// All its notes as one.
    pub noted: BackupNote,
}

impl TargetState {
    /// `None` if another backup began or ended meanwhile, so that the notes may not explain the rest.
    pub fn read(target: &Store) -> Result<Option<Self>> {
        let note_names = BackupNote::names(target)?;
        let list = BranchList::find(target)?;
        let mut newest = BTreeMap::new();
        for label in [None].into_iter().chain(list.live().map(Some)) {
            let branch = target.on_branch(label);
            if let version @ 1.. = Newest::find(&branch)?.version {
                // Another backup may just have expired it.
                let Some(root) = unless_gone(versions::read_root(&branch, version))? else { return Ok(None) };
                newest.insert(branch.branch_id(), root);
            }
        }
        let mut noted = BackupNote::default();
        for name in &note_names {
            match target.storage().read(name).and_then(|bytes| unframe::<BackupNote>(NOTE_MAGIC, bytes)) {
                Ok(note) => {
                    noted.commits.extend(note.commits);
                    noted.branches.extend(note.branches);
                }
                // Without it, the backup can only be refused where it need not be.
                Err(Error::NotFound(_) | Error::Corrupt(_)) => {}
                Err(error) => return Err(error),
            }
        }
        noted.branches.sort_unstable();
        noted.branches.dedup();
        Ok((BackupNote::names(target)? == note_names).then_some(Self { list, newest, note_names, noted }))
    }

    /// Fails unless it has only versions and branches that the table has had.
    pub fn check_descent(&self, target: &Store, table: &BranchHeads) -> Result<()> {
        let location = target.storage().location();
        let list = (self.list.number > 0).then_some(self.list.table);
        if self
            .newest
            .get(&0)
            .map(|root| root.table)
            .into_iter()
            .chain(list)
            .any(|found| found != table.list.table)
        {
            return Err(Error::already_exists("another table is there").at_path(location));
        }
        let foreign = |what: String| {
            let cause = format!("the backup has {what} that is not the table's");
            Err(Error::conflict(cause).advising("back up to a new place").at_path(&location))
        };
        let is_ours =
            |label: &&BranchLabel| table.list.is_live(label.id) || self.noted.branches.contains(&label.id);
        if let Some(label) = self.list.live().find(|label| !is_ours(label)) {
            return foreign(format!("a branch {:?}", label.name));
        }
        if self.list.number >= table.list.number.max(1) && self.list != table.list {
            return foreign("a list of branches".into());
        }
        for (&branch, newest) in &self.newest {
            if !self.has_had(table.get(branch).map(|head| &**head), newest)? {
                let name = self.list.live().find(|label| label.id == branch);
                let of = name.map_or(String::new(), |label| format!(" of {:?}", label.name));
                return foreign(format!("a version {}{of}", newest.version));
            }
        }
        Ok(())
    }

    /// Whether `root` was a version of the branch whose latest is `head`, or that was dropped.
    fn has_had(&self, head: Option<&Snapshot>, root: &Root) -> Result<bool> {
        let is_noted = self.noted.commits.contains(&root.commit);
        let Some(head) = head else { return Ok(is_noted) };
        Ok(match unless_gone(versions::read_root(&head.store, root.version))? {
            Some(ours) if !ours.expired => ours.commit == root.commit,
            _ => root.version <= head.version && is_noted,
        })
    }
}
