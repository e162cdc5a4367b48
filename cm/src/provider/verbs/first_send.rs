//! Holds an iWARP responder's first send back.
//!
//! A frame right behind the MPA reply fails a siw initiator's connect, so iWARP has the
//! initiator speak first. Programs in which the server speaks first exist all the same.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::os::lock;

/// How long a silent initiator gets to read the reply.
const HOLD: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct FirstSend {
    held: AtomicBool,
    until: Mutex<Option<Instant>>,
    released: Condvar,
}

impl FirstSend {
    pub(super) fn hold(&self) {
        *lock(&self.until) = Some(Instant::now() + HOLD);
        self.held.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.held.load(Relaxed)
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        lock(&self.until).filter(|&until| Instant::now() < until)
    }

    /// The initiator has spoken, or the connection is over.
    #[cold]
    pub(super) fn release(&self) {
        *lock(&self.until) = None;
        self.held.store(false, Relaxed);
        self.released.notify_all();
    }

    /// Nobody may be polling, so this also asks `has_spoken` now and then.
    #[cold]
    pub(super) fn wait(&self, has_spoken: impl Fn() -> bool) {
        let mut pause = FIRST_PAUSE;
        while let Some(until) = self.held_until()
            && !has_spoken()
        {
            let time = pause.min(until.saturating_duration_since(Instant::now()));
            let waited = (self.released)
                .wait_timeout_while(lock(&self.until), time, |until| until.is_some());
            drop(waited);
            pause *= 2;
        }
        self.release();
    }
}
