//! Keeps a slow change from losing to a stream of quick ones for ever.
//!
//! A writer that has lost several races leaves a note, and the others pause while it is there. The
//! note is only a courtesy: nothing is wrong if it is lost, ignored or left behind.

use std::time::{Duration, Instant, SystemTime};

use crate::base::{Control, FileId, Result};
use crate::io::Store;
use crate::table::manifest::micros_since_epoch;

const NOTE: &str = "turn";
const LOSSES_BEFORE_ASKING: u32 = 3;
const SHORTEST_TURN: Duration = Duration::from_millis(100);
const LONGEST_TURN: Duration = Duration::from_secs(60);

pub(super) struct Turn {
    store: Store,
    losses: u32,
    attempt_began: Instant,
    is_ours: bool,
}

impl Turn {
    pub(super) fn new(store: &Store) -> Self {
        Self { store: store.clone(), losses: 0, attempt_began: Instant::now(), is_ours: false }
    }

    /// Pauses until no other writer is asking for a turn.
    pub(super) fn wait(&mut self, control: &Control) -> Result<()> {
        let (storage, began) = (self.store.storage(), Instant::now());
        while !self.is_ours
            && let Ok(note) = storage.read(NOTE)
        {
            let until = note[..].try_into().map_or(0, u64::from_le_bytes);
            if micros_since_epoch(SystemTime::now()) >= until || began.elapsed() > LONGEST_TURN {
                let _ = storage.delete(NOTE);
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
        if self.losses >= LOSSES_BEFORE_ASKING {
            self.wait(control)?;
            let (storage, until) = (self.store.storage(), micros_since_epoch(SystemTime::now() + length));
            let note = until.to_le_bytes();
            self.is_ours =
                if self.is_ours { storage.replace(NOTE, &note) } else { storage.put_if_absent(NOTE, &note) }
                    .is_ok();
        }
        if self.losses > 1 && !self.is_ours {
            // Drawn from the OS, as forked writers would share a generator's state.
            let share = FileId::random()?.low() as f64 / u64::MAX as f64;
            std::thread::sleep(self.tick().mul_f64(share * f64::from(self.losses.min(16))));
        }
        self.attempt_began = Instant::now();
        Ok(())
    }

    /// About how long publishing a root takes.
    fn tick(&self) -> Duration {
        Duration::from_micros(if self.store.storage().is_remote() { 25_000 } else { 500 })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = self.store.storage().delete(NOTE);
        }
    }
}
