//! Reaching a client from outside its handler.

use std::net::SocketAddr;
use std::sync::Arc;

use super::mailbox::{Ending, Mailbox};
use crate::{Bytes, Result};

/// Sends to one client from any thread, as for a broadcast. No call blocks.
///
/// It does not keep the connection open. For a reply that the client is owed, use
/// [`Client::defer`](super::Client::defer).
///
/// ```
/// # use rdma_msg::serve::Client;
/// # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
/// # let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
/// let (joined, subscribers) = std::sync::mpsc::channel();
/// let server = listener.serve(1, move |client| {
///     let _ = joined.send(client.handle());
///     |_, _: &mut Client| Ok(())
/// })?;
/// let mut connection = rdma_msg::connect_with(server.local_addr(), &config)?;
/// subscribers.recv()?.send("news")?;
/// assert_eq!(connection.recv()?.unwrap(), "news");
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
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
///
/// ```
/// # use rdma_msg::{Bytes, serve::Client};
/// # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
/// # let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
/// let server = listener.serve(1, |_| |request: Bytes, client: &mut Client| {
///     let reply = client.defer();
///     std::thread::spawn(move || reply.send(request.to_ascii_uppercase()));
///     Ok(())
/// })?;
/// let mut connection = rdma_msg::connect_with(server.local_addr(), &config)?;
/// connection.send("slow")?;
/// assert_eq!(connection.recv()?.unwrap(), "SLOW");
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it says that the reply is over"]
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
