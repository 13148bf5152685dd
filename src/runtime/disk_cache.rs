//! Keeps pages of remote files in one local file of a fixed size, which processes share without locks.
//!
//! The file is a row of sets. A set is a header of eight tags, then eight slots; a page can be in only one
//! set. A slot is sealed like any unit, so one that is torn or overwritten by a racing process is a miss.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::base::{CHECKSUM_LEN, Error, FileId, Result, seal, unseal};

/// What is cached of a remote file at a time. Small enough that taking a row wastes little,
/// large enough that bookkeeping does not show in a scan.
pub(crate) const PAGE_BYTES: u64 = 32 << 10;

const WAYS: usize = 8;
const SLOT_BYTES: u64 = PAGE_BYTES + CHECKSUM_LEN as u64;
const HEADER_BYTES: u64 = size_of::<[u128; WAYS]>() as u64;
const SET_BYTES: u64 = HEADER_BYTES + WAYS as u64 * SLOT_BYTES;

pub(crate) struct DiskCache {
    file: File,
    sets: u64,
}

/// Where one page belongs.
struct Set {
    offset: u64,
    tags: [u128; WAYS],
    wanted: u128,
}

impl Set {
    fn way(&self) -> Option<usize> {
        self.tags.iter().position(|&tag| tag == self.wanted)
    }

    fn tag_offset(&self, way: usize) -> u64 {
        self.offset + (way * size_of::<u128>()) as u64
    }

    fn slot_offset(&self, way: usize) -> u64 {
        self.offset + HEADER_BYTES + way as u64 * SLOT_BYTES
    }
}

impl DiskCache {
    pub fn open(folder: &Path, bytes: u64) -> Result<Self> {
        let sets = bytes / SET_BYTES;
        if sets == 0 {
            return Err(Error::invalid(format!("a disk cache needs at least {SET_BYTES} bytes")));
        }
        let path = folder.join("pilum.cache");
        let open = || {
            std::fs::create_dir_all(folder)?;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&path)?;
            file.set_len(sets * SET_BYTES)?;
            Ok(Self { file, sets })
        };
        open().map_err(|error: std::io::Error| Error::from(error).at_path(path.display()))
    }

    pub fn capacity(&self) -> u64 {
        self.sets * WAYS as u64 * PAGE_BYTES
    }

    /// Neighbouring pages go to neighbouring sets, so that one file does not crowd itself out.
    fn set(&self, file: FileId, page: u64) -> Option<Set> {
        let offset = file.high().wrapping_add(page) % self.sets * SET_BYTES;
        let mut tags = [0; WAYS];
        self.file.read_exact_at(bytemuck::bytes_of_mut(&mut tags), offset).ok()?;
        Some(Set { offset, tags, wanted: file.0 ^ u128::from(page) })
    }

    pub fn get(&self, file: FileId, page: u64, len: usize) -> Option<Vec<u8>> {
        let set = self.set(file, page)?;
        let mut slot = vec![0; len + CHECKSUM_LEN];
        self.file.read_exact_at(&mut slot, set.slot_offset(set.way()?)).ok()?;
        unseal(file, page, &slot)?;
        slot.truncate(len);
        Some(slot)
    }

    /// A cache that cannot be written only misses, so failures are not errors.
    pub fn put(&self, file: FileId, page: u64, bytes: &[u8]) -> Option<()> {
        let set = self.set(file, page)?;
        let mut slot = bytes.to_vec();
        seal(file, page, &mut slot, 0);
        let empty = || set.tags.iter().position(|&tag| tag == 0);
        let way = set.way().or_else(empty).unwrap_or_else(|| fastrand::usize(..WAYS));
        self.file.write_all_at(&slot, set.slot_offset(way)).ok()?;
        self.file.write_all_at(&set.wanted.to_ne_bytes(), set.tag_offset(way)).ok()
    }

    pub fn remove(&self, file: FileId, page: u64) -> Option<()> {
        let set = self.set(file, page)?;
        self.file.write_all_at(&0_u128.to_ne_bytes(), set.tag_offset(set.way()?)).ok()
    }
}
