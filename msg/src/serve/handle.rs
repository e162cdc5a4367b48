//! Reaching a client from outside its handler.

use std::net::SocketAddr;
use std::sync::Arc;

use super::mailbox::{Ending, Mailbox};
use crate::{Bytes, Result};

/// Sends to one client from any thread, as for a broadcast. No call blocks.
///
/// It does not keep the connection open. For a reply that the client is owed, use
/// [`Client::defer`](super::Client::defer).
#[derive(Clone, Debug)]
pub struct Handle(pub(super) Arc<Mailbox>);

impl Handle {
    /// Queues `message`, behind all that was sent to this client before.
    ///
    /// # Errors
    ///
    /// - [`Error::WouldBlock`](crate::Error::WouldBlock) if the client is
    ///   [too far behind](crate::Config::push_backlog). Skip it, or [`abort`](Self::abort).
    /// - [`Error::TooLarge`](crate::Error::TooLarge).
    /// - [`Error::Finished`](crate::Error::Finished) or the connection's error, once it is over.
    pub fn send(&self, message: impl Into<Bytes>) -> Result<()> {
        self.0.post(message.into(), false)
    }

    /// As [`Client::close`](super::Client::close).
    pub fn close(&self) {
        self.0
            .change(|mail| mail.ending = mail.ending.max(Ending::Close));
    }

    /// As [`Client::abort`](super::Client::abort).
    pub fn abort(&self) {
        self.0.change(|mail| mail.ending = Ending::Abort);
    }

    /// Whether sending can no longer succeed.
    pub fn is_closed(&self) -> bool {
        self.0.is_sealed()
    }

    /// The client's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.0.peer
    }
}

/// A reply that is still to come. Until it is dropped, a close or a graceful shutdown waits for it.
#[derive(Debug)]
pub struct Deferred(pub(super) Handle);

impl Deferred {
    /// Queues `message`, behind all that was sent to this client before. Never blocks.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error::TooLarge), or the connection's error if it has failed.
    pub fn send(&self, message: impl Into<Bytes>) -> Result<()> {
        self.0.0.post(message.into(), true)
    }

    /// The client's handle.
    pub fn handle(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        self.0.0.change(|mail| mail.answered += 1);
    }
}
