//! The loop that makes a blocking call out of a step.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Core;
use super::methods::move_into;
use crate::protocol::Outgoing;
use crate::{Canceller, Error, Result};

/// A connection, or a half of one.
pub(crate) trait Driver {
    fn with_core<T>(&mut self, call: impl FnOnce(&mut Core) -> T) -> T;

    fn current_canceller(&self) -> Option<&Canceller>;

    /// Blocks until the step that was just turned away is worth repeating, or `deadline`.
    fn wait(&mut self, deadline: Option<Instant>) -> Result<()>;

    /// [`Core::await_reply`], for a driver that may hold the core while it sleeps.
    fn await_reply(&mut self) -> Option<Bytes> {
        None
    }

    /// The blocking call is over.
    fn end_wait(&mut self) {}

    /// Repeats `step` until it does not have to wait. `doing` is for the timeout's text.
    #[inline(always)]
    fn block<T>(
        &mut self,
        doing: &'static str,
        timeout: Option<Duration>,
        step: impl FnMut(&mut Core) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.repeat(doing, timeout, step);
        self.end_wait();
        outcome
    }

    #[inline(always)]
    fn repeat<T>(
        &mut self,
        doing: &'static str,
        timeout: Option<Duration>,
        mut step: impl FnMut(&mut Core) -> Result<T>,
    ) -> Result<T> {
        // The clock is first read when there is something to wait for.
        let mut deadline = None;
        loop {
            if (self.current_canceller()).is_some_and(Canceller::is_cancelled) {
                return Err(Error::Cancelled);
            }
            match self.with_core(&mut step) {
                Err(Error::WouldBlock) => {}
                outcome => return outcome,
            }
            match (timeout, deadline) {
                (Some(timeout), None) => deadline = Instant::now().checked_add(timeout),
                (_, Some(deadline)) if Instant::now() >= deadline => {
                    return Err(Error::TimedOut { step: doing });
                }
                _ => {}
            }
            self.wait(deadline)?;
        }
    }

    #[inline(always)]
    fn block_sending<T>(
        &mut self,
        doing: &'static str,
        timeout: Option<Duration>,
        mut step: impl FnMut(&mut Core) -> Result<T>,
    ) -> Result<T> {
        self.block(doing, timeout, |core| core.sending(&mut step))
    }

    /// Sends or feeds all of `message`, or none.
    #[inline(always)]
    fn submit(
        &mut self,
        mut message: Outgoing<'_>,
        timeout: Option<Duration>,
        step: impl Fn(&mut Core, &mut Outgoing<'_>) -> Result<()>,
    ) -> Result<()> {
        let doing = "waiting for the peer to take a message";
        self.block_sending(doing, timeout, |core| step(core, &mut message))
            .inspect_err(|_| self.with_core(|core| core.session.withdraw(&message)))
    }

    #[inline]
    fn try_submit(
        &mut self,
        mut message: Outgoing<'_>,
        step: impl Fn(&mut Core, &mut Outgoing<'_>) -> Result<()>,
    ) -> Result<()> {
        self.with_core(|core| {
            core.sending(|core| {
                let outcome = step(core, &mut message);
                core.session.adopt(&message, outcome)
            })
        })
    }

    #[inline(always)]
    fn receive(&mut self, timeout: Option<Duration>) -> Result<Option<Bytes>> {
        match timeout.is_none().then(|| self.await_reply()).flatten() {
            Some(reply) => Ok(Some(reply)),
            None => self.receive_any(timeout),
        }
    }

    #[inline]
    fn receive_into(
        &mut self,
        buffer: &mut Vec<u8>,
        receive: impl FnOnce(&mut Self) -> Result<Option<Bytes>>,
    ) -> Result<Option<usize>> {
        self.with_core(|core| core.session.expect_vecs());
        Ok(move_into(buffer, receive(self)?))
    }

    #[inline(never)]
    fn receive_any(&mut self, timeout: Option<Duration>) -> Result<Option<Bytes>> {
        self.block("waiting for a message", timeout, Core::try_recv)
    }
}
