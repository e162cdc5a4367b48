//! A client that is waiting for an answer.

use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;

use super::pending::{Pending, await_established};
#[cfg(doc)]
use crate::Error;
use crate::error::within;
use crate::queue::Connection;
use crate::queue::Sink;
use crate::{Buffer, Config, Device, Domain, Endpoint, PostError, Result, WorkId};

/// A client's request to connect. Dropping it rejects the client.
///
/// It makes its domain and queues on first use, so turning a client away is cheap.
///
/// ```
/// # use rdma_cm::{Config, Connector, Error, Listener};
/// # fn main() -> rdma_cm::Result<()> {
/// # let config = Config::default().provider(rdma_cm::Provider::Soft);
/// # let listener = Listener::bind("127.0.0.1:0", &config)?;
/// # let connector = Connector::resolve(listener.local_addr(), &config)?;
/// let client = std::thread::spawn(|| connector.connect_with(b"v1"));
///
/// let mut request = listener.get_request()?;
/// if request.private_data().starts_with(b"v2") {
///     request.post_recv(request.alloc(4096)?)?;
///     let endpoint = request.accept()?;
/// } else {
///     request.reject(b"this server speaks v2")?;
/// }
/// assert!(matches!(client.join().unwrap(), Err(Error::Rejected { .. })));
/// # Ok(())
/// # }
/// ```
pub struct ConnectRequest {
    pub(super) pending: Pending,
    pub(super) private_data: Bytes,
}

impl ConnectRequest {
    /// The client's private data. InfiniBand and RoCE pad it with zeros to 56 bytes, so it should
    /// carry its own length.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// The address that the client asked for, which tells a wildcard listener's interfaces apart.
    pub fn local_addr(&self) -> SocketAddr {
        self.pending.link().local_addr()
    }

    pending_methods!();

    /// Makes the queues, and the descriptor that [`Endpoint::as_fd`] will return. An event loop
    /// can so find that it has run out of descriptors while it can still tell the client why.
    ///
    /// # Errors
    ///
    /// As [`post_recv`](Self::post_recv) and `Endpoint::as_fd`.
    pub fn reserve_fd(&mut self) -> Result<()> {
        self.pending.endpoint()?.as_fd().map(drop)
    }

    /// Accepts, and blocks until the client confirms, for up to the
    /// [connect timeout](Config::connect_timeout). Post the first receives before this.
    ///
    /// # Errors
    ///
    /// [`Error::Disconnected`] if the client has given up, [`Error::TimedOut`] if it does not
    /// confirm, or [`Error::Cancelled`]. If nothing was posted, also those of
    /// [`post_recv`](Self::post_recv). No error here harms the listener.
    #[doc(alias = "rdma_accept")]
    pub fn accept(self) -> Result<Endpoint> {
        self.accept_with(&[])
    }

    /// As [`accept`](Self::accept), and shows `private_data` to the client. It can hold 196 bytes
    /// on InfiniBand and RoCE, 136 for datagrams and 251 on iWARP.
    ///
    /// # Errors
    ///
    /// As `accept`, and [`Error::TooLarge`] past that limit, which rejects the client.
    pub fn accept_with(self, private_data: &[u8]) -> Result<Endpoint> {
        let (endpoint, config, deadline) = self.answer(private_data)?;
        let connection = endpoint.connection();
        match await_established(connection, &config, deadline)? {
            Some(()) => Ok(endpoint),
            None => Err(Connection::UNCONFIRMED),
        }
    }

    /// As [`accept_with`](Self::accept_with), but never blocks, so that a stalled client cannot
    /// hold up others. If the client does not confirm in time, the endpoint's waits say so.
    ///
    /// Let the client speak first: a message that overtakes the handshake is delivered, but late.
    ///
    /// # Errors
    ///
    /// As `accept_with`, but for `TimedOut` and `Cancelled`.
    pub fn accept_nowait(self, private_data: &[u8]) -> Result<Endpoint> {
        self.answer(private_data).map(|(endpoint, ..)| endpoint)
    }

    /// Turns the client away; its error carries `private_data`. That can hold 148 bytes on
    /// InfiniBand and RoCE, 136 for datagrams and 251 on iWARP. Never blocks.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] past that limit, or [`Error::Os`] if the kernel refuses. The client is
    /// then rejected without the data.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.pending.check_process()?;
        let link = self.pending.link();
        let limit = link.private_data_limits().reject;
        within(
            "the length of a reject's private data",
            private_data.len() as u64,
            limit as u64,
        )?;
        link.reject(private_data)
    }

    fn answer(self, private_data: &[u8]) -> Result<(Endpoint, Config, Instant)> {
        let limit = self.pending.link().private_data_limits().accept;
        within(
            "the length of an accept's private data",
            private_data.len() as u64,
            limit as u64,
        )?;
        let (mut endpoint, config) = self.pending.into_endpoint()?;
        endpoint.private_data = self.private_data;
        let deadline = Instant::now() + config.options.timeout;
        endpoint
            .connection()
            .accept(private_data, &config.options, deadline)?;
        Ok((endpoint, config, deadline))
    }
}

impl fmt::Debug for ConnectRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ConnectRequest({} on {})",
            self.peer_addr(),
            self.device().name()
        )
    }
}
