//! Listening and connecting.

use std::fmt::Debug;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use rdma_cm::{ConnectRequest, Connector};

use crate::link::{self, DeviceLink, Reserve};
use crate::protocol::{Grant, Hello, Session};
use crate::{Config, Connection, Error, Provider, Result};

/// The most private data that a reject can carry on every transport.
const LONGEST_REASON: usize = 148;

/// Connects to a [`Listener`], with the default settings.
///
/// # Errors
///
/// As [`connect_with`].
pub fn connect(address: impl ToSocketAddrs + Debug) -> Result<Connection> {
    connect_with(address, &Config::default())
}

/// Connects to a [`Listener`]. This blocks for the name look-up, and until the server accepts or
/// the [connect timeout](Config::connect_timeout) passes.
///
/// # Errors
///
/// [`Error::Transport`] with an error of [`Connector::resolve`] or [`Connector::connect`],
/// [`Error::TimedOut`], [`Error::Protocol`] if the server speaks something else, or
/// [`Error::Cancelled`].
pub fn connect_with(address: impl ToSocketAddrs + Debug, config: &Config) -> Result<Connection> {
    let connector =
        Connector::resolve(address, &link::settings(config)).map_err(Error::of_setup)?;
    let reserve = Reserve::new(connector.domain()?)?;
    let hello = Hello {
        grant: Grant::NONE,
        max_message_size: config.max_message_size,
    };
    let mut endpoint = connector
        .connect_with(&reserve.greeting(hello))
        .map_err(Error::of_setup)?;
    let peer = Hello::parse(endpoint.private_data())
        .and_then(Hello::of_server)
        .inspect_err(|_| endpoint.abort())?;
    let link = DeviceLink::new(endpoint, reserve);
    let mut session = Session::new(link, hello, peer, config.receive_backlog);
    // The server sends nothing before this first frame, which posts and grants our receives.
    session.advance();
    Ok(Connection::new(session, config))
}

/// Accepts connections. Threads can share it.
///
/// A client that speaks another protocol, or that cannot be served, is rejected with the reason,
/// logged and skipped. No client can end or delay an accept.
///
/// ```
/// # let config = rdma_msg::Config::default().provider(rdma_msg::Provider::Soft);
/// let listener = rdma_msg::Listener::bind_with("127.0.0.1:0", &config)?;
/// let address = listener.local_addr();
/// let client = std::thread::spawn(move || rdma_msg::connect_with(address, &config)?.close());
/// let mut connection = listener.accept()?;
/// assert_eq!(connection.recv()?, None);
/// # client.join().unwrap()?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Listener {
    listener: rdma_cm::Listener,
    config: Config,
}

impl Listener {
    /// Listens at `address`, with the default settings.
    ///
    /// # Errors
    ///
    /// As [`bind_with`](Self::bind_with).
    pub fn bind(address: impl ToSocketAddrs + Debug) -> Result<Self> {
        Self::bind_with(address, &Config::default())
    }

    /// Listens at `address`. `0.0.0.0` or `[::]` means every device, and port 0 any free port.
    /// It blocks only to look a name up.
    ///
    /// # Errors
    ///
    /// [`Error::Transport`] with an error of [`rdma_cm::Listener::bind`].
    pub fn bind_with(address: impl ToSocketAddrs + Debug, config: &Config) -> Result<Self> {
        Ok(Self {
            listener: rdma_cm::Listener::bind(address, &link::settings(config))?,
            config: config.clone(),
        })
    }

    /// The address that it listens at, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// The provider that it listens on.
    pub fn provider(&self) -> Provider {
        self.listener.provider()
    }

    /// Blocks until a client connects.
    ///
    /// # Errors
    ///
    /// [`Error::Cancelled`] while the [configured canceller](Config::canceller) is set. Any other
    /// error means that the listener itself is broken.
    pub fn accept(&self) -> Result<Connection> {
        self.admit_first(|| Ok(self.listener.get_request()?))
    }

    /// Blocks until a client connects or `timeout` passes.
    ///
    /// # Errors
    ///
    /// As [`accept`](Self::accept), and [`Error::TimedOut`].
    pub fn accept_timeout(&self, timeout: Duration) -> Result<Connection> {
        let start = Instant::now();
        self.admit_first(|| {
            let left = timeout.saturating_sub(start.elapsed());
            self.listener
                .get_request_timeout(left)
                .map_err(Error::of_setup)
        })
    }

    /// Accepts a client if one is waiting. Never blocks.
    ///
    /// # Errors
    ///
    /// [`Error::WouldBlock`], after which it is safe to sleep on the listener's descriptor. Any
    /// other error means that the listener itself is broken.
    pub fn try_accept(&self) -> Result<Connection> {
        self.admit_first(|| self.listener.try_get_request()?.ok_or(Error::WouldBlock))
    }

    /// For a server that has `connected` clients: answers one request. `None` if that was a no.
    pub(crate) fn try_accept_beside(&self, connected: usize) -> Result<Option<Connection>> {
        let mut request = self.listener.try_get_request()?.ok_or(Error::WouldBlock)?;
        let (client, limit) = (request.peer_addr(), self.config.max_connections);
        let room = match connected < limit {
            true => request.reserve_fd().map_err(|error| error.to_string()),
            false => Err(format!("the server is at its limit of {limit} connections")),
        };
        let admitted = match room {
            Ok(()) => self.admit(request).map_err(|error| error.to_string()),
            Err(reason) => {
                reject(request, &reason);
                Err(reason)
            }
        };
        let warn = |reason: &String| log::warn!("turned {client} away: {reason}");
        Ok(admitted.inspect_err(warn).ok())
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    fn admit_first(&self, next: impl Fn() -> Result<ConnectRequest>) -> Result<Connection> {
        loop {
            let request = next()?;
            let client = request.peer_addr();
            match self.admit(request) {
                Ok(connection) => return Ok(connection),
                Err(error) => log::warn!("turned {client} away: {error}"),
            }
        }
    }

    fn admit(&self, mut request: ConnectRequest) -> Result<Connection> {
        let (peer, reserve) = match prepare(&mut request) {
            Ok(prepared) => prepared,
            Err(error) => {
                reject(request, &error.to_string());
                return Err(error);
            }
        };
        let hello = Hello {
            grant: Grant::BASE,
            max_message_size: self.config.max_message_size,
        };
        let link = DeviceLink::new(request.accept_nowait(&reserve.greeting(hello))?, reserve);
        let session = Session::new(link, hello, peer, self.config.receive_backlog);
        Ok(Connection::new(session, &self.config))
    }
}

fn reject(request: ConnectRequest, reason: &str) {
    // If this fails, the client has gone.
    let _ = request.reject(&reason.as_bytes()[..reason.len().min(LONGEST_REASON)]);
}

fn prepare(request: &mut ConnectRequest) -> Result<(Hello, Reserve)> {
    let peer = Hello::parse(request.private_data())?.of_client()?;
    let mut reserve = Reserve::new(request.domain()?)?;
    for buffer in reserve.receives.drain(..) {
        request.post_recv(buffer).map_err(|failure| failure.error)?;
    }
    Ok((peer, reserve))
}

/// The descriptor is readable when [`Listener::try_accept`] is worth calling.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.listener.as_raw_fd()
    }
}
