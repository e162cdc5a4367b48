//! Holds an iWARP responder's first send back.
//!
//! A frame right behind the MPA reply fails a siw initiator's connect, so iWARP has the
//! initiator speak first. Programs in which the server speaks first exist all the same.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::os::lock;

/// How long a silent initiator gets to read the reply.
const HOLD: Duration = Duration::from_millis(100);
/// And one that is seen not to have read it yet, as on a busy host.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct FirstSend {
    held: AtomicBool,
    until: Mutex<Option<Instant>>,
    latest: OnceLock<Instant>,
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

    /// When the time is up, the hold starts afresh if the reply is known to be unread.
    pub(super) fn held_until(&self, is_reply_unread: impl FnOnce() -> bool) -> Option<Instant> {
        let until = (*lock(&self.until))?;
        if Instant::now() < until {
            return Some(until);
        }
        let latest = *self.latest.get_or_init(|| until - HOLD + LONGEST_HOLD);
        let later =
            Some(Instant::now() + HOLD).filter(|&later| later <= latest && is_reply_unread());
        let mut until = lock(&self.until);
        *until = until.and(later);
        *until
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
    pub(super) fn wait(&self, has_spoken: impl Fn() -> bool, is_reply_unread: impl Fn() -> bool) {
        let mut pause = FIRST_PAUSE;
        while let Some(until) = self.held_until(&is_reply_unread)
            && !has_spoken()
        {
            let time = pause.min(until.saturating_duration_since(Instant::now()));
            let waited = (self.released)
                .wait_timeout_while(lock(&self.until), time, |until| until.is_some());
            drop(waited);
            pause = (2 * pause).min(HOLD);
        }
        self.release();
    }
}
