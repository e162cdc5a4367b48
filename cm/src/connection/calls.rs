//! The slow paths of the public calls, shared by an endpoint and its halves.

use std::time::{Duration, Instant};

use crate::queue::SendQueue;
use crate::wait::{Goal, Limit, Queues};
use crate::{Error, Interest, Result};

impl Queues<'_> {
    /// After an unsuccessful poll: blocks until a completion can be taken.
    #[inline(never)]
    pub fn await_completion(&mut self, goal: Goal, timeout: Option<Duration>) -> Result<()> {
        if self.check_posted(goal)? {
            return Ok(());
        }
        self.block(goal, &mut timeout.map_or(Limit::Never, Limit::After))
            .map(drop)
    }

    /// Fails if no completion could ever end a wait. True if one can be taken already, as when the
    /// other half's keepalive has reaped it.
    pub fn check_posted(&mut self, goal: Goal) -> Result<bool> {
        let expected = match goal {
            Goal::Receive => self
                .recv
                .as_ref()
                .is_some_and(|recv| recv.expects_any() && !recv.cq.is_finished()),
            _ => self
                .send
                .as_ref()
                .is_some_and(|send| send.expects_any() && !send.cq.is_finished()),
        };
        match expected {
            true => Ok(false),
            false => self.nothing_outstanding(goal).map(|()| true),
        }
    }

    /// After an unsuccessful poll: whether a completion can be taken after all.
    #[inline(never)]
    pub fn recheck(&mut self, goal: Goal, finished: bool) -> Result<bool> {
        let ready = if finished {
            self.poll(goal)
        } else {
            self.idle(goal)
        };
        Ok(ready? != Interest::NONE)
    }

    pub fn wait(&mut self, interest: Interest, deadline: Option<Instant>) -> Result<Interest> {
        self.waiter.check_cancelled()?;
        match self.poll(Goal::Any(interest))? {
            Interest::NONE => self.block(
                Goal::Any(interest),
                &mut deadline.map_or(Limit::Never, Limit::At),
            ),
            ready => Ok(ready),
        }
    }

    /// After `QueueFull`: sends once there is room.
    #[inline(never)]
    pub fn send_when_room(&mut self, bytes: &[u8], timeout: Option<Duration>) -> Result<()> {
        let mut limit = timeout.map_or(Limit::Never, Limit::After);
        while self.send_queue().will_make_room() {
            self.block(Goal::SendProgress, &mut limit)?;
            match self.send_queue().try_send(bytes) {
                Err(Error::QueueFull) => {}
                result => return result,
            }
        }
        Err(Error::QueueFull)
    }

    /// After `QueueFull`, for a caller that will not wait: a loop of those must see the end too.
    #[inline(never)]
    pub fn still_full(&mut self) -> Result<()> {
        self.idle(Goal::Any(Interest::NONE))?;
        Err(Error::QueueFull)
    }

    pub fn flush(&mut self, goal: Goal, timeout: Option<Duration>) -> Result<()> {
        let mut limit = timeout.map_or(Limit::Never, Limit::After);
        while !self.send_queue().try_flush()? {
            self.block(goal, &mut limit)?;
        }
        Ok(())
    }

    pub fn try_flush(&mut self) -> Result<bool> {
        if self.send_queue().try_flush()? {
            return Ok(true);
        }
        self.idle(Goal::SendProgress)?;
        self.send_queue().try_flush()
    }

    /// Whether an accepted connection is confirmed, and a post on it cannot block. After `false`
    /// it is safe to sleep on the descriptor.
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

    pub fn send_queue(&mut self) -> &mut SendQueue {
        self.send
            .as_mut()
            .expect("only an endpoint or a send half sends")
    }
}
