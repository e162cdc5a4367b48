//! Listening and connecting.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use rdma_cm::tokio::{Registered, ToOwnedAddrs, unblock};

use super::Connection;
use crate::{Config, Error, Provider, Result};

/// Connects to a listener, with the default settings. Cancel-safe as [`connect_with`] is.
///
/// # Errors
///
/// As [the blocking call](crate::connect_with).
pub async fn connect(address: impl ToOwnedAddrs) -> Result<Connection> {
    connect_with(address, &Config::default()).await
}

/// Connects to a listener. Cancel-safe: dropping the future gives the attempt up.
///
/// # Errors
///
/// As [the blocking call](crate::connect_with).
pub async fn connect_with(address: impl ToOwnedAddrs, config: &Config) -> Result<Connection> {
    let (address, config) = (address.to_owned_addrs(), config.clone());
    let connecting = unblock(move |canceller| {
        let mut connection = crate::connect_with(address, &config.canceller(canceller))?;
        connection.set_canceller(None);
        Ok::<_, Error>(connection)
    });
    Connection::new(connecting.await?)
}

/// A [`Listener`](crate::Listener) whose waits are async: see [the example](super).
/// Tasks can share it.
#[derive(Debug)]
pub struct Listener(Registered<crate::Listener>);

impl Listener {
    /// Listens at `address`, with the default settings. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Listener::bind_with).
    pub async fn bind(address: impl ToOwnedAddrs) -> Result<Self> {
        Self::bind_with(address, &Config::default()).await
    }

    /// Listens at `address`. Cancel-safe: a dropped future frees the port.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Listener::bind_with).
    pub async fn bind_with(address: impl ToOwnedAddrs, config: &Config) -> Result<Self> {
        let (address, config) = (address.to_owned_addrs(), config.clone());
        Self::new(unblock(move |_| crate::Listener::bind_with(address, &config)).await?)
    }

    /// Puts a blocking listener on the current runtime.
    ///
    /// # Errors
    ///
    /// [`Error::Transport`] outside a runtime, or if the process has run out of descriptors.
    pub fn new(blocking: crate::Listener) -> Result<Self> {
        let registered = Registered::new(blocking, |listener| Ok::<_, Error>(listener.as_fd()))?;
        Ok(Self(registered.dropped_in_place()))
    }

    /// The address that it listens at, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr()
    }

    /// The provider that it listens on.
    pub fn provider(&self) -> Provider {
        self.0.provider()
    }

    /// Waits until a client connects. Cancel-safe: a dropped future has accepted nobody.
    ///
    /// # Errors
    ///
    /// Only if the listener itself is broken. A client that cannot be served is logged and skipped.
    pub async fn accept(&self) -> Result<Connection> {
        let attempt = |listener: &crate::Listener| match listener.try_accept() {
            Err(Error::WouldBlock) => Ok(None),
            accepted => accepted.map(Some),
        };
        loop {
            let connection = self.0.step_shared(attempt).await?;
            let client = connection.peer_addr();
            match Connection::new(connection) {
                Ok(connection) => return Ok(connection),
                Err(error) => log::warn!("turned {client} away: {error}"),
            }
        }
    }
}
