//! A version's root: the one small file whose creation is the commit.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use prost::Message;

use super::ManifestEntry;
use super::attachment::Attachment;
use crate::base::{Error, FileId, Result, decode};
use crate::io::FileRef;

const MAGIC: [u8; 8] = *b"\x89PILUMV\n";
/// The one that is written. All from 1 up to it are read.
const FORMAT_VERSION: u16 = 2;
/// Bits that a reader must understand. None are assigned.
const KNOWN_FEATURES: u32 = 0;
const HEADER_LEN: usize = 14;

/// Counters stay below these, so that adding to them cannot overflow.
pub(crate) const MAX_COUNTER: u64 = 1 << 62;
pub(crate) const MAX_FIELD_ID: u32 = 1 << 31;

/// Names a table or a commit.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Uuid {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl Uuid {
    pub fn random() -> Result<Self> {
        FileId::random().map(Self::from)
    }
}

impl From<FileId> for Uuid {
    fn from(id: FileId) -> Self {
        Self { high: id.high(), low: id.low() }
    }
}

impl From<Uuid> for FileId {
    fn from(id: Uuid) -> Self {
        Self::from_halves(id.high, id.low)
    }
}

/// The newest cleanup, which tells writers whether their staged files still exist.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Cleanup {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    /// The ids of the files that it deletes: 16 little-endian bytes each, ascending.
    #[prost(message, required, tag = "2")]
    pub to_delete: Attachment,
    /// What is remembered of the versions that expired last.
    #[prost(message, optional, tag = "3")]
    pub receipts: Option<Attachment>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Root {
    #[prost(message, required, tag = "1")]
    pub table: Uuid,
    #[prost(message, required, tag = "2")]
    pub commit: Uuid,
    #[prost(fixed64, tag = "3")]
    pub version: u64,
    /// Microseconds since 1970, by its writer's clock.
    #[prost(fixed64, tag = "4")]
    pub time: u64,
    /// Marks a tombstone, which has only the fields up to this one.
    #[prost(bool, tag = "5")]
    pub expired: bool,
    /// Names each batch of rows staged elsewhere that this commit added, so that none is added twice.
    #[prost(message, repeated, tag = "6")]
    pub staged: Vec<Uuid>,
    #[prost(string, tag = "7")]
    pub operation: String,
    #[prost(string, optional, tag = "8")]
    pub message: Option<String>,
    #[prost(uint64, tag = "9")]
    pub rows: u64,
    #[prost(uint64, tag = "10")]
    pub next_row_id: u64,
    #[prost(uint32, tag = "11")]
    pub next_field_id: u32,
    /// The newest version that replaced everything: a creation, an overwrite or a restore.
    #[prost(uint64, tag = "12")]
    pub replaced_at: u64,
    /// The newest version that changed rows or columns.
    #[prost(uint64, tag = "13")]
    pub changed_at: u64,
    #[prost(message, optional, tag = "14")]
    pub cleanup: Option<Cleanup>,
    /// Oldest first.
    #[prost(message, repeated, tag = "15")]
    pub parts: Vec<FileRef>,
    #[prost(message, repeated, tag = "16")]
    pub(super) entries: Vec<ManifestEntry>,
    /// The commit of the version before it.
    #[prost(message, optional, tag = "17")]
    pub parent: Option<Uuid>,
    /// The newest version whose time is not after that of the one before it.
    #[prost(uint64, tag = "18")]
    pub set_back_at: u64,
    /// Why the upkeep that writes do by themselves last failed, until it works again.
    #[prost(string, optional, tag = "19")]
    pub upkeep_failure: Option<String>,
    /// The newest version that a repair made.
    #[prost(uint64, tag = "20")]
    pub repaired_at: u64,
    /// The newest version that a purge made.
    #[prost(uint64, tag = "21")]
    pub purged_at: u64,
    /// On a branch, the `table` of the main one.
    #[prost(message, optional, tag = "22")]
    pub main_table: Option<Uuid>,
    /// Above that of every version of another branch that it descends from.
    #[prost(uint64, tag = "23")]
    pub generation: u64,
    /// No row with an id from this one on has taken another's place. Format version 1 does not say.
    #[prost(uint64, optional, tag = "24")]
    pub moved_below: Option<u64>,
}

impl Root {
    /// The size of a tombstone. Every live root is larger.
    pub const TOMBSTONE_LEN: u64 = HEADER_LEN as u64 + 60 + 4;

    pub fn to_bytes(&self) -> Vec<u8> {
        frame(MAGIC, self)
    }

    pub fn from_bytes(bytes: Bytes, version: u64) -> Result<Self> {
        let root: Self = unframe(MAGIC, bytes)?;
        if root.version != version {
            return Err(Error::corrupt(format!("the file holds version {}", root.version)));
        }
        if version.max(root.time).max(root.next_row_id).max(root.generation) > MAX_COUNTER
            || root.next_field_id > MAX_FIELD_ID
        {
            return Err(Error::corrupt("a counter is out of range"));
        }
        Ok(root)
    }

    /// A root with only its version and time.
    pub fn bare(table: Uuid, commit: Uuid, version: u64, time: u64) -> Self {
        Self { table, commit, version, time, ..Self::default() }
    }

    /// What takes the place of this root where its name must stay taken.
    pub fn tombstone(&self) -> Self {
        Self { expired: true, ..Self::bare(self.table, self.commit, self.version, self.time) }
    }

    /// The same in all branches of one table.
    pub fn family(&self) -> Uuid {
        self.main_table.unwrap_or(self.table)
    }

    /// Rows with lower ids may have come by an update, a sort or an overwrite. The others were appended.
    pub fn end_of_moved(&self) -> u64 {
        self.moved_below.unwrap_or(self.next_row_id)
    }

    pub fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.time)
    }

    /// The version of the newest cleanup, or 0.
    pub fn cleaned_at(&self) -> u64 {
        self.cleanup.as_ref().map_or(0, |cleanup| cleanup.version)
    }
}

/// `time` as roots hold it. Times before 1970 become 0.
pub(crate) fn micros_since_epoch(time: SystemTime) -> u64 {
    let micros = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
    micros.try_into().unwrap_or(u64::MAX)
}

/// `message` behind a magic number, the format version and feature bits, and ahead of a checksum.
pub(crate) fn frame(magic: [u8; 8], message: &impl Message) -> Vec<u8> {
    let version = FORMAT_VERSION.to_le_bytes();
    let features = KNOWN_FEATURES.to_le_bytes();
    let mut bytes = [&magic[..], &version, &features, &message.encode_to_vec()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Checks and decodes what [`frame`] made.
pub(crate) fn unframe<M: Message + Default>(magic: [u8; 8], bytes: Bytes) -> Result<M> {
    let checked = bytes.split_last_chunk().filter(|(body, crc)| crc32fast::hash(body).to_le_bytes() == **crc);
    let header = checked.and_then(|(body, _)| body.first_chunk::<HEADER_LEN>());
    let Some(&[.., v0, v1, f0, f1, f2, f3]) = header.filter(|header| header.starts_with(&magic)) else {
        return Err(Error::corrupt(format!("its {} bytes fail their checksum", bytes.len())));
    };
    let version = u16::from_le_bytes([v0, v1]);
    let features = u32::from_le_bytes([f0, f1, f2, f3]);
    if !(1..=FORMAT_VERSION).contains(&version) || features & !KNOWN_FEATURES != 0 {
        return Err(Error::unsupported(format!(
            "table format {version} with features {features:#x} needs a newer pilum"
        )));
    }
    decode::<M>(bytes.slice(HEADER_LEN..bytes.len() - 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tombstone_is_known_by_its_size() {
        let root = Root::bare(Uuid::random().unwrap(), Uuid::random().unwrap(), 7, 1);
        assert_eq!(root.tombstone().to_bytes().len() as u64, Root::TOMBSTONE_LEN);
    }
}
