//! Keeping a thread that polls in vain from taking a core that others need.

use std::thread;
use std::time::{Duration, Instant};

/// After a shorter round, even the shortest sleep would add much to a request's wait.
const LONG_ROUND: Duration = Duration::from_micros(100);
const ROUNDS_PER_PAUSE: u32 = 6;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// One thread's turns since it last asked epoll.
#[derive(Default)]
pub(super) struct Round {
    /// The turns that only polled, less those that had work.
    idleness: i32,
    first_empty_turn: Option<Instant>,
}

impl Round {
    pub fn count(&mut self, only_polled: bool) {
        if only_polled {
            self.first_empty_turn.get_or_insert_with(Instant::now);
        }
        self.idleness = (self.idleness).saturating_add(if only_polled { 1 } else { -1 });
    }

    /// If it was mostly in vain, lets work gather before the next. A yield alone would keep the
    /// core busy, so the kernel would never move a waiting thread to it.
    pub fn pause(&self) {
        let Some(start) = self.first_empty_turn.filter(|_| self.idleness > 0) else {
            return;
        };
        match start.elapsed() {
            took if took < LONG_ROUND => thread::yield_now(),
            took => thread::sleep((ROUNDS_PER_PAUSE * took).min(LONGEST_PAUSE)),
        }
    }
}
