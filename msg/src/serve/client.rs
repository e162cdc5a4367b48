//! A client as its handler sees it, and the replies that wait for it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use super::mailbox::{Ending, Mailbox};
use super::{Deferred, Handle};
use crate::{Bytes, Config, Connection, Error, Result, Stats};

/// What a client may send ahead of its handler. The usual backlog is for two peers that block.
const RECEIVE_BACKLOG: usize = 1 << 20;
/// With this many replies deferred, the client's further messages wait.
const MAX_DEFERRED: usize = 1024;
/// The queued messages that count as one step of a turn.
const SENDS_PER_STEP: usize = 64;
/// A queued message up to this size is packed with others. A longer one is not copied.
const PACK_UP_TO: usize = 4096;

/// One client, as its [`Handler`](super::Handler) sees it. No call blocks. `Handler` has an example.
///
/// A reply that cannot go yet is queued, and the client's further messages wait until it has gone.
/// If the client has left, replies are dropped, so that its last messages are still handled;
/// [`on_close`](super::Handler::on_close) then reports the error.
#[derive(Debug)]
pub struct Client {
    pub(super) connection: Connection,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) ending: Ending,
    /// Why replies are being dropped.
    pub(super) failure: Option<Error>,
    queue: VecDeque<Bytes>,
    deferred: usize,
}

/// How far the queued messages have got.
#[derive(PartialEq, Eq)]
pub(super) enum Output {
    Sent,
    Moving,
    Stalled,
}

impl Client {
    pub(super) fn new(mut connection: Connection, config: &Config) -> Self {
        connection.set_receive_backlog(config.receive_backlog.min(RECEIVE_BACKLOG));
        let (peer, limit) = (connection.peer_addr(), connection.max_message_size());
        Self {
            connection,
            mailbox: Arc::new(Mailbox::new(peer, limit, config.push_backlog)),
            ending: Ending::No,
            failure: None,
            queue: VecDeque::new(),
            deferred: 0,
        }
    }

    /// Sends one message, or queues it.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`].
    pub fn send(&mut self, message: impl Into<Bytes>) -> Result<()> {
        let message = message.into();
        let attempt = |connection: &mut Connection| connection.try_send(&message);
        self.submit(message.len(), attempt, || message.clone())
    }

    /// As [`send`](Self::send), for borrowed bytes. They are copied only if they have to wait.
    ///
    /// # Errors
    ///
    /// As `send`.
    pub fn send_slice(&mut self, message: &[u8]) -> Result<()> {
        let attempt = |connection: &mut Connection| connection.try_send_slice(message);
        self.submit(message.len(), attempt, || Bytes::copy_from_slice(message))
    }

    /// As [`send_slice`](Self::send_slice), but a small message may wait to share a work request
    /// with the replies to messages that have already arrived.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send).
    pub fn feed(&mut self, message: impl AsRef<[u8]>) -> Result<()> {
        let message = message.as_ref();
        let attempt = |connection: &mut Connection| connection.try_feed(message);
        self.submit(message.len(), attempt, || Bytes::copy_from_slice(message))
    }

    /// Promises a reply that can be sent later, from any thread. Replies go out in the order in
    /// which they are sent. With 1,024 outstanding, the client's further messages wait.
    pub fn defer(&mut self) -> Deferred {
        self.deferred += 1;
        Deferred(self.handle())
    }

    /// A way to send to this client from elsewhere.
    pub fn handle(&self) -> Handle {
        Handle(self.mailbox.clone())
    }

    /// Handles no more messages, and [closes](Connection::close) the connection once the queued
    /// and [deferred](Self::defer) replies have gone. That lasts for as long as the client neither
    /// reads nor leaves.
    pub fn close(&mut self) {
        self.ending = self.ending.max(Ending::Close);
    }

    /// Ends the connection without waiting for the client, which gets what has already gone and
    /// then [`Error::CutOff`].
    pub fn abort(&mut self) {
        self.ending = Ending::Abort;
    }

    /// The client's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.mailbox.peer
    }

    /// The connection's counters.
    pub fn stats(&self) -> Stats {
        self.connection.stats()
    }

    #[inline]
    fn submit(
        &mut self,
        size: usize,
        attempt: impl FnOnce(&mut Connection) -> Result<()>,
        own: impl FnOnce() -> Bytes,
    ) -> Result<()> {
        self.mailbox.check_size(size)?;
        self.mailbox.collect_messages(&mut self.queue);
        match self.queue.is_empty().then(|| attempt(&mut self.connection)) {
            Some(Ok(())) => {}
            None | Some(Err(Error::WouldBlock)) => self.queue.push_back(own()),
            Some(Err(error)) => self.fail(error),
        }
        Ok(())
    }

    /// Takes in what other threads have left, and sends some of what is queued.
    #[inline]
    pub(super) fn push(&mut self) -> Output {
        let (answered, ending) = self.mailbox.collect(&mut self.queue);
        self.deferred -= answered;
        self.ending = self.ending.max(ending);
        if self.queue.is_empty() {
            return Output::Sent;
        }
        for _ in 0..SENDS_PER_STEP {
            let sent = match self.queue.front() {
                None => break,
                Some(message) if message.len() <= PACK_UP_TO => self.connection.try_feed(message),
                Some(message) => self.connection.try_send(message),
            };
            match sent {
                Ok(()) => drop(self.queue.pop_front()),
                Err(Error::WouldBlock) => return Output::Stalled,
                Err(error) => self.fail(error),
            }
        }
        if self.queue.is_empty() {
            // An idle connection should not keep what a burst once needed.
            self.queue = VecDeque::new();
        }
        Output::Moving
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn takes_messages(&self) -> bool {
        self.ending == Ending::No && self.deferred < MAX_DEFERRED && self.queue.is_empty()
    }

    /// Whether it is to close, and nothing can be left to send first.
    pub(super) fn is_ready_to_close(&mut self) -> bool {
        if self.ending != Ending::Close || self.deferred > 0 {
            return false;
        }
        self.mailbox.seal(Error::Finished, &mut self.queue);
        self.queue.is_empty()
    }

    /// Nothing more can be sent.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.mailbox.seal(error.clone(), &mut self.queue);
        self.queue = VecDeque::new();
        self.failure.get_or_insert(error);
    }
}
