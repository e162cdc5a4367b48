//! Disconnecting, once the last sends have had their time.

use std::thread;
use std::time::{Duration, Instant};

use crate::wait::{Goal, Queues};
use crate::{Error, Interest, Result};

/// No descriptor reports that the last bytes were delivered, so a timer asks.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

const UNFINISHED: Error = Error::TimedOut {
    step: Goal::Linger.step(),
};

impl Queues<'_> {
    /// Gives posted sends their time.
    pub fn linger(&mut self) -> Result<()> {
        let connection = &self.waiter.connection;
        if !connection.is_live() {
            return Ok(());
        }
        let start = Instant::now();
        match self.flush(Goal::Linger, Some(connection.linger)) {
            Err(error @ Error::TimedOut { .. }) => return Err(error),
            Err(_) => return self.early_end(),
            Ok(()) => {}
        }
        while !self.is_delivered()? {
            thread::sleep(self.next_pause(start, Instant::now())?);
        }
        Ok(())
    }

    pub fn disconnect(&mut self) -> Result<()> {
        let start = Instant::now();
        let flushed = self.linger();
        let connection = &self.waiter.connection;
        match connection.close(connection.linger.saturating_sub(start.elapsed())) {
            true => flushed,
            false => Err(UNFINISHED),
        }
    }

    /// Returns `false` only once it is safe to sleep on the descriptor.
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
                Err(_) => self.early_end()?,
            }
        }
        if self.is_delivered()? && self.waiter.connection.try_close() {
            return Ok(true);
        }
        let pause = self.next_pause(start, now)?;
        self.waiter.wake_only_at(now + pause)?;
        Ok(false)
    }

    /// Once the send queue is flushed: whether all that it sent is with the peer, or never will be.
    fn is_delivered(&mut self) -> Result<bool> {
        let messages = self.send_queue().cq.stats.messages;
        let connection = &self.waiter.connection;
        if messages == 0 || !connection.is_live() || connection.link().has_delivered(messages) {
            return Ok(true);
        }
        match self.idle(Goal::Any(Interest::NONE)) {
            Ok(_) => Ok(false),
            Err(_) => self.early_end().map(|()| true),
        }
    }

    /// That the connection ends meanwhile is no failure, unless it is our sends that found no one.
    fn early_end(&mut self) -> Result<()> {
        if let Some(Error::PeerSilent(_)) = self.waiter.connection.cause() {
            return Err(UNFINISHED);
        }
        self.send_queue().cq.failure().cloned().map_or(Ok(()), Err)
    }

    /// How long to wait before asking again, or the error if the time from `start` is up.
    fn next_pause(&self, start: Instant, now: Instant) -> Result<Duration> {
        let spent = now - start;
        match self.waiter.connection.linger.saturating_sub(spent) {
            Duration::ZERO => Err(UNFINISHED),
            left => Ok(spent.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(left)),
        }
    }
}
