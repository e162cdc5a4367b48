//! Joining small sends that come faster than the socket takes them.
//!
//! A write costs microseconds however short it is. Once a caller has posted a run of small
//! requests with less time between them than a write takes, further ones gather in the batch.
//! They leave when it is full, when anyone polls in vain, or from the service thread a moment
//! later, so none waits for another call. None completes until it has been written.

use std::time::{Duration, Instant};

use super::deadlines::Deadline;
use super::{Actor, Connection};

/// The posts that go out one by one before a run counts as a burst.
const RUN: u32 = 8;
/// Past this length, the bytes cost more than the write.
const SMALL: usize = 32 * 1024;
const FULL: usize = 120 * 1024;
const LONGEST_WAIT: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Burst {
    run: u32,
    gathered: u32,
    /// A post before this instant comes faster than the socket would take it.
    hurried_until: Option<Instant>,
    write_time: Duration,
}

impl Burst {
    /// The caller is waiting for the peer, or has heard from it: this is a conversation.
    #[inline]
    pub(super) fn end(&mut self) {
        self.run = 0;
        self.hurried_until = None;
    }

    #[inline]
    pub(super) fn is_gathering(&self) -> bool {
        self.gathered > 0
    }

    #[inline]
    pub(super) fn note_write(&mut self) {
        if std::mem::take(&mut self.gathered) == 1 {
            self.end();
        }
    }
}

impl Connection {
    /// Follows the post of a request of `length` bytes.
    #[inline]
    pub(super) fn transmit_or_gather(&mut self, length: usize) {
        self.burst.run = self.burst.run.saturating_add(1);
        if self.burst.run < RUN || length > SMALL {
            return self.transmit(Actor::Caller);
        }
        let mut now = Instant::now();
        if self.burst.hurried_until.is_none_or(|until| until < now) {
            self.transmit(Actor::Caller);
            let start = std::mem::replace(&mut now, Instant::now());
            self.burst.write_time = (now - start).min(LONGEST_WAIT);
        } else {
            match self.session.frame() {
                Ok(ready) if ready < FULL && self.session.is_all_framed() => {
                    self.burst.gathered += 1;
                    self.schedule(Deadline::Burst, LONGEST_WAIT);
                }
                Ok(_) => {
                    self.transmit(Actor::Caller);
                    now = Instant::now();
                }
                Err(stop) => self.fail(stop),
            }
        }
        self.burst.hurried_until = Some(now + self.burst.write_time);
    }
}
