//! Keeps a slow change from losing to a stream of quick ones for ever.
//!
//! A writer that has lost several races takes a lease: it keeps rewriting a note, and the others pause while that
//! goes on. The lease is only a courtesy: nothing is wrong if it is lost or ignored. It compares no clocks, and
//! lapses soon after its holder dies.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::base::{Control, FileId, Result};
use crate::io::Store;

pub(crate) const TURN: &str = ".pilum-turn";
const LOSSES_BEFORE_ASKING: u32 = 3;
const SHORTEST_TURN: Duration = Duration::from_millis(100);
const LONGEST_TURN: Duration = Duration::from_secs(60);
/// A note that stays the same for this many heartbeats has lost its holder.
const MISSED_BEATS: u32 = 4;

pub(super) struct Turn {
    store: Store,
    losses: u32,
    attempt_began: Instant,
    lease: Option<TurnLease>,
}

impl Turn {
    pub(super) fn new(store: &Store) -> Self {
        Self { store: store.clone(), losses: 0, attempt_began: Instant::now(), lease: None }
    }

    /// Pauses until no other writer holds the lease.
    pub(super) fn wait(&mut self, control: &Control) -> Result<()> {
        let storage = self.store.storage();
        let began = Instant::now();
        let mut last_beat = (None, began);
        while self.lease.is_none()
            && began.elapsed() < LONGEST_TURN
            && let Ok(note) = storage.read(TURN)
        {
            if last_beat.0.as_ref() != Some(&note) {
                last_beat = (Some(note), Instant::now());
            } else if last_beat.1.elapsed() > heartbeat(&self.store) * MISSED_BEATS {
                tracing::info!(table = storage.location(), "a writer that had asked for a turn is gone");
                let _ = storage.delete(TURN);
                break;
            }
            control.check()?;
            std::thread::sleep(self.tick());
        }
        self.attempt_began += began.elapsed();
        Ok(())
    }

    /// After a lost race: backs off for a random moment, or asks for a turn.
    pub(super) fn lost(&mut self, control: &Control) -> Result<()> {
        let length = (self.attempt_began.elapsed() * 4).clamp(SHORTEST_TURN, LONGEST_TURN);
        self.losses += 1;
        if self.losses >= LOSSES_BEFORE_ASKING
            && !self.lease.as_ref().is_some_and(|lease| lease.extend(length))
        {
            self.lease = None;
            self.wait(control)?;
            self.lease = TurnLease::take(&self.store, length);
        }
        if self.losses > 1 && self.lease.is_none() {
            // Drawn from the OS, as forked writers would share a generator's state.
            let share = FileId::random()?.low() as f64 / u64::MAX as f64;
            std::thread::sleep(self.tick().mul_f64(share * f64::from(self.losses.min(16))));
        }
        self.attempt_began = Instant::now();
        Ok(())
    }

    /// About how long publishing a root takes.
    fn tick(&self) -> Duration {
        Duration::from_micros(if self.store.is_remote() { 25_000 } else { 500 })
    }
}

fn heartbeat(store: &Store) -> Duration {
    Duration::from_millis(if store.is_remote() { 1250 } else { 250 })
}

/// A thread that keeps the note fresh, and removes it when its time is up or the lease is dropped.
struct TurnLease(Option<(Sender<Instant>, JoinHandle<()>)>);

impl TurnLease {
    fn take(store: &Store, length: Duration) -> Option<Self> {
        let note = || FileId::random().unwrap_or_default().0.to_le_bytes();
        store.storage().put_if_absent(TURN, &note()).ok()?;
        let (deadlines, next_deadline) = mpsc::channel();
        let storage = store.storage().clone();
        let heartbeat = heartbeat(store);
        let mut deadline = Instant::now() + length;
        let beat = move || {
            loop {
                match next_deadline
                    .recv_timeout(heartbeat.min(deadline.saturating_duration_since(Instant::now())))
                {
                    Ok(later) => deadline = later,
                    Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
                    Err(_) => break,
                }
                let _ = storage.replace(TURN, &note());
            }
            let _ = storage.delete(TURN);
        };
        let thread = std::thread::Builder::new().name("pilum-turn".into()).spawn(beat).ok()?;
        Some(Self(Some((deadlines, thread))))
    }

    /// Returns false if it has lapsed.
    fn extend(&self, length: Duration) -> bool {
        self.0.as_ref().is_some_and(|(deadlines, _)| deadlines.send(Instant::now() + length).is_ok())
    }
}

impl Drop for TurnLease {
    fn drop(&mut self) {
        if let Some((deadlines, thread)) = self.0.take() {
            drop(deadlines);
            let _ = thread.join();
        }
    }
}
