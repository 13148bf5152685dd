//! Gives a finished local file a name only if that is free, which is what commits a version.

use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::base::Error;

/// Whether the file system lacks a call, as opposed to refusing it for this file.
fn is_lacking(error: &io::Error) -> bool {
    [Errno::PERM, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP, Errno::INVAL]
        .iter()
        .any(|errno| error.raw_os_error() == Some(errno.raw_os_error()))
}

/// Gives `temporary` the name `path`, or fails with [`ErrorKind::AlreadyExists`]. The old name may stay.
pub(super) fn name_if_free(temporary: &Path, path: &Path) -> io::Result<()> {
    // A link refuses to replace on NFS too, where a rename cannot. SMB and FAT may have only the rename.
    match std::fs::hard_link(temporary, path) {
        Err(error) if is_lacking(&error) => {}
        linked => return linked,
    }
    match renameat_with(CWD, temporary, CWD, path, RenameFlags::NOREPLACE).map_err(io::Error::from) {
        Err(error) if is_lacking(&error) && error.kind() != ErrorKind::PermissionDenied => {
            let cause = "this file system has neither hard links nor a rename that refuses to replace, so racing \
                         writers would lose commits";
            Err(Error::unsupported(cause).advising("if it is a mounted bucket, give the bucket's URL").into())
        }
        renamed => renamed,
    }
}
