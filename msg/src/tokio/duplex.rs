//! One connection that a sending and a receiving task can both wait on.
//!
//! Credits and messages come through one queue, so either task may take what the other waits for.
//! Hence the descriptor wakes both, and a step that makes progress wakes the other.

use std::mem;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};

use rdma_cm::tokio::Registered;

use crate::connection::{Core, Driver, lock};
use crate::protocol::Outgoing;
use crate::{Bytes, Connection, Error, Interest, Result};

/// A `Sink`'s item up to this size is packed with others. A longer one is not copied.
const PACK_UP_TO: usize = 4096;
/// A task yields after this many steps, or a peer that keeps up could hold the thread for ever.
const STEPS_PER_POLL: usize = 4;

/// The task that waits to send, and the one that waits to receive.
#[derive(Debug, Default)]
struct Sleepers(Mutex<[Option<Waker>; 2]>);

impl Wake for Sleepers {
    fn wake(self: Arc<Self>) {
        let sleepers = mem::take(&mut *lock(&self.0));
        sleepers.into_iter().flatten().for_each(Waker::wake);
    }
}

#[derive(Debug)]
pub(super) struct Duplex {
    pub connection: Registered<Connection>,
    /// What a `Sink` has taken, and the session has not.
    pub item: Option<Bytes>,
    sleepers: Arc<Sleepers>,
    both: Waker,
    /// Whether the last receive had to sleep, and whether the present one has.
    slept: (bool, bool),
    /// The `Stream` has yielded its error.
    stream_failed: bool,
}

impl Duplex {
    pub fn new(connection: Connection) -> Result<Self> {
        let sleepers = Arc::<Sleepers>::default();
        Ok(Self {
            connection: Registered::new(connection, Connection::as_fd)?,
            item: None,
            both: sleepers.clone().into(),
            sleepers,
            slept: (false, false),
            stream_failed: false,
        })
    }

    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        // Preparing polls too, so a poll before it is wasted unless it is likely to succeed.
        // But preparing reports the peer's finish only once.
        let mut skip_poll = self.slept == (true, false) && !self.connection.has_peer_finished();
        let outcome = self.poll(cx, Interest::RECV, |connection| {
            match mem::take(&mut skip_poll) {
                true => Err(Error::WouldBlock),
                false => connection.try_recv(),
            }
        });
        self.slept = match outcome {
            Poll::Pending => (self.slept.0, true),
            Poll::Ready(_) => (self.slept.1, false),
        };
        outcome
    }

    /// The error would come for ever, so a stream ends after it.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        if self.stream_failed {
            return Poll::Ready(None);
        }
        let item = ready!(self.poll_recv(cx));
        self.stream_failed = item.is_err();
        Poll::Ready(item.transpose())
    }

    /// Repeats a sending `step` until it does not have to wait. A `Sink`'s item goes first.
    pub fn poll_sending<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut step: impl FnMut(&mut Core) -> Result<T>,
    ) -> Poll<Result<T>> {
        ready!(self.poll_item(cx))?;
        self.poll(cx, Interest::SEND, |connection| {
            connection.with_core(|core| core.sending(&mut step))
        })
    }

    pub fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(item) = self.item.take() else {
            return Poll::Ready(Ok(()));
        };
        let outcome = self.poll(cx, Interest::SEND, |connection| match item.len() {
            ..=PACK_UP_TO => connection.try_feed(&item),
            _ => connection.try_send(&item),
        });
        self.item = outcome.is_pending().then_some(item);
        outcome
    }

    /// Has the peer drop what it has of `message`.
    pub fn withdraw(&mut self, message: &Outgoing<'_>) {
        (self.connection).with_core(|core| core.session.withdraw(message));
        // Telling the peer may have to wait for room, which only a new wait would watch for.
        self.both.wake_by_ref();
    }

    pub fn abort(&mut self) {
        self.connection.abort();
        self.both.wake_by_ref();
    }

    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut step: impl FnMut(&mut Connection) -> Result<T>,
    ) -> Poll<Result<T>> {
        let ours = usize::from(interest.is_recv());
        lock(&self.sleepers.0)[ours] = Some(cx.waker().clone());
        let progress = self.connection.progress();
        let both = &mut Context::from_waker(&self.both);
        let outcome = (self.connection).poll_step(both, |connection| {
            let mut failure = None;
            for _ in 0..STEPS_PER_POLL {
                match (step(connection), failure) {
                    (Err(Error::WouldBlock), None) => {}
                    (Err(Error::WouldBlock), Some(failure)) => return Err(failure),
                    (outcome, _) => return outcome.map(Some),
                }
                // The step says best what an error means for it.
                failure = match connection.prepare_to_wait_for(interest) {
                    Ok(true) => return Ok(None),
                    prepared => prepared.err(),
                };
            }
            self.both.wake_by_ref();
            Ok(None)
        });
        let mut sleepers = lock(&self.sleepers.0);
        sleepers[ours].take_if(|_| outcome.is_ready());
        let other = sleepers[1 - ours].take_if(|_| self.connection.progress() != progress);
        drop(sleepers);
        other.into_iter().for_each(Waker::wake);
        outcome
    }
}
