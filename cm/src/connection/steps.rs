//! Coming up and going down one step at a time, for threads that must not block.
//!
//! Each call returns `false` only once it is safe to sleep on the descriptor.

use std::time::{Duration, Instant};

use crate::wait::{Goal, Queues};
use crate::{Error, Result};

/// No descriptor reports that the last bytes were delivered, so the descriptor's timer asks.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

const UNFINISHED: Error = Error::TimedOut {
    step: Goal::Linger.step(),
};

impl Queues<'_> {
    /// Whether an accepted connection is confirmed, and a post on it cannot block.
    pub fn try_open(&mut self) -> Result<bool> {
        let connection = self.waiter.connection.clone();
        loop {
            connection.read_events();
            let held = connection.link().sends_held_until();
            let established = connection.is_established();
            if established && held.is_none() {
                return Ok(true);
            }
            match self.prepare_for(Goal::Receive, held) {
                // A message is as good as a confirmation.
                Ok(Some(ready)) if ready.recv => return Ok(true),
                Ok(None) if established == connection.is_established() => return Ok(false),
                Ok(_) => {}
                Err(_) if connection.is_established() && connection.has_ended() => return Ok(true),
                Err(error) => return Err(error),
            }
        }
    }

    pub fn try_disconnect(&mut self) -> Result<bool> {
        let outcome = self.step_towards_disconnect();
        if !matches!(outcome, Ok(false)) {
            self.waiter.connection.close(Duration::ZERO);
        }
        outcome
    }

    fn step_towards_disconnect(&mut self) -> Result<bool> {
        let now = Instant::now();
        let start = *self.waiter.closing_since.get_or_insert(now);
        let deadline = start + self.waiter.connection.linger;
        while self.waiter.connection.is_live() {
            let prepared = match self.try_flush() {
                Ok(true) => break,
                Ok(false) if now >= deadline => return Err(UNFINISHED),
                Ok(false) => self.prepare_for(Goal::Linger, Some(deadline)),
                Err(error) => Err(error),
            };
            match prepared {
                Ok(None) => return Ok(false),
                Ok(Some(_)) => {}
                Err(error) if self.waiter.connection.is_live() => return Err(error),
                // That the connection ends meanwhile is no failure, unless a send was the cause.
                Err(_) => self
                    .send_queue()
                    .cq
                    .failure()
                    .cloned()
                    .map_or(Ok(()), Err)?,
            }
        }
        if self.waiter.connection.try_close() {
            return Ok(true);
        }
        if now >= deadline {
            return Err(UNFINISHED);
        }
        let pause = (now - start).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.waiter.wake_only_at(deadline.min(now + pause))?;
        Ok(false)
    }
}
