//! The client's side of set-up.

use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::address::{first_success, look_up};
use super::blocking::BlockingConnect;
use super::pending::{Pending, await_established, await_state};
use crate::error::within;
use crate::provider::Event;
use crate::queue::Sink;
use crate::{Buffer, Config, Device, Domain, Endpoint, Error, PostError, Provider, Result, WorkId};

/// How often one connect may find that its source port has been taken since it was chosen.
const PORT_CLASHES: u32 = 16;

/// A client that has found its way to a server, and can post receives before it connects.
///
/// ```
/// use rdma_cm::{Config, Connector};
///
/// # fn main() -> rdma_cm::Result<()> {
/// let config = Config::default();
/// # let config = config.provider(rdma_cm::Provider::Soft);
/// # let listener = rdma_cm::Listener::bind("127.0.0.1:0", &config)?;
/// # let address = listener.local_addr();
/// # let server = std::thread::spawn(move || listener.get_request()?.accept()?.send(b"welcome"));
/// let mut connector = Connector::resolve(address, &config)?;
/// connector.post_recv(connector.alloc(4096)?)?;
/// let mut endpoint = connector.connect()?;
/// assert_eq!(endpoint.get_recv_completion()?.data(), b"welcome");
/// # server.join().unwrap()
/// # }
/// ```
pub struct Connector {
    pending: Pending,
    /// The name's other addresses, to try if this one does not answer.
    untried: VecDeque<SocketAddr>,
}

impl Connector {
    /// Looks `address` up and finds the device and route to it. This blocks for the name
    /// look-up, and for up to the [connect timeout](Config::connect_timeout).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for a malformed address, [`Error::Os`] for an unknown name,
    /// [`Error::NoDevice`] or [`Error::NoLibrary`] if no device can be used for it,
    /// [`Error::Unreachable`] if there is no route, or [`Error::Cancelled`].
    #[doc(alias(
        "rdma_getaddrinfo",
        "rdma_create_ep",
        "rdma_create_id",
        "rdma_resolve_addr",
        "rdma_resolve_route"
    ))]
    pub fn resolve(address: impl ToSocketAddrs + Debug, config: &Config) -> Result<Self> {
        let mut untried = VecDeque::from(look_up(address)?);
        let deadline = Instant::now() + config.options.timeout;
        let pending = resolve_next(&mut untried, config, deadline)?;
        Ok(Self { pending, untried })
    }

    pending_methods!();

    /// Swaps the configured canceller.
    #[cfg(feature = "tokio")]
    pub(crate) fn set_canceller(
        &mut self,
        canceller: Option<crate::Canceller>,
    ) -> Option<crate::Canceller> {
        std::mem::replace(&mut self.pending.config.canceller, canceller)
    }

    /// Connects, blocking for up to the [connect timeout](Config::connect_timeout). If a name
    /// has several addresses, each is tried in turn.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if nothing listens, [`Error::Rejected`] if the server says no or
    /// stops listening, [`Error::Unreachable`] if it does not answer, or [`Error::Cancelled`]. If
    /// nothing was posted, also those of [`post_recv`](Self::post_recv). To try again, start from
    /// [`resolve`](Self::resolve).
    #[doc(alias("rdma_connect", "rdma_establish"))]
    pub fn connect(self) -> Result<Endpoint> {
        self.connect_with(&[])
    }

    /// As [`connect`](Self::connect), and shows `private_data` to the server. It can hold 56
    /// bytes on InfiniBand and RoCE, 180 for datagrams and 251 on iWARP.
    ///
    /// # Errors
    ///
    /// As `connect`, and [`Error::TooLarge`] past that limit.
    pub fn connect_with(self, private_data: &[u8]) -> Result<Endpoint> {
        let Self {
            mut pending,
            mut untried,
        } = self;
        let limit = pending.link().private_data_limits().connect;
        within(
            "the length of a connect's private data",
            private_data.len() as u64,
            limit as u64,
        )?;
        let deadline = Instant::now() + pending.config.options.timeout;
        // Declared here so that each outlives its endpoint.
        let mut given_up = Vec::new();
        let mut clashes = 0;
        loop {
            let (mut endpoint, config) = pending.into_endpoint()?;
            match handshake(
                &endpoint,
                &config,
                private_data,
                share_of(deadline, untried.len()),
                &mut given_up,
            ) {
                Ok(()) => {
                    endpoint.private_data = endpoint.connection().accept_data();
                    return Ok(endpoint);
                }
                Err(error @ (Error::Refused { .. } | Error::Unreachable { .. }))
                    if !untried.is_empty() =>
                {
                    pending = move_on(endpoint, config, &mut untried, deadline).ok_or(error)?;
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse && clashes < PORT_CLASHES => {
                    clashes += 1;
                    untried.push_front(endpoint.peer_addr());
                    pending = move_on(endpoint, config, &mut untried, deadline).ok_or(error)?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// A deadline that leaves equal time for `others` more attempts.
fn share_of(deadline: Instant, others: usize) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / (others as u32 + 1)
}

fn no_answer(provider: Provider, address: SocketAddr, timeout: Duration) -> Error {
    Error::Unreachable {
        provider,
        address,
        reason: format!(
            "no answer within {timeout:?}; check that the server is accepting, and any firewall"
        )
        .into(),
    }
}

fn resolve_next(
    untried: &mut VecDeque<SocketAddr>,
    config: &Config,
    deadline: Instant,
) -> Result<Pending> {
    let provider = config.chosen_provider()?;
    first_success(untried.clone(), |address| {
        untried.pop_front();
        let link = provider.backend().resolve(address, &config.options)?;
        let deadline = share_of(deadline, untried.len());
        let resolved = await_state(&*link, config.canceller.as_ref(), deadline, || {
            match link.next_event()? {
                Event::Ended(error) => Some(Err(error)),
                _ => Some(Ok(())),
            }
        })?;
        resolved.ok_or_else(|| no_answer(provider, address, config.options.timeout))?;
        Pending::new(link, config.clone())
    })
}

fn handshake(
    endpoint: &Endpoint,
    config: &Config,
    private_data: &[u8],
    deadline: Instant,
    given_up: &mut Vec<BlockingConnect>,
) -> Result<()> {
    let connection = endpoint.connection();
    let mut blocking = None;
    if endpoint.device().capabilities().connect_blocks {
        blocking = Some(BlockingConnect::start(
            connection,
            private_data,
            &config.options,
        )?);
    } else {
        connection.link().connect(private_data, &config.options)?;
    }
    let outcome = await_established(connection, config, deadline).and_then(|established| {
        let timeout = config.options.timeout;
        established
            .ok_or_else(|| no_answer(endpoint.device().provider(), endpoint.peer_addr(), timeout))
    });
    // Disconnecting would wait for the answer.
    let gave_up = outcome
        .as_ref()
        .is_err_and(|error| connection.abandon(error.clone()));
    match blocking {
        Some(blocking) if gave_up => given_up.push(blocking.give_up(connection)),
        Some(blocking) => blocking.finish(),
        None => {}
    }
    outcome
}

/// Takes the domain and the posted receives along to the next address on the same device.
fn move_on(
    failed: Endpoint,
    config: Config,
    untried: &mut VecDeque<SocketAddr>,
    deadline: Instant,
) -> Option<Pending> {
    let config = config.domain(failed.domain());
    let parts = failed.into_parts();
    let receives = parts.recv.salvage(|| drop((parts.send, parts.waiter)))?;
    let mut next = loop {
        let next = resolve_next(untried, &config, deadline).ok()?;
        if next.domain().is_ok() {
            break next;
        }
    };
    receives
        .into_iter()
        .try_for_each(|sink| next.post(sink).ok().map(drop))?;
    Some(next)
}

impl Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Connector({} on {})",
            self.peer_addr(),
            self.device().name()
        )
    }
}
