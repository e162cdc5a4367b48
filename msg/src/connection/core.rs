//! A session on a real link, and what has to happen before anyone sleeps on it.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::burst::{Burst, Plan};
use crate::link::DeviceLink;
use crate::protocol::{Outgoing, Session};
use crate::{Error, Interest, Result, Stats};

/// How long nothing must have been sent before a busy connection's memory is given back.
const QUIET: Duration = Duration::from_secs(1);

pub(crate) struct Core {
    pub session: Session<DeviceLink>,
    burst: Burst,
    /// The link's progress when a sending call was last turned away.
    refused_at: Option<u64>,
    /// When to rest, unless the session's sending mark has changed by then.
    rest: Option<(Instant, u64)>,
}

impl Core {
    pub fn new(session: Session<DeviceLink>) -> Self {
        Self {
            session,
            burst: Burst::default(),
            refused_at: None,
            rest: None,
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            pinned_bytes: self.session.link.endpoint.domain().pinned_bytes(),
            ..self.session.stats
        }
    }

    /// Runs a sending step, so that [`Interest::SEND`] can tell when to repeat it.
    #[inline(always)]
    pub fn sending<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = step(self);
        if let Err(Error::WouldBlock) = outcome {
            self.refused_at = Some(self.session.link.progress);
        }
        outcome
    }

    /// As [`Session::send`], but in a burst the message may be gathered with others.
    #[inline(always)]
    pub fn send(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        match self.burst.begins_run() {
            true => self.session.send(message),
            false => self.send_in_run(message),
        }
    }

    #[inline(never)]
    fn send_in_run(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        let plan = self.burst.plan(message.length(), Instant::now);
        if plan == Plan::Gather {
            return self.session.gather(message);
        }
        let start = (plan == Plan::Time).then(Instant::now);
        self.session.send(message)?;
        match start {
            Some(start) => self.burst.timed(start, Instant::now()),
            None => self.session.link.notice_departure(),
        }
        Ok(())
    }

    /// Whether `send` may have left messages in the frame, which someone has to see to.
    #[inline(always)]
    pub fn is_gathering(&self) -> bool {
        self.burst.is_gathering()
    }

    /// Reads no frame, so it takes nothing that a sleeper waits for. A failure is kept for the next
    /// call, and ends the link, which wakes them.
    pub fn send_gathered(&mut self) {
        self.burst.stop_gathering();
        if self.session.has_packed() {
            self.session.send_all_due();
        }
    }

    /// Sends, as a message, as much of `bytes` as one frame takes now, and returns how much.
    pub fn send_some(&mut self, bytes: &[u8]) -> Result<usize> {
        let length = bytes.len().min(self.session.link.longest_write());
        let bytes = &bytes[..self.session.open_for(length)?];
        let mut message = bytes.into();
        let outcome = self.send(&mut message);
        self.session.adopt(&message, outcome).map(|()| bytes.len())
    }

    #[inline]
    pub fn feed(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        self.session.feed(message)
    }

    #[inline]
    pub fn try_flush(&mut self) -> Result<()> {
        self.session.try_flush()
    }

    pub fn try_finish(&mut self) -> Result<()> {
        self.session.try_finish()
    }

    pub fn try_close(&mut self) -> Result<()> {
        self.session.try_close()
    }

    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Option<Bytes>> {
        let outcome = self.session.try_recv();
        if !self.session.has_input() {
            self.burst.end_run();
        }
        outcome
    }

    /// The short way through a conversation: if only the peer's next frame can change anything,
    /// blocks for it, and returns its small message. All else, errors too, is left to `try_recv`
    /// and `wait`, which find it again.
    #[inline(always)]
    pub fn await_reply(&mut self) -> Option<Bytes> {
        let session = &mut self.session;
        let has_timer = session.link.is_worth_resting(session.wished_size());
        if has_timer || session.link.interest() != Interest::RECV || !session.awaits_reply() {
            return None;
        }
        self.burst.end_run();
        let frame = session.link.await_frame()?;
        session.take_small(frame)
    }

    /// Blocks until the link has news, or `deadline`. The caller has just been turned away.
    #[inline]
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
        let progress = self.session.link.progress;
        let wake = deadline.into_iter().chain(self.rest_if_quiet()).min();
        let link = &mut self.session.link;
        if link.progress != progress {
            return Ok(());
        }
        match link.endpoint.wait(link.interest(), wake) {
            Ok(ready) if ready.is_send() => link.reap(),
            Ok(_) | Err(rdma_cm::Error::TimedOut { .. }) => {}
            Err(rdma_cm::Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => self.explain(error)?,
        }
        Ok(())
    }

    /// Does all that can be done, and says whether it is then safe to sleep on the descriptor.
    pub fn prepare(&mut self, interest: Interest) -> Result<bool> {
        if interest.is_recv() && self.session.has_input() {
            return Ok(false);
        }
        self.session.link.reap();
        self.session.send_all_due();
        let rest = self.rest_if_quiet();
        let progress = self.session.link.progress;
        if interest.is_send() && self.refused_at.take_if(|at| *at != progress).is_some() {
            return Ok(false);
        }
        if let Some(cause) = self.session.ended() {
            return Err(cause);
        }
        let link = &mut self.session.link;
        let prepared = match link.endpoint.prepare_to_wait_until(link.interest(), rest) {
            // The timer takes a descriptor, and resting is not worth failing for.
            Err(rdma_cm::Error::Os { .. }) if rest.is_some() => {
                link.endpoint.prepare_to_wait_for(link.interest())
            }
            prepared => prepared,
        };
        match prepared {
            Ok(true) => return Ok(true),
            Ok(false) => {
                // The send queue says only once that it has room again.
                link.progress += 1;
                match interest.is_recv() {
                    true => self.session.read_until_input(),
                    false => self.session.advance(),
                }
            }
            Err(error) => self.explain(error)?,
        }
        Ok(false)
    }

    /// Leaves the endpoint's `error` to the next step if it is the end, which that puts better.
    #[cold]
    fn explain(&mut self, error: rdma_cm::Error) -> Result<()> {
        self.session.advance();
        self.session.ended().map(drop).ok_or(error.into())
    }

    /// Gives memory back if that is due, and returns when to look again.
    #[inline]
    fn rest_if_quiet(&mut self) -> Option<Instant> {
        let session = &mut self.session;
        if !session.link.is_worth_resting(session.wished_size()) {
            self.rest = None;
            return None;
        }
        let (now, mark) = (Instant::now(), session.sending_mark());
        match self.rest {
            Some((due, _)) if now < due => return Some(due),
            Some((_, before)) if before == mark => {
                session.rest();
                session.link.rest();
            }
            _ => {}
        }
        Some(self.rest.insert((now + QUIET, mark)).0)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.session.leave();
    }
}
