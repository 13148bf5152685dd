//! Batched reads on io_uring.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use io_uring::{IoUring, opcode, types};

use super::ReadRequest;
use crate::runtime::fork_generation;

/// Reads in flight for each thread.
const DEPTH: usize = 128;

thread_local! {
    /// With the fork generation that made it: a child shares its parent's queues, so it must not use them.
    static RING: RefCell<Option<(u64, Option<IoUring>)>> = const { RefCell::new(None) };
}

/// Fills every request, or returns `None` where io_uring is forbidden or `PILUM_IO_URING` is `0`.
pub(super) fn read_batch(file: &File, requests: &mut [ReadRequest<'_>]) -> Option<io::Result<()>> {
    RING.with_borrow_mut(|held| {
        held.take_if(|(generation, _)| *generation != fork_generation());
        let (_, ring) = held.get_or_insert_with(|| {
            let is_wanted = std::env::var_os("PILUM_IO_URING").is_none_or(|setting| setting != "0");
            let log = |error: &io::Error| {
                tracing::debug!("io_uring is not available, so cold reads use advice: {error}")
            };
            (fork_generation(), is_wanted.then(|| IoUring::new(DEPTH as u32).inspect_err(log).ok()).flatten())
        });
        let Some(filled) = run(ring.as_mut()?, file, requests) else {
            *ring = None;
            return None;
        };
        // A plain read finishes a short one, and names the cause of a failed one.
        Some(requests.iter_mut().zip(filled).try_for_each(|(request, filled)| {
            file.read_exact_at(&mut request.buffer[filled..], request.offset + filled as u64)
        }))
    })
}

/// How many bytes each request got. `None` means that the ring is unusable, and that no read is in flight.
fn run(ring: &mut IoUring, file: &File, requests: &mut [ReadRequest<'_>]) -> Option<Vec<usize>> {
    let mut filled = vec![0; requests.len()];
    let mut queued = 0;
    let mut completed = 0;
    while completed < requests.len() {
        while queued < requests.len() && queued - completed < DEPTH {
            let ReadRequest { offset, buffer } = &mut requests[queued];
            let len = buffer.len().min(1 << 30) as u32;
            let read =
                opcode::Read::new(types::Fd(file.as_raw_fd()), buffer.as_mut_ptr(), len).offset(*offset);
            // SAFETY: the buffer and the file outlive this function, which returns only with no read in flight.
            if unsafe { ring.submission().push(&read.build().user_data(queued as u64)) }.is_err() {
                break;
            }
            queued += 1;
        }
        let outcome = ring.submit_and_wait(((queued - completed) / 4).max(1));
        for completion in ring.completion() {
            filled[completion.user_data() as usize] = completion.result().max(0) as usize;
            completed += 1;
        }
        let is_in_flight = queued - completed > ring.submission().len();
        if outcome.is_err_and(|error| error.kind() != io::ErrorKind::Interrupted) && !is_in_flight {
            return None;
        }
    }
    Some(filled)
}
