//! An endpoint and its handler as a source.

use std::mem;
use std::os::fd::BorrowedFd;

use super::{Exit, Next, Source, Turn};
use crate::queue::Readiness;
use crate::wait::Goal;
use crate::{Endpoint, Error, Interest, RecvCompletion, Result, SendCompletion};

/// Serves one connection on a [`Dispatcher`](super::Dispatcher).
///
/// A call may take its time, but it holds a thread meanwhile, so prefer
/// [`try_send`](Endpoint::try_send) and the posts to calls that block. An error from any method
/// ends the connection, once the last sends have had their [time](crate::Config::linger).
#[allow(unused_variables, clippy::missing_errors_doc)]
pub trait Handler: Send + 'static {
    /// The connection is up. Only [`on_close`](Self::on_close) can come before this, and posting
    /// here does not block even on iWARP, where the client has to be given time to speak first.
    fn on_open(&mut self, endpoint: &mut Endpoint, turn: &Turn<'_>) -> Result<()> {
        Ok(())
    }

    /// A message has arrived. Post a receive to replace it.
    fn on_recv(
        &mut self,
        endpoint: &mut Endpoint,
        message: RecvCompletion,
        turn: &Turn<'_>,
    ) -> Result<()>;

    /// A posted Send, Write, Read or atomic has completed.
    fn on_sent(
        &mut self,
        endpoint: &mut Endpoint,
        completion: SendCompletion,
        turn: &Turn<'_>,
    ) -> Result<()> {
        Ok(())
    }

    /// The send queue has moved on since [`Error::QueueFull`], or since `false` from
    /// [`try_flush`](Endpoint::try_flush), so it is worth trying again.
    fn on_room(&mut self, endpoint: &mut Endpoint, turn: &Turn<'_>) -> Result<()> {
        Ok(())
    }

    /// The connection's [`Handle`](super::Handle) has woken it.
    fn on_wake(&mut self, endpoint: &mut Endpoint, turn: &Turn<'_>) -> Result<()> {
        Ok(())
    }

    /// The dispatcher is shutting down. By default that removes the connection. A handler that
    /// has work to finish can put off [`Turn::remove`] until the grace ends.
    fn on_shutdown(&mut self, endpoint: &mut Endpoint, turn: &Turn<'_>) -> Result<()> {
        turn.remove();
        Ok(())
    }

    /// Asked after every call. While it is `false`, messages stay in their queue, even once the
    /// peer has left.
    fn wants_messages(&self) -> bool {
        true
    }

    /// The connection is over. This comes exactly once, and last.
    ///
    /// `cause` is the connection's final error, such as [`Error::Disconnected`], or the handler's
    /// own, or [`Error::Panicked`]. After a removal it is [`Error::Closed`], unless
    /// [disconnecting](Endpoint::disconnect) failed.
    fn on_close(&mut self, cause: Error) {}
}

/// For how many turns the send queue stays watched after it was last needed. Watching it costs an
/// empty poll at each turn, but starting or stopping costs a system call.
const SEND_INTEREST_TURNS: u8 = 16;

pub(super) struct Handled<H> {
    endpoint: Endpoint,
    handler: H,
    opened: bool,
    woken: bool,
    told_of_shutdown: bool,
    send_interest: u8,
    /// Once this is set, the connection is closing.
    cause: Option<Error>,
}

impl<H: Handler> Handled<H> {
    pub fn new(endpoint: Endpoint, handler: H) -> Self {
        Self {
            endpoint,
            handler,
            opened: false,
            woken: false,
            told_of_shutdown: false,
            send_interest: 0,
            cause: None,
        }
    }

    fn serve(&mut self, turn: &Turn<'_>) -> Result<Next> {
        let (endpoint, handler) = (&mut self.endpoint, &mut self.handler);
        self.woken |= turn.is_woken();
        stay(turn)?;
        if !self.opened {
            if !endpoint.with_queues(|queues| queues.try_open())? {
                return match turn.is_shutting_down() {
                    true => Err(Error::Closed),
                    false => Ok(Next::Sleep),
                };
            }
            self.opened = true;
            handler.on_open(endpoint, turn).and_then(|()| stay(turn))?;
        }
        if mem::take(&mut self.woken) {
            handler.on_wake(endpoint, turn).and_then(|()| stay(turn))?;
        }
        if turn.is_shutting_down() && !mem::replace(&mut self.told_of_shutdown, true) {
            (handler.on_shutdown(endpoint, turn)).and_then(|()| stay(turn))?;
        }
        self.send_interest = self.send_interest.saturating_sub(1);
        self.deliver(turn)
    }

    fn deliver(&mut self, turn: &Turn<'_>) -> Result<Next> {
        // A turn usually brings one message. So after the first, the re-poll that has to come
        // before a sleep is the only empty poll.
        for step in 0.. {
            let interest = self.interest();
            let stalled = self.endpoint.send_queue().is_stalled();
            let puts_off_sleep = turn.keeps_polling(self.endpoint.device());
            let found = self.endpoint.with_queues(|queues| {
                let goal = Goal::Any(interest);
                match (step != 1).then(|| queues.poll(goal)).transpose()? {
                    None | Some(Interest::NONE) if puts_off_sleep => queues.idle(goal).map(Some),
                    None | Some(Interest::NONE) => queues.prepare_for(goal, None),
                    ready => Ok(ready),
                }
            });
            match found {
                Ok(None) => return Ok(Next::Sleep),
                Ok(Some(Interest::NONE)) if puts_off_sleep => break,
                Ok(Some(ready)) => self.call(ready, stalled, turn)?,
                Err(error) if interest.recv || !self.has_message() => return Err(error),
                Err(_) if !self.stays_paused(turn)? => {}
                Err(_) => return Ok(Next::Sleep),
            }
            if turn.spend() {
                break;
            }
        }
        Ok(Next::Yield)
    }

    fn call(&mut self, ready: Interest, stalled: bool, turn: &Turn<'_>) -> Result<()> {
        let (endpoint, handler) = (&mut self.endpoint, &mut self.handler);
        if ready.send {
            if endpoint.send_queue().has_completion() {
                let completion = endpoint.send_queue().take();
                handler.on_sent(endpoint, completion, turn)?;
                stay(turn)?;
            }
            if stalled {
                handler.on_room(endpoint, turn).and_then(|()| stay(turn))?;
            }
        }
        // Those calls may have collected the message themselves.
        if ready.recv && self.handler.wants_messages() && self.has_message() {
            let message = self.endpoint.recv_queue().take();
            self.handler.on_recv(&mut self.endpoint, message, turn)?;
        }
        stay(turn)
    }

    /// The connection has ended with messages unread. A handler that waits for room will get
    /// none, so it is made to try again and find out.
    fn stays_paused(&mut self, turn: &Turn<'_>) -> Result<bool> {
        if self.endpoint.send_queue().is_stalled() {
            self.handler.on_room(&mut self.endpoint, turn)?;
            stay(turn)?;
        }
        Ok(!self.handler.wants_messages())
    }

    fn has_message(&mut self) -> bool {
        self.endpoint.recv_queue().poll() == Readiness::Ready
    }

    fn interest(&mut self) -> Interest {
        let queue = self.endpoint.send_queue();
        if queue.expects_any() || queue.has_completion() || queue.is_stalled() {
            self.send_interest = SEND_INTEREST_TURNS;
        }
        Interest {
            send: self.send_interest > 0,
            recv: self.handler.wants_messages(),
        }
    }
}

/// Ends the turn if the connection has been removed.
fn stay(turn: &Turn<'_>) -> Result<()> {
    match turn.is_removed() {
        true => Err(Error::Closed),
        false => Ok(()),
    }
}

impl<H: Handler> Source for Handled<H> {
    fn as_fd(&self) -> Result<BorrowedFd<'_>> {
        self.endpoint.as_fd()
    }

    fn turn(&mut self, turn: &Turn<'_>) -> Next {
        if self.cause.is_none() {
            match self.serve(turn) {
                Ok(next) => return next,
                Err(error) => self.cause = Some(error),
            }
        }
        match self.endpoint.try_disconnect() {
            Ok(false) => return Next::Sleep,
            Err(error) if matches!(self.cause, Some(Error::Closed)) => self.cause = Some(error),
            Ok(true) | Err(_) => {}
        }
        Next::Close
    }

    fn close(&mut self, exit: Exit) {
        self.endpoint.abort();
        self.handler.on_close(match exit {
            Exit::Finished => self.cause.take().unwrap_or(Error::Closed),
            Exit::Aborted(error) => self.cause.take().unwrap_or(error),
        });
    }
}
