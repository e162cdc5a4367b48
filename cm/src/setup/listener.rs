//! The server's side of set-up.

use std::fmt::{self, Debug};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::address::{first_success, look_up};
use super::backlog;
use super::pending::Pending;
use crate::os::{Errand, ProcessBound};
use crate::provider::{self, Sources, Watch, Watches};
use crate::wait::{deadline_after, sleep};
use crate::{Canceller, Config, ConnectRequest, Error, Provider, Result};

/// Listens for connection requests. Threads can share it.
///
/// Dropping it frees the port. Connections and requests that it has handed out live on.
///
/// Up to a [backlog](Config::backlog) of requests wait to be taken. A thread of the listener's own
/// rejects the surplus, with that reason.
///
/// ```
/// use rdma_cm::{Config, Connector, Listener};
///
/// # fn main() -> rdma_cm::Result<()> {
/// let config = Config::default();
/// # let config = config.provider(rdma_cm::Provider::Soft);
/// let listener = Listener::bind("127.0.0.1:0", &config)?;
/// let connector = Connector::resolve(listener.local_addr(), &config)?;
/// let client = std::thread::spawn(|| connector.connect());
///
/// let server = listener.get_request()?.accept()?;
/// assert_eq!(server.peer_addr(), client.join().unwrap()?.local_addr());
/// # Ok(())
/// # }
/// ```
pub struct Listener {
    /// Declared first, so that its thread has let go when the listener is dropped.
    _backlog: ProcessBound<Errand>,
    listener: ProcessBound<Arc<dyn provider::Listener>>,
    provider: Provider,
    config: Config,
}

impl Listener {
    /// Listens at `address`. `0.0.0.0` or `[::]` means every device, and port 0 any free port.
    /// Connections get their settings from `config`. It blocks only to look a name up.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for a malformed address, [`Error::NoDevice`] or
    /// [`Error::NoLibrary`] if no device can be used for it, and [`Error::Os`] if the name is
    /// unknown or the port is taken. [`Error::Unsupported`] for datagrams on a device without them.
    #[doc(alias(
        "rdma_getaddrinfo",
        "rdma_create_ep",
        "rdma_create_id",
        "rdma_bind_addr",
        "rdma_listen"
    ))]
    pub fn bind(address: impl ToSocketAddrs + Debug, config: &Config) -> Result<Self> {
        let provider = config.chosen_provider()?;
        let listen = |address| provider.backend().listen(address, &config.options);
        let listener = Arc::from(first_success(look_up(address)?, listen)?);
        let backlog = backlog::enforce(Arc::clone(&listener), config.options.backlog)?;
        Ok(Self {
            _backlog: ProcessBound::new(backlog),
            listener: ProcessBound::new(listener),
            provider,
            config: config.clone(),
        })
    }

    /// The address that it listens at, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// The provider that it listens with.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// Blocks until a client asks to connect.
    ///
    /// # Errors
    ///
    /// [`Error::Cancelled`] while the [configured canceller](Config::canceller) is set. Any other
    /// error means that the listener itself is broken, as [`Error::Device`] does once its device is
    /// removed. A client that fails is logged and skipped.
    #[doc(alias("rdma_get_request", "rdma_get_cm_event"))]
    pub fn get_request(&self) -> Result<ConnectRequest> {
        self.get_request_until(None)
    }

    /// Blocks until a client asks to connect or `timeout` passes.
    ///
    /// # Errors
    ///
    /// As [`get_request`](Self::get_request), and [`Error::TimedOut`].
    pub fn get_request_timeout(&self, timeout: Duration) -> Result<ConnectRequest> {
        self.get_request_until(deadline_after(Some(timeout)))
    }

    /// Returns a request if one is waiting. Never blocks. After `None` it is safe to sleep on the
    /// listener's descriptor.
    ///
    /// # Errors
    ///
    /// Only if the listener itself is broken.
    pub fn try_get_request(&self) -> Result<Option<ConnectRequest>> {
        self.listener.process().check()?;
        while let Some((link, private_data)) = self.listener.next_request()? {
            match Pending::new(link, self.config.clone()) {
                Ok(pending) => {
                    return Ok(Some(ConnectRequest {
                        pending,
                        private_data,
                    }));
                }
                Err(error) => log::warn!("skipping a client of {}: {error}", self.local_addr()),
            }
        }
        Ok(None)
    }

    fn get_request_until(&self, deadline: Option<Instant>) -> Result<ConnectRequest> {
        let canceller = self.config.canceller.as_ref();
        let mut watches = Watches::default();
        watches[0] = Some(Watch {
            fd: self.as_fd(),
            events: PollFlags::IN,
            sources: Sources::NONE,
        });
        loop {
            Canceller::check(canceller)?;
            if let Some(request) = self.try_get_request()? {
                return Ok(request);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Err(Error::TimedOut {
                    step: "waiting for a client",
                });
            }
            sleep(&watches, canceller, left)?;
        }
    }
}

/// The descriptor is readable when [`Listener::try_get_request`] is worth calling.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener({} with {})", self.local_addr(), self.provider)
    }
}
