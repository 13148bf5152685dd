//! Spares a table on a local disk the listing of its versions, and holds back a little space for a full disk.
//!
//! The bookmark names the newest version together with the moment when the folder of versions last changed,
//! which no program can set. While that moment stands, a listing would find nothing newer. A writer changes the
//! folder before it can move the bookmark, so it holds a shared lock meanwhile to vouch for the difference.
//! The lock is on the bytes whose offsets are the two versions, so it vouches for no other bookmark.
//! Nothing waits for that lock, and the file may be lost, stale or damaged at no cost but a listing.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};

use super::file_system::is_on_local_disk;
use super::local::at;
use crate::base::{FileId, Result};

pub(crate) const BOOKMARK: &str = ".pilum-newest";
/// The file is padded to this size: enough for the root of a cleanup, which frees the rest.
const RESERVED_BYTES: usize = 16 << 10;

/// One state of one folder.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stamp {
    /// The inode, and its birth in nanoseconds, as numbers are used again.
    folder: [u64; 2],
    changed: [i64; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BookmarkRecord {
    stamp: Stamp,
    version: u64,
    commit: [u64; 2],
    checksum: u64,
}

impl BookmarkRecord {
    fn expected_checksum(&self) -> u64 {
        crc32fast::hash(bytemuck::bytes_of(&Self { checksum: 0, ..*self })).into()
    }
}

/// A version that was committed in this very folder.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub version: u64,
    pub commit: FileId,
    /// Whether any newer versions follow it without a gap.
    pub is_current: bool,
    /// Whether its root had been synced, so that no power cut explains its absence.
    pub is_durable: bool,
}

pub(crate) struct Bookmark {
    path: PathBuf,
    versions: PathBuf,
}

/// Vouches for changes to the folder until it is dropped.
pub(crate) struct Hold(File);

impl Bookmark {
    pub fn new(table: &Path, versions: &str) -> Self {
        Self { path: table.join(BOOKMARK), versions: table.join(versions) }
    }

    /// The folder's state now.
    pub fn stamp(&self) -> Option<Stamp> {
        let folder = fs::metadata(&self.versions).ok()?;
        let age = folder.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        let born = age.unwrap_or_default().as_nanos() as u64;
        Some(Stamp { folder: [folder.ino(), born], changed: [folder.ctime(), folder.ctime_nsec()] })
    }

    pub fn read(&self) -> Option<Mark> {
        let file = File::open(&self.path).ok().filter(is_on_local_disk)?;
        // A writer may move it and let go between the two questions.
        self.read_from(&file).filter(|mark| mark.is_current).or_else(|| self.read_from(&file))
    }

    fn read_from(&self, file: &File) -> Option<Mark> {
        let mut record = BookmarkRecord::zeroed();
        file.read_exact_at(bytemuck::bytes_of_mut(&mut record), 0).ok()?;
        let now = self.stamp()?;
        (record.checksum == record.expected_checksum() && record.stamp.folder == now.folder).then(|| Mark {
            version: record.version,
            commit: FileId::from_halves(record.commit[0], record.commit[1]),
            is_current: record.stamp == now || lock::is_held(file, record.version),
            is_durable: record.stamp.changed != [0; 2],
        })
    }

    /// Whether the folder has a file of this name. A local disk needs no second look.
    pub fn has(&self, name: &str) -> Result<bool> {
        at(&self.versions.join(name), Path::try_exists)
    }

    fn open_to_write(&self) -> Option<File> {
        File::options().read(true).write(true).open(&self.path).ok().filter(is_on_local_disk)
    }

    /// For a caller that has just found this version to be the newest, and is about to change the folder.
    pub fn hold(&self, version: u64, commit: FileId) -> Option<Hold> {
        let file = self.open_to_write()?;
        // One that cannot be read may have lost its reserve too, which `set` takes back.
        if self.read_from(&file)?.version < version {
            write(&file, Stamp { changed: [0; 2], ..self.stamp()? }, version, commit)?;
        }
        Some(Hold::take(file, version))
    }

    /// [`hold`](Self::hold), if it is current and at this very commit. That is then the newest, unless the next
    /// name is taken.
    pub fn hold_if_at(&self, version: u64, commit: FileId) -> Option<Hold> {
        let file = self.open_to_write()?;
        let mark = self.read_from(&file)?;
        (mark.is_current && mark.version == version && mark.commit == commit)
            .then(|| Hold::take(file, version))
    }

    /// Notes a durable version that was found to be the newest after `stamp` was taken.
    pub fn set(&self, stamp: Stamp, version: u64, commit: FileId) -> Option<()> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.path).ok()?;
        if file.metadata().ok()?.len() < RESERVED_BYTES as u64 {
            let _ = file.write_all_at(&[0; RESERVED_BYTES], 0);
        }
        is_on_local_disk(&file).then(|| write(&file, stamp, version, commit))?
    }

    /// Gives up the space that it holds. The next commit takes it back.
    pub fn release(&self) {
        // Emptied first, as a writer that has it open would keep its blocks.
        let _ = File::options().write(true).truncate(true).open(&self.path);
        let _ = fs::remove_file(&self.path);
    }
}

fn write(file: &File, stamp: Stamp, version: u64, commit: FileId) -> Option<()> {
    let record = BookmarkRecord { stamp, version, commit: [commit.high(), commit.low()], checksum: 0 };
    file.write_all_at(
        bytemuck::bytes_of(&BookmarkRecord { checksum: record.expected_checksum(), ..record }),
        0,
    )
    .ok()
}

impl Hold {
    fn take(file: File, version: u64) -> Self {
        lock::take(&file, version);
        Self(file)
    }

    /// [`Bookmark::set`], in fewer steps.
    pub fn set(&self, stamp: Stamp, version: u64, commit: FileId) {
        write(&self.0, stamp, version, commit);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Closing the file would not do if a forked child shared it.
        lock::free(&self.0);
    }
}

/// Open file description locks: unlike `flock`'s, they can be asked about without being taken.
#[cfg(target_os = "linux")]
mod lock {
    use std::ffi::c_int;
    use std::fs::File;
    use std::os::fd::AsRawFd;

    /// A `len` of 0 is all the rest.
    fn request(file: &File, command: c_int, kind: c_int, start: u64, len: u64) -> Option<c_int> {
        // SAFETY: all zeros is a valid `flock`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind as _;
        lock.l_start = start as _;
        lock.l_len = len as _;
        // SAFETY: these commands take a pointer to a `flock`.
        let outcome = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) };
        (outcome == 0).then_some(lock.l_type.into())
    }

    pub fn take(file: &File, version: u64) {
        request(file, libc::F_OFD_SETLK, libc::F_RDLCK, version, 2);
    }

    pub fn free(file: &File) {
        request(file, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
    }

    pub fn is_held(file: &File, version: u64) -> bool {
        request(file, libc::F_OFD_GETLK, libc::F_WRLCK, version, 1) == Some(libc::F_RDLCK)
    }
}

/// Elsewhere, whoever looks during a commit lists the folder.
#[cfg(not(target_os = "linux"))]
mod lock {
    use std::fs::File;

    pub fn take(_: &File, _: u64) {}

    pub fn free(_: &File) {}

    pub fn is_held(_: &File, _: u64) -> bool {
        false
    }
}
