//! From an address to a connection.

use std::net::SocketAddr;
use std::ops::Deref;
use std::os::fd::AsFd;

use super::{Endpoint, Registered, ToOwnedAddrs, unblock};
use crate::{Buffer, Config, Error, PostError, Provider, Result, WorkId};

/// A [`Listener`](crate::Listener) whose waits are async. Tasks can share it.
#[derive(Debug)]
pub struct Listener(Registered<crate::Listener>);

impl Listener {
    /// Listens at `address`. Cancel-safe: a dropped future frees the port.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Listener::bind).
    pub async fn bind(address: impl ToOwnedAddrs, config: &Config) -> Result<Self> {
        let (address, config) = (address.to_owned_addrs(), config.clone());
        Self::new(unblock(move |_| crate::Listener::bind(address, &config)).await?)
    }

    /// Puts a blocking listener on the current runtime.
    ///
    /// # Errors
    ///
    /// As [`Registered::new`].
    pub fn new(blocking: crate::Listener) -> Result<Self> {
        let registered = Registered::new(blocking, |listener| Ok::<_, Error>(listener.as_fd()));
        Ok(Self(registered?.dropped_in_place()))
    }

    /// The address that it listens at, with the port that it got.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr()
    }

    /// The provider that it listens on.
    pub fn provider(&self) -> Provider {
        self.0.provider()
    }

    /// Waits for a client to ask to connect. Cancel-safe: a dropped future has taken no request.
    ///
    /// # Errors
    ///
    /// Only if the listener itself is broken.
    pub async fn get_request(&self) -> Result<ConnectRequest> {
        let request = self.0.step_shared(crate::Listener::try_get_request);
        request.await.map(ConnectRequest)
    }
}

/// A [`ConnectRequest`](crate::ConnectRequest) whose waits are async. Dropping it rejects the client.
#[derive(Debug)]
pub struct ConnectRequest(crate::ConnectRequest);

impl ConnectRequest {
    forward_post_recv!(ConnectRequest);
    forward! { ConnectRequest: fn configure(config: &Config) -> Result<()>; }

    /// Accepts, and waits for the client to confirm. On an iWARP device it also waits for the
    /// client's first message, usually for at most 100 ms, since this side may not send before
    /// that. So spawn a task first, or one slow client delays the next.
    ///
    /// The future owns the request, so dropping it turns the client away.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::ConnectRequest::accept).
    pub async fn accept(self) -> Result<Endpoint> {
        self.accept_with(&[]).await
    }

    /// As [`accept`](Self::accept), and shows `private_data` to the client.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::ConnectRequest::accept_with).
    pub async fn accept_with(self, private_data: &[u8]) -> Result<Endpoint> {
        let mut endpoint = Endpoint::new(self.0.accept_nowait(private_data)?)?;
        endpoint.open().await?;
        Ok(endpoint)
    }

    /// Turns the client away. Never blocks.
    ///
    /// # Errors
    ///
    /// As [the blocking type's](crate::ConnectRequest::reject).
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.0.reject(private_data)
    }
}

/// A [`Connector`](crate::Connector) whose waits are async.
#[derive(Debug)]
pub struct Connector(crate::Connector);

impl Connector {
    /// Looks `address` up and finds the device and route to it. Cancel-safe.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Connector::resolve).
    pub async fn resolve(address: impl ToOwnedAddrs, config: &Config) -> Result<Self> {
        let (address, config) = (address.to_owned_addrs(), config.clone());
        unblock(move |canceller| {
            let mut connector =
                crate::Connector::resolve(address, &config.clone().canceller(canceller))?;
            connector.set_canceller(config.canceller);
            Ok(Self(connector))
        })
        .await
    }

    forward_post_recv!(Connector);
    forward! { Connector: fn configure(config: &Config) -> Result<()>; }

    /// Connects. The future owns the connector, so dropping it gives the attempt up.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Connector::connect).
    pub async fn connect(self) -> Result<Endpoint> {
        self.connect_with(&[]).await
    }

    /// As [`connect`](Self::connect), and shows `private_data` to the server.
    ///
    /// # Errors
    ///
    /// As [the blocking call](crate::Connector::connect_with).
    pub async fn connect_with(self, private_data: &[u8]) -> Result<Endpoint> {
        let (mut connector, private_data) = (self.0, private_data.to_vec());
        let connect = unblock(move |canceller| {
            let configured = connector.set_canceller(Some(canceller.clone()));
            let mut endpoint = connector.connect_with(&private_data)?;
            endpoint.set_canceller(configured);
            Ok::<_, Error>(endpoint)
        });
        Endpoint::new(connect.await?)
    }
}

macro_rules! dereference {
    ($($name:ident),*) => {$(
        impl $name {
            fn get_mut(&mut self) -> &mut crate::$name {
                &mut self.0
            }
        }

        /// No call that takes `&self` blocks.
        impl Deref for $name {
            type Target = crate::$name;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    )*};
}

dereference!(ConnectRequest, Connector);
